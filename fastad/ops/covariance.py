"""Covariances and correlations."""

from typing import Any

from fastad.common.defaults import defaults
from fastad.common.dtypes import promote_types
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.read import require
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.ops.reductions import in_working_dtype, numeric


def _weights(name: str, given: Tensor, kinds: str, count: int) -> Tensor:
    weights = to_tensor("cov", given).flatten() if given.ndim < 2 else given
    if weights.shape != (count,) or dtype_of(weights).kind not in kinds:
        kind = "floating point" if kinds == "f" else "integer"
        raise RuntimeError(
            f"cov: expected {name} of {count} {kind} values, but got {weights.dtype} of shape "
            f"{weights.shape}"
        )
    require(weights >= 0, lambda: RuntimeError(f"cov: {name} cannot be negative"))
    return weights


@method
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of the rows, whose columns are observations.

    `fweights` says how often each observation was made, and `aweights` how much it matters.
    """
    x = numeric("cov", input)
    if x.ndim > 2:
        raise RuntimeError(f"cov: expected at most 2 dimensions, but got shape {x.shape}")
    x = x[(None,) * (2 - x.ndim)]
    count, dtype = x.shape[1], dtype_of(x) if x.dtype.is_floating_point else defaults.float
    frequencies: Any = 1 if fweights is None else _weights("fweights", fweights, "iu", count)
    shares: Any = 1 if aweights is None else _weights("aweights", aweights, "f", count)
    if aweights is not None:
        dtype = promote_types(dtype_of(x), dtype_of(shares))
    x, _ = in_working_dtype("cov", cast(x, dtype))
    weights = (x.new_ones(count) if aweights is None else shares) * frequencies
    total = weights.sum()
    if count and not (fweights is None and aweights is None):
        require(total != 0, lambda: RuntimeError("cov: the weights sum to zero"))
    x = x - x.detach()[:, :1]  # so that a large offset costs no digits
    deviations = x - (x * weights).sum(1, True) / total
    freedom = total - correction * (1 if aweights is None else (weights * shares).sum() / total)
    return cast(deviations @ (deviations * weights).mT / freedom.relu(), dtype).squeeze()


@method
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlations between the rows."""
    return correlations(cov(input))


def correlations(covariances: Tensor) -> Tensor:
    if not covariances.ndim:
        return covariances / covariances
    spreads = covariances.diagonal().sqrt()
    return (covariances / spreads.unsqueeze(-1) / spreads).clamp(-1, 1)
