import gc
import os
import random
import sys
import zlib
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


@pytest.fixture(autouse=True)
def _seeded_by_name(request):
    """A test's draws, from its module's generators too, do not depend on which tests ran before."""
    import numpy as np  # OpenBLAS reads the environment as it loads

    import fastad

    seed = zlib.crc32(request.node.nodeid.encode())
    for set_seed in fastad.manual_seed, np.random.seed, random.seed:
        set_seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    for value in vars(request.module).values():
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = np.random.PCG64(seed).state


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """For a test of what happens while a kernel is compiled."""
    monkeypatch.setenv("FASTAD_CACHE_DIR", str(tmp_path / "cache"))
