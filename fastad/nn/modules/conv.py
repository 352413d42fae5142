"""Convolutions."""

from typing import Any, ClassVar

from fastad.core.tensor import Tensor
from fastad.nn import functional as F
from fastad.nn.functional.arguments import Sizes, per_axis
from fastad.nn.functional.convolution import borders_for
from fastad.nn.modules.declared import unusual
from fastad.nn.modules.linear import Weighted

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Weighted):
    _rank: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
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
        window = per_axis(name, "kernel_size", kernel_size, rank)
        whole, grouped = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        shape = whole, grouped // groups, *window
        super().__init__(shape, out_channels if bias else None, device, dtype)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.padding_mode = window, padding_mode
        self.stride = per_axis(name, "stride", stride, rank)
        self.dilation = per_axis(name, "dilation", dilation, rank)
        self.padding: Any = padding
        self.output_padding = (0,) * rank
        if not isinstance(padding, str):
            self.padding = per_axis(name, "padding", padding, rank, 0)
        elif padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding must be 'same', 'valid' or sizes, not {padding!r}")
        if padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' is not supported with a stride")
        self.reset_parameters()

    def _margins(self) -> list[int]:
        """The padding as `F.pad` takes it: before and after each axis, from the last one back."""
        sizes = self.padding, self.kernel_size, self.stride, self.dilation
        return [side for pair in borders_for(type(self).__name__, *sizes)[::-1] for side in pair]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), 0
        convolve = getattr(F, f"conv{self._rank}d")
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        """The input, padded and cross-correlated with `weight`, plus `bias`."""
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        none, ones = (0,) * self._rank, (1,) * self._rank
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}"
            + unusual(self, padding=none, dilation=ones, output_padding=none, groups=1)
            + (", bias=False" if self.bias is None else "")
            + unusual(self, padding_mode="zeros")
        )


class Conv1d(_ConvNd):
    """A layer that slides learned filters along an input of (batch, channels, length)."""

    _rank = 1


class Conv2d(_ConvNd):
    """A layer that slides learned filters over an input of (batch, channels, height, width)."""

    _rank = 2


class Conv3d(_ConvNd):
    """A layer that slides learned filters through (batch, channels, depth, height, width)."""

    _rank = 3


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        if padding_mode != "zeros" or isinstance(padding, str):
            raise ValueError(f"{name}: only padding with zeros, by given sizes, is supported")
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, bias, padding_mode, device, dtype)
        self.output_padding = per_axis(name, "output_padding", output_padding, self._rank, 0)

    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        """The transposed convolution of `input`. `output_size` overrules `output_padding`."""
        extra = self.output_padding if output_size is None else self._extra(input, output_size)
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return getattr(F, f"conv_transpose{self._rank}d")(input, self.weight, self.bias, *options)

    def _extra(self, input: Tensor, output_size: Any) -> tuple[int, ...]:
        """The output padding that gives `output_size`."""
        given, wanted, extra = input.shape[-self._rank :], output_size[-self._rank :], []
        for axis, (size, target, stride) in enumerate(zip(given, wanted, self.stride, strict=True)):
            span = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            least = (size - 1) * stride + span - 2 * self.padding[axis]
            if not least <= target < least + stride:
                raise ValueError(
                    f"{type(self).__name__}: an input of size {size} gives an output of {least} to "
                    f"{least + stride - 1}, not {target}"
                )
            extra.append(target - least)
        return tuple(extra)


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`, which spreads each step over a window and so can lengthen."""

    _rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, which spreads each pixel over a window and so can enlarge."""

    _rank = 2
