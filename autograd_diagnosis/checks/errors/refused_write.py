"""`refused-write`: the engine refuses a write to a leaf, or to a view that it cannot follow."""

from autograd_diagnosis.checks.errors.overwrite.help import rewritten_write, target_text
from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.tables import WeakTable


class SpecialViews(WeakTable[Site]):
    """For each view that must not be written, the op that made it."""


class RefusedWrite(Check):
    """Names the write, and the line at which its target became such a leaf or view."""

    kinds = (Kind.REFUSED_WRITE,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._views = self.state.table(SpecialViews)

    def wants(self, op: Op) -> bool:
        return op.views or op.name.endswith(".apply")

    def after_op(self, call: Call) -> None:
        made = self._views.find(call.operands[0]) if self._views and call.operands else None
        is_special = call.op.splits or call.custom_function or not self.engine.is_grad_enabled()
        if made is not None or is_special:
            for result in call.results:
                if result._base is not None:
                    self._views.put(result, made or call.site)

    def op_failed(self, call: Call, error: EngineError) -> None:
        target = next(iter(call.targets or call.operands), None)
        if error.problem is Problem.WRITE_TO_LEAF:
            self._explain_leaf(call, error, target)
        elif error.problem is Problem.WRITE_TO_VIEW:
            self._explain_view(error, call.site, self._views.find(target))
        elif error.problem is Problem.WRITE_TO_BASE:
            self._explain_stale_view(call, error)
        elif error.problem is Problem.WRITE_BY_OUT:
            message = f"{call.op.spoken} cannot record a graph when it writes to `out=`"
            self._explain(error, message, call.site, rewritten_write(self.spans, call.site), [])

    def _explain_leaf(self, call: Call, error: EngineError, target: Tensor) -> None:
        leaf = target if target._base is None else target._base
        record = self.state.leaves.find(leaf)
        name = self.state.sites.modules.path(leaf) or target_text(self.spans, call.site)
        shown = f"`{name}`" if name else "a tensor"
        what = shown if leaf is target or not name else f"a part of {shown}"
        message = f"{what} is written in place, but it is a leaf that needs a gradient"
        made = record and record.made
        others = [self.spans.span(made, Role.STEP, "it became a leaf here")] if made else []
        has_graph = any(each.requires_grad for each in call.operands if each is not target)
        is_weight = self.state.extras.is_parameter(leaf) or leaf.grad is not None
        if is_weight and not has_graph and not call.site.module:
            help = "to update a weight, put this line under `with torch.no_grad():`"
        elif rewritten := rewritten_write(self.spans, call.site):
            help = rewritten
        elif is_weight:
            help = "write to a `.clone()` of it and go on with that; gradients still reach the leaf"
        else:
            help = (
                "a buffer gets its graph from what is written to it: drop `requires_grad=True`, "
                "or write to a `.clone()` if the leaf itself needs a gradient"
            )
        self._explain(error, message, call.site, help, others)

    def _explain_stale_view(self, call: Call, error: EngineError) -> None:
        """The engine refuses to use such a view once its base has been written."""
        for operand in call.operands:
            made, storage = self._views.find(operand), self.state.known_storage(operand)
            if made is not None and storage is not None and storage.last_write is not None:
                used = self.spans.span(call.site, Role.FORWARD, "the view is used here")
                self._explain_view(error, storage.last_write, made, used)
                return

    def _explain_view(
        self, error: EngineError, write: Site, made: Site | None, *more: Span
    ) -> None:
        op = op_named(made.op) if made else Op()
        if op.splits:
            origin = f"one of the views that {op.spoken} returns"
            help = "take the view by indexing, as in `whole[i]` or `whole[:, :n]`"
        elif op.name.endswith(".apply"):
            origin = f"a view that {op.name} returns"
            help = "write to a `.clone()` of it, or return a `.clone()` from the Function"
        else:
            origin = "a view that was made with gradients off" if made else "a view"
            help = "make the view and write to it in one mode: both under `no_grad`, or neither"
        others = [self.spans.span(made, Role.STEP, "the view is made here")] if made else []
        message = f"autograd cannot follow a write to {origin}"
        # If the program is filling a buffer, an out-of-place op would leave that unfilled.
        if write.op not in ("copy_", "__setitem__") and not _is_loop_variable(op):
            help = rewritten_write(self.spans, write) or help
        self._explain(error, message, write, help, [*others, *more])

    def _explain(
        self, error: EngineError, message: str, write: Site, help: str, others: list[Span]
    ) -> None:
        diagnosis = self.diagnose(
            Kind.REFUSED_WRITE, message, write, "written here", help=help, others=others
        )
        self.collector.explain(error.exception, diagnosis)


def _is_loop_variable(op: Op) -> bool:
    return op.name in ("__iter__", "unbind")
