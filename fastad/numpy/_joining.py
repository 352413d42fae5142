"""`r_` and `c_`, which join what they are indexed with."""

from typing import Any

import numpy as np

from fastad.core.tensor import Tensor
from fastad.interop.numpy.dispatch import computed, dispatch
from fastad.interop.numpy.table import Entry, Unsupported, promoted, tensors_in
from fastad.ops.joining import cat


def _spelled_out(item: Any) -> Any:
    """A slice with an imaginary step is a `linspace`, whose ends may be tensors."""
    if not isinstance(item, slice):
        return item
    if isinstance(item.step, complex) and tensors_in((item.start, item.stop)):
        return np.linspace(0 if item.start is None else item.start, item.stop, int(abs(item.step)))
    return np.r_[item]


class _Joiner:
    """NumPy's `r_` or `c_`, which also takes tensors and lists of them."""

    def __init__(self, name: str) -> None:
        self._name, self._numpys = name, getattr(np, name)

    def __reduce__(self) -> str:
        return self._name

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if not tensors_in([(e.start, e.stop) if isinstance(e, slice) else e for e in items]):
            return self._numpys[key]

        def compute(*items: Any) -> Any:
            return computed(Entry(self._joined, arrays=0, takes_complex=True), items, {})

        parts = [*map(_spelled_out, items)]
        return dispatch(f"numpy.{self._name}", lambda *e: self._numpys[e], compute, parts, {})

    def _joined(self, *items: Any) -> Tensor:
        layout = items[:1] if isinstance(items[0], str) else ()
        if layout in (("r",), ("c",)):
            raise Unsupported("is not supported with a matrix for its result")
        # NumPy finds where each part gets its axes of size one.
        parts = [
            part.reshape(self._numpys[*layout, np.empty(part.shape, bool)].shape)
            for part in promoted(*items[len(layout) :])
        ]
        return cat(parts, int(layout[0].partition(",")[0]) if layout else self._numpys.axis)


r_, c_ = _Joiner("r_"), _Joiner("c_")
