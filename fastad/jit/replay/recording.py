"""What is kept of a run: its tape, the executable, and the generated call path."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.common.forks import Lock
from fastad.common.lazy import imported
from fastad.core.calls import ArrayResult
from fastad.core.devices import on_host
from fastad.core.node import Leaf
from fastad.core.tensor import Tensor
from fastad.core.trees import tree_map
from fastad.graph.passes.pipeline import build_program
from fastad.jit.backward.template import GraphTemplate, walk
from fastad.jit.misses import Miss
from fastad.jit.recording.callbacks import CallbackScope
from fastad.jit.recording.outer import OuterTensor
from fastad.jit.recording.run import Run
from fastad.jit.recording.signature import Signature, signature_of
from fastad.jit.replay.callpath import generate_replay
from fastad.jit.replay.ports import Ports
from fastad.jit.replay.preconditions import Preconditions
from fastad.jit.state.arrays import ArrayGuard, owner
from fastad.kernels.executable import Executable
from fastad.kernels.runtime.siblings import Siblings

# Roughly what a recording holds in all, for each row, and for each array that it takes or gives.
_BYTES, _BYTES_PER_ROW, _BYTES_PER_PORT = 10_000, 200, 4_000


class Recording:
    """A tape, ready to replay. It keeps none of the values of the run that it came from.

    A `template` is its autograd graph, which leads back to the tensors in `ends`. If it
    has captured `arrays`, its `signature` is for comparing it with later runs.
    """

    def __init__(
        self,
        run: Run,
        template: GraphTemplate | None,
        ends: list[OuterTensor],
        lock: Lock,
        arrays: ArrayGuard,
        signature: Signature | None,
        siblings: Siblings | None,
    ) -> None:
        self.arrays, self.signature = arrays, signature
        self.tape, self.template = run.rows.tape, template
        self.unrolled, self.is_provisional = (
            list(run.recorder.unrolled),
            run.recorder.is_provisional,
        )
        self.executable = _executable(run, siblings)
        self.shapes = (
            len(self.tape),
            hash(frozenset(kind[2] for kind in self.tape.distinct_kinds())),
        )
        self.nbytes, self.last_use, self.returns = self._held_bytes(), 0, 0
        self.has_replayed = False
        # The bytes of the other arrays that it reads, by owner. Other tapes may hold them too.
        held = (each.array for each in run.rows.inputs if not each.passed)
        self.captured = {owner(each): each.nbytes for each in held if isinstance(each, np.ndarray)}
        if any(dtype.kind == "f" for dtype in self.executable.program.guard_dtypes.values()):
            with CallbackScope():
                self.executable.calibrate(run.initial_inputs)
        self.replay = generate_replay(
            Preconditions(run, arrays), self.executable, template, ends, lock
        )
        self.ports = Ports(run)
        self._output_count = len(run.outputs)
        self._statics = tree_map(
            lambda leaf: Tensor if isinstance(leaf, Tensor | ArrayResult) else leaf, run.handed_on
        )

    def _held_bytes(self) -> int:
        """An estimate, without the arena, which is shared. A backward pass takes twice as much."""
        tape, program = self.tape, self.executable.program
        constants = sum(each.nbytes for each in tape.constants) + 2 * len(program.constants)
        ports = _BYTES_PER_PORT * (len(tape.inputs) + len(tape.outputs))
        return (_BYTES + _BYTES_PER_ROW * len(tape) + ports + constants) * (
            3 if self.template else 1
        )

    def first_results(self, run: Run) -> Any:
        """Those of a replay, where that repeats nothing, so they have the bits of later calls."""
        if not run.has_effects and type(results := self.replay(run.args, run.kwargs)) is not Miss:
            return results
        return run.returned()

    def dry_run(self, inputs: list[np.ndarray]) -> tuple[Any, list[np.ndarray]] | None:
        """What a replay would return and write, without its doing so. None if a guard fails."""
        arrays = self.executable.scratch_arrays(inputs)
        with CallbackScope():
            if self.executable.run(arrays):
                return None
        outputs = arrays[len(inputs) :][: self._output_count]
        written = (arrays[position] for position in self.tape.writes)
        return self._statics, list(map(on_host, (*outputs, *written)))


def _executable(run: Run, siblings: Siblings | None) -> Executable:
    """Each back end is slow to import."""
    if run.rows.uses_gpu:
        split = imported("fastad.kernels.split:SplitExecutable")
        return split(run.rows.tape, run.ports_on_gpu)
    on_cpu = imported("fastad.kernels.runtime.executable:CpuExecutable")
    return on_cpu(build_program(run.rows.tape), siblings)


def finish(
    run: Run,
    lock: Lock,
    compile: Callable[..., Any],
    doubted: Sequence[Recording] = (),
    siblings: Siblings | None = None,
) -> Recording | Miss:
    """The recording of a run, or why it cannot be kept. `compile` is for its backward pass.

    The `doubted` recordings would have fitted but for a change in a captured array. If the run has
    made the same tape as one of them, that one is confirmed and returned.
    """
    if run.refusal:
        return run.refusal
    snapshots = run.watch.reach.arrays
    signature, suspects = signature_of(run) if snapshots else None, set()
    for old in reversed(doubted):
        if signature and old.signature:
            if old.signature.covers(signature) and old.arrays.confirm(snapshots):
                return old
            if old.signature.guards == signature.guards:  # so the arguments are not to blame
                suspects = old.arrays.suspects(snapshots)
    graph = walk(run.recorder, run.differentiable)
    for output in run.outputs:
        edge = output._edge()
        if isinstance(edge, Leaf) and (output._grad is not None or edge in graph.inner):
            run.recorder.refuse(
                "it returns a new leaf tensor that it has differentiated", "detach it"
            )
    if run.rows.refusal:
        return run.rows.refusal
    template = GraphTemplate(run.recorder, graph, compile) if graph.roots else None
    arrays = run.recorder.arrays.guard(suspects)
    return run.rows.refusal or Recording(
        run, template, graph.outer_tensors, lock, arrays, signature, siblings
    )
