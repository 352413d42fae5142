"""The edge of a transform: arrays and floats go in as tensors, and results come out to match."""

from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np

from fastad.core.arguments import LIVE_TYPES, argument_tensor
from fastad.core.mode import mode, next_serial, switched
from fastad.core.node import Leaf
from fastad.core.tensor import Tensor, to_tensor
from fastad.core.trees import children, is_container, leaves, rebuilt, tree_map
from fastad.graph.primitives import basic as p


class Call:
    """One call of a user's function, with its live arguments converted to tensors."""

    has_widened = False  # whether NumPy's promotion has given a wider float than torch's would

    def __init__(
        self, args: Any, kwargs: dict[str, Any], convert: Callable[[Any], Tensor] = argument_tensor
    ) -> None:
        self._start = next_serial()
        self._originals: dict[int, Any] = {}  # by the id of what the function gets instead
        self._containers: list[tuple[Any, Any, list[Any], list[Any]]] = []
        self._tensors_given = self._arrays_given = False
        self.args = [self._converted(argument, convert) for argument in args]
        self.kwargs = {name: self._converted(value, convert) for name, value in kwargs.items()}
        self.changed_a_container = False

    def _converted(self, value: Any, convert: Callable[[Any], Tensor]) -> Any:
        if isinstance(value, LIVE_TYPES):
            self._tensors_given |= isinstance(value, Tensor)
            self._arrays_given |= not isinstance(value, Tensor)
            converted = convert(value)
        elif is_container(value):
            parts = [self._converted(child, convert) for child in children(value)]
            converted = value if all(map(is_, parts, children(value))) else rebuilt(value, parts)
            self._containers.append((value, converted, list(converted), parts))
        else:
            return value
        self._originals[id(converted)] = value
        return converted

    def run(self, function: Callable[..., Any]) -> Any:
        try:
            with switched(call=mode.call or self):
                return function(*self.args, **self.kwargs)
        finally:
            self._hand_back()

    def _hand_back(self) -> None:
        """What the function did to a converted list or dict, it would have done to the original."""
        for original, converted, keys, parts in self._containers:
            now, before = [*converted, *children(converted)], [*keys, *parts]
            if len(now) != len(before) or not all(map(is_, now, before)):
                self.changed_a_container = True
                if converted is not original:
                    restored = rebuilt(converted, list(map(self._restored, children(converted))))
                    original.clear()
                    (original.update if isinstance(original, dict) else original.extend)(restored)

    def _restored(self, value: Any) -> Any:
        return self._originals[id(value)] if id(value) in self._originals else self.returned(value)

    def fresh(self, results: Any) -> Any:
        """`results` with a copy of each tensor and array, as a replay would give."""
        return tree_map(self._copy, results)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return ArrayResult(self._copy(to_tensor("result", value)))
        if not isinstance(value, Tensor):
            return value
        is_new_leaf = isinstance(edge := value._edge(), Leaf) and edge.serial > self._start
        with switched(grad_enabled=True):
            return value if is_new_leaf else p.clone(value, param="C")

    def gives_arrays(self, results: Any) -> bool:
        if self._tensors_given or not self._arrays_given or mode.recorder or mode.levels:
            return False
        tensors = [leaf for leaf in leaves(results) if isinstance(leaf, Tensor)]
        return not any(each.requires_grad or each.is_cuda for each in tensors)

    def returned(self, results: Any) -> Any:
        """`results` as NumPy arrays, if those went in and no result needs grad."""
        as_arrays = self.gives_arrays(results)

        def convert(value: Any) -> Any:
            if isinstance(value, ArrayResult):
                return value.tensor if mode.recorder else value.tensor._storage.array
            return value._storage.array if as_arrays and isinstance(value, Tensor) else value

        return tree_map(convert, results)


class ArrayResult:
    """A NumPy array among a function's results, which stays one whatever the others become."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def run_eagerly(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    call = Call(args, kwargs)
    return call.returned(call.fresh(call.run(function)))
