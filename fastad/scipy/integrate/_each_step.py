"""An array with an axis of steps, whose number Python learns only if it has to.

That would take a tape for each number, and most code wants only the last step.
"""

from collections.abc import Callable, Iterator
from typing import Any

from fastad import Tensor
from fastad.core.arguments import ArrayTensor
from fastad.scipy._solvers import Lazy


class EachStep(Lazy):
    """The steps are along the first or the last `axis`. Only `whole` reads their number."""

    _last: Tensor
    _axis: int

    @classmethod
    def of(cls, last: Tensor, whole: Callable[[], Tensor], axis: int = -1) -> "EachStep":
        self = cls._made_by(whole, is_array=True)
        self._last, self._axis = last, axis
        return self

    @property
    def T(self) -> Any:
        return self.of(self._last, lambda: self._plain.t(), -1 - self._axis)

    def __iter__(self) -> Iterator[Any]:
        count = len(self._last) if self._last.ndim and self._axis else len(self._plain)
        return map(self.__getitem__, range(count))

    def __getitem__(self, index: Any) -> Any:
        parts, ndim = [*index] if isinstance(index, tuple) else [index], self._last.ndim + 1
        if parts and parts[0] is ...:
            parts[:1] = [slice(None)] * (ndim + 1 - len(parts))
        is_basic = len(parts) <= ndim and all(type(part) in (int, slice) for part in parts)
        if is_basic and not self._is_made():
            parts += [slice(None)] * (ndim - len(parts))
            steps = parts.pop(self._axis)
            if steps == -1:
                return ArrayTensor(self._last[tuple(parts)].clone())
            if steps == slice(None):
                return self.of(self._last[tuple(parts)], lambda: self._plain[index], self._axis)
        return super().__getitem__(index)
