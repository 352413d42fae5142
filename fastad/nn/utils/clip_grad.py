"""Limiting gradients in place. Python reads no value, so a compiled step records once."""

from collections.abc import Iterable

from fastad import linalg
from fastad.autograd.modes import no_grad
from fastad.core.read import require
from fastad.core.tensor import Tensor
from fastad.ops.creation import zeros
from fastad.ops.joining import stack

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [grad for parameter in _listed(parameters) if (grad := parameter.grad) is not None]


@no_grad
def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors as one vector. `foreach` only chooses among torch's kernels."""
    order = float(norm_type)
    norms = [linalg.vector_norm(each, order) for each in _listed(tensors)]
    total = linalg.vector_norm(stack(norms), order) if norms else zeros(())
    if error_if_nonfinite:
        message = f"the total norm of order {order} is non-finite, so it cannot be clipped"
        require(total.isfinite(), lambda: RuntimeError(message))
    return total


@no_grad
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients in place by `max_norm / total_norm`, if that is below 1."""
    factor = (max_norm / (total_norm + 1e-6)).clamp(max=1.0)
    for grad in _gradients(parameters):
        grad.mul_(factor)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients down to a total norm of at most `max_norm`, and return what it was."""
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


@no_grad
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to within `clip_value` of zero, in place."""
    for grad in _gradients(parameters):
        grad.clamp_(-clip_value, clip_value)
