"""`backward`, `grad` and the grad modes. Each scenario runs in both libraries."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from operations import assert_same

import fastad

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


@scenario
def gradients_accumulate_in_place(t, x, y):
    (x * y).sum().backward()
    first = x.grad
    x.sin().sum().backward()
    return x.grad, y.grad, first is x.grad


@scenario
def a_graph_that_saves_no_tensor_can_be_used_twice(t, x, y):
    loss = x.add(y, alpha=2).mean(0).mean() + x.half().sub(y.half(), alpha=4).sum()
    loss.backward()
    loss.backward()
    return x.grad, y.grad


@scenario
def a_variable_is_a_new_leaf(t, x, y):
    leaf, fixed = t.autograd.Variable(x * 2, requires_grad=True), t.autograd.Variable(y)
    (leaf * fixed * x).sum().backward()
    return leaf.grad, x.grad, y.grad is None, isinstance(x, t.autograd.Variable)


@scenario
def each_leaf_owns_its_gradient(t, x, y):
    seed = t.ones_like(x)
    (x + y).backward(seed)
    x.grad.mul_(5)
    return x.grad, y.grad, seed


@scenario
def several_outputs_with_seeds(t, x, y):
    shared = x * y
    t.autograd.backward([shared, shared.exp().sum(), x], [y.detach(), None, t.ones(2, 3)])
    return x.grad, y.grad


@scenario
def backward_into_chosen_inputs(t, x, y):
    hidden = x * y
    hidden.sin().sum().backward(inputs=[x, hidden])
    return x.grad, hidden.grad, y.grad is None


@scenario
def a_retained_graph_runs_again(t, x, y):
    loss = (x * y).exp().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    return x.grad


@scenario
def a_graph_that_saves_nothing_runs_again(t, x, y):
    loss = (x - y).T[1:].sum()
    loss.backward()
    loss.backward()
    return x.grad, y.grad


@scenario
def grad_leaves_dot_grad_alone(t, x, y):
    hidden = x * 2
    found = t.autograd.grad(hidden.sin().sum(), [hidden, x, x, y], allow_unused=True)
    return found[:3], found[3] is None, x.grad is None, found[0].requires_grad


@scenario
def grad_frees_only_what_it_ran(t, x, y):
    hidden = x.exp()
    (outer,) = t.autograd.grad(hidden.sin().sum(), hidden)
    return t.autograd.grad(hidden, x, outer)


@scenario
def an_output_is_its_own_input(t, x, y):
    return t.autograd.grad(x, x, y.detach())


@scenario
def fourth_derivative(t, x, y):
    value = (x * y).tanh()
    for _ in range(4):
        (value,) = t.autograd.grad(value.sum(), x, create_graph=True)
    return value


@scenario
def backward_can_create_a_graph(t, x, y):
    for _ in range(2):
        (x**3 * y).sum().backward(create_graph=True)
    return t.autograd.grad(x.grad.square().sum(), [x, y])


@scenario
def a_seed_can_be_differentiated(t, x, y):
    (pulled,) = t.autograd.grad(x.softmax(1), x, y, create_graph=True)
    return t.autograd.grad(pulled, y, x.detach())


@scenario
def modes_nest_and_decorate(t, x, y):
    with t.no_grad():
        off = x * 2
        with t.enable_grad():
            on = x * 2
        flags = [t.is_grad_enabled(), t.enable_grad()(lambda: x * 2)().requires_grad]
    bare = t.no_grad(lambda: x * 2)()
    return flags, [each.requires_grad for each in (off, on, bare, x * 2)]


@scenario
def descent_updates_a_leaf(t, x, y):
    for _ in range(3):
        (x * y).square().sum().backward()
        with t.no_grad():
            x -= 0.1 * x.grad
            y[0] -= 0.1 * y.grad[0]
        x.grad.zero_()
        y.grad = None
    return x, y, x.is_leaf, y.is_leaf


@scenario
def what_is_a_leaf(t, x, y):
    tensors = x, x * 2, x[0], x.detach(), x.detach() * 2, x > 0, x.long(), x.float(), x.double()
    return [(each.is_leaf, each.requires_grad, each.grad_fn is None) for each in tensors]


@scenario
def a_frozen_leaf_gets_nothing(t, x, y):
    (x * y.requires_grad_(False)).sum().backward()
    return x.grad, y.grad is None


@scenario
def gradients_have_the_leafs_dtype(t, x, y):
    leaves = [x.detach().to(dtype).requires_grad_() for dtype in (t.half, t.float, t.double)]
    (leaves[0] * leaves[1] * leaves[2]).sum().backward()
    return [leaf.grad for leaf in leaves]


@scenario
def a_write_shows_in_every_view(t, x, y):
    base = x.clone()
    row, column, flat = base[0], base[:, 1], base.view(-1)
    row.mul_(y[0])
    column.add_(y[:, 2])
    loss = row.sin().sum() + column.cos().sum() + flat.square().sum()
    return loss, t.autograd.grad(loss, [x, y])


@scenario
def a_write_gives_a_buffer_a_history(t, x, y):
    buffer = t.zeros(4, 3, dtype=t.float64)
    earlier = buffer[2:]
    buffer[0] = x[0]
    for step in range(1, 4):
        buffer[step] = buffer[step - 1].clone() * y[step % 2]
    return earlier.requires_grad, t.autograd.grad(earlier.sum(), [x, y])


@scenario
def an_overwritten_value_keeps_its_earlier_uses(t, x, y):
    base = x * 1
    before = base + 1
    base[0] = y[1]
    return t.autograd.grad((before * base).sum(), [x, y])


@scenario
def a_write_under_no_grad_is_not_differentiated(t, x, y):
    base = x + y
    with t.no_grad():
        base[0].mul_(4)
    base.detach()[1].add_(1)
    return t.autograd.grad(base.square().sum(), x)


@pytest.mark.filterwarnings("ignore:Using backward", "ignore:The .grad attribute")
@pytest.mark.parametrize("run", SCENARIOS, ids=lambda run: run.__name__)
def test_agrees_with_torch(run):
    values = np.random.default_rng(0).normal(size=(2, 2, 3))
    ours, theirs = (
        run(t, *(t.tensor(each, requires_grad=True) for each in values)) for t in (fastad, torch)
    )
    assert_same(ours, theirs)


def test_a_chain_deeper_than_the_recursion_limit():
    depth = 5 * sys.getrecursionlimit()
    x = fastad.ones(2, requires_grad=True)
    chain = view = x.clone()
    for _ in range(depth):
        chain, view = chain + x, view[:]
    view.mul_(3)
    (chain + view).sum().backward()
    assert x.grad.tolist() == [depth + 4] * 2


def test_saved_values_are_freed_without_the_garbage_collector():
    x = fastad.ones(3, requires_grad=True)
    gc.disable()
    try:
        hidden = x.exp()
        memory, loss = weakref.ref(hidden.detach().numpy().base), hidden.sum()
        del hidden
        assert memory() is not None
        loss.backward()
        assert memory() is None
    finally:
        gc.enable()


def test_grad_mode_is_per_thread():
    seen = []
    with fastad.no_grad():
        thread = threading.Thread(target=lambda: seen.append(fastad.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]


def test_grad_mode_is_restored_after_an_error():
    with pytest.raises(KeyError), fastad.no_grad():
        raise KeyError
    assert fastad.is_grad_enabled()


def test_a_grad_mode_holds_in_each_step_of_a_generator():
    @fastad.no_grad()
    def modes():
        received = yield fastad.is_grad_enabled()
        try:
            yield received, fastad.is_grad_enabled()
        except KeyError:
            return fastad.is_grad_enabled()

    steps = modes()
    assert (next(steps), fastad.is_grad_enabled(), steps.send(1)) == (False, True, (1, False))
    with pytest.raises(StopIteration, match="False"):
        steps.throw(KeyError)


def test_set_grad_enabled_as_a_call_a_block_and_a_decorator():
    decorated = fastad.set_grad_enabled(False)(fastad.is_grad_enabled)
    assert (fastad.is_grad_enabled(), decorated()) == (True, False)
    with fastad.set_grad_enabled(False):
        assert not fastad.is_grad_enabled()
        with fastad.inference_mode(False):
            assert fastad.is_grad_enabled()
    assert fastad.is_grad_enabled()
    switch = fastad.compile(lambda x: fastad.set_grad_enabled(False) and x)
    for _ in range(3):
        with fastad.enable_grad():
            switch(1.0)
            assert not fastad.is_grad_enabled()
