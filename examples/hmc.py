"""Hamiltonian Monte Carlo for a robust regression, with no Python in the sampler's loop.

Run `python examples/hmc.py`. It prints the posterior and draws it in hmc.png.
"""

import numba
import numpy as np

import fastad

TRUTH = {"intercept": 1.0, "slope": 0.05, "noise": 0.5}


@numba.njit
def transition(density, position, step, scales, rng):
    """One trajectory of a random length. Returns the next position and the chance of a move."""
    start, gradient = density(position)
    momentum, moved, end = rng.standard_normal(len(position)), position.copy(), start
    energy = (momentum * momentum).sum() / 2 - start
    for _ in range(1 + int(rng.random() * min(4 / step, 256))):
        for i in range(len(moved)):
            momentum[i] += step / 2 * scales[i] * gradient[i]
            moved[i] += step * scales[i] * momentum[i]
        end, gradient = density(moved)
        for i in range(len(moved)):
            momentum[i] += step / 2 * scales[i] * gradient[i]
    gain = energy - ((momentum * momentum).sum() / 2 - end)
    chance = np.exp(min(gain, 0.0)) if np.isfinite(gain) else 0.0
    return moved if rng.random() < chance else position, chance


@numba.njit
def chain(density, position, step, scales, rng, draws, adapts):
    """Fills `draws`. If it `adapts`, it returns a step that accepts 80% of trajectories."""
    for t in range(len(draws)):
        position, chance = transition(density, position, step, scales, rng)
        if adapts:
            step *= np.exp((chance - 0.8) * 3 / (t + 3) ** 0.6)
        for i in range(len(position)):
            draws[t, i] = position[i]
    return step


def sample(log_density, start, count=4000, seed=0):
    density = fastad.compile(fastad.value_and_grad(log_density)).native(start)
    rng, step, scales = np.random.default_rng(seed), 0.1, np.ones(len(start))
    # The mass of each coordinate comes from its spread in ever longer windows.
    for window in 100, 100, 200, 400, 800:
        step = chain(
            density, start, step, scales, rng, draws := np.empty((window, len(start))), True
        )
        start, scales = draws[-1], np.maximum(draws[window // 4 :].std(0), scales / 100)
    step = chain(density, start, step, scales, rng, draws[:300], True)
    start, draws = draws[299], np.empty((count, len(start)))
    chain(density, start, step, scales, rng, draws, False)
    return draws


def make_data(count=200):
    rng = np.random.default_rng(1)
    x = rng.uniform(-40, 60, count)
    return x, TRUTH["intercept"] + TRUTH["slope"] * x + TRUTH["noise"] * rng.standard_t(3, count)


def posterior(x, y):
    """Draws of the intercept, slope and noise, under Student's errors and wide normal priors."""

    def log_density(u):
        residuals = (y - u[0] - u[1] * x) / u[2].exp()
        return -2 * (residuals**2 / 3).log1p().sum() - len(y) * u[2] - (u**2).sum() / 200

    draws = sample(log_density, np.zeros(3))
    draws[:, 2] = np.exp(draws[:, 2])
    return draws


def plot(x, y, draws, path):
    from matplotlib.figure import Figure

    figure = Figure((12, 3), layout="constrained")
    fit, *others = figure.subplots(1, 4)
    ends = np.array([x.min(), x.max()])
    fit.plot(x, y, ".", color="gray", markersize=3)
    fit.plot(ends, draws[::100, 0] + np.outer(ends, draws[::100, 1]), color="C0", alpha=0.1)
    fit.set(xlabel="x", ylabel="y")
    for axes, column, (name, truth) in zip(others, draws.T, TRUTH.items(), strict=True):
        axes.hist(column, 40, density=True)
        axes.axvline(truth, color="black", label="truth")
        axes.set(xlabel=name, yticks=[])
    others[0].legend()
    figure.savefig(path)


if __name__ == "__main__":
    x, y = make_data()
    draws = posterior(x, y)
    for column, (name, truth) in zip(draws.T, TRUTH.items(), strict=True):
        print(f"{name:10} {column.mean():7.4f} +- {column.std():.4f}   (truth {truth})")
    plot(x, y, draws, "hmc.png")
    print("Saved the plot to hmc.png")
