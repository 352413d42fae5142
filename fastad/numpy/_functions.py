"""The functions that make arrays, or take lists, in which NumPy looks for no tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.common.dtypes import INEXACT
from fastad.core.access import is_older
from fastad.core.arguments import NumberTensor
from fastad.core.batched import for_each_running_example
from fastad.core.mode import mode, next_serial
from fastad.core.tensor import Tensor, constant
from fastad.interop.numpy import table
from fastad.interop.numpy.dispatch import TAKES_LIKE, computed, dispatch
from fastad.interop.numpy.table import is_scalar, tensors_in

Function = Callable[..., Any]

_MAKERS = "zeros ones empty full eye identity zeros_like ones_like empty_like full_like copy"
_CONVERTERS = "array asarray asanyarray ascontiguousarray"
_REDUCTIONS = """
    all amax amin any argmax argmin average count_nonzero cumprod cumsum max mean median min nanmax
    nanmean nanmin nanprod nanstd nansum nanvar percentile prod ptp quantile std sum var
"""


def _is_transforming() -> bool:
    """A user's `Function` is where NumPy itself is meant to compute."""
    return bool(mode.call or mode.recorder) and not mode.in_function


def _made(numpys: Function, args: Any, kwargs: dict[str, Any], as_tensor: bool) -> Any:
    """What `numpys` makes: a tensor if its tensors need that, or else `as_tensor`."""
    if not as_tensor and not tensors_in((args, kwargs)):
        return numpys(*args, **kwargs)
    entry = table.FUNCTIONS[numpys]

    def with_room(*args: Any, **kwargs: Any) -> Tensor:
        like, start = [constant(np.zeros(()))] * (numpys in TAKES_LIKE), next_serial()
        made = entry(*like, *args, **kwargs)
        return made if is_older(made, start, in_memory=True) else for_each_running_example(made)

    def compute(*args: Any, like: Any = None, **kwargs: Any) -> Any:
        return computed(entry._replace(compute=with_room, arrays=0), args, kwargs)

    name = f"numpy.{numpys.__name__}"
    return dispatch(name, numpys, compute, args, kwargs, prefers_tensors=as_tensor)


def _maker(numpys: Function) -> Function:
    def make(*args: Any, **kwargs: Any) -> Any:
        return _made(numpys, args, kwargs, _is_transforming())

    return _named(make, numpys, "but inside a transform, tensors can be written to its result")


def _converter(numpys: Function) -> Function:
    """Of plain values, only new floats become a tensor. Integers are mostly shapes or indices."""

    def convert(*args: Any, **kwargs: Any) -> Any:
        if not _is_transforming() or tensors_in((args, kwargs)):
            return _made(numpys, args, kwargs, False)
        made, copies = numpys(*args, **kwargs), kwargs.get("copy", numpys is np.array)
        is_new = copies or (bool(args) and isinstance(args[0], list | tuple | float))
        is_wanted = is_new and type(made) is np.ndarray and made.dtype.kind in INEXACT
        return _made(numpys, args, kwargs, True) if is_wanted else made

    return _named(convert, numpys, "which also takes tensors and nested lists of them")


def _reduction(numpys: Function) -> Function:
    def stacked(value: Any) -> Any:
        is_nest = isinstance(value, list | tuple) and tensors_in(value)
        return _made(np.array, (value,), {}, False) if is_nest else value

    def reduce(*args: Any, **kwargs: Any) -> Any:
        return numpys(*map(stacked, args), **{key: stacked(kwargs[key]) for key in kwargs})

    return _named(reduce, numpys, "which also takes nested lists of tensors")


def _isscalar(element: Any) -> bool:
    return isinstance(element, NumberTensor) or is_scalar(element) or np.isscalar(element)


def _named(function: Any, numpys: Function, difference: str) -> Function:
    function.__name__, function.__wrapped__ = numpys.__name__, numpys
    function.__doc__ = f"NumPy's `{numpys.__name__}`, {difference}."
    return function


FUNCTIONS = {
    name: make(getattr(np, name))
    for names, make in ((_MAKERS, _maker), (_CONVERTERS, _converter), (_REDUCTIONS, _reduction))
    for name in names.split()
} | {
    "isscalar": _named(_isscalar, np.isscalar, "also true of a tensor that stands for a scalar"),
}
