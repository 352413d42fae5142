"""A dataclass taken apart and put together, without running any code of its class."""

from collections.abc import Iterable
from types import MemberDescriptorType
from typing import Any, Self


class Fields(dict[str, Any]):
    """Stands in a tree for a dataclass of some `kind`, with all its attributes by name."""

    __slots__ = ("kind", "source")
    kind: Any
    source: Any  # the instance, until the attributes are replaced

    @classmethod
    def of(cls, kind: type, items: Iterable[tuple[str, Any]], source: Any = None) -> Self:
        fields = cls(items)
        fields.kind, fields.source = kind, source
        return fields

    def __repr__(self) -> str:
        items = ", ".join(f"{name}={value!r}" for name, value in self.items())
        return f"{self.kind.__name__}({items})"


class Openable:
    """One of fastad's own objects that is opened as a dataclass is, such as a sparse matrix."""

    __slots__ = ()

    def _closed(self) -> Any:
        """What stands for it, now that it has been put together again."""
        return self


def is_dataclass(value: Any) -> bool:
    """Whether this is a dataclass that a copy of its attributes can stand for. A Module is not."""
    if isinstance(value, Openable):
        return True
    kind: Any = type(value)
    if not hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__del__"):
        return False
    if kind.__new__ is not object.__new__ or kind.__getattribute__ is not object.__getattribute__:
        return False
    homes = (base.__module__ for base in kind.__mro__)
    if any(home.startswith("fastad.") and not home.startswith("fastad.scipy.") for home in homes):
        return False  # of fastad's own dataclasses, only a solver's result is opened
    names = {*kind.__dataclass_fields__, *getattr(value, "__dict__", ())}
    members = [vars(base)[name] for base in kind.__mro__ for name in names.intersection(vars(base))]
    return not any(
        hasattr(each, "__set__") and type(each) is not MemberDescriptorType for each in members
    )


def slots_of(kind: type) -> list[str]:
    members = (item for base in reversed(kind.__mro__) for item in vars(base).items())
    return [name for name, member in members if type(member) is MemberDescriptorType]


def attributes_of(instance: Any) -> dict[str, Any]:
    found = {}
    for name in slots_of(type(instance)):
        try:
            found[name] = object.__getattribute__(instance, name)
        except AttributeError:
            continue
    return found | (vars(instance) if type(instance).__dictoffset__ else {})


def instance_of(kind: type, names: Iterable[str], values: Iterable[Any]) -> Any:
    instance: Any = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance._closed() if isinstance(instance, Openable) else instance


def set_attributes(instance: Any, attributes: dict[str, Any]) -> None:
    for name in attributes_of(instance).keys() - attributes.keys():
        object.__delattr__(instance, name)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
