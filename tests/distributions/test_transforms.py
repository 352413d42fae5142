"""Transforms and constraints, against torch's and against their own Jacobians."""

import pickle

import numpy as np
import pytest
import torch
from operations import as_array

import fastad
from fastad import distributions as d

# Each takes real arrays of the shape (2, 3, 3).
TRANSFORMS = [
    "SoftplusTransform()",
    "ComposeTransform([ExpTransform(), PowerTransform(t.tensor(-1.5))])",
    "SoftmaxTransform()",
    "StickBreakingTransform()",
    "CorrCholeskyTransform()",
    "LowerCholeskyTransform()",
    "PositiveDefiniteTransform()",
    "IndependentTransform(TanhTransform(), 2)",
    "ReshapeTransform((3, 3), (9,))",
    "CatTransform([ExpTransform(), SigmoidTransform()], -2, [2, 1])",
    "CatTransform([IndependentTransform(ExpTransform(), 1)] * 2, -1, [2, 1])",
    "StackTransform([ExpTransform(), SoftplusTransform()])",
    "CumulativeDistributionTransform(Laplace(0.5, 2.0))",
    *(
        f"{registry}(constraints.{constraint})"
        for registry, constraints in {
            "biject_to": "real_vector positive less_than(2) interval(-1,t.arange(3.)) simplex",
            "transform_to": "greater_than_eq(2) simplex lower_cholesky positive_semidefinite",
        }.items()
        for constraint in constraints.split()
    ),
    "biject_to(constraints.stack([constraints.real, constraints.unit_interval]))",
    "biject_to(constraints.cat([constraints.real, constraints.positive], -1, [1, 2]))",
]
X = np.random.default_rng(0).normal(size=(2, 3, 3))


def made(source, library=fastad):
    return eval(source, {**vars(library.distributions), "t": library})


def examined(transform, library):
    def run(x):
        y = transform(x)
        apart = y.detach().requires_grad_()
        results = [y, transform.inv(apart)]
        if transform.bijective:
            results.append(transform.log_abs_det_jacobian(x, y))
        total = sum(each.sin().sum() for each in results)
        slopes = library.autograd.grad(total, [x, apart], create_graph=True)
        curvatures = library.autograd.grad(sum((each**2).sum() for each in slopes), [x, apart])
        return [each.detach() for each in (*results, *slopes, *curvatures)]

    return run


@pytest.mark.parametrize("source", TRANSFORMS)
def test_values_and_two_derivatives_are_torchs(source):
    ours, theirs = pickle.loads(pickle.dumps(made(source))), made(source, torch)
    expected = examined(theirs, torch)(torch.tensor(X, requires_grad=True))
    x = fastad.tensor(X, requires_grad=True)
    runs = [examined(ours, fastad)(x)]
    if not source.startswith(("biject_to", "transform_to")):
        compiled = fastad.compile(examined(ours, fastad), strict=True)
        runs += [compiled(x), compiled(x)]
        assert compiled.recordings == 1
    for results in runs:
        for found, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(as_array(found), as_array(wanted), 1e-6, 1e-6, strict=True)
    assert ours.codomain.check(y := ours(x)).all()
    assert (ours.forward_shape(x.shape), ours.inverse_shape(y.shape)) == (y.shape, x.shape)
    assert ours.codomain.event_dim == theirs.codomain.event_dim


@pytest.mark.parametrize("source", ["StickBreakingTransform()", "CorrCholeskyTransform()"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_saturated_results_stay_inside_and_invert(source, dtype):
    transform, x = made(source), np.array([[25, -9, 0.5, 12, -20, 3], [0] * 6], dtype)
    y = fastad.vmap(transform)(fastad.tensor(x))
    assert transform.codomain.check(y).all()
    np.testing.assert_allclose(transform.inv(y), x, rtol=1e-5, atol=1e-5)
    assert transform.codomain.check(transform(1e3 * x)).all()
    assert transform.log_abs_det_jacobian(fastad.tensor(1e3 * x), None).isfinite().all()


@pytest.mark.parametrize(
    "name",
    [
        "square",
        "symmetric",
        "lower_triangular",
        "lower_cholesky",
        "corr_cholesky",
        "positive_definite",
        "positive_semidefinite",
    ],
)
def test_constraints_on_matrices(name):
    factor = np.array([[1, 0], [0.6, 0.8]])
    square = np.array([factor, 2 * factor, -factor, factor.T, factor @ factor.T, np.diag([1, 0])])
    for batch in *square, *-square, square[-2:], np.eye(2, 3):
        ours, theirs = (
            getattr(each.distributions.constraints, name).check(each.tensor(batch)).tolist()
            for each in (fastad, torch)
        )
        assert ours == theirs


def test_a_users_constraint_has_its_own_transform():
    class Negative(d.constraints.less_than):
        pass

    with pytest.raises(NotImplementedError, match="Cannot transform"):
        d.biject_to(Negative(0))
    d.biject_to.register(Negative)(lambda _: d.biject_to(d.constraints.less_than(0)))
    compiled = fastad.compile(lambda x: d.biject_to(Negative(0))(x), strict=True)
    assert [compiled(0.0), compiled(0.0), compiled.recordings] == [-1, -1, 1]
    d.biject_to.register(Negative, lambda _: d.AffineTransform(-2, 1))
    assert compiled(0.0) == -2
