"""Modules that zero a random part of their input while training."""

from typing import Any

from fastad.nn.modules.declared import Declared, with_options


def check_probability(owner: object, p: Any) -> None:
    if isinstance(p, bool) or not 0 <= p <= 1:
        raise ValueError(
            f"{type(owner).__name__}: the dropout probability must be between 0 and 1, not {p}"
        )


@with_options
class _DropoutNd(Declared, shows="p={p}, inplace={inplace}"):
    p: float = 0.5
    inplace: bool = False

    def _keep(self, options: dict[str, Any]) -> None:
        check_probability(self, options["p"])
        super()._keep(options)

    def _option_names(self) -> list[str]:
        return [*super()._option_names(), "training"]


class Dropout(_DropoutNd, calls="dropout"):
    """A layer that in training zeroes each element by the chance `p`, or divides it by `1 - p`."""


class Dropout1d(_DropoutNd, calls="dropout1d"):
    """`Dropout` of whole channels, in an input of (batch, channels, length)."""


class Dropout2d(_DropoutNd, calls="dropout2d"):
    """`Dropout` of whole channels, in an input of (batch, channels, height, width)."""
