"""`backward-error`: a backward function or a hook raised, or returned the wrong thing."""

import ast
import functools
import inspect
from types import CodeType
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.nodes import dtype_of, in_backward, when_called
from autograd_diagnosis.model.errors import traceback_entries
from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site, stack_of_error
from autograd_diagnosis.source.spans import Location, locate
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Backward, Call, NodeRun
from autograd_diagnosis.trace.graph import record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import WeakTable

# Other checks explain these errors.
_EXPLAINED_ELSEWHERE = {
    *(Problem.OVERWRITTEN, Problem.FREED, Problem.NO_GRAPH, Problem.UNUSED_INPUT),
    *(Problem.UNTRACKED_INPUT, Problem.NAN_IN_ANOMALY_MODE, Problem.READY_TWICE),
    Problem.RECOMPUTATION,
}
_WRONG_RESULTS = {Problem.GRADIENT_COUNT, Problem.GRADIENT_SHAPE, Problem.GRADIENT_TYPE}
_HELP_FOR_NODE = {
    Problem.GRADIENT_COUNT: (
        "return one gradient for each argument of `forward`, and None for a non-tensor"
    ),
    Problem.GRADIENT_SHAPE: (
        "each gradient must have the shape of its input, in the order of `forward`'s inputs"
    ),
    Problem.GRADIENT_TYPE: "return a tensor for each tensor argument, and None for any other",
    Problem.ARGUMENT_COUNT: "`backward` takes `ctx` and one gradient for each output of `forward`",
    Problem.ONCE_DIFFERENTIABLE: (
        "write the backward in differentiable ops, and drop `@once_differentiable`"
    ),
    Problem.NO_BACKWARD: "give the Function a static `backward(ctx, grad)` method",
    Problem.NO_KERNEL: "its backward has no kernel for this dtype: run this op on `.float()` input",
    Problem.REENTRANT_CHECKPOINT: "pass `use_reentrant=False`",
    Problem.EVAL_MODE_RNN: "call `.train()` on the RNN before this forward pass",
}
_MATH_BACKEND = (
    "run this call under `torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)`"
)
_NO_CUDNN = "run this call under `torch.backends.cudnn.flags(enabled=False)`"
_WORKAROUNDS = {
    **dict.fromkeys(
        ["scaled_dot_product_attention", "multi_head_attention_forward"], _MATH_BACKEND
    ),
    **dict.fromkeys(["lstm", "gru", "rnn_tanh", "rnn_relu"], _NO_CUDNN),
    **dict.fromkeys(["cdist", "pdist"], "write it out: `(a[:, None] - b[None]).norm(dim=-1)`"),
    "embedding_bag": "use `nn.Embedding`, and then `sum` or `mean`",
    "hardsigmoid": "write it out: `(x / 6 + 0.5).clamp(0, 1)`",
    "floor_divide": "use `/`: rounding down would pass no gradient in any case",
}
_HELP_FOR_HOOK = (
    "return None, or gradients of the shapes and dtypes that the hook was given: "
    "a tensor from a tensor's hook, a tuple from a module's or a node's"
)


class BackwardError(Check):
    """Names the line that raised in backward, or else the forward op of the failing node."""

    kinds = (Kind.BACKWARD_ERROR,)
    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # For each tensor that is not float32, the op that gave it its dtype.
        self._typed_at: WeakTable[Site] = WeakTable()

    def after_op(self, call: Call) -> None:
        if call.written or call.name == "grad":
            return
        for result in call.results:
            if result.element_size() != 4 and result.is_floating_point():
                alike = [each for each in call.operands if each.dtype == result.dtype]
                sites = [site for each in alike if (site := self._typed_at.find(each))]
                if not any(result is each for each in alike):
                    self._typed_at.put(result, sites[0] if sites else call.site)

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        entries = traceback_entries(error.exception.__traceback__)
        is_user_code = self.spans.is_user_code
        inside = [each for each in entries if is_user_code(each.tb_frame.f_code.co_filename)]
        if error.problem in _EXPLAINED_ELSEWHERE and not inside:
            return
        run = backward.run
        forward = run.record.forward_site if run and run.record else None
        hook, hooked = next(reversed(list(backward.hooks.values())), (None, None))
        code = _code_of(hook)
        if inside:
            first = inside[0].tb_frame.f_code
            is_hook = first is code or run is None or (hook and first.co_name != "backward")
            forward = (hooked or forward) if is_hook else forward
            who = f"the hook `{first.co_name}`" if is_hook or run is None else run.node.name()
            diagnosis = self._explain_raise(backward, error, who, forward)
            diagnosis.raised = inside[0] if self.collector.kept_locals else None
        elif error.problem is Problem.HOOK_RESULT:
            if code is None or not is_user_code(code.co_filename):
                return
            forward = hooked or forward
            diagnosis = self._explain_hook(backward, error, code, forward)
        elif run is not None and forward is not None:
            diagnosis = self._explain_node(run, error, forward)
        else:
            return
        diagnosis = in_backward(self, diagnosis, backward, run, forward or backward.site)
        diagnosis.is_fallback = True  # Another check may know why the node has raised.
        self.collector.explain(error.exception, diagnosis)

    def _explain_raise(
        self, backward: Backward, error: EngineError, who: str, forward: Site | None
    ) -> Diagnosis:
        site = Site("raise", [*stack_of_error(error.exception), *backward.site.stack])
        location = self.spans.locate(site)
        source = "".join(location.lines[location.start[0] - 1 : location.end[0]])
        if error.problem is Problem.USED_TUPLE and "saved_tensors" in source:
            help = "`ctx.saved_tensors` is a tuple even for one tensor: `(x,) = ctx.saved_tensors`"
        elif error.problem is Problem.USED_NONE:
            help = "a gradient is None where its output was not used or needs none: check for None"
        else:
            help = "fix the raising line; it runs during backward, long after the forward call"
        return self.diagnose(
            Kind.BACKWARD_ERROR,
            f"{who} raised {error.summary}",
            site,
            f"raised {type(error.exception).__name__} here",
            help=help,
            notes=[f"it ran {when_called(self.spans, backward.site)}"],
            others=self._forward_spans(forward, "the forward call"),
        )

    def _explain_hook(
        self, backward: Backward, error: EngineError, code: CodeType, forward: Site | None
    ) -> Diagnosis:
        return self.diagnose(
            Kind.BACKWARD_ERROR,
            f"the hook `{code.co_name}` returned the wrong thing: {error.summary}",
            Site("hook", [code, -1, *backward.site.stack]),
            "this hook returned the wrong thing",
            help=_HELP_FOR_HOOK,
            notes=[f"it ran {when_called(self.spans, backward.site)}"],
            others=self._forward_spans(forward, "the forward call"),
        )

    def _explain_node(self, run: NodeRun, error: EngineError, forward: Site) -> Diagnosis:
        verb = "returned the wrong gradients" if error.problem in _WRONG_RESULTS else "failed"
        message, label = f"{run.node.name()} {verb}: {error.summary}", f"its backward {verb}"
        help = _HELP_FOR_NODE.get(error.problem, "")
        notes = [f"it ran {when_called(self.spans, run.backward.site)}"]
        others = self._forward_spans(forward, "")
        op, location, uncertain = op_named(forward.op), None, False
        if error.problem is Problem.GRADIENT_COUNT and (returns := self._returns(run, error)):
            location, uncertain, label = returns[0], len(returns) > 1, "they are returned here"
            others = self._forward_spans(forward, "the forward call")
        elif error.problem is Problem.NO_DERIVATIVE:
            order = "second " if run.record and run.record.parent else ""
            message = f"{op.spoken} has no {order}derivative: {error.summary}"
            help = _WORKAROUNDS.get(op.plain) or (
                "this op has no such derivative: write it with other ops, or `.detach()` an input "
                "that is not meant to learn"
            )
        elif error.problem is Problem.WRONG_DTYPE and (pair := self._mismatched(run)):
            learned, odd = pair
            dtypes = f"{dtype_of(learned)} and {dtype_of(odd)}"
            message = f"{op.spoken} was given {dtypes}, which its backward refuses"
            label = f"{dtypes} are mixed here"
            help = f"convert the {dtype_of(odd)} operand with `.to({learned.dtype})`"
            notes.append(error.summary)
            record = record_of(self.engine, odd)
            if origin := self._typed_at.find(odd) or (record and record.forward_site):
                others.append(self.spans.span(origin, Role.STEP, f"{dtype_of(odd)} from here"))
        return self.diagnose(
            Kind.BACKWARD_ERROR,
            message,
            forward,
            label,
            location=location,
            help=help,
            notes=notes,
            others=others,
            uncertain=uncertain,
        )

    def _returns(self, run: NodeRun, error: EngineError) -> list[Location]:
        """Return the `return` statements of a user's backward that may have given that count."""
        code = _code_of(getattr(getattr(run.node, "_forward_cls", None), "backward", None))
        if code is None or not self.spans.is_user_code(code.co_filename):
            return []
        start = locate(code, -1)
        nodes = ast.walk(start.scope) if start.scope is not None else ()
        found = [(node, start.of(node)) for node in nodes if isinstance(node, ast.Return)]
        own = [(node.value, each) for node, each in found if each.scope is start.scope]
        count = int(error.details.get("count") or 0)
        fitting = [x for value, x in own if len(getattr(value, "elts", [value])) == count]
        return fitting or [each for _, each in own]

    def _mismatched(self, run: NodeRun) -> tuple[Tensor, Tensor] | None:
        """Return a saved tensor that needs a gradient, and one of another dtype."""
        saved = [each for each in self.engine.saved(run.node) or () if each.is_floating_point()]
        saved.sort(key=lambda each: not each.requires_grad)
        odd = next((each for each in saved if each.dtype != saved[0].dtype), None)
        return None if odd is None else (saved[0], odd)

    def _forward_spans(self, forward: Site | None, label: str) -> list[Span]:
        return [] if forward is None else [self.spans.span(forward, Role.FORWARD, label)]


def _code_of(hook: Any) -> CodeType | None:
    while isinstance(hook, functools.partial):
        hook = hook.func
    hook = inspect.unwrap(hook) if callable(hook) else None
    code = getattr(hook, "__code__", None) or getattr(type(hook).__call__, "__code__", None)
    return code if isinstance(code, CodeType) else None
