"""Takes an engine's ops from its adapter, and turns them into events for the checks."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeVar

from autograd_diagnosis.model.errors import traceback_entries
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.dispatch import Dispatch
from autograd_diagnosis.trace.engine import Tensor, is_tracked_leaf
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import (
    Assignment,
    Call,
    Clearing,
    ModuleCall,
    Region,
    tensors_in,
)
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.policy import Finish
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import NodeRecord, now
from autograd_diagnosis.trace.writes import note_numpy_alias, writes_zeros, written_arguments

__tracebackhide__ = True

T = TypeVar("T")

_HERE = os.path.dirname(__file__)
_RUNS_FIRST = 2**64 - 1  # The number of every leaf's node, and of one that is only there to raise.


class Trace:
    """The trace of one engine. The checks of the innermost test or block get its events."""

    def __init__(
        self,
        state: TraceState,
        dispatch: Dispatch,
        classify: Callable[[BaseException], EngineError],
    ) -> None:
        self.state = state
        self.engine = state.engine
        self.thread = state.thread
        self.sites = state.sites
        self.classify = classify
        self.traces_ops = False
        self.switch_to(dispatch)

    def switch_to(self, dispatch: Dispatch) -> None:
        self.dispatch = dispatch
        self.collector = dispatch.collector
        self.policy = dispatch.policy
        self.sites.kept_locals = self.collector.kept_locals

    def op(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        opaque: bool = False,
    ) -> Any:
        """Run one outermost call on tensors. An `opaque` one may write any of its operands."""
        if self.policy.wants_outer_ops and (
            finish := self.outer_call(name, function, args, kwargs)
        ):
            return self._run_outer_call(finish, function, args, kwargs)
        if self.thread.is_muted or not self.traces_ops:
            return function(*args, **kwargs)
        engine = self.engine
        op = op_named(name, True) if opaque else op_named(name)
        call = Call(op, function, args, kwargs, engine.tensor_type, self.sites, sys._getframe(2))
        if kwargs or op.writes is not None or op.changes_flag:
            self.guarded(self.begin_call, call)
        first_nr = engine.next_sequence_nr()
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            self.guarded(self.fail_call, call, error)
            raise
        # The adapter does not report the calls inside an op, so the thread need not be muted.
        try:
            with engine.unobserved():
                self.finish_call(call, result, first_nr)
        except Exception as error:
            self.fault(error)
        if self.collector.has_news:
            self.announce()
        return result

    def apply(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        custom_function: type | None = None,
    ) -> Any:
        """Run a custom Function. The ops of its forward are reported on their own."""
        engine, thread = self.engine, self.thread
        if finish := self.outer_call("", getattr(custom_function, "apply", function), args, kwargs):
            return self._run_outer_call(finish, function, args, kwargs)
        if thread.is_muted or not self.traces_ops:
            return function(*args, **kwargs)
        op = Op(f"{name}.apply", f"{name}.apply")
        call = Call(op, function, args, kwargs, engine.tensor_type, self.sites, sys._getframe(2))
        call.custom_function = custom_function or object
        first_nr = engine.next_sequence_nr()
        was_in_function = thread.in_function
        try:
            with engine.unobserved():
                thread.in_function |= any(operand.requires_grad for operand in call.operands)
            result = function(*args, **kwargs)
        except Exception as error:
            self.guarded(self.fail_call, call, error)
            raise
        finally:
            thread.in_function = was_in_function
        self.guarded(self.finish_call, call, result, first_nr)
        return result

    def outer_call(
        self, op: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Finish | None:
        """Tell the policy of a call that is inside no other, if it has asked for those."""
        thread = self.thread
        if self.traces_ops or not self.policy.wants_outer_calls:
            return None
        if thread.is_in_outer_call or thread.is_muted or self.is_in_backward:
            return None
        return self.policy.outer_call(op, function, args, kwargs)

    def _run_outer_call(
        self,
        finish: Finish,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        try:
            self.thread.is_in_outer_call = True
            result = function(*args, **kwargs)
        finally:
            self.thread.is_in_outer_call = False
        self.guarded(finish, result)
        return result

    @property
    def is_in_backward(self) -> bool:
        backward = self.thread.backward
        return backward is not None and not backward.is_over

    def attribute_set(self, module: Any, name: str, value: Any) -> None:
        """Report that an attribute of a module is about to be set."""
        assignment = Assignment(self.sites, sys._getframe(1), module, name, value)
        self.guarded(self._note_assignment, assignment)

    @property
    def wants_module_calls(self) -> bool:
        """To report module calls slows every one of them, so an adapter does it only if asked."""
        policy_wants_them = self.policy.wants_outer_calls and not self.traces_ops
        return policy_wants_them or self._has_module_listeners()

    def _has_module_listeners(self) -> bool:
        listeners = self.dispatch.listeners
        return bool(listeners("module_called") or listeners("module_returned"))

    def module_call(
        self, module: Any, run: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run a call of a module with `args` and `kwargs`, and return its result."""
        thread = self.thread
        if thread.is_in_module or thread.is_muted or self.is_in_backward:
            return run()
        finish = self.outer_call("", module, args, kwargs)
        call = ModuleCall(self.sites, sys._getframe(1), module, args, kwargs)
        if has_listeners := self._has_module_listeners():
            self.guarded(self.emit, "module_called", call)
        try:
            thread.is_in_module = True
            call.result = run() if finish is None else self._run_outer_call(finish, run, (), {})
        finally:
            thread.is_in_module = False
            if has_listeners:
                self.guarded(self.emit, "module_returned", call)
        return call.result

    def checkpointed(self, function: Callable[..., Any], region: Region) -> Callable[..., Any]:
        """Wrap a checkpointed function, so that checks know which of its runs an op is in."""

        def run(*args: Any, **kwargs: Any) -> Any:
            with self.running(region):
                return function(*args, **kwargs)

        return functools.update_wrapper(run, function, updated=())

    @contextlib.contextmanager
    def running(self, region: Region) -> Iterator[None]:
        outer = self.thread.region
        try:
            self.state.running_regions.append(region)
            self.thread.region = region
            region.runs += 1
            yield
        finally:
            self.thread.region = outer
            self.state.running_regions.remove(region)

    def guarded(self, work: Callable[..., T], *args: Any) -> T | None:
        """Do our own work out of the program's sight, and without letting it fail the program."""
        thread, was_muted = self.thread, self.thread.is_muted
        try:
            thread.is_muted = True
            with self.engine.unobserved():
                return work(*args)
        except Exception as error:
            self.fault(error)
            return None
        finally:
            thread.is_muted = was_muted

    def emit(self, event: str, *args: Any) -> None:
        """Call a method of each check that overrides it. Call this inside `guarded`."""
        for listener in self.dispatch.listeners(event):
            try:
                listener(*args)
            except Exception as error:
                self.fault(error)

    def fault(self, error: Exception) -> None:
        """A device raises a kernel's error at the next read, which may well be one of ours."""
        if self.classify(error).problem is Problem.DEVICE:
            raise error
        self.collector.fault(error)

    def announce(self) -> None:
        if self.collector.has_news and not self.is_in_backward:
            self.collector.announce()

    def begin_call(self, call: Call) -> None:
        call.targets = tensors_in(written_arguments(call), self.engine.tensor_type)
        if call.targets or call.op.changes_flag:
            call.versions = [self.engine.version(target) for target in call.targets]
            self.emit("before_write", call)

    def finish_call(self, call: Call, result: Any, first_nr: int) -> None:
        engine, op = self.engine, call.op
        call.result = result
        if call.targets:
            self._note_writes(call)
        elif type(result) is engine.tensor_type:
            call.results = (result,)
        elif not op.exits:
            call.results = tensors_in([result], engine.tensor_type)
        # The node of an op without a derivative takes no number.
        count = engine.next_sequence_nr() - first_nr
        is_recorded = count == 1 and self._record_only_node(call, first_nr)
        if not is_recorded and (count or _has_new_graph(call)):
            tensors = call.results
            if call.written:  # A write to a view puts its node on the base.
                tensors = [*(t._base for t in call.written if t._base is not None), *tensors]
            call.records = self.record_nodes(tensors, first_nr, call.site, call)
        if not call.records:
            self._note_facts(call)
        dispatch = self.dispatch
        known = dispatch.by_writing_op if call.targets else dispatch.by_op
        listeners = known.get(op.name) or dispatch.after(op, writes=bool(call.targets))
        for gate, listener in listeners.with_nodes if call.records else listeners.without_nodes:
            if gate:
                try:
                    listener(call)
                except Exception as error:
                    self.fault(error)

    def record_nodes(
        self, tensors: Iterable[Tensor], first_nr: int, site: Site, call: Call | None = None
    ) -> list[NodeRecord]:
        """Record the nodes behind `tensors` that this thread has made since `first_nr`."""
        engine, run = self.engine, self.thread.run
        end_nr = engine.next_sequence_nr()
        parent = None
        if run is not None and run.first_sequence_nr is not None and run.record is not None:
            parent = run.node.name(), run.record
        records = []
        waiting = list(map(engine.grad_fn, tensors))
        while waiting:
            node = waiting.pop()
            if node is None:
                continue
            number = engine.sequence_nr(node)
            is_new = first_nr <= number < end_nr or (number == _RUNS_FIRST and node.next_functions)
            if is_new and engine.record(node) is None:
                record = NodeRecord(site, self.state.period, parent)
                engine.attach(node, record)
                records.append(record)
                for gate, listener in self.dispatch.node_created:
                    if gate:
                        listener(node, record, call)
                if len(records) < end_nr - first_nr:
                    waiting += [behind for behind, _ in node.next_functions]
        return records

    def _record_only_node(self, call: Call, number: int) -> bool:
        """Most ops make one node for one new tensor, and need no search. Say if this one did."""
        if len(call.results) != 1 or call.written or self.thread.run is not None:
            return False
        engine = self.engine
        node = engine.grad_fn(call.results[0])
        if node is None or engine.sequence_nr(node) != number or call.custom_function:
            return False
        record = NodeRecord(call.site, self.state.period)
        engine.attach(node, record)
        call.records = (record,)
        for gate, listener in self.dispatch.node_created:
            if gate:
                listener(node, record, call)
        return True

    def clear_gradients(
        self, tensors: Iterable[Tensor], frame: FrameType | None, optimizer: Any = None
    ) -> None:
        leaves = [leaf for tensor in tensors if (leaf := self.state.leaves.find(tensor))]
        self._emit_clearing(Clearing(self.sites, frame, leaves, optimizer))

    def _emit_clearing(self, clearing: Clearing) -> None:
        for leaf in clearing.leaves:
            leaf.is_cleared = True
        self.emit("gradients_cleared", clearing)

    def fail_call(self, call: Call, exception: Exception) -> None:
        # An op or a backward pass inside this call may have raised it, and then knows more.
        inner = traceback_entries(exception.__traceback__)[1:]
        if not any(os.path.dirname(each.tb_frame.f_code.co_filename) == _HERE for each in inner):
            self.collector.forget_explanation(exception)
            self.emit("op_failed", call, self.classify(exception))

    def _note_assignment(self, assignment: Assignment) -> None:
        value = assignment.value
        if self.state.extras.is_module(value) or self.state.extras.is_parameter(value):
            self.sites.modules.link(assignment.module, assignment.attribute, value)
        self.emit("attribute_set", assignment)

    def _note_writes(self, call: Call) -> None:
        engine, state, op = self.engine, self.state, call.op
        call.written = [
            target
            for target, before in zip(call.targets, call.versions, strict=True)
            if op.skips_version or before is None or engine.version(target) != before
        ]
        written = set(map(id, call.written))
        returned = tensors_in([call.result], engine.tensor_type)
        call.results = [*call.written, *(each for each in returned if id(each) not in written)]
        zeroed = []
        for tensor in call.written:
            leaf = state.leaves.find(tensor if tensor._base is None else tensor._base)
            if (storage := state.storage(tensor)) is not None:
                storage.last_write = call.site
                storage.is_remote |= op.is_collective
                leaf = leaf or storage.leaf
                if storage.gradient_of is not None and writes_zeros(call):
                    zeroed.append(storage.gradient_of)
            if leaf is not None:
                leaf.written_at = now()
        # The writes inside a `zero_grad` belong to the clearing that it has reported.
        if zeroed := [leaf for leaf in zeroed if not leaf.is_cleared]:
            self._emit_clearing(Clearing(self.sites, call.frame, zeroed))

    def _note_facts(self, call: Call) -> None:
        """Update the tables for a call that has made no node."""
        state, op, operands = self.state, call.op, call.operands
        if op.name == "set_grad" and len(operands) == 1:
            self.clear_gradients(operands, call.frame)
        elif op.aliases and is_tracked_leaf(self.engine, operands[0]):
            if (storage := state.storage(operands[0])) is not None:
                storage.leaf = state.leaf(operands[0])
        elif op.shares_with_numpy:
            note_numpy_alias(state, call)
        if call.results and (op.makes_leaf or call.kwargs.get("requires_grad")):
            leaf = state.leaf(call.results[0])
            if leaf.made is None:
                leaf.made, leaf.made_at = call.site, now()


def _has_new_graph(call: Call) -> bool:
    return len(call.results) == 1 and bool(call.operands and call.results[0].requires_grad)
