"""The switches that torch's programs set for repeatable results, which need none here.

Replays give the same bits for the same inputs, and no product uses TF32.
"""

from fastad.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
