"""From indices to vectors."""

import numpy as np

from fastad.autograd.modes import no_grad
from fastad.common.dtypes import INT64
from fastad.core.apply import cast, in_order
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.arguments import to_int
from fastad.ops.lookup import checked_index, take_on


def is_class(labels: Tensor, classes: int, axis: int) -> Tensor:
    """Whether each label names each class. The classes lie along a new axis."""
    # Twice as many int32 fit in a vector.
    names = np.arange(classes, dtype=np.int32 if classes < 2**31 else INT64)
    spread = constant(names.reshape(classes, *[1] * (labels.ndim - axis)))
    return cast(labels, names.dtype).unsqueeze(axis) == spread


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """An int64 row for each index, with a 1 at that index among `num_classes` places.

    The default of -1 takes the largest index plus one, and so reads the tensor's values.
    """
    labels, classes = to_tensor("one_hot", tensor), to_int("one_hot", num_classes)
    if labels.dtype != INT64:
        raise RuntimeError(f"one_hot: expected indices of dtype int64, but got {labels.dtype}")
    if classes == -1 and labels.numel():
        classes = max(int(labels.max()), 0) + 1
    if classes < 1:
        raise RuntimeError(
            f"one_hot: num_classes must be positive, or -1 for a tensor that is not empty, but got "
            f"{classes}"
        )
    labels = checked_index("one_hot", labels, labels.ndim, classes, RuntimeError, from_end=False)
    return in_order(is_class(labels, classes, labels.ndim)).long()


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each index in `input`. The row `padding_idx` gets no gradient.

    `max_norm` first shortens those rows of `weight` in place. Unlike in torch, the gradient is a
    dense tensor even with `sparse`.
    """
    index, table = to_tensor("embedding", input), to_tensor("embedding", weight)
    if index.dtype not in ("int64", "int32"):
        raise RuntimeError(f"embedding: expected int32 or int64 indices, but got {index.dtype}")
    if table.ndim != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, not of shape {table.shape}")
    count = len(table)
    if padding_idx is not None and not -count <= to_int("embedding", padding_idx) < count:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is not one of {count} rows")
    index = checked_index("embedding", index, 0, count, from_end=False)
    if max_norm is not None:
        _shorten_rows(table, index, max_norm, norm_type)
    rows = take_on(table, 0, index)
    if scale_grad_by_freq and rows.dtype.is_floating_point:
        rows = _with_gradient_divided(rows, _frequencies(index, count).unsqueeze(-1))
    if padding_idx is not None:
        rows = p.where(index.unsqueeze(-1) == padding_idx % count, rows.detach(), rows)
    return rows


@no_grad
def _shorten_rows(table: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    rows = table[index.flatten()]
    norms = rows.norm(norm_type, 1, keepdim=True)
    table[index.flatten()] = p.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


def _frequencies(index: Tensor, count: int) -> Tensor:
    flat = index.flatten()
    counts = p.put_add(flat.new_zeros(count), flat, flat.new_ones(flat.shape), param=0)
    return take_on(counts, 0, index)


def _with_gradient_divided(x: Tensor, divisor: Tensor) -> Tensor:
    value = x.detach()
    return p.where(value.isfinite(), value + (x - value) / divisor, x / divisor)
