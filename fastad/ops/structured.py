"""Matrices and tables that are laid out from smaller tensors."""

import itertools
from itertools import accumulate, pairwise

import numpy as np

from fastad.common.dtypes import INT64
from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.arguments import to_int, to_sizes
from fastad.ops.joining import atleast_2d, cat, in_common_dtype, stack
from fastad.ops.lookup import take_on
from fastad.ops.rearranging import meshgrid
from fastad.ops.views import broadcast, with_an_axis

__all__ = ["block_diag", "cartesian_prod", "combinations"]


def along_diagonal(blocks: list[Tensor]) -> Tensor:
    """Of matrices of one dtype, whose batches broadcast."""
    batch = broadcast_shapes("block_diag", *(block.shape[:-2] for block in blocks))
    blocks = [broadcast("block_diag", block, (*batch, *block.shape[-2:])) for block in blocks]
    rows, columns = (
        [range(*ends) for ends in pairwise(accumulate((b.shape[i] for b in blocks), initial=0))]
        for i in (-2, -1)
    )
    windows = tuple((*map(range, batch), *place) for place in zip(rows, columns, strict=True))
    return p.assemble(*blocks, param=((*batch, rows[-1].stop, columns[-1].stop), windows, True))


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal. A vector counts as a row."""
    if not tensors:
        return constant(np.zeros((1, 0), np.float32)).clone()
    blocks = atleast_2d(in_common_dtype("block_diag", tensors, RuntimeError))
    if any(block.ndim > 2 for block in blocks):
        raise RuntimeError("block_diag: expected tensors of at most 2 dimensions")
    return along_diagonal(list(blocks))


@method
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements of `input` on a diagonal."""
    return to_tensor("diagflat", input).flatten().diag_embed(offset)


def _vector(operation: str, given: Tensor) -> Tensor:
    if (x := to_tensor(operation, given)).ndim != 1:
        raise RuntimeError(f"{operation}: expected a vector, but got shape {x.shape}")
    return x


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick an element from each vector. One vector is returned as it is."""
    vectors = [_vector("cartesian_prod", each) for each in tensors]
    if len(vectors) == 1:
        return vectors[0]
    return stack(meshgrid(vectors, indexing="ij"), -1).flatten(0, -2)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` of a vector's elements, in the order of `itertools`."""
    x, (r,) = _vector("combinations", input), to_sizes("combinations", (r,))
    if not r:
        return x.new_zeros(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return take_on(x, 0, constant(np.fromiter(choose(range(len(x)), r), (INT64, (r,)))))


def vander(x: Tensor, N: int | None = None) -> Tensor:
    """The powers of each element from 0 to `N - 1`, along a new last axis."""
    x, _ = with_an_axis("linalg.vander", x, -1)
    if (count := x.shape[-1] if N is None else to_int("linalg.vander", N)) < 2:
        raise RuntimeError(f"linalg.vander: N must be greater than 1, but got {count}")
    powers = x.unsqueeze(-1).expand(*x.shape, count - 1).cumprod(-1)
    return cat([powers.new_ones((*x.shape, 1)), powers], -1)
