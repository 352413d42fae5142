"""A module for each loss in `nn.functional`."""

from typing import Any

from fastad.core.tensor import Tensor
from fastad.nn.functional.losses import chosen_reduction
from fastad.nn.modules.declared import Declared, with_options


class _Loss(Declared, shows=""):
    """The base of losses. `size_average` and `reduce` are torch's old way to set `reduction`."""

    def __init__(
        self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self._keep({"size_average": size_average, "reduce": reduce, "reduction": reduction})

    def _keep(self, options: dict[str, Any]) -> None:
        old = options.pop("size_average", None), options.pop("reduce", None)
        if old != (None, None):
            options["reduction"] = chosen_reduction(type(self).__name__, *old, "mean")
        for name in ("weight", "pos_weight"):
            if name in options:
                self.register_buffer(name, options.pop(name))
        super()._keep(options)

    def _option_names(self) -> list[str]:
        names = super()._option_names() or ["reduction"]
        return [name for name in names if name not in ("size_average", "reduce")]

    def forward(self, input: Tensor, target: Tensor) -> Tensor:  # type: ignore[override]
        """The loss of `input` against `target`: its mean, sum or terms, as `reduction` says."""
        return self._call(input, target)


@with_options
class _WeightedLoss(_Loss):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class L1Loss(_Loss, calls="l1_loss"):
    """The loss that is the absolute difference of input and target."""


class MSELoss(_Loss, calls="mse_loss"):
    """The loss that is the squared difference of input and target."""


@with_options
class SmoothL1Loss(_Loss, calls="smooth_l1_loss"):
    """The loss `e**2 / (2 * beta)` for an absolute error `e` below `beta`, else `e - beta / 2`."""

    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    beta: float = 1.0


@with_options
class HuberLoss(_Loss, calls="huber_loss"):
    """The loss `e**2 / 2` for an absolute error `e` below `delta`, which goes on linearly above."""

    reduction: str = "mean"
    delta: float = 1.0


@with_options
class KLDivLoss(_Loss, calls="kl_div"):
    """The loss `target * (log(target) - input)`, for an input of log-probabilities.

    A target of zero costs 0 even against `-inf`, where torch gives NaN.
    """

    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    log_target: bool = False


class BCELoss(_WeightedLoss, calls="binary_cross_entropy"):
    """The binary cross-entropy of predicted probabilities with targets between 0 and 1."""


@with_options
class BCEWithLogitsLoss(_WeightedLoss, calls="binary_cross_entropy_with_logits"):
    """`BCELoss` of the sigmoid of scores, without overflow.

    A target that agrees with an infinite score costs 0, where torch gives NaN.
    """

    pos_weight: Tensor | None = None


@with_options
class _ClassLoss(_Loss):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"


class NLLLoss(_ClassLoss, calls="nll_loss"):
    """The loss that is minus the log-probability which the input gives to each target class."""


@with_options
class CrossEntropyLoss(_ClassLoss, calls="cross_entropy"):
    """The cross-entropy of class indices or probabilities with the softmax of raw scores.

    A probability of zero against a score of `-inf` costs 0, where torch gives NaN.
    """

    label_smoothing: float = 0.0


@with_options
class PoissonNLLLoss(_Loss, calls="poisson_nll_loss"):
    """The loss `rate - target * log(rate)`, for an input that is by default `log(rate)`."""

    log_input: bool = True
    full: bool = False
    size_average: bool | None = None
    eps: float = 1e-8
    reduce: bool | None = None
    reduction: str = "mean"


@with_options
class GaussianNLLLoss(_Loss, calls="gaussian_nll_loss"):
    """The negative log-likelihood of targets under normals of predicted mean and variance."""

    full: bool = False
    eps: float = 1e-6
    reduction: str = "mean"

    def forward(self, input: Tensor, target: Tensor, var: Any) -> Tensor:  # type: ignore[override]
        """`(log(var) + (input - target)**2 / var) / 2`, reduced as `reduction` says."""
        return self._call(input, target, var)
