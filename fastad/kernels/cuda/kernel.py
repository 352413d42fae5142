"""What a kernel is: how its source is written, and how that is simulated or compiled.

Every argument of a kernel is an int64: `(table, slot0, offset0, slot1, offset1, ...)`. `table` is
the device address of an array of addresses, numbered as a program's memories are. Operand `i` lies
at `table[slot_i] + offset_i` bytes, or just at `offset_i` if its slot is `ABSOLUTE`. So a captured
launch can follow inputs that move, and a plain launch needs no table. An operand is aligned to its
element only.

The simulator runs the same text that is compiled. Besides `cuda` and NumPy's scalar types, a kernel
may name what `simulated.py` lists, which `intrinsics.py` has for hardware, and all of `library.py`.
What Numba writes as an overload, such as `min`, may need a driver to compile: use `select`.
"""

import contextlib
import hashlib
import importlib.metadata
import math
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from fastad.common.dtypes import BOOL, FLOAT16
from fastad.kernels.cache import stored

ABSOLUTE = -1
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


@dataclass(frozen=True)
class Launch:
    """`source` defines `kernel`, of `1 + 2 * operands` arguments. Its shared memory is static."""

    source: str
    operands: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]


@dataclass(frozen=True)
class Plan:
    """Launches to run in order on one stream, each with the same arguments.

    The operands are the task's; then, if `scratch_bytes` is not zero, that much memory, which is
    aligned to 16 bytes and may hold anything; then, if `data` is not empty, a device copy of it,
    aligned likewise and never written.
    """

    launches: tuple[Launch, ...]
    scratch_bytes: int = 0
    data: bytes = b""


def type_name(dtype: np.dtype) -> str:
    """The type of a value in a kernel. A float16 is carried as its bits."""
    return {BOOL: "bool_", FLOAT16: "uint16"}.get(dtype, dtype.name)


def memory_type(dtype: np.dtype) -> str:
    """The type of an element in global or shared memory."""
    return "uint8" if dtype == BOOL else type_name(dtype)


def load(pointer: str, index: str, dtype: np.dtype) -> str:
    return f"({pointer}[{index}] != 0)" if dtype == BOOL else f"{pointer}[{index}]"


def store(pointer: str, index: str, value: str, dtype: np.dtype) -> str:
    return f"{pointer}[{index}] = " + (f"uint8({value})" if dtype == BOOL else value)


class Source:
    """The body of a kernel, written line by line.

    Indices are Python's integers, which Numba makes int64; `small` narrows them. A bare float is
    a float64, so write `float32(0.5)`. The compiler may fuse `a * b + c`.
    """

    def __init__(self, operands: int) -> None:
        """`operands` counts the plan's scratch and data too."""
        self.operands = operands
        self.lines: list[str] = []
        self.depth = 1

    def line(self, *lines: str) -> None:
        self.lines += ["    " * self.depth + line for line in lines]

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Indents what is written inside it under `header`, which has no colon."""
        self.line(f"{header}:")
        self.depth += 1
        yield
        self.depth -= 1

    def address(self, operand: int) -> str:
        return f"locate(table, slot{operand}, offset{operand})"

    def pointer(self, name: str, operand: int, dtype: np.dtype, byte_offset: int = 0) -> str:
        """Defines `name`, which is indexed by one integer, negative too, and is never checked."""
        address = self.address(operand) + (f" + {byte_offset}" if byte_offset else "")
        self.line(f"{name} = pointer({address}, {memory_type(dtype)})")
        return name

    def shared(self, name: str, size: int, dtype: np.dtype) -> str:
        """Defines `name`, an array in the block's shared memory that is aligned to 16 bytes.

        Numba wraps its negative indices around, which costs nothing if the index is `small`.
        """
        self.line(f"{name} = cuda.shared.array({size}, {memory_type(dtype)}, alignment=ALIGNMENT)")
        return name

    def launch(self, grid: int | tuple[int, ...], block: int | tuple[int, ...]) -> Launch:
        parameters = "".join(f", slot{i}, offset{i}" for i in range(self.operands))
        source = "\n".join([f"def kernel(table{parameters}):", *self.lines, ""])
        return Launch(source, self.operands, _three(grid), _three(block))


def _three(extents: int | tuple[int, ...]) -> tuple[int, int, int]:
    x, y, z, *_ = (extents, 1, 1) if isinstance(extents, int) else (*extents, 1, 1)
    return x, y, z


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
    from fastad.kernels.cuda import library, simulated

    names = {name: getattr(np, name) for name in _TYPES.split()} | {"cuda": numba_cuda()}
    if is_simulated():
        return vars(library) | names | simulated.VOCABULARY | {"errstate": np.errstate}
    from fastad.kernels.cuda import intrinsics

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
    """This needs no driver, but it cannot be done in a process that simulates."""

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
    description = f"{_compiler_version()} {form} {capability} {launch.block} {launch.source}"
    return hashlib.sha256(description.encode()).hexdigest()


@cache
def _compiler_version() -> str:
    numba_cuda()
    from cuda.bindings import nvjitlink

    stems = "kernel", "simulated", "intrinsics", "library"
    files = (Path(__file__).with_stem(stem) for stem in stems)
    sources = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return f"{importlib.metadata.version('numba-cuda')} {nvjitlink.version()} {sources}"
