"""Replacing a module's parameter with a value that is computed whenever it is read."""

from inspect import unwrap  # gives the module behind a compiled one
from typing import Any

from fastad.core.tensor import Tensor
from fastad.nn.parameter import Parameter


def parameter_of(operation: str, module: Any, name: str) -> Parameter:
    if name in vars(module := unwrap(module)).get("_computed", ()):
        raise RuntimeError(f"{operation}: '{name}' is already normalised")
    if not isinstance(found := getattr(module, name), Parameter):
        raise ValueError(f"{operation}: '{name}' of {type(module).__name__} is not a Parameter")
    return found


def compute_instead(module: Any, name: str, function: Any) -> None:
    delattr(module, name)
    module._computed = {**vars(module).get("_computed", {}), name: function}


def function_of(operation: str, module: Any, name: str, kind: type) -> Any:
    if not isinstance(function := vars(module).get("_computed", {}).get(name), kind):
        raise ValueError(f"{operation}: '{name}' of {type(module).__name__} has no such norm")
    return function


def store_again(module: Any, name: str, value: Tensor, *suffixes: str) -> None:
    """Make `value` the parameter, in place of the tensors whose names end in the suffixes."""
    module._computed = {key: each for key, each in module._computed.items() if key != name}
    for suffix in suffixes:
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(value.detach()))
