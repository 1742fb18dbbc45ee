"""Which module holds which, so that a finding can say `encoder.0.weight`."""

import weakref
from typing import Any

from autograd_diagnosis.trace.tables import WeakTable

_COMPILED_MODULE = "_orig_mod"  # `torch.compile` keeps the model under this name in its wrapper.


class ModuleTree:
    """The holders of modules and parameters, as far as they were seen."""

    def __init__(self) -> None:
        self.labels: WeakTable[str] = WeakTable()
        self._holders: WeakTable[list[tuple[weakref.ref[Any], str]]] = WeakTable()
        self._searched: WeakTable[bool] = WeakTable()

    @property
    def size(self) -> int:
        """How many members have a known holder."""
        return len(self._holders)

    def link(self, holder: Any, name: str, member: Any) -> None:
        holders = [each for each in self._holders.find(member) or () if each[0]() is not None]
        if not any(reference() is holder for reference, _ in holders):
            self._holders.put(member, [*holders, (weakref.ref(holder), name)])

    def label(self, module: Any, outermost: Any) -> str:
        """Return a running module's path and class, as "trunk.2: Dropout"."""
        if id(outermost) not in self._searched:
            self.search(outermost)
        # A module is named now, as it may be gone by the time of a finding.
        label = f"{self.path(module)}: {type(module).__name__}".removeprefix(": ")
        return self.labels.put(module, label)

    def path(self, member: Any) -> str:
        """Return the name of a module or parameter within its outermost holder."""
        names = (name for _, name in reversed(self.holders(member)))
        return ".".join(name for name in names if name != _COMPILED_MODULE)

    def root(self, member: Any) -> Any:
        holders = self.holders(member)
        return holders[-1][0] if holders else member

    def holders(self, member: Any) -> list[tuple[Any, str]]:
        """Return each holder with its name for what it holds, from the innermost outwards."""
        found: list[tuple[Any, str]] = []
        seen = {id(member)}
        while links := [
            (holder, name)
            for reference, name in self._holders.find(member) or ()
            if (holder := reference()) is not None and id(holder) not in seen
        ]:
            found.append(links[0])
            member = links[0][0]
            seen.add(id(member))
        return found

    def search(self, root: Any) -> None:
        """Learn of a model that was built out of sight, or copied."""
        self._searched.put(root, True)
        for _, module in root.named_modules():
            for members in ("_modules", "_parameters"):
                for name, member in getattr(module, members, {}).items():
                    if member is not None:
                        self.link(module, name, member)
