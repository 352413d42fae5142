"""Initial values, clipping, and parameters as a vector."""

import math

import numpy as np
import pytest
import torch
from layer_checks import assert_same, normal, twins
from scipy import stats

import fastad
from fastad import nn
from fastad.nn import init

FAN_IN, FAN_OUT = 30 * 2, 50 * 2


def centred_uniform(std):
    return stats.uniform(-math.sqrt(3) * std, 2 * math.sqrt(3) * std)


@pytest.mark.parametrize(
    ("fill", "expected"),
    [
        (lambda w: init.uniform_(w, -1, 3), stats.uniform(-1, 4)),
        (lambda w: init.normal_(w, 1, 2), stats.norm(1, 2)),
        (lambda w: init.trunc_normal_(w, 1, 2, 0, 5), stats.truncnorm(-0.5, 2, 1, 2)),
        (
            lambda w: init.xavier_uniform_(w, 3),
            centred_uniform(3 * (2 / (FAN_IN + FAN_OUT)) ** 0.5),
        ),
        (lambda w: init.trunc_normal_(w, a=10, b=12), stats.truncnorm(10, 12)),
        (init.xavier_normal_, stats.norm(0, (2 / (FAN_IN + FAN_OUT)) ** 0.5)),
        (lambda w: init.kaiming_uniform_(w, 2), centred_uniform((2 / 5 / FAN_IN) ** 0.5)),
        (lambda w: init.kaiming_normal_(w, 0, "fan_out", "tanh"), stats.norm(0, 5 / 3 / 10)),
    ],
)
def test_draws_follow_their_distribution(fill, expected):
    fastad.manual_seed(0)
    weight = nn.Parameter(fastad.zeros(50, 30, 2))
    assert fill(weight) is weight and weight.is_leaf
    assert stats.kstest(weight.detach().numpy().ravel(), expected.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("constant_", (2,), [3.0]),
        ("ones_", (2,), []),
        ("zeros_", (2,), []),
        ("eye_", (2, 3), []),
        ("dirac_", (6, 2, 3, 2), [2]),
        ("kaiming_normal_", (0, 0), []),
        ("orthogonal_", (0, 3), []),
    ],
)
@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_fixed_values_are_torchs(name, shape, arguments):
    found, expected = (
        getattr(each.nn.init, name)(each.full(shape, 7.0, requires_grad=True), *arguments)
        for each in (fastad, torch)
    )
    assert_same(found, expected)


@pytest.mark.parametrize(
    "name", ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"]
)
def test_gains_are_torchs(name):
    assert init.calculate_gain(name, 0.3) == torch.nn.init.calculate_gain(name, 0.3)


@pytest.mark.parametrize("shape", [(6, 3), (3, 2, 4)])
def test_orthogonal_weights_are_orthogonal_and_unbiased(shape):
    fastad.manual_seed(0)
    draws = [init.orthogonal_(fastad.empty(shape), 2).flatten(1).numpy() for _ in range(60)]
    np.testing.assert_allclose(np.linalg.svd(draws, compute_uv=False), 2, rtol=1e-5)
    assert 15 < sum(each[0, 0] > 0 for each in draws) < 45


def test_sparse_weights_have_as_many_zeros_in_each_column():
    assert (init.sparse_(fastad.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda w: init.xavier_normal_(w[0]),
        lambda w: init.orthogonal_(w[0]),
        lambda w: init.eye_(w[0]),
        lambda w: init.dirac_(w),
        lambda w: init.kaiming_normal_(w, mode="fan"),
        lambda w: init.kaiming_normal_(w, nonlinearity="gelu"),
        lambda w: init.trunc_normal_(w, a=3),
    ],
)
def test_init_refuses(misuse):
    with pytest.raises(ValueError):
        misuse(fastad.ones(2, 2))


@pytest.mark.parametrize(
    "clip",
    [
        lambda utils, parameters, limit: utils.clip_grad_norm_(parameters, limit),
        lambda utils, parameters, limit: utils.clip_grad_norm_(parameters, limit, "inf", True),
        lambda utils, parameters, limit: utils.clip_grad_norm_(next(parameters), limit, 1),
        lambda utils, parameters, limit: utils.clip_grad_value_(parameters, limit),
    ],
)
def test_clipping_matches_torch_and_replays_for_any_limit(clip):
    ours, theirs = twins(lambda nn: nn.ModuleList([nn.Linear(3, 2), nn.PReLU()]))

    def step(utils, net, x, limit):
        net.zero_grad()
        net[0](x).square().sum().backward()
        return clip(utils, net.parameters(), limit)

    compiled = fastad.compile(step)
    for run, limit in (step, 0.5), (compiled, 0.5), (compiled, 1000.0), (compiled, 2.0):
        found = run(nn.utils, ours, fastad.tensor(normal(4, 3)), limit)
        assert_same(found, step(torch.nn.utils, theirs, torch.tensor(normal(4, 3)), limit))
        assert_same(*([each.grad for each in net.parameters()] for net in (ours, theirs)))
    assert compiled.recordings == 1


def test_clipping_without_gradients_or_with_infinite_ones():
    weight = nn.Parameter(fastad.ones(2))
    assert nn.utils.clip_grad_norm_([weight], 1.0).item() == 0
    weight.grad = fastad.tensor([1.0, math.inf])
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_([weight], 1.0, error_if_nonfinite=True)


def test_parameters_go_to_a_vector_and_back():
    ours, theirs = twins(lambda nn: nn.Linear(3, 2))
    vector = nn.utils.parameters_to_vector(ours.parameters())
    assert vector.requires_grad
    assert_same(vector, torch.nn.utils.parameters_to_vector(theirs.parameters()))
    nn.utils.vector_to_parameters(vector * 2, ours.parameters())
    assert_same(ours.state_dict(), {key: 2 * value for key, value in theirs.state_dict().items()})
    with pytest.raises(RuntimeError, match="8 elements"):
        nn.utils.vector_to_parameters(vector[1:], ours.parameters())


@pytest.mark.parametrize("compiled", [False, True])
def test_loading_a_vector_spares_earlier_snapshots_and_graphs(compiled):
    def search(t, layer, wrap):
        def move(vector):
            t.nn.utils.vector_to_parameters(vector, layer.parameters())

        x, move, seen = t.ones(3, dtype=t.float64, requires_grad=True), wrap(move), []
        for scale in (1, 2, 3):
            before, loss = layer.state_dict(), layer(x).sum()
            move(scale * t.arange(8, dtype=t.float64))
            seen += [before, t.autograd.grad(loss, x), layer.state_dict()]
        return seen

    ours, theirs = twins(lambda nn: nn.Linear(3, 2))
    found = search(fastad, ours, lambda f: fastad.compile(f, strict=True) if compiled else f)
    assert_same(found, search(torch, theirs, lambda f: f))
