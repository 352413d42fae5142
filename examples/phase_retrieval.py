"""Recover the phase of a beam from its diffraction patterns, in which only intensities are seen.

One pattern cannot tell a wavefront from its mirror image, so a second is taken out of focus. The
model is plain NumPy, and its gradient has 4,096 unknowns.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import fastad

SIZE = 64
X, Y = np.meshgrid(*[np.linspace(-1, 1, SIZE)] * 2)
APERTURE = X**2 + Y**2 < 1
DEFOCUS = np.array([0, 6])[:, None, None] * (X**2 + Y**2)
TRUTH = (
    1.2 * (X**2 - Y**2) + 0.9 * Y * (3 * (X**2 + Y**2) - 2) + np.exp(-30 * ((X - 0.3) ** 2 + Y**2))
)


def amplitudes(phase):
    """In the far field. Padding the beam with zeros samples that twice as finely."""
    beam = APERTURE * np.exp(1j * (phase + DEFOCUS))
    return abs(np.fft.fft2(beam, (2 * SIZE, 2 * SIZE), norm="ortho"))


def misfit(flat, measured):
    return np.sum((amplitudes(flat.reshape(SIZE, SIZE)) - measured) ** 2)


def without_piston(phase):
    """No intensity shows a constant phase, or a whole turn."""
    beam = np.exp(1j * phase)
    return np.where(APERTURE, np.angle(beam / beam[APERTURE].mean()), np.nan)


def recover(measured):
    both = fastad.compile(fastad.value_and_grad(misfit))
    fit = minimize(both, np.zeros(SIZE**2), (measured,), "L-BFGS-B", jac=True)
    return fit.x.reshape(SIZE, SIZE)


def plot(measured, phase, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    pattern = np.log10(np.fft.fftshift(measured[0]) ** 2)
    figure.colorbar(left.imshow(pattern, "magma", vmin=-4), label="log10 of the intensity")
    left.set(title="The pattern in focus", xticks=[], yticks=[])
    for axes, title, values in (middle, "The true phase", TRUTH), (right, "Recovered", phase):
        image = axes.imshow(without_piston(values), "RdBu_r", vmin=-2, vmax=2)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, label="radians")
    figure.savefig(path)
    plt.close(figure)


if __name__ == "__main__":
    photons = 1e4  # for each unit of intensity
    measured = np.sqrt(
        (np.random.default_rng(0).poisson(photons * amplitudes(TRUTH) ** 2) + 0.25) / photons
    )
    phase = recover(measured)
    error = np.nanstd(without_piston(phase - TRUTH))
    print(
        f"The phase is recovered to {error:.4f} radians, of {np.nanstd(without_piston(TRUTH)):.2f}"
    )
    plot(measured, phase, "phase_retrieval.png")
    print("Saved the plot to phase_retrieval.png")
