"""The gradient norm by parameter and step, laid out as the tree of modules."""

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_diagnosis.history.history import Layer, Parameter
from autograd_diagnosis.history.timeline import Sample
from autograd_diagnosis.history.verdicts import Judgement, Verdict

# The borders between shades, in powers of ten from the run's usual norm.
BORDERS = (-4, -2, -1, 0, 1, 2, 4, 8)
MAX_OPEN_ROWS = 32  # Blocks start open, level by level, while no more rows than this show.
MAX_DEPTH = 24  # Modules that are nested deeper share one row.
ODD = 3  # A norm is odd from this many powers of ten off the usual one.
_FAULTS = list(Verdict)


@dataclass
class Strip:
    """One parameter over the steps."""

    parameter: Parameter
    paths: dict[str, str]  # An SVG path for each shade. It is empty if no step has applied it.
    last: float | None
    judgement: Judgement | None
    level: float  # How far its typical norm is above the usual one, in powers of ten.

    @property
    def is_left_out(self) -> bool:
        return not (self.parameter.is_frozen or self.parameter.is_in_optimizer or self.paths)

    @property
    def badness(self) -> tuple[int, bool, bool, float, float]:
        fault = len(_FAULTS) - _FAULTS.index(self.judgement.verdict) if self.judgement else 0
        oddity = abs(self.level) if abs(self.level) >= ODD else 0.0
        return fault, self.is_left_out, bool(self.paths), oddity, self.level


@dataclass
class Row:
    """A parameter, or a block, which shows its worst member."""

    label: str
    path: str  # Within its model.
    layer: Layer  # What it is, and where it was made.
    strip: Strip
    children: "list[Row]" = field(default_factory=list)
    is_open: bool = False

    @property
    def member(self) -> str:
        """The name of the parameter that a block shows, within the block."""
        return self.strip.parameter.path.removeprefix(self.path).removeprefix(".")

    @property
    def is_layer(self) -> bool:
        return not any(each.children or "." in each.label for each in self.children)

    def strips(self) -> list[Strip]:
        return [x for each in self.children for x in each.strips()] or [self.strip]


class Fault(NamedTuple):
    """A parameter with a verdict, or a block all of whose trained parameters have the same."""

    row: Row
    judgement: Judgement


@dataclass
class HeatMap:
    """The outermost rows, and the norms at which the shades change."""

    rows: list[Row]
    borders: list[str]

    def faults(self, verdict: Verdict) -> list[Fault]:
        return list(_faults_in(self.rows, verdict))


def heat_map(
    samples: Sequence[Sample],
    parameters: Sequence[Parameter],
    layers: Mapping[str, Mapping[str, Layer]],
    judgements: Mapping[str, Judgement],
) -> HeatMap:
    table = {x.name: [sample.norms.get(x.name) for sample in samples] for x in parameters}
    usual = _usual(list(table.values()))
    powers = [round(math.log10(usual)) + border for border in BORDERS]
    by_model: dict[str, list[Strip]] = {}
    for each in parameters:
        strip = _strip(each, table[each.name], judgements.get(each.name), usual, powers)
        by_model.setdefault(each.model, []).append(strip)
    rows = []
    for model, strips in by_model.items():
        known = layers.get(model, {})
        inner = _rows(strips, "", known, known.get("", Layer()))
        is_one_of_several = model and len(by_model) > 1
        rows += [_block(model, "", known.get("", Layer()), inner)] if is_one_of_several else inner
    _open_some(rows)
    return HeatMap(rows, [f"1e{power}" for power in powers])


def _usual(table: Sequence[Sequence[float | None]]) -> float:
    """Take it from the start of the run, since a divergence may fill most of the rest."""
    starts = [[norm for norm in norms if norm and norm < math.inf][:3] for norms in table]
    return statistics.median_high([min(start) for start in starts if start] or [1.0])


def _strip(
    parameter: Parameter,
    norms: Sequence[float | None],
    judgement: Judgement | None,
    usual: float,
    powers: Sequence[int],
) -> Strip:
    last = next((norm for norm in reversed(norms) if norm is not None), None)
    if last is None:
        return Strip(parameter, {}, None, None, 0.0)
    paths: dict[str, str] = {}
    column = 0
    for shade, run in itertools.groupby(_shade(norm, powers) for norm in norms):
        length = len(list(run))
        paths[shade] = f"{paths.get(shade, '')}M{column} 0h{length}"
        column += length
    sizes = [norm for norm in norms if norm and norm < math.inf] or [usual]
    is_exploding = judgement is not None and judgement.verdict is Verdict.EXPLODING
    typical = sizes[-1] if is_exploding else statistics.median_low(sizes)
    return Strip(parameter, paths, last, judgement, math.log10(typical) - math.log10(usual))


def _shade(norm: float | None, powers: Sequence[int]) -> str:
    if norm is None:
        return "absent"
    if norm == 0:
        return "zero"
    if not math.isfinite(norm):
        return "not-finite"
    return f"shade-{bisect.bisect(powers, math.log10(norm))}"


def _rows(
    strips: Sequence[Strip], holder: str, layers: Mapping[str, Layer], outer: Layer
) -> list[Row]:
    """Return the rows for what the module at the path `holder` holds."""
    groups: dict[str, list[Strip]] = {}
    for strip in strips:
        rest = strip.parameter.path.removeprefix(holder).removeprefix(".")
        name = rest.partition(".")[0] if holder.count(".") < MAX_DEPTH else rest
        groups.setdefault(name, []).append(strip)
    rows = []
    for name, members in groups.items():
        path = f"{holder}.{name}".removeprefix(".")
        own = layers.get(path, Layer())
        layer = Layer(own.kind, own.made_at or outer.made_at)
        label = f"{holder.rpartition('.')[2]}.{name}" if holder and name.isdigit() else name
        if any(each.parameter.path == path for each in members):
            rows += [Row(label, path, layer, each) for each in members]
            continue
        inner = _rows(members, path, layers, layer)
        if len(inner) > 1:
            rows.append(_block(label, path, layer, inner))
            continue
        (only,) = inner  # A module with one member shares its row.
        only.label = label + only.path.removeprefix(path)
        only.layer = only.layer if only.layer.kind else layer
        rows.append(only)
    return rows


def _block(label: str, path: str, layer: Layer, rows: list[Row]) -> Row:
    """Before a norm or a softmax, a bias has no gradient by design. Its weight speaks for it."""
    by_name = {row.label: row.strip for row in rows}
    weight, bias = by_name.get("weight"), by_name.get("bias")
    if weight and bias and weight.paths and weight.judgement is None:
        bias.level = weight.level
        if bias.judgement and bias.judgement.verdict in (Verdict.DEAD, Verdict.VANISHING):
            bias.judgement = None
    return Row(label, path, layer, max((x.strip for x in rows), key=lambda x: x.badness), rows)


def _open_some(rows: list[Row]) -> None:
    shown, level = len(rows), rows
    while blocks := [each for each in level if each.children and not each.is_layer]:
        level = [child for each in blocks for child in each.children]
        shown += len(level)
        if shown > MAX_OPEN_ROWS and len(blocks) > 1:
            break
        for each in blocks:
            each.is_open = True


def _faults_in(rows: Sequence[Row], verdict: Verdict) -> Iterator[Fault]:
    for row in rows:
        judgement = row.strip.judgement
        trained = [each.judgement for each in row.strips() if each.paths]
        if judgement and all(each and each.verdict is verdict for each in trained):
            yield Fault(row, judgement)
        else:
            yield from _faults_in(row.children, verdict)
