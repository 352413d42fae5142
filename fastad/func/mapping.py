"""`vmap`: a function of one example, run on a batch of them at once."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from fastad.core.arguments import dressed_like
from fastad.core.batched import Level, hide, levels_of, reveal
from fastad.core.calls import Call
from fastad.core.mode import interruptible, mode, switched
from fastad.core.signatures import Function, P, R, Transformed
from fastad.core.tensor import Tensor, to_tensor
from fastad.core.transform import Transform
from fastad.core.trees import (
    closed,
    is_container,
    leaves,
    marked_leaves,
    opened,
    rebuilt,
    refilled,
    tree_map,
)
from fastad.func.fields import check_underived
from fastad.ops.arguments import to_axis
from fastad.ops.joining import cat


def check_chunk_size(operation: str, chunk_size: int | None) -> None:
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"{operation}: chunk_size must be None or positive, not {chunk_size}")


def check_randomness(operation: str, randomness: str) -> str:
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(
            f"{operation}: randomness must be 'error', 'same' or 'different', not {randomness!r}"
        )
    return randomness


def paired(given: Any, model: Any) -> list[tuple[Any, Any]] | None:
    """The children of two containers side by side, or None if they do not match."""
    if isinstance(given, dict) and isinstance(model, dict) and given.keys() == model.keys():
        return [(given[key], model[key]) for key in model]
    if all(is_container(each) and not isinstance(each, dict) for each in (given, model)):
        return list(zip(given, model, strict=True)) if len(given) == len(model) else None
    return None


def _opened_where_mapped(open_all: Callable[[Any], Any], dims: Any, tree: Any) -> Any:
    if dims is None:
        return tree
    if (pairs := paired(dims, tree)) is None:
        return open_all(tree)
    return rebuilt(tree, [_opened_where_mapped(open_all, *pair) for pair in pairs])


def _each_dim(name: str, dims: Any, tree: Any) -> Iterator[int | None]:
    """A dimension for each leaf. One that stands for a container holds for all that is in it.

    A dataclass's settings are the same for each example: all but its arrays, and tensor results.
    """
    if dims is None or type(dims) is int:
        for leaf, is_field in marked_leaves(tree):
            is_data = isinstance(leaf, Tensor | np.ndarray) and (leaf.ndim or name == "out_dims")
            yield dims if is_data or not is_field else None
        return
    if (pairs := paired(dims, tree)) is None:
        found = tree_map(lambda leaf: type(leaf).__name__, tree)
        raise ValueError(f"vmap: {name} {dims!r} is not compatible with the structure {found}")
    for pair in pairs:
        yield from _each_dim(name, *pair)


def _batch_first(leaf: Any, dim: int) -> Tensor:
    if not isinstance(leaf, Tensor) or not -leaf.ndim <= dim < leaf.ndim:
        found = f"shape {leaf.shape}" if isinstance(leaf, Tensor) else f"type {type(leaf).__name__}"
        raise ValueError(
            f"vmap: got in_dim={dim} for an input of {found}; use None for one that is not mapped"
        )
    return leaf.movedim(dim, 0)


class _Mapped(Transform):
    _maker, _keywords = "vmap", ("in_dims", "out_dims", "randomness", "chunk_size")

    @interruptible
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        in_dims, _, _, chunk_size = self._options
        call, in_dims = Call(args, kwargs), opened(in_dims)
        call.args = _opened_where_mapped(call.open, in_dims, call.args)
        check_underived("vmap", call.args)
        given = list(leaves(call.args))
        dims = enumerate(_each_dim("in_dims", in_dims, call.args))
        batches = {i: _batch_first(given[i], dim) for i, dim in dims if dim is not None}
        if len(sizes := {len(batch) for batch in batches.values()}) != 1:
            raise ValueError(
                "vmap: expected at least one mapped input, and all of the same size in the mapped "
                f"dimension, but got the sizes {[len(batch) for batch in batches.values()]}"
            )
        (size,) = sizes
        step = chunk_size or size or 1
        if step < size and self._options[2] == "same":
            raise NotImplementedError("vmap: randomness='same' is not supported with chunk_size")
        runs = [
            self._run(call, {i: batch[start : start + step] for i, batch in batches.items()})
            for start in range(0, size or 1, step)
        ]
        (results, dims, _), parts = runs[0], zip(*(run[2] for run in runs), strict=True)
        joined = [
            cat(each, dim) if each[1:] and dim is not None else each[0]
            for each, dim in zip(parts, dims, strict=True)
        ]
        return call.returned(call.fresh(refilled(results, joined)))

    def _run(self, call: Call, batches: dict[int, Tensor]) -> tuple[Any, Any, list[Any]]:
        """The results of one example, and for each leaf its dimension and the whole batch."""
        _, out_dims, randomness, _ = self._options
        with Level(len(next(iter(batches.values()))), randomness) as level:
            examples = (
                dressed_like(leaf, hide(batches[i], level)) if i in batches else leaf
                for i, leaf in enumerate(leaves(call.args))
            )
            with switched(call=mode.call or call):
                results = self.__wrapped__(*closed(refilled(call.args, examples)), **call.kwargs)
        out_dims = opened(out_dims)
        is_wrapped = not is_container(results) and isinstance(out_dims, tuple)
        tree = _opened_where_mapped(opened, out_dims, (results,) if is_wrapped else results)
        results, dims = tree[0] if is_wrapped else tree, list(_each_dim("out_dims", out_dims, tree))
        pairs = zip(leaves(results), dims, strict=True)
        return results, dims, [_revealed(leaf, dim, level) for leaf, dim in pairs]


def _revealed(leaf: Any, dim: int | None, level: Level) -> Any:
    if dim is None:
        if isinstance(leaf, Tensor) and level in levels_of([leaf]):
            raise ValueError("vmap: out_dim is None for an output that differs between examples")
        return leaf
    if not hasattr(leaf, "ndim"):
        raise ValueError(
            f"vmap: the function must only return tensors, not {type(leaf).__name__}; or give that "
            "output an out_dim of None"
        )
    batch = reveal(to_tensor("vmap", leaf), level)
    return batch.movedim(0, to_axis("vmap", dim, batch.ndim))


def vmap(
    func: Function[P, R],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Transformed[P, R]:
    """A function that maps `func` over the axes `in_dims`, and stacks its results on `out_dims`.

    Each is an int or None, or nests as the arguments or results do. Keywords are not mapped. Random
    draws are an "error", the "same" for every example, or "different". Unlike in torch, "same"
    cannot be split by `chunk_size`.
    """
    check_chunk_size("vmap", chunk_size)
    mapped = _Mapped(func, in_dims, out_dims, check_randomness("vmap", randomness), chunk_size)
    return cast(Transformed, mapped)
