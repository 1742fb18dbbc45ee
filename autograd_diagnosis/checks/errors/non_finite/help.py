"""The help line of a NaN finding, by op and by the values that it was given."""

import math

from autograd_diagnosis.checks.errors.non_finite.taint import Origin, Source, Taint
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.ops import op_named

_DOMAIN = "keep the input inside the op's domain: `x.clamp(-1 + 1e-6, 1 - 1e-6)`"
_LOG = "keep the input above zero: `x.clamp_min(1e-12)`, or work with logarithms from the start"
_DIVISOR = "keep the divisor away from zero: `d.clamp_min(eps)`, or `d + eps`"
_SPREAD = "it needs two or more elements: check the size, or pass `correction=0`"
_FORWARD = {
    **dict.fromkeys(["log", "log2", "log10", "log1p", "xlogy", "logit"], _LOG),
    **dict.fromkeys(["acos", "asin", "atanh", "arccos", "arcsin", "arctanh", "erfinv"], _DOMAIN),
    **dict.fromkeys(["div", "true_divide", "divide", "reciprocal", "rsqrt", "addcdiv"], _DIVISOR),
    **dict.fromkeys(["std", "var", "var_mean", "std_mean"], _SPREAD),
    "exp": "subtract the maximum first, or use `logsumexp`, `softmax` or `softplus`, which do",
    "sqrt": "keep the input above zero, where its slope is finite too: `x.clamp_min(1e-12)`",
    "pow": "a negative base has no fractional power, and a large one overflows: clamp the base",
    "kl_div": "the input must be log-probabilities, and the target probabilities",
    "normalize": "pass a larger `eps`, or keep vectors of zeros away from it",
    "cross_entropy": "no target may point at a masked logit, and the weights must not all be zero",
}
_ZERO = "its slope at zero is infinite: add a small number inside, as in `(x + 1e-12).sqrt()`"
_GAPS = "its gradient divides by the gaps between the values: add a little noise to the matrix"
_BACKWARD = {
    **dict.fromkeys(["sqrt", "rsqrt", "norm", "vector_norm", "std", "hypot", "cdist"], _ZERO),
    **dict.fromkeys(["acos", "asin", "atanh", "arccos", "arcsin"], _DOMAIN),
    **dict.fromkeys(["log", "log2", "log10", "xlogy"], _LOG),
    **dict.fromkeys(["div", "true_divide", "reciprocal"], _DIVISOR),
    **dict.fromkeys(["svd", "eigh", "eig"], _GAPS),
    "pow": "a power below one has an infinite slope at zero: `(x + eps) ** p`",
    "atan2": "it has no slope at the origin: move one argument off zero by a small number",
}


_NO_LABELS = (
    "every label of this batch is `ignore_index`, so the loss is a mean over nothing: "
    "skip such batches, or keep a label in each, for example by truncating less"
)
_HALF_ZERO = (
    "in float16, an `eps` below 6e-8 and the square of a small number round to zero: "
    "compute this in float32, with `.float()` on its input"
)


def help_for(taint: Taint, collector: Collector) -> str:
    """Return "" where the evidence does not pick a fix."""
    origin = taint.origin
    if origin.is_runaway and collector.backward_count > 1:
        return "the inputs were already huge: find out why, in the data or in the weights"
    match origin.source:
        case Source.UNSEEN if collector.settings.from_backward > 1:
            return "it may have arisen before tracing began: trace from an earlier step"
        case Source.UNSEEN:
            return "find where this op's input is loaded or made, and test it with `isfinite()`"
        case Source.NUMBER:
            return "find where that number is computed, and check for cases such as an empty mean"
        case Source.DATA:
            return (
                "clean the data before any op uses it: drop or fill missing values, and guard any "
                "division that prepares it"
            )
        case Source.UNINITIALISED:
            return "fill every element before it is read; start a weight from `torch.randn`"
        case Source.LITERAL:
            return "leave the masked entries out of the result, or mask with a large finite number"
        case Source.BACKWARD:
            return _for_gradient(taint)
    if origin.site.op == "step":
        if origin.dtype == "float16":
            return (
                "`eps` and small squares round to zero in float16: keep the parameters in float32"
            )
        return "lower the learning rate, or clip the gradients"
    if taint.fed_by and "softmax" in origin.site.op:
        return "a whole row is masked: keep one entry of each row, or mask with a finite number"
    if taint.fed_by:
        return (
            "the mask's inf is combined with a zero or another inf: mask after this op, "
            "or mask with a large finite number"
        )
    return _for_op(origin)


def _for_op(origin: Origin) -> str:
    op, inputs = op_named(origin.site.op).plain, origin.inputs
    if _has_no_labels(origin, op):
        return _NO_LABELS
    if op == "mul" and 0 in inputs and any(map(math.isinf, inputs)):
        return "zero times inf is NaN: build the mask with `masked_fill` or `where`"
    if op == "log" and origin.after.startswith("Softmax"):
        return "use `log_softmax` instead of `softmax().log()`"
    if op == "log" and origin.after.startswith("Sigmoid"):
        return "use `logsigmoid`, or `binary_cross_entropy_with_logits`"
    if any(word.startswith("empty") for word in origin.words):
        return "the input is empty: skip that case, or divide a `sum()` by `max(count, 1)`"
    if origin.dtype == "float16" and (0 in inputs or (origin.is_nan and not inputs)):
        usual = _FORWARD.get(op) if op != "normalize" else ""
        return f"{_HALF_ZERO}, and {usual}" if usual else _HALF_ZERO
    if origin.dtype == "float16" and not origin.is_nan:
        return "the value is beyond float16's range of 65504: compute this in float32"
    if op == "pow" and inputs[:1] == (0,):
        return "a negative power of zero is infinite: `x.clamp_min(eps)` first"
    if op.endswith(".apply"):
        return "its forward made this from the inputs shown: check them, or fix its kernel"
    if op not in _FORWARD and not origin.is_nan:
        return "the result is beyond its dtype's range: scale or clamp the inputs shown"
    return _FORWARD.get(op, "")


def _has_no_labels(origin: Origin, op: str) -> bool:
    """A library may sum the loss, and divide it by the count of labels itself."""
    if op in ("cross_entropy", "nll_loss"):
        return any(word.startswith("int") and " all -" in word for word in origin.words)
    return op == "div" and origin.inputs == (0, 0) and origin.after.startswith("NllLoss")


def _for_gradient(taint: Taint) -> str:
    origin = taint.origin
    op = op_named(origin.site.op).plain
    if _is_masked_too_late(taint):
        feeder = next((each for each in taint.fed_by if each.source is Source.COMPUTED), None)
        remedy = (feeder and _for_op(feeder)) or _BACKWARD.get(op) or "clamp it"
        return (
            "a later `where`, mask or `nan_to_num` sends a zero gradient, which does not cancel an "
            f"infinite slope: mask the input of this op, and its output with that mask, or {remedy}"
        )
    if origin.dtype == "float16" and op in _BACKWARD:
        return f"{_HALF_ZERO}, and {_BACKWARD[op]}"
    if origin.dtype == "float16":
        return "the gradient is beyond float16's range: scale the loss down, or compute in float32"
    if origin.site.op.endswith(".apply"):
        return "the forward is finite but the custom backward is not: give it a stable formula"
    return _BACKWARD.get(op, "the op has no finite slope here: clamp its input, or clip upstream")


def _is_masked_too_late(taint: Taint) -> bool:
    origin = taint.origin
    if origin.inputs:
        return origin.inputs[0] == 0 and origin.is_nan
    return bool(taint.fed_by) and not origin.site.op.endswith(".apply")
