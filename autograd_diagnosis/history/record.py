"""The record of one optimizer step. Warnings about training are questions to it.

A record holds the step's tensors, so it must not be kept. `history.py` keeps its numbers.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.source.sites import Site


@dataclass(eq=False, slots=True)
class TermOrigin:
    """A call that makes a loss term, with what has been seen of its terms over all steps."""

    site: Site
    was_reached: bool = False  # By some pass, which may be one of `autograd.grad`.
    was_read: bool = False  # An op has used a term for something other than a loss.
    trains_its_target: bool = False  # The target has a graph that leads to trained weights.
    added_constant: float | None = None
    gradient_shares: tuple[float, ...] = ()  # A probe measures them in a few passes.


@dataclass(eq=False, slots=True)
class TermRecord:
    """A loss term in one backward pass."""

    origin: TermOrigin
    value: float
    weight: float  # The gradient that the pass brought to it, without the loss scale.
    count: int  # Its elements. Masked ones are left out where a run accumulates or is described.
    divisor: float | None  # What their sum is divided by. It is None if the term is no such sum.
    size: int = 0  # Its elements with the masked ones.
    batch: int = 0  # Unless it is 0, it is equal for terms whose targets are parts of one tensor.


@dataclass(eq=False, slots=True)
class PassRecord:
    """One outermost backward pass that added to gradients."""

    site: Site
    loss: float | None = None  # Without the loss scale. It is None if the root is no scalar.
    terms: list[TermRecord] = field(default_factory=list)  # Only a traced pass has them.
    leaves_hash: int = 0  # It is equal for the traced passes of a step that reach the same leaves.
    # The rest is set for a pass whose gradients were cleared before any step applied them.
    cleared_at: Site | None = None
    weights: list[Any] = field(default_factory=list)
    was_applied_by_hand: bool = False
    was_read: bool = False  # An op has read one of its gradients.
    was_clipped: bool = False  # The last op on its gradients wrote to them.
    was_judged: bool = False  # The program then called `item()`, `bool()` or the like.


@dataclass(eq=False, slots=True)
class WeightRecord:
    """One of the optimizer's parameters."""

    tensor: Any
    name: str
    rate: float | None  # That of its group. It is None if the optimizer finds its own.
    gradient_norm: float | None  # As the step applies it. It is None without a gradient.
    unclipped_norm: float | None
    got_gradient: bool  # A pass has added to its gradient since this optimizer's last step.
    has_stale_gradient: bool  # That pass added to what an earlier step had already applied.
    # These three span all steps so far.
    has_had_gradient: bool  # From a backward pass, rather than set by hand.
    has_learned: bool = True  # It has had a gradient other than zero, or an update by hand.
    has_only_zeros: bool = False
    # These two are looked at only until a step's change to the weight has lasted once.
    moved: bool | None = None  # This step changed it. It is set after the step.
    was_restored: bool = False  # The previous step's change was undone before this step.


@dataclass(eq=False, slots=True)
class OutsiderRecord:
    """A leaf that gets gradients, and that is in no optimizer."""

    tensor: Any
    is_parameter: bool
    got_gradient: bool  # Since the last step of any optimizer.
    steps_with_gradient: int
    is_gradient_requested: bool  # The program asks for it, through `.grad` or `grad()`.
    is_updated_by_hand: bool
    gradient_norm: float | None = None


@dataclass(eq=False, slots=True)
class ClipRecord:
    """One call that clips gradients, by norm or by value."""

    site: Site
    limit: float
    is_by_norm: bool
    total_norm: float | None = None  # That from before a clip by norm.
    was_active: bool | None = None  # It has scaled the gradients down. None for a clip by value.


@dataclass(frozen=True, slots=True)
class ModeRecord:
    """The modes of the model that a step trains."""

    modules: int = 0  # Those with a weight of their own that gets gradients.
    modules_in_eval: int = 0
    dropout_layers: int = 0  # Those with a probability above 0.
    dropout_layers_in_eval: int = 0
    norm_layers: int = 0  # Those that keep running statistics.
    norm_layers_in_eval: int = 0


@dataclass(eq=False, slots=True)
class StepRecord:
    """What led up to one step, and what it did.

    In a step that is not traced op by op, reads and writes by hand are not seen. Such a record is
    enough to suspect a fault, but not to report one.
    """

    number: int
    is_traced: bool
    is_skipped: bool = False  # A loss scaler has skipped the step.
    optimizer: str = ""  # Such as "Adam" or "Adam (2)". One that is made anew keeps the name.
    loss: float | None = None  # The sum over the passes since the last step, without the scale.
    loss_scale: float | None = None
    rates: list[float | None] = field(default_factory=list)  # One for each group.
    weights: list[WeightRecord] = field(default_factory=list)
    outsiders: list[OutsiderRecord] = field(default_factory=list)
    passes: list[PassRecord] = field(default_factory=list)  # Those that this step applies.
    discarded_passes: list[PassRecord] = field(default_factory=list)
    unreached_terms: list[TermOrigin] = field(default_factory=list)  # Made since the last step.
    clips: list[ClipRecord] = field(default_factory=list)  # Of its weights, since its last step.
    # By its class's name, how often each scheduler has stepped since this optimizer's last step.
    scheduler_steps: dict[str, int] = field(default_factory=dict)
    modes: ModeRecord = ModeRecord()

    @property
    def rate(self) -> float | None:
        """The highest learning rate."""
        return max((rate for rate in self.rates if rate is not None), default=None)

    @property
    def gradient_norm(self) -> float:
        """The norm of all gradients together, as the step applies them."""
        return math.hypot(*[each.gradient_norm or 0.0 for each in self.weights])

    @property
    def unclipped_norm(self) -> float:
        """The norm of all gradients together, before clipping."""
        return math.hypot(*[each.unclipped_norm or 0.0 for each in self.weights])

    @property
    def has_bad_loss(self) -> bool:
        return self.loss is not None and not math.isfinite(self.loss)

    @property
    def non_finite_parameters(self) -> list[str]:
        """The names of the weights whose gradients hold a NaN or inf."""
        return [each.name for each in self.weights if not math.isfinite(each.gradient_norm or 0.0)]
