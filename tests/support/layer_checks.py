"""Building a module in both libraries, with torch's weights, and comparing what they compute."""

import numpy as np
import torch

import fastad
from fastad.core.trees import leaves, tree_map


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def twins(make):
    """`make(nn)` in fastad and in torch, in float64, with the same random weights."""
    torch.manual_seed(0)
    ours, theirs = make(fastad.nn).double(), make(torch.nn).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    return ours, theirs


def tensors(library, arrays):
    """A copy of each array in a nest. Floats require grad."""

    def convert(value):
        if not isinstance(value, np.ndarray):
            return value
        return library.tensor(value, requires_grad=value.dtype.kind == "f")

    return tree_map(convert, arrays)


def assert_same(found, expected, tolerance=1e-10):
    for got, wanted in zip(leaves(found), leaves(expected), strict=True):
        if got is None or wanted is None:
            assert got is wanted
        else:
            got, wanted = got.detach().numpy(), wanted.detach().numpy()
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)


def with_gradients(library, function, module, arguments):
    """The results, and the gradients of a function of them in the arguments and parameters."""
    results = function(*arguments)
    loss = sum(each.sin().sum() for each in leaves(results) if _requires_grad(each))
    sources = [each for each in (*leaves(arguments), *module.parameters()) if _requires_grad(each)]
    return results, library.autograd.grad(loss, sources, allow_unused=True)


def _requires_grad(value):
    return getattr(value, "requires_grad", False)


def assert_parity(make, arguments, call=lambda nn, module, *given: module(*given), tolerance=1e-10):
    """Eagerly, then recorded, then replayed. Buffers must keep in step throughout."""
    ours, theirs = twins(make)

    def step(*given):
        return with_gradients(fastad, lambda *each: call(fastad.nn, ours, *each), ours, given)

    def torch_step(*given):
        return with_gradients(torch, lambda *each: call(torch.nn, theirs, *each), theirs, given)

    compiled = fastad.compile(step, strict=True)
    for run in step, compiled, compiled:
        assert_same(
            run(*tensors(fastad, arguments)), torch_step(*tensors(torch, arguments)), tolerance
        )
        assert_same(ours.state_dict(), theirs.state_dict())
    assert compiled.recordings == 1
