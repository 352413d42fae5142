"""`grad`, `value_and_grad`, `compile` and `jit.trace`: what goes in and what comes out."""

import collections
import itertools
import pickle

import numpy as np
import pytest
from replay_checks import assert_close, parameter, tensor, vector

import fastad

Pair = collections.namedtuple("Pair", "first second")
wrappers = pytest.mark.parametrize("wrap", [lambda f: f, fastad.compile], ids=["eager", "replay"])


def test_logistic_loss_matches_its_closed_form_from_one_recording():
    def loss(w, x, y):
        z = x @ w
        return (fastad.nn.functional.softplus(z) - y * z).sum()

    step = fastad.compile(fastad.value_and_grad(loss))
    for seed in range(3):
        w, x, y = vector(seed), vector(seed, (5, 3)), vector(seed, 5)
        value, gradient = step(w, x, y)
        assert type(value) is type(gradient) is np.ndarray
        z = x @ w
        assert_close(value, (np.logaddexp(0, z) - y * z).sum())
        assert_close(gradient, (1 / (1 + np.exp(-z)) - y) @ x)
    assert step.recordings == 1


@wrappers
def test_results_have_the_layout_of_jax(wrap):
    a, b = vector(0), vector(1)

    def f(a, b):
        return (a * b).sum(), {"twice": 2 * a, "name": None}

    aux = {"twice": 2 * a, "name": None}
    assert_close(wrap(fastad.grad(f, 1, has_aux=True))(a, b), (a, aux))
    (value, found), gradients = wrap(fastad.value_and_grad(f, (1, 0), True))(a, b)
    assert type(gradients) is tuple
    assert_close((value, found, gradients), (a @ b, aux, (a, b)))
    assert_close(wrap(fastad.grad(lambda a, b: f(a, b)[0], -1))(a, b), a)


@wrappers
def test_gradients_have_the_nesting_of_arguments(wrap):
    def f(tree, scale):
        return (tree["pair"].first * tree["list"][0]).sum() * scale

    a, b = vector(0), vector(1)
    found = wrap(fastad.grad(f))({"pair": Pair(a, b), "list": [b, None]}, scale=2)
    assert (type(found["pair"]), type(found["list"])) == (Pair, list)
    assert_close(found, {"pair": (2 * b, np.zeros(3)), "list": [2 * a, None]})


@wrappers
def test_one_tensor_in_two_positions_has_two_gradients(wrap):
    x = tensor()
    assert_close(wrap(fastad.grad(lambda a, b: (a * b * b).sum(), (0, 1)))(x, x), (x**2, 2 * x**2))


@pytest.mark.parametrize("order", list(itertools.product([False, True], repeat=3)), ids=str)
def test_transforms_nest_in_any_order(order):
    first, second, third = (fastad.compile if each else lambda f: f for each in order)
    f = third(fastad.grad(second(fastad.grad(first(lambda x: x.sin() * x)))))
    for x in (0.3, 0.7, 1.1):
        assert_close(f(x), 2 * np.cos(x) - x * np.sin(x))


@wrappers
def test_an_inner_gradient_does_not_confuse_the_outer_variable(wrap):
    f = wrap(fastad.grad(lambda x: x * fastad.grad(lambda y: x + y)(x)))
    assert f(3.0) == 1.0


@wrappers
def test_a_gradient_stays_differentiable_in_captured_parameters(wrap):
    w, x = parameter(), vector(1)
    f = wrap(fastad.grad(lambda x: (w * x * x).sum()))
    for _ in range(2):
        assert_close(fastad.autograd.grad(f(x).sum(), w), (2 * x,))
    assert w.grad is None


@wrappers
def test_grad_works_under_no_grad(wrap):
    with fastad.no_grad():
        found = wrap(fastad.grad(lambda x: (x * x).sum()))(parameter())
    assert not found.requires_grad
    assert_close(found, 2 * vector())


@pytest.mark.parametrize(
    ("f", "args", "error", "message"),
    [
        (fastad.grad(lambda x: x), [vector()], RuntimeError, "scalar"),
        (fastad.grad(lambda x: "x"), [1.0], TypeError, "scalar Tensor"),
        (fastad.grad(lambda x: x * 1.0), [1], TypeError, "floating point"),
        (fastad.grad(lambda x: x, 1), [1.0], TypeError, "argnums"),
        (fastad.grad(lambda x: x, has_aux=True), [1.0], TypeError, "pair"),
        (fastad.compile, [3], TypeError, "function"),
    ],
)
def test_misuse_is_named(f, args, error, message):
    with pytest.raises(error, match=message):
        f(*args)


def test_a_float_is_float64_alone_and_a_scalar_beside_tensors():
    f = fastad.compile(lambda a, x: (isinstance(a, fastad.Tensor), a * a, (a + 1) * x))
    for a in (0.1, 0.3, np.float64(0.2)):
        is_tensor, alone, beside = f(a, np.ones(2, np.float32))
        assert (is_tensor, alone.dtype) == (True, np.float64)
        assert alone == a * a and beside.dtype == (a * np.ones(2, np.float32)).dtype
    assert f.recordings == 2


def test_results_are_numpy_only_without_tensors_or_gradients():
    w = parameter()
    add, weigh = fastad.compile(lambda a, b: a + b), fastad.compile(lambda a: a * w)
    for _ in range(2):
        assert type(add(vector(), 1.0)) is np.ndarray
        assert type(add(vector(), tensor())) is fastad.Tensor
        assert weigh(vector()).requires_grad
        with fastad.no_grad():
            assert type(weigh(vector())) is np.ndarray
            assert type(weigh(2)) is fastad.Tensor
    assert (add.recordings, weigh.recordings) == (2, 3)


def test_compile_decorates_functions_methods_and_callable_objects():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, x):
            return x * self.factor

        @fastad.compile(strict=True)
        def twice(self, x):
            """Scale twice."""
            return self(self(x))

    two, three, x = Scaler(2), Scaler(3), vector()
    whole = fastad.compile(three)
    for _ in range(2):
        assert_close((two.twice(x), three.twice(x), whole(x)), (4 * x, 9 * x, 3 * x))
    assert (two.twice.recordings, whole.recordings) == (2, 1)
    assert (two.twice.__name__, two.twice.__doc__) == ("twice", "Scale twice.")


def test_trace_records_on_its_example_inputs():
    assert fastad.jit.trace(lambda x: x * 2).recordings == 0
    for example in (vector(), (vector(),)):
        traced = fastad.jit.trace(lambda x: x * 2, example_inputs=example)
        assert traced.recordings == 1
        assert_close(traced(vector(1)), 2 * vector(1))
        assert traced.recordings == 1


def test_an_inner_compiled_function_is_inlined_with_its_guards():
    scale = 2
    inner = fastad.compile(lambda x: x * scale if x.sum() > 0 else -x)
    outer, x = fastad.compile(lambda x: inner(x) + 1), vector()
    for _ in range(2):
        assert_close((outer(x), outer(-x)), (2 * x + 1, x + 1))
    scale = 3
    assert_close(outer(x), 3 * x + 1)
    assert (outer.recordings, inner.recordings) == (3, 0)


def test_explain_names_kernels_lines_and_reasons():
    @fastad.compile
    def f(weights):
        return (weights @ weights).tanh().sum()

    f(vector(0, (2, 2)))
    f(parameter(0, (3, 3))).backward()
    f(vector(0, (4, 4)))
    text, line = f.explain(), f.__wrapped__.__code__.co_firstlineno + 2
    for part in ("3 recordings", "matmul", "tanh", f"{__file__}:{line}", "`weights`", "backward"):
        assert part in text


class Scale:
    def __init__(self):
        self.factor = 2

    def double(self):
        self.factor *= 2

    def __call__(self, x):
        return x * self.factor


def test_a_compiled_model_stands_in_for_the_model():
    model = fastad.compile(Scale())
    outer = fastad.compile(lambda x: model(x) + model.factor)
    assert (model(1.0), outer(1.0)) == (2, 4)
    model.double()
    assert (model(1.0), outer(1.0)) == (4, 8)
    model.factor = 5
    assert (model(1.0), outer(1.0), model.recordings, outer.recordings) == (5, 10, 3, 3)
    assert pickle.loads(pickle.dumps(model)).factor == 5
    assert type("Holder", (), {"model": model})().model(1.0) == 5


def test_transforms_show_what_they_are_made_of():
    compiled = fastad.compile(fastad.value_and_grad(Scale()))
    compiled(1.0)
    assert repr(fastad.grad(fastad.sin)) == "<fastad.grad(sin)>"
    assert repr(compiled) == "<fastad.compile(value_and_grad(Scale)): recordings=1, tapes=1>"
    assert repr(fastad.compile(fastad.sin)(parameter()).grad_fn) == "<compiled backward>"


def test_a_defaultdict_is_a_dict_of_parameters():
    gradient = fastad.compile(fastad.grad(lambda p: (p["w"] ** 2).sum()))
    for seed in range(2):
        found = gradient(collections.defaultdict(list, w=vector(seed)))
        assert_close(found, {"w": 2 * vector(seed)})
    assert (found.default_factory, gradient.recordings) == (list, 1)


def test_a_new_object_as_an_argument_is_named_as_the_cause():
    compiled = fastad.compile(lambda model, x: model(x))
    for _ in range(2):
        compiled(Scale(), 1.0)
    assert "`model` is no longer the same Scale object" in compiled.explain()


@pytest.mark.parametrize(
    ("mistake", "error", "cure"),
    [
        (lambda: fastad.grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
        (lambda: fastad.grad(lambda x: x.item())(1.0), TypeError, "lose the gradient"),
        (lambda: fastad.grad(np.asarray)(1.0), RuntimeError, "import fastad.numpy as np"),
        (lambda: fastad.grad(fastad.exp, "x"), TypeError, "argnums: expected an integer"),
    ],
)
def test_common_mistakes_name_their_cure(mistake, error, cure):
    with pytest.raises(error, match=cure):
        mistake()
