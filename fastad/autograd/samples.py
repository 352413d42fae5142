"""`batch_jacobian`: the Jacobian of each sample's outputs in that sample's inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.autograd.derivative import Derivative, basis
from fastad.autograd.functional import Evaluation
from fastad.autograd.modes import grad_mode
from fastad.core.node import Node
from fastad.core.read import everywhere
from fastad.core.tensor import Tensor, constant

_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples have fractions with no period
_ROUNDING = 64  # in units of epsilon


def batch_jacobian(
    f: Callable[..., Any], inputs: Any, create_graph: bool = False, allow_unused: bool = False
) -> Any:
    """Each sample's own Jacobian, with the axes (batch, *output, *input).

    `f` gets whole batches, and the first axis of every input and output is the batch. Tuples of
    inputs and outputs nest as in `functional.jacobian`. An input that no output depends on is an
    error, or with `allow_unused` gives None.
    """
    at = Evaluation("batch_jacobian", f, inputs, create_graph)
    shapes = [each.shape for each in (*at.inputs, *at.outputs)]
    if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
        raise RuntimeError(
            "batch_jacobian: inputs and outputs must share their first dimension, the batch, but "
            f"have the shapes {shapes[: len(at.inputs)]} and {shapes[len(at.inputs) :]}"
        )
    with grad_mode(create_graph):
        blocks = [_own_blocks(at.derivative, output) for output in at.outputs]
    for position, x in enumerate(at.inputs):
        if any(row[position] is not None for row in blocks):
            for row, y in zip(blocks, at.outputs, strict=True):
                block = row[position]
                block = x.new_zeros((*y.shape, *x.shape[1:])) if block is None else block
                (row[position],) = at.fresh([block])
        elif not allow_unused:
            raise RuntimeError(
                f"batch_jacobian: input {position} appears to not have been used in the graph; "
                "pass allow_unused=True to get None for it"
            )
    return at.like_outputs([at.like_inputs(row) for row in blocks])


def _own_blocks(derivative: Derivative, output: Tensor) -> list[Tensor | None]:
    """One cotangent serves every sample at once, unless an output depends on another's input."""
    batch, *shape = output.shape
    if (root := output._edge()) is None:
        return [None] * len(derivative.inputs)
    count = math.prod(shape)
    if _keeps_samples_apart(derivative, root, output):
        cotangents = basis(range(count), (1, *shape), output).expand(count, batch, *shape)
        rows = derivative.pull_each(root, cotangents)
        return [None if each is None else _batch_first(each.movedim(0, 1), shape) for each in rows]
    whole = derivative.blocks(root, output, chunk_size=count)
    return [
        None if each is None else each.diagonal(0, 0, output.ndim).movedim(-1, 0) for each in whole
    ]


def _batch_first(rows: Tensor, shape: list[int]) -> Tensor:
    return rows.reshape(len(rows), *shape, *rows.shape[2:])


def _keeps_samples_apart(derivative: Derivative, root: Node, output: Tensor) -> bool:
    """A probe: scaling each sample's cotangent must scale that sample's gradient, and no other.

    The factors are 32 signed powers of two, which round nothing. There is a probe for each digit
    of a sample's number in that base, so any two samples get different factors in one.
    """
    samples, dtype = np.arange(len(output)), output.dtype.dtype
    places = 32 ** np.arange(max(-(-(len(output) - 1).bit_length() // 5), 1))
    digits = samples // places[:, None] % 32
    factors = (-1.0) ** digits * 2.0 ** (digits // 2 - 8)
    plain = (1 + np.arange(output.numel()) * _GOLDEN % 1).reshape(output.shape)
    cotangents = constant(np.stack([plain, *((plain.T * each).T for each in factors)])).to(output)
    for pulled in derivative.with_graph(False).pull_each(root, cotangents):
        if pulled is not None and pulled.numel():
            first, scaled = pulled.reshape(len(pulled), len(output), -1).split([1, len(factors)])
            gaps = (scaled / constant(factors[..., None]).to(scaled.dtype) - first).abs()
            rounding = _ROUNDING * float(np.finfo(dtype).eps) * first.abs().amax(2, keepdim=True)
            if not everywhere(~(gaps > rounding)):
                return False
    return True
