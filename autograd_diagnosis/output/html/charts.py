"""Values over the steps, as SVG paths in a box of `WIDTH` by `HEIGHT` that the page stretches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from autograd_diagnosis.history.timeline import Extremes
from autograd_diagnosis.output.html.axis import Tick

WIDTH, HEIGHT = 1000, 100
MAX_TICKS = 3
LINEAR_RANGE = 30  # Values that span a larger factor than this get a log scale.

Series = Sequence[Extremes | None]  # One for each column.


@dataclass
class Curve:
    """One series."""

    name: str
    last: str
    line: str = ""
    negative_line: str = ""  # On a log scale, this shows the magnitude of values below zero.
    dots: str = ""  # The values that have no neighbour, as those of a step that rewind traces.
    band: str = ""  # It spans the extremes of merged steps.
    not_finite: str = ""


@dataclass
class Chart:
    """Some curves on one scale."""

    is_log: bool
    ticks: list[Tick]
    curves: list[Curve] = field(default_factory=list)


def number(value: float) -> str:
    if not math.isfinite(value):
        return "not finite"
    return f"{value + 0.0:.3g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def chart(named: Mapping[str, Series], is_rate: bool = False) -> Chart | None:
    """Rates start from zero on a linear scale, unless their groups are far apart."""
    named = {name: series for name, series in named.items() if any(series)}
    if not named:
        return None
    by_curve = [[x for each in s if each for x in each if math.isfinite(x)] for s in named.values()]
    values = [value for each in by_curve for value in each]
    judged = [max(each, default=0) for each in by_curve] if is_rate else values
    if _needs_log_scale(judged):
        is_log, (y, ticks) = True, _log_scale([abs(each) for each in values if each])
    else:
        is_log, (y, ticks) = False, _linear_scale([*values, 0.0] if is_rate else values or [0.0])
    return Chart(is_log, ticks, [_curve(name, each, y, is_log) for name, each in named.items()])


def _needs_log_scale(values: Sequence[float]) -> bool:
    """Values of both signs come near zero as they pass it, so their typical size counts."""
    sizes = sorted(abs(each) for each in values if each)
    if not sizes:
        return False
    least = sizes[len(sizes) // 2] if min(values) < 0 < max(values) else sizes[0]
    return sizes[-1] > LINEAR_RANGE * least


def _log_scale(sizes: Sequence[float]) -> tuple[Callable[[float], float], list[Tick]]:
    low, high = math.floor(math.log10(min(sizes))), math.ceil(math.log10(max(sizes)))

    def y_of(power: float) -> float:
        return round(HEIGHT * (high - power) / (high - low), 1)

    ticks = [
        Tick(y_of(power), f"{10.0**power:g}" if -3 <= power <= 3 else f"1e{power}")
        for power in range(low, high + 1, math.ceil((high - low) / MAX_TICKS))
    ]
    return lambda value: y_of(math.log10(abs(value))) if value else HEIGHT, ticks


def _linear_scale(values: Sequence[float]) -> tuple[Callable[[float], float], list[Tick]]:
    low, high = min(values), max(values)
    if number(low) == number(high):
        return lambda value: HEIGHT / 2, [Tick(HEIGHT / 2, number(high))]
    # Halves keep the difference finite for values near the largest float.
    span = high / 2 - low / 2
    ticks = [Tick(0, number(high)), Tick(HEIGHT, number(low))]
    return lambda value: round(HEIGHT * ((high / 2 - value / 2) / span), 1), ticks


def _curve(name: str, series: Series, y: Callable[[float], float], is_log: bool) -> Curve:
    curve = Curve(name, number(next(each for each in reversed(series) if each).high))
    width, previous = WIDTH / len(series), None
    for column, extremes in enumerate(series):
        left, x, right = (round((column + part) * width, 1) for part in (0, 0.5, 1))
        if extremes is not None and not extremes.is_finite:
            curve.not_finite += f"M{left} 0H{right}V{HEIGHT}H{left}z"
        if extremes is None or not extremes.is_finite:
            previous = None
            continue
        small, large = sorted(extremes, key=abs)
        point = f"{x} {y(large)}"
        if small != large:
            curve.band += f"M{left} {y(large)}H{right}V{y(small)}H{left}z"
        if previous is None and not any(series[column + 1 : column + 2]):
            curve.dots += f"M{point}h0"
        elif large < 0 and is_log:
            curve.negative_line = _extended(curve.negative_line, previous, point)
        else:
            curve.line = _extended(curve.line, previous, point)
        previous = point
    return curve


def _extended(path: str, start: str | None, end: str) -> str:
    """Add a segment to a path. One without a start is a dot."""
    if start is not None and path.endswith(f"L{start}"):
        return f"{path}L{end}"
    return f"{path}M{start or end}L{end}"
