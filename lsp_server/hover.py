"""A marker's whole explanation, as Markdown."""

import re
from collections.abc import Sequence
from pathlib import Path

from autograd_diagnosis.model.finding import Frame
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.output.text import MAX_FRAMES, printable

from .diagnostics import has_values, label, state_remark
from .files import real_path
from .markers import Marker, Place
from .sources import Sources

MAX_TESTS = 3
# What starts inline markup, HTML, an entity, an icon, or a link that needs no brackets.
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_CODE = re.compile(r"(?<!`)`([^`]+)`(?!`)")


def explain(marker: Marker, sources: Sources, shown: Place | None = None) -> str:
    """Return the hover's text. It leaves out `shown`, whose diagnostic the client shows too."""
    finding, is_repeated = marker.finding, shown is marker.cause
    heading = f"**{_escaped(f'{finding.severity}[{finding.kind}]')}**: {_prose(finding.message)}"
    blocks = [] if is_repeated else [heading]
    if not is_repeated and (remark := state_remark(marker)):
        blocks.append(f"{_prose(remark.capitalize())}.")
    if finding.help:  # near the top, since editors show only a hover's first lines
        blocks.append(f"**help**: {_prose(finding.help)}")
    blocks += [f"**note**: {_prose(note)}" for note in finding.notes]
    if not is_repeated:
        places = [marker.cause, *marker.others]
    elif has_values(marker.cause) or label(marker.cause).endswith(" here"):
        places = []  # The label is in the diagnostic, or it only points to where the mouse is.
    else:
        places = [marker.cause]
    links = [
        f"- {_link(place.document.path, place.span.line, sources)}: {_prose(label(place))}"
        for place in places
        if place is marker.cause or place is not shown
    ]
    blocks += ["\n".join(links)] if links else []
    of_node = f" of {finding.node}" if finding.node else ""
    stacks = [(f"Forward stack{of_node}", finding.forward.stack)]
    stacks += [(f"Made by the backward of {node}", stack) for node, stack in finding.parents]
    for title, stack in stacks:
        if frames := _frames(stack, marker, sources):
            blocks += [f"{_escaped(title)} (most recent call last):", "\n".join(frames)]
    if names := [_code(test.name) for test in dict.fromkeys(marker.tests)]:
        more = f" and {len(names) - MAX_TESTS} more" if len(names) > MAX_TESTS else ""
        blocks.append(f"Found by {', '.join(names[:MAX_TESTS])}{more}.")
    elif marker.scripts:
        blocks.append(f"Found by {_code(marker.scripts[0].name)}.")
    if finding.severity is Severity.WARNING and not marker.is_static:
        blocks.append("A warning fails a run only in strict mode.")
    return "\n\n".join(blocks)


def _frames(stack: Sequence[Frame], marker: Marker, sources: Sources) -> list[str]:
    own = [frame for frame in stack if not frame.library]
    items = [f"- ({len(own) - MAX_FRAMES} outer frames)"] if len(own) > MAX_FRAMES else []
    for frame in own[-MAX_FRAMES:]:
        if line := marker.line_of(frame, sources):
            where = _link(real_path(frame.path), line, sources)
        else:
            where = _code(f"{Path(frame.path).name}:{frame.line}")
        source = f": {_code(frame.source)}" if frame.source else ""
        items.append(f"- {where} in {_escaped(frame.function)}{source}")
    return items


def _link(path: str, line: int, sources: Sources) -> str:
    uri = sources.uri(path).replace("(", "%28").replace(")", "%29")
    return f"[{_escaped(Path(path).name)}:{line}]({uri}#L{line})"


def _prose(text: str) -> str:
    """Findings quote code in backticks. Nothing else in them is markup."""
    parts = _CODE.split(text)
    return "".join(_code(part) if odd % 2 else _escaped(part) for odd, part in enumerate(parts))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    return _escaped(text) if "`" in text else f"`{printable(text)}`"
