"""From indices to vectors."""

import numpy as np

from fastad.autograd.modes import no_grad
from fastad.common.dtypes import INT64
from fastad.core.apply import cast, in_order
from fastad.core.read import require
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives import basic as p
from fastad.nn.functional.arguments import to_parameter
from fastad.ops.arguments import to_int
from fastad.ops.lookup import checked_index, integer_index, take_on
from fastad.ops.reductions import in_working_dtype
from fastad.ops.segments import put_reduced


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


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the `embedding` of each bag of indices. An empty one gives 0.

    A bag is a row of a matrix, or starts at one of the `offsets` in a vector. Unlike in torch,
    equal maxima share the gradient.
    """
    name, index = "embedding_bag", to_tensor("embedding_bag", input)
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{name}: mode must be 'sum', 'mean' or 'max', not {mode!r}")
    bags, count = _bags(index, offsets, include_last_offset)
    options = padding_idx, max_norm, norm_type, scale_grad_by_freq
    rows, dtype = in_working_dtype(name, embedding(index.flatten(), weight, *options))
    if per_sample_weights is not None:
        if mode != "sum":
            raise NotImplementedError(f"{name}: per_sample_weights needs mode='sum', not {mode!r}")
        if (scales := to_tensor(name, per_sample_weights)).shape != index.shape:
            raise ValueError(f"{name}: per_sample_weights must have the shape {index.shape}")
        rows = rows * to_parameter(name, "per_sample_weights", scales, index.shape, dtype).reshape(
            -1, 1
        )
    if padding_idx is not None:
        bags = p.where(index.flatten() == padding_idx % len(weight), count, bags)
    table = rows.new_zeros(count + 1, rows.shape[1])  # with a last bag for what is left out
    table = put_reduced(table, bags, rows, 0, mode.replace("max", "amax"), include_self=False)
    return cast(table[:count], dtype).clone()


def _bags(index: Tensor, offsets: Tensor | None, has_end: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags."""
    name = "embedding_bag"
    if index.ndim == 2 and offsets is None:
        return constant(np.arange(len(index)).repeat(index.shape[1])).to(index.device), len(index)
    if index.ndim != 1 or offsets is None or offsets.ndim != 1 or len(offsets) < has_end:
        raise ValueError(
            f"{name}: expected a matrix of indices, or a vector and a vector of offsets"
        )
    starts = checked_index(
        name, integer_index(name, offsets), 0, len(index) + 1, RuntimeError, False
    )
    for holds in starts[:1] == 0, starts[1:] >= starts[:-1]:
        require(holds, lambda: RuntimeError(f"{name}: offsets must start at 0 and never fall"))
    later = starts[1:]
    marks = p.put_add(starts.new_zeros(len(index) + 1), later, later.new_ones(later.shape), param=0)
    return marks[:-1].cumsum(0), len(starts) - has_end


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
