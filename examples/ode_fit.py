"""Fit the rates of a predator-prey model. SciPy integrates it, together with its sensitivities."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import fastad

NAMES = "birth", "predation", "death", "growth"
TRUTH = np.array([1.1, 0.4, 0.9, 0.2])
START, TIMES = [8.0, 2.0], np.linspace(0, 12, 40)


def slope(y, rates):
    (prey, predators), (birth, predation, death, growth) = y, rates
    return np.stack([prey * (birth - predation * predators), predators * (growth * prey - death)])


@fastad.compile
def slope_with_sensitivities(t, state, rates):
    """The state is `y`, and then its derivatives in the rates."""
    y, sensitivities = state[:2], state[2:].reshape(2, 4)
    by_y, by_rates = fastad.func.jacfwd(slope, argnums=(0, 1))(y, rates)
    return np.append(slope(y, rates), by_y @ sensitivities + by_rates)


def simulate(rates, times=TIMES):
    """The populations at each time, and their derivatives in the rates."""
    start, span = np.append(START, np.zeros(8)), (0, times[-1])
    solution = solve_ivp(
        slope_with_sensitivities, span, start, t_eval=times, args=(rates,), rtol=1e-7
    )
    return solution.y.T[:, :2], solution.y.T[:, 2:].reshape(-1, 2, 4)


def measure():
    return simulate(TRUTH)[0] + np.random.default_rng(0).normal(0, 0.2, (len(TIMES), 2))


def fit(counts):
    return least_squares(
        lambda rates: (simulate(rates)[0] - counts).ravel(),
        [1.0, 0.5, 1.0, 0.3],
        lambda rates: simulate(rates)[1].reshape(-1, 4),
    ).x


def plot(counts, rates, path):
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    times = np.linspace(0, TIMES[-1], 300)
    lines = axes.plot(times, simulate(rates, times)[0], label=["prey", "predators"])
    for line, measured in zip(lines, counts.T, strict=True):
        axes.plot(TIMES, measured, ".", color=line.get_color())
    axes.set(title="Lotka-Volterra, measured and fitted", xlabel="time", ylabel="population")
    axes.legend()
    figure.savefig(path)
    plt.close(figure)


if __name__ == "__main__":
    rates = fit(counts := measure())
    for name, value, truth in zip(NAMES, rates, TRUTH, strict=True):
        print(f"{name:10} {value:.3f}  (true: {truth})")
    plot(counts, rates, "ode_fit.png")
    print("Saved the plot to ode_fit.png")
