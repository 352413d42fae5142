"""One step of Dormand and Prince's explicit Runge-Kutta pair, of orders 5 and 4."""

import fastad as fa
from fastad import Tensor
from fastad.core.read import may_happen
from fastad.scipy.integrate._problem import Attempt, Point, Problem, combined, rms

ERROR_ORDER = 4

_NODES = 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1
# The last row gives the new state, so the last slope is the next step's first.
_TABLEAU = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40
# Shampine's term, which raises the cubic between two points to order 4.
_QUARTIC = (
    -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
    701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423,
)  # fmt: skip


def attempt(problem: Problem, at: Point, h: Tensor, is_retry: Tensor) -> Attempt:
    states, slopes = _stages(problem, at, h)
    with fa.no_grad():
        error = rms(h * combined(_ERROR, slopes), problem.scale(at.y, states[-1]))
        is_accepted, growth = error < 1, 0.9 * error ** (-1 / (ERROR_ORDER + 1))
        stiffness = abs(h) * (slopes[-1] - slopes[-2]).norm() / (states[-1] - states[-2]).norm()
    if any(each.requires_grad for each in slopes + states) and may_happen(~is_accepted):
        # A rejected step may have overflowed, and no gradient must pass through that.
        h = fa.where(is_accepted, h, 0)
        states, slopes = _stages(problem, at, h)
    change = states[-1] - at.y
    first = h * slopes[0] - change
    second, third = change - h * slopes[-1] - first, h * combined(_QUARTIC, slopes)
    piece = fa.stack([at.y, change, first, second, third])
    return Attempt(is_accepted, growth, states[-1], slopes[-1], piece, len(_NODES), stiffness)


def _stages(problem: Problem, at: Point, h: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    states, slopes = [at.y], [at.slope]
    for node, weights in zip(_NODES, _TABLEAU, strict=True):
        states.append(at.y + h * combined(weights, slopes))
        slopes.append(problem.slope(at.t + node * h, states[-1]))
    return states, slopes
