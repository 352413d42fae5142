"""The gradient of a scalar function."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, overload

import numpy as np

from fastad.autograd.derivative import or_zeros
from fastad.core.calls import Call
from fastad.core.mode import interruptible, mode
from fastad.core.signatures import Function, P, Transformed
from fastad.core.tensor import Tensor, constant
from fastad.core.transform import Transform
from fastad.func.differentiation import Argnums, Differentiation, checked_argnums


class _Gradient(Transform):
    _keywords = "argnums", "has_aux", None

    def __init__(
        self, function: Callable[..., Any], argnums: Argnums, has_aux: bool, with_value: bool
    ) -> None:
        self._maker = "value_and_grad" if with_value else "grad"
        super().__init__(function, checked_argnums(argnums), has_aux, with_value)

    @interruptible
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        argnums, has_aux, with_value = self._options
        function = partial(_with_constant, self.__wrapped__, has_aux)
        at = Differentiation("grad", function, Call(args, kwargs), argnums, has_aux)
        value = _scalar(at.value)
        found = at.derivative().pull([value.new_ones(value.shape)], retain_graph=at.is_nested)
        gradients = at.like_inputs(or_zeros(found, at.inputs))
        if with_value:
            return at.returned(((value, at.aux) if has_aux else value, gradients))
        return at.returned((gradients, at.aux) if has_aux else gradients)


class _GradientFirst(_Gradient):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._maker = "grad_and_value"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs)[::-1]


def _with_constant(function: Any, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    """The function's results, with a tensor for a constant value, such as `-inf` or a penalty.

    A finite number counts only if no tensor's values were read, since it may be one of those.
    """
    reads, results = mode.floats_read, function(*args, **kwargs)
    is_pair = has_aux and isinstance(results, tuple | list) and len(results) == 2
    value = results[0] if is_pair else results
    if isinstance(value, Real) and (mode.floats_read == reads or not math.isfinite(value)):
        made = constant(np.array(value, value.dtype if isinstance(value, np.floating) else float))
        return (made, results[1]) if is_pair else made
    return results


def _scalar(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        cure = (
            "pass has_aux=True to return (value, aux)"
            if isinstance(value, tuple | list)
            else "`.item()`, `math` and NumPy lose the gradient; for a constant, use fastad.tensor"
        )
        raise TypeError(
            f"grad: the function must return a scalar Tensor, not {type(value).__name__}; {cure}"
        )
    if value.dtype.is_complex:
        raise RuntimeError(
            f"grad: the function must return a real scalar, not one of dtype {value.dtype}; take "
            "its .real or abs()"
        )
    if value.numel() != 1 or not value.dtype.is_floating_point:
        raise RuntimeError(
            "grad: the function must return a floating point scalar, not a tensor of shape "
            f"{value.shape} and dtype {value.dtype}"
        )
    return value


@overload
def grad(function: Function[P, Any]) -> Transformed[P, Tensor]: ...
@overload
def grad(
    function: Function[P, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Transformed[P, Any]: ...
def grad(function: Any, argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """A function that gives the gradient of the scalar `function` in its arguments `argnums`.

    With `has_aux`, `function` returns `(value, aux)`, and the new one `(gradient, aux)`. Unlike in
    torch, arrays and floats may go in for tensors, and then arrays come out.
    """
    return _Gradient(function, argnums, has_aux, False)


@overload
def value_and_grad(function: Function[P, Any]) -> Transformed[P, tuple[Tensor, Tensor]]: ...
@overload
def value_and_grad(
    function: Function[P, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Transformed[P, Any]: ...
def value_and_grad(function: Any, argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """Like `grad`, but gives `(value, gradient)`, or `((value, aux), gradient)`, as in JAX."""
    return _Gradient(function, argnums, has_aux, True)


@overload
def grad_and_value(func: Function[P, Any]) -> Transformed[P, tuple[Tensor, Tensor]]: ...
@overload
def grad_and_value(
    func: Function[P, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Transformed[P, Any]: ...
def grad_and_value(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """Like `grad`, but returns `(gradient, value)`, or `(gradient, (value, aux))`."""
    return _GradientFirst(func, argnums, has_aux, True)
