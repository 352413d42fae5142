"""Sharing memory with other libraries through DLPack. NumPy makes and opens the capsules."""

import contextlib
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastad.common.devices import device as to_device
from fastad.core.mode import mode
from fastad.core.read import read
from fastad.core.tensor import Tensor, method, to_tensor

_CPU, _CUDA, _PINNED = 1, 2, 3  # DLPack's kinds of device


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    """DLPack's number for the kind of device that holds the tensor, and that device's index."""
    return (_CPU if self.device.type == "cpu" else _CUDA), self.device.index or 0


@method
def __dlpack__(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule over the tensor's memory, for another library's `from_dlpack`.

    Unlike in torch, a CUDA tensor goes only as a copy, to a consumer that asks for the CPU.
    """
    _check_exportable(self)
    is_moved = _is_moved(self, to_cpu=dl_device == (_CPU, 0))
    array: Any = read(self, exported=True)
    # Torch cannot take negative strides, and a capsule without a version cannot say "read-only".
    is_versioned = max_version is not None and max_version[0] >= 1
    if is_moved or min(array.strides, default=0) < 0 or not (array.flags.writeable or is_versioned):
        if copy is False:
            raise BufferError("dlpack: a reversed, read-only or CUDA tensor can only go as a copy")
        copy = True  # NumPy makes it, and says so in the capsule
    return array.__dlpack__(
        stream=None if stream == -1 else stream,  # -1 asks for no synchronisation
        max_version=max_version,
        dl_device=dl_device,
        copy=copy,
    )


def _check_exportable(tensor: Tensor) -> None:
    if tensor.requires_grad:
        raise BufferError(
            "dlpack: can't export tensors that require gradient; use tensor.detach() instead"
        )


def _is_moved(source: Any, to_cpu: bool) -> bool:
    """Whether memory must be copied to the CPU, which happens only when that was asked for."""
    is_elsewhere = source.__dlpack_device__()[0] not in (_CPU, _PINNED)
    if is_elsewhere and not to_cpu:
        raise BufferError(
            "dlpack: only memory on the CPU can be shared; ask for a copy with device='cpu', or "
            "share CUDA memory through __cuda_array_interface__"
        )
    return is_elsewhere


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule over the tensor's memory, which can be opened once. It carries no gradient."""
    return to_tensor("to_dlpack", tensor).detach().__dlpack__()


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array, or of a capsule.

    `copy=True` always copies, and `copy=False` raises rather than copy. Unlike in torch, another
    library's array on a GPU is taken only as a copy, with `device="cpu"`.
    """
    if isinstance(ext_tensor, Tensor | np.ndarray):  # these stay live on a tape
        _check_exportable(own := to_tensor("from_dlpack", ext_tensor))
        shared = own.detach()
        if copy is False and isinstance(ext_tensor, np.ndarray) and not ext_tensor.dtype.isnative:
            raise BufferError("from_dlpack: an array in another byte order can only be copied")
    else:
        shared = to_tensor("from_dlpack", _imported(ext_tensor, device, copy))
        recorder: Any = mode.recorder
        if recorder and not recorder.functions.is_in_callback:
            recorder.refuse(
                f"it takes another library's array with from_dlpack at {recorder.here()}",
                "convert it once outside; the tensor shares its memory and is read live",
            )
    result = shared.to(device=device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"from_dlpack: cannot move to {device} with copy=False")
    return result


def _imported(source: Any, device: Any, copy: bool | None) -> np.ndarray:
    if (kind := type(source).__name__) == "PyCapsule":
        array = _opened(SimpleNamespace(__dlpack__=lambda **_: source))
        return array if "versioned" in repr(source) else _writable(array)
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack: expected a capsule or an object with __dlpack__, not {kind}")
    if _is_moved(source, to_cpu=device is not None and to_device(device).type == "cpu"):
        return _opened(source, device="cpu", copy=copy)
    if copy is False:
        with contextlib.suppress(TypeError):  # a producer too old to know `copy` never copies
            return _opened(source, copy=False)
    return _opened(source)


def _opened(producer: Any, **options: Any) -> np.ndarray:
    try:
        return np.from_dlpack(producer, **options)
    except (BufferError, RuntimeError, ValueError) as error:
        error.add_note(
            "from_dlpack needs a dtype that fastad has, in memory on the CPU, and a capsule can "
            "be opened only once"
        )
        raise


def _writable(array: np.ndarray) -> np.ndarray:
    """NumPy takes a capsule without a version for read-only, where torch writes to it."""
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
