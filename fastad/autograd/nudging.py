"""How a function's results move if its argument and all that it captures are nudged together."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.autograd.anomaly import undetected
from fastad.autograd.derivative import Derivative, Tensors, or_zeros
from fastad.autograd.engine import reachable
from fastad.autograd.modes import no_grad
from fastad.core.mode import next_serial, switched
from fastad.core.node import Node
from fastad.core.tensor import Tensor, constant

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def tangents_of(function: Callable[[Tensor], list[Tensor]], x: Tensor) -> list[Tensor]:
    """Along one fixed direction in `x` and in the captured tensors that need gradients.

    If a `Function` has no forward mode, each tangent is one number: a weighted sum of its elements.
    """
    # These values only steer their caller, so a NaN among them is no anomaly.
    with undetected(), switched(grad_enabled=True, saves_copies=True):
        x, start = x.detach().requires_grad_().clone(), next_serial()
        results = function(x)
        slope = Derivative(results, (), create_graph=False, barrier=start)
        slope.targets = [*_captured(slope.roots, start)]
        with no_grad():
            try:
                forward = slope.transposed
                return or_zeros(forward.pull(_direction(forward.outputs)), results)
            except RuntimeError:  # reverse mode raises again if the cause is another
                return [_weighted_tangent(slope, at, each) for at, each in enumerate(results)]


def _captured(roots: Sequence[Node | None], start: int) -> dict[Node, None]:
    """In the order of their use, which unlike their age is the same on a tape as eagerly."""
    new = [node for node in reachable(filter(None, roots), start) if node.serial > start]
    used = [edge for node in new for edge in node.edges]
    return dict.fromkeys(node for node in (*used, *roots) if node and node.serial < start)


def _weighted_tangent(slope: Derivative, at: int, result: Tensor) -> Tensor:
    pulled = slope.pull(_direction([result if i == at else None for i in range(len(slope.roots))]))
    pairs: Any = zip(pulled, _direction(pulled), strict=True)
    return sum(((g * v).sum().real for g, v in pairs if g is not None), result.new_zeros(()))


def _direction(models: Tensors) -> list[Tensor | None]:
    """Elements near 1 and -1 by turns, of which no two are equal, so that little cancels."""
    direction: list[Tensor | None] = []
    count = 0
    for model in models:
        if model is not None:
            places = np.arange(count, count := count + model.numel())
            elements = np.where(places % 2, -1, 1) * (0.5 + places * _GOLDEN_RATIO % 1)
            model = constant(elements.reshape(model.shape)).to(model)
        direction.append(model)
    return direction
