"""`scipy.special`. Its ufuncs take tensors as they are. These are its other functions that do."""

import math
from typing import Any

import numpy as np
import scipy.special
from numpy.lib.array_utils import normalize_axis_tuple

from fastad.common.aliases import otherwise_theirs
from fastad.core.read import require
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.table import inexact, promoted
from fastad.ops import special, statistics
from fastad.ops.views import broadcast_tensors
from fastad.scipy._overriding import overrides

__all__ = ["log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax"]


def _axes(x: Tensor, axis: Any) -> tuple[int, ...]:
    return tuple(sorted(normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)))


@overrides(scipy.special.logsumexp)
def logsumexp(
    a: Tensor, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` over `axis`, without overflow."""
    a, *weights = broadcast_tensors(*map(inexact, promoted(a, *([] if b is None else [b]))))
    a, weights = (a if a.ndim else a[None]), [each if a.ndim else each[None] for each in weights]
    axes = _axes(a, axis)

    def reduced(reduce: Any, x: Tensor) -> Tensor:
        return reduce(x, axes, True) if axes else x

    counted = p.where(p.eq(weights[0], 0), -math.inf, a.detach()) if weights else a.detach()
    peak = reduced(Tensor.amax, counted) if a.numel() else reduced(Tensor.sum, counted) - math.inf
    terms = p.exp(a - p.where(peak.isinf(), 0, peak))
    terms = p.zero_wins(weights[0], terms) if weights else terms
    # The largest terms are summed apart, so that what rounding drops of the others is known.
    is_peak = p.eq(counted, peak)
    head = reduced(Tensor.sum, p.where(is_peak, terms, 0))
    rest = reduced(Tensor.sum, p.where(is_peak, 0, terms))
    total = head + rest
    lost = p.where(rest.abs() < head.abs(), (rest - (total - head)) / total, 0).detach()
    size = p.log(total.abs() if return_sign else total) + p.where(total.isinf(), 0, lost)
    results = [p.where(p.eq(total, 0), -math.inf, size + peak)]
    if return_sign:
        results.append(p.where(total != total, total, total.sign()).detach())
    results = [each if keepdims or not axes else each.squeeze(axes) for each in results]
    return tuple(results) if return_sign else results[0]


def _over_axes(along: Any, x: Tensor, axis: Any) -> Tensor:
    """Apply a function of one axis to several, as if they were one."""
    x, axes = inexact(x), _axes(x, axis)
    if len(axes) == 1:
        return along(x, axes[0])
    last = tuple(range(x.ndim - len(axes), x.ndim))
    moved = x.movedim(axes, last)
    flat = moved.reshape(*moved.shape[: x.ndim - len(axes)], math.prod(x.shape[i] for i in axes))
    return along(flat, -1).reshape(moved.shape).movedim(last, axes)


@overrides(scipy.special.softmax)
def softmax(x: Tensor, axis: Any = None) -> Tensor:
    """The exponentials of the elements, scaled to add up to 1 over `axis`."""
    return _over_axes(statistics.softmax, x, axis)


@overrides(scipy.special.log_softmax)
def log_softmax(x: Tensor, axis: Any = None) -> Tensor:
    """The logarithm of `softmax`, accurate also where that rounds to zero."""
    return _over_axes(statistics.log_softmax, x, axis)


@overrides(scipy.special.multigammaln)
def multigammaln(a: Tensor, d: Any) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `d`."""
    if isinstance(d, Tensor) or not np.isscalar(d) or d != (order := int(d)):  # type: ignore[arg-type]
        raise ValueError(f"multigammaln: the dimension must be a whole number, not {d!r}")
    require(~(a <= (order - 1) / 2), lambda: ValueError("multigammaln: a must exceed (d - 1) / 2"))
    return special.mvlgamma(inexact(a), order)


@overrides(scipy.special.polygamma, arrays=0)
def polygamma(n: Any, x: Any) -> Tensor:
    """The `n`th derivative of `digamma`. The order has no gradient."""
    n, x = (inexact(each) for each in promoted(n, x))
    order, wide = n.detach().double(), x.double()
    higher = (-1) ** (order + 1) * (order + 1).lgamma().exp() * p.zeta(order + 1, wide)
    return p.where(p.eq(order, 0), wide.digamma(), higher).to(x.dtype)


otherwise_theirs(__name__)
