"""`inference-tensor`: a tensor from `inference_mode` is saved or written outside it."""

from autograd_diagnosis.explain.cut_help import switch_around
from autograd_diagnosis.explain.nodes import describe
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import WeakTable


class MadeInInferenceMode(WeakTable[Site]):
    """The op that made each storage of inference tensors."""


class InferenceTensor(Check):
    """Names the op that made the tensor, often long before the one that refuses it."""

    kinds = (Kind.INFERENCE_TENSOR,)
    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._made = self.state.table(MadeInInferenceMode)

    def after_op(self, call: Call) -> None:
        if self.engine.is_grad_enabled():
            return
        for result in call.results:
            if self.state.extras.is_inference(result):
                storage = self.engine.storage(result)
                if storage is not None and id(storage) not in self._made:
                    self._made.put(storage, call.site)

    def op_failed(self, call: Call, error: EngineError) -> None:
        if error.problem is not Problem.INFERENCE_TENSOR:
            return
        for tensor in (*call.targets, *call.operands):
            if (made := self._made.find(self.engine.storage(tensor))) is not None:
                need = "write to" if any(tensor is each for each in call.targets) else "save"
                switch = switch_around(self.spans, made, "inference mode is on from here")
                help = "use `torch.no_grad()` in place of this `inference_mode`"
                if not switch:
                    help = (
                        "make this tensor under `with torch.inference_mode(False):`, or have the "
                        "caller use `no_grad`, as Lightning's `inference_mode=False` does"
                    )
                refused = self.spans.span(call.site, Role.FORWARD, f"this op has to {need} it")
                diagnosis = self.diagnose(
                    Kind.INFERENCE_TENSOR,
                    f"{op_named(made.op).spoken} made a tensor in inference mode, "
                    f"and {call.op.spoken} cannot {need} it outside",
                    made,
                    f"made in inference mode: {describe(tensor)}",
                    help=help,
                    others=[refused, *switch],
                )
                self.collector.explain(error.exception, diagnosis)
                return
