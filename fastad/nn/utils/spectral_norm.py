"""Spectral normalisation: a weight divided by its largest singular value."""

from collections.abc import Callable
from inspect import unwrap  # gives the module behind a compiled one
from typing import Any, TypeVar

from fastad.autograd.modes import no_grad
from fastad.core.complexes import require_real
from fastad.core.tensor import Tensor
from fastad.nn import functional as F
from fastad.nn.utils.computed import compute_instead, function_of, parameter_of, store_again
from fastad.ops.arguments import to_axis

_Module = TypeVar("_Module", bound=Callable[..., Any])


class SpectralNorm:
    """Computes a module's weight from `<name>_orig`, and the singular vectors `_u` and `_v`."""

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps
        self.has_run = False

    def _tensors(self, module: Any) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v")]

    def as_matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, vector: Tensor) -> Tensor:
        return F.normalize(vector, dim=0, eps=self.eps)

    def before_forward(self, module: Any, args: Any) -> None:
        """In training, improve the singular vectors by power iteration."""
        if not self.has_run:
            self.has_run = True
        if module.training:
            weight, left, right = self._tensors(module)
            with no_grad():
                matrix = self.as_matrix(weight)
                for _ in range(self.n_power_iterations):
                    right.copy_(self.unit(left @ matrix))
                    left.copy_(self.unit(matrix @ right))

    def normalised(self, module: Any) -> Tensor:
        weight, left, right = self._tensors(module)
        # A second forward pass overwrites the vectors, maybe before this one's backward pass.
        return weight / (left.clone() @ (self.as_matrix(weight) @ right.clone()))

    def __call__(self, module: Any) -> Tensor:
        """Until the first forward pass it is the raw weight, which programs initialise in place."""
        return self.normalised(module) if self.has_run else self._tensors(module)[0].detach()


def spectral_norm(
    module: _Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:  # fmt: skip
    """The module, whose parameter `name` becomes `name_orig` over its largest singular value.

    That is of the matrix whose rows lie along `dim`. Each call in training improves the estimate.
    """
    weight, owner = parameter_of("spectral_norm", module, name), unwrap(module)
    require_real("spectral_norm", weight)
    if n_power_iterations <= 0:
        raise ValueError(
            f"spectral_norm: n_power_iterations must be positive, not {n_power_iterations}"
        )
    if dim is None:
        dim = 1 if getattr(owner, "transposed", False) else 0  # the axis of the outputs
    norm = SpectralNorm(name, n_power_iterations, to_axis("spectral_norm", dim, weight.ndim), eps)
    owner.register_parameter(f"{name}_orig", weight)
    for suffix, length in zip(("_u", "_v"), norm.as_matrix(weight).shape, strict=True):
        owner.register_buffer(name + suffix, norm.unit(weight.new_empty(length).normal_()))
    compute_instead(owner, name, norm)
    owner.register_forward_pre_hook(norm.before_forward)
    return module


def remove_spectral_norm(module: _Module, name: str = "weight") -> _Module:
    """The module, with the present value of its weight as a plain parameter again."""
    norm = function_of("remove_spectral_norm", owner := unwrap(module), name, SpectralNorm)
    store_again(owner, name, norm.normalised(owner), "_orig", "_u", "_v")
    hooks = owner._forward_hooks
    owner._forward_hooks = tuple(hook for hook in hooks if hook[0] != norm.before_forward)
    return module
