"""The back end for NVIDIA GPUs, through `numba.cuda`."""
