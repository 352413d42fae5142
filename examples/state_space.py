"""Find a noisy oscillation in 100,000 points, by the likelihood of a Kalman filter."""

import matplotlib.pyplot as plt
from scipy.optimize import minimize

import fastad
import fastad.numpy as np

NAMES = "damping", "frequency", "drive", "noise"
TRUTH = np.array([0.02, 0.2, 0.3, 1.5])


def transition(damping, frequency):
    cos, sin = np.cos(frequency), np.sin(frequency)
    return np.exp(-damping) * np.array([[cos, sin], [-sin, cos]])


@fastad.compile
def simulate(parameters, shocks):
    """The hidden signal, and what is measured of it."""
    damping, frequency, drive, noise = parameters
    move = transition(damping, frequency)

    def step(state, shock):
        return move @ state + drive * shock, state[0]

    _, signal = fastad.scan(step, np.zeros(2), shocks[:, :2])
    return signal, signal + noise * shocks[:, 2]


def kalman_filter(parameters, measured):
    """For each point: its negative log-density, and the signal's estimate and variance."""
    damping, frequency, drive, noise = parameters
    move = transition(damping, frequency)

    def step(belief, value):
        mean, covariance = belief
        miss, spread = value - mean[0], covariance[0, 0] + noise**2
        gain = covariance[0] / spread
        mean, covariance = mean + gain * miss, covariance - spread * np.outer(gain, gain)
        surprise = (np.log(2 * np.pi * spread) + miss**2 / spread) / 2
        ahead = move @ mean, move @ covariance @ move.T + drive**2 * np.eye(2)
        return ahead, (surprise, mean[0], covariance[0, 0])

    return fastad.scan(step, (np.zeros(2), np.eye(2)), measured)[1]


def cost(logs, measured):
    return np.mean(kalman_filter(np.exp(logs), measured)[0])


def fit(measured):
    """The most likely parameters, and their standard errors."""
    both = fastad.compile(fastad.value_and_grad(cost))
    logs = minimize(both, np.log([0.1, 0.3, 1, 1]), (measured,), jac=True).x
    information = len(measured) * fastad.compile(fastad.func.hessian(cost))(logs, measured)
    return np.exp(logs), np.exp(logs) * np.sqrt(np.diag(np.linalg.inv(information)))


def plot(signal, measured, parameters, path, shown=250):
    _, means, variances = fastad.compile(kalman_filter)(parameters, measured)
    times = np.arange(len(measured))[-shown:]
    means, margins = means[times], 2 * np.sqrt(variances[times])
    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.plot(times, measured[times], ".", color="0.6", label="measured")
    axes.plot(times, signal[times], color="black", label="hidden signal")
    axes.plot(times, means, label="filtered")
    axes.fill_between(times, means - margins, means + margins, alpha=0.25, label="two deviations")
    axes.set(title=f"The last {shown} of {len(measured):,} points", xlabel="time", ylabel="value")
    figure.legend(loc="outside lower center", ncols=4)
    figure.savefig(path)
    plt.close(figure)


if __name__ == "__main__":
    signal, measured = simulate(TRUTH, np.random.default_rng(0).normal(size=(100_000, 3)))
    parameters, errors = fit(measured)
    for name, value, error, truth in zip(NAMES, parameters, errors, TRUTH, strict=True):
        print(f"{name:10} {value:.4f} +- {error:.4f}  (true: {truth})")
    plot(signal, measured, parameters, "state_space.png")
    print("Saved the plot to state_space.png")
