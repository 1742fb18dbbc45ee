"""Compares the engine with PyTorch on PyTorch's own OpInfo samples: values and gradients.

    python -m tests.autograd_core.opinfo complex128 [OP ...]

It prints a JSON object with each op's number of samples, and of those that agree. Importing
OpInfo changes PyTorch's global settings, so the tests run this in a process of its own.
"""

import functools
import json
import sys
import warnings

import numpy as np
import torch as pytorch
from torch.testing._internal.common_methods_invocations import op_db

import autograd_core

LEFT_OUT_PREFIXES = ("_", "masked.", "sparse.", "jiterator", "torch.ops")
RANDOM = ("dropout", "rrelu", "fractional", "lowrank", "bernoulli", "multi_head")
# Their vectors are unique only up to a sign or a phase, so absolute values are compared.
FACTORIZATIONS = {"linalg.svd", "linalg.eig", "linalg.eigh", "linalg.qr", "svd", "qr"}


def carry(value, torch, leaves):
    """One of PyTorch's arguments, for `torch`. `leaves` gains the tensors that need a gradient."""
    if isinstance(value, pytorch.Tensor):
        copy = torch.from_numpy(value.numpy(force=True).copy())
        if value.requires_grad:
            leaves.append(copy.requires_grad_())
        return copy
    if isinstance(value, pytorch.dtype | pytorch.memory_format):
        return getattr(torch, str(value).removeprefix("torch."))
    if isinstance(value, pytorch.nn.PairwiseDistance):
        return torch.nn.PairwiseDistance(value.norm, value.eps, value.keepdim)
    if isinstance(value, list | tuple):
        items = [carry(each, torch, leaves) for each in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: carry(each, torch, leaves) for key, each in value.items()}
    return value


def call(name, args, kwargs, torch):
    if name == "einsum":
        args = [args[1], *args[0]]
    if name in ("where", "nn.functional.embedding"):
        args = [args[1], args[0], *args[2:]]
    function = functools.reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), torch
    )
    if not callable(function) or isinstance(function, type):
        function = getattr(torch.Tensor, name)
    result = function(*args, **kwargs) if callable(function) else getattr(args[0], name)
    outputs = [result] if torch.is_tensor(result) else list(result)
    return [each.abs() for each in outputs] if name in FACTORIZATIONS else outputs


def weights_for(output, torch):
    real, imaginary = np.random.default_rng(0).random((2, *output.shape))
    values = real + 1j * imaginary if output.is_complex() else real
    return torch.from_numpy(np.array(values)).to(output.dtype)


def values_and_gradients(name, sample, torch):
    leaves = []
    args, kwargs = carry([[sample.input, *sample.args], sample.kwargs], torch, leaves)
    outputs = call(name, args, kwargs, torch)
    tracked = [each for each in outputs if each.requires_grad]
    grads = []
    if tracked and leaves:
        weights = [weights_for(each, torch) for each in tracked]
        grads = torch.autograd.grad(tracked, leaves, weights, materialize_grads=True)
    return [each.numpy(force=True) for each in (*outputs, *grads)]


def differentiable_ops(dtype):
    return [
        op
        for op in op_db
        if op.supports_autograd
        and dtype in op.dtypes
        and not op.name.startswith(LEFT_OUT_PREFIXES)
        and op.name != "normal"
        and not any(word in op.name for word in RANDOM)
    ]


def compare(op, dtype):
    """For each sample that PyTorch can run in this way, None or what went wrong here."""
    pytorch.manual_seed(0)
    for sample in op.sample_inputs("cpu", dtype, requires_grad=True):
        if sample.kwargs.get("dropout_p"):
            continue
        try:
            expected = values_and_gradients(op.name, sample, pytorch)
        except Exception:
            continue
        try:
            found = values_and_gradients(op.name, sample, autograd_core)
            for ours, theirs in zip(found, expected, strict=True):
                rtol, atol = (1e-4, 1e-4) if theirs.dtype == np.float32 else (1e-5, 1e-6)
                np.testing.assert_allclose(ours, theirs, rtol, atol, strict=True)
        except Exception as error:
            yield f"{sample.summary()}: {error!r}"
        else:
            yield None


def main(dtype_name, *names):
    warnings.simplefilter("ignore")
    pytorch.set_num_threads(1)
    dtype, outcomes = getattr(pytorch, dtype_name), {}
    for op in differentiable_ops(dtype):
        if not names or op.name in names:
            outcomes.setdefault(op.name, []).extend(compare(op, dtype))
    report = {
        name: {
            "samples": len(found),
            "agree": found.count(None),
            "first_failure": next(filter(None, found), None),
        }
        for name, found in sorted(outcomes.items())
        if found
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
