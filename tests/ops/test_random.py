"""Random draws: repeatable, rightly distributed, and the same when replayed."""

import copy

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


def draws_from(generator):
    x, options = fastad.ones(4), {"generator": generator}
    in_place = "uniform_ normal_ log_normal_ exponential_ cauchy_ bernoulli_ random_"
    return [
        *(getattr(x.clone(), name)(**options) for name in in_place.split()),
        *(draw(4, **options) for draw in (fastad.rand, fastad.randn, fastad.randperm)),
        *(draw(x / 2, **options) for draw in (fastad.normal, fastad.bernoulli, fastad.poisson)),
        *(fastad.randint_like(x, 9, **options), x.multinomial(2, **options)),
    ]


def test_a_generator_is_a_stream_of_its_own():
    state = fastad.get_rng_state()
    own = draws_from(fastad.Generator().manual_seed(7))
    assert_same(fastad.get_rng_state(), state)
    assert fastad.manual_seed(7) is fastad.default_generator
    assert_same(draws_from(None), own)


@pytest.mark.parametrize("seed", [0, 12345, -1, 2**63 + 255])
def test_a_state_resumes_the_stream(seed):
    fastad.manual_seed(seed)
    fastad.rand(300)
    state, expected = fastad.get_rng_state(), draws()
    assert fastad.seed() == fastad.initial_seed() != seed
    fastad.set_rng_state(state)
    assert fastad.initial_seed() == seed % 2**64
    assert_same(draws(), expected)


def test_a_generator_is_live_in_a_replay():
    generator = fastad.Generator()

    def draw():
        return generator.get_state(), fastad.randn(3, generator=generator)

    compiled = fastad.compile(draw, strict=True)
    for seed in range(3):
        state = generator.manual_seed(seed).get_state()
        expected = [draw(), draw()]
        generator.set_state(state)
        assert_same([compiled(), compiled()], expected)
    assert compiled.recordings == 1


def test_a_replay_draws_from_the_generator_that_it_is_given():
    compiled = fastad.compile(lambda source: fastad.rand(3, generator=source), strict=True)
    sources = [fastad.Generator().manual_seed(seed) for seed in (1, 2)]
    twins = copy.deepcopy(sources)
    for source, twin in [*zip(sources, twins, strict=True)] * 2:
        assert_same(compiled(source), fastad.rand(3, generator=twin))
    assert compiled.recordings == 2


def test_a_seed_from_the_system_is_never_replayed():
    compiled = fastad.compile(lambda: fastad.seed())
    assert len({compiled() for _ in range(3)}) == 3
