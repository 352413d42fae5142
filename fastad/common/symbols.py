"""Torch's memory formats, and the dtypes that fastad knows only by name."""

from enum import Enum


class Symbol(Enum):
    """Constants that programs pass and compare. No tensor has one of the three dtypes here."""

    contiguous_format, preserve_format, channels_last = range(3)
    bfloat16, complex64, complex128 = range(3, 6)

    def __repr__(self) -> str:
        return f"fastad.{self.name}"

    __str__ = __repr__
