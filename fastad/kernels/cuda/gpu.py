"""Finds the GPU on first use, or says why there is none."""

import threading
from typing import TYPE_CHECKING, Any

from fastad.common.forks import in_child

if TYPE_CHECKING:
    from fastad.kernels.cuda.driver import Driver

_FORKED = (
    "CUDA cannot be used in a child that was forked after its parent had used it; start the "
    "process with the 'spawn' method"
)


class _Connection:
    lock = threading.Lock()
    driver: Any = None
    trouble: str | None = None


def require_gpu(operation: str) -> None:
    if _Connection.driver is None and (trouble := _connect()):
        raise RuntimeError(f"{operation}: {trouble}")


def gpu() -> "Driver":
    if _Connection.driver is None:
        require_gpu("cuda")
    return _Connection.driver


def device_count() -> int:
    """One if GPU 0 can be used, or else zero. `CUDA_VISIBLE_DEVICES` chooses which that is."""
    return int(_Connection.driver is not None or not _connect())


def synchronize() -> None:
    require_gpu("cuda.synchronize")
    gpu().synchronize()


def _connect() -> str | None:
    with _Connection.lock:
        if _Connection.driver is None and _Connection.trouble is None:
            try:
                _Connection.driver = _open()
            except RuntimeError as error:
                _Connection.trouble = str(error)
        return _Connection.trouble


def _open() -> Any:
    # These load LLVM, which a program that stays on the CPU and never compiles does without.
    from fastad.kernels.cuda.driver import Driver
    from fastad.kernels.cuda.language.compiler import is_simulated
    from fastad.kernels.cuda.simulated_driver import SimulatedDriver

    if is_simulated():
        return SimulatedDriver()
    from cuda.bindings import driver

    try:
        return Driver(driver)
    except (OSError, RuntimeError) as error:
        raise RuntimeError(
            f"no usable NVIDIA GPU and driver were found ({error}); check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, use device='cpu', or simulate a GPU with NUMBA_ENABLE_CUDASIM=1"
        ) from error


def _after_fork() -> None:
    _Connection.lock = threading.Lock()
    if _Connection.driver is not None:
        _Connection.driver, _Connection.trouble = None, _FORKED


in_child(_after_fork)
