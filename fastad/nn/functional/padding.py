"""Borders around the last axes of a tensor."""

from collections.abc import Sequence
from typing import Any

from fastad.core.access import is_view
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.arguments import to_ints
from fastad.ops.joining import cat
from fastad.ops.views import along
from fastad.ops.writing import fitted

# What to add before and after each of the last axes. A negative width removes elements.
Borders = Sequence[tuple[int, int]]


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    """The input with borders, whose widths `pad` gives in pairs, from the last axis backwards.

    The mode is "constant", "reflect", "replicate" or "circular". A negative width crops.
    """
    x, widths = to_tensor("pad", input), to_ints("pad", (pad,))
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise RuntimeError(
            f"pad: expected a pair of widths for at most {x.ndim} dimensions, but got {widths}"
        )
    borders = list(zip(widths[-2::-2], widths[::-2], strict=True))
    if mode == "constant":
        result = with_borders(x, borders, 0 if value is None else value)
        return result.clone() if result is x or is_view(result) else result
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}"
        )
    if value is not None and value != 0:
        raise RuntimeError(f"pad: mode {mode!r} takes no value")
    if not 1 <= len(borders) <= 3 or x.ndim - len(borders) not in (1, 2):
        raise NotImplementedError(
            f"pad: mode {mode!r} pads one to three dimensions that follow one or two others, but "
            f"got widths {widths} for shape {x.shape}"
        )
    x = _cropped(x, borders) if mode == "circular" else x
    for axis, (before, after) in enumerate(borders, x.ndim - len(borders)):
        if mode == "circular":
            before, after = max(before, 0), max(after, 0)
        x = _extended(x, axis, before, after, mode)
    return x


def _cropped(x: Tensor, borders: Borders) -> Tensor:
    for axis, (before, after) in enumerate(borders, x.ndim - len(borders)):
        start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
        if stop < start:
            raise RuntimeError(
                f"pad: widths {before} and {after} remove more than the {x.shape[axis]} elements "
                f"of dimension {axis}"
            )
        x = along(x, axis, range(start, stop)) if min(before, after) < 0 else x
    return x


def with_borders(x: Tensor, borders: Borders, value: Any = 0) -> Tensor:
    """`x` amid a constant. If nothing is added, this is `x` or a view of it."""
    x = _cropped(x, borders)
    added = [(max(before, 0), max(after, 0)) for before, after in borders]
    axes = list(zip(x.shape, [(0, 0)] * (x.ndim - len(added)) + added, strict=True))
    shape = tuple(before + size + after for size, (before, after) in axes)
    inside = tuple(range(before, before + size) for size, (before, _) in axes)
    if shape == x.shape:
        return x
    if type(value) is int and value == 0:
        return p.assemble(x, param=(shape, (inside,), True))
    return p.update(fitted("pad", value, x, shape), x, param=inside)


def _extended(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[axis]
    widest = {"reflect": size - 1, "circular": size}.get(mode, max(before, after))
    if max(before, after) > (widest if size else 0) or before + size + after < 0:
        raise RuntimeError(
            f"pad: widths {before} and {after} do not suit dimension {axis} of size {size} in "
            f"mode {mode!r}"
        )
    start, stop = -before, size + after
    parts = []
    # Each run of coordinates lies before the tensor, in it, or after it.
    for first, end in (
        (start, min(stop, 0)),
        (max(start, 0), min(stop, size)),
        (max(start, size), stop),
    ):
        if first < end:
            parts.append(_run(x, axis, first, end - first, mode))
    return cat(parts or [along(x, axis, range(0))], axis)


def _run(x: Tensor, axis: int, first: int, count: int, mode: str) -> Tensor:
    size = x.shape[axis]
    if 0 <= first < size or mode == "circular":
        return along(x, axis, range(first % size, first % size + count))
    edge = 0 if first < 0 else size - 1
    if mode == "reflect":
        return along(x, axis, range(2 * edge - first, 2 * edge - first - count, -1))
    return along(x, axis, range(edge, edge + 1)).expand(
        *x.shape[:axis], count, *x.shape[axis + 1 :]
    )
