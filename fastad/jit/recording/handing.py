"""What a function hands on without looking at it: to its caller, or to places that it never reads.

Such a value is an output of the tape. Each replay makes it anew, and puts it where Python would.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import is_
from types import FrameType
from typing import Any

import numpy as np

from fastad.common.devices import CPU
from fastad.common.dtypes import FLOAT64
from fastad.core.apply import cast
from fastad.core.calls import ArrayResult, Call, is_plain, set_contents
from fastad.core.devices import moved
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import children, containers, is_container, leaves, rebuilt
from fastad.graph.primitives import basic as p
from fastad.jit.equality import IMMUTABLE
from fastad.jit.recording.outer import OuterTensors
from fastad.jit.recording.rows import Rows
from fastad.jit.state.flow import Route, route_of
from fastad.jit.state.names import STORED
from fastad.jit.state.places import Place
from fastad.jit.state.watch import Watch

_READS_FRAMES = {"locals", "vars", "eval", "exec", "f_locals"}
_ON_TENSORS: dict[str, Callable[[Tensor], Tensor]] = {
    "copy": lambda x: x.clone(),
    "flatten": lambda x: x.flatten().clone(),
    "float": lambda x: cast(x, FLOAT64).reshape(()),
    "item": lambda x: x.reshape(()),
    "numpy": lambda x: moved(x, CPU),
    "squeeze": lambda x: x.squeeze(),
    "tolist": lambda x: x,
}


class _Integer(int):
    """Has an identity of its own, which small ints and bools lack."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class _Stepping:
    """Stands for an array that is about to take a step, and gives the `result` of that."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def __call__(self, *index: int) -> Any:
        return self._result

    __getitem__ = __float__ = copy = flatten = item = squeeze = tolist = __call__


@dataclass
class _Value:
    given: Any  # to Python
    tensor: Tensor
    route: Route
    guard: int  # its row


class Handing:
    """Python gets real values under the usual guards. `finish` lifts those that are not needed."""

    def __init__(self, rows: Rows, outer: OuterTensors, watch: Watch) -> None:
        self._rows, self._outer, self._watch = rows, outer, watch
        self._values: dict[int, _Value] = {}  # by the id of what was given
        self._tagged: dict[Any, Place] = {}  # that may hold an `_Integer`
        self.effects: list[tuple[Place, Any]] = []  # in which outputs stand for the values
        self.kept: dict[Any, tuple[Tensor, Any]] = {}  # those with memory, each with its output
        self.sources: dict[int, Any] = {}  # the list or dict behind each copy in `effects`, by id
        self.call: Call | None = None  # of the recorded function
        self.has_lifted_guards = False

    def gives(self, value: Any, maker: str, tensor: Tensor, frame: FrameType) -> Any:
        """The `value` for `frame`, which `maker` has just read from a tensor, behind a guard."""
        guard, route = len(self._rows.tape) - 1, route_of(value, maker, frame, self.call)
        if route is None or (isinstance(route.value, int) and not self._may_tag(route)):
            return value
        tensor = wrap(tensor._storage)
        for step in (maker, *route.steps):
            tensor = tensor[step] if isinstance(step, int) else _ON_TENSORS[step](tensor)
        if not isinstance(route.value, np.ndarray):  # a view shows later writes too
            tensor = moved(p.clone(tensor, param="C"), CPU)
        given = _Integer(route.value) if isinstance(route.value, int) else route.value
        self._values[id(given)] = _Value(given, tensor, route, guard)
        for _ in route.steps:
            given = _Stepping(given)
        return given

    def _may_tag(self, route: Route) -> bool:
        """Whether an `_Integer` can stand for it, and be taken out of each sink again."""
        places = self._watch.reach.places() if route.sinks and type(route.value) is int else []
        self._tagged |= {each.key: each for each in places if each.key in route.sinks}
        return route.sinks <= {each.key for each in places}

    def with_outputs(self, results: Any) -> Any:
        """A tree, with an output for each value that was handed on."""
        if not self._values:
            return results
        return self._replaced(results, lambda leaf: self._output(leaf) or leaf)

    def _replaced(self, tree: Any, function: Callable[[Any], Any]) -> Any:
        if id(tree) in self._values or not is_container(tree):
            return function(tree)
        parts = [self._replaced(child, function) for child in children(tree)]
        is_same = all(new is old for new, old in zip(parts, children(tree), strict=True))
        return tree if is_same else rebuilt(tree, parts)

    def _output(self, leaf: Any) -> ArrayResult | None:
        if not (value := self._values.get(id(leaf))):
            return None
        form = (
            "array"
            if isinstance(leaf, np.ndarray)
            else "scalar"
            if isinstance(leaf, np.generic)
            else "plain"
        )
        return ArrayResult(p.clone(value.tensor, param="C"), form)

    def finish(self, call: Call, may_repeat_writes: bool) -> list[Place]:
        """The places that need no check, since a replay will do to them what Python has done."""
        places = self._watch.reach.places() if may_repeat_writes else []
        places = [each for each in places if not self._was_used(each.before)]
        self._lift_guards({each.key for each in places})
        return [each for each in places if self._repeats(each, call)]

    def _was_used(self, old: Any) -> bool:
        """As a weight is, which a layer finds under a name that it computes."""
        return isinstance(old, Tensor) and self._outer.known(old) is not None

    def _lift_guards(self, unread: set[Any]) -> None:
        tape, usage = self._rows.tape, self._watch.reach.usage
        if _READS_FRAMES & (usage.globals | usage.attributes):
            return
        kinds = tape.distinct_kinds()
        for value in self._values.values():
            is_diverted = any((name, STORED) in usage.keys for name in value.route.names)
            if value.route.sinks <= unread and not is_diverted:
                guard, self.has_lifted_guards = tape.row(value.guard, kinds), True
                tape.rewrite(value.guard, guard._replace(operands=guard.operands[1:] * 2))

    def _repeats(self, place: Place, call: Call) -> bool:
        """Each new value must hold an output, which shows that no other thread put it there."""
        if (values := place.new_values()) is None:
            return False
        if not all(map(self._can_be_made, values)):
            if self.with_outputs(values) is not values:  # it may equal what was there
                self._rows.refuse(f"it keeps more than numbers and tensors in `{place.path}`")
            return False
        made = [self._replaced(each, lambda leaf: self._kept(leaf, call)) for each in values]
        self.effects += [(place, each) for each in made]
        for pair in zip(made, values, strict=True):
            self.sources |= {id(copy): source for copy, source in _copies(*pair)}
        return True

    def _can_be_made(self, value: Any) -> bool:
        parts = list(leaves(self._replaced(value, lambda leaf: self._values.get(id(leaf), leaf))))
        others = [each for each in parts if not self._is_new(each)]
        is_old = (id(each) in self._watch.reach.objects for each in containers(value))
        are_fixed = all(isinstance(each, IMMUTABLE) for each in others)
        return len(others) < len(parts) and are_fixed and not any(is_old)

    def _is_new(self, leaf: Any) -> bool:
        if type(leaf) is not Tensor:
            return isinstance(leaf, _Value)
        base = leaf._storage.lineage()[-1].serial
        is_computed = base in self._rows.values and base not in self._rows.positions
        return is_computed and not (leaf._weak or leaf._hooks)

    def _kept(self, leaf: Any, call: Call) -> Any:
        """The output for a part of a new value. Those over the same memory share one."""
        value = self._values.get(id(leaf))
        if not isinstance(leaf, Tensor | np.ndarray):
            return self._output(leaf) or leaf
        tensor: Any = value.tensor if value else leaf
        layout = tensor._storage.layout
        key = tensor._storage.clock, str(layout.__array_interface__), tensor._edge(), type(leaf)
        if key not in self.kept:
            self.kept[key] = tensor, self._output(leaf) or call.fresh(leaf)
        return self.kept[key][1]

    def returns(self, copy: Any, results: Any) -> None:
        """Note the lists and dicts among the results that are kept too."""
        kept = set(map(id, self.sources.values()))
        for part, source in _copies(copy, results):
            if id(source) in kept:
                self.sources[id(part)] = source

    def settle(self) -> None:
        """Leave plain ints in Python's state, also if the function has raised."""
        for place in self._tagged.values():
            if values := place.new_values():
                place.amend(self._plain(values))

    def _plain(self, tree: Any) -> Any:
        """A list or dict is changed in place, since more than one place may hold it."""
        if id(tree) in self._values:
            return self._values[id(tree)].route.value
        parts = [self._plain(child) for child in children(tree)] if is_container(tree) else []
        if not parts or all(map(is_, parts, children(tree))):
            return tree
        if isinstance(tree, tuple):
            return rebuilt(tree, parts)
        set_contents(tree, rebuilt(tree, parts))
        return tree

    def relinked(self, returned: Any, copy: Any, results: Any) -> Any:
        """What the recorded call has `returned`, with the function's own lists and dicts in it."""
        if isinstance(results, list | dict) and (id(copy) in self.sources or is_plain(results)):
            return results
        if not (is_container(returned) and type(returned) is type(results) is type(copy)):
            return returned
        parts = zip(children(returned), children(copy), children(results), strict=True)
        return rebuilt(returned, [self.relinked(*each) for each in parts])


def _copies(copy: Any, source: Any) -> Iterator[tuple[Any, Any]]:
    """Each list and dict in a tree, after what stands for it in a copy of that tree."""
    if isinstance(source, list | dict):
        yield copy, source
    if is_container(source) and type(copy) is type(source):
        for pair in zip(children(copy), children(source), strict=True):
            yield from _copies(*pair)
