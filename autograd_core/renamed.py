"""Keeps the earlier places of ops importable: a saved model names the module of each op in it."""

import sys

from autograd_core.nn.functional import layers
from autograd_core.ops import (
    complex_numbers,
    composite,
    elementwise,
    optimizer_kernels,
    padding,
    slicing,
    statistics,
)

sys.modules["autograd_core.ops.derived"] = composite
sys.modules["autograd_core.ops.parts"] = slicing
sys.modules["autograd_core.ops.shortcuts"] = optimizer_kernels
sys.modules["autograd_core.ops.spread"] = statistics

vars(elementwise).update(angle=complex_numbers.angle, conj=complex_numbers.conj)
vars(layers).update(constant_pad_nd=padding.constant_pad_nd)
