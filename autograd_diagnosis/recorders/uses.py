"""Notes where some parameters are used, for the checks that have come to suspect them."""

from autograd_diagnosis.source.flow import Fate, fate
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, locate
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.handler import Context, Gate, Recorder
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import WeakTable, now


class Use:
    """How one parameter has lately been used."""

    def __init__(self) -> None:
        self.watchers: set[object] = set()
        self.site: Site | None = None
        self.has_graph = False
        self.time = 0
        self.last_forward_site: Site | None = None  # It leaves out a checkpoint's recomputation.
        self.first_since_step = 0  # A watcher may set this back to 0.
        self.last_write: Site | None = None  # It leaves out an optimizer's step.


class Uses(Recorder):
    """Watches the parameters that it is asked to. It reports nothing itself."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._watched: WeakTable[Use] = WeakTable()
        self._pure_calls: dict[tuple[int, ...], Site] = {}

    def watch(self, tensor: Tensor, watcher: object) -> Use:
        use = self._watched.find(tensor) or self._watched.put(tensor, Use())
        use.watchers.add(watcher)
        return use

    def unwatch(self, tensor: Tensor, watcher: object) -> None:
        if (use := self._watched.find(tensor)) is not None:
            use.watchers.discard(watcher)
            if not use.watchers:
                self._watched.discard(tensor)

    def dropped_result(self, site: Site) -> tuple[Site, Location] | None:
        """Return the call and the statement at which the result of the op at `site` is dropped."""
        spans = self.spans
        direct = filter(spans.is_direct, self._pure_calls.values())
        pure_calls = {spans.locate(each).expression for each in direct}
        for depth, (code, offset) in enumerate(site.frames()):
            if spans.is_user_code(code.co_filename):
                outcome, location = fate(locate(code, offset), pure_calls)
                if outcome is Fate.DROPPED:
                    return Site(site.op, site.stack[2 * depth :]), location
                if outcome is Fate.UNKNOWN:
                    break
        return None

    def wants(self, op: Op) -> Gate:
        return op.name not in ("grad", "set_grad", "step") and self._watched

    def after_op(self, call: Call) -> None:
        if call.records and not call.written:
            # The user's line is among the innermost few frames, if it has called the op itself.
            self._pure_calls[call.site.key_of_innermost(3)] = call.site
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

    def _use_by_alias(self, call: Call, operand: Tensor) -> Use | None:
        leaf = self.state.leaves.find(operand)
        if leaf and leaf.tensor is not operand:  # A gathered parameter has its shard's record.
            return self._watched.find(leaf.tensor)
        storage = None if call.records else self.state.known_storage(operand)
        return self._watched.find(storage.leaf.tensor) if storage and storage.leaf else None
