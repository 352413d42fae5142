"""Time whole Adam steps: compiled fastad, eager torch and jitted JAX, in alternating rounds."""

import argparse

from timing import medians, use_cores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="ppo, lstm or convolutions (default: all)")
    options = parser.parse_args()
    use_cores(1)
    from training_steps import MODELS, prepare

    print(
        "| Step | fastad, us | Eager torch, us | Jitted JAX, us | torch / fastad | JAX / fastad |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.names or MODELS:
        seconds = medians(prepare(name))
        ours, torch = seconds["fastad"], min(seconds["torch"], seconds["torch, fused"])
        times = " | ".join(f"{each * 1e6:,.1f}" for each in (ours, torch, seconds["jax"]))
        print(
            f"| {name} | {times} | {torch / ours:.2f}x | {seconds['jax'] / ours:.2f}x |", flush=True
        )


if __name__ == "__main__":
    main()
