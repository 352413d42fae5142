"""An initial value problem, and the values that its methods pass around."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import fastad as fa
from fastad import Tensor


class Problem(NamedTuple):
    """The equation y' = slope(t, y), from `start` to `end`, which may be the earlier."""

    slope: Callable[[Tensor, Tensor], Tensor]
    start: Tensor
    end: Tensor
    rtol: Tensor
    atol: Tensor
    max_step: Tensor

    @property
    def direction(self) -> Tensor:
        return fa.where(self.end < self.start, -1, fa.ones_like(self.start))

    def scale(self, *states: Tensor) -> Tensor:
        """The error that is allowed in each component."""
        return self.atol + self.rtol * fa.maximum(abs(states[0]), abs(states[-1]))


class Point(NamedTuple):
    """Where a step has ended, and that step's signed `size`.

    Its `piece` of the solution is the five coefficients that `interpolate` takes.
    """

    t: Tensor
    y: Tensor
    slope: Tensor
    size: Tensor
    piece: Tensor


class Attempt(NamedTuple):
    """A step, and the `growth` that its error asks of the next size. A rejected one has no history.

    `stiffness` is the size times the Jacobian's largest eigenvalue, if the method knows that.
    """

    is_accepted: Tensor
    growth: Tensor
    y: Tensor
    slope: Tensor
    piece: Tensor
    evaluations: Tensor | int
    stiffness: Tensor | None = None


def combined(weights: Sequence[float], slopes: list[Tensor]) -> Tensor:
    first, *rest = (w * slope for w, slope in zip(weights, slopes, strict=True) if w)
    return sum(rest, first)


def interpolate(piece: Tensor, fraction: Tensor) -> Tensor:
    """The state at a fraction of a step. The last three terms vanish at both of its ends."""
    start, change, first, second, third = piece.unbind(-2)
    s = fraction[..., None]
    return start + s * (change + (1 - s) * (first + s * (second + (1 - s) * third)))


def rms(errors: Tensor, scale: Tensor) -> Tensor:
    """An error of zero is none, even on a scale of zero."""
    return fa.where(errors == 0, 0, errors / scale).square().mean().sqrt()
