"""Runs rows of the table on complex inputs, with two derivatives."""

import numpy as np
from operations import INPUTS, arguments_of, as_array, differentiable, function_of, leaves

import fastad

TOLERANCE = {"complex64": 2e-4, "float32": 2e-4, "float16": 2e-3}


def complex_inputs(row, library, seed=0, dtype="complex128", requires_grad=True):
    """Each floating input gets an imaginary part. What was symmetric is Hermitian."""
    rng, inputs = np.random.default_rng(seed), []
    for name in arguments_of(row):
        values = INPUTS[name](rng, "float64")
        if is_inexact := values.dtype.kind == "f":
            imag = rng.uniform(-0.4, 0.4, values.shape)
            imag = (imag - imag.mT) / 4 if name.startswith("definite") else imag
            values = np.asarray(values + 1j * imag, dtype)
        wanted = requires_grad and is_inexact and name != "array"
        is_array = name == "array" and library is fastad
        inputs.append(values if is_array else library.tensor(values, requires_grad=wanted))
    return inputs


def score(result):
    """A real number that weighs the parts differently, and leaves a second derivative."""
    if result.is_complex():
        return (result.real.sin() + (result.imag + 0.5).cos() * 2).sum()
    return result.sin().sum()


def with_derivatives(row, library, order):
    function = function_of(row, library)

    def run(*inputs):
        orders, variables = [function(*inputs)], differentiable(inputs)
        for _ in range(order):
            found = [None] * len(variables)
            if (results := differentiable(orders[-1])) and variables:
                total = sum(map(score, results))
                found = library.autograd.grad(
                    total, variables, create_graph=True, allow_unused=True
                )
            pairs = zip(variables, found, strict=True)
            orders.append([library.zeros_like(x) if g is None else g for x, g in pairs])
        return [plain(leaf, library) for leaf in leaves(orders)]

    return run


def plain(leaf, library):
    if not library.is_tensor(leaf):
        return leaf
    return leaf.detach() if library is fastad else leaf.detach().resolve_conj().resolve_neg()


def assert_close(ours, theirs, tolerance=1e-9):
    pairs = list(zip(map(as_array, leaves(ours)), map(as_array, leaves(theirs)), strict=True))
    tolerance = max(tolerance, *(TOLERANCE.get(each.dtype.name, 0) for _, each in pairs))
    for actual, expected in pairs:
        if expected.dtype.kind in "fc":
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
