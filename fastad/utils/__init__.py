"""Utilities, as in `torch.utils`."""

from fastad.utils import dlpack

__all__ = ["dlpack"]
