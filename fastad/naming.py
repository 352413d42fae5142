"""The names that a module finds late or lacks, and where pickle finds those that it has."""

import os
import pkgutil
import sys
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

_importing: dict[threading.Event, int] = {}  # each with its thread
# A fork waits for LLVM too, whose own lock a child would otherwise inherit closed. This is not in
# a module that is imported late, since a fork that has begun would miss its hook.
compiling = threading.RLock()


def imported(name: str) -> Any:
    """`module:attribute`. A fork waits for it, or the child would find the module's lock closed."""
    done = threading.Event()
    try:
        with compiling:  # which a fork holds
            _importing[done] = threading.get_ident()
        return pkgutil.resolve_name(name)
    finally:
        _importing.pop(done, None)
        done.set()


def _before_fork() -> None:
    compiling.acquire()
    while busy := [done for done, by in _importing.copy().items() if by != threading.get_ident()]:
        compiling.release()  # one import may begin another
        busy[0].wait()
        compiling.acquire()


if hasattr(os, "register_at_fork"):
    _release = compiling.release
    os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_release)


def other_names(module: str, **later: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. It imports each of `later` on first use, to keep imports short."""

    def find(name: str) -> Any:
        if name not in later:
            message = f"{module}.{name} is not supported; docs/coverage.md lists what is"
            raise AttributeError(message, name=name, obj=sys.modules[module])
        return vars(sys.modules[module]).setdefault(name, imported(later[name]))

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
