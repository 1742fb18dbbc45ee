"""Decides whether a non-finite value has done lasting harm, passing harm, or none.

It is an error where a step applies it to a parameter, where it is still in a gradient at the end,
or where the program fails on it. It is a warning where the program skips the step and goes on,
or where only the loss is spoilt.
"""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from autograd_diagnosis.checks.errors.non_finite.backward import PassTaints
from autograd_diagnosis.checks.errors.non_finite.explain import explain_taints
from autograd_diagnosis.checks.errors.non_finite.forward import ForwardTaints
from autograd_diagnosis.checks.errors.non_finite.taint import Origin, Source, Taints
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.actors import Actor
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, Call, CompiledSite, OptimizerEvent
from autograd_diagnosis.trace.graph import nodes_behind
from autograd_diagnosis.trace.tables import LeafRecord

MIN_SKIPPED_STEPS = 3
FROM_ANOTHER_RANK = "a NaN or inf arrived from another process; see that rank's finding"
# How long a rank waits for the one that made a NaN to report it, before it does so itself.
_SECONDS_FOR_THE_MAKER = 3.0
_GIVEN = (Source.DATA, Source.NUMBER)  # No op has made such a value.
_SKIPPED = "the program skipped that step, so no weight was harmed"


@dataclass(eq=False)
class Pending:
    """A finding that awaits what the program does next."""

    taints: Taints
    diagnosis: Diagnosis
    note: str = _SKIPPED  # What to say if it ends as a warning.
    tested_at: int = 0  # The next node's number, where an `if` has found the value.


@dataclass
class BadGradient:
    """A leaf's non-finite gradient."""

    pending: Pending
    storage: int  # The id of its storage.
    accumulates: bool
    is_reduced: bool  # It goes into the shards of all ranks, and this rank's may be finite.
    is_cleared: bool = False


class Sinks:
    """The places at which a non-finite value matters: losses, gradients, weights and failures."""

    def __init__(self, check: Check, forward: ForwardTaints) -> None:
        self._check = check
        self._collector = check.collector
        self._forward = forward
        self._gradients: dict[LeafRecord, BadGradient] = {}
        self._parameters: dict[LeafRecord, Pending] = {}
        self._passing: list[Pending] = []  # These become warnings once the program goes on.
        self._skips: dict[int, tuple[int, Pending | None]] = {}  # In a row, by optimizer.
        self._reported: weakref.WeakSet[Origin] = weakref.WeakSet()
        self._guarded: weakref.WeakSet[Origin] = weakref.WeakSet()
        self._received: dict[LeafRecord, tuple[Taints, Site]] = {}  # Other ranks' bad gradients.
        self._is_claimed = False  # This rank or another has reported a NaN.
        self._has_diverged = False  # Once it has, one op after another overflows.
        self._first_runaway: Pending | None = None  # It may have spoilt no more than the loss.

    def explain(self, taints: Taints, victim: str, site: Site | None) -> Diagnosis:
        return explain_taints(self._check, taints, victim, site)

    def guarded(self, taints: Taints, site: Site, is_loss: bool) -> None:
        """The program tests a non-finite value in an `if`."""
        self._guarded.update(taint.origin for taint in taints)
        is_accident = not all(taint.is_deliberate for taint in taints)
        if is_loss and is_accident and self._is_new(taints) and self._pending(taints) is None:
            pending = Pending(taints, self.explain(taints, "the loss", site))
            pending.tested_at = self._check.engine.next_sequence_nr()
            self._warn_later(pending)

    def backward_started(self, backward: Backward) -> None:
        """If a pass runs what was computed before a test, that test has skipped only a term."""
        if any(pending.tested_at for pending in self._passing):
            engine, period = self._check.engine, self._check.state.period
            numbers = [
                engine.sequence_nr(node)
                for node in nodes_behind(map(engine.grad_fn, backward.roots))
                if (record := engine.record(node)) is not None and record.period is period
            ]
            first = min(numbers, default=engine.next_sequence_nr())
            self._passing = [each for each in self._passing if each.tested_at <= first]
        self.program_went_on()

    def loss_did_not_spread(self, backward: Backward, taints: Taints) -> None:
        if self._is_new(taints):
            diagnosis = self.explain(taints, "the loss", backward.site)
            self._warn_later(
                Pending(taints, diagnosis, "every gradient is finite, so no weight is harmed")
            )

    def gradient_arrived(
        self, backward: Backward, tensor: Tensor, gradient: Tensor | None, taints: Taints
    ) -> None:
        leaf = self._check.state.leaf(tensor)
        if _is_remote(taints):
            self._received[leaf] = taints, backward.site
        if not self._is_new(taints):
            return
        is_reduced = id(tensor) in PassTaints.of(backward).reduced
        is_reduced |= bool(self.taints_reduced_into(tensor))
        pending = self._pending(taints)
        if pending is None:
            if PassTaints.of(backward).loss:
                victim = "the loss"
            elif backward.accumulates:
                name = self._check.state.sites.modules.path(tensor)
                victim = f"the gradient of `{name}`" if name else "a leaf's gradient"
            else:
                victim = "a result of grad()"
            pending = Pending(taints, self.explain(taints, victim, backward.site))
            self._collector.listener.pending()
        storage = self._storage_id(gradient)
        self._gradients[leaf] = BadGradient(pending, storage, backward.accumulates, is_reduced)

    def taints_reduced_into(self, shard: Tensor) -> Taints:
        """Return what this rank has added to a sharded gradient since that was last cleared."""
        bad = self._gradients.get(self._check.state.leaf(shard)) if self._gradients else None
        return bad.pending.taints if bad and bad.is_reduced and not bad.is_cleared else ()

    def shards_repaired(self, call: Call) -> None:
        """Where this rank's shard is finite, only the op tells that the others are mended."""
        engine = self._check.engine
        reduced = [bad for bad in list(self._gradients.values()) if bad.is_reduced]
        keeps_nan = call.op.saturates and any(bad.pending.taints[0].is_nan for bad in reduced)
        if reduced and not keeps_nan:
            self.gradients_repaired([each for each in call.written if engine.is_finite(each)])
            storages = map(self._check.state.known_storage, call.written)
            if any(storage and storage.gradient_of for storage in storages):
                # The program cannot mend a gradient here if only other ranks have a part of it.
                self._gradients = {x: bad for x, bad in self._gradients.items() if bad.storage}

    def step_taken(self, step: OptimizerEvent) -> None:
        """The step has applied what this rank sent to the shards of other ranks, too."""
        for tensor, leaf in step.parameters if self._gradients else ():
            if not (taints := self.taints_reduced_into(tensor)):
                continue
            bad = self._gradients[leaf]
            if bad.storage == self._storage_id(tensor.grad):
                place, name = self._check.spans.place(step.site), self._check.name_of(tensor)
                note = f"{place} wrote it to another rank's shard of `{name}`"
                self._fail(taints, _noted(bad.pending.diagnosis, note))
            elif tensor.grad is not None:  # The program has replaced the gradient.
                del self._gradients[leaf]

    def gradients_found(self, leaves: Sequence[Tensor], pending: Pending) -> None:
        """These leaves have got gradients that are not finite, in a pass that was not traced."""
        for leaf in leaves:
            storage = self._storage_id(leaf.grad)
            self._gradients[self._check.state.leaf(leaf)] = BadGradient(
                pending, storage, True, False
            )

    def gradient_replaced(self, earlier: Tensor, gradient: Tensor) -> None:
        for bad in self._gradients.values():
            if bad.storage == self._storage_id(earlier):
                bad.storage = self._storage_id(gradient)

    def gradient_is_finite(self, tensor: Tensor) -> None:
        if self._received:
            self._received.pop(self._check.state.leaf(tensor), None)
        if self._gradients:
            bad = self._gradients.pop(self._check.state.leaf(tensor), None)
            if bad is not None and bad.accumulates:
                self._warn_later(bad.pending)

    def gradients_cleared(self, leaves: Iterable[LeafRecord]) -> None:
        for leaf in leaves if self._gradients or self._received else ():
            self._received.pop(leaf, None)
            if leaf in self._gradients:
                self._gradients[leaf].is_cleared = True

    def gradients_repaired(self, tensors: Sequence[Tensor]) -> None:
        self._received.clear()
        if self._gradients:
            storages = {id(self._check.engine.storage(tensor)) for tensor in tensors}
            for leaf, bad in list(self._gradients.items()):
                if bad.storage in storages and not bad.is_cleared:
                    del self._gradients[leaf]

    def parameter_written(self, leaf: LeafRecord, taints: Taints, call: Call) -> None:
        taints = tuple(
            taint
            for taint in taints
            if taint.origin.source is not Source.UNINITIALISED
            and not taint.is_deliberate
            and not (taint.origin.source in _GIVEN and taint.origin.site is call.site)
        )
        if _is_remote(taints) and (call.name == "step" or taints[0].origin.is_gradient):
            self._fail_unless_claimed(taints, "a parameter", call.site)
        if not self._is_new(taints):
            return
        name = self._check.name_of(leaf.tensor) if leaf.tensor is not None else ""
        victim = f"a parameter, `{name}`" if name else "a parameter"
        pending = self._pending(taints)
        is_gradient = pending is not None or taints[0].origin.is_gradient
        is_stepped = call.actor is Actor.OPTIMIZER
        if is_gradient:
            diagnosis = pending.diagnosis if pending else self.explain(taints, "", None)
            note = f"{self._check.spans.place(call.site)} wrote it to {victim}"
            pending = Pending(taints, _noted(diagnosis, note))
        elif is_stepped or any(taint.is_nan for taint in taints):
            pending = Pending(
                taints, self.explain(taints, victim, None if is_stepped else call.site)
            )
        else:
            return  # An inf that the user writes, such as the log of a zero, may be meant.
        if call.name == "step" or (is_gradient and not is_stepped):
            self._fail(taints, pending.diagnosis)
        else:
            # The next op may mend it, as in `trunc_normal_` or in the user's own optimizer.
            self._parameters.setdefault(leaf, pending)
            self._collector.listener.pending()

    def parameter_mended(self, leaf: LeafRecord) -> None:
        self._parameters.pop(leaf, None)

    def scaler_stepped(self, step: OptimizerEvent, taints: Taints) -> None:
        """A loss scaler skips a step whose gradients have `taints`, and lowers its scale."""
        key = step.identity
        if not taints:
            self._skips.pop(key, None)
            return
        count, pending = self._skips.get(key, (0, None))
        count += 1
        origin = taints[0].origin
        # Overflows in half precision are how a scaler finds its scale, but none needs one below 1.
        may_be_overflow = origin.is_gradient and (origin.dtype == "float16" or origin.is_runaway)
        is_fault = not origin.is_gradient or count >= MIN_SKIPPED_STEPS
        if may_be_overflow or origin.source is Source.REMOTE:
            is_fault &= step.scaler.get_scale() < 1
        if pending is None and is_fault and self._is_new(taints):
            victim = "a gradient" if origin.is_gradient else "the loss"
            pending = Pending(taints, self.explain(taints, victim, step.site))
            pending.note = "the loss scaler skipped the step, so no weight was harmed"
            self._warn_later(pending)
        self._skips[key] = count, pending

    def failed_on(self, taints: Taints, site: Site) -> None:
        victim = f"the statement at which the {self._collector.listener.subject} failed"
        if _is_remote(taints):
            self._fail_unless_claimed(taints, victim, site)
        if self._is_new(taints):
            pending = self._pending(taints)
            own = self.explain(taints, victim, site)
            self._fail(taints, pending.diagnosis if pending else own)

    def program_went_on(self) -> None:
        """A new backward pass begins, or a step has ended."""
        for pending in list(self._parameters.values()):
            self._fail(pending.taints, pending.diagnosis)
        self._parameters.clear()
        for leaf, bad in list(self._gradients.items()):
            if bad.is_cleared:
                del self._gradients[leaf]
                self._warn_later(bad.pending)
        passing, self._passing = self._passing, []
        for pending in passing:
            if self._is_new(pending.taints):
                warning = _noted(
                    pending.diagnosis, self._harm_to_the_model(pending.taints) or pending.note
                )
                warning.finding = replace(warning.finding, severity=Severity.WARNING)
                self._collector.report(warning)

    def program_ended(self) -> None:
        for bad in list(self._gradients.values()):
            is_guarded = bad.pending.taints[0].origin in self._guarded
            is_training = self._collector.has_optimizer
            if (is_guarded and (is_training or bad.is_cleared)) or (bad.is_cleared and is_training):
                self._warn_later(bad.pending)
            else:
                self._fail(bad.pending.taints, bad.pending.diagnosis)
        self._gradients.clear()
        for taints, site in list(self._received.values())[:1]:
            self._fail_unless_claimed(taints, "a gradient", site)
        self._received.clear()
        for count, pending in self._skips.values():
            if pending is not None and count >= MIN_SKIPPED_STEPS:
                note = f"the loss scaler skipped the last {count} steps, so nothing was learned"
                self._fail(pending.taints, _noted(pending.diagnosis, note))
        self._skips.clear()
        self.program_went_on()

    def _storage_id(self, gradient: Tensor | None) -> int:
        return 0 if gradient is None else id(self._check.engine.storage(gradient))

    def _harm_to_the_model(self, taints: Taints) -> str:
        """A step that is skipped may still leave a NaN in a model, as in running statistics."""
        modules, origins = self._check.state.sites.modules, {each.origin for each in taints}
        for module, _ in modules.labels.pairs():
            for name, tensor in [*module._parameters.items(), *module._buffers.items()]:
                own = () if tensor is None else self._forward.taints_of(tensor)
                is_reached = any(each.origin in origins for each in own)
                if is_reached and not self._check.engine.is_finite(tensor):
                    path = f"{modules.path(module)}.{name}".removeprefix(".")
                    return f"no step applied it, but the model is harmed: `{path}` is not finite"
        return ""

    def _warn_later(self, pending: Pending) -> None:
        if pending.taints[0].origin.is_runaway:
            if self._first_runaway is not None:
                return
            self._first_runaway = pending
        if pending not in self._passing:
            self._passing.append(pending)
            self._collector.listener.pending()

    def _pending(self, taints: Taints) -> Pending | None:
        pendings = [bad.pending for bad in list(self._gradients.values())]
        return next((each for each in pendings if each.taints[0].origin is taints[0].origin), None)

    def _is_new(self, taints: Taints) -> bool:
        """What follows from a reported cause is no finding of its own."""
        origins = [taint.origin for taint in taints]
        if any(origin.source is Source.REMOTE for origin in origins):
            self._collector.remarks[FROM_ANOTHER_RANK] = None
        if self._has_diverged and all(origin.is_runaway for origin in origins):
            return False
        is_local = any(origin.source is not Source.REMOTE for origin in origins)
        return is_local and not any(origin in self._reported for origin in origins)

    def _fail(self, taints: Taints, diagnosis: Diagnosis) -> None:
        if self._is_new(taints):
            self._reported.update(taint.origin for taint in taints)
            if any(taint.origin.is_runaway for taint in taints):
                self._has_diverged = True
                diagnosis = self._first_runaway.diagnosis if self._first_runaway else diagnosis
            # A collective inside compiled code is not seen, so it may have brought the value.
            if self._claim() or not isinstance(taints[0].origin.site, CompiledSite):
                self._collector.report(diagnosis)

    def _fail_unless_claimed(self, taints: Taints, victim: str, site: Site) -> None:
        """No rank may know the value as its own, as when a sum over the ranks overflows."""
        # A rank that has found it in its own tensors knows more than one that has received it.
        head_start = _SECONDS_FOR_THE_MAKER * (1 if taints[0].origin.is_first_sight else 2)
        # Once the ranks have parted, they can no longer tell each other.
        may_report = self._check.engine.is_distributed() or taints[0].origin.is_first_sight
        if may_report and not self._is_claimed and self._claim(head_start):
            self._collector.report(self.explain(taints, victim, site))

    def _claim(self, after_seconds: float = 0.0) -> bool:
        """Tell the other ranks that this one reports a NaN. Say whether it is the first."""
        self._is_claimed = True
        ranks = self._check.state.extras.ranks()
        topic = f"{self._collector.serial}/non-finite"
        return ranks is None or ranks.claim(topic, after_seconds)


def _is_remote(taints: Taints) -> bool:
    return bool(taints) and all(taint.origin.source is Source.REMOTE for taint in taints)


def _noted(diagnosis: Diagnosis, note: str) -> Diagnosis:
    finding = replace(diagnosis.finding, notes=(*diagnosis.finding.notes, note))
    return replace(diagnosis, finding=finding)
