"""Small pieces of English that findings and summaries share."""

from collections.abc import Sequence

# The ops whose own names would not do in a sentence.
SPOKEN_OPS = {
    "__setitem__": "item assignment",
    "__getitem__": "indexing",
    "__iter__": "iteration",
    "set_data": "assignment to `.data`",
    "step": "the optimizer's step",
}


def counted(number: int, noun: str) -> str:
    """Return "1 step" or "4 steps"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def weights(count: int, singular: str = "", plural: str = "") -> str:
    """Return "1 weight" or "4 weights", with the verb that fits."""
    return f"1 weight {singular}".strip() if count == 1 else f"{count} weights {plural}".strip()


def listed(names: Sequence[str]) -> str:
    """Return words such as "`weight` and `bias`", or "`head.weight` and 3 more"."""
    known = [f"`{name}`" for name in names if name]
    if not known:
        return "a weight" if len(names) <= 1 else f"{len(names)} weights"
    if len(names) == len(known) <= 2:
        return " and ".join(known)
    return f"{known[0]} and {len(names) - 1} more"


def quoted(code: str) -> str:
    """Return source text on one line, in backticks."""
    return f"`{' '.join(code.split())}`"
