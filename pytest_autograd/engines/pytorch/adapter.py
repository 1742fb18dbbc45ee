"""Installs the mode, and patches the few calls that pass it by."""

import functools
import sys
import threading
from typing import Any

import torch

from autograd_diagnosis.trace import tables
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.events import Region
from pytest_autograd.engines.pytorch import op_warnings, private
from pytest_autograd.engines.pytorch.backward import WatchedHook, run_backward, without_handles
from pytest_autograd.engines.pytorch.compiler import watch_compiler
from pytest_autograd.engines.pytorch.engine import TorchEngine, TorchExtras
from pytest_autograd.engines.pytorch.mode import Mode, is_out_of_sight, stands_aside
from pytest_autograd.engines.pytorch.training import Training
from pytest_autograd.run.patches import Function, Patches

__tracebackhide__ = True

RAN_EAGERLY = "torch.compile ran eagerly, so that its ops could be traced"


class TorchAdapter(Adapter):
    """The full trace of PyTorch."""

    def __init__(self) -> None:
        super().__init__(TorchEngine(), TorchExtras())
        self._mode = Mode(self)
        self._training = Training(self, self._mode)
        self._patches = Patches()
        self._wrap = self._patches.wrap
        # Make this wrapper once: TorchScript looks builtins up by identity.
        self._has_torch_function = self._hiding_mode(torch.overrides.has_torch_function)
        if private.register_script_builtin is not None:
            private.register_script_builtin(self._has_torch_function, "aten::has_torch_function")

    def install(self) -> None:
        self._mode.__enter__()  # type: ignore[no-untyped-call]
        self._patches.callback(self._mode.leave)
        self._wrap((threading.Thread, "_bootstrap_inner"), self._in_mode)
        op_warnings.install(self._patches)
        self._training.install(self._patches)
        self._wrap(private.RUN_BACKWARD, self._as_backward)
        self._wrap(private.REGISTER_HOOK, without_handles, is_static=True)
        self._wrap(private.MODULE_HOOKS, self._watching_hooks)
        self._wrap((torch.utils, "swap_tensors"), self._letting_go)
        resize = functools.partial(self._as_op, "resize_storage")
        self._wrap((torch.UntypedStorage, "resize_"), resize)
        for name in ("from_numpy", "frombuffer"):
            self._wrap((torch, name), functools.partial(self._as_op, name))
        self._wrap(
            (torch.nn.Parameter, "__new__"),
            functools.partial(self._as_op, "Parameter"),
            is_static=True,
        )
        for slot in private.SCRIPT_CALLS:
            self._wrap(slot, functools.partial(self._as_op, "TorchScript", opaque=True))
        broadcast = functools.partial(self._as_op, "broadcast_coalesced", opaque=True)
        self._wrap(private.BUFFER_BROADCAST or None, broadcast)
        if private.FUNCTION_APPLY is not None:
            owner, name = private.FUNCTION_APPLY
            self._patches.set(owner, name, classmethod(self._as_apply(owner)))
        if private.register_script_builtin is not None:
            self._patches.set(torch.overrides, "has_torch_function", self._has_torch_function)
        watch_compiler(self._patches, self._runs_eagerly)
        if private.LOST:
            features = "; ".join(dict.fromkeys(private.LOST.values()))
            self.trace.collector.warnings.append(
                f"PyTorch {torch.__version__} lacks {', '.join(private.LOST)}. "
                f"This is off: {features}. The rest works."
            )

    def install_counter(self) -> None:
        self._wrap(private.RUN_BACKWARD, self._as_backward)

    def uninstall(self) -> None:
        self._patches.close()

    def _is_watching(self) -> bool:
        return not stands_aside() and self.is_active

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
            if is_out_of_sight() or private.in_compiled_autograd() or self.trace.thread.is_muted:
                return original(*args, **kwargs)
            if not self.is_active:
                return self.untraced_backward(functools.partial(original, *args, **kwargs))
            # The mode is off while it handles `backward`, but must see what hooks do.
            with self._mode.entered():
                return run_backward(self, original, *args, **kwargs)

        return wrapper

    def _in_mode(self, original: Function) -> Function:
        def wrapper(thread: threading.Thread) -> None:
            with self._mode.entered():
                original(thread)

        return wrapper

    def _hiding_mode(self, original: Function) -> Function:
        """Attention leaves its fast path for any mode, and its results would change."""

        def has_torch_function(arguments: Any) -> Any:
            if torch.compiler.is_compiling():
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

    def _runs_eagerly(self) -> bool:
        if self.is_active:
            self.trace.collector.listener.compiled_call()
        if self.is_active:
            self.trace.collector.remarks[RAN_EAGERLY] = None
        return self.is_active
