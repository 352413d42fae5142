"""The names that a module finds late or lacks, and where pickle finds those that it has."""

import pkgutil
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any


def other_names(module: str, **later: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. It imports each of `later` on first use, to keep imports short."""

    def find(name: str) -> Any:
        if name not in later:
            message = f"{module}.{name} is not supported; docs/coverage.md lists what is"
            raise AttributeError(message, name=name, obj=sys.modules[module])
        return vars(sys.modules[module]).setdefault(name, pkgutil.resolve_name(later[name]))

    return find


def pickle_by_public_name(package: str) -> None:
    """A generated function is not in the module that made it, and any function may move.

    Otherwise cloudpickle would send workers a copy of it, with copies of its primitives.
    """
    names = vars(sys.modules[package])
    for name in names["__all__"]:
        if type(value := names.get(name)) is FunctionType and value.__qualname__ == name:
            value.__module__ = package
    # Older pickles name operations by these modules, which some have left.
    public = {name: f"{package}:{name}" for name in names["__all__"]}
    for module in (f"{package}.ops.{name}" for name in ("elementwise", "reductions", "views")):
        vars(sys.modules[module])["__getattr__"] = other_names(module, **public)
