"""Turns the noted steps into plain data, with only the values that lead to a loss or a weight."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_diagnosis.compare import fingerprint
from autograd_diagnosis.compare.recording import (
    Line,
    Place,
    Recorded,
    Run,
    Step,
    Term,
    Value,
    Weight,
)
from autograd_diagnosis.debugger.stop import Stack
from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.recorders.first_steps.notes import Held, NotedStep
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.ranks import Ranks

_MAX_SOURCE_LINES = 20


class PlainData:
    """Numbers the values and places of some steps."""

    def __init__(self, spans: Spans, steps: list[NotedStep]) -> None:
        self._spans, self._noted = spans, steps
        self._sites: list[Site] = []
        self._stacks: dict[int, Stack] = {}
        self._places: list[Place] = []
        self._values: list[Value] = []
        self._place_indices: dict[Any, int] = {}
        self._indices: dict[Held, int] = {}

    def recorded(self, engine: str, ranks: Ranks | None) -> Recorded:
        steps = [self._step(each) for each in self._noted]
        count, rank = (1, 0) if ranks is None else (len(ranks.members), ranks.own)
        return Recorded(
            Run(self._places, self._values, steps, engine=engine, ranks=count),
            rank,
            is_last_step_open=not self._noted[-1].is_over,
            sites=self._sites,
            stacks=self._stacks,
            weights={x.leaf: x.number for step in self._noted for x in step.before},
        )

    def _step(self, noted: NotedStep) -> Step:
        passes, indices = noted.passes, self._indices
        used = _weights_behind(passes.losses, set(noted.before.values()), indices)
        before = {
            weight: held
            for weight, held in noted.before.items()
            if held.print is not None and (held in used or weight in passes.arrivals)
        }
        self._add([*passes.losses, *before.values()])
        forward_end = len(self._values)
        tables = passes.arrivals, noted.applied, noted.after
        self._add(held for table in tables for x in before if (held := table.get(x)) is not None)
        weights = [
            Weight(
                weight.number,
                indices[held],
                self._index(passes.arrivals.get(weight)),
                self._index(noted.applied.get(weight)),
                self._index(noted.after.get(weight)),
                is_parameter=weight.is_parameter or weight.leaf.is_in_optimizer,
                is_stale=weight in noted.stale,
                tiny_share=noted.tiny_shares.get(weight, 0.0),
                settings=noted.settings.get(weight, {}),
                optimizer=self._optional_place(weight.optimizer),
                scheduler=self._optional_place(weight.scheduler),
            )
            for weight, held in before.items()
        ]
        gradients = {
            indices[held]: fingerprint.to_bytes(found)
            for held, found in passes.gradients.items()
            if indices.get(held, forward_end) < forward_end
        }
        terms = [
            Term(
                self._place(x.origin.site),
                int(x.count),
                float(x.weight / x.divisor),
                bool(x.divisor == 1),
            )
            for each in passes.terms
            for x in each
            if x.divisor and np.isfinite(x.weight)
        ]
        return Step(
            forward_end,
            len(self._values),
            [self._place(site) for site in passes.sites],
            [indices[loss] for loss in passes.losses if loss in indices],
            weights,
            gradients,
            terms,
            self._optional_place(noted.cleared),
            self._optional_place(noted.dropped),
            noted.is_skipped,
        )

    def _index(self, held: Held | None) -> int | None:
        return None if held is None else self._indices.get(held)

    def _add(self, ends: Iterable[Held]) -> None:
        """Add values, and those behind them. One that was never read gives way to its operands."""
        new: set[Held] = set()
        waiting = list(ends)
        while waiting:
            held = waiting.pop()
            if held not in new and held not in self._indices:
                new.add(held)
                waiting += held.operands
        for held in sorted(new, key=lambda each: each.serial):
            if held.print is not None:
                self._values.append(self._value(held))
                self._indices[held] = len(self._values) - 1
                if held.stack is not None:
                    self._stacks[self._indices[held]] = held.stack

    def _operands(self, held: Held) -> tuple[int, ...]:
        found, seen, waiting = [], set(), list(reversed(held.operands))
        while waiting:
            each = waiting.pop()
            if each in self._indices:
                found.append(self._indices[each])
            elif each not in seen:
                seen.add(each)
                waiting += reversed(each.operands)
        return tuple(found)

    def _value(self, held: Held) -> Value:
        assert held.print is not None
        operands = tuple([self._indices[x] for x in held.operands if x in self._indices])
        is_whole = len(operands) == len(held.operands)
        return Value(
            held.op,
            self._place(held.site),
            tuple(held.shape),
            held.dtype,
            fingerprint.to_bytes(held.print),
            operands if is_whole else self._operands(held),
            held.arguments if is_whole else None,
            held.output,
            held.role,
            held.weight.name if held.weight and held.role == "weight" else "",
            held.in_pass,
            held.is_tracked,
            held.is_cut,
            held.is_random,
            self._optional_place(held.hook),
            tuple(dict.fromkeys(map(self._place, held.backward))) if held.backward else (),
            {name: fingerprint.to_bytes(each) for name, each in held.inside.items()},
        )

    def _optional_place(self, site: Site | None) -> int | None:
        return None if site is None else self._place(site)

    def _place(self, site: Site) -> int:
        key = site.key, site.module, site.op
        if key not in self._place_indices:
            spans = self._spans
            library = next(map(self._line, spans.library_spans(site)), None)
            line = self._line(spans.locate(site).span(Role.CAUSE, ""))
            self._place_indices[key] = len(self._places)
            self._places.append(Place(line, library, site.module))
            self._sites.append(site)
        return self._place_indices[key]

    def _line(self, span: Span) -> Line:
        source = span.source[:_MAX_SOURCE_LINES]
        end = span.end_line, span.end_column
        if len(source) < len(span.source):
            end = span.line + len(source) - 1, len(source[-1]) + 1
        path = self._spans.shown(span.path)
        return Line(path, (span.line, span.column), end, span.function, source)


def _weights_behind(losses: list[Held], weights: set[Held], old: dict[Held, int]) -> set[Held]:
    """What lies behind a weight, such as the model that it was copied from, is no weight here."""
    seen, waiting = set(losses), list(losses)
    while waiting:
        held = waiting.pop()
        if (held not in weights or held.is_cut) and held not in old:
            waiting += [each for each in held.operands if each not in seen]
            seen.update(held.operands)
    return seen & weights
