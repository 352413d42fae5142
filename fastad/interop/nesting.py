"""Nested state as named arrays and a JSON tree that says where each belongs.

JSON's own values stand for themselves. Anything else is an object whose first key is its kind.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping, Set
from functools import partial
from typing import Any

import numpy as np

from fastad.common.devices import CPU, device
from fastad.common.dtypes import DType, public_dtype
from fastad.common.size import Size
from fastad.common.version import Version
from fastad.core.read import read
from fastad.core.tensor import Tensor

_MAPPINGS: dict[str, Any] = {"counter": Counter, "ordered_dict": OrderedDict, "dict": dict}
_COLLECTIONS: dict[str, Any] = {"size": Size, "tuple": tuple, "set": set, "frozenset": frozenset}
_FROM_TEXT: dict[str, Any] = {
    "float": float,
    "bytes": bytes.fromhex,
    "complex": complex,
    "dtype": public_dtype,
    "device": device,
}
_RESERVED = "__metadata__"
_DEEPEST = 200  # reading takes three calls for each level, and Python allows 1000


def flatten(state: Any) -> tuple[Any, dict[str, np.ndarray], list[str]]:
    """The tree, the arrays by the keys that lead to them, and which are complex ones in pairs."""
    complex_names: list[str] = []
    arrays: dict[str, np.ndarray] = {}
    latest: dict[str, str] = {}  # of the names that a path has been tried under
    top_keys = state.keys() if isinstance(state, Mapping) else ()

    def stored(array: Any, path: tuple[Any, ...]) -> str:
        name = stem = ".".join(map(str, path)) if path else "tensor"
        # A key at the top keeps its name, even if a nested path before it spells the same.
        while name in arrays or name == _RESERVED or (name in top_keys and path != (name,)):
            name = latest[stem] = latest.get(stem, stem) + "_"
        if array.dtype.kind == "c":  # the format has no complex128
            array = np.stack([array.real, array.imag], -1)
            complex_names.append(name)
        if array.dtype == bool:  # Pillow's True is 255, which would load as 1 and fail the checksum
            array = array.view(np.uint8) != 0
        arrays[name] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        return name

    def described(value: Any, path: tuple[Any, ...], depth: int, in_key: bool) -> Any:
        if depth > _DEEPEST:
            raise ValueError(f"save: the object contains itself, or is nested over {_DEEPEST} deep")
        if in_key and isinstance(value, Mapping | list):  # it would come back unhashable
            return _described_atom(value, path)
        inner = partial(described, depth=depth + 1, in_key=in_key or isinstance(value, Set))
        if isinstance(value, Tensor):
            name = stored(read(value.detach().cpu()), path)
            return {"tensor": name, "requires_grad": value.requires_grad, "device": value.device}
        if isinstance(value, np.str_ | Version):
            return str(value)
        is_numpys = isinstance(value, np.ndarray | np.generic) and not hasattr(value, "mask")
        if is_numpys and value.dtype.kind in "biufc" and value.real.itemsize <= 8:
            return {"array" if isinstance(value, np.ndarray) else "scalar": stored(value, path)}
        if isinstance(value, Mapping):
            pairs = [[inner(k, path, in_key=True), inner(value[k], (*path, k))] for k in value]
            return {_kind(value, _MAPPINGS) or "dict": pairs}
        if (kind := _kind(value, _COLLECTIONS)) or isinstance(value, list):
            parts = [inner(part, (*path, place)) for place, part in enumerate(value)]
            return {kind: parts} if kind else parts
        return _described_atom(value, path)

    return described(state, (), 0, False), arrays, complex_names


def _kind(value: Any, kinds: dict[str, Any]) -> str | None:
    return next((name for name, kind in kinds.items() if isinstance(value, kind)), None)


def _described_atom(value: Any, path: tuple[Any, ...]) -> Any:
    if type(value) is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is complex:
        return {"complex": repr(value)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, DType):
        return {"dtype": value.dtype.name}
    if isinstance(value, device):
        return {"device": str(value)}
    kind, place = type(value), "".join(f"[{key!r}]" for key in path)
    raise TypeError(
        f"save: obj{place} is a {kind.__module__}.{kind.__name__}, which cannot be saved. Only "
        "fastad's tensors, arrays of numbers, numbers, strings and containers of those can; "
        "of a model or an optimiser, save its state_dict()"
    )


def unflatten(tree: Any, arrays: dict[str, np.ndarray], tensor: Callable[..., Tensor]) -> Any:
    """Undo `flatten`. `tensor(name, device)` makes each tensor."""

    def built(node: Any) -> Any:
        if isinstance(node, list):
            return [built(part) for part in node]
        if not isinstance(node, dict):
            return node
        (kind, content), *_ = node.items()
        if kind == "tensor":
            made = tensor(content, node.get("device", CPU))
            return made.requires_grad_(node["requires_grad"])
        if kind in ("array", "scalar"):
            return arrays[content] if kind == "array" else arrays[content][()]
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]({built(key): built(value) for key, value in content})
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](built(content))
        return _FROM_TEXT[kind](content)

    return built(tree)
