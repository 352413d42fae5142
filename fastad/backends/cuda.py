"""The switch for TF32, which changes nothing."""

from types import SimpleNamespace

matmul = SimpleNamespace(allow_tf32=False)
