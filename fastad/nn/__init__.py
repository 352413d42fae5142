"""Building blocks of neural networks, as in `torch.nn`."""

# ruff: noqa: F403
import sys as _sys

from fastad.common.lazy import other_names
from fastad.common.pickles import publish
from fastad.nn import functional, init, modules, parameter, utils
from fastad.nn.modules.activation import *
from fastad.nn.modules.attention import *
from fastad.nn.modules.batchnorm import *
from fastad.nn.modules.container import *
from fastad.nn.modules.conv import *
from fastad.nn.modules.distance import *
from fastad.nn.modules.dropout import *
from fastad.nn.modules.flatten import *
from fastad.nn.modules.linear import *
from fastad.nn.modules.loss import *
from fastad.nn.modules.module import *
from fastad.nn.modules.normalization import *
from fastad.nn.modules.pooling import *
from fastad.nn.modules.rnn import *
from fastad.nn.modules.sparse import *
from fastad.nn.modules.transformer import *
from fastad.nn.modules.upsampling import *
from fastad.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "Parameter", "functional", "init", "modules", "parameter", "utils"]
for _name, _module in sorted(_sys.modules.items()):
    if _name.startswith("fastad.nn.modules."):
        __all__ += getattr(_module, "__all__", [])
vars(modules).update({name: globals()[name] for name in __all__ if name[0].isupper()})
__getattr__ = other_names(__name__)
publish(__name__)
