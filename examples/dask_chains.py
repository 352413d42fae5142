"""Run sampler chains on a Dask cluster: one on this machine, unless you name a scheduler."""

import argparse

import numpy as np
from dask.distributed import Client

import fastad

STEP, LEAPS = 0.04, 5

# A linear regression, so that the exact posterior is there to compare with.
rng = np.random.default_rng(0)
x = rng.standard_normal((100, 3))
y = x @ [1.0, -2.0, 0.5] + rng.standard_normal(100)


@fastad.value_and_grad
def log_density(weights):
    return -(((y - x @ weights) ** 2).sum() + (weights**2).sum()) / 2


@fastad.compile
def transition(start, generator):
    """One step of Hamiltonian Monte Carlo. It travels to the workers, and is recorded there."""
    position, momentum = start, fastad.randn(start.shape, dtype=start.dtype, generator=generator)
    density, slope = log_density(position)
    before = density - momentum @ momentum / 2
    for _ in range(LEAPS):
        momentum = momentum + STEP / 2 * slope
        position = position + STEP * momentum
        density, slope = log_density(position)
        momentum = momentum + STEP / 2 * slope
    gain = density - momentum @ momentum / 2 - before
    return fastad.where(fastad.rand((), generator=generator).log() < gain, position, start)


def run_chain(seed, draws):
    generator = fastad.Generator().manual_seed(seed)  # its own, since chains may share a process
    chain = [np.zeros(3)]
    for _ in range(2 * draws):
        chain.append(transition(chain[-1], generator))
    return np.array(chain[-draws:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="its address, such as tcp://127.0.0.1:8786")
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--draws", type=int, default=10_000)
    options = parser.parse_args()
    local = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # for its status pages
    }
    with Client(options.scheduler) if options.scheduler else Client(**local) as client:
        chains = client.gather(client.map(run_chain, range(options.chains), draws=options.draws))
    for number, chain in enumerate(chains):
        print(f"chain {number}:", *chain.mean(axis=0).round(4))
    print("exact:  ", *np.linalg.solve(x.T @ x + np.eye(3), x.T @ y).round(4))


if __name__ == "__main__":
    main()
