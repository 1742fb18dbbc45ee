"""The comment `# autograd: ignore[KIND, ...]`."""

import contextlib
import re
import tokenize
from collections.abc import Iterable

from autograd_diagnosis.model.kinds import Kind

IGNORE = re.compile(r"#\s*autograd\s*:\s*ignore\s*\[([^\]]*)\]", re.IGNORECASE)


def ignored_kinds(lines: Iterable[str]) -> tuple[set[Kind], list[str]]:
    """Return the kinds that comments on these lines ignore, and a message for each unknown kind."""
    kinds: set[Kind] = set()
    mistakes = []
    for comment in _comments(lines):
        for name in ",".join(IGNORE.findall(comment)).split(","):
            if not name.strip():
                continue
            try:
                kinds.add(Kind.parse(name.strip()))
            except ValueError as error:
                mistakes.append(str(error))
    return kinds, mistakes


def _comments(lines: Iterable[str]) -> list[str]:
    comments = []
    feed = (line.strip() + "\n" for line in lines)
    # The lines may be part of a longer statement, whose brackets do not close.
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(lambda: next(feed, "")):
            if token.type == tokenize.COMMENT:
                comments.append(token.string)
    return comments
