"""Draws of counts, angles, matrices and mixtures follow SciPy's, in replays and under vmap too."""

import pickle

import numpy as np
import pytest
from operations import assert_same
from scipy import special, stats

import fastad
from fastad import distributions as d

COUNT, SIGNIFICANCE = 2000, 1e-3
SPREAD = np.array([[2, 1.2, 0], [1.2, 1, 0.1], [0, 0.1, 3]])
WAY = np.array([1, -2, 0.5])


@pytest.fixture(autouse=True)
def seeded():
    fastad.manual_seed(0)


def function_of(source):
    """`v` is a parameter, and `s` gives draws."""
    scope = {**vars(d), "t": fastad, "S": fastad.tensor(SPREAD), "w": fastad.tensor(WAY)}
    return eval(f"lambda v, s=None: ({source})", scope)


def draws(source):
    result = function_of(source)(fastad.ones((), dtype=fastad.float64), [COUNT])
    return (result.sample([COUNT]) if isinstance(result, d.Distribution) else result).numpy()


class Mixed:
    def cdf(self, x):
        return stats.norm.cdf(x, 1) / 4 + stats.norm.cdf(x, -2) * 3 / 4


CONTINUOUS = {
    "Chi2(3 * v)": stats.chi2(3),
    "InverseGamma(3 * v, 2)": stats.invgamma(3, scale=2),
    "Weibull(2 * v, 0.7)": stats.weibull_min(0.7, scale=2),
    "Gumbel(v, 2)": stats.gumbel_r(1, 2),
    "Pareto(2 * v, 3)": stats.pareto(3, scale=2),
    **{f"VonMises(0, {k} * v)": stats.vonmises(k) for k in (1e-9, 0.5, 4, 40)},
    "VonMises(0, 1e20 * v)": stats.norm(0, 1e-10),
    "VonMises(3 * v, 2).sample(s).sub(3 - t.pi).remainder(2 * t.pi) - t.pi": stats.vonmises(2),
    "(f := LKJCholesky(4, 0.7 * v).sample(s))[:, 3, 0]": stats.beta(1.7, 1.7, -1, 2),
    "((f := LKJCholesky(4, 2 * v).sample(s)) @ f.mT)[:, 3, 2]": stats.beta(3, 3, -1, 2),
    "Wishart(2.5, S).sample(s) @ w @ w": stats.chi2(2.5, scale=WAY @ SPREAD @ WAY),
    "LowRankMultivariateNormal(w, S[:, :1], w**2).sample(s) @ w": stats.norm(
        WAY @ WAY, np.sqrt((WAY @ SPREAD[0]) ** 2 + (WAY**4).sum())
    ),
    "MixtureSameFamily(Categorical(t.tensor([1.0, 3])), Normal(w[:2], 1))": Mixed(),
    "RelaxedBernoulli(2, logits=v).sample(s).logit()": stats.logistic(0.5, 0.5),
    "RelaxedOneHotCategorical(2, logits=w).sample(s).log().diff()[:, 0]": stats.logistic(-1.5, 0.5),
    "(Binomial(1e18, v / 2).sample(s) - 5e17) / 5e8": stats.norm(),
}
DISCRETE = {
    **{
        f"Binomial({n}, {p} * v)": stats.binom(n, p)
        for n, p in [(0, 0.5), (1, 0.3), (19, 0.5), (20, 0.5), (90, 0.8), (10**9, 1e-8), (7, 1)]
    },
    "Binomial(10**7, logits=v)": stats.binom(10**7, special.expit(1)),
    "NegativeBinomial(2.5, 0.7 * v)": stats.nbinom(2.5, 0.3),
    "Geometric(0.3 * v)": stats.geom(0.3, -1),
    "Multinomial(9, w.abs()).sample(s)[:, 2]": stats.binom(9, 1 / 7),
    "Multinomial(999, w.abs()).sample(s)[:, 1]": stats.binom(999, 4 / 7),
}


@pytest.mark.parametrize("source", CONTINUOUS)
def test_continuous(source):
    assert stats.kstest(draws(source), CONTINUOUS[source].cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("source", DISCRETE)
def test_discrete(source):
    """A uniform draw within each step of the cdf makes the levels uniform."""
    sample, law = draws(source), DISCRETE[source]
    levels = np.random.default_rng(0).uniform(law.cdf(sample - 1), law.cdf(sample))
    assert law.pmf(sample).all()
    assert stats.kstest(levels, "uniform").pvalue > SIGNIFICANCE


@pytest.mark.parametrize("total", [0, 9, 999])
def test_multinomial_counts_add_up(total):
    sample = d.Multinomial(total, SPREAD).sample([20]).numpy()
    assert (sample.sum(-1) == total).all()
    assert not sample[:, SPREAD == 0].any()


@pytest.mark.parametrize(
    "source",
    [
        "Wishart(2.01 * v, S.float())", "LKJCholesky(3, 0.01 * v)", "Weibull(v, 0.05)",
        "RelaxedOneHotCategorical(0.01 * v, logits=w.float())", "RelaxedBernoulli(0.01 * v, 0.5)",
    ],
)  # fmt: skip
def test_draws_near_the_edge_have_a_density(source):
    law = function_of(source)(fastad.tensor(1.0))
    assert law.log_prob(law.sample([500])).isfinite().all()


LAWS = """[
    Binomial(90, logits=v), NegativeBinomial(v, 0.5), Geometric(logits=v), VonMises(v, v),
    Multinomial(4, logits=v * w), Multinomial(200, logits=v * w[:2]), Pareto(v, v), Weibull(v, v),
    LKJCholesky(3, v), Wishart(v + 2, S), LowRankMultivariateNormal(v * w, S, w**2), Gumbel(v, v),
    MixtureSameFamily(Categorical(logits=v * w), Normal(w, v)), InverseGamma(v, v), Chi2(v),
    RelaxedBernoulli(v, logits=v), RelaxedOneHotCategorical(v, logits=w),
]"""


def test_one_recording_draws_what_eager_would():
    function = function_of(f"[law.sample() for law in {LAWS}]")
    parameters = fastad.tensor(np.array([0.5, 0.5, 4.0]))
    expected = [function(v) for v in parameters]
    compiled = fastad.compile(function, strict=True)
    fastad.manual_seed(0)
    assert_same([compiled(v) for v in parameters], expected)
    assert compiled.recordings == 1


def test_vmap_draws_what_pickled_laws_give_the_same_density():
    parameters = fastad.tensor(np.array([0.5, 4.0]))
    function = function_of(f"[(x := law.sample(), law.log_prob(x)) for law in {LAWS}]")
    results = fastad.vmap(function, randomness="different")(parameters)
    for i, v in enumerate(parameters):
        laws = pickle.loads(pickle.dumps(function_of(LAWS)(v)))
        for law, (sample, log_prob) in zip(laws, results, strict=True):
            assert_same(law.log_prob(sample[i]), log_prob[i])
