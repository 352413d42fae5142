"""Torch's wrappers for several devices. fastad uses one."""

from collections.abc import Sequence
from typing import Any

from fastad.nn.modules.module import Module

__all__ = ["DataParallel", "DistributedDataParallel"]


class DataParallel(Module):
    """A wrapper that calls `module` on the whole batch, as torch's does with one device or none."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None,
        dim: int = 0,
    ) -> None:  # fmt: skip
        super().__init__()
        self.module, self.device_ids, self.dim = module, list(device_ids or ()), dim

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


class DistributedDataParallel(Module):
    """A class for `isinstance` alone. Making one raises, since fastad has no `distributed`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "DistributedDataParallel is not supported; train the module itself, in one process"
        )
