"""The error that a step makes in the gradient, through terms that the solution does not show.

With `a` at zero, `a * sin(20 * t)` adds nothing to the solution's error, and yet steps that skip
its waves give a wrong gradient in `a`. So a step must also resolve, in time, the slope's derivative
in what may switch a term on: the tensors that it captures, and the components that are at rest.

The state is held still. If it moved, steps would have to find each kink of each `relu`.
"""

import math
from functools import reduce

import numpy as np

import fastad as fa
from fastad import Tensor
from fastad.autograd.nudging import tangents_of
from fastad.scipy._solvers import Lazy
from fastad.scipy.integrate._problem import Point, Problem, combined, rms

# Uneven, so that neither a period nor a symmetry hides between them.
_NODES = 0, 0.13, 0.37, 0.58, 0.83, 1
# Weights that tell by how much the best cubic misses the first five samples, and the last five.
# One difference alone may vanish by chance.
_differences = [np.linalg.inv(np.vander(five))[0] for five in (_NODES[:-1], _NODES[1:])]
_EARLY, _LATE = ((each / abs(each).sum()).tolist() for each in _differences)
_FINEST_RTOL = 1e-9
_FINEST_SHARE = 1e-4  # which is above the noise of a slope in float32


def reads_time(problem: Problem, at: Point) -> bool:
    """Whether the slope does anything at all with its time, in this state."""
    t = at.t.detach().clone()  # now, since its first use may be in a branch that is undone
    time = Lazy._made_by(lambda: t)
    problem.slope(time, at.y.detach())
    return time._is_made()


def hidden_error(problem: Problem, at: Point, to: Point, is_still: Tensor) -> Tensor:
    """Of the step between two points, as a share of what is allowed."""
    t, y, h = (each.detach() for each in (at.t, at.y, to.size))

    def slopes(push: Tensor) -> list[Tensor]:
        pushed = y + fa.where(is_still, h * push, 0)
        return [problem.slope(t + node * h, pushed) for node in (0, *_NODES)]

    again, *tangents = tangents_of(slopes, fa.zeros_like(y))
    with fa.no_grad():
        early, late = combined(_EARLY, tangents[:-1]), combined(_LATE, tangents[1:])
        roughness = fa.maximum(abs(early), abs(late))
        peak, rtol = reduce(fa.maximum, map(abs, tangents)), problem.rtol.min()
        # A smooth term has about this share where RK45 keeps to the tolerance.
        share = (3 * rtol ** (4 / 5)).clamp(min=_FINEST_SHARE)
        # No step makes a jump smooth. One this short is accurate for a hundred jumps in the span.
        shortest = abs(problem.end - problem.start) / 100 * rtol.clamp(min=_FINEST_RTOL)
        shortest = shortest + 100 * math.ulp(1) * abs(t)
        allowed = problem.scale(y, to.y) + peak * (share * abs(h) + shortest)
        is_random = (abs(again - tangents[0]) > share * peak).any()  # which no step resolves
        return rms(fa.where(is_random | ~peak.isfinite(), 0, h * roughness), allowed)
