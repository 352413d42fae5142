"""Modules that pool over windows of their input."""

from typing import Any

from fastad.nn.functional.arguments import Sizes, per_axis
from fastad.nn.modules.declared import Declared

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AvgPool1d",
    "AvgPool2d", "MaxPool1d", "MaxPool2d",
]  # fmt: skip

_WINDOW = "kernel_size={kernel_size}, stride={stride}, padding={padding}"


class _Pool(Declared, shows=_WINDOW):
    def _keep(self, options: dict[str, Any]) -> None:
        if options["stride"] is None:
            options["stride"] = options["kernel_size"]
        super()._keep(options)


class _MaxPool(_Pool, shows=_WINDOW + ", dilation={dilation}, ceil_mode={ceil_mode}"):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False


class MaxPool1d(_MaxPool, calls="max_pool1d"): ...


class MaxPool2d(_MaxPool, calls="max_pool2d"): ...


class AvgPool1d(_Pool, calls="avg_pool1d"):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def _keep(self, options: dict[str, Any]) -> None:
        for name in ("kernel_size", "stride", "padding"):
            if options[name] is not None:
                options[name] = per_axis("AvgPool1d", name, options[name], 1, 0)
        super()._keep(options)


class AvgPool2d(_Pool, calls="avg_pool2d"):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


class _AdaptiveMaxPool(Declared, shows="output_size={output_size}"):
    output_size: Sizes
    return_indices: bool = False


class AdaptiveMaxPool1d(_AdaptiveMaxPool, calls="adaptive_max_pool1d"): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPool, calls="adaptive_max_pool2d"): ...


class _AdaptiveAvgPool(Declared):
    output_size: Sizes


class AdaptiveAvgPool1d(_AdaptiveAvgPool, calls="adaptive_avg_pool1d"): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPool, calls="adaptive_avg_pool2d"): ...
