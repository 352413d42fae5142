"""Linear algebra on complex matrices.

Put `[[x, -y], [y, x]]` for each `x + iy`, and products, inverses and exponentials are those of real
matrices, with the kernels and derivatives that they have. Determinants, eigenvectors and singular
vectors do not carry over in that way, so they have primitives.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.core.mode import mode
from fastad.core.read import require
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import complex_matrices as routines
from fastad.graph.primitives import complexes as c
from fastad.graph.primitives import solving as f
from fastad.graph.primitives import spectral
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.primitives.solving import Triangle
from fastad.graph.tasks import Shape
from fastad.ops.joining import stack

_PHASE_SLOPE = 1e-2  # as in torch, a smaller derivative in a vector's phase is taken for rounding


def as_real_columns(z: Tensor) -> Tensor:
    """Each row as two: its real parts, and its imaginary ones."""
    return stack([z.real, z.imag], -2).flatten(-3, -2)


def as_real_matrix(z: Tensor) -> Tensor:
    columns = as_real_columns(z), as_real_columns(c.join(-z.imag, z.real))
    return stack(columns, -1).flatten(-2)


def from_real_columns(x: Tensor) -> Tensor:
    return c.join(x[..., 0::2, :], x[..., 1::2, :])


def from_real_matrix(x: Tensor) -> Tensor:
    return from_real_columns(x[..., 0::2])


def by_real_matrices(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    return from_real_matrix(function(as_real_matrix(z)))


def substituted(a: Tensor, b: Tensor, param: Triangle) -> Tensor:
    """The real matrix is only triangular if the diagonal is real, so each row is scaled first."""
    a, upper = a.mT if param.transposed else a, param.upper != param.transposed
    rest = a.triu(1) if upper else a.tril(-1)
    if not param.unit:
        diagonal = a.diagonal(0, -2, -1).unsqueeze(-1)
        rest, b = rest / diagonal, b / diagonal
    system = as_real_matrix(rest), as_real_columns(b)
    x = f.solve_triangular(*system, param=Triangle(upper, unit=True))
    return from_real_columns(x)


def _operand(z: Tensor) -> Tensor:
    return c.as_pairs(z.mT)


def _parts(name: str, packed: Tensor, shape: Shape, full: bool) -> list[Tensor]:
    """The complex matrices and then the real values, for an operand of `shape`."""
    *matrices, values = packed.split(routines.sizes(name, shape, full), -1)
    shapes = spectral.layout(name, (shape[-2], shape[-3]), full)
    pairs = (x.reshape(*x.shape[:-1], n, m, 2) for x, (m, n) in zip(matrices, shapes, strict=False))
    return [*(c.join(*each.unbind(-1)).mT for each in pairs), values.clone()]


def _check_phases(operation: str, slopes: Tensor, *cotangents: Tensor) -> None:
    """A vector is only fixed up to a phase, so a loss must not depend on that."""
    if not mode.transposing:
        size = sum(each.detach().abs().sum(-2) for each in cotangents)
        message = (
            f"{operation}: complex vectors are only fixed up to a phase, and the loss depends on "
            "that phase, so it has no gradient"
        )
        is_free = ~(slopes.detach().abs() > _PHASE_SLOPE * (1 + size / 100))
        require(is_free, lambda: RuntimeError(message))


def _phase_slopes(vectors: Tensor, cotangent: Tensor) -> Tensor:
    return (vectors.conj() * cotangent).imag.sum(-2)


def _eigh_rule(g: Tensor, y: Tensor, shape: Shape) -> Tensor:
    (v, w), (gv, gw) = _parts("eigh", y, shape, False), _parts("eigh", g, shape, False)
    _check_phases("linalg.eigh", _phase_slopes(v, gv), gv)
    return _operand(spectral.eigh_cotangent(v, w, gv, gw))


def _svd_rule(g: Tensor, y: Tensor, param: bool, shape: Shape) -> Tensor:
    k = min(shape[-3:-1])
    (u, s, v), (gu, gs, gv) = (
        (left[..., :k], values, right.mH[..., :k])
        for left, right, values in (_parts("svd", each, shape, param) for each in (y, g))
    )
    slopes = _phase_slopes(u, gu)
    _check_phases("linalg.svd", slopes + _phase_slopes(v, gv), gu, gv)
    turns = c.join(gs, p.zero_wins(slopes, 1 / s))
    return _operand(spectral.svd_cotangent(u, s, v, gu, turns, gv))


def _factors(packed: Tensor, shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The signed pivots, L and U together, and the swaps, for an operand of `shape`."""
    *flat, swaps = packed.split(routines.sizes("pivots", shape, False), -1)
    pivots, both = (c.join(each[..., 0::2], each[..., 1::2]) for each in flat)
    return pivots, both.detach().reshape(shape[:-1]).mT, swaps.detach()


def _nudged(pivots: Tensor, both: Tensor) -> Tensor:
    """With each zero moved by less than rounding."""
    limits, sizes = np.finfo(both.dtype.dtype), pivots.detach().abs()
    smallest = p.where(sizes == 0, both.abs().amax((-2, -1))[..., None], sizes).amin(-1, True)
    nudge = (smallest * float(limits.eps)).clamp(float(limits.tiny))
    return p.where(sizes == 0, pivots + nudge, pivots)


def _inverse_by(pivots: Tensor, both: Tensor, swaps: Tensor) -> Tensor:
    identity = f.identity_like(both.real)
    stays = swaps == (identity.new_ones(swaps.shape).cumsum(-1) - 1)
    both = p.where(identity == 1, p.where(stays, pivots, -pivots)[..., None], both)
    swapped = f.swap_rows(identity.expand(both.shape), swaps[..., None, :], param=False)
    halfway = substituted(both, swapped.to(both.dtype), Triangle(False, unit=True))
    return substituted(both, halfway, Triangle(True))


def _pivots_rule(g: Tensor, a: Tensor, y: Tensor) -> Tensor:
    """Only the product of the pivots counts, so the first can stand for all of its change.

    Near a singular matrix, the determinant times the inverse is only accurate if both come from
    the same factors. At one its derivative is not, so that is made NaN.
    """
    pivots, both, swaps = _factors(y, a.shape)
    nudged = _nudged(pivots, both)
    inverse = _inverse_by(nudged.detach(), both, swaps)
    if mode.grad_enabled and a.requires_grad:
        step = c.join(*(a - a.detach()).unbind(-1)).mT  # zero, but with the history
        spoiler = p.where((pivots == 0).any(-1), math.nan, a.new_ones(()))[..., None, None]
        inverse = (f.identity_like(step) + inverse @ p.zero_wins(step, spoiler)).inverse() @ inverse
    weight = c.join(g[..., 0], g[..., 1]) * c.conj(nudged[..., 0])
    return c.as_pairs(weight[..., None, None] * c.conj(inverse))


_pivots = Primitive("complex_pivots", Family.ROUTINE, routines.pivots, _pivots_rule)
_PRIMITIVES = {
    "eigh": Primitive("complex_eigh", Family.ROUTINE, routines.eigh, _eigh_rule),
    "svd": Primitive("complex_svd", Family.ROUTINE, routines.svd, _svd_rule),
}


def determinant(z: Tensor, part: str) -> Tensor:
    """The "value", "sign" or "log" of the magnitude of each determinant."""
    if part == "value" and z.shape[-1] <= 3 and z.requires_grad:
        polynomial = (z * f.small_cofactors(z))[..., 0, :].sum(-1)  # for its derivatives alone
        return determinant(z.detach(), part) - (polynomial.detach() - polynomial)
    operand = _operand(z)
    pivots, both, _ = _factors(_pivots(operand, param=False), operand.shape)
    if part != "value":
        return pivots.abs().log().sum(-1) if part == "log" else pivots.sgn().prod(-1)
    product = _nudged(pivots, both).prod(-1)
    return p.where((pivots == 0).any(-1), product - product.detach(), product)


def decomposed(name: str, z: Tensor, full: bool) -> tuple[Tensor, list[Any]]:
    """What "eigh" or "svd" gives, as one vector and in its parts.

    For "eigh", `full` says to read the lower triangle as an upper one, which gives other phases.
    """
    z = z.mH if name == "eigh" and full else z
    packed = _PRIMITIVES[name](operand := _operand(z), param=full)
    return packed, _parts(name, packed, operand.shape, full)
