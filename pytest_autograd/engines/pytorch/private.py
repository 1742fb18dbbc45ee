"""Every private name of PyTorch's that the adapter uses, probed when it loads.

Where a name is missing, a harmless stand-in takes its place and `LOST` says what stops working.
`probes.py` checks that PyTorch really calls the names that are patched.
"""

import contextlib
import functools
import operator
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch
import torch.fx.traceback

from autograd_diagnosis.source.sites import set_variable
from autograd_diagnosis.trace.tables import Reference

Slot = tuple[Any, str]  # The owner and the name of something to patch.

LOST: dict[str, str] = {}  # a name that is missing or bypassed -> all that stops working
_PATCHED: dict[Slot, tuple[str, str]] = {}  # The full name and the feature of each slot.


def _find(path: str, feature: str, stand_in: Any = None, root: Any = torch) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), root)
    except AttributeError:
        LOST[f"{root.__name__}.{path}"] = feature
        return stand_in


def _slot(path: str, feature: str, root: Any = torch) -> Slot | None:
    owner, _, name = path.rpartition(".")
    if _find(path, feature, root=root) is None:
        return None
    slot = (_find(owner, feature, root=root) if owner else root), name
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

NoTorchFunction = _find("_C.DisableTorchFunction", _ISOLATION, contextlib.nullcontext)
NoTorchDispatch = _find("_C._DisableTorchDispatch", _ISOLATION, contextlib.nullcontext)
dispatch_modes: Callable[[], int] = _find("_C._len_torch_dispatch_stack", _ISOLATION, _never)
function_modes: Callable[[], list[Any]] = _find(
    "overrides._get_current_function_mode_stack", "tracing beside your own function modes", list
)
NoAutocast = _find("_C._DisableAutocast", _ISOLATION, contextlib.nullcontext)
in_autocast: Callable[[], bool] = _find("_C._is_any_autocast_enabled", _ISOLATION, _never)
set_grad_enabled: Callable[[bool], Any] = getattr(
    torch._C, "_set_grad_enabled", torch.set_grad_enabled
)
in_transform: Callable[[], bool] = _find("_C._are_functorch_transforms_active", _BYPASS, _never)
_FUNC = "findings inside torch.func"
NoTransforms = _find("_C._DisableFuncTorch", _FUNC, contextlib.nullcontext)
is_wrapped: Callable[[Any], bool] = _find(
    "_C._functorch.is_functorch_wrapped_tensor", _FUNC, lambda _: False
)
unwrap = functools.partial(_find("func.debug_unwrap", _FUNC, _never), recurse=False)
_transforms = _find("_C._functorch.get_interpreter_stack", _FUNC, list)
set_data: Callable[[Any, Any], None] = torch.Tensor.data.__set__  # type: ignore[attr-defined]
NO_CONTEXT = contextlib.nullcontext()
_in_jit_trace: Callable[[], bool] = getattr(torch._C, "_is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
_FX_TRACER = vars(_find("fx._symbolic_trace", _BYPASS, contextlib))
_in_fx_trace: Callable[[], Any] = (
    functools.partial(_FX_TRACER.get, "_is_fx_tracing_flag")
    if "_is_fx_tracing_flag" in _FX_TRACER
    else _find("fx._symbolic_trace._get_is_fx_tracing", _BYPASS, _never)  # from 2.14
)
is_functional: Callable[[Any], bool] = _find("_is_functional_tensor", _BYPASS, lambda _: True)
next_sequence_nr: Callable[[], int] = _find("_C._autograd._get_sequence_nr", _STACKS, int)
if _find("_C._functions.AccumulateGrad._sequence_nr", _STACKS) is None:
    next_sequence_nr = int
_SAVED = (
    "silent-write findings, the exact tensor of an inplace-conflict, "
    "and the saved values that explain a NaN or an error in backward"
)
_saved_tensor = _find("_C._autograd.SavedTensor", _SAVED)
READS_SAVED_BY_UNPACKING = not hasattr(_saved_tensor, "data")  # before 2.10
PUSH_SAVED_HOOKS = (
    _slot("_C._autograd._push_saved_tensors_default_hooks", _SAVED)
    if READS_SAVED_BY_UNPACKING
    else None
)
_module_call = _find("nn.Module._wrapped_call_impl", "the paths of modules")
MODULE_CALL = getattr(_module_call, "__code__", None)
OP_TYPES = tuple(
    found
    for name in ("OpOverload", "OpOverloadPacket")
    if (found := _find(f"_ops.{name}", "seeing the writes of custom ops"))
)

current_node: Callable[[], Any] = _find("_C._current_autograd_node", _STACKS, lambda: None)
REGISTER_HOOK = _slot("autograd.Function._register_hook", "cheap hooks on nodes")
RUN_BACKWARD = _slot("autograd._engine_run_backward", "all findings about backward passes")
# Where `Function.apply` is Python code, patching its base also covers a saved `f = F.apply`.
_APPLY_IS_PYTHON = isinstance(vars(torch.autograd.Function).get("apply"), classmethod)
FUNCTION_APPLY = _slot(
    f"autograd.function.{'_SingleLevelFunction' if _APPLY_IS_PYTHON else 'Function'}.apply",
    "lines of custom Functions",
)
MODULE_HOOKS = _slot("utils.hooks.BackwardHook.__init__", "naming a module's faulty hook")
SCRIPT_CALLS = [
    slot
    for name in ("ScriptFunction", "ScriptMethod")
    if (slot := _slot(f"_C.{name}.__call__", "lines of TorchScript calls"))
]
BUFFER_BROADCAST = torch.distributed.is_available() and _slot(
    "distributed._broadcast_coalesced", "naming DistributedDataParallel's broadcast as a writer"
)
_REPLAY = "forward stacks in the first run of a replay"
FORMAT_STACK = _slot("format_stack", _REPLAY, torch.fx.traceback)
set_anomaly_enabled: Callable[[bool, bool], None] = _find(
    "set_anomaly_enabled", _REPLAY, lambda *_: None
)
register_script_builtin = _find(
    "jit._builtins._register_builtin", "attention's fast path, whose results differ slightly"
)
foreach_norm: Callable[[list[torch.Tensor]], Any] = getattr(
    torch, "_foreach_norm", lambda tensors: [each.norm() for each in tensors]
)
RUN_THREAD = _slot("Thread._bootstrap_inner", "tracing the ops of other threads", threading)
SHOW_WARNING = _slot("_showwarnmsg", "filing an op's warning under your line", warnings)
CALL_MODULE = _slot("nn.Module._call_impl", "seeing the calls of modules")
# The end of this block is taken for the end of an optimizer's step.
STEP_BLOCK = _slot("autograd.profiler.record_function.__enter__", "all checks of optimizers' steps")
CLIP_BY_NORM = _slot("nn.utils.clip_grad._clip_grads_with_norm_", "seeing gradients being clipped")
_BATCHES = "seeing the batches of a DataLoader"
NEXT_BATCH = _slot("utils.data.dataloader._BaseDataLoaderIter.__next__", _BATCHES)
NEXT_INDICES = _slot("utils.data.dataloader._BaseDataLoaderIter._next_index", _BATCHES)
default_store: Callable[[], Any] | None = (
    _find("distributed.distributed_c10d._get_default_store", "rewinding all ranks together")
    if torch.distributed.is_available()
    else None
)
set_versions = _find(
    "_C._autograd._unsafe_set_version_counter", "undoing a write of a second run", lambda *_: None
)
_WRAPPERS = "running your own wrapper of a PyTorch function only once"
TensorBase = _find("_C.TensorBase", _WRAPPERS, object)
# Such a function as `max_pool2d` only chooses between two others, which hand over to a mode.
CHOOSING_FUNCTIONS = _find("_jit_internal.boolean_dispatched", _WRAPPERS, ())
_preserves_node_meta = _find("fx.traceback.has_preserved_node_meta", _REPLAY, _never)
mps_generator: Callable[[], torch.Generator] | None = _find(
    "mps._get_default_mps_generator", "restoring the random state of MPS"
)
_is_compiling = torch.compiler.is_compiling
_COMPILED = "counting a compiled call as one op"
WithTorchFunction = _find("_C._EnableTorchFunction", _COMPILED, contextlib.nullcontext)
_top_saved_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # from 2.8
_ignore_saved_hooks = _find("_C._autograd._saved_tensors_hooks_set_tracing", _COMPILED, bool)
GLOBAL_HOOKS = [
    (sys.modules[module], name)
    for module, name in [
        ("torch.optim.optimizer", "_global_optimizer_pre_hooks"),
        ("torch.nn.modules.module", "_global_module_registration_hooks"),
        ("torch.nn.modules.module", "_global_parameter_registration_hooks"),
        ("torch.nn.modules.module", "_global_buffer_registration_hooks"),
    ]
    if _find(name, _COMPILED, root=sys.modules[module]) is not None
]
# The compiler does not trace into these, so our patches of them can stay during a compiled call.
SLOTS_THAT_THE_COMPILER_IGNORES = {
    *(RUN_BACKWARD, FORMAT_STACK, SHOW_WARNING, (torch, "set_anomaly_enabled")),
    *((torch, "is_anomaly_enabled"), (torch, "is_anomaly_check_nan_enabled")),
}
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
_FSDP = "following the parameters that FSDP shards"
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
        _COMPILED,
    ),
    "torch._dynamo.compiled_autograd": (
        "",
        "compiled_autograd_enabled",
        "standing aside under compiled autograd",
    ),
    "torch.distributed.fsdp._fully_shard._fsdp_param": (
        "FSDPParam",
        "_module_info _setattr_on_modules _unsharded_param unsharded_accumulated_grad",
        _FSDP,
    ),
    "torch.distributed.fsdp._fully_shard._fsdp_param_group": (
        "FSDPParamGroup",
        "all_reduce_grads fsdp_params reduce_grads",
        _FSDP,
    ),
    "torch.distributed.fsdp._flat_param": ("FlatParamHandle", "_get_unflat_views _params", _FSDP),
    "torch.distributed.fsdp._runtime_utils": ("", "_post_backward_hook _sync_gradients", _FSDP),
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
    return _slot(f"{name}_impl" if hasattr(module, f"{name}_impl") else name, feature, module)


def compile_decision() -> Slot | None:
    """The function that each compiled call asks whether to compile. None runs it eagerly."""
    return _slot("eval_frame._callback_from_stance", _COMPILED, sys.modules[COMPILER])


def frame_evaluation() -> Slot | None:
    """The function with which each compiled call turns the compiler on, and off again."""
    return _slot("eval_frame._maybe_set_eval_frame", _COMPILED, sys.modules[COMPILER])


def never_compile(code: CodeType, nor_its_callees: bool = True) -> None:
    """Keep the compiler from a function, where a graph is broken."""
    names = ("set_code_exec_strategy", "FrameExecStrategy", "FrameAction")
    set_strategy, strategy, action = (
        _find(f"eval_frame.{name}", _COMPILED, root=sys.modules[COMPILER]) for name in names
    )
    if None not in (set_strategy, strategy, action):
        set_strategy(
            code, strategy(action.SKIP, action.SKIP if nor_its_callees else action.DEFAULT)
        )


def is_compiled_call(frame: FrameType) -> bool:
    """`torch.compiler.disable` asks `compile_decision` too."""
    return frame.f_code.co_qualname.startswith("_TorchDynamoContext.__call__.")


def is_compiler_off() -> bool:
    """With `TORCH_COMPILE_DISABLE=1`, a compiled call runs eagerly, and its ops can be traced."""
    return bool(sys.modules[COMPILER].config.disable)


def called_with(variables: dict[str, Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Return the function and its arguments, from the variables of a compiled call's frame."""
    return variables["fn"], variables["args"], variables["kwargs"]


def keeps_outcome(frame: FrameType) -> bool:
    """An older compiled call returns its result without putting it in a variable."""
    return "result" in frame.f_code.co_varnames


def replace_function(frame: FrameType, function: Callable[..., Any]) -> None:
    """Have a compiled call that is under way call `function` in place of its own."""
    set_variable(frame, "fn", function)


def outcome_of(variables: dict[str, Any]) -> tuple[bool, Any]:
    """Say whether a compiled call has returned, and with what."""
    return "result" in variables, variables.get("result")


def scheduled_optimizer(function: Any) -> Any:
    """A scheduler replaces its optimizer's `step`. Return the optimizer, for such a function."""
    names = function.__code__.co_freevars if type(function) is FunctionType else ()
    if "opt_ref" not in names:
        return None
    return function.__closure__[names.index("opt_ref")].cell_contents()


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


def fill_compiler_tables() -> None:
    """The compiler fills these at their first use, and keeps them."""
    feature = "compiling code that calls `from_numpy` or attention"
    for table in (
        "trace_rules.get_torch_obj_rule_map",
        "variables.torch.TorchInGraphFunctionVariable._get_handlers",
    ):
        _find(table, feature, _never, sys.modules[COMPILER])()


def needs_compiler(compiled_call: Any) -> bool:
    """As export and `torch.cond` do. `compiled_call` is the frame that asks `compile_decision`."""
    caller = compiled_call.f_back.f_globals.get("__name__", "") if compiled_call.f_back else ""
    is_export = getattr(compiled_call.f_locals.get("self"), "export", False)
    return bool(is_export) or caller.startswith(("torch._higher_order_ops", "torch.nn.attention"))


def excuse_from_compiling(compiled_call: Any) -> None:
    """With `fullgraph=True`, a call that has compiled no frame would raise."""
    if compiled_call.f_locals.get("fullgraph_count_enabled"):
        set_count = compiled_call.f_globals["set_fullgraph_compiled_frame_count"]
        set_count(-1)  # a count that is running cannot be set
        set_count(1)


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


FSDP = "torch.distributed.fsdp._fully_shard"
FLAT_FSDP = "torch.distributed.fsdp._runtime_utils"  # The first FSDP, with flat parameters.
COLLECTIVES = "torch.distributed._functional_collectives"


def fsdp_slot(module: str, path: str) -> tuple[Any, str] | None:
    return _slot(path, _FSDP, sys.modules[module])


def fsdp_parameter(owner: Any) -> tuple[Any, str, torch.Tensor]:
    """Return the module, the name and the shard of one of FSDP's parameters."""
    return owner._module_info.module, owner._module_info.param_name, owner.sharded_param


def is_fsdp_hook(hook: Any) -> bool:
    module = getattr(getattr(hook, "func", hook), "__module__", None)
    return isinstance(module, str) and module.startswith("torch.distributed.fsdp")


def was_gathered(owner: Any) -> bool:
    return getattr(owner, "_unsharded_param", None) is not None


def gathered_gradients(group: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pair each shard with this rank's whole gradient, and with its sum in a wider dtype."""
    return [
        (owner.sharded_param, gradient)
        for owner in filter(was_gathered, group.fsdp_params)
        for gradient in (owner.unsharded_accumulated_grad, owner._unsharded_param.grad)
        if gradient is not None
    ]


def reduces_gradients(group: Any) -> bool:
    has_replicas = getattr(group, "_is_hsdp", False)
    return bool(group.reduce_grads and (group.all_reduce_grads or not has_replicas))


def is_flat_parameter(tensor: torch.Tensor) -> bool:
    return getattr(tensor, "_is_flat_param", False)


def flat_gradients(handle: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pair a flat parameter with its whole gradient, and then each original with its part."""
    flat = handle.flat_param
    if flat.grad is None:
        return []
    originals = flat._params or ()  # It has them only with `use_orig_params`.
    parts = handle._get_unflat_views(flat.grad) if originals else ()
    return [
        (flat, flat.grad),
        *(x for x in zip(originals, parts, strict=True) if x[0].requires_grad),
    ]


def reduces_flat_gradients(state: Any) -> bool:
    return bool(state._sync_gradients)


def collective_slot() -> tuple[Any, str] | None:
    """Each functional collective hands its result to this function."""
    feature = "telling which rank made a NaN in a DTensor"
    return _slot("_maybe_wrap_tensor", feature, sys.modules[COLLECTIVES])


def is_functional_collective(op: Any) -> bool:
    return str(op).startswith("_c10d_functional") and "wait" not in str(op)


def is_in_flight(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "AsyncCollectiveTensor" and not tensor.completed  # type: ignore[attr-defined]


def wait_for_collective(result: torch.Tensor) -> None:
    """This starts no collective. Waiting twice for one does no harm."""
    with NoTorchFunction(), torch.no_grad():
        if type(result) is torch.Tensor:
            with NoTorchDispatch():
                torch.ops._c10d_functional.wait_tensor(result)


def inner_tensors(wrapper: Any) -> list[torch.Tensor]:
    """Return the tensors that a subclass says it is made of."""
    names = wrapper.__tensor_flatten__()[0] if hasattr(wrapper, "__tensor_flatten__") else ()
    return [inner for name in names if isinstance(inner := getattr(wrapper, name), torch.Tensor)]


def is_stand_in(kind: type) -> bool:
    """Fake and functional tensors serve tracers, and have no values to check."""
    return kind.__module__.startswith("torch._subclasses")


def count_collectives(group: Any) -> int | None:
    """Return how many collectives a process group has run, if its backend counts them."""
    try:
        return int(group._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):
        return None


def has_communication_hook(parallel: Any) -> bool:
    return bool(getattr(parallel, "_comm_hooks", True))
