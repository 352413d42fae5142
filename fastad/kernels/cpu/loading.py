"""Kernels, compiled or taken from the cache, and shared for as long as anything uses them."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from fastad.common.forks import compiling
from fastad.common.interrupts import uninterrupted
from fastad.graph.tasks import Repeat, Task
from fastad.kernels.cache import digest, source_version, stored
from fastad.kernels.cpu import native, repeat, signals, target
from fastad.kernels.cpu.emit import emit
from fastad.kernels.cpu.general import Form

_loaded: weakref.WeakValueDictionary[str, native.Kernel] = weakref.WeakValueDictionary()


def load_kernel(task: Task | Form) -> native.Kernel:
    host = target.host()
    imports: dict[str, Any] = {}
    if isinstance(task, Repeat):
        imports = {name: load_kernel(each) for each, name in repeat.called_tasks(task).items()}
        imports[signals.SYMBOL] = _signal_check()
    return load(repr(task), lambda: native.assemble(emit(task, host), host), imports)


def _signal_check() -> native.Kernel:
    make = partial(native.assemble, signals.SOURCE, target.host())
    return load(signals.SOURCE, make, {signals.MAIN_THREAD: signals.main_thread})


def load_source(source: str, optimise: bool = True) -> native.Kernel:
    return load(source, lambda: native.assemble(source, target.host(), optimise))


def load(description: str, make: Callable[[], bytes], imports: Any = None) -> native.Kernel:
    """The code that `description` identifies. `make` compiles it if the cache lacks it."""
    with compiling:  # also since pathlib imports late, which a fork must not cut short
        name = digest(f"{source_version()} {target.host()} {description}".encode()).hex()
        if (kernel := _loaded.get(name)) is None:
            with uninterrupted():
                kernel = _loaded[name] = native.Kernel(stored(name, make), imports)
        return kernel
