"""All that a replay takes from a run, so that two runs can be compared."""

import hashlib
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.engine import reachable
from fastad.autograd.function_node import FunctionNode
from fastad.core.calls import ArrayResult
from fastad.core.devices import on_host
from fastad.core.fields import Fields
from fastad.core.tensor import Tensor
from fastad.core.trees import children, is_container
from fastad.graph.passes.simplify import simplify
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import CALLBACK
from fastad.graph.tape import FlatTape
from fastad.jit.equality import IMMUTABLE
from fastad.jit.recording.callbacks import Callback
from fastad.jit.recording.operands import place_of
from fastad.jit.recording.run import Run


class Signature(NamedTuple):
    guards: list[bytes]  # the values that Python read
    codes: frozenset[CodeType]  # that ran, and whose state is therefore watched
    rest: tuple[Any, ...]

    def covers(self, later: "Signature") -> bool:
        """Whether this run's recording will do for a later run."""
        return self.rest == later.rest and later.codes <= self.codes


def signature_of(run: Run) -> Signature:
    """It must be taken before a backward pass adds its residuals to the tape."""
    tape, digest = run.rows.tape, hashlib.sha256()
    if run.recorder.functions.has_callbacks or run.recorder.handing.has_lifted_guards:
        tape = simplify(tape)  # since dead rows hold the values of this call
    kinds: dict[Any, int] = {}  # without their lines, of which the caller's may be one
    numbers = [kinds.setdefault(kind[:-1], len(kinds)) for kind in tape.distinct_kinds()]
    for part in np.take(numbers, tape.kinds), np.array(tape.operands), *tape.constants:
        digest.update(part.tobytes())
    sources: list[Any] = []
    for position, each in enumerate(run.rows.inputs):
        if position in run.recorder.arrays.contents or each.array is not each.storage.array:
            digest.update(on_host(each.array).tobytes())
        elif not each.passed:
            is_old = each.storage.serial < run.rows.start
            sources.append((position, each.storage.serial if is_old else place_of(each.array)))
    outputs = {output: position for position, output in enumerate(run.outputs)}
    rows = [
        (primitive, _comparable(param, {}) if primitive is CALLBACK else param, *rest)
        for primitive, param, *rest in kinds
    ]
    outer = [
        (
            each.passed or each.storage.serial,
            each.grad_is_set,
            each in run.switched,
            each in run.new_data,
        )
        for each in run.recorder.outer.values()
    ]
    modes = [(id(attributes), training) for attributes, training in run.modes]
    effects = (
        tape.outputs.copy(),
        tape.writes,
        outer,
        [grad is None for grad in run.new_grads.values()],
        modes,
        [place.key for place, _ in run.effects],
    )
    rest = digest.digest(), sources, rows, effects, _comparable(run.handed_on, outputs), _graph(run)
    return Signature(_guards(run.rows.tape), frozenset(run.watch.reach.entered.values()), rest)


def _guards(tape: FlatTape) -> list[bytes]:
    if all(kind[0] is not p.guard for kind in tape.distinct_kinds()):
        return []
    rows = tape.rows()
    guards = (row.operands for row in rows if row.primitive is p.guard)
    expected = (rows[second] for first, second in guards if first != second)
    return [tape.constants[row.param].tobytes() for row in expected]


def _graph(run: Run) -> list[Any]:
    """The shape of the autograd graph. What users' hooks and Functions keep cannot be compared."""
    start = run.rows.start
    nodes = reachable(filter(None, (each._edge() for each in run.differentiable)), start)
    places = {
        node: place for place, node in enumerate(each for each in nodes if each.serial > start)
    }
    return [
        object()
        if node.hooks or isinstance(node, FunctionNode)
        else (node.primitive, *(edge and places.get(edge, -1) for edge in node.edges))
        for node in places
    ]


class _Same:
    """Equal to another of the same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _comparable(value: Any, outputs: dict[Tensor, int]) -> Any:
    if isinstance(value, Tensor | ArrayResult):
        place = outputs.get(value if isinstance(value, Tensor) else value.tensor, object())
        return type(value), place, isinstance(value, ArrayResult) and value.form
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, IMMUTABLE):
        return type(value), repr(value)
    if isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, Callback):
        parts = list(vars(value).values())
    elif is_container(value):
        parts = [*(value if isinstance(value, dict) else ()), *children(value)]
    else:
        return _Same(value)
    kind = value.kind if isinstance(value, Fields) else type(value)
    return kind, [_comparable(part, outputs) for part in parts]
