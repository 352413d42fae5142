"""Whose code a module is, which decides how closely its state is watched."""

import functools
import site
import sys
import sysconfig
from collections.abc import Mapping
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import Any

from fastad.common.lazy import imported
from fastad.core.lines import PACKAGE

# Their objects change as they are used, and no result depends on that.
_IGNORED = {
    "concurrent", "llvmlite", "logging", "multiprocessing", "numba", "pathlib", "tempfile", "tqdm",
    "warnings",
}  # fmt: skip
_LARGE_FILES = 300


class Origin(Enum):
    USER = auto()  # its data and its functions are watched
    INSTALLED = auto()  # its data is
    STANDARD = auto()  # Python's and NumPy's: only what it reads of the objects that it is given
    IGNORED = auto()
    FASTAD = auto()

    @property
    def is_watched(self) -> bool:
        return self is Origin.USER or self is Origin.INSTALLED


def package_of(module: Mapping[str, Any]) -> str:
    return str(module.get("__name__")).partition(".")[0]


def origin_of(module: Mapping[str, Any]) -> Origin:
    """Of the code that has these globals."""
    return _origin(package_of(module), str(module.get("__file__") or ""))


@functools.lru_cache(maxsize=4096)
def _origin(package: str, file: str) -> Origin:
    if file.startswith(PACKAGE):
        return Origin.FASTAD
    is_pythons = package in sys.stdlib_module_names or package.startswith("namedtuple_")
    if is_pythons and (not file or file.startswith(_standard_folders())):
        return Origin.IGNORED if package in _IGNORED else Origin.STANDARD
    if package == "numpy":
        return Origin.STANDARD
    if not file or not _is_installed(package, Path(file)):
        return Origin.USER
    return Origin.IGNORED if package in _IGNORED else Origin.INSTALLED


@functools.cache
def _standard_folders() -> tuple[str, ...]:
    return (sys.base_prefix, *map(sysconfig.get_path, ("stdlib", "platstdlib")))


def _is_installed(package: str, file: Path) -> bool:
    sites = {*site.getsitepackages(), site.getusersitepackages()} - {sys.prefix}  # Windows lists it
    if any(map(file.is_relative_to, sites)):
        return True
    return any(
        package in _installed_in(top.parent) or _is_large(top) for top in _tops(package, file)
    )


def is_large(module: Mapping[str, Any]) -> bool:
    """Whether its package is too large to watch its definitions, wherever it lies."""
    return any(map(_is_large, _tops(package_of(module), Path(str(module.get("__file__"))))))


def _tops(package: str, file: Path) -> list[Path]:
    return [each for each in (file, *file.parents) if each.name.partition(".")[0] == package]


@functools.cache
def _is_large(top: Path) -> bool:
    files = top.rglob("*.py") if (top / "__init__.py").exists() else ()
    return any(islice(files, _LARGE_FILES, None))


@functools.cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The packages that an installer has put in a folder, as `pip install --target` does."""
    found = imported("importlib.metadata:distributions")(path=[str(folder)])  # which takes 15 ms
    lines = (line for each in found for line in (each.read_text("RECORD") or "").splitlines())
    return frozenset(line.partition("/")[0].partition(".")[0] for line in lines)
