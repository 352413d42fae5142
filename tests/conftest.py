import gc
import os
import sys
from pathlib import Path

import pytest

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")  # set it to 0 to test on a real GPU
# Kernels are kept between runs, away from the user's. Their keys change with the compiler's source.
os.environ["FASTAD_CACHE_DIR"] = str(Path(__file__).parents[1] / ".test_cache")
# OpenBLAS keeps its threads, but they sleep when idle rather than spin on another worker's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
gc.set_threshold(50_000)  # most of what pytest makes lives to the end


def pytest_collection_finish():
    if torch := sys.modules.get("torch"):  # the tests of replay and of NumPy code run without it
        torch.set_num_threads(1)
    gc.collect()
    gc.freeze()  # or each full collection walks over every test and every library


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """For a test of what happens while a kernel is compiled."""
    monkeypatch.setenv("FASTAD_CACHE_DIR", str(tmp_path / "cache"))
