"""Tensors on the GPU, or on Numba's simulator of one, give what they do on the CPU."""

import copy
import pickle
import re
import zlib
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import random_programs
from operations import FLOAT_ROWS, ROWS, assert_same, differentiable, function_of, inputs_of, leaves

import fastad
from fastad import nn

MAKES_TENSORS = (
    r"t\.(\w*[tT]ensor|zeros|ones|full|empty|eye|arange|\w+space|rand\w*|normal|\w+_indices)\("
)


def on(device, values):
    return [
        fastad.as_tensor(each).detach().to(device).requires_grad_(len(differentiable(each)) > 0)
        for each in values
    ]


def on_cpu(results):
    return [each.cpu() if fastad.is_tensor(each) else each for each in leaves(results)]


def with_gradients(row):
    def run(*inputs):
        results = leaves(function_of(row, fastad)(*inputs))
        if row not in FLOAT_ROWS or not (outputs := differentiable(results)):
            return results
        seeds = [each.detach() for each in outputs]
        found = fastad.autograd.grad(outputs, differentiable(inputs), seeds, allow_unused=True)
        return [each.detach() for each in (*outputs, *found) if each is not None]

    return run


@contextmanager
def default_device(name):
    fastad.set_default_device(name)
    try:
        yield
    finally:
        fastad.set_default_device(None)


@pytest.mark.parametrize("row", ROWS)
def test_a_row_of_the_table(row):
    """Each row in one dtype and one way, since the simulator is slow."""
    choice, function = zlib.crc32(row.encode()), with_gradients(row)
    dtype = ("float32", "float64")[choice % 2] if row in FLOAT_ROWS else "int32"
    inputs = inputs_of(row, fastad, dtype, requires_grad=True)
    expected = function(*on("cpu", inputs))
    function = fastad.compile(function, strict=True) if choice % 4 > 1 else function
    # An operation must find its device from its operands, unless the row makes those itself.
    with default_device("cuda") if re.search(MAKES_TENSORS, row) else nullcontext():
        found = function(*on("cuda", inputs))
    assert_same(on_cpu(found), expected, dtype)
    if not re.search("cpu|from_numpy", row):
        assert all(each.is_cuda for each in leaves(found) if fastad.is_tensor(each))


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program(seed, monkeypatch):
    monkeypatch.setattr(random_programs, "SIZES", [0, 1, 2, 2, 3, 3, 5])
    monkeypatch.setattr(random_programs, "LONG_SIZES", [7])
    program = random_programs.generate(seed)
    eager = program.differentiated(fastad, forward := program.forward(fastad))
    compiled = fastad.compile(eager if seed % 2 else forward, strict=True)
    replay, paths = compiled if seed % 2 else program.differentiated(fastad, compiled), set()
    for draw in 0, 1:
        expected, observed = eager(*(arguments := program.tensors(fastad, draw)))
        paths.add(tuple(each.item() for each in observed))
        with default_device("cuda"):
            found, _ = replay(*(moved := program.tensors(fastad, draw)))
        for ours, theirs in zip((*found, *moved), (*expected, *arguments), strict=True):
            theirs, tolerance = theirs.detach().numpy(), 1e-4 if program.is_coarse else 1e-11
            scale = max(1, np.abs(theirs.astype(float)).max(initial=0))
            np.testing.assert_allclose(ours.numpy(force=True), theirs, 0, tolerance * scale)
    assert compiled.recordings == len(paths)


def test_a_packed_lstm():
    def run(device):
        fastad.manual_seed(0)
        model = nn.LSTM(3, 2, bidirectional=True).to(device)
        sequences = [fastad.randn(length, 3).to(device) for length in (1, 3, 2)]
        packed, state = model(nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False))
        padded, lengths = nn.utils.rnn.pad_packed_sequence(packed)
        (padded.square().sum() + state[1].sum()).backward()
        assert (padded.device.type, lengths.device.type) == (device, "cpu")
        return padded, state, [each.grad for each in model.parameters()]

    assert_same(on_cpu(run("cuda")), run("cpu"), "float32")


def test_a_compiled_training_step_that_moves_to_the_gpu():
    def run(device):
        fastad.manual_seed(0)
        layers = nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Dropout(0.3), nn.Linear(5, 2)
        model, rng = nn.Sequential(*layers), np.random.default_rng(0)
        predict = fastad.compile(lambda x: model(x))
        predict(fastad.randn(4, 3)), model.to(device)
        optimizer = fastad.optim.Adam(model.parameters(), eps=1e-3)

        @fastad.compile(strict=True)
        def step(x, labels):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x.to(device)), labels.to(device))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return loss.detach()

        losses = []
        for count in range(1, 6):
            optimizer.param_groups[0]["lr"] = 0.1 / count
            losses.append(step(fastad.randn(4, 3), fastad.tensor(rng.integers(2, size=4))))
        with pytest.raises(IndexError, match="out of bounds"):
            step(fastad.randn(4, 3), fastad.tensor([0, 1, 2, 0]))
        assert (step.recordings, losses[-1].device.type) == (2, device)
        return losses, [*model.state_dict().values()], predict(fastad.randn(4, 3).to(device))

    assert_same(on_cpu(run("cuda")), run("cpu"), "float32")


class Doubled(fastad.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return fastad.from_numpy(x.detach().cpu().numpy() * 2).to(x.device)

    @staticmethod
    def backward(ctx, g):
        return g.cpu().numpy() * 2


TRANSFORMS = {
    "vmap": lambda x, s: fastad.vmap(fastad.grad(lambda a: (a * s).sin().prod()))(x),
    "jacobians": lambda x, s: fastad.func.hessian(lambda a: (a[0] * a[1] + s).exp().sum())(x),
    "identity": lambda x, s: fastad.func.jacfwd(lambda a: a)(x) * s,
    "host": lambda x, s: Doubled.apply(x.sin()) * s,
    "guard": lambda x, s: x.sort().values * s if x.sum() > 0 else x,
    "both devices": lambda x, s: ((x.cpu().exp() * s).to(x.device) * x)[[1, 0], np.array([0, 2])],
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_compiled_node_with_a_number_on_the_cpu(name):
    compiled = fastad.compile(TRANSFORMS[name], strict=True)

    def run(function, device, seed):
        x = fastad.tensor(np.random.default_rng(seed).random((2, 3)), device=device)
        x, s = x.requires_grad_(), fastad.tensor(np.float64(seed + 0.5), requires_grad=True)
        (y := function(x, s)).square().sum().backward()
        assert (y.device, s.grad.device) == (x.device, "cpu")
        return y, s.grad, x if x.grad is None else x.grad

    for seed, device in enumerate(("cuda", "cpu", "cuda")):
        assert_same(on_cpu(run(compiled, device, seed)), run(TRANSFORMS[name], "cpu", seed))
    assert compiled.recordings == 2
    assert ("CPU" in compiled.explain()) == (name == "guard") or name == "host"


def steps_until_a_guard_fails(f, x):
    return [f(x, x.new_ones(3)) for _ in range(4)]


def steps_on_overlapping_views(f, x):
    return f(x[0], x[1]), f(x[1], x[0]), f(x[0], x[0]), f(x[:, 0], x[:, 1]), f(x[:, 1], x[:, 1])


@pytest.mark.parametrize("steps", [steps_until_a_guard_fails, steps_on_overlapping_views])
def test_a_replay_writes_exactly_once_on_each_device(steps):
    def run(wrap, device):
        count, x = fastad.zeros(()), fastad.arange(6.0, device=device).reshape(2, 3)

        def function(a, b):
            count.add_(1)
            total = a.add_(b).sub_(b / 2).sum()
            return total * count if total > 22 else -total

        return steps(wrap(function), x), x, count

    assert_same(on_cpu(run(fastad.compile, "cuda")), run(lambda f: f, "cpu"), "float32")


def test_tensors_move_copy_and_share_memory():
    x = fastad.arange(6.0, device="cuda").reshape(2, 3)
    assert (x.cuda() is x, x.is_cuda, x.device, fastad.cuda.device_count()) == (
        True,
        True,
        "cuda:0",
        1,
    )
    assert repr(x[0]) == "tensor([0., 1., 2.], device='cuda:0')"
    for twin in pickle.loads(pickle.dumps(x.T)), copy.deepcopy(x.T), x.T.cpu().to(x):
        fastad.testing.assert_close(twin, x.T)

    class Foreign:
        __cuda_array_interface__ = x[:, 1:].__cuda_array_interface__

    fastad.as_tensor(Foreign()).mul_(-1)
    x[0, 0], x.T.diagonal(-1)[1] = 7, fastad.tensor(9)
    fastad.cuda.synchronize(), fastad.cuda.empty_cache()
    assert x.tolist() == [[7, -1, -2], [3, -4, 9]]
    assert not hasattr(x.cpu(), "__cuda_array_interface__")


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x + t.ones(3)", RuntimeError, r"same device.*\.cuda\(\)"),
        ("t.arange(3.0) @ x", RuntimeError, "same device"),
        ("t.cat([x, t.rand(3)])", RuntimeError, "same device"),
        ("x * np.ones(3)", RuntimeError, "same device"),
        ("t.compile(t.add)(x, t.eye(3))", RuntimeError, "same device"),
        ("x.numpy()", TypeError, r"\.cpu\(\)"),
        ("np.asarray(x)", TypeError, r"\.cpu\(\)"),
        ("x.to('cuda:1')", RuntimeError, "CUDA_VISIBLE_DEVICES"),
        ("x.to('mps')", RuntimeError, "not supported"),
        ("x + x[:2]", RuntimeError, "do not broadcast"),
        ("t.zeros(10**15, device='cuda')", fastad.cuda.OutOfMemoryError, "memory"),
    ],
)
def test_errors_name_the_cause(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"t": fastad, "np": np, "x": fastad.ones(3, device="cuda")})


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_an_optimiser_resumes_on_another_device(devices):
    def stepped(weight, state=None):
        optimizer = fastad.optim.Adam([weight := weight.detach().requires_grad_()], lr=0.1)
        optimizer.load_state_dict(state or optimizer.state_dict())
        weight.square().sum().backward()
        optimizer.step()
        return weight, optimizer.state_dict()

    weight, state = stepped(fastad.arange(3.0, device=devices[0]))
    expected, _ = stepped(*stepped(fastad.arange(3.0)))
    assert_same(stepped(weight.to(devices[1]), state)[0].cpu(), expected)


def test_a_recorded_tape_writes_to_one_of_its_arguments():
    x, y = fastad.ones(2, device="cuda"), fastad.ones(2, device="cuda")
    tape = fastad.record(lambda a, b: a.add_(b).sum(), x, y)
    assert (tape.forward(x, y).item(), x.tolist()) == (6, [3, 3])


def test_seeding_the_gpu_seeds_the_one_generator():
    draws = [
        (fastad.cuda.manual_seed_all(3), fastad.rand(2, device=each)) for each in ("cuda", "cpu")
    ]
    assert draws[0][1].tolist() == draws[1][1].tolist()


def test_a_tape_on_the_gpu_is_explained_and_checked_but_not_profiled():
    def function(a):
        return fastad.linalg.inv((a @ a).relu()).log()

    f, a = fastad.compile(function), (fastad.eye(2) + 1).cuda()
    f(a)
    assert "fused with relu" in f.explain()
    assert "through the CPU" in f.explain()
    with pytest.raises(RuntimeError, match="made by `log`"), fastad.autograd.detect_anomaly():
        f(a)
    for method in f.profile, f.native:
        with pytest.raises(fastad.ReplayError, match="GPU"):
            method(a)


def test_scipys_functions_take_scalars_beside_gpu_tensors():
    from fastad.scipy import special, stats

    def slope(x):
        normal = stats.multivariate_normal.logpdf(x, cov=2.0).sum()
        total = (stats.t.logcdf(x, 3) + special.k1e(x) + special.j0(x)).sum() + normal
        return fastad.autograd.grad(total, x)[0].cpu()

    x = fastad.tensor(np.array([0.3, 9.0]), requires_grad=True)
    np.testing.assert_allclose(*(slope(*on(device, [x])) for device in ("cuda", "cpu")), 1e-11)


def test_bessel_and_incomplete_functions_are_scipys():
    from scipy import special

    def values(x):
        bessel = [getattr(special, name)(x) for name in ("j1", "i0", "i1e", "k0")]
        return np.stack([*bessel, special.gammaincc(2.5, x), special.betainc(x, 3.0, 0.25)])

    x = np.array([0.3, 9.0])
    found = fastad.compile(values, strict=True)(fastad.tensor(x).cuda())
    np.testing.assert_allclose(found.cpu(), values(x), 1e-12)


def test_loops_and_branches_are_unrolled():
    def loss(x):
        last, ys = fastad.scan(lambda h, row: ((h * row).sin(), h), x[0], x)
        (last,) = fastad.while_loop(lambda h: h.sum() < 4, lambda h: (h * 2,), (last,))
        return fastad.cond(last[0] > last[1], fastad.exp, fastad.cos, (ys,)).sum() + last.sum()

    compiled = fastad.compile(fastad.grad(loss))
    for seed in range(2):
        x = fastad.tensor(np.random.default_rng(seed).uniform(0.5, 1.5, (3, 2)))
        np.testing.assert_allclose(compiled(x.cuda()).cpu(), fastad.grad(loss)(x), 1e-12)
    assert "unrolled, since it runs on the GPU" in compiled.explain()


@pytest.mark.parametrize("compiles", [False, True])
def test_selections_of_long_rows_and_values_of_a_batch(compiles):
    def loss(x):
        tops, middles = x.topk(3).values, x.median(1).values
        values = fastad.linalg.svdvals(x[:, :36].reshape(8, 3, 3))
        return (tops**2).sum() + middles.sum() + values.log().sum()

    x, both = fastad.tensor(np.random.default_rng(0).random((2, 60))), fastad.value_and_grad(loss)
    found = (fastad.compile(both, strict=True) if compiles else both)(x.cuda())
    assert_same(on_cpu(found), both(x), "float64")
