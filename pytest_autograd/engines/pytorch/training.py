"""Reports what happens around the ops: optimizers, modules, checkpoints and their like."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.events import ParallelForward, Region
from autograd_diagnosis.trace.steps import Step, parameters_of
from pytest_autograd.engines.pytorch import norms, op_warnings, private, self_check, subclasses
from pytest_autograd.engines.pytorch.mode import Mode, stands_aside
from pytest_autograd.run.patches import Function, Patches, caller

__tracebackhide__ = True

_END_OF_STEP = torch.autograd.profiler.record_function, "__exit__"
_SCHEDULERS_WITH_OWN_STEP = [
    each
    for each in vars(lr_scheduler).values()
    if isinstance(each, type)
    and issubclass(each, lr_scheduler.LRScheduler)
    and "step" in vars(each)
]


class _RunningSteps(threading.local):
    """The steps that this thread is in, the innermost last."""

    def __init__(self) -> None:
        self.running: list[tuple[Step, Any]] = []  # Each with its optimizer.


class Training:
    """The patches and hooks for all that."""

    def __init__(self, adapter: Adapter, mode: Mode, step_ended: Callable[[Any], None]) -> None:
        self._adapter = adapter
        self._trace = adapter.trace
        self._mode = mode
        self._step_ended = step_ended
        self._steps = _RunningSteps()
        self._stepping_threads: list[int] = []
        self._compiled_threads: list[int] = []

    def install(self, patches: Patches) -> None:
        optimizer, module = torch.optim.Optimizer, torch.nn.Module
        # A global hook sees the step of every optimizer. No hook is called where a step raises,
        # but the profiler's block around it is always left.
        patches.callback(register_optimizer_step_pre_hook(self._begin_step).remove)
        patches.wrap(_END_OF_STEP, self._ending_step)
        patches.wrap((optimizer, "add_param_group"), self._holding)
        patches.wrap((optimizer, "zero_grad"), self._clearing)
        patches.wrap((module, "zero_grad"), self._clearing)
        patches.wrap((torch.amp.GradScaler, "step"), self._scaled_step)
        patches.wrap((module, "__setattr__"), self._setting)
        for register in (
            modules.register_module_module_registration_hook,
            modules.register_module_parameter_registration_hook,
            modules.register_module_buffer_registration_hook,
        ):
            patches.callback(register(self._attribute_set).remove)
        parallel = torch.nn.parallel.DistributedDataParallel
        patches.wrap((parallel, "__init__"), self._wrapping_model)
        patches.wrap((parallel, "forward"), self._calling_wrapper)
        patches.wrap(private.CLIP_BY_NORM, self._clipping_by_norm)
        patches.wrap((torch.nn.utils, "clip_grads_with_norm_"), self._clipping_by_norm)
        patches.wrap((torch.nn.utils, "clip_grad_value_"), self._clipping_by_value)
        for scheduler in _SCHEDULERS_WITH_OWN_STEP:
            patches.wrap((scheduler, "step"), self._scheduler_step)

    def install_checkpoints(self, patches: Patches) -> None:
        patches.when_imported(
            private.CHECKPOINTS, lambda: patches.wrap(self_check.checkpoint_slot(), self._in_region)
        )

    @contextmanager
    def without_new_steps(self) -> Iterator[list[tuple[Any, str]]]:
        """Surround compiled code, which lifts our patches in all threads. Yield those to leave.

        A step that another thread has begun must be seen to end, or that thread would stay muted.
        """
        own = threading.get_ident()
        self._compiled_threads.append(own)
        try:
            yield [_END_OF_STEP] if set(self._stepping_threads) - {own} else []
        finally:
            self._compiled_threads.remove(own)

    def _is_watching(self) -> bool:
        return not stands_aside() and self._adapter.is_active

    def _begin_step(self, optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._is_watching():
            return None
        self._stepping_threads.append(threading.get_ident())
        if self._compiled_threads:
            self._stepping_threads.remove(threading.get_ident())
            return None
        step = Step(self._trace, optimizer, sys._getframe(1), self._mode.left)
        self._steps.running.append((step, optimizer))
        others, kwargs = step.begin(args[1:], kwargs)
        return (args[0], *others), kwargs

    def _ending_step(self, original: Function) -> Function:
        def wrapper(block: Any, kind: Any, error: Any, traceback: Any) -> Any:
            try:
                return original(block, kind, error, traceback)
            finally:
                running = () if stands_aside() else self._steps.running
                if running and running[-1][0].frame is caller():
                    step, optimizer = self._steps.running.pop()
                    self._stepping_threads.remove(threading.get_ident())
                    self._step_ended(optimizer)
                    step.end(succeeded=error is None)

        return wrapper

    def _holding(self, original: Function) -> Function:
        def wrapper(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(optimizer, *args, **kwargs)
            if self._is_watching():
                self._adapter.optimizers.parameters_held(optimizer)
            return result

        return wrapper

    def _clearing(self, original: Function) -> Function:
        def wrapper(owner: Any, set_to_none: Any = True) -> Any:
            if not self._is_watching():
                return original(owner, set_to_none)
            if isinstance(owner, torch.nn.Module):
                self._adapter.optimizers.clear_gradients(owner.parameters())
            else:
                self._adapter.optimizers.clear_gradients(parameters_of(owner), owner)
            if not set_to_none:  # Zeroing is a write, which may hit a saved gradient.
                return original(owner, set_to_none)
            with private.NoTorchFunction() if self._mode.is_alone() else private.NO_CONTEXT:
                return original(owner, set_to_none)

        return wrapper

    def _scaled_step(self, original: Function) -> Function:
        def wrapper(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if not (self._is_watching() and scaler.is_enabled()):
                return original(scaler, optimizer, *args, **kwargs)
            run = functools.partial(original, scaler, optimizer, *args, **kwargs)
            return self._adapter.optimizers.scaled_step(scaler, optimizer, run)

        return wrapper

    def _clipping_by_norm(self, original: Function) -> Function:
        def wrapper(
            parameters: Any, max_norm: Any, total_norm: Any, *more: Any, **options: Any
        ) -> None:
            parameters = _as_list(parameters)
            is_partial = self._is_watching() and subclasses.is_partial(total_norm)
            before = norms.local_norm(parameters) if is_partial else None
            original(parameters, max_norm, total_norm, *more, **options)
            if before is not None:
                total_norm = norms.norm_before_clip(parameters, max_norm, before)
            if self._is_watching():
                self._adapter.optimizers.gradients_clipped(parameters, max_norm, total_norm)

        return wrapper

    def _clipping_by_value(self, original: Function) -> Function:
        def wrapper(parameters: Any, clip_value: Any, *more: Any, **options: Any) -> None:
            parameters = _as_list(parameters)
            original(parameters, clip_value, *more, **options)
            if self._is_watching():
                self._adapter.optimizers.gradients_clipped(parameters, clip_value, None)

        return wrapper

    def _scheduler_step(self, original: Function) -> Function:
        def wrapper(scheduler: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not self._is_watching():
                return original(scheduler, *args, **kwargs)
            op_warnings.put_first(op_warnings.FILTER)  # It warns where it precedes the first step.
            run = functools.partial(original, scheduler, *args, **kwargs)
            return self._adapter.optimizers.scheduler_step(scheduler, run)

        return wrapper

    def _setting(self, original: Function) -> Function:
        def wrapper(module: Any, name: str, value: Any) -> None:
            # PyTorch's own hooks report the members that it registers.
            if not issubclass(type(value), torch.nn.Module | torch.nn.Parameter):
                self._attribute_set(module, name, value)
            original(module, name, value)

        return wrapper

    def _attribute_set(self, module: Any, name: str, value: Any) -> None:
        if self._is_watching() and not self._trace.thread.is_muted:
            self._trace.attribute_set(module, name, value)

    def _wrapping_model(self, original: Function) -> Function:
        def wrapper(parallel: Any, *args: Any, **kwargs: Any) -> None:
            original(parallel, *args, **kwargs)
            self._emit_parallel("model_wrapped", parallel)

        return wrapper

    def _calling_wrapper(self, original: Function) -> Function:
        def wrapper(parallel: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._emit_parallel("wrapper_called", parallel)
            return original(parallel, *args, **kwargs)

        return wrapper

    def _emit_parallel(self, name: str, parallel: Any) -> None:
        if self._is_watching():
            event = ParallelForward(self._trace.sites, sys._getframe(1), parallel)
            self._trace.guarded(self._trace.emit, name, event)

    def _in_region(self, original: Function) -> Function:
        """The non-reentrant checkpoint runs the function between the two halves of a generator."""

        def traced(function: Any, /, *args: Any, **kwargs: Any) -> Iterator[None]:
            region = Region()
            halves = original(self._trace.checkpointed(function, region), *args, **kwargs)
            next(halves)
            with self._trace.running(region):
                try:
                    yield
                except BaseException as error:
                    halves.throw(error)
            next(halves, None)

        @functools.wraps(original)
        def wrapper(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            return (traced if self._is_watching() else original)(function, *args, **kwargs)

        return wrapper


def _as_list(parameters: Any) -> list[torch.Tensor]:
    return [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
