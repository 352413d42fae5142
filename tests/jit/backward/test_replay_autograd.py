"""A compiled function called on tensors that require grad is one autograd node."""

import weakref

import numpy as np
import pytest
from replay_checks import assert_close, parameter, tensor, vector

import fastad
from fastad.autograd import grad


def assert_matches_eager(function, use, recordings=1):
    """`use(f, a, b)` gives the same with the compiled function as with the plain one."""
    compiled = fastad.compile(function)
    for seed in range(3):
        found, expected = (
            use(f, parameter(seed), parameter(seed + 9)) for f in (compiled, function)
        )
        assert_close(found, expected)
    assert compiled.recordings == recordings


def first_derivatives(f, a, b):
    return grad((f(a * 2, b) ** 2).sum(), (a, b), allow_unused=True)


def second_derivatives(f, a, b):
    (first,) = grad((f(a, b) ** 2).sum(), a, create_graph=True)
    return grad(first.square().sum(), (a, b), allow_unused=True)


def with_writes(a, b):
    y = a * 2
    y[1:].mul_(b[:2])
    return y.exp_()


FUNCTIONS = {
    "elementwise": lambda a, b: (a * b).tanh() * a.exp(),
    "unused": lambda a, b: a.sin(),
    "identity": lambda a, b: a,
    "detached": lambda a, b: a * b.detach(),
    "product": lambda a, b: (a[:, None] * b) @ a / b.sum(),
    "scalars": lambda a, b: (a[0] * b[1]).sin().exp() * (a[2] * a[1]).cos().exp(),
    "indexed": lambda a, b: a[b.argmax()] * b[[0, 0, 2]].softmax(0),
    "writes": with_writes,
}


@pytest.mark.parametrize("use", [first_derivatives, second_derivatives])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_eager(name, use):
    assert_matches_eager(FUNCTIONS[name], use)


def test_the_node_is_single_and_replayed_both_ways():
    f, x = fastad.compile(lambda x: x.sin().exp().tanh()), parameter()
    for _ in range(3):
        y = f(x)
        (node,) = y._edge().edges
        assert node.edges == (x._node,)
        y.sum().backward()
    assert (f.recordings, node.template.replayed_pull.recordings) == (1, 1)


def test_captured_parameters_get_gradients_until_they_are_frozen():
    w = parameter()
    f = fastad.compile(lambda x: (w * w * x).sum())
    for seed in range(3):
        w.grad = None
        f(vector(seed)).backward()
        assert_close(w.grad, 2 * w * vector(seed))
        with fastad.no_grad():
            w += 1
    w.requires_grad = False
    assert (type(f(vector())), f.recordings) == (np.ndarray, 2)


def test_a_captured_result_passes_gradients_on():
    w = parameter()
    doubled = w + w
    f = fastad.compile(lambda x: (doubled * x).sum())
    for seed in range(2):
        assert_close(grad(f(vector(seed)), w), (2 * vector(seed),))
    assert f.recordings == 1


def test_outputs_have_separate_backward_calls():
    def use(f, a, b):
        first, second, position = f(a, b)
        first.backward()
        assert (b.grad, position.requires_grad) == (None, False)
        second.backward()
        with pytest.raises(RuntimeError, match="second time"):
            first.backward()
        return a.grad, b.grad

    assert_matches_eager(lambda a, b: (a.exp().sum(), (b.tanh() * a).sum(), a.argmax()), use)


def test_each_call_owns_its_saved_values():
    def use(f, a, b):
        y = f(f(f(a, b), b), a).sum()
        y.backward(retain_graph=True)
        y.backward()
        return a.grad, b.grad

    assert_matches_eager(lambda a, b: (a * b).tanh().exp(), use, recordings=2)


def test_one_tensor_may_be_both_arguments():
    def use(f, a, b):
        return grad((f(a, b) + f(a, a)).sum(), (a, b))

    assert_matches_eager(lambda a, b: a * b.exp(), use)


def test_a_write_to_a_saved_argument_raises():
    f = fastad.compile(lambda w, x: (w * x).sum())
    for _ in range(2):
        loss = f(parameter(), x := tensor())
        x += 1
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


@pytest.mark.parametrize("make", [vector, tensor])
@pytest.mark.parametrize("copied", [lambda x: x.clone(), lambda x: x * 1.0, lambda x: x[:] + 0])
def test_an_argument_that_was_not_saved_may_be_refilled(copied, make):
    f, w, x = fastad.compile(lambda w, x: (w * copied(x)).sum()), parameter(), make()
    for _ in range(2):
        x[:] = 2
        loss = f(w, x)
        x[:] = 5
        assert grad(loss, w)[0].tolist() == [2, 2, 2]
    assert f.recordings == 1


def test_a_copy_of_a_buffer_is_saved_as_it_was_before_the_write():
    w, buffer = parameter(), fastad.ones(3, dtype=fastad.float64)

    @fastad.compile
    def f():
        loss = (w * buffer.clone()).sum()
        buffer.add_(1)
        return loss

    assert [grad(f(), w)[0][0].item() for _ in range(3)] == [1, 2, 3]
    assert f.recordings == 1


def test_backward_frees_what_the_node_saved():
    f, w = fastad.compile(lambda w, x: ((w * x).sum(), w.sum())), parameter()
    for seed in range(2):
        reference = weakref.ref(batch := vector(seed))
        loss, total = f(w, batch)
        del batch
        loss.backward()
        assert reference() is None
        assert grad(total, w)[0].tolist() == [1, 1, 1]


def test_a_loss_that_was_differentiated_inside_may_be_returned():
    def function(a, b):
        (loss := (a * b).exp().sum()).backward()
        return loss

    def use(f, a, b):
        loss = f(a, b)
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
        return loss, a.grad, b.grad

    assert_matches_eager(function, use)


def test_a_grad_made_with_create_graph_is_differentiable():
    f = fastad.compile(lambda x: (x**3).sum().backward(create_graph=True))
    for seed in range(3):
        f(x := parameter(seed))
        assert_close(grad(x.grad.sum(), x), (6 * x,))
    assert f.recordings == 1


def test_a_result_may_be_written_to():
    f, x = fastad.compile(lambda x: x.sin()), parameter()
    for _ in range(2):
        assert_close(grad(f(x).mul_(2).sum(), x), (2 * x.cos(),))


def test_a_write_that_gives_an_argument_a_history_is_differentiated():
    def use(f, a, b):
        y = a * 1
        f(y, b)
        return grad(y.sum(), (a, b))

    assert_matches_eager(lambda y, b: y.mul_(b), use, recordings=3)


def test_a_backward_pass_inside_reaches_through_an_argument():
    def use(f, a, b):
        f(a * b)
        return a.grad, b.grad

    assert_matches_eager(lambda y: (y * y).sum().backward(), use, recordings=3)


def test_an_inner_gradient_sees_that_arguments_depend_on_each_other():
    f = fastad.compile(lambda a, b: grad((a * b).sum(), a)[0])
    a, b = parameter(0), parameter(1)
    assert_close([f(a, b * 1), f(a, a * 1), f(a, b * 1)], [b, 2 * a, b])


@pytest.mark.parametrize("part", ["root", "select"])
def test_the_untaken_branch_of_where_contributes_zero_across_the_node(part):
    root, select = (lambda x: x.sqrt()), (lambda x, y: fastad.where(x > 0, y, 0.0))
    compiled = fastad.compile(root if part == "root" else select)
    root, select = (compiled, select) if part == "root" else (root, compiled)
    for _ in range(2):
        x = fastad.tensor([4.0, 0.0, -1.0], requires_grad=True)
        assert grad(select(x, root(x)).sum(), x)[0].tolist() == [0.25, 0, 0]
        assert grad((root(x) * 0).sum(), x)[0].isnan().tolist() == [False, True, True]
    assert compiled.recordings == 1
