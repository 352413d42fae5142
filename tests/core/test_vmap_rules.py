"""Each row of the table under `vmap` equals a loop, and under `jvp` agrees with its gradient."""

import re
import zlib

import numpy as np
import pytest
from operations import (
    FLOAT_ROWS,
    arguments_of,
    assert_same,
    differentiable,
    function_of,
    inputs_of,
    leaves,
)

import fastad

EXAMPLES = 3
# Torch cannot map these either: a value that Python reads or that decides a shape, or a draw.
CANNOT_BE_MAPPED = "cannot read a value|randomness error mode|cannot be written in place"


def floats(result):
    tensors = [leaf for leaf in leaves(result) if fastad.is_tensor(leaf)]
    return [leaf for leaf in tensors if leaf.is_floating_point()]


def loss(results):
    return sum((leaf.sin().sum() for leaf in floats(results)), fastad.zeros((), dtype="float64"))


def mixed_examples(row):
    """Inputs for each example, and which of them differ: some, by a choice that the row seeds."""
    examples = [
        list(map(fastad.as_tensor, inputs_of(row, fastad, seed=i))) for i in range(EXAMPLES)
    ]
    rng = np.random.default_rng(zlib.crc32(row.encode()))
    dims = [0 if rng.random() < 0.6 else None for _ in examples[0]]
    if "z[k].mul_" in row:  # where each example has its own position, that is a copy, as in torch
        dims[-1] = None
    dims[0] = 0 if "z = " in row or "_(" in row or 0 not in dims else dims[0]
    columns = zip(*examples, strict=True)
    return [
        c[0] if d is None else fastad.stack(c) for c, d in zip(columns, dims, strict=True)
    ], dims


@pytest.mark.parametrize("row", [row for row in FLOAT_ROWS if arguments_of(row)])
def test_vmap_equals_a_loop(row):
    inputs, dims = mixed_examples(row)
    wanted = tuple(i for i, each in enumerate(inputs) if each.is_floating_point())

    def tensors(*args):
        return [each for each in leaves(function_of(row, fastad)(*args)) if fastad.is_tensor(each)]

    def with_gradients(*args):
        return tensors(*args), fastad.grad(lambda *a: loss(tensors(*a)), wanted)(*args)

    def looped(function, *args):
        examples = (
            [each if dim is None else each[i] for each, dim in zip(args, dims, strict=True)]
            for i in range(EXAMPLES)
        )
        results = [leaves(function(*each)) for each in examples]
        return [fastad.stack(each) for each in zip(*results, strict=True)]

    try:
        mapped = fastad.vmap(with_gradients, tuple(dims))(*inputs)
    except RuntimeError as error:
        if not re.search(CANNOT_BE_MAPPED, str(error)):
            raise
        pytest.skip(str(error))
    assert_same(mapped, looped(with_gradients, *inputs))
    assert_same(
        fastad.grad(lambda *args: loss(fastad.vmap(tensors, tuple(dims))(*args)), wanted)(*inputs),
        fastad.grad(lambda *args: loss(looped(tensors, *args)), wanted)(*inputs),
    )


@pytest.mark.parametrize("row", FLOAT_ROWS)
def test_both_modes_give_one_jacobian(row):
    inputs = inputs_of(row, fastad, requires_grad=True)
    wanted = tuple(i for i, each in enumerate(inputs) if differentiable(each))

    def function(*args):
        return floats(function_of(row, fastad)(*args))

    with fastad.no_grad():
        forward = fastad.func.jacfwd(function, wanted)(*inputs)
        backward = fastad.func.jacrev(function, wanted)(*inputs)
    pairs = zip(leaves(forward), leaves(backward), strict=True)
    for ours, theirs in pairs:
        assert_same(ours.to(theirs.dtype), theirs, ours.numpy().dtype.name)
