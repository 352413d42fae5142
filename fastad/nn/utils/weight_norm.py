"""Weight normalisation: a weight as a length times a direction."""

from collections.abc import Callable
from inspect import unwrap  # gives the module behind a compiled one
from typing import Any, TypeVar

from fastad.core.tensor import Tensor
from fastad.nn.parameter import Parameter
from fastad.nn.utils.computed import compute_instead, function_of, parameter_of, store_again
from fastad.ops.arguments import to_axis
from fastad.ops.norms import vector_norm

_Module = TypeVar("_Module", bound=Callable[..., Any])


class WeightNorm:
    """Computes a module's weight from `<name>_g` and `<name>_v`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def lengths(self, weight: Tensor) -> Tensor:
        if self.dim is None:
            return vector_norm(weight)
        others = [axis for axis in range(weight.ndim) if axis != self.dim]
        return vector_norm(weight, dim=others, keepdim=True) if others else weight.abs()

    def __call__(self, module: Any) -> Tensor:
        length, direction = (getattr(module, self.name + suffix) for suffix in ("_g", "_v"))
        return direction * (length / self.lengths(direction))


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """The module, with the parameter `name` split into lengths `name_g` and directions `name_v`.

    There is a length for each slice along `dim`. With None, or as in torch -1, there is only one.
    """
    weight, owner = parameter_of("weight_norm", module, name), unwrap(module)
    axis = None if dim is None or dim == -1 else to_axis("weight_norm", dim, weight.ndim)
    norm = WeightNorm(name, axis)
    owner.register_parameter(f"{name}_g", Parameter(norm.lengths(weight.detach())))
    owner.register_parameter(f"{name}_v", Parameter(weight.detach()))
    compute_instead(owner, name, norm)
    return module


def remove_weight_norm(module: _Module, name: str = "weight") -> _Module:
    """The module, with the present value of its weight as one parameter again."""
    norm = function_of("remove_weight_norm", owner := unwrap(module), name, WeightNorm)
    store_again(owner, name, norm(owner), "_g", "_v")
    return module
