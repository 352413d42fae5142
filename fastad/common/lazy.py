"""The names that a module imports on first use, or lacks."""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from fastad.common.forks import before_any_fork


def imported(name: str) -> Any:
    """`module:attribute`. A fork waits for it, or the child would find the module's lock closed."""
    return before_any_fork(lambda: pkgutil.resolve_name(name))


def other_names(module: str, **later: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. It imports each of `later` on first use, to keep imports short."""

    def find(name: str) -> Any:
        if name not in later:
            message = f"{module}.{name} is not supported; docs/coverage.md lists what is"
            raise AttributeError(message, name=name, obj=sys.modules[module])
        return vars(sys.modules[module]).setdefault(name, imported(later[name]))

    return find
