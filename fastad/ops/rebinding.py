"""The methods that give a tensor other memory, another shape or another history."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastad.core.access import without_history
from fastad.core.rebind import become_view, cut_history, set_data
from fastad.core.tensor import Tensor, method
from fastad.ops import views
from fastad.ops.arguments import named

Tensor.data = property(partial(without_history, versioned=False), set_data)  # type: ignore[attr-defined]


@method
def detach_(self: Tensor) -> Tensor:
    return cut_history(self)


def _attach_reshaping(view: Callable[..., Tensor]) -> None:
    name = f"{view.__name__}_"

    def reshape_in_place(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return become_view(name, self, lambda before: view(before, *args, **kwargs))

    method(named(name, reshape_in_place))


for _view in (views.squeeze, views.unsqueeze, views.t, views.transpose):
    _attach_reshaping(_view)
