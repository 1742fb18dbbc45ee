"""Decides which calls of a custom Function to test, and words the result."""

import ast
import inspect
import warnings
from collections import Counter
from types import CodeType
from typing import Any

from autograd_diagnosis.checks.training.wrong_gradient.differences import (
    Comparison,
    Mismatch,
    Sample,
    take_sample,
)
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, locate
from autograd_diagnosis.trace.actors import Actor
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.errors import Problem
from autograd_diagnosis.trace.events import Call, Failure
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op

MAX_TESTS = 16  # For each Function. Its calls number 1, 2, 4, 8 and so on are tested.
MAX_KEPT_ELEMENTS = 4096  # A test's own `gradcheck` runs on small inputs.
MAX_KEPT_SAMPLES = 16
_ROUNDING = {"round", "round_", "floor", "floor_", "ceil", "ceil_"}
_CLIPPING = {"clamp", "clamp_", "clamp_max", "clamp_min", "clip", "minimum", "maximum", "hardtanh"}


class WrongGradient(Check):
    """Tests the user's custom Functions under the option, and after a failed `gradcheck`."""

    kinds = (Kind.WRONG_GRADIENT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._calls: Counter[Any] = Counter()
        self._reported: set[Any] = set()
        self._samples: dict[tuple[int, ...], tuple[Site, Sample]] = {}

    def wants(self, op: Op) -> bool:
        return op.name.endswith(".apply") and self.state.extras.api is not None

    def after_op(self, call: Call) -> None:
        function, code = call.custom_function, _backward_code(call.custom_function)
        if not call.records or code is None or not self.spans.is_user_code(code.co_filename):
            return
        # A forward that talks to other processes would hang if one of them ran it again.
        if self.engine.is_distributed() or self.state.thread.backward is not None:
            return
        self._calls[function] += 1
        count = self._calls[function]
        is_due = self.collector.settings.gradcheck and count.bit_count() == 1
        is_due &= count.bit_length() <= MAX_TESTS and function not in self._reported
        is_small = sum(each.numel() for each in call.operands) <= MAX_KEPT_ELEMENTS
        is_kept = is_small and call.actor is Actor.GRADCHECK
        if not (is_due or is_kept):
            return
        sample = take_sample(function, call.args, call.kwargs, self.state)
        if sample is not None and is_kept:
            self._samples[call.site.key] = call.site, sample
            if len(self._samples) > MAX_KEPT_SAMPLES:
                del self._samples[next(iter(self._samples))]
        if sample is not None and is_due:
            self._test(call.site, sample, excuses_surrogates=True)

    def program_failed(self, failure: Failure) -> None:
        if failure.error.problem is Problem.GRADCHECK or failure.statements.mentions("gradcheck"):
            for site, sample in self._samples.values():
                is_new = sample.function not in self._reported
                if is_new and failure.statements.made(site, also_through_helpers=True):
                    self._test(site, sample, excuses_surrogates=False)

    def _test(self, site: Site, sample: Sample, excuses_surrogates: bool) -> None:
        with warnings.catch_warnings(action="ignore"):
            mismatch = Comparison(sample, self.state).mismatch(excuses_surrogates)
        code = _backward_code(sample.function)
        if mismatch is None or code is None:
            return
        if excuses_surrogates and mismatch.is_capped and _CLIPPING.intersection(code.co_names):
            return
        # A quantiser's learned scale has a slope, but not the one that it is trained with.
        forward = inspect.unwrap(sample.function.forward).__code__
        if excuses_surrogates and _ROUNDING.intersection(forward.co_names):
            return
        self._reported.add(sample.function)
        self.report(self._explain(site, sample, mismatch, code))

    def _explain(self, site: Site, sample: Sample, mismatch: Mismatch, code: CodeType) -> Diagnosis:
        function = sample.function
        argument = _argument_name(function, mismatch.position)
        returned = _only_return(code)
        others = [self.spans.span(site, Role.FORWARD, "the forward call")] if returned else []
        return self.diagnose(
            Kind.WRONG_GRADIENT,
            f"the backward of {function.__name__} gives a wrong gradient for {argument}",
            site,
            "this is not the slope of `forward`" if returned else "its backward is wrong",
            location=returned,
            help=f"derive the gradient for {argument} again, or drop the Function and let autograd "
            "differentiate the ops of its forward",
            notes=[
                f"along a random direction, backward gives {mismatch.analytic:.4g} "
                f"and finite differences give {mismatch.numeric:.4g}"
            ],
            others=others,
        )


def _backward_code(function: Any) -> CodeType | None:
    backward = getattr(function, "backward", None)
    return None if backward is None else getattr(inspect.unwrap(backward), "__code__", None)


def _argument_name(function: Any, position: int) -> str:
    forward = getattr(inspect.unwrap(function.forward), "__code__", None)
    names = list(forward.co_varnames[: forward.co_argcount]) if forward else []
    has_context = "setup_context" not in vars(function)
    names = names[has_context:]
    return f"`{names[position]}`" if position < len(names) else f"argument {position}"


def _only_return(code: CodeType) -> Location | None:
    definition = locate(code, -1)
    function = definition.statement
    returns = [n for n in ast.walk(function) if isinstance(n, ast.Return)] if function else []
    return definition.of(returns[0]) if len(returns) == 1 else None
