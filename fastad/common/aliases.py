"""Gives NumPy's and SciPy's own names wherever `fastad.numpy` and `fastad.scipy` have none."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from fastad.common.lazy import imported

_PACKAGE = Path(__file__).parents[1]


def _is_ours(module: str) -> bool:
    place = _PACKAGE.joinpath(*module.split(".")[1:])
    return (place / "__init__.py").exists() or place.with_suffix(".py").exists()


def _distribution(name: str) -> Any:
    parent, _, last = name.rpartition(".")
    names = vars(sys.modules[parent]) if parent == "fastad.scipy.stats" else {}
    return names[last] if last in names.get("_covered", ()) else None


class _Finder:
    """Lets `import fastad.scipy.optimize` give the module `scipy.optimize`.

    Autograd and JAX have a module for each distribution, so those can be imported as one too.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(("fastad.numpy.", "fastad.scipy.")) or _is_ours(name):
            return None
        if (
            not _distribution(name)
            and importlib.util.find_spec(name.removeprefix("fastad.")) is None
        ):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = _distribution(name) or importlib.import_module(
            name.removeprefix("fastad.")
        )


# It goes first, or Python would load a second copy of `scipy.sparse.linalg`.
sys.meta_path.insert(0, _Finder())


def otherwise_theirs(module: str) -> None:
    """Have a module answer with its namesake's in NumPy or SciPy for each name that it lacks.

    Its `__all__` gains their names, for `import *`. `_covered` keeps those that take tensors.
    """
    names, theirs = vars(sys.modules[module]), imported(f"{module.removeprefix('fastad.')}:")

    def find(name: str) -> Any:
        if name.startswith("_"):
            return getattr(theirs, name)
        is_ours = name.isidentifier() and _is_ours(f"{module}.{name}")
        found = imported(f"{module}.{name}:") if is_ours else getattr(theirs, name)
        return names.setdefault(name, found)

    names["_covered"] = names.get("__all__", [])
    names["__all__"] = sorted({*names["_covered"], *theirs.__all__})
    names.setdefault("__path__", [])  # so that their submodules can be imported through it
    names.update(__getattr__=find, __dir__=lambda: names["__all__"])
