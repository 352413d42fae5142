"""Kernels load and run whatever the operating system, and however a process lays out its memory."""

import sys

import pytest
from processes import run_program


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's order of mappings")
def test_a_kernel_loads_beside_a_large_array():
    run_program("""
        import mmap, numpy as np, fastad

        f = fastad.compile(lambda x: fastad.tanh(x).sum())
        f(np.ones(3)), f(np.ones(3))
        data, pages = np.zeros(5 << 30, np.uint8), []  # never touched, so it takes no memory
        # Leave one free page on the far side of the array, as loading many kernels does by chance.
        while not pages or np.frombuffer(pages[-1]).ctypes.data > data.ctypes.data:
            pages.append(mmap.mmap(-1, mmap.PAGESIZE))
        pages[0].close()
        f(np.ones(40))
        assert np.isclose(f(np.ones(40)), 40 * np.tanh(1))
    """)
