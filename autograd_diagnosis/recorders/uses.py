"""Notes where some parameters are used, for the checks that have come to suspect them."""

from typing import Any

from autograd_diagnosis.source.flow import Fate, fate
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, locate
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.handler import Context, Gate, Recorder
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable, now


class Use:
    """How one parameter has lately been used."""

    def __init__(self) -> None:
        self.watchers: set[object] = set()
        self.site: Site | None = None
        self.has_graph = False
        self.time = 0
        # The last op that computed from its use. It is None once an op has read the values.
        self.end: Site | None = None
        self.is_followed = False
        self.last_forward_site: Site | None = None  # It leaves out a checkpoint's recomputation.
        self.first_since_step = 0  # A watcher may set this back to 0.
        self.last_write: Site | None = None  # It leaves out an optimizer's step.


class Uses(Recorder):
    """Watches the parameters that it is asked to. It reports nothing itself."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._watched: WeakTable[Use] = WeakTable()
        self._results: WeakTable[frozenset[Use]] = WeakTable()  # With the uses that led to them.

    def watch(self, tensor: Tensor, watcher: object) -> Use:
        use = self._watched.find(tensor) or self._watched.put(tensor, Use())
        use.watchers.add(watcher)
        return use

    def watch_model(self, model: Any, watcher: object) -> dict[LeafRecord, Use]:
        """Watch each parameter of a model that is not frozen."""
        parameters = (each for each in model.parameters() if each.requires_grad)
        return {self.state.leaf(each): self.watch(each, watcher) for each in parameters}

    def unwatch(self, tensor: Tensor, watcher: object) -> None:
        if (use := self._watched.find(tensor)) is not None:
            use.watchers.discard(watcher)
            if not use.watchers:
                self._watched.discard(tensor)

    def dropped_result(self, site: Site) -> tuple[Site, Location] | None:
        """Return the call and the statement at which the result of the op at `site` is dropped."""
        spans = self.spans
        for depth, (code, offset) in enumerate(site.frames()):
            if spans.is_user_code(code.co_filename):
                outcome, location = fate(locate(code, offset))
                if outcome is Fate.DROPPED:
                    return site.outer(depth), location
                if outcome is Fate.UNKNOWN:
                    break
        return None

    def wants(self, op: Op) -> Gate:
        return op.name not in ("grad", "set_grad", "step") and self._watched

    def after_op(self, call: Call) -> None:
        followed: list[Use] = []
        for operand in call.operands:
            # A program may reach a parameter through its `.data` or a state dict.
            use = self._watched.find(operand) or self._use_by_alias(call, operand)
            if use is None:
                continue
            if call.has_written(operand):
                use.last_write = call.site
                continue
            use.time = now()
            if not call.op.aliases:
                use.first_since_step = use.first_since_step or use.time
            # A use that builds a graph says more than a later one for a log or a test set.
            if call.records or not use.has_graph:
                use.site, use.has_graph = call.site, bool(call.records)
            if self.state.thread.backward is None:
                use.last_forward_site = call.site
            if use.is_followed and call.records:
                followed.append(use)
        if followed or self._results:
            self._follow(call, followed)

    def _follow(self, call: Call, started: list[Use]) -> None:
        earlier = filter(None, map(self._results.find, call.operands))
        uses = frozenset(use for each in (started, *earlier) for use in each if use.is_followed)
        if not uses or call.op.reads_no_tensor:
            return
        for use in () if call.written else uses:  # A write has no result of its own to drop.
            use.end = call.site if call.records else None
        for result in call.results if call.records else ():
            self._results.put(result, uses)

    def _use_by_alias(self, call: Call, operand: Tensor) -> Use | None:
        leaf = self.state.leaves.find(operand)
        if leaf and leaf.tensor is not operand:  # A gathered parameter has its shard's record.
            return self._watched.find(leaf.tensor)
        storage = None if call.records else self.state.known_storage(operand)
        return self._watched.find(storage.leaf.tensor) if storage and storage.leaf else None
