"""The primitives for eigenvalues, singular values and QR, with their SciPy functions and rules.

A primitive has one result, so each lays its parts end to end in a vector, as LAPACK leaves them.
That is all NaN if LAPACK fails. `eigh` and `svd` must be given finite matrices, or LAPACK may hang.
The parameter of `eigh` says to read the upper triangle, and that of the others is `full`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.graph.primitives import basic as p
from fastad.graph.primitives import solving
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.primitives.solving import Array, for_each_matrix, scipy_routine
from fastad.graph.tasks import Shape

_BLOCK, _LARGEST_INTEGER = 64, 2**31 - 1  # of LAPACK
_MOST_ROTATED, _FEWEST_ROTATED = 16, 8  # rows or columns, and matrices
BY_ROTATIONS = "_by_rotations"


def layout(name: str, shape: Shape, full: bool) -> list[Shape]:
    """The shapes of the parts for a matrix of `shape`. `full` makes orthogonal factors square."""
    m, n = shape[-2:]
    k = min(m, n)
    left = (m, m if full else k)
    if name == "svd":
        return [left, (n if full else k, n), (k,)]
    return [left, (m, n) if name == "qr" else (k,)]


def unpacked(name: str, packed: Any, shape: Shape, full: bool = False) -> list[Any]:
    shapes, batch = layout(name, shape, full), packed.shape[:-1]
    pieces = packed.split([math.prod(each) for each in shapes], -1)
    parts = [piece.reshape(*batch, *each[::-1]) for piece, each in zip(pieces, shapes, strict=True)]
    return [part.mT if part.ndim > packed.ndim else part for part in parts]


def work_size(name: str, shape: Shape, full: bool) -> int:
    """Floats enough for a routine to work in blocks, or as many as LAPACK can count."""
    m, n = shape[-2:]
    k = min(m, n)
    widest = max(m, n) if full else k  # of the orthogonal factors
    least = {
        "eigh": 2 * k * k + 6 * k + 1, "eigh_evr": 26 * k, "svd": 4 * k * k + 6 * k + widest,
        "qr": widest,
    }[name]  # fmt: skip
    if max(m, n, least) > _LARGEST_INTEGER:
        raise RuntimeError(f"linalg.{name}: {m} x {n} is too large for LAPACK's 32-bit integers")
    # A block of reflections has a row for each column of a factor, and a square of its own.
    return min(least + _BLOCK * (k + widest + _BLOCK + 1), _LARGEST_INTEGER)


def qr_block(m: int, n: int) -> int:
    """The width of blocks that pay where `geqrf` would take one column at a time, or else 0."""
    return 16 if 16 <= n <= 128 and m * n >= 8192 else 0


def _eigh(a: Array, upper: bool, lwork: int) -> tuple[list[Array], int]:
    values, vectors, info = scipy_routine("syevd", a.dtype)(a, lower=not upper, lwork=lwork)
    return [vectors, values], info


def _eigh_evr(a: Array, upper: bool, lwork: int) -> tuple[list[Array], int]:
    values, vectors, *_, info = scipy_routine("syevr", a.dtype)(a, lower=not upper, lwork=lwork)
    return [vectors, values], info


def _svd(a: Array, full: bool, lwork: int) -> tuple[list[Array], int]:
    u, values, vh, info = scipy_routine("gesdd", a.dtype)(a, full_matrices=full, lwork=lwork)
    return [u, vh, values], info


def _qr(a: Array, full: bool, lwork: int) -> tuple[list[Array], int]:
    """Q and R of a matrix that is not wide. Below its diagonal, R still holds the reflections."""
    if block := qr_block(*a.shape):
        r, scales, _ = scipy_routine("geqrt", a.dtype)(block, a)
        identity = np.eye(len(a), a.shape[not full], dtype=a.dtype, order="F")
        q, info = scipy_routine("gemqrt", a.dtype)(r, scales, identity, overwrite_c=True)
        return [q, r], info
    r, scales, *_ = scipy_routine("geqrf", a.dtype)(a, lwork)
    reflections = np.pad(r, ((0, 0), (0, len(a) - a.shape[1]))) if full else r
    q, _, info = scipy_routine("orgqr", a.dtype)(reflections, scales, lwork)
    return [q, r], info


def _over_gaps(rotation: Any, values: Any) -> Any:
    """`(x - x.mH)[i, j] / (values[j] - values[i])`, off the diagonal.

    Equal values do no harm so long as their vectors go unused.
    """
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    half = p.zero_wins(rotation, p.where(solving.identity_like(gaps) == 1, 0, 1 / gaps))
    return half + half.mH


def _eigh_rule(g: Any, y: Any, shape: Shape) -> Any:
    return eigh_cotangent(*unpacked("eigh", y, shape), *unpacked("eigh", g, shape))


def eigh_cotangent(v: Any, w: Any, gv: Any, gw: Any) -> Any:
    return v @ (_over_gaps(v.mH @ gv, w) / 2 + gw.diag_embed()) @ v.mH


def _svd_parts(packed: Any, shape: Shape, full: bool) -> tuple[Any, Any, Any]:
    """U, S and V, less the vectors that only complete a basis, which have no derivative."""
    u, vh, s = unpacked("svd", packed, shape, full)
    return u[..., : s.shape[-1]], s, vh.mT[..., : s.shape[-1]]


def _svd_rule(g: Any, y: Any, param: bool, shape: Shape) -> Any:
    return svd_cotangent(*_svd_parts(y, shape, param), *_svd_parts(g, shape, param))


def svd_cotangent(u: Any, s: Any, v: Any, gu: Any, gs: Any, gv: Any) -> Any:
    row, column = s.unsqueeze(-2), s.unsqueeze(-1)
    turns = _over_gaps(u.mH @ gu, s * s) * row + column * _over_gaps(v.mH @ gv, s * s)
    result = u @ (turns + gs.diag_embed()) @ v.mH
    if u.shape[-2] > v.shape[-2]:
        return result + p.zero_wins(gu - u @ (u.mH @ gu), 1 / row) @ v.mH
    if u.shape[-2] < v.shape[-2]:
        return result + u @ p.zero_wins(gv - v @ (v.mH @ gv), 1 / row).mH
    return result


def _qr_rule(g: Any, y: Any, param: bool, shape: Shape) -> Any:
    if param and shape[-2] > shape[-1]:
        raise RuntimeError("linalg.qr: mode='complete' is not differentiable for a tall matrix")
    (q, r), (gq, gr) = unpacked("qr", y, shape), unpacked("qr", g, shape)
    r, gr = r[..., : shape[-1], :].triu(), gr[..., : shape[-1], :]
    scaled = gq + q @ solving.symmetric(r @ gr.mT - gq.mT @ q)
    return solving.solve_triangular(r, scaled.mT, param=solving.Triangle(upper=True)).mT


def _decomposition(name: str, decompose: Callable[..., Any], rule: Callable[..., Any]) -> Primitive:
    def compute(a: Array, full: bool) -> Array:
        def packed(matrix: Array) -> Array:
            parts, info = decompose(matrix, full, work_size(name, a.shape, full))
            vector = np.concatenate([part.ravel("F") for part in parts])
            return vector * np.nan if info else vector

        return for_each_matrix(packed, (sum(map(math.prod, layout(name, a.shape, full))),), a)

    return Primitive(name, Family.ROUTINE, compute, rule)


def _repeating(primitive: Primitive) -> Primitive:
    rule = _svd_rule if primitive.name == "svd" else _eigh_rule
    return Primitive(f"{primitive}_unsigned", Family.ROUTINE, lambda a, b, _: b.copy(), rule, None)


eigh = _decomposition("eigh", _eigh, _eigh_rule)
# SciPy's choice of routine. Its vectors have other signs than those of NumPy's and torch's.
eigh_evr = _decomposition("eigh_evr", _eigh_evr, _eigh_rule)
svd = _decomposition("svd", _svd, _svd_rule)
qr = _decomposition("qr", _qr, _qr_rule)

# Such a row repeats `b`, the decomposition of `a`, for readers that the vectors' signs are nothing
# to. If a tape has no other reader of `b`, then its kernel need not give LAPACK's signs.
UNSIGNED = {each: _repeating(each) for each in (eigh, eigh_evr, svd)}
_ROTATING = {
    each: Primitive(each.name + BY_ROTATIONS, Family.ROUTINE, each.compute) for each in (eigh, svd)
}


def fits_rotations(primitive: Primitive, shape: Shape, full: bool) -> bool:
    """Whether Jacobi's rotations can decompose such matrices, and beat LAPACK on a batch."""
    m, n = shape[-2:]
    completes_basis = primitive is svd and full and m != n
    return min(m, n) > 1 and max(m, n) <= _MOST_ROTATED and not completes_basis


def with_any_signs(primitive: Primitive, shape: Shape) -> Primitive:
    """The fastest decomposition of the operand of an `UNSIGNED` row."""
    is_batch = math.prod(shape[:-2]) >= _FEWEST_ROTATED
    return _ROTATING[svd if primitive is svd else eigh] if is_batch else primitive
