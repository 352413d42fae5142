"""The order in memory of what is computed from a convolution's result.

That has its channels last. Values that follow suit are read in whole vectors by the pools and
norms between two convolutions, and the next one reads them where they lie.
"""

import math

import numpy as np

from fastad.graph.primitives.basic import inverse_order
from fastad.graph.primitives.primitive import Window
from fastad.graph.statements import Buffer, Region
from fastad.graph.tasks import Shape


def ordered_like(model: Region, dtype: np.dtype, shape: Shape, window: Window) -> Region:
    """New memory in which the axes of `window` lie in the order of the squeezed `model`'s."""
    strides, stride, distances = iter(model.strides), math.inf, []
    for part in window:
        # An axis that the model lacks goes just inside the one before it.
        if isinstance(part, range) and len(part) > 1:
            stride = abs(next(strides))
        distances.append(stride)
    order = tuple(sorted(range(len(shape)), key=lambda axis: -distances[axis]))
    stored = Region.whole(Buffer(dtype, math.prod(shape)), tuple(shape[axis] for axis in order))
    return stored.permuted(inverse_order(order))
