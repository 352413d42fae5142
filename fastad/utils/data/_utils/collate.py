"""Turning samples into a batch."""

import copy
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastad.common.dtypes import FLOAT64
from fastad.core.tensor import Tensor
from fastad.ops.conversion import as_tensor, tensor
from fastad.ops.joining import stack


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"


def _like_mapping(model: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    with suppress(TypeError):  # the class may not take them
        if not isinstance(model, MutableMapping):
            return type(model)(entries)  # type: ignore[call-arg]
        (twin := copy.copy(model)).update(entries)
        return twin
    return entries


def _like_sequence(model: Sequence[Any], items: list[Any]) -> Any:
    """As in torch, a plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    with suppress(TypeError):
        if not isinstance(model, MutableSequence):
            return type(model)(items)  # type: ignore[call-arg]
        twin = copy.copy(model)
        for place, item in enumerate(items):
            twin[place] = item
        return twin
    return items


def default_convert(data: Any) -> Any:
    """One sample, with a tensor in place of each array and of each of NumPy's numbers."""
    if _is_numbers(data):
        return as_tensor(data)
    if isinstance(data, Mapping):
        return _like_mapping(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like_sequence(data, [default_convert(item) for item in data])
    return data


def default_collate(batch: Sequence[Any]) -> Any:
    """The samples stacked along a new first axis, field by field if they have fields.

    Python's floats give float64, as in torch. Strings stay as they are.
    """
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, np.ndarray) and _is_numbers(first):
        return _stacked_arrays(batch)
    if _is_numbers(first):
        is_uniform = len(set(map(type, batch))) == 1
        return as_tensor(np.array(batch) if is_uniform else batch)
    if isinstance(first, int | float):
        return tensor(batch, FLOAT64 if isinstance(first, float) else None)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        fields = {key: default_collate([sample[key] for sample in batch]) for key in first}
        return _like_mapping(first, fields)
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"default_collate: each sample should be of equal size, but they have lengths "
                f"{sorted(lengths)}; pad them in a collate_fn"
            )
        return _like_sequence(first, list(map(default_collate, zip(*batch, strict=True))))
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(
        f"default_collate: expected tensors, arrays, numbers, dicts or lists, not {found}"
    )


def _stacked_arrays(batch: Sequence[Any]) -> Tensor:
    """By NumPy if the arrays are alike, which is faster. Its promotion is not torch's."""
    kinds = {(each.shape, each.dtype) if type(each) is np.ndarray else None for each in batch}
    if len(kinds) == 1 and None not in kinds:
        return as_tensor(np.array(batch))
    return stack([as_tensor(each) for each in batch])
