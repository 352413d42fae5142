"""What distributions of one variable share: `loc` and `scale`, the support, and bad parameters.

A distribution states its standard form, inside its support. What that gives elsewhere is dropped
by `where`, and so has no part in a gradient.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.table import Unsupported
from fastad.ops.incomplete import Tail
from fastad.scipy.stats._extending import doubles, extended


class Standard:
    """The formulas of a distribution, for given shape parameters."""

    low: Any = -math.inf
    high: Any = math.inf
    is_open = False  # whether the density is zero at the ends, whatever its limit

    def __init__(self, *shapes: Tensor) -> None:
        self.shapes = shapes

    def conditions(self) -> list[Tensor]:
        return [shape > 0 for shape in self.shapes]

    def log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def density(self, z: Tensor) -> Tensor:
        logs = self.log_density(z)
        return p.where(p.eq(logs, -math.inf), 0, p.exp(logs))

    def tail(self, z: Tensor) -> Tail:
        raise NotImplementedError

    def side(self, z: Tensor, is_lower: bool) -> Tensor:
        return self.tail(z).side(is_lower)

    def log_side(self, z: Tensor, is_lower: bool) -> Tensor:
        return self.tail(z).log_side(is_lower)

    def quantile(self, mass: Tensor, is_lower: bool) -> Tensor:
        raise Unsupported("has no closed form, and is not supported")


class Discrete(Standard):
    """On the whole numbers. Its lower side includes the point."""

    low = 0


class _Placed(NamedTuple):
    """A standard form, shifted and scaled, with the argument of one of SciPy's methods."""

    form: Standard
    x: Tensor
    loc: Tensor
    scale: Tensor

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.form, Discrete)

    def standardised(self) -> Tensor:
        offset = self.x - self.loc
        return offset.detach() if self.is_discrete else offset / self.scale

    def checked(self, result: Tensor, *conditions: Tensor) -> Tensor:
        every = *self.form.conditions(), self.scale > 0, *conditions
        return p.where(functools.reduce(operator.and_, every), result, math.nan)

    def density(self, is_log: bool) -> Tensor:
        form, z = self.form, self.standardised()
        above, below = (p.gt, p.lt) if form.is_open else (p.ge, p.le)
        is_inside = above(z, form.low) & below(z, form.high) & (p.absolute(z) < math.inf)
        if self.is_discrete:
            is_inside = is_inside & p.eq(z, p.floor(z))
        value = form.log_density(z) - p.log(self.scale) if is_log else form.density(z) / self.scale
        return self.checked(p.where(is_inside, value, -math.inf if is_log else 0), p.eq(z, z))

    def side(self, is_lower: bool, is_log: bool) -> Tensor:
        form, z = self.form, self.standardised()
        z = p.floor(z) if self.is_discrete else z
        ends = (-math.inf, 0) if is_log else (0, 1)
        before, after = ends if is_lower else ends[::-1]
        value = (form.log_side if is_log else form.side)(z, is_lower)
        value = p.where(z < form.low if self.is_discrete else z <= form.low, before, value)
        if self.is_discrete and is_lower and is_log:  # SciPy's is 0 there, even for bad parameters
            return p.where(z >= form.high, after, self.checked(value, p.eq(z, z)))
        return self.checked(p.where(z >= form.high, after, value), p.eq(z, z))

    def quantile(self, is_lower: bool) -> Tensor:
        form, mass = self.form, self.x
        z = p.where(p.eq(mass, int(is_lower)), form.high, form.quantile(mass, is_lower))
        z = p.where(
            p.eq(mass, int(not is_lower)), form.low - 1 if self.is_discrete else form.low, z
        )
        return self.checked(z * self.scale + self.loc, mass >= 0, mass <= 1)


def _formula(name: str, form: type[Standard], first: str, compute: Callable[..., Tensor]) -> Any:
    """One of SciPy's methods, whose first parameter has the name `first`."""
    required = [first, *(getattr(scipy.stats, name).shapes or "").replace(",", " ").split()]
    optional = {"loc": 0} if issubclass(form, Discrete) else {"loc": 0, "scale": 1}
    parameter = partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature(
        [*map(parameter, required), *(parameter(key, default=optional[key]) for key in optional)]
    )

    def formula(*args: Any, **kwargs: Any) -> Tensor:
        given = {"loc": 0, "scale": 1} | signature.bind(*args, **kwargs).arguments
        x, *shapes, loc, scale = doubles(*(given[key] for key in (*required, "loc", "scale")))
        np.broadcast_shapes(*(each.shape for each in (x, *shapes, loc, scale)))  # for its error
        return compute(_Placed(form(*shapes), x, loc, scale))

    return formula


def distribution(name: str, form: type[Standard]) -> Any:
    """SciPy's distribution of this name. Freezing it is SciPy's own work."""
    density, point = ("pmf", "k") if issubclass(form, Discrete) else ("pdf", "x")
    methods: dict[str, tuple[str, Callable[..., Tensor]]] = {
        "ppf": ("q", partial(_Placed.quantile, is_lower=True)),
        "isf": ("q", partial(_Placed.quantile, is_lower=False)),
    }
    for prefix, is_log in ("", False), ("log", True):
        methods[prefix + density] = point, partial(_Placed.density, is_log=is_log)
        methods[prefix + "cdf"] = point, partial(_Placed.side, is_lower=True, is_log=is_log)
        methods[prefix + "sf"] = point, partial(_Placed.side, is_lower=False, is_log=is_log)
    return extended(name, {key: _formula(name, form, *each) for key, each in methods.items()})
