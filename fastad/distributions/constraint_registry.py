"""The transforms that take unconstrained numbers onto each constraint."""

from collections.abc import Callable
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, transforms
from fastad.distributions.constraints import Constraint
from fastad.distributions.transforms import AffineTransform, ComposeTransform, Transform
from fastad.distributions.utils import Revision

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """A table of transforms onto constraints. Call it with a constraint to get the transform.

    `biject_to` has one-to-one transforms, whose Jacobians a sampler needs. Those of `transform_to`
    may take more numbers than they need, and suit an optimiser.
    """

    def __init__(self) -> None:
        self._registry: dict[type, Factory] = {}
        self._revision = Revision()

    def register(self, constraint: Any, factory: Factory | None = None) -> Any:
        """Have `factory` make the transform for a class of constraints. It is also a decorator."""
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, Constraint)):
            raise TypeError(f"register: expected a Constraint or a subclass, not {constraint}")
        if factory is None:
            return lambda factory: self.register(kind, factory)
        self._registry[kind] = factory
        self._revision.advance()
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        self._revision.guard()
        # A subclass may be a smaller set, so its base's transform will not do.
        if (factory := self._registry.get(type(constraint))) is None:
            raise NotImplementedError(f"Cannot transform onto the constraint {constraint}")
        return factory(constraint)


def _placed(standard: Transform, loc: Any, scale: Any) -> Transform:
    if not isinstance(loc, Tensor) and not isinstance(scale, Tensor) and (loc, scale) == (0, 1):
        return standard
    return ComposeTransform([standard, AffineTransform(loc, scale)])


def _above(constraint: constraints.greater_than) -> Transform:
    return _placed(transforms.ExpTransform(), constraint.lower_bound, 1)


def _below(constraint: constraints.less_than) -> Transform:
    return _placed(transforms.ExpTransform(), constraint.upper_bound, -1)


def _between(constraint: constraints.interval) -> Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    return _placed(transforms.SigmoidTransform(), low, high - low)


def _with_common_entries() -> ConstraintRegistry:
    onto = ConstraintRegistry()
    entries: dict[Any, Factory] = {
        constraints.real: lambda _: transforms.identity_transform,
        constraints.greater_than: _above,
        constraints.greater_than_eq: _above,
        constraints.less_than: _below,
        constraints.interval: _between,
        constraints.half_open_interval: _between,
        constraints.corr_cholesky: lambda _: transforms.CorrCholeskyTransform(),
        constraints.independent: lambda c: transforms.IndependentTransform(
            onto(c.base_constraint), c.reinterpreted_batch_ndims
        ),
        constraints.cat: lambda c: transforms.CatTransform([*map(onto, c.cseq)], c.dim, c.lengths),
        constraints.stack: lambda c: transforms.StackTransform([*map(onto, c.cseq)], c.dim),
    }
    for constraint, factory in entries.items():
        onto.register(constraint, factory)
    return onto


biject_to, transform_to = _with_common_entries(), _with_common_entries()
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
for _matrices in constraints.positive_definite, constraints.positive_semidefinite:
    transform_to.register(_matrices, lambda _: transforms.PositiveDefiniteTransform())
