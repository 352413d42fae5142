"""The processor's switch that treats subnormal numbers as zero. It is on only inside a replay."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from fastad.common.system import float_control

# The address of the switch while it is wanted, and else zero; then its bits.
setting = np.zeros(2, np.int64)


@cache
def _switch() -> tuple[Any, Callable[..., None]]:
    """`switch(saved, kept, added)` saves the register, keeps some of its bits, and sets others."""
    from fastad.kernels.cpu.emitter import ENTRY  # LLVM is slow to import
    from fastad.kernels.cpu.loading import load_source

    control = float_control()
    assert control
    kernel = load_source(f"""
        {control.declarations}
        define void @{ENTRY}(ptr %saved, i64 %kept, i64 %added) nounwind {{
          {control.read}
          store i64 %old, ptr %saved
          %some = and i64 %old, %kept
          %new = or i64 %some, %added
          {control.write}
          ret void
        }}""")
    return kernel, ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 2)(kernel.address)


def set_flush_denormal(mode: bool) -> bool:
    """Have replays on the CPU treat subnormal numbers as zero, which some processors do far faster.

    Returns whether this processor can. Unlike in torch, it holds for every thread of a replay, and
    for no other arithmetic: not for eager code, nor for other libraries.
    """
    setting[:] = flushing() if mode else (0, setting[1])
    return float_control() is not None


def flushing() -> np.ndarray:
    """What `setting` holds while the switch is wanted."""
    control = float_control()
    return np.array((_switch()[0].address, control.flush) if control else (0, 0), np.int64)


@contextlib.contextmanager
def switched(flushes: bool) -> Iterator[Callable[[], bool]]:
    """Set this thread's switch. Gives a function that tells whether it has met a subnormal."""
    if (control := float_control()) is None:
        yield lambda: False
        return
    switch, saved, now = _switch()[1], ctypes.c_int64(), ctypes.c_int64()

    def has_met_one() -> bool:
        switch(ctypes.byref(now), -1, 0)
        return bool(now.value & control.met)

    try:
        switch(ctypes.byref(saved), ~(control.flush | control.met), control.flush * flushes)
        yield has_met_one
    finally:
        switch(ctypes.byref(now), 0, saved.value)
