"""The chi-squared distribution."""

from typing import Any

from fastad.distributions import constraints
from fastad.distributions.distribution import Distribution
from fastad.distributions.gamma import Gamma
from fastad.distributions.utils import broadcast_all, derived
from fastad.ops.creation import full_like


class Chi2(Gamma):
    """The distribution of a sum of `df` squared standard normal draws."""

    arg_constraints = {"df": constraints.positive}  # noqa: RUF012
    concentration: Any = derived(lambda self: self.df / 2, "Half of `df`.")
    rate: Any = derived(lambda self: full_like(self.concentration, 0.5), "One half.")

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        (self.df,) = broadcast_all(df)
        Distribution.__init__(self, self.df.shape, validate_args=validate_args)
