"""Start-up time and peak memory, each measured in a fresh process with an empty kernel cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import use_cores


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(library, name):
    """Prints the seconds of the first three calls, and how far 20 calls raise the peak memory."""
    import numpy as np
    from peers import LIBRARIES, prepare
    from workloads import WORKLOADS

    prepare(library, WORKLOADS["ragged" if name == "policy" else "policy"])  # loads the library
    parameters, data = WORKLOADS[name].inputs(np.random.default_rng(0))
    function, convert = LIBRARIES[library](WORKLOADS[name].loss, parameters, data)
    arguments = [convert(array) for array in parameters + data]
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = megabytes("VmRSS"), time.perf_counter()
    for count in range(1, 21):
        function(*arguments)
        if count == 3:
            seconds = time.perf_counter() - start
    print(seconds, megabytes("VmHWM") - before)


def in_a_fresh_process(library, name):
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "FASTAD_CACHE_DIR": cache}
        output = subprocess.check_output([sys.executable, __file__, library, name], env=environment)
    return map(float, output.split())


def main():
    use_cores(1)
    print("| Workload | First three calls, s | Peak memory, MB | Eager torch's, MB |")
    print("|---|--:|--:|--:|")
    for name in "schools", "policy", "lstm", "chain", "classifier", "ode":
        (seconds, ours), (_, theirs) = (
            in_a_fresh_process(each, name) for each in ("fastad", "torch")
        )
        print(f"| {name} | {seconds:.2f} | {ours:.1f} | {theirs:.1f} |", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
