"""Densities, moments and divergences, and their gradients, against torch's."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from operations import as_array, assert_same
from scipy import special

import fastad
from fastad import distributions as d

# Each is Python for either library. `x` and `y` are real, `a` and `b` positive, `u` in (0, 1).
LAWS = {
    "Normal(x, a)": "y",
    "Normal(0.5, b)": "y",
    "LogNormal(x, a)": "b",
    "Uniform(-a, 1 + b)": "u",
    "Exponential(a)": "b",
    "Gamma(a, b)": "4 * u",
    "Beta(a, b)": "u",
    "Dirichlet(a)": "y.softmax(-1)",
    "StudentT(a, x, b)": "y",
    "Cauchy(x, a)": "y",
    "Laplace(x, a)": "y",
    "HalfNormal(a)": "b",
    "HalfCauchy(a)": "b",
    "Bernoulli(u)": "(y > 0).to(y.dtype)",
    "Bernoulli(logits=x)": "(y > 0).to(y.dtype)",
    "Categorical(a)": "y.argmax(-1)",
    "Categorical(logits=x)": "(y > 0).long().T",
    "OneHotCategorical(a)": "(y == y.amax(-1, True)).to(y.dtype)",
    "OneHotCategoricalStraightThrough(logits=x)": "(b == b.max()).to(y.dtype)",
    "Poisson(a)": "b.detach().floor()",
    "Independent(Normal(x, a), 1)": "y",
    "MultivariateNormal(x, a.T @ a + b.diag())": "y",
    "MultivariateNormal(x[0], precision_matrix=a.T @ a + b.diag())": "y",
    "MultivariateNormal(x[0], scale_tril=(a[:, None] * b[:, None]).tril())": "y[:, None]",
    "TransformedDistribution(Normal(x, a), TanhTransform())": "u",
    "TransformedDistribution(Normal(x, a), [SigmoidTransform(), AffineTransform(1, -2)])": "u",
    "TransformedDistribution(Normal(0, b), AffineTransform(x, a, event_dim=1))": "y",
    "TransformedDistribution(Exponential(a), ComposeTransform([AffineTransform(0, b), "
    "ExpTransform().inv]))": "y",
    "TransformedDistribution(Gumbel(x, a), AffineTransform(0, y))": "u",
    "Binomial(7, u)": "b.detach().floor()",
    "Binomial(200, logits=x)": "(200 * u).detach().floor()",
    "NegativeBinomial(a, u)": "b.detach().floor()",
    "NegativeBinomial(b, logits=x)": "a.detach().floor()",
    "Geometric(u)": "b.detach().floor()",
    "Geometric(logits=x)": "b.detach().floor()",
    "Multinomial(12, a)": "b.detach().floor()",
    "Multinomial(150, logits=x)": "(b / b.sum() * 150).detach().floor()",
    "Chi2(a)": "b",
    "InverseGamma(2 + a, b)": "4 * u",
    "Weibull(b, 1 + a)": "4 * u",
    "Gumbel(x, 1 + a)": "y",
    "Pareto(b, 2 + a)": "b + u",
    "VonMises(x, a)": "y",
    "LKJCholesky(3, a)": "CorrCholeskyTransform()(y[0])",
    "Wishart(3 + a[0, 0], a.T @ a + b.diag())": "y.T @ y + b.diag()",
    "LowRankMultivariateNormal(x, y.T, a)": "u",
    "MixtureSameFamily(Categorical(u), Normal(x, a))": "y[:, 0]",
    "MixtureSameFamily(Categorical(logits=y[0, :2]), Independent(Gamma(a, b), 1))": "u",
    "RelaxedBernoulli(b[0], logits=x)": "u",
    "RelaxedOneHotCategorical(b[0], a)": "y.softmax(-1)",
}
PAIRS = [
    *(
        f"{law}(a, b), {other}(1 + u, 4 + a)"
        for law, others in {
            "Normal": "Normal Gamma Beta Uniform Laplace Gumbel Pareto",
            "Gumbel": "Gumbel Normal Gamma",
            "Pareto": "Pareto Gamma Uniform",
            "InverseGamma": "InverseGamma",
            "LogNormal": "LogNormal",
            "Cauchy": "Cauchy",
            "Laplace": "Laplace Normal Uniform",
            "Gamma": "Gamma Normal Uniform Gumbel",
            "Beta": "Beta Normal Gamma",
        }.items()
        for other in others.split()
    ),
    *(
        f"{law}(a), {law}(b)"
        for law in ["Exponential", "Poisson", "Dirichlet", "HalfNormal", "Categorical"]
    ),
    "Categorical(logits=x), Categorical(logits=y)",
    "OneHotCategorical(a), OneHotCategoricalStraightThrough(logits=y)",
    "Bernoulli(u), Bernoulli(logits=x)",
    "Bernoulli(u), Poisson(a)",
    "Binomial(5 + (y > 0).to(y.dtype), u), Binomial(5, logits=x)",
    "Geometric(u), Geometric(logits=x)",
    "Pareto(b + 2, a), Pareto(b, u)",
    "Pareto(b, 2 + a), Normal(x, u)",
    "Exponential(a), Gumbel(x, b)",
    "Uniform(x, x + a), Gumbel(y, b)",
    "Uniform(u, u + a), Gamma(a, b)",
    "Uniform(u / 2, u), Beta(a, b)",
    "Uniform(a, a + u), Pareto(b, u)",
    "LowRankMultivariateNormal(x, y.T, a), LowRankMultivariateNormal(y[0], u.T, b)",
    "LowRankMultivariateNormal(x, y.T, b), MultivariateNormal(y[0], u.T @ u + b.diag())",
    "MultivariateNormal(y[0], u.T @ u + b.diag()), LowRankMultivariateNormal(x, y.T, a)",
    "Exponential(a), Gamma(b, u)",
    "Exponential(a), Normal(x, b)",
    "Gamma(a, b), Exponential(u)",
    "Uniform(-u, a), Uniform(-1, b)",
    "Uniform(x, x + a), Exponential(b)",
    "Uniform(x, x + a), Normal(y, b)",
    "Beta(a, b), Uniform(-u, a)",
    "Independent(Normal(x, a), 1), Independent(Normal(y, b), 1)",
    "MultivariateNormal(x, a.T @ a + b.diag()), MultivariateNormal(y[0], u.diag_embed())",
]


def inputs(library, seed=0, dtype="float64"):
    rng = np.random.default_rng(seed)
    arrays = [*rng.normal(size=(2, 2, 3)), rng.uniform(0.3, 4, (2, 3)), rng.uniform(0.3, 4, 3)]
    arrays.append(rng.uniform(0.05, 0.95, (2, 3)))
    return [library.tensor(each.astype(dtype), requires_grad=True) for each in arrays]


def function_of(source, library):
    return eval(f"lambda x, y, a, b, u: ({source})", dict(vars(library.distributions)))


def defined(law, value, level):
    """The results of whichever of these the distribution has."""
    results = {}
    for name, arguments in {
        **dict.fromkeys(("mean", "mode", "variance", "stddev")),
        **{"entropy": (), "log_prob": (value,), "cdf": (value,), "icdf": (level,)},
    }.items():
        try:
            member = getattr(law, name)
            results[name] = member if arguments is None else member(*arguments)
        except NotImplementedError:
            pass
    return results


def with_gradients(library, results, variables):
    """The gradients are those of one uneven sum of all that is finite."""
    finite = [each.where(each.isfinite(), 0).atan().sum() for each in results if each.requires_grad]
    total = sum(finite, 0 * variables[0].sum())
    gradients = library.autograd.grad(total, variables, allow_unused=True)
    pairs = zip(gradients, variables, strict=True)
    return [each.detach() for each in results], [
        0 * v.detach() if g is None else g for g, v in pairs
    ]


def examined(source, library):
    make = function_of(f"{source}, {LAWS[source]}", library)

    def run(*variables):
        results = defined(*make(*variables), variables[-1])
        if source.startswith("Multinomial"):  # torch's has the digits of float32
            del results["entropy"]
        if "Gamma" in source[:12] or "Chi2" in source:  # torch has no gradient in the shape
            results["cdf"] = results["cdf"].detach()
        if source.startswith("Uniform"):  # NaN, which spoils torch's gradients
            results["mode"] = results["mode"].detach()
        return list(results), with_gradients(library, list(results.values()), variables)

    return run


def assert_agree(ours, theirs, tolerance):
    """Torch's trigamma, and so its gradient of an entropy, has only about nine digits."""
    for actual, expected in zip(ours[0], theirs[0], strict=True):
        assert_same(actual, expected)
    for actual, expected in zip(ours[1], theirs[1], strict=True):
        np.testing.assert_allclose(as_array(actual), as_array(expected), tolerance, tolerance)


# Torch's Bessel functions have only eight digits.
@pytest.mark.parametrize("source", [each for each in LAWS if "VonMises" not in each])
def test_everything_defined_is_torchs(source):
    names, expected = examined(source, torch)(*inputs(torch))
    compiled = fastad.compile(examined(source, fastad), strict=True)
    eager = examined(source, fastad)(*inputs(fastad))
    compiled(*inputs(fastad, seed=1))
    for found, results in (eager, compiled(*inputs(fastad))):
        assert found == names
        assert_agree(results, expected, 1e-8)
    assert compiled.recordings == 1


@pytest.mark.parametrize("source", LAWS)
def test_shapes_and_dtypes_also_when_expanded(source):
    def describe(library):
        law = function_of(source, library)(*inputs(library, dtype="float32"))
        facts = []
        for each in (law, law.expand((4, *law.batch_shape))):
            draws = [each.sample(), each.sample((5, 1)), each.log_prob(each.sample((2,)))]
            draws += [each.rsample([2])] if each.has_rsample else []
            draws += [each.enumerate_support()] if each.has_enumerate_support else []
            facts += [(draw.shape, as_array(draw).dtype, draw.requires_grad) for draw in draws]
            facts += [each.batch_shape, each.event_shape, each.support.event_dim]
            facts += [type(each).__name__, each.support.is_discrete, sorted(each.arg_constraints)]
        return facts

    assert describe(fastad) == describe(torch)


@pytest.mark.parametrize("source", PAIRS)
def test_divergences(source):
    def divergence(library):
        compute = function_of(f"kl_divergence({source})", library)
        return lambda *variables: with_gradients(library, [compute(*variables)], variables)

    expected = divergence(torch)(*inputs(torch))
    assert_agree(divergence(fastad)(*inputs(fastad)), expected, 1e-8)
    compiled = fastad.compile(divergence(fastad), strict=True)
    compiled(*inputs(fastad, seed=1))
    assert_agree(compiled(*inputs(fastad)), expected, 1e-8)
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    "source",
    [
        "Categorical(logits=x.masked_fill(b > 2, -1e999)).entropy()",
        "Categorical(logits=x.masked_fill(b > 2, -1e999)).log_prob(b.argmin())",
        "Categorical(a * (b < 2)).logits",
        "Bernoulli((u - 0.3).clamp(0, 0.5) * 2).log_prob((y > 0).double())",
        "Bernoulli(logits=500 * x).log_prob((y > 0).double())",
        "Poisson(a).log_prob(0 * y.detach())",
        "HalfNormal(a, validate_args=False).log_prob(y)",
        "Uniform(0, b, validate_args=False).log_prob(y)",
        "Beta(u, 1 - u).mode.detach()",
        "TanhTransform().log_abs_det_jacobian(1000 * x, None)",
        "SigmoidTransform().inv(SigmoidTransform()(1000 * x))",
    ],
)
def test_extremes(source):
    ours, theirs = (
        with_gradients(library, [function_of(source, library)(*variables)], variables)
        for library in (fastad, torch)
        for variables in [inputs(library)]
    )
    assert_same(ours, theirs)


def test_masked_outcomes_leave_two_derivatives_finite():
    def measure(logits):
        p, q = d.Categorical(logits=logits), d.Categorical(logits=2 * logits)
        return p.entropy() + d.kl_divergence(p, q)

    def derivatives(logits):
        curvature = fastad.grad(lambda z: fastad.grad(measure)(z)[0])(logits)
        return np.stack([fastad.grad(measure)(logits), curvature])

    expected = np.pad(derivatives(np.array([0.3, -1.0])), ((0, 0), (0, 1)))
    assert_same(derivatives(np.array([0.3, -1.0, -np.inf])), expected)


def test_many_classes_on_a_strided_axis_still_sum_to_one():
    scores = 3 * np.random.default_rng(0).normal(size=(256, 2000)).astype("float32")
    ours, theirs = (
        t.distributions.Categorical(t.tensor(scores).exp().T).probs for t in (fastad, torch)
    )
    assert_same(ours, theirs)
    assert d.constraints.simplex.check(ours.T.contiguous().T).all()


def test_straight_through_draws_have_the_gradient_of_the_probabilities():
    draw = "(OneHotCategoricalStraightThrough(logits=x).rsample([2]) * y).sum().backward(), x.grad"
    assert_same(*(function_of(draw, t)(*inputs(t))[1] for t in (fastad, torch)))


def test_the_gamma_cdf_over_many_scales():
    shape = np.array([1e-8, 0.01, 0.5, 1, 3, 40, 1e3, 1e5])[:, None]
    levels = np.array([1e-12, 1e-3, 0.3, 0.5, 0.7, 1 - 1e-9])
    x = np.hstack([special.gammaincinv(shape, levels), shape + 1, 0 * shape, shape * np.inf])
    ours = d.Gamma(shape, 1.0).cdf(x).numpy()
    np.testing.assert_allclose(ours, special.gammainc(shape, x), rtol=1e-9)


INVALID = [
    "Normal(x, a - 1)", "Normal(x + (a - 1).log(), 1)", "LogNormal(x, a - 1)", "Uniform(1, a)",
    "Exponential(a - 1)", "Gamma(b, a - 1)", "Beta(a - 1, b)", "Dirichlet(a - 1)",
    "StudentT(a - 1)", "Cauchy(x, a - 1)", "HalfNormal(a - 1)", "HalfCauchy(a - 1)",
    "Bernoulli(1 / a)", "Categorical(a - 1)", "Categorical(logits=(a - 1).log())", "Poisson(a - 1)",
    "MultivariateNormal(x, (a - 1).diag_embed())",
    "MultivariateNormal(x, scale_tril=(a - 1).diag_embed())",
    "Exponential(b).log_prob(a - 1)", "Beta(b, b).log_prob(1 / a)", "Uniform(1, 9).log_prob(a)",
    "Categorical(b).log_prob(-(a < 1).long())", "Poisson(b).log_prob(a.clamp(max=1))",
    "Bernoulli(u).log_prob(a.clamp(max=1))", "Normal(0, 1).log_prob((a - 1).log())",
    "Binomial(a.clamp(max=1), u)", "Binomial((a > 1).to(a.dtype), u).log_prob(1 + 0 * a)",
    "NegativeBinomial(a - 1, u)", "Geometric((a - 1).clamp(0, 1))", "Multinomial(3, a - 1)",
    "Multinomial(1, u).log_prob((a < 1) + (b == b.max()).to(a.dtype))", "Chi2(a - 1)",
    "InverseGamma(b, a - 1)", "Weibull(b, a - 1)", "Pareto(1, b).log_prob(a)", "VonMises(x, a - 1)",
    "LKJCholesky(2, a - 1)", "LowRankMultivariateNormal((a - 1).log(), y.T, b)",
    "LKJCholesky(3).log_prob(a.clamp(max=1).diag_embed())", "RelaxedBernoulli(b, 1 / a)",
    "MixtureSameFamily(Categorical(b), Exponential(b)).log_prob(a - 1)",
    "OneHotCategorical(a - 1)", "OneHotCategorical(b).log_prob((b == b.max()) * a.clamp(max=1))",
]  # fmt: skip


@pytest.mark.parametrize("source", INVALID)
def test_invalid_values_raise_in_replay_too(source):
    function = function_of(f"{source} is None", fastad)
    compiled = fastad.compile(function, strict=True)
    x, y, a, b, u = (each.detach() for each in inputs(fastad))
    compiled(x, y, a + 1, b, u)
    compiled(x, y, a + 2, b, u)
    assert compiled.recordings == 1
    for run, variables in (
        (function_of(source, torch), inputs(torch)),
        (function, (x, y, a, b, u)),
        (compiled, (x, y, a, b, u)),
    ):
        with pytest.raises(ValueError, match="found invalid values"):
            run(*variables)


@pytest.mark.parametrize(
    "source",
    [
        "Bernoulli()", "Categorical(a, x)", "Categorical(a[0, 0])", "Dirichlet(a[0, 0])",
        "Normal([0], 1)", "Normal(x, a).log_prob(0.5)", "Normal(x, a).log_prob(y.T)",
        "Dirichlet(a).log_prob(u.T)", "Independent(Normal(x, a), 3)", "MultivariateNormal(x)",
        "MultivariateNormal(x, b)", "TransformedDistribution(Normal(x, a), [1])",
        "TanhTransform(cache_size=2)", "Normal(x, a.T)", "Normal(x, a).expand((5,))",
        "Multinomial(b, a)", "LKJCholesky(1)", "Wishart(4, b)", "Wishart(2, b.diag())",
        "VonMises(x, a).rsample()",
        "LowRankMultivariateNormal(x, y, a)", "MixtureSameFamily(Bernoulli(u), Normal(x, a))",
        "MixtureSameFamily(Categorical(a), Normal(x.T, 1))",
        "Binomial(a.floor(), u).enumerate_support()",
        "kl_divergence(Binomial(2, u), Binomial(3, u))", "biject_to(constraints.boolean)",
        "biject_to(constraints.integer_interval(0, 3))", "CorrCholeskyTransform()(x.T)",
        "ReshapeTransform((2,), (3,))", "ReshapeTransform((2,), (2, 1)).forward_shape((3,))",
        "Poisson(a).rsample()", "kl_divergence(Normal(x, a), Cauchy(x, a))",
    ],
)  # fmt: skip
def test_misuse_raises_what_torch_does(source):
    with pytest.raises((ValueError, RuntimeError)) as expected:
        function_of(source, torch)(*inputs(torch))
    with pytest.raises(expected.type):
        function_of(source, fastad)(*inputs(fastad))


def test_a_replay_follows_the_default_for_validation():
    compiled = fastad.compile(lambda scale: d.Normal(0, scale).stddev, strict=True)
    d.Distribution.set_default_validate_args(False)
    try:
        assert [compiled(fastad.tensor(each)).item() for each in (1.0, -1.0)] == [1, -1]
    finally:
        d.Distribution.set_default_validate_args(True)
    assert compiled.recordings == 1
    with pytest.raises(ValueError, match="parameter scale of distribution Normal"):
        compiled(fastad.tensor(-1.0))


def test_a_float_argument_is_a_live_parameter():
    def log_prob(x, scale):
        law = d.TransformedDistribution(d.Normal(x, scale), d.AffineTransform(scale, scale))
        return law.log_prob(x)

    compiled, x = fastad.compile(log_prob, strict=True), fastad.tensor(0.25)
    for scale in (0.5, 2.0):
        assert_same(compiled(x, scale), log_prob(x, scale))
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    "make",
    [
        d.Bernoulli,
        lambda t: d.Bernoulli(logits=t),
        lambda t: d.Categorical(logits=t.expand(2, 2)),
        lambda t: d.Beta(t, 2),
        lambda t: d.MultivariateNormal(t, scale_tril=t.diag()),
    ],
)
def test_a_captured_distribution_replays_what_eager_gives(make):
    parameter = fastad.tensor([0.25, 0.5])
    law = make(parameter)

    def summary():
        return law.entropy(), law.log_prob(fastad.ones(2)), law.mode

    compiled = fastad.compile(summary, strict=True)
    for _ in range(3):
        assert_same(compiled(), summary())
        parameter.mul_(1.2)
    assert compiled.recordings == 1


def test_a_replaced_parameter_is_noticed():
    law = d.Independent(d.Normal(fastad.zeros(2), 1), 1)
    compiled = fastad.compile(lambda: law.entropy(), strict=True)
    for scale in (2.0, 3.0):
        law.base_dist.scale = fastad.full((2,), scale)
        assert_same([compiled(), compiled()], [law.entropy()] * 2)
    assert compiled.recordings == 2


def squashed_gaussian(library):
    """As soft actor-critic programs define it."""
    laws = library.distributions

    class Squash(laws.Transform):
        domain, codomain = laws.constraints.real, laws.constraints.interval(-1.0, 1.0)
        bijective, sign = True, +1

        def _call(self, x):
            return x.tanh()

        def _inverse(self, y):
            return 0.5 * (y.log1p() - (-y).log1p())

        def log_abs_det_jacobian(self, x, y):
            return 2 * (math.log(2) - x - library.nn.functional.softplus(-2 * x, threshold=99))

    class Squashed(laws.TransformedDistribution):
        def __init__(self, loc, scale):
            self.loc = loc
            super().__init__(laws.Normal(loc, scale), [Squash(cache_size=1)])

        @property
        def mean(self):
            return self.transforms[0](self.loc)

    def objective(loc, noise):
        law = Squashed(loc, 2.0)
        action = law.transforms[0](loc + 2 * noise)
        return with_gradients(library, [law.log_prob(action), law.mean], [loc])

    return objective


def test_a_users_squashed_gaussian_inverts_saturated_draws():
    compiled = fastad.compile(squashed_gaussian(fastad), strict=True)
    for factor in (1, 30):
        (x, y, *_), (loc, noise, *_) = inputs(fastad), inputs(torch)
        assert_same(compiled(x, factor * y), squashed_gaussian(torch)(loc, factor * noise))
    assert compiled.recordings == 1


def test_a_captured_transform_with_a_cache_replays():
    loc = fastad.tensor([0.0, 30.0])
    law = d.TransformedDistribution(d.Normal(loc, 1), d.TanhTransform(cache_size=1))

    def step():
        return law.log_prob(law.rsample()), law.transforms[0](loc)

    compiled = fastad.compile(step, strict=True)
    for seed in range(3):
        loc.add_(0.5)
        fastad.manual_seed(seed)
        expected = step()
        fastad.manual_seed(seed)
        assert_same(compiled(), expected)
    assert compiled.recordings == 1
    log_prob = fastad.compile(lambda value: law.log_prob(value))
    for _ in range(3):
        assert_same(log_prob(value := law.sample()), law.log_prob(value))


def test_a_users_distribution_is_validated_and_has_its_own_divergence():
    class Point(d.Distribution):
        arg_constraints = {"at": d.constraints.positive}  # noqa: RUF012

        def __init__(self, at):
            self.at = at
            super().__init__(at.shape)

    d.register_kl(Point, d.Distribution)(lambda p, q: -q.log_prob(p.at))
    assert d.kl_divergence(Point(fastad.tensor(3.0)), d.Exponential(1.0)).item() == 3
    compiled = fastad.compile(lambda at: d.kl_divergence(Point(at), d.Exponential(1.0)))
    assert [compiled(fastad.tensor(3.0)) for _ in range(2)] == [3, 3]
    d.register_kl(Point, d.Exponential)(lambda p, q: 2 * p.at)
    assert compiled(fastad.tensor(3.0)) == 6
    with pytest.raises(ValueError, match="parameter at of distribution Point"):
        Point(fastad.tensor(0.0))
    with pytest.raises(NotImplementedError, match="Point does not define expand"):
        Point(fastad.tensor(1.0)).expand((2,))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_duplicates(duplicate):
    law = d.TransformedDistribution(d.Gamma(2.0, 3.0), d.ExpTransform(cache_size=1))
    value = law.sample()
    assert_same(duplicate(law).log_prob(value), law.log_prob(value))


@pytest.mark.parametrize("source", ["Normal(0.0, 1.0)", "Independent(Bernoulli(logits=x), 1)"])
def test_repr(source):
    ours, theirs = (repr(function_of(source, each)(*inputs(each))) for each in (fastad, torch))
    assert ours == theirs.replace("torch", "fastad")


def test_without_validation_a_value_may_be_a_number():
    ours, theirs = (
        library.distributions.Normal(library.zeros(2), 2.0, validate_args=False).log_prob(1.5)
        for library in (fastad, torch)
    )
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-6, strict=True)
