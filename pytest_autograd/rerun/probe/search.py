"""Runs a model with changed inputs, and follows an output that must not move back to the op."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.engine import Array
from pytest_autograd.rerun.probe.changes import Change
from pytest_autograd.rerun.probe.confinement import (
    Confinement,
    Layout,
    common_part,
    moved_elements,
)
from pytest_autograd.rerun.probe.flow import Flow, OpRun, Value
from pytest_autograd.rerun.probe.subject import (
    CannotProbeError,
    Outcome,
    OutputKey,
    Replacements,
    Subject,
)

__tracebackhide__ = True

REPEATS = ("repeat", "tile")


@dataclass(frozen=True)
class Output:
    """An output that has an entry for each sample or position."""

    axes: Sequence[int]  # Those that may hold the samples or positions.
    is_scored: Array | None = None  # If it is given, only these elements count.


@dataclass
class Dependence:
    """An output has moved where its own input was not changed."""

    change: Change
    confinement: Confinement
    size: float  # The largest move of such an element.
    flow: Flow
    path: list[Value]  # The values behind that output which are not confined.
    # The ops whose operands are confined and whose result on the path is not, the earliest first.
    entries: list[OpRun]

    @property
    def entry(self) -> OpRun | None:
        return self.entries[0] if self.entries else None

    @property
    def cause(self) -> OpRun | None:
        """The first entry, or else a `repeat` that has ordered its copies unlike the rest."""
        for operand in self.entry.operands if self.entry else ():
            while operand.layout is Layout.TILED and (maker := operand.maker) is not None:
                if maker.op.plain in REPEATS and maker.operands[0].layout is Layout.AXIS:
                    return maker
                tiled = [each for each in maker.operands if each.layout is Layout.TILED]
                if len(tiled) != 1:
                    break
                (operand,) = tiled
        return self.entry

    @property
    def is_in_batch_norm(self) -> bool:
        """It is in a batch norm that was written by hand."""
        name = self.entry.site.module.rpartition(": ")[2] if self.entry else ""
        return "batchnorm" in name.lower()


class Search:
    """Looks for a dependence in one subject."""

    def __init__(self, subject: Subject, spans: Spans) -> None:
        self.subject = subject
        self._spans = spans
        self.first = subject.first_run()
        self.effects = 0  # How often a change has moved an output at all.

    def outputs_that_follow(
        self, replaced: Replacements, old: int, new: int
    ) -> dict[OutputKey, Output] | None:
        """Return the outputs whose size follows that of the inputs, which was `old` and is `new`.

        That tells a batch of 8 from 8 classes. It gives None if the model takes only one size.
        """
        try:
            outcome = self.subject.run(replaced)
        except Exception:
            return None
        outputs = {}
        for key, before in self.first.values.items():
            after = outcome.values.get(key, before)
            sizes = enumerate(zip(before.shape, after.shape, strict=False))
            if axes := [axis for axis, (a, b) in sizes if a and _follows(a, b, old, new)]:
                outputs[key] = Output(axes)
        return outputs

    def first_output_with(self, size: int) -> dict[OutputKey, Output]:
        """Guess at the outputs of a model that takes only one size. Returned ones come first."""
        for key in sorted(self.first.values, key=lambda key: key[0] == "loss"):
            shape = self.first.values[key].shape
            if axes := [axis for axis, length in enumerate(shape) if length == size]:
                return {key: Output(axes)}
        return {}

    def find(
        self,
        changes: Iterable[Change],
        outputs: Mapping[OutputKey, Output],
        needs_eval_mode: Callable[[Dependence], bool] = lambda _: False,
    ) -> Dependence | None:
        """Return the dependence that the first of the changes shows, if one does.

        Where `needs_eval_mode` says so of a dependence, it counts only if eval mode has one too.
        """
        changes = list(changes)
        found = self._find(changes, outputs)
        # Where the runs part ways, dropout draws other masks from there on.
        if found is None or not (found.flow.has_diverged or needs_eval_mode(found)):
            return found
        subject, in_training = self.subject, self.first
        if not any(module.training for module in subject.modules):
            return found
        try:
            subject.is_in_eval_mode = True
            self.first = subject.run({})
            shapes = {key: values.shape for key, values in self.first.values.items()}
            alike = {
                k: x for k, x in outputs.items() if shapes.get(k) == in_training.values[k].shape
            }
            return self._find(changes, alike)
        finally:
            subject.is_in_eval_mode, self.first = False, in_training

    def require_an_effect(self) -> None:
        """A model whose outputs ignore its inputs would pass any test."""
        if not self.effects:
            raise CannotProbeError(
                "no output moves when the inputs change, so nothing can be shown; "
                "if the last layer starts from zeros, train for a step first"
            )

    def _find(
        self, changes: list[Change], outputs: Mapping[OutputKey, Output]
    ) -> Dependence | None:
        errors = []
        for change in changes:
            try:
                outcome = self.subject.run(change.inputs)
            except Exception as error:
                errors.append(error)
                continue
            for key, output in outputs.items():
                if size := self._stray_move(change, outcome, key, output):
                    self._check_repeatable(key)
                    return self._trace(change, key, size)
        if errors and len(errors) == len(changes):
            message = f"the model fails on changed inputs, with {errors[0]!r}"
            raise CannotProbeError(message) from errors[0]
        return None

    def _stray_move(
        self, change: Change, outcome: Outcome, key: OutputKey, output: Output
    ) -> float:
        """Return by how much an output has moved where it must not, or 0."""
        before, after = self.first.values[key], outcome.values.get(key)
        if after is None or after.ndim != before.ndim:
            return 0.0
        if any(after.shape[axis] != before.shape[axis] for axis in output.axes):
            return 0.0
        before, after = common_part(before, after)
        moved = moved_elements(before, after, outcome.tolerance)
        self.effects += not np.array_equal(before, after, equal_nan=before.dtype.kind in "fc")
        if output.is_scored is not None:
            moved &= common_part(output.is_scored, moved)[0]
        confinement = Confinement(change.changed, change.is_of_positions)
        if confinement.layout(moved, output.axes).is_confined:
            return 0.0
        axis = output.axes[0]
        if moved.shape[axis] == len(change.changed):
            before, after, moved = (
                x.compress(~change.changed, axis) for x in (before, after, moved)
            )
        with np.errstate(all="ignore"):
            return float(np.abs(before[moved] * 1.0 - after[moved] * 1.0).max())

    def _check_repeatable(self, key: OutputKey) -> None:
        again = self.subject.run({})
        before, after = self.first.values[key], again.values.get(key)
        is_alike = after is not None and after.shape == before.shape
        if after is None or not is_alike or moved_elements(before, after, again.tolerance).any():
            raise CannotProbeError("two runs on the same inputs give different outputs")

    def _trace(self, change: Change, key: OutputKey, size: float) -> Dependence:
        """Run twice more, and this time compare the result of each op."""
        state = self.subject.state
        confinement = Confinement(change.changed, change.is_of_positions)
        first = Flow(state, self._spans)
        self.subject.run({}, first)
        flow = Flow(state, self._spans, (first, confinement))
        self.subject.run(change.inputs, flow)
        return Dependence(change, confinement, size, flow, *_walk_back(flow.outputs[key]))


def _walk_back(output: Value) -> tuple[list[Value], list[OpRun]]:
    """Return the values behind an output that are not confined, and the ops that began that.

    A layer counts as one op, although an engine may run it as many.
    """
    visited, seen = [output], {output}
    passed_layers = set()  # They were given values that were not confined already.
    for value in visited:
        layer = value.maker and value.maker.layer
        for operand in value.maker.operands if value.maker else ():
            is_inside = layer is not None and operand.maker and operand.maker.layer is layer
            if layer is not None and not (is_inside or operand.layout.is_confined):
                passed_layers.add(id(layer))
            if (is_inside or not operand.layout.is_confined) and operand not in seen:
                seen.add(operand)
                visited.append(operand)
    path = [each for each in visited if each is output or not each.layout.is_confined]
    makers = {
        value.maker
        for value in path
        if value.maker is not None and (value.layout is not Layout.UNKNOWN or value.is_resized)
        if all(each.layout.is_confined for each in value.maker.operands)
    }
    entries = sorted(makers, key=lambda run: run.number)
    return path, entries[:1] + [x for x in entries[1:] if id(x.layer) not in passed_layers]


def _follows(before: int, after: int, old: int, new: int) -> bool:
    """An axis may be a multiple of the size, as (batch * heads) is, or one less than the size."""
    return before * new == after * old or (before, after) == (old - 1, new - 1)
