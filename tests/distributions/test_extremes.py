"""Tails, entropies, moments and divergences at extreme parameters, against mpmath and SciPy."""

import math

import mpmath as mp
import numpy as np
import pytest
from digits import assert_digits
from scipy import special, stats

import fastad
from fastad import distributions as d

INF = math.inf
exp, log, lgamma, psi = mp.exp, mp.log, mp.loggamma, mp.digamma


def function_of(source, names="abcd"):
    def function(*values):
        scope = {**vars(d), "t": fastad, "KL": d.kl_divergence, "pair": pair}
        return eval(source, scope | dict(zip(names, values, strict=False)))

    return function


def pair(a, b):
    return fastad.stack([a, b], -1)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def of_trial(x, y):
    return sum(sigmoid(s * x) * log(sigmoid(s * x) / sigmoid(s * y)) for s in (1, -1))


def trial_entropy(x):
    return -sum(sigmoid(s * x) * log(sigmoid(s * x)) for s in (1, -1))


def beta_cross_entropy(a, b, c, e):
    return log(mp.beta(c, e)) - (c - 1) * psi(a) - (e - 1) * psi(b) + (c + e - 2) * psi(a + b)


def t_entropy(n):
    return (n + 1) / 2 * (psi((n + 1) / 2) - psi(n / 2)) + log(mp.sqrt(n) * mp.beta(n / 2, 0.5))


def i0e(x):
    return mp.besseli(0, x) * exp(-x)


def normal_quantile(p):
    return mp.sqrt(2) * mp.erfinv(2 * p - 1)


SHAPES = [(a,) for a in (1e-3, 1, 99, 101, 1e4, 1e8, 1e15)]
LEVELS = [(p,) for p in (1e-12, 1e-7, 0.2, 0.3, 0.7, 1 - 2.0**-20)]
LOGITS = [(x,) for x in (-60, -17, 0.5, 17, 60)]
APART = [(0, 17), (17, 18), (-40, -42), (30, -30), (0.5, -120), (-3, 800)]

# Results whose every digit counts, however small they are.
SMALL = {
    "Normal(0.0, 1.0).icdf(a)": (normal_quantile, LEVELS),
    "LogNormal(0.0, 1.0).icdf(a)": (lambda p: exp(normal_quantile(p)), LEVELS),
    "HalfNormal(1.0).icdf(a)": (lambda p: mp.sqrt(2) * mp.erfinv(p), LEVELS),
    "Cauchy(0.0, 1.0).icdf(a)": (lambda p: -mp.cot(mp.pi * p), LEVELS),
    "HalfCauchy(1.0).icdf(a)": (lambda p: mp.tan(mp.pi * p / 2), LEVELS),
    "Gumbel(0.0, 1.0).icdf(a)": (lambda p: -log(-log(p)), LEVELS),
    "Weibull(1.0, 2.0).icdf(a)": (lambda p: mp.sqrt(-log(1 - p)), LEVELS),
    "TransformedDistribution(Exponential(1.0), AffineTransform(0, -1)).icdf(a)": (log, LEVELS),
    "Cauchy(0.0, b).cdf(a)": (lambda x, s: 0.5 + mp.atan(x / s) / mp.pi, [(-1e9, 2), (3, 2)]),
    "HalfCauchy(b).cdf(a)": (lambda x, s: 2 * mp.atan(x / s) / mp.pi, [(1e-9, 2), (3, 2)]),
    "HalfNormal(b).cdf(a)": (lambda x, s: mp.erf(x / s / mp.sqrt(2)), [(1e-9, 2), (3, 2)]),
    "Laplace(0.0, b).cdf(a)": (lambda x, s: exp(x / s) / 2, [(-100, 2)]),
    "Gumbel(0.0, b).cdf(a)": (lambda x, s: exp(-exp(-x / s)), [(-7, 2), (40, 2)]),
    "Weibull(2.0, b).cdf(a)": (lambda x, k: -mp.expm1(-((x / 2) ** k)), [(1e-6, 3), (9, 40)]),
    "Pareto(b, 2.0).cdf(a)": (lambda x, s: 1 - (s / x) ** 2, [(3 + 2.0**-20, 3), (1e9, 3)]),
    "InverseGamma(b, 2.0).cdf(a)": (
        lambda x, a: mp.gammainc(a, 2 / x, regularized=True), [(2.0**-5, 3), (5, 0.5)],
    ),
    "TransformedDistribution(Normal(0.0, 1.0), AffineTransform(0, b)).cdf(a)": (
        lambda x, s: mp.ncdf(x / abs(s)), [(-16, 2), (-16, -2)],
    ),
    "Bernoulli(logits=a).variance": (lambda x: sigmoid(x) * sigmoid(-x), LOGITS),
    "Bernoulli(logits=a).entropy()": (trial_entropy, LOGITS),
    "Categorical(logits=pair(a, 0 * a)).entropy()": (trial_entropy, LOGITS),
    "Geometric(logits=a).entropy()": (lambda x: trial_entropy(x) / sigmoid(x), LOGITS),
    "Geometric(logits=a).variance": (lambda x: sigmoid(-x) / sigmoid(x) ** 2, LOGITS[1:]),
    "Beta(a, 2.0).variance": (lambda a: 2 * a / (a + 2) ** 2 / (a + 3), SHAPES[:-1]),
    "Weibull(1.0, a).variance": (
        lambda k: mp.gamma(1 + 2 / k) - mp.gamma(1 + 1 / k) ** 2, SHAPES[1:],
    ),
    "VonMises(0.0, a).variance": (lambda k: 1 - mp.besseli(1, k) / mp.besseli(0, k), SHAPES),
    "KL(Bernoulli(logits=a), Bernoulli(logits=b))": (of_trial, APART),
    "KL(Categorical(logits=pair(a, 0 * a)), Categorical(logits=pair(b, 0 * b)))": (of_trial, APART),
    "KL(Geometric(logits=a), Geometric(logits=b))": (
        lambda x, y: of_trial(x, y) / sigmoid(x), APART,
    ),
    "KL(Poisson(a), Poisson(b))": (
        lambda a, b: a * log(a / b) - a + b, [(1e8, 1.0001e8), (1e-9, 3), (1e14, 1.000001e14)],
    ),
}  # fmt: skip

# Logarithms, whose terms cancel.
LARGE = {
    "Gamma(a, 1.0).entropy()": (lambda a: a + lgamma(a) + (1 - a) * psi(a), SHAPES),
    "InverseGamma(a, 1.0).entropy()": (lambda a: a + lgamma(a) - (1 + a) * psi(a), SHAPES),
    "StudentT(a).entropy()": (t_entropy, SHAPES),
    "Beta(a, b).entropy()": (
        lambda a, b: beta_cross_entropy(a, b, a, b),
        [(a, b) for (a,) in SHAPES for b in (2, 3 * a)],
    ),
    "KL(Beta(a, b), Beta(c, d))": (
        lambda a, b, c, e: beta_cross_entropy(a, b, c, e) - beta_cross_entropy(a, b, a, b),
        [(2, 1e6, 3, 2e6), (1e8, 3e8, 1.0001e8, 3e8), (1e12, 1e12, 1, 1), (0.01, 2, 1e6, 1e7)],
    ),
    "KL(Gamma(a, b), Gamma(c, d))": (
        lambda a, b, c, e: (
            lgamma(c) - lgamma(a) + (a - c) * psi(a) + c * log(b / e) + a * (e / b - 1)
        ),
        [(1e8, 1, 1.0001e8, 1), (1e12, 1e12, 2e12, 2e12), (1e9, 3, 2, 1e-9), (0.01, 2, 1e6, 1)],
    ),
    "KL(Binomial(2**30, logits=a), Binomial(2**30, logits=b))": (
        lambda x, y: 2**30 * of_trial(x, y), [*APART, (1, 1.0001)],
    ),
    "KL(Weibull(a, b), Weibull(c, d))": (
        lambda s, k, t, m: (
            log(k / s**k) - log(m / t**m) + (k - m) * (log(s) - mp.euler / k)
            + (s / t) ** m * mp.gamma(m / k + 1) - 1
        ),
        [(1, 2, 3, 0.5), (3, 0.7, 2, 4)],
    ),
    "VonMises(0.0, b).log_prob(a)": (
        lambda x, k: k * (mp.cos(x) - 1) - log(2 * mp.pi * i0e(k)),
        [(min(k**-0.5, 2), k) for (k,) in SHAPES],
    ),
    "LKJCholesky(2, a).log_prob(t.eye(2, dtype=a.dtype))": (
        lambda a: -log(mp.beta(a, 0.5)), SHAPES,
    ),
    "Wishart(a, t.ones(1, 1, dtype=a.dtype)).log_prob(b[:, None, None])": (
        lambda n, x: (n / 2 - 1) * log(x) - x / 2 - n / 2 * log(2) - lgamma(n / 2),
        [(3, 1), (2.0**24, 2.0**24 + 2**12)],
    ),
    "Binomial(10**6, a).log_prob(0 * a.detach())": (lambda p: 10**6 * log(1 - p), LEVELS),
    "LowRankMultivariateNormal(0 * (w := b[:, None]), w[..., None], a[:, None]).log_prob(w)": (
        lambda v, w: -(w * w / (v + w * w) + log(2 * mp.pi * (v + w * w))) / 2, [(1e-12, 3)],
    ),
}  # fmt: skip


@pytest.mark.parametrize("source", SMALL | LARGE)
def test_values_and_two_derivatives(source):
    formula, points = (SMALL | LARGE)[source]
    for dtype, tolerance in ("float64", 1e-9), ("float32", 3e-5):
        function = function_of(source)
        assert_digits(function, formula, points, dtype, tolerance, is_relative=source in SMALL)


@pytest.mark.parametrize(
    ("source", "low"),
    [
        ("Normal(a, b)", -INF), ("Cauchy(a, b)", -INF), ("Laplace(a, b)", -INF),
        ("Gumbel(a, b)", -INF), ("Uniform(a, b)", -INF), ("LogNormal(a, b)", 0),
        ("HalfNormal(a * b)", 0), ("HalfCauchy(a * b)", 0), ("Exponential(a * b)", 0),
        ("Gamma(a, b)", 0), ("Gamma(b, a)", 0), ("InverseGamma(a, b)", 0), ("Weibull(b, a)", 0),
        ("Pareto(a, b)", 0),
        ("MixtureSameFamily(Categorical(pair(a, b)), Normal(a, pair(a, b)))", -INF),
        ("TransformedDistribution(Normal(a, b), AffineTransform(a, -b))", -INF),
    ],
)  # fmt: skip
def test_a_cdf_is_constant_at_its_ends(source, low, monkeypatch):
    monkeypatch.setattr(d.Distribution, "_validate_args", False)

    def levels(parameters):
        return function_of(source)(*parameters).cdf(fastad.tensor(np.array([low, INF])))

    parameters = fastad.tensor(np.array([0.5, 2.0]))
    assert levels(parameters).tolist() == [0, 1]
    assert not fastad.func.jacrev(levels)(parameters).any()
    assert not fastad.func.hessian(lambda each: levels(each).sum())(parameters).any()


def test_a_squashed_cdf_reaches_its_ends():
    onto = d.biject_to(d.constraints.interval(1.0, 3.0))
    law = d.TransformedDistribution(d.Normal(0.0, 50.0), onto)
    assert law.cdf(fastad.tensor([1.0, 2.0, 3.0])).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("source", ["Gamma(1 + 0 * a, 2.0)", "Weibull(0.5, 1.0)"])
def test_the_slope_of_a_cdf_at_zero_is_the_density(source):
    assert fastad.grad(function_of(f"{source}.cdf(a)"))(fastad.tensor(0.0)).item() == 2


def test_infinite_freedom_is_normal():
    law, normal = d.StudentT(fastad.tensor(np.array([INF])), 1.0, 2.0), stats.norm(1, 2)
    found = [law.variance, law.entropy(), law.log_prob(fastad.tensor(3.0))]
    np.testing.assert_allclose(np.ravel(found), [4, normal.entropy(), normal.logpdf(3)])
    assert law.sample().isfinite().all()


def test_the_entropy_of_many_trials():
    totals, probs = np.array([0, 5, 70, 1e3, 1e5, 1e5]), np.array([0.3, 1, 0.5, 0.07, 0.4, 1e-4])
    expected = [
        special.entr(stats.binom.pmf(np.arange(n + 1), n, p)).sum()
        for n, p in zip(totals, probs, strict=True)
    ]
    np.testing.assert_allclose(d.Binomial(totals, probs).entropy(), expected, rtol=1e-11)
    probs = np.array([0.2, 0, 0.3, 0.5])
    expected = stats.multinomial.entropy(12, probs)
    np.testing.assert_allclose(d.Multinomial(12, probs).entropy(), expected, rtol=1e-12)
    as_normal = math.log(math.tau * math.e * 1e14) + math.log(0.2 * 0.3 * 0.5) / 2
    np.testing.assert_allclose(d.Multinomial(10**14, probs).entropy(), as_normal, rtol=1e-9)


def test_shares_that_sum_to_one_but_for_rounding():
    shapes, shares = np.array([1e8, 2e8, 7e8]), np.array([0.1, 0.2, 0.7])
    found = d.Dirichlet(shapes.astype("float32")).log_prob(shares.astype("float32"))
    np.testing.assert_allclose(found, stats.dirichlet.logpdf(shares, shapes), rtol=1e-5)


def test_whole_counts_beyond_float32_stay_exact():
    law = d.Binomial(fastad.tensor(2**30 + 1), logits=fastad.tensor(21.0))
    expected = stats.binom.logpmf(1, 2**30 + 1, special.expit(-21))
    np.testing.assert_allclose(law.log_prob(fastad.tensor(2**30)), expected, rtol=1e-5)


def test_dtypes_follow_the_parameters():
    assert d.Normal(0.0, 1.0, validate_args=False).cdf(0.5).dtype == fastad.float32
    assert d.Beta(np.array(2.0), 3.0).log_prob(fastad.tensor([0.5])).dtype == fastad.float64


def test_a_subclasss_own_cdf_serves_both_tails():
    class Shifted(d.Normal):
        def cdf(self, value):
            return super().cdf(value - 1)

    law = d.TransformedDistribution(Shifted(0.0, 1.0), d.AffineTransform(0, -1))
    assert law.cdf(fastad.tensor(-1.0)).item() == 0.5
