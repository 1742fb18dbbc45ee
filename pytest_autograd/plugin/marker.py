"""`@pytest.mark.autograd_anomaly`."""

from collections.abc import Iterable
from typing import NamedTuple

import pytest

from autograd_diagnosis.model.kinds import Kind
from pytest_autograd.plugin.options import MARKER


class Marking(NamedTuple):
    """What a test's markers say."""

    enabled: bool
    allowed: frozenset[Kind]


def read_marker(item: pytest.Item, enabled: bool) -> Marking:
    """The closest marker says whether; the kinds that all of them allow add up."""
    try:
        markings = [_marking(*mark.args, **mark.kwargs) for mark in item.iter_markers(MARKER)]
    except (TypeError, ValueError) as error:
        problem = str(error).replace("_marking()", "it")
        raise pytest.fail.Exception(f"@pytest.mark.{MARKER}: {problem}", pytrace=False) from None
    allowed = frozenset(kind for marking in markings for kind in marking.allowed)
    return Marking(markings[0].enabled if markings else enabled, allowed)


def _marking(enabled: object = True, allow: Iterable[object] | str = ()) -> Marking:
    if not isinstance(enabled, bool):
        raise TypeError(f"it takes True, False or allow=[KIND, ...], not {enabled!r}")
    return Marking(enabled, Kind.parse_all(allow))
