"""Sharing memory with other libraries through DLPack. NumPy makes and opens the capsules."""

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
    device = to_device(self.device)
    return (_CPU if device.type == "cpu" else _CUDA), device.index or 0


@method
def __dlpack__(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    _check_exportable(self)
    _check_on_cpu(self)
    array: Any = read(self, exported=True)
    # Torch cannot take negative strides, and a capsule without a version cannot say "read-only".
    is_versioned = max_version is not None and max_version[0] >= 1
    if min(array.strides, default=0) < 0 or not (array.flags.writeable or is_versioned):
        if copy is False:
            raise BufferError("dlpack: a reversed or read-only tensor can only go as a copy")
        array = array.copy()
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


def _check_on_cpu(source: Any) -> None:
    if source.__dlpack_device__()[0] not in (_CPU, _PINNED):
        raise BufferError(
            "dlpack: only memory on the CPU can be shared; move it there, or share CUDA memory "
            "through __cuda_array_interface__"
        )


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule over the tensor's memory, which can be opened once. It carries no gradient."""
    return to_tensor("to_dlpack", tensor).detach().__dlpack__()


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array, or of a capsule."""
    if isinstance(ext_tensor, Tensor | np.ndarray):  # these stay live on a tape
        _check_exportable(own := to_tensor("from_dlpack", ext_tensor))
        shared = own.detach()
    else:
        shared = to_tensor("from_dlpack", _imported(ext_tensor))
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


def _imported(source: Any) -> np.ndarray:
    is_capsule = type(source).__name__ == "PyCapsule"
    if not is_capsule:
        if not hasattr(source, "__dlpack__"):
            raise TypeError(
                "from_dlpack: expected a capsule or an object with __dlpack__, not "
                f"{type(source).__name__}"
            )
        _check_on_cpu(source)
    producer: Any = SimpleNamespace(__dlpack__=lambda **_: source) if is_capsule else source
    try:
        array = np.from_dlpack(producer)
    except (BufferError, RuntimeError, ValueError) as error:
        error.add_note(
            "from_dlpack needs a dtype that fastad has, in memory on the CPU, and a capsule can "
            "be opened only once"
        )
        raise
    return _writable(array) if is_capsule and "versioned" not in repr(source) else array


def _writable(array: np.ndarray) -> np.ndarray:
    """NumPy takes a capsule without a version for read-only, where torch writes to it."""
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
