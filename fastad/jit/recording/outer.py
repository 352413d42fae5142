"""The tensors that are older than a recording: its arguments, and those that it captures."""

from collections.abc import Iterable
from dataclasses import dataclass

from fastad.core.lines import users_line
from fastad.core.node import Leaf, Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor
from fastad.jit.recording.rows import Rows


@dataclass(eq=False)
class OuterTensor:
    """A tensor that is older than the recording, as it was first seen.

    One that is `passed`, as an argument or as another's `.grad`, may be a different tensor in the
    next call. But if the function could also reach it by name, then it is `pinned`, since nothing
    tells the two uses apart.
    """

    tensor: Tensor
    storage: Storage
    passed: bool
    edge: Node | None = None
    pinned: bool = False
    grad_is_set: bool = False


class OuterTensors(dict[int, OuterTensor]):
    """Each by its storage's serial, with what the function does to them besides writing."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.grads_read: dict[OuterTensor, OuterTensor | None] = {}
        self.rebound: dict[Tensor, OuterTensor] = {}  # those that were given other memory
        self.differentiated: set[Node] = set()  # reached by a backward pass
        self.goals: set[Node] = set()

    def admit(self, tensor: Tensor) -> OuterTensor:
        """Note a tensor that is passed."""
        rows, serial = self._rows, tensor._storage.serial
        if serial not in self:
            is_captured = serial in rows.positions or serial in rows.views
            self._add(tensor, passed=True).pinned = is_captured
            if not is_captured:
                rows.add_input(tensor._storage, passed=True)
        return self[serial]

    def meet(self, tensor: Tensor) -> None:
        """Any tensor is being used. One that is old and not passed is captured."""
        if (serial := tensor._storage.serial) < self._rows.start and serial not in self:
            for storage in tensor._storage.lineage():
                if outer := self.get(storage.serial):
                    outer.pinned = True
            self._add(tensor, passed=False)

    def _add(self, tensor: Tensor, passed: bool) -> OuterTensor:
        outer = self[tensor._storage.serial] = OuterTensor(tensor, tensor._storage, passed)
        outer.edge = tensor._edge()
        return outer

    def find(self, tensor: Tensor) -> OuterTensor | None:
        self.meet(tensor)
        return self.known(tensor)

    def known(self, tensor: Tensor) -> OuterTensor | None:
        return self.get(tensor._storage.serial) or self.rebound.get(tensor)

    def rebinds(self, tensor: Tensor) -> None:
        """A tensor is about to get another storage."""
        if outer := self.find(tensor):
            self.rebound[tensor] = outer

    def hooks(self, tensor: Tensor) -> None:
        """A tensor's hooks are about to change."""
        if self.find(tensor):
            self._rows.refuse(f"it changes the hooks of a tensor from outside, at {users_line()}")

    def reads_grad(self, tensor: Tensor) -> None:
        outer = self.find(tensor)
        if outer and not outer.grad_is_set and outer not in self.grads_read:
            self.grads_read[outer] = None if tensor._grad is None else self.admit(tensor._grad)

    def sets_grad(self, tensor: Tensor) -> None:
        if outer := self.find(tensor):
            outer.grad_is_set = True

    def differentiates(self, reached: list[Node], visited: list[Node], goals: set[Node]) -> None:
        """A backward pass is about to run the rules of `visited`."""
        edges = {outer.edge for outer in self.values()}
        if any(node.serial < self._rows.start or node in edges for node in visited):
            self._rows.refuse(
                f"the backward pass at {users_line()} goes through a graph built before the call",
                "build that part inside the function too, or detach it",
            )
        self.differentiated.update(node for node in reached if node in edges)
        self.goals.update(node for node in goals if node in edges)

    def finish(self, reachable: Iterable[Storage]) -> None:
        named = {each.serial for storage in reachable for each in storage.lineage()}
        for serial, outer in list(self.items()):
            outer.pinned |= outer.passed and serial in named
            edge = outer.tensor._edge()
            if edge is not outer.edge and edge is not None and not isinstance(edge, Leaf):
                self._rows.refuse(
                    f"it gives a tensor of shape {edge.shape} from outside a new autograd history",
                    "write to it under no_grad(), or return the new value",
                )
