"""Makes a copy of one of SciPy's distributions, some of whose methods take tensors."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import scipy.stats

from fastad.common.dtypes import FLOAT64
from fastad.core.tensor import Tensor
from fastad.interop.numpy.table import Entry, array, without_labels
from fastad.scipy._overriding import Function, either


def as_tensor(value: Any) -> Tensor:
    return array(without_labels(value))


def doubles(*values: Any) -> list[Tensor]:
    """SciPy's distributions give float64, whatever they are given."""
    return [array(as_tensor(value), FLOAT64) for value in values]


def _method(name: str, scipys: Function, formula: Function) -> Function:
    entry = Entry(formula, arrays=0)

    @wraps(scipys)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return either(name, scipys.__get__(self), entry, args, kwargs)

    return method


def extended(name: str, formulas: dict[str, Function], **members: Callable[..., Any]) -> Any:
    """Its class derives from SciPy's, so the other methods, and SciPy's checks, go on working."""
    original = getattr(scipy.stats, name)
    base = type(original)
    for key, formula in formulas.items():
        members[key] = _method(f"scipy.stats.{name}.{key}", getattr(base, key), formula)
    kind = type(base.__name__, (base,), members | {"__module__": __name__})
    globals()[base.__name__] = kind  # where a pickle looks for it
    made = copy.copy(original)
    made.__class__ = kind
    return made
