"""Batch and instance normalization, with their running statistics."""

from __future__ import annotations

from autograd_core import dtypes
from autograd_core._tensor import Tensor
from autograd_core.devices import Device
from autograd_core.nn import functional as F
from autograd_core.nn.modules.normalization import _Norm
from autograd_core.ops import factories


class _NormBase(_Norm):
    """A normalization of each channel, which may keep running statistics."""

    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _input_dims: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        statistics = {
            "running_mean": factories.zeros(num_features, dtype=dtype),
            "running_var": factories.ones(num_features, dtype=dtype),
            "num_batches_tracked": factories.tensor(0),
        }
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor if track_running_stats else None)
        self._add_affine((num_features,), affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._input_dims:
            expected = " or ".join(f"{count}D" for count in self._input_dims)
            raise ValueError(f"expected {expected} input (got {input.ndim}D input)")


class _BatchNorm(_NormBase):
    """Normalizes each channel over the batch."""

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum or 0.0
        if self.training and self.track_running_stats:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / float(self.num_batches_tracked)
        elif self.training:
            mean = variance = None
        uses_batch = self.training or mean is None
        return F.batch_norm(
            input, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Batch normalization of vectors or sequences."""

    _input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalization of images."""

    _input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch normalization of volumes."""

    _input_dims = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch normalization over all processes, of which there is one."""

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"expected at least 2D input (got {input.ndim}D input)")


class _InstanceNorm(_NormBase):
    """Normalizes each channel of each sample by itself."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input.unsqueeze(0) if input.ndim == self._input_dims[0] else input
        if self.affine and batch.size(1) != self.num_features:
            raise ValueError(
                f"expected input's channels to match num_features ({self.num_features}), but got: "
                f"{batch.size(1)}."
            )
        uses_input = self.training or not self.track_running_stats
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        result = F.instance_norm(batch, *tensors, uses_input, self.momentum or 0.0, self.eps)
        return result if batch is input else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Instance normalization of sequences."""

    _input_dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Instance normalization of images."""

    _input_dims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Instance normalization of volumes."""

    _input_dims = (4, 5)
