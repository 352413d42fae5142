"""The leaves of a carry: what must stay the same between steps, and what may be widened to fit."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fastad.common.dtypes import SUPPORTED, outranks
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.arguments import (
    ArrayTensor,
    NumberTensor,
    SettingTensor,
    argument_tensor,
    dressed_like,
)
from fastad.core.batched import Batched, Levels, shared_edge, spread
from fastad.core.fields import Fields
from fastad.core.mode import mode
from fastad.core.tensor import StandIn, Tensor, constant, undressed, wrap
from fastad.core.trees import is_container
from fastad.graph.primitives import basic as p
from fastad.ops.joining import stack

_NUMERIC = Tensor, np.ndarray, np.generic, int, float, complex


def matching_leaves(
    problem: str, model: Any, tree: Any, path: str, first_axis: int = 0
) -> list[Any]:
    """The leaves of `tree`, in the order of those of `model`, whose structure and shapes it has."""
    if (was := _described(model, first_axis)) != (now := _described(tree, first_axis)):
        error = ValueError if was.startswith("shape") and now.startswith("shape") else TypeError
        raise error(f"{problem}: {path} went from {was} to {now}")
    if not is_container(model):
        return [tree]
    keys = model if isinstance(model, dict) else range(len(model))
    names = getattr(model, "_fields", keys)
    label = ".{}" if isinstance(model, Fields) or names is not keys else "[{!r}]"
    return [
        leaf
        for key, name in zip(keys, names, strict=True)
        for leaf in matching_leaves(
            problem, model[key], tree[key], path + label.format(name), first_axis
        )
    ]


def _described(value: Any, first_axis: int) -> str:
    if isinstance(value, _NUMERIC):
        return f"shape {getattr(value, 'shape', ())[first_axis:]}"
    if type(value) in (tuple, list):
        return f"a sequence of {len(value)}"
    if isinstance(value, dict) and is_container(value):
        name = value.kind.__name__ if isinstance(value, Fields) else "dict"
        return f"a {name} of {', '.join(sorted(map(repr, value))) or 'nothing'}"
    return "None" if value is None else f"a {type(value).__name__}"


def objects_in(leaves: Iterable[Any]) -> list[Any]:
    """Those that may hold Python state."""
    return [leaf for leaf in leaves if leaf is not None and not isinstance(leaf, _NUMERIC)]


def as_tensor(leaf: Any) -> Any:
    """A tensor that means what a number or an array does. Any other leaf stays as it is."""
    if type(leaf) in (bool, float) or (type(leaf) is int and abs(leaf) < 2**62):
        return SettingTensor(constant(np.array(leaf), weak=True))
    is_array = type(leaf) is np.ndarray or isinstance(leaf, np.generic)
    return argument_tensor(leaf, as_numpy=True) if is_array and leaf.dtype in SUPPORTED else leaf


def copied(leaf: Any) -> Any:
    """Results share no memory, since those of a rolled loop could not."""
    if not isinstance(leaf, Tensor):
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
    return Kind.of(leaf).dressed(p.clone(undressed(leaf), param="C"))


def stacked(leaves: list[Any]) -> Any:
    if not any(isinstance(leaf, Tensor) for leaf in leaves):
        return None if leaves[0] is None else np.stack(leaves)
    tensors = list(map(as_tensor, leaves))
    model = next((each for each in tensors if not each._weak), tensors[0])
    parts = [cast(each, dtype_of(model)) if _fits(each, model) else each for each in tensors]
    return dressed_stack(model, stack(list(map(undressed, parts))))


def _fits(number: Tensor, model: Tensor) -> bool:
    return number._weak and not outranks(dtype_of(number), dtype_of(model))


def dressed_stack(model: Tensor, tensor: Tensor) -> Tensor:
    tensor._weak = False
    if isinstance(model, ArrayTensor):
        return dressed_like(model, tensor)
    return ArrayTensor(tensor) if isinstance(model, StandIn) else tensor


class Kind(NamedTuple):
    """All that the rows of a step depend on, of a carry of a given shape."""

    dtype: np.dtype
    is_weak: bool
    dress: tuple[Any, ...]  # the class of a stand-in, and its other arguments
    levels: Levels
    needs_grad: bool
    is_scratch: bool = False  # the step writes to it, and gives another tensor in its place

    @staticmethod
    def of(tensor: Tensor) -> "Kind":
        dress: tuple[Any, ...] = (type(tensor),) if isinstance(tensor, StandIn) else ()
        if isinstance(tensor, NumberTensor):
            dress = (SettingTensor,)
        elif isinstance(tensor, ArrayTensor):
            dress += tensor._is_array, tensor._unsigned
        needs_grad = mode.grad_enabled and tensor.requires_grad
        return Kind(dtype_of(tensor), tensor._weak, dress, tensor._storage.levels, needs_grad)

    def then(self, later: "Kind") -> "Kind | None":
        """The kind that does for both. A number takes a tensor's dtype, but no tensor another's."""
        if outranks(self.dtype, later.dtype) or (later.is_weak and not self.is_weak):
            chosen, other = self, later
        else:
            chosen, other = later, self
        if other.dtype != chosen.dtype and (
            not other.is_weak or outranks(other.dtype, chosen.dtype)
        ):
            return None
        levels = tuple(sorted({*self.levels, *later.levels}, key=attrgetter("serial")))
        needs_grad = self.needs_grad or later.needs_grad
        return chosen._replace(levels=levels, needs_grad=needs_grad, is_scratch=self.is_scratch)

    def widened(self, tensor: Tensor) -> Tensor:
        """A plain tensor, in this dtype and with these levels."""
        tensor = cast(undressed(tensor), self.dtype)
        if tensor._storage.levels == self.levels:
            return tensor
        whole = p.clone(spread(tensor, self.levels), param="C")._storage
        edge = shared_edge(tensor, self.levels) if mode.grad_enabled else None
        return wrap(Batched(whole, self.levels), edge)

    def dressed(self, new: Tensor) -> Tensor:
        new._weak = self.is_weak
        return self.dress[0](new, *self.dress[1:]) if self.dress else new
