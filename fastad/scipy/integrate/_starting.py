"""The size of the first step, and of the steps of a solution that starts at rest."""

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
    """A solution at an equilibrium has no error, however long the steps, but its derivatives do.

    So if it `holds`, steps keep to `size` for as long as the state stays within `margin` of `y`.
    """

    holds: Tensor
    start: Tensor
    y: Tensor
    margin: Tensor
    size: Tensor
    share: Tensor  # of a time scale, that a step may take

    @staticmethod
    def of(problem: Problem, at: Point) -> "Rest | None":
        if not (at.y.requires_grad or at.slope.requires_grad):
            return None
        with fa.no_grad():
            span, scale, rtol = abs(problem.end - at.t), problem.scale(at.y), problem.rtol.min()
            margin, share = scale / rtol.sqrt(), (1000 * rtol).pow(1 / 5).clamp(max=1)
            # Two steps of the power method, by differences, give the fastest rate.
            push = 1 + fa.arange(len(at.y), dtype=span.dtype, device=span.device).cos() / 2
            for _ in range(2):
                push = push / push.norm() * 1e-7 * (1 + at.y.norm())
                response = problem.slope(at.t, at.y + push) - at.slope
                rate = response.norm() / push.norm()
                push = fa.where((rate > 0) & rate.isfinite(), response, push)
            size = share / fa.maximum(rate.nan_to_num(0, 0), _FEWEST_STEPS / span)
            holds = (span * abs(at.slope) <= margin).all()
            return Rest(holds, at.t.detach(), at.y.detach(), margin, size, share)

    def limited(
        self, size: Tensor, holds: Tensor, at: Point, is_implicit: bool
    ) -> tuple[Tensor, Tensor]:
        """The size, and whether it is still at rest. An implicit method may outgrow transients."""
        with fa.no_grad():
            holds = holds & (abs(at.y - self.y) <= self.margin).all()
            elapsed = abs(at.t - self.start) * is_implicit
            limit = fa.maximum(self.size, self.share * elapsed / _FEWEST_STEPS)
            return fa.where(holds, fa.minimum(size, limit), size), holds
