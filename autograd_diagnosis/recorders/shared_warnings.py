"""Picks one rank to print a warning that several ranks have."""

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.trace.handler import Recorder
from autograd_diagnosis.trace.levels import Level


class SharedWarnings(Recorder):
    """The ranks settle it when the warning is worded, as they may have parted when it is shown."""

    level = Level.STEPS

    def diagnosed(self, diagnosis: Diagnosis) -> None:
        finding = diagnosis.finding
        if finding.kind.severity is Severity.WARNING and (ranks := self.state.extras.ranks()):
            place = f"{finding.cause.path}:{finding.cause.line}"
            topic = f"{self.collector.serial}/{finding.step}/{finding.kind}/{place}"
            diagnosis.is_shown_by_another_rank = not ranks.claim(topic)
