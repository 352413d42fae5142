"""The primitives of complex numbers, and the complex twins of those real ones that have one.

As in torch, the cotangent of `x + iy` is that of `x`, plus `i` times that of `y`. So a holomorphic
function multiplies it by the conjugate of its slope, which is its real rule at conjugate values.
"""

# mypy: disable-error-code="has-type"

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from fastad.common.dtypes import complex_dtype, real_dtype
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import RULE_PARAMETERS, Family, Primitive, Rule

Array = np.ndarray
REAL_PART, IMAGINARY_PART = 0, 1


def _joined(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast(real, imag).shape, complex_dtype(real.dtype))
    result.real, result.imag = real, imag
    return result


def _with_part(z: Array, value: Array, which: int) -> Array:
    return _joined(z.real, value) if which else _joined(value, z.imag)


def _only_in(g: Any, param: int) -> Any:
    return join(g.new_zeros(()), g) if param else join(g, g.new_zeros(()))


def direction(z: Any, size: Any) -> Any:
    """`z` over its `size`, or zero. A zero has no derivative to pass on either."""
    is_zero = size == 0
    size = p.where(is_zero, 1, size)
    return p.where(is_zero, 0, join(z.real / size, z.imag / size))


def _magnitude_rule(g: Any, a: Any) -> Any:
    unit = direction(a, magnitude(a))
    return join(p.zero_wins(g, unit.real), p.zero_wins(g, unit.imag))


# fmt: off
join = Primitive("complex", Family.ELEMENTWISE, _joined, lambda g: g.real, lambda g: g.imag)
conj = Primitive("conj", Family.ELEMENTWISE, np.conjugate, lambda g: conj(g))
magnitude = Primitive("magnitude", Family.ELEMENTWISE, np.abs, _magnitude_rule, selects=True)

# The parameter says which part. A write to a part is `with_part` of the whole.
part = Primitive("part", Family.VIEW, lambda z, which: z.imag if which else z.real, _only_in)
with_part = Primitive("with_part", Family.ELEMENTWISE, _with_part,
                      lambda g, param: _only_in(part(g, param=1 - param), 1 - param),
                      lambda g, param: part(g, param=param))
# Between complex numbers and a last axis of two reals. The parameter is the new dtype.
to_pairs = Primitive("to_pairs", Family.VIEW, lambda z, dtype: z[..., None].view(dtype),
                     lambda g: join(g[..., 0], g[..., 1]))
from_pairs = Primitive("from_pairs", Family.VIEW, lambda x, dtype: x.view(dtype)[..., 0],
                       lambda g, dtype: to_pairs(g, param=dtype))
# fmt: on

# For each view that changes the dtype, what turns a new value of it into one of its parent.
WAYS_BACK = {part: with_part, to_pairs: from_pairs, from_pairs: to_pairs}


def as_pairs(z: Any) -> Any:
    return to_pairs(z, param=real_dtype(z.dtype.dtype))


def _at_conjugates(rule: Rule) -> Rule:
    function, saved = rule.function, rule.pick(range(len(RULE_PARAMETERS)))
    is_saved = [slot in rule.saves for slot in saved]

    def conjugated(*values: Any) -> Any:
        pairs = zip(values, is_saved, strict=True)
        return function(*(each.conj() if is_value else each for each, is_value in pairs))

    changed = copy(rule)
    changed.function = conjugated
    return changed


def _twin(real: Primitive, *rules: Any, compute: Callable[..., Any] | None = None) -> Primitive:
    """It has the real one's name, function and rules, unless others are given."""
    twin = copy(real)
    twin.dtypes, twin.maps_floats, twin.compute = None, False, compute or real.compute
    twin.rules = tuple(rule and _at_conjugates(rule) for rule in [*map(Rule, rules)] or real.rules)
    return twin


def _root_of_one_less_square(a: Any) -> Any:
    """Only subtraction keeps the sign of a zero, which says on which side of a cut `a` lies."""
    return p.sqrt(-(a - 1)) * p.sqrt(a - -1)


def _power(a: Array, b: Array) -> Array:
    return np.where((a == 0) & (b.real > 0), 0, np.power(a, b))


def _log1p(a: Array) -> Array:
    """NumPy's loses small numbers, and SciPy's the sign of a zero."""
    x, y = a.real, a.imag
    far, near = np.log(_joined(x + 1, y)), 0.5 * np.log1p(x * (2 + x) + y * y)
    return _joined(np.where((abs(x) < 0.5) & (abs(y) < 0.5), near, far.real), far.imag)


def _expm1(a: Array) -> Array:
    far, near = np.exp(a), np.expm1(a.real) * np.cos(a.imag) - 2 * np.sin(a.imag / 2) ** 2
    return _joined(np.where(abs(a.real) < 1, near, far.real - 1), far.imag)


def _sigmoid(a: Array) -> Array:
    is_left = a.real < 0
    small = np.exp(np.where(is_left, a, -a))
    return np.where(is_left, small, 1) / (1 + small)


_AS_THEY_ARE = (
    p.add, p.sub, p.mul, p.div, p.neg, p.eq, p.ne, p.where, p.zero_wins, p.total, p.matmul, p.sqrt,
    p.exp, p.exp2, p.log, p.log2, p.log10, p.sin, p.cos, p.tan, p.sinh, p.cosh, p.tanh, p.atan,
    p.atanh,
)  # fmt: skip

# Being other primitives, twins escape every rewrite and shortcut that holds only for real numbers.
TWINS = {real: _twin(real) for real in _AS_THEY_ARE} | {
    p.asin: _twin(p.asin, lambda g, a: g / _root_of_one_less_square(a)),
    p.acos: _twin(p.acos, lambda g, a: -g / _root_of_one_less_square(a)),
    p.asinh: _twin(p.asinh, lambda g, a: g / _root_of_one_less_square(join(-a.imag, a.real))),
    p.acosh: _twin(p.acosh, lambda g, a: g / (p.sqrt(a - 1) * p.sqrt(a - -1))),
    p.log1p: _twin(p.log1p, compute=_log1p),
    p.expm1: _twin(p.expm1, compute=_expm1),
    p.sigmoid: _twin(p.sigmoid, compute=_sigmoid),
    p.power: _twin(
        p.power,
        lambda g, a, b: g * p.zero_wins(b, p.power(a, b - 1)),
        lambda g, a, b, y: g * p.where((a == 0) & (b.real >= 0), 0, y * p.log(a)),
        compute=_power,
    ),
}
REAL_TWINS = {twin: real for real, twin in TWINS.items()}
