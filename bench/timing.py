"""Timing a call, here or in a process that has imported nothing but fastad.

A peer's allocator can keep freed memory mapped, which hides the page faults that a user would pay.
"""

import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

ROUNDS, ROUND_SECONDS = 15, 0.02


def use_cores(count):
    """Must come before the import of any library that starts threads."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ.update({f"{pool}_NUM_THREADS": str(count) for pool in ("OMP", "MKL", "OPENBLAS")})
    # These would hold the peers' BLAS to an older processor's kernels.
    for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(handicap, None)


def one_round(call):
    """Seconds per call."""
    time.sleep(0.005)  # lets the threads of whatever ran before stop spinning
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        for _ in range(batch := 1 + count // 2):
            call()
        count += batch
    return elapsed / count


def medians(calls):
    """Median seconds per call of each, over rounds in which they take turns."""
    rounds = [{name: one_round(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in calls}


@contextmanager
def bare_rounds(name):
    """Gives a function that times one round of a workload in a bare process."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__, name], **pipes) as worker:

        def next_round():
            print(file=worker.stdin, flush=True)
            return float(worker.stdout.readline())

        next_round()
        yield next_round


if __name__ == "__main__":
    from peers import prepare
    from workloads import WORKLOADS

    replay = prepare("fastad", WORKLOADS[sys.argv[1]])
    for _ in sys.stdin:
        print(one_round(replay), flush=True)
