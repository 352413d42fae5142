"""The methods that give a tensor other memory, another shape or another history."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from fastad.core.access import without_history
from fastad.core.rebind import become_view, cut_history, set_data
from fastad.core.tensor import Tensor, attribute, method
from fastad.ops import views
from fastad.ops.naming import attach


def data(self: Tensor) -> Tensor:
    """A tensor over the same memory, whose writes autograd overlooks. Assigning one rebinds it."""
    return without_history(self, versioned=False)


attribute(data, set_data)


@method
def detach_(self: Tensor) -> Tensor:
    """This tensor, cut off from its history and made a leaf."""
    return cut_history(self)


def _attach_reshaping(view: Callable[..., Tensor]) -> None:
    name = f"{view.__name__}_"

    @wraps(view, assigned=[], updated=[])
    def reshape_in_place(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return become_view(name, self, lambda before: view(before, *args, **kwargs))

    attach(name, reshape_in_place, f"This tensor, reshaped in place as by `{name[:-1]}`.")


for _view in (views.squeeze, views.unsqueeze, views.t, views.transpose):
    _attach_reshaping(_view)
