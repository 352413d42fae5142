import os

import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache(tmp_path_factory):
    """Every run compiles its own kernels, and leaves the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTAD_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


torch.set_num_threads(1)
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")  # set it to 0 to test on a real GPU
