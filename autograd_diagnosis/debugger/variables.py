"""Our variables at a stop. A debugger shows only the start of a value, so that must tell most."""

import contextlib
from dataclasses import fields
from typing import Any

from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output.text import printable


class Tensors(tuple[Any, ...]):
    """A tuple of tensors that shows each by its shape, its dtype and its bad values."""

    def __repr__(self) -> str:
        return f"({'; '.join(map(_summary, self))})"


class ReadableFinding(Finding):
    """A finding that shows as its message and its help."""

    def __repr__(self) -> str:
        advice = f"; help: {self.help}" if self.help else ""
        return printable(f"{self.severity}[{self.kind}]: {self.message}{advice}")


def readable(value: Any) -> Any:
    """Return a value that works as the given one does, and reads better."""
    if isinstance(value, Finding):
        return ReadableFinding(
            **{field.name: getattr(value, field.name) for field in fields(value)}
        )
    return Tensors(value) if isinstance(value, tuple | list) else value


def _summary(tensor: Any) -> str:
    """Such as "float32[40, 40], 1 -inf, first at [20, 21]"."""
    if not hasattr(tensor, "dtype"):
        return repr(tensor)
    parts = [f"{str(tensor.dtype).rpartition('.')[2]}{list(tensor.shape)}"]
    # The values of some tensors cannot be read, such as those of a sparse or a meta tensor.
    with contextlib.suppress(RuntimeError, TypeError):
        values = tensor.detach()
        if hasattr(values, "to_local"):  # An op on a DTensor would wait for the other ranks.
            values = values.to_local()
            parts.append(f"this rank's {list(values.shape)}")
        parts += _bad_values(values)
    return ", ".join(parts)


def _bad_values(values: Any) -> list[str]:
    is_bad = ~values.isfinite()
    if not is_bad.any():
        return ["all finite"]
    bad = values[is_bad]
    nans, negative = int(bad.isnan().sum()), int((bad == float("-inf")).sum())
    counts = {"nan": nans, "inf": bad.numel() - nans - negative, "-inf": negative}
    parts = [f"{count} {name}" for name, count in counts.items() if count]
    return [*parts, f"first at {is_bad.nonzero()[0].tolist()}"] if values.shape else parts
