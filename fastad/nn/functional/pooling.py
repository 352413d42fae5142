"""Maxima and averages over windows of pixels."""

import functools
import math
import operator
from typing import Any

import numpy as np

from fastad.core.access import dtype_of
from fastad.core.apply import cast, in_order, scaled
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.convolution import Sliding
from fastad.graph.tasks import Shape
from fastad.nn.functional.arguments import Sizes, as_numbers, of_rank, per_axis, to_images
from fastad.nn.functional.padding import with_borders
from fastad.nn.functional.sliding import FEW_TAPS, are_tiles, slidings, taps_of, tiled
from fastad.ops.arguments import is_empty_list, to_int
from fastad.ops.lookup import take_along, take_on
from fastad.ops.reductions import in_working_dtype

# For one axis, the pixel under each tap (a column) at each position (a row). Padding is -1.
Pixels = np.ndarray


def _to_pixels(operation: str, input: Tensor, rank: int) -> Tensor:
    x = to_images(operation, input, rank)
    if 0 in x.shape[-rank:]:
        raise RuntimeError(f"{operation}: expected at least one pixel, but got shape {x.shape}")
    return in_order(x)


class _Windows:
    """Where the windows of a pool lie, and the borders that they need."""

    def __init__(
        self,
        operation: str,
        sizes: Shape,
        kernel_size: Sizes,
        stride: Sizes | None,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> None:
        rank = len(sizes)
        taps = per_axis(operation, "kernel_size", kernel_size, rank)
        is_tiling = stride is None or is_empty_list(stride)
        strides = taps if is_tiling else per_axis(operation, "stride", stride, rank)
        dilations = per_axis(operation, "dilation", dilation, rank)
        widths = per_axis(operation, "padding", padding, rank, 0)
        if any(width > count // 2 for width, count in zip(widths, taps, strict=True)):
            raise RuntimeError(f"{operation}: padding {widths} exceeds half the kernel size {taps}")
        self.sizes, self.borders = sizes, []
        for axis, width in zip(map(Sliding, sizes, taps, strides, dilations), widths, strict=True):
            overhang = (axis.reach - axis.size - 2 * width) % axis.stride if ceil_mode else 0
            # A last window that would start in the padding is left out.
            is_needed = width + overhang < axis.reach
            self.borders.append((width, width + overhang if is_needed else width))
        self.axes = slidings(operation, sizes, self.borders, taps, strides, dilations)
        self.taps = math.prod(taps)

    def pixels(self, with_padding: bool = False) -> list[Pixels]:
        """`with_padding` takes the padding that was asked for as pixels, but not an overhang."""
        tables = []
        for axis, size, (width, _) in zip(self.axes, self.sizes, self.borders, strict=True):
            starts = np.arange(axis.positions)[:, None] * axis.stride
            table = starts + np.arange(axis.taps) * axis.dilation - (0 if with_padding else width)
            inside = (table >= 0) & (table < size + (2 * width if with_padding else 0))
            tables.append(np.where(inside, table, -1))
        return tables


def _adaptive_pixels(size: int, count: int) -> Pixels:
    position = np.arange(count)[:, None]
    starts, stops = position * size // count, -(-(position + 1) * size // count)
    table = starts + np.arange((stops - starts).max())
    return np.where(table < stops, table, -1)


def _flat_pixels(tables: list[Pixels], sizes: Shape) -> Pixels:
    """The tables of all axes as one, of the shape (*positions, taps), into the flattened image."""
    flat = np.zeros(1, np.int64)
    for table, size in zip(tables, sizes, strict=True):
        earlier, own = flat[..., None, :, None], table[:, None, :]
        flat = np.where((earlier < 0) | (own < 0), -1, earlier * size + own)
        flat = flat.reshape(*flat.shape[:-2], -1)
    return flat


def _unless_all_padding(maxima: Tensor, inside: np.ndarray) -> Tensor:
    """A dilated window can step over every pixel."""
    sees_pixel = inside.max(-1)
    if sees_pixel.all():
        return maxima
    dtype = dtype_of(maxima)
    lowest = -math.inf if dtype.kind == "f" else int(np.iinfo(dtype).min)
    return p.where(constant(sees_pixel), maxima, lowest)


def _max_by_taps(x: Tensor, windows: _Windows) -> Tensor:
    """The first maximum gets the gradient, or else the last NaN."""
    padded = with_borders(x, windows.borders)
    best, *others = taps_of(padded, windows.axes)
    if padded is x:
        for tap in others:
            best = p.where(_beats(tap, best), tap, best)
        return best if others else best.clone()
    inside = _flat_pixels(windows.pixels(), windows.sizes) >= 0
    for number, tap in enumerate(others, 1):
        wins = _beats(tap, best)
        if (is_first := inside.argmax(-1) == number).any():
            wins = wins | constant(is_first)
        if not inside[..., number].all():
            wins = wins & constant(inside[..., number].copy())
        best = p.where(wins, tap, best)
    return _unless_all_padding(best, inside)


def _beats(tap: Tensor, best: Tensor) -> Tensor:
    return (tap > best) | (tap != tap)


def _max_by_lookup(x: Tensor, tables: list[Pixels]) -> tuple[Tensor, Tensor]:
    """The maxima and their positions in the flattened image, for windows of any size."""
    image, pixels = x.flatten(-len(tables)), _flat_pixels(tables, x.shape[-len(tables) :])
    axis, inside = image.ndim - 1, pixels >= 0
    # Padding repeats the window's first pixel, which changes neither maximum nor position.
    first = np.take_along_axis(pixels, inside.argmax(-1)[..., None], -1)
    places = constant(np.maximum(np.where(inside, pixels, first), 0))
    seen = take_on(image.detach(), axis, places)
    last_nan = p.where(seen != seen, places, -1).amax(-1)
    first_peak = p.where(seen == seen.amax(-1, True), places, image.shape[-1]).amin(-1)
    indices = p.where(last_nan >= 0, last_nan, first_peak)
    values = take_along(image, axis, indices.flatten(axis)).reshape(indices.shape)
    return _unless_all_padding(values, inside), indices


def _max_pool(
    operation: str,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each {rank}-D window that slides over the input's last axes.

    `stride` is by default `kernel_size`. With `return_indices`, the result is a pair, whose second
    says where each maximum lies in its flattened channel.
    """
    x = _to_pixels(operation, input, rank)
    if x.dtype == "bool":
        raise NotImplementedError(f"{operation}: not defined for tensors of dtype bool")
    sizes = x.shape[-rank:]
    windows = _Windows(operation, sizes, kernel_size, stride, padding, dilation, ceil_mode)
    if windows.taps <= FEW_TAPS and not return_indices:
        return _max_by_taps(x, windows)
    values, indices = _max_by_lookup(x, windows.pixels())
    return (values, indices) if return_indices else values


def _sums(x: Tensor, windows: _Windows) -> Tensor:
    x, axes = with_borders(x, windows.borders), windows.axes
    if windows.taps <= FEW_TAPS:
        return functools.reduce(operator.add, taps_of(x, axes))
    if are_tiles(axes):
        return tiled(x, axes).sum(tuple(range(-1, -2 * len(axes), -2)))
    return _sums_by_lookup(x, [np.array([*map(axis.seen_by, range(axis.taps))]).T for axis in axes])


def _sums_by_lookup(x: Tensor, tables: list[Pixels]) -> Tensor:
    for axis, table in enumerate(tables, x.ndim - len(tables)):
        inside = constant((table >= 0).reshape(*table.shape, *[1] * (x.ndim - 1 - axis)))
        x = p.where(inside, take_on(x, axis, constant(np.maximum(table, 0))), 0).sum(axis + 1)
    return x


def _divided(sums: Tensor, divisor: Tensor | int) -> Tensor:
    if sums.dtype.is_floating_point:
        return scaled(p.div, sums, divisor)
    return sums.div(divisor, rounding_mode="trunc")


def _averages(sums: Tensor, tables: list[Pixels]) -> Tensor:
    counts = functools.reduce(np.multiply.outer, [(table >= 0).sum(1) for table in tables])
    if counts.min() == counts.max():
        return _divided(sums, int(counts.max()))
    return _divided(sums, constant(counts.astype(dtype_of(sums))))


def _avg_pool(
    operation: str,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each {rank}-D window that slides over the input's last axes.

    `stride` is by default `kernel_size`. Unlike in torch, the 1-D pool has `divisor_override` too.
    """
    x, dtype = as_numbers(operation, _to_pixels(operation, input, rank))
    x = x if dtype.kind == "f" else x.long()
    windows = _Windows(operation, x.shape[-rank:], kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override is None:
        return cast(_averages(_sums(x, windows), windows.pixels(count_include_pad)), dtype)
    if not (divisor := to_int(operation, divisor_override)):
        raise RuntimeError(f"{operation}: divisor_override cannot be zero")
    return cast(_divided(_sums(x, windows), divisor), dtype)


max_pool1d, max_pool2d = of_rank(1, _max_pool), of_rank(2, _max_pool)
avg_pool1d, avg_pool2d = of_rank(1, _avg_pool), of_rank(2, _avg_pool)


def _adapted(operation: str, sizes: Shape, output_size: Any) -> tuple[Shape | None, list[Pixels]]:
    """The size of the windows if they are equal tiles, and their pixels in any case."""
    if isinstance(output_size, list | tuple) and len(output_size) == len(sizes):
        pairs = zip(output_size, sizes, strict=True)
        output_size = [size if count is None else count for count, size in pairs]
    counts = per_axis(operation, "output_size", output_size, len(sizes))
    tiles, rests = zip(*map(divmod, sizes, counts), strict=True)
    return None if any(rests) else tiles, list(map(_adaptive_pixels, sizes, counts))


def _adaptive_max_pool(
    operation: str, rank: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    """The maximum of each {rank}-D window, of as many as make `output_size`.

    With `return_indices`, their positions come second. Unlike in torch, a size of 0 raises.
    """
    x = _to_pixels(operation, input, rank)
    tiles, tables = _adapted(operation, x.shape[-rank:], output_size)
    if tiles:
        return _max_pool(f"max_pool{rank}d", rank, x, tiles, return_indices=return_indices)
    values, indices = _max_by_lookup(x, tables)
    return (values, indices) if return_indices else values


def _adaptive_avg_pool(operation: str, rank: int, input: Tensor, output_size: Any) -> Tensor:
    """The mean of each {rank}-D window, of as many as make `output_size`.

    Unlike in torch, a size of 0 raises.
    """
    x, dtype = in_working_dtype(operation, _to_pixels(operation, input, rank))
    tiles, tables = _adapted(operation, x.shape[-rank:], output_size)
    if tiles:
        return cast(_avg_pool(f"avg_pool{rank}d", rank, x, tiles), dtype)
    return cast(_averages(_sums_by_lookup(x, tables), tables), dtype)


adaptive_max_pool1d = of_rank(1, _adaptive_max_pool)
adaptive_max_pool2d = of_rank(2, _adaptive_max_pool)
adaptive_avg_pool1d = of_rank(1, _adaptive_avg_pool)
adaptive_avg_pool2d = of_rank(2, _adaptive_avg_pool)
