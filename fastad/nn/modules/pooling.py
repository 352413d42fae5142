"""Modules that pool over windows of their input."""

from collections.abc import Callable, Sequence
from typing import Any

from fastad.nn.functional.arguments import Sizes, per_axis
from fastad.nn.modules.declared import Declared, with_options

_WINDOW = "kernel_size={kernel_size}, stride={stride}, padding={padding}"


class _Pool(Declared, shows=_WINDOW):
    def _keep(self, options: dict[str, Any]) -> None:
        if options["stride"] is None:
            options["stride"] = options["kernel_size"]
        super()._keep(options)


@with_options
class _MaxPool(_Pool, shows=_WINDOW + ", dilation={dilation}, ceil_mode={ceil_mode}"):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False


class MaxPool1d(_MaxPool, calls="max_pool1d"):
    """A layer that takes the maximum of each window along the last axis."""

    forward: Callable[..., Any]


class MaxPool2d(_MaxPool, calls="max_pool2d"):
    """A layer that takes the maximum of each window on the last two axes."""

    forward: Callable[..., Any]


@with_options
class _AvgPool(_Pool):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True


class AvgPool1d(_AvgPool, calls="avg_pool1d"):
    """A layer that takes the mean of each window along the last axis."""

    def _keep(self, options: dict[str, Any]) -> None:
        for name in ("kernel_size", "stride", "padding"):
            if options[name] is not None:
                options[name] = per_axis("AvgPool1d", name, options[name], 1, 0)
        super()._keep(options)


@with_options
class AvgPool2d(_AvgPool, calls="avg_pool2d"):
    """A layer that takes the mean of each window on the last two axes."""

    divisor_override: int | None = None


@with_options
class _AdaptiveMaxPool(Declared, shows="output_size={output_size}"):
    output_size: int | Sequence[int | None]
    return_indices: bool = False


class AdaptiveMaxPool1d(_AdaptiveMaxPool, calls="adaptive_max_pool1d"):
    """A layer that brings the last axis to `output_size`, by the maxima of windows."""

    forward: Callable[..., Any]


class AdaptiveMaxPool2d(_AdaptiveMaxPool, calls="adaptive_max_pool2d"):
    """A layer that brings the last two axes to `output_size`, by the maxima of windows."""

    forward: Callable[..., Any]


@with_options
class _AdaptiveAvgPool(Declared):
    output_size: int | Sequence[int | None]


class AdaptiveAvgPool1d(_AdaptiveAvgPool, calls="adaptive_avg_pool1d"):
    """A layer that brings the last axis to `output_size`, by the means of windows."""


class AdaptiveAvgPool2d(_AdaptiveAvgPool, calls="adaptive_avg_pool2d"):
    """A layer that brings the last two axes to `output_size`, by the means of windows."""
