"""Memory is shared with NumPy, torch and JAX through DLPack."""

import ctypes
import gc

import numpy as np
import pytest
import torch

import fastad
from fastad.utils import dlpack

LAYOUTS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:, ::2],
    lambda x: x[1, 2, ...],
    lambda x: x[:0],
]


@pytest.mark.parametrize("view", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float64"])
@pytest.mark.parametrize(
    "route",
    [
        lambda x: np.from_dlpack(fastad.from_numpy(x)),
        lambda x: torch.from_dlpack(fastad.from_numpy(x)),
        lambda x: torch.from_dlpack(dlpack.to_dlpack(fastad.from_numpy(x))),
        fastad.from_dlpack,
        lambda x: fastad.from_dlpack(torch.from_numpy(x)),
        lambda x: dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(torch.from_numpy(x))),
    ],
)
def test_memory_is_shared(route, dtype, view):
    source = view(np.arange(12).reshape(3, 4).astype(dtype))
    shared = route(source)
    np.testing.assert_array_equal(np.asarray(shared), source, strict=True)
    shared[...] = 0
    assert not source.any()


def test_jax_shares_memory_and_is_never_written_to():
    jax = pytest.importorskip("jax")
    array = jax.numpy.arange(64.0)
    tensor = fastad.from_dlpack(array)
    assert tensor.numpy().ctypes.data == array.unsafe_buffer_pointer()
    with pytest.raises(RuntimeError, match="read-only"):
        tensor.add_(1)
    for each in (tensor, tensor + 0):
        np.testing.assert_array_equal(jax.numpy.from_dlpack(each), array)


def test_the_memory_outlives_its_first_owner():
    tensor = fastad.from_dlpack(torch.utils.dlpack.to_dlpack(torch.arange(100_000)))
    gc.collect()
    torch.zeros(100_000, dtype=torch.int64)
    assert tensor.tolist() == list(range(100_000))


def test_what_a_consumer_cannot_take_goes_as_a_copy():
    for array in (np.arange(3.0)[::-1], np.broadcast_to(np.arange(3.0), (2, 3))):
        tensor = fastad.from_numpy(array)
        assert torch.from_dlpack(dlpack.to_dlpack(tensor)).tolist() == array.tolist()
        with pytest.raises(BufferError, match="copy"):
            tensor.__dlpack__(copy=False)
    assert not np.from_dlpack(tensor).flags.writeable
    fastad.from_dlpack(source := torch.ones(1), copy=True).zero_()
    assert source.item() == 1


def test_errors():
    leaf = fastad.ones(2, requires_grad=True)
    for consume in (np.from_dlpack, torch.from_dlpack, fastad.from_dlpack):
        with pytest.raises(BufferError, match="detach"):
            consume(leaf)
    with pytest.raises(TypeError, match="list"):
        fastad.from_dlpack([1.0])
    with pytest.raises(TypeError, match="uint32"):
        fastad.from_dlpack(torch.ones(1, dtype=torch.uint32))
    with pytest.raises((BufferError, RuntimeError), match="dtype"):
        fastad.from_dlpack(torch.ones(1, dtype=torch.bfloat16))
    fastad.from_dlpack(capsule := dlpack.to_dlpack(leaf))
    with pytest.raises(ValueError, match="only once"):
        fastad.from_dlpack(capsule)


def test_a_recording_is_never_stale():
    theirs, array = torch.ones(2), np.ones(2)
    imports = fastad.compile(lambda x: x * fastad.from_dlpack(theirs * 2))
    exports = fastad.compile(lambda x: x * torch.from_dlpack(x).sum().item())
    live = fastad.compile(lambda x: fastad.from_dlpack(x) * fastad.from_dlpack(array))
    for value in (1.0, 2.0, 3.0):
        theirs[:] = array[:] = value
        x = np.full(2, value)
        assert imports(x)[0] == exports(x)[0] == 2 * live(x)[0] == 2 * value**2
    assert live.recordings == 1


def says_it_is_a_copy(tensor, **options):
    capsule = tensor.__dlpack__(max_version=(1, 0), **options)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    flags, is_copied = ctypes.c_uint64.from_address(address + 24).value, 2
    return bool(flags & is_copied)


def test_a_copy_says_that_it_is_one():
    assert not says_it_is_a_copy(fastad.ones(3))
    assert says_it_is_a_copy(fastad.ones(3), copy=True)
    assert says_it_is_a_copy(fastad.from_numpy(np.arange(3.0)[::-1]))
    assert says_it_is_a_copy(fastad.ones(3).cuda(), dl_device=(1, 0))


class Producer:
    """Another library's array, over a tensor."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_nothing_is_copied_against_orders():
    backwards = Producer(fastad.from_numpy(np.arange(3.0)[::-1]))
    assert fastad.from_dlpack(backwards).tolist() == [2, 1, 0]
    for source in backwards, np.ones(3, np.dtype(float).newbyteorder()):
        with pytest.raises(BufferError, match="can only"):
            fastad.from_dlpack(source, copy=False)


def test_a_producer_that_knows_no_copy_keyword_is_shared():
    old = Producer(tensor := fastad.zeros(2))
    old.__dlpack__ = lambda stream=None: tensor.__dlpack__()
    shared = fastad.from_dlpack(old, copy=False)
    tensor += 1
    assert shared.tolist() == [1, 1]


@pytest.mark.parametrize("consume", [np.from_dlpack, fastad.from_dlpack])
def test_cuda_memory_reaches_the_cpu_when_asked_to(consume):
    producer = Producer(fastad.arange(3.0).cuda())
    assert consume(producer, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="device='cpu'"):
        consume(producer)
    with pytest.raises(BufferError, match="as a copy"):
        consume(producer, device="cpu", copy=False)
