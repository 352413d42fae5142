"""Layers that rescale by statistics or norms, and the distances built on norms."""

import math
from typing import NamedTuple

import numpy as np

from fastad.autograd.modes import no_grad
from fastad.core.access import dtype_of
from fastad.core.apply import broadcast_shapes, cast, in_order, narrowed
from fastad.core.promotion import result_type
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives import basic as prim
from fastad.graph.tasks import Shape
from fastad.nn.functional.arguments import Sizes, to_parameter
from fastad.ops.arguments import Dims, to_int, to_shape
from fastad.ops.distances import cdist
from fastad.ops.reductions import in_working_dtype


class _Moments(NamedTuple):
    deviations: Tensor
    mean: Tensor
    variance: Tensor


def _moments(x: Tensor, axes: tuple[int, ...]) -> _Moments:
    # Measured from one of themselves, values with a large offset keep all their digits.
    first = x.detach()[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    shifted = x - first
    centre = shifted.mean(axes, True)
    deviations = shifted - centre
    return _Moments(deviations, first + centre, (deviations**2).mean(axes, True))


class _Layer:
    """The input of a normalisation, and what its parameters must look like."""

    def __init__(self, operation: str, input: Tensor, weight: Tensor | None) -> None:
        self.operation = operation
        x, self.dtype = in_working_dtype(operation, narrowed(to_tensor(operation, input), weight))
        self.x = in_order(x)

    def parameter(self, name: str, value: Tensor, shape: Shape) -> Tensor:
        tensor = to_parameter(self.operation, name, value, shape, self.dtype, self.x.dtype)
        return tensor.to(self.x.dtype)

    def per_channel(self, name: str, value: Tensor) -> Tensor:
        channels, ones = self.x.shape[1], [1] * (self.x.ndim - 2)
        return self.parameter(name, value, (channels,)).reshape(1, channels, *ones)

    def affine_per_channel(self, y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """`y * weight + bias`, in the input's dtype."""
        y = y if weight is None else y * self.per_channel("a weight", weight)
        return cast(y if bias is None else y + self.per_channel("a bias", bias), self.dtype)

    def check_channels(self) -> None:
        if self.x.ndim < 2:
            raise RuntimeError(
                f"{self.operation}: expected at least 2 dimensions, but got shape {self.x.shape}"
            )

    def last_axes(self, normalized_shape: Sizes) -> tuple[Shape, tuple[int, ...]]:
        shape, own = to_shape(self.operation, (normalized_shape,)), self.x.shape
        if not shape or own[-len(shape) :] != shape:
            raise RuntimeError(
                f"{self.operation}: expected an input whose last dimensions are the "
                f"normalized_shape {shape}, of at least one dimension, but got {own}"
            )
        return shape, tuple(range(len(own) - len(shape), len(own)))


def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """The input standardised over the last axes `normalized_shape`, times `weight`, plus `bias`."""
    layer = _Layer("layer_norm", input, weight)
    shape, axes = layer.last_axes(normalized_shape)
    deviations, _, variance = _moments(layer.x, axes)
    y = deviations * (variance + eps).rsqrt()
    y = y if weight is None else y * layer.parameter("a weight", weight, shape)
    return cast(y if bias is None else y + layer.parameter("a bias", bias, shape), layer.dtype)


def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """The input over its root mean square on the last axes `normalized_shape`, times `weight`."""
    layer = _Layer("rms_norm", input, weight)
    x, (shape, axes) = layer.x, layer.last_axes(normalized_shape)
    eps = float(np.finfo(dtype_of(x)).eps) if eps is None else eps
    y = x * ((x**2).mean(axes, True) + eps).rsqrt()
    y = y if weight is None else y * layer.parameter("a weight", weight, shape)
    return cast(y, layer.dtype)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """The input standardised in each sample's groups of channels, times `weight`, plus `bias`."""
    layer, groups = _Layer("group_norm", input, weight), to_int("group_norm", num_groups)
    layer.check_channels()
    samples, channels, *pixels = layer.x.shape
    if groups < 1 or channels % groups:
        raise RuntimeError(f"group_norm: {channels} channels cannot form {groups} equal groups")
    grouped = layer.x.reshape(samples, groups, channels // groups, *pixels)
    deviations, _, variance = _moments(grouped, tuple(range(2, grouped.ndim)))
    y = (deviations * (variance + eps).rsqrt()).reshape(layer.x.shape)
    return layer.affine_per_channel(y, weight, bias)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """The input standardised in each channel, times `weight`, plus `bias`.

    If `training`, it uses the batch's statistics, and moves the running ones towards them by
    `momentum`, in place. Otherwise it uses the running ones.
    """
    layer = _Layer("batch_norm", input, running_mean if weight is None else weight)
    if layer.x.shape == (0,):
        return cast(layer.x, layer.dtype).clone()
    layer.check_channels()
    x, count = layer.x, math.prod(layer.x.shape[:1] + layer.x.shape[2:])
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be positive, but got {eps}")
    if (running_mean is None) != (running_var is None):
        raise ValueError("batch_norm: expected both running_mean and running_var, or neither")
    if training and count == 1:
        raise ValueError(
            f"batch_norm: expected more than 1 value per channel when training, but got {x.shape}"
        )
    if training:
        deviations, mean, variance = _moments(x, (0, *range(2, x.ndim)))
        if running_mean is not None and running_var is not None and count:
            _track(layer, "running_mean", running_mean, mean, momentum)
            _track(layer, "running_var", running_var, variance * (count / (count - 1)), momentum)
    elif running_mean is not None and running_var is not None:
        deviations = x - layer.per_channel("running_mean", running_mean)
        variance = layer.per_channel("running_var", running_var)
    else:
        raise RuntimeError("batch_norm: running_mean and running_var are needed unless training")
    scale = (variance + eps).rsqrt() if count else x.new_ones(variance.shape)
    y = deviations * (scale if weight is None else scale * layer.per_channel("a weight", weight))
    return layer.affine_per_channel(y, None, bias)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """The input standardised in each channel of each sample, times `weight`, plus `bias`.

    With `use_input_stats`, any running statistics move towards the samples' average, in place.
    Otherwise they are used in place of the samples' own.
    """
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    layer = _Layer("instance_norm", input, running_mean if weight is None else weight)
    x, count = layer.x, math.prod(layer.x.shape[2:])
    if count == 1:
        raise ValueError(f"instance_norm: expected more than 1 spatial element, but got {x.shape}")
    if (running_mean is None) != (running_var is None):
        raise ValueError("instance_norm: expected both running_mean and running_var, or neither")
    deviations, mean, variance = _moments(x, tuple(range(2, x.ndim)))
    if running_mean is not None and running_var is not None and x.numel():
        _track(layer, "running_mean", running_mean, mean.mean(0), momentum)
        _track(layer, "running_var", running_var, variance.mean(0) * count / (count - 1), momentum)
    y = deviations * (variance + eps).rsqrt()
    return layer.affine_per_channel(y, weight, bias)


@no_grad
def _track(layer: _Layer, name: str, running: Tensor, latest: Tensor, momentum: float) -> None:
    blend = (1 - momentum) * layer.per_channel(name, running) + momentum * latest
    to_tensor(layer.operation, running).copy_(blend.flatten())


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """The input over its `p`-norm along `dim`, or over `eps` where that is larger."""
    x, dtype = in_working_dtype("normalize", input, or_complex=True)
    return cast(x / x.norm(p, dim, keepdim=True).clamp(min=eps), dtype)


def with_floor(x: Tensor, floor: float) -> Tensor:
    """Unlike `clamp`, this leaves the derivative as it is."""
    return prim.where(x < floor, x - x.detach() + floor, x)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`. Each norm is at least `eps`."""
    a, b = to_tensor("cosine_similarity", x1), to_tensor("cosine_similarity", x2)
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps must not be negative, but got {eps}")
    shape, common = broadcast_shapes("cosine_similarity", a.shape, b.shape), result_type(a, b)
    directions = []
    for each in a, b:
        x, _ = in_working_dtype("cosine_similarity", cast(each, common).expand(shape))
        directions.append(x / with_floor(x.norm(2, dim, keepdim=True), eps))
    return cast((directions[0] * directions[1]).sum(dim), common)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    a, b = to_tensor("pairwise_distance", x1), to_tensor("pairwise_distance", x2)
    return (a - b + eps).norm(p, -1, keepdim=keepdim)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance between each row and each later one, in a vector."""
    if (x := to_tensor("pdist", input)).ndim != 2 or not p >= 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, but got shape {x.shape} and {p}")
    first, second = np.triu_indices(len(x), 1)
    return prim.take(cdist(x, x, p).flatten(), constant(first * len(x) + second), param=0)
