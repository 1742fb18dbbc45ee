"""Notes attributes such as `requires_grad = False` on modules, where they freeze nothing."""

import difflib
import functools

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.events import Assignment
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.tables import WeakTable


class FlaggedModules(WeakTable[tuple[Site, str]]):
    """The modules on which such a flag was set, with its site and name."""


class FreezeFlags(Recorder):
    """It needs no ops, as flags are mostly set long before the steps that replay traces."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.modules = self.state.table(FlaggedModules)

    def attribute_set(self, assignment: Assignment) -> None:
        if is_freeze_flag(assignment.attribute):
            if assignment.value is False:
                self.modules.put(assignment.module, (assignment.site, assignment.attribute))
            else:
                self.modules.discard(assignment.module)


@functools.lru_cache(maxsize=4096)
def is_freeze_flag(name: str) -> bool:
    """Match `requires_grad`, its misspellings, and `trainable`, which is the name in Keras."""
    if name.startswith("_"):
        return False
    letters = name.replace("_", "").lower()
    is_close = difflib.SequenceMatcher(None, letters, "requiresgrad").ratio() > 0.85
    return is_close or letters == "trainable"
