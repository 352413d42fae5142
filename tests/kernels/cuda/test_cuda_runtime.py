"""Arrays, memory and replay on the GPU, below the tensors. The answers are NumPy's."""

import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from fake_driver import FakeApi
from numpy.testing import assert_allclose, assert_array_equal

from fastad.graph.primitives import basic as p
from fastad.graph.primitives import convolution, scans, solving
from fastad.graph.primitives.primitive import CALLBACK
from fastad.graph.tape import FlatTape
from fastad.kernels.cuda import copying, driver, eager, gpu, memory
from fastad.kernels.cuda.array import DeviceArray
from fastad.kernels.cuda.executable import GpuExecutable
from fastad.kernels.cuda.language.compiler import is_simulated
from fastad.kernels.cuda.memory import OutOfMemoryError
from fastad.kernels.executable import Status

on_gpu = DeviceArray.from_host
F32 = np.dtype(np.float32)
VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[::-2, 1:],
    "broadcast": lambda a: np.broadcast_to(a[1], (2, 4)),
    "diagonal": np.diagonal,
    "element": lambda a: a[1, 2, ...],
    "empty": lambda a: a[3:],
}
every_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(F32)


@pytest.fixture
def api(monkeypatch):
    """The real `Driver`, over a fake of what it calls."""
    if not is_simulated():
        pytest.skip("the fake runs its kernels in the simulator")
    fake = FakeApi()
    monkeypatch.setattr(driver, "compile_cubin", lambda launch, capability: launch)
    monkeypatch.setattr(gpu._Connection, "driver", driver.Driver(fake))
    for shared in (memory.pool, memory.staging):
        for name, value in vars(type(shared)()).items():
            monkeypatch.setattr(shared, name, value)
    caches = eager._replayer, copying._kernel
    for cache in caches:
        cache.cache_clear()
    yield fake
    for cache in caches:
        cache.cache_clear()
    assert not fake.contexts


@pytest.fixture(params=["directly", "late"])
def either_driver(request):
    if request.param == "late":
        request.getfixturevalue("api")


# Arrays


@every_view
def test_a_view_has_numpys_layout_and_elements(view, either_driver):
    host = normal(3, 4)
    base = on_gpu(host)
    found, expected = base.viewed(view), view(host)
    assert (found.shape, found.strides) == (expected.shape, expected.strides)
    assert found.flags.writeable == expected.flags.writeable
    assert np.may_share_memory(found.layout, base.layout) == bool(expected.size)
    assert found.tobytes() == on_gpu(expected).tobytes() == expected.tobytes()
    assert_array_equal(pickle.loads(pickle.dumps(found)).to_host(), expected, strict=True)


@pytest.mark.parametrize(
    "function", [lambda a: a.T.reshape(-1), lambda a: a[[0]], lambda a: a[0, 0], np.array]
)
def test_a_function_that_copies_makes_no_view(function):
    with pytest.raises(ValueError, match="copy"):
        on_gpu(normal(3, 4)).viewed(function)


@pytest.mark.parametrize("read", [np.asarray, np.exp, bool, lambda a: np.ones(2) + a, np.sum])
def test_numpy_cannot_read_the_gpus_memory(read):
    with pytest.raises(TypeError):
        read(on_gpu(normal(2)))


def test_an_upload_may_be_changed_at_once_however_long(either_driver, monkeypatch):
    monkeypatch.setattr(memory, "STAGE_BYTES", 2048)
    on_gpu(np.zeros(1, F32))
    host, copies = np.zeros(1300, F32), []
    for number in range(12):
        host[:] = number
        copies.append(on_gpu(host[: 1300 if number % 3 else 5]))
    assert [set(each.to_host()) for each in copies] == [{number} for number in range(12)]


def test_bytes_are_put_in_the_gpus_order():
    assert_array_equal(on_gpu(np.arange(3, dtype=">i4")).to_host(), [0, 1, 2])


@every_view
def test_the_interface_shares_memory_and_keeps_its_owner(view):
    host = normal(3, 4)
    owner = on_gpu(host).viewed(view)
    shared, alive = DeviceArray.from_interface(owner), weakref.ref(owner)
    del owner
    assert_array_equal(shared.to_host(), view(host), strict=True)
    if shared.size:
        assert (shared.address, shared.form) == (alive().address, alive().form)


def described(array, **changes):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes)


def test_the_interface_waits_for_the_producers_stream(api):
    DeviceArray.from_interface(described(on_gpu(normal(4)), stream=77))
    assert api.followed == 77 and not api.calls["cuStreamSynchronize"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stream": 0}, "stream 0"),
        ({"mask": 1}, "masked"),
        ({"typestr": "|V8"}, "not supported"),
        ({"strides": (6,)}, "aligned"),
        ({"data": (4096, False)}, "not on GPU 0"),
    ],
)
def test_an_interface_that_cannot_be_used_says_why(changes, message, either_driver):
    array = on_gpu(normal(4))
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        DeviceArray.from_interface(described(array, **changes))


# Memory


def test_the_pool_reuses_a_block_once_no_view_is_left(api):
    array = DeviceArray.empty((1000,), F32)
    address, view = array.address, array.viewed(lambda a: a[1:])
    del array
    other = DeviceArray.empty((1000,), F32)
    del view
    assert DeviceArray.empty((990,), F32).address == address != other.address
    assert api.calls["cuMemAlloc"] == 2


def test_idle_blocks_are_bounded_and_give_way_before_memory_runs_out(api):
    api.memory.total_bytes = gpu.gpu().total_bytes = 1 << 20
    held = [DeviceArray.empty((1 << 16,), np.uint8) for _ in range(15)]
    with pytest.raises(OutOfMemoryError, match=r"0\.50 MiB.*smaller batch") as caught:
        DeviceArray.empty((1 << 19,), np.uint8)
    assert isinstance(caught.value, RuntimeError) and isinstance(caught.value, MemoryError)
    held.clear()
    DeviceArray.empty((), F32)
    assert 0 < memory.pool.idle_bytes <= 1 << 19
    assert DeviceArray.empty((1 << 20,), np.uint8).size == 1 << 20


def test_an_array_larger_than_any_gpu_is_out_of_memory():
    with pytest.raises(OutOfMemoryError):
        DeviceArray.empty((1 << 40, 1 << 30), F32)


# Finding the GPU

_TRY = """
import os, sys, fastad
assert not {"numba", "llvmlite"} & set(sys.modules)
%s
try:
    fastad.zeros(1, device="cuda")
except RuntimeError as error:
    print(fastad.cuda.is_available(), error)
"""


@pytest.mark.parametrize(
    ("setup", "cure"),
    [
        ("sys.modules['numba_cuda'] = None", "fastad[cuda]"),
        ("os.environ.update(NUMBA_ENABLE_CUDASIM='0', CUDA_VISIBLE_DEVICES='')", "nvidia-smi"),
    ],
)
def test_without_a_gpu_the_error_names_the_cure(setup, cure):
    output = subprocess.check_output([sys.executable, "-c", _TRY % setup], text=True)
    assert output.startswith("False zeros: ") and cure in output


@pytest.mark.parametrize(
    ("traits", "message"),
    [({"version": 12080}, "CUDA 12; update"), ({"capability": (7, 0)}, r"7\.0, below 7\.5")],
)
def test_an_old_driver_or_gpu_is_refused(traits, message):
    with pytest.raises(RuntimeError, match=message):
        driver.Driver(FakeApi(**traits))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    array = on_gpu(normal(2))
    if not (child := os.fork()):
        try:
            array.to_host()
        except RuntimeError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


# One primitive at a time


def scrambled(array):
    """On the GPU, with its axes in the opposite order, backwards, and with gaps."""
    spaced = np.stack([np.flip(array).T] * 2, -1)
    return on_gpu(spaced).viewed(lambda a: a[*[slice(None, None, -1)] * array.ndim, 1, ...].T)


_INDEX, _SLIDING = np.array([2, 0]), (convolution.Sliding(5, 2, 2, 1),)
ROWS = [
    (p.add, normal(3, 1), normal(2), None),
    (p.sub, 2.5, normal(), None),
    (p.lt, np.arange(3), np.int64(1), None),
    (p.where, normal(3) > 0, 0, normal(3), None),
    (p.power, np.array([-np.inf, 2], F32), 0.5, None),
    (p.cast, normal(3) * 9, np.dtype(np.int16)),
    (p.total, normal(2, 3, 2), (0, 2)),
    (p.total, normal(2, 0), (1,)),
    (p.amax, normal(2, 3), (1,)),
    (p.assemble, normal(2), normal(), ((4,), ((range(2),), (3,)), True)),
    (p.update, normal(2, 3), normal(2), (range(2), 1)),
    (p.take, normal(2, 3), _INDEX, 1),
    (p.put_add, normal(3), _INDEX, normal(2), 0),
    (p.nonzero, np.array([False, True, True]), 2),
    (p.matmul, normal(2, 2, 3), normal(2, 3, 2), None),
    (scans.recurrence, normal(2), normal(3), scans.Walk(-1)),
    (scans.argsort, normal(2, 3), True),
    (solving.lu, normal(2, 2), None),
    (convolution.convolve, normal(1, 5, 2), normal(4, 3), _SLIDING),
    (convolution.spread, normal(1, 2, 3), normal(3, 4), _SLIDING),
    (convolution.correlate, normal(1, 5, 2), normal(1, 2, 3), _SLIDING),
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0].name)
@pytest.mark.parametrize("place", [on_gpu, scrambled])
def test_a_primitive_gives_what_numpy_does(row, place):
    primitive, *operands, param = row
    moved = [place(each) if isinstance(each, np.ndarray) else each for each in operands]
    with np.errstate(invalid="ignore"):
        expected = np.asarray(primitive.compute(*operands, *([] if param is None else [param])))
    found = eager.compute(primitive, moved, param).to_host()
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


@every_view
def test_operands_are_read_where_they_lie(view, either_driver):
    host = normal(3, 4)
    operand, expected = on_gpu(host).viewed(view), view(host)
    assert_array_equal(eager.compute(p.mul, (operand, expected), None).to_host(), expected**2)
    clone = eager.compute(p.clone, (operand,), "K")
    assert not np.may_share_memory(clone.layout, operand.layout)
    assert_array_equal(clone.to_host(), expected)
    assert clone.strides == expected.copy("K").strides or not clone.size


def test_numbers_share_a_program_and_nothing_waits(api):
    x = on_gpu(np.ones(3, F32))
    results = [eager.compute(p.mul, (x, number), None) for number in (2.0, -0.0, 1e300)]
    assert eager._replayer.cache_info().misses == 1 and not api.calls["cuStreamSynchronize"]
    for result, expected in zip(results, (2.0, -0.0, np.inf), strict=True):
        assert result.tobytes() == np.full(3, expected, F32).tobytes()


def test_a_cached_program_keeps_no_large_memory(api):
    eager.compute(p.take, (np.zeros(9000, F32), _INDEX), 0)
    memory.pool.trim(0)
    assert memory.pool.used_bytes < 9000


def test_shapes_that_do_not_broadcast_raise():
    with pytest.raises(ValueError, match="broadcast"):
        eager.compute(p.add, (on_gpu(normal(2)), on_gpu(normal(3))), None)


@pytest.mark.parametrize(
    ("target", "value"),
    [
        (lambda a: a[1:], lambda a: a[:-1]),
        (lambda a: a.T, lambda a: a),
        (lambda a: a[::-1, ::2], lambda a: a[0, 1:]),
    ],
)
def test_a_store_is_right_when_it_overlaps_its_value(target, value):
    host = normal(3, 3)
    array = on_gpu(host)
    eager.store(array.viewed(target), array.viewed(value))
    target(host)[...] = value(host).copy()
    assert_array_equal(array.to_host(), host)


# Replay


class Rows:
    """Writes a tape, computing on the arrays that it was given as it goes."""

    def __init__(self, *inputs):
        self.tape, self.values = FlatTape(), list(inputs)
        for each in inputs:
            self.tape.add_input(each.shape, each.dtype)

    def __call__(self, primitive, *rows, param=None, value=None):
        if value is None:
            params = () if param is None else (param,)
            value = np.asarray(primitive.compute(*(self.values[row] for row in rows), *params))
        self.values.append(value)
        return self.tape.append(primitive, rows, param, value.shape, value.dtype)

    def constant(self, value):
        self.values.append(value)
        return self.tape.add_constant(value)

    def guard(self, row, expected=None):
        expected = self.constant(self.values[row] if expected is None else expected)
        self(p.guard, row, expected, value=np.array(True))


def descent(guarded=False, loss_on_host=False):
    """Of (w, x, rate, count): `w -= rate * x; count += rate`, and the sum of the old `w * x`."""
    rows = Rows(np.ones(5, F32), np.ones(5, F32), np.ones((), F32), np.ones((), F32))
    loss = rows(p.total, rows(p.mul, 0, 1), param=(0,))
    if guarded:
        rows.guard(rows(p.gt, 2, rows.constant(np.zeros((), F32))))
        rows.guard(rows(p.gt, loss, rows.constant(np.array(-100, F32))))
    rows.tape.writes = {0: rows(p.sub, 0, rows(p.mul, 2, 1)), 3: rows(p.add, 3, 2)}
    rows.tape.outputs = [loss]
    on_device = [True, True, False, not loss_on_host, not loss_on_host]
    return GpuExecutable(rows.tape, on_device)


def to_host(array):
    return array.to_host() if isinstance(array, DeviceArray) else array


def descend(executable, steps, place=on_gpu, seed=0):
    """Nothing is read before the last step has been asked for."""
    expected, losses, rate = normal(5, seed=seed), [], np.zeros((), F32)
    w, count = on_gpu(expected), place(np.zeros((), F32))
    for step in range(steps):
        x, rate[()], loss = normal(5, seed=step + 9), step + 1, place(np.zeros((), F32))
        assert executable.run((w, on_gpu(x), rate, count, loss)) == 0
        losses.append((loss, expected @ x))
        expected = expected - rate * x
    assert_allclose(w.to_host(), expected, rtol=1e-5)
    assert to_host(count) == steps * (steps + 1) / 2
    assert_allclose([to_host(loss) for loss, _ in losses], [each for _, each in losses], rtol=1e-4)


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("on_host", [False, True])
def test_replays_follow_their_ports(guarded, on_host, either_driver):
    descend(descent(guarded, on_host), 3, np.array if on_host else on_gpu)


def arguments(rate=1, w=None, x=None):
    w, x = (on_gpu(np.ones(5, F32)) if each is None else each for each in (w, x))
    return w, x, np.array(rate, F32), on_gpu(np.zeros((), F32)), DeviceArray.empty((), F32)


@pytest.mark.parametrize(("guarded", "graphs", "waits"), [(False, 1, 0), (True, 2, 1)])
def test_a_replay_is_one_upload_and_graphs_with_one_wait_for_all_guards(
    api, guarded, graphs, waits
):
    executable, arrays = descent(guarded), arguments()
    assert executable.run(arrays) == executable.run(arrays) == 0
    api.calls.clear()
    assert executable.run(arrays) == 0
    calls = {name: count for name, count in api.calls.items() if not name.startswith("cuCtx")}
    assert calls.pop("cuGraphLaunch") + calls.pop("cuLaunchKernel", 0) == graphs
    assert calls.pop("cuStreamSynchronize", 0) == waits
    assert calls == {"cuMemcpyAsync": 1 + waits}


@pytest.mark.parametrize("call", ["cuGraphCreate", "cuGraphAddKernelNode", "cuGraphInstantiate"])
def test_where_a_graph_is_refused_the_launches_are_plain(api, call):
    api.failures[call] = "NOT_SUPPORTED"
    descend(descent(), 3)
    assert api.calls[call] == 1 and not api.calls["cuGraphLaunch"]
    assert api.live["graph"] == 0


def test_a_launch_that_fails_in_a_graph_and_alone_raises(api):
    executable = descent()
    executable.run(arguments())
    api.failures = dict.fromkeys(["cuGraphAddKernelNode", "cuLaunchKernel"], "INVALID_VALUE")
    with pytest.raises(RuntimeError, match=r"cuLaunchKernel.*INVALID_VALUE"):
        executable.run(arguments())
    assert api.live["graph"] == 0


def test_the_context_is_made_once_by_the_first_use_of_the_gpu(api):
    assert gpu.device_count() == 1 and not api.calls["cuDevicePrimaryCtxRetain"]
    descend(descent(), 2)
    assert api.calls["cuDevicePrimaryCtxRetain"] == 1


def test_a_dropped_tape_gives_back_its_graph_and_memory(api):
    gc.disable()  # no cycle may hold them
    try:
        descend(descent(), 2)
        assert api.live["instance"] == 1
        memory.pool.trim(0)
        assert memory.pool.used_bytes == 0
    finally:
        gc.enable()
    DeviceArray.empty((), F32)
    assert api.live["instance"] == 0


def test_a_failed_guard_is_named_and_nothing_is_written(either_driver):
    executable = descent(guarded=True)
    first, second = (position + 1 for position in executable.program.guard_dtypes)
    low = on_gpu(np.full(5, -50, F32))
    for arrays, status in [(arguments(-1, x=low), first), (arguments(x=low), second)]:
        assert executable.run(arrays) == status
        assert_array_equal(arrays[0].to_host(), 1)
        assert arrays[3].to_host() == 0
    descend(executable, 1)


def test_a_failed_guard_leaves_the_hosts_arrays_alone(either_driver):
    rows = Rows(np.array(1))
    rows.guard(rows(p.lt, 0, rows.constant(np.array(2))))
    rows.tape.writes = {0: rows(p.add, 0, 0)}
    executable, counter = GpuExecutable(rows.tape, [False]), np.array(1)
    assert [bool(executable.run((counter,))) for _ in range(2)] == [False, True]
    assert counter == 2


def test_arrays_that_do_not_fit_are_refused():
    executable, whole = descent(), on_gpu(np.ones(10, F32))
    assert executable.run(arguments()) == 0
    for wrong in on_gpu(np.ones(4, F32)), on_gpu(np.ones(5)), np.ones(5, F32):
        assert executable.run(arguments(x=wrong)) == Status.MISMATCH
    assert executable.run(arguments(rate=[1])) == Status.MISMATCH
    repeated = whole.viewed(lambda a: np.broadcast_to(a[:1], 5))
    assert executable.run(arguments(w=repeated)) == Status.BAD_LAYOUT
    for part in slice(4, 9), slice(None, None, 2):
        w, x = (whole.viewed(lambda a, index=index: a[index]) for index in (slice(5), part))
        assert executable.run(arguments(w=w, x=x)) == Status.OVERLAP
    assert_array_equal(whole.to_host(), 1)
    w, x, rate, *_ = arguments()
    assert descent(loss_on_host=True).run((w, x, rate, rate, np.empty((), F32))) == Status.OVERLAP


def test_strided_inputs_are_read_and_written(either_driver):
    w, x = normal(10), normal(5, seed=1)
    whole = on_gpu(w)
    arrays = arguments(2, whole.viewed(lambda a: a[::2]), on_gpu(x).viewed(lambda a: a[::-1]))
    assert descent().run(arrays) == 0
    w[::2] -= 2 * x[::-1]
    assert_allclose(whole.to_host(), w, rtol=1e-6)


def test_an_input_is_overwritten_only_once_every_reduction_has_read_it():
    rows = Rows(w := normal(3, 3))
    new = rows(p.add, rows(p.matmul, 0, 0), 0)
    rows.tape.outputs = [rows(p.total, rows(p.mul, 0, new), param=(axis,)) for axis in (0, 1)]
    rows.tape.writes = {0: rows(p.sub, 0, new)}
    arrays = on_gpu(w), DeviceArray.empty((3,), F32), DeviceArray.empty((3,), F32)
    assert GpuExecutable(rows.tape, [True] * 3).run(arrays) == 0
    for found, row in zip(arrays, [rows.tape.writes[0], *rows.tape.outputs], strict=True):
        assert_allclose(found.to_host(), rows.values[row], rtol=1e-5, atol=1e-6)


def test_the_host_steps_in_only_after_the_guards_before_it_hold(either_driver):
    seen = []

    def doubled(result, values):
        seen.append(values.tolist())
        result[...] = 2 * values

    rows = Rows(np.array([3, 1, 2], F32))
    rows.guard(rows(p.gt, 0, rows.constant(np.zeros((), F32))))
    twice = rows(CALLBACK, rows(p.neg, 0), param=doubled, value=np.zeros(3, F32))
    rows.tape.outputs = [rows(p.add, order := rows(scans.argsort, twice, param=False), order)]
    executable, result = GpuExecutable(rows.tape, [False, True]), DeviceArray.empty((3,), int)
    assert [task.name for task in executable.through_cpu] == ["host", "argsort"]
    assert executable.run((np.array([6, 0, 5, 0, 4], F32)[::-2], result)) == 0
    assert_array_equal(result.to_host(), [4, 2, 0])
    assert executable.run((np.array([1, -1, 1], F32), result)) > 0
    assert seen == [[-4, -5, -6]]


@pytest.mark.parametrize(("error", "is_rounding"), [(1e-6, True), (0.1, False)])
def test_calibration_forgives_only_rounding_and_changes_no_input(error, is_rounding):
    rows = Rows(host := normal(3))
    for primitive in p.exp, p.sin:
        row = rows(primitive, 0)
        rows.guard(row, rows.values[row] * F32.type(1 + error))
    rows.tape.writes = {0: row}
    executable, x = GpuExecutable(rows.tape, [True]), on_gpu(host)
    assert executable.run(executable.scratch_arrays([x])) > 0
    executable.calibrate([x])
    assert (executable.run(executable.scratch_arrays([x])) == 0) == is_rounding
    assert_array_equal(x.to_host(), host)


def test_threads_replay_one_tape_at_once(either_driver):
    executable = descent(guarded=True)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda seed: descend(executable, 3, seed=seed), range(3)))
