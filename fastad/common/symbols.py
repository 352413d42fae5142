"""Torch's memory formats, and the dtype that fastad knows only by name."""

from enum import Enum
from typing import Any


class Symbol(Enum):
    """Constants that programs pass and compare. No tensor has the dtype here."""

    contiguous_format, preserve_format, channels_last = range(3)
    bfloat16 = 3

    def __repr__(self) -> str:
        return f"fastad.{self.name}"

    __str__ = __repr__
    __module__ = "fastad"  # where pickle looks for the name below

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.name
