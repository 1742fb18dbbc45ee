"""How far rounding alone may move a tensor, given how far its operands have moved.

An *error* here is the expected norm of the difference between the two runs' tensors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from autograd_diagnosis.compare import fingerprint
from autograd_diagnosis.compare.fingerprint import Fingerprint

MARGIN = 6  # Two tensors are the same while they are within this many expected errors.

# The relative error of one op. For the wide dtypes, that is mostly the error of long sums.
_UNITS = {
    **dict.fromkeys(["float64", "complex128"], 1e-13),
    **dict.fromkeys(["float32", "complex64"], 5e-7),
    **dict.fromkeys(["float16", "complex32"], 3e-4),
    "bfloat16": 2.3e-3,
}
_FLOAT8_UNIT = 0.04
_FLOAT16_SPACING = 6e-8  # Of the numbers near zero, where gradients often are.

_SUMS = {"add", "sub", "subtract", "rsub", "cat", "concat", "stack", "where", "masked_fill"}
_PRODUCTS = {"matmul", "mm", "bmm", "mv", "dot", "linear", "einsum"}
_NORMS = {"layer_norm", "batch_norm", "group_norm", "instance_norm"}
_LOGARITHMS = {"log", "log2", "log10", "log_softmax", "logsumexp"}
_EXPONENTIALS = {"exp", "exp2", "expm1", "softmax", "softmin", "sin", "cos", "sigmoid", "tanh"}
# A tiny change to an operand of these can send a gradient another way, or switch it off.
_KINKS = """
    abs amax amin clamp clamp_max clamp_min clip hardsigmoid hardswish hardtanh l1_loss leaky_relu
    max maximum median min minimum prelu relu relu6 sort threshold topk
"""
_STEPS = {"ceil", "floor", "floor_divide", "fmod", "remainder", "round", "sgn", "sign", "trunc"}
_KINKED = set(_KINKS.split())


class Measured(NamedTuple):
    """A tensor with its error."""

    fingerprint: Fingerprint
    error: float
    is_bias: bool = False  # It is a vector, and its op has a larger operand.

    @property
    def norm(self) -> float:
        return fingerprint.norm(self.fingerprint)

    @property
    def rms(self) -> float:
        return fingerprint.rms(self.fingerprint)

    @property
    def size(self) -> float:
        return float(self.fingerprint[fingerprint.COUNT]) or 1.0

    @property
    def relative(self) -> float:
        return min(self.error / (self.norm or math.inf), 1.0)


def unit_of(dtype: str) -> float:
    """Return the relative error of one op in a dtype. It is 0 for integers."""
    return _FLOAT8_UNIT if dtype.startswith("float8") else _UNITS.get(dtype, 0.0)


def is_coarse(unit: float) -> bool:
    """Say whether a unit is that of a dtype with 16 bits or fewer."""
    return unit > _UNITS["float32"]


def underflow(unit: float, count: float) -> float:
    """Return the error that tiny values have in float16, whatever their size."""
    return _FLOAT16_SPACING * math.sqrt(count) / 3 if unit == _UNITS["float16"] else 0.0


def plain_name(op: str) -> str:
    return op.removeprefix("_foreach_").removeprefix("linalg.").strip("_")


def is_compiled(op: str) -> bool:
    return op.startswith("compiled ")


def has_kink(op: str) -> bool:
    return plain_name(op) in _KINKED or "max_pool" in op


def has_jumps(op: str, dtype: str) -> bool:
    """Say whether a tiny change to an operand can change an op's result by any amount."""
    return not unit_of(dtype) or plain_name(op) in _STEPS


def forward_error(op: str, result: Fingerprint, operands: Sequence[Measured], unit: float) -> float:
    """Return the error of an op's result."""
    size, name = fingerprint.norm(result), plain_name(op)
    own = unit * size * (8 if is_compiled(op) else 1)  # That stands for many ops.
    if not operands:
        return own
    count, first = float(result[fingerprint.COUNT]) or 1.0, operands[0]
    spread = [each.error * math.sqrt(max(count / each.size, 1)) for each in operands]
    if name in _SUMS:
        is_join = name in ("cat", "concat", "stack")
        return math.hypot(own, max([each.error for each in operands] if is_join else spread))
    relative = max((each.relative for each in operands if not each.is_bias), default=0.0)
    passed_on = [relative * size, *(x for x, y in zip(spread, operands, strict=True) if y.is_bias)]
    # The rest are results that can be far smaller than the numbers from which they come.
    if name in ("sum", "cumsum"):
        passed_on.append(first.error)
    elif name == "mean":
        passed_on.append(first.error * count / first.size)
    elif name in _PRODUCTS and len(operands) > 1:
        terms = math.sqrt(first.size * operands[1].size / count)
        passed_on.append(relative * first.norm * operands[1].norm / math.sqrt(max(terms, 1)))
    elif name in _LOGARITHMS:
        passed_on.append(relative * math.sqrt(count))
    elif _is_loss(name):
        passed_on.append(relative * first.rms * min(math.sqrt(size), 1.0))
    else:
        passed_on.append(_amplified(name, relative, first, unit) * size)
    return math.hypot(own, max(passed_on))


def slope_error(op: str, result: Measured, operands: Sequence[Measured], unit: float) -> float:
    """Return the relative error of an op's derivative, which is computed from its operands."""
    name = plain_name(op)
    if name in _SUMS or name in ("sum", "mean") or not operands:
        return 0.0
    first = operands[0]
    relative = max((each.relative for each in operands if not each.is_bias), default=0.0)
    if has_kink(op):
        # The share of elements that change sides is about their relative error.
        one_element = 0.5 / math.sqrt(first.size) if first.size * relative > 1e-3 else 0.0
        return max(math.sqrt(relative) / 2, one_element)
    if name in ("mse_loss", "smooth_l1_loss", "huber_loss") and result.norm:
        return min(relative * max(first.rms / math.sqrt(result.rms), 1.0), 1.0)
    return _amplified("exp" if _is_loss(name) else name, relative, first, unit)


def gain(result: Fingerprint, operand: Fingerprint, others: Sequence[Fingerprint]) -> float:
    """Estimate how much larger an operand's gradient is than the result's, if nothing cancels."""
    limit = max([1.0, *map(fingerprint.rms, others)])
    if not fingerprint.norm(operand):
        return limit
    by_norm = fingerprint.norm(result) / fingerprint.norm(operand)
    return min(by_norm, fingerprint.rms(result) / fingerprint.rms(operand), limit)


def _amplified(name: str, relative: float, operand: Measured, unit: float) -> float:
    factor = 1.0
    if name in _EXPONENTIALS:
        factor = operand.rms
    elif name in _NORMS:
        mean = operand.fingerprint[fingerprint.SUM] / operand.size
        factor = operand.rms / math.sqrt(max(operand.rms**2 - mean**2, 1e-12))
    # The factor is a worst case, and must not multiply up over the layers.
    return max(relative, min(relative * factor, 0.02, 100 * unit))


def _is_loss(name: str) -> bool:
    return name.endswith(("loss", "entropy", "logits", "kl_div"))
