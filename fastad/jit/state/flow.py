"""A proof that Python will only hand a value on, and never look at it.

C code reads a float without telling anyone, so no use of one can be watched for. But it can read
only what it is given. So the value is followed along every path from the call that made it. It
may go into a local variable, a new tuple, list or dict, a `return`, or a sink: an attribute, item
or variable that is assigned, or a list that is appended to. Any other instruction that could
receive it ends the proof, as does one that is unknown here. `places.py` says if a sink is read.
"""

import functools
import inspect
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from fastad.jit.state.instructions import CALLS, Instruction, listing_of
from fastad.jit.state.models import is_model_class
from fastad.jit.state.spaces import MISSING

Sink = tuple[Any, ...]  # the `key` of a place
_VARIABLES = "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF"
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_TAKE_NONE = (*_VARIABLES, "LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_CLOSURE", "PUSH_NULL")
_TAKE_ONE = "LOAD_ATTR", "GET_ITER", "FOR_ITER", "UNPACK_SEQUENCE", "RETURN_VALUE"
_ADD_TO_CONTAINER = "LIST_APPEND", "MAP_ADD", "DICT_UPDATE"
_GIVE_NONE = (
    "STORE_", "POP_TOP", "POP_JUMP", "POP_ITER", "END_FOR", "JUMP_FORWARD", "JUMP_BACKWARD",
    "LIST_EXTEND", "DICT_MERGE", *_ADD_TO_CONTAINER,
)  # fmt: skip
_GIVE_ONE = (
    "CALL", "BINARY_", "UNARY_", "BUILD_", "FORMAT_", "COMPARE_OP", "IS_OP", "CONTAINS_OP",
    "TO_BOOL", "MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE", "LIST_TO_TUPLE",
)  # fmt: skip
_NEW_CONTAINERS = "BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP"


class _MayBeRead(Exception):
    """The proof has failed."""


@dataclass
class Route:
    """Where a value may come to rest, provided that none of the `names` is assigned on the way."""

    sinks: set[Sink] = field(default_factory=set)
    names: set[str] = field(default_factory=set)


def route_of(
    value: Any, maker: str, frame: FrameType, is_last: Callable[[FrameType], bool]
) -> Route | None:
    """Of what the method `maker`, or `float`, is returning to `frame`. None if it may be read."""
    route = Route()
    try:
        flow = _Flow(frame, value, route)
        flow.require_call_of(maker)
        while not is_last(frame) and flow.returns():
            if frame.f_back is None:
                return None
            flow, callee, frame = _Flow(frame.f_back, value, route), frame.f_code, frame.f_back
            flow.require_direct_call(callee)
    except _MayBeRead:
        return None
    return route


def _require(holds: Any) -> None:
    if not holds:
        raise _MayBeRead


def _function_behind(callee: Any) -> FunctionType | None:
    """The Python function whose result a call gives, with no C code between that could read it."""
    while type(callee) in (MethodType, staticmethod, classmethod, functools.partial):
        callee = callee.func if type(callee) is functools.partial else callee.__func__
    if type(callee) is not FunctionType:
        callee = inspect.getattr_static(type(callee), "__call__", None)
    return callee if type(callee) is FunctionType else None


def _attribute(holder: Any, name: str) -> Any:
    """Without running any code. A property, say, is given as itself, and so leads nowhere."""
    if type(inspect.getattr_static(type(holder), "__getattribute__")) is FunctionType:
        return MISSING
    return inspect.getattr_static(holder, name, MISSING)


def _stores_plainly(holder: Any, name: str) -> bool:
    kinds = type(holder).__mro__
    setter = next(each for each in kinds if "__setattr__" in vars(each))
    is_plain = setter in (object, SimpleNamespace, ModuleType) or is_model_class(setter)
    return is_plain and not any(hasattr(vars(each).get(name), "__set__") for each in kinds)


def _is_named_tuple(kind: Any) -> bool:
    if not (type(kind) is type and issubclass(kind, tuple) and kind.__init__ is tuple.__init__):
        return False
    return "_tuple_new" in getattr(kind.__new__, "__globals__", ())


def _taken(this: Instruction) -> int:
    """How many values an instruction takes from the stack."""
    if this.name in _TAKE_NONE or this.name in _TAKE_ONE:
        return int(this.name in _TAKE_ONE)
    _require(this.name.startswith((*_GIVE_NONE, *_GIVE_ONE)))
    return this.name.startswith(_GIVE_ONE) - this.effect


class _Flow:
    """Follows the result of the call that a frame is in, and whatever comes to hold it.

    A state is the position of an instruction, and where the value is just before it: in a local
    variable, or at some depth of the stack.
    """

    def __init__(self, frame: FrameType, value: Any, route: Route) -> None:
        self._frame, self._value, self._route = frame, value, route
        self._listing = listing_of(frame.f_code)
        self._items, self._call = self._listing.items, self._listing.at(frame.f_lasti)
        _require(self._items[self._call].name in CALLS and not frame.f_code.co_flags & _RESUMABLE)
        self._pending: list[tuple[int, int | str]] = [(self._call + 1, 0)]
        self._is_returned = False

    def _follows(self, name: str) -> bool:
        return self._items[self._call - 1].name == name and self._call not in self._listing.joins

    def require_call_of(self, maker: str) -> None:
        """As opposed to a call of `max` over a `map` of it, or of `math.sqrt`."""
        if maker == "float":
            return _require(self._callee() is float)
        method = self._call - 1 - self._follows("PUSH_NULL")
        is_straight = self._listing.joins.isdisjoint(range(method + 1, self._call + 1))
        return _require(is_straight and self._items[method][:2] == ("LOAD_ATTR", maker))

    def require_direct_call(self, code: CodeType) -> None:
        if not (code.co_name in ("<listcomp>", "<dictcomp>") and self._follows("GET_ITER")):
            _require(getattr(_function_behind(self._callee()), "__code__", None) is code)

    def returns(self) -> bool:
        """Follow it to its ends, and say whether it may be returned."""
        seen = set()
        while self._pending:
            if (state := self._pending.pop()) not in seen:
                seen.add(state)
                position, where = state
                if isinstance(where, str):
                    self._in_variable(position, where)
                else:
                    self._on_stack(position, where)
        return self._is_returned

    # Moves

    def _go_on(self, position: int, where: int | str) -> None:
        self._pending.append((position + 1, where))

    def _in_variable(self, position: int, name: str) -> None:
        this = self._items[position]
        self._pending += [(each, name) for each in self._listing.handlers(position)]
        if this.is_local and (this.argument == name or not isinstance(this.argument, str)):
            if this.name in ("STORE_FAST", "DELETE_FAST"):
                return
            _require(this.name == "LOAD_FAST")
            self._go_on(position, 0)
        self._pending += [(each, name) for each, _ in self._listing.following(position)]

    def _on_stack(self, position: int, depth: int) -> None:
        this = self._items[position]
        if this.name == "SWAP":
            self._go_on(position, {0: this.argument - 1, this.argument - 1: 0}.get(depth, depth))
        elif this.name == "COPY":
            self._go_on(position, depth + 1)
            self._pending += [(position + 1, 0)] * (depth == this.argument - 1)
        elif depth >= _taken(this):
            following = self._listing.following(position)
            self._pending += [(each, depth + effect) for each, effect in following]
        elif this.name.startswith("STORE_"):
            self._stored(position, depth)
        elif this.name in CALLS:
            self._passed(position, depth)
        else:
            self._received(position, depth)

    def _received(self, position: int, depth: int) -> None:
        name, argument = self._items[position][:2]
        if name == "RETURN_VALUE":
            self._is_returned = True
        elif name in ("BUILD_TUPLE", *_NEW_CONTAINERS):
            _require(name != "BUILD_MAP" or depth % 2 == 0)  # a key is hashed
            self._go_on(position, 0)
        elif name in _ADD_TO_CONTAINER and depth == 0:
            self._go_on(position, argument - 1)
        elif name == "UNPACK_SEQUENCE" and isinstance(self._value, int | float):
            self._pending += [(position + 1, each) for each in range(argument)]
        elif (name, argument) == ("LOAD_ATTR", "append"):
            self._follow_own_container(self._listing.operands(position, 1))
            _require(self._items[position].effect == 1)  # a method, which only a call can take
        elif depth == 0 and (extension := self._listing.extension(position)):
            load = extension[0]
            is_attribute = self._items[load].name == "LOAD_ATTR"  # of a copy of its holder
            holder = self._listing.operands(load - 1, 1) if is_attribute else []
            self._appended([*holder, self._items[load]])
        else:
            _require(name == "POP_TOP")

    def _appended(self, path: list[Instruction]) -> None:
        if [each.name for each in path] == ["LOAD_FAST"]:
            self._follow_own_container(path)
        else:
            _require(type(log := self._object(path)) in (list, deque))
            self._route.sinks.add((id(log),))

    def _stored(self, position: int, depth: int) -> None:
        name, argument = self._items[position][:2]
        if name == "STORE_FAST":
            self._go_on(position, argument)
        elif name == "STORE_DEREF":
            self._route.sinks.add(("cell", argument))
        elif name == "STORE_GLOBAL":
            self._route.sinks.add((id(self._frame.f_globals), argument))
        elif name == "STORE_ATTR" and depth == 1:
            holder = self._object(self._listing.operands(position, 1))
            _require(_stores_plainly(holder, argument))
            self._route.sinks.add((id(getattr(holder, "__dict__", None)), argument))
        else:
            _require(name == "STORE_SUBSCR" and depth > 0)
            *holder, key = self._listing.operands(position, 2) or [self._items[position]]
            if depth == 1 or (holder and holder[0].name == "LOAD_FAST" and not holder[1:]):
                self._follow_own_container(holder)
            else:
                _require(key.name == "LOAD_CONST")
                self._route.sinks.add((id(self._object(holder)), key.argument))

    def _passed(self, position: int, depth: int) -> None:
        this, path = self._items[position], self._callee_path(position)
        _require(this.name != "CALL_FUNCTION_EX" and path)
        if path[-1][:2] == ("LOAD_ATTR", "append") and (this.argument, depth) == (1, 0):
            return self._appended(path[:-1])
        callee = self._object(path)
        is_same_float = callee is float and type(self._value) is float
        is_dict = callee is dict and this.keywords == this.argument
        _require(is_same_float or is_dict or _is_named_tuple(callee))
        return self._go_on(position, 0)

    def _follow_own_container(self, loads: list[Instruction]) -> None:
        """A local variable that only ever gets a new list or dict. All its uses are followed."""
        _require([each.name for each in loads] == ["LOAD_FAST"])
        name, code = loads[0].argument, self._frame.f_code
        starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
        _require(
            name not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
        )
        for position, each in enumerate(self._items):
            if each[:2] == ("STORE_FAST", name):
                is_new = self._items[position - 1].name in _NEW_CONTAINERS
                _require(is_new and position not in self._listing.joins)
                self._go_on(position, name)

    # What the names in the frame stand for

    def _callee(self) -> Any:
        path = self._callee_path(self._call)
        return self._look_up(path) if path else MISSING

    def _callee_path(self, position: int) -> list[Instruction]:
        """What loads the function of a call. It and its `self` take two places on the stack."""
        loads = self._listing.operands(position, 1 - self._items[position].effect)
        heights = enumerate(accumulate(each.effect for each in loads), 1)
        end = max((at for at, height in heights if height <= 2), default=0)
        return [each for each in loads[:end] if each.name != "PUSH_NULL"]

    def _object(self, path: list[Instruction]) -> Any:
        """What a path will give when it runs, which is what it gives now unless it is assigned."""
        _require(path)
        root = path[0].argument
        _require(all(each[:2] != ("STORE_FAST", root) for each in self._items))
        named = (each for each in path if each.name in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"))
        self._route.names.update(each.argument for each in named)
        _require((found := self._look_up(path)) is not MISSING)
        return found

    def _look_up(self, path: list[Instruction]) -> Any:
        """The value of a variable's attributes and items, as in `self.history["loss"]`."""
        frame, (root, *steps) = self._frame, path
        if root.name == "LOAD_GLOBAL":
            found = frame.f_globals.get(root.argument, frame.f_builtins.get(root.argument, MISSING))
        else:
            found = (
                frame.f_locals.get(root.argument, MISSING) if root.name in _VARIABLES else MISSING
            )
        while steps and found is not MISSING:
            step, *steps = steps
            is_item = step.name == "LOAD_CONST" and steps and steps.pop(0).name == "BINARY_SUBSCR"
            if is_item and type(found) in (dict, defaultdict):
                found = found.get(step.argument, MISSING)
            else:
                found = _attribute(found, step.argument) if step.name == "LOAD_ATTR" else MISSING
        return found
