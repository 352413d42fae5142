"""What the classes that fastad offers for models read of their instances.

Modules, optimisers and distributions are Python state like the user's own objects, though their
code is installed. That code never changes, so only the attributes that it names are watched.
"""

import dis
import functools
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

_PACKAGES = (
    "fastad.nn.", "fastad.optim.", "fastad.distributions.", "fastad.autograd.",
    "fastad.utils.data.",
)  # fmt: skip


def is_model_class(kind: type) -> bool:
    return f"{kind.__module__}.".startswith(_PACKAGES)


def model_attributes(kind: type) -> frozenset[str]:
    """The names that fastad's code may look up on an instance of `kind`, in a recording."""
    names = frozenset[str]().union(*(_own(base) for base in kind.__mro__ if is_model_class(base)))
    return names.difference(getattr(kind, "_never_recorded", ()))


@functools.cache
def _own(kind: type) -> frozenset[str]:
    members = {name: member for name, member in vars(kind).items() if name != "__doc__"}
    spelled = (name for member in members.values() for name in _names_in(member))
    names = (*members, *vars(kind).get("__annotations__", ()), *spelled)
    return frozenset(name for name in names if name.isidentifier() and not name.startswith("__"))


def _names_in(member: Any) -> Iterator[str]:
    """Each `x` of `self.x`, and each string, which may be meant for `getattr`."""
    if isinstance(member, str):
        yield member
    elif isinstance(member, tuple | frozenset | dict):
        for item in member:
            yield from _names_in(item)
    elif isinstance(member, CodeType):
        yield from _names_in(member.co_consts)
        listed = (each for each in dis.get_instructions(member) if each.opname != "EXTENDED_ARG")
        for first, second in pairwise(listed):
            # Since Python 3.13, one instruction can load two variables.
            last = first.argval[-1] if "FAST_" in first.opname and "," in first.argrepr else None
            if "self" in (first.argrepr, last) and second.opcode in dis.hasname:
                yield second.argval
    elif callable(member) or hasattr(member, "__get__"):
        for wrapper in ("__code__", "__wrapped__", "fget", "fset", "func"):
            yield from _names_in(getattr(member, wrapper, None))
