"""`cg`: conjugate gradients, in one rolled loop."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator

from fastad.autograd.modes import no_grad
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.arguments import ArrayTensor
from fastad.core.batched import levels_of
from fastad.core.escapes import LostGradient
from fastad.core.mode import mode
from fastad.core.read import require
from fastad.core.tensor import Tensor, undressed
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.table import array, inexact
from fastad.jit.loops.branches import while_loop
from fastad.ops.arguments import to_int
from fastad.scipy.sparse._direct import floating
from fastad.scipy.sparse._making import has_tensors
from fastad.scipy.sparse._operator import Operator, applied, function_of
from fastad.scipy.sparse._solution import Form, System, Values
from fastad.scipy.sparse._tensors import as_matrix, dressed, is_sparse

Product = Callable[[Tensor], Tensor]

_DEFAULT_RTOL, _STEPS_PER_UNKNOWN = 1e-5, 10


def conjugate_gradients(
    times: Product,
    precondition: Product,
    b: Tensor,
    x: Tensor,
    tolerance: Any,
    maxiter: int,
    callback: Any = None,
) -> tuple[Tensor, Tensor]:
    """The solution for a vector `b` from the start `x`, and SciPy's `info`."""

    def is_near(r: Tensor) -> Tensor:
        return ((r @ r).sqrt() < tolerance) | is_zero

    def goes_on(x: Tensor, r: Tensor, direction: Tensor, rho: Tensor, steps: Tensor) -> Tensor:
        return ~is_near(r) & (steps < maxiter) & ~rho.isnan()

    def step(x: Tensor, r: Tensor, direction: Tensor, last_rho: Tensor, steps: Tensor) -> Any:
        z = precondition(r)
        rho = r @ z
        direction = z + rho / last_rho * direction
        image = times(direction)
        length = rho / (direction @ image)
        x, r = x + length * direction, r - length * image
        if callback:
            callback(x)
        return x, r, direction, rho, steps + 1

    is_zero = b @ b == 0
    x = p.where(is_zero, 0, x)
    start = x, b - times(x), b.new_zeros(b.shape), b.new_full((), np.inf), b.new_zeros(()).long()
    x, r, _, _, steps = while_loop(goes_on, step, start)
    has_converged = is_near(r) & (steps < maxiter)
    # Under vmap each example gets its own `x`, even if no step was taken.
    return p.where(has_converged, x, x), p.where(has_converged, 0, maxiter)


def _product(form: Any, values: Values) -> Product:
    """Of a form, or of a function that stands for one and has no values."""
    return form.product(values) if values else partial(applied, form)


def _solver(
    maxiter: int, inverse: Any, form: Any, values: Values, b: Tensor, rtol: Tensor, *by_inverse: Any
) -> tuple[Tensor, Tensor]:
    """For a derivative, whose right side has a scale of its own, and no good start."""
    scale = b.abs().amax() if b.numel() else b.new_ones(())
    side = b[:, 0] / p.where(scale == 0, 1, scale)
    products = form.product(values), _product(inverse, by_inverse)
    x, info = conjugate_gradients(
        *products, side, side.new_zeros(side.shape), rtol * (side @ side).sqrt(), maxiter
    )
    return (scale * x).unsqueeze(1), info == 0


def _matrix(given: Any) -> Any:
    """An operator, a sparse matrix of tensors, or a tensor."""
    if type(given).__name__ == "MatrixLinearOperator":  # from `aslinearoperator`
        given = given.A
    if isinstance(given, LinearOperator):
        return given
    return as_matrix(given) if is_sparse(given) else array(given)


def _split(matrix: Any, like: Tensor) -> tuple[Any, Values]:
    """A form and a copy of its values, or for an operator, a function and none."""
    if isinstance(matrix, LinearOperator):
        return function_of(matrix, like), []
    form, values = Form.split(matrix)
    return form, [values.to(like).clone()]


def _vector(name: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    if (vector := array(value)).shape not in (shape[:1], (shape[0], 1)):
        raise ValueError(f"shapes of A {shape} and {name} {vector.shape} are incompatible")
    return vector.reshape(shape[0])


def _captures_tensors(matrix: Any) -> bool:
    """Within a transform, where SciPy would read them even if they need no gradient."""
    is_operator = isinstance(matrix, LinearOperator) and mode.call and not mode.in_function
    return bool(is_operator) and has_tensors(matrix._matvec(np.zeros(matrix.shape[1])))


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = _DEFAULT_RTOL,
    atol: Any = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
) -> tuple[Any, Any]:
    """`(x, info)` for `A @ x = b`, in which `A` is symmetric and positive definite.

    As in SciPy, `info` is 0, or else `maxiter` if it did not converge. The gradient is then NaN.
    """
    if not (has_tensors((A, b, x0, rtol, atol, M)) or _captures_tensors(A)):
        options = {"rtol": rtol, "atol": atol, "maxiter": maxiter, "M": M, "callback": callback}
        with suppress(LostGradient):  # an operator has captured a tensor after all
            return scipy.sparse.linalg.cg(A, b, x0, **options)
    A, M = _matrix(A), None if M is None else _matrix(M)
    side, most = _right_side(A, b, M), _STEPS_PER_UNKNOWN * A.shape[0]
    maxiter = most if maxiter is None else to_int("cg", maxiter)
    form, values = _split(A, side)
    with no_grad():
        inverse, by_inverse = (undressed, []) if M is None else _split(M, side)
        times, precondition = _product(form, values), _product(inverse, by_inverse)
        tolerance, relative = _tolerances(side, rtol, atol)
        start = _start(x0, side, precondition).to(side)
        report = callback and (lambda x: callback(dressed(x.clone(), b)))
        x, info = conjugate_gradients(
            times, precondition, side.detach(), start, tolerance, maxiter, report
        )
    if mode.grad_enabled and len(x):
        form, values = (form, values) if values else Operator.split(form, x)
        solver = partial(_solver, max(maxiter, most), inverse)
        system = System(solver, form, values, (relative, *by_inverse))
        x = system.differentiable(x[:, None], (info == 0) & (maxiter > 0), side[:, None])[:, 0]
    is_live = mode.recorder or levels_of([info])
    return dressed(x.clone(), b), ArrayTensor(info) if is_live else int(info)


def _right_side(A: Any, b: Any, M: Any) -> Tensor:
    """A copy of `b` in the dtype to solve in, if the shapes agree."""
    if len(A.shape) != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"expected square matrix, but got shape={A.shape}")
    if M is not None and M.shape != A.shape:
        raise ValueError("matrix and preconditioner have different shapes")
    side = inexact(_vector("b", b, A.shape))
    return cast(side, floating(side, array(np.zeros(0, A.dtype)))).clone()


def _tolerances(b: Tensor, rtol: Any, atol: Any) -> tuple[Tensor, Tensor]:
    """The norm of a residual that is small enough, and the `rtol` for derivatives."""
    error = ValueError("cg: invalid `atol`; if set, it must be a real, non-negative number")
    if atol is None or isinstance(atol, str):
        raise error
    norm, (rtol, atol) = (b @ b).sqrt(), (array(x, dtype_of(b)).to(b.device) for x in (rtol, atol))
    require(atol >= 0, lambda: error)
    instead = p.where(atol < _DEFAULT_RTOL * norm, atol / norm, _DEFAULT_RTOL)
    return p.maximum(atol, rtol * norm), p.where(rtol > 0, rtol, instead)


def _start(x0: Any, b: Tensor, precondition: Product) -> Tensor:
    if isinstance(x0, str):
        if x0 != "Mb":
            raise ValueError(f"cg: x0 must be a vector or 'Mb', not {x0!r}")
        return precondition(b.detach())
    return b.new_zeros(b.shape) if x0 is None else _vector("x0", x0, (len(b), len(b))).detach()
