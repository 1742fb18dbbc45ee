"""What all assertions share: the trace, the error, and the finding's way into the reports."""

import pytest

SOURCE = """
    import pytest
    import autograd_core as torch
    from pytest_autograd import Check, Kind
    from pytest_autograd.assertions.assertion import Assertion

    class NoExp(Check):
        def after_op(self, call):
            if call.name == "exp":
                self.report(self.diagnose(Kind.LOSS_INPUT, "exp is called", call.site, "here"))

    def assert_no_exp(function, is_on_the_side):
        assertion = Assertion()
        side = assertion.on_the_side(assertion.adapter_for(torch.ones(1)), [NoExp])
        with side if is_on_the_side else assertion.traced([NoExp]) as inner:
            function()
        if inner.diagnoses:
            assertion.fail(inner.diagnoses[0])

    def forward():
        return torch.ones(2).exp()

    @pytest.mark.parametrize("is_on_the_side", [False, True])
    def test_expected(is_on_the_side):
        with pytest.raises(AssertionError, match="exp is called") as raised:
            assert_no_exp(forward, is_on_the_side)
        assert raised.value.finding.cause.source == ("    return torch.ones(2).exp()",)

    def test_fails():
        assert_no_exp(forward, True)
"""


@pytest.mark.parametrize("options", [[], ["--autograd-replay"]])
def test_only_an_assertion_that_fails_its_test_is_reported(project, options):
    project.write("test_it.py", SOURCE)
    run = project.detect(*options)
    assert "1 failed, 2 passed" in run.out
    found = [(each["test"], each["kind"], each["severity"]) for each in run.findings]
    assert found == [("test_it.py::test_fails", "loss-input", "error")]


def test_without_detection_the_error_shows_the_line(project):
    project.write("test_it.py", SOURCE)
    run = project.pytest("--tb=short")
    assert "1 failed, 2 passed" in run.out
    assert "return torch.ones(2).exp()" in run.out
