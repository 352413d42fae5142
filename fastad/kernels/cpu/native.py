"""From LLVM IR to machine code in this process."""

import itertools
from functools import cache

import llvmlite.binding as llvm

from fastad.kernels.cpu.emitter import ENTRY
from fastad.kernels.cpu.target import Target

_library_numbers = itertools.count()


@cache
def _machine(target: Target, optimise: bool) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2 * optimise, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def assemble(source: str, target: Target, optimise: bool = True) -> bytes:
    """Object code for a module. The IR is already vectorised, so it needs almost no passes."""
    machine, module = _machine(target, optimise), llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if optimise:
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


class Kernel:
    """Loaded object code, which is unloaded with the last reference to this."""

    def __init__(self, code: bytes) -> None:
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        self._library = library.export_symbol(ENTRY).link(_linker(), f"k{next(_library_numbers)}")
        self.address: int = self._library[ENTRY]
