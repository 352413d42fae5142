"""Compiled code, kept in memory and on disk. A cache that is damaged costs only time."""

import contextlib
import hashlib
import importlib
import math
import os
import re
import secrets
import sys
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

from fastad.graph.tasks import Task
from fastad.kernels.cpu import native, target
from fastad.kernels.cpu.emit import emit
from fastad.kernels.interrupts import uninterrupted
from fastad.naming import compiling

_DEFAULT_LIMIT_MB = 256
_BLOCK = 4096  # a file takes a whole number of these on disk
_OURS = re.compile(r"[0-9a-f]{64}\.fastad")  # no other file is ever deleted
# Its length is the number of blocks in use, so that a write need not list the folder.
_TALLY = "tally.fastad"

_loaded: weakref.WeakValueDictionary[str, native.Kernel] = weakref.WeakValueDictionary()


def cache_folder() -> Path:
    return Path(os.environ.get("FASTAD_CACHE_DIR") or platformdirs.user_cache_dir("fastad"))


def load_kernel(task: Task) -> native.Kernel:
    host = target.host()
    return _load(repr(task), lambda: native.assemble(emit(task, host), host))


def load_source(source: str, optimise: bool = True) -> native.Kernel:
    return _load(source, lambda: native.assemble(source, target.host(), optimise))


def _load(description: str, make: Callable[[], bytes]) -> native.Kernel:
    name = _digest(f"{source_version()} {target.host()} {description}".encode()).hex()
    with compiling:
        if (kernel := _loaded.get(name)) is None:
            with uninterrupted():
                kernel = _loaded[name] = native.Kernel(stored(name, make))
        return kernel


def load_jitted(module: str) -> native.Kernel:
    """The function `entry` of a module of this package. Only a miss pays for importing Numba."""

    def make() -> bytes:
        from fastad.kernels.words import as_source

        entry = importlib.import_module(f"fastad.kernels.{module}").entry
        return native.assemble(as_source(entry), target.host())

    # The interpreter reads Python's objects, whose layout depends on how Python was built.
    return _load(f"{module} {object.__basicsize__} {tuple.__basicsize__}", make)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


@cache
def source_version() -> str:
    """Changes with any code that has a say in what a kernel is."""
    package = Path(__file__).parent.parent
    sources = [package / "dtypes.py", *package.glob("graph/*.py"), *package.glob("kernels/**/*.py")]
    digest = _digest(b"".join(map(Path.read_bytes, sorted(sources))))
    return f"{sys.platform} {llvmlite.__version__} {digest.hex()}"


def stored(name: str, make: Callable[[], bytes]) -> bytes:
    """The code under `name`. A file holds a checksum of its name and its code, then the code."""
    limit = _limit_in_blocks()
    path = cache_folder() / "kernels" / f"{_digest(name.encode()).hex()}.fastad"
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == _digest(name.encode() + content[32:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return content[32:]
    code = make()
    with contextlib.suppress(OSError):
        _write(path, _digest(name.encode() + code) + code, limit)
    return code


def _limit_in_blocks() -> int:
    setting = os.environ.get("FASTAD_CACHE_MB") or _DEFAULT_LIMIT_MB
    with contextlib.suppress(ValueError):
        if 0 <= (megabytes := float(setting)) < math.inf:
            return int(megabytes * 1e6 / _BLOCK)
    raise ValueError(f"FASTAD_CACHE_MB must be a number of megabytes, not {setting!r}")


def _blocks(nbytes: int) -> int:
    return math.ceil(nbytes / _BLOCK)


def _write(path: Path, content: bytes, limit: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(_TALLY).open("ab", buffering=0) as tally:
        is_uncounted = tally.tell() == 0
        tally.write(bytes(_blocks(len(content))))
        # Named like any entry, so that one which a killed process left is evicted like any other.
        temporary = path.with_stem(secrets.token_hex(32))
        try:
            temporary.write_bytes(content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        if is_uncounted or tally.tell() > limit:
            tally.truncate(_evict(path.parent, keep=limit * 3 // 4))


def _evict(folder: Path, keep: int) -> int:
    """Delete the entries used least recently, down to `keep` blocks. Returns how many are left.

    Another process may be doing the same, so any file may vanish at any time.
    """
    entries = []
    for path in folder.iterdir():
        if _OURS.fullmatch(path.name):
            with contextlib.suppress(OSError):
                status = path.lstat()
                entries.append((status.st_mtime_ns, _blocks(status.st_size), path))
    held = sum(blocks for _, blocks, _ in entries)
    for _, blocks, path in sorted(entries):
        if held <= keep:
            break
        with contextlib.suppress(OSError):
            path.unlink()
        held -= blocks
    return held
