"""The formulas of the ufuncs of `scipy.special`. Their operands have one floating dtype."""

import math
from collections.abc import Callable
from functools import partial

from fastad import special
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.ops import bessel, incomplete

_AS_IN_TORCH = """
    entr erf erfc erfcx erfinv exp2 expit expm1 gammainc gammaincc gammaln i0 i0e i1 i1e log1p
    log_ndtr logit ndtr ndtri psi xlog1py xlogy
"""


def _signed(size: Tensor, *arguments: Tensor) -> Tensor:
    """`size`, with the sign of the gamma function of each argument."""
    for x in arguments:
        size = p.where(x.signbit() & ((x.floor() % 2 != 0) | p.eq(x, 0)), -size, size)
    return size


def _gamma(x: Tensor) -> Tensor:
    size = x.double().lgamma().exp().to(x.dtype)
    return _signed(p.where((x < 0) & p.eq(x, x.floor()), math.nan, size), x)


def _beta(a: Tensor, b: Tensor) -> Tensor:
    return _signed(incomplete.betaln(a.double(), b.double()).exp().to(a.dtype), a, b, a + b)


def _erfcinv(x: Tensor) -> Tensor:
    return p.ndtri(x / 2) * -math.sqrt(0.5)


def _rel_entr(x: Tensor, y: Tensor) -> Tensor:
    """The ratio would lose its digits near 1, and may leave the range of floats."""
    ratio = x / y
    logs = p.where((ratio > 1e-15) & (ratio < 1e15), ratio.log(), x.log() - y.log())
    logs = p.where((ratio > 0.5) & (ratio < 2), ((x - y) / y).log1p(), logs)
    edge = p.where(p.eq(x, 0) & (y >= 0), x.new_zeros(()), math.inf)
    return p.where(x.isnan() | y.isnan(), math.nan, p.where((x <= 0) | (y <= 0), edge, x * logs))


def _huber(delta: Tensor, r: Tensor) -> Tensor:
    loss = p.where(r.abs() <= delta, r * r / 2, delta * (r.abs() - delta / 2))
    return p.where(delta < 0, math.inf, loss)


FORMULAS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(special, name) for name in _AS_IN_TORCH.split()},
    **{f"j{n}": partial(bessel.bessel_j, n) for n in (0, 1)},
    **{f"k{n}": partial(bessel.bessel_k, n) for n in (0, 1)},
    **{f"k{n}e": partial(bessel.bessel_k, n, is_scaled=True) for n in (0, 1)},
    "beta": _beta,
    "betainc": incomplete.betainc,
    "betaincc": incomplete.betaincc,
    "betaln": incomplete.betaln,
    "erfcinv": _erfcinv,
    "exp10": lambda x: 10**x,
    "gamma": _gamma,
    "huber": _huber,
    "log_expit": lambda x: -(-x).logaddexp(x.new_zeros(())),
    "rel_entr": _rel_entr,
}
