"""Gives SciPy's own modules and names wherever `fastad.scipy` has none."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from fastad.common.lazy import imported

_FOLDER = Path(__file__).parent


def _is_ours(module: str) -> bool:
    place = _FOLDER.joinpath(*module.split(".")[2:])
    return (place / "__init__.py").exists() or place.with_suffix(".py").exists()


class _Finder:
    """Lets `import fastad.scipy.optimize` give the module `scipy.optimize`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("fastad.scipy.") or _is_ours(name):
            return None
        if importlib.util.find_spec(name.removeprefix("fastad.")) is None:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.removeprefix("fastad."))


def install() -> None:
    """The finder goes first, or Python would load a second copy of `scipy.sparse.linalg`."""
    sys.meta_path.insert(0, _Finder())


def otherwise_scipys(module: str) -> None:
    """Have a module of `fastad.scipy` answer with SciPy's for each name that it lacks.

    Its `__all__` gains SciPy's names, for `import *`. `_covered` keeps those that take tensors.
    """
    names, scipys = vars(sys.modules[module]), imported(f"{module.removeprefix('fastad.')}:")

    def find(name: str) -> Any:
        if name.isidentifier() and not name.startswith("_") and _is_ours(f"{module}.{name}"):
            return imported(f"{module}.{name}:")
        return getattr(scipys, name)

    names["_covered"] = names.get("__all__", [])
    names["__all__"] = sorted({*names["_covered"], *scipys.__all__})
    names.setdefault("__path__", [])  # so that SciPy's submodules can be imported through it
    names.update(__getattr__=find, __dir__=lambda: names["__all__"])
