"""Kernels, compiled or taken from the cache, and shared for as long as anything uses them."""

import weakref
from collections.abc import Callable

from fastad.common.forks import compiling
from fastad.common.interrupts import uninterrupted
from fastad.graph.tasks import Task
from fastad.kernels.cache import digest, source_version, stored
from fastad.kernels.cpu import native, target
from fastad.kernels.cpu.emit import emit
from fastad.kernels.cpu.general import Form

_loaded: weakref.WeakValueDictionary[str, native.Kernel] = weakref.WeakValueDictionary()


def load_kernel(task: Task | Form) -> native.Kernel:
    host = target.host()
    return load(repr(task), lambda: native.assemble(emit(task, host), host))


def load_source(source: str, optimise: bool = True) -> native.Kernel:
    return load(source, lambda: native.assemble(source, target.host(), optimise))


def load(description: str, make: Callable[[], bytes]) -> native.Kernel:
    """The code that `description` identifies. `make` compiles it if the cache lacks it."""
    name = digest(f"{source_version()} {target.host()} {description}".encode()).hex()
    with compiling:
        if (kernel := _loaded.get(name)) is None:
            with uninterrupted():
                kernel = _loaded[name] = native.Kernel(stored(name, make))
        return kernel
