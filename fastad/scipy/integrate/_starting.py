"""The size of the first step, and of the steps of components that start at rest."""

import math
from functools import partial
from typing import NamedTuple

import fastad as fa
from fastad import Tensor
from fastad.scipy.integrate._problem import Point, Problem, rms

_FEWEST_STEPS = 20  # at rest, at the loosest tolerance


def first_size(problem: Problem, at: Point, order: int) -> Tensor:
    """Hairer, Norsett and Wanner's guess, from the slope and its change over a small Euler step."""
    scale, span = problem.scale(at.y), abs(problem.end - at.t)
    height, speed = rms(at.y, scale), rms(at.slope, scale)
    small = fa.where((height >= 1e-5) & (speed >= 1e-5), 0.01 * height / speed, 1e-6)
    h = problem.direction * (small := fa.minimum(small, span))
    bend = rms(problem.slope(at.t + h, at.y + h * at.slope) - at.slope, scale) / small
    fastest = fa.fmax(speed, bend)
    size = (0.01 / fastest) ** (1 / (order + 1))
    size = fa.where(fastest > 1e-15, size, (small / 1000).clamp(min=1e-6))
    return fa.minimum(fa.minimum(100 * small, size), span)


class Rest(NamedTuple):
    """A component at an equilibrium has no error, however long the steps, but its derivatives do.

    So steps keep to the time scale of those that stay within `margin` of their start, `y`.
    """

    problem: Problem
    y: Tensor
    margin: Tensor
    is_still: Tensor  # each component, at the start
    share: Tensor  # of a time scale, that a step may take

    @staticmethod
    def of(problem: Problem, at: Point) -> "Rest | None":
        if not (at.y.requires_grad or at.slope.requires_grad):
            return None
        with fa.no_grad():
            span, rtol = abs(problem.end - at.t), problem.rtol.min()
            margin, share = problem.scale(at.y) / rtol.sqrt(), (1000 * rtol).pow(1 / 5).clamp(max=1)
            return Rest(problem, at.y.detach(), margin, span * abs(at.slope) <= margin, share)

    def limited(
        self, size: Tensor, is_still: Tensor, at: Point, is_implicit: bool
    ) -> tuple[Tensor, Tensor]:
        """The size, and which components are still at rest."""
        with fa.no_grad():
            is_still = is_still & (abs(at.y - self.y) <= self.margin)
            shortened = partial(self._shortened, size, is_still, at, is_implicit)
            return fa.cond(is_still.any(), shortened, lambda: size), is_still

    def _shortened(self, size: Tensor, is_still: Tensor, at: Point, is_implicit: bool) -> Tensor:
        """An implicit method may outgrow transients."""
        start, end = self.problem.start, self.problem.end
        least_rate = is_still.all() / abs(end - start) * _FEWEST_STEPS
        time_scale = 1 / fa.maximum(self._fastest_rate(is_still, at), least_rate)
        elapsed = abs(at.t - start) * is_implicit
        return fa.minimum(size, self.share * fa.maximum(time_scale, elapsed / _FEWEST_STEPS))

    def _fastest_rate(self, is_still: Tensor, at: Point) -> Tensor:
        """By the power method, with differences. An oscillation shows only over two steps."""
        push = 1 + fa.arange(len(at.y), dtype=at.y.dtype, device=at.y.device).cos() / 2
        push, length = push * is_still, 1e-7 * (1 + (at.y * is_still).norm())
        growth = fa.ones_like(length)
        for _ in range(2):
            moved = at.y + push * length / push.norm().clamp(min=math.ulp(0) / math.ulp(1))
            push = fa.where(is_still, self.problem.slope(at.t, moved) - at.slope, 0)
            push = push.nan_to_num(0, 0, 0)
            growth = growth * push.norm() / length
        return growth.sqrt()
