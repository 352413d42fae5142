"""Compiled code, kept in memory and on disk. A cache that is damaged costs only time."""

import contextlib
import hashlib
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

from fastad.graph.tasks import Task
from fastad.kernels.cpu import native, target
from fastad.kernels.cpu.emit import emit

_loaded: weakref.WeakValueDictionary[str, native.Kernel] = weakref.WeakValueDictionary()

# A fork waits for LLVM, whose own lock a child would otherwise inherit closed.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    release = _compiling.release
    os.register_at_fork(before=_compiling.acquire, after_in_parent=release, after_in_child=release)


def cache_folder() -> Path:
    return Path(os.environ.get("FASTAD_CACHE_DIR") or platformdirs.user_cache_dir("fastad"))


def load_kernel(task: Task) -> native.Kernel:
    host = target.host()
    return _load(repr(task), lambda: native.assemble(emit(task, host), host))


def load_source(source: str, optimise: bool = True) -> native.Kernel:
    return _load(source, lambda: native.assemble(source, target.host(), optimise))


def _load(description: str, make: Callable[[], bytes]) -> native.Kernel:
    name = _digest(f"{_source_version()} {target.host()} {description}".encode()).hex()
    with _compiling:
        if (kernel := _loaded.get(name)) is None:
            kernel = _loaded[name] = native.Kernel(stored(name, make))
        return kernel


@cache
def load_interpreter() -> Callable[[int, int, int], int]:
    with _compiling:
        from fastad.kernels.interpreter import compile_interpreter  # Numba is slow to import

        return compile_interpreter()


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


@cache
def _source_version() -> str:
    sources = sorted(Path(native.__file__).parent.rglob("*.py"))
    return llvmlite.__version__ + _digest(b"".join(map(Path.read_bytes, sources))).hex()


def stored(name: str, make: Callable[[], bytes]) -> bytes:
    """The code under `name`. A file holds a checksum of its name and its code, then the code."""
    path = cache_folder() / "kernels" / name
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == _digest(name.encode() + content[32:]):
            return content[32:]
    code = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_digest(name.encode() + code) + code)
        os.replace(file.name, path)
    return code
