"""Windows that slide over the last axes of a tensor."""

from itertools import product

from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.convolution import Sliding, Slidings
from fastad.graph.primitives.primitive import Window
from fastad.graph.tasks import Shape
from fastad.nn.functional.padding import Borders

# A window with at most this many taps is written out tap by tap, so that it fuses.
FEW_TAPS = 25


def slidings(
    operation: str, sizes: Shape, borders: Borders, taps: Shape, strides: Shape, dilations: Shape
) -> Slidings:
    padded = tuple(size + sum(pair) for size, pair in zip(sizes, borders, strict=True))
    axes = tuple(map(Sliding, padded, taps, strides, dilations))
    if any(axis.positions < 1 for axis in axes):
        raise RuntimeError(
            f"{operation}: a kernel that spans {tuple(axis.reach for axis in axes)} does not fit "
            f"in the padded input's {padded}"
        )
    return axes


def are_tiles(axes: Slidings) -> bool:
    """Whether the windows lie side by side."""
    return all(axis.reach == axis.taps == axis.stride for axis in axes)


def tiled(x: Tensor, axes: Slidings) -> Tensor:
    """With each of the last axes split in two, for positions and taps. What is left is dropped."""
    outer = x.shape[: x.ndim - len(axes)]
    covered = (*outer, *(axis.positions * axis.taps for axis in axes))
    x = x if covered == x.shape else p.window(x, param=tuple(map(range, covered)))
    return x.reshape(*outer, *(size for axis in axes for size in (axis.positions, axis.taps)))


def taps_of(x: Tensor, axes: Slidings) -> list[Tensor]:
    """What each tap of the window sees at every position, in row-major order."""
    outer = tuple(map(range, x.shape[: x.ndim - len(axes)]))
    parts: list[list[Window]]
    if are_tiles(axes):
        # These windows are plainly disjoint, so their gradients are stored and need not be added.
        x = tiled(x, axes)
        parts = [[(range(axis.positions), tap) for tap in range(axis.taps)] for axis in axes]
    else:
        parts = [[(axis.seen_by(tap),) for tap in range(axis.taps)] for axis in axes]
    return [p.window(x, param=sum(tap, outer)) for tap in product(*parts)]
