"""Turns a kernel's source into machine code, or into a function that Numba's simulator runs."""

import importlib.metadata
import math
import re
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from fastad.kernels.cache import digest, stored
from fastad.kernels.cuda.language.source import Launch

ENTRY = "fastad_kernel"  # the one function of every PTX module and cubin

Capability = tuple[int, int]

_TYPES = "bool_ uint8 uint16 uint32 uint64 int8 int16 int32 int64 float32 float64"
_THREADS_THAT_ALWAYS_FIT = 256  # in a block, however many registers each of them uses
_simulating = threading.Lock()  # the simulator runs one kernel at a time

# Each simulated thread is a new Python thread, in which NumPy would warn of overflows again.
_QUIETLY = """
def quietly(*arguments):
    with errstate(all="ignore"):
        kernel(*arguments)
"""


@cache
def numba_cuda() -> Any:
    """The module `numba.cuda`. Nothing else imports it before this has."""
    if "row_stack" not in vars(np):  # numba-cuda still names it
        vars(np)["row_stack"] = np.vstack
    try:
        importlib.import_module("numba_cuda")  # without it, Numba offers an older module of its own
        from numba import cuda
    except ImportError as error:
        raise RuntimeError(
            f"CUDA needs fastad's cuda extra, which is missing ({error}); "
            'install it with: pip install "fastad[cuda]"'
        ) from error
    return cuda


def is_simulated() -> bool:
    """Whether NUMBA_ENABLE_CUDASIM was set when CUDA was first used."""
    return bool(numba_cuda().config.ENABLE_CUDASIM)


@cache
def _vocabulary() -> dict[str, Any]:
    from fastad.kernels.cuda.language import library, simulated

    names = {name: getattr(np, name) for name in _TYPES.split()} | {"cuda": numba_cuda()}
    if is_simulated():
        return vars(library) | names | simulated.VOCABULARY | {"errstate": np.errstate}
    from fastad.kernels.cuda.language import intrinsics

    names = vars(library) | names | intrinsics.VOCABULARY
    for name, function in vars(library).items():
        if getattr(function, "__module__", None) == library.__name__:
            names[name] = intrinsics.device_function(FunctionType(function.__code__, names))
    return names


def _defined(source: str) -> dict[str, Any]:
    names = _vocabulary() | {"__name__": __name__}
    exec(compile(source, "<cuda kernel>", "exec"), names)
    return names


@lru_cache(maxsize=4096)
def simulate(launch: Launch) -> Callable[..., None]:
    """A function of the kernel's arguments that runs it on host memory, in Numba's simulator."""
    kernel = numba_cuda().jit(_defined(launch.source + _QUIETLY)["quietly"])

    def run(*arguments: int) -> None:
        with _simulating:
            kernel[launch.grid, launch.block](*arguments)

    return run


@lru_cache(maxsize=1024)
def compile_ptx(launch: Launch, capability: Capability) -> str:
    """The kernel as PTX. This needs no driver, but cannot be done in a process that simulates."""

    def make() -> bytes:
        cuda = numba_cuda()
        from numba.cuda import types

        signature = types.void(*[types.int64] * (1 + 2 * launch.operands))
        kernel, threads = _defined(launch.source)["kernel"], math.prod(launch.block)
        # Told the size of a block, ptxas spills registers so that more blocks fit.
        bounds = (threads, 1) if threads > _THREADS_THAT_ALWAYS_FIT else None
        ptx, _ = cuda.compile_ptx(kernel, signature, cc=capability, launch_bounds=bounds)
        (mangled,) = re.findall(r"\.entry (\w+)", ptx)
        return ptx.replace(mangled, ENTRY).encode()

    return stored(_cache_name("ptx", launch, capability), make).decode()


@lru_cache(maxsize=1024)
def compile_cubin(launch: Launch, capability: Capability) -> bytes:
    """Machine code for `cuModuleLoadData`. A driver may be too old to assemble the PTX itself."""

    def make() -> bytes:
        ptx = compile_ptx(launch, capability).encode()
        from cuda.bindings import nvjitlink

        linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
        try:
            nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), ENTRY)
            nvjitlink.complete(linker)
            cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
            nvjitlink.get_linked_cubin(linker, cubin)
        finally:
            nvjitlink.destroy(linker)
        return bytes(cubin)

    return stored(_cache_name("cubin", launch, capability), make)


def _cache_name(form: str, launch: Launch, capability: Capability) -> str:
    return f"{_compiler_version()} {form} {capability} {launch.block} {launch.source}"


@cache
def _compiler_version() -> str:
    numba_cuda()
    from cuda.bindings import nvjitlink

    sources = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
    return f"{importlib.metadata.version('numba-cuda')} {nvjitlink.version()} {digest(sources)!r}"
