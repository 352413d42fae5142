"""Time fastad beside its peers in alternating rounds. Prints a table, and can draw it."""

import argparse
import statistics
import warnings
from functools import partial

from timing import ROUNDS, bare_rounds, one_round, use_cores


def measure(name, against):
    """Median seconds per call of fastad, of fastad in a bare process, and of each peer."""
    from peers import check, is_installed, prepare
    from workloads import WORKLOADS

    workload = WORKLOADS[name]
    timers = {}
    for library in filter(is_installed, ("fastad", *(against or workload.peers))):
        check(call := prepare(library, workload), workload)
        timers[library] = partial(one_round, call)
    with bare_rounds(name) as timers["bare"]:
        rounds = [{library: timer() for library, timer in timers.items()} for _ in range(ROUNDS)]
    return {library: statistics.median(each[library] for each in rounds) for library in timers}


def draw(results, path):
    import matplotlib.pyplot as plt

    results = sorted(results, key=lambda result: result[2])
    names, peers, ratios = zip(*results, strict=True)
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 1 + 0.27 * len(names)), layout="constrained")
    bars = axes.barh(names, ratios, color=["#2a7ab9" if r >= 1 else "#c8553d" for r in ratios])
    axes.bar_label(
        bars, [f"{r:.2f}x {peer}" for r, peer in zip(ratios, peers, strict=True)], padding=3
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="the fastest peer's time over fastad's", xlim=(0, 1.25 * max(ratios)))
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--against", nargs="+", help="peers (default: each workload's own)")
    parser.add_argument("--chart", metavar="FILE", help="where to save a chart of the ratios")
    options = parser.parse_args()
    use_cores(options.cores)
    warnings.filterwarnings("ignore", module="torch|pytensor|casadi")
    from workloads import WORKLOADS

    print("| Workload | fastad, us | In a bare process, us | Fastest peer | Its time, us | Ratio |")
    print("|---|--:|--:|---|--:|--:|")
    results = []
    for name in options.names or WORKLOADS:
        peers = measure(name, options.against)
        ours, bare = peers.pop("fastad"), peers.pop("bare")
        if not peers:
            raise SystemExit(f"no peer for {name} is installed: pip install '.[bench]'")
        best = min(peers, key=peers.get)
        results.append((name, best, ratio := peers[best] / ours))
        times = [f"{seconds * 1e6:,.1f}" for seconds in (ours, bare, peers[best])]
        print(
            f"| {name} | {times[0]} | {times[1]} | {best} | {times[2]} | {ratio:.2f}x |", flush=True
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(r for _, _, r in results):.2f}x")
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
