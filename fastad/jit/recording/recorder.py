"""The observer that writes a tape. Each kind of event goes to the part that deals with it."""

from functools import cached_property
from types import FrameType
from typing import Any

import numpy as np

from fastad.common.dtypes import BOOL, FLOAT64, INEXACT, INT64, real_dtype
from fastad.common.forks import Lock
from fastad.core.apply import as_dtype
from fastad.core.arguments import argument_array, standing_for
from fastad.core.devices import on_host, transfer
from fastad.core.lines import users_line
from fastad.core.node import Node
from fastad.core.promotion import is_weak
from fastad.core.storage import Clock, Storage
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import leaves
from fastad.graph.loops import has_loops
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.tape import Line
from fastad.jit.recording.functions import FunctionCalls
from fastad.jit.recording.handing import Handing
from fastad.jit.recording.operands import NumpyOperands
from fastad.jit.recording.outer import OuterTensors
from fastad.jit.recording.rows import Rows
from fastad.jit.recording.steps import StepLog
from fastad.jit.state.text import is_only_output
from fastad.jit.state.watch import Watch

_NATIVE_ROOM = 16
_OVERFLOWS = p.add, p.sub, p.mul, p.power, p.left_shift


class Recorder:
    """Records one run of a function, whose Python state `watch` follows."""

    def __init__(self, watch: Watch, rolls: bool = True, is_native: bool = False) -> None:
        self.rows = rows = Rows()
        self.outer = outer = OuterTensors(rows)
        self.arrays = NumpyOperands(rows, watch)
        self.functions = FunctionCalls(rows, watch)
        self.handing = Handing(rows, outer, watch)
        self.start, self.refuse, self.watch = rows.start, rows.refuse, watch
        self.reads_grad = outer.reads_grad
        self.steps: list[StepLog] = []  # that are being tried, the innermost last
        self.rolls, self._is_native = rolls, is_native
        self.room = _NATIVE_ROOM if is_native else 1  # multiplies what a `while_loop` may save
        self.is_provisional = False  # it counts on Python for a case that may well arise
        self.holds_ints = False  # a loop or a branch may have put Python's ints in tensors
        self.unrolled: dict[str, None] = {}  # says which loops were, and why
        self.line: Line | None = None
        self.locks: list[Lock] = []
        self.elsewhere: set[tuple[int, bool]] = set()  # see `core.mode.tell_other_threads`
        self.lent: set[type] = set()  # the types of what Functions were given, and may keep
        self.reads_attributes = watch.name_attributes
        self._layouts_read = False
        self._reshaped: set[Clock] = set()
        self._written: set[Clock] = set()

    def here(self) -> Line:
        return self.line or users_line()

    @property
    def depends_on_layout(self) -> bool:
        return self._layouts_read or not self._reshaped.isdisjoint(self._written)

    @cached_property
    def tells_floats_apart(self) -> bool:
        """Whether `np.float64` might give another tape than `float`, as beside float32 it does."""
        tape = self.rows.tape
        rows = set(zip(tape.column("primitive"), tape.column("dtype"), strict=True))
        return any(
            real_dtype(dtype) != FLOAT64
            and (dtype.kind in INEXACT or primitive in (p.add, p.sub, p.neg))
            for primitive, dtype in rows
        )

    # Where values come from

    def bind(self, argument: Any, as_numpy: bool = False) -> Tensor:
        """The tensor that the function gets for an argument, which becomes an input."""
        if isinstance(argument, Tensor):
            self.outer.admit(argument)
            return argument
        storage = Storage(argument_array(argument))
        self.rows.add_input(storage, passed=True)
        return standing_for(argument, wrap(storage, weak=isinstance(argument, float)), as_numpy)

    def created(self, constant: Storage) -> None:
        self.rows.values[constant.serial] = self.rows.tape.add_constant(constant.array)

    def share(self, array: np.ndarray) -> Storage:
        """A storage over the memory of a NumPy array that the function got hold of."""
        return self.arrays.storage_over(array, is_needed=not self.functions.is_in_callback)

    def row(self, storage: Storage) -> int:
        """The row of a storage's present value."""
        if scope := self.functions.scope:
            scope.uses(storage)
        if temporary := self.arrays.temporaries.get(storage.clock):
            self.arrays.follow(temporary)
        for step in self.steps:
            step.uses(storage, self._row)
        return self._row(storage)

    def _row(self, storage: Storage) -> int:
        row = self.rows.values.get(storage.serial)
        return self.rows.derive(storage, self.row, self.line) if row is None else row

    def meet(self, tensor: Tensor) -> None:
        self.outer.meet(tensor)
        for step in self.steps if tensor._base is not None else ():
            step.meets_view(tensor)

    # What the function does

    def applied(self, primitive: Primitive, operands: Any, param: Any, result: Storage) -> Line:
        line = self.line or users_line(own_frames=3)  # this and its two callers
        rows, sources, array = self.rows, [], result.array
        for operand in operands:
            if isinstance(operand, Tensor):
                sources.append(self.row(operand._storage))
            else:  # a number, in the dtype of the last tensor beside it
                model = operands[-1] if isinstance(operands[-1], Tensor) else operands[-2]
                sources.append(rows.of_number(operand, model._storage.array.dtype))
        rows.uses_gpu |= result.is_on_gpu
        if primitive is p.clone or primitive is transfer:
            row = sources[0]
        else:
            row = rows.tape.append(primitive, sources, param, array.shape, array.dtype, line)
        rows.values[result.serial] = row
        if (
            self.holds_ints
            and array.dtype == INT64
            and primitive in _OVERFLOWS
            and is_weak(operands)
        ):
            self._check_range(primitive, operands)
        return line

    def _check_range(self, primitive: Primitive, operands: Any) -> None:
        """A tensor may stand for a Python int, which never overflows, and has negative powers."""
        first, second = (as_dtype(each, FLOAT64) for each in operands)
        estimate = first * 2.0**second if primitive is p.left_shift else primitive(first, second)
        holds = abs(estimate) < 2.0**62
        if primitive in (p.power, p.left_shift):
            holds = holds & (second >= 0)
        fits = wrap(holds._storage.whole).all()
        self.checks(fits)
        if fits._storage.array:
            return
        cause = f"arithmetic on ints at {users_line()} gives what no 64-bit int can hold"
        if not self.steps:
            raise OverflowError(
                f"{cause}; in a recording, a tensor stands for an int that a loop or `cond` gives, "
                "so write 2.0 ** n for 2 ** n, or read it with int(n)"
            )
        self.block(cause, is_reversible=True)

    @property
    def is_speculative(self) -> bool:
        """Whether values are made only to be thrown away. A loop might then never end."""
        return any(step.is_speculative for step in self.steps)

    def block(self, cause: str, is_reversible: bool) -> None:
        """The step that does this cannot roll. If it is undone, an outer one sees it done again."""
        for step in self.steps[-1:] if is_reversible else reversed(self.steps):
            step.block(cause, is_reversible)

    def will_write(self, target: Tensor, value: Tensor) -> None:
        storage, row = target._storage, self.row(value._storage)
        self.row(storage)  # makes an input of what it is a view of, if need be
        for step in reversed(self.steps):
            step.will_write(storage)
        self.arrays.will_write(storage)
        self.functions.will_write(self.rows.write(storage, row, self.row, self.line))
        self._written.add(storage.clock)

    def reads(self, tensor: Tensor, exported: bool) -> None:
        """Python is reading a value, and if it is `exported`, keeps the array."""
        if self.steps and (exported or self.functions.scope or not self.steps[-1].may_read(tensor)):
            self.block(f"Python reads a value at {users_line()}", not self.functions.scope)
        self.functions.reads()
        self.checks(tensor)
        if exported and not self.functions.scope:
            self.arrays.exports(tensor._storage.array)

    def gives(self, value: Any, maker: str, tensor: Tensor, frame: FrameType) -> Any:
        """What a frame is to get for a value that was just read, and that it may only hand on."""
        if self.steps or self.functions.scope:
            return value
        return self.handing.gives(value, maker, tensor, frame)

    def only_outputs(self, frame: FrameType) -> bool:
        """Whether the text that a frame is getting from a tensor can affect no result."""
        return is_only_output(frame)

    def checks(self, holds: Tensor, is_assumed: bool = False) -> None:
        """A replay must find the value that the tensor has now, or True if that `is_assumed`."""
        self.meet(holds)
        tape = self.rows.tape
        expected = np.array(True) if is_assumed else on_host(holds._storage.array)
        operands = self.row(holds._storage), tape.add_constant(expected)
        if not self.functions.is_in_callback:
            tape.append(p.guard, operands, None, (), BOOL, users_line())

    def stands_alone(self) -> bool:
        """Whether no Python can take over from this tape. If it can, the caller counts on that."""
        self.is_provisional = True
        return self._is_native

    def must_be_ready(self) -> bool:
        """Whether a rare case must be on the tape. In a loop, a guard against it would unroll."""
        return bool(self.steps) or self.stands_alone()

    def calls(self, function: Any, args: Any) -> Any:
        """Run a method of a user's Function."""
        self.lent.update(map(type, leaves(args)))
        return self.functions.record(self, function, args)

    def relinks(self, tensor: Tensor) -> None:
        """A write is about to give a tensor another autograd node."""
        for step in self.steps:
            step.relinks(tensor)

    def rebinds(self, tensor: Tensor) -> None:
        self._changes(tensor, "the `.data`")
        self.outer.rebinds(tensor)

    def hooks(self, tensor: Tensor) -> None:
        self._changes(tensor, "a hook")
        self.outer.hooks(tensor)

    def sets_grad(self, tensor: Tensor) -> None:
        self._changes(tensor, "the `.grad`")
        self.outer.sets_grad(tensor)

    def _changes(self, tensor: Tensor, what: str) -> None:
        for step in reversed(self.steps):
            step.changes(tensor, what)

    def differentiates(self, reached: list[Node], visited: list[Node], goals: set[Node]) -> None:
        for step in reversed(self.steps):
            step.differentiates(reached, visited, goals)
        self.outer.differentiates(reached, visited, goals)

    def reads_layout(self, *storages: Storage, only_if_written: bool) -> None:
        self._layouts_read |= not only_if_written
        self._reshaped.update(storage.clock for storage in storages)

    def needs(self, lock: Lock) -> None:
        """The function does something that is only right while `lock` is held."""
        self.locks += [] if lock in self.locks else [lock]

    def _check_other_threads(self) -> None:
        """What they did is not on the tape."""
        rows, passed = self.rows, {each.storage.serial for each in self.rows.inputs if each.passed}
        for base, is_write in self.elsewhere.copy():
            is_ours = base in passed or (base > self.start and base in rows.values)
            if self.watch.uses_threads or (is_write and is_ours):
                self.refuse(
                    "another thread works on its tensors", "keep them in the calling thread"
                )

    def finish(self) -> None:
        self._check_other_threads()
        if self.rows.uses_gpu and has_loops(self.rows.tape):
            self.refuse("it rolled a loop before it came to use the GPU")
        self.functions.check_state()
        borrowed = self.functions.borrowed
        if borrowed and (self.outer.rebound or not all(map(self._is_as_captured, borrowed))):
            self.refuse(
                "a Function that reads values uses a tensor that changes during the call",
                "pass that tensor to `apply`",
            )
        self.arrays.finish()
        self.outer.finish(self.watch.reach.tensors.values())

    def _is_as_captured(self, storage: Storage) -> bool:
        """Whether Python would find a storage's right value in its memory, all through a replay."""
        inputs = [self.rows.positions.get(each.serial) for each in storage.lineage()]
        position = next((each for each in inputs if each is not None), None)
        if position is None:
            return storage.serial < self.start
        is_own = position in self.arrays.contents or self.rows.inputs[position].passed
        return not is_own and position not in self.rows.tape.writes
