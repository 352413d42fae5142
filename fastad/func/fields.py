"""Which parts of a dataclass vary under a transform, and which are constants."""

from typing import Any

from fastad.common.dtypes import INEXACT
from fastad.core.fields import Openable
from fastad.core.tensor import Tensor
from fastad.core.trees import dataclasses_in, leaves, marked_leaves, refilled


def check_underived(operation: str, tree: Any, harmless: tuple[type, ...] = ()) -> None:
    """An attribute besides the fields may have been computed from them, and would not follow."""
    for fields in dataclasses_in(tree):
        if issubclass(fields.kind, Openable):
            continue
        for name in fields.keys() - fields.kind.__dataclass_fields__.keys() - {"__orig_class__"}:
            if not all(isinstance(leaf, harmless) for leaf in leaves(fields[name])):
                raise TypeError(
                    f"{operation}: `{name}` of {fields.kind.__name__} is not a field, so it would "
                    "not follow the fields that it was computed from; make it a property"
                )


def floats_of(operation: str, tree: Any) -> Any:
    """The tree with None for what is not floating point in a dataclass, such as a size."""
    check_underived(operation, tree, harmless=(int, str, type(None)))
    for fields in dataclasses_in(tree):
        if issubclass(fields.kind, Openable):
            raise TypeError(
                f"{operation}: a sparse matrix cannot be the argument that varies; pass its "
                "`.data`, and make the matrix inside the function"
            )
        for name, field in fields.kind.__dataclass_fields__.items():
            if type(value := fields.get(name)) is int and field.type in (float, "float"):
                raise TypeError(
                    f"{operation}: the float `{name}` of {fields.kind.__name__} holds the int "
                    f"{value}, which would be taken for a constant; write {value}.0"
                )
    found = (
        leaf if not is_field or is_floating(leaf) else None
        for leaf, is_field in marked_leaves(tree)
    )
    return refilled(tree, found)


def with_constants(floats: Any, tree: Any) -> Any:
    """Undo `floats_of(tree)`."""
    pairs = zip(leaves(floats), leaves(tree), strict=True)
    return refilled(tree, (constant if leaf is None else leaf for leaf, constant in pairs))


def is_floating(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.dtype.kind in INEXACT
