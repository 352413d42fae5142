"""What a primitive is. The other files of this folder declare them."""

from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

# What a rule may ask for, by naming its parameters: up to three operands, the result, the
# cotangent, the row's parameter, and the shape, dtype and position of the rule's own operand.
RULE_PARAMETERS = ("a", "b", "c", "y", "g", "param", "shape", "dtype", "position")
RESULT_SLOT = RULE_PARAMETERS.index("y")

# For each axis, the one index that is kept (which drops the axis), or the range of them.
Window = tuple[int | range, ...]


def window_shape(window: Window) -> tuple[int, ...]:
    return tuple([len(part) for part in window if isinstance(part, range)])


class Family(IntEnum):  # an IntEnum hashes without calling Python
    LEAF = auto()
    ELEMENTWISE = auto()
    REDUCTION = auto()
    VIEW = auto()
    PLACEMENT = auto()
    INDEX = auto()
    PRODUCT = auto()
    ROUTINE = auto()  # has a kernel of its own, and operands that share any leading axes
    GUARD = auto()
    LOOP = auto()


class Piece(NamedTuple):
    """A cotangent that is zero outside `window`. Pieces are added up without their zeros."""

    window: Any
    value: Any


class Rule:
    """The cotangent of one operand. Only the values that the rule names are saved for it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        code = function.__code__
        slots = [RULE_PARAMETERS.index(name) for name in code.co_varnames[: code.co_argcount]]
        self.function = function
        self.saves = tuple(slot for slot in slots if slot <= RESULT_SLOT)
        self.pick = itemgetter(*slots) if slots[1:] else itemgetter(slice(slots[0], slots[0] + 1))


class Primitive:
    """One kind of row on a tape.

    `compute` is its NumPy function, of the operands and then the parameter, if it has one.
    `rules` has one derivative for each operand; the last serves any further operands too.
    `dtypes` are those that it computes in, if its operands are promoted to a common one.
    `cost` is roughly its number of vector instructions; a cheap primitive rounds exactly.
    `masks` says that its rules leave zeros that must stay zero (see `where`).
    `selects` says that its rules only choose or negate cotangents, so they keep zeros anyway.
    `broadcasts` says that a routine's operands may have size one on the leading axes.
    """

    # The tensor layer installs `apply` here, so that rules can call primitives from below it.
    __call__: Callable[..., Any]

    def __init__(
        self,
        name: str,
        family: Family,
        compute: Callable[..., Any],
        *rules: Callable[..., Any] | None,
        dtypes: frozenset[np.dtype] | None = None,
        cost: int = 1,
        masks: bool = False,
        selects: bool = False,
        broadcasts: bool = False,
    ) -> None:
        self.name, self.family, self.compute = name, family, compute
        self.rules = tuple(rule and Rule(rule) for rule in rules)
        self.dtypes, self.cost, self.masks, self.selects = dtypes, cost, masks, selects
        self.maps_floats = family is Family.ELEMENTWISE and np.dtype(float) in (dtypes or ())
        first, second = ([*rule.saves] if rule else [] for rule in (*self.rules, None, None)[:2])
        # What is saved of one or two operands, by whether the first and the second need a gradient.
        self.saves = ((), (*second,)), ((*first,), (*dict.fromkeys(first + second),))
        self.broadcasts, self.opcode = broadcasts, len(PRIMITIVES)
        PRIMITIVES.append(self)
        COSTS[name] = cost

    def evaluate(self, operands: Iterable[np.ndarray], param: Any) -> np.ndarray:
        """What a row of this primitive holds, as NumPy computes it."""
        return np.asarray(self.compute(*operands, *([] if param is None else [param])))

    def __repr__(self) -> str:
        return self.name


PRIMITIVES: list[Primitive] = []
COSTS: dict[str, int] = {}

# Calls a user's own Python, which is its parameter. Only a recorder makes such rows.
CALLBACK = Primitive("host", Family.ROUTINE, np.asarray)
