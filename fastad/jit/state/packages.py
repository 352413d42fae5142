"""Which package a piece of code belongs to, and whether that is installed or the user's own."""

import functools
import site
import sys
import sysconfig
from types import CodeType, ModuleType
from typing import Any

from fastad.core.lines import PACKAGE


def library_of(value: Any) -> str:
    """The top package of a module, or of the one that defines a function or class."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def libraries_named(code: CodeType, module: dict[str, Any]) -> set[str]:
    found = [module[name] for name in code.co_names if name in module]
    return {library_of(each) for each in found if isinstance(each, ModuleType) or callable(each)}


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    return (PACKAGE, *standard, *site.getsitepackages(), site.getusersitepackages())


def is_installed(module: dict[str, Any]) -> bool:
    """Whether a module's namespace belongs to Python or a library, rather than to the user."""
    if file := module.get("__file__"):
        return str(file).startswith(_installed_folders())
    name = module.get("__name__", "")
    return name in sys.builtin_module_names and module is getattr(
        sys.modules.get(name), "__dict__", None
    )
