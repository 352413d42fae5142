"""Fit a damped oscillation written in plain NumPy, with standard errors from the exact Jacobian."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import fastad

NAMES = "amplitude", "decay", "frequency", "phase"
TRUTH = np.array([2.0, 0.3, 3.0, 0.5])


def model(parameters, t):
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def residuals(parameters, t, y):
    return model(parameters, t) - y


def measure():
    t = np.linspace(0, 8, 120)
    return t, model(TRUTH, t) + np.random.default_rng(0).normal(0, 0.1, len(t))


def fit(t, y):
    """The best parameters, and their standard errors."""
    jacobian = fastad.compile(fastad.func.jacfwd(residuals))
    found = least_squares(fastad.compile(residuals), [1, 0.1, 2.8, 0], jacobian, args=(t, y))
    noise = np.linalg.norm(found.fun) / np.sqrt(len(t) - len(found.x))
    # The covariance is noise**2 * inv(J.T @ J). Going through QR keeps twice as many digits.
    root = np.linalg.inv(np.linalg.qr(found.jac, mode="r"))
    return found.x, noise * np.linalg.norm(root, axis=1)


def plot(t, y, parameters, path):
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.plot(t, y, ".", label="measured")
    axes.plot(t, model(parameters, t), label="fitted")
    axes.set(title="A damped oscillation", xlabel="time", ylabel="displacement")
    axes.legend()
    figure.savefig(path)
    plt.close(figure)


if __name__ == "__main__":
    t, y = measure()
    best, errors = fit(t, y)
    for name, value, error, truth in zip(NAMES, best, errors, TRUTH, strict=True):
        print(f"{name:10} {value:.3f} +- {error:.3f}  (true: {truth})")
    plot(t, y, best, "curve_fit.png")
    print("Saved the plot to curve_fit.png")
