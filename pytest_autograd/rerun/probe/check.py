"""`--probe`: runs each outermost module again after a few backward passes, with changed inputs."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.containers import rebuilt
from autograd_diagnosis.trace.engine import Tensor, is_inexact
from autograd_diagnosis.trace.events import Backward, Call, ModuleCall, NodeRun, Receipt, values_in
from autograd_diagnosis.trace.graph import nodes_behind, record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.rerun.probe import intent
from pytest_autograd.rerun.probe.added_mask import AddedMask
from pytest_autograd.rerun.probe.explain import Explainer
from pytest_autograd.rerun.probe.rows import Rows, RowSources, Source
from pytest_autograd.rerun.probe.samples import find_batch, main_input, sample_changes
from pytest_autograd.rerun.probe.search import Search
from pytest_autograd.rerun.probe.subject import (
    CannotProbeError,
    OutputKey,
    Subject,
    current_autocast,
    outputs_in,
)
from pytest_autograd.rerun.probe.targets import (
    Shift,
    leak_to_targets,
    prediction_and_targets,
    shifts_of,
)

__tracebackhide__ = True

# A module is probed in these of the passes that train it. A layer that starts from zeros hides
# what it will do in the first.
PROBED_PASSES = (1, 4, 16)
MAX_PROBES = 24  # Of all modules together.
_PASSES_TO_BE_SURE = 3
_MAX_NODES_TO_THE_LOSS = 16
_MAX_COMPARED_LOSSES = 16


@dataclass
class _Model:
    """What has been seen of one outermost module."""

    passes: int = 0
    last_pass: int = -1
    is_done: bool = False
    sizes: set[int] = field(default_factory=set)  # The numbers of rows that it was given.
    carries_state: bool = False  # From one stretch of time to the next.
    # A finding that holds only if the rows turn out to be samples, with what is known of them.
    deferred: tuple[Diagnosis, Source] | None = None


@dataclass(eq=False)
class _NotedCall:
    """A call of the module, which is kept until the next backward pass has ended."""

    module: Any
    model: _Model
    site: Site
    arguments: tuple[tuple[Any, ...], dict[str, Any]]  # Copies, as the program may write to them.
    inputs: list[Tensor]
    rows: list[Rows]
    autocast: Callable[[], Any]
    losses: int = 0
    is_shared_with_ranks: bool = False
    scored: dict[OutputKey, Tensor] = field(default_factory=dict)  # Where a gradient has arrived.
    shifts: list[Shift] = field(default_factory=list)
    predictions: OutputKey | None = None  # The output that is compared with the shifted targets.
    loss_site: Site | None = None


class Probe(Check):
    """Learns from the program's pass where samples and positions are, and tests on the side."""

    kinds = (Kind.MIXED_SAMPLES, Kind.FUTURE_LEAK)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rows = context.check(RowSources)
        self._added_mask = context.check(AddedMask)
        self._has_leak = False
        self._models: WeakTable[_Model] = WeakTable()
        self._with_deferred: list[_Model] = []
        self._noted: list[_NotedCall] = []
        self._running: _NotedCall | None = None
        self._probes = self._compared_losses = self._passes = 0

    def module_called(self, call: ModuleCall) -> None:
        module, engine = call.module, self.engine
        if self._probes >= MAX_PROBES or self.collector.is_on_the_side:
            return
        if not engine.is_grad_enabled():
            return
        model = self._models.find(module) or self._models.put(module, _Model())
        if model.is_done or model.last_pass == self._passes:
            return
        model.passes, model.last_pass = model.passes + 1, self._passes
        model.is_done = model.passes >= PROBED_PASSES[-1]
        inputs: list[Tensor] = []
        rebuilt((call.args, call.kwargs), engine.tensor_type, inputs.append)
        if None in map(engine.storage, inputs) or (main := main_input(inputs, 0)) is None:
            return
        model.sizes.add(len(inputs[main]))
        model.carries_state |= self._carries_state(module, inputs, main)
        if model.passes in PROBED_PASSES and any(x.requires_grad for x in module.parameters()):
            self._note(call, model, inputs)

    def module_returned(self, call: ModuleCall) -> None:
        noted, self._running = self._running, None
        if noted is not None:
            for number, tensor in enumerate(outputs_in(call.result, self.engine.tensor_type)):
                self._watch(noted, ("output", number), tensor)

    def after_op(self, call: Call) -> None:
        if not self._noted or self.state.thread.backward is not None:
            return
        if (noted := self._running) is not None:
            noted.is_shared_with_ranks |= call.op.is_collective
            if not (call.op.is_loss and call.operands):
                return
            self._watch(noted, ("loss", noted.losses), call.operands[0])
            noted.losses += 1
        if self._compared_losses < _MAX_COMPARED_LOSSES and (sides := prediction_and_targets(call)):
            self._compared_losses += 1
            self._compare(call, *sides)

    def values_received(self, receipt: Receipt) -> None:
        if self._running is not None:
            self._running.is_shared_with_ranks = True

    def node_finished(self, run: NodeRun) -> None:
        if run.record is None or not self._noted or not run.grad_outputs:
            return
        for noted, key, number in run.record.check_data.get(Probe, ()):
            gradient = run.grad_outputs[number] if number < len(run.grad_outputs) else None
            if gradient is not None and self.engine.storage(gradient) is not None:
                noted.scored[key] = gradient != 0

    def backward_finished(self, backward: Backward) -> None:
        if backward.record is None:
            return
        self._passes += 1
        noted, self._noted, self._compared_losses = self._noted, [], 0
        for each in noted:
            if each.scored and self._probes < MAX_PROBES:
                self._probes += 1
                self._probe(each)
            each.arguments, each.inputs, each.scored = ((), {}), [], {}  # Its nodes still hold it.
        self._report_added_mask()
        self._settle([model for model in self._with_deferred if model.passes >= _PASSES_TO_BE_SURE])

    def program_ended(self) -> None:
        self._report_added_mask()
        self._settle(list(self._with_deferred))
        if self._passes and not self._probes:
            subject = self.collector.listener.subject
            self.collector.unwatched[f"a {subject} that trains no module was not probed"] = None

    def _report_added_mask(self) -> None:
        if self._added_mask.found is not None and not self._has_leak:
            self._has_leak = True
            self.report(self._added_mask.found)

    def _note(self, call: ModuleCall, model: _Model, inputs: list[Tensor]) -> None:
        copies = [self.engine.copy(each).requires_grad_(each.requires_grad) for each in inputs]
        remaining = iter(copies)
        arguments = rebuilt(
            (call.args, call.kwargs), self.engine.tensor_type, lambda _: next(remaining)
        )
        rows = list(map(self._rows.of, inputs))
        autocast = current_autocast(self.state.extras.api, inputs)
        self._running = _NotedCall(call.module, model, call.site, arguments, copies, rows, autocast)
        self._noted = [*self._noted[-MAX_PROBES:], self._running]

    def _watch(self, noted: _NotedCall, key: OutputKey, tensor: Tensor) -> None:
        if (record := record_of(self.engine, tensor)) is not None:
            record.check_data.setdefault(Probe, []).append((noted, key, tensor.output_nr))

    def _compare(self, call: Call, predictions: Tensor, targets: Tensor) -> None:
        """Find the output that a loss has got, and compare its targets with that call's inputs."""
        nodes = nodes_behind([self.engine.grad_fn(predictions)])
        records = filter(
            None, map(self.engine.record, itertools.islice(nodes, _MAX_NODES_TO_THE_LOSS))
        )
        for noted, key, _ in itertools.chain(*(x.check_data.get(Probe, ())[:1] for x in records)):
            if noted.shifts:
                return
            if shifts := shifts_of(self.state, noted.inputs, call, targets):
                noted.shifts, noted.predictions, noted.loss_site = shifts, key, call.site
                return

    def _carries_state(self, module: Any, inputs: list[Tensor], main: int) -> bool:
        """A recurrent state has the batch as its second dimension, or is one sequence's."""
        kept = [x for each in module.modules() for x in values_in(list(vars(each).values()), 2)]
        tensors: list[Tensor] = [
            x for x in (*inputs, *kept) if isinstance(x, self.engine.tensor_type)
        ]
        return any(
            is_inexact(each) and each.ndim > 1 and len(each) != len(inputs[main])
            for each in tensors
            if not self.state.extras.is_parameter(each) and each.shape[-1:] != each.shape[-2:-1]
            if each.ndim == 2 or each.shape[1:2] in ((1,), inputs[main].shape[1:2])
        )

    def _probe(self, noted: _NotedCall) -> None:
        module, name = noted.module, type(noted.module).__name__
        try:
            if noted.is_shared_with_ranks or self.state.extras.needs_other_ranks(module):
                raise CannotProbeError("one rank cannot run it without the others")
            for probe in (self._probe_samples, self._probe_positions):
                subject = Subject(
                    self.context.adapter, self.collector, module, *noted.arguments, noted.autocast
                )
                if probe(noted, subject):  # A fault that does both is one fault.
                    noted.model.is_done = noted.model.deferred is None
                    return
        except CannotProbeError as error:
            self.collector.unwatched[f"{name} was not probed: {error}"] = None
            noted.model.is_done = True

    def _search(self, subject: Subject) -> Search:
        try:
            return Search(subject, self.spans)
        except Exception as error:
            raise CannotProbeError(f"running it again raised {type(error).__name__}") from error

    def _probe_samples(self, noted: _NotedCall, subject: Subject) -> bool:
        main, model = main_input(subject.inputs, 0), noted.model
        assert main is not None
        dim, source = noted.rows[main]
        if noted.shifts:  # The samples are along the dimension that the positions are not.
            main, along = noted.shifts[0]
            if any(each.dim != along for each in noted.shifts) or along is None:
                return False
            dim, source = 1 - along, Source.DRAWN
        tensor = subject.inputs[main]
        if model.deferred is not None or tensor.shape[dim] < 2:
            return model.deferred is not None
        if source < Source.DRAWN and intent.may_be_a_graph(subject.inputs, main):
            return False
        subject.batch_statistics = []
        search = self._search(subject)
        # If the rows are positions, one more may be out of range, which a GPU does not survive.
        may_resize = source is Source.DRAWN or tensor.device.type == "cpu"
        batch = find_batch(search, main, dim, may_resize)
        if source is Source.UNKNOWN and not batch.is_resizable:
            return False
        outputs = {key: output for key, output in batch.outputs.items() if key in noted.scored}
        found = search.find(sample_changes(search, batch, False), outputs, lambda _: True)
        is_flat = tensor.ndim <= 1 + is_inexact(tensor)
        if found is None or intent.means_to_mix(found, source, is_flat):
            return False
        if source is Source.UNKNOWN and not is_flat and intent.is_sequence_first(search, main):
            return False
        model.deferred = Explainer(self, subject, noted.site).mixed_samples(found, dim), source
        self._with_deferred.append(model)
        self.collector.listener.pending()
        return True

    def _settle(self, models: list[_Model]) -> None:
        """Rows whose number keeps changing, or that continue a state, are no samples."""
        for model in models:
            self._with_deferred.remove(model)
            assert model.deferred is not None
            (diagnosis, source), model.deferred, model.is_done = model.deferred, None, True
            # An epoch's last slice may be shorter.
            varies = len(model.sizes) > 1 + (source is Source.SLICE)
            if source is Source.DRAWN or not (varies or model.carries_state):
                self.report(diagnosis)

    def _probe_positions(self, noted: _NotedCall, subject: Subject) -> bool:
        shifts = [(position, dim) for position, dim in noted.shifts if dim is not None]
        if not shifts or noted.predictions not in noted.scored or noted.loss_site is None:
            return False
        if self._has_leak and self._added_mask.found is not None:
            return True
        subject.unmask_left_padding()
        search = self._search(subject)
        is_scored = subject.values_of(noted.scored[noted.predictions])
        leak = (
            None
            if is_scored is None
            else leak_to_targets(search, shifts, noted.predictions, is_scored)
        )
        if leak is None:
            return False
        self._has_leak = True
        place = self.spans.place(noted.loss_site)
        note = f"the targets at {place} are the inputs shifted by one, so it can read them off"
        self.report(Explainer(self, subject, noted.site).future_leak(*leak, [note]))
        return True
