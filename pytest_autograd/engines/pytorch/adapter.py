"""PyTorch's adapter. Each level adds patches of its own, and no function is patched twice."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.compiler import is_compiling

from autograd_diagnosis.trace import tables
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.events import Region
from autograd_diagnosis.trace.levels import Level
from pytest_autograd.engines.pytorch import op_warnings, private, self_check
from pytest_autograd.engines.pytorch.backward import WatchedHook, run_backward, without_handles
from pytest_autograd.engines.pytorch.compiler import Compiler
from pytest_autograd.engines.pytorch.engine import TorchEngine, TorchExtras
from pytest_autograd.engines.pytorch.first_run import FirstRunWatch
from pytest_autograd.engines.pytorch.loaders import Loaders
from pytest_autograd.engines.pytorch.mode import Mode, stands_aside, stands_aside_for_ops
from pytest_autograd.engines.pytorch.sharding import Sharding
from pytest_autograd.engines.pytorch.training import Training
from pytest_autograd.engines.pytorch.unpacking import unpacker
from pytest_autograd.run.patches import Function, Patches

__tracebackhide__ = True


class TorchAdapter(Adapter):
    """Sees ops through a function mode, and all else through hooks and wrappers."""

    def __init__(self) -> None:
        self_check.at_start()
        engine = TorchEngine(self._cannot_read)
        super().__init__(engine, TorchExtras())
        self._mode = Mode(self)
        self._sharding = Sharding(self, self._mode, engine.shards)
        self._training = Training(self, self._mode, self._step_ended)
        self._loaders = Loaders(self, self._mode)
        self._compiler = Compiler(self, self._mode, self._training)
        self._patches = Patches()
        self._patches_by_level: dict[Level, Patches] = {}
        self._call_patches = Patches()
        self._wanted_ops = False
        self._first_run: FirstRunWatch | None = None
        # Make this wrapper once: TorchScript looks builtins up by identity.
        self._has_torch_function = self._hiding_mode(torch.overrides.has_torch_function)
        if private.register_script_builtin is not None:
            private.register_script_builtin(self._has_torch_function, "aten::has_torch_function")

    def install(self) -> None:
        self._patches.wrap(private.RUN_BACKWARD, self._as_backward)
        op_warnings.install(self._patches)
        self._sharding.install(self._patches)
        self._patches.wrap((torch.utils, "swap_tensors"), self._letting_go)
        self._compiler.install(self._patches)

    def conclude(self, lowest: Level = Level.PASSES) -> None:
        super().conclude(lowest)
        self.trace.collector.unwatched.update(dict.fromkeys(self_check.what_is_off()))

    def uninstall(self) -> None:
        self._first_run = None
        self._patches.close()
        self._mode.leave()  # Another thread may have changed the level.

    def level_changed(self) -> None:
        self._call_patches.close()
        for level in sorted(self._patches_by_level, reverse=True):
            if level > self.level:
                self._patches_by_level.pop(level).close()
        for level, install in (Level.STEPS, self._install_steps), (Level.OPS, self._install_ops):
            if level <= self.level and level not in self._patches_by_level:
                install(self._patches_by_level.setdefault(level, Patches()))
        if self.level >= Level.STEPS and self.trace.wants_module_calls:
            self._call_patches.wrap(private.CALL_MODULE, self._as_module_call)
        if self.level is Level.OPS or self.trace.policy.wants_outer_calls:
            self._install_calls(self._call_patches)
        if self.wants_ops != self._wanted_ops:
            self.wanted_ops_changed()

    def wanted_ops_changed(self) -> None:
        self._wanted_ops = self.wants_ops
        if not self._wanted_ops:
            self._mode.leave()
        elif self.is_active and not self._mode.is_on():  # It is the middle of a run.
            self._mode.enter_under_others()
        elif not self._mode.is_on():
            self._mode.__enter__()  # type: ignore[no-untyped-call]

    @contextmanager
    def set_apart(self) -> Iterator[None]:
        with (
            private.WithTorchFunction(),
            private.without_saved_tensor_hooks(),
            self._mode.entered(),
        ):
            yield

    def watch_for_replay(self) -> bool:
        self._first_run = FirstRunWatch(self.trace)
        self._first_run.install(self._patches)
        return True

    def _install_steps(self, patches: Patches) -> None:
        self._training.install(patches)
        self._loaders.install(patches)

    def _install_ops(self, patches: Patches) -> None:
        patches.wrap(private.RUN_THREAD, self._in_mode)
        self._training.install_checkpoints(patches)
        if unpacker is not None:
            unpacker.install(patches, lambda said: self.trace.collector.unwatched.setdefault(said))
        if private.REGISTER_HOOK is not None:  # It is called twice for each node, so not by `wrap`.
            register = without_handles(getattr(*private.REGISTER_HOOK))
            patches.set(*private.REGISTER_HOOK, staticmethod(register))
        patches.wrap(private.MODULE_HOOKS, self._watching_hooks)
        resize = functools.partial(self._as_op, "resize_storage")
        patches.wrap((torch.UntypedStorage, "resize_"), resize)
        for name in ("from_numpy", "frombuffer"):
            patches.wrap((torch, name), functools.partial(self._as_op, name))
        patches.wrap(
            (torch.nn.Parameter, "__new__"),
            functools.partial(self._as_op, "Parameter"),
            is_static=True,
        )
        broadcast = functools.partial(self._as_op, "broadcast_coalesced", opaque=True)
        patches.wrap(private.BUFFER_BROADCAST or None, broadcast)

    def _install_calls(self, patches: Patches) -> None:
        for slot in private.SCRIPT_CALLS:
            patches.wrap(slot, functools.partial(self._as_op, "TorchScript", opaque=True))
        if private.FUNCTION_APPLY is not None:
            owner, name = private.FUNCTION_APPLY
            patches.set(owner, name, classmethod(self._as_apply(owner)))
        if private.register_script_builtin is not None:
            patches.set(torch.overrides, "has_torch_function", self._has_torch_function)

    def _is_watching(self) -> bool:
        return not stands_aside() and self.is_active

    def _cannot_read(self, kind: type) -> None:
        sentence = f"the values of {kind.__name__} tensors cannot be read, and were not checked"
        self.trace.collector.unwatched[sentence] = None

    def _as_op(self, name: str, original: Function, opaque: bool = False) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not self._is_watching():
                return original(*args, **kwargs)
            return self.trace.op(name, original, args, kwargs, opaque)

        return wrapper

    def _as_apply(self, owner: Any) -> Function:
        def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
            original = super(owner, cls).apply  # type: ignore[misc]
            if not self._is_watching():
                return original(*args, **kwargs)
            if cls.__name__ == "CheckpointFunction" and args and callable(args[0]):
                args = self.trace.checkpointed(args[0], Region()), *args[1:]
            return self.trace.apply(cls.__name__, original, args, kwargs, cls)

        return apply

    def _as_backward(self, original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if stands_aside_for_ops() or private.in_compiled_autograd():
                return original(*args, **kwargs)
            op_warnings.put_first(op_warnings.FILTER)
            if self.trace.thread.is_muted or not self.is_active:
                return original(*args, **kwargs)
            # The mode is off while it handles `backward`, but must see what hooks do.
            mode = self._mode.entered() if self.level is Level.OPS else private.NO_CONTEXT
            with self._compiler.backward(args[0]), mode:
                return run_backward(self, self._first_run, original, *args, **kwargs)

        return wrapper

    def _as_module_call(self, original: Function) -> Function:
        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            trace = self.trace
            if is_compiling() or trace.thread.is_in_module or not self._is_watching():
                return original(module, *args, **kwargs)
            run = functools.partial(original, module, *args, **kwargs)
            if not self._wanted_ops or trace.traces_ops:
                return trace.module_call(module, run, args, kwargs)
            with self._mode.left():
                return trace.module_call(module, run, args, kwargs)

        return wrapper

    def _in_mode(self, original: Function) -> Function:
        def wrapper(thread: threading.Thread) -> None:
            with self._mode.entered():
                original(thread)

        return wrapper

    def _hiding_mode(self, original: Function) -> Function:
        """Attention leaves its fast path for any mode, and its results would change."""

        def has_torch_function(arguments: Any) -> Any:
            if is_compiling():
                return original(arguments)
            with self._mode.left():
                return original(arguments)

        return has_torch_function

    def _watching_hooks(self, original: Function) -> Function:
        def wrapper(holder: Any, module: Any, *hook_lists: Any) -> None:
            if self._is_watching():
                site = self.trace.sites.capture("module", sys._getframe(1))
                hook_lists = tuple(
                    [WatchedHook(self, hook, site) for hook in hooks] for hooks in hook_lists
                )
            original(holder, module, *hook_lists)

        return wrapper

    def _letting_go(self, original: Function) -> Function:
        """`swap_tensors` refuses a tensor that is weakly referred to."""

        def wrapper(t1: torch.Tensor, t2: torch.Tensor) -> None:
            tables.forget(t1)
            tables.forget(t2)
            original(t1, t2)

        return wrapper

    def _step_ended(self, optimizer: Any) -> None:
        if self._first_run is not None:
            self._first_run.step_ended(optimizer)
