"""Convolutions. Inside, the channels come last, so that a product's vectors lie along them."""

import functools
import math
import operator

from fastad.core.apply import cast, in_order, narrowed
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.convolution import Sliding, Slidings, convolve, spread
from fastad.graph.tasks import Shape
from fastad.nn.functional import arguments
from fastad.nn.functional.arguments import Sizes, of_rank, per_axis
from fastad.nn.functional.padding import Borders, with_borders
from fastad.nn.functional.sliding import FEW_TAPS, slidings, taps_of
from fastad.ops.arguments import to_int
from fastad.ops.joining import stack


class _Operands:
    """An input as (groups, samples, *pixels, channels), and the weight that goes with it."""

    def __init__(
        self, operation: str, rank: int, input: Tensor, weight: Tensor, groups: int
    ) -> None:
        self.operation, self.groups = operation, to_int(operation, groups)
        images = arguments.to_images(operation, input, rank)
        x, self.dtype = arguments.as_numbers(operation, narrowed(images, weight), or_complex=True)
        weight = to_tensor(operation, weight)
        if weight.ndim != rank + 2 or 0 in weight.shape[2:]:
            raise RuntimeError(
                f"{operation}: expected a weight with 2 dimensions of channels and {rank} of a "
                f"kernel that is not empty, but got shape {weight.shape}"
            )
        weight = arguments.to_parameter(operation, "a weight", weight, weight.shape, self.dtype)
        if self.groups < 1 or len(weight) % self.groups:
            raise RuntimeError(
                f"{operation}: a weight of shape {weight.shape} cannot form {groups} equal groups"
            )
        self.is_batched = x.ndim == rank + 2
        self.x, self.weight = x if self.is_batched else x.unsqueeze(0), weight.to(x.dtype)

    def image(self, channels: int) -> Tensor:
        samples, own, *pixels = self.x.shape
        if own != channels:
            raise RuntimeError(
                f"{self.operation}: with groups={self.groups}, a weight of shape "
                f"{self.weight.shape} expects an input with {channels} channels, but got {own}"
            )
        grouped = self.x.reshape(samples, self.groups, channels // self.groups, *pixels)
        return grouped.permute(1, 0, *range(3, grouped.ndim), 2)

    def filters(self) -> Tensor:
        """For each group, a row for each filter, with a column for each tap and channel."""
        count, channels, *taps = self.weight.shape
        rows = self.weight.permute(0, *range(2, self.weight.ndim), 1)
        return rows.reshape(self.groups, count // self.groups, math.prod(taps) * channels)

    @property
    def is_depthwise(self) -> bool:
        """Whether each channel has one small filter to itself."""
        count, channels, *taps = self.weight.shape
        is_alone = 1 < self.groups == count == self.x.shape[1] and channels == 1
        return is_alone and math.prod(taps) <= FEW_TAPS

    def by_taps(self, borders: Borders, axes: Slidings) -> Tensor:
        """A depthwise product would have one column, while this runs along all the channels."""
        factors = self.weight.reshape(self.groups, -1, *[1] * len(axes)).unbind(1)
        seen = taps_of(with_borders(self.x, borders), axes)
        return in_order(functools.reduce(operator.add, map(operator.mul, seen, factors)))

    def channels_first(self, image: Tensor) -> Tensor:
        groups, samples, *pixels, channels = image.shape
        # Torch's users count on `view` working. A tape drops this copy and chooses its own layout.
        y = p.clone(image.permute(1, 0, -1, *range(2, image.ndim - 1)), param="C")
        return y.reshape(samples, groups * channels, *pixels)

    def result(self, y: Tensor, bias: Tensor | None) -> Tensor:
        if bias is not None:
            bias = arguments.to_parameter(self.operation, "a bias", bias, y.shape[1:2], self.dtype)
            y = y + bias.reshape(len(bias), *[1] * (y.ndim - 2))
        return cast(y if self.is_batched else y.squeeze(0), self.dtype)


def borders_for(
    operation: str, padding: Sizes | str, taps: Shape, strides: Shape, dilations: Shape
) -> Borders:
    if padding == "same":
        if max(strides) > 1:
            raise RuntimeError(f"{operation}: padding='same' needs a stride of 1, not {strides}")
        totals = [(count - 1) * step for count, step in zip(taps, dilations, strict=True)]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, str) and padding != "valid":
        raise RuntimeError(f"{operation}: padding must be 'valid', 'same' or sizes: {padding!r}")
    widths = per_axis(operation, "padding", 0 if padding == "valid" else padding, len(taps), 0)
    return [(width, width) for width in widths]


def _conv(
    operation: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The {rank}-D cross-correlation of `input` with the filters in `weight`, plus `bias`.

    The input is (batch, channels, *pixels), or lacks the batch. The weight is (filters, channels /
    groups, *kernel). `padding` may also be "same" or "valid".
    """
    operands = _Operands(operation, rank, input, weight, groups)
    _, channels, *taps = operands.weight.shape
    strides = per_axis(operation, "stride", stride, rank)
    dilations = per_axis(operation, "dilation", dilation, rank)
    borders = borders_for(operation, padding, tuple(taps), strides, dilations)
    axes = slidings(operation, operands.x.shape[2:], borders, tuple(taps), strides, dilations)
    if operands.is_depthwise:
        return operands.result(operands.by_taps(borders, axes), bias)
    image = with_borders(operands.image(channels * operands.groups), [*borders, (0, 0)])
    responses = convolve(image, operands.filters().mT, param=axes)
    return operands.result(operands.channels_first(responses), bias)


def _conv_transpose(
    operation: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv{rank}d`, which spreads each pixel over a window, plus `bias`.

    The weight is (input channels, output channels / groups, *kernel).
    """
    operands = _Operands(operation, rank, input, weight, groups)
    channels, _, *taps = operands.weight.shape
    image = operands.image(channels)
    strides = per_axis(operation, "stride", stride, rank)
    dilations = per_axis(operation, "dilation", dilation, rank)
    widths = per_axis(operation, "padding", padding, rank, 0)
    extras = per_axis(operation, "output_padding", output_padding, rank, 0)
    axes: Slidings = ()
    borders = list(zip(widths, extras, strict=True))
    windows = zip(image.shape[2:-1], taps, strides, dilations, borders, strict=True)
    for count, size, step, gap, (width, extra) in windows:
        covered = (count - 1) * step + (size - 1) * gap + 1
        if extra >= max(step, gap):
            raise RuntimeError(f"{operation}: output_padding must be below stride or dilation")
        if not count or covered + extra <= 2 * width:
            raise RuntimeError(f"{operation}: an input of {operands.x.shape} leaves no output")
        axes += (Sliding(covered, size, step, gap),)
    full = spread(image, operands.filters(), param=axes)
    full = with_borders(full, [*((0, max(extra - width, 0)) for width, extra in borders), (0, 0)])
    crops = [(-width, min(extra - width, 0)) for width, extra in borders]
    return operands.result(operands.channels_first(with_borders(full, [*crops, (0, 0)])), bias)


conv1d, conv2d, conv3d = (of_rank(rank, _conv) for rank in (1, 2, 3))
conv_transpose1d, conv_transpose2d = of_rank(1, _conv_transpose), of_rank(2, _conv_transpose)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Each window of a 2-D image as a column: (batch, channels * taps, positions)."""
    x = arguments.to_images("unfold", input, 2)
    borders = [(width, width) for width in per_axis("unfold", "padding", padding, 2, 0)]
    given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    sizes = (per_axis("unfold", name, value, 2) for name, value in given.items())
    axes = slidings("unfold", x.shape[-2:], borders, *sizes)
    patches = stack(taps_of(with_borders(x, borders), axes), -3)
    return patches.flatten(-2).flatten(-3, -2)
