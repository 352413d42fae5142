"""The steps that are kept, so that the solution can be read between them afterwards."""

from typing import NamedTuple

import fastad as fa
from fastad import Tensor
from fastad.scipy.integrate._problem import Point, Problem, interpolate


class History(NamedTuple):
    """A table with a slot for each step or, if the `times` to read are known, for each of those.

    A step then takes the slot of the first time that it may cover, and a later step takes it over
    if it did not. A slot with a size of zero is empty, and a spare one takes what is not needed.
    """

    starts: Tensor
    sizes: Tensor
    pieces: Tensor
    slot: Tensor  # that was written last
    steps: Tensor  # that were accepted

    @staticmethod
    def empty(at: Point, times: Tensor | int) -> "History":
        slots = (times if isinstance(times, int) else len(times)) + 1
        columns = (each.expand(slots, *each.shape) for each in (at.t, at.size, at.piece))
        starts, sizes, pieces = columns
        return History(starts, sizes, pieces, at.size.long(), at.size.long())

    def extended(
        self, start: Tensor, to: Point, is_accepted: Tensor, times: Tensor | int, problem: Problem
    ) -> tuple["History", Tensor]:
        """With one more step, and whether that has a new slot."""
        slot, sign = self.steps, problem.direction
        if isinstance(times, Tensor):
            slot = fa.searchsorted(sign * times, sign * start)
        spare = len(self.sizes) - 1
        index = fa.where(is_accepted, slot.clamp(max=spare), spare)[None]
        columns = zip(self[:3], (start, to.size, to.piece), strict=True)
        starts, sizes, pieces = (column.index_copy(0, index, new[None]) for column, new in columns)
        return History(starts, sizes, pieces, slot, self.steps + is_accepted), slot != self.slot

    def at_own_times(self, times: Tensor) -> Tensor:
        slots = fa.arange(len(self.sizes), device=times.device)
        return self._states(
            fa.where(self.sizes != 0, slots, 0).cummax(0).values[: len(times)], times
        )

    def at_any_times(self, times: Tensor, sign: Tensor) -> Tensor:
        """If it has a slot for each step. Beyond both ends it extrapolates."""
        edges = fa.where(self.sizes != 0, sign * self.starts, fa.inf)
        return self._states(fa.searchsorted(edges[1:-1], sign * times), times)

    def _states(self, slots: Tensor, times: Tensor) -> Tensor:
        sizes = fa.where(self.sizes != 0, self.sizes, 1)[slots]
        return interpolate(self.pieces[slots], (times - self.starts[slots]) / sizes)
