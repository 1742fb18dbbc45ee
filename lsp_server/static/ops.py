"""What each op keeps for backward. A test checks this table against both engines.

A save that is left out only costs a marker. One that is wrong is a false alarm.
"""

import re
from dataclasses import dataclass

OUTPUT = -1


@dataclass(frozen=True)
class StaticOp:
    # Pairs of what is saved (an argument's index, or OUTPUT) and the argument whose gradient
    # needs it: nothing is saved for an argument that needs no gradient.
    saves: tuple[tuple[int, int], ...] = ()
    differentiable: tuple[int, ...] = (0,)
    is_view: bool = False


def _each(names: str, op: StaticOp) -> dict[str, StaticOp]:
    return dict.fromkeys(names.split(), op)


OPS = {
    **_each(
        "exp expm1 log_softmax reciprocal relu rsqrt sigmoid softmax sqrt tan tanh",
        StaticOp(saves=((OUTPUT, 0),)),
    ),
    **_each(
        "abs acos acosh asin asinh atan atanh clamp clamp_max clamp_min cos cosh erf gelu "
        "layer_norm lgamma log log10 log1p log2 logit logsigmoid normalize pow silu sin sinh "
        "softplus square var",
        StaticOp(saves=((0, 0),)),
    ),
    **_each("amax amin logsumexp norm prod std", StaticOp(saves=((0, 0), (OUTPUT, 0)))),
    **_each("bmm dot linear matmul mm mul mv", StaticOp(((0, 1), (1, 0)), differentiable=(0, 1))),
    "div": StaticOp(((1, 0), (0, 1)), differentiable=(0, 1)),
    "masked_fill": StaticOp(saves=((1, 0),)),
    "where": StaticOp(((0, 1), (0, 2)), differentiable=(1, 2)),
    **_each(
        "diagonal expand expand_as movedim narrow permute select squeeze t transpose unflatten "
        "unsqueeze view view_as",
        StaticOp(is_view=True),
    ),
    # The rest only pass the gradient on. Whether `reshape` or `to` copies depends on the data.
    **_each("add copy lerp maximum minimum sub", StaticOp(differentiable=(0, 1))),
    "einsum": StaticOp(differentiable=(1, 2, 3)),
    **_each(
        "adaptive_avg_pool2d avg_pool2d batch_norm bfloat16 binary_cross_entropy "
        "binary_cross_entropy_with_logits cat clip clone concat contiguous conv1d conv2d "
        "cosine_similarity cpu cross_entropy cuda cumsum double dropout dropout1d dropout2d "
        "dropout3d elu fill flatten flip float gather group_norm half hardsigmoid hardswish "
        "hardtanh huber_loss index_add index_select interpolate kl_div l1_loss leaky_relu max "
        "max_pool2d mean min mish mse_loss neg nll_loss pad relu6 repeat repeat_interleave "
        "reshape roll scaled_dot_product_attention scatter scatter_add selu smooth_l1_loss "
        "stack sum to tril triu type_as zero addcdiv addcmul avg_pool1d broadcast_to cdist "
        "conv3d conv_transpose2d cumprod diag index_fill masked_scatter masked_select "
        "max_pool1d nan_to_num outer pixel_shuffle tile trace unfold",
        StaticOp(),
    ),
}

# A layer's class -> its op. One with weights saves its input for their gradient.
PLAIN_LAYERS = {
    name: op
    for op, names in {
        "relu": "ReLU",
        "sigmoid": "Sigmoid",
        "tanh": "Tanh",
        "softmax": "Softmax",
        "log_softmax": "LogSoftmax",
        "gelu": "GELU",
        "silu": "SiLU",
        "softplus": "Softplus",
        "dropout": "Dropout Dropout1d Dropout2d Dropout3d",
        "elu": "ELU",
        "selu": "SELU",
        "leaky_relu": "LeakyReLU",
        "relu6": "ReLU6",
        "hardtanh": "Hardtanh",
        "hardswish": "Hardswish",
        "hardsigmoid": "Hardsigmoid",
        "mish": "Mish",
        "mse_loss": "MSELoss",
        "l1_loss": "L1Loss",
        "nll_loss": "NLLLoss",
        "cross_entropy": "CrossEntropyLoss",
        "binary_cross_entropy": "BCELoss",
        "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    }.items()
    for name in names.split()
}
WEIGHTED_LAYERS = {"Linear", "Conv1d", "Conv2d", "BatchNorm1d", "BatchNorm2d", "LayerNorm"}

FACTORIES = {
    *("arange", "empty", "eye", "full", "linspace", "ones", "rand", "randint", "randn", "tensor"),
    "zeros",
}
SPLITS = {"chunk", "split", "unbind"}
WITH_INDICES = {"max", "min", "sort", "topk"}
VIEW_ATTRIBUTES = {"T", "mT"}
MAY_SHARE_MEMORY = {
    *(name for name, op in OPS.items() if op.is_view),
    *SPLITS,
    *VIEW_ATTRIBUTES,
    *("as_tensor", "contiguous", "cpu", "cuda", "data", "detach", "double", "flatten", "float"),
    *("from_numpy", "half", "numpy", "reshape", "to", "type_as", "H", "adjoint", "as_strided"),
    *("bfloat16", "broadcast_to", "conj", "dsplit", "hsplit", "imag", "mH", "moveaxis", "ravel"),
    *("real", "reshape_as", "swapaxes", "swapdims", "tensor_split", "type", "unfold", "vsplit"),
    *("view_as_complex", "view_as_real"),
}
NO_GRAD = re.compile(r"no_grad|inference_mode|set_grad_enabled")
