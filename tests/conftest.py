import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache(tmp_path_factory):
    """Every run compiles its own kernels, and leaves the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTAD_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


torch.set_num_threads(1)
