"""Loading a state dict. Everything is checked first, unless a module loads in its own way."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastad.autograd.modes import no_grad
from fastad.core.tensor import Tensor
from fastad.nn.modules.registry import Registry, joined
from fastad.nn.parameter import Parameter
from fastad.ops.conversion import as_tensor

EXTRA_STATE = "_extra_state"
_ASSIGN = "assign_to_params_buffers"  # torch's key in the metadata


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
        missing, unexpected = (", ".join(f'"{key}"' for key in keys) for keys in self)
        kinds = ("Missing", missing), ("Unexpected", unexpected)
        return [f"{kind} key(s) in state_dict: {keys}." for kind, keys in kinds if keys]


def compare_keys(expected: Mapping[str, Any], given: Mapping[str, Any]) -> IncompatibleKeys:
    missing = [key for key in expected if key not in given]
    return IncompatibleKeys(missing, [key for key in given if key not in expected])


class _Entry(NamedTuple):
    """A checked value, and where it goes."""

    module: Any
    name: str
    value: Any

    def write(self, assign: bool) -> None:
        if self.name == EXTRA_STATE:
            self.module.set_extra_state(self.value)
        elif assign:
            setattr(self.module, self.name, self.value)
        else:
            with no_grad():
                self.module._table_of(self.name)[self.name].copy_(self.value)


Places = dict[str, tuple[Any, str, Any]]  # by key: a module, a name in it, and what that holds


def _places(module: Any, prefix: str) -> Places:
    return {prefix + name: (module, name, held) for name, held in module._own_state().items()}


def _checked(
    places: Places, state: Mapping[str, Any], assign: bool, problems: list[str]
) -> list[_Entry]:
    entries = []
    for key, (module, name, held) in places.items():
        if key in state:
            try:
                value = state[key] if name == EXTRA_STATE else _fitted(key, state[key], held)
                if assign and isinstance(held, Parameter):
                    value = Parameter(value, held.requires_grad)
                entries.append(_Entry(module, name, value))
            except (TypeError, RuntimeError) as problem:
                problems.append(str(problem))
    return entries


def load(root: Registry, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, not {type(state).__name__}")
    modules = list(root.named_modules(remove_duplicate=False))
    problems: list[str] = []
    if any(type(module)._load_from_state_dict is not load_own for _, module in modules):
        keys, entries = IncompatibleKeys([], []), []
        _load_in_turn(root, dict(state), "", assign, (*keys, problems))
    else:
        places: Places = {}
        for path, module in modules:
            places |= _places(module, joined(path, ""))
        keys, entries = compare_keys(places, state), _checked(places, state, assign, problems)
    if problems := [*(keys.problems() if strict else ()), *problems]:
        heading = f"Error(s) in loading state_dict for {type(root).__name__}:"
        raise RuntimeError("\n\t".join([heading, *problems]))
    for entry in entries:
        entry.write(assign)
    return keys


def _load_in_turn(
    module: Any, state: dict[str, Any], prefix: str, assign: bool, reports: tuple[list[str], ...]
) -> None:
    """As torch does, for the sake of an override that edits the state or reads what was loaded."""
    module._load_from_state_dict(state, prefix, {_ASSIGN: assign}, True, *reports)
    for name, child in module._all_children():
        inner = f"{prefix}{name}."
        part = {key: value for key, value in state.items() if key.startswith(inner)}
        _load_in_turn(child, part, inner, assign, reports)


def load_own(
    self: Any, state_dict: Mapping[str, Any], prefix: str, local_metadata: Mapping[str, Any],
    strict: bool, missing_keys: list[str], unexpected_keys: list[str], error_msgs: list[str],
) -> None:  # fmt: skip
    """Load a module's own entries at once, and add what is amiss to the three lists."""
    places, assign = _places(self, prefix), local_metadata.get(_ASSIGN, False)
    for entry in _checked(places, state_dict, assign, error_msgs):
        entry.write(assign)
    if strict:
        inner = tuple(f"{prefix}{name}." for name, _ in self._all_children())
        own = [key for key in state_dict if key.startswith(prefix) and not key.startswith(inner)]
        missing_keys += [key for key in places if key not in state_dict]
        unexpected_keys += [key for key in own if key not in places]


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
