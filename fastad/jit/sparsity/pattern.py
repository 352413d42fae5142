"""The pattern of a derivative: which cotangents of the inputs read which of the outputs.

It is found on the tape of a backward pass, rather than of the function, since that has what hooks,
users' Functions and `detach` make of it. The rows of that pass are then left to die.
"""

from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.derivative import Derivative, repeated
from fastad.common.lazy import imported
from fastad.core.entries import with_hook
from fastad.core.tensor import Tensor
from fastad.graph.loops import ancestors
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import CALLBACK
from fastad.jit.recording.recorder import Recorder
from fastad.jit.sparsity.flow import Flow, nothing
from fastad.jit.sparsity.indices import Recorded
from fastad.jit.sparsity.walk import Walk


class Pattern(NamedTuple):
    """A CSR `matrix` of truth values. It `is_opaque` if Python takes part in the backward pass."""

    matrix: Any
    is_opaque: bool


def pattern_of(recorder: Recorder, derivative: Derivative, variables: list[Tensor]) -> Pattern:
    """With a row for each element of the outputs, and a column for each of the inputs.

    It holds for any values of the `variables`. An index that comes from elsewhere gets a guard.
    """
    outputs: Any = derivative.outputs
    inputs: Any = derivative.inputs
    rows, calls = recorder.rows, recorder.functions
    varying, first = [recorder.row(each._storage) for each in variables], len(rows.tape)
    probes = [
        repeated(1, y.shape, y.dtype.dtype, y.device).clone() if root else None
        for root, y in zip(derivative.roots, outputs, strict=True)
    ]
    seeds = [None if each is None else recorder.row(each._storage) for each in probes]
    refusal, has_read, rows.refusal, calls.has_read_outside = (
        rows.refusal, calls.has_read_outside, None, False,
    )  # fmt: skip
    try:
        pulled = derivative.with_graph(False).pull(probes)
        is_incomplete = bool(rows.refusal) or calls.is_in_callback
        may_branch = calls.has_read_outside
    finally:
        rows.refusal = refusal or rows.refusal
        calls.has_read_outside |= has_read
    results = [None if each is None else recorder.row(each._storage) for each in pulled]
    known = Recorded(recorder, [*varying, *(each for each in seeds if each is not None)])
    added = {number: known.rows[number].primitive for number in range(first, len(rows.tape))}
    guards = [number for number, primitive in added.items() if primitive is p.guard and may_branch]
    has_hooks = any(node.hooks for node in derivative.nodes_from(derivative.roots))

    def found() -> Any:
        flow, sizes = Flow(), [each.numel() for each in outputs]
        nodes = flow.new((sum(sizes),))
        parts = zip(seeds, np.split(nodes, np.cumsum(sizes)), outputs, strict=False)
        given = {seed: part.reshape(1, *y.shape) for seed, part, y in parts if seed is not None}
        wanted = [*guards, *(each for each in results if each is not None)]
        walk = Walk(flow, known.rows, rows.tape.constants, known)
        sources: dict[Any, Any] = dict(zip(wanted, walk.run(given, wanted, first), strict=True))
        columns = [
            nothing((x.numel(),)) if (own := sources.get(number)) is None else own.reshape(-1)
            for number, x in zip(results, inputs, strict=True)
        ]
        ends = np.concatenate([nothing((0,)), *columns])
        if is_incomplete or any(sources[each] is not None for each in guards):
            ends[:] = flow.merged(nodes, (0,))  # Python has seen a cotangent, and no row says how
        return flow.matrix(nodes, ends)

    imported("scipy.sparse:")
    is_opaque = is_incomplete or may_branch or has_hooks or CALLBACK in added.values()
    return Pattern(with_hook(False, found), is_opaque)


def has_branched(recorder: Recorder, variables: list[Tensor]) -> bool:
    """Whether Python may have chosen its path by the values of the `variables`."""
    rows = recorder.rows.tape.rows()
    guards = [number for number, row in enumerate(rows) if row.primitive is p.guard]
    varying = {recorder.row(each._storage) for each in variables}
    return recorder.functions.has_read_outside and not varying.isdisjoint(ancestors(rows, guards))
