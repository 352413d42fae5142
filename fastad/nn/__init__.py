"""Building blocks of neural networks, as in `torch.nn`."""

from fastad.nn import functional

__all__ = ["functional"]
