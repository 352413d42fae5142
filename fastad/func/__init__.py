"""Transforms, which turn a function into its derivative or its batched form, as in `torch.func`."""

from typing import TYPE_CHECKING

from fastad.common.lazy import answer_other_names
from fastad.func.gradients import _Gradient as _Gradient  # where pickles look for it
from fastad.func.gradients import grad, grad_and_value, value_and_grad
from fastad.func.jacobians import hessian, jacfwd, jacrev
from fastad.func.mapping import vmap
from fastad.func.products import jvp, linearize, vjp
from fastad.func.vectors import ravel

if TYPE_CHECKING:
    from fastad.func.sparse import sparse_hessian, sparse_jacobian
    from fastad.nn.stateless import functional_call, stack_module_state
else:
    answer_other_names(
        __name__,
        functional_call="fastad.nn.stateless:functional_call",
        sparse_hessian="fastad.func.sparse:sparse_hessian",
        sparse_jacobian="fastad.func.sparse:sparse_jacobian",
        stack_module_state="fastad.nn.stateless:stack_module_state",
    )

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "linearize",
    "ravel", "sparse_hessian", "sparse_jacobian", "stack_module_state", "value_and_grad", "vjp",
    "vmap",
]  # fmt: skip
