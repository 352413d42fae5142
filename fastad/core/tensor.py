"""The Tensor and its attributes. Its operations are attached by the modules in `ops`."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from fastad.common.devices import device
from fastad.common.dtypes import INEXACT, SUPPORTED, DType, checked_dtype, public_dtype
from fastad.common.size import SIZES, Size
from fastad.core.mode import mode
from fastad.core.node import RETAINS_GRAD, GradFn, Hooks, Leaf, Node, view_node
from fastad.core.storage import Storage

if TYPE_CHECKING:
    from fastad.core.attached import Attached
else:
    Attached = object

Function = TypeVar("Function", bound=Callable[..., Any])


class Tensor(Attached):
    """An array that can be differentiated and recorded, with the behaviour of `torch.Tensor`."""

    __slots__ = ("__weakref__", "_base", "_grad", "_hooks", "_node", "_storage", "_synced", "_weak")
    __array_priority__ = 1000  # so that `array * tensor` is the tensor's to compute

    _storage: Storage
    _node: Node | None
    _grad: Any  # a tensor or None, or an array that a replay has left
    _base: Tensor | None  # what this is a view of, for autograd
    _hooks: Hooks | None  # those of its node. A leaf keeps them while it requires no grad
    _synced: int  # the storage's version when a view's node was derived
    _weak: bool  # stands for a Python number, and promotes as one

    @property
    def shape(self) -> Size:
        """The size of each axis."""
        return SIZES[self._storage.array.shape]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._storage.array.ndim

    @property
    def dtype(self) -> DType:
        """The type of the elements, which also equals its name and its NumPy dtype."""
        return public_dtype(self._storage.array.dtype)

    @property
    def device(self) -> device:
        """Where the elements are kept."""
        return self._storage.device

    @property
    def requires_grad(self) -> bool:
        """Whether autograd tracks this tensor. It can be set on a floating or complex leaf."""
        return self._edge() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise RuntimeError("requires_grad can only be changed on a leaf; use detach() instead")
        if self._storage.array.dtype.kind not in INEXACT:
            raise RuntimeError(
                f"requires_grad: only floating point and complex tensors can require grad, "
                f"not {self.dtype}"
            )
        self._node, self._base = Leaf(self) if wanted else None, None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """This tensor, after setting its `requires_grad`."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether no operation that autograd tracks has made this tensor."""
        return (node := self._edge()) is None or isinstance(node, Leaf)

    @property
    def grad_fn(self) -> GradFn | None:
        """The operation that made this tensor, or None. The operations are not torch's."""
        node = self._edge()
        return None if node is None or isinstance(node, Leaf) else GradFn(node)

    @property
    def grad(self) -> Tensor | Any:  # not `| None`, or checkers would refuse every `x.grad.sum()`
        """The gradient that backward passes have added up, or None before the first."""
        if type(self._grad) is np.ndarray:
            self._grad = wrap(Storage(self._grad).backdated())
        if mode.recorder:
            mode.recorder.reads_grad(self)
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f"grad must be a Tensor or None, not {type(grad).__name__}")
            if (grad.shape, grad.dtype, grad.device) != (self.shape, self.dtype, self.device):
                raise RuntimeError(
                    f"grad must have the tensor's shape {self.shape} and dtype {self.dtype} on "
                    f"{self.device}, not {grad.shape} and {grad.dtype} on {grad.device}"
                )
        if mode.recorder:
            mode.recorder.sets_grad(self)
        self._grad = undressed(grad)

    def _edge(self) -> Node | None:
        """The node of this tensor's present value."""
        if mode.recorder:
            mode.recorder.meet(self)
        return self._node if self._base is None else self._view_edge()

    def _viewed_as(self, storage: Storage) -> Tensor:
        """Nothing is recorded here: a recorder derives a view's row when the view is read."""
        if not mode.grad_enabled:
            return wrap(storage)
        view = wrap(storage, (edge := self._edge()) and view_node(storage, edge))
        view._base = self if self._base is None else self._base
        view._synced = storage.clock.version
        return view

    def _follow(self, node: Node | None) -> None:
        """Move on to the node of a new value. Hooks stay with the old one, as in torch."""
        self._node, hooks, self._hooks = node, self._hooks, None
        if node and hooks and RETAINS_GRAD in hooks:
            node.hooks = self._hooks = {RETAINS_GRAD: hooks.pop(RETAINS_GRAD)}

    def _root(self) -> Tensor:
        """The tensor that this is a view of, unless that has since been given other memory."""
        base = self._base
        while base is not None and base._base is not None:
            base = base._base
        self._base = base if base is not None and base._storage in self._storage.lineage() else None
        return self if self._base is None else self._base

    def _view_edge(self) -> Node | None:
        if self._synced != self._storage.clock.version and (base := self._root()) is not self:
            node, self._synced = base._node, self._storage.version
            for view in reversed(self._storage.lineage(base._storage)):
                node = view_node(view, node)
            self._follow(node)
        return self._node

    __hash__ = object.__hash__


class StandIn(Tensor):
    """A plain tensor, dressed as the array or number that plain Python would have in its place.

    It has no state of its own. fastad's functions undress it, with `to_tensor`.
    """

    __slots__ = ("_plain",)
    _plain: Tensor

    def __new__(cls, plain: Tensor) -> Self:
        self = object.__new__(cls)
        self._plain = plain
        return self

    @property
    def shape(self) -> Any:
        """The size of each axis, in a plain tuple as an array has it."""
        return self._plain._storage.array.shape


def forward_attribute(name: str) -> None:
    """Have a stand-in read and set this attribute on its plain tensor."""

    def assign(self: StandIn, value: Any) -> None:
        setattr(self._plain, name, value)

    setattr(StandIn, name, property(attrgetter(f"_plain.{name}"), assign))


for _name in (*Tensor.__slots__[1:], "_edge", "_follow", "_root", "_viewed_as"):
    forward_attribute(_name)


def undressed(value: Any) -> Any:
    return value._plain if isinstance(value, StandIn) else value


def wrap(
    storage: Storage, node: Node | None = None, weak: bool = False, kind: type[Tensor] = Tensor
) -> Tensor:
    tensor = object.__new__(kind)
    tensor._storage, tensor._node, tensor._weak = storage, node, weak
    tensor._base = tensor._grad = tensor._hooks = None
    return tensor


def constant(array: np.ndarray, weak: bool = False) -> Tensor:
    """A tensor that takes over an array which nothing else refers to."""
    storage = Storage(array).set_portable(True) if array.ndim else Storage(array)
    if mode.recorder:
        mode.recorder.created(storage)
    return wrap(storage, weak=weak)


def plain_array(operation: str, array: np.ndarray) -> np.ndarray:
    """A view of a user's array that they cannot reshape, with a supported dtype."""
    if type(array) is not np.ndarray and hasattr(array, "mask"):
        raise TypeError(f"{operation}: masked arrays are not supported; fill or compress it first")
    if array.dtype in SUPPORTED:
        return array.view(np.ndarray)
    if array.dtype.kind == "u":
        raise TypeError(
            f"{operation}: dtype {array.dtype} is not supported; convert the array with "
            ".astype(np.int64) or .astype(float)"
        )
    native = np.array(array, checked_dtype(operation, array.dtype.newbyteorder("=")))
    native.flags.writeable = False  # a write to this copy would be lost
    return native


def described(value: Any) -> str:
    """The type of what should have been a tensor, and for one of pandas's the cure."""
    cure = "; convert it with .to_numpy()" if hasattr(value, "to_numpy") else ""
    return f"{type(value).__name__}{cure}"


def to_tensor(operation: str, value: Any) -> Tensor:
    """A tensor with torch's meaning: the one given, or one over the memory of a NumPy array."""
    if type(value) is Tensor:
        return value
    if isinstance(value, Tensor):
        return undressed(value)
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{operation}: expected a Tensor or NumPy array, not {described(value)}")
    array = plain_array(operation, value)
    if not mode.recorder:
        return wrap(Storage(array))
    return wrap(mode.recorder.share(array)) if value.dtype.isnative else constant(array)


def method(function: Function) -> Function:
    """Make a function a method of Tensor too."""
    setattr(Tensor, function.__name__, function)
    return function


def attribute(getter: Function, setter: Any = None, name: str | None = None) -> Function:
    """Make a function a property of Tensor too."""
    setattr(Tensor, name or getter.__name__, property(getter, setter))
    return getter
