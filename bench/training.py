"""Time whole Adam steps: compiled fastad, eager torch and jitted JAX, in alternating rounds."""

import argparse
import statistics
from functools import partial

from timing import ROUNDS, one_round, use_cores


def measure(name):
    """Median seconds per step of each library."""
    from training_steps import prepare

    timers = {library: partial(one_round, step) for library, step in prepare(name).items()}
    rounds = [{library: timer() for library, timer in timers.items()} for _ in range(ROUNDS)]
    return {library: statistics.median(each[library] for each in rounds) for library in timers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="ppo, lstm or convolutions (default: all)")
    options = parser.parse_args()
    use_cores(1)
    from training_steps import MODELS

    print(
        "| Step | fastad, us | Eager torch, us | Jitted JAX, us | torch / fastad | JAX / fastad |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.names or MODELS:
        seconds = measure(name)
        ours, torch = seconds["fastad"], min(seconds["torch"], seconds["torch, fused"])
        times = " | ".join(f"{each * 1e6:,.1f}" for each in (ours, torch, seconds["jax"]))
        print(
            f"| {name} | {times} | {torch / ours:.2f}x | {seconds['jax'] / ours:.2f}x |", flush=True
        )


if __name__ == "__main__":
    main()
