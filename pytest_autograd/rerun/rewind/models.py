"""The modules behind the optimizers' parameters: their names, their weights and their buffers."""

import gc
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.random_state import RandomStreams
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.steps import parameters_of
from autograd_diagnosis.trace.tables import WeakTable

Buffers = dict[str, Tensor]
_MAX_SEARCHES = 8
_SMALL = 8192  # Batch norm writes its statistics unannounced, so a small buffer is always copied.


@dataclass
class _Slot:
    """Where a module keeps one buffer."""

    key: str
    module: weakref.ref[Any]
    name: str
    stamp: object = None  # The buffer's identity and version at the last look.
    changes: bool = False


class Models:
    """An optimizer does not know its model, so that is searched for once. Nothing is kept alive."""

    def __init__(
        self, state: TraceState, streams: RandomStreams, is_user_code: Callable[[str], bool]
    ) -> None:
        self._state = state
        self._streams = streams
        self._is_user_code = is_user_code
        self.position = 0  # That of the latest optimizer to step, among all.
        self.optimizer_count = 0
        self._latest: Callable[[], Any] = lambda: None
        self._optimizers: list[weakref.ref[Any]] = []
        self._seen: WeakTable[bool] = WeakTable()
        self._trained: list[weakref.ref[Any]] = []
        self._others: list[weakref.ref[Any]] = []  # These have run too, as a teacher does.
        self._slots: list[_Slot] = []
        self._searches = 0

    @property
    def optimizers(self) -> list[Any]:
        """Those that are still alive, in the order of their first steps."""
        return _alive(self._optimizers)

    @property
    def trained(self) -> list[Any]:
        return _alive(self._trained)

    def meet(self, optimizer: Any) -> None:
        """Note the optimizer whose step begins."""
        if self._latest() is optimizer:
            return
        self._latest = weakref.ref(optimizer)
        optimizers = self.optimizers
        if not any(each is optimizer for each in optimizers):
            optimizers.append(optimizer)
        self._optimizers = list(map(weakref.ref, optimizers))
        self.position, self.optimizer_count = optimizers.index(optimizer), len(optimizers)

    def find_models(self) -> None:
        """Search for the models, if an optimizer has a parameter that is new."""
        parameters = self._held()
        if all(id(each) in self._seen for each in parameters) or self._searches >= _MAX_SEARCHES:
            return
        self._searches += 1
        self._search()
        self._streams.find_generators(self._is_user_code)
        for each in parameters:
            self._seen.put(each, True)
        for model in self.trained:
            self._state.sites.modules.search(model)

    def weights(self) -> dict[str, Tensor]:
        """Return the parameters of the trained models, and those that stand alone."""
        weights = dict(_weights(self._trained, "model"))
        inside = set(map(id, weights.values()))
        alone = [each for each in self._held() if id(each) not in inside]
        return weights | {f"parameter {number}": each for number, each in enumerate(alone)}

    def spoilt_weight(self) -> str:
        """Name a trained weight that is not finite, if there is one."""
        is_finite = self._state.engine.is_finite
        path_of = self._state.sites.modules.path
        return next((path_of(x) or "a weight" for x in self._held() if not is_finite(x)), "")

    def other_tensors(self) -> dict[str, Tensor]:
        """Return all buffers, and the weights of the models that no optimizer trains."""
        buffers = {slot.key: buffer for slot, buffer in self._buffers()}
        return buffers | dict(_weights(self._others, "other model"))

    def copy_buffers(self) -> Buffers:
        """A large buffer may be a frozen weight, so it is copied only once it has changed."""
        if not self._slots:
            return {}
        engine, copies = self._state.engine, {}
        for slot, buffer in self._buffers():
            if not slot.changes:
                stamp = id(buffer), engine.version(buffer)
                slot.changes = buffer.numel() <= _SMALL or slot.stamp not in (None, stamp)
                slot.stamp = stamp
            if slot.changes:
                copies[slot.key] = buffer.detach().clone()
        return copies

    def restore_buffers(self, copies: Buffers) -> None:
        for slot, buffer in self._buffers():
            if (copy := copies.get(slot.key)) is None:
                continue
            if copy.shape == buffer.shape and not buffer.requires_grad:
                buffer.data.copy_(copy)
            else:
                setattr(slot.module(), slot.name, copy.to(buffer.device).clone())

    def _buffers(self) -> Iterator[tuple[_Slot, Tensor]]:
        for slot in self._slots:
            buffer = getattr(slot.module(), slot.name, None)
            if buffer is not None and self._state.engine.storage(buffer) is not None:
                yield slot, buffer

    def _held(self) -> list[Tensor]:
        return [each for optimizer in self.optimizers for each in parameters_of(optimizer)]

    def _search(self) -> None:
        instances = _instances_of(self._state.extras.api.nn.Module)
        # A module that has not run `Module.__init__` cannot list its members.
        modules = [each for each in instances if "_non_persistent_buffers_set" in vars(each)]
        inner = {id(child) for module in modules for child in module.children()}
        held = {id(each): position for position, each in enumerate(self._held())}
        ran = {key: position for position, key in enumerate(self._state.sites.modules.labels)}
        trained, others = [], []
        for root in (module for module in modules if id(module) not in inner):
            if places := {held[id(each)] for each in root.parameters() if id(each) in held}:
                trained.append((min(places), -len(places), places, root))
            elif turns := [ran[id(each)] for each in root.modules() if id(each) in ran]:
                others.append((min(turns), root))
        self._trained = []
        covered: set[int] = set()
        for _, _, places, root in sorted(trained, key=lambda each: each[:2]):
            if not places <= covered:  # Several wrappers may hold one model.
                covered |= places
                self._trained.append(weakref.ref(root))
        others.sort(key=lambda each: each[0])
        self._others = [weakref.ref(root) for _, root in others if _has_state(root)]
        self._slots = [*_slots(self._trained, "model"), *_slots(self._others, "other model")]


def _instances_of(base: type) -> list[Any]:
    """A process that has imported a framework has a million objects, so the loop runs in C."""
    kinds, waiting = set(), [base]
    while waiting:
        kinds.add(id(kind := waiting.pop()))
        waiting += type.__subclasses__(kind)
    objects = gc.get_objects()
    return list(itertools.compress(objects, map(kinds.__contains__, map(id, map(type, objects)))))


def _alive(references: list[weakref.ref[Any]]) -> list[Any]:
    return [each for reference in references if (each := reference()) is not None]


def _has_state(module: Any) -> bool:
    return any(True for _ in module.parameters()) or any(True for _ in module.buffers())


def _unwrapped(path: str) -> str:
    """A weight has the same name with and without DDP and the compiler."""
    return path.replace("_orig_mod.", "").removeprefix("module.")


def _weights(roots: list[weakref.ref[Any]], kind: str) -> Iterator[tuple[str, Any]]:
    for number, root in enumerate(_alive(roots), 1):
        for path, member in root.named_parameters():
            yield f"`{_unwrapped(path)}` of {kind} {number}", member


def _slots(roots: list[weakref.ref[Any]], kind: str) -> Iterator[_Slot]:
    for number, root in enumerate(_alive(roots), 1):
        for prefix, module in root.named_modules():
            for name, _ in module._buffers.items():
                path = _unwrapped(f"{prefix}.{name}".removeprefix("."))
                yield _Slot(f"`{path}` of {kind} {number}", weakref.ref(module), name)
