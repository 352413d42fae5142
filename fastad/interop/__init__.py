"""Working with NumPy, DLPack and safetensors."""

from fastad.interop import numpy as _numpy  # noqa: F401  (this only attaches methods)
from fastad.interop.dlpack import from_dlpack
from fastad.interop.files import load, save

__all__ = ["from_dlpack", "load", "save"]
