"""Three models, each written once for fastad and torch, and once for JAX with the same weights."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import fastad

RATE, BETAS, EPSILON = 3e-4, (0.9, 0.999), 1e-8
# Steps go round this many batches. On one alone the gradients would vanish into denormal numbers.
BATCHES = 64


class Model(NamedTuple):
    build: Callable  # from a library to a module and its loss of a batch
    jax_loss: Callable  # of the module's state dict and a batch
    batch: Callable  # from a NumPy generator
    max_norm: float | None = None


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def ppo(library):
    nn = library.nn

    def network(outputs):
        layers = nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
        return nn.Sequential(*layers)

    agent = nn.ModuleDict({"actor": network(2), "critic": network(1)})
    agent.log_std = nn.Parameter(library.zeros(2))

    def loss(states, actions, old_log_probs, advantages, returns):
        policy = library.distributions.Normal(agent.actor(states), agent.log_std.exp())
        ratio = (policy.log_prob(actions).sum(1) - old_log_probs).exp()
        gain = library.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        error = nn.functional.mse_loss(agent.critic(states).squeeze(1), returns)
        return 0.5 * error - gain - 0.01 * policy.entropy().sum(1).mean()

    return agent, loss


def jax_ppo(weights, states, actions, old_log_probs, advantages, returns):
    def network(name):
        hidden = jnp.tanh(linear(weights, f"{name}.0", states))
        return linear(weights, f"{name}.4", jnp.tanh(linear(weights, f"{name}.2", hidden)))

    log_scale = weights["log_std"] + math.log(2 * math.pi) / 2
    scores = (actions - network("actor")) / jnp.exp(weights["log_std"])
    ratio = jnp.exp((-(scores**2) / 2 - log_scale).sum(1) - old_log_probs)
    gain = jnp.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages).mean()
    error = ((network("critic")[:, 0] - returns) ** 2).mean()
    return 0.5 * error - gain - 0.01 * (0.5 + log_scale).sum()


def ppo_batch(rng):
    actions = normal(rng, 64, 2)
    log_probs = -(actions**2).sum(1) / 2 - math.log(2 * math.pi)
    return normal(rng, 64, 8), actions, log_probs, normal(rng, 64), normal(rng, 64)


def lstm(library):
    model = library.nn.LSTM(32, 64)
    return model, lambda x, y: library.nn.functional.mse_loss(model(x)[0], y)


def jax_lstm(weights, x, y):
    def cell(state, driven):
        hidden, memory = state
        i, f, g, o = jnp.split(driven + hidden @ weights["weight_hh_l0"].T, 4, axis=1)
        memory = jax.nn.sigmoid(f) * memory + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(memory)
        return (hidden, memory), hidden

    driven = x @ weights["weight_ih_l0"].T + (weights["bias_ih_l0"] + weights["bias_hh_l0"])
    zeros = jnp.zeros_like(y[0])
    return ((jax.lax.scan(cell, (zeros, zeros), driven)[1] - y) ** 2).mean()


def lstm_batch(rng):
    return normal(rng, 32, 16, 32), normal(rng, 32, 16, 64)


def convolutions(library):
    nn = library.nn
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )
    return model, lambda images, labels: nn.functional.cross_entropy(model(images), labels)


def jax_convolutions(weights, images, labels):
    x = images.transpose(0, 2, 3, 1)  # XLA is faster with the channels last
    for name in ("0", "3"):
        kernel, layout = weights[f"{name}.weight"], ("NHWC", "OIHW", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
        x, window = jax.nn.relu(x + weights[f"{name}.bias"]), (1, 2, 2, 1)
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
    logits = linear(weights, "7", x.transpose(0, 3, 1, 2).reshape(len(x), -1))
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()


def image_batch(rng):
    return normal(rng, 32, 1, 28, 28), rng.integers(10, size=32)


MODELS = {
    "ppo": Model(ppo, jax_ppo, ppo_batch, max_norm=0.5),
    "lstm": Model(lstm, jax_lstm, lstm_batch),
    "convolutions": Model(convolutions, jax_convolutions, image_batch),
}


def module_step(library, model, weights, **options):
    module, loss = model.build(library)
    module.load_state_dict({key: library.tensor(value) for key, value in weights.items()})
    params = list(module.parameters())
    optimizer = library.optim.Adam(params, RATE, BETAS, EPSILON, **options)
    max_norm = model.max_norm

    def step(*batch):
        optimizer.zero_grad()
        (value := loss(*batch)).backward()
        if max_norm:
            library.nn.utils.clip_grad_norm_(params, max_norm)
        optimizer.step()
        return value.detach()

    return step


def jax_step(model, weights):
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def update(weights, means, squares, count, batch):
        value, grads = jax.value_and_grad(model.jax_loss)(weights, *batch)
        if model.max_norm:
            norm = jnp.sqrt(sum((grad**2).sum() for grad in grads.values()))
            scale = jnp.minimum(model.max_norm / (norm + 1e-6), 1)
            grads = {key: grad * scale for key, grad in grads.items()}
        (beta1, beta2), count = BETAS, count + 1
        size, spread = RATE / (1 - beta1**count), 1 / jnp.sqrt(1 - beta2**count)
        for key, grad in grads.items():
            means[key] = beta1 * means[key] + (1 - beta1) * grad
            squares[key] = beta2 * squares[key] + (1 - beta2) * grad**2
            weights[key] -= size * means[key] / (jnp.sqrt(squares[key]) * spread + EPSILON)
        return value, weights, means, squares, count

    jitted = jax.jit(update, donate_argnums=(0, 1, 2, 3))
    state = [jax.tree.map(make, weights) for make in (jnp.array, jnp.zeros_like, jnp.zeros_like)]
    state.append(jnp.zeros(()))

    def step(*batch):
        value, *state[:] = jitted(*state, batch)
        return value.block_until_ready()

    return step


def prepare(name):
    """For each library, a call that takes the next step from the same weights and batches."""
    model, rng = MODELS[name], np.random.default_rng(0)
    batches = [model.batch(rng) for _ in range(BATCHES)]
    torch.manual_seed(0)
    weights = {key: value.numpy() for key, value in model.build(torch)[0].state_dict().items()}

    steps = {
        "torch": (module_step(torch, model, weights), torch.tensor),
        "torch, fused": (module_step(torch, model, weights, fused=True), torch.tensor),
        "fastad": (fastad.compile(module_step(fastad, model, weights), strict=True), fastad.tensor),
        "jax": (jax_step(model, weights), jnp.array),
    }
    calls, losses = {}, {}
    for library, (step, convert) in steps.items():
        converted = [tuple(map(convert, batch)) for batch in batches]
        # A wrong answer has no speed. On one batch, each loss also checks the update before it.
        losses[library] = [float(step(*converted[0])) for _ in range(4)]
        np.testing.assert_allclose(losses[library], losses["torch"], rtol=1e-5, err_msg=library)
        calls[library] = cycling(step, converted)
    return calls


def cycling(step, batches):
    endless = itertools.cycle(batches)
    return lambda: step(*next(endless))
