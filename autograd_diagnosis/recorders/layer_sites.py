"""Notes where each module and parameter is made, so that the page can lead to that line."""

import inspect
from typing import Any

from autograd_diagnosis.model.finding import Frame
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.user_code import is_engine_code
from autograd_diagnosis.trace.events import Assignment
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.tables import WeakTable


class _Sites(WeakTable[Site | None]):
    """By module or parameter. A fixture's model may outlive the test that made it."""


class LayerSites(Recorder):
    """A module is made where its constructor is called, or else where it is given to another."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sites = self.state.table(_Sites)
        # The keys keep their code alive.
        self._lines: dict[tuple[object, ...], tuple[Frame, ...]] = {}

    def attribute_set(self, assignment: Assignment) -> None:
        module, value, extras = assignment.module, assignment.value, self.state.extras
        if id(module) not in self._sites:
            self._sites.put(module, _call_of_constructor(module, assignment.site))
        # Code that loads or shards a model sets its parameters again, but has not made its layers.
        is_own = extras.is_parameter(value) and _call_of_constructor(module, assignment.site)
        if (is_own or extras.is_module(value)) and self._sites.find(value) is None:
            self._sites.put(value, assignment.site)

    def lines_of(self, member: Any) -> tuple[Frame, ...]:
        """Return the line that made it, and after a library's line the user's that led there."""
        site = self._sites.find(member)
        if site is None and not self.state.sites.modules.holders(member):
            leaf = self.state.leaves.find(member)
            site = None if leaf is None else leaf.made
        if site is None:
            return ()
        if (stack := (site.key, *site.stack)) not in self._lines:
            frames = [x for x in reversed(self.spans.stack(site)) if not is_engine_code(x.path)]
            of_user = [each for each in frames if not each.library]
            self._lines[stack] = tuple(dict.fromkeys([*frames[:1], *of_user[:1]]))
        return self._lines[stack]


def _call_of_constructor(module: Any, site: Site) -> Site | None:
    """Return None if `site` is not inside the module's constructor."""
    constructor = getattr(inspect.unwrap(type(module).__init__), "__code__", None)
    depth = next((n for n, (code, _) in enumerate(site.frames(), 1) if code is constructor), 0)
    return site.outer(depth) if depth else None
