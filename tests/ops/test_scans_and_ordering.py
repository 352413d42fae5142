"""Scans, spreads and orderings at zeros, ties, NaN and extremes, eagerly and replayed."""

import math
from math import inf, nan

import numpy as np
import pytest
import torch
from edge_checks import assert_close, both_ways, evaluate, float32, slope

import fastad

ZEROS = [[2.0, 0.0, -3.0, 0.5], [0.0, 4.0, 0.0, 1.5], [0.0, 0.0, 0.0, 2.0]]
DISORDER = [[2.0, nan, -inf, 2.0, 0.0, -0.0, nan, inf], [1.0, 1.0, 3.0, 3.0, -1.0, -1.0, 3.0, 0.0]]
WEIGHTS = "t.arange(1, 9)"

AS_IN_TORCH = {
    "x.cumprod(1)": ZEROS,
    slope("x.cumprod(1)"): ZEROS,
    "x.repeat(1, 3).prod(1) + x.T.cumprod(0)[2]": ZEROS,
    "x.prod()": [1e150, 1e-150, 1e170, 1e-170],
    "x.flatten().cumprod(0)[-1]": [[1e200, 1e-200]] * 6,
    "x.cumsum(0)": [1.0, inf, -inf, 2.0],
    "x + 1 / t.stack([x.cumsum(0), x.cumprod(0)]).detach()": [-0.0, -0.0],
    f"x.sort(stable=True).values * {WEIGHTS}": DISORDER,
    f"x.sort(descending=True, stable=True).values * {WEIGHTS}": DISORDER,
    f"x.cummax(1).values * {WEIGHTS}": DISORDER,
    f"x.cummin(1).values * {WEIGHTS}": DISORDER,
    "x.topk(3).values": [1.0, nan, inf, -inf, 2.0],
    "x.median(1).values": DISORDER,
    "t.stack([x[0].median(), x[1].median()])": DISORDER,
    "x.quantile(0.4, 1)": [[1.0, nan, 2.0], [4.0, -1.0, 2.0]],
    "x.nansum(1) + x.nanmean(1)": [[nan, 1.0, 4.0], [2.0, 3.0, nan]],
    "x.logcumsumexp(0)": [-900.0, -900.0, 0.0, 900.0, 1.0],
    "x.std(-1)": float32([[1e25, -1e25], [1e-25, -1e-25]]),
    "x * t.bucketize(x, t.tensor([0, 1, 1, 2]).double(), right=True)": [nan, -inf, 1.0, 2.0, inf],
    "x * t.searchsorted(t.tensor([0, 1, 1, t.inf]).double(), x)": [nan, -inf, 1.0, 2.0, inf],
}


@both_ways
@pytest.mark.parametrize("row", AS_IN_TORCH)
def test_as_in_torch(row, replay):
    ours = evaluate(row, fastad, AS_IN_TORCH[row], replay)
    for actual, expected in zip(ours, evaluate(row, torch, AS_IN_TORCH[row]), strict=True):
        assert_close(actual, expected)


@both_ways
def test_cumprod_has_a_third_derivative_at_zeros(replay):
    spelled_out = "t.stack([x[0], x[0] * x[1], x[0] * x[1] * x[2], x[0] * x[1] * x[2] * x[3]])"
    values = np.transpose(ZEROS)
    ours = evaluate(slope(slope("x.cumprod(0)")), fastad, values, replay)
    for actual, expected in zip(
        ours, evaluate(slope(slope(spelled_out)), torch, values), strict=True
    ):
        assert_close(actual, expected)


@both_ways
def test_logcumsumexp_of_impossible_and_huge_terms(replay):
    value, gradient = evaluate("x.logcumsumexp(0)", fastad, [-inf, -inf, 1e18, 1e18], replay)
    assert_close(value, [-inf, -inf, 1e18, 1e18])
    assert_close(gradient, [0, 0, 1.5, 0.5])
    (value,) = evaluate("x.logcumsumexp(0)", fastad, [0.0, 0.0, inf, 1.0, nan], replay, False)
    assert_close(value, [0, math.log(2), inf, inf, nan])


@both_ways
def test_a_long_float32_cumsum_keeps_its_digits(replay):
    count = 300_000
    value, gradient = evaluate("x.cumsum(0) * 0.1", fastad, float32([0.1] * count), replay)
    assert_close(value, np.arange(1, count + 1) * 0.01)
    assert_close(gradient, np.arange(count, 0, -1) * 0.1)


@both_ways
def test_a_spread_does_not_feel_the_rounding_of_its_mean(replay):
    value, gradient = evaluate("x.std()", fastad, [0.1, 0.1, 0.1], replay)
    assert (value, gradient.tolist()) == (0, [0, 0, 0])
    value, gradient = evaluate("x.var()", fastad, float32([2**24, 2**24 + 2]), replay)
    assert (value, gradient.tolist()) == (2, [-2, 2])


def test_a_float_argument_stays_live():
    def spreads(x, share):
        return (
            x.quantile(share),
            x.var(correction=share),
            x.index_add(0, x.argmax(), x[:1], alpha=share),
        )

    compiled, values = fastad.compile(spreads, strict=True), [3.0, -1.0, 0.5, 8.0]
    for share in 0.25, 0.6:
        ours, theirs = compiled(fastad.tensor(values), share), spreads(torch.tensor(values), share)
        for actual, expected in zip(ours, theirs, strict=True):
            assert_close(actual.numpy(), expected.numpy())
    assert compiled.recordings == 1
    with pytest.raises(RuntimeError, match="quantile: q must be in"):
        compiled(fastad.tensor(values), 1.5)
