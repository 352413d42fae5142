"""Random draws: repeatable, rightly distributed, and the same when replayed."""

import numpy as np
import pytest
from operations import assert_same
from scipy import stats

import fastad

COUNT = 50_000
SIGNIFICANCE = 1e-3


@pytest.fixture(autouse=True)
def seeded():
    fastad.manual_seed(0)


def draws():
    return fastad.rand(5), fastad.randn(2, 3, dtype=fastad.float64), fastad.randint(-9, 9, (7,))


def test_a_seed_repeats_its_draws():
    first = draws()
    fastad.manual_seed(0)
    assert_same(draws(), first)


def test_calls_and_seeds_give_different_draws():
    samples = []
    for seed in (0, 1, -1, 2**32, 2**63):
        fastad.manual_seed(seed)
        samples += [fastad.rand(100, dtype=fastad.float64).numpy() for _ in range(2)]
    assert np.unique(samples).size == 1000


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("draw", "law"), [(fastad.rand, "uniform"), (fastad.randn, "norm")])
def test_continuous_distributions(draw, law, dtype):
    sample = draw(COUNT, dtype=dtype).numpy()
    assert sample.dtype == dtype
    sample = sample.astype(float)
    assert stats.kstest(sample, law).pvalue > SIGNIFICANCE
    assert stats.pearsonr(sample[1:], sample[:-1]).pvalue > SIGNIFICANCE


def test_uniform_draws_never_round_up_to_one():
    sample = fastad.rand(COUNT, dtype=fastad.float16)
    assert (sample.min().item(), sample.max().item()) == (0, 1 - 2**-11)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 4, "int64"), (0, 256, "uint8"), (0, 2, "bool"), (1, 9, "float32")],
)
def test_integers_are_uniform(low, high, dtype):
    sample = fastad.randint(low, high, (COUNT,), dtype=dtype).numpy()
    values, counts = np.unique(sample, return_counts=True)
    assert sample.dtype == dtype
    assert values.tolist() == list(range(low, high))
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE


def test_the_forms_of_randint():
    for sample in (
        fastad.randint(3, (99,)),
        fastad.randint(3, size=(99,)),
        fastad.randint(high=3, size=(99,)),
        fastad.randint(0, 3, [99]),
    ):
        assert set(sample.tolist()) == {0, 1, 2}


def test_a_draw_can_be_a_leaf():
    x = fastad.randn_like(fastad.zeros(3), requires_grad=True)
    (x * x).sum().backward()
    assert_same(x.grad, 2 * x)


def test_replay_draws_what_eager_would():
    expected = [draws() for _ in range(4)]
    compiled = fastad.compile(draws, strict=True)
    fastad.manual_seed(0)
    assert_same([compiled(), compiled(), draws(), compiled()], expected)
    fastad.manual_seed(0)
    assert_same(compiled(), expected[0])
    assert compiled.recordings == 1
