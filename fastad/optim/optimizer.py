"""What every optimiser shares: its groups of parameters, its state, and saving and loading them."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np

from fastad.autograd.modes import no_grad
from fastad.common.dtypes import FLOAT64, INEXACT
from fastad.core.access import are_alike
from fastad.core.tensor import Tensor
from fastad.ops.conversion import tensor
from fastad.optim.groups import ParamGroup
from fastad.optim.resuming import note_loaded

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]


class Optimizer:
    """The base of optimisers. A subclass passes its options as `defaults`, and defines `step`.

    It has none of torch's hooks.
    """

    ParamGroup = ParamGroup  # the type of `param_groups`, under the name that pickles use

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: params must be an iterable of tensors or dicts, not a Tensor")
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{name}: got an empty parameter list")
        self.defaults = defaults
        self.state: dict[Any, Any] = defaultdict(dict)
        self.param_groups: list[MutableMapping[str, Any]] = []
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Optimise more parameters. The `defaults` fill in what the group leaves out."""
        name = type(self).__name__
        if not isinstance(param_group, Mapping):
            raise TypeError(f"{name}: a group must be a dict, not {type(param_group).__name__}")
        group = ParamGroup({**param_group, **_parameters(name, param_group["params"])})
        for key, default in self.defaults.items():
            group.setdefault(key, default)
        for other in self.param_groups:
            if ("param_names" in other) != ("param_names" in group):
                raise ValueError(f"{name}: either every parameter group has names, or none has")
            if not set(other["params"]).isdisjoint(group["params"]):
                raise ValueError(f"{name}: some parameters appear in more than one parameter group")
        self.param_groups.append(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. A `closure` computes the gradients first, and returns the loss."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `.grad` to None, or without `set_to_none` to zeros."""
        for param in _all_params(self.param_groups):
            if set_to_none:
                param.grad = None
            elif (grad := param.grad) is not None:
                if grad.requires_grad:
                    param.grad = grad.new_zeros(grad.shape)
                else:
                    grad.zero_()

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with numbers for parameters. Unlike torch's, it is a copy."""
        numbers: dict[Any, int] = {}
        for number, param in enumerate(_all_params(self.param_groups)):
            numbers.setdefault(param, number)
        groups = []
        for group in self.param_groups:
            settings = {key: group[key] for key in group if key != "params"}
            groups.append({**_copied(settings), "params": [numbers[p] for p in group["params"]]})
        state = {numbers.get(key, key): _copied(entry) for key, entry in self.state.items()}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in a state dict, whose values may be fastad's or torch's tensors, or arrays.

        Unlike in torch, it copies in place, and options that it lacks keep their values.
        """
        saved_groups = state_dict["param_groups"]
        found, expected = (
            [len(group["params"]) for group in groups]
            for groups in (saved_groups, self.param_groups)
        )
        if found != expected:
            raise ValueError(
                f"load_state_dict: the state dict has parameter groups of sizes {found}, which "
                f"doesn't match the optimizer's {expected}"
            )
        params = dict(zip(_all_params(saved_groups), _all_params(self.param_groups), strict=True))
        state = {}
        for key, entry in state_dict["state"].items():
            state[params.get(key, key)] = _copied(entry, params.get(key))
        _overwrite(self.state, state)
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            # An option that is newer than the state dict keeps its present value.
            for key in group.keys() - {*saved, *self.defaults, "param_names"}:
                del group[key]
            _update(group, {key: _copied(saved[key]) for key in saved if key != "params"})
        self.__setstate__({"state": self.state, "param_groups": self.param_groups})
        note_loaded(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Runs after loading and unpickling, so a subclass can bring old state up to date."""
        vars(self).update(state)

    def __repr__(self) -> str:
        parts = []
        for number, group in enumerate(self.param_groups):
            settings = [f"    {key}: {group[key]}\n" for key in sorted(group) if key != "params"]
            parts.append(f"\nParameter Group {number}\n{''.join(settings)}")
        return f"{type(self).__name__} ({''.join(parts)})"


def _all_params(groups: Iterable[Mapping[str, Any]]) -> list[Any]:
    return [param for group in groups for param in group["params"]]


def _parameters(name: str, given: Any) -> dict[str, list[Any]]:
    """A group's checked `params`, and its `param_names` if they came in pairs."""
    if isinstance(given, set):
        raise TypeError(f"{name}: parameters need a fixed order, which a set lacks; use a list")
    listed = [given] if isinstance(given, Tensor) else list(given)
    names = [each[0] for each in listed if isinstance(each, tuple)]
    params = [each[1] if isinstance(each, tuple) else each for each in listed]
    if 0 < len(names) < len(params):
        raise ValueError(f"{name}: either every parameter has a name, or none has")
    for param in params:
        if not isinstance(param, Tensor):
            raise TypeError(f"{name}: can only optimize Tensors, not {type(param).__name__}")
        if not (param.is_leaf or getattr(param, "retains_grad", False)):
            raise ValueError(f"{name}: can't optimize a non-leaf Tensor")
    if len(set(params)) < len(params):
        warnings.warn(f"{name}: a group has duplicate parameters, which step twice", stacklevel=4)
    return {"params": params, "param_names": names} if names else {"params": params}


def _copied(value: Any, param: Tensor | None = None, name: Any = None) -> Any:
    """A deep copy with a tensor for each array, made to suit `param` if it is that one's state."""
    if isinstance(value, Mapping):
        return {key: _copied(value[key], param, key) for key in value}
    if type(value) in (list, tuple):
        return type(value)([_copied(part, param) for part in value])
    if not hasattr(value, "__array__") or isinstance(value, np.generic):
        return copy.deepcopy(value)
    if param is None:
        return tensor(value, device=value.device if isinstance(value, Tensor) else None)
    if name in ("step", "mu_product"):  # plain numbers. A narrower count would stop growing
        return tensor(value, FLOAT64, "cpu")
    return tensor(value, param.dtype if param.dtype.kind in INEXACT else None, param.device)


def _overwrite(present: dict[Any, Any], wanted: Mapping[Any, Any]) -> None:
    for key in present.keys() - wanted.keys():
        del present[key]
    _update(present, wanted)


def _update(present: MutableMapping[Any, Any], wanted: Mapping[Any, Any]) -> None:
    """Keeps the dicts and tensors that it can, so that the tapes which hold them still replay."""
    for key, new in wanted.items():
        old = present.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            _overwrite(old, new)
        elif isinstance(old, Tensor) and isinstance(new, Tensor) and are_alike(old, new):
            with no_grad():
                old.copy_(new)
        elif not (key == "param_names" and old == new):
            present[key] = new
