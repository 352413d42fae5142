"""A module for each loss in `nn.functional`."""

from typing import Any

from fastad.core.tensor import Tensor
from fastad.nn.functional.losses import chosen_reduction
from fastad.nn.modules.declared import Declared

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "GaussianNLLLoss", "HuberLoss",
    "KLDivLoss", "L1Loss", "MSELoss", "NLLLoss", "PoissonNLLLoss", "SmoothL1Loss",
]  # fmt: skip


class _Loss(Declared, shows=""):
    """`size_average` and `reduce` are torch's old way to choose the reduction, and overrule it."""

    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"

    def _keep(self, options: dict[str, Any]) -> None:
        old = options.pop("size_average", None), options.pop("reduce", None)
        if old != (None, None):
            options["reduction"] = chosen_reduction(type(self).__name__, *old, "mean")
        for name in ("weight", "pos_weight"):
            if name in options:
                self.register_buffer(name, options.pop(name))
        super()._keep(options)

    def _option_names(self) -> list[str]:
        return [name for name in super()._option_names() if name not in ("size_average", "reduce")]

    def forward(self, input: Tensor, target: Tensor) -> Tensor:  # type: ignore[override]
        return self._call(input, target)


class _WeightedLoss(_Loss):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class L1Loss(_Loss, calls="l1_loss"): ...


class MSELoss(_Loss, calls="mse_loss"): ...


class SmoothL1Loss(_Loss, calls="smooth_l1_loss"):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    beta: float = 1.0


class HuberLoss(_Loss, calls="huber_loss"):
    reduction: str = "mean"
    delta: float = 1.0


class KLDivLoss(_Loss, calls="kl_div"):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    log_target: bool = False


class BCELoss(_WeightedLoss, calls="binary_cross_entropy"): ...


class BCEWithLogitsLoss(_WeightedLoss, calls="binary_cross_entropy_with_logits"):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None


class NLLLoss(_WeightedLoss, calls="nll_loss"):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"


class CrossEntropyLoss(_WeightedLoss, calls="cross_entropy"):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"
    label_smoothing: float = 0.0


class PoissonNLLLoss(_Loss, calls="poisson_nll_loss"):
    log_input: bool = True
    full: bool = False
    size_average: bool | None = None
    eps: float = 1e-8
    reduce: bool | None = None
    reduction: str = "mean"


class GaussianNLLLoss(_Loss, calls="gaussian_nll_loss"):
    full: bool = False
    eps: float = 1e-6
    reduction: str = "mean"

    def forward(self, input: Tensor, target: Tensor, var: Any) -> Tensor:  # type: ignore[override]
        return self._call(input, target, var)
