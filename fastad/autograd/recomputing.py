"""Trade time for memory: drop a function's graph, and run it again in the backward pass."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.autograd.engine import already_freed, propagate, reachable, spoiled
from fastad.common.dtypes import FLOAT64
from fastad.core.arguments import dressed_like
from fastad.core.mode import mode, next_serial, switched
from fastad.core.node import Joint, Leaf, Node
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import closed, leaves, opened, replaced
from fastad.graph.primitives import basic as p
from fastad.ops.generator import default_generator, get_rng_state, set_rng_state

_SAMPLED = 16  # elements of each result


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


def _sample(outputs: list[Tensor]) -> np.ndarray:
    """A few of their values, by which to tell a run that went otherwise."""
    arrays = [each._storage.array for each in outputs if not each._storage.is_on_gpu]
    return np.concatenate([np.zeros(0), *(each.flat[-_SAMPLED:] for each in arrays)])


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    """By more than rounding, as between a compiled function's first call and its replays."""
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return first.shape != second.shape or not np.allclose(first, second, 0, 1e-3 * scale, True)


def _run_noting_writes(function: Callable[[], Any]) -> tuple[Any, bool]:
    """What `_run` gives, and whether it wrote to an older tensor other than the generator's."""
    outer, written = mode.written, set[int]()
    with switched(written=written):
        ran = _run(function)
    if outer is not None:
        outer |= written
    own = {each._storage.serial for each in (default_generator._key, default_generator._counter)}
    return ran, any(serial < ran[-1] for serial in written - own)


def recomputed(
    function: Callable[[], Any], repeats_draws: bool = True, is_exact: bool = False
) -> Any:
    """What `function` gives. A tape chooses for itself what to keep, and `vmap` cannot resume.

    If it `is_exact`, a second run must change nothing: one that writes to older tensors keeps its
    graph, and one that then gives other values raises.
    """
    if not mode.grad_enabled or mode.recorder or mode.levels or mode.saves_copies:
        return function()
    state = get_rng_state() if repeats_draws else None
    (results, outputs, nodes, start), has_written = _run_noting_writes(function)
    if is_exact and has_written:
        return closed(results)
    ends = [node for node in nodes if node.serial < start]
    values = (each for node in nodes[len(ends) :] for each in (node.saved or {}).values())
    older = [
        each for each in values if type(each) is tuple and each[0].lineage()[-1].serial < start
    ]
    param = function, state, _sample(outputs) if is_exact else None
    node = _Recomputed(p.argument, ends, param, (), FLOAT64, {-1: 0, **dict(enumerate(older))})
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
        function, state, sample = self.param
        present, create_graph = get_rng_state(), mode.grad_enabled
        try:
            set_rng_state(present if state is None else state)
            with switched(grad_enabled=True):
                _, outputs, nodes, start = _run(function)
        finally:
            if state is not None:
                set_rng_state(present)
        if sample is not None and _differ(sample, _sample(outputs)):
            raise RuntimeError(
                "checkpoint: run again, the steps gave other values; they must not depend on "
                "Python state that changes, such as NumPy's generator"
            )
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
