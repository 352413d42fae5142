"""Time compiled fastad on a GPU beside torch and JAX, and its matrix product beside cuBLAS.

Every answer is checked first. Inputs are on the GPU already, each timed call ends by waiting for
it, and no library may round float32 to TF32.
"""

import argparse
import os
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from peers import check, is_installed, prepare
from timing import ROUNDS, one_round
from workloads import WORKLOADS

import fastad

DEFAULT_WORKLOADS = ("policy", "lstm", "quantile", "chain")
PRODUCT_SIZE = 4096


class Device(NamedTuple):
    """How a library reaches the GPU."""

    upload: Callable[[np.ndarray], Any]
    download: Callable[[Any], np.ndarray]
    wait: Callable[[Any], Any]  # for a call's results


def torch_like(library):
    upload = partial(library.tensor, device="cuda")
    return Device(upload, lambda tensor: tensor.cpu().numpy(), lambda _: library.cuda.synchronize())


def find_devices():
    """By the name of each library that can use the GPU, with fastad first."""
    devices = {"fastad": torch_like(fastad)}
    if is_installed("torch"):
        import torch

        if torch.cuda.is_available():
            torch.set_float32_matmul_precision("highest")
            names = "torch", "torch.compile", "torch.compile reduce-overhead"
            devices |= dict.fromkeys(names, torch_like(torch))
    if is_installed("jax"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave the others memory
        import jax

        if jax.default_backend() == "gpu":
            jax.config.update("jax_default_matmul_precision", "highest")
            devices["jax"] = Device(jax.numpy.asarray, np.asarray, jax.block_until_ready)
    return devices


def median_seconds(call, device):
    def finished_call():
        device.wait(call())

    one_round(finished_call)  # lets clocks rise and graphs be captured
    return statistics.median(one_round(finished_call) for _ in range(ROUNDS))


def time_workload(library, device, workload):
    call = prepare(library, workload, device.upload)

    def on_host():
        value, gradients = call()
        return device.download(value), [device.download(each) for each in gradients]

    check(on_host, workload)
    return median_seconds(call, device)


def time_product(multiply, device, size):
    left, right = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    call = partial(multiply, device.upload(left), device.upload(right))
    expected = left.astype(np.float64) @ right.astype(np.float64)
    # TF32 would be some 30 times further off than this.
    assert np.linalg.norm(device.download(call()) - expected) < 1e-5 * np.linalg.norm(expected)
    return median_seconds(call, device)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def report_workloads(names, devices):
    print("Microseconds a call, and in brackets each peer's time over fastad's.\n")
    print_row("Workload", *devices)
    print_row("---", *["--:"] * len(devices))
    for name in names:
        ours, *peers = (time_workload(*each, WORKLOADS[name]) for each in devices.items())
        cells = [f"{seconds * 1e6:,.1f} ({seconds / ours:.2f}x)" for seconds in peers]
        print_row(name, f"{ours * 1e6:,.1f}", *cells)


def report_product(size, devices):
    def multiply(left, right):
        return left @ right

    seconds = {"fastad": time_product(fastad.compile(multiply), devices["fastad"], size)}
    if "torch" in devices:
        seconds["torch (cuBLAS)"] = time_product(multiply, devices["torch"], size)
    print_row(f"float32 product, {size} cubed", "ms", "TFLOP/s", "fastad's share of that rate")
    print_row("---", *["--:"] * 3)
    for name, taken in seconds.items():
        rate, share = 2 * size**3 / taken / 1e12, taken / seconds["fastad"]
        print_row(name, f"{taken * 1e3:.2f}", f"{rate:.1f}", f"{share:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(DEFAULT_WORKLOADS)}")
    names = parser.parse_args().names or DEFAULT_WORKLOADS
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}: choose from {', '.join(WORKLOADS)}")
    if not fastad.cuda.is_available():
        raise SystemExit("No GPU to time: this needs an NVIDIA GPU and pip install '.[cuda]'.")
    from numba import cuda

    if cuda.config.ENABLE_CUDASIM:
        raise SystemExit("No GPU to time: NUMBA_ENABLE_CUDASIM selects the simulator.")
    devices = find_devices()
    print(f"GPU: {cuda.get_current_device().name}")
    if missing := [name for name in ("torch", "jax") if name not in devices]:
        print(f"Not installed with CUDA, so left out: {', '.join(missing)}")
    report_workloads(names, devices)
    print()
    report_product(PRODUCT_SIZE, devices)


if __name__ == "__main__":
    main()
