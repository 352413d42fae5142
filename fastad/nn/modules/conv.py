"""Convolutions."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from fastad.core.tensor import Tensor
from fastad.nn import functional as F
from fastad.nn.modules.declared import unusual
from fastad.nn.modules.linear import Weighted

__all__ = ["Conv1d", "Conv2d"]

Size = int | Sequence[int]
_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def per_axis(name: str, size: Size, rank: int) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Iterable) else (size,)
    if len(sizes) not in (1, rank):
        raise ValueError(f"{name} must be one integer or {rank} of them, not {size}")
    return sizes * (rank // len(sizes))


class _ConvNd(Weighted):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name, rank = type(self).__name__, self._rank
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: {in_channels=} and {out_channels=} must be divisible by {groups=}"
            )
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"{name}: padding_mode must be in {_PADDING_MODES}: {padding_mode!r}")
        window = per_axis("kernel_size", kernel_size, rank)
        super().__init__((out_channels, in_channels // groups, *window), bias, device, dtype)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.padding_mode = window, padding_mode
        self.stride = per_axis("stride", stride, rank)
        self.dilation = per_axis("dilation", dilation, rank)
        self.padding = padding if isinstance(padding, str) else per_axis("padding", padding, rank)
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding must be 'same', 'valid' or sizes, not {padding!r}")
        if padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' is not supported with a stride")
        self.reset_parameters()

    def _margins(self) -> list[int]:
        """The padding as `F.pad` takes it: before and after each axis, from the last one back."""
        if isinstance(self.padding, str):
            spans = zip(self.kernel_size, self.dilation, strict=True)
            totals = [(size - 1) * gap if self.padding == "same" else 0 for size, gap in spans]
        else:
            totals = [2 * size for size in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), 0
        convolve = getattr(F, f"conv{self._rank}d")
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}"
            + unusual(self, padding=(0,) * self._rank, dilation=(1,) * self._rank, groups=1)
            + (", bias=False" if self.bias is None else "")
            + unusual(self, padding_mode="zeros")
        )


class Conv1d(_ConvNd):
    _rank = 1


class Conv2d(_ConvNd):
    _rank = 2
