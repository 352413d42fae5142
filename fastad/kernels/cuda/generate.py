"""From a task, or from one of a program's other instructions, to the plan that runs it."""

from functools import lru_cache
from typing import Any

from fastad.graph.primitives.convolution import ROLES
from fastad.graph.tasks import Lookup, Loop, Nonzero, Routine
from fastad.kernels.cuda.convolution import plan_convolution
from fastad.kernels.cuda.instructions import plan_copy, plan_guard, plan_scalars
from fastad.kernels.cuda.kernel import Plan
from fastad.kernels.cuda.lookup import plan_lookup, plan_nonzero
from fastad.kernels.cuda.loop import plan_loop
from fastad.kernels.cuda.product import plan_product
from fastad.kernels.cuda.scans import STEPS, plan_scan

__all__ = ["plan", "plan_copy", "plan_guard", "plan_scalars"]


@lru_cache(maxsize=4096)
def plan(task: Any) -> Plan | None:
    """None if the task has to go through the CPU. A loop must not have been cut into `blocks`."""
    if isinstance(task, Loop):
        return plan_loop(task)
    if isinstance(task, Lookup):
        return plan_lookup(task)
    if isinstance(task, Nonzero):
        return plan_nonzero(task)
    if not isinstance(task, Routine):
        return plan_product(task)
    if task.name in ROLES:
        return plan_convolution(task)
    return plan_scan(task) if task.name in STEPS else None
