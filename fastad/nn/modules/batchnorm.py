"""Modules that normalise each channel over the batch, and keep running statistics."""

from typing import Any, ClassVar

from fastad.core.tensor import Tensor, to_tensor
from fastad.nn import functional as F
from fastad.nn.modules.normalization import Normalizing
from fastad.ops.creation import ones, zeros


class _BatchNorm(Normalizing):
    """With a `momentum` of None, the running statistics are plain averages of all batches."""

    _ndims: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        statistics = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype="int64"),
        }
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Set the running mean to 0, the running variance to 1 and the count of batches to 0."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0, and reset the running statistics."""
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        """The input standardised by the batch's statistics, or in `eval()` by any running ones."""
        name = type(self).__name__
        if (ndim := to_tensor(name, input).ndim) not in self._ndims:
            expected = " or ".join(f"{each}D" for each in self._ndims)
            raise ValueError(f"{name}: expected {expected} input (got {ndim}D input)")
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        if self.training and not self.track_running_stats:
            mean = variance = None
        is_counted = self.training and self.track_running_stats and count is not None
        momentum: Any = self.momentum
        if momentum is None:
            momentum = 1 / (count.double() + 1) if is_counted else 0.0
        uses_batch = self.training or mean is None
        output = F.batch_norm(
            input, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps
        )
        if is_counted:
            count.add_(1)
        return output

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class BatchNorm1d(_BatchNorm):
    """A layer that standardises each channel of (batch, channels) or (batch, channels, length).

    Training updates the running statistics, which with no `momentum` average all batches.
    """

    _ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """A layer that standardises each channel of (batch, channels, height, width).

    Training updates the running statistics, which with no `momentum` average all batches.
    """

    _ndims = (4,)
