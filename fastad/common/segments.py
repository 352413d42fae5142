"""Memory that several processes map, and that lives for as long as any of them uses it."""

import mmap
import os
import sys
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np


class Segment(np.ndarray):
    """The bytes of one mapping. `multiprocessing` sends a handle to it, and not a copy."""

    handle: Any  # a file descriptor, or on Windows a name


def new_segment(size: int) -> Segment:
    size = max(size, 1)  # nothing can map less
    if sys.platform == "win32":
        return _mapped(f"fastad-{os.urandom(16).hex()}", size)
    if hasattr(os, "memfd_create"):  # which the small /dev/shm of a container does not limit
        descriptor = os.memfd_create("fastad")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return _mapped(descriptor, size)


def _mapped(handle: Any, size: int) -> Segment:
    if sys.platform == "win32":
        segment = Segment(size, np.uint8, mmap.mmap(-1, size, tagname=handle))
    else:
        segment = Segment(size, np.uint8, mmap.mmap(handle, size))
        weakref.finalize(segment, os.close, handle)
    segment.handle = handle
    return segment


def _sent(segment: Segment) -> tuple[Any, ...]:
    if sys.platform == "win32":
        return _mapped, (segment.handle, segment.size)
    return _received, (reduction.DupFd(segment.handle), segment.size)


def _received(duplicate: Any, size: int) -> Segment:
    return _mapped(duplicate.detach(), size)


reduction.register(Segment, _sent)
