"""Loads the parts of the runtime that Numba compiles."""

import importlib

from fastad.kernels.cpu import native, target
from fastad.kernels.cpu.loading import load


def load_jitted(module: str) -> native.Kernel:
    """The function `entry` of a module of this package. Only a miss pays for importing Numba."""

    def make() -> bytes:
        from fastad.kernels.runtime.raw_memory import as_source

        entry = importlib.import_module(f"fastad.kernels.runtime.{module}").entry
        return native.assemble(as_source(entry), target.host())

    # The interpreter reads Python's objects, whose layout depends on how Python was built.
    return load(f"{module} {object.__basicsize__} {tuple.__basicsize__}", make)
