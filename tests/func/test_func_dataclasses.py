"""Dataclasses in the transforms, and `ravel`."""

import functools
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest

import fastad
from fastad import func

X = np.array([0.5, -1.0, 2.0])


@dataclass(frozen=True)
class Line:
    w: np.ndarray
    b: float = 0.5
    power: int = 2
    rows: np.ndarray = field(default_factory=lambda: np.array([2, 0, 1]))

    def __call__(self, x):
        return (self.w[self.rows] * x + self.b) ** self.power


def loss(line, x=X):
    return np.sum(line(x))


def as_pair(w, b):
    return loss(Line(w, b))


def assert_close(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, rtol=1e-12)


either_way = pytest.mark.parametrize(
    "run", [lambda f: f, fastad.compile], ids=["eager", "compiled"]
)


@either_way
@pytest.mark.parametrize("transform", [fastad.grad, func.jacrev, func.jacfwd])
@pytest.mark.parametrize("kind", [np.array, fastad.tensor])
def test_a_derivative_has_the_class_of_its_argument(run, transform, kind):
    found = run(transform(loss))(Line(kind(X)), X)
    assert type(found) is Line and type(found.w) is type(kind(X))
    assert found.power is found.rows is None
    assert_close([found.w, found.b], fastad.grad(as_pair, (0, 1))(X, 0.5))


@either_way
def test_arrays_in_fields_keep_numpys_meaning(run):
    def spread(line):
        return line.w.std()

    vector, unravel = func.ravel(Line(X))
    assert run(fastad.value_and_grad(spread))(Line(X))[0] == pytest.approx(X.std())
    assert run(lambda v: spread(unravel(v)))(vector) == pytest.approx(X.std())


@either_way
def test_a_hessian_nests(run):
    found, expected = run(func.hessian(loss))(Line(X)), func.hessian(as_pair, (0, 1))(X, 0.5)
    assert_close([found.w.w, found.w.b, found.b.w, found.b.b], [*expected[0], *expected[1]])


def test_products_take_and_give_dataclasses():
    def scaled(line):
        return Line(line.w * line.b, line.b**2, line.power)

    tangent = Line(np.ones(3), 1.0)
    value, pushed = func.jvp(scaled, (Line(X),), (tangent,))
    again = func.linearize(scaled, Line(X))[1](tangent)
    (pulled,) = func.vjp(scaled, Line(X))[1](tangent)
    assert type(pushed.w) is type(pulled.w) is np.ndarray and value.power == 2
    assert_close([value.w, pushed.w, pushed.b, again.w], [X / 2, X + 0.5, 1, X + 0.5])
    assert_close([pulled.w, pulled.b], [0.5, X.sum() + 1])


@either_way
def test_a_dataclass_of_results_comes_out_as_arrays(run):
    _, aux = run(fastad.grad(lambda x: (x.sum(), Line(x * 2)), has_aux=True))(X)
    assert type(aux.w) is np.ndarray and (aux.w[2], aux.b) == (4, 0.5)


def test_a_dataclass_that_is_not_varied_is_passed_as_it_is():
    line = Line(X)
    assert fastad.grad(lambda x, given: (x.sum(), given), has_aux=True)(X, line)[1] is line
    assert func.vmap(lambda x, given: x * (given is line), (0, None))(X, line)[2] == 2


@either_way
def test_vmap_maps_the_arrays_of_a_dataclass(run):
    batch, rows = np.stack([X, 2 * X]), np.array([2, 0, 1])
    expected = [fastad.grad(loss)(Line(w)).w for w in batch]
    found = run(func.vmap(fastad.grad(loss)))(Line(batch, rows=np.stack([rows, rows])))
    assert_close(found.w, expected)
    in_dims = (Line(1, None, None, None),)
    assert_close(run(func.vmap(fastad.grad(loss), in_dims))(Line(batch.T)).w, expected)


def test_an_attribute_that_is_derived_from_fields_is_right_or_refused():
    @dataclass
    class Normal:
        log_scale: float

        @functools.cached_property
        def scale(self):
            return np.exp(self.log_scale)

    @dataclass
    class Eager(Normal):
        def __post_init__(self):
            self.variance = self.scale**2

    normal = Normal(1.0)
    assert normal.scale == pytest.approx(fastad.grad(lambda p: p.scale)(normal).log_scale)
    for transform in fastad.grad, func.vmap:
        with pytest.raises(TypeError, match="`variance` of Eager is not a field"):
            transform(lambda p: p.variance.sum())(Eager(X))


def test_an_int_in_a_float_field_is_refused():
    with pytest.raises(TypeError, match=r"`b` of Line holds the int 1.*write 1\.0"):
        fastad.grad(loss)(Line(X, 1))


# ravel


def test_ravel_restores_shapes_dtypes_and_types():
    tree = {"line": Line(X), "rest": [np.float32(2), None, np.ones((2, 0)), np.eye(2, dtype="f4")]}
    vector, unravel = func.ravel(tree)
    assert type(vector) is np.ndarray and vector.dtype == np.float64
    assert list(vector) == [*X, 0.5, 2, 1, 0, 0, 1]
    for inverse in unravel, pickle.loads(pickle.dumps(unravel)):
        line, (scalar, none, empty, matrix) = inverse(vector).values()
        assert (type(line.b), line.b, line.power, list(line.rows)) == (float, 0.5, 2, [2, 0, 1])
        assert (type(scalar), none, empty.shape, matrix.dtype) == (np.float32, None, (2, 0), "f4")
        assert not np.shares_memory(line.w, vector) and list(line.w) == list(X)
    assert not np.shares_memory(func.ravel(X)[0], X)


def test_ravel_of_tensors_is_differentiable():
    w = fastad.ones(2, requires_grad=True)
    vector, unravel = func.ravel((w, 3.0))
    first, second = unravel(vector * vector)
    (first.sum() * second).backward()
    assert w.grad.tolist() == [18, 18] and first.dtype == fastad.float32
    assert list(map(type, unravel(np.zeros(3)))) == [fastad.Tensor, float]


def test_ravel_serves_scipy_from_one_recording():
    minimize = pytest.importorskip("scipy.optimize").minimize
    start, unravel = func.ravel(Line(np.zeros(3), power=1))

    def cost(line):
        return np.sum((line(X) - 1) ** 2) + line.b**2

    objective = fastad.compile(fastad.value_and_grad(lambda v: cost(unravel(v))))
    best = unravel(minimize(objective, start, jac=True, tol=1e-10).x)
    np.testing.assert_allclose(best(X), 1, atol=1e-6)
    assert objective.recordings == 1


def test_the_constants_of_unravel_are_watched():
    line = Line(X, 0.0, 1)
    vector, unravel = func.ravel(line)
    f = fastad.compile(lambda v: unravel(v)(1.0))
    assert f(vector)[0] == 2
    line.rows.sort()
    assert f(vector)[0] == 0.5


def test_ravel_of_nothing():
    vector, unravel = func.ravel({"a": (), "b": None})
    assert vector.shape == (0,) and unravel(vector) == {"a": (), "b": None}


@pytest.mark.parametrize("leaf, found", [(1, "int"), ("a", "str"), (np.arange(2), "int64")])
def test_ravel_refuses_what_is_not_floating(leaf, found):
    with pytest.raises(TypeError, match=f"ravel: expected floats.*{found}"):
        func.ravel([1.0, leaf])


@pytest.mark.parametrize("vector", [np.zeros(4), np.zeros((1, 3)), fastad.zeros(2)])
def test_unravel_refuses_another_length(vector):
    with pytest.raises(ValueError, match="expected a vector of length 3"):
        func.ravel(X)[1](vector)
