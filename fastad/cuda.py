"""The GPU, as in `torch.cuda`. Nothing of CUDA's is imported until one of these needs it."""

from typing import Any

from fastad.common.lazy import answer_other_names
from fastad.core.devices import checked_device
from fastad.kernels.cuda import gpu as _gpu
from fastad.kernels.cuda.memory import OutOfMemoryError, pool
from fastad.ops.generator import manual_seed as _seed
from fastad.ops.typed import tensor_type

__all__ = [
    "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "OutOfMemoryError", "ShortTensor", "current_device", "device_count",
    "empty_cache", "is_available", "manual_seed", "manual_seed_all", "synchronize",
]  # fmt: skip
answer_other_names(__name__)


def _on_gpu(name: str) -> Any:
    return tensor_type(name, is_cuda=True)


BoolTensor, ByteTensor, CharTensor = map(_on_gpu, ("BoolTensor", "ByteTensor", "CharTensor"))
ShortTensor, IntTensor, LongTensor = map(_on_gpu, ("ShortTensor", "IntTensor", "LongTensor"))
HalfTensor, FloatTensor, DoubleTensor = map(_on_gpu, ("HalfTensor", "FloatTensor", "DoubleTensor"))


def device_count() -> int:
    """One if fastad can use a GPU, and otherwise zero."""
    return _gpu.device_count()


def is_available() -> bool:
    """Whether fastad can use a GPU."""
    return device_count() > 0


def current_device() -> int:
    """The index of the GPU in use, which is always 0. Without one, this raises."""
    checked_device("current_device", "cuda")
    return 0


def synchronize(device: Any = None) -> None:
    """Wait for all the work that has been started on the GPU."""
    checked_device("synchronize", "cuda" if device is None else device)
    _gpu.synchronize()


def empty_cache() -> None:
    """Give the memory that no tensor is using back to the driver."""
    pool.trim(0)


def manual_seed(seed: int) -> None:
    """Seed the generator, or without a GPU do nothing. Unlike in torch, the CPU shares it."""
    if is_available():
        _seed(seed)


manual_seed_all = manual_seed
