"""From LLVM IR to machine code in this process."""

import ctypes
import itertools
import re
import weakref
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from fastad.common import system
from fastad.kernels.cpu import scratch_pool
from fastad.kernels.cpu.emitter import ENTRY
from fastad.kernels.cpu.fortran import SYMBOL_PREFIX
from fastad.kernels.cpu.target import Target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# A linker keeps 12 KB of each library that it has unloaded, so it is replaced after this many.
_LIBRARIES_PER_LINKER = 64

_library_numbers = itertools.count()
# Libraries wait here for the next load, which a fork waits for. A finaliser runs in any thread at
# any time, so if it called LLVM, a child could inherit LLVM's lock closed.
_unused: list[tuple[llvm.ResourceTracker, llvm.LLJIT]] = []


@cache
def _machine(target: Target, optimise: bool) -> llvm.TargetMachine:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        target.cpu, target.features, opt=2 * optimise, reloc="pic", codemodel=system.CODE_MODEL
    )


@lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    return llvm.create_lljit_compiler(use_jit_link=system.USES_JITLINK)


def assemble(source: str, target: Target, optimise: bool = True) -> bytes:
    """Object code for a module. The IR is already vectorised, so it needs almost no passes.

    Its functions must be `nounwind`: Windows aborts if an unwind table lies far from its code.
    """
    machine = _machine(target, optimise)
    # The global context would keep every constant and type for ever.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        if optimise:
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
            passes.run(module, builder)
        return machine.emit_object(module)


@cache
def _scipy_address(name: str) -> int:
    """The address of a BLAS or LAPACK routine, from a capsule named after its signature."""
    from scipy.linalg import cython_blas, cython_lapack  # slow to import

    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    if not re.search(rb"\bint \*", signature):
        raise RuntimeError(f"{name}: fastad needs a SciPy whose LAPACK takes 32-bit integers")
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)


class Kernel:
    """Loaded object code, which is unloaded once nothing refers to this."""

    def __init__(self, code: bytes, imports: Mapping[str, Any] | None = None) -> None:
        """`imports` are other kernels, or memory, by the names that the code knows them by."""
        while _unused:
            unused, _its_linker = _unused.pop()
            unused.close()  # before its linker, which goes with the last reference to it
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        # Code is cached on disk, so it names SciPy's routines, and only now learns where they are.
        for name in set(re.findall(SYMBOL_PREFIX.encode() + rb"(\w+)", code)):
            library.import_symbol(SYMBOL_PREFIX + name.decode(), _scipy_address(name.decode()))
        if scratch_pool.SYMBOL.encode() in code:
            self._scratch = scratch_pool.memory()
            library.import_symbol(scratch_pool.SYMBOL, self._scratch.ctypes.data)
        self._imports = imports or {}
        for name, each in self._imports.items():
            library.import_symbol(name, each.address if type(each) is Kernel else each.ctypes.data)
        number = next(_library_numbers)
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        linked = library.export_symbol(ENTRY).link(linker, f"k{number}")
        self.address: int = linked[ENTRY]
        weakref.finalize(self, _unused.append, (linked, linker)).atexit = False
