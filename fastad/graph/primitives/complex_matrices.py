"""The NumPy functions of the factorisations that a complex matrix needs LAPACK's complex code for.

Each takes the transposes as pairs of reals, which is Fortran's layout, and gives one real vector
for each matrix: its complex parts by columns, and then its real ones. That is NaN if LAPACK fails.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.common.dtypes import complex_dtype
from fastad.graph.primitives.solving import Array, scipy_routine
from fastad.graph.primitives.spectral import layout
from fastad.graph.tasks import Shape


def sizes(name: str, shape: Shape, full: bool) -> list[int]:
    """The number of reals in each part, for an operand of `shape`."""
    n, m = shape[-3:-1]
    if name == "pivots":
        return [2 * n, 2 * n * n, n]
    *matrices, values = map(math.prod, layout(name, (m, n), full))
    return [*(2 * each for each in matrices), values]


def _pivots(a: Array, full: bool) -> tuple[list[Array], int]:
    """Those of LU, negated where rows were swapped, so that their product is the determinant.

    Then L and U together, and the row that each row was swapped with.
    """
    factors, swaps, _ = scipy_routine("getrf", a.dtype)(a)
    pivots = factors.diagonal()
    signed = np.where(swaps == np.arange(len(a)), pivots, -pivots)
    return [signed, factors, swaps.astype(a.real.dtype)], 0


def _eigh(a: Array, upper: bool) -> tuple[list[Array], int]:
    values, vectors, info = scipy_routine("heevd", a.dtype)(a, lower=not upper)
    return [vectors, values], info


def _svd(a: Array, full: bool) -> tuple[list[Array], int]:
    u, values, vh, info = scipy_routine("gesdd", a.dtype)(a, full_matrices=full)
    return [u, vh, values], info


def _on_pairs(name: str, decompose: Callable[..., Any]) -> Callable[[Array, bool], Array]:
    def compute(pairs: Array, full: bool) -> Array:
        a = np.ascontiguousarray(pairs).view(complex_dtype(pairs.dtype))[..., 0].mT
        results = np.zeros((*a.shape[:-2], sum(sizes(name, pairs.shape, full))), pairs.dtype)
        for index in np.ndindex(a.shape[:-2]) if a.size else ():
            parts, info = decompose(a[index], full)
            reals = [part.ravel("F").view(pairs.dtype) for part in parts]
            results[index] = np.nan if info else np.concatenate(reals)
        return results

    return compute


pivots, eigh, svd = _on_pairs("pivots", _pivots), _on_pairs("eigh", _eigh), _on_pairs("svd", _svd)
