"""`assert_independent` and `assert_causal`: which inputs an output may depend on."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.containers import tensors_of
from pytest_autograd.assertions.assertion import Assertion
from pytest_autograd.rerun.probe.explain import Explainer
from pytest_autograd.rerun.probe.positions import find_leak
from pytest_autograd.rerun.probe.samples import find_mixing
from pytest_autograd.rerun.probe.search import Search
from pytest_autograd.rerun.probe.subject import Subject
from pytest_autograd.rerun.side import untraced

__tracebackhide__ = True


def assert_independent(
    model: Callable[..., Any], /, *inputs: Any, dim: int = 0, **keywords: Any
) -> None:
    """Assert that no sample's output depends on another sample, batch norm aside.

    The model is called as `model(*inputs, **keywords)`. `dim` is the inputs' batch dimension.
    """
    assertion = Assertion()
    with _probing(assertion, model, inputs, keywords) as (subject, explainer):
        subject.batch_statistics = []
        found = find_mixing(Search(subject, assertion.spans), dim)
        diagnosis = found and explainer.mixed_samples(found, dim)
    if diagnosis:
        assertion.fail(diagnosis)


def assert_causal(
    model: Callable[..., Any], /, *inputs: Any, dim: int = 1, **keywords: Any
) -> None:
    """Assert that no position's output depends on a later position of the inputs.

    The model is called as `model(*inputs, **keywords)`. `dim` is the inputs' time dimension.
    """
    assertion = Assertion()
    with _probing(assertion, model, inputs, keywords) as (subject, explainer):
        subject.unmask_left_padding()
        found = find_leak(Search(subject, assertion.spans), dim)
        diagnosis = found and explainer.future_leak(found, dim, [])
    if diagnosis:
        assertion.fail(diagnosis)


@contextmanager
def _probing(
    assertion: Assertion,
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Iterator[tuple[Subject, Explainer]]:
    if not callable(model):
        raise TypeError(f"the model must be a module or a function, not {type(model).__name__}")
    if len(args) == 1 and _holds_keywords_of(model, args[0]):
        kwargs = {**args[0], **kwargs}
        args = ()
    tensors = (
        tensor
        for each in assertion.adapters
        for tensor in tensors_of((args, kwargs), each.state.engine.tensor_type)
    )
    adapter = assertion.adapter_for(model, *tensors)
    if adapter is None:
        raise TypeError("the inputs hold no tensor; pass them after the model, as it takes them")
    state = adapter.state
    with untraced(state):
        site = state.sites.capture("forward", sys._getframe())
        subject = Subject(adapter, assertion.collector, model, args, kwargs)
        yield subject, Explainer(Check(assertion.context(adapter)), subject, site)
    assertion.show_faults()


def _holds_keywords_of(model: Any, batch: object) -> bool:
    """Say whether `batch` is a dict of the model's arguments, as a tokenizer returns."""
    with suppress(TypeError, ValueError):  # It has no signature.
        parameters = inspect.signature(getattr(model, "forward", model)).parameters
        return isinstance(batch, Mapping) and len(parameters) > 1 and set(batch) <= set(parameters)
    return False
