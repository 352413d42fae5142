"""All that differs between operating systems and processors. It is imported with the package."""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

_IS_WINDOWS = sys.platform == "win32"

# Code in the small model must lie within 2 GB of its constants. JITLink maps them together, but
# llvmlite has only RuntimeDyld on Windows, which may put them on either side of a large array.
USES_JITLINK = not _IS_WINDOWS
CODE_MODEL = "small" if USES_JITLINK else "large"
# Makes a large frame touch each of its pages, so that it cannot step over the stack's guard page.
# Windows always does, and there LLVM would take this value for the name of a function.
STACK_PROBES = "" if _IS_WINDOWS else '"probe-stack"="inline-asm"'
# The C function, of no arguments, that lets another thread run.
YIELD = "SwitchToThread" if _IS_WINDOWS else "sched_yield"


def clock() -> tuple[str, str, tuple[float, float]]:
    """A C function that reads a steady clock, its leading arguments in LLVM IR, and its units.

    Its last argument points to two 64-bit words. The units are the seconds in a step of each.
    """
    if sys.platform == "win32":
        ctypes.windll.kernel32.QueryPerformanceFrequency(ctypes.byref(rate := ctypes.c_int64()))
        return "QueryPerformanceCounter", "", (1 / rate.value, 0)
    # On macOS, CLOCK_MONOTONIC counts only whole microseconds.
    return "clock_gettime", f"i32 {time.CLOCK_MONOTONIC_RAW}, ", (1, 1e-9)


class FloatControl(NamedTuple):
    """LLVM IR that reads the floating point control register into `%old`, and writes `%new` to it.

    Its bits `flush` make subnormals zero. Its bits `met` are set once there has been one.
    """

    declarations: str
    read: str
    write: str
    flush: int
    met: int


@cache
def float_control() -> FloatControl | None:
    import platform  # which is slow, and seldom needed

    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        return FloatControl(
            "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
            "%cell = alloca i64\nstore i64 0, ptr %cell\n"
            "call void @llvm.x86.sse.stmxcsr(ptr %cell)\n%old = load i64, ptr %cell",
            "store i64 %new, ptr %cell\ncall void @llvm.x86.sse.ldmxcsr(ptr %cell)",
            flush=0x8040,
            met=0x12,
        )
    if machine in ("aarch64", "arm64"):
        return FloatControl(
            "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
            "%old = call i64 @llvm.aarch64.get.fpcr()",
            "call void @llvm.aarch64.set.fpcr(i64 %new)",
            flush=1 << 24,
            met=0,
        )
    return None


def core_count() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory_bytes() -> int:
    """The size of the machine's memory. Windows promises none that it lacks, so needs no limit."""
    if sys.platform == "win32":
        return sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cache_folder() -> Path:
    """The folder for compiled code: `FASTAD_CACHE_DIR`, or else the system's usual place."""
    if chosen := os.environ.get("FASTAD_CACHE_DIR"):
        return Path(chosen)
    import platformdirs  # so that a host which lacks it can still choose a folder

    return Path(platformdirs.user_cache_dir("fastad"))


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """Call `os.register_at_fork`, unless the system has no fork."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)
