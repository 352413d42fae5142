"""Losses over scores for classes, which lie along the second axis, or the only one."""

from fastad.common.dtypes import promote_types
from fastad.core.access import dtype_of
from fastad.core.promotion import result_type
from fastad.core.read import peek, require
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.primitives import basic as p
from fastad.nn.functional.arguments import to_parameter
from fastad.nn.functional.encoding import is_class
from fastad.nn.functional.losses import chosen_reduction, reduced
from fastad.ops.arguments import to_int
from fastad.ops.lookup import take_along, take_on
from fastad.ops.reductions import in_working_dtype

# Up to here, comparing a label with every class is less work than a lookup, which nothing fuses.
_FEW_CLASSES = 128


class _Scores:
    """Log-probabilities, and the weights of their classes."""

    def __init__(self, operation: str, input: Tensor, weight: Tensor | None, raw: bool) -> None:
        x, self.dtype = in_working_dtype(operation, input)
        if x.ndim == 0:
            raise ValueError(f"{operation}: expected an input with a dimension for the classes")
        self.operation, self.axis = operation, min(x.ndim - 1, 1)
        self.classes = x.shape[self.axis]
        self.logs = x.log_softmax(self.axis) if raw else x
        if weight is not None:
            weight = to_parameter(operation, "a weight", weight, (self.classes,), self.dtype)
        self.weight = weight if weight is None else weight.to(x.dtype)

    def weighted(self, values: Tensor) -> Tensor:
        if self.weight is None:
            return values
        return values * self.weight.reshape(self.classes, *[1] * (values.ndim - 1 - self.axis))

    def against_probabilities(self, target: Tensor, smoothing: float, reduction: str) -> Tensor:
        shares = target.to(result_type(target, self.logs))
        if smoothing > 0:
            shares = shares * (1 - smoothing) + smoothing / self.classes
        # A class that is impossible in the target costs nothing, even with a score of -inf.
        losses = -p.zero_wins(self.weighted(shares), self.logs).sum(self.axis)
        return reduced(losses, reduction, promote_types(self.dtype, dtype_of(target)))

    def against_labels(
        self, target: Tensor, ignored: int, smoothing: float, reduction: str
    ) -> Tensor:
        labels, counts = self.checked_labels(target, to_int(self.operation, ignored))
        if self.classes <= _FEW_CLASSES:
            is_label = is_class(labels, self.classes, self.axis)
            scores = p.where(is_label, self.logs, 0).sum(self.axis)
        else:
            scores = take_along(self.logs, self.axis, labels.unsqueeze(self.axis)).squeeze(
                self.axis
            )
        weights = counts.to(scores.dtype)
        if self.weight is not None:
            weights = p.where(counts, take_on(self.weight, 0, labels), 0)
            scores = scores * weights
        if smoothing > 0:
            everywhere = self.weighted(self.logs).sum(self.axis)
            scores = (1 - smoothing) * scores + smoothing / self.classes * everywhere
        return reduced(p.where(counts, -scores, 0), reduction, self.dtype, weights.sum())

    def checked_labels(self, target: Tensor, ignored: int) -> tuple[Tensor, Tensor]:
        """The labels, with class 0 for those that are ignored, and whether each one counts."""
        operation, shape = self.operation, self.logs.shape
        if target.dtype not in ("int64", "uint8"):
            raise RuntimeError(f"{operation}: expected int64 class indices, not {target.dtype}")
        if len(shape) == 1 and target.shape == (1,):
            target = target.reshape(())
        if target.shape != (expected := shape[: self.axis] + shape[self.axis + 1 :]):
            error = RuntimeError if self.axis and target.shape[:1] == shape[:1] else ValueError
            raise error(
                f"{operation}: an input of shape {shape} needs class indices of shape {expected}, "
                f"but got {target.shape}"
            )
        labels = target.long()
        counts = labels != ignored
        is_valid = ((labels >= 0) & (labels < self.classes)) | ~counts

        def describe() -> Exception:
            culprit = peek(labels)[~peek(is_valid)][0]
            return IndexError(
                f"{operation}: target {culprit} is out of bounds for {self.classes} classes"
            )

        require(is_valid, describe)
        return p.where(counts, labels, 0), counts


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input` gives to each class index in `target`, reduced.

    The mean divides by the total `weight` of the targets other than `ignore_index`.
    """
    reduction = chosen_reduction("nll_loss", size_average, reduce, reduction)
    scores = _Scores("nll_loss", input, weight, raw=False)
    return scores.against_labels(to_tensor("nll_loss", target), ignore_index, 0, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of `target` with the softmax of the scores `input`, reduced.

    The target holds class indices, or probabilities in the input's shape. A probability of zero
    against a score of `-inf` costs 0, where torch gives NaN.
    """
    reduction = chosen_reduction("cross_entropy", size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(
            f"cross_entropy: label_smoothing must be between 0 and 1, but got {label_smoothing}"
        )
    scores = _Scores("cross_entropy", input, weight, raw=True)
    target = to_tensor("cross_entropy", target)
    if target.shape != scores.logs.shape:
        return scores.against_labels(target, ignore_index, label_smoothing, reduction)
    if not target.dtype.is_floating_point or ignore_index >= 0:
        raise RuntimeError(
            "cross_entropy: a target of the input's shape holds probabilities, which must be "
            f"floating point and have no ignore_index, but got {target.dtype} and {ignore_index}"
        )
    return scores.against_probabilities(target, label_smoothing, reduction)
