"""Whole Jacobians and Hessians."""

from collections.abc import Callable
from typing import Any, overload

from fastad.core.calls import Call
from fastad.core.mode import interruptible
from fastad.core.signatures import Function, P, Transformed
from fastad.core.tensor import Tensor
from fastad.core.transform import Transform
from fastad.func.differentiation import Argnums, Differentiation, checked_argnums
from fastad.func.mapping import check_chunk_size, check_randomness


class _Jacobian(Transform):
    def __init__(
        self, function: Any, argnums: Argnums, has_aux: bool, forward: bool, chunk_size: int | None
    ) -> None:
        self._maker = "jacfwd" if forward else "jacrev"
        self._keywords = "argnums", "has_aux", None, None if forward else "chunk_size"
        check_chunk_size(self._maker, chunk_size)
        super().__init__(function, checked_argnums(argnums), has_aux, forward, chunk_size)

    @interruptible
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        argnums, has_aux, forward, chunk_size = self._options
        call = Call(args, kwargs)
        at = Differentiation(self._maker, self.__wrapped__, call, argnums, has_aux, forward)
        derivative = at.derivative()
        blocks = derivative.filled(derivative.jacobians(forward, chunk_size), forward)
        jacobians = at.like_outputs([at.like_inputs(row) for row in blocks])
        return at.returned((jacobians, at.aux) if has_aux else jacobians)


@overload
def jacrev(func: Function[P, Tensor]) -> Transformed[P, Tensor]: ...
@overload
def jacrev(
    func: Function[P, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Transformed[P, Any]: ...
def jacrev(
    func: Any, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Any:
    """A function that gives the Jacobian of `func` by reverse mode, `chunk_size` rows at a time.

    The Jacobian nests as the outputs do, and within that as the arguments `argnums` do.
    """
    return _Jacobian(func, argnums, has_aux, False, chunk_size)


@overload
def jacfwd(func: Function[P, Tensor]) -> Transformed[P, Tensor]: ...
@overload
def jacfwd(
    func: Function[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Transformed[P, Any]: ...
def jacfwd(
    func: Any, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Any:
    """A function that gives the Jacobian of `func` by forward mode, the faster way if it is tall.

    `func` runs once, so any random draws are the same for every column, and unlike in torch
    `randomness="different"` raises.
    """
    if check_randomness("jacfwd", randomness) == "different":
        raise NotImplementedError(
            "jacfwd: randomness='different' is not supported; use vmap of jvp"
        )
    return _Jacobian(func, argnums, has_aux, True, None)


@overload
def hessian(func: Function[P, Tensor]) -> Transformed[P, Tensor]: ...
@overload
def hessian(func: Function[P, Any], argnums: Argnums = 0) -> Transformed[P, Any]: ...
def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Any:
    """A function that gives the second derivatives of `func`, as `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(func, argnums), argnums)
