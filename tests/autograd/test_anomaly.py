"""`detect_anomaly` names the line that made the first NaN, and blames no other."""

import inspect
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastad
from fastad.autograd import Function, detect_anomaly, set_detect_anomaly
from fastad.core.mode import mode
from fastad.nn import functional as F


def variable(*values, dtype=fastad.float64):
    return fastad.tensor(values, dtype=dtype, requires_grad=True)


def blames(function, text="", derivative=False):
    """Expects an error about the function's line that says `# here`."""
    source, first = inspect.getsourcelines(function)
    (line,) = (number for number, each in enumerate(source, first) if "# here" in each)
    place = "in the derivative of" if derivative else "at"
    return pytest.raises(RuntimeError, match=rf"made by [^,]*{text} {place} \S*anomaly.py:{line}\b")


def forward_nan(x):
    shifted = x - 2
    first = shifted.log()  # here
    return (shifted.sqrt() + first.flip(0).exp()).sum()


def square_then_root(x):
    squares = x * x  # here
    return squares.sum().sqrt()


@pytest.mark.parametrize("dtype", [fastad.float16, fastad.float32, fastad.float64])
@pytest.mark.parametrize("use", [lambda y: y.backward(), lambda y: y.item()])
def test_a_forward_nan_is_reported_when_it_is_used(dtype, use):
    x = variable(1, 3, dtype=dtype)
    with detect_anomaly(), blames(forward_nan, "`log`"):
        use(forward_nan(x))
    assert x.grad is None


def test_a_nan_that_is_left_over_is_reported_at_the_end():
    with blames(forward_nan), detect_anomaly():
        forward_nan(variable(1, 3))
    assert mode.observer is None


@pytest.mark.parametrize("wrap", [lambda f: f, fastad.compile])
def test_a_backward_nan_names_the_forward_line(wrap):
    f = wrap(square_then_root)
    f(variable(1, 2)).backward()
    with detect_anomaly(), blames(square_then_root, derivative=True):
        f(variable(0, 0)).backward()
    with detect_anomaly(), blames(square_then_root, derivative=True):
        fastad.grad(f)(np.zeros(2))


def test_tapes_that_are_already_recorded_are_checked_and_replayed_afterwards():
    step, good, bad = fastad.compile(forward_nan), np.array([3.0, 4]), np.array([1.0, 4])
    expected, tape = step(good), fastad.record(forward_nan, good)
    replayed = fastad.compile(square_then_root)(variable(0, 0))
    with detect_anomaly():
        for call in step, tape.forward:
            result = call(good)
            assert type(result) is np.ndarray
            assert_allclose(result, expected)
            with blames(forward_nan):
                call(bad)
        with blames(square_then_root, derivative=True):
            replayed.backward()
        with pytest.raises(fastad.GuardError):
            tape.forward(np.ones(3))
    assert (np.isnan(step(bad)), step.recordings) == (True, 1)


def test_only_the_nan_that_survives_is_blamed():
    def function(x, missing):
        logs = x.log() + missing
        roots = (1 - x).sqrt()  # here
        buffer = fastad.zeros(3, dtype=x.dtype)
        buffer[:] = fastad.where(x > 0, logs + roots, 0)
        return buffer.sum()

    with detect_anomaly(), blames(function, "`sqrt`"):
        function(variable(-1, 0.5, 2), fastad.tensor([0, math.nan, 0])).item()


def overwritten(x):
    y = x.log() * 1
    y[x <= 0] = 0
    return y.detach() * x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fastad.where(x > 0, x.sqrt(), 0),
        lambda x: fastad.where(x > 0, x * x.log(), x),
        lambda x: fastad.xlogy(x.detach().relu(), x.detach()) + x,
        lambda x: x.detach().log().nan_to_num(0, 0, 0) * x,
        lambda x: fastad.isclose(x + math.inf, x + math.inf) * x,
        lambda x: F.softplus(1e4 * x) + F.logsigmoid(1e4 * x) + fastad.sinc(x),
        lambda x: fastad.logaddexp(x - math.inf, x),
        lambda x: fastad.func.jacfwd(lambda y: fastad.where(y > 0, y.sqrt(), y))(x),
        overwritten,
    ],
)
def test_discarded_nans_are_not_blamed(function):
    x = variable(-1, 0, 2)
    expected = fastad.autograd.grad(function(x).sum(), x)[0]
    with detect_anomaly():
        function(x).sum().backward()
    assert_allclose(x.grad.numpy(), expected.numpy(), equal_nan=False)


def test_nans_that_were_given_are_not_blamed():
    with blames(forward_nan), detect_anomaly():
        old = forward_nan(variable(1, 3)).detach()
    with detect_anomaly():
        x = variable(math.nan, 1)
        (x.exp() @ x + old).backward()
        assert math.isnan(x.grad.sum().item())


class Spoiler(Function):
    @staticmethod
    def forward(ctx, x):
        return np.abs(x.detach().numpy())

    @staticmethod
    def backward(ctx, g):
        return np.full(g.shape, np.nan)


def test_a_function_that_computes_with_numpy_is_blamed():
    def function(x):
        y = Spoiler.apply(x)  # here
        return (y * 2).sum()

    with detect_anomaly(), blames(function, "a Function", derivative=True):
        function(variable(1.0)).backward()


def test_without_check_nan_only_errors_get_their_forward_line():
    with detect_anomaly(check_nan=False):
        forward_nan(variable(1, 3)).backward()
        y, line = variable(1.0).exp(), inspect.currentframe().f_lineno
        with pytest.raises(RuntimeError, match=f"(?s)inplace.*derivative of .*anomaly.py:{line}"):
            y.mul_(2).sum().backward()


def test_it_is_switched_as_in_torch():
    try:
        set_detect_anomaly(True)
        with set_detect_anomaly(False):
            forward_nan(variable(1, 3)).item()
        with blames(forward_nan):
            forward_nan(variable(1, 3)).item()
    finally:
        set_detect_anomaly(False)
    assert mode.observer is None
    with blames(forward_nan):
        detect_anomaly()(forward_nan)(variable(1, 3))


def test_it_works_inside_a_compiled_function():
    f = fastad.compile(detect_anomaly()(forward_nan))
    assert_allclose(f(np.full(2, 3.0)), 4)
    with blames(forward_nan):
        f(np.ones(2))


def test_training_goes_as_it_does_without():
    def train():
        fastad.manual_seed(0)
        model = fastad.nn.Sequential(fastad.nn.Linear(3, 4), fastad.nn.BatchNorm1d(4))
        optimiser = fastad.optim.Adam(model.parameters())
        for _ in range(3):
            optimiser.zero_grad()
            F.cross_entropy(model(fastad.randn(5, 3)), fastad.arange(5) % 4).backward()
            optimiser.step()
        return model[0].weight.detach().numpy()

    assert_allclose(detect_anomaly()(train)(), train(), rtol=1e-5)
