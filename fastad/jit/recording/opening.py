"""Which dataclasses among a compiled function's arguments are containers, and which are objects.

A container arrives as a copy with tensors in it. Where the function could tell, or cannot work with
that, it gets the instance itself, which a replay then matches by identity.
"""

import warnings
from collections.abc import Callable, Set
from types import CodeType
from typing import Any

from fastad.core.calls import instances_in, is_live
from fastad.core.fields import Fields, is_dataclass
from fastad.core.lines import users_line
from fastad.core.tensor import Tensor
from fastad.core.trees import dataclasses_in, leaves, opened
from fastad.errors import ReplayWarning
from fastad.jit.recording.run import FailedRun, Run, roots_of
from fastad.jit.state.names import usage_of
from fastad.jit.state.reach import Reach
from fastad.jit.state.watch import Watch

_MAKERS = "__init__", "__post_init__"
_NUMBER_TYPES = {"float", "floating", "Real", "Number", "ndarray"}
_ARRAY_ATTRIBUTES = {"__iter__", "__len__", "dtype", "ndim", "shape"}


class Opening:
    """What has been learnt of one function, by the kind of dataclass."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._containers: set[type] = set()  # that it has worked with
        self._objects: set[type] = set()
        self._named: dict[int, Any] = {}  # the instances that it can reach by itself

    def keeps(self, instance: Any) -> bool:
        return type(instance) in self._objects or id(instance) in self._named

    def instances(self, arguments: Any) -> list[Any]:
        """Those to convert for an eager call, which cannot be tried twice."""

        def keeps(instance: Any) -> bool:
            return type(instance) not in self._containers or self.keeps(instance)

        return instances_in(opened(arguments, keeps)) if self._containers else []

    def run(self, arguments: Any, attempt: Callable[[], Run]) -> Run:
        """The run that `attempt` makes, with the dataclasses opened that this no longer `keeps`."""
        self._look_ahead(arguments)
        found = dataclasses_in(opened(arguments, self.keeps))
        converted = [fields for fields in found if _live_leaves(fields)]
        kinds = {fields.kind for fields in converted}
        try:
            run = attempt()
        except FailedRun as failure:
            run, error = failure.args
        else:
            return self._reviewed(run, found, converted, attempt)
        if not kinds:
            raise error
        if not run.undo():
            self._objects |= kinds - self._containers
            error.add_note(
                f"The arrays and floats in {_names(kinds)} arrived as tensors. The function had "
                "changed some state by then, so it was not tried with the dataclass itself."
            )
            raise error
        try:
            self._objects |= kinds
            return attempt()
        except Exception as second:
            self._objects -= kinds
            second = second.args[1] if isinstance(second, FailedRun) else second
            # Code for tensors finds that an array lacks their methods.
            raise (error if isinstance(second, AttributeError) else second) from None

    def _look_ahead(self, arguments: Any) -> None:
        """See whether any code that might run could tell a copy from the instance."""
        tree = opened(arguments, lambda instance: type(instance) in self._objects)
        if not (found := dataclasses_in(tree)):
            return
        reach = Watch.over(self._function, roots_of("an argument", tree)).reach
        # These have run already, and often check types.
        makers = (getattr(each.kind, name, None) for each in found for name in _MAKERS)
        skipped = {id(code): code for each in makers if (code := getattr(each, "__code__", None))}
        reach.entered.update(skipped)
        reach.enter_all()
        self._named = {key: each for key, each in reach.objects.items() if is_dataclass(each)}
        codes = (code for key, code in reach.entered.items() if key not in skipped)
        can_tell, keys = any(map(_can_tell_a_tensor, codes)), _types_of_keys(reach)
        for fields in found:
            plain = {type(leaf) for leaf in _live_leaves(fields) if not isinstance(leaf, Tensor)}
            if plain and (can_tell or keys & {fields.kind, *plain}):
                self._objects.add(fields.kind)

    def _reviewed(
        self, run: Run, found: list[Fields], converted: list[Fields], attempt: Callable[[], Run]
    ) -> Run:
        """The run, or another if it turns out that it needed the instances themselves."""
        reach, lent = run.watch.reach, run.recorder.lent
        named = {fields.kind for fields in converted if id(fields.source) in reach.objects}
        kept = {fields.kind for fields in found if fields.kind in lent}
        kept |= {fields.kind for fields in converted if run.call.has_hashed}
        self._objects |= named | kept
        self._containers |= {fields.kind for fields in found} - self._objects
        if named or kept:
            if run.undo():
                return attempt()
            run.refuse(f"it needs {_names(named | kept)} itself, rather than a copy")
        if named:
            message = (
                f"the function was given a copy of {_names(named)}, but also reaches the instance "
                "by name, so this call may differ from Python's; later calls will not"
            )
            warnings.warn_explicit(message, ReplayWarning, *users_line())
        return run


def _live_leaves(fields: Fields) -> list[Any]:
    return [leaf for leaf in leaves(fields) if is_live(leaf, True)]


def _can_tell_a_tensor(code: CodeType) -> bool:
    """From a float or an array: by asking for its type or an attribute, or by `in {0.1, 0.2}`."""
    names, constants = set(code.co_names), code.co_consts
    asks_type = names & {"isinstance", "type"} or usage_of(code).reflects  # as `match` does
    sets = (each for each in constants if isinstance(each, frozenset))
    return bool(
        "isscalar" in names
        or (asks_type and names & _NUMBER_TYPES)
        or (names & {"hasattr", "getattr"} and _ARRAY_ATTRIBUTES.intersection(constants))
        or any(float in map(type, each) for each in sets)
    )


def _types_of_keys(reach: Reach) -> set[type]:
    """A tensor is hashed by its identity, so it would find none of these."""
    tables = (each for each in reach.objects.values() if isinstance(each, dict | Set))
    return {type(leaf) for table in tables for key in table for leaf in leaves(key)}


def _names(kinds: set[type]) -> str:
    return " and ".join(sorted(f"`{kind.__name__}`" for kind in kinds))
