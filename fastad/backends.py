"""The switches that torch's programs set for repeatable results, which need none here.

Replays give the same bits for the same inputs, and no product uses TF32.
"""

from types import SimpleNamespace

__all__ = ["cuda", "cudnn"]

cudnn = SimpleNamespace(enabled=False, deterministic=True, benchmark=False, allow_tf32=False)
cuda = SimpleNamespace(matmul=SimpleNamespace(allow_tf32=False))
