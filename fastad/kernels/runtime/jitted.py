"""Loads the parts of the runtime that Numba compiles."""

import importlib

from fastad.kernels.cpu import native, target
from fastad.kernels.cpu.loading import load


def load_jitted(module: str) -> native.Kernel:
    """The function `entry` of a module of this package. Only a miss pays for importing Numba."""

    def make() -> bytes:
        from numba import config

        # NUMBA_DISABLE_JIT is meant for the user's functions. These cannot run as Python.
        config.reload_config()  # or Numba might, halfway
        was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
        try:
            from fastad.kernels.runtime.raw_memory import as_source

            entry = importlib.import_module(f"fastad.kernels.runtime.{module}").entry
            return native.assemble(as_source(entry), target.host())
        finally:
            config.DISABLE_JIT = was_disabled

    # The interpreter reads Python's objects, whose layout depends on how Python was built.
    return load(f"{module} {object.__basicsize__} {tuple.__basicsize__}", make)
