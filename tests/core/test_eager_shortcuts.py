"""Recipes and rules on arrays give what the steps that they skip would give."""

import numpy as np
import pytest

import fastad
from fastad.autograd import on_arrays
from fastad.distributions import Categorical, Normal, constraints
from fastad.graph.primitives import reference
from fastad.nn import functional as F

CALLS = 8  # enough for a recipe to be noted and then followed


def acted(x):
    policy = Categorical(logits=x)
    action = policy.sample((2,))
    return action, policy.log_prob(action), policy.entropy()


COMPOSITIONS = {
    "softmax": lambda x: (x.softmax(0), x.T.log_softmax(dim=1), x.logsumexp((0, 1), True)),
    "linear": lambda x: (
        F.linear(x, x),
        F.linear(x[0], x, x[:, 0]),
        F.linear(x + 1, bias=None, weight=x),
    ),
    "lookups": lambda x: (x.gather(1, x.argsort()), x.index_select(0, x[0].argmax() % 3)),
    "draws": lambda x: (
        fastad.randn(2, 3),
        fastad.rand(()),
        x.abs().multinomial(2),
        Normal(x, 1).sample(),
    ),
    "filled": lambda x: (
        fastad.zeros(2),
        fastad.full((2,), -0.0),
        fastad.full((2,), 0.0),
        x.new_ones(()),
    ),
    "acting": acted,
}


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_a_recipe_gives_the_bits_of_its_steps(name):
    def results():
        fastad.manual_seed(0)
        for seed in range(CALLS):
            x = fastad.tensor(np.random.default_rng(seed).normal(size=(3, 4)), dtype="float32")
            for each in COMPOSITIONS[name](x):
                yield each.dtype, each.shape, each.stride(), each.numpy().tobytes()
                each.fill_(7)  # which must not reach a later result

    with fastad.autograd.detect_anomaly():  # which has to see each step
        expected = list(results())
    assert list(results()) == expected


def test_a_recipe_still_checks_values_and_draws_nothing_then():
    weights, table = fastad.ones(3), fastad.arange(3.0)
    for _ in range(CALLS):
        weights.multinomial(1), table.gather(0, fastad.tensor([2]))
    state = fastad.get_rng_state()
    with pytest.raises(RuntimeError, match="element < 0"):
        (-weights).multinomial(1)
    with pytest.raises(RuntimeError, match="out of bounds"):
        table.gather(0, fastad.tensor([-1]))
    assert fastad.equal(fastad.get_rng_state(), state)
    assert table.requires_grad_().gather(0, fastad.tensor([2])).requires_grad


def test_a_constraint_of_the_users_is_asked_every_time():
    class Below(constraints.Constraint):
        def check(self, value):
            return value < bound

    class Bounded(Normal):
        support = Below()

    bound, value = 2, fastad.ones(())
    for _ in range(CALLS):
        Bounded(0.0, 1.0).log_prob(value)
    bound = 0
    with pytest.raises(ValueError, match="support"):
        Bounded(0.0, 1.0).log_prob(value)


USES = {
    "where": lambda primitive, x, y: primitive(x > y, x, y),
    "sum": lambda primitive, x, y: x.sum(1) * y[:2],
    "reshape": lambda primitive, x, y: x.T.reshape(6),
    "permute": lambda primitive, x, y: x.T,
    "expand": lambda primitive, x, y: y.expand(2, 3),
    "clone": lambda primitive, x, y: x.clone(),
    "cast": lambda primitive, x, y: x.double() + y.half(),
    "matmul": lambda primitive, x, y: x @ y,
}


def elementwise(primitive, x, y):
    if len(primitive.rules) == 1:
        return primitive(x) + primitive(y[0])
    first = y[1].detach() if primitive.name == "pow" else 0.5
    return primitive(x, y) + primitive(x, 3) + primitive(first, y[0]) + primitive(x, y.detach())


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("primitive", on_arrays.RULES, ids=repr)
def test_a_rule_on_arrays_is_the_rule_on_tensors(primitive, is_masked):
    x = fastad.tensor([[0.5, 2.0, 1.0], [3.0, 0.25, 1.5]], requires_grad=True)
    y = fastad.tensor([1.5, 2.0, 0.75], requires_grad=True)
    result = USES.get(primitive.name, elementwise)(primitive, x, y)
    loss = (result.where(result > result.mean(), 0) if is_masked else result).square().sum()
    expected, found = (
        fastad.autograd.grad(loss, (x, y), None, True, in_graph, materialize_grads=True)
        for in_graph in (True, False)
    )
    fastad.testing.assert_close(found, expected)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int16", "bool"])
def test_a_long_choice_keeps_every_bit(dtype):
    rng = np.random.default_rng(0)
    condition = rng.random((70, 70)) < 0.5
    a = rng.choice([-0.0, np.nan, np.inf, 2] if "f" in dtype else [0, 1], (70, 70)).astype(dtype).T
    for other in a[0], a.dtype.type(1), False:
        expected = np.where(condition, a, other)
        assert reference.where(condition, a, other).tobytes() == expected.tobytes()


def test_few_draws_are_the_first_of_many():
    key, counters = np.array(-(2**63) + 5), np.arange(-3, 300) + 2**32
    for count in 0, 1, 100:
        few = reference.philox(key, counters[:count])
        assert few.tolist() == reference.philox(key, counters)[:count].tolist()
