"""Time gradients of complex programs beside jitted JAX's, and the FFT beside SciPy's."""

import argparse
import statistics
from functools import partial

import numpy as np
from timing import medians, use_cores

LENGTHS = 64, 256, 1000, 1009, 4096, 2**16, 2**18, 2**20


def phase_retrieval(xp, scan, rng):
    """The phase behind a 256 x 256 diffraction pattern."""
    aperture, phase = rng.uniform(size=(2, 256, 256))
    measured = abs(np.fft.fft2(aperture * np.exp(1j * phase), norm="ortho"))

    def loss(guess):
        field = xp.fft.fft2(aperture * xp.exp(1j * guess), norm="ortho")
        return xp.mean((abs(field) - measured) ** 2)

    return loss, rng.uniform(size=(256, 256))


def impedance_fit(xp, scan, rng):
    """A Randles cell with a constant phase element, at 2,000 frequencies."""
    s = 2j * np.pi * np.logspace(-2, 5, 2000)
    measured = 20 + 1 / (1e-5 * s + 1 / (200 + 50 / np.sqrt(s)))

    def loss(logs):
        series, transfer, capacity, order, warburg = xp.exp(logs)
        z = series + 1 / (capacity * s**order + 1 / (transfer + warburg / xp.sqrt(s)))
        return xp.mean(abs(z / measured - 1) ** 2)

    return loss, np.log([15, 250, 2e-5, 0.9, 40])


def quantum_control(xp, scan, rng):
    """Two pulses of 200 Runge-Kutta steps, which are to excite an 8-level oscillator."""
    lowering, levels = np.diag(np.sqrt(np.arange(1, 8)), 1), np.arange(8)
    drift = np.diag(-0.1 * levels * (levels - 1))
    x, y = lowering + lowering.T, 1j * (lowering.T - lowering)

    def step(state, pulse):
        rate = -0.05j * (drift + pulse[0] * x + pulse[1] * y)
        k1 = rate @ state
        k2 = rate @ (state + k1 / 2)
        k3 = rate @ (state + k2 / 2)
        k4 = rate @ (state + k3)
        return state + (k1 + 2 * k2 + 2 * k3 + k4) / 6, None

    def loss(pulses):
        return 1 - abs(scan(step, np.eye(8, dtype=complex)[0], pulses)[0][1]) ** 2

    return loss, rng.normal(size=(200, 2)) / 2


def gradients():
    from peers import configured_jax

    import fastad

    jax = configured_jax()
    print("| Gradient | fastad, us | JAX, us | JAX / fastad |\n|---|--:|--:|--:|")
    ratios = []
    for workload in phase_retrieval, impedance_fit, quantum_control:
        ours, start = workload(np, fastad.scan, np.random.default_rng(0))
        theirs, _ = workload(jax.numpy, jax.lax.scan, np.random.default_rng(0))
        calls = {
            "fastad": partial(fastad.compile(fastad.grad(ours), strict=True), start),
            "jax": partial(jax.jit(jax.grad(theirs)), jax.numpy.asarray(start)),
        }
        np.testing.assert_allclose(calls["fastad"](), calls["jax"](), 1e-7, 1e-12)
        calls["jax"] = lambda call=calls["jax"]: call().block_until_ready()
        first, second = (each * 1e6 for each in medians(calls).values())
        ratios.append(second / first)
        print(f"| {workload.__name__} | {first:,.1f} | {second:,.1f} | {ratios[-1]:.2f} |")
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


def transforms():
    import scipy.fft

    import fastad

    print("| Points | fastad, us | SciPy, us | fastad / SciPy |\n|--:|--:|--:|--:|")
    for n in LENGTHS:
        z = np.random.default_rng(0).normal(size=2 * n).view(complex)
        ours = partial(fastad.compile(fastad.fft.fft, strict=True), z)
        np.testing.assert_allclose([ours(), ours()][1], scipy.fft.fft(z), 1e-9, 1e-9)
        times = medians({"fastad": ours, "scipy": partial(scipy.fft.fft, z)})
        first, second = (each * 1e6 for each in times.values())
        print(f"| {n:,} | {first:,.1f} | {second:,.1f} | {first / second:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=1)
    use_cores(parser.parse_args().cores)
    gradients()
    print()
    transforms()
