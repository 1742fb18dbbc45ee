"""Runs one expression on both engines and compares everything that a program could notice."""

import math
import warnings

import numpy as np
import torch as pytorch

import autograd_core

pytorch.set_num_threads(1)
ENGINES = (pytorch, autograd_core)

_random = np.random.default_rng(0)
_normal = _random.standard_normal
_square = _normal((2, 3, 3))

# The names that an expression may use. Floats require a gradient, unless the name is in capitals.
INPUTS = {
    "a": _normal((3, 4)),
    "b": _normal((3, 4)),
    "c": _normal((3, 4)),
    "cube": _normal((2, 3, 4)),
    "row": _normal(4),
    "vec": _normal(3),
    "column": _normal((3, 1)),
    "scalar": np.array(0.7),
    "empty": np.zeros((0, 4)),
    "strided": _normal((4, 6)).T[::2],
    "unit": _random.uniform(0.1, 0.9, (3, 4)),
    "positive": _random.uniform(1.1, 3, (3, 4)),
    "ties": np.array([[1.0, 2, 2, 0], [0, 0, -1, -1], [3, 3, 3, 3]]),
    "zeros": np.zeros((3, 4)),
    "edges": np.array([0.0, 1, -1, 0.5, 2.5, -2.5, np.inf, -np.inf, np.nan]),
    "holes": np.array([[1.0, np.nan, 2, 5], [np.nan] * 4, [4, 3, 1, 2]]),
    "masked": np.array([[-np.inf] * 4, [-np.inf, 0, 1, 2], [1, 2, 3, 4]]),
    "tall": _normal((4, 3)),
    "square": _square[0],
    "squares": _square,
    "spd": _square @ _square.swapaxes(1, 2) + np.eye(3),
    "singular": np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]),
    "batch": _normal((2, 4, 3)),
    "signal": _normal((2, 4, 7)),
    "taps": _normal((6, 2, 3)),
    "images": _normal((2, 4, 5, 6)),
    "filters": _normal((4, 4, 3, 2)),
    "halves": _normal((4, 2, 2, 3)),
    "heads": _normal((2, 2, 3, 4)),
    "A": _normal((3, 4)),
    "WEIGHTS": _random.uniform(0.5, 2, 4),
    "MEANS": _normal(4),
    "mask": np.array([[True, False, True, False], [False] * 4, [True, True, False, True]]),
    "index": np.array([2, 0, 2]),
    "order": np.array([[1, 0, 2, 2], [0, 2, 1, 0]]),
    "labels": np.array([1, 3, 0]),
    "pixels": _random.integers(0, 4, (2, 5, 6)),
    "ints": np.array([[3, -2, 7, 1], [5, 4, -6, 2], [1, 1, 9, -8]]),
}


def _with_imaginary_part(name):
    values = INPUTS[name]
    imaginary = np.sin(np.arange(values.size) ** 2 + len(name)).reshape(values.shape) / 4
    if name == "spd":
        imaginary = imaginary - imaginary.swapaxes(1, 2)
    return values + 1j * imaginary


class Run:
    """An expression's inputs and outputs on one engine."""

    def __init__(
        self, torch, expression, dtype="float64", tracked=None, transposed=False, duals=False
    ):
        self.torch, self.transposed = torch, transposed
        code = compile(expression, expression, "eval")
        self.inputs = {
            name: self._input(name, dtype, tracked)
            for name in code.co_names
            if _uses(expression, name)
        }
        self.leaves = [each for each in self.inputs.values() if each.requires_grad]
        if duals:
            self.inputs = {name: self._dual(each) for name, each in self.inputs.items()}
        scope = {"torch": torch, "F": torch.nn.functional, "linalg": torch.linalg, "inf": math.inf}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            self.result = eval(code, scope | self.inputs)
        results = self.result if isinstance(self.result, tuple | list) else [self.result]
        self.outputs = [each for each in results if torch.is_tensor(each)]
        self.leaves = [each for each in self.leaves if each.is_leaf]

    def _dual(self, tensor):
        if not tensor.requires_grad:
            return tensor
        tangent = self._pattern(np.arange(tensor.numel()) + 1 - np.pi / 2, tensor)
        return self.torch.autograd.forward_ad.make_dual(tensor, tangent)

    def _pattern(self, angles, like):
        values = np.exp(1j * angles) if like.is_complex() else np.cos(angles)
        return self.torch.tensor(values.reshape(like.shape), dtype=like.dtype)

    def _input(self, name, dtype, tracked):
        values = INPUTS[name]
        if values.dtype.kind != "f":
            return self.torch.tensor(values)
        if dtype.startswith("complex"):
            values = _with_imaginary_part(name)
        tensor = self.torch.tensor(values.T.repeat(2, -1) if name == "strided" else values)
        tensor = tensor.to(getattr(self.torch, dtype))
        if name == "strided":
            tensor = tensor[:, ::2].t().detach()
        elif self.transposed:
            backwards = tuple(reversed(range(tensor.ndim)))
            tensor = tensor.permute(backwards).contiguous().permute(backwards).detach()
        is_tracked = (
            name.islower() and dtype in ("float64", "complex128") and tracked in (None, name)
        )
        return tensor.requires_grad_(is_tracked)

    def gradients(self, outputs, extra_leaves=()):
        """Gradients of `outputs` under fixed weights, which are returned too."""
        outputs = [each for each in outputs if each is not None and each.requires_grad]
        weights = [
            self._pattern(np.arange(each.numel()) + n, each) for n, each in enumerate(outputs)
        ]
        leaves = [*self.leaves, *extra_leaves]
        found = [None] * len(leaves)
        if outputs and leaves:
            for each in weights:
                each.requires_grad_()
            found = self.torch.autograd.grad(
                outputs, leaves, weights, create_graph=True, allow_unused=True
            )
        pairs = zip(found, leaves, strict=True)
        return [
            self.torch.zeros_like(leaf) if each is None else each for each, leaf in pairs
        ], weights

    def conflicts(self):
        """The inputs and outputs that backward refuses to run without."""
        found = []
        roots = [each for each in self.outputs if each.requires_grad]
        if not roots:
            return found
        edges = [self.torch.autograd.graph.get_gradient_edge(each) for each in roots]
        ones = [self.torch.ones_like(each) for each in roots]
        for name, tensor in [*self.inputs.items(), *enumerate(self.outputs)]:
            with _overwritten(self.torch, tensor):
                try:
                    self.torch.autograd.grad(edges, self.leaves, ones, True, allow_unused=True)
                except RuntimeError as error:
                    assert "modified by an inplace operation" in str(error)
                    found.append(name)
        return found


class _overwritten:
    """Makes a tensor look overwritten for the length of a block."""

    def __init__(self, torch, tensor):
        self.torch, self.tensor = torch, tensor

    def __enter__(self):
        self.version = self.tensor._version
        self.torch.autograd.graph.increment_version(self.tensor)

    def __exit__(self, *exception):
        if self.torch is pytorch:
            pytorch._C._autograd._unsafe_set_version_counter((self.tensor,), (self.version,))
        else:
            self.tensor._counter.version = self.version


def _uses(expression, name):
    return name in INPUTS and expression.count(name) > expression.count(f".{name}")


_TOLERANCES = {
    "torch.bfloat16": 4e-2,
    "torch.float16": 5e-3,
    "torch.float32": 2e-5,
    "torch.complex64": 2e-5,
}


def assert_same(ours, theirs, what="value", tolerance=None):
    """Compare a tensor of the bundled engine with one of PyTorch."""
    assert str(ours.dtype) == str(theirs.dtype), what
    assert tuple(ours.shape) == tuple(theirs.shape), what
    tolerance = tolerance or _TOLERANCES.get(str(ours.dtype), 1e-8)
    if str(ours.dtype) == "torch.bfloat16":
        ours, theirs = ours.float(), theirs.float()
    arrays = (each.numpy(force=True) for each in (ours, theirs))
    np.testing.assert_allclose(*arrays, rtol=tolerance, atol=tolerance, err_msg=what)


def _assert_all_same(ours, theirs, what):
    assert len(ours) == len(theirs), what
    for number, pair in enumerate(zip(ours, theirs, strict=True)):
        assert_same(*pair, f"{what} {number}")


def _both(action):
    """Return both results, or None where PyTorch raises, as the bundled engine then must."""
    try:
        theirs = action(0)
    except Exception as expected:
        kind = RuntimeError if isinstance(expected, RuntimeError) else type(expected)
        try:
            action(1)
        except kind:
            return None
        raise AssertionError(f"no error, but PyTorch raises {expected!r}") from None
    return action(1), theirs


def _traits(tensor, names):
    node = tensor.grad_fn
    return {
        "requires_grad": tensor.requires_grad,
        "node": node.name() if node is not None and names else None,
    }


def compare_values(expression, dtype="float64"):
    """Return both runs, or None where both engines refuse."""
    runs = _both(lambda which: Run(ENGINES[which], expression, dtype))
    if runs is not None:
        ours, theirs = runs
        _assert_all_same(ours.outputs, theirs.outputs, "output")
        if not theirs.outputs:
            assert ours.result == theirs.result
    return runs


def compare(expression, dtype="float64", *, names=True, saved=True, order=2):
    """Compare values, aliasing, node names, what is saved, and derivatives up to `order`."""
    runs = compare_values(expression, dtype)
    assert runs is not None, "both engines refuse"
    ours, theirs = runs
    for mine, other in zip(ours.outputs, theirs.outputs, strict=True):
        assert _traits(mine, names) == _traits(other, names), (mine.grad_fn, other.grad_fn)
        for name in ours.inputs:
            assert _aliases(mine, ours.inputs[name]) == _aliases(other, theirs.inputs[name]), name
    if order:
        compare_derivatives((theirs, ours), order)
    if order and saved:
        tracked = [name for name, each in ours.inputs.items() if each.requires_grad]
        for name in [None, *tracked] if len(tracked) > 1 else [None]:
            mine, other = (Run(torch, expression, dtype, name) for torch in reversed(ENGINES))
            conflicts = mine.conflicts(), other.conflicts()
            assert conflicts[0] == conflicts[1], f"saved {conflicts}, with gradients for {name}"


def _aliases(output, input):
    return output is input or output._base is input


def compare_derivatives(runs, order):
    first = [run.gradients(run.outputs) for run in runs]
    _assert_all_same(first[1][0], first[0][0], "gradient")
    if order > 1:
        second = [run.gradients(*each)[0] for run, each in zip(runs, first, strict=True)]
        _assert_all_same(second[1], second[0], "second gradient")


def check_tangents(expression, dtype="float64"):
    """Check that each output's tangent is the product that the gradients imply.

    For any weights, (weights . tangent of output) = (gradient under weights . tangent of input).
    The gradients are compared with PyTorch's elsewhere, and PyTorch lacks some tangents.
    """
    forward_ad = autograd_core.autograd.forward_ad
    with forward_ad.dual_level():
        run = Run(autograd_core, expression, dtype, duals=True)
        outputs = [each for each in run.outputs if each.requires_grad]
        tangents = [forward_ad.unpack_dual(each).tangent for each in outputs]
        seeds = [forward_ad.unpack_dual(run._dual(leaf)).tangent for leaf in run.leaves]
    grads, weights = run.gradients(outputs)
    for tangent, output in zip(tangents, outputs, strict=True):
        assert (tangent.shape, tangent.dtype) == (output.shape, output.dtype)
    forwards, backwards = (
        sum(
            (left.cdouble().conj() * right).real.sum().item()
            for left, right in zip(*pair, strict=True)
        )
        for pair in ((tangents, weights), (grads, seeds))
    )
    is_narrow = any(each.dtype.to_real() is not autograd_core.float64 for each in outputs)
    tolerance = 5e-3 if is_narrow else 1e-8
    if np.isfinite(backwards):
        np.testing.assert_allclose(forwards, backwards, rtol=tolerance, atol=tolerance)


def assert_agree(program, tolerance=None):
    """Run `program(torch)` on both engines, and compare what it returns, however that nests."""
    results = []
    for torch in ENGINES:
        torch.manual_seed(0)
        results.append(program(torch))
    _assert_trees_same(results[1], results[0], "result", tolerance)


def _assert_trees_same(ours, theirs, where, tolerance):
    if pytorch.is_tensor(theirs):
        assert ours.requires_grad == theirs.requires_grad, where
        assert_same(ours, theirs, where, tolerance)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            _assert_trees_same(ours[key], theirs[key], f"{where}[{key!r}]", tolerance)
    elif isinstance(theirs, tuple | list):
        assert (type(ours).__name__, len(ours)) == (type(theirs).__name__, len(theirs)), where
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            _assert_trees_same(*pair, f"{where}[{number}]", tolerance)
    elif isinstance(theirs, float):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance or 1e-8, atol=1e-14, err_msg=where)
    else:
        assert ours == theirs, where
