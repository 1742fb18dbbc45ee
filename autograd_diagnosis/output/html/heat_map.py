"""The gradient norm by layer and step, in shades that each stand for a power of ten or two."""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from autograd_diagnosis.history.timeline import Sample
from autograd_diagnosis.output.html.charts import LEFT, RIGHT, number

MAX_ROWS = 48
MAX_LABEL = 20
ROW = 18
# The borders between shades, in powers of ten from the run's usual norm.
BORDERS = (-4, -2, -1, 0, 1, 2, 4, 8)
VANISHING, EXPLODING = 1e-4, 1e3  # These are ratios to the usual norm.


@dataclass
class Row:
    """One layer. A verdict says in a word what its shades show."""

    name: str
    label: str
    y: int
    last: str
    verdict: str


@dataclass
class HeatMap:
    """The rows, an SVG path for each shade, and the norms at which the shades change."""

    rows: list[Row]
    paths: dict[str, str]
    borders: list[str]
    height: int


def heat_map(samples: Sequence[Sample]) -> HeatMap | None:
    layers = _layers(list(dict.fromkeys(name for each in samples for name in each.norms)))
    if not layers:
        return None
    table = {layer: [_norm(each, names) for each in samples] for layer, names in layers.items()}
    usual = _usual(list(table.values()))
    powers = [round(math.log10(usual)) + border for border in BORDERS]
    rows, paths = [], dict[str, str]()
    width = (RIGHT - LEFT) / len(samples)
    for index, (layer, norms) in enumerate(table.items()):
        y, column = index * ROW, 0
        for shade, run in itertools.groupby(_shade(norm, powers) for norm in norms):
            start, column = column, column + len(list(run))
            left, right = round(LEFT + start * width, 1), round(LEFT + column * width, 1)
            if shade:
                paths[shade] = f"{paths.get(shade, '')}M{left} {y}H{right}v{ROW - 2}H{left}z"
        last = next(norm for norm in reversed(norms) if norm is not None)
        finite = [norm for norm in norms if norm is not None and math.isfinite(norm)]
        verdict = _verdict(finite[-1], usual) if finite else ""
        label = layer if len(layer) <= MAX_LABEL else f"…{layer[1 - MAX_LABEL :]}"
        rows.append(Row(layer, label, y, number(last), verdict))
    return HeatMap(rows, paths, [f"1e{power}" for power in powers], len(rows) * ROW)


def _layers(names: list[str]) -> dict[str, list[str]]:
    """Group parameters by their layer. Where there are too many, neighbours share a row."""
    layers: dict[str, list[str]] = {}
    for name in names:
        path, space, copy = name.partition(" ")  # A second model's are named as "fc.bias (2)".
        layers.setdefault((path.rpartition(".")[0] or path) + space + copy, []).append(name)
    order, size = list(layers), math.ceil(len(layers) / MAX_ROWS)
    if size <= 1:
        return layers
    groups = [order[start : start + size] for start in range(0, len(order), size)]
    return {
        f"{group[0]} +{len(group) - 1}": [name for layer in group for name in layers[layer]]
        for group in groups
    }


def _norm(sample: Sample, names: Sequence[str]) -> float | None:
    norms = [sample.norms[name] for name in names if name in sample.norms]
    return math.hypot(*norms) if norms else None


def _usual(table: Sequence[Sequence[float | None]]) -> float:
    """Take it from the start of the run, since a divergence may fill most of the rest."""
    starts = [[norm for norm in norms if norm and norm < math.inf][:3] for norms in table]
    return statistics.median_high([min(start) for start in starts if start] or [1.0])


def _shade(norm: float | None, powers: Sequence[int]) -> str:
    if norm is None:
        return ""
    if norm == 0:
        return "zero"
    if not math.isfinite(norm):
        return "not-finite"
    return f"shade-{bisect.bisect(powers, math.log10(norm))}"


def _verdict(last: float, usual: float) -> str:
    if last == 0:
        return "dead"
    if last < usual * VANISHING:
        return "vanishing"
    return "exploding" if last > usual * EXPLODING else ""
