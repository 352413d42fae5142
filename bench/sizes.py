"""What a function pays for each new batch size: recording, replaying, and memory."""

import os
import statistics
import tempfile
import time
from functools import partial

from footprint import megabytes
from timing import medians, use_cores


def batches(name, sizes):
    """A workload's compiled gradient, and its arguments with each number of rows of data."""
    import numpy as np
    from peers import LIBRARIES
    from workloads import WORKLOADS

    parameters, data = WORKLOADS[name].inputs(np.random.default_rng(0))
    function, _ = LIBRARIES["fastad"](WORKLOADS[name].loss, parameters, data)
    resized = ([np.resize(each, (size, *each.shape[1:])) for each in data] for size in sizes)
    return function, [(*parameters, *each) for each in resized]


def sweep(function, arguments):
    for each in arguments:
        function(*each)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def memory_of_sizes():
    """The megabytes that a gradient with large temporaries holds after 300 sizes."""
    import numpy as np

    import fastad

    step = fastad.compile(fastad.grad(lambda x: (x.cumsum(0).softmax(0) * x.tanh()).sum()))
    x = np.linspace(-1, 1, 1 << 17)
    step(x[:9])  # loads the compiler
    before = megabytes("VmRSS")
    sweep(step, [(x[cut:],) for cut in reversed(range(0, 30_000, 100))])
    return megabytes("VmRSS") - before


def main():
    use_cores(1)
    from fastad.kernels.runtime import executable

    executable.HOT_REPLAYS = 1 << 40  # so that the timing does not make a tape hot
    print(f"300 sizes of a 1 MB array add {memory_of_sizes():.0f} MB.\n")
    print("| Workload | First size, ms | Second, ms | A later one, ms |", end="")
    print(" Replay, us | With its own kernels, us |\n|---|--:|--:|--:|--:|--:|")
    for name in "logistic", "policy", "classifier":
        function, arguments = batches(name, [149, 151, *range(41, 141)])
        first, second = (seconds(partial(function, *each)) for each in arguments[:2])
        later = statistics.median(seconds(partial(function, *each)) for each in arguments[2:])
        alone, _ = batches(name, [])
        calls = {each: partial(each, *arguments[52]) for each in (function, alone)}
        alone(*arguments[52])
        replays = " | ".join(f"{1e6 * each:,.1f}" for each in medians(calls).values())
        times = " | ".join(f"{1e3 * each:.0f}" for each in (first, second, later))
        print(f"| {name} | {times} | {replays} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["FASTAD_CACHE_DIR"]:
        main()
