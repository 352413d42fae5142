"""A warning that depends on values, and that a replay gives too."""

from typing import Any

import numpy as np

from fastad.autograd.function import Function
from fastad.core.lines import warn
from fastad.core.mode import mode
from fastad.core.read import everywhere
from fastad.core.tensor import Tensor, constant


def warn_unless(holds: Tensor, message: str, category: type[Warning]) -> None:
    """Warn in each call in which it fails, replays too. Native code cannot, and goes on."""
    if mode.recorder and mode.recorder.stands_alone():
        return
    if not everywhere(holds, only_if_taken=True):
        _Warning.apply(message, category, constant(np.array(True)))


class _Warning(Function):
    """It reads a value, and so a replay calls it again."""

    @staticmethod
    def forward(ctx: Any, message: str, category: type[Warning], has_failed: Tensor) -> Tensor:
        if has_failed:
            warn(message, category)
        return has_failed
