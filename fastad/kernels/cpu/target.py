"""The processor that kernels are emitted for."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm
import numpy as np


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    vector_bits: int
    registers: int

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bits // (8 * dtype.itemsize)


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features()
    bits = 512 if features.get("avx512f") else 256 if features.get("avx2") else 128
    # LLVM lists no features on some systems, but every 64-bit Arm has Neon's 32 registers.
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    registers = 32 if bits == 512 or is_arm else 16
    return Target(llvm.get_host_cpu_name(), features.flatten(), bits, registers)
