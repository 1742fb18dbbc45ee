"""Notes what each compiled call was given, and runs one again on the side."""

import functools
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import Problem
from autograd_diagnosis.trace.events import (
    Backward,
    Call,
    CompiledCall,
    CompiledSite,
    NodeRun,
    OptimizerEvent,
    values_in,
)
from autograd_diagnosis.trace.handler import Context, EventHandler, Gate, Recorder
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.random_state import RandomState, RandomStreams
from autograd_diagnosis.trace.tables import NodeRecord, Reference, WeakTable
from pytest_autograd.rerun.python_state import PythonState
from pytest_autograd.rerun.side import call_from, on_the_side, returned_tensors
from pytest_autograd.run.patches import Function

__tracebackhide__ = True

Gradients = dict[int, Tensor]  # By the position of a call's result.

MAX_RERUNS = 16  # Of the calls from one line.
_RECENT_CALLS = 2  # These are kept though their graph is gone, until the next step.


@dataclass(eq=False)
class NotedCall:
    """All that is needed to run a compiled call again."""

    site: CompiledSite
    function: Function
    run_eagerly: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    random_state: RandomState
    versions: list[tuple[Tensor, int | None]]  # Of the arguments and the weights.
    is_shared_with_ranks: bool
    draws_numbers: bool = False
    ran_in: int = 0  # The serial number of the last pass that ran its nodes.


@dataclass(eq=False)
class _Key:
    """What a call's nodes keep of it. Its notes live as long as this does."""

    results: dict[int, list[tuple[int, int]]]  # By a record's id: each position and output number.


@dataclass
class Rerun:
    """What a call gave when it ran eagerly."""

    results: list[Tensor] = field(default_factory=list)
    copies: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # (Copy, argument) pairs.
    problem: Problem | None = None  # It is set where the run has raised.
    cause_of_failure: Diagnosis | None = None
    changes_state: bool = False  # If so, the first call has left it another state to start from.
    handlers: dict[type[EventHandler], Any] = field(default_factory=dict)


class NotedCalls(Recorder):
    """Keeps a call's arguments for as long as its graph lives, and no longer than the step."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.recent: deque[NotedCall] = deque(maxlen=_RECENT_CALLS)
        self._streams = RandomStreams(self.state.extras)
        self._running: WeakTable[NotedCall] = WeakTable()  # By the event.
        self._with_graph: WeakTable[NotedCall] = WeakTable()  # By the key.
        self.wants_nodes = self._with_graph
        self._reached: WeakTable[list[Reference]] = WeakTable()  # By the function.
        self._reruns: Counter[tuple[int, ...]] = Counter()

    def of_call(self, call: Call | None) -> NotedCall | None:
        return self._running.find(call)

    def of_record(self, record: NodeRecord | None) -> NotedCall | None:
        return None if record is None else self._with_graph.find(record.check_data.get(_Key))

    def at(self, site: Site) -> NotedCall | None:
        pairs = (*self._running.pairs(), *self._with_graph.pairs())
        calls = (*self.recent, *(noted for _, noted in pairs))
        return next((noted for noted in calls if noted.site is site), None)

    def compiled_call_started(self, call: CompiledCall) -> None:
        """The weights and buffers that the function can reach are operands too."""
        extras, tensor_type = self.state.extras, self.engine.tensor_type
        reached = [*values_in(call.arguments), *self._reached_by(call.function)]
        modules = [x for root in reached if extras.is_module(root) for x in root.modules()]
        loose = [each for each in reached if isinstance(each, tensor_type)]
        weights = [x for module in modules for x in module._parameters.values() if x is not None]
        buffers = [x for module in modules for x in module._buffers.values() if x is not None]
        versions = [(each, self.engine.version(each)) for each in (*call.operands, *weights)]
        call.add_operands([*loose, *weights, *buffers])
        call.may_step = any(isinstance(each, extras.api.optim.Optimizer) for each in reached)
        is_shared = self.engine.is_distributed() and any(map(_talks_to_other_ranks, modules))
        is_shared |= any(map(extras.is_sharded, call.operands))
        noted = NotedCall(
            call.compiled_site,
            call.function,
            call.run_eagerly,
            *call.arguments,
            self._streams.read(),
            versions,
            is_shared,
        )
        self._running.put(call, noted)

    def wants(self, op: Op) -> Gate:
        return op.is_compiled

    def after_op(self, call: Call) -> None:
        if not isinstance(call, CompiledCall) or (noted := self.of_call(call)) is None:
            return
        self.note_draws(noted)
        if self.engine.is_grad_enabled() and any(each.requires_grad for each in call.operands):
            self.recent.append(noted)
        key = _Key({})
        for position, result in enumerate(call.result):
            if (node := self.engine.grad_fn(result)) is not None:
                outputs = key.results.setdefault(id(self.engine.record(node)), [])
                outputs.append((position, result.output_nr))
        for record in call.records:
            record.check_data[_Key] = key
        self._with_graph.put(key, noted)

    def note_draws(self, noted: NotedCall) -> None:
        before, after = noted.random_state["engine"], self.state.extras.random_state()
        noted.draws_numbers = not all(after[name].equal(before[name]) for name in before)

    def node_started(self, run: NodeRun) -> None:
        if run.record is None:
            return
        if (noted := self.of_record(run.record)) is None:
            return
        noted.ran_in = run.backward.serial
        gradients = self.gradients_in(run.backward).setdefault(noted, {})
        for position, number in run.record.check_data[_Key].results.get(id(run.record), ()):
            if run.grad_outputs and run.grad_outputs[number] is not None:
                gradients[position] = run.grad_outputs[number]

    def gradients_in(self, backward: Backward) -> dict[NotedCall, Gradients]:
        """Return the calls that a pass has reached so far, with what it has brought to them."""
        return backward.check_data.setdefault(NotedCall, {})  # type: ignore[no-any-return]

    def after_step(self, step: OptimizerEvent) -> None:
        self.program_ended()

    def program_ended(self) -> None:
        self.recent.clear()
        self._with_graph.clear()

    def why_it_may_differ(self, noted: NotedCall) -> str:
        """Say why a second run may not get the same values, or return "" where it does."""
        if any(self.engine.version(tensor) != version for tensor, version in noted.versions):
            return "its arguments or weights had been written to"
        return "it draws random numbers, which may differ" if noted.draws_numbers else ""

    def run_again(
        self,
        noted: NotedCall,
        checks: Iterable[type[EventHandler]],
        gradients: Gradients | None = None,
    ) -> Rerun | None:
        """With `gradients`, run its backward too. Return None where it may not be run."""
        trace, site = self.context.adapter.trace, noted.site
        self._reruns[site.key] += 1
        if self._reruns[site.key] > MAX_RERUNS or not self._can_run_alone(noted):
            return None
        has_changed_state = self._watch_state(noted.function)
        rerun, roots = Rerun(), [noted.function, *noted.args, *noted.kwargs.values()]
        with on_the_side(self.context.adapter, self.collector, checks, roots) as side:
            rerun.handlers = trace.dispatch.context.handlers
            self._streams.restore(noted.random_state)
            try:
                args, kwargs = self._arguments(noted, rerun, ends_graph=gradients is not None)
                call = functools.partial(noted.run_eagerly, *args, **kwargs)
                result = call_from(trace.sites, site, call)
                rerun.results = returned_tensors(result, self.engine.tensor_type)
                if gradients:
                    outputs = [rerun.results[position] for position in gradients]
                    autograd = self.state.extras.api.autograd
                    autograd.backward(outputs, list(gradients.values()), retain_graph=True)
            except Exception as error:
                rerun.problem = trace.classify(error).problem
                rerun.cause_of_failure = side.explanation(error)
            rerun.changes_state = has_changed_state()
        return rerun

    def _watch_state(self, function: Function) -> Function:
        """Return a test of whether the counters, buffers and so on of `function` have changed."""
        before, after = (PythonState(self.state, self.spans.is_user_code) for _ in range(2))
        before.add([function])
        # A norm layer that updates its running statistics does not compute with them.
        norms = [each for each in before.modules if "running_mean" in each._buffers]
        statistics = {id(x) for each in norms for x in each._buffers.values()}
        versions = [(x, self.engine.version(x)) for x in before.tensors if id(x) not in statistics]

        def has_changed() -> bool:
            after.add([function])
            is_written = any(self.engine.version(each) != version for each, version in versions)
            return is_written or bool(before.generators) or not before.holds_the_same_as(after)

        return has_changed

    def _can_run_alone(self, noted: NotedCall) -> bool:
        """Sharded training frees the memory of its weights, and other ranks would have to join."""
        has_values = all(self.engine.storage(each) is not None for each, _ in noted.versions)
        return not noted.is_shared_with_ranks and (has_values or not self.engine.is_distributed())

    def _arguments(self, noted: NotedCall, rerun: Rerun, ends_graph: bool) -> Any:
        """The second run must neither change the program's graph nor run it."""
        engine, api = self.engine, self.state.extras.api
        versions = {id(tensor): version for tensor, version in noted.versions}

        def stand_in(value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)(map(stand_in, value))
            if type(value) is dict:
                return {name: stand_in(each) for name, each in value.items()}
            if not issubclass(type(value), engine.tensor_type) or engine.grad_fn(value) is None:
                return value
            if not ends_graph and engine.version(value) == versions.get(id(value)):
                return value
            with api.enable_grad():
                copy = (value.detach().requires_grad_() if ends_graph else value).clone()
            rerun.copies.append((copy, value))
            return copy

        return stand_in((noted.args, noted.kwargs))

    def _reached_by(self, function: Function) -> list[Any]:
        """Return its outermost modules, its leaves and its optimizers. The search is made once."""
        references = self._reached.find(function)
        if references is None:
            found = PythonState(self.state, self.spans.is_user_code)
            found.add([function])
            inner = {id(child) for module in found.modules for child in module.children()}
            roots = [module for module in found.modules if id(module) not in inner]
            leaves = [x for x in found.tensors if x.requires_grad and x.is_leaf]
            references = self._reached.put(
                function, list(map(Reference, [*roots, *leaves, *found.optimizers]))
            )
        return [each for reference in references if (each := reference()) is not None]


def _talks_to_other_ranks(module: object) -> bool:
    names = (f"{kind.__module__}.{kind.__name__}".lower() for kind in type(module).__mro__)
    return any(word in name for name in names for word in ("distributed", "parallel", "sync"))
