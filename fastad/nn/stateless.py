"""Running a module with other tensors in place of its own. `fastad.func` exports these."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastad.common.pickles import rehome
from fastad.core.tensor import Tensor, to_tensor
from fastad.nn.modules.loading import compare_keys
from fastad.nn.modules.module import Module
from fastad.nn.modules.registry import uncompiled
from fastad.ops.joining import stack

_ABSENT = object()


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the named parameters and buffers replaced, and then put them back.

    With `tie_weights`, a tensor that has several names is replaced under all of them. With
    `strict`, the names given must be exactly the module's.
    """
    module = uncompiled(module)
    if not isinstance(module, Module):
        raise TypeError(f"functional_call: expected a Module, not {type(module).__name__}")
    sources = _sources(parameter_and_buffer_dicts)
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own.update(module.named_buffers(remove_duplicate=False))
    given = {name: source[name] for name, source in sources.items()}
    given = _tied(given, own) if tie_weights else given
    if strict and (problems := compare_keys(own, given).problems()):
        raise RuntimeError(f"functional_call: {' '.join(problems)}")
    swaps = {name: _Swap(module, name, value) for name, value in given.items()}
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    try:
        for swap in swaps.values():
            swap.put(swap.new)
        result = module(*args, **(kwargs or {}))
        for name, source in sources.items():
            # As in torch, a buffer that `forward` assigned anew is handed back.
            if (now := swaps[name].held()) is not swaps[name].new and now is not _ABSENT:
                source[name] = now
        return result
    finally:
        for swap in swaps.values():
            swap.put(swap.old)


class _Swap:
    """One entry of a module's tables, or a plain attribute, with its old and its new value."""

    def __init__(self, root: Module, target: str, value: Any) -> None:
        path, _, self._name = target.rpartition(".")
        owner = root.get_submodule(path)
        table = owner._table_of(self._name)
        self._table = vars(owner) if table is None else table
        self.old = self.held()
        self.new = None if value is None else to_tensor(f"functional_call: '{target}'", value)
        if not (self.old is None or self.old is _ABSENT or isinstance(self.old, Tensor)):
            raise TypeError(f"functional_call: the module's attribute '{target}' is not a Tensor")

    def held(self) -> Any:
        return self._table.get(self._name, _ABSENT)

    def put(self, value: Any) -> None:
        if value is _ABSENT:
            self._table.pop(self._name, None)
        else:
            self._table[self._name] = value


def _sources(dicts: Any) -> dict[str, Any]:
    """The dict that holds each name."""
    dicts = dicts if isinstance(dicts, list | tuple) else [dicts]
    if not all(isinstance(each, Mapping) for each in dicts):
        raise ValueError("functional_call: expected a dict of tensors, or a list or tuple of dicts")
    names = [name for each in dicts for name in each]
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f"functional_call: {repeated} appear in more than one dict")
    return {name: each for each in dicts for name in each}


def _tied(given: dict[str, Any], own: dict[str, Tensor]) -> dict[str, Any]:
    """`given`, with each value under every name of the tensor that it replaces."""
    chosen: dict[int, str] = {}
    for name in filter(own.__contains__, given):
        first = chosen.setdefault(id(own[name]), name)
        if given[first] is not given[name]:
            raise ValueError(
                f"functional_call: '{first}' and '{name}' are tied, but got different values; "
                "give only one, or pass tie_weights=False"
            )
    tied = {name: given[chosen[id(each)]] for name, each in own.items() if id(each) in chosen}
    return given | tied


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like models, stacked along a new first axis for `vmap`."""
    models = [uncompiled(model) for model in models]
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError(
            "stack_module_state: expected one or more models, of one class and in one mode"
        )
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def _stacked(states: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    if any(state.keys() != states[0].keys() for state in states):
        raise RuntimeError("stack_module_state: the models' tensors have different names")
    stacked = {}
    for name, first in states[0].items():
        if any(state[name].requires_grad != first.requires_grad for state in states):
            raise RuntimeError(f"stack_module_state: '{name}' requires grad in only some models")
        leaf = stack([state[name].detach() for state in states])
        stacked[name] = leaf.requires_grad_(first.requires_grad)
    return stacked


for _function in functional_call, stack_module_state:  # which `func` imports late
    rehome(_function, "fastad.func", _function.__name__)
