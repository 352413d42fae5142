from table import each, numbers

ANY_NUMBER = """
    abs neg sign relu square reciprocal exp expm1 sin cos atan sinh cosh tanh sigmoid erf
    floor ceil trunc round
"""
POSITIVE = "sqrt rsqrt log log1p log2 log10"
SMALL = "tan asin acos"
ARITHMETIC = "add sub mul div fmod remainder floor_divide"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
COMPARISONS = "eq ne lt le gt ge"
IN_PLACE = """
    abs acos arccos arcsin arcsinh arctan arctanh asin asinh atan atanh ceil cos cosh deg2rad erf
    erfc exp exp2 expm1 fix floor frac log log10 log1p log2 logit nan_to_num neg negative rad2deg
    reciprocal round rsqrt sigmoid sin sinc sinh sqrt square tan tanh trunc
"""
SYMBOLS = "+ - * / // % & | ^"

INPUTS = {"probability": numbers((2, 3), 0.05, 0.45)}


def together(names, first, others=""):
    """A function and its in-place form in one row."""
    return each(names, f"t.{{0}}({first}, {others}), {first}.clone().{{0}}_({others})")


def detached(expressions):
    """One row, for results that have no derivative."""
    return f"x, v = x.detach(), v.detach(); {', '.join(expressions)}"


# fmt: off
ROWS = [
    # Elementwise
    *each(ANY_NUMBER, "t.{}(x)", "x.clone().{}_()"),
    *each(POSITIVE, "t.{}(positive)", "positive.clone().{}_()"),
    *each(SMALL, "t.{}(small)", "small.clone().{}_()"),
    *each("isnan isinf isfinite", "t.{}(x / mask * keep)"),
    *each("logical_not bitwise_not", "t.{}(x)"),
    *each(f"{ARITHMETIC} {BITWISE}", "t.{}(x, v)", "x.clone().{}_(v)"),
    *each(f"{COMPARISONS} maximum minimum max min atan2", "t.{}(x, column)"),
    *each("logical_and logical_or logical_xor", "t.{}(x, keep)"),
    *each("add sub", "t.{}(x, y, alpha=3)", "x.clone().{}_(v, alpha=0.5)"),
    *each("floor trunc", "t.div(x, y, rounding_mode='{}')"),
    "t.pow(positive, small)", "positive.clone().pow_(2)",
    *each("0 1 2 3 5 -1 -2 0.5 -0.5 1.7", "positive ** {}"),
    "t.where(mask, x, v)", "t.where(keep, column, 2)", "t.where(mask, 0.5, x)", "x.where(mask, s)",
    "t.where(mask, 1, 2.5)", "t.masked_fill(x, keep, 1)", "x.clone().masked_fill_(mask, s)",
    "t.clamp(x, 0, 2)", "t.clip(x, max=0.5)", "t.clamp(x, small, positive)", "x.clamp(y, v)",
    "x.clone().clamp_(min=1)", "x.clone().clip_(max=1)",
    *together("exp2 asinh erfc sinc frac deg2rad rad2deg nan_to_num", "x"),
    *together("acosh", "(positive + 1)"), *together("atanh erfinv", "small"),
    *together("hypot copysign true_divide", "x", "v"), *together("xlogy", "x", "positive"),
    *together("clamp_min clamp_max", "x", "v"), "x.clamp_min(1), x.clamp_max(0.5)",
    *together("addcmul addcdiv lerp", "x", "y, v"), *together("logit", "probability"),
    *together("float_power", "positive.double()", "v"),
    *each("addcmul addcdiv", "t.{}(v, x, column, value=-2)"), "t.lerp(x, v, small)",
    "x.lerp(v, 0.25), x.lerp(y, 0.75), x.lerp(y, s)", "x.clone().atan2_(v)",
    "t.logit(probability * 2, 0.25), t.logit(probability, eps=-1)", "t.xlogy(2, positive)",
    "t.float_power(positive, 0.5), t.float_power(2, x)", "t.copysign(x, -1)",
    "t.rsub(x, v, alpha=2), t.rsub(x, 1), t.positive(x)",
    "t.round(x, decimals=1), (x * 30).round_(decimals=-1)",
    *each("logaddexp logaddexp2 fmax fmin", "t.{}(x, v)"),
    "t.signbit(x), t.isposinf(x / mask), t.isneginf(x / mask)", "t.where(mask)",
    "t.isclose(x, y, 0.5, 1), x.isclose(x), t.isclose(x, v, atol=2, equal_nan=True)",
    "t.tensor([t.allclose(x, x), t.allclose(x, x + 1), t.equal(x, x), t.equal(x, v)])",
    *each("bitwise_left_shift bitwise_right_shift", "t.{0}(x, v), x.clone().{0}_(2)"),
    "z = t.bitwise_not(x).bitwise_not_(); z <<= 3; z >>= 1; z, x << 2, 1 << x, x >> v",
    detached(each(f"{COMPARISONS} logical_and logical_or logical_xor", "x.clone().{}_(v)")),
    detached([*together("heaviside", "(x * mask)", "v"), "x.clone().logical_not_()"]),
    *each("ndtr log_ndtr", "t.special.{}(x)"), "t.special.ndtri(probability)",
    "t.i0(x), t.special.i0(x * 2), t.i0_(positive + 0), (positive + 0).i0_()",
    "t.special.i0e(x), t.special.i1(x), t.special.i1e(x * 5)",
    *each("gammainc gammaincc", "t.special.{}(positive.detach()[0], positive)"),
    "t.special.erfcx(x + 2), t.special.expit(x)",
    "t.special.entr(positive), t.special.xlog1py(x, positive)", "t.special.zeta(2.5, positive)",
    # Torch's trigamma has only nine digits, so `test_numerics` holds these derivatives to mpmath's
    *together("lgamma digamma", "positive.detach()"), "x.detach().lgamma(), x.detach().digamma()",
    *together("mvlgamma", "(positive.detach() + 1)", "3"),
    "z = positive.detach(); t.polygamma(0, z), t.special.psi(z), t.special.multigammaln(z + 1, 2)",
    "t.polygamma(2, positive + 1), (positive + 1).polygamma_(3)",
    # In place, as functions
    ", ".join(each(IN_PLACE, "t.{}_(small.detach().abs())")),
    "z = x.clone(); t.clamp_(z[0], max=2); t.clamp_min_(z, 1); t.xlogy_(z, positive); z",
    "t.clip_(x + 0, 1), t.clamp_max_(x + 0, v), t.index_put_(x + 0, (k,), v)",
    "t.relu_(x + 0), t.acosh_(positive + 1), t.arccosh_(positive + 1)",
    # Aliases
    ", ".join(together("absolute negative sgn fix", "x")),
    ", ".join(together("arcsin arccos arctan arcsinh arctanh", "small")),
    *together("arccosh", "(positive + 1)"),
    ", ".join(together("subtract multiply divide arctan2", "x", "v")),
    detached(together("less less_equal greater greater_equal not_equal", "x", "v")),
    # Operators, with numbers and NumPy arrays on either side
    "-x", "+x", "abs(x)", "~x", "x * x + x",
    *each(f"{SYMBOLS} == != < <= > >=", "x {0} 2, 2 {0} x", "x {0} array, array {0} x"),
    *each("+ - * / // % ** <", "positive {0} 0.7, 0.7 {0} positive"),
    *each(SYMBOLS, "z = x.clone(); z {}= y; z"),
    "2 ** small", "array ** small", "positive ** array", "z = x.clone(); z **= 2; z",
    "x % 0.7", "x % -2", "x // -2", "x.clamp(-1, 1.5)", "x * True",
    "x * np.float64(0.3), np.float32(2) * x, np.int64(1) + x",
    "t.ldexp(x, i[:3]), t.ldexp_(x * 1, i[1:])", "t.frexp(x)",
    "t.nextafter(x, y), x.clone().nextafter_(v)",
]
# fmt: on
