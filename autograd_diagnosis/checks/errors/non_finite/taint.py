"""A taint records which op made a tensor's non-finite values, and which turned them to NaN."""

import cmath
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from autograd_diagnosis.checks.errors.non_finite.witnesses import LARGE, unravel
from autograd_diagnosis.source.sites import Locals, Site
from autograd_diagnosis.trace.engine import Array, Tensor
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import NodeRecord, WeakTable, now
from autograd_diagnosis.trace.workspace import Workspace

MAX_TAINTS = 4  # For one storage.
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "true_divide": "/", "pow": "**"}
_RUNAWAY, _RUNAWAY_FLOAT64 = 1e12, 1e100


class Source(Enum):
    """How a non-finite value came to be."""

    COMPUTED = auto()
    LITERAL = auto()  # It is an inf that was written on purpose.
    DATA = auto()
    NUMBER = auto()  # It came in as a Python number, so its origin is unknown.
    UNINITIALISED = auto()
    UNSEEN = auto()  # It was there when the trace first looked.
    REMOTE = auto()  # It may have come from another process, which then reports it.
    BACKWARD = auto()


@dataclass(eq=False)
class Origin:
    """An op that made non-finite values, with the numbers at the first of them."""

    site: Site
    source: Source
    formula: str  # Such as "log(0.0)".
    words: list[str]  # One for each input.
    inputs: tuple[float, ...]
    value: float
    index: tuple[int, ...]
    count: int
    size: int
    dtype: str
    is_gradient: bool  # A node or a hook made it during a backward pass.
    largest: float = 0.0  # The largest finite magnitude among its inputs.
    rows: int = 0  # The length of the result's first dimension.
    bad_rows: int = 0
    is_first_sight: bool = False  # No op is known to have made it or received it.
    after: str = ""  # The node of the op's first operand.
    node: str = ""
    record: NodeRecord | None = None
    locals: Locals | None = None
    time: int = field(default_factory=now)

    @property
    def is_nan(self) -> bool:
        return cmath.isnan(self.value)

    @property
    def is_runaway(self) -> bool:
        """Whether its inputs were already huge, so that the overflow is only a symptom."""
        return self.largest > (_RUNAWAY_FLOAT64 if self.dtype == "float64" else _RUNAWAY)

    @property
    def equation(self) -> str:
        equation = f"{self.formula} = {self.value}" if self.formula else str(self.value)
        if not self.index:
            return equation
        return f"{equation} at {list(self.index)} ({self.count} of {self.size} elements)"


@dataclass(frozen=True, eq=False)
class Taint:
    """One origin of a storage's non-finite values."""

    origin: Origin
    is_nan: bool
    fed_by: tuple[Origin, ...] = ()
    became_nan_at: Origin | None = None
    places: Array | None = None  # Offsets in the storage, if it has several origins.
    is_guess: bool = False  # It was followed through arithmetic on Python numbers.

    @property
    def is_deliberate(self) -> bool:
        """Whether it is a mask. A hook that makes a gradient infinite masks nothing."""
        return self.origin.source is Source.LITERAL and not self.origin.is_gradient


Taints = tuple[Taint, ...]


class TaintedStorages(WeakTable[Taints]):
    """The storages that hold non-finite values. It outlives a test, as a fixture's tensors do."""


class Input(NamedTuple):
    """The values that an op or a node was given."""

    values: Any  # An array of the workspace, or a number.
    taints: Taints = ()
    tensor: Tensor | None = None


def make_origin(
    space: Workspace,
    site: Site,
    source: Source,
    values: Any,
    bad: Any,
    inputs: Sequence[Any],
    elementwise: bool,
) -> Origin:
    """`inputs` are arrays and numbers. A NaN is shown in preference to an inf."""
    xp, shape = space.xp, tuple(values.shape)
    nan = bad & xp.isnan(values)
    by_row = bad.reshape(shape[0] if shape else 1, -1).any(1)
    position = xp.where(nan.any(), space.first(nan), space.first(bad))
    arrays = [values, *(inputs if elementwise else ())]
    elements = [_element(xp, x, shape, position) if is_array(x) else x for x in arrays]
    position, count, bad_rows, *elements = space.read(
        [position, xp.count_nonzero(bad), by_row.sum(), *elements]
    )
    index = unravel(position, shape)
    value, *numbers = (each[()] for each in elements)
    if elementwise:
        words = [_number(number) for number in numbers]
        largest = max((_largest(np, number) for number in numbers), default=0.0)
    elif source is Source.LITERAL:  # Masks are written in each step, and must be cheap.
        words, largest = [], 0.0
    else:
        words, largest = _summarise(space, inputs)
    op = op_named(site.op)
    symbol = _SYMBOLS.get(op.plain)
    if source is not Source.COMPUTED:
        formula = ""
    elif symbol and len(words) == 2:
        formula = f" {symbol} ".join(words)
    elif op.name == "step" and len(words) == 2:
        formula = f"step(weight {words[0]}, gradient {words[1]})"
    else:
        formula = f"{op.name if op.name == 'step' else op.spoken}({', '.join(words[:4])})"
    return Origin(
        site,
        source,
        formula,
        words,
        inputs=tuple(complex(number).real for number in numbers),
        value=value.item(),
        index=index,
        count=int(count),
        size=math.prod(shape),
        dtype=str(value.dtype),
        is_gradient=source is Source.BACKWARD,
        largest=float(largest),
        rows=shape[0] if shape else 0,
        bad_rows=int(bad_rows),
    )


def propagate(
    space: Workspace,
    values: Any,
    inputs: Sequence[Input],
    elementwise: bool,
    origin: Callable[[Any, bool], Origin],
) -> list[Taint]:
    """Return the taints of the result of an op or a node.

    `origin(elements, only_became_nan)` describes the op, where it has made something new.
    """
    xp = space.xp
    bad, nan = ~xp.isfinite(values), xp.isnan(values)
    tainted = [each for each in inputs if each.taints]
    unexplained, became_nan = bad, nan
    reaches: list[Any] = []  # For each tainted input, whether it reached the result.
    for each in tainted:
        given = space.array(each.values)
        if elementwise:
            was_bad = ~xp.isfinite(given)
            unexplained, became_nan = unexplained & ~was_bad, became_nan & ~xp.isnan(given)
            reaches.append((bad & was_bad).any())
        else:
            unexplained, became_nan = xp.zeros_like(bad), became_nan & ~_holds_nan(space, each)
            reaches.append(True)
    became_nan = became_nan & ~unexplained
    has_nan, has_inf, has_new, has_become_nan, *reaches = space.read(
        [nan.any(), (bad ^ nan).any(), unexplained.any(), became_nan.any(), *reaches]
    )

    tainted = list(itertools.compress(tainted, reaches))
    inherited = [replace(taint, places=None) for each in tainted for taint in each.taints]
    taints = [taint for taint in inherited if (has_nan if taint.is_nan else has_inf)]
    if has_new:
        new = origin(unexplained, False)
        taints.append(Taint(new, new.is_nan))
    if has_become_nan:
        if elementwise:
            feeds = [(became_nan & xp.isinf(space.array(x.values))).any() for x in tainted]
            tainted = list(itertools.compress(tainted, space.read(feeds)))
        sources = [taint for each in tainted for taint in each.taints]
        infs = [taint for taint in sources if not taint.is_nan]
        taints += _become_nan(infs or sources, origin(became_nan, True))
    return taints or inherited


def likeliest_first(taints: Iterable[Taint]) -> Taints:
    """Sort taints by how likely each is the cause. Keep one for each call stack."""
    ranked = sorted(
        taints,
        key=lambda taint: (
            taint.origin.source is Source.REMOTE,
            not taint.is_nan,
            taint.is_deliberate,
            taint.origin.time,
        ),
    )
    if len(ranked) == 1:
        return tuple(ranked)
    distinct: dict[tuple[int, ...], Taint] = {}
    for taint in ranked:
        key = taint.origin.site.key
        first = distinct.setdefault(key, taint)
        if first is not taint and first.places is not None and taint.places is not None:
            distinct[key] = replace(first, places=np.union1d(first.places, taint.places))
    return tuple(distinct.values())[:MAX_TAINTS]


def is_array(values: Any) -> bool:
    return not isinstance(values, int | float | complex)


def fits(inputs: Iterable[Any], shape: tuple[int, ...]) -> bool:
    try:
        return np.broadcast_shapes(shape, *(x.shape for x in inputs if is_array(x))) == shape
    except (ValueError, RuntimeError):  # NumPy broadcasts no more than 32 dimensions.
        return False


def _element(xp: Any, values: Any, shape: tuple[int, ...], position: Any) -> Any:
    """Pick from broadcast values by a flat position, which a device need not tell the host."""
    index: list[Any] = []
    rest = position.reshape(1)
    for size in reversed(shape):
        index.insert(0, rest % size)
        rest = rest // size
    return xp.broadcast_to(values, shape)[tuple(index)].reshape(())


def _become_nan(sources: Sequence[Taint], at: Origin) -> list[Taint]:
    """An accidental inf stays the cause of its NaN. For a mask's inf, this op is the cause."""
    accidents = [
        replace(taint, is_nan=True, became_nan_at=at, places=None)
        for taint in sources
        if not taint.is_deliberate
    ]
    literals = tuple(taint.origin for taint in sources if taint.is_deliberate)
    if literals and all(taint.origin.value == -math.inf for taint in accidents):
        return [*accidents, Taint(at, True, literals)]
    return accidents


def _holds_nan(space: Workspace, given: Input) -> Any:
    """A large input, such as a data set that a batch is drawn from, is not searched again."""
    values = space.array(given.values)
    if math.prod(values.shape) > LARGE and all(taint.is_nan for taint in given.taints):
        values = space.array(math.nan)
    return space.xp.isnan(values).any()


def _largest(xp: Any, values: Any) -> Any:
    if "float" not in str(values.dtype) and "complex" not in str(values.dtype):
        return 0.0
    sizes = xp.abs(values)
    # Ignore the dtype's extreme value: that is a mask, not a value that has grown.
    return xp.where(sizes < xp.finfo(sizes.dtype).max, sizes, 0).max()


def _number(number: Any) -> str:
    if isinstance(number, np.floating):
        return str(float(f"{float(number):.6g}"))
    return str(number)


def _summarise(space: Workspace, inputs: Sequence[Any]) -> tuple[list[str], float]:
    """Return a few words for each array, and the largest finite magnitude among the inputs."""
    words, largest = [], 0.0
    for values in inputs:
        if not is_array(values):
            largest = max(largest, _largest(np, np.asarray(values)))
            continue
        (sample,) = space.read([values[(slice(1),) * values.ndim]])
        kind = f"{sample.dtype}{list(values.shape)}"
        if not sample.size:
            words.append(f"empty {kind}")
            continue
        extremes = [values.min(), values.max()] if sample.dtype.kind in "fi" else []
        size, *extremes = space.read([_largest(space.xp, values), *extremes])
        largest = max(largest, float(size))
        words.append(f"{kind} {_range(*extremes)}" if extremes else kind)
    return words, largest


def _range(lowest: Array, highest: Array) -> str:
    if np.isnan(lowest):
        return "with nan"
    low, high = _number(lowest[()]), _number(highest[()])
    return f"all {low}" if low == high else f"from {low} to {high}"
