"""Complex numbers in whole programs: transforms, loops, optimisers, files and other libraries."""

import ast
import io
import pickle
import warnings

import numba
import numpy as np
import numpy_programs
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fastad
import fastad.numpy
from fastad.core.trees import leaves

rng = np.random.default_rng(0)


def draws(*shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j]


def twice(function, *arguments):
    """The replayed result, once it has been found to be the eager one."""
    compiled = fastad.compile(function, strict=True)
    first, second = compiled(*arguments), compiled(*arguments)
    for a, b in zip(leaves(first), leaves(second), strict=True):
        assert_allclose(a, b, 1e-11, 1e-12)
    assert compiled.recordings == 1
    return second


def while_differentiated(function, arrays):
    found = []
    fastad.grad(lambda *x: found.append(function(*x)) or x[0].real[0], range(4))(*arrays)
    return found[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", numpy_programs.UFUNCS + numpy_programs.FUNCTIONS)
def test_numpy_code_keeps_its_meaning_or_refuses(row):
    arrays = [x + 1j * np.cos(40 * x) / 2 for x in numpy_programs.ARGUMENTS]
    node = ast.parse(row, mode="eval").body
    for text in map(ast.unparse, node.elts) if isinstance(node, ast.Tuple) else [row]:
        function = numpy_programs.program(text)
        try:
            found = while_differentiated(function, arrays)
        except (TypeError, RuntimeError, ValueError) as error:
            if "complex" not in str(error):
                with pytest.raises(type(error)):
                    function(*arrays)
            continue
        for ours, theirs in zip(leaves(found), leaves(function(*arrays)), strict=True):
            ours = ours.detach().numpy() if fastad.is_tensor(ours) else ours
            assert_allclose(np.asarray(ours), np.asarray(theirs), 1e-9, 1e-9, strict=True)


def test_numpys_parts_methods_and_writes():
    def program(x, z, rate):
        field = np.exp(1j * rate * x) * z.conj() + (rate * 2j).imag
        field.real[0] = 2
        field.imag *= x
        field[1:] += np.angle(z[1:], deg=True) * np.complex64(1j)
        return field, field.T.real, x.astype(np.float32) * 1j, np.vdot(field, z), np.std(z), x.imag

    arguments = rng.normal(size=3), draws(3), 0.3
    for ours, theirs in zip(twice(program, *arguments), program(*arguments), strict=True):
        assert_allclose(ours, theirs, 1e-7, strict=True)


def test_numpy_computes_what_tensors_cannot_unless_a_gradient_is_at_stake():
    z = draws(4)
    assert_array_equal(fastad.compile(np.sort)(z), np.sort(z))
    with pytest.raises(TypeError, match=r"numpy\.sort is not supported with complex numbers"):
        fastad.grad(lambda z: np.sort(z)[0].real)(z)


def spectrum(x):
    return (abs(np.fft.rfft(np.sin(x)) / (x[:3] + 2j)) ** 2).sum()


def test_a_hessian_through_complex_values():
    x, slope = rng.normal(size=5), fastad.grad(spectrum)
    expected = [(slope(x + step) - slope(x - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert_allclose(twice(fastad.func.hessian(spectrum), x), expected, 1e-6, 1e-7)
    assert_allclose(fastad.func.jacfwd(np.fft.fft)(x), np.fft.fft(np.eye(5)), atol=1e-15)


def test_a_sparse_jacobian_follows_complex_values():
    def function(x):
        z = fastad.view_as_complex(fastad.as_tensor(x).reshape(3, 2))
        return fastad.view_as_real(z[1:] * z[:-1].conj()).flatten() + z[0].abs()

    x = rng.normal(size=6)
    expected = fastad.func.jacrev(function)(x)
    assert_allclose(fastad.func.sparse_jacobian(function)(x).toarray(), expected, 1e-13)


def test_anomalies_are_followed_through_complex_values():
    z = fastad.tensor([0j, 1], requires_grad=True)
    with pytest.raises(RuntimeError, match="made by `div`"), fastad.autograd.detect_anomaly():
        ((z / z).exp().imag * 1j).abs().sum().backward()


def test_loops_and_branches():
    def program(scan, start, turns):
        def step(state, turn):
            state = np.fft.fft(state * np.exp(1j * turn), norm="ortho")
            return state, state[0] * turn

        last, trace = scan(step, start, turns)
        return (last.imag + abs(trace.sum())).sum()

    def unrolled(step, carry, xs):
        results = [(carry := step(carry[0] if at else carry, x))[1] for at, x in enumerate(xs)]
        return carry[0], np.stack(results)

    arguments = draws(4), draws(6) / 4
    expected = fastad.grad(program, (1, 2))(unrolled, *arguments)
    found = twice(lambda *given: fastad.grad(program, (1, 2))(fastad.scan, *given), *arguments)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, 1e-11)

    def escape(c):
        (z,) = fastad.while_loop(lambda z: abs(z) < 2, lambda z: (z * z + c,), (0j,))
        return fastad.cond(z.imag > 0, lambda: z, lambda: z.conj())

    assert_allclose(twice(escape, np.array(1 - 1j)), 1 + 3j)


def test_native_code_takes_and_gives_complex_arrays():
    z = draws(12)
    native = fastad.compile(lambda z: (np.fft.fft(z), (z * z).sum())).native(z)
    spectrum, total = numba.njit(lambda z: native(z))(z[::-1])
    assert_allclose(spectrum, np.fft.fft(z[::-1]), 1e-12)
    assert_allclose(total, (z * z).sum())


def test_a_replay_is_a_node_and_guards_what_python_read():
    compiled = fastad.compile(lambda z: (z * z.sum().item()).exp())
    for values in [draws(3)] * 2 + [draws(3)]:
        ours, theirs = (library.tensor(values, requires_grad=True) for library in (fastad, torch))
        compiled(ours).imag.sum().backward()
        (theirs * theirs.sum().item()).exp().imag.sum().backward()
        assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), 1e-12)
    assert compiled.recordings == 2


def test_a_users_function_is_called_with_complex_tensors():
    class Cube(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return fastad.from_numpy(z.detach().numpy() ** 3)

        @staticmethod
        def backward(ctx, g):
            return g * 3 * ctx.saved_tensors[0].conj() ** 2

    compiled = fastad.compile(fastad.grad(lambda z: Cube.apply(z).abs().sum()), strict=True)
    for z in draws(2, 3):
        assert_allclose(compiled(z), 3 * abs(z) * z, 1e-13)
    assert compiled.recordings == 1


def test_gradcheck_sees_a_missing_conjugate():
    class Square(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0]

    z, x = fastad.tensor(draws(2), requires_grad=True), fastad.ones(2).double().requires_grad_()
    check = fastad.autograd.gradcheck
    assert check(lambda z, x: (z.conj() * z.exp() * x, z.abs()), (z, x), check_forward_ad=True)
    assert fastad.autograd.gradgradcheck(lambda z: fastad.fft.fft(z * z), z)
    assert not check(Square.apply, z, raise_exception=False)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("AdamW", {}), ("RMSprop", {"centered": True, "momentum": 0.5}),
        ("NAdam", {}), ("LBFGS", {"max_iter": 2}),
        ("Adagrad", {"initial_accumulator_value": 0.3}),
    ],
)  # fmt: skip
def test_optimisers(name, options):
    start = draws(3)

    def trained(library):
        z = library.tensor(start, requires_grad=True)
        optimiser = getattr(library.optim, name)([z], lr=0.05, **options)

        def closure():
            optimiser.zero_grad()
            (loss := (z * z - 1j).abs().sum()).backward()
            return loss

        def step():
            optimiser.step(closure)

        step = fastad.compile(step, strict=True) if library is fastad and name == "Adam" else step
        for _ in range(5):
            step()
        state = optimiser.state_dict()["state"][0]
        tensors = [z, *(state[key] for key in sorted(state) if name != "LBFGS")]
        return [each.detach().numpy() for each in tensors]

    for ours, theirs in zip(trained(fastad), trained(torch), strict=True):
        assert_allclose(ours, theirs, 1e-6)


def test_a_module_keeps_its_complex_parameters():
    layer = fastad.nn.Linear(3, 2, dtype=fastad.cfloat)
    assert layer.weight.imag.any() and layer.double().weight.dtype == fastad.complex64
    assert layer.to(fastad.cdouble)(fastad.tensor(draws(3))).dtype == fastad.complex128


def test_normal_draws_have_unit_variance():
    fastad.manual_seed(0)
    for z in fastad.randn(20000, dtype=fastad.cfloat), fastad.zeros(20000).cdouble().normal_():
        assert_allclose(np.cov(z.real.numpy(), z.imag.numpy()), np.eye(2) / 2, atol=0.02)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_pickles_files_and_dlpack(dtype):
    values = draws(2, 3).astype(dtype)
    z = fastad.tensor(values, requires_grad=True)
    fastad.save({"z": z, "rest": [values.T, values[0, 0], 2j, z.dtype]}, file := io.BytesIO())
    loaded = fastad.load(io.BytesIO(file.getvalue()))
    for copy in loaded["z"], pickle.loads(pickle.dumps(z)):
        assert copy.requires_grad
        assert_array_equal(copy.detach().numpy(), values, strict=True)
    assert_array_equal(loaded["rest"][0], values.T, strict=True)
    assert loaded["rest"][1:] == [values[0, 0], 2j, dtype]
    shared = torch.from_dlpack(z.detach())
    fastad.from_dlpack(shared)[0] = 1j
    assert z[0, 1].item() == 1j


def test_assert_close_compares_imaginary_parts():
    fastad.testing.assert_close(fastad.tensor(1j + 1e-7), 1j)
    with pytest.raises(AssertionError, match="not close"):
        fastad.testing.assert_close(fastad.tensor(1j), 2j)


def test_a_cast_to_a_real_dtype_warns():
    z = fastad.tensor([1 + 2j], requires_grad=True)
    for cast in z.float, lambda: fastad.zeros(1).copy_(z), lambda: z.to(fastad.float32):
        with pytest.warns(np.exceptions.ComplexWarning, match="discards the imaginary part"):
            assert fastad.autograd.grad(cast() * 3, z)[0].item() == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t.grad(lambda z: z.sum())(z)", "must return a real scalar"),
        ("z.sum().backward()", "only for real scalar outputs"),
        ("z.backward(z.real)", "both be complex"),
        ("t.func.jacrev(lambda x: x * 1j)(z.real)", "needs real outputs"),
        ("t.func.hessian(lambda z: z.abs().sum())(z)", "needs real inputs"),
        ("t.func.sparse_jacobian(lambda x: x * 1j)(z.real)", "must be real"),
        ("z < 1", "lt: not supported for complex"),
        ("z.logsumexp(0)", "z.logsumexp: not supported for complex"),
        ("z.sort()", "not supported for complex"),
        ("float(z[0])", "not supported for complex"),
        ("t.ones(2).mul_(z)", "can't be cast"),
        ("t.ones(2).fill_(1j)", "cannot be converted"),
        ("z.detach().unfold(0, 1, 1).real.zero_()", "clone"),
        ("t.ones(2).imag", "real dtype"),
        ("t.view_as_complex(t.ones(2, 2).T)", "stride of 1"),
        ("t.linalg.eigh(z.outer(z.conj()))[1].imag.sum().backward()", "up to a phase"),
        ("t.linalg.inv(z.expand(2, 2) * 0)", "singular"),
        ("t.linalg.cholesky(-z.outer(z.conj()))", "minor of order 1"),
    ],
)
def test_errors_name_their_cause(text, message):
    with pytest.raises(RuntimeError, match=message):
        eval(text, {"t": fastad, "z": fastad.tensor([1 + 2j, 3j], requires_grad=True)})


@pytest.mark.parametrize("transform", [lambda f: f, fastad.compile, fastad.vmap])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z.conj().mul_(2)", "does not reach"),
        ("z.mH[0] = 1j", "does not reach"),
        ("t.conj(z).imag.zero_()", "does not reach"),
        ("y = z.adjoint(); z += 1; y * 2", "has missed"),
        ("y = z.conj().mT; z.real.zero_(); y @ z", "has missed"),
        ("y = z.mH; z += y.clone(); y = z.mH; z.copy_(z.conj()); z *= z.conj()", None),
        ("y = (z * 2).conj(); y += 1; y * 2", None),
        ("y = z.conj_physical(); y += 1; z += 1; y * 2", None),
        ("y = z.conj().resolve_conj(); z += 1; y * 2", None),
        ("y = np.conj(z); y += 1; z += 1; y * 2", None),
    ],
)
def test_a_conjugate_warns_where_torchs_view_would_differ(text, message, transform):
    scope = {"t": fastad, "np": np}
    exec(f"def program(z): {text}; return z", scope)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        transform(scope["program"])(fastad.tensor(draws(2, 2, 2)))
    assert [message in str(each.message) for each in caught] == [True] * bool(message)


def test_a_conjugate_notices_a_replayed_write():
    z, step = fastad.tensor([1j]), fastad.compile(lambda z: z.mul_(2), strict=True)
    step(z)
    conjugate = z.conj()
    step(z)
    with pytest.warns(UserWarning, match="has missed"):
        conjugate.sum()


@pytest.mark.parametrize(
    "text",
    [
        "xp.r_[z, 1j, z.real], np.nansum(z), np.nanmean(z), np.nanvar(z), np.round(z, 1) * z",
        "z[np.nonzero(z)], z[np.flatnonzero(z)], np.var(z, dtype=complex)",
        "np.interp(z.real, np.arange(6.0) - 3, z, left=1j), np.interp(z.imag, z.real, z, period=2)",
        "(z * 1).view(float), (z.real * 1).view(complex), z.reshape(2, 3)[::-1].view(np.float64)",
    ],
)
def test_more_of_numpy_keeps_a_gradient(text):
    def loss(z):
        return sum(np.sum(abs(each + 1j) ** 2) for each in function(z))

    function = eval(f"lambda z: ({text})", {"np": np, "xp": fastad.numpy})
    z, step = draws(6), draws(6) * 1e-6
    for ours, theirs in zip(twice(function, z), function(z), strict=True):
        assert_allclose(ours, theirs, 1e-12, strict=True)
    slope = np.vdot(fastad.grad(loss)(z), step).real
    assert_allclose(2 * slope, loss(z + step) - loss(z - step), 1e-6)


def test_a_users_function_may_not_give_a_real_input_a_complex_gradient():
    class Turn(fastad.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1j)
        backward = staticmethod(lambda ctx, g: g * -1j)

    with pytest.raises(RuntimeError, match="complex gradient at position 0, for a real input"):
        fastad.grad(lambda x: Turn.apply(x).imag.sum())(fastad.ones(2))


def test_storing_in_a_real_array_warns():
    def stored(x, z):
        x[1:] = z
        return x

    with pytest.warns(np.exceptions.ComplexWarning, match="discards the imaginary part"):
        assert_array_equal(twice(stored, np.zeros(3), np.array([1 + 2j, 3j])), [0, 1, 0])


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_choices_and_sums_over_large_arrays(dtype):
    z = np.full((500_000, 2), 0.1 - 0.7j, dtype)
    z[::2] *= -2
    found = twice(lambda z: fastad.where(z.real > 0, z, 0).sum(0), fastad.tensor(z))
    assert_allclose(found, 250_000 * z[1], 1e-6)


def test_native_code_says_how_to_pass_a_complex_number():
    with pytest.raises(TypeError, match=r"np.array\(z\)"):
        fastad.compile(lambda z: z * 2).native(1j)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_training_through_a_conjugate_does_not_warn(is_compiled):
    weight = fastad.nn.Parameter(fastad.tensor(draws(2, 2)))
    optimiser = fastad.optim.SGD([weight], lr=0.01)

    def step(xs):
        optimiser.zero_grad()
        adjoint = weight.mH
        end, _ = fastad.scan(lambda z, x: (adjoint @ z.conj() + x, None), xs[0], xs)
        (loss := (weight.conj().T @ end).abs().sum()).backward()
        optimiser.step()
        return loss

    step, xs = fastad.compile(step) if is_compiled else step, fastad.tensor(draws(3, 2))
    losses = [step(xs).item() for _ in range(4)]
    assert losses[-1] < losses[0]
    assert_array_equal(pickle.loads(pickle.dumps(xs.mH)), xs.numpy().T.conj())
