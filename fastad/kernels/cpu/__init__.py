"""CPU kernels, emitted as explicit vector IR and compiled by LLVM."""
