"""A finding with its debugger stop."""

from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.source.sites import Site, Variables


class Stack:
    """A call site's stack, with the locals that are still kept for it."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.scopes: list[Variables | None] = site.locals.scopes if site.locals else []


@dataclass(eq=False)
class Diagnosis:
    """A finding, with where the debugger stops for it and what it shows there."""

    finding: Finding
    stack: Stack
    writer: Stack | None = None
    values: dict[str, Any] = field(default_factory=dict)
    raised: TracebackType | None = None  # The real frames of a custom backward or a hook.
    is_fallback: bool = False  # Any other for the same cause or error takes its place.
    is_asserted: bool = False  # An assertion has failed, so this is an error whatever its kind.
    is_shown_by_another_rank: bool = False
