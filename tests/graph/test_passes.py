"""What the passes promise, checked on the programs that they make."""

import itertools
import math
import sys

import numpy as np
import pytest
import torch
from replay_checks import assert_close

import fastad
from fastad.graph.passes.pipeline import build_program
from fastad.graph.program import Opcode
from fastad.graph.tasks import Loop
from fastad.kernels.runtime import result_pool as pool

SPECIALS = [0.0, -0.0, 1.0, -1.0, 2.5, -3.0, math.inf, -math.inf, math.nan, 1e-40, 3e38]
NUMBERS = [0.0, -0.0, 1.0, -1.0, 2.0, 0.25, math.inf, math.nan]


def program_of(function, *arguments):
    compiled = fastad.compile(function, strict=True)
    compiled(*arguments)
    (recording,) = compiled._tapes
    return build_program(recording.tape)


def work(program):
    """The points that all of a program's loops visit, and one for each other instruction."""
    return sum(
        math.prod(program.tasks[task].shape)
        if opcode == Opcode.CALL and isinstance(program.tasks[task], Loop)
        else 1
        for opcode, task, _, _ in program.instructions.tolist()
    )


def tempting_rewrites(x, where):
    results = [x - x, x / x, x + x, x * x, -(-x), -x + x, (x + 1) - 1, x[None].sum(0)]  # noqa: B002
    results += [x[None] @ x[:, None], where(x == x, x, -x), x**1, x**2, x**-1, x**0]
    for number in NUMBERS:
        results += [x + number, x - number, number - x, x * number, x / number]
    return results


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1, len(SPECIALS)], ids=["scalars", "vectors"])
def test_no_rewrite_changes_a_nan_an_infinity_or_the_sign_of_a_zero(dtype, size):
    compiled = fastad.compile(lambda x: tempting_rewrites(x, fastad.where), strict=True)
    compiled(np.ones(size, dtype))
    for x in np.array(SPECIALS, dtype).reshape(-1, size):
        with np.errstate(all="ignore"):
            expected = tempting_rewrites(x, np.where)
        for position, (ours, theirs) in enumerate(zip(compiled(x), expected, strict=True)):
            assert repr(ours.tolist()) == repr(theirs.tolist()), (position, x)
    assert compiled.recordings == 1


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_adding_zero_again_clears_a_negative_zero_that_was_put_since(zero):
    def write(x, index):
        y = x + 0
        y[index] = zero
        return y, y + 0

    compiled, x, index = fastad.compile(write, strict=True), np.full(3, -0.0), np.array([0, 2])
    compiled(np.ones(3), index)
    assert np.signbit(compiled(x, index)).tolist() == np.signbit(write(x, index)).tolist()
    assert compiled.recordings == 1


def test_constants_that_differ_in_the_sign_of_zero_are_not_shared():
    compiled = fastad.compile(lambda x: (x * 0.0, x * -0.0, x * -fastad.zeros(3)), strict=True)
    compiled(np.ones(3))
    assert np.signbit(compiled(np.ones(3))).tolist() == [[False] * 3, [True] * 3, [True] * 3]


def test_a_number_is_rounded_anew_for_each_dtype_that_it_meets():
    def scaled(*tensors):
        return [each * number for number in (3, 3.0, 0.1) for each in tensors]

    arrays = [np.array([7], dtype) for dtype in ("float16", "float32", "float64", "int64")]
    compiled = fastad.compile(scaled, strict=True)
    compiled(*map(fastad.ones_like, map(fastad.tensor, arrays)))
    expected = scaled(*map(torch.tensor, arrays))
    for ours, theirs in zip(compiled(*map(fastad.tensor, arrays)), expected, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
    assert compiled.recordings == 1


def test_scalar_kernels_may_repeat_an_operand_and_mix_dtypes():
    def mixed(library, x, y):
        angle = library.atan2(x, x) + library.atan2(y, x) * library.atan2(x, y)
        return library.where(angle > y, angle, x).float().sin().double() + x.long() * y.long()

    compiled = fastad.compile(lambda x, y: mixed(fastad, x, y), strict=True)
    for point in (0.5, 2.0), (-3.0, 1.5), (4.0, -2.5):
        ours = compiled(*(fastad.tensor(np.array(each)) for each in point))
        theirs = mixed(torch, *(torch.tensor(np.array(each)) for each in point))
        assert ours.item() == pytest.approx(theirs.item(), abs=1e-6)
    assert compiled.recordings == 1


def test_an_elementwise_chain_and_its_gradient_are_one_kernel():
    def loss(x, y):
        return ((x * y + 1).tanh().exp() * x.sin() / (1 + y * y)).sum()

    x = np.ones(100_000)
    program = program_of(fastad.value_and_grad(loss, (0, 1)), x, x.copy())
    assert [task.shape for task in program.tasks] == [(100_000,), (64,)]  # then the blocks' sums
    assert program.arena_bytes == 64 * 8


def test_a_large_broadcast_is_never_stored():
    def loss(x, y):
        return (-((x[:, None] - y) ** 2)).exp().sum()

    program = program_of(fastad.value_and_grad(loss, (0, 1)), np.ones(1000), np.ones(900))
    blocks = program.tasks[0].blocks.count  # each has its own partial sums, in one more vector
    assert blocks == 8
    assert program.arena_bytes + len(program.constants) <= (4 + blocks) * 8 * 1000


def test_a_large_filled_tensor_is_never_stored():
    program = program_of(lambda x: (fastad.ones(1000, 1000) * 2 * x).sum(), np.ones(1000))
    assert program.arena_bytes + len(program.constants) <= 4 * 8 * 1000


def fill_a_buffer(x):
    y = fastad.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = y[i - 1] * 0.5 + x[i]
    return (y * y).sum()


def update_an_argument(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def fill_through_views(x):
    y = fastad.zeros_like(x)
    table = y.reshape(-1, 4).T
    for i, j in itertools.product(range(4), range(len(x) // 4)):
        table[i][j] = x[4 * j + i] ** 2
    return (y * y).sum()


def write_a_matrix_and_its_transpose(x):
    y = 2 * x.reshape(-1, 4)
    for i in range(1, len(y)):
        y.T[0, i] = y[i - 1, 1]
        y[i, 1] = y.T[0, i] * 2
    return y


@pytest.mark.parametrize(
    "function",
    [
        fill_a_buffer,
        fastad.grad(fill_a_buffer),
        update_an_argument,
        fill_through_views,
        write_a_matrix_and_its_transpose,
    ],
    ids=["buffer", "its gradient", "argument", "views", "transpose"],
)
def test_writes_to_single_elements_are_made_in_place(function):
    small, large = (program_of(function, np.ones(size)) for size in (100, 400))
    assert work(large) <= 4.5 * work(small)
    assert large.arena_bytes <= 8 * 8 * 400


def fill_by_computed_indices(x):
    y, first = x * 1, (x[:2] > 5).long()
    for i in range(len(x)):
        y[first + i] = x[i]
    return (y * y).sum()


def test_the_gradient_of_writes_at_computed_indices_is_made_in_place():
    gradient = fastad.grad(fill_by_computed_indices)
    small, large = (program_of(gradient, np.ones(size)) for size in (50, 200))
    assert work(large) <= 4.5 * work(small)


@pytest.mark.parametrize("seed", range(6))
def test_pieces_that_are_added_in_place_give_the_zeros_that_eager_does(seed):
    def pull(x, cotangent):
        y = x.clone()
        for to, source in steps:
            y[to] = y[source] * 2
        return fastad.autograd.grad(y, x, cotangent)[0]

    rng = np.random.default_rng(seed)
    steps, compiled = rng.integers(0, 12, (6, 2)).tolist(), fastad.compile(pull, strict=True)
    for _ in range(5):
        x = fastad.ones(64, requires_grad=True)
        cotangent = fastad.tensor(rng.choice(np.float32([0.0, -0.0, -0.0, 1.0]), 64))
        assert repr(compiled(x, cotangent).tolist()) == repr(pull(x, cotangent).tolist())
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    "outer", [np.s_[2:, 1::2], np.s_[3], np.s_[1::3, 4], np.s_[:, 5:]], ids=str
)
@pytest.mark.parametrize("inner", [np.s_[-1], np.s_[1::2], np.s_[..., 1:3]], ids=str)
def test_a_write_through_a_slice_of_a_slice_lands_where_numpy_puts_it(outer, inner):
    def write(x):
        x[outer][inner] *= -1

    compiled, expected = fastad.compile(write, strict=True), np.arange(90.0).reshape(10, 9)
    compiled(np.ones((10, 9)))
    compiled(found := expected.copy())
    write(expected)
    assert (compiled.recordings, found.tolist()) == (1, expected.tolist())


def test_float16_gradients_of_overlapping_reads_are_summed():
    def loss(x, index):
        return (x[1:] * x[:-1]).sum() + x[index].sum()

    compiled, index = fastad.compile(fastad.grad(loss), strict=True), np.array([0, 0, 3])
    compiled(np.ones(4, np.float16), index)
    assert compiled(np.float16([1, 2, 3, 4]), index).tolist() == [4, 4, 6, 4]
    assert compiled.recordings == 1


def test_arena_slots_are_reused():
    def layers(x, w):
        for _ in range(50):
            x = (x @ w).tanh()
        return x

    x = np.ones((32, 32))
    assert program_of(layers, x, x.copy()).arena_bytes <= 2.1 * x.nbytes


def test_slots_are_reused_by_values_of_other_sizes():
    def differences(x):
        while len(x) > 900:
            x = (x[1:] - x[:-1]).sin()
        return x

    x = np.ones(930)
    assert program_of(differences, x).arena_bytes <= 4 * x.nbytes


@pytest.mark.parametrize("shape", [(), (40,)], ids=str)
def test_a_long_chain_compiles_without_recursion_into_few_kernels(shape):
    def chain(x):
        for step in range(10_000):
            x = x * 0.9999 + step * 1e-6
        return x.sum()

    assert sys.getrecursionlimit() < 10_000
    compiled, x = fastad.compile(fastad.value_and_grad(chain), strict=True), np.ones(shape)
    compiled(np.zeros(shape))
    value, gradient = compiled(x)
    assert (compiled.recordings, value) == (1, pytest.approx(chain(x), rel=1e-14))
    np.testing.assert_allclose(gradient, 0.9999**10_000, rtol=1e-11)
    assert len(build_program(compiled._tapes[0].tape).tasks) <= 8


def test_a_sum_of_long_chains_of_views_compiles_without_recursion():
    def shuffle(x, y):
        for _ in range(sys.getrecursionlimit()):
            x, y = x.T.reshape(2, 3), y.T.reshape(2, 3)
        return x + y

    compiled, x = fastad.compile(shuffle, strict=True), np.arange(6.0).reshape(2, 3)
    compiled(x + 1, x + 2)
    assert compiled(x, 10 * x).tolist() == shuffle(x, 10 * x).tolist()
    assert compiled.recordings == 1


def likelihood(library, p, seen):
    """Each step needs the `tanh` before it, but nothing waits for the other calls."""
    level, total = p[0], 0
    for y in seen:
        level = library.tanh(p[1] * level + y)
        penalty = library.where(level > y, library.log(1 + level * level), level.abs() ** p[2])
        total = total + penalty + (level.float() > 0).to(level.dtype) * library.atan2(y, level)
    return total


@pytest.mark.parametrize("steps", [15, 16, 67])
def test_independent_scalars_are_batched_and_give_torchs_answer(steps):
    rng = np.random.default_rng(steps)
    step = fastad.compile(fastad.value_and_grad(lambda *a: likelihood(fastad, *a), (0, 1)))
    for _ in range(3):
        arrays = rng.uniform(0.5, 2, 3), rng.standard_normal(steps)
        variables = [torch.tensor(array, requires_grad=True) for array in arrays]
        loss = likelihood(torch, *variables)
        assert_close(step(*arrays), (loss, torch.autograd.grad(loss, variables)))
    (recording,) = step._tapes
    tasks = recording.executable.program.tasks
    shapes = {term.name: set() for task in tasks for term in task.terms}
    for task in tasks:
        for term in task.terms:
            shapes[term.name].add(task.shape)
    assert shapes["tanh"] == {()}
    assert shapes["atan2"] == {(steps,) if steps >= 16 else ()}


def test_a_sum_of_products_is_made_in_one_buffer_unless_a_term_is_needed_again():
    def sums(a, b, c):
        kept = c @ a
        return a @ b + b @ c + a @ c, kept + c @ b, kept

    matrices = np.random.default_rng(0).standard_normal((2, 3, 9, 9))
    compiled = fastad.compile(sums, strict=True)
    for arguments in matrices:
        assert_close(compiled(*arguments), sums(*arguments))
    program = compiled._tapes[0].executable.program
    tasks = [program.tasks[task] for _, task, _, _ in program.instructions.tolist()]
    assert sum(getattr(task, "accumulates", False) for task in tasks) == 2


@pytest.mark.parametrize(
    "hold",
    [lambda a: a, lambda a: a[3:][::2], lambda a: a.view(np.uint8), memoryview, fastad.from_numpy],
    ids=["array", "view", "bytes", "memoryview", "tensor"],
)
def test_the_pool_reuses_memory_only_once_nothing_refers_to_it(hold, monkeypatch):
    monkeypatch.setattr(pool, "_blocks", {})
    request = (pool.POOLED_BYTES,), np.dtype(np.float32)
    first = pool.pooled_empty(*request)
    address, holder = first.ctypes.data, hold(first)
    del first
    others = [pool.pooled_empty(*request) for _ in range(3)]
    assert len({address, *(other.ctypes.data for other in others)}) == 4
    del holder
    assert pool.pooled_empty(*request).ctypes.data == address


def test_large_results_that_are_kept_are_not_overwritten():
    double = fastad.compile(lambda x: 2 * x, strict=True)
    kept = [double(np.full(pool.POOLED_BYTES, float(i)))[::1000] for i in range(80)]
    assert all((result == 2 * i).all() for i, result in enumerate(kept))
    assert double.recordings == 1


@pytest.mark.parametrize("size", [4, 40])
def test_only_the_last_write_to_an_index_has_a_gradient(size):
    def overwritten(x):
        y = x[0] * np.zeros(size)
        y[np.array([1, 2, 1])] = x
        return y.sum()

    assert fastad.compile(fastad.grad(overwritten))(np.ones(3)).tolist() == [0, 1, 1]


def test_an_outer_product_is_stored_as_it_is_read():
    gradient = fastad.grad(lambda w, x: (x @ w.T).sin().sum())
    w, x = np.linspace(0, 1, 6000).reshape(100, 60), np.linspace(-1, 2, 60)[None]
    assert program_of(gradient, w, x).arena_bytes < w.nbytes / 4
    np.testing.assert_allclose(fastad.compile(gradient)(w, x), np.cos(w @ x.T) @ x, 1e-12)


@pytest.mark.parametrize(
    ("shape", "first", "second"),
    [((20_000,), np.s_[2:], np.s_[:-2]), ((150, 1, 130), np.s_[1:, :, 1:], np.s_[:-1, :, :-1])],
)
def test_overlapping_slices_get_their_gradient_in_one_pass(shape, first, second):
    gradient, x = fastad.grad(lambda x, w: ((x[first] - 2 * x[second]) * w).sum()), np.ones(shape)
    w = np.random.default_rng(0).normal(size=x[first].shape)
    np.testing.assert_array_equal(fastad.compile(gradient)(x, w), gradient(x, w))
    assert work(program_of(gradient, x, w)) <= 1.1 * x.size


def test_the_hessian_of_overlapping_slices_is_one_pass():
    hessian = fastad.func.hessian(lambda x: ((x[1:] - x[:-1] ** 2) ** 2).sum())
    x = np.random.default_rng(0).normal(size=200)
    compiled = fastad.compile(hessian, strict=True)
    compiled(x + 1)
    np.testing.assert_allclose(compiled(x), hessian(x), 1e-13)
    assert work(program_of(hessian, x)) <= 1.1 * x.size**2


@pytest.mark.parametrize("seed", range(12))
def test_sums_of_windows_within_sums_of_windows(seed):
    rng = np.random.default_rng(seed)
    shape = [(20_000,), (150, 130), (30, 1, 700), (28, 27, 26)][seed % 4]
    order, shift = rng.permutation(len(shape)).tolist(), int(rng.integers(1, 3))
    outer, inner = rng.choice([axis for axis, size in enumerate(shape) if size > 1], 2).tolist()

    def overlapping(x, axis, total):
        first, second = (x.narrow(axis, start, x.shape[axis] - shift) for start in (0, shift))
        return total(first) + 3 * total(second)

    def of_slice(y):
        return overlapping(y.permute(order), order.index(inner), lambda z: (z**3).sum())

    gradient = fastad.grad(lambda x: overlapping(x, outer, of_slice))
    compiled, x = fastad.compile(gradient, strict=True), rng.integers(-9, 9, shape) * 1.0
    compiled(fastad.tensor(x + 1))
    np.testing.assert_array_equal(compiled(fastad.tensor(x)), gradient(fastad.tensor(x)))


def test_narrow_rows_are_taken_from_many_tables_at_once():
    def taken(x, index):
        return (x.sin()[:, :, index] * 2).reshape(9, -1).T

    x, index = np.random.default_rng(0).normal(size=(3, 3, 5, 2)), np.array([4, 0, 0, 3, 1, 4])
    np.testing.assert_allclose(fastad.compile(taken)(x, index), taken(fastad.tensor(x), index))
