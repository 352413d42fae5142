"""Run one step of a loop on stand-ins, see what it does, and take it back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastad.core.mode import mode, next_serial
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, undressed, wrap
from fastad.core.trees import leaves
from fastad.core.write import write
from fastad.graph.primitives import basic as p
from fastad.jit.loops.carries import Kind, as_tensor, copied
from fastad.jit.loops.effects import PythonEffects
from fastad.jit.recording.recorder import Recorder
from fastad.jit.recording.steps import Abandoned, StepLog

# Takes the leaves of a carry and of a slice. Gives those of the next carry, and a tree to stack.
Step = Callable[[list[Any], list[Any]], tuple[list[Any], Any]]


@dataclass(eq=False)
class Stuck(Exception):
    """Why a loop stays unrolled. If the step could not be taken back, `taken` is what it gave.

    One that `may_settle` is worth another try after a step.
    """

    cause: str
    taken: tuple[list[Any], Any] | None = None
    may_settle: bool = False


def stand_in(tensor: Tensor, kind: Kind) -> Tensor:
    """A view of the whole tensor, since a view has a row and a node of its own."""
    plain = kind.widened(tensor)
    if kind.needs_grad and not plain.requires_grad:
        plain = plain.detach().requires_grad_()
    return kind.dressed(p.reshape(plain, param=plain.shape))


class Trial:
    """`given` are the stand-ins of the carries that have `kinds`, by their places, in that order.

    After the leaves of `carry` come those of `hidden`: older tensors that the step writes to.
    `users` are the user's objects, from which all the Python state that it may change is found.
    """

    def __init__(
        self,
        recorder: Recorder,
        step: Step,
        users: Sequence[Any],
        carry: list[Any],
        kinds: dict[int, Kind],
        slices: list[Tensor],
        hidden: list[Tensor],
        is_speculative: bool,
        is_branch: bool = False,
    ) -> None:
        self.recorder, self._is_branch, first_node = recorder, is_branch, next_serial()
        values = [*carry, *(p.clone(each, param="C") for each in hidden)]
        self.given = {at: stand_in(values[at], kind) for at, kind in kinds.items()}
        self.slices = [stand_in(each, Kind.of(each)) for each in slices]
        inputs = [*self.given.values(), *self.slices]
        self.input_rows = [recorder.row(each._storage.whole) for each in inputs]
        self.input_nodes = [each._edge() for each in inputs]
        is_speculative |= recorder.is_speculative
        self.log = StepLog(recorder.rows, is_speculative, first_node)
        effects = PythonEffects(recorder.watch, users, is_speculative)
        if is_speculative and users and effects.are_beyond_undoing:
            raise Stuck("a step that is not taken might draw from a generator or an iterator")
        values = [self.given.get(at, leaf) for at, leaf in enumerate(values)]
        self._scratch = [at for at, kind in kinds.items() if kind.is_scratch]
        taken, error = self._take(step, values, hidden, effects)
        if change := effects.change([each.array for each in self.log.written]):
            self.log.obstacle, self.log.is_reversible = change, False
        if not self.log.is_reversible and not is_speculative:
            raise error or Stuck(str(self.log.obstacle), taken)
        self._undo(inputs)
        if change:
            effects.undo()
        if cause := self.log.obstacle or (recorder.rows.uses_gpu and "it runs on the GPU"):
            raise Stuck(cause)

    def _take(
        self, step: Step, values: list[Any], hidden: list[Tensor], effects: PythonEffects
    ) -> tuple[tuple[list[Any], Any] | None, Exception | None]:
        """Run the step on the `values` of its carry and of `hidden`. What it gave, or raised."""
        log, first_hidden, taken = self.log, len(values) - len(hidden), None
        self.recorder.steps.append(log)
        self.recorder.holds_ints = True
        try:
            for tensor, value in zip(hidden, values[first_hidden:], strict=True):
                write("loop", tensor, value, from_target=True)
            for at in self._scratch:
                values[at] = copied(values[at])
            self._own_serials_from = next_serial()
            with effects:
                taken = step(values[:first_hidden], self.slices)
            self._note(*taken, hidden)
        except Abandoned:
            pass
        except Exception as error:
            log.obstacle = log.obstacle or f"its step raised {type(error).__name__}"
            return taken, error
        finally:
            self.recorder.steps.pop()
        return taken, None

    def _undo(self, inputs: list[Tensor]) -> None:
        """Take back the step's writes, after noting what they did to its inputs and to versions."""
        views, rows = self.recorder.rows.views, zip(inputs, self.input_rows, strict=True)
        self._has_lost_input = any(
            views.get(x._storage.whole.serial, (0,))[0] != row for x, row in rows
        )
        self._versions = {base: base.version for base in self.log.written}
        self.log.undo()

    def _note(self, carry: list[Any], ys: Any, hidden: list[Tensor]) -> None:
        carry = [*carry, *(p.clone(each, param="C") for each in hidden)]
        self.carry = [
            as_tensor(leaf) if at in self.given else leaf for at, leaf in enumerate(carry)
        ]
        self.ys, self.stacked = ys, [as_tensor(leaf) for leaf in leaves(ys)]
        if self._is_branch:  # no later step could write to what it gives
            self.stacked = list(map(copied, self.stacked))
        for leaf in *self.carry, *self.stacked:
            if isinstance(leaf, Tensor):
                self.recorder.row(leaf._storage.whole)

    def newly_written(self, hidden: list[Tensor]) -> list[Tensor]:
        """A tensor over each older storage that the step wrote to, and that is not yet `hidden`."""
        found, log = [], self.log
        for base, before in log.written.items():
            own = [each for each in log.relinked if base in each._storage.whole.lineage()]
            known = [each for each in hidden if base in each._storage.whole.lineage()]
            if own[1:] or (own and own[0]._storage.whole.array.size != base.array.size):
                raise Stuck("it writes to parts of a tensor that require grad separately")
            if known and own and own[0] is not known[0]:
                raise Stuck("its writes to a tensor start to require grad", may_settle=True)
            if not known:
                is_versioned = self._versions[base] != before.version
                found.append(own[0] if own else wrap(base.alias(is_versioned)))
        return found

    def shares_written_memory(self, storages: list[Storage]) -> bool:
        clocks = {base.clock for base in self.log.written}
        return self._has_lost_input or any(each.clock in clocks for each in storages)

    def overwrites(self, at: int) -> bool:
        """Whether the step wrote to a leaf of its carry that it does not give back."""
        clock = self.given[at]._storage.clock
        return not self.returns_own(at) and any(base.clock is clock for base in self.log.written)

    def shows_its_writes(self) -> bool:
        """Whether what this step or the next writes to can also be seen in another place."""
        nexts = (self.carry[at] for at in self.given)
        gives = [each._storage for each in (*nexts, *self.stacked) if isinstance(each, Tensor)]
        clocks = [each.clock for each in gives]
        for storage in (self.carry[at]._storage for at in self._scratch):
            is_new = storage.lineage()[-1].serial > self._own_serials_from
            if not is_new or clocks.count(storage.clock) > 1:
                return True
        takes = [each._storage for each in (*self.given.values(), *self.slices)]
        return self.shares_written_memory(takes + gives)

    def returns_own(self, at: int) -> bool:
        return undressed(self.carry[at]) is undressed(self.given[at])


def active_recorder() -> Recorder | None:
    """The recorder, if there is one that can roll a loop now."""
    recorder = mode.recorder
    if not isinstance(recorder, Recorder) or recorder.functions.is_in_callback:
        return None
    return recorder
