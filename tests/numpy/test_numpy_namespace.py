"""`fastad.numpy` is NumPy, but for the calls that NumPy never hands to a tensor."""

import pickle
import sys
import textwrap

import numpy as np
import pytest
import scipy.stats

import fastad
import fastad.numpy as fnp
from fastad.core.calls import run_eagerly

POINTS = np.array([[0.3, -1.2, 2.5], [1.1, 0.4, -0.6]])
DATA = np.array([0.5, 2.0, -1.0])
PROGRAMS = [
    "np.array([[x[0], 1], [2 * x[1], x[2]]]).dot(x[:2]) + np.array((x, DATA), ndmin=3).std()",
    "np.array([x[0], x[1]], np.float64) * np.asarray(x)[::-1][:2] * np.asanyarray([x[2]])",
    "z = x * 1; np.array(z)[0] = 5; np.asarray(z)[1] = 6; np.array(z, copy=None)[2] *= 2; z",
    "z = np.outer(x, x); np.ascontiguousarray(z)[0] = 1; np.ascontiguousarray(z.T)[1] = 2; z",
    "z = x * 1; np.asarray(z, copy=True)[0] = 5; np.array(z, copy=None, ndmin=2)[0, 1] = 6; z",
    "z = np.zeros((2, 3), float, 'F'); z.T.ravel()[:3] = x; np.asarray(z, order='C')[0] = 1; z",
    "z = np.asarray([0.0, 1.0]); z[0] = x[0]; z * np.array(x, order='K')[1:]",
    "np.r_[x[0], 0, x[::-1], [x[1], 2], 1:3, x[0] : x[2] : 3j, DATA]",
    "np.r_['1,2,0', x, DATA] + np.r_['0,2', x, x].T + np.c_[x, 0:3] + np.c_[x[0], 1]",
    "np.c_[np.outer(x, x), x] + np.r_['-1', x[None], [[1]]]",
    "np.sum([x[0], 1]) * np.prod((x, x), axis=0) + np.max([x[0], x[1]]) + np.std([x, DATA], 0)",
    "np.average([1, 2], weights=[x[0] ** 2, 1]) + np.median([*x]) + np.cumsum(a=[x[1], x[2]])",
    "z = np.zeros((2, 3)); z[0, 1] = x[0]; z[1] = x; z[:, 2] += x[1]; z",
    "z = np.ones(3); w = z; z *= x; np.add.at(w, [0, 0], x[1:]); w",
    "z = np.eye(3) + np.identity(3); z[0, 1] = x[0]; k = np.eye(2, 3, 1); k[0] = x; k.dot(z)",
    "z = np.full(3, x[0]); z[1] = x[1]; w = np.full((2, 3), 2.0); w[0] = z; w",
    "z = np.empty(3); z[:] = x; w = np.zeros_like(DATA); w[0] = z[2]; w + np.full_like(DATA, x[0])",
    "z = np.array([1.0, 0.0, 2.0]); z[1] = x[0]; w = np.copy(DATA); w[0] = z[1]; z * w",
    "z = np.array(DATA); z[0] = x[0]; mask = np.zeros(3, bool); mask[1] = x[1] > 0; z * mask + z",
    "z = np.zeros(()); w = z; z += x[0]; w * np.isscalar(x[0]) + np.isscalar(x) + np.isscalar(w)",
]


def program(text, module):
    *lines, last = text.split("; ")
    names = {"np": module, "DATA": DATA, "stats": scipy.stats}
    exec("def f(x):\n" + textwrap.indent("\n".join([*lines, f"return {last}"]), " "), names)
    return names["f"]


@pytest.mark.parametrize("text", PROGRAMS)
def test_values_gradients_and_batches(text):
    ours, theirs = program(text, fnp), program(text, np)
    expected = np.stack([*map(theirs, POINTS)])
    np.testing.assert_array_equal(ours(POINTS[0]), expected[0], strict=True)
    np.testing.assert_allclose(fastad.vmap(ours)(POINTS), expected, 1e-12, strict=True)
    compiled = fastad.compile(lambda x: (ours(x), fastad.func.jacrev(ours)(x)), strict=True)
    for x, value in zip(POINTS, expected, strict=True):
        slopes = [(theirs(x + h) - theirs(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
        found, jacobian = compiled(x)
        np.testing.assert_allclose(found, value, 1e-12, strict=True)
        np.testing.assert_allclose(jacobian, np.stack(slopes, -1), atol=1e-7)
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    "text",
    [
        "np.array([x[0], 1.0])",
        "np.array([x[0], x[1]])",
        "np.r_[x, 1.0]",
        "np.r_[x, np.arange(2)]",
        "np.full(2, x[0])",
        "(np.array(np.ones(2, np.uint16)) - 2) * np.zeros_like(np.ones(2, np.uint16), float)",
        "np.full(2, 3) * np.ones(2, int) * np.eye(2, dtype=np.int8)",
        "np.zeros(3, complex).real + np.zeros(3, np.uint16) + np.ones((1, 3), order='F') + x",
        "np.array(['1', '2']).astype(int) * np.array([[], []]).shape",
    ],
)
def test_dtypes_are_numpys(text):
    x = POINTS[0].astype(np.float32)
    found = run_eagerly(program(text, fnp), (x,), {})
    np.testing.assert_array_equal(found, program(text, np)(x), strict=True)


@pytest.mark.parametrize("read", [fnp.array, fnp.copy, fnp.sum, lambda a: fnp.array([a, a])])
def test_a_replay_follows_a_captured_array(read):
    data = np.ones(3)
    compiled = fastad.compile(lambda x: x * read(data))
    for _ in range(4):
        np.testing.assert_array_equal(compiled(DATA), DATA * read(data))
        data += 1


def test_a_list_keeps_its_gradient_outside_a_transform_too():
    x = fastad.tensor(2.0, requires_grad=True)
    fnp.sum(fnp.array([x, 3 * x]) * fnp.r_[x, 1]).backward()
    assert x.grad == 7


def test_numpy_itself_computes_outside_transforms_and_inside_a_function():
    class Probe(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            assert type(fnp.zeros(2)) is type(fnp.array([1.0])) is np.ndarray
            return fastad.grad(program("z = np.zeros(1); z[0] = x[0]; z[0]", fnp))(x)

    assert run_eagerly(Probe.apply, (DATA,), {}).tolist() == [1, 0, 0]
    assert type(fnp.eye(2)) is type(fnp.array([fastad.ones(1)])) is type(fnp.r_[1, 2]) is np.ndarray


def test_other_names_and_modules_are_numpys_own():
    import fastad.numpy.random as npr
    from fastad.numpy.lib.stride_tricks import sliding_window_view
    from fastad.numpy.linalg import solve

    assert npr is fnp.random is np.random is sys.modules["fastad.numpy.random"]
    assert (solve, fnp.exp, fnp.ndarray) == (np.linalg.solve, np.exp, np.ndarray)
    assert sliding_window_view is np.lib.stride_tricks.sliding_window_view
    assert fnp.__version__ == np.__version__ and set(fnp.__all__) == set(np.__all__)
    assert not hasattr(fnp, "nothing")
    assert all(pickle.loads(pickle.dumps(f)) is f for f in (fnp.zeros, fnp.array, fnp.sum, fnp.r_))


@pytest.mark.parametrize(
    "transform", [fastad.func.jacrev, lambda f: lambda x: fastad.vmap(f)(x[None])]
)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("np.array([x[0], x[1]])", r"numpy\.array .*fastad\.numpy"),
        ("np.r_[x, 1]", r"numpy\.r_ .*fastad\.numpy"),
        ("np.mean([x, x])", r"numpy\.mean .*fastad\.numpy"),
        ("z = np.zeros(3); z[:] = x; x", r"storing in a NumPy array .*fastad\.numpy"),
        ("z = np.zeros(3); np.exp(x, out=z)", r"numpy\.exp cannot write .*fastad\.numpy"),
        ("stats.norm.logpdf(x)", r"stats\.norm\.logpdf .*fastad\.scipy"),
    ],
)
def test_plain_numpy_and_scipy_name_the_call_and_the_cure(text, message, transform):
    with pytest.raises(RuntimeError, match=message):
        transform(program(text, np))(DATA)


def test_a_number_type_is_refused_under_either_name():
    with pytest.raises(RuntimeError, match=r"^numpy\.float64 .*x for np\.float64"):
        fastad.grad(program("np.float64(x[0]) * x[1]", fnp))(DATA)
