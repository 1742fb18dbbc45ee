"""Runs a test a second time, as it ran first.

It happens between the test's call and its teardown, and reports nothing, so that pytest and other
plugins see one test. pytest has no public way to do that: the private names used are all here.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import pytest

from autograd_diagnosis.trace.collector import Collector

__tracebackhide__ = True

_STOPS_THE_RUN = (pytest.exit.Exception, KeyboardInterrupt)


def can_replay(item: pytest.Item, call: pytest.CallInfo[None]) -> bool:
    error = None if call.excinfo is None else call.excinfo.value
    timed_out = isinstance(error, pytest.fail.Exception) and str(error).startswith("Timeout")
    return hasattr(item, "_initrequest") and not timed_out


def first_findings_stand(first: Collector, second: Collector) -> bool:
    """Whether the second run went another way, as when the first has spoilt a shared fixture."""
    before, again = first.findings, second.findings
    if not before or {each.kind for each in before} & {each.kind for each in again}:
        return False
    if not all(each.uncertain for each in before):
        return True
    return all(each.uncertain for each in again) if again else not second.saw_non_finite


def instance_to_keep(item: Any) -> object | None:
    """Hypothesis refuses to run a method on a second instance of its class."""
    is_hypothesis = getattr(getattr(item, "function", None), "is_hypothesis_test", False)
    return item.instance if is_hypothesis else None


def tear_down_fixtures(item: Any) -> BaseException | None:
    """Tear down the function fixtures alone, and return what that raised."""
    capture = item.config.pluginmanager.getplugin("capturemanager")
    stash = dict(item.stash._storage)
    with capture.item_capture("teardown", item) if capture else contextlib.nullcontext():
        error = _error_of(lambda: item.session._setupstate.teardown_exact(item.parent))
    item.stash._storage.update(stash)  # `tmp_path` takes out what its next teardown needs
    return error


def run_again(item: Any, instance: object | None) -> BaseException | None:
    """Set the test up and call it. The teardown is left to pytest."""
    sections, properties = list(item._report_sections), list(item.user_properties)
    crash = {name: vars(sys).get(name) for name in ("last_type", "last_value", "last_traceback")}
    item._initrequest()
    if getattr(item, "cls", None) is not None:  # a new instance of the test's class
        vars(item).pop("_instance", None)
        item._obj = None
    if instance is not None:
        item._instance = instance
    hook = item.ihook
    error = _error_of(lambda: hook.pytest_runtest_setup(item=item)) or _error_of(
        lambda: hook.pytest_runtest_call(item=item)
    )
    of_unittest = vars(item).pop("_excinfo", None)
    item._report_sections[:], item.user_properties[:] = sections, properties
    vars(sys).update({name: value for name, value in crash.items() if value is not None})
    return error or (of_unittest[0].value if of_unittest else None)


def _error_of(function: Callable[[], None]) -> BaseException | None:
    excinfo = pytest.CallInfo.from_call(function, "call", reraise=_STOPS_THE_RUN).excinfo
    return None if excinfo is None else excinfo.value
