"""The kinds of finding, each with its severity and a summary in one sentence."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any


class Severity(StrEnum):
    """An error fails its test or script. A warning does so only in strict mode."""

    ERROR = "error"
    WARNING = "warning"


_ERROR, _WARNING = Severity.ERROR, Severity.WARNING
_defined: dict[str, "Kind"] = {}  # by other plugins


def _new_kind(cls: "type[Kind]", name: str, severity: Severity, summary: str) -> "Kind":
    kind = str.__new__(cls, name)
    kind._value_, kind._name_ = name, name.upper().replace("-", "_")
    kind.severity, kind.summary = severity, summary
    return kind


class Kind(StrEnum):
    """What went wrong. A member is equal to its name in reports, such as "nan-forward"."""

    # fmt: off
    INPLACE_CONFLICT = "inplace-conflict", _ERROR, "Backward needs a tensor that was overwritten."
    SILENT_WRITE = "silent-write", _ERROR, "A saved tensor was overwritten unnoticed."
    NAN_FORWARD = "nan-forward", _ERROR, "A NaN or inf reached a loss, a weight or a failing line."
    NAN_GRADIENT = "nan-gradient", _ERROR, "The loss is finite, but a gradient is not."
    BACKWARD_ERROR = "backward-error", _ERROR, "A backward function or a hook failed."
    FREED_GRAPH = "freed-graph", _ERROR, "Backward reached a node that an earlier backward freed."
    BROKEN_GRAPH = "broken-graph", _ERROR, "The graph was cut on the way to a tensor that needs it."
    REFUSED_WRITE = "refused-write", _ERROR, "Autograd refused a write to a leaf or to a view."
    INFERENCE_TENSOR = "inference-tensor", _ERROR, "A tensor from inference mode was used to train."
    VALUE_MISMATCH = "value-mismatch", _ERROR, "A value differs from that of the other run."
    GRADIENT_MISMATCH = "gradient-mismatch", _ERROR, "Two runs' values agree, and gradients do not."
    UNTRAINED_PARAMETER = "untrained-parameter", _WARNING, "No optimizer holds a weight."
    NO_GRADIENT = "no-gradient", _WARNING, "A weight or a term of the loss is cut off."
    STALE_GRADIENT = "stale-gradient", _WARNING, "Steps apply the gradients of earlier steps again."
    LOST_GRADIENT = "lost-gradient", _WARNING, "Gradients are cleared before anything uses them."
    LOST_UPDATE = "lost-update", _WARNING, "A weight has a gradient, but steps do not change it."
    LOSS_BROADCAST = "loss-broadcast", _WARNING, "A column meets a flat vector inside the loss."
    GRAPH_GROWTH = "graph-growth", _WARNING, "The graphs of finished steps stay alive."
    FAILED_FREEZE = "failed-freeze", _WARNING, "Weights that were meant to be frozen are trained."
    WRONG_GRADIENT = "wrong-gradient", _WARNING, "A custom backward disagrees with its forward."
    UNSYNCED_GRADIENT = "unsynced-gradient", _WARNING, "The ranks step with different gradients."
    UNEVEN_ACCUMULATION = "uneven-accumulation", _WARNING, "Accumulated batches count unequally."
    UNUSED_LOSS = "unused-loss", _WARNING, "A term of the loss is computed, but trains nothing."
    LOSS_INPUT = "loss-input", _WARNING, "A loss function gets other values than it expects."
    PADDING_IN_LOSS = "padding-in-loss", _WARNING, "The loss counts positions that are padding."
    WRONG_MODE = "wrong-mode", _WARNING, "Training runs in eval mode, or evaluation does not."
    INEFFECTIVE_CLIP = "ineffective-clip", _WARNING, "A clip misses the gradients of the step."
    WRONG_SCHEDULE = "wrong-schedule", _WARNING, "The learning rate does not follow its schedule."
    REPEATED_BATCH = "repeated-batch", _WARNING, "Steps train on one sample or one batch."
    MIXED_SAMPLES = "mixed-samples", _WARNING, "A sample's output depends on another sample."
    FUTURE_LEAK = "future-leak", _WARNING, "A position's output depends on a later position."
    DIVERGENCE = "divergence", _WARNING, "The loss or the gradients grow and do not come back."
    # fmt: on

    severity: Severity  # The worst that a finding of this kind has, unless an assertion fails.
    summary: str

    def __new__(cls, name: str, severity: Severity = _ERROR, summary: str = "") -> "Kind":
        return _new_kind(cls, name, severity, summary)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return Kind.named, (self.value,)

    @classmethod
    def define(cls, name: str, severity: Severity, summary: str) -> "Kind":
        """Add a kind for a plugin's check, so that `allow=` and the ignore comment know it."""
        if name in list(cls):
            raise ValueError(f"{name!r} is a built-in kind of finding")
        kind = _defined[name] = _new_kind(cls, name, Severity(severity), summary)
        return kind

    @classmethod
    def named(cls, name: str) -> "Kind":
        """Return the kind of that name. One from a later release or another plugin is kept."""
        try:
            return cls(name)
        except ValueError:
            return _defined.get(name) or _new_kind(cls, name, _ERROR, f"A finding of {name}.")

    @classmethod
    def parse(cls, name: object) -> "Kind":
        """Read a kind as a person typed it."""
        known = {kind.value: kind for kind in [*cls, *_defined.values()]}
        kind = known.get(str(name).strip().lower().replace("_", "-"))
        if kind is None:
            raise ValueError(f"unknown kind of finding {name!r}; the kinds are {', '.join(known)}")
        return kind

    @classmethod
    def parse_all(cls, names: Iterable[object] | str) -> frozenset["Kind"]:
        return frozenset(map(cls.parse, names.split(",") if isinstance(names, str) else names))


NAN_KINDS = Kind.NAN_FORWARD, Kind.NAN_GRADIENT
# These explain an error that the engine raises with or without detection.
RAISED_BY_THE_ENGINE = {
    *(Kind.INPLACE_CONFLICT, Kind.BACKWARD_ERROR, Kind.FREED_GRAPH, Kind.BROKEN_GRAPH),
    *(Kind.REFUSED_WRITE, Kind.INFERENCE_TENSOR),
}
