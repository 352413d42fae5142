"""`record`: one tape, run forward and backward by hand."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastad.autograd import grad
from fastad.autograd.anomaly import detector, undetected
from fastad.autograd.modes import grad_mode
from fastad.common.dtypes import INEXACT, public_dtype
from fastad.common.forks import Lock
from fastad.core.arguments import dressed_like
from fastad.core.calls import Call, instances_in, is_live, run_eagerly
from fastad.core.mode import mode
from fastad.core.tensor import Tensor, constant
from fastad.core.trees import closed, leaves, marked_leaves, opened, tree_map
from fastad.errors import GuardError, ReplayError
from fastad.graph.primitives.primitive import PRIMITIVES
from fastad.jit.compiled import Compiled
from fastad.jit.inspect import picture
from fastad.jit.inspect.explain import titled
from fastad.jit.misses import Miss
from fastad.jit.recording.opening import Opening
from fastad.jit.recording.run import Run
from fastad.jit.replay.recording import finish


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, Tensor)


def _copy(leaf: Any, variable: bool) -> Any:
    if not _is_tensor(leaf):
        return leaf
    twin = leaf.detach().clone() if variable else leaf.clone()
    twin._weak = leaf._weak
    return dressed_like(leaf, twin.requires_grad_(leaf.dtype.kind in INEXACT) if variable else twin)


def _snapshot(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.copy("K")
    return _copy(leaf, variable=True).detach() if _is_tensor(leaf) else leaf


def _store_writes(originals: Any, copies: Any) -> None:
    pairs = [
        pair for pair in zip(leaves(originals), leaves(copies), strict=True) if _is_tensor(pair[0])
    ]
    written = [(original, copy) for original, copy in pairs if copy._storage.clock.writes]
    for original, copy in written:
        others = (other._storage.layout for other, twin in pairs if twin is not copy)
        if any(np.shares_memory(original._storage.layout, other) for other in others):
            raise GuardError("an argument that the tape writes to shares memory with another")
    with grad_mode(False):
        for original, copy in written:
            original.copy_(copy)


class Tape:
    """A recorded function. Row `i` applies primitive `opcodes[i]` to earlier rows.

    Those rows are `operands[operand_starts[i]:operand_starts[i + 1]]`. `primitives` names each
    opcode; `shapes`, `dtypes` and `lines` describe each row; `constants` holds the constants.
    """

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        def on_copies(*given: Any) -> Any:
            # The variables are leaves, which the function could not write to.
            variables = opened(given, opening.keeps)
            copies = tree_map(lambda leaf: _copy(leaf, variable=False), variables)
            results = function(*closed(copies))
            _store_writes(variables, copies)
            return results

        def attempt() -> Run:
            started[:] = self._start(args)
            with grad_mode(True):
                return Run(on_copies, closed(started[1]), {}, opening.keeps)

        on_copies.__wrapped__ = function  # type: ignore[attr-defined]
        self._opening = opening = Opening(function)
        self._last = threading.local()
        self._function, self._on_copies = function, on_copies
        started: list[Any] = []
        examples = tree_map(_snapshot, opened(args))
        with undetected():
            run = opening.run(args, attempt)
            with grad_mode(True):
                if isinstance(recording := finish(run, Lock(), Compiled), Miss):
                    raise ReplayError(f"record: the function cannot be replayed: {recording}")
                self._recording, results = recording, recording.first_results(run)
            self._finish(started[0], started[1], results)
        self._examples = closed(examples)
        tape = self._recording.tape
        self.primitives = [primitive.name for primitive in PRIMITIVES]
        opcodes = [primitive.opcode for primitive in tape.column("primitive")]
        self.opcodes, self.operands = np.array(opcodes), np.array(tape.operands)
        self.operand_starts = np.array([0, *tape.operand_ends])
        self.shapes, self.lines = tape.column("shape"), tape.column("line")
        self.dtypes = [public_dtype(dtype) for dtype in tape.column("dtype")]
        self.constants = [array.copy() for array in tape.constants]

    def __len__(self) -> int:
        return len(self.opcodes)

    def __repr__(self) -> str:
        template = self._recording.template
        backward = template.replayed_pull._tapes[:1] if template else ()
        return "\n\nbackward:\n".join(str(each.tape) for each in (self._recording, *backward))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tape, (self._function, *self._examples)

    def draw(self) -> Any:
        """A `graphviz.Digraph` of the tape with its fused loops, and of its backward passes."""
        return picture.draw(titled([self._recording]))

    def _repr_svg_(self) -> str | None:
        return picture.svg(list(titled([self._recording])))

    def forward(self, *args: Any) -> Any:
        """The function's results. Raises `GuardError` if the tape does not fit the arguments."""
        call, variables = self._start(args)
        with grad_mode(True):
            results = self._replay(closed(variables))
        return self._finish(call, variables, results)

    def _replay(self, variables: Any) -> Any:
        """While anomalies are detected, Python runs in place of a tape that fits."""
        recording = self._recording
        if not (listening := detector()):
            results = recording.replay(variables, {})
            is_doubted = type(results) is Miss and results.is_of_contents
            return self._confirmed(variables, results) if is_doubted else results
        with undetected():
            inputs = recording.replay(variables, {}, inputs_only=True)
            if type(inputs) is Miss and inputs.is_of_contents:
                return self._confirmed(variables, inputs)
            if type(inputs) is Miss or not recording.dry_run(inputs):
                return recording.replay(variables, {})  # says why
        results = run_eagerly(self._on_copies, variables, {})
        listening.check_results(results)
        return results

    def _confirmed(self, variables: Any, miss: Miss) -> Any:
        """A captured array has changed. The tape fits if Python would make the same one."""
        attempt = partial(Run, self._on_copies, variables, {}, self._opening.keeps)
        run = self._opening.run(variables, attempt)
        if finish(run, Lock(), Compiled, [self._recording]) is self._recording:
            return self._recording.first_results(run)
        run.undo_writes()
        return miss

    def _start(self, args: Any) -> tuple[Call, Any]:
        """The call, and the tree of its variables."""
        if mode.recorder:
            raise ReplayError("a Tape cannot be used inside a recording; call the function itself")
        self._last.state = None
        call = Call(args, {}, instances=instances_in(opened(args, self._opening.keeps)))
        # Copies, so that nothing the caller does before `backward` can change the gradients.
        return call, tree_map(lambda leaf: _copy(leaf, variable=True), self._given(call))

    def _given(self, call: Call) -> Any:
        return opened(tuple(call.args), self._opening.keeps)

    def _finish(self, call: Call, variables: Any, results: Any) -> Any:
        if type(results) is Miss:
            raise GuardError(f"the tape does not fit this call: {results.cause}")
        _store_writes(self._given(call), variables)
        results = call.open_results(results)
        self._last.state = call, variables, [leaf for leaf in leaves(results) if _is_tensor(leaf)]
        return call.returned(
            tree_map(lambda leaf: leaf.detach() if _is_tensor(leaf) else leaf, results)
        )

    def backward(self, *cotangents: Any) -> tuple[Any, ...]:
        """One gradient per argument of the last `forward`; None for what is not floating point.

        Takes one cotangent per result, or none if there is just one result and it is a scalar.
        """
        if getattr(self._last, "state", None) is None:
            raise RuntimeError("Tape.backward: there is no successful forward to differentiate")
        call, variables, outputs = self._last.state
        given = marked_leaves(opened(cotangents))
        seeds = [leaf for leaf, is_field in given if not is_field or is_live(leaf, True)]
        if not seeds and len(outputs) == 1 and outputs[0].numel() == 1:
            seeds = [outputs[0].new_ones(outputs[0].shape)]
        if len(seeds) != len(outputs):
            raise RuntimeError(
                f"Tape.backward: got {len(seeds)} cotangents for {len(outputs)} results"
            )
        seeds = [constant(np.array(seed)) if np.isscalar(seed) else seed for seed in seeds]
        pairs = [
            (y, g) for y, g in zip(outputs, seeds, strict=True) if y.requires_grad and g is not None
        ]
        inputs = [leaf for leaf in leaves(variables) if _is_tensor(leaf) and leaf.requires_grad]
        found = dict.fromkeys(inputs)
        if pairs and inputs:
            ys, gs = zip(*pairs, strict=True)
            found.update(zip(inputs, grad(ys, inputs, gs, True, allow_unused=True), strict=True))

        def gradient(leaf: Any) -> Tensor | None:
            if not _is_tensor(leaf) or leaf not in found:
                return None
            return leaf.new_zeros(leaf.shape) if found[leaf] is None else found[leaf]

        return call.returned(tree_map(gradient, variables))


def record(function: Callable[..., Any], *args: Any) -> Tape:
    """Call `function` once on `args`, and return its tape."""
    return Tape(function, *args)
