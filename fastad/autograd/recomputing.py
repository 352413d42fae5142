"""Trade time for memory: drop a function's graph, and run it again in the backward pass."""

from collections.abc import Callable, Sequence
from typing import Any

from fastad.autograd.engine import already_freed, propagate, reachable, spoiled
from fastad.common.dtypes import FLOAT64
from fastad.core.arguments import dressed_like
from fastad.core.mode import mode, next_serial, switched
from fastad.core.node import Joint, Leaf, Node
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import closed, leaves, opened, replaced
from fastad.graph.primitives import basic as p
from fastad.ops.generator import get_rng_state, set_rng_state


def _run(function: Callable[[], Any]) -> tuple[Any, list[Tensor], list[Node], int]:
    """Its results, those of them that it has computed, all their nodes, and its first serial."""
    start, results = next_serial(), opened(function())
    tensors = {id(leaf): leaf for leaf in leaves(results) if isinstance(leaf, Tensor)}.values()
    outputs = [
        x
        for x in tensors
        if (edge := x._edge()) and edge.serial > start and not isinstance(edge, Leaf)
    ]
    return results, outputs, reachable(filter(None, (x._edge() for x in outputs)), start), start


def recomputed(function: Callable[[], Any], repeats_draws: bool = True) -> Any:
    """What `function` gives. A tape chooses for itself what to keep, and `vmap` cannot resume."""
    if not mode.grad_enabled or mode.recorder or mode.levels or mode.saves_copies:
        return function()
    state = get_rng_state() if repeats_draws else None
    results, outputs, nodes, start = _run(function)
    ends = [node for node in nodes if node.serial < start]
    values = (each for node in nodes[len(ends) :] for each in (node.saved or {}).values())
    older = [
        each for each in values if type(each) is tuple and each[0].lineage()[-1].serial < start
    ]
    node = _Recomputed(
        p.argument, ends, (function, state), (), FLOAT64, {-1: 0, **dict(enumerate(older))}
    )
    new = {
        id(x): dressed_like(x, wrap(x._storage, node.result(at, x._storage.array), x._weak))
        for at, x in enumerate(outputs)
    }
    return closed(replaced(results, lambda leaf: new.get(id(leaf), leaf)))


class _Recomputed(Joint):
    """It saves the older values that the function's graph did, to see that none has changed."""

    __slots__ = ()
    name = "checkpoint"

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Sequence[tuple[Tensor, bool] | None]:
        if self.saved is None:
            raise already_freed(self.name)
        for storage, version in (each for each in self.saved.values() if each):
            if storage.version != version:
                raise spoiled(self.name, storage)
        (function, state), present, create_graph = self.param, get_rng_state(), mode.grad_enabled
        try:
            set_rng_state(present if state is None else state)
            with switched(grad_enabled=True):
                _, outputs, nodes, start = _run(function)
        finally:
            if state is not None:
                set_rng_state(present)
        seeds: list[Any] = [
            (outputs[at]._edge(), g) for at, g in cotangents.items() if at < len(outputs)
        ]
        is_same = [root.shape for root, _ in seeds] == [g.shape for g in cotangents.values()]
        if not is_same or [node for node in nodes if node.serial < start] != self.edges:
            raise RuntimeError(
                "checkpoint: run again, the function used other tensors or gave other shapes; "
                "pass what changes as an argument, and do not write to it"
            )
        targets = [
            edge for edge, is_wanted in zip(self.edges, wanted, strict=True) if edge and is_wanted
        ]
        found = propagate(seeds, targets, create_graph, create_graph, masked, barrier=start)
        return [edge and found.get(edge) for edge in self.edges]
