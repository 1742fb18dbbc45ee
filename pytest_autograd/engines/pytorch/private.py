"""The private names of PyTorch's that the adapter uses.

Those of the compiler and of distributed training are in `private_compiler.py` and
`private_distributed.py`. Where a name is missing, a harmless stand-in takes its place and `LOST`
says what stops working. `self_check.py` checks that PyTorch really calls the patched names.
"""

import contextlib
import functools
import operator
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.fx.traceback

from autograd_diagnosis.trace.tables import Reference

Slot = tuple[Any, str]  # The owner and the name of something to patch.

LOST: dict[str, str] = {}  # a name that is missing or bypassed -> all that stops working
_PATCHED: dict[Slot, tuple[str, str]] = {}  # The full name and the feature of each slot.


def find(path: str, feature: str, stand_in: Any = None, root: Any = torch) -> Any:
    """Return the attribute at a dotted path, or else note that `feature` is lost."""
    try:
        return functools.reduce(getattr, path.split("."), root)
    except AttributeError:
        LOST[f"{root.__name__}.{path}"] = feature
        return stand_in


def slot_at(path: str, feature: str, root: Any = torch) -> Slot | None:
    owner, _, name = path.rpartition(".")
    if find(path, feature, root=root) is None:
        return None
    slot = (find(owner, feature, root=root) if owner else root), name
    _PATCHED[slot] = f"{root.__name__}.{path}", feature
    return slot


def note_bypassed(slot: Slot) -> None:
    name, feature = _PATCHED[slot]
    LOST[name] = feature


def expect(sample: object, attributes: dict[str, str]) -> None:
    """Check for private attributes that only an instance has. Each is given with its feature."""
    for name, feature in attributes.items():
        if not hasattr(sample, name):
            LOST[f"{type(sample).__name__}.{name}"] = feature


def _never() -> bool:
    return False


_ISOLATION = "hiding the checks from your own modes and subclasses"
_STACKS = "forward stacks, and all findings about backward nodes"
_BYPASS = "standing aside under torch.func, jit.trace and make_fx"

NoTorchFunction = find("_C.DisableTorchFunction", _ISOLATION, contextlib.nullcontext)
NoTorchDispatch = find("_C._DisableTorchDispatch", _ISOLATION, contextlib.nullcontext)
dispatch_modes: Callable[[], int] = find("_C._len_torch_dispatch_stack", _ISOLATION, _never)
function_modes: Callable[[], list[Any]] = find(
    "overrides._get_current_function_mode_stack", "tracing beside your own function modes", list
)
NoAutocast = find("_C._DisableAutocast", _ISOLATION, contextlib.nullcontext)
in_autocast: Callable[[], bool] = find("_C._is_any_autocast_enabled", _ISOLATION, _never)
set_grad_enabled: Callable[[bool], Any] = getattr(
    torch._C, "_set_grad_enabled", torch.set_grad_enabled
)
in_transform: Callable[[], bool] = find("_C._are_functorch_transforms_active", _BYPASS, _never)
_FUNC = "findings inside torch.func"
NoTransforms = find("_C._DisableFuncTorch", _FUNC, contextlib.nullcontext)
is_wrapped: Callable[[Any], bool] = find(
    "_C._functorch.is_functorch_wrapped_tensor", _FUNC, lambda _: False
)
unwrap = functools.partial(find("func.debug_unwrap", _FUNC, _never), recurse=False)
_transforms = find("_C._functorch.get_interpreter_stack", _FUNC, list)
set_data: Callable[[Any, Any], None] = torch.Tensor.data.__set__  # type: ignore[attr-defined]
NO_CONTEXT = contextlib.nullcontext()
_in_jit_trace: Callable[[], bool] = getattr(torch._C, "_is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
_FX_TRACER = vars(find("fx._symbolic_trace", _BYPASS, contextlib))
_in_fx_trace: Callable[[], Any] = (
    functools.partial(_FX_TRACER.get, "_is_fx_tracing_flag")
    if "_is_fx_tracing_flag" in _FX_TRACER
    else find("fx._symbolic_trace._get_is_fx_tracing", _BYPASS, _never)  # from 2.14
)
is_functional: Callable[[Any], bool] = find("_is_functional_tensor", _BYPASS, lambda _: True)
next_sequence_nr: Callable[[], int] = find("_C._autograd._get_sequence_nr", _STACKS, int)
if find("_C._functions.AccumulateGrad._sequence_nr", _STACKS) is None:
    next_sequence_nr = int
_SAVED = (
    "silent-write findings, the exact tensor of an inplace-conflict, "
    "and the saved values that explain a NaN or an error in backward"
)
_saved_tensor = find("_C._autograd.SavedTensor", _SAVED)
READS_SAVED_BY_UNPACKING = not hasattr(_saved_tensor, "data")  # before 2.10
PUSH_SAVED_HOOKS = (
    slot_at("_C._autograd._push_saved_tensors_default_hooks", _SAVED)
    if READS_SAVED_BY_UNPACKING
    else None
)
_module_call = find("nn.Module._wrapped_call_impl", "the paths of modules")
MODULE_CALL = getattr(_module_call, "__code__", None)
OP_TYPES = tuple(
    found
    for name in ("OpOverload", "OpOverloadPacket")
    if (found := find(f"_ops.{name}", "seeing the writes of custom ops"))
)

current_node: Callable[[], Any] = find("_C._current_autograd_node", _STACKS, lambda: None)
REGISTER_HOOK = slot_at("autograd.Function._register_hook", "cheap hooks on nodes")
RUN_BACKWARD = slot_at("autograd._engine_run_backward", "all findings about backward passes")
# Where `Function.apply` is Python code, patching its base also covers a saved `f = F.apply`.
_APPLY_IS_PYTHON = isinstance(vars(torch.autograd.Function).get("apply"), classmethod)
FUNCTION_APPLY = slot_at(
    f"autograd.function.{'_SingleLevelFunction' if _APPLY_IS_PYTHON else 'Function'}.apply",
    "lines of custom Functions",
)
MODULE_HOOKS = slot_at("utils.hooks.BackwardHook.__init__", "naming a module's faulty hook")
SCRIPT_CALLS = [
    slot
    for name in ("ScriptFunction", "ScriptMethod")
    if (slot := slot_at(f"_C.{name}.__call__", "lines of TorchScript calls"))
]
BUFFER_BROADCAST = torch.distributed.is_available() and slot_at(
    "distributed._broadcast_coalesced", "naming DistributedDataParallel's broadcast as a writer"
)
_REPLAY = "forward stacks in the first run of a replay"
FORMAT_STACK = slot_at("format_stack", _REPLAY, torch.fx.traceback)
set_anomaly_enabled: Callable[[bool, bool], None] = find(
    "set_anomaly_enabled", _REPLAY, lambda *_: None
)
register_script_builtin = find(
    "jit._builtins._register_builtin", "attention's fast path, whose results differ slightly"
)
foreach_norm: Callable[[list[torch.Tensor]], Any] = getattr(
    torch, "_foreach_norm", lambda tensors: [each.norm() for each in tensors]
)
RUN_THREAD = slot_at("Thread._bootstrap_inner", "tracing the ops of other threads", threading)
SHOW_WARNING = slot_at("_showwarnmsg", "filing an op's warning under your line", warnings)
CALL_MODULE = slot_at("nn.Module._call_impl", "seeing the calls of modules")
# The end of this block is taken for the end of an optimizer's step.
STEP_BLOCK = slot_at(
    "autograd.profiler.record_function.__enter__", "all checks of optimizers' steps"
)
CLIP_BY_NORM = slot_at(
    "nn.utils.clip_grad._clip_grads_with_norm_", "seeing gradients being clipped"
)
_BATCHES = "seeing the batches of a DataLoader"
NEXT_BATCH = slot_at("utils.data.dataloader._BaseDataLoaderIter.__next__", _BATCHES)
NEXT_INDICES = slot_at("utils.data.dataloader._BaseDataLoaderIter._next_index", _BATCHES)
set_versions = find(
    "_C._autograd._unsafe_set_version_counter", "undoing a write of a second run", lambda *_: None
)
_WRAPPERS = "running your own wrapper of a PyTorch function only once"
TensorBase = find("_C.TensorBase", _WRAPPERS, object)
# Such a function as `max_pool2d` only chooses between two others, which hand over to a mode.
CHOOSING_FUNCTIONS = find("_jit_internal.boolean_dispatched", _WRAPPERS, ())
_preserves_node_meta = find("fx.traceback.has_preserved_node_meta", _REPLAY, _never)
mps_generator: Callable[[], torch.Generator] | None = find(
    "mps._get_default_mps_generator", "restoring the random state of MPS"
)
_is_compiling = torch.compiler.is_compiling
COMPILED_CALLS = "counting a compiled call as one op"
WithTorchFunction = find("_C._EnableTorchFunction", COMPILED_CALLS, contextlib.nullcontext)
_top_saved_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # from 2.8
_ignore_saved_hooks = find("_C._autograd._saved_tensors_hooks_set_tracing", COMPILED_CALLS, bool)
COMPILED_NODE = "CompiledFunctionBackward"
COMPILER = "torch._dynamo"
CHECKPOINTS = "torch.utils.checkpoint"

# The private attributes that are read here and in the checks, which both engines share.
TENSOR_ATTRIBUTES = {
    "_base": "all findings about views and writes",
    "_version": "the line of the write in an inplace-conflict",
    "_post_accumulate_grad_hooks": "running code a second time",
}
NODE_ATTRIBUTES = {"_raw_saved_self": _SAVED, "_input_metadata": "shapes in a finding's graph"}
FUNCTION_ATTRIBUTES = {"_forward_cls": "silent-write findings for a tensor that is kept on `ctx`"}
MODULE_ATTRIBUTES = dict.fromkeys(
    ["_modules", "_parameters", "_buffers"], "the names of modules and parameters, and rewind"
)
SCALER_ATTRIBUTES = {"_scale": "the loss scale in the history of steps"}
LOADER_ATTRIBUTES = dict.fromkeys(["_dataset", "_index_sampler"], _BATCHES)
SHARDED_PARAMETERS = "following the parameters that FSDP shards"
# By module: a class (or "" for the module), the names that its code must use, and the feature.
NAMES_IN_CODE = {
    "torch.nn.modules.module": ("Module", "BackwardHook", "naming a module's faulty hook"),
    "torch.nn.parallel.distributed": (
        "DistributedDataParallel",
        "_broadcast_coalesced _comm_hooks",
        "findings about DistributedDataParallel's buffers and gradients",
    ),
    "torch.utils.data.dataloader": (
        "_MultiProcessingDataLoaderIter",
        "_send_idx _in_order",
        _BATCHES,
    ),
    "torch.optim.lr_scheduler": ("LRScheduler", "opt_ref", "seeing a compiled optimizer's steps"),
    "torch._dynamo.eval_frame": (
        "_TorchDynamoContext",
        "_callback_from_stance _maybe_set_eval_frame fn",
        COMPILED_CALLS,
    ),
    "torch._dynamo.compiled_autograd": (
        "",
        "compiled_autograd_enabled",
        "standing aside under compiled autograd",
    ),
    "torch.distributed.fsdp._fully_shard._fsdp_param": (
        "FSDPParam",
        "_module_info _setattr_on_modules _unsharded_param unsharded_accumulated_grad",
        SHARDED_PARAMETERS,
    ),
    "torch.distributed.fsdp._fully_shard._fsdp_param_group": (
        "FSDPParamGroup",
        "all_reduce_grads fsdp_params reduce_grads",
        SHARDED_PARAMETERS,
    ),
    "torch.distributed.fsdp._flat_param": (
        "FlatParamHandle",
        "_get_unflat_views _params",
        SHARDED_PARAMETERS,
    ),
    "torch.distributed.fsdp._runtime_utils": (
        "",
        "_post_backward_hook _sync_gradients",
        SHARDED_PARAMETERS,
    ),
}


def is_default_device(mode: object) -> bool:
    """Say whether a mode is that of `set_default_device`, which must be the lowest on the stack."""
    return type(mode).__name__ == "DeviceContext" and hasattr(mode, "old_device")


def _claim(found: object) -> None:
    """Before 2.10, C++ owns the Python object of a tensor or storage that only C++ still uses.

    It would free the memory under an object that a weak reference has returned since.
    """
    if isinstance(found, torch.Tensor | torch.UntypedStorage):
        found._fix_weakref()  # type: ignore[union-attr]


if torch.__version__ < "2.10":  # This compares versions, not strings.
    Reference.pass_objects_to(_claim)


def checkpoint_slot() -> Slot | None:
    module, name = sys.modules[CHECKPOINTS], "_checkpoint_without_reentrant_generator"
    feature = "findings about a write or a difference between a checkpoint's two runs"
    # From 2.14, the shorter name is only kept for other libraries.
    return slot_at(f"{name}_impl" if hasattr(module, f"{name}_impl") else name, feature, module)


@contextlib.contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    """A checkpoint counts the tensors that are saved, and must not be given any more."""
    if _top_saved_hooks is None:
        were_ignored = _ignore_saved_hooks(has_saved_tensor_hooks())
        try:
            yield
        finally:
            _ignore_saved_hooks(were_ignored)
        return
    taken = []
    try:
        while (hooks := _top_saved_hooks(True)) is not None:
            torch._C._autograd._pop_saved_tensors_default_hooks()
            taken.append(hooks)
        yield
    finally:
        for hooks in reversed(taken):
            torch._C._autograd._push_saved_tensors_default_hooks(*hooks)


def wants_real_stacks() -> bool:
    """The compiler reads the stacks that anomaly mode keeps."""
    return _preserves_node_meta() or _is_compiling()


def is_recording() -> bool:
    """Say whether jit.trace or make_fx would take any op of ours into the program."""
    return bool(_in_jit_trace() or _in_fx_trace())


def can_see_into_transforms() -> bool:
    """`functionalize` rewrites the program's writes, so there is nothing true to say of them."""
    kinds = {str(transform.key()) for transform in _transforms() or ()}
    return _FUNC not in LOST.values() and not any("Functionalize" in kind for kind in kinds)


def in_compiled_autograd() -> bool:
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(module, "compiled_autograd_enabled", False))


def loader_of(iterator: Any) -> tuple[Any, Any]:
    """Return the data set of a loader's iterator, and the sampler that gives its indices."""
    return getattr(iterator, "_dataset", None), getattr(iterator, "_index_sampler", None)


def has_indices_in_flight(iterator: Any) -> bool:
    """Say whether workers were given indices before. They are, some batches ahead."""
    return bool(getattr(iterator, "_send_idx", 0))


def keeps_order(iterator: Any) -> bool:
    return bool(getattr(iterator, "_in_order", True))


sequence_nr: Callable[[Any], int] = operator.methodcaller("_sequence_nr")


def version(tensor: torch.Tensor) -> int | None:
    try:
        return tensor._version
    except (RuntimeError, AttributeError):  # an inference tensor has none
        return None


RAW_SAVED = "_raw_saved_"
_HIDES_SAVED = {"CopySlices", "CppFunction"}


@functools.lru_cache(maxsize=4096)
def saved_attributes(node_type: type) -> tuple[str, ...] | None:
    if node_type.__name__ in _HIDES_SAVED:
        return None
    return tuple(name for name in dir(node_type) if name.startswith(RAW_SAVED))


def saved(node: Any, is_packed: bool = False) -> list[torch.Tensor] | None:
    """The very tensors that `node` saved. Reading them neither checks a version nor unpacks.

    With `is_packed`, return instead the tensors that pack hooks have left in their place.
    """
    attributes = saved_attributes(type(node))  # type: ignore[arg-type]
    if attributes is None:
        return None
    tensors = []
    for attribute in attributes:
        try:
            slots = getattr(node, attribute)
        except (RuntimeError, AttributeError):  # it was freed
            continue
        for slot in slots if type(slots) is tuple else (slots,):
            tensor = slot.data
            if tensor is None:
                continue
            if isinstance(tensor, torch.Tensor) and (slot.unpack_hook is not None) == is_packed:
                tensors.append(tensor)
    return tensors


def saved_as(node: Any, name: str) -> Any:
    slot = getattr(node, RAW_SAVED + name, None)
    return getattr(node, f"_saved_{name}", None) if slot is None else slot.data


def unpacked(node: Any, attribute: str) -> Any:
    """Return what one of `saved_attributes` holds, as backward would get it."""
    if isinstance(node, torch.autograd.function.FunctionCtx):
        return node.saved_tensors  # type: ignore[attr-defined]
    return getattr(node, attribute.removeprefix("_raw"), None)


def has_saved_tensor_hooks() -> bool:
    """PyTorch 2.7 has no function that tells, but it refuses to disable hooks that are in use."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def inner_tensors(wrapper: Any) -> list[torch.Tensor]:
    """Return the tensors that a subclass says it is made of."""
    names = wrapper.__tensor_flatten__()[0] if hasattr(wrapper, "__tensor_flatten__") else ()
    return [inner for name in names if isinstance(inner := getattr(wrapper, name), torch.Tensor)]


def is_stand_in(kind: type) -> bool:
    """Fake and functional tensors serve tracers, and have no values to check."""
    return kind.__module__.startswith("torch._subclasses")
