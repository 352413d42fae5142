"""Compiled code, kept on disk. A cache that is damaged costs only time."""

import contextlib
import hashlib
import math
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite

from fastad.common.system import cache_folder

_DEFAULT_LIMIT_MB = 256
_BLOCK = 4096  # a file takes a whole number of these on disk
_OURS = re.compile(r"[0-9a-f]{64}\.fastad")  # no other file is ever deleted
# Its length is the number of blocks in use, so that a write need not list the folder.
_TALLY = "tally.fastad"


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


@cache
def source_version() -> str:
    """A text that changes with any code that has a say in what a kernel is."""
    package = Path(__file__).parent.parent
    folders = package / "common", package / "graph", package / "kernels"
    sources = [path for folder in folders for path in folder.rglob("*.py")]
    summary = digest(b"".join(map(Path.read_bytes, sorted(sources))))
    return f"{sys.platform} {llvmlite.__version__} {summary.hex()}"


def stored(name: str, make: Callable[[], bytes]) -> bytes:
    """The code under `name`. A file holds a checksum of its name and its code, then the code."""
    limit = _limit_in_blocks()
    path = cache_folder() / "kernels" / f"{digest(name.encode()).hex()}.fastad"
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == digest(name.encode() + content[32:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return content[32:]
    code = make()
    with contextlib.suppress(OSError):
        _write(path, digest(name.encode() + code) + code, limit)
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
        temporary = path.with_stem(os.urandom(32).hex())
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
