"""The transforms of `func` and `autograd.functional` give torch's answers, nest and compile."""

import pickle

import numpy as np
import pytest
import torch
from operations import assert_same

import fastad
from fastad.core.trees import leaves


def field(t, x, w):
    return t.tanh(w @ x) * x[:2].sum() + t.where(x[0] > 0, x[1].exp(), x[2] ** 2)


def energy(t, x, w):
    return (field(t, x, w) ** 2).sum() + t.logsumexp(x, 0)


def pair(t, x, w):
    return {"a": field(t, x, w), "b": (w.sum(0).sin(), x[0] * 0 + 1)}


def stepped(t, x, w):
    """Forward mode saves nothing, so these writes are harmless to it."""
    state = x.clone()
    for _ in range(3):
        state += 0.1 * state.sin() * state
        state[0] = state[1] * w[0, 0]
    return state


# Each is Python for both libraries. `X` and `W` are batches of five of `x` and `w`.
PROGRAMS = """
T.vmap(field)(X, W)
T.vmap(field, (0, None), 1)(X, w)
T.vmap(field, (None, -1))(x, W.movedim(0, -1))
T.vmap(pair, (0, None), {"a": 1, "b": (0, 0)})(X, w)
T.vmap(lambda d: field(d["x"], d["w"]), ({"x": 0, "w": None},))({"x": X, "w": w})
T.vmap(T.vmap(field, (0, None)), (None, 0))(X, W)
T.vmap(lambda a: T.vmap(lambda b: a.outer(b) @ (a + b))(X))(X)
T.vmap(lambda a: T.vmap(lambda b: b[a.argsort(0)] * a[b.argmax()[None]])(X))(X)
T.vmap(field, chunk_size=2)(X, W)
T.vmap(lambda a, scale=1: a * scale)(X, scale=x)
T.vmap(lambda a: (a, w), out_dims=(0, None))(X)
T.vmap(lambda a: w)(X)
T.vmap(T.grad(energy, (0, 1)), (0, None))(X, w)
T.grad(lambda w: T.vmap(energy, (0, None))(X, w).square().sum())(w)
T.grad(lambda w: T.vmap(T.grad(energy, 1), (0, None))(X, w).square().sum())(w)
T.vmap(T.grad(lambda w, a: T.vmap(energy, (0, None))(X * a, w).sum()), (None, 0))(w, X)
T.grad_and_value(energy, (1, 0))(x, w)
T.grad_and_value(lambda a: (energy(a, w), a * 2), has_aux=True)(x)
T.vjp(field, x, w)[1](x[:2])
T.vjp(pair, x, w)[1]({"a": x[:2], "b": (x, x[0])})
T.vjp(lambda a: (a.sin(), a.cos()), x, has_aux=True)[::2]
T.vmap(T.vjp(field, x, w)[1])(X[:, :2])
T.grad(lambda v: T.vjp(field, x, w)[1](v.sin())[0].square().sum())(x[:2])
T.jvp(field, (x, w), (X[0], W[0]))
T.jvp(pair, (x, w), (X[0], W[0]))
T.jvp(stepped, (x, w), (X[0], W[0]))
T.jvp(lambda a: (a.sin(), w), (x,), (X[0],), has_aux=True)
T.jvp(lambda a: T.jvp(lambda b: field(b * a, w), (a,), (X[1],))[1], (x,), (X[0],))
T.jvp(T.grad(energy), (x, w), (X[0], W[0]))
T.jvp(T.vmap(field, (0, None)), (X, w), (X.cos(), W[0]))
T.vmap(lambda a, v: T.jvp(field, (a, w), (v, w)))(X, X.cos())
T.grad(lambda v: T.jvp(field, (x, w), (v, w))[1].square().sum())(x)
T.jacrev(field)(x, w)
T.jacrev(pair, (0, 1))(x, w)
T.jacrev(field, 1, chunk_size=1)(x, w)
T.jacrev(lambda d: (field(**d), x), has_aux=True)({"w": w, "x": x})
T.jacfwd(pair, (1, 0))(x, w)
T.jacfwd(stepped, (0, 1))(x, w)
T.jacfwd(lambda a: a.sin())(x[0])
T.hessian(energy, (0, 1))(x, w)
T.hessian(field)(x, w)
T.jacrev(T.jacrev(field))(x, w)
T.jacrev(T.jacfwd(field, 1))(x, w)
T.jacfwd(T.jacfwd(T.jacfwd(field)))(x, w)
T.vmap(T.hessian(energy))(X, W)
T.jacrev(T.vmap(field), (0, 1))(X, W)
T.jacfwd(T.vmap(field, (0, None)), 1)(X, w)
A.jacobian(field, (x, w))
A.jacobian(lambda a: (a.sin(), a.sum(), w), x)
A.jacobian(lambda a, b: (field(a, b), a), (x, w), vectorize=True, strategy="forward-mode")
A.hessian(energy, (x, w))
A.hessian(lambda a: energy(a, w), x, vectorize=True, outer_jacobian_strategy="forward-mode")
A.hessian(lambda a: a.sum(), x)
A.jacobian(lambda a: A.jacobian(lambda b: field(b, w), a, create_graph=True), x)
A.jacobian(lambda a: A.hvp(energy, (a, w), (a, w), create_graph=True)[1], x)
A.hvp(energy, (x, w), (X[0], W[0]))
A.vhp(lambda a: energy(a, w), x, X[0])
A.vjp(field, (x, w), x[:2])
A.vjp(energy, (x, w))
A.jvp(lambda a, b: (field(a, b), a), (x, w), (X[0], W[0]))
""".strip().splitlines()


def program(source, library):
    def run(x, w, X, W):
        names = {"T": library.func, "A": library.autograd.functional, "t": library}
        for function in field, energy, pair, stepped:
            names[function.__name__] = lambda *a, f=function, **k: f(library, *a, **k)
        return list(leaves(eval(source, names | {"x": x, "w": w, "X": X, "W": W})))

    return run


def inputs(library, seed=0, requires_grad=False):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=shape) for shape in (3, (2, 3), (5, 3), (5, 2, 3))]
    return [library.tensor(each, requires_grad=requires_grad) for each in arrays]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("source", PROGRAMS)
def test_a_transform_gives_what_torch_does(source):
    expected = program(source, torch)(*inputs(torch))
    assert_same(results := program(source, fastad)(*inputs(fastad)), expected)
    assert not any(each.requires_grad for each in results)
    compiled = fastad.compile(program(source, fastad), strict=True)
    compiled(*inputs(fastad, 1))
    assert_same(compiled(*inputs(fastad)), expected)
    assert compiled.recordings == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("source", [each for each in PROGRAMS[::2] if each.startswith("T.")])
def test_a_transform_is_differentiable_from_outside(source):
    def gradients(library, function, seed=0):
        variables = inputs(library, seed, requires_grad=True)
        total = sum(each.sin().sum() for each in function(*variables))
        return library.autograd.grad(total, variables, materialize_grads=True)

    if "stepped" in source:  # which torch's reverse mode refuses
        assert fastad.autograd.gradcheck(program(source, fastad), inputs(fastad, 0, True))
        return
    expected = gradients(torch, program(source, torch))
    assert_same(gradients(fastad, program(source, fastad)), expected)
    compiled = fastad.compile(program(source, fastad), strict=True)
    gradients(fastad, compiled, 1)
    assert_same(gradients(fastad, compiled), expected)
    assert compiled.recordings == 1


@pytest.mark.parametrize("name", ["vmap", "jacrev", "jacfwd", "hessian"])
def test_a_transform_of_a_compiled_function(name):
    transform, x = getattr(fastad.func, name), inputs(fastad)[2]

    def function(a):
        return a.sin() * a.sum()

    compiled = fastad.compile(function, strict=True)
    compiled(x[0]), compiled(x), compiled(x.clone().requires_grad_()).sum().backward()
    assert_same(transform(compiled)(x), transform(function)(x))


def test_arrays_give_arrays_and_transforms_pickle():
    x = np.arange(6.0).reshape(2, 3)[:, ::-1]
    for transform in fastad.vmap, fastad.func.jacrev, fastad.func.jacfwd, fastad.func.hessian:
        result = pickle.loads(pickle.dumps(transform(fastad.cumsum)))(x, dim=0)
        assert type(result) is np.ndarray
    value, pull = fastad.func.vjp(fastad.sin, x)
    _, push = fastad.func.linearize(fastad.sin, x)
    results = value, *pull(x), push(x), *fastad.func.jvp(fastad.sin, (x,), (x,))
    assert {type(each) for each in results} == {np.ndarray}
    assert_same(results, [np.sin(x), x * np.cos(x), x * np.cos(x), np.sin(x), x * np.cos(x)])


def test_vmap_runs_python_once_and_its_tape_does_not_grow_with_the_batch():
    def rows(count):
        calls = []
        x = np.ones((count, 3))
        fastad.vmap(lambda a: calls.append(a.shape) or a)(x)
        assert calls == [(3,)]
        return len(fastad.record(fastad.vmap(fastad.grad(lambda a: a.prod().sin())), x))

    assert rows(4) == rows(400)


def test_vmap_over_no_examples():
    assert fastad.vmap(fastad.grad(lambda a: (a @ a).exp()))(np.ones((0, 3))).shape == (0, 3)


def test_vmap_writes_in_place_to_what_is_batched():
    def filled(library, x):
        def one(a):
            out = a.new_zeros(2, 3)
            out[0], out[1, 1:] = a * a, x[0, 0]
            a.mul_(2)
            return out + library.zeros_like(a).copy_(a)

        y = x * 1
        return library.vmap(one)(y).square().sum() + y.sum()

    ours, theirs = (inputs(library, requires_grad=True)[2] for library in (fastad, torch))
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        filled(fastad, ours).backward()
    with fastad.no_grad(), torch.no_grad():
        assert_same(filled(fastad, ours), filled(torch, theirs))
    y = ours * 1
    fastad.vmap(lambda a: a.mul_(3))(y)
    assert_same(fastad.autograd.grad(y.sum(), ours), np.full((5, 3), 3.0))


def test_random_draws_under_vmap():
    def draws(randomness):
        return fastad.vmap(lambda a: fastad.randn(3) + a, randomness=randomness)

    x = fastad.zeros(4)
    assert len({tuple(row.tolist()) for row in draws("same")(x)}) == 1
    assert len({tuple(row.tolist()) for row in draws("different")(x)}) == 4
    noise = fastad.compile(lambda: fastad.rand(()))
    noise()
    assert len(set(fastad.vmap(lambda a: noise() + a, randomness="different")(x).tolist())) == 4
    compiled = fastad.compile(draws("different"), strict=True)
    compiled(x), fastad.manual_seed(0)
    replayed = compiled(x)
    fastad.manual_seed(0)
    assert_same(replayed, draws("different")(x), "float32")


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("T.vmap(lambda a: a if a.sum() > 0 else -a)(X)", RuntimeError, "cannot read a value"),
        ("T.vmap(lambda a: a[a > 0])(X)", RuntimeError, "cannot read a value"),
        ("T.vmap(lambda a: x.clone().add_(a))(X)", RuntimeError, "written in place"),
        ("T.vmap(lambda a: t.rand(1))(X)", RuntimeError, "randomness"),
        ("T.vmap(lambda a: a[(a[:1] * 0 + 7).long()])(X)", IndexError, "7 is out of bounds"),
        ("T.vmap(lambda a: a + w[:, 0])(X)", RuntimeError, r"\(3,\) and \(2,\)"),
        ("T.vmap(lambda a: a.requires_grad_().sum().backward())(X)", RuntimeError, "under vmap"),
        ("T.vmap(field)(X, w)", ValueError, "same size"),
        ("T.vmap(field, (0,))(X, W)", ValueError, "not compatible"),
        ("T.vmap(field, 2)(X, W)", ValueError, "in_dim=2"),
        ("T.vmap(field, None)(x, w)", ValueError, "at least one"),
        ("T.vmap(lambda a: 1)(X)", ValueError, "only return tensors"),
        ("T.vmap(lambda a: a, out_dims=None)(X)", ValueError, "out_dim is None"),
        ("T.jvp(field, (x, w), (x,))", RuntimeError, "shapes"),
        ("T.jvp(field, (x, w), (x, x))", RuntimeError, "shapes"),
        ("T.jvp(lambda a: w, (x,), (x,), strict=True)", RuntimeError, "independent"),
        ("T.vjp(field, x, w)[1](x)", RuntimeError, "shapes"),
        ("T.jacrev(lambda a: (a, 1))(x)", RuntimeError, "must return tensors"),
        ("T.jacfwd(field)(x.long(), w)", TypeError, "floating point"),
        ("A.jacobian(lambda a, b: a, (x, w), strict=True)", RuntimeError, "input 1"),
        ("A.hessian(field, (x, w))", RuntimeError, "single element"),
        ("A.hvp(energy, (x, w), (x, x))", RuntimeError, "invalid size"),
        ("A.jacobian(field, (x, w), strategy='sideways')", ValueError, "strategy"),
    ],
)
def test_errors(source, error, message):
    with pytest.raises(error, match=message):
        program(source, fastad)(*inputs(fastad))
    assert fastad.is_grad_enabled()
    assert fastad.compile(fastad.neg)(1.0) == -1  # no level is left running


def test_batched_cotangents():
    def gradients(library):
        x, w, batch, _ = inputs(library, requires_grad=True)
        y = field(library, x, w)
        return library.autograd.grad(y, (x, w), batch[:, :2].detach(), is_grads_batched=True)

    assert_same(gradients(fastad), gradients(torch))


def own_differences(function, arrays, position):
    """Central differences of each sample's outputs in that sample's own input."""
    x = arrays[position]
    blocks = [np.zeros(y.shape + x.shape[1:]) for y in function(*map(fastad.tensor, arrays))]
    for index in np.ndindex(x.shape):
        step = np.zeros(x.shape)
        step[index] = 1e-6
        above, below = (
            function(*[fastad.tensor(a + sign * step if a is x else a) for a in arrays])
            for sign in (1, -1)
        )
        for block, high, low in zip(blocks, above, below, strict=True):
            block[index[0], ..., *index[1:]] = (high - low)[index[0]].numpy() / 2e-6
    return blocks


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ((w @ x[..., None]).tanh()[..., 0], x.square().sum(1), w.softmax(2)),
        lambda x, w: ((x - x.mean(0)) / x.std(0) * w[:, 0],),
        lambda x, w: (x.cumsum(0).sin(), w.flip(0) * w),
    ],
    ids=["apart", "normalised over the batch", "coupled one way"],
)
def test_batch_jacobian_against_finite_differences(function):
    arrays = [each.numpy() for each in inputs(fastad)[2:]]
    compiled = fastad.compile(lambda *a: fastad.autograd.batch_jacobian(function, a), strict=True)
    compiled(*inputs(fastad, 1)[2:])
    eager = fastad.autograd.batch_jacobian(function, tuple(arrays))
    for found in eager, compiled(*inputs(fastad)[2:]):
        for position in range(2):
            for row, expected in zip(
                found, own_differences(function, arrays, position), strict=True
            ):
                np.testing.assert_allclose(row[position], expected, 1e-6, 1e-8, strict=True)
    assert compiled.recordings == 1


def test_batch_jacobian_finds_samples_that_are_coupled_far_apart():
    own = fastad.autograd.batch_jacobian(lambda a: a + a.roll(1024, 0), np.ones((2048, 1)))
    assert_same(own, np.ones((2048, 1, 1)))


def test_batch_jacobian_nests_and_differentiates():
    x, w = inputs(fastad, requires_grad=True)[2:]
    batch_jacobian = fastad.autograd.batch_jacobian
    assert batch_jacobian(lambda a: a[:, :2].sin(), x).shape == (5, 2, 3)
    assert not batch_jacobian(fastad.sin, x).requires_grad
    assert fastad.autograd.gradcheck(lambda a: batch_jacobian(lambda b: b**3, a, True), x)
    assert batch_jacobian(lambda a, b: a, (x, w), allow_unused=True)[1] is None
    with pytest.raises(RuntimeError, match="input 1"):
        batch_jacobian(lambda a, b: a, (x, w))
    with pytest.raises(RuntimeError, match="first dimension"):
        batch_jacobian(lambda a: a.sum(0), x)
