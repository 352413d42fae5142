"""A user's `autograd.Function`, in tensors or in NumPy, eagerly, transformed and replayed."""

import gc
import threading

import numpy as np
import pytest
import scipy.special
import torch
from operations import assert_same

import fastad
from fastad.autograd import Function, gradcheck, gradgradcheck
from fastad.autograd.function import once_differentiable


class Cube(Function):
    @staticmethod
    def forward(ctx, x, scale):
        y = scale * x**3
        ctx.save_for_backward(x, None, y)
        ctx.power = 3
        return y

    @staticmethod
    def backward(ctx, g):
        x, _, y = ctx.saved_tensors
        return g * ctx.power * y / x, None


class Bessel(Function):
    """NumPy both ways, with values of the call on the context."""

    @staticmethod
    def forward(ctx, x, scale):
        values = x.detach().numpy()
        ctx.slope, ctx.largest = -scipy.special.j1(values), float(values.max())
        return fastad.from_numpy(scipy.special.j0(values) * float(scale))

    @staticmethod
    def backward(ctx, g):
        return fastad.from_numpy(g.detach().numpy() * ctx.slope * 2 + 0 * ctx.largest), None


class Sine(Function):
    """NumPy forward, and a backward that is itself such a Function."""

    @staticmethod
    def forward(x, phase):
        return np.sin(x.numpy() + float(phase))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], fastad.as_tensor(inputs[1], dtype=inputs[0].dtype))

    @staticmethod
    def backward(ctx, g):
        x, phase = ctx.saved_tensors
        return g * Sine.apply(x, phase + np.pi / 2), None


class Square(Function):
    """Tensors forward, and NumPy backward."""

    @staticmethod
    def forward(ctx, x, scale):
        ctx.doubled = x * 2 * scale
        return x * x * scale

    @staticmethod
    @once_differentiable
    def backward(ctx, g):
        return g.numpy() * ctx.doubled.numpy(), None


# Each with its meaning in torch, for a second argument of 2.
FUNCTIONS = {
    Cube: lambda x: 2 * x**3,
    Bessel: lambda x: 2 * torch.special.bessel_j0(x),
    Sine: lambda x: (x + 2).sin(),
    Square: lambda x: 2 * x * x,
}
every_function = pytest.mark.parametrize("function", FUNCTIONS)
SAMPLES = np.random.default_rng(0).uniform(0.5, 2, (4, 3))


def expected(function, x):
    """A loss and its gradient. Torch's Bessel function has few digits, so SciPy's stands in."""
    if function is Bessel:
        y, slope = 2 * scipy.special.j0(np.exp(x)), -2 * scipy.special.j1(np.exp(x))
        return np.sum(y**2), 2 * y * slope * np.exp(x)
    loss = lambda a: FUNCTIONS[function](a.exp()).square().sum()  # noqa: E731
    return torch.func.grad_and_value(loss)(torch.tensor(x))[::-1]


def loss_of(function):
    return lambda x: function.apply(x.exp(), 2).square().sum()


@every_function
def test_value_and_gradient_eager_and_replayed(function):
    eager = fastad.value_and_grad(loss_of(function))
    compiled = fastad.compile(eager, strict=True)
    for x in SAMPLES:
        assert_same(eager(x), expected(function, x))
        assert_same(compiled(x), expected(function, x))
    assert compiled.recordings == 1
    assert ("host" in compiled.explain()) == (function is not Cube)


@every_function
def test_each_replayed_node_keeps_its_own_context(function):
    compiled = fastad.compile(loss_of(function), strict=True)
    variables = [fastad.tensor(x, requires_grad=True) for x in SAMPLES]
    losses = list(map(compiled, variables))
    gc.collect()
    for loss, x, sample in zip(losses, variables, SAMPLES, strict=True):
        loss.backward()
        assert_same((loss, x.grad), expected(function, sample))
    assert compiled.recordings == 1


@every_function
def test_under_vmap_and_jacrev(function):
    loss = loss_of(function)
    gradients = np.stack([expected(function, x)[1] for x in SAMPLES])
    transforms = [
        fastad.vmap(fastad.grad(loss)),
        fastad.grad(lambda batch: fastad.vmap(loss)(batch).sum()),
        lambda batch: fastad.func.jacrev(lambda a: fastad.stack(list(map(loss, a))))(batch).sum(0),
    ]
    for transform in transforms:
        compiled = fastad.compile(transform, strict=True)
        compiled(SAMPLES[::-1] / 2)
        assert_same([transform(SAMPLES), compiled(SAMPLES)], [gradients, gradients])
        assert compiled.recordings == 1
    shared = fastad.vmap(fastad.grad(lambda w, x: loss(w + x)), (None, 0))
    assert_same(shared(np.zeros(3), SAMPLES), gradients)


@pytest.mark.parametrize("function", [Cube, Sine])
def test_a_differentiable_backward_gives_every_order_and_mode(function):
    x = fastad.tensor(SAMPLES[0], requires_grad=True)
    assert gradgradcheck(function.apply, (x, 2), check_fwd_over_rev=True)
    compiled = fastad.compile(fastad.func.hessian(loss_of(function)), strict=True)
    for sample in SAMPLES:
        wanted = torch.func.jacrev(
            torch.func.grad(lambda a: FUNCTIONS[function](a.exp()).square().sum())
        )
        assert_same(compiled(sample), wanted(torch.tensor(sample)))
    assert compiled.recordings == 1


@pytest.mark.parametrize("function", [Bessel, Square])
def test_forward_mode_says_what_it_needs(function):
    with pytest.raises((NotImplementedError, RuntimeError), match=r"`jvp`|once_differentiable"):
        fastad.func.jacfwd(loss_of(function))(SAMPLES[0])


def test_users_rules_for_jvp_and_vmap():
    class Scaled(Function):
        @staticmethod
        def forward(x, y):
            return fastad.from_numpy(x.numpy() * y.numpy()), x.sum().long()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_forward(*inputs)

        @staticmethod
        def jvp(ctx, dx, dy):
            x, y = ctx.saved_tensors
            return dx.numpy() * y.detach().numpy() + dy.numpy() * x.detach().numpy(), None

        @staticmethod
        def vmap(info, in_dims, x, y):
            assert (info.batch_size, in_dims) == (4, (0, None))
            return (x * y * 10, x.sum(1).long()), (0, 0)

    x, y = SAMPLES[:2]
    compiled = fastad.compile(fastad.func.jacfwd(lambda a: Scaled.apply(a.sin(), a)[0]))
    for a in x, y:
        assert_same(compiled(a), np.diag(np.sin(a) + a * np.cos(a)))
    assert compiled.recordings == 1
    assert_same(fastad.vmap(Scaled.apply, (0, None))(SAMPLES, y)[0], SAMPLES * y * 10)


def marked(library):
    class Marked(library.autograd.Function):
        @staticmethod
        def forward(ctx, x, y, label):
            x.mul_(y)
            flags = y * 0
            ctx.mark_dirty(x)
            ctx.mark_non_differentiable(flags)
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(x, y)
            return x, y, flags, y * 5, (label, ctx.needs_input_grad)

        @staticmethod
        def backward(ctx, gx, gy, gflags, gunused, glabel):
            assert gunused is None
            product, y = ctx.saved_tensors
            return gx * y, gx * product / y + gy, None

    x, y = (library.tensor(each, requires_grad=True) for each in (SAMPLES, SAMPLES[0]))
    z = x[1] * 1
    row, same, flags, _, extra = Marked.apply(z, y, "label")
    (z.sin().sum() + same.square().sum() + row.sum()).backward()
    assert (extra, flags.requires_grad) == (("label", (True, True, False)), False)
    return z, x.grad, y.grad


def test_dirty_constant_and_unused_outputs():
    assert_same(marked(fastad), marked(torch))


def simple(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Simple", (Function,), methods).apply


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: (g, g), "incorrect number"),
        (lambda ctx, g: g[:2], "invalid gradient"),
        (lambda ctx, g: 1 / 0, "division by zero"),
    ],
)
def test_a_wrong_backward_raises(backward, message):
    with pytest.raises((RuntimeError, ZeroDivisionError), match=message):
        fastad.grad(lambda x: simple(lambda ctx, a: a * 1, backward)(x).sum())(SAMPLES[0])


def test_saved_tensors_are_checked_and_freed():
    x = fastad.tensor(SAMPLES[0], requires_grad=True)
    y = Cube.apply(x, 1)
    y.sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        y.sum().backward()
    assert repr(y.grad_fn) == "<Cube backward>"
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        Cube.apply(x, 1).add_(1).sum().backward()
    with pytest.raises(RuntimeError, match="once_differentiable"):
        fastad.grad(fastad.grad(loss_of(Square)))(1.0)


def test_a_host_call_may_keep_state_of_its_own():
    calls = []
    double = simple(lambda ctx, a: calls.append(a.tolist()) or a * 2, lambda ctx, g: g * 2)
    compiled = fastad.compile(lambda x: double(x + 1), strict=True)
    assert [compiled(float(x)) for x in range(150)] == list(range(2, 302, 2))
    assert (calls, compiled.recordings) == (list(range(1, 151)), 1)


def test_a_host_call_that_raises_or_changes_shape_writes_once():
    def positives(ctx, a):
        if a.numpy()[0] == 0:
            raise ArithmeticError("zero")
        return a[a > 0]

    count, keep = fastad.zeros(()), simple(positives, None)
    compiled = fastad.compile(lambda x: count.add_(1) * 0 + keep(x).sum(), strict=True)
    assert [compiled(np.array(x)) for x in ([1.0, 2], [3.0, 4], [5.0, -1])] == [3, 7, 5]
    with pytest.raises(ArithmeticError, match="zero"):
        compiled(np.zeros(2))
    assert (count.item(), compiled.recordings) == (4, 2)


def test_an_interrupt_in_a_host_call_is_not_swallowed():
    stops = []

    def forward(ctx, a):
        if a.item() and stops:
            raise stops.pop()
        return a * 1

    same = simple(forward, None)
    compiled = fastad.compile(lambda x: same(x), strict=True)
    compiled(1.0), stops.append(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        compiled(2.0)
    assert (compiled(3.0), compiled.recordings) == (3, 1)


def test_a_host_call_waits_for_the_guards_before_it():
    seen = []
    root = simple(lambda ctx, a: seen.append(a.item()) or a.sqrt(), None)

    @fastad.compile
    def guarded(x, y):
        z = x.sin()
        return (root(y) if z.sum() > 0 else y) + z.exp().sum() * x.cos()

    guarded(np.ones(4), 4.0), guarded(-np.ones(4), -4.0)
    assert seen == [4]


def test_a_host_call_is_never_stale():
    captured = fastad.ones((), dtype=fastad.float64)
    reads_captured = simple(lambda ctx, a: a * captured.item(), None)
    mutates = simple(lambda ctx, a: np.negative(a.numpy(), out=a.numpy()) * 1, None)

    def closes_over(x):
        y = x * 2
        return simple(lambda ctx, a: a * y.item(), None)(x)

    def writes_first(x):
        captured.copy_(x)
        return reads_captured(x)

    live = fastad.compile(lambda x: reads_captured(x), strict=True)
    for value in 2.0, 3.0:
        captured.fill_(value)
        assert live(value) == value**2
        for function in closes_over, writes_first, lambda x: mutates(y := x * 1) + y:
            compiled = fastad.compile(function)
            assert [compiled(x) for x in (4.0, 5.0)] == [
                function(fastad.tensor(x).double()) for x in (4, 5)
            ]
    assert live.recordings == 1


def test_state_that_an_inlined_backward_reads_is_watched():
    settings = {"reversal": 1}
    reverse = simple(lambda ctx, a: a.view_as(a), lambda ctx, g: -settings["reversal"] * g)
    compiled, x = fastad.compile(lambda a: reverse(a).sum()), fastad.ones(1, requires_grad=True)
    for value in 1, 1, 2, 3:
        y = compiled(x)
        settings["reversal"] = value
        assert fastad.autograd.grad(y, x)[0].item() == -value


def test_threads_share_a_tape_with_host_calls():
    compiled, wrong = fastad.compile(fastad.value_and_grad(loss_of(Bessel)), strict=True), []

    def work(x):
        wanted = expected(Bessel, x)[1]
        wrong.extend(i for i in range(60) if not np.allclose(compiled(x)[1], wanted))

    threads = [threading.Thread(target=work, args=(x,)) for x in SAMPLES]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert (wrong, compiled.recordings) == ([], 1)


@pytest.mark.parametrize(
    ("check", "backward"),
    [
        (gradcheck, lambda ctx, g: g * 2.01 * ctx.saved_tensors[0]),
        (gradcheck, lambda ctx, g: g.flip(0) * 2 * ctx.saved_tensors[0]),
        (gradcheck, lambda ctx, g: None),
        (gradcheck, lambda ctx, g: g * 2 * ctx.saved_tensors[0] + fastad.rand(()) * 1e-9),
        (gradgradcheck, lambda ctx, g: g * 2 * ctx.saved_tensors[0].detach()),
    ],
)
def test_the_checkers_catch_a_wrong_rule(check, backward):
    def forward(ctx, a):
        ctx.save_for_backward(a)
        return a * a

    x = fastad.tensor(SAMPLES.T, requires_grad=True)[:, 0]
    assert check(simple(forward, lambda ctx, g: g * 2 * ctx.saved_tensors[0]), (x,))
    assert check is gradcheck or gradcheck(simple(forward, backward), (x,))
    assert not check(simple(forward, backward), (x,), raise_exception=False)
    with pytest.raises(fastad.autograd.GradcheckError, match="output 0 with respect to input 0"):
        check(simple(forward, backward), (x,))
    np.testing.assert_array_equal(x.detach(), SAMPLES[0])


def test_gradcheck_wants_a_float64_variable():
    with pytest.raises(ValueError, match="requires grad"):
        gradcheck(fastad.sin, (fastad.ones(1),))
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(fastad.sin, (fastad.ones(1, requires_grad=True),), raise_exception=False)


class Solver:
    residual = 0.0


def solve(ctx, a, solver):
    solver.residual = float(a)
    return a * 2


SOLVE, CALL = simple(solve, None), simple(lambda ctx, a, f: f(a.numpy()) * 1, None)
CAPTURED, MODEL, STEPS = Solver(), fastad.nn.Identity(), [0]


def closures_over_a_loop(x):
    for step in range(3):
        x = CALL(x, lambda a: a + step)  # noqa: B023
    return x


def in_another_mode(x):
    MODEL.eval()
    y = CALL(x, lambda a: a * (1 + MODEL.training))
    MODEL.train()
    return y


def counted(a):
    STEPS[0] += 1
    return a + STEPS[0]


@pytest.mark.parametrize(
    "function",
    [
        closures_over_a_loop,
        in_another_mode,
        lambda x: SOLVE(x, solver := Solver()) * solver.residual,
        lambda x: SOLVE(x, CAPTURED) * CAPTURED.residual,
        lambda x: y if (y := CALL(x, counted)).item() % 2 else -y,
    ],
)
def test_python_state_passes_in_and_out_of_a_host_call_as_in_eager(function):
    def results(each):
        STEPS[0] = 0
        return [each(fastad.tensor(x).double()).item() for x in (1, 1, 1, 2, 4, 4)]

    assert results(fastad.compile(function)) == results(function)
