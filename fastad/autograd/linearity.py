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


def _probe(model: Tensor, weights: tuple[float, float]) -> Tensor:
    """A combination of two fixed patterns."""
    steps = np.arange(1, model.numel() + 1).reshape(model.shape) * _GOLDEN
    values = weights[0] * (steps % 1 - 0.3) + weights[1] * (steps * steps % 1 - 0.1)
    return moved(constant(np.array(values, model.dtype.dtype)), model.device)


def is_linear(backward: Callable[[dict[int, Tensor]], Any], cotangents: dict[int, Tensor]) -> bool:
    """Whether `f(a - 3 b)` is `f(a) - 3 f(b)`, and a tiny multiple of `a` gives that of `f(a)`.

    Large values reach a bound that clips, and tiny ones show an offset or a threshold. No tape or
    graph holds anything of the trial.
    """
    scale = min(1e9, *(float(np.finfo(each.dtype).max) ** 0.25 for each in cotangents.values()))
    with switched(observer=None, recorder=None, grad_enabled=False, transposing=False):
        trials = [
            backward({place: _probe(each, weights) for place, each in cotangents.items()})
            for weights in ((scale, 0), (0, scale), (scale, -3 * scale), (1 / scale, 0))
        ]
    for results in zip(*trials, strict=True):
        if all(each is not None for each in results):
            a, b, both, tiny = (
                peek(each).astype(complex if each.is_complex() else float) for each in results
            )
            limits = np.finfo(results[0].dtype)
            with np.errstate(all="ignore"):
                scaling = abs(a - tiny * scale**2) - float(limits.tiny) * scale**2  # may underflow
                error = np.maximum(abs(a - 3 * b - both), scaling)
                size = abs(a) + 3 * abs(b) + abs(both)
            largest = size.max(where=np.isfinite(size), initial=0)
            if (error > limits.eps ** (1 / 3) * largest).any():
                return False
    return True
