"""Building blocks of neural networks, as in `torch.nn`."""

from fastad.common.lazy import answer_other_names
from fastad.common.pickles import publish
from fastad.nn import functional, init, modules, parameter, utils
from fastad.nn.modules import *  # noqa: F403

__all__ = [*modules.__all__, "functional", "init", "modules", "parameter", "utils"]
answer_other_names(__name__)
publish(__name__)
