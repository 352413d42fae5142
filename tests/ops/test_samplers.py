"""Draws follow SciPy's distributions, and replay from one recording whatever their parameters."""

import itertools

import numpy as np
import pytest
import torch
from operations import assert_same
from scipy import special, stats

import fastad
from fastad import distributions as d

COUNT = 20_000
SIGNIFICANCE = 1e-3


@pytest.fixture(autouse=True)
def seeded():
    fastad.manual_seed(0)


def function_of(source, library=fastad):
    """`z` is a new tensor of `n` elements, and `v` a parameter."""
    scope = {"t": library, **vars(library.distributions)}
    return eval(f"lambda v=None, n=5: (lambda z: ({source}))(t.zeros(n, dtype=t.float64))", scope)


def draws(source):
    sample = function_of(source)(n=COUNT)
    return (sample.sample() if isinstance(sample, d.Distribution) else sample).numpy()


CONTINUOUS = {
    "z.uniform_(-1, 3)": stats.uniform(-1, 4),
    "z.uniform_(**{'from': 2, 'to': 3})": stats.uniform(2, 1),
    "z.normal_(1, std=2)": stats.norm(1, 2),
    "z.exponential_(4)": stats.expon(scale=0.25),
    "z.cauchy_(1, 2)": stats.cauchy(1, 2),
    "z.log_normal_()": stats.lognorm(2, scale=np.e),
    "t.normal(z + 1, 2)": stats.norm(1, 2),
    "t.normal(1, z + 2)": stats.norm(1, 2),
    "t.normal(z + 1, t.tensor([2.0]))": stats.norm(1, 2),
    "t.normal(1, 2, size=z.shape)": stats.norm(1, 2),
    "Normal(z + 1, 2)": stats.norm(1, 2),
    "LogNormal(z, 0.5)": stats.lognorm(0.5),
    "Uniform(z - 1, 3)": stats.uniform(-1, 4),
    "Exponential(z + 4)": stats.expon(scale=0.25),
    "Cauchy(z + 1, 2)": stats.cauchy(1, 2),
    "Laplace(z + 1, 2)": stats.laplace(1, 2),
    "HalfNormal(z + 2)": stats.halfnorm(0, 2),
    "HalfCauchy(z + 2)": stats.halfcauchy(0, 2),
    **{f"StudentT(z + {df}, 1, 2)": stats.t(df, 1, 2) for df in (0.2, 3)},
    **{f"Gamma(z + {a}, 2)": stats.gamma(a, scale=0.5) for a in (0.02, 0.9, 1, 7, 1e15)},
    **{f"Beta(z + {a}, 2)": stats.beta(a, 2) for a in (0.05, 30)},
    "Dirichlet(t.tensor([0.5, 2, 3])).sample(z.shape)[:, 1]": stats.beta(2, 3.5),
    "TransformedDistribution(Normal(z, 1), [AffineTransform(0, 2), ExpTransform()])": (
        stats.lognorm(2)
    ),
}
DISCRETE = {
    "z.random_(3)": stats.randint(0, 3),
    "z.random_(-2, to=2)": stats.randint(-2, 2),
    "z.byte().random_()": stats.randint(0, 256),
    "z.long().random_() // 2**61": stats.randint(0, 4),
    "z.long().random_(-(2**63), None) // 2**62": stats.randint(-2, 2),
    "t.randint_like(z, 2, 7)": stats.randint(2, 7),
    "t.randint_like(z, 7)": stats.randint(0, 7),
    "z.bernoulli_(0.3)": stats.bernoulli(0.3),
    "z.long().bernoulli_(z + 0.3)": stats.bernoulli(0.3),
    "t.bernoulli(z + 0.3)": stats.bernoulli(0.3),
    "z.geometric_(0.3)": stats.geom(0.3),
    **{f"t.poisson(z + {rate})": stats.poisson(rate) for rate in (0.01, 3, 9.99, 10, 75, 1e6)},
    "Poisson(z + 12)": stats.poisson(12),
    "Bernoulli(logits=z + 1)": stats.bernoulli(special.expit(1)),
    "Categorical(t.tensor([1.0, 2, 1]).expand(len(z), 3))": stats.binom(2, 0.5),
    "OneHotCategorical(t.tensor([1.0, 2, 1])).sample(z.shape)[:, 0]": stats.bernoulli(0.25),
    "Categorical(logits=-t.arange(99.0) / 9).sample(z.shape)": stats.boltzmann(1 / 9, 99),
}


@pytest.mark.parametrize("source", CONTINUOUS)
def test_continuous(source):
    assert stats.kstest(draws(source), CONTINUOUS[source].cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("source", DISCRETE)
def test_discrete(source):
    """A uniform draw within each step of the cdf makes the levels uniform."""
    sample, law = draws(source).astype(float), DISCRETE[source]
    levels = np.random.default_rng(0).uniform(law.cdf(sample - 1), law.cdf(sample))
    assert law.pmf(sample).all()
    assert stats.kstest(levels, "uniform").pvalue > SIGNIFICANCE


def test_a_poisson_of_huge_rate_is_normal():
    sample = (draws("t.poisson(z + 1e18)") - 1e18) / 1e9
    assert stats.kstest(sample, "norm").pvalue > SIGNIFICANCE


def test_tiny_concentrations_choose_a_corner():
    sample = d.Dirichlet(fastad.tensor([1e-30, 3e-30])).sample([COUNT]).numpy()
    np.testing.assert_allclose(sample.sum(1), 1, rtol=1e-6)
    assert stats.binomtest(int((sample[:, 0] > 0.5).sum()), COUNT, 0.25).pvalue > SIGNIFICANCE


def test_multivariate_normal():
    mean, covariance = np.array([1.0, -1]), np.array([[2, 1.2], [1.2, 1]])
    sample = d.MultivariateNormal(mean, covariance).sample([COUNT]).numpy()
    for way in np.array([[1, 0], [0, 1], [1, -2]]):
        law = stats.norm(way @ mean, np.sqrt(way @ covariance @ way))
        assert stats.kstest(sample @ way, law.cdf).pvalue > SIGNIFICANCE


def assert_frequencies(rows, chances):
    outcomes, counts = np.unique(rows.numpy(), axis=0, return_counts=True)
    assert [*map(tuple, outcomes)] == sorted(chances)
    expected = [len(rows) * chances[each] for each in sorted(chances)]
    assert stats.chisquare(counts, expected).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial(replacement):
    weights = [0, 0.5, 0.3, 0, 0.2, 0]
    chances = {
        (i, j): weights[i] * weights[j] / (1 if replacement else 1 - weights[i])
        for i, j in itertools.product((1, 2, 4), repeat=2)
        if replacement or i != j
    }
    rows = 7 * fastad.tensor(weights).expand(COUNT, 6)
    assert_frequencies(fastad.multinomial(rows, 2, replacement), chances)


def test_every_permutation_is_as_likely():
    rows = fastad.stack([fastad.randperm(3) for _ in range(600)])
    assert_frequencies(rows, dict.fromkeys(itertools.permutations(range(3)), 1 / 6))


def test_rounding_never_reaches_the_upper_end():
    assert fastad.empty(COUNT, dtype=fastad.half).uniform_(1000, 1001).max() < 1001


@pytest.mark.parametrize("shape", [1, 2.5, 40, 1e4])
def test_gamma_draws_have_the_derivatives_of_their_quantiles(shape):
    concentration = fastad.full((50,), shape, dtype=fastad.float64, requires_grad=True)
    sample = d.Gamma(concentration, 1.0).rsample()
    (first,) = fastad.autograd.grad(sample.sum(), concentration, create_graph=True)
    (second,) = fastad.autograd.grad(first.sum(), concentration)
    levels, step = special.gammainc(shape, sample.detach().numpy()), 3e-4 * shape
    low, middle, high = (special.gammaincinv(shape + k * step, levels) for k in (-1, 0, 1))
    np.testing.assert_allclose(first.detach(), (high - low) / (2 * step), rtol=1e-5)
    curvature = (high - 2 * middle + low) / step**2
    np.testing.assert_allclose(second, curvature, rtol=1e-3, atol=1e-5 / shape)


@pytest.mark.parametrize("source", ["Gamma(v, 1.0)", "Beta(v, 0.5)", "StudentT(v)"])
def test_a_third_derivative_of_a_draw_raises(source):
    v = fastad.tensor([0.5, 3.0], requires_grad=True)
    value = eval(source, {**vars(d), "v": v}).rsample()
    for _ in range(2):
        (value,) = fastad.autograd.grad(value.sum(), v, create_graph=True)
    with pytest.raises(NotImplementedError, match="only two derivatives"):
        value.sum().backward()


@pytest.mark.parametrize(
    "source",
    [
        "Gamma(v / 9, v)", "Beta(v, 0.5)", "StudentT(3 * v, v, v)", "LogNormal(v, v / 9)",
        "Weibull(v, v)", "InverseGamma(3 * v, v)", "Chi2(v)",
        "Wishart(2 * v, v[:, None, None] * t.tensor([[2, 1.2, 0], [1.2, 1, 0.1], [0, 0.1, 3]]))",
    ],
)  # fmt: skip
def test_reparametrised_draws_estimate_the_gradient_of_the_variance(source):
    each = fastad.full((COUNT,), 3.0, dtype=fastad.float64, requires_grad=True)
    law = function_of(source)(each)
    error = (law.rsample() - law.mean) ** 2 - law.variance
    (gradients,) = fastad.autograd.grad(error.sum(), each)
    assert stats.ttest_1samp(gradients.numpy(), 0).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    "source",
    [
        "z.uniform_(-v, v), t.normal(z, v), t.normal(v, 1, (2,)), t.randperm(9)",
        "z.normal_(v, v) + z.clone().log_normal_(0, v) + z.clone().cauchy_(v, v)",
        "z.exponential_(v) + z.clone().geometric_(v / 99) + z.clone().random_(9)",
        "z.bernoulli_(v / 99), t.poisson(t.ones(5) * v)",
        "t.multinomial(t.arange(40) + v, 3, True), t.multinomial(t.arange(9) + v, 3)",
        "Beta(z + v, 1).sample(), StudentT(v).sample([2]), Categorical(logits=z * v).sample([2])",
    ],
)
def test_one_recording_draws_what_eager_would(source):
    function, parameters = function_of(source), (0.25, 0.25, 3.0, 50.0)
    expected = [function(v) for v in parameters]
    compiled = fastad.compile(function, strict=True)
    fastad.manual_seed(0)
    assert_same([compiled(v) for v in parameters], expected)
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    "source",
    [
        "z.uniform_(0, v)", "z.normal_(0, v)", "z.log_normal_(0, v)", "z.cauchy_(0, v)",
        "z.exponential_(v)", "z.geometric_(v)", "z.bernoulli_(v)", "t.bernoulli(z + v)",
        "t.normal(z, z + v)", "t.poisson(z + v)", "t.multinomial(z + v, 1)",
        "t.multinomial(z + 1 + v, 2, True)", "t.multinomial(1 / (z + 1 + v), 2)",
    ],
)  # fmt: skip
def test_a_bad_parameter_raises_in_replay_too(source):
    compiled = fastad.compile(function_of(source), strict=True)
    compiled(0.5)
    for function in (function_of(source, torch), function_of(source), compiled):
        with pytest.raises(RuntimeError):
            function(-1.0)


@pytest.mark.parametrize(
    "source",
    [
        "t.multinomial(z + 1, 6)", "t.multinomial(z + 1, 0)", "t.multinomial(z[0] + 1, 1)",
        "t.multinomial(z.long() + 1, 1)", "t.randperm(-1)", "t.randperm(300, dtype=t.uint8)",
        "z.long().normal_()", "z.long().uniform_()", "t.bernoulli(z.long())", "z.random_(2, 2)",
        "z.byte().random_(300)", "z.uniform_(0, t.inf)", "z.uniform_(low=0)", "t.normal(0.0, 1.0)",
        "t.normal(z, t.ones(2))", "z.requires_grad_().normal_()", "t.rand(2, generator=0)",
        "t.manual_seed(2**64)", "t.set_rng_state(z)", "t.set_rng_state(z.byte())",
    ],
)  # fmt: skip
def test_misuse_raises_what_torch_does(source):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        function_of(source, torch)()
    with pytest.raises(expected.type):
        function_of(source)()
