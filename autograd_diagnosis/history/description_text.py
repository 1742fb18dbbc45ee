"""A description in words, which the terminal and the page each lay out in their own way."""

from dataclasses import dataclass


@dataclass
class TermText:
    """The terms of one expression. The last three fields are "" where backward never came."""

    path: str
    line: int
    place: str
    source: str
    curve: str  # The name under which a timeline has its values.
    remarks: list[str]
    weight: str = ""
    count: str = ""
    value: str = ""


@dataclass
class SectionText:
    """The steps of one optimizer."""

    optimizer: str
    heading: str
    terms: list[TermText]
    more: str  # It tells of the terms that are left out.
    facts: dict[str, str]
