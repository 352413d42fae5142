"""Utilities, as in `torch.utils`."""

from typing import TYPE_CHECKING

from fastad.common.lazy import answer_other_names
from fastad.utils import checkpoint, dlpack

if TYPE_CHECKING:
    from fastad.utils import data

__all__ = ["checkpoint", "data", "dlpack"]
answer_other_names(
    __name__, **{name: f"{__name__}.{name}:" for name in ("data", "hooks", "tensorboard")}
)
