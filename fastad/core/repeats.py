"""Writing through `expand` and `unfold`, which can show one element in several places.

No new value of such a view says what its parent's is, so the parent itself is written to.
"""

import numpy as np

from fastad.core.devices import moved, on_host
from fastad.core.mode import mode
from fastad.core.storage import Storage, Unversioned
from fastad.core.tensor import Tensor, constant, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import WAYS_BACK


def _may_repeat(view: Storage) -> bool:
    return view.primitive is p.expand or (view.index is not None and view.index.array.size > 1)


def is_repeating_view(storage: Storage) -> bool:
    return storage.parent is not None and any(map(_may_repeat, storage.lineage()))


def repeats_error(operation: str) -> RuntimeError:
    return RuntimeError(
        f"{operation}: more than one element of an expanded or unfolded tensor refers to a single "
        "memory location; clone() it before writing"
    )


def as_write_to_parent(operation: str, target: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The tensor above all such steps, and its value once `target` has been given `value`."""
    chain = target._storage.lineage()
    top = max(place for place, view in enumerate(chain) if _may_repeat(view))
    steps, parent = chain[top::-1], _tensor_over(chain[top + 1], target)
    is_cut_off = mode.grad_enabled and value.requires_grad and parent._root() is not target._root()
    if is_cut_off or any(view.levels != chain[top + 1].levels for view in steps):
        raise RuntimeError(
            f"{operation}: an expanded or unfolded tensor cannot be written to once vmap has "
            "mapped over it, or take a gradient once detached; clone() it first"
        )
    positions = _positions(operation, parent, steps)
    old, new = (p.reshape(each, param=(each.numel(),)) for each in (parent, value))
    written = p.put(old, positions, moved(new, parent.device), param=0)
    return parent, p.reshape(written, param=tuple(parent.shape))


def _positions(operation: str, parent: Tensor, steps: list[Storage]) -> Tensor:
    """Where the last step's elements are in the flat parent. A replay may pick other ones."""
    is_retyped = any(view.primitive in WAYS_BACK for view in steps)
    if is_retyped or steps[-1].array.size > parent.numel():  # which may be too many to list
        raise repeats_error(operation)
    positions = constant(np.arange(parent.numel()).reshape(parent.shape))
    for view in steps:
        picks = [wrap(view.index)] if view.index else []
        positions = view.primitive(positions, *picks, param=view.param)
    if np.unique(on_host(positions._storage.array)).size < positions.numel():
        raise repeats_error(operation)
    return p.reshape(positions, param=(positions.numel(),))


def _tensor_over(ancestor: Storage, target: Tensor) -> Tensor:
    """It has the target's history, unless that begins below it."""
    tensor = target._root()
    if tensor._storage not in ancestor.lineage():
        below = target._storage.lineage(ancestor)
        return wrap(ancestor.alias(not any(type(view) is Unversioned for view in below)))
    for view in reversed(ancestor.lineage(tensor._storage)):
        tensor = tensor._viewed_as(view)
    return tensor
