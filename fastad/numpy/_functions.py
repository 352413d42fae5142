"""The functions that make arrays, or take lists, in which NumPy looks for no tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.core.arguments import NumberTensor
from fastad.core.batched import for_each_running_example
from fastad.core.mode import mode
from fastad.core.tensor import Tensor, constant
from fastad.interop.numpy import table
from fastad.interop.numpy.dispatch import TAKES_LIKE, computed, dispatch
from fastad.interop.numpy.table import is_scalar, tensors_in

Function = Callable[..., Any]

_MAKERS = "zeros ones empty full eye identity zeros_like ones_like empty_like full_like copy"
_CONVERTERS = "asarray asanyarray ascontiguousarray"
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
        like = [constant(np.zeros(()))] if numpys in TAKES_LIKE else []
        made = entry(*like, *args, **kwargs)
        return made if entry.is_view else for_each_running_example(made)

    def compute(*args: Any, like: Any = None, **kwargs: Any) -> Any:
        return computed(entry._replace(compute=with_room, arrays=0), args, kwargs)

    name = f"numpy.{numpys.__name__}"
    return dispatch(name, numpys, compute, args, kwargs, prefers_tensors=as_tensor)


def _maker(numpys: Function) -> Function:
    def make(*args: Any, **kwargs: Any) -> Any:
        return _made(numpys, args, kwargs, _is_transforming())

    return _named(make, numpys, "but inside a transform, tensors can be written to its result")


def _converter(numpys: Function) -> Function:
    def convert(*args: Any, **kwargs: Any) -> Any:
        return _made(numpys, args, kwargs, False)

    return _named(convert, numpys, "which also takes tensors and nested lists of them")


def _array(object: Any, dtype: Any = None, *, copy: Any = True, **options: Any) -> Any:
    """Of plain values, only floats are made a tensor. Integers are as a rule shapes or indices."""
    if tensors_in(object):
        shares = not copy and isinstance(object, Tensor) and not options
        return _made(np.asarray if shares else np.array, (object, dtype), options, False)
    made = np.array(object, dtype, copy=copy, **options)
    if copy and made.dtype.kind == "f" and _is_transforming():
        return _made(
            np.array, (object if type(object) is np.ndarray else made, dtype), options, True
        )
    return made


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
    "array": _named(_array, np.array, "which also takes tensors and nested lists of them"),
    "isscalar": _named(_isscalar, np.isscalar, "also true of a tensor that stands for a scalar"),
}
