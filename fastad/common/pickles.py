"""Where pickle finds fastad's names."""

import sys
from types import FunctionType

from fastad.common.lazy import other_names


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
