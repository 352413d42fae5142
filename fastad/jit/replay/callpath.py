"""Generate the one function that a replay goes through: check, run natively, hand back.

This is where small problems are won, so nothing is walked or looked up that can be spelled out.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.common.forks import Lock
from fastad.core.calls import FORMS, ArrayResult, InstanceResult
from fastad.core.fields import Fields, instance_of
from fastad.core.node import Leaf
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import children, is_container, rebuilt
from fastad.graph.program import Program
from fastad.jit.backward.node import ReplayNode
from fastad.jit.backward.template import GraphTemplate
from fastad.jit.misses import Kind, Miss
from fastad.jit.recording.callbacks import CallbackScope
from fastad.jit.recording.outer import OuterTensor
from fastad.jit.replay.preconditions import Preconditions
from fastad.jit.source import tuple_of
from fastad.kernels.cuda.array import DeviceArray
from fastad.kernels.executable import Executable, Status
from fastad.kernels.runtime.result_pool import POOLED_BYTES, pooled_empty

Replay = Callable[..., Any]


def generate_replay(
    checks: Preconditions,
    executable: Executable,
    template: GraphTemplate | None,
    ends: list[OuterTensor],
    lock: Lock,
) -> Replay:
    """`replay(args, kwargs)`, which gives the results or a `Miss`, or `inputs_only`.

    A call that `skips_shapes` leaves shapes and dtypes to the interpreter, which checks them far
    faster but last, and without saying which changed.
    """
    path, recorder = _CallPath(checks), checks.recorder
    outputs = path.execute(executable, [lock, *recorder.locks] if recorder.rows.tape.writes else [])
    path.hand_back(outputs, template, ends)
    return path.script.function("args, kwargs, skips_shapes=False, inputs_only=False")


def _allocator(nbytes: int, is_on_gpu: bool) -> Callable[..., Any]:
    return DeviceArray.empty if is_on_gpu else pooled_empty if nbytes >= POOLED_BYTES else np.empty


def _failure(program: Program, status: int) -> Miss:
    if status == Status.MISMATCH:
        return Miss(Kind.ARGUMENT, "the shape or dtype of an array changed")
    if status == Status.OVERLAP:
        return Miss(Kind.LAYOUT, "an array that it writes to shares memory with another")
    if status == Status.BAD_LAYOUT:
        return Miss(Kind.LAYOUT, "an array that it writes to is read-only")
    return Miss(Kind.VALUE, program.failure(status - 1))


class _CallPath:
    def __init__(self, checks: Preconditions) -> None:
        self.run, self.recorder, self.script = checks.run, checks.recorder, checks.script
        self.names, self.arrays, self.storages = checks.names, checks.arrays, checks.storages
        self.instances = checks.instances
        self.results: dict[Tensor, str] = {}  # the array of each output, and then its node
        self.edges: dict[Tensor, str] = {}
        self.shared: dict[int, str] = {}  # the lists and dicts that it keeps, by their sources

    def execute(self, executable: Executable, locks: list[Lock]) -> list[str]:
        script, program = self.script, executable.program
        inputs = [
            self.arrays.get(i) or script.name(each.array)
            for i, each in enumerate(self.run.rows.inputs)
        ]
        script.lines.append(f"if inputs_only: return [{', '.join(inputs)}]")
        outputs = []
        places = self.run.ports_on_gpu[len(inputs) :]
        for (shape, dtype, _), is_on_gpu in zip(program.outputs, places, strict=True):
            empty = _allocator(math.prod(shape) * dtype.itemsize, is_on_gpu)
            outputs.append(script.let(script.call(empty, script.name(shape), script.name(dtype))))
        arrays = script.let(tuple_of(inputs + outputs))
        run = script.call(executable.run, arrays)
        if shortcut := executable.shortcut:
            frame = script.name(shortcut.frame)
            first = script.call(shortcut.interpret, frame, f"id({arrays})", "0")
            run = f"(status := {first}) and {script.call(shortcut.recover, 'status', arrays)}"
        held = [f"{script.name(lock)}.inner" for lock in locks]
        if self.recorder.functions.has_callbacks:
            first_change = script.name(self.run.watch.first_change)
            held.append(f"{script.call(CallbackScope, first_change)} as callbacks")
        script.lines.append(
            f"with {', '.join(held)}: status = {run}" if held else f"status = {run}"
        )
        failure = script.call(_failure, script.name(program), "status")
        script.lines.append(f"if status: return {failure}")
        for position in self.run.rows.tape.writes:
            if position in self.storages or position not in self.arrays:
                source = self.run.rows.inputs[position]
                clock = f"{self.storage(position)}.clock"
                script.lines.append(f"{clock}.writes += 1")
                if source.version != source.storage.version:  # not only through `.data`
                    script.lines.append(f"{clock}.version += 1")
        return outputs

    def storage(self, position: int) -> str:
        if position in self.arrays:
            return self.storages.get(position) or self.script.call(
                Storage, f"{self.arrays[position]}.view()"
            )
        source = self.run.rows.inputs[position]
        is_live = source.array is source.storage.array
        return self.script.name(source.storage if is_live else Storage(source.array))

    def hand_back(
        self, outputs: list[str], template: GraphTemplate | None, ends: list[OuterTensor]
    ) -> None:
        script, run = self.script, self.run
        for outer in run.switched:
            switch = "requires_grad_" if outer.edge is None else "detach_"
            script.lines.append(f"{self.names[outer]}.{switch}()")
        for attributes, training in run.modes:
            script.lines.append(f"{script.name(attributes)}['training'] = {training}")
        node = ""
        if template:
            edges = tuple_of(f"{self.names[outer]}._edge()" for outer in ends)
            inputs, kept = map(self.storage, template.residuals.inputs), outputs[len(run.outputs) :]
            node = script.let(
                script.call(
                    ReplayNode, script.name(template), edges, tuple_of(inputs), tuple_of(kept)
                )
            )
            script.lines += (
                [f"{node}.callbacks = callbacks"] if self.recorder.functions.has_callbacks else []
            )
        self.results = dict(zip(run.outputs, outputs, strict=False))
        for position, root in enumerate(run.differentiable):
            self.edges[root] = f"{node}.result({position}, {self.results[root]})"
        for outer, grad in run.new_grads.items():
            made = "None" if grad is None else self.names.get(grad) or self.gradient(grad)
            script.lines.append(f"{self.names[outer]}._grad = {made}")
        for outer, data in run.new_data.items():
            script.lines.append(f"{self.names[outer]}.data = {self.results[data]}")
        for place, value in run.effects:
            script.lines.append(place.statement(script, self.result(value, as_arrays=False)))
        script.lines.append(f"return {self.result(run.results, run.gives_arrays)}")

    def gradient(self, output: Tensor) -> str:
        """Most are never looked at, so one with no history stays an array until it is."""
        is_plain = not output.requires_grad and not output.is_cuda
        return self.results[output] if is_plain else self.tensor(output)

    def tensor(self, output: Tensor) -> str:
        storage = self.script.call(Storage, self.results[output])
        made = self.script.call(wrap, storage, self.edges.get(output, "None"))
        return f"{made}.requires_grad_()" if isinstance(output._edge(), Leaf) else made

    def result(self, value: Any, as_arrays: bool) -> str:
        """A list or dict that is kept is made once, however many places get it."""
        if (source := self.recorder.handing.sources.get(id(value))) is None:
            return self.made(value, as_arrays)
        if id(source) not in self.shared:
            self.shared[id(source)] = self.script.let(self.made(value, as_arrays))
        return self.shared[id(source)]

    def made(self, value: Any, as_arrays: bool) -> str:
        if isinstance(value, ArrayResult):
            array = self.results[value.tensor]
            return array if value.form == "array" else self.script.call(FORMS[value.form], array)
        if isinstance(value, InstanceResult):
            return self.instances[id(self.run.call.instances[value])]
        if isinstance(value, Tensor):
            return self.results[value] if as_arrays else self.tensor(value)
        if not is_container(value):
            return self.script.name(value)
        parts = [self.result(child, as_arrays) for child in children(value)]
        if type(value) in (tuple, list):
            return tuple_of(parts) if type(value) is tuple else f"[{', '.join(parts)}]"
        if isinstance(value, Fields):
            kind, names = self.script.name(value.kind), self.script.name(tuple(value))
            return self.script.call(instance_of, kind, names, tuple_of(parts))
        if type(value) is dict:
            items = zip(map(self.script.name, value), parts, strict=True)
            return f"{{{', '.join(map(': '.join, items))}}}"
        empty = self.script.name(rebuilt(value, [None] * len(value)))
        return self.script.call(rebuilt, empty, tuple_of(parts))
