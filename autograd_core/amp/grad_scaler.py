"""Loss scaling, which keeps small half-precision gradients from rounding to zero."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_core import dtypes, observer
from autograd_core._tensor import Tensor
from autograd_core.ops.define import report
from autograd_core.ops.factories import tensor
from autograd_core.optim.optimizer import Optimizer
from autograd_core.quiet import quiet_context
from autograd_core.tensor_base import is_tensor
from autograd_core.warn import warn

__tracebackhide__ = True


@dataclass
class _Progress:
    """What has been done for one optimizer since the last `update`."""

    found_inf: bool
    has_gradients: bool
    has_stepped: bool = False


def _unscale(grads: list[Tensor], found_inf: Tensor, inv_scale: Tensor) -> None:
    """As in PyTorch, the gradients' versions stay as they are."""
    for grad in grads:
        if not np.isfinite(grad._array).all():
            found_inf._array[...] = 1
        grad._array[...] = quiet_context().run(np.multiply, grad._array, inv_scale._array)


class GradScaler:
    """Scales the loss up, skips each step whose gradients overflow, and adapts the scale."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda":
            warn("torch.cuda.amp.GradScaler is enabled, but CUDA is not available.  Disabling.")
            enabled = False
        if enabled and growth_factor <= 1:
            raise AssertionError("The growth factor must be > 1.0.")
        if enabled and backoff_factor >= 1:
            raise AssertionError("The backoff factor must be < 1.0.")
        self._enabled = enabled
        self._init_scale = init_scale
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        # The number of steps in a row without an overflow.
        self._growth_tracker = 0
        # The first call of `scale` makes it.
        self._scale: Tensor | None = None
        self._progress: dict[int, _Progress] = {}

    def scale(self, outputs: Tensor | Iterable[Tensor]) -> Any:
        if not self._enabled:
            return outputs
        if self._scale is None:
            self._scale = tensor(self._init_scale, dtype=dtypes.float32)
        if is_tensor(outputs):
            return outputs * self._scale
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError("outputs must be a Tensor or an iterable of Tensors")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def _scale_in_use(self, caller: str) -> Tensor:
        if self._scale is None:
            raise AssertionError(
                f"Attempted {caller} but _scale is None. This may indicate your script did not use "
                "scaler.scale(loss or outputs) earlier in the iteration."
            )
        return self._scale

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, so that they can be clipped before `step`."""
        if not self._enabled:
            return
        scale = self._scale_in_use("unscale_")
        if (progress := self._progress.get(id(optimizer))) is not None:
            raise RuntimeError(
                "unscale_() is being called after step()."
                if progress.has_stepped
                else "unscale_() has already been called on this optimizer since the last update()."
            )
        params = (param for group in optimizer.param_groups for param in group["params"])
        grads = [param._grad for param in params if param._grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("Attempting to unscale FP16 gradients.")
        found_inf, inv_scale = scale.new_zeros(()), scale.double().reciprocal().float()
        report("_amp_foreach_non_finite_check_and_unscale_", _unscale, grads, found_inf, inv_scale)
        self._progress[id(optimizer)] = _Progress(bool(found_inf._array), bool(grads))

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and run the optimizer's step unless one of them is not finite."""
        if observer.training is None or not self._enabled:
            return self._step(optimizer, args, kwargs)
        return observer.training.scaled_step(
            self, optimizer, lambda: self._step(optimizer, args, kwargs)
        )

    def _step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("Closure use is not currently supported if GradScaler is enabled.")
        self._scale_in_use("step")
        if id(optimizer) not in self._progress:
            self.unscale_(optimizer)
        progress = self._progress[id(optimizer)]
        if progress.has_stepped:
            raise RuntimeError("step() has already been called since the last update().")
        if not progress.has_gradients:
            raise AssertionError("No inf checks were recorded for this optimizer.")
        result = None if progress.found_inf else optimizer.step(*args, **kwargs)
        progress.has_stepped = True
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Lower the scale after an overflow, and raise it after many steps without one."""
        if not self._enabled:
            return
        scale = self._scale_in_use("update")
        if new_scale is not None:
            self._scale = scale.new_tensor(float(new_scale))
        elif not any(progress.has_gradients for progress in self._progress.values()):
            raise AssertionError("No inf checks were recorded prior to update.")
        elif any(progress.found_inf for progress in self._progress.values()):
            self._scale, self._growth_tracker = scale * self._backoff_factor, 0
        else:
            self._growth_tracker += 1
            if self._growth_tracker == self._growth_interval:
                self._growth_tracker = 0
                if self.get_scale() * self._growth_factor <= dtypes.largest_float(dtypes.FLOAT32):
                    self._scale = scale * self._growth_factor
        self._progress.clear()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        if not self._enabled:
            return 1.0
        return self._init_scale if self._scale is None else float(self._scale._array)

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._growth_tracker,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError(
                "The source state dict is empty, possibly because it was saved from a disabled "
                "instance of GradScaler."
            )
        self._init_scale = state_dict["scale"]
        if self._scale is not None:
            self._scale = self._scale.new_tensor(self._init_scale)
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
        self._growth_tracker = state_dict["_growth_tracker"]
