"""A module that changes the resolution of images."""

from typing import Any

from fastad.nn.functional.arguments import Sizes
from fastad.nn.modules.declared import Declared, with_options


@with_options
class Upsample(Declared, calls="interpolate"):
    """A layer that resizes the axes after the channels, in the modes that `F.interpolate` has."""

    size: Sizes | None = None
    scale_factor: Any = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def extra_repr(self) -> str:
        target = "size" if self.scale_factor is None else "scale_factor"
        return f"{target}={getattr(self, target)!r}, mode={self.mode!r}"
