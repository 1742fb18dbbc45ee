"""What is noted while the steps run. `plain_data.py` turns it into a recording."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from autograd_diagnosis.compare.fingerprint import Fingerprint
from autograd_diagnosis.debugger.stop import Stack
from autograd_diagnosis.history.record import TermRecord
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.tables import LeafRecord, now


@functools.cache
def _name_of(dtype: object) -> str:
    return str(dtype).rpartition(".")[2]


class NotedValue:
    """What one tensor held at one time. `compare/recording.py` says what the fields mean."""

    # Defaults on the class make a new one cheap.
    print: Fingerprint | None = None  # It is None until the tensor has been read.
    arguments: str | None = None
    output = 0
    role: Literal["", "weight", "batch", "gradient"] = ""
    in_pass = 0
    is_cut = False
    is_random = False
    is_inner = False  # It has a node of the graph, so it is no weight.
    is_blank = False  # Its memory was never written, in all or in part.
    hook: Site | None = None
    backward: Sequence[Site] = ()
    inside: Mapping[str, Fingerprint] = {}
    stack: Stack | None = None  # Only in debug mode.
    weight: "NotedWeight | None" = None  # The one whose value this is.

    def __init__(
        self, tensor: Tensor, op: str, site: Site, operands: Sequence["NotedValue"]
    ) -> None:
        self.serial = now()
        self.op, self.site, self.operands = op, site, operands
        self.shape, self.dtype = tensor.shape, _name_of(tensor.dtype)
        self.is_tracked: bool = tensor.requires_grad
        if site.locals is not None:  # They are kept until the comparison, which may stop there.
            self.stack = Stack(site)


@dataclass(eq=False)
class NotedWeight:
    """A parameter, or another leaf that requires a gradient."""

    number: int
    name: str
    leaf: LeafRecord
    is_parameter: bool
    optimizer: Site | None = None
    scheduler: Site | None = None


@dataclass(eq=False)
class NotedPasses:
    """Those of a step's passes that call `backward()`, or else those that call `grad()`."""

    sites: list[Site] = field(default_factory=list)
    losses: list[NotedValue] = field(default_factory=list)
    terms: list[list[TermRecord]] = field(default_factory=list)  # Filled once they are read.
    gradients: dict[NotedValue, Fingerprint] = field(default_factory=dict)
    arrivals: dict[NotedWeight, NotedValue] = field(default_factory=dict)


@dataclass(eq=False)
class NotedStep:
    """`compare/recording.py` says what the fields mean."""

    of_backward: NotedPasses = field(default_factory=NotedPasses)
    of_grad: NotedPasses = field(default_factory=NotedPasses)
    before: dict[NotedWeight, NotedValue] = field(default_factory=dict)
    applied: dict[NotedWeight, NotedValue | None] = field(default_factory=dict)
    after: dict[NotedWeight, NotedValue] = field(default_factory=dict)
    settings: dict[NotedWeight, dict[str, str]] = field(default_factory=dict)
    tiny_shares: dict[NotedWeight, float] = field(default_factory=dict)
    stale: set[NotedWeight] = field(default_factory=set)
    cleared: Site | None = None
    dropped: Site | None = None
    is_skipped: bool = False
    is_over: bool = False  # The next forward pass belongs to another step.

    @property
    def passes(self) -> NotedPasses:
        return self.of_backward if self.of_backward.sites else self.of_grad
