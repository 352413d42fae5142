from table import each

ANY_NUMBER = """
    abs neg sign relu square reciprocal exp expm1 sin cos atan sinh cosh tanh sigmoid erf
    floor ceil trunc round
"""
POSITIVE = "sqrt rsqrt log log1p log2 log10"
SMALL = "tan asin acos"
ARITHMETIC = "add sub mul div fmod remainder floor_divide"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
COMPARISONS = "eq ne lt le gt ge"
SYMBOLS = "+ - * / // % & | ^"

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
    # Operators, with numbers and NumPy arrays on either side
    "-x", "+x", "abs(x)", "~x", "x * x + x",
    *each(f"{SYMBOLS} == != < <= > >=", "x {0} 2, 2 {0} x", "x {0} array, array {0} x"),
    *each("+ - * / // % ** <", "positive {0} 0.7, 0.7 {0} positive"),
    *each(SYMBOLS, "z = x.clone(); z {}= y; z"),
    "2 ** small", "array ** small", "positive ** array", "z = x.clone(); z **= 2; z",
    "x % 0.7", "x % -2", "x // -2", "x.clamp(-1, 1.5)", "x * True",
    "x * np.float64(0.3), np.float32(2) * x, np.int64(1) + x",
]
# fmt: on
