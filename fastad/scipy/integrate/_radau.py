"""One step of the implicit Radau IIA method of order 5, after Hairer and Wanner.

The unknowns `z` are the changes of the state at three nodes, of which the last ends the step.
"""

from functools import partial

import numpy as np

import fastad as fa
from fastad import Tensor, func, linalg
from fastad.autograd.implicit import implicitly
from fastad.scipy.integrate._problem import Attempt, Point, Problem, interpolate, rms

ERROR_ORDER = 3
_MOST_ITERATIONS = 7

_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_POWERS = _NODES[:, None] ** np.arange(1, 4)
_TO_CUBIC = np.linalg.inv(_POWERS)  # from `z` to the coefficients of the fraction's powers
_TO_SLOPES = _POWERS / _NODES[:, None] * np.arange(1, 4) @ _TO_CUBIC  # the tableau's inverse
_ERROR = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3
# In this basis Newton's equations split into one block for a real eigenvalue and one for a pair.
_values, _vectors = np.linalg.eig(_TO_SLOPES)
_pair, _, _real = _values.imag.argsort()[[0, 2, 1]]
_BASIS = np.stack([_vectors[:, _real].real, _vectors[:, _pair].real, _vectors[:, _pair].imag], 1)
_TO_BASIS = np.linalg.inv(_BASIS)
_BLOCKS = _TO_BASIS @ _TO_SLOPES @ _BASIS


def attempt(problem: Problem, at: Point, h: Tensor, is_retry: Tensor) -> Attempt:
    with fa.no_grad():
        single, double = _inverses(problem, at, h)
        z, has_converged, iterations = _collocate(problem, at, h, single, double)
        # Through `single`, the error of a stiff component is damped as the component is.
        defect = _product(_ERROR, z) / h
        errors = single @ (at.slope + defect)
        refined = single @ (problem.slope(at.t, at.y + errors) + defect)
        error = rms(fa.where(is_retry, refined, errors), problem.scale(at.y, at.y + z[-1]))
        is_accepted = has_converged & (error < 1)
        safety = 0.9 * (2 * _MOST_ITERATIONS + 1) / (2 * _MOST_ITERATIONS + iterations.double())
        growth = fa.where(has_converged, safety * error ** (-1 / (ERROR_ORDER + 1)), 0.5)
        z = fa.where(is_accepted, z, 0)
        slope = problem.slope(at.t + fa.where(is_accepted, h, 0), at.y + z[-1])
    residual = partial(_residual, problem, at, fa.where(is_accepted, h, 0))
    z = implicitly(residual, z)
    linear, _, cubic = _product(_TO_CUBIC, z)
    piece = fa.stack([at.y, z[-1], linear - z[-1], -cubic, fa.zeros_like(cubic)])
    return Attempt(is_accepted, growth, at.y + z[-1], slope, piece, 3 * iterations + 2)


def _residual(problem: Problem, at: Point, h: Tensor, z: Tensor) -> Tensor:
    slopes = [problem.slope(at.t + c * h, at.y + z[i]) for i, c in enumerate(_NODES.tolist())]
    return _product(_TO_SLOPES, z) - h * fa.stack(slopes)


def _inverses(problem: Problem, at: Point, h: Tensor) -> tuple[Tensor, Tensor]:
    """Of both blocks of Newton's matrix. It is only a guide, so an infinite slope may go."""
    jacobian = func.jacrev(partial(problem.slope, at.t))(at.y).nan_to_num(0, 0, 0)
    identity = fa.eye(len(at.y), dtype=h.dtype, device=h.device)
    (real, _, _), (_, diagonal, upper), (_, lower, _) = _BLOCKS.tolist()
    shifted = diagonal / h * identity - jacobian
    rows = [shifted, upper / h * identity], [lower / h * identity, shifted]
    blocks = real / h * identity - jacobian, fa.cat([fa.cat(row, 1) for row in rows])
    return linalg.inv_ex(blocks[0])[0], linalg.inv_ex(blocks[1])[0]


def _collocate(
    problem: Problem, at: Point, h: Tensor, single: Tensor, double: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Simplified Newton iterations, from the last step's cubic, for as long as they contract."""
    scale, rtol = problem.scale(at.y), problem.rtol.min()
    tolerance = fa.maximum(10 * np.finfo(float).eps.item() / rtol, rtol.sqrt().clamp(max=0.03))

    def goes_on(z: Tensor, size: Tensor, rate: Tensor, done: Tensor, count: Tensor) -> Tensor:
        return ~done & (rate < 1) & (count < _MOST_ITERATIONS)

    def improve(z: Tensor, size: Tensor, rate: Tensor, done: Tensor, count: Tensor) -> tuple:
        excess = _product(_TO_BASIS, _residual(problem, at, h, z)) / h
        change = fa.cat([single @ excess[0], double @ excess[1:].flatten()]).reshape(z.shape)
        change = _product(_BASIS, change)
        new_size = rms(change, scale)
        rate = new_size / size
        is_close = (count > 0) & (rate < 1) & (rate / (1 - rate) * new_size < tolerance)
        return z - change, new_size, rate, is_close | (new_size < tolerance / 100), count + 1

    ahead = interpolate(at.piece, 1 + h.new_tensor(_NODES.tolist()) * h / at.size) - at.y
    zero = fa.zeros_like(h)
    start = fa.where(at.size == 0, 0, ahead), zero + np.inf, zero, zero.bool(), zero.long()
    z, _, _, has_converged, count = fa.while_loop(goes_on, improve, start)
    return z, has_converged, count


def _product(weights: np.ndarray, z: Tensor) -> Tensor:
    return (z.new_tensor(weights.tolist())[..., None] * z).sum(-2)
