"""The private names of `torch.compile` that the adapter uses. See `private.py`."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from autograd_diagnosis.source.sites import set_variable
from pytest_autograd.engines.pytorch.private import (
    COMPILED_CALLS,
    COMPILER,
    FORMAT_STACK,
    RUN_BACKWARD,
    SHOW_WARNING,
    Slot,
    find,
    slot_at,
)

GLOBAL_HOOKS = [
    (sys.modules[module], name)
    for module, name in [
        ("torch.optim.optimizer", "_global_optimizer_pre_hooks"),
        ("torch.nn.modules.module", "_global_module_registration_hooks"),
        ("torch.nn.modules.module", "_global_parameter_registration_hooks"),
        ("torch.nn.modules.module", "_global_buffer_registration_hooks"),
    ]
    if find(name, COMPILED_CALLS, root=sys.modules[module]) is not None
]
# The compiler does not trace into these, so our patches of them can stay during a compiled call.
SLOTS_THAT_THE_COMPILER_IGNORES = {
    *(RUN_BACKWARD, FORMAT_STACK, SHOW_WARNING, (torch, "set_anomaly_enabled")),
    *((torch, "is_anomaly_enabled"), (torch, "is_anomaly_check_nan_enabled")),
}


def compile_decision() -> Slot | None:
    """The function that each compiled call asks whether to compile. None runs it eagerly."""
    return slot_at("eval_frame._callback_from_stance", COMPILED_CALLS, sys.modules[COMPILER])


def frame_evaluation() -> Slot | None:
    """The function with which each compiled call turns the compiler on, and off again."""
    return slot_at("eval_frame._maybe_set_eval_frame", COMPILED_CALLS, sys.modules[COMPILER])


def never_compile(code: CodeType, skip_callees: bool = True) -> None:
    """Have the compiler skip a function that it meets after a graph break."""
    names = ("set_code_exec_strategy", "FrameExecStrategy", "FrameAction")
    set_strategy, strategy, action = (
        find(f"eval_frame.{name}", COMPILED_CALLS, root=sys.modules[COMPILER]) for name in names
    )
    if None not in (set_strategy, strategy, action):
        set_strategy(code, strategy(action.SKIP, action.SKIP if skip_callees else action.DEFAULT))


def is_compiled_call(frame: FrameType) -> bool:
    """Tell a compiled call from `torch.compiler.disable`, which also asks `compile_decision`."""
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


def fill_compiler_tables() -> None:
    """The compiler fills these at their first use, and keeps them."""
    feature = "compiling code that calls `from_numpy` or attention"
    for table in (
        "trace_rules.get_torch_obj_rule_map",
        "variables.torch.TorchInGraphFunctionVariable._get_handlers",
    ):
        find(table, feature, lambda: None, sys.modules[COMPILER])()


def needs_compiler(compiled_call: Any) -> bool:
    """Say whether a compiled call's frame cannot run eagerly, as for export and `torch.cond`."""
    caller = compiled_call.f_back.f_globals.get("__name__", "") if compiled_call.f_back else ""
    is_export = getattr(compiled_call.f_locals.get("self"), "export", False)
    return bool(is_export) or caller.startswith(("torch._higher_order_ops", "torch.nn.attention"))


def excuse_from_compiling(compiled_call: Any) -> None:
    """With `fullgraph=True`, a call that has compiled no frame would raise."""
    if compiled_call.f_locals.get("fullgraph_count_enabled"):
        set_count = compiled_call.f_globals["set_fullgraph_compiled_frame_count"]
        set_count(-1)  # a count that is running cannot be set
        set_count(1)
