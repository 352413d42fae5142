"""All parameters as one vector, and back."""

from collections.abc import Iterable

from fastad.autograd.modes import no_grad
from fastad.core.tensor import Tensor, to_tensor
from fastad.ops.joining import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the parameters, in order, as one vector."""
    return cat([each.reshape(-1) for each in parameters])


@no_grad
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Give each parameter its stretch of `vec`, which undoes `parameters_to_vector`.

    Unlike in torch, each gets a copy in its own dtype, and a vector of another length raises.
    """
    vec, parameters = to_tensor("vector_to_parameters", vec), list(parameters)
    sizes = [each.numel() for each in parameters]
    if vec.numel() != sum(sizes):
        raise RuntimeError(
            f"vector_to_parameters: the parameters have {sum(sizes)} elements, but the vector has "
            f"shape {vec.shape}"
        )
    for parameter, part in zip(parameters, vec.flatten().split(sizes), strict=True):
        value = part.reshape(parameter.shape).to(parameter, copy=True)
        parameter.data = value
