"""What is kept of a run's first steps: plain data, with fingerprints in the place of tensors.

Values and places are lists, and everything else refers to them by index.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from autograd_diagnosis.compare.fingerprint import LENGTH
from autograd_diagnosis.debugger.stop import Stack
from autograd_diagnosis.source.sites import Site

STEPS = 3  # The second shows what the first has left behind, and the third the momentum.
FIRST_RATE = "the initial lr"  # A setting: the rate with which the optimizer was made.

Index = Annotated[int, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1, le=2**31)]
Stored = Annotated[bytes, Meta(min_length=8 * LENGTH, max_length=8 * LENGTH)]  # A fingerprint.


class Line(Struct, frozen=True, omit_defaults=True):
    """An expression with its text, as the file may have changed by the time of a comparison."""

    path: str
    start: tuple[Count, Count]
    end: tuple[Count, Count]
    function: str = ""
    source: tuple[str, ...] = ()


class Place(Struct, frozen=True, omit_defaults=True):
    """Where a call was made."""

    line: Line  # The innermost of the user's code.
    library: Line | None = None  # That of an installed package, other than the engine.
    module: str = ""

    @property
    def innermost(self) -> Line:
        return self.library or self.line


class Value(Struct, omit_defaults=True):
    """What one tensor held at one time."""

    op: str  # It is "" for a tensor that was made out of sight.
    place: Index
    shape: tuple[Index, ...]
    dtype: str
    fingerprint: Stored
    operands: tuple[Index, ...] = ()  # They come earlier in the list.
    arguments: str | None = None  # The op's other arguments, if all of them could be described.
    output: Index = 0  # Its position among the op's results.
    role: Literal["", "weight", "batch", "gradient"] = ""
    name: str = ""  # A weight's.
    in_pass: Index = 0  # How many backward passes of its step came before it.
    is_tracked: bool = False  # It requires a gradient.
    is_cut: bool = False  # Its op has dropped the graph of an operand.
    is_random: bool = False  # Its op has drawn random numbers.
    hook: Index | None = None  # The place at which it got a hook, or at which it was frozen.
    backward: tuple[Index, ...] = ()  # The places of the ops in a custom backward.
    inside: dict[str, Stored] = {}  # For the first call of a fused op on its line; see `fused.py`.


class Weight(Struct, omit_defaults=True):
    """One weight in one step. `before`, `gradient`, `applied` and `after` are values."""

    number: Index  # It is the same in each step.
    before: Index
    gradient: Index | None = None  # As backward left it.
    applied: Index | None = None  # As the update found it.
    after: Index | None = None
    is_parameter: bool = False  # It is a module's, or an optimizer has it.
    is_stale: bool = False  # Backward added to the gradient of an earlier step.
    tiny_share: Annotated[float, Meta(ge=0, le=1)] = 0.0  # Of its gradient's elements.
    settings: dict[str, str] = {}  # Those of its optimizer.
    optimizer: Index | None = None  # The place at which that was given the weight.
    scheduler: Index | None = None  # The place at which the optimizer's scheduler was made.


class Term(Struct, omit_defaults=True):
    """A loss term in one backward pass."""

    place: Index
    count: int
    weight: float  # That of each of its elements.
    is_sum: bool = False  # Otherwise it is a mean.


class Step(Struct, omit_defaults=True):
    """The passes that lead up to an update of the weights, and that update."""

    forward_end: Index  # The values before this lead to its losses.
    end: Index
    passes: list[Index]  # The place of each.
    losses: list[Index]
    weights: list[Weight]
    gradients: dict[Index, Stored]  # By value.
    terms: list[Term] = []
    cleared: Index | None = None  # Where gradients were last cleared before its first pass.
    dropped: Index | None = None  # Where those of its own passes were cleared before the update.
    is_skipped: bool = False  # By a loss scaler.


class Run(Struct, omit_defaults=True):
    """The first steps of one test, script or block."""

    places: list[Place]
    values: list[Value]
    steps: Annotated[list[Step], Meta(min_length=1, max_length=STEPS)]
    test: str = ""  # It is "" for a script or a block, so that one can be compared with another.
    engine: str = ""
    ranks: Count = 1

    def start_of(self, step: int) -> int:
        """Return the index of the first value that a step has added."""
        return self.steps[step - 1].end if step else 0

    def encode(self) -> object:
        return msgspec.to_builtins(self, str_keys=True)


@dataclass
class Recorded:
    """A run, with what only the process that ran it knows."""

    run: Run
    rank: int = 0
    is_last_step_open: bool = False  # The program ended before any update of that step.
    sites: list[Site] = field(default_factory=list)  # By place.
    stacks: dict[int, Stack] = field(default_factory=dict)  # By value, in debug mode.
    weights: dict[object, int] = field(default_factory=dict)  # The number of each leaf.
