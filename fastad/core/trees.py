"""Nested tuples, lists and dicts, which arguments and results may be.

A dataclass is a leaf until it is `opened`, since some are data and some are objects.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import is_
from typing import Any

from fastad.core.fields import Fields, attributes_of, instance_of, is_dataclass
from fastad.core.mode import mode
from fastad.core.tensor import Tensor

Keeps = Callable[[Any], bool]  # whether a dataclass stays a leaf


def is_container(value: Any) -> bool:
    if type(value) in (tuple, list, dict, OrderedDict, defaultdict, Fields):
        return True
    return isinstance(value, tuple) and hasattr(value, "_make")


def children(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def rebuilt(container: Any, parts: list[Any]) -> Any:
    if isinstance(container, Fields):
        return Fields.of(container.kind, zip(container, parts, strict=True))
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


def marked_leaves(tree: Any, is_field: bool = False) -> Iterator[tuple[Any, bool]]:
    """Each leaf, and whether it lies in a dataclass."""
    if is_container(tree):
        for child in children(tree):
            yield from marked_leaves(child, is_field or isinstance(tree, Fields))
    else:
        yield tree, is_field


def refilled(tree: Any, values: Iterable[Any]) -> Any:
    """The tree with `values` for its leaves."""
    rest = iter(values)
    return tree_map(lambda _: next(rest), tree)


def containers(tree: Any) -> Iterator[Any]:
    if is_container(tree):
        yield tree
        for child in children(tree):
            yield from containers(child)


def dataclasses_in(tree: Any) -> list[Fields]:
    return [each for each in containers(tree) if isinstance(each, Fields)]


def opened(tree: Any, keeps: Keeps | None = None) -> Any:
    """The tree with `Fields` for each dataclass, unless `keeps` holds for it or it has a cycle."""
    return replaced(tree, partial(_opened, keeps, ()))


def _opened(keeps: Keeps | None, above: tuple[int, ...], leaf: Any) -> Any:
    if not is_dataclass(leaf) or (keeps and keeps(leaf)):
        return leaf
    if id(leaf) in above:
        raise RecursionError
    try:
        inner = replaced(attributes_of(leaf), partial(_opened, keeps, (*above, id(leaf))))
    except RecursionError:
        if above:
            raise
        return leaf
    if mode.recorder:
        mode.recorder.reads_attributes(inner)
    return Fields.of(type(leaf), inner.items(), leaf)


def closed(tree: Any) -> Any:
    """The tree with a new instance for each `Fields`."""
    if not is_container(tree):
        return tree
    parts = list(map(closed, children(tree)))
    if isinstance(tree, Fields):
        return instance_of(tree.kind, tree, parts)
    return tree if all(map(is_, parts, children(tree))) else rebuilt(tree, parts)


def split_tensors(tree: Any) -> tuple[Any, list[Tensor]]:
    """The tree with the class `Tensor` in place of each tensor, and those tensors."""
    tensors = [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]
    return replaced(tree, lambda leaf: Tensor if isinstance(leaf, Tensor) else leaf), tensors


def join_tensors(template: Any, tensors: Iterable[Any]) -> Any:
    """Undo `split_tensors`."""
    rest = iter(tensors)
    return replaced(template, lambda leaf: next(rest) if leaf is Tensor else leaf)


def replaced(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Like `tree_map`, but a container in which nothing changes stays the same object."""
    if not is_container(tree):
        return function(tree)
    parts = [replaced(child, function) for child in children(tree)]
    return tree if all(map(is_, parts, children(tree))) else rebuilt(tree, parts)
