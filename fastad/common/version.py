"""fastad's version, and the release of torch whose behaviour it follows."""

import operator
import re
from collections.abc import Callable
from typing import Any

VERSION = "0.1.0"
TORCH_RELEASE = "2.13.0"


def _release(version: Any) -> tuple[int, ...] | None:
    """The leading numbers, without the zeros that end them."""
    text = ".".join(map(str, version)) if isinstance(version, tuple) else version
    if not (isinstance(text, str) and (found := re.match(r"\d+(\.\d+)*", text))):
        return None
    return tuple(map(int, re.sub(r"(\.0+)+$", "", found[0]).split(".")))


def _by_release(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: str, other: Any) -> Any:
        theirs = _release(other)
        return NotImplemented if theirs is None else compare(_release(self), theirs)

    return method


class Version(str):
    """A string that is ordered by its numbers, as torch's is: "2.13" is above "2.2" and (2, 2)."""

    __slots__ = ()
    __lt__, __le__ = _by_release(operator.lt), _by_release(operator.le)
    __gt__, __ge__ = _by_release(operator.gt), _by_release(operator.ge)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)
