"""Counts a test's in-place writes by line, for `--autograd-log-inplace`."""

from collections import Counter
from typing import Any

from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.ops import op_named


class WriteLog:
    """The writes of one test, on all engines."""

    def __init__(self) -> None:
        self._sites: dict[tuple[int, ...], Site] = {}
        self._counts: Counter[tuple[int, ...]] = Counter()

    def check(self) -> type[Check]:
        """Return a check that adds to this log."""
        sites, counts = self._sites, self._counts

        class LogWrites(Check):
            def after_op(self, call: Call) -> None:
                if call.written:
                    sites.setdefault(call.site.key, Site(call.name, call.site.stack))
                    counts[call.site.key] += len(call.written)

        return LogWrites

    def rows(self, spans: Spans) -> list[list[Any]]:
        """Return the path, line, op, source and count of each line that writes."""
        counts: Counter[tuple[str, int, str, str]] = Counter()
        for key, site in self._sites.items():
            span = spans.locate(site).span(Role.STEP, "")
            source = "".join(span.source[:1]).strip()
            place = spans.shown(span.path), span.line, op_named(site.op).spoken, source
            counts[place] += self._counts[key]
        return [[*place, count] for place, count in sorted(counts.items())]
