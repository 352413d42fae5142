"""Nested tuples, lists and dicts, which arguments and results may be."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import is_
from typing import Any

from fastad.core.tensor import Tensor


def is_container(value: Any) -> bool:
    if type(value) in (tuple, list, dict, OrderedDict, defaultdict):
        return True
    return isinstance(value, tuple) and hasattr(value, "_make")


def children(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def rebuilt(container: Any, parts: list[Any]) -> Any:
    if isinstance(container, defaultdict):
        return defaultdict(container.default_factory, zip(container, parts, strict=True))
    if isinstance(container, dict):
        return type(container)(zip(container, parts, strict=True))
    return getattr(container, "_make", type(container))(parts)


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    if not is_container(tree):
        return function(tree)
    return rebuilt(tree, [tree_map(function, child) for child in children(tree)])


def leaves(tree: Any) -> Iterator[Any]:
    if is_container(tree):
        for child in children(tree):
            yield from leaves(child)
    else:
        yield tree


def split_tensors(tree: Any) -> tuple[Any, list[Tensor]]:
    """The tree with the class `Tensor` in place of each tensor, and those tensors."""
    tensors = [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]
    return _replaced(tree, lambda leaf: Tensor if isinstance(leaf, Tensor) else leaf), tensors


def join_tensors(template: Any, tensors: Iterable[Any]) -> Any:
    """Undo `split_tensors`."""
    rest = iter(tensors)
    return _replaced(template, lambda leaf: next(rest) if leaf is Tensor else leaf)


def _replaced(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Like `tree_map`, but a container in which nothing changes stays the same object."""
    if not is_container(tree):
        return function(tree)
    parts = [_replaced(child, function) for child in children(tree)]
    return tree if all(map(is_, parts, children(tree))) else rebuilt(tree, parts)
