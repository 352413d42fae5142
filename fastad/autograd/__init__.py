"""Reverse-mode differentiation of eager tensors, as in `torch.autograd`."""

from fastad.autograd.gradients import backward, grad
from fastad.autograd.modes import enable_grad, no_grad

__all__ = ["backward", "enable_grad", "grad", "no_grad"]
