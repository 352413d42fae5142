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
from dataclasses import dataclass, field
from itertools import accumulate
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fastad.core.calls import Call
from fastad.core.lines import PACKAGE
from fastad.jit.state.instructions import CALLS, Instruction, listing_of
from fastad.jit.state.models import is_model_class
from fastad.jit.state.spaces import MISSING

Sink = tuple[Any, ...]  # the `key` of a place
_VARIABLES = "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF"
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_TAKE_NONE = (*_VARIABLES, "LOAD_CONST", "LOAD_CLOSURE", "PUSH_NULL")
_TAKE_ONE = "LOAD_ATTR", "GET_ITER", "FOR_ITER", "UNPACK_SEQUENCE", "RETURN_VALUE"
_ADD_TO_CONTAINER = "LIST_APPEND", "MAP_ADD", "DICT_UPDATE"
_GIVE_NONE = (
    "STORE_", "POP_TOP", "POP_JUMP", "POP_ITER", "END_FOR", "JUMP_FORWARD", "JUMP_BACKWARD",
    "LIST_EXTEND", "DICT_MERGE", *_ADD_TO_CONTAINER,
)  # fmt: skip
_GIVE_ONE = (
    "CALL", "BINARY_", "UNARY_", "BUILD_", "FORMAT_", "COMPARE_OP", "IS_OP", "CONTAINS_OP",
    "CONVERT_VALUE", "TO_BOOL", "MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE", "LIST_TO_TUPLE",
)  # fmt: skip
_PROTOCOLS = "__post_init__", "__iter__", "__getitem__", "__float__", "__index__", "__del__"
_ARRAY_METHODS = "copy", "flatten", "item", "squeeze", "tolist"
_NEW_CONTAINERS = "BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP"


class MayBeRead(Exception):
    """The proof has failed."""


@dataclass
class Route:
    """Where a value may come to rest, provided that none of the `names` is assigned on the way.

    An array may first take `steps` that do not depend on its values, as `[0]` or `.flatten()`.
    Each is an index, a method's name or "float", and `value` is what comes of them.
    """

    value: Any
    steps: list[int | str] = field(default_factory=list)
    has_instances: bool = False  # it may be put in a dataclass
    sinks: set[Sink] = field(default_factory=set)
    names: set[str] = field(default_factory=set)


def route_of(value: Any, maker: str, frame: FrameType, outermost: Call | None) -> Route | None:
    """Of what the method `maker`, or `float`, is returning to `frame`. None if it may be read."""
    route = Route(value)
    try:
        flow = Flow(frame, route)
        flow.start_from(maker)
        while flow.returns():
            if frame.f_code is Call.run.__code__:
                if frame.f_locals["self"] is outermost:
                    break
                frame = _end_of_inlined_call(frame, route)
            callee, frame = frame.f_code, _caller(frame)
            flow = Flow(frame, route)
            flow.require_direct_call(callee)
        _require(not (route.sinks and route.has_instances))  # only results are opened
    except MayBeRead:
        return None
    return route


def _caller(frame: FrameType) -> FrameType:
    if frame.f_back is None:
        raise MayBeRead
    return frame.f_back


def _end_of_inlined_call(frame: FrameType, route: Route) -> FrameType:
    """A compiled function that is inlined copies its results, but a number stays that object."""
    _require(isinstance(route.value, int | float))
    for name in "run_eagerly", "Compiled._eagerly", "Compiled._after_miss", "Compiled.__call__":
        frame = _caller(frame)
        _require(frame.f_code.co_qualname == name and frame.f_code.co_filename.startswith(PACKAGE))
    return frame


def _require(holds: Any) -> None:
    if not holds:
        raise MayBeRead


def function_behind(callee: Any) -> FunctionType | None:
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


def _only_keeps_fields(kind: Any) -> bool:
    """Whether it is a dataclass, none of whose own code runs when an instance is made or moved."""
    if type(kind) is not type or "__dataclass_fields__" not in vars(kind):
        return False
    if any(hasattr(kind, name) for name in _PROTOCOLS) or kind.__new__ is not object.__new__:
        return False
    members = (getattr(kind, name, None) for name in vars(kind)["__dataclass_fields__"])
    setter: Any = kind.__setattr__
    return (
        getattr(getattr(kind.__init__, "__code__", None), "co_filename", "") == "<string>"  # type: ignore[misc]
        and (setter is object.__setattr__ or vars(kind)["__dataclass_params__"].frozen)
        and all(
            inspect.ismemberdescriptor(each) or not hasattr(each, "__set__") for each in members
        )
    )


def _taken(this: Instruction) -> int:
    """How many values an instruction takes from the stack."""
    if this.name in _TAKE_NONE or this.name in _TAKE_ONE:
        return int(this.name in _TAKE_ONE)
    _require(this.name.startswith((*_GIVE_NONE, *_GIVE_ONE)))
    return this.name.startswith(_GIVE_ONE) - this.effect


class Flow:
    """Follows the result of the call that a frame is in, and whatever comes to hold it.

    A state is the position of an instruction, and where the value is just before it: in a local
    variable, or at some depth of the stack.
    """

    def __init__(self, frame: FrameType, route: Route) -> None:
        self._frame, self._route = frame, route
        self._listing = listing_of(frame.f_code)
        self._items, self._call = self._listing.items, self._listing.at(frame.f_lasti)
        _require(not frame.f_code.co_flags & _RESUMABLE)
        self._pending: list[tuple[int, int | str]] = [(self._call + 1, 0)]
        self._is_returned = False

    def _follows(self, name: str) -> bool:
        return self._items[self._call - 1].name == name and self._call not in self._listing.joins

    def start_from(self, maker: str) -> None:
        """The call must be of the maker, and not of `max` over a `map` of it, or of `math.sqrt`."""
        _require(self._items[self._call].name in CALLS)
        if maker == "float":
            _require(self._callee() is float)
        else:
            path = self._callee_path(self._call) if self._items[self._call].keywords else []
            method = self._call - 1 - self._follows("PUSH_NULL")
            is_straight = self._listing.joins.isdisjoint(range(method + 1, self._call + 1))
            last = path[-1] if path else self._items[method]
            _require(is_straight and last[:2] == ("LOAD_ATTR", maker))
        position, route = self._call + 1, self._route
        while isinstance(route.value, np.ndarray) and (found := self._step_at(position)):
            route.steps.append(found[0])
            route.value, position = found[1], position + 2 - (found[0] == "float")
        self._pending = [(position, 0)]

    def _step_at(self, position: int) -> tuple[int | str, Any] | None:
        """A step that the array on top of the stack takes here, and its result."""
        (name, argument, *_), array = self._items[position], self._route.value
        if name == "CALL" and argument == 1 and not array.ndim:
            path = self._callee_path(position)
            return ("float", float(array)) if path and self._look_up(path) is float else None
        after = self._items[position + 1][:2] if position + 1 < len(self._items) else ("", 0)
        if name == "LOAD_CONST" and after[0] == "BINARY_SUBSCR" and type(argument) is int:
            # NumPy's two bools have no identity of their own.
            _require(array.ndim and -len(array) <= argument < len(array) and array.dtype != bool)
            return argument, array[argument]
        if name == "LOAD_ATTR" and argument in _ARRAY_METHODS and after == ("CALL", 0):
            _require(argument != "item" or array.size == 1)
            return argument, getattr(array, argument)()
        return None

    def require_direct_call(self, code: CodeType) -> None:
        _require(self._items[self._call].name in CALLS)
        if not (code.co_name in ("<listcomp>", "<dictcomp>") and self._follows("GET_ITER")):
            _require(getattr(function_behind(self._callee()), "__code__", None) is code)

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
        elif name == "UNPACK_SEQUENCE" and isinstance(self._route.value, int | float):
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
        is_same_float = callee is float and type(self._route.value) is float
        is_dict = callee is dict and this.keywords == this.argument
        is_instance = _only_keeps_fields(callee) and not isinstance(self._route.value, int)
        _require(is_same_float or is_dict or is_instance or _is_named_tuple(callee))
        self._route.has_instances |= is_instance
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
