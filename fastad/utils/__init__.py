"""Utilities, as in `torch.utils`."""

from fastad.utils import checkpoint, dlpack

__all__ = ["checkpoint", "dlpack"]
