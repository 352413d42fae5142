"""The GPU under the names of `torch.accelerator`, which do not say what kind it is."""

from fastad.common.devices import device as _device
from fastad.common.lazy import answer_other_names
from fastad.cuda import current_device as current_device_index
from fastad.cuda import device_count, empty_cache, is_available, synchronize

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "empty_cache", "is_available",
    "synchronize",
]  # fmt: skip
answer_other_names(__name__)


def current_accelerator(check_available: bool = False) -> _device | None:
    """The device "cuda" if fastad can use a GPU, and otherwise None. It always checks."""
    return _device("cuda") if is_available() else None
