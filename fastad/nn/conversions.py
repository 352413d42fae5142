"""The short names for `to`, which modules and packed sequences share."""

from collections.abc import Callable
from typing import Any, Self


class Convertible:
    __slots__ = ()
    to: Callable[..., Any]

    def _with_floats(self, dtype: str) -> Self:
        return self.to(dtype)

    def half(self) -> Self:
        """The result of `to(float16)`, which here leaves complex parameters alone."""
        return self._with_floats("float16")

    def float(self) -> Self:
        """The result of `to(float32)`, which here leaves complex parameters alone."""
        return self._with_floats("float32")

    def double(self) -> Self:
        """The result of `to(float64)`, which here leaves complex parameters alone."""
        return self._with_floats("float64")

    def cpu(self) -> Self:
        """The result of `to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """The result of `to(device)`, by default for the GPU."""
        return self.to(device="cuda" if device is None else device)
