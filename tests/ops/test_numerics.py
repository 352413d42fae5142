"""Zeros, infinities, NaN, ties and extremes, eagerly and replayed."""

import math
from math import inf, nan

import mpmath as mp
import numpy as np
import pytest
import torch
from edge_checks import assert_close, both_ways, evaluate, float32, slope
from operations import function_of

import fastad

SPECIAL = [nan, -inf, -2.5, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0, inf]


AS_IN_TORCH = {
    "t.stack([x**0, x**1, x**2, x**3])": [0.0, -3.0],
    "x ** t.tensor([0.0, 3.0, -2.0])": [0.0, -2.0, -2.0],
    "t.tensor([0.0, 0.0, 2.0]).double() ** x": [0.0, 2.0, 0.0],
    "x.sqrt()": [0.0, 4.0],
    "x.abs() + x.relu()": [-0.0, 0.0, 1.0],
    "t.atan2(x[0], x[1])": [[0.0, 0.0], [0.0, -1.0]],
    "x.std()": [2.0, 2.0],
    "x.max()": [7.0, 1.0, 7.0, 7.0],
    "x.amin(1)": [[2.0, 2.0, 3.0], [0.0, 0.0, 0.0]],
    "x.max(1).values": [[2.0, 2.0, 1.0], [0.0, 5.0, 5.0], [1.0, nan, nan]],
    "x.min()": [1.0, nan, nan],
    "t.maximum(x[0], x[1]) + 4 * t.minimum(x[0], x[1])": [[1.0, 3.0, nan], [1.0, 2.0, 0.0]],
    "x.clamp(-1, 1)": [-1.0, 1.0, -inf, 3.0],
    "x.clamp(min=0.5)": [nan, 1.0],
    "x[0].clamp(x[1], x[2])": [[1.0, 2.0, 0.0], [1.0, 0.0, 1.0], [2.0, 2.0, 0.5]],
    "x.prod(1)": [[5.0, 0.0, -2.0], [0.0, 7.0, 0.0]],
    slope("x.prod()"): [0.0, 3.0, 0.0],
    "x.logsumexp(0)": [-inf, 2.0, 2.0],
    "x.softmax(0) * t.arange(3)": [-inf, 1.0, 1.0],
    "x.log_softmax(1)[:, 0]": float32([[3e9, 3e9], [-2000, 2000]]),
    "F.softplus(x)": float32([-200, -40, 0, 200]),
    "F.logsigmoid(x)": float32([-200, 0, 40, 200]),
    "x.sigmoid()": float32([-500, -60, 0, 500]),
    "F.silu(x)": float32([-500, 0, 500]),
    "x.expm1() + x.log1p()": float32([1e-10, -3e-6, 2]),
    slope("F.softplus(x)"): [-900.0, 0.0, 900.0],
    slope("F.logsigmoid(x)"): [-900.0, 0.0, 900.0],
    slope("x.tanh()"): [-900.0, 0.5, 900.0],
    "x.sum()": np.full(10**6, 0.1, np.float32),
    "(x * t.full((10**6, 2), 0.1)).sum(0)": float32([2, 3]),
    "t.stack([x.sum(1), x.prod(1)])": np.zeros((2, 0)),
    "x[:, :0] @ x[:0] + x": [[1.0, 2.0], [3.0, 4.0]],
    "t.stack([x * 0, x - x, x + 1e20 - 1e20])": [inf, nan, 3.0],
    "x[0] / x[1]": [[3e-200, 3e200], [2e-200, 2e200]],
    "x.sin()": [54321.0, 3e9, 7e15, 1e200, math.pi],
    "t.hypot(x[0], x[1])": [[3e300, 3e-300, 0.0, 5e-324], [4e300, -4e-300, -2.0, 0.0]],
    "t.logaddexp(x[0], x[1])": [
        [2.0, -inf, 1e300, -800.0, inf, nan],
        [2.0, 1.0, 1e300, 0.0, 3.0, 1.0],
    ],
    "t.logaddexp2(x[0], x[1])": float32([[2, -inf, 3e38, -80], [2, 1, 3e38, 0]]),
    "t.xlogy(x[0], x[1])": [[0.0, 0.0, 2.0, 2.0], [3.0, -1.0, 0.0, 1.0]],
    "x.logit()": [0.0, 1e-300, 0.5, 1.0, 1.5, -1.0],
    "x.logit(0.25)": [0.0, 0.25, 0.5, 0.75, 1.5],
    "x.atanh() + x.erfinv()": [-1.0, 1e-200, 1.0],
    "x.nan_to_num(2, neginf=-3)": [nan, inf, -inf, 1.0],
    "x[0].fmax(x[1]) + 4 * x[0].fmin(x[1])": [[1.0, nan, 2.0, nan], [1.0, 3.0, nan, nan]],
    "x[0].copysign(x[1])": [[0.0, 2.0, -2.0], [-1.0, -0.0, 0.0]],
    "x[0].lerp(x[1], x[2])": float32([[1e10, 1, 2], [1, 1e10, 4], [1, 0, 0.5]]),
    "t.special.entr(x)": [0.0, 1.0, 1e-300],
    "t.sqrt(x)": float32([2.0**-140, 2.0**-149]),
}


@both_ways
@pytest.mark.parametrize("row", AS_IN_TORCH)
def test_value_and_gradient_are_torchs(row, replay):
    ours = evaluate(row, fastad, AS_IN_TORCH[row], replay)
    for actual, expected in zip(ours, evaluate(row, torch, AS_IN_TORCH[row]), strict=True):
        assert_close(actual, expected)


# The input and the true gradient, where torch's is NaN or has lost its digits.
BETTER_THAN_TORCH = {
    "t.where(x > 0, x.sqrt(), 3 * x)": ([-2.0, 0.0, 16.0], [3, 3, 0.125]),
    "t.where(x < 5, x.exp(), 2 * x)": (float32([0, 300]), [1, 2]),
    "t.where(x > 0, (x * x.log()).T[None][0].T, 0)": ([[0.0, 1.0], [-1.0, 1.0]], [[0, 1], [0, 1]]),
    "t.where(x > 0, x, x / 0)": ([1.0, -1.0], [1, inf]),
    "t.where(x != 0, x.sin() / x, 1)": ([0.0, math.pi], [0, -1 / math.pi]),
    "x.log().masked_fill(x <= 0, 0)": ([0.0, 2.0], [0, 0.5]),
    slope("t.where(x > 0, x.sqrt(), x * x)"): ([-2.0, 0.0, 4.0], [2, 2, -1 / 32]),
    # The cotangent is zero here though the branch is taken, and its derivative is not.
    slope("t.where(x > -1, x.sin(), 0) ** 2"): ([0.0], [2]),
    "x.logsumexp(1).logsumexp(0)": ([[-inf, -inf], [1.0, 1.0]], [[0, 0], [0.5, 0.5]]),
    "x.logsumexp(0)": (float32([2**30, 2**30]), [0.5, 0.5]),
    slope("t.stack([x, x * 0]).logsumexp(0)"): ([-900.0, 0.0, 900.0], [0, 0.25, 0]),
    "x.var()": (float32([1000, 1001] * 500_000), np.tile([-1, 1], 500_000) / 999_999),
    "t.atan2(x[0], x[1])": (
        [[3e200, 3e-200], [4e200, 4e-200]],
        [[16e-202, 16e198], [-12e-202, -12e198]],
    ),
    "t.logaddexp(x[0], x[1])": ([[-inf, inf], [-inf, inf]], [[0.5, 0.5], [0.5, 0.5]]),
    "t.xlogy(x[0], x[1])": ([0.0, 0.0], [0, 0]),
    "x.asinh() + x.abs().acosh()": ([1e200], [2e-200]),
    "x.expm1()": ([-45.0], [math.exp(-45)]),
}


@both_ways
@pytest.mark.parametrize("row", BETTER_THAN_TORCH)
def test_gradient_is_the_true_one(row, replay):
    values, expected = BETTER_THAN_TORCH[row]
    value, gradient = evaluate(row, fastad, values, replay)
    if "autograd" not in row:
        assert_close(value, evaluate(row, torch, values)[0])
    assert_close(gradient, expected)


def log_ndtr(x):
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


# A row's exact function, and where its value and derivatives are compared with that one's.
SMOOTH = {
    "x.lgamma()": (lambda x: mp.log(abs(mp.gamma(x))), [-3.3, -0.25, 1e-3, 1.0, 2.5, 40.0, 1e6]),
    "x.mvlgamma(2)": (
        lambda x: mp.log(mp.sqrt(mp.pi) * mp.gamma(x) * mp.gamma(x - 0.5)),
        [0.75, 9.0],
    ),
    "x.polygamma(1)": (lambda x: mp.psi(1, x), [-1.25, 0.5, 7.0]),
    "t.special.log_ndtr(x)": (log_ndtr, [-1e7, -300.0, -26.0, -9.0, -5.0, -1.0, 0.0, 3.0, 8.0]),
    "t.special.ndtr(x)": (mp.ncdf, [-9.0, 0.5]),
    "t.logaddexp(x, t.ones_like(x))": (lambda x: mp.log(mp.exp(x) + mp.e), [-60.0, 1.0, 60.0]),
    "x.sinc()": (mp.sincpi, [0.0, 1e-6, -0.3, 0.4, 2.25]),
}


@both_ways
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row", SMOOTH)
def test_value_and_two_derivatives_are_mpmaths(row, dtype, replay):
    function, points = SMOOTH[row]
    x = np.array(points, dtype)
    stacked = f"t.stack([{row}, {slope(row)}, {slope(slope(row))}])"
    (actual,) = evaluate(stacked, fastad, x, replay, with_gradient=False)
    with mp.workprec(200):
        expected = [
            [mp.chop(mp.diff(function, at, n), 1e-50) for at in x.tolist()] for n in range(3)
        ]
    assert_close(actual, np.array(expected, float))


def test_lgamma_has_derivatives_of_every_order():
    x = fastad.tensor(np.array([-2.25, 0.5, 30.0]), requires_grad=True)
    y = x.lgamma()
    for order in range(6):
        (y,) = fastad.autograd.grad(y.sum(), x, create_graph=True)
        assert_close(y.detach().numpy(), [float(mp.psi(order, at)) for at in x.tolist()])


@pytest.mark.parametrize(
    "row",
    [
        *("x.lerp(x * x, s)", "x.addcmul(x, x, value=s)", "x.addcdiv(x, x + 1, value=s)"),
        *("x.logit(s)", "x.nan_to_num(s).clamp_min(s)", "t.xlogy(s, x)", "x.isclose(x * x, s, s)"),
    ],
)
def test_a_float_argument_is_read_live(row):
    compiled, x = fastad.compile(function_of(row, fastad), strict=True), float32([0.05, 0.7, nan])
    for number in (0.125, 0.4):
        expected = function_of(row, torch)(torch.tensor(x), number).numpy()
        assert_close(compiled(fastad.tensor(x), number).numpy(), expected)
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    "row",
    [
        *("x.isclose(x.float())", "x.isclose(x, rtol=-1)", "x.allclose(x[:2])", "x.polygamma(-1)"),
        *("x.mvlgamma(0)", "x.long().frac()", "x.long().round(decimals=1)", "x.lerp(x[:2], 0.5)"),
        *("x.long().lerp(x.long(), 0.5)", "x.addcdiv(x.long(), x.long())", "x.addcmul(x, x[:2])"),
        *("x.logaddexp(x[:2])", "x << 1", "t.where(x > 0, x)", "x.long().lgamma_()"),
        "t.special.zeta(x.requires_grad_(), x.detach()).sum().backward()",
    ],
)
def test_bad_input_raises_torchs_kind_of_error(row):
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        function_of(row, torch)(torch.tensor([2.0, 3.0, 4.0]).double())
    with pytest.raises(theirs.type):
        function_of(row, fastad)(fastad.tensor([2.0, 3.0, 4.0]).double())


UNARY = """
    abs neg sign square reciprocal sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos
    atan sinh cosh tanh sigmoid erf floor ceil trunc round isnan isinf isfinite logical_not bool
    exp2 asinh acosh atanh erfc erfinv logit frac signbit isposinf isneginf nan_to_num deg2rad
"""
BINARY = """
    add sub mul div pow fmod remainder floor_divide atan2 eq ne lt le gt ge logical_and hypot
    copysign isclose heaviside
"""
SIGNED_ZERO_ROWS = [
    *(f"x.{name}()" for name in UNARY.split()),
    *(f"x[:, None].{name}(x)" for name in BINARY.split()),
    "t.stack([x + 0.0, x + -0.0, 0.0 - x, x - 0.0, x * 0.0, x * -0.0, x * 1, x / x, -(-x), x - x])",
    "t.stack([x**0, x**1, x**0.5, x**-0.5, x**-1, x**-2, x**3, x**1.5, x // 0.1, x % 0.75])",
]
# Which of two equal zeros these return varies within torch.
OTHER_ROWS = [
    "t.stack([x[:, None].maximum(x), x[:, None].minimum(x), x[:, None].clamp(x)])",
    "t.stack([x[:, None].logaddexp(x), x[:, None].xlogy(x), t.special.xlog1py(x[:, None], x)])",
    "t.stack([x[:, None].fmax(x), x[:, None].fmin(x), x[:, None].logaddexp2(x + 0.25)])",
    "t.stack([x.lgamma(), x.digamma(), t.special.log_ndtr(x), t.special.entr(x)])",
    "t.stack([x.relu(), F.softplus(x), F.logsigmoid(x), F.leaky_relu(x), F.silu(x)])",
    *(
        f"t.stack([x[:, None].expand(10, 10), x.expand(10, 10)]).{name}(0)"
        for name in ("sum", "prod", "amax", "amin", "argmax", "argmin", "logsumexp", "log_softmax")
    ),
]


@both_ways
@pytest.mark.parametrize("row", SIGNED_ZERO_ROWS + OTHER_ROWS)
def test_special_values(row, replay):
    (actual,) = evaluate(row, fastad, SPECIAL, replay, with_gradient=False)
    (expected,) = evaluate(row, torch, SPECIAL, with_gradient=False)
    assert_close(actual, expected)
    if row in SIGNED_ZERO_ROWS:
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


HALF_PRECISION = {
    "x.half().sum()": np.full(5000, 1.0),
    "x.half().mean()": np.full(5000, 100.0),
    "x.half() @ x.half()": np.full(3000, 1.0),
    "x.half().var()": [200.0, -200.0, 200.0, -200.0],
    "x.half() * 1e5": [0.001],
    "x.half().add(x.half() * -0.5, alpha=4)": [60000.0],
    "x.half() // 0.1": [100.0, 7.0],
    "x.half() // t.tensor(0.3).half()": [700.0, 1000.0],
    "x.half().addcmul(x.half(), x.half(), value=0.001)": [300.0, 7.0],
    "x.half().lerp(-x.half(), 0.25)": [60000.0, 0.1],
    "F.gelu(x.half())": [-3.0, -2.0],
    "x.half().softmax(0)": np.zeros(70000),
}


@both_ways
@pytest.mark.parametrize("row", HALF_PRECISION)
def test_float16_is_computed_in_float32(row, replay):
    (actual,) = evaluate(row, fastad, HALF_PRECISION[row], replay, with_gradient=False)
    (expected,) = evaluate(row, torch, HALF_PRECISION[row], with_gradient=False)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_an_untaken_branch_that_overflows_leaves_higher_derivatives_alone():
    def f(x):
        return fastad.where(x < 1, x**3, (1 / x).exp().sin())

    derivative = f
    for expected in 3e-6, 6e-3, 6:
        derivative = fastad.grad(derivative)
        assert derivative(1e-3) == pytest.approx(expected)
