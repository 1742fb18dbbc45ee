"""Words a bad step whose cause the trace has not seen, from what the vitals know."""

from collections.abc import Iterator
from dataclasses import dataclass

from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.explain.onset import explain_onset
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.collector import Collector
from pytest_autograd.rerun.rewind.tape import StepInputs

_MAX_INDICES = 32
LOOP_ENDED = "the step could not be run again, as the program ended first"
NO_CAUSE = "the fault came back when the step was run again, but the trace reports no cause of it"
NOT_BACK = (
    "the fault did not come back when the step was run again: it depends on more than the weights, "
    "the buffers, the random streams and the batches of a DataLoader"
)


@dataclass(frozen=True)
class BadStep:
    """The first step whose gradients were not finite."""

    number: int
    backward_number: int
    site: Site
    record: StepRecord
    non_finite_parameters: list[str]
    take: StepInputs


def untraced_finding(bad: BadStep, reason: str, collector: Collector, engine: str) -> Diagnosis:
    victim = "the loss" if bad.record.has_bad_loss else "a gradient"
    onset = explain_onset(collector)
    label = "it was noticed here, before the step changed a weight"
    trace_it = f"trace that step in a new run: `autograd-run --from-step {bad.take.passes + 1}`"
    finding = Finding(
        Kind.NAN_FORWARD if bad.record.has_bad_loss else Kind.NAN_GRADIENT,
        f"a NaN or inf reached {victim} in step {bad.number}, and its origin was not seen",
        onset.help or trace_it,
        (collector.spans.span(bad.site, Role.CAUSE, label),),
        (reason, *_evidence(bad, collector), *onset.notes),
        uncertain=True,
        engine=engine,
        backward_number=bad.backward_number,
        step=bad.number,
    )
    return Diagnosis(finding, Stack(bad.site))


def _evidence(bad: BadStep, collector: Collector) -> Iterator[str]:
    record = bad.record
    if bad.take.flaw:
        yield f"the step could not be given the same batches: {bad.take.flaw}"
    more = (
        f" and of {len(bad.non_finite_parameters) - 1} more"
        if len(bad.non_finite_parameters) > 1
        else ""
    )
    yield f"the gradient of `{bad.non_finite_parameters[0]}`{more} was not finite"
    numbers = {"loss": record.loss, "learning rate": record.rate, "loss scale": record.loss_scale}
    known = [f"the {name} was {value:.4g}" for name, value in numbers.items() if value is not None]
    if known:
        yield ", ".join(known)
    latest = [s for each in collector.history.timelines for s in each.recent if s.last < bad.number]
    last = max(latest, key=lambda sample: sample.last, default=None)
    if last is not None and last.norm is not None:
        loss = f"the loss was {last.loss.high:.4g} and " if last.loss else ""
        yield f"in step {last.last}, {loss}the gradient norm was {last.norm.high:.4g}"
    if indices := [index for fetch in bad.take.fetches for index in fetch.indices]:
        shown = ", ".join(map(str, indices[:_MAX_INDICES])) + ", ..." * (
            len(indices) > _MAX_INDICES
        )
        yield f"the samples loaded during that step have the indices {shown}"
