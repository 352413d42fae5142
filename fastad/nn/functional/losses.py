"""Losses that compare two tensors element by element."""

import math
import warnings
from typing import Any

import numpy as np

from fastad.core.apply import broadcast_shapes, cast
from fastad.core.promotion import result_type
from fastad.core.read import require
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.primitives import basic as p
from fastad.nn.functional.normalisation import with_floor
from fastad.ops.reductions import in_working_dtype
from fastad.ops.views import broadcast

# Torch's limits on binary cross-entropy: on its logarithms, and on its derivative's denominator.
_LEAST_LOG, _LEAST_VARIANCE = -100, float(np.float32(1e-12))


def chosen_reduction(
    operation: str, size_average: bool | None, reduce: bool | None, reduction: str
) -> str:
    if size_average is not None or reduce is not None:
        averages, reduces = (flag is None or flag for flag in (size_average, reduce))
        reduction = "none" if not reduces else "mean" if averages else "sum"
        warnings.warn(
            f"{operation}: size_average and reduce are deprecated; pass reduction={reduction!r}",
            stacklevel=3,
        )
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{operation}: {reduction!r} is not a valid value for reduction")
    return reduction


def reduced(losses: Tensor, reduction: str, dtype: np.dtype, count: Tensor | None = None) -> Tensor:
    """The mean divides by `count`, if the losses do not all count as one."""
    if reduction == "mean":
        losses = losses.mean() if count is None else losses.sum() / count
    return cast(losses.sum() if reduction == "sum" else losses, dtype)


def _pair(operation: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor, np.dtype]:
    """Both in the dtype to compute in, and the dtype of the result."""
    a, b = to_tensor(operation, input), to_tensor(operation, target)
    broadcast_shapes(operation, a.shape, b.shape)
    x, dtype = in_working_dtype(operation, cast(a, result_type(a, b)))
    return x, b.to(x.dtype), dtype


def _errors(operation: str, input: Tensor, target: Tensor) -> tuple[Tensor, np.dtype]:
    x, y, dtype = _pair(operation, input, target)
    if x.shape != y.shape:
        warnings.warn(
            f"{operation}: the target's shape {y.shape} differs from the input's {x.shape}, so "
            "they are broadcast, which is seldom what is meant",
            stacklevel=3,
        )
    return x - y, dtype


def _same_shape(operation: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor, np.dtype]:
    x, y = to_tensor(operation, input), to_tensor(operation, target)
    if x.shape != y.shape:
        raise ValueError(f"{operation}: the target's shape {y.shape} must be the input's {x.shape}")
    return _pair(operation, input, target)


def _weighted(operation: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    return losses * broadcast(operation, to_tensor(operation, weight), losses.shape)


def _weighted_mean_or_sum(
    operation: str, losses: Tensor, weight: Tensor | None, reduction: str, dtype: np.dtype
) -> Tensor:
    if weight is None:
        return reduced(losses, reduction, dtype)
    weight = to_tensor(operation, weight)
    if (shape := weight.shape) != losses.shape:
        raise ValueError(f"{operation}: expected weights of shape {losses.shape}, not {shape}")
    return reduced(losses * weight, reduction, dtype, weight.sum())


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences of `input` and `target`, reduced to their mean by default."""
    reduction = chosen_reduction("mse_loss", size_average, reduce, reduction)
    errors, dtype = _errors("mse_loss", input, target)
    return _weighted_mean_or_sum("mse_loss", errors**2, weight, reduction, dtype)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences of `input` and `target`, reduced to their mean by default."""
    reduction = chosen_reduction("l1_loss", size_average, reduce, reduction)
    errors, dtype = _errors("l1_loss", input, target)
    return _weighted_mean_or_sum("l1_loss", errors.abs(), weight, reduction, dtype)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`e**2 / (2 * beta)` for an absolute error `e` below `beta`, else `e - beta / 2`, reduced."""
    reduction = chosen_reduction("smooth_l1_loss", size_average, reduce, reduction)
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, but got {beta}")
    errors, dtype = _errors("smooth_l1_loss", input, target)
    sizes = errors.abs()
    losses = p.where(sizes < beta, 0.5 * errors**2 / beta, sizes - 0.5 * beta)
    return reduced(losses, reduction, dtype)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """`e**2 / 2` for an error of size `e < delta`, else `delta * (e - delta / 2)`, reduced."""
    reduction = chosen_reduction("huber_loss", None, None, reduction)
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, but got {delta}")
    errors, dtype = _errors("huber_loss", input, target)
    sizes = errors.abs()
    losses = p.where(sizes < delta, 0.5 * errors**2, delta * (sizes - 0.5 * delta))
    return reduced(_weighted("huber_loss", losses, weight), reduction, dtype)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-y * log(x) - (1 - y) * log(1 - x)` for probabilities `x` and targets `y`, reduced.

    Each logarithm is at least -100. The second derivative lacks torch's 1e-12 in its denominators.
    """
    name = "binary_cross_entropy"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    x, y, dtype = _same_shape(name, input, target)
    require(
        (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1),
        lambda: RuntimeError(f"{name}: all elements of input and target must be between 0 and 1"),
    )
    # A prediction of 0 or 1 gets a steep but finite slope, from a term whose value is zero.
    fixed = x.detach()
    is_certain = fixed * (1 - fixed) < _LEAST_VARIANCE
    steep = p.where(is_certain, (x - fixed) * ((fixed - y) / _LEAST_VARIANCE), 0)
    x = p.where(is_certain, fixed, x)
    losses = (y - 1) * (-x).log1p().clamp(min=_LEAST_LOG) - y * x.log().clamp(min=_LEAST_LOG)
    return reduced(_weighted(name, losses + steep, weight), reduction, dtype)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, without overflow.

    `pos_weight` multiplies the term of the positive class. A target that agrees with an infinite
    score costs 0, where torch gives NaN.
    """
    name = "binary_cross_entropy_with_logits"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    x, y, dtype = _same_shape(name, input, target)
    # This is (1 - y) softplus(x) + y softplus(-x), from one softplus and with no cancellation.
    is_positive, no, yes = x > 0, 1 - y, _weighted(name, y, pos_weight)
    tail = p.softplus(p.where(is_positive, -x, x))
    tail = tail if pos_weight is None else tail * (no + yes)
    losses = tail + p.zero_wins(p.where(is_positive, no, -yes), x)
    return reduced(_weighted(name, losses, weight), reduction, dtype)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)` for the log-probabilities `input`, reduced.

    The reduction "batchmean" gives the mean divergence of a batch's rows. A target of zero costs 0
    even against `-inf`, where torch gives NaN.
    """
    per_sample = reduction == "batchmean" and size_average is None and reduce is None
    reduction = "sum" if reduction == "batchmean" else reduction
    reduction = chosen_reduction("kl_div", size_average, reduce, reduction)
    x, y, dtype = _pair("kl_div", input, target)
    if log_target:
        losses = p.zero_wins(y.exp(), y - x)
    else:
        losses = p.zero_wins(y, p.where(y == 0, 0, y.log()) - x)
    if per_sample and x.ndim:
        return cast(losses.sum() / len(x), dtype)
    return reduced(losses, reduction, dtype)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`, reduced, where `input` is the rate or by default its logarithm.

    `full` adds Stirling's estimate of `log(target!)`.
    """
    reduction = chosen_reduction("poisson_nll_loss", size_average, reduce, reduction)
    x, y, dtype = _pair("poisson_nll_loss", input, target)
    if full:  # at a large count, the terms nearly cancel
        x, y = x.double(), y.double()
    losses = x.exp() - y * x if log_input else x - y * (x + eps).log()
    if full:
        stirling = y * y.log() - y + 0.5 * (2 * math.pi * y).log()
        losses = losses + p.where(y <= 1, 0, stirling)
    return reduced(losses, reduction, dtype)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Any,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (input - target)**2 / var) / 2`, reduced, where `var` is at least `eps`.

    `full` adds the constant `log(2 * pi) / 2`.
    """
    name = "gaussian_nll_loss"
    reduction = chosen_reduction(name, None, None, reduction)
    x, y, dtype = _pair(name, input, target)
    var = x.new_full((), var) if isinstance(var, int | float) else to_tensor(name, var)
    var = var.unsqueeze(-1) if var.ndim and var.shape == x.shape[:-1] else var
    fits = var.ndim == x.ndim and all(n in (1, m) for n, m in zip(var.shape, x.shape, strict=True))
    if var.ndim and not fits:
        raise ValueError(f"{name}: var of shape {var.shape} does not suit an input of {x.shape}")
    require(~(var < 0), lambda: ValueError(f"{name}: var has negative entries"))
    var = with_floor(var.to(x.dtype), eps)
    losses = 0.5 * (var.log() + (x - y) ** 2 / var)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction, dtype)
