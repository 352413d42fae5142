# ruff: noqa: E501
"""NumPy expressions, one a line, in a vector `v`, matrices `m` and `s`, and a cube `c`.

All hold numbers in (0.1, 0.9). `K` is a plain array of integers, in the shape of `m`.
"""

import numpy as np
from scipy import special

rng = np.random.default_rng(0)
ARGUMENTS = tuple(rng.uniform(0.1, 0.9, shape) for shape in ((4,), (3, 4), (4, 4), (2, 3, 4)))
NAMES = {"np": np, "special": special, "K": rng.integers(0, 4, (3, 4)), "GRID": np.arange(4.0) / 4}

UNARY = """
    negative positive absolute fabs sign reciprocal square sqrt cbrt exp exp2 expm1 log log2 log10
    log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh deg2rad rad2deg
    radians degrees floor ceil trunc rint isnan isinf isfinite signbit logical_not conjugate modf
"""
BINARY = """
    add subtract multiply divide floor_divide remainder fmod divmod power float_power maximum minimum
    fmax fmin logaddexp logaddexp2 arctan2 hypot copysign heaviside less less_equal greater
    greater_equal equal not_equal logical_and logical_or logical_xor
"""
SPECIAL = """
    expit logit log_expit erf erfc erfcx erfinv gammaln gamma digamma ndtr ndtri log_ndtr entr exp10
"""
UFUNCS = [
    *(f"np.{name}(m)" for name in UNARY.split() if name != "arccosh"),
    *(f"np.{name}(m, v)" for name in BINARY.split()),
    *(f"special.{name}(m)" for name in SPECIAL.split()),
    *(f"special.{name}(m, v)" for name in ("xlogy", "xlog1py", "betaln", "rel_entr", "huber")),
    "special.beta(m, v), special.beta(-3 * m, v), special.erfcinv(m)",
]

FUNCTIONS = """
np.polyfit(GRID + v, v, 2), np.polyfit(v, m.T, 1, w=s[0]), np.polyder(v, 2), np.polyint(v), np.polyadd(v, v[1:]), np.polysub(2, v)
np.geomspace(v[0], 9, 4), np.geomspace(-v, -m[0], 3, False), np.logspace(v[0], v[1], 3, base=2), np.linspace(v, 2, 3, retstep=True, axis=1)
np.unwrap(30 * m), np.unwrap(9 * m, axis=0, period=2), np.ediff1d(m, v, 0), np.i0(v), np.cov(m, aweights=v), np.real_if_close(v)
np.gradient(v, GRID**2, edge_order=2), np.gradient(m, edge_order=2), np.reshape(m, -1, order=None), np.interp(9 * m, 5 * v, s[0], period=3)
np.piecewise(m, [m < 0.3, m > 0.6], [np.log, v[0], lambda t: t**2]), np.piecewise(v, v > 0.3, [np.exp]), np.choose(K, [v, m, 2 * m, m * m])
np.compress([1, 0, 1], m, 1), np.extract(m > 0.5, m), v[np.digitize(m, GRID[1:])], v[np.nanargmax(v)], v[np.lexsort((v, v))], np.isin(v, v[:2])
np.nanmedian(np.where(K > 0, m, np.nan), 1), np.nancumsum(np.where(K, m, np.nan)), np.nancumprod(m, 1), np.cumulative_prod(m, axis=1, include_initial=True)
np.nanquantile(np.where(K > 0, m, np.nan), 0.3, 1), np.nanpercentile(m, [20, 70]), np.ldexp(m, K), np.frexp(m), np.nextafter(m, 2), np.linalg.cond(m[:, :3], 1)
np.arccosh(1 + m), np.power(m, 3), np.power(2, m), np.add(K, m), np.maximum(0.5, m), np.add(m, [1, 2, 3, 4])
np.exp(m, dtype=np.float64), np.matmul(K, v), np.vecdot(m, v), special.gamma(-3 * m)
np.add.reduce(m), np.multiply.reduce(m, 1), np.maximum.reduce(c, (0, 2)), np.logaddexp.reduce(m)
np.add.accumulate(m), np.multiply.accumulate(m, 1), np.minimum.accumulate(v), np.logaddexp.accumulate(v)
np.subtract.outer(v, m), np.logical_or.reduce(m > 0.5), np.add.reduce(m, None, keepdims=True)
np.sum(m), np.sum(c, (0, -1), keepdims=True), np.sum(m, ()), np.sum(m > 0.5, 0)
np.sum(m, 1, where=K > 1, initial=2), np.prod(c, (0, 1)), np.prod(v), np.sum(m, dtype=None, out=None)
np.mean(m), np.mean(c, 1, keepdims=True), np.mean(m > 0.5), np.mean(m, where=K > 1)
np.var(m), np.var(m, 0, ddof=1), np.std(c, (0, 2), keepdims=True), np.std(v, correction=1)
np.max(m), np.max(m, 1), np.min(c, (0, 1), keepdims=True), np.amax(m, 0, initial=0.7), np.ptp(m, 1)
np.argmax(m), np.argmin(m, 0), np.argmax(m, keepdims=True), np.count_nonzero(m > 0.5, 1)
np.all(m > 0.2, 0), np.any(m > 0.8), np.all(m, ()), np.allclose(m, m), np.array_equal(m, v)
np.average(m), np.average(m, 1, v), np.average(m, weights=K, returned=True), np.average(c, (2, 1), m.T)
np.median(m), np.median(m, 0), np.median(c, (0, 2), keepdims=True)
np.quantile(m, 0.3), np.percentile(c, [20, 70], (0, 1), keepdims=True), np.quantile(v, 0.4, method="lower")
[f(np.where(K > 2, np.nan, m), 1) for f in (np.nansum, np.nanprod, np.nanmean, np.nanmax, np.nanmin)]
np.nanvar(np.where(K > 2, np.nan, m)), np.nanstd(m, 0, ddof=1), np.nan_to_num(np.where(K, m, np.nan))
np.cumsum(m), np.cumsum(m, 0), np.cumprod(m, -1), np.cumsum(m > 0.5)
np.sort(m), np.sort(m, None), np.argsort(m, 0, kind="stable"), np.searchsorted(GRID, m)
np.nonzero(m > 0.5), np.flatnonzero(m > 0.5), np.argwhere(m > 0.5), np.where(v > 0.5)
np.bincount(K[0], v, 5), np.searchsorted(np.sort(v), 0.5, side="right")
np.reshape(m, (2, -1)), np.reshape(m, 12), np.reshape(c, (4, 6), order="F"), np.ravel(m.T), np.ravel(m, "F")
np.transpose(c), np.transpose(c, (1, 0, 2)), np.swapaxes(c, 0, 2), np.moveaxis(c, 0, -1), np.rollaxis(c, 2)
np.expand_dims(m, (0, 2)), np.squeeze(m[None]), np.broadcast_to(v, (2, 4)), np.broadcast_arrays(m, v)
np.atleast_1d(v[0]), np.atleast_2d(v, m), np.atleast_3d(v), np.real(m), np.imag(m), np.matrix_transpose(c)
np.concatenate([m, K, [v]]), np.concatenate((m, v), None), np.stack([m, K], -1), np.stack(list(v))
np.hstack([v, 1, v[0]]), np.vstack([m, v]), np.dstack([m, m]), np.column_stack([v, s]), np.append(v, 2)
np.block([[m, K], [s, s]]), np.block([v, 1]), np.insert(v, 1, v[0]), np.insert(m, 1, v, 0), np.delete(m, 1, 1)
np.split(v, 2), np.split(m, [1, 3], 1), np.array_split(v, 3), np.hsplit(v, 2), np.vsplit(m, 3), np.unstack(m)
np.take(m, [0, -1]), np.take(c, K, 2), np.take(v, [5, -6], mode="wrap"), np.take(v, np.uint32([9]), mode="clip")
np.take_along_axis(m, K - 2, 1), np.take(v, 2), np.delete(v, np.argmax(v)), np.insert(v, np.argmin(v), 1)
np.tile(v, 2), np.tile(m, (2, 1, 2)), np.repeat(m, 2), np.repeat(m, [1, 0, 2], 0), np.resize(v, (2, 3))
np.roll(m, 1), np.roll(m, (1, -1), (0, 1)), np.flip(m), np.flip(c, 1), np.fliplr(m), np.flipud(m), np.rot90(m)
np.pad(v, 1), np.pad(m, ((1, 0), (2, 1)), constant_values=(v[0], 2)), np.pad(m, (1, 5), "reflect")
np.diag(v, 1), np.diag(m), np.diagonal(c, 1, 1, 2), np.diagflat(m), np.tril(m, -1), np.triu(v), np.trace(c)
np.where(K, m, 0), np.where(m > 0.5, 1, 2.5), np.where(m > 0.5, K, v), np.select([m > 0.7, m > 0.3], [m, v], 2)
np.zeros_like(m), np.ones_like(v, int), np.full_like(m, v[0]), np.zeros_like(v, shape=(2, 2)), np.copy(m)
np.array([[v[0], 1], [2, v[1]]], like=v), np.zeros(3, like=v), np.full(2, v[0], like=v), np.eye(2, like=v)
np.meshgrid(v, m[:, 0]), np.meshgrid(v, v, indexing="ij", sparse=True), np.asarray(v, like=v)
np.apply_along_axis(lambda row: row[::-1] * row.std(), 1, c), np.lib.stride_tricks.sliding_window_view(v, 2)
np.dot(m, v), np.dot(v, v), np.dot(c, s), np.dot(m, c.mT), np.dot(2, v), np.dot(K, v), np.vdot(m, m)
np.inner(c, m), np.outer(m, v), np.kron(m, v), np.tensordot(c, m), np.tensordot(c, s, (2, 0))
np.einsum("ij,j", K, v), np.einsum("...j,ij->...i", c, m, optimize=True), np.einsum(m, [0, 1], v, [1], [0])
np.cross(m.T, v[:3]), np.cross(m, m * m, axis=0), np.linalg.multi_dot([m, s, v]), np.linalg.outer(v, v)
np.linalg.solve(s, v), np.linalg.solve(np.stack([s, s.T] * 2), s * s), np.linalg.inv(s), np.linalg.det(s)
np.linalg.slogdet(s).logabsdet, np.linalg.matrix_power(s, -2), np.linalg.pinv(m), np.linalg.matrix_rank(m)
np.linalg.cholesky(s + 4 * np.eye(4)), np.linalg.cholesky(s + 4 * np.eye(4), upper=True)
np.linalg.eigvalsh(s), np.linalg.eigh(s, "U").eigenvectors ** 2, np.linalg.qr(m.T), np.linalg.qr(s, "r")
np.linalg.svd(m, compute_uv=False), np.linalg.svd(m, False).U ** 2, np.linalg.lstsq(m.T, v)
np.linalg.norm(c), np.linalg.norm(m, 1), np.linalg.norm(m, axis=1, keepdims=True), np.linalg.norm(v, np.inf)
np.linalg.norm(m, 2), np.linalg.vector_norm(m, ord=3), np.linalg.matrix_norm(c), np.linalg.trace(c)
np.clip(m, 0.3, 0.6), np.clip(m, None, v), np.clip(K, v[0], 2), np.round(m, 1), np.sinc(m), np.isclose(m, v)
np.diff(m), np.diff(m, 2, 0), np.diff(m, prepend=0, append=m), np.ediff1d(m)
np.trapezoid(m), np.trapezoid(m, v), np.trapezoid(m, dx=v[0], axis=0), np.trapezoid(m, m * m, axis=0)
np.gradient(v), np.gradient(m, 0.5), np.gradient(m, np.cumsum(v), axis=1)
np.interp(m, GRID, v), np.interp(2 * m, np.cumsum(v), v, left=-1), np.interp(GRID, GRID, v), np.interp(v, [1], [2])
np.polyval(v, m), np.polyval([1, 2], v), np.polyval(v, GRID), np.vander(v, 3), np.linspace(v[0], 2, 5)
[f(a, b, mode) for f in (np.convolve, np.correlate) for mode in ("full", "same", "valid") for a, b in ((v, v[:2]), (v[:2], v), (v, v[1:]))]
np.cov(m), np.cov(v), np.cov(m, rowvar=False, bias=True), np.corrcoef(v, m[0])
np.exp(m).std(), np.exp(m).var(0), np.abs(m).max(axis=0), np.sqrt(c).min(1), np.exp(m).sum(0, keepdims=True)
(2 * np.exp(m)[1:].T + K[0, 0]).std(), (-np.exp(v)).cumsum(), np.exp(m).size, np.exp(m).dot(v), np.exp(v).repeat(2)
np.sort(v)[::-1], np.exp(c)[..., None, 3:0:-2], np.exp(c)[0, :, [1, 2]], np.exp(m)[K > 1], np.exp(v)[1:2:-1]
np.exp(c).transpose(1, 2, 0), np.exp(m).reshape(-1, 2).flatten("F"), (np.exp(m) > 1.5).astype(float)
(np.argsort(v) / 3), K / np.exp(m), np.exp(v) * [1, 2, 3, 4], np.float64(2) * np.sum(v), sum(np.exp(m)).std()
np.shape(m), np.ndim(c), np.size(m), np.size(m, 1), m.astype(np.float64), m.copy(), m / m.size, np.exp(m) / v.size
np.linalg.cond(s), np.cumulative_sum(m, axis=1), np.logspace(v[0], 1, 3), np.copy(m, order="K")
""".strip().splitlines()


def program(text):
    return eval(f"lambda v, m, s, c: ({text})", NAMES)
