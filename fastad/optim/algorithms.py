"""The optimisers. Each update is elementwise, so it fuses into one loop for each parameter."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastad.autograd.modes import enable_grad, no_grad
from fastad.common.dtypes import FLOAT64
from fastad.core.complexes import is_complex
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import as_pairs, join
from fastad.ops.conversion import tensor
from fastad.ops.creation import full_like, zeros_like
from fastad.optim.groups import Scalar, for_arithmetic, scalar
from fastad.optim.optimizer import Optimizer, Params

Group = Mapping[str, Any]


class _Elementwise(Optimizer):
    """Updates each parameter from its own gradient and state."""

    def __init__(self, params: Params, defaults: dict[str, Any], *never_negative: str) -> None:
        name = type(self).__name__
        for key in ("lr", "weight_decay", *never_negative):
            _check_range(name, key, defaults[key])
        if "betas" in defaults:
            betas = defaults["betas"] = (defaults["betas"][0], defaults["betas"][1])
            for index, beta in enumerate(betas):
                _check_range(name, f"betas[{index}]", beta, below=1)
        if defaults["foreach"] and defaults.get("fused"):
            raise RuntimeError(f"{name}: fused and foreach cannot both be True")
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if {**self.defaults, **param_group}.get("differentiable"):
            raise NotImplementedError(
                f"{type(self).__name__}: differentiable=True is not supported; write the update "
                "out of place, with autograd.grad(..., create_graph=True)"
            )
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad():
            for group in map(for_arithmetic, self.param_groups):
                for param in group["params"]:
                    if (grad := param.grad) is not None:
                        grad = -grad if group["maximize"] else grad
                        update = self._updated_in_pairs if param.is_complex() else self._updated
                        param.copy_(update(param, grad, group))
        return loss

    def _updated_in_pairs(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        """As in torch, a complex number is stepped as two real ones, but its state is complex."""
        pairs, state = as_pairs(param), self.state[param]
        views = {name: as_pairs(x) if is_complex(x) else x for name, x in state.items()}
        self.state[pairs] = views
        try:
            updated = self._updated(pairs, as_pairs(grad), group)
        finally:
            del self.state[pairs]
        for name, x in views.items():
            if not is_complex(state.get(name)):
                state[name] = join(*x.unbind(-1)) if getattr(x, "shape", ()) == pairs.shape else x
        return join(*updated.unbind(-1))

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        """Advances the parameter's state, and returns its new value."""
        raise NotImplementedError

    def _number(self, param: Tensor, name: str, start: float) -> Tensor:
        state = self.state[param]
        if not isinstance(number := state.get(name, start), Tensor):
            number = state[name] = tensor(number, FLOAT64, "cpu")
        return number

    def _count_step(self, param: Tensor) -> Scalar:
        count = self._number(param, "step", 0)
        return scalar(count.copy_(scalar(count) + 1))

    def _buffer(self, param: Tensor, name: str) -> Tensor:
        if name not in (state := self.state[param]):
            state[name] = zeros_like(param)
        return state[name]

    def _average(self, param: Tensor, name: str, decay: Scalar, *factors: Tensor) -> Tensor:
        """Moves a running average towards the product of `factors`."""
        average, term = self._buffer(param, name), 1 - decay
        for factor in factors:
            term = factor * term
        return average.copy_(average * decay + term)

    def _has_momentum(self, param: Tensor, momentum: Scalar) -> bool:
        """Once there is a buffer, a tape serves any momentum; until then, it guards the zero."""
        has_buffer = self.state.get(param, {}).get("momentum_buffer") is not None
        return (has_buffer and isinstance(momentum, Tensor)) or bool(momentum != 0)


class SGD(_Elementwise):
    """Stochastic gradient descent, with optional momentum."""

    def __init__(
        self, params: Params, lr: Scalar = 1e-3, momentum: float = 0, dampening: float = 0,
        weight_decay: Scalar = 0, nesterov: bool = False, *, maximize: bool = False,
        foreach: bool | None = None, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("SGD: Nesterov momentum requires a momentum and zero dampening")
        super().__init__(params, _options(SGD, locals()), "momentum")

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        grad, momentum = _with_decay(grad, param, group["weight_decay"]), group["momentum"]
        if self._has_momentum(param, momentum):
            if (buffer := self.state[param].get("momentum_buffer")) is None:
                buffer = self.state[param]["momentum_buffer"] = grad.clone()
            else:
                moved = buffer * momentum + grad * (1 - group["dampening"])
                buffer.copy_(_unless_zero(momentum, moved, buffer))
            direction = grad + buffer * momentum if group["nesterov"] else buffer
            grad = _unless_zero(momentum, direction, grad)
        return param - grad * group["lr"]


class Adam(_Elementwise):
    """An optimiser that steps along the gradient's running mean, over its root mean square."""

    def __init__(
        self, params: Params, lr: Scalar = 1e-3, betas: Sequence[Scalar] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 0, amsgrad: bool = False, *,
        foreach: bool | None = None, maximize: bool = False, capturable: bool = False,
        differentiable: bool = False, fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _options(Adam, locals()), "eps")

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        lr, (beta1, beta2), count = group["lr"], group["betas"], self._count_step(param)
        start, grad = _decayed(param, grad, group)
        mean = self._average(param, "exp_avg", beta1, grad)
        square = self._average(param, "exp_avg_sq", beta2, grad, grad)
        if group["amsgrad"]:
            largest = self._buffer(param, "max_exp_avg_sq")
            square = largest.copy_(p.maximum(largest, square))
        # The averages start at zero, and these factors undo that bias.
        size, spread = lr / (1 - beta1**count), 1 / (1 - beta2**count) ** 0.5
        return start - mean * size / (square.sqrt() * spread + group["eps"])


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, rather than through the gradient."""

    def __init__(
        self, params: Params, lr: Scalar = 1e-3, betas: Sequence[Scalar] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 1e-2, amsgrad: bool = False, *,
        maximize: bool = False, foreach: bool | None = None, capturable: bool = False,
        differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__(params, **_options(AdamW, locals()), decoupled_weight_decay=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # the state dict may be an Adam's
            group["decoupled_weight_decay"] = True


class RAdam(_Elementwise):
    """Adam that trusts its running squares only once enough steps have gone into them."""

    def __init__(
        self, params: Params, lr: Scalar = 1e-3, betas: Sequence[Scalar] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 0, decoupled_weight_decay: bool = False, *,
        foreach: bool | None = None, maximize: bool = False, capturable: bool = False,
        differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _options(RAdam, locals()), "eps")

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        (beta1, beta2), count = group["betas"], self._count_step(param)
        start, grad = _decayed(param, grad, group)
        mean = self._average(param, "exp_avg", beta1, grad)
        square = self._average(param, "exp_avg_sq", beta2, grad, grad)
        # The length of the plain average that the running one is worth: in the end, and now.
        final, filled = 2 / (1 - beta2) - 1, 1 - beta2**count
        length = final - 2 * count * beta2**count / filled
        step = mean * (group["lr"] / (1 - beta1**count))
        if not isinstance(length, Tensor) and length <= 5:
            return start - step
        trust = (length - 4) * (length - 2) * final / ((final - 4) * (final - 2) * length)
        adapted = step * (trust * filled) ** 0.5 / (square.sqrt() + group["eps"])
        return start - _unless_zero(length > 5, adapted, step)


class NAdam(_Elementwise):
    """Adam with Nesterov's momentum, which rises slowly towards `betas[0]`."""

    def __init__(
        self, params: Params, lr: Scalar = 2e-3, betas: Sequence[Scalar] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 0, momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False, *, foreach: bool | None = None,
        maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _options(NAdam, locals()), "eps", "momentum_decay")

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        lr, (beta1, beta2), count = group["lr"], group["betas"], self._count_step(param)
        start, grad = _decayed(param, grad, group)
        now, then = (
            beta1 * (1 - 0.5 * 0.96 ** (step * group["momentum_decay"]))
            for step in (count, count + 1)
        )
        stored = self._number(param, "mu_product", 1)
        product = scalar(stored.copy_(scalar(stored) * now))
        mean = self._average(param, "exp_avg", beta1, grad)
        square = self._average(param, "exp_avg_sq", beta2, grad, grad)
        ahead = grad * (lr * (1 - now) / (1 - product)) + mean * (lr * then / (1 - product * then))
        return start - ahead / ((square / (1 - beta2**count)).sqrt() + group["eps"])


class Adamax(_Elementwise):
    """Adam that divides by a slowly falling maximum of the gradient's size."""

    def __init__(
        self, params: Params, lr: Scalar = 2e-3, betas: Sequence[Scalar] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 0, foreach: bool | None = None, *,
        maximize: bool = False, differentiable: bool = False, capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _options(Adamax, locals()), "eps")

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        (beta1, beta2), count = group["betas"], self._count_step(param)
        grad = _with_decay(grad, param, group["weight_decay"])
        mean, peak = self._average(param, "exp_avg", beta1, grad), self._buffer(param, "exp_inf")
        peak.copy_(p.maximum(peak * beta2, grad.abs() + group["eps"]))
        return param - mean * (group["lr"] / (1 - beta1**count)) / peak


class Adadelta(_Elementwise):
    """An optimiser that scales the gradient by the size of past steps over that of past slopes."""

    def __init__(
        self, params: Params, lr: Scalar = 1.0, rho: float = 0.9, eps: float = 1e-6,
        weight_decay: float = 0, foreach: bool | None = None, *, capturable: bool = False,
        maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        if rho > 1:
            raise ValueError(f"Adadelta: invalid rho: {rho} is above 1")
        super().__init__(params, _options(Adadelta, locals()), "rho", "eps")

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        grad, rho, eps = _with_decay(grad, param, group["weight_decay"]), group["rho"], group["eps"]
        self._count_step(param)
        square = self._average(param, "square_avg", rho, grad, grad)
        step = (self._buffer(param, "acc_delta") + eps).sqrt() / (square + eps).sqrt() * grad
        self._average(param, "acc_delta", rho, step, step)
        return param - step * group["lr"]


class RMSprop(_Elementwise):
    """An optimiser that divides the gradient by its running root mean square.

    If `centered`, it divides by the running standard deviation instead.
    """

    def __init__(
        self, params: Params, lr: Scalar = 1e-2, alpha: float = 0.99, eps: float = 1e-8,
        weight_decay: float = 0, momentum: float = 0, centered: bool = False,
        capturable: bool = False, foreach: bool | None = None, maximize: bool = False,
        differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _options(RMSprop, locals()), "alpha", "eps", "momentum")

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        grad, momentum = _with_decay(grad, param, group["weight_decay"]), group["momentum"]
        self._count_step(param)
        square = self._average(param, "square_avg", group["alpha"], grad, grad)
        if group["centered"]:
            mean = self._average(param, "grad_avg", group["alpha"], grad)
            square = square - mean * mean
        direction = grad / (square.sqrt() + group["eps"])
        if self._has_momentum(param, momentum):
            buffer = self._buffer(param, "momentum_buffer")
            buffer.copy_(_unless_zero(momentum, buffer * momentum + direction, buffer))
            direction = _unless_zero(momentum, buffer, direction)
        return param - direction * group["lr"]


class Adagrad(_Elementwise):
    """An optimiser that divides the gradient by the root of the sum of its squares so far.

    Unlike torch's, it makes its state at the first step.
    """

    def __init__(
        self, params: Params, lr: Scalar = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, foreach: bool | None = None, *,
        maximize: bool = False, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        never_negative = "lr_decay", "initial_accumulator_value", "eps"
        super().__init__(params, _options(Adagrad, locals()), *never_negative)

    def _updated(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        grad = _with_decay(grad, param, group["weight_decay"])
        size = group["lr"] / (1 + (self._count_step(param) - 1) * group["lr_decay"])
        if "sum" not in (state := self.state[param]):
            state["sum"] = full_like(param, self.defaults["initial_accumulator_value"])
        squares = state["sum"].add_(grad * grad)
        return param - grad * size / (squares.sqrt() + group["eps"])


def _options(kind: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a constructor that follow `params`."""
    return {name: arguments[name] for name in list(inspect.signature(kind).parameters)[1:]}


def _check_range(name: str, key: str, value: Scalar, below: float | None = None) -> None:
    if isinstance(value, Tensor) and value.numel() != 1:
        raise ValueError(f"{name}: a Tensor {key} must have one element, not {value.numel()}")
    if not (value >= 0 and (below is None or value < below)):
        limits = "at least 0" if below is None else f"in [0, {below})"
        raise ValueError(f"{name}: invalid {key}: {value} is not {limits}")


def _unless_zero(number: Scalar, value: Tensor, otherwise: Tensor) -> Tensor:
    """A choice that a tape makes anew in each replay."""
    if isinstance(number, Tensor):
        return p.where(number != 0, value, otherwise)
    return value if number else otherwise


def _with_decay(grad: Tensor, param: Tensor, decay: Scalar) -> Tensor:
    if not isinstance(decay, Tensor) and decay == 0:
        return grad
    return grad + p.zero_wins(decay, param)  # no decay must leave an infinite parameter alone


def _decayed(param: Tensor, grad: Tensor, group: Group) -> tuple[Tensor, Tensor]:
    """The parameter and its gradient, one of which takes the weight decay."""
    if group.get("decoupled_weight_decay"):
        return param * (1 - group["lr"] * group["weight_decay"]), grad
    return param, _with_decay(grad, param, group["weight_decay"])
