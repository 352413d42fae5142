"""Hooks, `retain_grad` and `.data` behave as in torch, and no replay misses them."""

import numpy as np
import pytest
import torch
from replay_checks import assert_close, parameter, tensor, vector

import fastad

# Each is Python for both libraries. `x` requires grad, and `seen` is compared at the end.
SCRIPTS = """
y = x * x; y.register_hook(seen.append); x.register_hook(seen.append); (y * y).sum().backward()
y = x * x; y.register_hook(lambda g: g * 2); y.register_hook(lambda g: g + 1); y.sum().backward()
h = x.register_hook(lambda g: g * 0); h.remove(); h.remove(); x.exp().sum().backward()
x.register_hook(lambda g: g * 3); x.sum().backward(); x.sin().sum().backward()
x.register_hook(lambda g: g * 3); x.requires_grad_(False); x.requires_grad_(); x.sum().backward()
y = x * x; y.register_hook(lambda g: g * 3); seen += t.autograd.grad(y.sin().sum(), (y, x))
y = x * x; y.register_hook(lambda g: g * 3); seen += t.autograd.grad(y.sin().sum(), y)
y = x * 2; y.register_hook(seen.append); y.mul_(x.detach()); y.sum().backward()
y = x * 2; y.register_hook(seen.append); (y[0] + y[1:].sum() * 2).backward()
y = x[1:]; y.register_hook(lambda g: -g); y.sum().backward()
y = x * x; y.register_hook(lambda g: g * x); g, = t.autograd.grad(y.sum(), x, create_graph=True); g.sum().backward()
y = x * x; y.retain_grad(); y.register_hook(lambda g: g * 2); y.sin().sum().backward(); seen += [y.grad]
y = x + x; y.retain_grad(); y.sum().backward(); y.sum().backward(); seen += [y.grad, y.retains_grad]
y = x * x; y.retain_grad(); y.mul_(3); y.sin().sum().backward(); seen += [y.grad]
y = x * x; y.retain_grad(); y.sin().sum().backward(inputs=[y, x]); seen += [y.grad]
z = x * 1; y = z[1:]; y.retain_grad(); z.mul_(2); y.sin().sum().backward(); seen += [y.grad]
x.retain_grad(); x.sum().backward(); seen += [x.retains_grad]
old = x.data; x.data = x.data * 2; x.square().sum().backward(); seen += [old, x.data]
old = x.data; x.data -= 1; x.square().sum().backward(); seen += [old]
y = x.sigmoid(); y.data.zero_(); y.sum().backward()
y = x * x; x.data[1:].mul_(2); y.sum().backward()
y = x * 2; y.data = y.data.sign(); y.square().sum().backward()
x.data = t.ones(2, 2); x.exp().sum().backward(); seen += [x.is_leaf]
other = t.ones(3, dtype=x.dtype); x.data = other; other.add_(1); x.square().sum().backward()
y = x * 2; y.unsqueeze_(0).t_(); y[1] = 0; seen += [y]; y.square().sum().backward()
y = x * 2; v = y[1:]; y.unsqueeze_(1); v.mul_(x[0].item()); y.square().sum().backward()
y = x * 2; z = y + 1; y.detach_(); (y * z).sum().backward(); seen += [y.requires_grad]
""".strip().splitlines()  # noqa: E501


@pytest.mark.parametrize("script", SCRIPTS)
def test_as_in_torch(script):
    def run(library):
        names = {"t": library, "x": library.tensor(vector(), requires_grad=True), "seen": []}
        exec(script, names)
        return [
            each * 1 if each is not None else None for each in (*names["seen"], names["x"].grad)
        ]

    for ours, theirs in zip(run(fastad), run(torch), strict=True):
        if hasattr(ours, "dtype") and ours.dtype == "float32":
            fastad.testing.assert_close(ours, theirs.numpy())
        else:
            assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("x.detach().register_hook(print)", "does not require grad"),
        ("x.detach().retain_grad()", "does not require grad"),
        ("x.register_hook(lambda g: g[:1]); x.sum().backward()", "hook has changed"),
        ("x.data = x.data.long()", "requires grad"),
        ("(x * 1).data = x.data[:1]", "requires grad"),
        ("x.unsqueeze_(0)", "leaf"),
        ("x[0].detach_()", "view"),
    ],
)
def test_errors(script, message):
    with pytest.raises(RuntimeError, match=message):
        exec(script, {"x": parameter()})


@pytest.mark.parametrize("passed", [False, True])
def test_a_replay_follows_the_hooks_of_a_parameter(passed):
    w, settings = parameter(), {"scale": 2}

    def gradient(v):
        return fastad.autograd.grad(v.square().sum(), v)[0]

    compiled = fastad.compile(gradient if passed else lambda: gradient(w), strict=True)

    def check(scale, recordings):
        for _ in range(2):
            assert_close(compiled(*[w] * passed), 2 * scale * vector())
        assert compiled.recordings == recordings

    check(1, 1)
    handle = w.register_hook(lambda g: g * settings["scale"])
    check(2, 2)
    settings["scale"] = 3
    check(3, 3)
    handle.remove()
    check(1, 3)


def test_hooks_inside_a_compiled_node():
    def clipped(x):
        y = x * x
        y.register_hook(lambda g: g.clamp(max=2))
        return y.exp().sum()

    def scaled_by_own_value(x):
        y = x * x
        y.register_hook(lambda g: g * y.detach())
        return y.sum()

    for function, recordings in (clipped, 1), (scaled_by_own_value, 3):
        compiled = fastad.compile(function)
        for seed in range(3):
            x = parameter(seed)
            assert_close(*(fastad.autograd.grad(each(x), x) for each in (compiled, function)))
        assert compiled.recordings == recordings


def test_hooks_on_the_result_of_a_replay_and_hooks_that_log():
    compiled, log, w = fastad.compile(lambda x: x * x), [], parameter()
    for _ in range(3):
        y = compiled(w)
        y.retain_grad()
        y.register_hook(lambda g: g * 2)
        assert_close(fastad.autograd.grad(y.sum(), w), 4 * vector())
    w.register_hook(log.append)
    step = fastad.compile(lambda: w.sum().backward())
    step(), step(), step()
    assert (len(log), compiled.recordings) == (3, 1)


def test_a_replay_reads_the_data_that_was_assigned():
    w = parameter()
    compiled = fastad.compile(lambda x: (x * w.detach()).sum(), strict=True)
    for seed in range(4):
        w.data = tensor(seed, 6)[::2]
        assert_close(compiled(tensor()), (vector() * vector(seed, 6)[::2]).sum())
    assert compiled.recordings == 1
    w.data = fastad.full((1,), 2.0)
    assert_close(compiled(tensor()), 2 * vector().sum())


def test_a_captured_view_keeps_the_old_data_and_a_captured_shape_does_not():
    w, unused = tensor(), tensor()
    view = w[1:]
    compiled = fastad.compile(lambda: w.sum() + 10 * view.sum() + fastad.ones_like(unused).sum())
    compiled()
    w.data, unused.data = tensor(1), tensor(1)
    assert_close(compiled(), vector(1).sum() + 10 * vector()[1:].sum() + 3)
    unused.data = tensor(1, 5)
    assert_close(compiled(), vector(1).sum() + 10 * vector()[1:].sum() + 5)


@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize(
    ("update", "recordings"),
    [
        ("w.data = w.data - 0.1 * w.grad", 1),
        ("w.data -= 0.1 * w.grad", 1),
        ("w.data = w.data * 0.5; w.data[0] += w.grad[1]", 1),
        ("old = w.data; w.data = w.grad * 2; x.add_(w.data); w.data = old", 1),
        ("w.data = x", 4),
    ],
)
def test_a_step_that_assigns_data(update, recordings, passed):
    def trajectory(library, wrap):
        names = {"w": library.tensor(vector(), requires_grad=True), "library": library}
        body = f"w.grad = None; (w * x).square().sum().backward(); {update}"
        exec(f"def step(x{', w' * passed}): {body}", names)
        step, w, seen = wrap(names["step"]), names["w"], []
        for seed in range(4):
            seen += [w.data, x := library.tensor(vector(seed))]
            step(x, *[w] * passed)
            x += 1
        return step, [*seen, w.data]

    step, ours = trajectory(fastad, fastad.compile)
    assert_close(ours, trajectory(torch, lambda function: function)[1])
    assert step.recordings == recordings


def test_a_replayed_write_through_data_spoils_nothing():
    w = parameter()
    shift = fastad.compile(lambda: w.data.add_(1) * 0)
    for count in range(1, 4):
        y = (w * w).sum()
        shift()
        assert_close(fastad.autograd.grad(y, w), 2 * (vector() + count))
    assert shift.recordings == 1
    np.testing.assert_allclose(w.data, vector() + 3)
