"""Loading a state dict. Everything is checked before anything is written."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastad.autograd.modes import no_grad
from fastad.core.tensor import Tensor
from fastad.nn.modules.registry import Registry, joined
from fastad.nn.parameter import Parameter
from fastad.ops.conversion import as_tensor

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The module's keys that a state dict lacked, and the state dict's that the module lacks."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"

    def problems(self) -> list[str]:
        """A sentence for the missing keys and one for the unexpected, where there are any."""
        return [
            f"{kind} key(s) in state_dict: {', '.join(map(_quoted, keys))}."
            for kind, keys in zip(("Missing", "Unexpected"), self, strict=True)
            if keys
        ]


def _quoted(key: str) -> str:
    return f'"{key}"'


def compare_keys(expected: Mapping[str, Any], given: Mapping[str, Any]) -> IncompatibleKeys:
    return IncompatibleKeys(
        [key for key in expected if key not in given], [key for key in given if key not in expected]
    )


def load(root: Registry, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, not {type(state).__name__}")
    places = {
        joined(prefix, name): (module, name, held)
        for prefix, module in root.named_modules(remove_duplicate=False)
        for name, held in module._own_state().items()
    }
    keys = compare_keys(places, state)
    problems = keys.problems() if strict else []
    accepted = []
    for key, (module, name, held) in places.items():
        if key in state:
            try:
                value = state[key] if name == EXTRA_STATE else _fitted(key, state[key], held)
                if assign and isinstance(held, Parameter):
                    value = Parameter(value, held.requires_grad)
                accepted.append((module, name, held, value))
            except (TypeError, RuntimeError) as problem:
                problems.append(str(problem))
    if problems:
        heading = f"Error(s) in loading state_dict for {type(root).__name__}:"
        raise RuntimeError("\n\t".join([heading, *problems]))
    with no_grad():
        for module, name, held, value in accepted:
            if name == EXTRA_STATE:
                module.set_extra_state(value)
            elif assign:
                setattr(module, name, value)
            else:
                held.copy_(value)
    return keys


def _fitted(key: str, value: Any, held: Tensor) -> Tensor:
    if not hasattr(value, "__array__"):
        raise TypeError(f'expected a Tensor or array for "{key}", not {type(value).__name__}.')
    tensor = as_tensor(value)
    if tensor.shape == (1,) and not held.ndim:
        return tensor[0]
    if tensor.shape != held.shape:
        raise RuntimeError(
            f"size mismatch for {key}: the state_dict has shape {tuple(tensor.shape)}, but the "
            f"module has shape {tuple(held.shape)}."
        )
    return tensor
