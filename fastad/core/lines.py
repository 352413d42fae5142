"""Which line of the user's is running."""

import contextlib
import functools
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

from fastad.graph.tape import NOWHERE, Line

PACKAGE = str(Path(__file__).parent.parent / "_").removesuffix("_")
_NOT_USERS = (PACKAGE, contextlib.__file__, functools.__file__)


# Making a line takes longer than finding it again, and a loop comes back to the same few.
_line = functools.lru_cache(maxsize=4096)(Line)
_warned: defaultdict[str, dict[Any, Any]] = defaultdict(dict)


def users_line(own_frames: int = 0) -> Line:
    """The first `own_frames` above this are known to be the package's, and cost nothing."""
    frame: Any = sys._getframe(1 + own_frames)
    while frame and (file := frame.f_code.co_filename).startswith(_NOT_USERS):
        frame = frame.f_back
    return _line(file, frame.f_lineno) if frame else NOWHERE


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the user's line, however deep in the package this is called, and once for that line."""
    file, number = users_line()
    warnings.warn_explicit(message, category, file, number, registry=_warned[file])
