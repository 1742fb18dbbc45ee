"""The closing words of a run: a line for each cause, and one for all that was watched."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from autograd_diagnosis.model.finding import Finding, by_cause
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.model.words import counted
from autograd_diagnosis.output import text


def cause_line(group: Sequence[Finding], root: Path) -> str:
    """`group` has the findings of one cause, from the tests that it has hit."""
    first = group[0]
    tests = counted(len({each.test for each in group}), "test")
    kind = first.kind if first.severity is Severity.ERROR else f"warning[{first.kind}]"
    return (
        f"{text.place(first.cause, root)}: {text.printable(f'{kind}: {first.message}')} ({tests})"
    )


def closing_line(
    findings: Iterable[Finding], runs: Sequence[RunSummary], processes: int = 1
) -> str:
    """Return words such as "no findings in 7 backward passes, 2 processes"."""
    severities = [group[0].severity for group in by_cause(findings)]
    counts = [counted(severities.count(each), each) for each in Severity if each in severities]
    found = " and ".join(counts) or "no findings"
    passes, traced = sum(run.passes for run in runs), sum(run.traced_passes for run in runs)
    if not passes:
        return f"{found}; no backward pass ran, so no gradient was checked"
    watched = f"{passes} backward pass{'es' * (passes != 1)}"
    if traced < passes:
        watched += (
            f", of which {traced or 'none'} {'was' if traced <= 1 else 'were'} traced op by op"
        )
    return f"{found} in {watched}{f', {processes} processes' if processes > 1 else ''}"


def withdrawal(finding: Finding, root: Path) -> str:
    return f"the warning about {text.place(finding.cause, root)} no longer holds, and is withdrawn"


def replay_words(watched: int, traced: int) -> str:
    """Return the end of the closing line under `--autograd-replay`."""
    tests = counted(watched, "test")
    return f"replay watched {tests} lightly, and ran {traced or 'none'} again under the full trace"


def unwatched_in(runs: Iterable[RunSummary]) -> list[str]:
    return list(dict.fromkeys(sentence for run in runs for sentence in run.unwatched))
