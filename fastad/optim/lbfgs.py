"""L-BFGS, whose iterations Python steers. It is the closure that gains from being compiled."""

from collections.abc import Callable, Mapping
from typing import Any

from fastad.autograd.modes import enable_grad, no_grad
from fastad.core.mode import mode
from fastad.core.tensor import Tensor
from fastad.graph.primitives.complexes import as_pairs
from fastad.ops.creation import zeros_like
from fastad.ops.joining import cat
from fastad.optim.groups import Scalar
from fastad.optim.line_search import Point, WolfeSearch
from fastad.optim.optimizer import Optimizer, Params

_LEAST_CURVATURE = 1e-10  # of a step that is remembered


class LBFGS(Optimizer):
    """A quasi-Newton optimiser, which estimates the curvature from its last `history_size` steps.

    Each `step(closure)` takes up to `max_iter` iterations. Compile the closure, and not the step.
    """

    # What reads this refuses to be recorded, so a closure replays while the history changes.
    _never_recorded = ("state",)

    def __init__(
        self, params: Params, lr: Scalar = 1, max_iter: int = 20, max_eval: int | None = None,
        tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9, history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:  # fmt: skip
        if not lr >= 0 or history_size < 1:
            raise ValueError(f"LBFGS: invalid lr {lr} or history_size {history_size}")
        defaults = {
            "lr": lr, "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change,
            "history_size": history_size, "line_search_fn": line_search_fn,
        }  # fmt: skip
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Any) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: it takes only one parameter group")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Minimise for a while, and return the first loss. `closure` gives it, and gradients."""
        _refuse_recording()
        group = self.param_groups[0]
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn is None or 'strong_wolfe', not {search!r}")
        with no_grad():
            return _Run(dict(group), self.state[group["params"][0]], closure).minimise()

    def state_dict(self) -> dict[str, Any]:
        _refuse_recording()
        return super().state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        _refuse_recording()
        super().load_state_dict(state_dict)


def _refuse_recording() -> None:
    if mode.recorder:
        mode.recorder.refuse("LBFGS keeps its state in Python", "compile only its closure")


def _real(tensor: Tensor) -> Tensor:
    """As in torch, a complex number is stepped as two real ones."""
    return as_pairs(tensor) if tensor.is_complex() else tensor


class _Run:
    """One call of `step`. The state has torch's keys, so that its checkpoints load."""

    def __init__(self, group: dict[str, Any], state: Any, closure: Callable[[], Any]) -> None:
        self.group, self.state, self.closure = group, state, closure
        self.params = list(map(_real, group["params"]))
        self.evaluations_left = group["max_eval"]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)

    def evaluate(self) -> tuple[Any, float, Tensor]:
        """What the closure returns, that as a number, and all the gradients in one vector."""
        with enable_grad():
            returned = self.closure()
        if returned is None:
            raise TypeError("LBFGS: the closure must return the loss")
        self.evaluations_left -= 1
        self.state["func_evals"] += 1
        grads = (
            zeros_like(each) if each.grad is None else each.grad for each in self.group["params"]
        )
        loss = returned.item() if isinstance(returned, Tensor) else float(returned)
        return returned, loss, cat([_real(grad).reshape(-1) for grad in grads])

    def minimise(self) -> Any:
        first, loss, gradient = self.evaluate()
        state, group, tolerance = self.state, self.group, self.group["tolerance_change"]
        iterations = 0 if self.is_stationary(gradient) else group["max_iter"]
        for left in reversed(range(iterations)):
            direction, step = self.direction(gradient), float(group["lr"])
            if state["n_iter"] == 1:
                step *= min(1.0, 1 / gradient.abs().sum().item())
            state.update(d=direction, t=step, prev_flat_grad=gradient, prev_loss=loss)
            if (slope := gradient.dot(direction).item()) > -tolerance:
                break
            reach = direction.abs().max().item()
            if group["line_search_fn"]:
                start = Point(0.0, loss, slope, gradient)
                state["t"], loss, _, gradient = self.search(start, direction, step, reach)
            else:
                self.move(self.params, direction, step)
                if left:
                    _, loss, gradient = self.evaluate()
            has_stalled = (
                abs(loss - state["prev_loss"]) < tolerance or reach * state["t"] <= tolerance
            )
            if has_stalled or self.evaluations_left <= 0 or self.is_stationary(gradient):
                break
        return first

    def is_stationary(self, gradient: Tensor) -> bool:
        return gradient.abs().max().item() <= self.group["tolerance_grad"]

    def move(self, origins: list[Tensor], direction: Tensor, step: float) -> None:
        parts = (direction * step).split([each.numel() for each in origins])
        for param, origin, part in zip(self.params, origins, parts, strict=True):
            param.copy_(origin + part.view_as(origin))

    def search(self, start: Point, direction: Tensor, step: float, reach: float) -> Point:
        origins = [each.clone() for each in self.params]

        def evaluate_at(step: float) -> Point:
            self.move(origins, direction, step)
            _, loss, gradient = self.evaluate()
            return Point(step, loss, gradient.dot(direction).item(), gradient)

        best = WolfeSearch(evaluate_at, start, self.evaluations_left).best(step, reach)
        self.move(origins, direction, best.step)
        return best

    def remember(self, gradient: Tensor) -> None:
        """Add the last step, and the change in the gradient over it, to the history."""
        state = self.state
        change, step = gradient - state["prev_flat_grad"], state["d"] * state["t"]
        if (curvature := change.dot(step).item()) > _LEAST_CURVATURE:
            for key, value in {"old_dirs": change, "old_stps": step, "ro": 1 / curvature}.items():
                state[key] = [*state[key], value][-self.group["history_size"] :]
            state["H_diag"] = curvature / change.dot(change).item()

    def direction(self, gradient: Tensor) -> Tensor:
        """Minus the gradient times the estimated inverse Hessian, by the two-loop recursion."""
        state = self.state
        state["n_iter"] += 1
        if state["n_iter"] == 1:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        else:
            self.remember(gradient)
        history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
        direction, weights = -gradient, []
        for change, step, inverse in reversed(history):
            weights.append(step.dot(direction).item() * float(inverse))
            direction = direction - change * weights[-1]
        direction = direction * state["H_diag"]
        for change, step, inverse in history:
            direction = direction + step * (
                weights.pop() - change.dot(direction).item() * float(inverse)
            )
        return direction
