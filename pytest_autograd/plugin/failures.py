"""Puts findings into a test's report."""

from collections.abc import Sequence

import pytest

from autograd_diagnosis.model.errors import AutogradError
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output import text
from autograd_diagnosis.output.report import encode_finding

SECTION = "autograd"
WARNING_PROPERTY = "autograd-warning"


def attach(
    findings: Sequence[Finding],
    failing: Finding | None,
    item: pytest.Item,
    call: pytest.CallInfo[None],
    report: pytest.TestReport,
) -> None:
    """`failing` is the first of `findings` that fails the test, if any does."""
    root = item.config.rootpath
    report.autograd["findings"] = [encode_finding(finding, root) for finding in findings]
    pages = [text.render(finding, root) for finding in findings]
    if failing is not None and not report.failed:
        _fail(failing, item, call, report)
    if report.failed:
        add_section(report, SECTION, "\n\n".join(pages))
    else:
        # In JUnit XML, a test that passes has room for nothing but properties.
        properties = [(WARNING_PROPERTY, page) for page in pages]
        item.user_properties += properties
        report.user_properties += properties


def add_section(report: pytest.TestReport, title: str, content: str) -> None:
    """On `longrepr`: the report's own sections miss JUnit XML and `--show-capture=no`."""
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection(title, content)  # type: ignore[union-attr]
    else:
        report.longrepr = f"{report.longreprtext}\n\n{content}"


def is_xfail(report: pytest.TestReport) -> bool:
    is_strict_xpass = isinstance(report.longrepr, str) and report.longrepr.startswith("[XPASS")
    return hasattr(report, "wasxfail") or is_strict_xpass


def _fail(
    finding: Finding, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
) -> None:
    """Fail a phase that raised nothing."""
    try:
        raise pytest.fail.Exception(text.printable(str(AutogradError(finding))), pytrace=False)
    except pytest.fail.Exception as error:
        call.excinfo = pytest.ExceptionInfo.from_exception(error)
    report.outcome = "failed"
    report.longrepr = pytest.Item.repr_failure(item, call.excinfo)
    if crash := getattr(report.longrepr, "reprcrash", None):
        crash.path, crash.lineno = finding.cause.path, finding.cause.line
