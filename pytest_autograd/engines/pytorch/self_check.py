"""Tries out what the adapter relies on, since a private name can exist and no longer be used.

A probe of a patch makes a public call, and sees whether that arrives at the patched name. The call
is stopped there, so a probe runs no backward pass and none of the program's hooks. Where such a
call would need a process group, workers or the compiler, PyTorch's code is searched for the name.
"""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch

from pytest_autograd.engines.pytorch import private
from pytest_autograd.engines.pytorch.private import Slot
from pytest_autograd.engines.pytorch.replaced import is_pytorchs_own
from pytest_autograd.run.patches import Function, Patches


class _Arrived(BaseException):
    """Ends a probe's call."""


def what_is_off() -> list[str]:
    """Return a sentence for each feature that this PyTorch does not allow."""
    for module in filter(sys.modules.get, private.NAMES_IN_CODE):
        _look_in_code(module)
    names: dict[str, list[str]] = {}
    for name, feature in private.LOST.items():
        names.setdefault(feature, []).append(name)
    return [
        f"PyTorch {torch.__version__} lacks or bypasses {', '.join(lost)}. This is off: {feature}"
        for feature, lost in names.items()
    ]


@functools.cache
def at_start() -> None:
    with _isolated():
        leaf = torch.ones((), requires_grad=True)
        node: Any = (leaf * leaf).grad_fn
        leaf.grad = torch.ones(())

        _probe(private.RUN_BACKWARD, torch.autograd.backward, leaf)
        _probe(private.RUN_BACKWARD, torch.autograd.grad, leaf, leaf)
        _probe(private.REGISTER_HOOK, lambda: node.register_hook(print))
        _probe(private.FUNCTION_APPLY, lambda: _Function.apply(leaf))  # type: ignore[no-untyped-call]
        _probe(private.CALL_MODULE, torch.nn.Module.__call__, torch.nn.Identity(), leaf)
        _probe(private.CLIP_BY_NORM, torch.nn.utils.clip_grad_norm_, leaf, 1.0)
        _probe(private.STEP_BLOCK, torch.optim.Optimizer.profile_hook_step(print), None)
        if private.READS_SAVED_BY_UNPACKING:
            hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach)
            _probe(private.PUSH_SAVED_HOOKS, type(hooks).__enter__, hooks)
        _probe_loaders()
        _probe_attributes(leaf, node)


@functools.cache
def checkpoint_slot() -> Slot | None:
    slot = private.checkpoint_slot()
    # The decorator around it would import the compiler.
    checkpoint = inspect.unwrap(sys.modules[private.CHECKPOINTS].checkpoint)
    with _isolated():
        _probe(slot, checkpoint, int, use_reentrant=False)
    return slot


@functools.cache
def forward_stacks() -> None:
    """Call this with anomaly mode on."""
    with _isolated():
        _probe(private.FORMAT_STACK, lambda: -torch.ones((), requires_grad=True))


class _Function(torch.autograd.Function):
    """A custom Function that is never run."""


def _probe_loaders() -> None:
    # With a generator of its own, it takes nothing from the program's random stream.
    loader: Any = torch.utils.data.DataLoader([0], generator=torch.Generator())  # type: ignore[arg-type]
    for slot in (private.NEXT_BATCH, private.NEXT_INDICES):
        _probe(slot, lambda: next(iter(loader)))
    with contextlib.suppress(Exception):
        private.expect(iter(loader), private.LOADER_ATTRIBUTES)


def _probe_attributes(leaf: torch.Tensor, node: Any) -> None:
    private.expect(leaf, private.TENSOR_ATTRIBUTES)
    private.expect(node, private.NODE_ATTRIBUTES)
    private.expect(_Function._backward_cls, private.FUNCTION_ATTRIBUTES)
    private.expect(torch.nn.Module(), private.MODULE_ATTRIBUTES)
    private.expect(torch.amp.GradScaler("cpu"), private.SCALER_ATTRIBUTES)


def _probe(slot: Slot | None, call: Function, /, *args: Any, **kwargs: Any) -> None:
    """Note the patch at `slot` as lost, unless `call` arrives there."""
    is_ours = getattr(call, "__globals__", None) is globals()
    if slot is None or not (is_ours or is_pytorchs_own(inspect.unwrap(call))):
        return  # The program has replaced that function, and would notice the call.
    thread = threading.get_ident()

    def stopping(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                raise _Arrived
            return original(*args, **kwargs)

        return wrapper

    try:
        with Patches() as patches, contextlib.suppress(Exception):
            patches.wrap(slot, stopping)
            call(*args, **kwargs)
    except _Arrived:
        return
    private.note_bypassed(slot)


@functools.cache
def _look_in_code(module: str) -> None:
    """Note each of `private.NAMES_IN_CODE` as lost that no function of its owner uses."""
    owner_name, names, feature = private.NAMES_IN_CODE[module]
    owner = getattr(sys.modules[module], owner_name, object) if owner_name else sys.modules[module]
    functions = map(inspect.unwrap, filter(inspect.isfunction, list(vars(owner).values())))
    used = {name for each in functions for name in _names_in(getattr(each, "__code__", None))}
    for name in names.split():
        if name not in used:
            private.LOST[f"{name} in {module}"] = feature


def _names_in(code: object) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from (*code.co_names, *code.co_freevars)
        for constant in code.co_consts:
            yield from _names_in(constant)


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """The adapter may be loaded inside any of the program's modes."""
    with (
        private.NoTorchFunction(),
        private.NoTorchDispatch(),
        private.NoTransforms(),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        yield
