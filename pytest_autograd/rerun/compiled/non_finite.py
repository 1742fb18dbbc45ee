"""Finds the op inside a compiled call that has made a NaN or inf."""

from dataclasses import replace

from autograd_diagnosis.checks.errors.non_finite.backward import PassTaints
from autograd_diagnosis.checks.errors.non_finite.check import NonFinite
from autograd_diagnosis.checks.errors.non_finite.forward import ForwardTaints
from autograd_diagnosis.checks.errors.non_finite.sinks import MIN_SKIPPED_STEPS
from autograd_diagnosis.checks.errors.non_finite.taint import Origin, Taints, likeliest_first
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import NAN_KINDS
from autograd_diagnosis.recorders.backlog import Backlog
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import EngineError
from autograd_diagnosis.trace.events import Backward, Call, CompiledCall, CompiledSite
from autograd_diagnosis.trace.handler import Context, Gate, Recorder
from autograd_diagnosis.trace.ops import Op
from pytest_autograd.rerun.compiled.calls import Gradients, NotedCall, NotedCalls, Rerun

_ONLY_COMPILED_HELP = (
    'look in it for code that depends on `is_compiling()`, and try `backend="aot_eager"`: if that '
    "is finite, the backend's kernels are at fault. Until then, leave this function uncompiled"
)


class NonFiniteInside(Recorder):
    """Gives the non-finite values that leave a compiled call the origins of its eager run."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        context.check(Backlog)  # It gets each event first, so the taints are up to date.
        self._calls = context.check(NotedCalls)
        self._forward = ForwardTaints(self.state)
        self._masks: dict[tuple[int, ...], dict[int, Taints]] = {}  # By line, then by result.
        self._scaled_overflows = 0  # In a row.
        self._spoilt_gradients: list[Tensor] = []  # From the latest pass.

    def wants(self, op: Op) -> Gate:
        return op.is_compiled

    def after_op(self, call: Call) -> None:
        if not isinstance(call, CompiledCall) or (noted := self._calls.of_call(call)) is None:
            return
        if any(tensor.requires_grad and tensor.is_leaf for tensor in call.written):
            call.add_inputs(self._spoilt_gradients)  # It has updated weights with them.
            self._spoilt_gradients = []
        given = set(map(id, call.operands))
        new = {n: x for n, x in enumerate(call.result) if id(x) not in given}
        finite = self.state.are_finite(list(new.values()))
        spoilt = {n: x for (n, x), ok in zip(new.items(), finite, strict=True) if not ok}
        if spoilt and not call.passes and not self._was_given_nan(call):
            self._explain_results(noted, spoilt)

    def backward_started(self, backward: Backward) -> None:
        """The loss of a pass inside a compiled call has not left that call."""
        call = self.state.thread.compiled_call
        if call is None or backward.outer is not None or not (noted := self._calls.of_call(call)):
            return
        self._calls.note_draws(noted)
        spoilt = {n: x for n, x in enumerate(backward.roots) if not self.engine.is_finite(x)}
        if not spoilt:
            return
        rerun = None if self._was_given_nan(call) else self._run_again(noted)
        passes = self._passes_of(rerun).losses
        eager = passes[call.passes - 1] if len(passes) >= call.passes else {}
        for position, root in spoilt.items():
            if not self._forward.taint(root, eager.get(position, ())):
                self._note_outcome(noted, rerun, is_complete=len(passes) >= call.passes)
                self._forward.explain(call, root, 0, {})

    def backward_finished(self, backward: Backward) -> None:
        self._explain_gradients(backward)
        if backward.accumulates:
            gradients = [each for _, each in backward.arrivals if each is not None]
            is_spoilt = PassTaints.of(backward).sent or PassTaints.of(backward).loss
            self._spoilt_gradients = gradients if is_spoilt else []

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        self._explain_gradients(backward)

    def diagnosed(self, diagnosis: Diagnosis) -> None:
        site, finding = diagnosis.stack.site, diagnosis.finding
        if not isinstance(site, CompiledSite) or finding.kind not in NAN_KINDS:
            return
        if site.is_only_compiled_wrong:
            note = (
                f"only the compiled code is wrong: run eagerly, `{site.name}` gives finite values"
            )
            finding = replace(finding, help=_ONLY_COMPILED_HELP, fix="")
        else:
            note = f"the op inside `{site.name}` was not found: {site.doubt}"
            help = "run the program with `TORCHDYNAMO_DISABLE=1`, so that each op is traced"
            finding = replace(finding, help=help, fix="")
        diagnosis.finding = replace(finding, notes=(*finding.notes, note))

    def _was_given_nan(self, call: Call) -> bool:
        taints = (taint for each in call.operands for taint in self._forward.taints_of(each))
        return any(taint.is_nan for taint in taints)

    def _explain_results(self, noted: NotedCall, spoilt: dict[int, Tensor]) -> None:
        """A call that returns a mask does so each time, so it is run again only once for that."""
        taints = self._masks.get(noted.site.key, {})
        if spoilt.keys() - taints.keys() or not all(map(_has_only_masked, spoilt.values())):
            rerun = self._run_again(noted)
            results = enumerate(rerun.results if rerun else ())
            taints = {n: self._taints_of(x) for n, x in results if n in spoilt}
            masks = {n: x for n, x in taints.items() if x and all(t.is_deliberate for t in x)}
            self._masks[noted.site.key] = masks
            self._note_outcome(noted, rerun, is_complete=len(taints) == len(spoilt))
        for position, result in spoilt.items():
            found = [replace(taint, places=None) for taint in taints.get(position, ())]
            self._forward.taint(result, found)

    def _explain_gradients(self, backward: Backward) -> None:
        in_pass = PassTaints.of(backward)
        origins = {
            taint.origin
            for taints in in_pass.sent.values()
            for taint in taints
            if isinstance(taint.origin.site, CompiledSite) and taint.origin.time > backward.serial
        }
        self._scaled_overflows = self._scaled_overflows + 1 if origins and in_pass.is_scaled else 0
        # A loss scaler finds its scale by overflowing, so a few such passes are healthy.
        is_expected = 0 < self._scaled_overflows < MIN_SKIPPED_STEPS
        sites = () if is_expected else {origin.site for origin in origins}
        found = {site: self._gradient_origin(site, backward) for site in sites}
        for origin in origins:
            if (inner := found.get(origin.site)) is not None:
                vars(origin).update(vars(inner), time=origin.time)
            elif in_pass.is_scaled:
                origin.dtype = "float16"  # Which dtype overflowed is not known.

    def _gradient_origin(self, site: Site, backward: Backward) -> Origin | None:
        if (noted := self._calls.at(site)) is None:
            return None
        rerun = self._run_again(noted, self._calls.gradients_in(backward).get(noted))
        passes = self._passes_of(rerun)
        self._note_outcome(noted, rerun, is_complete=bool(passes.losses))
        return passes.gradient_taints[0].origin if passes.gradient_taints else None

    def _run_again(self, noted: NotedCall, gradients: Gradients | None = None) -> Rerun | None:
        noted.site.doubt = self._calls.why_it_may_differ(noted)
        return self._calls.run_again(noted, [NonFinite, _PassesOnTheSide], gradients)

    def _note_outcome(self, noted: NotedCall, rerun: Rerun | None, is_complete: bool) -> None:
        """This is only shown where the eager run has not named an op."""
        site = noted.site
        if rerun is None:
            site.doubt = "it could not be run again"
        elif rerun.problem is not None or not is_complete:
            site.doubt = "run again eagerly, it did not get as far"
        elif site.doubt or rerun.changes_state:
            reason = site.doubt or "it has a state, which the first call may have changed"
            site.doubt = f"run again eagerly, it gave finite values, but {reason}"
        site.is_only_compiled_wrong = not site.doubt

    def _passes_of(self, rerun: Rerun | None) -> "_PassesOnTheSide":
        return rerun.handlers[_PassesOnTheSide] if rerun else _PassesOnTheSide(self.context)

    def _taints_of(self, tensor: Tensor) -> Taints:
        return () if self.engine.is_finite(tensor) else self._forward.taints_of(tensor)


class _PassesOnTheSide(Recorder):
    """Keeps what was not finite in the backward passes of an eager run."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.losses: list[dict[int, Taints]] = []  # For each pass, by root.
        self.gradient_taints: Taints = ()
        self._forward = ForwardTaints(self.state)

    def backward_started(self, backward: Backward) -> None:
        if backward.outer is None:
            self.losses.append(dict(enumerate(map(self._forward.taints_of, backward.roots))))

    def backward_finished(self, backward: Backward) -> None:
        self._keep(backward, only_at_leaves=True)

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        self._keep(backward, only_at_leaves=False)

    def _keep(self, backward: Backward, only_at_leaves: bool) -> None:
        taints = [
            taint
            for node, sent in PassTaints.of(backward).sent.items()
            if not only_at_leaves or self.engine.leaf(node) is not None
            for taint in sent
        ]
        self.gradient_taints = likeliest_first([*self.gradient_taints, *taints])


def _has_only_masked(tensor: Tensor) -> bool:
    """Say whether all that is not finite in a tensor is -inf."""
    return not tensor.is_complex() and bool(tensor.detach().max() < float("inf"))
