"""The CPU's elementwise primitives, against mpmath and NumPy."""

import itertools
import math
import operator

import llvmlite.binding as llvm
import mpmath as mp
import numpy as np
import pytest
from vector_harness import FLOATS, any_bits, assert_identical, pairs, run, special_values

from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import Emitter
from fastad.kernels.cpu.target import host

INTEGERS = [np.uint8, np.int8, np.int16, np.int32, np.int64]


def erf(x):
    return np.array([math.erf(value) for value in x])


# A float64 function, for float32 and for special values, and an exact one.
REFERENCES = {
    "exp": (np.exp, mp.exp),
    "exp2": (np.exp2, lambda x: 2**x),
    "expm1": (np.expm1, mp.expm1),
    "sinh": (np.sinh, mp.sinh),
    "cosh": (np.cosh, mp.cosh),
    "tanh": (np.tanh, mp.tanh),
    "log": (np.log, mp.log),
    "log1p": (np.log1p, mp.log1p),
    "log2": (np.log2, lambda x: mp.log(x, 2)),
    "log10": (np.log10, mp.log10),
    "sin": (np.sin, mp.sin),
    "cos": (np.cos, mp.cos),
    "tan": (np.tan, mp.tan),
    "asin": (np.arcsin, mp.asin),
    "acos": (np.arccos, mp.acos),
    "atan": (np.arctan, mp.atan),
    "asinh": (np.arcsinh, mp.asinh),
    "acosh": (np.arccosh, mp.acosh),
    "atanh": (np.arctanh, mp.atanh),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), lambda x: 1 / (1 + mp.exp(-x))),
    "softplus": (lambda x: np.logaddexp(0, x), lambda x: mp.log1p(mp.exp(x))),
    "erf": (erf, mp.erf),
    "atan2": (np.arctan2, mp.atan2),
    "hypot": (np.hypot, mp.hypot),
    "pow": (np.power, mp.power),
    "fmod": (np.fmod, None),
}
BINARY = {"atan2", "hypot", "pow", "fmod"}


@pytest.fixture(autouse=True)
def quiet_and_precise():
    with np.errstate(all="ignore"), mp.workprec(100):
        yield


def integer_values(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, 100, info.max]
    return np.array(values).astype(dtype)


def edge_values(dtype):
    if dtype is bool:
        return np.array([False, True])
    return integer_values(dtype) if dtype in INTEGERS else special_values(dtype)


def samples(rng, dtype, count):
    """Floats of every size, and more of them where some function is hard."""
    info = np.finfo(dtype)
    overflow, underflow = np.log(info.max), np.log(info.smallest_subnormal)
    parts = [
        any_bits(rng, dtype, count),
        rng.uniform(0, info.smallest_normal, count // 4),
        *(rng.uniform(-end, end, count) for end in (1, 2, 7, 40, -underflow)),
        *(edge + rng.uniform(-1, 1, count // 4) for edge in (overflow, underflow)),
        rng.choice([-1, 0, 1], count) + rng.normal(size=count) * 2 ** rng.uniform(-60, 0, count),
        np.rint(2 ** rng.uniform(0, 60, count)) * (np.pi / 2),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


def operands(name, dtype, count):
    rng = np.random.default_rng(0)
    x = samples(rng, dtype, count)
    if name not in BINARY:
        hard = np.array([3e9, 7e15, 1e200, 6381956970095103 * 2.0**797, -100, -720]).astype(dtype)
        return [np.concatenate([x, hard, special_values(dtype)])]
    y = rng.permutation(samples(rng, dtype, count))
    if name == "pow":
        # Most random powers overflow or underflow, so aim across the finite range as well.
        reach = np.log(np.finfo(dtype).smallest_subnormal)
        aimed = (rng.uniform(reach, -reach, len(x)) / np.log(abs(x))).astype(dtype)
        x, y = np.concatenate([x, abs(x), x]), np.concatenate([y, aimed, np.rint(aimed)])
    return [
        np.concatenate(parts) for parts in zip((x, y), pairs(special_values(dtype)), strict=True)
    ]


def ulp_errors(name, arrays):
    """The error at each ordinary result. Zeros, infinities and NaNs are checked here."""
    dtype, (rough, exact) = arrays[0].dtype, REFERENCES[name]
    actual = run(ELEMENTWISE[name], *arrays)
    wide = rough(*(array.astype(np.float64) for array in arrays))
    expected = wide.astype(dtype)
    ordinary = np.isfinite(expected) & (expected != 0)
    assert_identical(actual[~ordinary], expected[~ordinary])

    errors = actual - wide
    if dtype == np.float64:
        # mpmath has no signed zeros, and is slow or undefined at the ends of the line.
        moderate = ordinary & np.all(
            [np.isfinite(array) & (array != 0) for array in arrays], axis=0
        )
        if name in ("expm1", "tanh", "sigmoid", "softplus", "erf"):
            moderate &= abs(arrays[0]) < 1000
    else:
        moderate = np.zeros_like(ordinary)
    ulp = np.spacing(np.minimum(abs(expected), np.finfo(dtype).max / 1.5))
    errors /= ulp
    for i in np.flatnonzero(moderate):
        errors[i] = (actual[i] - exact(*(mp.mpf(array[i]) for array in arrays))) / ulp[i]
    return abs(errors[ordinary])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", [name for name in REFERENCES if name != "fmod"])
def test_within_four_ulp(name, dtype):
    count = 20_000 if dtype is np.float32 else 400
    assert ulp_errors(name, operands(name, dtype, count)).max() <= 4


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_floats_nearest_each_right_angle(name):
    x = (np.arange(200_000) * (np.pi / 2)).astype(np.float32)
    assert ulp_errors(name, [x]).max() <= 4


@pytest.mark.parametrize("dtype", FLOATS)
def test_fmod_is_exact(dtype):
    x, y = operands("fmod", dtype, 10_000)
    assert_identical(run(ELEMENTWISE["fmod"], x, y), np.fmod(x, y))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REFERENCES)
def test_lanes_are_independent(name, dtype):
    arrays = operands(name, dtype, 200)
    order = np.random.default_rng(1).permutation(len(arrays[0]))  # Mixes huge lanes with small.
    shuffled = [array[order] for array in arrays]
    alone = run(ELEMENTWISE[name], *shuffled, lanes=1)
    for lanes, vector_bits in [(7, 128), (25, 256), (32, 512)]:
        together = run(ELEMENTWISE[name], *shuffled, lanes=lanes, vector_bits=vector_bits)
        assert_identical(together, alone)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_where_users_expect_it(dtype):
    def check(name, *columns):
        *arrays, expected = (np.array(column, dtype) for column in columns)
        assert_identical(run(ELEMENTWISE[name], *arrays), expected)

    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    decades = range(-30, 31)
    check("exp", [0], [1])
    check("cos", [0], [1])
    check("cosh", [0], [1])
    check("exp2", exponents, 2.0**exponents)
    check("erfc", [0, -7], [1, 2])
    check("lgamma", [1, 2], [0, 0])
    check("hypot", [3, 0], [-4, -7], [5, 7])
    check("log2", 2.0**exponents, exponents)
    check("log10", [float(f"1e{decade}") for decade in decades], decades)
    check("sigmoid", [0, 40, np.inf], [0.5, 1, 1])
    check("tanh", [20, -20, np.inf], [1, -1, 1])
    check("erf", [6, -6, np.inf], [1, -1, 1])
    check("asin", [1, -1], [np.pi / 2, -np.pi / 2])
    check("acos", [0, -1], [np.pi / 2, np.pi])
    check("pow", np.full(len(exponents), 2), exponents, 2.0**exponents)
    whole = [(a, b, a**b) for a in range(-300, 300) for b in range(54) if abs(a**b) <= 2 / info.eps]
    check("pow", *zip(*whole, strict=True))
    roots = np.arange(4000)
    check("pow", roots**2, np.full(len(roots), 0.5), roots)
    x = samples(np.random.default_rng(0), dtype, 1000)
    check("pow", x, np.ones_like(x), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["tanh", "sigmoid", "erf", "sin", "cos"])
def test_never_exceeds_one(name, dtype):
    x = np.linspace(-40, 40, 200_001, dtype=dtype)
    assert abs(run(ELEMENTWISE[name], x)).max() <= 1


def zero_wins(cotangent, derivative):
    return np.where(cotangent == 0, cotangent, cotangent * derivative)


NUMBERS, EVERYTHING = FLOATS + INTEGERS, [*FLOATS, *INTEGERS, bool]
EXACT = {
    "sqrt": (np.sqrt, 1, FLOATS),
    "floor": (np.floor, 1, FLOATS),
    "ceil": (np.ceil, 1, FLOATS),
    "trunc": (np.trunc, 1, FLOATS),
    "round": (np.rint, 1, FLOATS),
    "div": (np.divide, 2, FLOATS),
    "copysign": (np.copysign, 2, FLOATS),
    "zero_wins": (zero_wins, 2, FLOATS),
    "neg": (np.negative, 1, NUMBERS),
    "abs": (np.abs, 1, NUMBERS),
    "sign": (lambda x: (x > 0).astype(x.dtype) - (x < 0), 1, NUMBERS),
    "relu": (lambda x: np.where(x <= 0, 0, x), 1, NUMBERS),
    "sub": (np.subtract, 2, NUMBERS),
    "add": (np.add, 2, EVERYTHING),
    "mul": (np.multiply, 2, EVERYTHING),
    "maximum": (lambda a, b: np.where(a == b, b, np.maximum(a, b)), 2, EVERYTHING),
    "minimum": (lambda a, b: np.where(a == b, b, np.minimum(a, b)), 2, EVERYTHING),
    **{name: (getattr(operator, name), 2, EVERYTHING) for name in ("eq", "ne", "lt", "le")},
    "and": (operator.and_, 2, [*INTEGERS, bool]),
    "or": (operator.or_, 2, [*INTEGERS, bool]),
    "xor": (operator.xor, 2, [*INTEGERS, bool]),
    "left_shift": (np.left_shift, 2, INTEGERS),
    "right_shift": (np.right_shift, 2, INTEGERS),
    "invert": (operator.invert, 1, [*INTEGERS, bool]),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_primitives(name):
    reference, arity, dtypes = EXACT[name]
    for dtype in dtypes:
        arrays = pairs(edge_values(dtype))[:arity]
        assert_identical(run(ELEMENTWISE[name], *arrays, lanes=7), reference(*arrays))


@pytest.mark.parametrize("dtype", [*EVERYTHING, np.float16])
def test_where(dtype):
    a, b = pairs(edge_values(dtype))
    condition = np.arange(len(a)) % 3 == 0
    assert_identical(run(ELEMENTWISE["where"], condition, a, b, lanes=7), np.where(condition, a, b))


def wrap(numbers, dtype):
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INTEGER_RULES = {
    "quotient": lambda a, b: truncated(a, b) if b else 0,
    "fmod": lambda a, b: a - truncated(a, b) * b if b else 0,
    "pow": lambda a, b: pow(a, b, 2**64) if b >= 0 or abs(a) == 1 else 0,
}


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", INTEGER_RULES)
def test_integer_division_and_power(name, dtype):
    a, b = pairs(integer_values(dtype))
    expected = wrap(map(INTEGER_RULES[name], a.tolist(), b.tolist()), dtype)
    for lanes in (1, 7, 16):
        assert_identical(run(ELEMENTWISE[name], a, b, lanes=lanes), expected)


def cast(x, dtype, lanes=7):
    return run(lambda vector: convert(vector, np.dtype(dtype)), x, lanes=lanes)


@pytest.mark.parametrize(
    ("source", "dtype"), list(itertools.product([*EVERYTHING, np.float16], repeat=2))
)
def test_conversions(source, dtype):
    x = edge_values(source)
    if x.dtype.kind == "f":
        x = np.concatenate([x, np.array([300.7, -300.7, 3e9, 9e18, 2.0**63, -1e19]).astype(source)])
    if x.dtype.kind == "f" and dtype in INTEGERS:
        expected = wrap([int(v) if abs(v) < 2**63 else -(2**63) for v in x.tolist()], dtype)
    else:
        expected = (x.astype(np.float32) if dtype is np.float16 else x).astype(dtype)
    assert_identical(cast(x, dtype), expected)


def test_every_float16_and_every_tie_between_two():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    singles = halves.astype(np.float32)
    assert_identical(cast(halves, np.float32, lanes=16), singles)
    ties = np.append((singles[:-1] + singles[1:]) / 2, np.float32(65520))
    x = np.concatenate([singles, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_identical(cast(x, np.float16, lanes=16), x.astype(np.float16))


def philox(key, counter):
    mask = 2**32 - 1
    keys, words = [key & mask, key >> 32 & mask], [counter & mask, counter >> 32 & mask, 0, 0]
    for _ in range(10):
        high0, low0 = divmod(words[0] * 0xD2511F53, 2**32)
        high1, low1 = divmod(words[2] * 0xCD9E8D57, 2**32)
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
        keys = [(keys[0] + 0x9E3779B9) & mask, (keys[1] + 0xBB67AE85) & mask]
    return words[0] | words[1] << 32


def test_philox():
    assert philox(0, 0) == 0xE169C58D_6627E8D5  # The published test vector.
    key, counter = pairs(np.append(any_bits(np.random.default_rng(0), np.int64, 10), [0, -1]))
    expected = wrap(map(philox, key.tolist(), counter.tolist()), np.int64)
    assert_identical(run(ELEMENTWISE["philox"], key, counter, lanes=7), expected)


@pytest.mark.parametrize(
    ("triple", "cpu"),
    [("x86_64-linux-gnu", "haswell"), ("x86_64-linux-gnu", "znver4"), ("aarch64-linux-gnu", "")],
)
def test_no_library_calls(triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu)
    except RuntimeError:
        pytest.skip(f"llvmlite was built without {triple}")
    emitter = Emitter(host())
    names = [*REFERENCES, "logit", "erfc", "erfinv", "lgamma", "digamma", "copysign"]
    for dtype, name in itertools.product(map(np.dtype, FLOATS), names):
        pointer = emitter.operand(0, dtype)
        x, y = pointer.load(4), pointer.step(4).load(4)
        result = ELEMENTWISE[name](*((x, y) if name in (*BINARY, "copysign") else (x,)))
        pointer.store(convert(convert(result, np.dtype(np.float16)), dtype))
    assembly = machine.emit_assembly(llvm.parse_assembly(emitter.finish()))
    assert "\tcall" not in assembly and "\tbl\t" not in assembly
