"""What the package says of a name that it lacks, and where pickle finds those that it has."""

import sys
from functools import partial
from types import FunctionType, ModuleType
from typing import Any


def explain_missing_names(*modules: ModuleType) -> None:
    for module in modules:
        vars(module)["__getattr__"] = partial(_unsupported, module)


def _unsupported(module: ModuleType, name: str) -> Any:
    message = f"{module.__name__}.{name} is not supported; docs/coverage.md lists what is"
    raise AttributeError(message, name=name, obj=module)


def pickle_by_public_name(package: ModuleType) -> None:
    """A generated function is not in the module that made it, and any function may move.

    Otherwise cloudpickle would send workers a copy of it, with copies of its primitives.
    """
    for name in package.__all__:
        if type(value := getattr(package, name)) is FunctionType and value.__qualname__ == name:
            value.__module__ = package.__name__
    # Older pickles name operations by these modules, which some have left.
    for name in "elementwise", "reductions", "views":
        vars(sys.modules[f"fastad.ops.{name}"])["__getattr__"] = partial(_moved, package)


def _moved(package: ModuleType, name: str) -> Any:
    return getattr(package, name) if name in package.__all__ else _unsupported(package, name)
