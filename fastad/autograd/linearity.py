"""Whether a user's `backward` is linear in its gradients, as forward mode needs it to be."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.core.devices import moved
from fastad.core.mode import switched
from fastad.core.read import peek
from fastad.core.tensor import Tensor, constant

_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples have fractions with no period


def _probe(model: Tensor, weights: tuple[int, int]) -> Tensor:
    """A combination of two fixed patterns, large enough to reach any bound that clips."""
    steps = np.arange(1, model.numel() + 1).reshape(model.shape) * _GOLDEN
    values = weights[0] * (steps % 1 - 0.3) + weights[1] * (steps * steps % 1 - 0.1)
    scale = np.finfo(model.dtype.dtype).max ** 0.25
    return moved(constant(np.array(min(scale, 1e9) * values, model.dtype.dtype)), model.device)


def is_linear(backward: Callable[[dict[int, Tensor]], Any], cotangents: dict[int, Tensor]) -> bool:
    """Whether `f(a - 3 b)` is `f(a) - 3 f(b)`. No tape or graph holds anything of the trial."""
    with switched(observer=None, recorder=None, grad_enabled=False, transposing=False):
        trials = [
            backward({place: _probe(each, weights) for place, each in cotangents.items()})
            for weights in ((1, 0), (0, 1), (1, -3))
        ]
    for results in zip(*trials, strict=True):
        if all(each is not None for each in results):
            a, b, both = (peek(each).astype(float) for each in results)
            with np.errstate(all="ignore"):
                error, size = abs(a - 3 * b - both), abs(a) + 3 * abs(b) + abs(both)
            rounding = np.finfo(results[0].dtype.dtype).eps ** (1 / 3)
            if (error > rounding * size.max(where=np.isfinite(size), initial=0)).any():
                return False
    return True
