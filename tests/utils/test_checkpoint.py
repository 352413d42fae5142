import weakref

import pytest
from replay_checks import assert_close, parameter

import fastad
from fastad import nn
from fastad.utils.checkpoint import checkpoint, checkpoint_sequential


def two_orders(run):
    fastad.manual_seed(0)
    x, weight = parameter(0), parameter(1)

    def block(x, scale):
        return {"out": nn.functional.dropout((x * weight).sin(), 0.3).exp() * scale}

    loss = (run(block, x, scale=2)["out"] ** 2).sum()
    first = fastad.autograd.grad(loss, (x, weight), create_graph=True)
    return loss, first, fastad.autograd.grad(first[0].sum(), (x, weight)), fastad.rand(())


def test_derivatives_and_draws_are_those_of_a_plain_call():
    assert_close(two_orders(checkpoint), two_orders(lambda f, *args, **named: f(*args, **named)))


def test_values_are_computed_again_rather_than_kept():
    inner = []

    def block(x):
        inner.append(weakref.ref((hidden := x.exp())._storage.array))
        return hidden.sin()

    x = parameter()
    result = checkpoint(block, x, use_reentrant=False)
    assert [each() for each in inner] == [None]
    result.sum().backward()
    assert len(inner) == 2
    assert_close(x.grad, x.exp().cos() * x.exp())


def test_a_compiled_step_replays():
    compiled = fastad.compile(fastad.grad(lambda x: checkpoint(fastad.sin, x).sum()))
    for seed in range(2):
        assert_close(compiled(parameter(seed).detach()), parameter(seed).cos())
    assert compiled.recordings == 1


def test_a_sequence_of_layers():
    model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(3, 3), nn.Tanh())))
    x, weights = parameter(), list(model.double().parameters())
    assert_close(
        fastad.autograd.grad(checkpoint_sequential(model, 3, x).sum(), weights),
        fastad.autograd.grad(model(x).sum(), weights),
    )
    with pytest.raises(ValueError, match="no 7 segments"):
        checkpoint_sequential(model, 7, x)
