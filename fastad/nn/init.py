"""Initial values for parameters, as in `torch.nn.init`. Each function fills a tensor in place."""

import math
from typing import Any

from fastad import linalg, special
from fastad.autograd.modes import no_grad
from fastad.core.tensor import Tensor
from fastad.ops.creation import eye

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_",
    "normal_", "ones_", "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_",
    "xavier_uniform_", "zeros_",
]  # fmt: skip

_CONVOLUTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
_GAINS = {
    **dict.fromkeys(("linear", "sigmoid", *_CONVOLUTIONS), 1),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for the activation after it."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: the negative slope {param!r} is not a number")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unsupported nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Private in torch too, but much code calls it by this name."""
    if tensor.ndim < 2:
        raise ValueError(f"fan in and fan out need at least 2 dimensions, not {tensor.ndim}")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    """One of those two, also by torch's private name."""
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"the mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return fans[mode.lower()]


@no_grad
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill the tensor with `val`, and return it."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill the tensor with zeros, and return it."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill the tensor with ones, and return it."""
    return constant_(tensor, 1)


@no_grad
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal and zeros elsewhere, and return it."""
    _check_matrix("eye_", tensor)
    return tensor.copy_(eye(*tensor.shape, device=tensor.device))


@no_grad
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes channels on unchanged, and return it."""
    if tensor.ndim not in (3, 4, 5):
        raise ValueError(f"dirac_: expected 3, 4 or 5 dimensions, not {tensor.ndim}")
    outputs, inputs, *window = tensor.shape
    if outputs % groups:
        raise ValueError(f"dirac_: {outputs} output channels do not divide into {groups} groups")
    centre = tensor.zero_()[(..., *(size // 2 for size in window))]
    for group in centre.chunk(groups):
        group.copy_(eye(outputs // groups, inputs, device=tensor.device))
    return tensor


@no_grad
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Fill the tensor with uniform draws between `a` and `b`, and return it."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Fill the tensor with normal draws of this `mean` and `std`, and return it."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """Fill the tensor with normal draws that lie between `a` and `b`, and return it."""
    if a > b or std <= 0:
        raise ValueError(f"trunc_normal_: expected a <= b and std > 0, not {a=}, {b=}, {std=}")
    scale = -std if a > mean else std  # only the lower tail keeps its digits
    low, high = sorted(math.erfc((mean - end) / (scale * math.sqrt(2))) / 2 for end in (a, b))
    draws = tensor.new_empty(tensor.shape, dtype="float64").uniform_(low, high, generator=generator)
    return tensor.copy_((mean + scale * special.ndtri(draws)).clamp(a, b))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Fill and return a weight, uniformly with the std `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Fill and return a weight, normally with the std `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Fill and return a weight, uniformly with the std `gain / sqrt(fan)`.

    The gain is `calculate_gain(nonlinearity, a)`, and `mode` chooses "fan_in" or "fan_out".
    """
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Fill and return a weight, normally with the std `gain / sqrt(fan)`.

    The gain is `calculate_gain(nonlinearity, a)`, and `mode` chooses "fan_in" or "fan_out".
    """
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode)
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))


@no_grad
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Fill the tensor with random orthonormal rows times `gain`, and return it.

    Axes after the first count as one. If the columns are fewer, they are orthonormal instead.
    """
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: expected at least 2 dimensions, not {tensor.ndim}")
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = tensor.new_empty(max(rows, columns), min(rows, columns), dtype="float64")
    q, r = linalg.qr(tall.normal_(generator=generator))
    q = q * r.diagonal().sign()  # without which some rotations would be likelier than others
    return tensor.copy_(gain * (q.T if rows < columns else q).reshape(tensor.shape))


@no_grad
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Fill a matrix with normal draws, zero the share `sparsity` of each column, and return it."""
    _check_matrix("sparse_", tensor)
    ranks = tensor.new_empty(tensor.shape, dtype="float64").uniform_(generator=generator).argsort(0)
    is_zero = ranks < math.ceil(sparsity * len(tensor))
    return tensor.normal_(0, std, generator=generator).masked_fill_(is_zero, 0)


def _check_matrix(operation: str, tensor: Tensor) -> None:
    if tensor.ndim != 2:
        raise ValueError(f"{operation}: expected 2 dimensions, not {tensor.ndim}")
