"""The autograd graph. Each node stands for one value, and has an edge for each operand."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastad.core.mode import next_serial
from fastad.core.storage import Storage
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.tape import Line
from fastad.graph.tasks import Shape

if TYPE_CHECKING:
    from fastad.core.tensor import Tensor

Hooks = dict[Any, Callable[..., Any]]
RETAINS_GRAD = "retains grad"  # among the hooks, the key of a weak reference to the tensor


class Lasting(dict[int, Any]):
    """Saved values that torch does without, so that no backward pass may free them."""


class Node:
    """An edge is None where the operand needs no gradient. Nodes are newer than their edges.

    `saved` holds what the rules will ask for, by its slot in `RULE_PARAMETERS`: a number, or a
    storage and its version. It becomes None once a backward pass has freed it.
    `line` is where the user computed the value, if that was recorded.
    `hooks` are the user's, for the cotangent of this value.
    """

    __slots__ = "dtype", "edges", "hooks", "line", "param", "primitive", "saved", "serial", "shape"

    def __init__(
        self,
        primitive: Primitive,
        edges: Sequence[Node | None],
        param: Any,
        shape: Shape,
        dtype: np.dtype,
        saved: dict[int, Any] | None,
        line: Line | None = None,
    ) -> None:
        self.primitive, self.edges, self.param, self.saved = primitive, edges, param, saved
        self.shape, self.dtype, self.line, self.serial = shape, dtype, line, next_serial()
        self.hooks: Hooks | None = None

    @property
    def name(self) -> str:
        return self.primitive.name


class Leaf(Node):
    """A tensor that the user asked for the gradient of."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(p.argument, (), None, tensor.shape, tensor._storage.array.dtype, {})
        self.tensor, self.hooks = weakref.ref(tensor), tensor._hooks


class Joint(Node):
    """Several results whose gradients are computed together. `result` gives the node of each."""

    __slots__ = ()

    def result(self, position: int, array: np.ndarray) -> Node:
        # The rule of a slice hands its cotangent on as a piece, labelled with its parameter.
        return Node(p.window, (self,), position, array.shape, array.dtype, {})

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Sequence[tuple[Tensor, bool] | None]:
        """For each edge, its cotangent and whether that is masked."""
        raise NotImplementedError

    def users_objects(self) -> Sequence[Any]:
        """The user's code that `backward` runs, and what that is given."""
        return ()

    def users_attributes(self) -> dict[str, Any]:
        """What the user's code has set on its context."""
        return {}


class GradFn:
    """What `Tensor.grad_fn` shows of a node: its name and its edges, but not its workings.

    That of a user's `Function` also has the attributes of its `ctx`, and a leaf's has `variable`.
    """

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def next_functions(self) -> tuple[tuple[GradFn | None, int], ...]:
        """For each operand, its `grad_fn` or None, and which of that one's results it is."""
        return tuple(
            (None, 0) if edge is None else (GradFn(edge), edge.param if _joint_of(edge) else 0)
            for edge in (_joint_of(self._node) or self._node).edges
        )

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and name != "_node":
            if name == "variable" and isinstance(self._node, Leaf):
                return self._node.tensor()
            if (joint := _joint_of(self._node)) and name in (noted := joint.users_attributes()):
                return noted[name]
        raise AttributeError(f"grad_fn has no attribute {name!r}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GradFn) and other._node is self._node

    def __hash__(self) -> int:
        return hash(self._node)

    def __repr__(self) -> str:
        return f"<{(_joint_of(self._node) or self._node).name} backward>"


def _joint_of(node: Node) -> Joint | None:
    """What the node is one result of."""
    return next((edge for edge in node.edges if isinstance(edge, Joint)), None)


def view_node(view: Storage, parent: Node | None) -> Node | None:
    if parent is None:
        return None
    saved = {1: (view.index, 0)} if view.index else {}
    return Node(view.primitive, (parent,), view.param, view.array.shape, view.array.dtype, saved)
