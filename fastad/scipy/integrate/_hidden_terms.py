"""The error that a step makes in the gradient, through terms that the solution does not show.

With `a` at zero, `a * sin(20 * t)` adds nothing to the solution's error, and yet steps that skip
its waves give a wrong gradient in `a`. So a step must also resolve the slope's derivative in what
may switch a term on: the tensors that it captures, and the components that are at rest.
"""

import math
from functools import reduce

import numpy as np

import fastad as fa
from fastad import Tensor
from fastad.autograd.nudging import tangents_of
from fastad.scipy.integrate._problem import Point, Problem, combined

# Uneven, so that neither a period nor a symmetry hides between them.
_NODES = 0, 0.13, 0.37, 0.58, 0.83, 1
_FINEST_RTOL = 1e-9
_FINEST_SHARE = 1e-5  # which is above the noise of a slope in float32


def hidden_error(problem: Problem, at: Point, to: Point, is_still: Tensor) -> Tensor:
    """Of the step between two points, as a share of what is allowed."""
    t, y, h, change = (each.detach() for each in (at.t, at.y, to.size, to.y - at.y))

    def slopes(push: Tensor) -> list[Tensor]:
        """On the step's chord, which has none of the solver's noise."""
        pushed = y + fa.where(is_still, h * push, 0)
        return [problem.slope(t + node * h, pushed + node * change) for node in _NODES]

    tangents = tangents_of(slopes, fa.zeros_like(y))
    with fa.no_grad():
        # One difference alone may vanish by chance.
        roughness = fa.maximum(*(_roughness(_NODES[i:][:5], tangents[i:][:5]) for i in (0, 1)))
        peak, rtol = reduce(fa.maximum, map(abs, tangents)), problem.rtol.min()
        # A smooth term has about this share where RK45 keeps to the tolerance.
        share = (3 * rtol ** (4 / 5)).clamp(min=_FINEST_SHARE)
        # A jump is as rough in any step, so one that lies within this time has been found.
        instant = abs(problem.end - problem.start) / 100 * rtol.clamp(min=_FINEST_RTOL)
        instant = instant + 100 * math.ulp(1) * abs(t)
        allowed = problem.scale(y, to.y) + peak * (share * abs(h) + instant)
        return (abs(h) * roughness / allowed).nan_to_num(0, 0).max()


def _roughness(nodes: tuple[float, ...], samples: list[Tensor]) -> Tensor:
    """By how much the best cubic misses five samples."""
    weights = np.linalg.inv(np.vander(nodes))[0]
    return abs(combined((weights / abs(weights).sum()).tolist(), samples))
