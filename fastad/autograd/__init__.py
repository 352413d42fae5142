"""Differentiation of eager tensors, as in `torch.autograd`."""

from fastad.autograd import function, functional
from fastad.autograd.anomaly import detect_anomaly, set_detect_anomaly
from fastad.autograd.finite_differences import GradcheckError, gradcheck, gradgradcheck
from fastad.autograd.function import Function
from fastad.autograd.gradients import backward, grad
from fastad.autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from fastad.autograd.samples import batch_jacobian
from fastad.autograd.variable import Variable
from fastad.common.lazy import answer_other_names

__all__ = [
    "Function", "GradcheckError", "Variable", "backward", "batch_jacobian", "detect_anomaly",
    "enable_grad", "function", "functional", "grad", "gradcheck", "gradgradcheck", "inference_mode",
    "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip
answer_other_names(__name__)
