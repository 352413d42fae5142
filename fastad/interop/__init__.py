"""Working with NumPy, DLPack and safetensors. `__all__` is public in `fastad`."""

from fastad import utils
from fastad.interop import numpy as _numpy  # noqa: F401  (this only attaches methods)
from fastad.interop.dlpack import from_dlpack
from fastad.interop.files import load, save

__all__ = ["from_dlpack", "load", "save", "utils"]
