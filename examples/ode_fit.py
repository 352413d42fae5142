"""Fit the rates of a predator-prey model, by the derivatives of an adaptive solver."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import fastad
from fastad.scipy.integrate import solve_ivp

NAMES = "birth", "predation", "death", "growth"
TRUTH = np.array([1.1, 0.4, 0.9, 0.2])
START, TIMES = [8.0, 2.0], np.linspace(0, 12, 40)


def slope(t, y, birth, predation, death, growth):
    prey, predators = y
    return [prey * (birth - predation * predators), predators * (growth * prey - death)]


def simulate(rates, times=TIMES):
    """The populations at each time."""
    return solve_ivp(slope, (0, times[-1]), START, t_eval=times, args=rates, rtol=1e-7).y.T


def measure():
    return simulate(TRUTH) + np.random.default_rng(0).normal(0, 0.2, (len(TIMES), 2))


def fit(counts):
    def residuals(rates):
        return (simulate(rates) - counts).ravel()

    jacobian = fastad.compile(fastad.func.jacfwd(residuals))
    return least_squares(fastad.compile(residuals), [1.0, 0.5, 1.0, 0.3], jacobian).x


def plot(counts, rates, path):
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    times = np.linspace(0, TIMES[-1], 300)
    lines = axes.plot(times, simulate(rates, times), label=["prey", "predators"])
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
