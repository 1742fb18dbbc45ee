"""Compares a custom Function's backward with finite differences along a few directions."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autograd_diagnosis.trace.engine import Array, Tensor
from autograd_diagnosis.trace.events import tensors_in
from autograd_diagnosis.trace.random_state import RandomStreams
from autograd_diagnosis.trace.state import TraceState

DIRECTIONS = 3
# Each size is tried with its half. The larger ones serve Functions that compute in float32.
_STEP_SIZES = (1e-5, 1e-3, 2e-2)
_SETTLED = 2e-3  # Two estimates that are this close are past kinks and rounding noise.
_TOLERANCE = 2e-2
_GENERATORS = ("Generator", "Random", "RandomState")
_SIMPLE = (int, float, bool, str, bytes, type(None))


class Mismatch(NamedTuple):
    """The backward's slope for one argument, and the forward's, along one direction."""

    position: int
    analytic: float
    numeric: float
    is_capped: bool  # The backward's slope has the right sign and is smaller, in each direction.


@dataclass
class Sample:
    """A copy of the arguments of one call."""

    function: Any
    args: list[Any]
    kwargs: dict[str, Any]
    learned: list[int]  # The positions of the arguments that need a gradient.


def take_sample(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], state: TraceState
) -> Sample | None:
    """Return None where running it again could touch the program's own objects."""
    engine = state.engine

    def is_plain(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return isinstance(value, _SIMPLE) or type(value).__name__ in ("dtype", "device")

    tensors: list[Tensor] = [each for each in args if isinstance(each, engine.tensor_type)]
    others = [each for each in args if not isinstance(each, engine.tensor_type)]
    if not is_plain([*others, *kwargs.values()]) or _has_outer_state(function, state):
        return None
    if any(engine.storage(each) is None or "complex" in str(each.dtype) for each in tensors):
        return None
    copies = [engine.copy(x) if isinstance(x, engine.tensor_type) else x for x in args]
    learned = [i for i, each in enumerate(args) if getattr(each, "requires_grad", False)]
    return Sample(function, copies, kwargs, learned)


def _has_outer_state(function: Any, state: TraceState) -> bool:
    """Say whether a Function runs a pass of its own, or names a module or a random generator."""
    values = list(vars(function).values())
    for method in map(inspect.unwrap, (function.forward, function.backward)):
        if not inspect.isfunction(method) or "backward" in method.__code__.co_names:
            return True
        names = inspect.getclosurevars(method)
        values += [*names.nonlocals.values(), *names.globals.values()]
    return any(state.extras.is_module(x) or type(x).__name__ in _GENERATORS for x in values)


class Comparison:
    """Runs a Function again on a sample, in float64 where it allows that."""

    def __init__(self, sample: Sample, state: TraceState) -> None:
        self._sample = sample
        self._engine = state.engine
        self._api = state.extras.api
        self._streams = RandomStreams(state.extras)
        self._random_state = self._streams.read()
        self._chance = np.random.default_rng(0)
        self._is_double = True

    def mismatch(self, excuses_surrogates: bool) -> Mismatch | None:
        """A surrogate is a backward that is meant to differ, as a straight-through one is."""
        for is_double in (True, False):
            self._is_double = is_double
            try:
                with self._api.enable_grad():
                    return self._compare(excuses_surrogates)
            except Exception:
                continue  # The Function takes no float64, or cannot be run a second time.
            finally:
                self._streams.restore(self._random_state)
        return None

    def _compare(self, excuses_surrogates: bool) -> Mismatch | None:
        points = {i: self._array(self._sample.args[i]) for i in self._sample.learned}
        outputs = self._outputs(points)
        weights = [self._chance.standard_normal(each.shape) for each in outputs]
        gradients = self._gradients(points, weights)
        if excuses_surrogates and self._is_surrogate(points, outputs, weights, gradients):
            return None
        mismatches = []
        for position, gradient in gradients.items():
            slopes = self._slopes(points, position, weights, gradient)
            if excuses_surrogates and slopes and not any(numeric for _, numeric in slopes):
                return None  # The forward is piecewise constant, as a quantiser's is.
            scale = max((max(map(abs, pair)) for pair in slopes), default=0.0)
            wrong = [(a, n) for a, n in slopes if abs(a - n) > _TOLERANCE * scale]
            if len(wrong) >= 2:
                is_capped = self._is_capped(points, position, weights, gradient)
                mismatches.append(Mismatch(position, *wrong[0], is_capped))
        return next(iter(mismatches), None)

    def _slopes(
        self, points: dict[int, Array], position: int, weights: list[Array], gradient: Array
    ) -> list[tuple[float, float]]:
        """Return the backward's slope and the forward's, for each direction that gives one."""
        slopes = []
        for _ in range(DIRECTIONS):
            direction = self._chance.standard_normal(gradient.shape)
            numeric = self._settled_slope(points, position, weights, direction)
            if numeric is not None:
                slopes.append((float((gradient * direction).sum()), numeric))
        return slopes

    def _settled_slope(
        self, points: dict[int, Array], position: int, weights: list[Array], direction: Array
    ) -> float | None:
        point = points[position]
        scale = float(np.sqrt(np.mean(point**2))) or 1.0

        def value(step: float) -> float:
            outputs = self._outputs({**points, position: point + step * scale * direction})
            return sum(float((w * each).sum()) for w, each in zip(weights, outputs, strict=True))

        middle = value(0.0)
        for step in _STEP_SIZES[0 if self._is_double else 1 :]:
            above, below = value(step), value(-step)
            wide, narrow = (above - below) / 2, value(step / 2) - value(-step / 2)
            # At a kink, both central estimates agree on a slope that neither side has.
            has_kink = abs(above - 2 * middle + below) > 0.1 * abs(wide)
            if abs(wide - narrow) <= _SETTLED * abs(wide) and not has_kink:
                return narrow / (step * scale)
        return None

    def _is_capped(
        self, points: dict[int, Array], position: int, weights: list[Array], gradient: Array
    ) -> bool:
        """Along its own gradient, a backward that clips its slope falls short of the forward."""
        numeric = self._settled_slope(points, position, weights, np.sign(gradient))
        return numeric is None or numeric >= float(np.abs(gradient).sum())

    def _is_surrogate(
        self,
        points: dict[int, Array],
        outputs: list[Array],
        weights: list[Array],
        gradients: dict[int, Array],
    ) -> bool:
        def is_among(array: Array, others: Sequence[Array]) -> bool:
            return any(
                x.size == array.size and np.allclose(x.ravel(), array.ravel()) for x in others
            )

        is_identity = all(is_among(output, list(points.values())) for output in outputs)
        is_straight_through = all(is_among(each, weights) for each in gradients.values())
        # A true backward is linear in the gradient that it is given. One that clips it is not.
        scaled = self._gradients(points, [-1000 * each for each in weights])
        is_linear = all(
            np.allclose(scaled[i], -1000 * each, rtol=1e-2, atol=np.abs(each).max(initial=0))
            for i, each in gradients.items()
        )
        ignores_it = all(np.array_equal(scaled[i], each) for i, each in gradients.items())
        return is_identity or is_straight_through or not (is_linear or ignores_it)

    def _run(self, points: dict[int, Array]) -> tuple[dict[int, Tensor], list[Tensor]]:
        sample, engine = self._sample, self._engine
        args = [
            self._widened_copy(each) if isinstance(each, engine.tensor_type) else each
            for each in sample.args
        ]
        leaves = {i: self._like(each, args[i]).requires_grad_() for i, each in points.items()}
        for position, leaf in leaves.items():
            args[position] = leaf.clone()  # A Function may write to its input.
        self._streams.restore(self._random_state)  # Each run draws the same numbers.
        result = sample.function.apply(*args, **sample.kwargs)
        return leaves, [x for x in tensors_in([result], engine.tensor_type) if x.requires_grad]

    def _outputs(self, points: dict[int, Array]) -> list[Array]:
        return [self._array(each) for each in self._run(points)[1]]

    def _gradients(self, points: dict[int, Array], weights: list[Array]) -> dict[int, Array]:
        leaves, outputs = self._run(points)
        given = [self._like(w, output) for w, output in zip(weights, outputs, strict=True)]
        results = self._api.autograd.grad(outputs, list(leaves.values()), given, allow_unused=True)
        pairs = zip(leaves, results, strict=True)
        return {position: self._array(each) for position, each in pairs if each is not None}

    def _widened_copy(self, tensor: Tensor) -> Tensor:
        copy = tensor.clone()
        return copy.double() if self._is_double and copy.is_floating_point() else copy

    def _like(self, values: Array, tensor: Tensor) -> Tensor:
        return self._api.tensor(np.asarray(values), dtype=tensor.dtype).to(tensor.device)

    def _array(self, tensor: Tensor) -> Array:
        return self._engine.array(tensor).astype(np.float64)
