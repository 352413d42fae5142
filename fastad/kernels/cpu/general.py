"""Kernels that serve many sizes, and give the bits that the kernel for each size would.

Such a kernel has one more operand, the last, which holds the `Free` numbers as int64s. It is
emitted from a form that lacks them, so it cannot depend on their values by accident.
"""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple

from fastad.graph.primitives.convolution import ROLES
from fastad.graph.tasks import Lookup, Loop, Nonzero, Product, Routine, Task, Term
from fastad.kernels.cpu import complex_lapack, fourier, lapack
from fastad.kernels.cpu.convolution_plan import plan_general_convolution
from fastad.kernels.cpu.nest import plan_general_loop
from fastad.kernels.cpu.product_plan import plan_general_product
from fastad.kernels.cpu.sizes import Free, renumbered
from fastad.kernels.cpu.target import Target


class Form(NamedTuple):
    """A task and its plan, if its kind has one, with `...` for each number that is left open."""

    task: Any
    plan: Any

    @property
    def operands(self) -> int:
        """How many the task has of its own."""
        if isinstance(self.task, Loop | Routine):
            return len(self.task.strides if isinstance(self.task, Loop) else self.task.shapes)
        return {Product: 3, Lookup: 3, Nonzero: 2}[type(self.task)]

    def filled(self, number: Callable[[], Any]) -> "Form":
        """The form with the next `number()` in each open place."""
        return _mapped(self, lambda leaf: number() if leaf is ... else leaf)


def generalised(task: Task, target: Target) -> tuple[Form, list[int]]:
    """The form of a task with `Free` numbers, and the values of its open places."""
    plan: Any = None
    if isinstance(task, Loop):
        task, plan = plan_general_loop(task, target)
    elif isinstance(task, Product):
        task, plan = replace(task, parallel=True), plan_general_product(task, target)
    elif isinstance(task, Routine) and task.name in ROLES and all(map(all, task.shapes)):
        task, plan = replace(task, parallel=True), plan_general_convolution(task, target)
    elif isinstance(task, Routine) and task.name in lapack.ROUTINES:
        task = lapack.with_needed_sizes(task)
    elif isinstance(task, Routine) and task.name in fourier.ROUTINES | complex_lapack.ROUTINES:
        task = renumbered(task, int)
    numbers: list[int] = []

    def opened(leaf: Any) -> Any:
        if type(leaf) is not Free:
            return leaf
        numbers.append(int(leaf))
        return ...

    return _mapped(Form(task, plan), opened), numbers


def _mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """The tree of sequences and dataclasses with other leaves. Lists become tuples, to hash."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return tuple([_mapped(each, change) for each in tree])
    if isinstance(tree, tuple):
        return tree if kind is Term else kind(*[_mapped(each, change) for each in tree])
    if not isinstance(tree, int) and is_dataclass(kind):
        return kind(*[_mapped(each, change) for each in vars(tree).values()])
    return change(tree)
