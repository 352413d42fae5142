"""From a task, or from one of a program's other instructions, to the plan that runs it."""

from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from fastad.graph.convolution import ROLES
from fastad.graph.tasks import Lookup, Loop, Nonzero, Routine
from fastad.kernels.cuda.kernel import Plan

_SCANS = ("cumsum", "cumprod", "cummax", "cummin", "recurrence")


def _lazily(module: str, name: str) -> Any:
    return getattr(import_module(f"fastad.kernels.cuda.{module}"), name)


@lru_cache(maxsize=4096)
def plan(task: Any) -> Plan | None:
    """None if the task has to go through the CPU. A loop must not have been cut into `blocks`."""
    if isinstance(task, Loop):
        return _lazily("loop", "plan_loop")(task)
    if isinstance(task, Lookup):
        return _lazily("lookup", "plan_lookup")(task)
    if isinstance(task, Nonzero):
        return _lazily("lookup", "plan_nonzero")(task)
    if not isinstance(task, Routine):
        return _lazily("product", "plan_product")(task)
    if task.name in ROLES:
        return _lazily("convolution", "plan_convolution")(task)
    return _lazily("scans", "plan_scan")(task) if task.name in _SCANS else None


def plan_scalars(instructions: np.ndarray) -> Plan:
    """One thread runs these rows of `Program.instructions`: scalar opcodes and small copies.

    Its only operand is the plan's `data`. It finds every address through the table, which must
    therefore hold the arena and the constants too.
    """
    return _lazily("instructions", "plan_scalars")(instructions)


def plan_copy(nbytes: int, guarded: bool = False) -> Plan:
    """Operands (destination, source), which do not overlap.

    If `guarded`, a third is the status word of `plan_guard`, and unless that is 0 nothing happens.
    """
    return _lazily("instructions", "plan_copy")(nbytes, guarded)


def plan_guard(nbytes: int) -> Plan:
    """Operands (value, expected, status, mark). The mark is a positive number, passed as an
    `ABSOLUTE` address: the guard's position plus one.

    `status` is an int64 that starts at 0. It ends as the lowest mark of those whose bytes differ.
    """
    return _lazily("instructions", "plan_guard")(nbytes)
