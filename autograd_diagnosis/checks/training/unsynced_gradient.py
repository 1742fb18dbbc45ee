"""`unsynced-gradient`: a step uses gradients that were not averaged over the ranks.

Each rank judges by itself, and nothing here talks to another process.
"""

import functools
import sys
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import listed, weights
from autograd_diagnosis.recorders.uses import Use, Uses
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.events import (
    Backward,
    Call,
    OptimizerEvent,
    ParallelForward,
    Reduction,
)
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable, now


@dataclass
class Replica:
    """What one model in DistributedDataParallel has done."""

    uses: dict[LeafRecord, Use]
    call: Site | None = None  # Its last forward pass through the wrapper, since the last step.
    is_in_no_sync: bool = False  # That pass was under `no_sync()`.
    expects_pass: bool = False  # The wrapper is ready to average the next pass's gradients.
    collectives: int | None = None  # How many its ranks had run when the last pass began.
    averaged_at: int = 0
    stepped_at: int = field(default_factory=now)
    casts: dict[LeafRecord, Site] = field(default_factory=dict)
    averages_weights: bool = False  # The program does so by hand, as in local SGD.


class UnsyncedGradient(EvidenceCheck):
    """Finds steps whose gradients DistributedDataParallel has not averaged."""

    kinds = (Kind.UNSYNCED_GRADIENT,)
    patience = sys.maxsize  # Once the ranks' weights differ, no later step brings them together.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._uses = context.check(Uses)
        self._replicas: WeakTable[Replica] = WeakTable()
        self._reduced_at = 0  # The last time that the program itself shared gradients or weights.

    def model_wrapped(self, event: ParallelForward) -> None:
        self._replicas.put(event.wrapper, Replica(self._uses.watch_model(event.wrapper, self)))

    def wrapper_called(self, event: ParallelForward) -> None:
        if id(event.wrapper) not in self._replicas:
            self.model_wrapped(event)
        replica = self._replicas.find(event.wrapper)
        if replica is not None and self.engine.is_grad_enabled():
            replica.call = event.site
            replica.is_in_no_sync = not event.wrapper.require_backward_grad_sync
            replica.expects_pass |= not replica.is_in_no_sync

    def before_write(self, call: Call) -> None:
        """The wrapper's hooks sit on a weight's node, and a new dtype or device replaces that."""
        if call.name != "set_data" or not self._replicas:
            return
        old, new = call.operands
        if (old.dtype, old.device) != (new.dtype, new.device):
            for _, replica in self._replicas.pairs():
                if (leaf := self.state.leaf(old)) in replica.uses:
                    replica.casts.setdefault(leaf, call.site)

    def wants(self, op: Op) -> bool:
        return op.is_collective and op.writes is not None and op.name != "broadcast_coalesced"

    def after_op(self, call: Call) -> None:
        """A program may average its gradients or weights by hand. A logged loss is one number."""
        if any(each.numel() > 1 or self.state.leaves.find(each) for each in call.results):
            self._reduced_at = now()

    def backward_started(self, backward: Backward) -> None:
        for wrapper, replica in self._replicas.pairs() if backward.outer is None else ():
            replica.collectives = self.state.extras.count_collectives(wrapper)

    def backward_finished(self, backward: Backward) -> None:
        for wrapper, replica in self._replicas.pairs() if backward.outer is None else ():
            before = replica.collectives
            is_quiet = before is not None and before == self.state.extras.count_collectives(wrapper)
            is_reached = any(x.last_backward_with_gradient >= backward.serial for x in replica.uses)
            if replica.expects_pass and is_reached and not is_quiet:
                replica.expects_pass, replica.averaged_at = False, now()

    def before_step(self, step: OptimizerEvent) -> None:
        if not self._replicas or not self.engine.is_distributed():
            return
        stepped = {self.state.leaf(x.tensor) for x in step.record.weights if x.got_gradient}
        for wrapper, replica in self._replicas.pairs():
            if trained := [leaf for leaf in replica.uses if leaf in stepped]:
                self._judge(step, wrapper, replica, trained)
                replica.call = None

    def after_step(self, step: OptimizerEvent) -> None:
        for _, replica in self._replicas.pairs():
            if any(leaf in replica.uses for _, leaf in step.parameters):
                replica.stepped_at = now()

    def _judge(
        self, step: OptimizerEvent, wrapper: Any, replica: Replica, trained: list[LeafRecord]
    ) -> None:
        if self._reduced_at > replica.stepped_at:
            replica.averages_weights |= any(x.written_at > replica.stepped_at for x in trained)
        elif unsynced := [leaf for leaf in trained if not _is_averaged(replica, leaf)]:
            explain = functools.partial(self._explain, step, wrapper, replica, unsynced)
            self.weigh(id(wrapper), {"unsynced": explain})
        if replica.averages_weights:
            self.refute(id(wrapper))

    def _explain(
        self,
        step: OptimizerEvent,
        wrapper: Any,
        replica: Replica,
        unsynced: list[LeafRecord],
        count: int,
    ) -> Diagnosis | None:
        use = replica.uses[unsynced[0]].site
        if site := replica.casts.get(unsynced[0]):
            label = "this drops the hooks by which DistributedDataParallel averages gradients"
            help = "cast or move the model before you wrap it"
        elif use is None:
            return None
        elif replica.call is None or not _calls(use, wrapper):
            site = _call_of_model(use, wrapper.module)
            label = "this forward pass does not go through DistributedDataParallel"
            help = (
                "call the wrapper itself, not its `.module` or the model that it was given; "
                "move the code of any other method into `forward`"
            )
        elif replica.is_in_no_sync:
            site, label = replica.call, "the last forward pass of the step is under `no_sync()`"
            help = "run the last forward and backward pass before each step outside `no_sync()`"
        else:
            site, label = replica.call, "the backward pass of this call averages nothing"
            help = "wrap the model last: do not cast, move or replace its weights afterwards"
        names = self.names_of(leaf.tensor for leaf in unsynced)
        return self.diagnose(
            Kind.UNSYNCED_GRADIENT,
            f"each rank steps {weights(len(unsynced))} with gradients of its own",
            site,
            label,
            help=help,
            notes=[f"the gradients of {names} were not averaged in {self.steps_of(step, count)}"],
            others=[self.spans.span(step.site, Role.STEP, "the ranks drift apart here")],
        )


@dataclass
class KeptBack:
    """The gradient of a shard that waits on this rank, as gradient sync is off."""

    site: Site | None = None  # Where the sync was switched off. It is None while the sync is on.
    steps: int = 0  # So many have been taken since.
    usual_steps: int = 0  # The most that a sync has ever followed.


class SyncLeftOff(EvidenceCheck):
    """Finds steps that go without the gradients which FSDP keeps back."""

    kinds = (Kind.UNSYNCED_GRADIENT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._kept_back: WeakTable[KeptBack] = WeakTable()

    def before_reduction(self, reduction: Reduction) -> None:
        for shard, _ in reduction.gradients:
            kept = self._kept_back.find(shard)
            if reduction.is_kept_back:
                kept = kept or self._kept_back.put(shard, KeptBack())
                kept.site = reduction.sync_site or reduction.backward.site
            elif kept is not None:
                kept.site, kept.steps, kept.usual_steps = None, 0, max(kept.steps, kept.usual_steps)

    def before_step(self, step: OptimizerEvent) -> None:
        missed = []
        for weight in step.record.weights if self._kept_back else ():
            kept = self._kept_back.find(weight.tensor)
            if kept is not None and kept.site is not None:
                kept.steps += 1
                # A loop may step after every pass, as a step without gradients does nothing.
                if weight.gradient_norm is not None or kept.steps > kept.usual_steps:
                    missed.append((weight.name, kept.site))
        causes = {"off": functools.partial(self._explain, step, missed)} if missed else {}
        self.weigh(step.identity, causes)

    def _explain(
        self, step: OptimizerEvent, missed: list[tuple[str, Site]], count: int
    ) -> Diagnosis:
        names = listed([name for name, _ in missed])
        return self.diagnose(
            Kind.UNSYNCED_GRADIENT,
            f"gradient sync is off, so steps miss the gradients of {weights(len(missed))}",
            missed[0][1],
            "the sync is still off in the last backward pass before the step",
            help="switch it on again before the last backward pass of each step: undo "
            "`set_requires_gradient_sync(False)` or `set_requires_all_reduce(False)`, "
            "or leave `no_sync()`",
            notes=[f"the gradients of {names} were not reduced in {self.steps_of(step, count)}"],
            others=[self.spans.span(step.site, Role.STEP, "this steps without them")],
        )


def _is_averaged(replica: Replica, leaf: LeafRecord) -> bool:
    if leaf in replica.casts:
        return False
    if leaf.last_backward_with_gradient < replica.averaged_at:
        return True
    # A later pass over the weights alone, as for a penalty, gives every rank the same gradient.
    use = replica.uses[leaf].site
    return replica.averaged_at > replica.stepped_at and not (use and use.module)


def _calls(use: Site, wrapper: Any) -> bool:
    """Say whether an op was reached through the wrapper."""
    names = {f"{kind.__name__}.forward" for kind in type(wrapper).__mro__}
    return any(code.co_qualname in names for code, _ in use.frames())


def _call_of_model(use: Site, model: Any) -> Site:
    """Return the call from outside a model that has led to one of its ops."""
    methods = {
        getattr(member, "__code__", None)
        for module in model.modules()
        for kind in type(module).__mro__
        for member in vars(kind).values()
    }
    depths = [depth for depth, (code, _) in enumerate(use.frames()) if code in methods]
    return use.outer(depths[-1] + 1) if depths else use
