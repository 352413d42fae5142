"""From a task to the plan that runs it."""

from functools import lru_cache
from typing import Any

from fastad.graph.primitives.convolution import ROLES
from fastad.graph.tasks import Lookup, Loop, Nonzero, Routine
from fastad.kernels.cuda.language.source import Plan
from fastad.kernels.cuda.plans.lookup import plan_lookup, plan_nonzero
from fastad.kernels.cuda.plans.loop import plan_loop
from fastad.kernels.cuda.plans.scans import STEPS, plan_scan
from fastad.kernels.cuda.products.choice import plan_product
from fastad.kernels.cuda.products.convolution import plan_convolution


@lru_cache(maxsize=4096)
def plan(task: Any) -> Plan | None:
    """The task's plan, or None if it has to go through the CPU. A loop must have no `blocks`."""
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
