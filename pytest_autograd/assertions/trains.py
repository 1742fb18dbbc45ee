"""`assert_trains`: calling a step moves every parameter that requires a gradient."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from autograd_diagnosis.checks import built_in_checks
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.fault_graph.check import FaultGraphs
from autograd_diagnosis.model.kinds import NAN_KINDS
from autograd_diagnosis.trace.checksum import checksums
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.engine import Tensor, is_lazy, is_tracked_leaf
from autograd_diagnosis.trace.events import values_in
from autograd_diagnosis.trace.state import TraceState
from pytest_autograd.assertions.assertion import Assertion
from pytest_autograd.assertions.unmoved import UnmovedWeights
from pytest_autograd.assertions.weight_log import Weight, WeightLog
from pytest_autograd.rerun.compiled import COMPILED_CODE_CHECKS
from pytest_autograd.rerun.side import untraced
from pytest_autograd.run.policies import Checks

__tracebackhide__ = True


def assert_trains(model: Any, step: Callable[[], object], *, steps: int = 3) -> None:
    """Assert that `steps` calls of `step()` move each of the model's trainable parameters.

    `step` takes no argument, and runs the forward pass, backward and the update.
    """
    assertion = Assertion()
    adapter = assertion.adapter_for(model)
    if adapter is None or not adapter.state.extras.is_module(model):
        raise TypeError(f"the model must be a module, not {type(model).__name__}")
    if not callable(step):
        raise TypeError(f"step must be a function that trains once, not {type(step).__name__}")
    if steps < 1:
        raise ValueError(f"steps must be 1 or more, not {steps}")
    state = adapter.state
    checks: Checks = [FaultGraphs, *built_in_checks(), *COMPILED_CODE_CHECKS, UnmovedWeights]
    diagnosis = None
    with assertion.traced(checks) as inner:
        context = adapter.trace.dispatch.context
        log, explainer = context.check(WeightLog), context.check(UnmovedWeights)
        with untraced(state):
            site = state.sites.capture("step", sys._getframe())
            weights = [*_registered(model), *_unregistered(state, model)]
            log.watch(weights)
            before = _checksums(state, weights)
        for _ in range(steps):
            try:
                step()
            except Exception as error:
                if explained := inner.explanations(error):
                    assertion.fail(explained[0])
                raise
            with untraced(state):  # A lazy layer has its values only now.
                before |= _checksums(state, [each for each in weights if each not in before])
        adapter.conclude()
        with untraced(state):
            if not all(state.are_finite([each.tensor for each in weights])):
                diagnosis = next((x for x in inner.diagnoses if x.finding.kind in NAN_KINDS), None)
            after = _checksums(state, weights)
            for weight in weights:
                weight.has_moved = weight in after and after[weight] != before.get(weight)
            diagnosis = diagnosis or explainer.explain(model, weights, steps, site)
    _count_in_test(inner, assertion.collector, diagnosis)
    if diagnosis is not None:
        assertion.fail(diagnosis)


def _count_in_test(inner: Collector, outer: Collector, failure: Diagnosis | None) -> None:
    """The steps are a part of the test, so detection counts them and reports what they showed."""
    outer.backward_count += inner.backward_count
    outer.traced_passes += inner.traced_passes
    outer.step_count += inner.step_count
    outer.traced_steps += inner.traced_steps
    outer.unwatched |= inner.unwatched
    for diagnosis in inner.diagnoses if failure is None else ():
        outer.report(diagnosis)


def _registered(model: Any) -> Iterator[Weight]:
    return (Weight(name, x) for name, x in model.named_parameters() if x.requires_grad)


def _unregistered(state: TraceState, model: Any) -> Iterator[Weight]:
    """Yield the weights in plain attributes, lists and dicts, which `parameters()` leaves out."""
    seen = set(map(id, model.parameters()))
    for path, module in model.named_modules():
        for attribute, value in vars(module).items():
            items = values_in(value, 3)
            tensors = [x for x in items if isinstance(x, state.engine.tensor_type)]
            # A list of one module is the usual way to keep a teacher out on purpose.
            if isinstance(value, dict) or len(items) > 1:
                layers = (x for x in items if state.extras.is_module(x) and x.training)
                tensors += [each for layer in layers for each in layer.parameters()]
            for tensor in tensors:
                if id(tensor) not in seen and is_tracked_leaf(state.engine, tensor):
                    seen.add(id(tensor))
                    name = f"{path}.{attribute}".removeprefix(".")
                    yield Weight(name, tensor, hidden_in=(module, attribute))


def _checksums(state: TraceState, weights: list[Weight]) -> dict[Weight, int]:
    tensors: dict[Weight, Tensor] = {
        each: state.extras.local(each.tensor) for each in weights if not is_lazy(each.tensor)
    }
    return dict(zip(tensors, checksums(state, list(tensors.values())), strict=True))
