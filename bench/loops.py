"""Time the recurrences with `fastad.scan`: beside their unrolled tapes, and long, beside JAX."""

import argparse
import os
import tempfile
import time

from timing import medians, use_cores

RECURRENCES = "ode", "pendulum", "kalman", "markov", "switching", "lstm"
LONGER = 100


def lengthened(workload):
    """The same workload, over its data repeated."""

    def inputs(rng):
        parameters, (rows,) = workload.inputs(rng)
        return parameters, [rows[[*range(len(rows))] * LONGER]]

    return workload._replace(inputs=inputs)


def main():
    from peers import check, prepare
    from workloads import WORKLOADS

    for library in "fastad-rolled", "jax":
        prepare(library, WORKLOADS["logistic"])
    print(
        "| Workload | Unrolled, us | Rolled, us | Long: steps | Start, s | JAX's start, s "
        "| fastad, ms | JAX, ms | Ratio |\n|---" + "|--:" * 8 + "|"
    )
    for name in RECURRENCES:
        short, calls, starts = WORKLOADS[name], {}, []
        for library in "fastad-rolled", "jax":
            start = time.perf_counter()
            calls[library] = prepare(library, lengthened(short))
            starts.append(time.perf_counter() - start)
        ours, theirs = medians(calls).values()
        steps = len(calls["jax"].args[-1])
        calls = {library: prepare(library, short) for library in ("fastad", "fastad-rolled")}
        check(calls["fastad-rolled"], short)
        unrolled, rolled = medians(calls).values()
        print(
            f"| {name} | {unrolled * 1e6:,.1f} | {rolled * 1e6:,.1f} | {steps:,} | {starts[0]:.2f} "
            f"| {starts[1]:.2f} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {theirs / ours:.2f}x |"
        )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    use_cores(1)
    with tempfile.TemporaryDirectory() as os.environ["FASTAD_CACHE_DIR"]:
        main()
