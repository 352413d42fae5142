"""The basic primitives, each with its NumPy function and its derivatives.

A rule gives the cotangent of one operand from `g`, the cotangent of the result `y`. The operands
are `a`, `b` and `c`. Rules are written in primitives, so they are recorded and differentiated
like any other code. They name the values that torch saves, so the same writes spoil them.
"""

# mypy: disable-error-code="has-type"

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastad.common.dtypes import BOOL, FLOAT32, FLOAT64, INT64, INTEGERS, SUPPORTED
from fastad.graph.primitives import reference, special
from fastad.graph.primitives.primitive import Family, Piece, Primitive

REAL: frozenset[np.dtype] = frozenset((FLOAT32, FLOAT64))
NUMBER = REAL | INTEGERS
BITS = INTEGERS | {BOOL}
ANY = NUMBER | BITS

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ERFCX_SLOPE_SERIES = [_ERF_SLOPE * term for term in (0, -1, 3, -15, 105, -945, 10395, -135135)]


def _exact(name: str, dtypes: Any, compute: Any, *rules: Any, **traits: Any) -> Primitive:
    return Primitive(name, Family.ELEMENTWISE, compute, *rules, dtypes=dtypes, **traits)


def _maths(name: str, compute: Any, *rules: Any, dtypes: Any = REAL, cost: int = 24) -> Primitive:
    return Primitive(name, Family.ELEMENTWISE, compute, *rules, dtypes=dtypes, cost=cost)


def _flat(g: Any) -> Any:
    return g.new_zeros(g.shape)


def _power_base(g: Any, a: Any, b: Any) -> Any:
    if isinstance(b, (int, float)):
        return _flat(a) if b == 0 else g * (b * (a if b == 2 else power(a, b - 1)))
    return g * zero_wins(b, power(a, b - 1))


def _power_exponent(g: Any, a: Any, b: Any, y: Any) -> Any:
    return g * where((a == 0) & (b >= 0), 0, zero_wins(y, log(a)))


def _over_squares(a: Any, b: Any) -> Any:
    length = hypot(a, b)  # the squares themselves could overflow or underflow
    return where(length == 0, 0, a / length / length)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The polynomial at `x`. The coefficients start with the constant term."""
    value = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        value = value * x + coefficient
    return value


def _erfcx_slope(g: Any, a: Any, y: Any) -> Any:
    # The two terms cancel far to the right, where the asymptotic series takes over.
    far = a > (6 if a.dtype == FLOAT32 else 18)
    return g * where(far, polynomial(0.5 / a / a, _ERFCX_SLOPE_SERIES), 2 * a * y - _ERF_SLOPE)


def _logit_slope(g: Any, a: Any) -> Any:
    return g / where((a < 0) | (a > 1), math.nan, a * (1 - a))


def _zeta_order(g: Any) -> Any:
    raise NotImplementedError("zeta: the derivative in the first argument is not implemented")


def _unless_beaten(g: Any, beaten: Any, tied: Any) -> Any:
    return where(beaten, 0, where(tied, g / 2, g))


def _kept(value: Any, shape: tuple[int, ...], axes: tuple[int, ...]) -> Any:
    """A reduced value, in a shape that broadcasts against the one that it was reduced from."""
    if not axes or axes[-1] < len(axes):  # they are sorted, and so the leading ones
        return value
    return reshape(value, param=tuple(1 if i in axes else size for i, size in enumerate(shape)))


def _shared_by_ties(g: Any, a: Any, y: Any, param: Any, shape: Any) -> Any:
    winners = (a == _kept(y, shape, param)) | (a != a)
    return where(winners, _kept(g / total(winners.to(g.dtype), param=param), shape, param), 0)


def inverse_order(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def _taken(g: Any, b: Any, param: int) -> Any:
    return take(g, b, param=param)


def _unless_overwritten(g: Any, b: Any, param: int) -> Any:
    return put(g, b, g.new_zeros((*g.shape[:param], len(b), *g.shape[param + 1 :])), param=param)


def sum_to(g: Any, shape: tuple[int, ...]) -> Any:
    """Undo a broadcast from `shape`."""
    padded = (1,) * (g.ndim - len(shape)) + tuple(shape)
    if axes := tuple([i for i, size in enumerate(g.shape) if size != padded[i]]):
        g = total(g, param=axes)
    return g if g.shape == shape else reshape(g, param=shape)


# These only stand on tapes. A guard's operands are a value and the bits that it must have.
argument = Primitive("input", Family.LEAF, np.asarray)
constant = Primitive("constant", Family.LEAF, np.asarray)
guard = Primitive("guard", Family.GUARD, np.array_equal)

# fmt: off
cast = Primitive("cast", Family.ELEMENTWISE, reference.cast, lambda g, dtype: cast(g, param=dtype))

neg = _exact("neg", NUMBER, np.negative, lambda g: -g)
absolute = _exact("abs", NUMBER, np.abs, lambda g, a: g * sign(a), selects=True)
sign = _exact("sign", NUMBER, reference.sign, _flat)
relu = _exact("relu", NUMBER, reference.relu, lambda g, y: where(y <= 0, 0, g), selects=True)
floor = _exact("floor", REAL, np.floor, _flat)
ceil = _exact("ceil", REAL, np.ceil, _flat)
trunc = _exact("trunc", REAL, np.trunc, _flat)
rint = _exact("round", REAL, np.rint, _flat)
sqrt = _exact("sqrt", REAL, np.sqrt, lambda g, y: g / (2 * y), cost=9)

exp = _maths("exp", np.exp, lambda g, y: g * y)
exp2 = _maths("exp2", np.exp2, lambda g, y: g * (y * math.log(2)))
expm1 = _maths("expm1", np.expm1, lambda g, a: g * exp(a))
log = _maths("log", np.log, lambda g, a: g / a)
log1p = _maths("log1p", np.log1p, lambda g, a: g / (1 + a))
log2 = _maths("log2", np.log2, lambda g, a: g / (a * math.log(2)))
log10 = _maths("log10", np.log10, lambda g, a: g / (a * math.log(10)))
sin = _maths("sin", np.sin, lambda g, a: g * cos(a))
cos = _maths("cos", np.cos, lambda g, a: g * -sin(a))
tan = _maths("tan", np.tan, lambda g, y: g * (1 + y * y))
asin = _maths("asin", np.arcsin, lambda g, a: g / sqrt((1 - a) * (1 + a)))
acos = _maths("acos", np.arccos, lambda g, a: -g / sqrt((1 - a) * (1 + a)))
atan = _maths("atan", np.arctan, lambda g, a: g / (1 + a * a))
sinh = _maths("sinh", np.sinh, lambda g, a: g * cosh(a))
cosh = _maths("cosh", np.cosh, lambda g, a: g * sinh(a))
tanh = _maths("tanh", np.tanh, lambda g, y: g * (1 - y * y))
asinh = _maths("asinh", np.arcsinh, lambda g, a: g / hypot(a, 1))
acosh = _maths("acosh", np.arccosh, lambda g, a: g / (sqrt(a - 1) * sqrt(a + 1)))
atanh = _maths("atanh", np.arctanh, lambda g, a: g / ((1 - a) * (1 + a)))

sigmoid = _maths("sigmoid", reference.sigmoid, lambda g, y: g * (y * (1 - y)))
softplus = _maths("softplus", reference.softplus, lambda g, a: g * sigmoid(a))
logit = _maths("logit", special.from_scipy("logit"), _logit_slope)
erf = _maths("erf", special.from_scipy("erf"), lambda g, a: g * (exp(-(a * a)) * _ERF_SLOPE))
erfc = _maths("erfc", special.from_scipy("erfc"), lambda g, a: g * (exp(-(a * a)) * -_ERF_SLOPE))
erfcx = _maths("erfcx", special.from_scipy("erfcx"), _erfcx_slope)
erfinv = _maths("erfinv", special.erfinv, lambda g, y: g * (exp(y * y) / _ERF_SLOPE))
ndtri = _maths("ndtri", special.from_scipy("ndtri"),
               lambda g, y: g * (exp(y * y * 0.5) * math.sqrt(math.tau)))
lgamma = _maths("lgamma", special.lgamma, lambda g, a: g * digamma(a), cost=64)
digamma = _maths("digamma", special.digamma, lambda g, a: g * trigamma(a), cost=64)
trigamma = _maths("trigamma", lambda a: special.zeta(2, a),
                  lambda g, a: g * (-2 * zeta(3, a)), cost=48)
zeta = _maths("zeta", special.zeta, _zeta_order, lambda g, a, b: g * (-a * zeta(a + 1, b)),
              cost=400)

add = _exact("add", ANY, np.add, lambda g: g, lambda g: g)
sub = _exact("sub", NUMBER, np.subtract, lambda g: g, lambda g: -g)
mul = _exact("mul", ANY, np.multiply, lambda g, b: g * b, lambda g, a: g * a)
div = _exact("div", REAL, np.divide, lambda g, b: g / b, lambda g, a, b: -g * (a / b / b), cost=5)
maximum = _exact("maximum", ANY, np.maximum, lambda g, a, b: _unless_beaten(g, a < b, a == b),
                 lambda g, a, b: _unless_beaten(g, b < a, a == b), selects=True)
minimum = _exact("minimum", ANY, np.minimum, lambda g, a, b: _unless_beaten(g, a > b, a == b),
                 lambda g, a, b: _unless_beaten(g, b > a, a == b), selects=True)
power = _maths("pow", reference.power, _power_base, _power_exponent, dtypes=NUMBER)
fmod = _maths("fmod", np.fmod, lambda g: g, lambda g, a, b: -g * trunc(a / b), dtypes=NUMBER)
atan2 = _maths("atan2", np.arctan2, lambda g, a, b: g * _over_squares(b, a),
               lambda g, a, b: g * -_over_squares(a, b))
hypot = _maths("hypot", np.hypot, lambda g, a, y: g * (a / y), lambda g, b, y: g * (b / y))
copysign = _exact("copysign", REAL, np.copysign, lambda g, a, y: g * (sign(a) * sign(y)), _flat,
                  selects=True)
quotient = _maths("quotient", reference.quotient, dtypes=INTEGERS)
philox = _maths("philox", reference.philox, dtypes=frozenset([INT64]))

eq = _exact("eq", ANY, np.equal)
ne = _exact("ne", ANY, np.not_equal)
lt = _exact("lt", ANY, np.less)
le = _exact("le", ANY, np.less_equal)
gt = _exact("gt", ANY, np.greater)
ge = _exact("ge", ANY, np.greater_equal)
COMPARISONS = eq, ne, lt, le, gt, ge
bitwise_and = _exact("and", BITS, np.bitwise_and)
bitwise_or = _exact("or", BITS, np.bitwise_or)
bitwise_xor = _exact("xor", BITS, np.bitwise_xor)
invert = _exact("invert", BITS, np.invert)
left_shift = _exact("left_shift", INTEGERS, np.left_shift)
right_shift = _exact("right_shift", INTEGERS, np.right_shift)

# The untaken branch of `where` contributes zero even where its own derivative is not finite. So
# its cotangents are marked as masked, and rules further up multiply those with `zero_wins`. That
# is a primitive because, written as a `where`, its derivative would be wrong at zero.
where = _exact("where", SUPPORTED, reference.where, None, lambda g, a: where(a, g, 0),
               lambda g, a: where(a, 0, g), masks=True, selects=True)
zero_wins = _exact("zero_wins", REAL, reference.zero_wins, lambda g, b: zero_wins(g, b),
                   lambda g, a: where(a == 0, zero_wins(a, g), zero_wins(g, a)),
                   masks=True, selects=True, cost=3)

# The parameter is the sorted axes, which the result drops.
total = Primitive("sum", Family.REDUCTION, reference.total,
                  lambda g, param, shape: expand(_kept(g, shape, param), param=shape),
                  dtypes=NUMBER)
amax = Primitive("amax", Family.REDUCTION, partial(reference.extreme, np.maximum),
                 _shared_by_ties, dtypes=ANY)
amin = Primitive("amin", Family.REDUCTION, partial(reference.extreme, np.minimum),
                 _shared_by_ties, dtypes=ANY)

reshape = Primitive("reshape", Family.VIEW, np.ndarray.reshape,
                    lambda g, shape: reshape(g, param=shape))
permute = Primitive("permute", Family.VIEW, np.ndarray.transpose,
                    lambda g, param: permute(g, param=inverse_order(param)))
expand = Primitive("expand", Family.VIEW, reference.expand, sum_to)
window = Primitive("slice", Family.VIEW, lambda a, window: a[reference.numpy_index(window)],
                   lambda g, param: Piece(param, g))

# A clone's parameter is a NumPy memory order. On a tape, a clone is the same value as its operand.
clone = Primitive("clone", Family.PLACEMENT, np.ndarray.copy, lambda g: g)
# The parameter is (shape, windows, disjoint). Pieces that are not disjoint are added.
assemble = Primitive("assemble", Family.PLACEMENT, reference.assemble,
                     lambda g, param, position: window(g, param=param[1][position]))
update = Primitive("update", Family.PLACEMENT, reference.update,
                   lambda g, param: update(g, _flat(window(g, param=param)), param=param),
                   lambda g, param: window(g, param=param))

# These index axis `param` of `a` with the vector `b`, which the caller has checked.
take = Primitive("take", Family.INDEX, reference.take,
                 lambda g, b, param, shape: put_add(g.new_zeros(shape), b, g, param=param), None)
put = Primitive("put", Family.INDEX, reference.put, _unless_overwritten, None, _taken)
put_add = Primitive("put_add", Family.INDEX, reference.put_add, lambda g: g, None, _taken)
nonzero = Primitive("nonzero", Family.INDEX, lambda a, count: np.flatnonzero(a)[:count].copy())

# Both operands have the same batch axes.
matmul = Primitive("matmul", Family.PRODUCT, np.matmul, lambda g, b: matmul(g, b.mT),
                   lambda g, a: matmul(a.mT, g), dtypes=NUMBER)
# fmt: on
