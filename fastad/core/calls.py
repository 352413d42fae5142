"""The edge of a transform: arrays and floats go in as tensors, and results come out to match."""

from collections.abc import Callable, Iterable
from functools import cached_property
from operator import is_, itemgetter
from typing import Any

import numpy as np

from fastad.common.dtypes import SUPPORTED
from fastad.core.arguments import LIVE_TYPES, ArrayTensor, NumberTensor, argument_tensor
from fastad.core.fields import attributes_of, instance_of, set_attributes
from fastad.core.mode import mode, next_serial, switched
from fastad.core.node import Leaf
from fastad.core.tensor import StandIn, Tensor, to_tensor
from fastad.core.trees import (
    Keeps,
    children,
    closed,
    dataclasses_in,
    is_container,
    leaves,
    marked_leaves,
    opened,
    rebuilt,
    refilled,
    replaced,
    tree_map,
)
from fastad.graph.primitives import basic as p


def is_live(value: Any, is_field: bool) -> bool:
    """Whether an argument arrives as a tensor. In a dataclass, what no tensor can be is left."""
    if not is_field or isinstance(value, Tensor) or type(value) is float:
        return isinstance(value, LIVE_TYPES)
    return (
        type(value) is np.ndarray or isinstance(value, np.floating)
    ) and value.dtype in SUPPORTED


def _contents(container: Any) -> Any:
    """A shallow copy, which for a dataclass is a dict."""
    if is_container(container):
        return rebuilt(container, children(container))
    return attributes_of(container)


def set_contents(container: Any, contents: Any) -> None:
    if is_container(container):
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(contents)
    else:
        set_attributes(container, contents)


class Call:
    """One call of a user's function, with its live arguments converted to tensors.

    Of the dataclasses among them, only the `instances` are converted. Others are passed as is.
    """

    has_widened = False  # whether NumPy's promotion has given a wider float than torch's would
    has_hashed = False  # a float that may be a dataclass's

    def __init__(
        self,
        args: Any,
        kwargs: dict[str, Any],
        convert: Callable[[Any, bool], Tensor] = argument_tensor,
        instances: Iterable[Any] = (),
    ) -> None:
        self._start, self._convert = next_serial(), convert
        self._is_inlined = bool(mode.recorder) and convert is argument_tensor
        self.instances = list(instances)
        self._places = {id(each): place for place, each in enumerate(self.instances)}
        self._copies: dict[int, Any] = {}  # by the id of each of those
        self._originals: dict[
            int, tuple[Any, Any]
        ] = {}  # each beside what stands for it, by its id
        self._containers: list[tuple[Any, Any, Any, bool]] = []
        self._changes: list[tuple[Any, Any]] = []  # containers, with what they held
        self._given: set[type] = set()  # of Tensor, np.ndarray and float
        self._given_in_fields: set[type] = set()
        self.args = [self._converted(argument) for argument in args]
        self.kwargs = {name: self._converted(value) for name, value in kwargs.items()}
        self._convert = argument_tensor  # a run's own would keep that run alive

    # Going in

    def _converted(self, value: Any, is_field: bool = False) -> Any:
        if type(value) is Tensor and self._convert is argument_tensor and not is_field:
            self._given.add(Tensor)
            converted: Any = value
        elif is_live(value, is_field):
            kind = next((each for each in (Tensor, np.ndarray) if isinstance(value, each)), float)
            (self._given_in_fields if is_field else self._given).add(kind)
            converted = self._convert(value, is_field)
        elif is_container(value):
            parts = [self._converted(child, is_field) for child in children(value)]
            converted = value if all(map(is_, parts, children(value))) else rebuilt(value, parts)
            if not isinstance(value, tuple):
                self._containers.append((value, converted, _contents(converted), is_field))
        elif id(value) in self._copies:
            return self._copies[id(value)]
        elif id(value) in self._places:
            attributes = attributes_of(value)
            parts = [self._converted(child, True) for child in attributes.values()]
            is_same = all(map(is_, parts, attributes.values()))
            converted = value if is_same else instance_of(type(value), attributes, parts)
            self._containers.append((value, converted, _contents(converted), True))
            self._copies[id(value)] = converted
        else:
            return value
        self._originals[id(converted)] = value, converted
        return converted

    def open(self, arguments: Any) -> Any:
        """Some of `args`, with their dataclasses opened and converted, for a transform to vary."""
        tree = opened(arguments)
        found = dataclasses_in(tree)
        for fields in found:
            for name in list(fields):  # these will be computed again, from the varied fields
                if isinstance(getattr(fields.kind, name, None), cached_property):
                    del fields[name]
        if not found:
            return tree
        marked = marked_leaves(tree)
        parts = [self._converted(leaf, True) if is_field else leaf for leaf, is_field in marked]
        self._given |= self._given_in_fields
        return refilled(tree, parts)

    @property
    def has_converted_fields(self) -> bool:
        return bool(self._copies and self._given_in_fields - {Tensor})

    def original(self, value: Any) -> Any:
        """The argument that `value` stands for, if any, or else itself."""
        return self._originals.get(id(value), (value,))[0]

    # Changes to containers

    def run(self, function: Callable[..., Any]) -> Any:
        outer, in_function = mode.call, mode.in_function
        try:
            mode.call, mode.in_function = outer or self, False
            return function(*self.args, **self.kwargs)
        finally:
            mode.call, mode.in_function = outer, in_function
            self._hand_back()

    def _hand_back(self) -> None:
        """What the function did to a converted container, it would have done to the original."""
        for original, converted, before, is_field in self._containers:
            now = _contents(converted)
            items, old_items = [*now, *children(now)], [*before, *children(before)]
            if len(items) != len(old_items) or not all(map(is_, items, old_items)):
                self._changes.append(
                    (original, before if converted is original else _contents(original))
                )
                if converted is not original or is_field:
                    parts = [self._restored(child, is_field) for child in children(now)]
                    set_contents(original, rebuilt(now, parts))

    def _restored(self, value: Any, is_field: bool) -> Any:
        if id(value) in self._originals:
            return self.original(value)
        if not is_field:
            return self.returned(value)

        def restore(leaf: Any) -> Any:
            if id(leaf) in self._originals or self._is_inlined or not _stands_in(leaf):
                return self.original(leaf)
            array = leaf._storage.array
            if isinstance(leaf, NumberTensor):
                return array.item()
            return array if leaf._is_array else array[()]

        return closed(replaced(self.open_results(value), restore))

    @property
    def changed_a_container(self) -> bool:
        return bool(self._changes)

    def undo(self) -> None:
        """Give each container among the arguments the contents that it had."""
        for container, contents in self._changes:
            set_contents(container, contents)

    # Coming out

    def open_results(self, results: Any, is_old: Keeps | None = None) -> Any:
        """With the dataclasses that the function made opened: by default, those of new tensors."""
        is_kept = is_old or self._has_no_new_tensor
        return opened(results, lambda each: id(each) in self._originals or is_kept(each))

    def _has_no_new_tensor(self, instance: Any) -> bool:
        tensors = (leaf for leaf in leaves(opened(instance)) if isinstance(leaf, Tensor))
        return all(each._storage.serial < self._start for each in tensors)

    def fresh(self, results: Any, is_old: Keeps | None = None, amend: Any = None) -> Any:
        """`results`, opened, with a copy of each tensor and array, as a replay would give."""
        tree = self.open_results(results, is_old)
        tree = amend(tree) if amend else tree
        return refilled(tree, (self._copy(*each) for each in marked_leaves(tree)))

    def _copy(self, value: Any, is_field: bool) -> Any:
        if isinstance(value, np.ndarray):
            return ArrayResult(self._clone(to_tensor("result", value)))
        if not isinstance(value, Tensor):
            place = self._places.get(id(self.original(value)))
            return value if place is None else InstanceResult(place)
        # What Python would compute from a dataclass's arrays and floats keeps its type.
        if self._places and not self._is_inlined and _stands_in(value):
            fields = self._given_in_fields
            may_be_plain = np.ndarray in fields or (fields == {float} and Tensor not in self._given)
            if type(value) is ArrayTensor and may_be_plain:
                return ArrayResult(self._clone(value))
            if isinstance(value, NumberTensor) and (is_field or float not in self._given):
                return ArrayResult(self._clone(value), "plain")
        return self._clone(value)

    def _clone(self, tensor: Tensor) -> Tensor:
        if (edge := tensor._edge()) is None:
            return p.clone(tensor, param="C")
        is_new_leaf = isinstance(edge, Leaf) and edge.serial > self._start
        with switched(grad_enabled=True):
            return tensor if is_new_leaf else p.clone(tensor, param="C")

    def gives_arrays(self, results: Any) -> bool:
        given = self._given
        if self._given_in_fields and dataclasses_in(results):
            given = given | self._given_in_fields
        given = given or self._given_in_fields - {float}  # which are as a rule settings
        if not given or Tensor in given or mode.recorder or mode.levels:
            return False
        tensors = [leaf for leaf in leaves(results) if isinstance(leaf, Tensor)]
        return not any(each.requires_grad or each.is_cuda for each in tensors)

    def returned(self, results: Any) -> Any:
        """`results`, closed, as NumPy arrays if those went in and no result needs grad."""
        as_arrays = self.gives_arrays(results)

        def convert(value: Any) -> Any:
            if isinstance(value, ArrayResult):
                array = value.tensor._storage.array
                return value.tensor if mode.recorder else FORMS[value.form](array)
            if isinstance(value, InstanceResult):
                return self.instances[value]
            return value._storage.array if as_arrays and isinstance(value, Tensor) else value

        return closed(tree_map(convert, results))


def _stands_in(value: Any) -> bool:
    """Whether plain Python would have an array or a number here, and nothing would be lost."""
    return isinstance(value, StandIn) and not (value.requires_grad or value.is_cuda or mode.levels)


FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "array": np.asarray,
    "scalar": itemgetter(()),
    "plain": np.ndarray.tolist,
}


class ArrayResult:
    """A NumPy array among the results, or Python's numbers, whatever the others become."""

    def __init__(self, tensor: Tensor, form: str = "array") -> None:
        self.tensor, self.form = tensor, form


class InstanceResult(int):
    """Among the results, the dataclass at this place in a call's `instances`."""


def instances_in(tree: Any) -> list[Any]:
    """The dataclasses that were opened in a tree."""
    return [fields.source for fields in dataclasses_in(tree)]


def is_plain(tree: Any) -> bool:
    """Whether it holds nothing that a call would copy or convert."""
    if is_container(tree):
        return all(map(is_plain, children(tree)))
    return type(tree) in (type(None), bool, int, float, str)


def run_eagerly(
    function: Callable[..., Any], args: Any, kwargs: dict[str, Any], instances: Iterable[Any] = ()
) -> Any:
    call = Call(args, kwargs, instances=instances)
    if is_plain(results := call.run(function)):
        return results
    if type(results) is Tensor and Tensor in call._given:
        return call._clone(results)
    return call.returned(call.fresh(results))
