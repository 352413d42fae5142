"""The commonest rules, run on NumPy's arrays where no graph, tape or batch needs tensors.

They are the primitives' own rules, in whose globals each primitive stands for its NumPy function.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive, Rule

# Their rules use nothing of a tensor that an array lacks, and promote nothing.
_PRIMITIVES = (
    p.neg, p.absolute, p.relu, p.sqrt, p.exp, p.expm1, p.log, p.log1p, p.sin, p.cos, p.tanh,
    p.sigmoid, p.softplus, p.erf, p.add, p.sub, p.mul, p.div, p.maximum, p.minimum, p.power,
    p.where, p.total, p.reshape, p.permute, p.expand, p.clone, p.cast, p.matmul,
)  # fmt: skip
_names: dict[str, Any] = {}


def _numpys(primitive: Primitive) -> Callable[..., Any]:
    compute = primitive.compute
    if primitive is p.reshape:
        return lambda a, param: a.reshape(param)
    if primitive.dtypes is None or primitive is p.total:
        return lambda a, param: compute(np.asarray(a), param)
    return compute


def _rebound(function: Any) -> Callable[..., Any]:
    return FunctionType(
        function.__code__, _names, None, function.__defaults__, function.__closure__
    )


for _name, _value in vars(p).items():
    is_helper = isinstance(_value, FunctionType) and _value.__globals__ is vars(p)
    _names[_name] = _rebound(_value) if is_helper else _value
    if isinstance(_value, Primitive):
        _names[_name] = _numpys(_value)
_names["_flat"] = np.zeros_like

RULES: dict[Primitive, list[Any]] = {
    primitive: [rule and Rule(_rebound(rule.function)) for rule in primitive.rules]
    for primitive in _PRIMITIVES
}
sum_to: Callable[[Any, tuple[int, ...]], Any] = _names["sum_to"]
