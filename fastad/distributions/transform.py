"""What every transform does: it can be called, inverted, cached and composed."""

import functools
import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any

from fastad.core.access import is_older
from fastad.core.mode import mode
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints
from fastad.distributions.utils import sum_last
from fastad.graph.tasks import Shape
from fastad.ops.conversion import as_tensor
from fastad.ops.creation import zeros_like


class _Cache:
    """Undoes a transform's latest step exactly, even where it has saturated.

    A step is never repeated from here, since its argument may have been written to meanwhile.
    """

    def undone(self, is_forward: bool, result: Tensor) -> Tensor | None:
        step = _latest_steps.get(self)
        if step is None or step[0] != is_forward or step[2] is not result:
            return None
        if mode.recorder and is_older(result, mode.recorder.start):
            mode.recorder.refuse(
                "it inverts a value that a transform cached before the call",
                "draw it inside the function, or use cache_size=0",
            )
        return step[1]


# Kept apart from the transforms, so that using one is not a change of state, which cannot replay.
_latest_steps: weakref.WeakKeyDictionary[_Cache, tuple[bool, Tensor, Tensor]]
_latest_steps = weakref.WeakKeyDictionary()


class Transform:
    """The base of functions that `TransformedDistribution` can apply to draws, and undo.

    A subclass gives `domain`, `codomain`, `_call`, `_inverse` and `log_abs_det_jacobian`. Unlike
    torch's, a `cache_size` of 1 only undoes the latest step, and never repeats it.
    """

    bijective: Any = False
    domain: Any
    codomain: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, not {cache_size}")
        self._cache_size, self._cache = cache_size, _Cache()

    def _missing(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}")

    @property
    def event_dim(self) -> int:
        """How many of the last axes make one event, if that is the same before and after."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim is ambiguous; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> "Transform":
        """The transform that undoes this one."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where a monotone function of single numbers increases, and -1 where it decreases."""
        raise self._missing("sign")

    def with_cache(self, cache_size: int = 1) -> "Transform":
        """The same transform with this `cache_size`: at 1 it undoes its latest step exactly."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        Transform.__init__(twin, cache_size)
        return self if cache_size == self._cache_size else twin

    def _step(self, is_forward: bool, value: Any) -> Tensor:
        value = to_tensor(type(self).__name__, value)
        if (result := self._cache.undone(not is_forward, value)) is None:
            result = self._call(value) if is_forward else self._inverse(value)
            if self._cache_size:
                _latest_steps[self._cache] = is_forward, value, result
        return result

    def __call__(self, x: Tensor) -> Tensor:
        return self._step(True, x)

    def _call(self, x: Tensor) -> Tensor:
        raise self._missing("_call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise self._missing("_inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the Jacobian's absolute determinant, at an `x` that maps to `y`."""
        raise self._missing("log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the result, for an argument of `shape`."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the inverse's result, for an argument of `shape`."""
        return shape

    def _identity(self) -> list[Any]:
        """What two transforms of a type must share to be equal."""
        return [id(self)]

    def __eq__(self, other: Any) -> bool:
        if type(self) is not type(other):
            return False
        pairs = zip(self._identity(), other._identity(), strict=True)
        return all(a is b or bool(as_tensor(a == b).all()) for a, b in pairs)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Fixed(Transform):
    """A transform without parameters, which equals any other of its class."""

    domain: Any = constraints.real

    def _identity(self) -> list[Any]:
        return []


class _InverseTransform(Transform):
    """The inverse of another transform, whose cache it shares."""

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._inv, self.bijective = transform, transform.bijective

    domain = property(lambda self: self._inv.codomain)
    codomain = property(lambda self: self._inv.domain)

    @property
    def inv(self) -> Transform:
        return self._inv

    @property
    def sign(self) -> Any:
        return self._inv.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._step(False, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def _identity(self) -> list[Any]:
        return [self._inv]

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv})"


class ComposeTransform(Transform):
    """The transform that applies each of `parts` in order."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    def _event_dims(self) -> list[int]:
        """Before each part and after the last: the fewest axes of an event that suit them all."""
        dims, shortfall = [0], 0
        for part in self.parts:
            shortfall = max(shortfall, part.domain.event_dim - dims[-1])
            dims.append(dims[-1] + part.codomain.event_dim - part.domain.event_dim)
        return [dim + shortfall for dim in dims]

    @property
    def domain(self) -> constraints.Constraint:
        """The set that the first part takes, with as many event axes as any part needs."""
        first = self.parts[0].domain if self.parts else constraints.real
        return constraints.with_event_dim(first, self._event_dims()[0])

    @property
    def codomain(self) -> constraints.Constraint:
        """The set that the last part gives, with as many event axes as any part needs."""
        last = self.parts[-1].codomain if self.parts else constraints.real
        return constraints.with_event_dim(last, self._event_dims()[-1])

    @property
    def bijective(self) -> bool:
        """Whether every part is one-to-one and onto."""
        return all(part.bijective for part in self.parts)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts], cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        values, terms = [x], []
        for position, (part, dim) in enumerate(zip(self.parts, self._event_dims(), strict=False)):
            values.append(y if position == len(self.parts) - 1 else part(values[-1]))
            term = part.log_abs_det_jacobian(*values[-2:])
            terms.append(sum_last(term, dim - part.domain.event_dim))
        return functools.reduce(operator.add, terms) if terms else zeros_like(x)

    def forward_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda size, part: part.forward_shape(size), self.parts, shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)

    def _identity(self) -> list[Any]:
        return [self.parts]

    def __repr__(self) -> str:
        parts = ",\n    ".join(map(repr, self.parts))
        return f"{type(self).__name__}(\n    {parts}\n)"
