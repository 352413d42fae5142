"""The names that a module imports on first use, or lacks."""

import pkgutil
import sys
from typing import Any

from fastad.common.forks import before_any_fork


def imported(name: str) -> Any:
    """`module:attribute`. A fork waits for it, or the child would find the module's lock closed."""
    return before_any_fork(lambda: pkgutil.resolve_name(name))


def answer_other_names(module: str, **later: str) -> None:
    """Give a module a `__getattr__`, which imports each of `later` on first use.

    It is set from here since type checkers would accept any name in a module that defines one.
    """

    def find(name: str) -> Any:
        if name not in later:
            message = f"{module}.{name} is not supported; docs/coverage.md lists what is"
            raise AttributeError(message, name=name, obj=sys.modules[module])
        return vars(sys.modules[module]).setdefault(name, imported(later[name]))

    vars(sys.modules[module])["__getattr__"] = find
