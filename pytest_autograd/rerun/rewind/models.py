"""The modules behind the optimizers' parameters, under the names that a snapshot has for them."""

import gc
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.steps import parameters_of
from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.rerun.rewind.module_state import Buffers

_MAX_SEARCHES = 8


class Models:
    """An optimizer does not know its model, so that is searched for once. Nothing is kept alive."""

    def __init__(self, state: TraceState) -> None:
        self._state = state
        self._optimizers: WeakTable[bool] = WeakTable()
        self._seen: WeakTable[bool] = WeakTable()
        # By names such as "model 1". An "other model" has run too, as a teacher does.
        self._roots: dict[str, tuple[weakref.ref[Any], Buffers]] = {}
        self._searches = 0

    @property
    def optimizers(self) -> list[Any]:
        """Those that are still alive, in the order of their first steps."""
        return [optimizer for optimizer, _ in self._optimizers.pairs()]

    def register(self, optimizer: Any) -> int:
        """Note an optimizer that steps, and return its position among all."""
        self._optimizers.put(optimizer, True)
        is_known = all(id(each) in self._seen for each in parameters_of(optimizer))
        if not is_known and self._searches < _MAX_SEARCHES:
            self._searches += 1
            self._search()
        return list(self._optimizers).index(id(optimizer))

    def weights(self) -> dict[str, Tensor]:
        """Return the parameters of the trained models, and those that stand alone."""
        weights = dict(self._members("model", "named_parameters"))
        inside = set(map(id, weights.values()))
        alone = [each for each in self._parameters() if id(each) not in inside]
        return weights | {f"parameter {number}": each for number, each in enumerate(alone)}

    def other_tensors(self) -> dict[str, Tensor]:
        """Return all buffers, and the weights of the models that no optimizer trains."""
        buffers = dict(self._members("", "named_buffers"))
        return buffers | dict(self._members("other model", "named_parameters"))

    def copy_buffers(self) -> dict[str, Tensor]:
        roots = self._roots.items()
        return {_key(x.path, name): copy for name, (_, own) in roots for x, copy in own.copy()}

    def _members(self, kind: str, method: str) -> Iterator[tuple[str, Tensor]]:
        for name, (reference, _) in self._roots.items():
            if name.startswith(kind) and (root := reference()) is not None:
                yield from ((_key(path, name), each) for path, each in getattr(root, method)())

    def _parameters(self) -> list[Tensor]:
        return [each for optimizer in self.optimizers for each in parameters_of(optimizer)]

    def _search(self) -> None:
        instances = _instances_of(self._state.extras.api.nn.Module)
        # A module that has not run `Module.__init__` cannot list its members.
        modules = [each for each in instances if "_non_persistent_buffers_set" in vars(each)]
        inner = {id(child) for module in modules for child in module.children()}
        stepped = {id(each): position for position, each in enumerate(self._parameters())}
        ran = {key: position for position, key in enumerate(self._state.sites.modules.labels)}
        candidates, others = [], []
        for root in (module for module in modules if id(module) not in inner):
            if places := {stepped[id(each)] for each in root.parameters() if id(each) in stepped}:
                candidates.append((min(places), -len(places), places, root))
            elif turns := [ran[id(each)] for each in root.modules() if id(each) in ran]:
                others += [(min(turns), root)] if [*root.parameters(), *root.buffers()] else []
        trained, covered = [], set[int]()
        for _, _, places, root in sorted(candidates, key=lambda each: each[:2]):
            if not places <= covered:  # Several wrappers may hold one model.
                covered |= places
                trained.append(root)
        others.sort(key=lambda each: each[0])
        self._roots = {
            f"{kind} {number}": (weakref.ref(root), Buffers(self._state.engine, root))
            for kind, roots in (("model", trained), ("other model", [root for _, root in others]))
            for number, root in enumerate(roots, 1)
        }
        for each in self._parameters():
            self._seen.put(each, True)


def _instances_of(base: type) -> list[Any]:
    """A process that has imported a framework has a million objects, so the loop runs in C."""
    kinds, waiting = set(), [base]
    while waiting:
        kinds.add(id(kind := waiting.pop()))
        waiting += type.__subclasses__(kind)
    objects = gc.get_objects()
    return list(itertools.compress(objects, map(kinds.__contains__, map(id, map(type, objects)))))


def _key(path: str, model: str) -> str:
    """A weight has the same name with and without DDP and the compiler."""
    return f"`{path.replace('_orig_mod.', '').removeprefix('module.')}` of {model}"
