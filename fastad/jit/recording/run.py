"""Run a function once under a recorder, and turn what it did into something replayable."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.common.forks import Lock
from fastad.common.lazy import imported
from fastad.core.calls import LIVE_TYPES, ArrayResult, Call
from fastad.core.devices import on_host
from fastad.core.mode import mode
from fastad.core.node import Leaf
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor
from fastad.core.trees import leaves, tree_map
from fastad.graph.passes.pipeline import build_program
from fastad.jit.backward.template import Skeleton, walk
from fastad.jit.misses import Kind, Miss
from fastad.jit.recording.callbacks import Hosting
from fastad.jit.recording.recorder import Outsider, Recorder
from fastad.jit.replay.callpath import generate_replay
from fastad.jit.replay.ports import Ports
from fastad.jit.source import IMMUTABLE
from fastad.jit.state.reach import Reach
from fastad.jit.state.watch import Watch
from fastad.kernels.executable import Executable


def _labels(function: Callable[..., Any], count: int, keywords: Any) -> list[str]:
    names = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names[:count], *(f"#{i}" for i in range(len(names), count)), *keywords]


class Run:
    """One real call of a function, with its writes, and all that was observed of it."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs, self.grad_enabled = args, kwargs, mode.grad_enabled
        imported("numpy.random:")  # as watching its generators would, unknown to a fork
        self.labels = _labels(function, len(args), kwargs)
        named = zip(self.labels, (*args, *kwargs.values()), strict=True)
        objects = [(label, leaf) for label, tree in named for leaf in leaves(tree)]
        roots = [each for each in objects if not isinstance(each[1], LIVE_TYPES)]
        roots += [
            (f"the hooks of {label}", leaf._hooks)
            for label, leaf in objects
            if isinstance(leaf, Tensor) and leaf._hooks
        ]
        self.watch = lean = Watch(Reach(function, roots))
        if self.watch.reach.has_functions:
            lean = Watch(Reach(function, roots, hosts=True))
        self.recorder = recorder = Recorder(self.watch)
        self.bound: list[Storage] = []  # of the live arguments, in order
        outer = mode.observer, mode.recorder
        try:
            mode.observer = mode.recorder = recorder
            self.call = Call(args, kwargs, self._bind)
            self.results = self.call.fresh(self.call.run(function))
            # Host calls may keep state of their own, unless a failed guard could repeat them.
            if recorder.has_hosted and not recorder.has_inlined and not recorder.has_read:
                self.watch = lean
            self.modes = self.watch.switched_modes()
            self._collect_effects()
        finally:
            mode.observer, mode.recorder = outer
            for tensor, outsider in recorder.rebound.items():
                # As outside a recording, where new memory is no view of what it came from.
                is_back = tensor._storage.is_alias_of(outsider.storage)
                if tensor._base is None:
                    tensor._storage = (
                        outsider.storage if is_back else Storage(tensor._storage.array)
                    )
        self.gives_arrays = self.call.gives_arrays(self.results)
        self.refusal = self.watch.draws() or self._changed_state() or recorder.refusal

    def _bind(self, argument: Any) -> Tensor:
        tensor = self.recorder.bind(argument)
        self.bound.append(tensor._storage)
        return tensor

    def _collect_effects(self) -> None:
        recorder = self.recorder
        outsiders = list(recorder.outsiders.values())
        self.switched = [each for each in outsiders if each.tensor.requires_grad != bool(each.edge)]
        self.new_grads: dict[Outsider, Any] = {}  # a tensor, None, or an outsider as it is
        for outsider in outsiders:
            if outsider.grad_is_set:
                grad = outsider.tensor._grad
                older = None if grad is None else recorder.outsider(grad)
                self.new_grads[outsider] = older or self.call.fresh(grad)
            hooks = outsider.tensor._hooks
            if hooks and recorder.differentiated and id(hooks) not in self.watch.reach.objects:
                recorder.refuse("it runs the hooks of a tensor that it does not name")
        self.new_data = {
            outsider: self.call.fresh(tensor.detach())
            for tensor, outsider in recorder.rebound.items()
            if not tensor._storage.is_alias_of(outsider.storage)
        }
        self._refuse_shared_memory()
        if mode.grad_enabled is not self.grad_enabled:
            recorder.refuse("it leaves the grad mode changed", "use set_grad_enabled in a `with`")
        computed = [grad for grad in self.new_grads.values() if isinstance(grad, Tensor)]
        outputs = []
        for leaf in (*leaves(self.results), *computed, *self.new_data.values()):
            if isinstance(leaf, Tensor | ArrayResult):
                outputs.append(leaf if isinstance(leaf, Tensor) else leaf.tensor)
            elif (
                not isinstance(leaf, (*IMMUTABLE, type))
                and id(leaf) not in self.watch.reach.objects
            ):
                recorder.refuse(
                    f"it returns a new {type(leaf).__name__}, which a tape cannot rebuild",
                    "return tensors in tuples, lists, dicts or named tuples",
                )
        self.outputs: list[Tensor] = list(dict.fromkeys(outputs))
        self.differentiable = [output for output in self.outputs if not output.is_leaf]
        recorder.tape.outputs = [recorder.row(output._storage) for output in self.outputs]
        recorder.finish()

    def _refuse_shared_memory(self) -> None:
        """A replay gives each new `.grad` and `.data` memory of its own, so Python must have."""
        tensors: list[Any] = [outsider.tensor for outsider in self.new_data]
        tensors += [
            each.tensor._grad for each, copy in self.new_grads.items() if isinstance(copy, Tensor)
        ]
        by_base = defaultdict(list)
        for tensor in tensors:
            by_base[tensor._storage.lineage()[-1]].append(tensor._storage.layout)
        for base, arrays in by_base.items():
            is_outside = base.serial < self.recorder.start or base.serial in self.recorder.positions
            if is_outside or any(
                np.shares_memory(*two) for two in itertools.combinations(arrays, 2)
            ):
                self.recorder.refuse(
                    "it sets a `.grad` or `.data` that shares memory", "assign a clone"
                )
        for outsider, data in self.new_data.items():
            if not data._storage.is_like(outsider.storage):
                self.recorder.refuse(
                    "it changes the shape, dtype or device of a tensor from outside"
                )

    def _changed_state(self) -> Miss | None:
        written = [self.recorder.inputs[at].storage.layout for at in self.recorder.tape.writes]
        if path := self.watch.changed(written):
            return Miss(
                Kind.REFUSED,
                f"it changes `{path}`",
                "keep that in a tensor and update it in place, or change it outside",
            )
        if self.call.changed_a_container:
            return Miss(Kind.REFUSED, "it changes a list or dict among its arguments")
        if self.watch.reach.iterators:
            return Miss(
                Kind.REFUSED, f"it may advance the iterator `{self.watch.reach.iterators[0]}`"
            )
        return None

    @property
    def has_effects(self) -> bool:
        changes = (
            self.recorder.tape.writes,
            self.new_grads,
            self.new_data,
            self.switched,
            self.modes,
        )
        return any(changes) or self.recorder.has_hosted

    @property
    def initial_inputs(self) -> list[np.ndarray]:
        return [each.array if each.before is None else each.before for each in self.recorder.inputs]

    @property
    def ports_on_gpu(self) -> list[bool]:
        """For each input and output. What is kept for a backward pass stays where it is made."""
        storages = [each.storage for each in self.recorder.inputs]
        storages += [output._storage for output in self.outputs]
        kept = len(self.recorder.tape.outputs) - len(self.outputs)
        return [each.is_on_gpu for each in storages] + [self.recorder.uses_gpu] * kept

    def returned(self) -> Any:
        return self.call.returned(self.results)


class Recording:
    """A tape, ready to replay. It keeps none of the values of the run that it came from.

    A `skeleton` is its autograd graph, which leads back to the tensors in `ends`.
    """

    def __init__(
        self, run: Run, skeleton: Skeleton | None, ends: list[Outsider], lock: Lock
    ) -> None:
        self.tape, self.skeleton = run.recorder.tape, skeleton
        self.executable = _executable(run)
        if any(dtype.kind == "f" for dtype in self.executable.program.guard_dtypes.values()):
            with Hosting():
                self.executable.calibrate(run.initial_inputs)
        self.replay = generate_replay(run, self.executable, skeleton, ends, lock)
        self.ports = Ports(run)
        self._output_count = len(run.outputs)
        self._statics = tree_map(
            lambda leaf: Tensor if isinstance(leaf, Tensor | ArrayResult) else leaf, run.results
        )

    def first_results(self, run: Run) -> Any:
        """Those of a replay, where that repeats nothing, so they have the bits of later calls."""
        if not run.has_effects and type(results := self.replay(run.args, run.kwargs)) is not Miss:
            return results
        return run.returned()

    def rehearse(self, inputs: list[np.ndarray]) -> tuple[Any, list[np.ndarray]] | None:
        """What a replay would return and write, without its doing so. None if a guard fails."""
        arrays = self.executable.scratch_arrays(inputs)
        with Hosting():
            if self.executable.run(arrays):
                return None
        outputs = arrays[len(inputs) :][: self._output_count]
        written = (arrays[position] for position in self.tape.writes)
        return self._statics, list(map(on_host, (*outputs, *written)))


def _executable(run: Run) -> Executable:
    """Each back end is slow to import."""
    if run.recorder.uses_gpu:
        split = imported("fastad.kernels.split:SplitExecutable")
        return split(run.recorder.tape, run.ports_on_gpu)
    return imported("fastad.kernels.runtime.executable:CpuExecutable")(
        build_program(run.recorder.tape)
    )


def finish(run: Run, lock: Lock, compile: Callable[..., Any]) -> Recording | Miss:
    """The recording of a run, or why it cannot be kept. `compile` is for its backward pass."""
    if run.refusal:
        return run.refusal
    graph = walk(run.recorder, run.differentiable)
    for output in run.outputs:
        edge = output._edge()
        if isinstance(edge, Leaf) and (output._grad is not None or edge in graph.inner):
            run.recorder.refuse(
                "it returns a new leaf tensor that it has differentiated", "detach it"
            )
    if run.recorder.refusal:
        return run.recorder.refusal
    skeleton = Skeleton(run.recorder, graph, compile) if graph.roots else None
    return run.recorder.refusal or Recording(run, skeleton, graph.outsiders, lock)
