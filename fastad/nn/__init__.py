"""Building blocks of neural networks, as in `torch.nn`."""

# ruff: noqa: F403
import sys as _sys

from fastad.nn import functional, init, modules, parameter
from fastad.nn.modules.activation import *
from fastad.nn.modules.container import *
from fastad.nn.modules.linear import *
from fastad.nn.modules.module import *
from fastad.nn.parameter import Parameter

__all__ = ["Parameter", "functional", "init", "modules", "parameter"]
for _name, _module in sorted(_sys.modules.items()):
    if _name.startswith("fastad.nn.modules."):
        __all__ += getattr(_module, "__all__", [])
