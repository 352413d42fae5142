"""A proof that the text of a tensor is only output. Any other use of it needs a guard.

The text is followed as `flow.py` follows a number. It may become part of longer text, and must end
in `print`, a file's `write`, or a package whose state no result depends on, such as `logging`.
"""

import io
import pprint
import warnings
from collections.abc import Iterator
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any

from fastad.core.calls import Call
from fastad.jit.state.flow import Flow, MayBeRead, Route, function_behind
from fastad.jit.state.packages import Origin, origin_of, package_of

_MAKE_TEXT = "__format__", "__repr__", "__str__"
_OUTPUT = print, pprint.pprint, io.TextIOWrapper.write, warnings.warn
_COMBINE = "FORMAT_", "CONVERT_VALUE", "BUILD_STRING", "BINARY_OP"


def is_only_output(frame: FrameType) -> bool:
    """Of the text that `frame` is getting from a tensor."""
    between = list(takewhile(_only_makes_text, _outwards(frame)))
    asker = between[-1].f_back if between else frame
    if asker is None or asker.f_code is Call.run.__code__:
        return False
    if origin_of(asker.f_globals) in (Origin.FASTAD, Origin.IGNORED):  # for a message
        return True
    try:
        return not _Text(asker).returns()
    except MayBeRead:
        return False


def _outwards(frame: FrameType) -> Iterator[FrameType]:
    return (each for each, _ in walk_stack(frame))


def _only_makes_text(frame: FrameType) -> bool:
    """Whether it hands the text to its caller, and does not keep it."""
    if package_of(frame.f_globals) in ("pprint", "reprlib"):
        return True
    return frame.f_code.co_name in _MAKE_TEXT and origin_of(frame.f_globals) is Origin.FASTAD


def _outputs(callee: Any) -> bool:
    function = function_behind(callee)
    is_ignored = function is not None and origin_of(function.__globals__) is Origin.IGNORED
    return is_ignored or any(callee is each for each in _OUTPUT)


class _Text(Flow):
    def __init__(self, frame: FrameType) -> None:
        super().__init__(frame, Route(""))
        self._pending = [(self._call, 0)]  # it is made inside this instruction

    def _stored(self, position: int, depth: int) -> None:
        if self._items[position].name != "STORE_FAST":
            raise MayBeRead
        super()._stored(position, depth)

    def _received(self, position: int, depth: int) -> None:
        if self._items[position].name.startswith(_COMBINE):
            self._go_on(position, 0)
        elif self._items[position].name in ("BUILD_TUPLE", "BUILD_MAP", "BUILD_CONST_KEY_MAP"):
            super()._received(position, depth)
        elif self._items[position].name != "POP_TOP":
            raise MayBeRead

    def _passed(self, position: int, depth: int) -> None:
        path = self._callee_path(position)
        callee = self._look_up(path) if path else None
        is_template = [each.name for each in path] == ["LOAD_CONST", "LOAD_ATTR"]
        if (is_template and path[1].argument == "format") or any(
            callee is each for each in (str, repr, format)
        ):
            self._go_on(position, 0)
        elif not _outputs(callee):
            raise MayBeRead
