"""The base of every check."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import listed
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.handler import EventHandler


class Check(EventHandler):
    """Looks for some kinds of fault. One is made for each test, script or block, and each engine.

    Override the events that you need, and set `level` to the lowest that sends them.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ()

    @classmethod
    def suspects(cls, record: StepRecord) -> bool:
        """Say whether a step that was not traced may have one of these faults.

        Where several steps are suspect, replay runs the test again under the full trace.
        """
        return False

    def diagnose(
        self,
        kind: Kind,
        message: str,
        site: Site,
        label: str,
        *,
        help: str = "",
        notes: Iterable[str] = (),
        others: Iterable[Span] = (),
        location: Location | None = None,
        **fields: Any,
    ) -> Diagnosis:
        """Build a finding whose cause is at `site`.

        A `location` marks other text than the call itself. `fields` are more of the finding's.
        """
        collector = self.collector
        cause = (location or self.spans.locate(site)).span(
            Role.CAUSE, label, self.spans.stack(site), site.module
        )
        library = self.spans.library_spans(site)
        notes = list(notes)
        if not cause.source and os.path.isfile(cause.path):
            notes.append(f"{self.spans.shown(cause.path)} was edited: the line is as it ran")
        finding = Finding(
            kind,
            message,
            help,
            (cause, *dict.fromkeys([*others, *library])),
            tuple(notes),
            engine=self.engine.name,
            backward_number=collector.backward_count,
            step=collector.step_count + 1 if collector.has_optimizer else 0,
        )
        diagnosis = Diagnosis(replace(finding, **fields), Stack(site))
        for handler in list(self.context.handlers.values()):
            try:
                handler.diagnosed(diagnosis)
            except Exception as error:
                collector.fault(error)
        return diagnosis

    def names_of(self, tensors: Iterable[Tensor]) -> str:
        """Return words such as "`weight` and `bias`", or "`head.weight` and 3 more"."""
        return listed([self.name_of(tensor) for tensor in tensors])

    def report(self, diagnosis: Diagnosis | None) -> None:
        self.collector.report(diagnosis)
