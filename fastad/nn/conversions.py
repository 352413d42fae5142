"""The short names for `to`, which modules and packed sequences share."""

from collections.abc import Callable
from typing import Any, Self


class Convertible:
    __slots__ = ()
    to: Callable[..., Any]

    def half(self) -> Self:
        """The result of `to(float16)`."""
        return self.to("float16")

    def float(self) -> Self:
        """The result of `to(float32)`."""
        return self.to("float32")

    def double(self) -> Self:
        """The result of `to(float64)`."""
        return self.to("float64")

    def cpu(self) -> Self:
        """The result of `to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """The result of `to(device)`, by default for the GPU."""
        return self.to(device="cuda" if device is None else device)
