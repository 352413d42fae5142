"""Nested tuples, lists and dicts, which arguments and results may be."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from typing import Any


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
