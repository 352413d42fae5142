"""Schedules for the learning rate. Step them outside a compiled function, which replays on."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from types import FunctionType
from typing import Any

from fastad.core.tensor import Tensor
from fastad.optim.optimizer import Optimizer
from fastad.optim.resuming import note_step, restore_loaded, set_option, starting_schedule

__all__ = [
    "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR",
    "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR", "OneCycleLR", "ReduceLROnPlateau",
    "SequentialLR", "StepLR",
]  # fmt: skip

Rates = list[Any]  # for each group a float, or a tensor if the group's rate is one


def _checked(name: str, optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{name}: {type(optimizer).__name__} is not an Optimizer")
    return optimizer


def _for_each_group(name: str, key: str, optimizer: Optimizer, given: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(given) if isinstance(given, Sequence) else [given] * count
    if len(values) != count:
        raise ValueError(f"{name}: expected {count} {key}s, but got {len(values)}")
    return values


def _half_cosine(progress: float) -> float:
    """Falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class LRScheduler:
    """The base of schedules, which set an optimiser's rates at each `step`.

    A subclass defines `get_lr`, from `last_epoch` and `base_lrs` or the present rates.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        name = type(self).__name__
        self.optimizer = _checked(name, optimizer)
        for group, rate in zip(optimizer.param_groups, self._rates(), strict=True):
            if last_epoch == -1:
                group.setdefault("initial_lr", rate)
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{name}: resuming with last_epoch needs 'initial_lr' in each parameter group; "
                    "load the optimizer's state dict first"
                )
        self.base_lrs = self._rates("initial_lr")
        self.last_epoch, self._step_count = last_epoch, 0
        with starting_schedule(optimizer):
            self.step()

    def get_lr(self) -> Rates:
        """The rates that `step` is about to set, for the epoch `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> Rates:
        """The rate that the latest `step` set for each parameter group."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Go on to the next epoch, or jump to the given one."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        rates = self.get_lr() if epoch is None else self._get_closed_form_lr()
        self._set_rates(rates)

    def _set_rates(self, rates: Rates) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            set_option(group, "lr", rate)
        self._last_lr = self._rates()
        note_step(self.optimizer)

    def _take_over(self) -> None:
        """Go to epoch 0, as the next of a sequence of schedules."""
        LRScheduler.step(self, 0)

    def state_dict(self) -> dict[str, Any]:
        """The schedule's attributes by name, without its optimiser."""
        return {key: value for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the schedule's attributes. The rates themselves are in the optimiser's state."""
        vars(self).update(state_dict)
        restore_loaded(self.optimizer)

    def _get_closed_form_lr(self) -> Rates:
        return self.get_lr()

    def _rates(self, key: str = "lr") -> Rates:
        rates = [group[key] for group in self.optimizer.param_groups]
        return [rate.clone() if isinstance(rate, Tensor) else rate for rate in rates]


_LRScheduler = LRScheduler  # the older name, which much code still subclasses


class _Scaling(LRScheduler):
    """A schedule that multiplies the present rates, and so combines with any other change."""

    _ratio: Callable[[], float]  # of this epoch's rate to the one before
    _factor: Callable[[int], float]  # the ratio of an epoch's rate to the base rate

    def get_lr(self) -> Rates:
        rates = self._rates()
        if self._step_count == 1 and self.last_epoch > 0:  # a checkpoint may have had this step
            pairs = zip(rates, self._get_closed_form_lr(), strict=True)
            if all(math.isclose(*pair, rel_tol=1e-6) for pair in pairs):
                return rates
        return [rate * self._ratio() for rate in rates]

    def _get_closed_form_lr(self) -> Rates:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaling):
    """A schedule that multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self) -> float:
        return self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaling):
    """A schedule that multiplies the rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self) -> float:
        return self.gamma ** self.milestones[self.last_epoch]

    def _factor(self, epoch: int) -> float:
        return self.gamma ** bisect.bisect(sorted(self.milestones.elements()), epoch)


class ExponentialLR(_Scaling):
    """A schedule that multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self) -> float:
        return self.gamma if self._step_count > 1 else 1

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_Scaling):
    """A schedule that multiplies the rate by `factor` for the first `total_iters` epochs."""

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: factor must be in [0, 1], not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        has_nothing_to_scale = not self.factor and self.last_epoch == self.total_iters
        return self._get_closed_form_lr() if has_nothing_to_scale else super().get_lr()

    def _ratio(self) -> float:
        if self.last_epoch == 0:
            return self._factor(0)
        return 1 / self.factor if self.last_epoch == self.total_iters else 1

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Scaling):
    """A schedule whose factor goes linearly from `start_factor` to `end_factor`, and stays."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0,
        total_iters: int = 5, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "LinearLR: start_factor must be in (0, 1] and end_factor in [0, 1], "
                f"not {start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _ratio(self) -> float:
        if self.last_epoch == 0:
            return self.start_factor
        if self._step_count == 1 or self.last_epoch > self.total_iters:
            return 1
        return self._factor(self.last_epoch) / self._factor(self.last_epoch - 1)

    def _factor(self, epoch: int) -> float:
        progress = min(epoch / self.total_iters, 1)
        return self.start_factor + (self.end_factor - self.start_factor) * progress


class CosineAnnealingLR(LRScheduler):
    """A schedule that falls to `eta_min` along half a cosine of `T_max` epochs, and rises again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        rates, floor = self._rates(), self.eta_min
        if self._step_count == 1:
            return rates
        now, before = self._height(self.last_epoch), self._height(self.last_epoch - 1)
        if before == 0:  # at the bottom, where there is nothing left to scale
            pairs = zip(rates, self.base_lrs, strict=True)
            return [rate + (base - floor) * now for rate, base in pairs]
        return [floor + (rate - floor) * (now / before) for rate in rates]

    def _get_closed_form_lr(self) -> Rates:
        height = self._height(self.last_epoch)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def _height(self, epoch: int) -> float:
        return _half_cosine(epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """A schedule that falls to `eta_min` along half a cosine, and starts again from the top.

    The first fall takes `T_0` epochs, and each takes `T_mult` times as long as the one before.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not all(isinstance(each, int) and each >= 1 for each in (T_0, T_mult)):
            raise ValueError(
                "CosineAnnealingWarmRestarts: T_0 and T_mult must be positive integers, "
                f"not {T_0} and {T_mult}"
            )
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0  # the length of the present fall
        self.T_cur: float = last_epoch  # and the epochs since it began
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        height = _half_cosine(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Go on to the next epoch, or jump to the given one, which may be fractional."""
        if epoch is None:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        elif epoch < 0:
            raise ValueError(f"CosineAnnealingWarmRestarts: epoch {epoch} is negative")
        else:
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())

    def _take_over(self) -> None:
        self.step(0)


class OneCycleLR(LRScheduler):
    """A schedule that rises to `max_lr` and falls far below its start, stepped after each batch.

    With `cycle_momentum`, the momentum (or Adam's first beta) moves the other way.
    """

    def __init__(
        self, optimizer: Optimizer, max_lr: float | Sequence[float], total_steps: int | None = None,
        epochs: int | None = None, steps_per_epoch: int | None = None, pct_start: float = 0.3,
        anneal_strategy: str = "cos", cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85, max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0, final_div_factor: float = 1e4, three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        name = "OneCycleLR"
        counts: Any = (epochs, steps_per_epoch) if total_steps is None else (total_steps,)
        if not all(isinstance(each, int) and each > 0 for each in counts):
            raise ValueError(
                f"{name}: give total_steps, or epochs and steps_per_epoch, as positive integers"
            )
        if not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                f"{name}: expected pct_start in [0, 1] and anneal_strategy 'cos' or 'linear', "
                f"not {pct_start} and {anneal_strategy!r}"
            )
        if cycle_momentum and not {"momentum", "betas"} & {*_checked(name, optimizer).defaults}:
            raise ValueError(f"{name}: the optimizer has no momentum; pass cycle_momentum=False")
        self.total_steps, self.cycle_momentum = math.prod(counts), cycle_momentum
        self._anneal_func_type = anneal_strategy
        self._schedule_phases = self._phases(pct_start * self.total_steps - 1, three_phase)
        given = {"max_lr": max_lr}
        if cycle_momentum:
            given |= {"max_momentum": max_momentum, "base_momentum": base_momentum}
        lists = {key: _for_each_group(name, key, optimizer, given[key]) for key in given}
        for place, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
            group.update({key: values[place] for key, values in lists.items()})
            group["initial_lr"] = group["max_lr"] / div_factor
            group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _phases(self, peak: float, three_phase: bool) -> list[dict[str, Any]]:
        """In the form of torch's state dict: each with the groups' keys for its two ends."""
        corners = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        corners += [(2 * peak, "initial_lr", "max_momentum")] if three_phase else []
        corners += [(self.total_steps - 1, "min_lr", "max_momentum")]
        keys = "start_lr", "start_momentum", "end_step", "end_lr", "end_momentum"
        return [dict(zip(keys, (*a[1:], *b), strict=True)) for a, b in pairwise(corners)]

    def _annealed(self, group: Mapping[str, Any], option: str) -> float:
        start, phases = 0.0, self._schedule_phases
        while phases[1:] and self.last_epoch > phases[0]["end_step"]:
            start, phases = phases[0]["end_step"], phases[1:]
        length = phases[0]["end_step"] - start
        progress = (self.last_epoch - start) / length if length else 1
        left = _half_cosine(progress) if self._anneal_func_type == "cos" else 1 - progress
        first, last = (group[phases[0][f"{end}_{option}"]] for end in ("start", "end"))
        return last + (first - last) * left

    def get_lr(self) -> Rates:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: tried to step {self.last_epoch} times, but total_steps is "
                f"{self.total_steps}"
            )
        return [self._annealed(group, "lr") for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Rates) -> None:
        super()._set_rates(rates)
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = self._annealed(group, "momentum")
            if "betas" in group:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                set_option(group, "momentum", momentum)


class SequentialLR(LRScheduler):
    """Several schedules in turn. At each of the `milestones`, the next starts from its epoch 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        name = "SequentialLR"
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(
                f"{name}: expected a milestone between each two of the {len(schedulers)} "
                f"schedulers, in order, but got {milestones}"
            )
        for each in schedulers:
            if not isinstance(each, LRScheduler):
                raise TypeError(f"{name}: {type(each).__name__} is not a scheduler")
            if each.optimizer is not optimizer or isinstance(each, ReduceLROnPlateau):
                raise ValueError(
                    f"{name}: each scheduler must have this optimizer, and none can be a "
                    "ReduceLROnPlateau, whose step needs a metric"
                )
        self.optimizer = optimizer
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        with starting_schedule(optimizer):
            self._take_over()
            for _ in range(last_epoch + 1):
                self.step()

    def _take_over(self) -> None:
        self._set_rates(self._rates("initial_lr"))  # the schedulers all changed them when made
        self.last_epoch = -1
        self.step()

    def step(self) -> None:  # type: ignore[override]
        """Go on to the next epoch."""
        self.last_epoch += 1
        present = self._schedulers[bisect.bisect(self._milestones, self.last_epoch)]
        if self.last_epoch == 0:
            present._step_count = 0
        if self.last_epoch in (0, *self._milestones):
            present._take_over()
        else:
            present.step()
        self._last_lr = present.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        """The schedule's attributes, with the state dict of each of its schedules."""
        inner = [each.state_dict() for each in self._schedulers]
        return {**super().state_dict(), "_schedulers": inner}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for each, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            each.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class LambdaLR(LRScheduler):
    """A schedule of the base rate times `lr_lambda(epoch)`: one function, or one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _for_each_group("LambdaLR", "lr_lambda", optimizer, lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * function(self.last_epoch) for base, function in pairs]

    def state_dict(self) -> dict[str, Any]:
        """The schedule's attributes, with those of callable objects but nothing of functions."""
        saved = [None if type(f) is FunctionType else dict(vars(f)) for f in self.lr_lambdas]
        return {**super().state_dict(), "lr_lambdas": saved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if attributes:
                vars(function).update(attributes)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})


class ReduceLROnPlateau(LRScheduler):
    """A schedule that scales the rate by `factor` after more than `patience` bad epochs."""

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10,
        threshold: float = 1e-4, threshold_mode: str = "rel", cooldown: int = 0,
        min_lr: float | Sequence[float] = 0, eps: float = 1e-8,
    ) -> None:  # fmt: skip
        name = "ReduceLROnPlateau"
        _checked(name, optimizer)
        if factor >= 1 or mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                f"{name}: expected a factor below 1, mode 'min' or 'max' and threshold_mode 'rel' "
                f"or 'abs', not {factor}, {mode!r} and {threshold_mode!r}"
            )
        self.min_lrs = _for_each_group(name, "min_lr", optimizer, min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.eps = cooldown, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Note this epoch's metric, and lower the rates if it has stalled for too long."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(metric := float(metrics)):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if self.default_min_lr is not None:  # groups may have been added
                self.min_lrs += [self.default_min_lr] * (len(rates) - len(self.min_lrs))
            for place, (rate, floor) in enumerate(zip(rates, self.min_lrs, strict=True)):
                if rate - (lower := max(float(rate) * self.factor, floor)) > self.eps:
                    rates[place] = lower
        self._set_rates(rates)

    def _is_better(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        if self.threshold_mode == "abs":
            bar = self.best + margin
        else:  # a share of the best value's size, whatever its sign
            bar = self.best * (1 + (margin if self.best >= 0 else -margin))
        return metric < bar if self.mode == "min" else metric > bar
