"""Time Jacobians, Hessian-vector products and per-sample gradients beside jitted JAX."""

import argparse
from functools import partial
from types import SimpleNamespace

import numpy as np
from timing import medians, use_cores

CG_STEPS = 10


def peaks(m, rng):
    """The Jacobian of 2,000 residuals in 8 parameters: a decay and two Gaussian peaks."""

    def residuals(b, x, y):
        first, second = (b[i] * m.exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))
        return b[0] * m.exp(-b[1] * x) + first + second - y

    return m.jacfwd(residuals), (rng.uniform(1, 2, 8), np.linspace(0, 5, 2000), rng.random(2000))


def unpacked_network(m, weights, x):
    hidden = m.tanh(x @ weights[:512].reshape(16, 32) + weights[512:544])
    return hidden @ weights[544:].reshape(32, 4)


def newton(m, rng):
    """A damped Newton step for a network of 672 weights, by conjugate gradients on 128 rows."""

    def loss(weights, x, y):
        return ((unpacked_network(m, weights, x) - y) ** 2).mean()

    def step(weights, x, y):
        gradient, curvature = m.linearize(lambda at: m.grad(loss)(at, x, y), weights)

        def improved(state):
            solution, residual, direction, norm = state
            product = curvature(direction) + 10 * direction
            size = norm / (direction @ product)
            residual = residual - size * product
            shrunk = residual @ residual
            return (
                solution + size * direction,
                residual,
                residual + shrunk / norm * direction,
                shrunk,
            )

        return m.repeat(improved, (0 * gradient, gradient, gradient, gradient @ gradient))[0]

    return step, (0.3 * rng.normal(size=672), rng.normal(size=(128, 16)), rng.normal(size=(128, 4)))


def samples(m, rng):
    """Each of 64 samples' own gradient, for a float32 classifier with two hidden layers."""

    def loss(weights, x, label):
        for weight, bias in weights[:-1]:
            x = m.tanh(weight @ x + bias)
        logits = weights[-1][0] @ x + weights[-1][1]
        return m.logsumexp(logits, 0) - logits[label]

    normal = partial(rng.standard_normal, dtype=np.float32)
    weights = [(normal(shape) / 8, normal(shape[0])) for shape in ((64, 32), (64, 64), (10, 64))]
    return m.vmap(m.grad(loss), (None, 0, 0)), (
        weights,
        normal((64, 32)),
        rng.integers(10, size=64),
    )


WORKLOADS = {"tall Jacobian": peaks, "Hessian-vector CG": newton, "per-sample gradients": samples}


def unrolled(step, state):
    for _ in range(CG_STEPS):
        state = step(state)
    return state


def fastad_call(workload):
    import fastad

    m = SimpleNamespace(**vars(fastad) | vars(fastad.func) | {"repeat": unrolled})
    function, inputs = workload(m, np.random.default_rng(0))
    return partial(fastad.compile(function, strict=True), *inputs)


def jax_calls(workload):
    """With its loop rolled up and unrolled, since either may be faster."""
    from peers import configured_jax

    jax = configured_jax()

    def rolled(step, state):
        return jax.lax.fori_loop(0, CG_STEPS, lambda _, state: step(state), state)

    names = vars(jax) | vars(jax.numpy) | {"logsumexp": jax.nn.logsumexp}
    for repeat in rolled, unrolled:
        m = SimpleNamespace(**names | {"repeat": repeat})
        function, inputs = workload(m, np.random.default_rng(0))
        call = partial(jax.jit(function), *jax.tree.map(jax.numpy.asarray, inputs))
        yield (
            repeat.__name__,
            lambda call=call: jax.tree.leaves(call())[0].block_until_ready(),
            call,
        )


def measure(workload):
    import jax

    calls = {"fastad": fastad_call(workload)}
    for name, timed, results in jax_calls(workload):
        calls[name] = timed
        # A wrong answer has no speed.
        for ours, theirs in zip(*map(jax.tree.leaves, (calls["fastad"](), results())), strict=True):
            tolerance = 1e-10 if ours.dtype == np.float64 else 1e-4
            assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)
    seconds = medians(calls)
    return seconds.pop("fastad"), min(seconds.values())


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    use_cores(1)
    print("| Workload | fastad, us | Jitted JAX, us | Ratio |\n|---|--:|--:|--:|")
    for name, workload in WORKLOADS.items():
        ours, theirs = measure(workload)
        print(f"| {name} | {ours * 1e6:,.1f} | {theirs * 1e6:,.1f} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()
