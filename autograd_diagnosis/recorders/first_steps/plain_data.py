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
from autograd_diagnosis.recorders.first_steps.notes import NotedStep, NotedValue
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
        self._indices: dict[NotedValue, int] = {}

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
            weight: value
            for weight, value in noted.before.items()
            if value.print is not None and (value in used or weight in passes.arrivals)
        }
        self._add([*passes.losses, *before.values()])
        forward_end = len(self._values)
        tables = passes.arrivals, noted.applied, noted.after
        self._add(value for table in tables for x in before if (value := table.get(x)) is not None)
        weights = [
            Weight(
                weight.number,
                indices[value],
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
            for weight, value in before.items()
        ]
        gradients = {
            indices[value]: fingerprint.to_bytes(found)
            for value, found in passes.gradients.items()
            if indices.get(value, forward_end) < forward_end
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

    def _index(self, value: NotedValue | None) -> int | None:
        return None if value is None else self._indices.get(value)

    def _add(self, ends: Iterable[NotedValue]) -> None:
        """Add values, and those behind them. One that was never read gives way to its operands."""
        new: set[NotedValue] = set()
        waiting = list(ends)
        while waiting:
            value = waiting.pop()
            if value not in new and value not in self._indices:
                new.add(value)
                waiting += value.operands
        for value in sorted(new, key=lambda each: each.serial):
            if value.print is not None:
                self._values.append(self._value(value))
                self._indices[value] = len(self._values) - 1
                if value.stack is not None:
                    self._stacks[self._indices[value]] = value.stack

    def _operands(self, value: NotedValue) -> tuple[int, ...]:
        found, seen, waiting = [], set(), list(reversed(value.operands))
        while waiting:
            each = waiting.pop()
            if each in self._indices:
                found.append(self._indices[each])
            elif each not in seen:
                seen.add(each)
                waiting += reversed(each.operands)
        return tuple(found)

    def _value(self, value: NotedValue) -> Value:
        assert value.print is not None
        operands = tuple([self._indices[x] for x in value.operands if x in self._indices])
        is_whole = len(operands) == len(value.operands)
        return Value(
            value.op,
            self._place(value.site),
            tuple(value.shape),
            value.dtype,
            fingerprint.to_bytes(value.print),
            operands if is_whole else self._operands(value),
            value.arguments if is_whole else None,
            value.output,
            value.role,
            value.weight.name if value.weight and value.role == "weight" else "",
            value.in_pass,
            value.is_tracked,
            value.is_cut,
            value.is_random,
            self._optional_place(value.hook),
            tuple(dict.fromkeys(map(self._place, value.backward))) if value.backward else (),
            {name: fingerprint.to_bytes(each) for name, each in value.inside.items()},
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


def _weights_behind(
    losses: list[NotedValue], weights: set[NotedValue], old: dict[NotedValue, int]
) -> set[NotedValue]:
    """What lies behind a weight, such as the model that it was copied from, is no weight here."""
    seen, waiting = set(losses), list(losses)
    while waiting:
        value = waiting.pop()
        if (value not in weights or value.is_cut) and value not in old:
            waiting += [each for each in value.operands if each not in seen]
            seen.update(value.operands)
    return seen & weights
