"""Tensors on a GPU: moving them, and which CPU tensors may be computed with beside them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.devices import CPU, CUDA, device
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor
from fastad.graph.primitives.primitive import Family, Primitive


def checked_device(operation: str, name: Any) -> device:
    """The CPU or the GPU, which is then known to work. None is the default."""
    if name is None or name is CPU:
        return name or defaults.device
    if (chosen := device(name)).type == "cpu":
        return CPU
    if chosen.type != "cuda":
        raise RuntimeError(f"{operation}: device '{chosen}' is not supported; use 'cpu' or 'cuda'")
    from fastad.kernels.cuda.gpu import require_gpu

    require_gpu(operation)
    if chosen.index:
        raise RuntimeError(
            f"{operation}: fastad uses one GPU, 'cuda:0', not '{chosen}'; choose which that is "
            "with CUDA_VISIBLE_DEVICES"
        )
    return CUDA


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.to_host()


def _transferred(array: Any, devices: tuple[device, device]) -> Any:
    from fastad.kernels.cuda.array import DeviceArray

    return array.to_host() if devices[1] is CPU else DeviceArray.from_host(array)


# Its parameter is the two devices. A tape runs on one, so to a tape this is a clone.
transfer: Primitive = Primitive(
    "transfer", Family.PLACEMENT, _transferred, lambda g, param: moved(g, param[0])
)


def moved(tensor: Tensor, target: device) -> Tensor:
    if tensor.device is target:
        return tensor
    return transfer(tensor, param=(tensor.device, target))


def settled(operation: str, tensor: Tensor, name: Any) -> Tensor:
    """A new tensor, on the device that the user asked for and on no other."""
    if name is not None or defaults.device is not CPU:
        tensor = moved(tensor, checked_device(operation, name))
    if (storage := tensor._storage.whole).is_portable:
        storage.set_portable(False)
    return tensor


def _goes_anywhere(storage: Storage) -> bool:
    """Whether it may meet a tensor on the GPU: a single number, as in torch, or a constant."""
    is_number = not storage.array.ndim or not storage.lineage()[-1].array.ndim
    return is_number or storage.whole.is_portable


def brought_together(operation: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """If any operand is on the GPU, so is each that a gradient will flow back to."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    strangers = [each for each in tensors if not each._storage.is_on_gpu]
    if len(strangers) in (0, len(tensors)):
        return operands
    for each in strangers:
        if not _goes_anywhere(each._storage):
            raise RuntimeError(
                f"{operation}: expected all tensors to be on the same device, but found cuda:0 and "
                f"cpu; move the one of shape {each.shape} with .cuda() or .to(device)"
            )
    return tuple(
        moved(each, CUDA) if isinstance(each, Tensor) and _must_move(each) else each
        for each in operands
    )


def _must_move(tensor: Tensor) -> bool:
    return tensor.requires_grad or bool(tensor._storage.levels)


def is_portable(storages: Iterable[Storage]) -> bool:
    return all(map(_goes_anywhere, storages))


def computed(primitive: Primitive, arguments: list[Any], param: Any) -> Any:
    """The result's array, where an operand or the result is on the GPU."""
    from fastad.kernels.cuda.eager import compute

    if primitive is transfer:
        return _transferred(arguments[0], param)
    return compute(primitive, arguments, param)
