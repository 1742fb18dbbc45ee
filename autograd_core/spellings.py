"""Other names of ops at the top level, and the in-place ops that PyTorch also has as functions."""

from __future__ import annotations

from autograd_core._tensor import Tensor
from autograd_core.nn import functional as F
from autograd_core.nn.functional.resampling import grid_sampler
from autograd_core.ops.calculus import trapezoid
from autograd_core.ops.composite import vstack
from autograd_core.ops.joining import cat

__all__ = [
    "abs_", "absolute", "acos_", "acosh_", "adaptive_avg_pool1d", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "asin_", "asinh_", "atan_", "atanh_", "avg_pool1d",
    "bilinear", "ceil_", "celu", "channel_shuffle", "clamp_", "clamp_max_", "clamp_min_", "clip",
    "clip_", "concat", "concatenate", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "cos_", "cosh_", "cosine_similarity", "det", "detach_",
    "divide", "erf_", "erfc_", "exp_", "expm1_", "fill_", "fix", "floor_", "ger", "greater",
    "greater_equal", "grid_sampler", "grid_sampler_2d", "grid_sampler_3d", "group_norm",
    "hardshrink", "index_put_", "inverse", "is_complex", "is_floating_point", "is_inference",
    "layer_norm", "less", "less_equal", "log1p_", "log2_", "log10_", "log_", "logit_", "max_pool1d",
    "max_pool2d", "max_pool3d", "moveaxis", "multiply", "nan_to_num_", "neg_", "negative",
    "not_equal", "numel", "pairwise_distance", "pdist", "pixel_shuffle", "pixel_unshuffle", "prelu",
    "reciprocal_", "relu_", "rms_norm", "round_", "row_stack", "rsqrt_", "selu", "sigmoid_", "sin_",
    "sinh_", "slogdet", "sqrt_", "square_", "subtract", "swapaxes", "swapdims", "tan_", "tanh_",
    "trapz", "true_divide", "trunc_", "xlogy_", "zero_",
]  # fmt: skip

absolute, negative = Tensor.abs, Tensor.neg
arccos, arcsin, arctan, arctan2 = Tensor.acos, Tensor.asin, Tensor.atan, Tensor.atan2
subtract, multiply, divide, true_divide = Tensor.sub, Tensor.mul, Tensor.div, Tensor.div
clip, moveaxis, swapaxes = Tensor.clamp, Tensor.movedim, Tensor.transpose
det, inverse, slogdet = Tensor.det, Tensor.inverse, Tensor.slogdet
concat = concatenate = cat
is_complex, is_inference = Tensor.is_complex, Tensor.is_inference
is_floating_point, numel = Tensor.is_floating_point, Tensor.numel

abs_, acos_, acosh_ = Tensor.abs_, Tensor.acos_, Tensor.acosh_
asin_, asinh_, atan_ = Tensor.asin_, Tensor.asinh_, Tensor.atan_
atanh_, ceil_, clamp_ = Tensor.atanh_, Tensor.ceil_, Tensor.clamp_
clamp_max_, clamp_min_, clip_ = Tensor.clamp_max_, Tensor.clamp_min_, Tensor.clip_
cos_, cosh_, detach_ = Tensor.cos_, Tensor.cosh_, Tensor.detach_
erf_, erfc_, exp_ = Tensor.erf_, Tensor.erfc_, Tensor.exp_
expm1_, fill_, floor_ = Tensor.expm1_, Tensor.fill_, Tensor.floor_
index_put_, log10_, log1p_ = Tensor.index_put_, Tensor.log10_, Tensor.log1p_
log2_, log_, logit_ = Tensor.log2_, Tensor.log_, Tensor.logit_
nan_to_num_, neg_, reciprocal_ = Tensor.nan_to_num_, Tensor.neg_, Tensor.reciprocal_
relu_, round_, rsqrt_ = Tensor.relu_, Tensor.round_, Tensor.rsqrt_
sigmoid_, sin_, sinh_ = Tensor.sigmoid_, Tensor.sin_, Tensor.sinh_
sqrt_, square_, tan_ = Tensor.sqrt_, Tensor.square_, Tensor.tan_
tanh_, trunc_, xlogy_ = Tensor.tanh_, Tensor.trunc_, Tensor.xlogy_
zero_ = Tensor.zero_

arccosh, arcsinh, arctanh, fix = Tensor.acosh, Tensor.asinh, Tensor.atanh, Tensor.trunc
greater, greater_equal, not_equal = Tensor.gt, Tensor.ge, Tensor.ne
less, less_equal = Tensor.lt, Tensor.le
ger, row_stack, swapdims, trapz = Tensor.outer, vstack, Tensor.transpose, trapezoid

# The functions of `nn.functional` that the top level has with the same arguments.
conv1d, conv2d, conv3d = F.conv1d, F.conv2d, F.conv3d
conv_transpose1d, conv_transpose2d = F.conv_transpose1d, F.conv_transpose2d
conv_transpose3d, avg_pool1d = F.conv_transpose3d, F.avg_pool1d
adaptive_avg_pool1d, max_pool1d = F.adaptive_avg_pool1d, F.max_pool1d
max_pool2d, max_pool3d = F.max_pool2d, F.max_pool3d
bilinear, celu, selu, prelu = F.bilinear, F.celu, F.selu, F.prelu
hardshrink, channel_shuffle = F.hardshrink, F.channel_shuffle
cosine_similarity, pairwise_distance = F.cosine_similarity, F.pairwise_distance
pdist, pixel_shuffle, pixel_unshuffle = F.pdist, F.pixel_shuffle, F.pixel_unshuffle
layer_norm, group_norm, rms_norm = F.layer_norm, F.group_norm, F.rms_norm
grid_sampler_2d = grid_sampler_3d = grid_sampler
