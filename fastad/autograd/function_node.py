"""One call of a user's `Function` in the autograd graph.

The node keeps the tensors of the call's context apart from the rest, and builds the context again
for each use. So a tape can supply other tensors, and a batch can be taken apart.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.context import Forward, run_derivative
from fastad.autograd.derivative import repeated
from fastad.autograd.engine import already_freed, reachable, spoiled
from fastad.autograd.foreign import Outcome, results_of
from fastad.autograd.linearity import is_linear
from fastad.common.dtypes import FLOAT64, INEXACT
from fastad.core.apply import cast, in_order
from fastad.core.batched import Batched, levels_of, own_edge, spread
from fastad.core.devices import moved
from fastad.core.mode import mode
from fastad.core.node import Joint, Node
from fastad.core.tensor import Tensor, constant, to_tensor, wrap
from fastad.core.trees import join_tensors, leaves
from fastad.core.write import rebase
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.tasks import Shape

Kind = tuple[Shape, np.dtype, Any]  # and a device
Parts = Sequence[tuple[Tensor, bool] | None]

_LABEL = Primitive("Function", Family.LEAF, np.asarray)


class _Call(NamedTuple):
    """What a node knows besides its tensors."""

    function: Any
    needs: tuple[bool, ...]
    inputs: tuple[Kind | None, ...]
    outputs: tuple[Kind | None, ...]
    materializes: bool
    context: Any  # None if it must be recalled, by the handle that is the last saved tensor
    checked: int  # so many of the tensors were saved for backward
    as_input: dict[int, int]  # this and the next say where a saved tensor stands in the call
    as_output: dict[int, int]
    has_left: bool  # see `Forward`


def _kind(value: Any) -> Kind | None:
    return (value.shape, value.dtype.dtype, value.device) if isinstance(value, Tensor) else None


def _positions(tensors: list[Tensor], among: Sequence[Any]) -> dict[int, int]:
    places = {id(each): position for position, each in enumerate(among)}
    return {slot: places[id(each)] for slot, each in enumerate(tensors) if id(each) in places}


def link_outputs(function: Any, args: Any, edges: list[Any], outcome: Outcome, start: int) -> Any:
    """The results of a call that began at the serial `start`, as the outputs of one node."""
    done: Forward = outcome.results
    tensors, context = list(done.tensors), outcome.note
    if outcome.handle is not None and done.layout is None:
        tensors, context = [*tensors, outcome.handle], None
    as_input, as_output = _positions(tensors, args), _positions(tensors, done.outputs)
    as_output = {s: i for s, i in as_output.items() if i in done.dirty or s not in as_input}
    call = _Call(
        function,
        tuple(edge is not None for edge in edges),
        tuple(map(_kind, args)),
        tuple(map(_kind, done.outputs)),
        done.materializes,
        context,
        sum(each is not None for each in outcome.note[0]),
        as_input,
        {slot: i for slot, i in as_output.items() if i not in done.constant},
        done.has_left,
    )
    kept = [each.detach().clone() for each in tensors] if mode.saves_copies else tensors
    saved = {slot: (each._storage, each._storage.version) for slot, each in enumerate(kept)}
    node = FunctionNode(_LABEL, edges, call, (), FLOAT64, saved)
    node.originals, node.outcome = {} if mode.saves_copies else dict(enumerate(tensors)), outcome
    levels, outputs = levels_of(leaves(args)), list(done.outputs)
    for position, output in enumerate(outputs):
        if not isinstance(output, Tensor):
            continue
        is_linked = any(edges) and output.dtype.kind in INEXACT and position not in done.constant
        edge = node.result(position, output._storage.array) if is_linked else None
        if position in done.dirty:
            if edge:
                rebase(function.__name__, output, edge)
            continue
        if levels or output._storage.lineage()[-1].serial < start:
            # A write to the output must not reach an input, and no example may share a gradient.
            whole = p.clone(spread(output, levels), param="C")._storage
            outputs[position] = wrap(Batched(whole, levels) if levels else whole, edge)
        else:
            outputs[position] = wrap(output._storage.alias(), edge)
    for slot in call.as_output:
        node.originals.pop(slot, None)  # which would keep this node alive
    outcome.results = None
    return outputs[0] if done.is_single else tuple(outputs)


class FunctionNode(Joint):
    """A copy that is made for a replay has neither `originals` nor an `outcome`."""

    __slots__ = ("originals", "outcome")
    originals: dict[int, Tensor]
    outcome: Outcome | None

    @property
    def name(self) -> str:
        return self.param.function.__name__

    def users_objects(self) -> list[Any]:
        return [self.param.function, self.param.context]

    def users_attributes(self) -> dict[str, Any]:
        if (context := self.param.context) is None:
            return {}
        if self.saved is not None:
            return join_tensors(context, self._restored())[2]
        kept = context[2].items()  # the backward pass has freed those that hold tensors
        return {name: each for name, each in kept if all(x is not Tensor for x in leaves(each))}

    def has_inner_graph(self) -> bool:
        originals = self.originals.items()
        return any(
            each.requires_grad for slot, each in originals if slot not in self.param.as_input
        )

    def _restored(self) -> list[Tensor]:
        call: _Call = self.param
        if self.saved is None:
            raise already_freed(self.name)
        tensors, originals = [], getattr(self, "originals", {})
        for slot, (storage, version) in self.saved.items():
            if storage.version != version and (slot < call.checked or slot not in originals):
                raise spoiled(self.name, storage)
            if slot in call.as_output and storage.array.dtype.kind in INEXACT:
                tensors.append(wrap(storage, self.result(call.as_output[slot], storage.array)))
            elif slot in originals and originals[slot]._storage is storage:
                tensors.append(originals[slot])
            else:
                position = call.as_input.get(slot)
                edge = None if position is None else self.edges[position]
                tensors.append(wrap(storage, own_edge(edge)))
        return tensors

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Parts:
        call: _Call = self.param
        if mode.transposing and hasattr(call.function, "jvp"):
            return _Pushforward.standing_in(self, cotangents, wanted)
        run, reads = partial(_derivative, call, "backward", self._restored()), mode.floats_read
        gradients = _transposable(call, run, cotangents) if mode.transposing else run(cotangents)
        gradients = _marked(call, "backward", reads, self.edges, cotangents, gradients)
        if not retain and self.saved:
            self.originals, self.outcome = {}, None
        pairs = zip(gradients, wanted, strict=True)
        return [
            (each, masked) if is_wanted and each is not None else None for each, is_wanted in pairs
        ]


def _derivative(call: _Call, method: str, tensors: list[Tensor], given: dict[int, Tensor]) -> Any:
    """Run `backward`, or `jvp`, which goes the other way."""
    name = f"{call.function.__name__}.{method}"
    if not hasattr(call.function, method):
        raise NotImplementedError(f"{name}: the Function has no such static method")
    sources, targets = (
        (call.inputs, call.outputs) if method == "jvp" else (call.outputs, call.inputs)
    )
    values = [in_order(given[place]) if place in given else None for place in range(len(sources))]
    for position, kind in enumerate(sources):
        if values[position] is None and kind and call.materializes:
            values[position] = p.clone(repeated(0, *kind), param="C")
    results = results_of(
        partial(run_derivative, call.function, call.needs, call.context, method), tensors, *values
    )
    if len(results) < len(targets) or any(each is not None for each in results[len(targets) :]):
        raise RuntimeError(
            f"{name}: returned an incorrect number of gradients (expected {len(targets)}, got "
            f"{len(results)})"
        )
    return [
        _fitted(name, *each) for each in zip(range(len(targets)), results, targets, strict=False)
    ]


def _fitted(name: str, position: int, result: Any, kind: Kind | None) -> Tensor | None:
    if result is None:
        return None
    if kind is None:
        raise RuntimeError(
            f"{name}: returned a gradient at position {position}, which has no tensor"
        )
    result, (shape, dtype, device) = to_tensor(name, result), kind
    sizes = zip(reversed(shape), reversed(result.shape), strict=False)
    if result.ndim < len(shape) or any(size not in (1, found) for size, found in sizes):
        raise RuntimeError(
            f"{name}: returned an invalid gradient at position {position}: got shape "
            f"{result.shape}, but expected one that is compatible with {shape}"
        )
    if result.is_complex() and dtype.kind != "c":
        raise RuntimeError(
            f"{name}: returned a complex gradient at position {position}, for a real input; "
            "return its .real"
        )
    return moved(cast(p.sum_to(result, shape), dtype), device)


def _transposable(call: _Call, run: Any, cotangents: dict[int, Tensor]) -> Any:
    """Forward mode is the derivative of `backward` in its cotangents, so it must be linear."""
    error = NotImplementedError(
        f"{call.function.__name__}: forward mode needs a static method `jvp`, or a `backward` that "
        "is differentiable and linear in its gradients; jacrev and vjp need neither"
    )
    try:
        gradients = run(cotangents)
    except RuntimeError as cause:
        raise error from cause
    if sources := _edges(cotangents):
        needed = [each for each, need in zip(gradients, call.needs, strict=True) if need]
        is_linked = all(each is None or _is_linked(each, sources) for each in needed)
        if not is_linked or not is_linear(run, cotangents):
            raise error
    return gradients


def _edges(tensors: dict[int, Tensor]) -> list[Node]:
    return [edge for each in tensors.values() if (edge := each._edge())]


def _is_linked(result: Tensor, sources: list[Node]) -> bool:
    edge, oldest = result._edge(), min((source.serial for source in sources), default=0)
    return edge is not None and not set(sources).isdisjoint(reachable([edge], oldest))


def _marked(
    call: _Call, method: str, reads: int, inputs: Any, given: dict[int, Tensor], results: Any
) -> Any:
    """A derivative's results, made to raise if differentiated in what they used as plain values."""
    if not mode.grad_enabled or not (call.has_left or mode.floats_read > reads):
        return results

    def marked(result: Tensor) -> Tensor:
        lost = [*inputs, *(() if _is_linked(result, _edges(given)) else _edges(given))]
        node = _Lost(_LABEL, lost, f"{call.function.__name__}.{method}", (), FLOAT64, {})
        one = constant(np.ones((), result.dtype.dtype))._storage
        return result * wrap(one, node.result(0, one.array))  # a term would vanish in forward mode

    return [None if each is None else marked(each) for each in results]


class _Lost(Joint):
    """Stands for what a `backward` computed outside tensors."""

    __slots__ = ()

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Parts:
        raise RuntimeError(
            f"{self.param} uses values that have left tensors, as by `.numpy()` or `.item()`, so "
            "it has no derivative of its own; for a second derivative, compute it with tensors, or "
            "with the `apply` of another Function"
        )


class _Pushforward(Joint):
    """Stands for a `backward` that is never run, and has the user's `jvp` as its transpose."""

    __slots__ = ()

    @staticmethod
    def standing_in(of: FunctionNode, cotangents: dict[int, Tensor], wanted: Any) -> Parts:
        call: _Call = of.param
        edges: list[Node | None] = [None] * len(call.outputs)
        for position, cotangent in cotangents.items():
            edges[position] = cotangent._edge()
        node = _Pushforward(_LABEL, edges, (call, of._restored(), of.edges), (), FLOAT64, {})
        parts: list[Any] = [None] * len(wanted)
        for position, kind in enumerate(call.inputs):
            if kind and wanted[position]:
                storage = repeated(0, *kind)._storage
                parts[position] = wrap(storage, node.result(position, storage.array)), False
        return parts

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Parts:
        (call, tensors, inputs), reads = self.param, mode.floats_read
        tangents = _derivative(call, "jvp", tensors, cotangents)
        tangents = _marked(call, "jvp", reads, inputs, cotangents, tangents)
        return [None if each is None else (each, masked) for each in tangents]
