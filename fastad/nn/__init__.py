"""Building blocks of neural networks, as in `torch.nn`."""

from fastad.common.lazy import answer_other_names
from fastad.common.pickles import publish
from fastad.nn import functional, init, modules, parallel, parameter, utils
from fastad.nn.modules import *  # noqa: F403
from fastad.nn.parallel import DataParallel

__all__ = ["DataParallel", "functional", "init", "modules", "parallel", "parameter", "utils"]
__all__ += modules.__all__
answer_other_names(__name__)
publish(__name__)
