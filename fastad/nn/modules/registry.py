"""The half of Module that holds parameters, buffers and children as attributes, and finds them."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastad.core.tensor import Tensor, to_tensor
from fastad.jit.proxy import CompiledObject
from fastad.nn.parameter import Buffer, Parameter

_TABLES = ("_parameters", "_buffers", "_modules")


def uncompiled(module: Any) -> Any:
    """A compiled module is called as it is, but stands for the module in every other respect."""
    while isinstance(module, CompiledObject):
        module = module.__wrapped__
    return module


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def is_module(value: Any) -> bool:
    return isinstance(uncompiled(value), Registry)


class Registry:
    """The tables of a module's parameters, buffers and children, which read as attributes.

    Every replay checks a module's attributes, so there are few, and `forward` changes none. A
    normalised weight is therefore computed as it is read, by its function in `_computed`.
    """

    def __init__(self) -> None:
        self._parameters: dict[str, Any] = {}
        self._buffers: dict[str, Any] = {}
        self._modules: dict[str, Any] = {}
        self._unsaved_buffers: frozenset[str] = frozenset()

    def _table_of(self, name: str) -> dict[str, Any] | None:
        attributes = self.__dict__
        for kind in _TABLES:
            if name in (table := attributes.get(kind, ())):
                return table
        return None

    def __getattr__(self, name: str) -> Any:
        if (table := self._table_of(name)) is not None:
            return table[name]
        if (compute := self.__dict__.get("_computed", {}).get(name)) is not None:
            return compute(self)
        hint = "" if "_modules" in self.__dict__ else "; has it called super().__init__()?"
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'{hint}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_computed", ()):
            raise AttributeError(
                f"cannot assign '{name}', which is computed from other parameters; assign those, "
                "or first call remove_weight_norm or remove_spectral_norm"
            )
        table = self._table_of(name)
        if isinstance(value, Parameter) or (table is not None and table is self._parameters):
            if value is not self.__dict__.get("_parameters", {}).get(name, NotImplemented):
                self._set_in_table("_parameters", name, _checked_parameter(name, value))
        elif is_module(value) or (table is not None and table is self._modules):
            self._set_in_table("_modules", name, _checked_module(name, value))
        elif isinstance(value, Buffer):
            self.__dict__.pop(name, None)
            self.register_buffer(name, value, value.persistent)
        elif table is not None:
            table[name] = _checked_buffer(name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if (table := self._table_of(name)) is None:
            object.__delattr__(self, name)
        else:
            del table[name]

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def _set_in_table(self, kind: str, name: str, value: Any) -> None:
        """Set an entry of one table, in place of any other attribute of that name."""
        if kind not in self.__dict__:
            raise AttributeError(f"cannot assign '{name}' before Module.__init__() is called")
        if not isinstance(name, str):
            raise TypeError(f"a name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a name can neither be empty nor contain '.', but got {name!r}")
        if hasattr(type(self), name):
            raise KeyError(f"attribute '{name}' already exists")
        self.__dict__.pop(name, None)
        if (table := self._table_of(name)) is not None and table is not self.__dict__[kind]:
            del table[name]
        self.__dict__[kind][name] = value

    def _register_in_table(self, kind: str, name: str, value: Any) -> None:
        is_taken = isinstance(name, str) and hasattr(self, name)
        if is_taken and name not in self.__dict__.get(kind, ()):
            raise KeyError(f"attribute '{name}' already exists")
        self._set_in_table(kind, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter as the attribute `name`, or with None reserve that name for one."""
        self._register_in_table("_parameters", name, _checked_parameter(name, param))

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a tensor that is converted with the module and, if `persistent`, saved with it."""
        self._register_in_table("_buffers", name, _checked_buffer(name, tensor))
        if bool(persistent) == (name in self._unsaved_buffers):
            self._unsaved_buffers ^= {name}

    def add_module(self, name: str, module: Any) -> None:
        """Add a child module as the attribute `name`."""
        self._register_in_table("_modules", name, _checked_module(name, module))

    register_module = add_module

    def get_submodule(self, target: str) -> Any:
        """The descendant at a dotted path such as "encoder.0", or for "" this module."""
        module = self
        for name in target.split(".") if target else ():
            module = uncompiled(getattr(module, name))
            if not is_module(module):
                raise AttributeError(f"get_submodule: '{name}' in '{target}' is not a Module")
        return module

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path such as "encoder.0.weight"."""
        path, _, name = target.rpartition(".")
        if not isinstance(found := getattr(self.get_submodule(path), name), Parameter):
            raise AttributeError(f"get_parameter: '{target}' is not a Parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path such as "norm.running_mean"."""
        path, _, name = target.rpartition(".")
        if name not in (buffers := self.get_submodule(path)._buffers):
            raise AttributeError(f"get_buffer: '{target}' is not a buffer")
        return buffers[name]

    def _all_children(self) -> list[tuple[str, Any]]:
        """With a child that has several names under each of them."""
        pairs = self._modules.items()
        return [(name, uncompiled(each)) for name, each in pairs if each is not None]

    def named_children(self) -> Iterator[tuple[str, Any]]:
        """Each direct child once, after its name. A compiled child gives the module behind it."""
        return _unique(iter(self._all_children()))

    def named_modules(
        self, memo: set[Self] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """This module and then its descendants, depth first, each after its dotted path."""
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in self._all_children():
                yield from child.named_modules(memo, joined(prefix, name), remove_duplicate)

    def _named_tensors(
        self, kind: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        found = (
            (joined(path, name), tensor)
            for path, module in owners
            for name, tensor in getattr(module, kind).items()
            if tensor is not None
        )
        return _unique(found) if remove_duplicate else found

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter after its dotted path, and with `recurse` those of descendants too."""
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer after its dotted path, and with `recurse` those of descendants too."""
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Any]:
        """Each direct child once. A compiled child gives the module behind it."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Any]:
        """This module and then each descendant once, depth first."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, and with `recurse` those of descendants too."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once, and with `recurse` those of descendants too."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))


def _unique(pairs: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = {}  # keeps each value alive, so that its id is not used again
    for name, value in pairs:
        if id(value) not in seen:
            seen[id(value)] = value
            yield name, value


def _checked_parameter(name: str, value: Any) -> Any:
    if value is not None and not isinstance(value, Parameter):
        raise TypeError(
            f"cannot assign {type(value).__name__} as parameter '{name}' (nn.Parameter or None "
            "expected); to change its values, use copy_ under no_grad()"
        )
    return value


def _checked_buffer(name: str, value: Any) -> Any:
    if value is not None and not isinstance(value, Tensor | np.ndarray):
        raise TypeError(
            f"cannot assign {type(value).__name__} as buffer '{name}' (Tensor or None expected)"
        )
    return None if value is None else to_tensor("register_buffer", value)


def _checked_module(name: str, value: Any) -> Any:
    if value is not None and not is_module(value):
        raise TypeError(
            f"cannot assign {type(value).__name__} as child module '{name}' (nn.Module or None "
            "expected)"
        )
    return value
