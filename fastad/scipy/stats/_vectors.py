"""The distributions of vectors, with SciPy's conventions for their axes."""

import inspect
import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.stats

from fastad import linalg
from fastad.core.read import require
from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.table import Unsupported, inexact, tensors_in
from fastad.ops.environment import finfo
from fastad.ops.joining import cat
from fastad.scipy._overriding import Function
from fastad.scipy.stats._extending import as_tensor, doubles, extended


class Frozen:
    """A distribution of vectors with given parameters. What takes no tensor is left to SciPy's."""

    def __init__(self, name: str, parameters: dict[str, Any], seed: Any) -> None:
        self._name, self._parameters, self._seed = name, parameters, seed
        if not tensors_in(parameters):
            _ = self._scipys  # which checks them

    @cached_property
    def _scipys(self) -> Any:
        return getattr(scipy.stats, self._name)(**self._parameters, seed=self._seed)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "random_state" and not name.startswith("_"):
            raise AttributeError(f"{self._name}: `{name}` cannot be set; freeze it again")
        object.__setattr__(self if name.startswith("_") else self._scipys, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _FORMULAS[self._name]:
            return getattr(self._scipys, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            if not tensors_in((args, kwargs, self._parameters)):
                return getattr(self._scipys, name)(*args, **kwargs)
            formula = getattr(globals()[self._name], name)
            known = inspect.signature(formula).parameters.keys() & self._parameters.keys()
            return formula(*args, **kwargs, **{key: self._parameters[key] for key in known})

        return method


def _epsilon(value: Any) -> float:
    return finfo(inexact(as_tensor(value)).dtype).eps


def _multinomial(x: Any, n: Any, p: Any) -> Tensor:
    slack, (counts, total, chances) = 10 * _epsilon(p), doubles(x, n, p)
    if not counts.ndim or counts.shape[-1:] != chances.shape[-1:]:
        raise ValueError(
            f"multinomial: x of shape {counts.shape} and p of shape {chances.shape} must each "
            "have a last axis, of one length"
        )
    # The last chance is what the others leave. If it was given as that, it keeps its digits.
    counts, others, last = counts.detach(), chances[..., :-1], chances[..., -1:]
    left = 1 - others.sum(-1, keepdim=True)
    kept = last.detach() + (left - left.detach())
    chances = cat([others, kept.where((left - last).abs() <= slack, left)], -1)
    is_inside = ((counts >= 0) & (counts == counts.floor())).all(-1)
    is_inside = is_inside & (counts.sum(-1) == total.trunc())
    is_valid = ((chances >= 0) & (chances <= 1)).all(-1) & (total > -1)
    logs = densities.multinomial(counts, chances)
    return logs.where(is_inside, -math.inf).where(is_valid, math.nan)


def _dirichlet(x: Any, alpha: Any) -> Tensor:
    slack, (shares, shapes) = max(1e-9, 16 * _epsilon(x)), doubles(x, alpha)
    if shapes.ndim != 1 or not shares.ndim or len(shapes) - len(shares) not in (0, 1):
        raise ValueError(
            f"dirichlet: alpha must be a vector, and x as long or one shorter, but their shapes "
            f"are {shapes.shape} and {shares.shape}"
        )
    if len(shares) < len(shapes):
        shares = cat([shares, 1 - shares.sum(0, keepdim=True)])
    shares = shares.movedim(0, -1)
    total = shares.sum(-1)
    is_outside = (shares < 0).any(-1) | ((total - 1).abs() > slack)
    logs = p.where(is_outside, -math.inf, densities.dirichlet(shares, shapes))
    return p.where((shapes > 0).all(), logs, math.nan).squeeze()


def _normal_parameters(mean: Any, cov: Any, *others: Tensor) -> tuple[Tensor, Tensor]:
    """The mean as a vector, and the covariance as a matrix or as its diagonal."""
    cov = cov.covariance if isinstance(cov, scipy.stats.Covariance) else 1.0 if cov is None else cov
    (cov,) = doubles(cov)
    (mean,) = doubles([0] * (len(cov) if cov.ndim > 1 else 1) if mean is None else mean)
    if any(each.is_cuda for each in (mean, cov, *others)):  # a scalar is about to get an axis
        mean, cov = (each if each.ndim else each.cuda() for each in (mean, cov))
    size = mean.numel()
    if size == cov.numel() == 1:
        return mean.reshape(1), cov.reshape(1)
    if mean.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
        raise ValueError(
            f"multivariate_normal: a mean of shape {mean.shape} and a covariance of shape "
            f"{cov.shape} do not belong together"
        )
    return mean, cov if cov.ndim else cov.expand(size)


def _centred_normal(offsets: Tensor, cov: Tensor) -> Tensor:
    if cov.ndim == 1:
        logs = (densities.normal(offsets * cov.rsqrt()) - cov.log() / 2).sum(-1)
        return p.where((cov > 0).all(), logs, math.nan)
    # A matrix that fails is replaced, so that no NaN reaches a gradient through the factor.
    is_valid = p.eq(linalg.cholesky_ex(cov.detach())[1], 0)
    factor = linalg.cholesky_ex(p.where(is_valid, cov, cov.new_ones(len(cov)).diag()))[0]
    return p.where(is_valid, densities.multivariate_normal(offsets, factor), math.nan)


def _require_full_rank(cov: Tensor) -> None:
    """By SciPy's own cut-off, below which it would change to the density within a subspace."""
    spectrum = cov.detach() if cov.ndim == 1 else linalg.eigvalsh(cov.detach())
    is_full = spectrum.min() > 1e6 * np.finfo(float).eps * spectrum.max()
    require(is_full, lambda: Unsupported("is not supported with a singular covariance"))


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Tensor:
    (points,) = doubles(x)
    mean, cov = _normal_parameters(mean, cov, points)
    if allow_singular:
        _require_full_rank(cov)
    points = points[..., None] if points.ndim < 2 and len(mean) == 1 else points
    if points.shape[-1:] not in ((), (1,), mean.shape):
        raise ValueError(
            f"multivariate_normal: x of shape {points.shape} must have a last axis of {len(mean)}"
        )
    return _centred_normal(points - mean, cov).squeeze()


def _normal_entropy(mean: Any = None, cov: Any = 1) -> Tensor:
    mean, cov = _normal_parameters(mean, cov)
    return len(mean) / 2 - _centred_normal(mean.new_zeros(mean.shape), cov)


def _and_exponential(name: str, log_density: Function) -> dict[str, Function]:
    def density(*args: Any, **kwargs: Any) -> Tensor:
        logs = log_density(*args, **kwargs)
        return p.where(p.eq(logs, -math.inf), 0, p.exp(logs))

    return {name: density, f"log{name}": log_density}


_FORMULAS = {
    "dirichlet": _and_exponential("pdf", _dirichlet),
    "multinomial": _and_exponential("pmf", _multinomial),
    "multivariate_normal": _and_exponential("pdf", _normal) | {"entropy": _normal_entropy},
}


def _distribution(name: str) -> Any:
    signature = inspect.signature(getattr(scipy.stats, name))

    def freeze(self: Any, *args: Any, **kwargs: Any) -> Frozen:
        """The distribution with these parameters."""
        given = signature.bind(*args, **kwargs).arguments
        seed, options = given.pop("seed", None), given.pop("kwds", given.pop("kwargs", {}))
        return Frozen(name, given | options, seed)

    return extended(name, _FORMULAS[name], __call__=freeze)


dirichlet, multinomial, multivariate_normal = map(_distribution, _FORMULAS)
