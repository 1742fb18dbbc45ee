"""What a module's forward pass may change in the module itself: buffers and attributes."""

from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.trace.engine import Engine, Tensor

_SMALL = 8192  # Batch norm's writes leave no sign, so a buffer of this size is always copied.


@dataclass
class _Slot:
    """Where a module keeps one buffer."""

    path: str
    holder: dict[str, Any]
    name: str
    stamp: object = None  # The buffer's identity and version when it was last seen.
    changes: bool = False


class Buffers:
    """The buffers of one model. This does not keep the model alive."""

    def __init__(self, engine: Engine, model: Any) -> None:
        self._engine = engine
        self.slots = [
            _Slot(f"{prefix}.{name}".removeprefix("."), module._buffers, name)
            for prefix, module in model.named_modules()
            for name, _ in module._buffers.items()
        ]

    def copy(self) -> list[tuple[_Slot, Tensor]]:
        """A large buffer may be a frozen weight, so it is copied only once it has changed."""
        copies = []
        for slot in self.slots:
            buffer = slot.holder[slot.name] if slot.name in slot.holder else None  # noqa: SIM401
            if buffer is None or self._engine.storage(buffer) is None:
                continue
            if not slot.changes:
                stamp = id(buffer), self._engine.version(buffer)
                slot.changes = buffer.numel() <= _SMALL or slot.stamp not in (None, stamp)
                slot.stamp = stamp
            if slot.changes:
                copies.append((slot, self._engine.copy(buffer)))
        return copies


@dataclass(eq=False)
class ModuleState:
    """A model as it was before its first call in a step."""

    buffers: list[tuple[_Slot, Tensor]]
    # By a module's id and an attribute's name: the dict that holds the attribute, and its value.
    attributes: dict[tuple[int, str], tuple[dict[str, Any], Any]] = field(default_factory=dict)

    def keep_attribute(self, module: Any, name: str) -> None:
        holder = module._buffers if name in vars(module).get("_buffers", ()) else vars(module)
        if name in holder:
            self.attributes.setdefault((id(module), name), (holder, holder[name]))

    def restore(self) -> list[tuple[Tensor, Tensor]]:
        """Call this only on the side. Return each buffer with the copy that takes its place."""
        pairs = [(slot.holder[slot.name], copy) for slot, copy in self.buffers]
        for (_, name), (holder, value) in self.attributes.items():
            holder[name] = value
        for slot, copy in self.buffers:
            slot.holder[slot.name] = copy
        self.buffers, self.attributes = [], {}
        return [pair for pair in pairs if pair[0] is not None]
