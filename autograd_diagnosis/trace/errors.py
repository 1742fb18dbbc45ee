"""Classifies an engine's errors, so that no check reads their sentences.

Both engines use PyTorch's wording. An adapter with other errors overrides `Adapter.classify`.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from autograd_diagnosis.model.errors import error_text, is_from_signal_handler, traceback_entries

MAX_QUOTED = 160
NAN_PHRASE = "returned nan values in its"


class Problem(Enum):
    """What an error is about."""

    OTHER = auto()
    # These say nothing about the graph.
    INTERRUPTION = auto()
    DEVICE = auto()
    OUT_OF_MEMORY = auto()
    # A backward pass refuses, or one of its nodes does.
    OVERWRITTEN = auto()
    FREED = auto()
    NO_GRAPH = auto()
    UNUSED_INPUT = auto()
    UNTRACKED_INPUT = auto()
    NAN_IN_ANOMALY_MODE = auto()
    WRONG_DTYPE = auto()
    NO_DERIVATIVE = auto()
    NO_KERNEL = auto()
    RECOMPUTATION = auto()
    REENTRANT_CHECKPOINT = auto()
    EVAL_MODE_RNN = auto()
    NOT_A_SCALAR = auto()
    GIVEN_GRADIENT_SHAPE = auto()
    # A custom backward or a hook is at fault.
    HOOK_RESULT = auto()
    GRADIENT_COUNT = auto()
    GRADIENT_SHAPE = auto()
    GRADIENT_TYPE = auto()
    ARGUMENT_COUNT = auto()
    ONCE_DIFFERENTIABLE = auto()
    NO_BACKWARD = auto()
    USED_TUPLE = auto()
    USED_NONE = auto()
    # A forward op refuses.
    WRITE_TO_LEAF = auto()
    WRITE_TO_VIEW = auto()
    WRITE_TO_BASE = auto()
    WRITE_BY_OUT = auto()
    INFERENCE_TENSOR = auto()
    NEEDS_GRADIENT = auto()
    # Other parts of the engine refuse.
    NOT_A_LEAF = auto()
    UNFINISHED_REDUCTION = auto()
    READY_TWICE = auto()
    GRADCHECK = auto()


# The first pattern that is found decides. Named groups become the error's details.
_PATTERNS = {
    Problem.OUT_OF_MEMORY: r"(?i)out of memory|can't allocate memory|unable to allocate|bad_alloc",
    Problem.DEVICE: r"^(CUDA|HIP|MPS|XPU) error|device-side assert",
    Problem.OVERWRITTEN: (
        r"modified by an inplace operation: \[\S+ (?P<shape>\[[\d, ]*\])?.*?"
        r"is at version (?P<now>\d+); expected version (?P<expected>\d+)"
    ),
    Problem.UNFINISHED_REDUCTION: r"Expected to have finished reduction",
    Problem.READY_TWICE: r"Expected to mark a variable ready only once",
    Problem.FREED: r"backward through the graph a second time",
    Problem.NO_GRAPH: r"does not require grad and does not have a grad_fn",
    Problem.UNUSED_INPUT: r"appears to not have been used in the graph",
    Problem.UNTRACKED_INPUT: r"One of the differentiated Tensors does not require grad",
    Problem.NOT_A_SCALAR: r"implicitly created only for scalar outputs",
    Problem.GIVEN_GRADIENT_SHAPE: r"^Mismatch in shape: grad_output",
    Problem.NAN_IN_ANOMALY_MODE: NAN_PHRASE,
    Problem.WRITE_TO_LEAF: r"leaf Variable that requires grad is being used in an in-place",
    Problem.WRITE_TO_BASE: r"its base or another view of its base has been modified",
    Problem.WRITE_TO_VIEW: r"(is a view|A view was created).* and is being modified inplace",
    Problem.WRITE_BY_OUT: r"with out=\.\.\. arguments don't support automatic differentiation",
    Problem.INFERENCE_TENSOR: r"[Ii]nference tensors? (cannot|outside|do not track)",
    Problem.NEEDS_GRADIENT: r"cannot register a hook on a tensor that|can't retain_grad on",
    Problem.NOT_A_LEAF: r"can't optimize a non-leaf Tensor",
    Problem.RECOMPUTATION: (
        r"Recomputed values for the following|A different number of tensors was saved"
        r"|trying to save more tensors during"
    ),
    Problem.REENTRANT_CHECKPOINT: r"checkpoint is incompatible with \.grad|none of output has",
    Problem.EVAL_MODE_RNN: r"RNN backward can only be called in training mode",
    Problem.WRONG_DTYPE: r"Found dtype \w+ but expected|expected scalar type|have the same dtype",
    Problem.GRADIENT_COUNT: r"^(?!hook).*incorrect number of gradients(.*got (?P<count>\d+))?",
    Problem.HOOK_RESULT: r"(?i)hook|None gradient",
    Problem.GRADIENT_SHAPE: r"returned an invalid gradient",
    Problem.GRADIENT_TYPE: r"expected Variable|returned a gradient different than None",
    Problem.ARGUMENT_COUNT: r"positional argument",
    Problem.ONCE_DIFFERENTIABLE: r"once_differentiable",
    Problem.NO_BACKWARD: r"must implement",
    Problem.NO_KERNEL: r"not implemented for '(?P<dtype>\w+)'",
    Problem.NO_DERIVATIVE: r"(?i)not implemented",
    Problem.USED_TUPLE: r"'tuple'",
    Problem.USED_NONE: r"'NoneType'",
}
# The variables of the raising function that hold what an error is about, in either engine.
_VARIABLES = {
    Problem.NOT_A_LEAF: ["param"],
    Problem.NOT_A_SCALAR: ["out", "root"],
    Problem.GIVEN_GRADIENT_SHAPE: ["out", "root", "grad", "given"],
}
_BY_TYPE = {
    "MemoryError": Problem.OUT_OF_MEMORY,
    "OutOfMemoryError": Problem.OUT_OF_MEMORY,
    "AcceleratorError": Problem.DEVICE,
    "TimeoutError": Problem.INTERRUPTION,
    "GradcheckError": Problem.GRADCHECK,
}


@dataclass
class EngineError:
    """An exception, with what the adapter makes of it."""

    exception: BaseException
    problem: Problem
    details: dict[str, str] = field(default_factory=dict)
    tensors: list[Any] = field(default_factory=list)  # Those that it is about, where known.

    @property
    def summary(self) -> str:
        """The exception's type and the start of its message, to quote."""
        text = error_text(self.exception).strip().partition("\n")[0]
        return f"{type(self.exception).__name__}: {text[:MAX_QUOTED]}".removesuffix(": ")


def classify(exception: BaseException) -> EngineError:
    if is_from_signal_handler(exception):
        return EngineError(exception, Problem.INTERRUPTION)
    for kind in type(exception).__mro__:
        if kind.__name__ in _BY_TYPE:
            return EngineError(exception, _BY_TYPE[kind.__name__])
    text = error_text(exception)
    for problem, pattern in _PATTERNS.items():
        if found := re.search(pattern, text):
            tensors = _local_values(exception, _VARIABLES[problem]) if problem in _VARIABLES else []
            return EngineError(exception, problem, found.groupdict(""), tensors)
    return EngineError(exception, Problem.OTHER)


def _local_values(exception: BaseException, names: list[str]) -> list[Any]:
    """Return those of the locals `names` that the frame which raised has."""
    entries = traceback_entries(exception.__traceback__)
    variables = entries[-1].tb_frame.f_locals if entries else {}
    return [variables[name] for name in names if name in variables]
