"""Fit two models to real data, with every gradient replayed natively."""

import timeit

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import fastad
from fastad.nn.functional import log_softmax, softplus

EPOCHS, BATCH, LEARNING_RATE = 100, 64, 0.3


def split(load):
    """Training and held-out data, standardised by the training part alone."""
    x, y = load(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.25, stratify=y, random_state=0)
    mean, scale = x.mean(axis=0), np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    return (x - mean) / scale, y, (x_test - mean) / scale, y_test


def report(accuracy, replayed, args):
    def microseconds(function):
        return 1e4 * min(timeit.repeat(lambda: function(*args), number=100, repeat=5))

    slow, fast = microseconds(replayed.__wrapped__), microseconds(replayed)
    print(f"  held-out accuracy {accuracy:.1%}")
    print(f"  per gradient: eager {slow:.1f} us, replayed {fast:.1f} us ({slow / fast:.0f}x)")


def logistic_loss(theta, x, y):
    weights, bias = theta[1:], theta[0]
    z = x @ weights + bias
    return (softplus(z) - y * z).sum() + 0.5 * (weights**2).sum()


def fit_logistic_regression():
    print("Logistic regression on the breast-cancer data, by SciPy's L-BFGS")
    x, y, x_test, y_test = split(load_breast_cancer)
    replayed = fastad.compile(fastad.value_and_grad(logistic_loss))
    fit = minimize(replayed, np.zeros(1 + x.shape[1]), args=(x, y), jac=True, method="L-BFGS-B")
    print(f"  loss {fit.fun:.3f} after {fit.nfev} gradients")
    accuracy = np.mean((x_test @ fit.x[1:] + fit.x[0] > 0) == y_test)
    return accuracy, replayed, (fit.x, x, y)


def network(layers, x):
    hidden = fastad.tanh(x @ layers["w1"] + layers["b1"])
    return hidden @ layers["w2"] + layers["b2"]


def cross_entropy(layers, x, labels):
    return -log_softmax(network(layers, x), dim=1)[fastad.arange(len(x)), labels].mean()


def train_network():
    print("A 64-32-10 network on the digits, by stochastic gradient descent")
    x, y, x_test, y_test = split(load_digits)
    x, x_test, rng = x.astype(np.float32), x_test.astype(np.float32), np.random.default_rng(0)
    shapes = {"w1": (64, 32), "b1": 32, "w2": (32, 10), "b2": 10}
    layers = {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    replayed = fastad.compile(fastad.value_and_grad(cross_entropy))
    for _ in (progress := trange(EPOCHS, desc="  training", unit="epoch")):
        for batch in rng.permutation(len(x))[: len(x) // BATCH * BATCH].reshape(-1, BATCH):
            loss, gradients = replayed(layers, x[batch], y[batch])
            for name, gradient in gradients.items():
                layers[name] -= LEARNING_RATE * gradient
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)
    accuracy = np.mean(network(layers, x_test).argmax(dim=1).numpy() == y_test)
    return accuracy, replayed, (layers, x[:BATCH], y[:BATCH])


if __name__ == "__main__":
    report(*fit_logistic_regression())
    report(*train_network())
