"""`Compiled.profile`: where the time of a replay goes."""

from __future__ import annotations

import contextlib
import linecache
from collections import defaultdict
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastad.autograd.modes import grad_mode
from fastad.core.storage import Storage
from fastad.core.tensor import wrap
from fastad.graph.tape import NOWHERE, Line
from fastad.jit.inspect.explain import SCALARS, labels
from fastad.jit.recording.callbacks import CallbackScope
from fastad.jit.replay.recording import Recording
from fastad.kernels.runtime.executable import CpuExecutable
from fastad.kernels.runtime.timing import time_parts, time_whole

if TYPE_CHECKING:
    from fastad.jit.compiled import Compiled

_MOST_ROWS, _MOST_LINES = 40, 8


class Row(NamedTuple):
    """The instructions of one kind that come from the same lines, in one replay."""

    tape: str  # "forward" or "backward"
    kernel: str
    calls: int
    seconds: float
    lines: tuple[Line, ...]


class Profile:
    """Prints as a table. `rows` has every row, the slowest of each tape first."""

    def __init__(self, name: str, rows: list[Row], totals: dict[str, float]) -> None:
        self.rows, self._name, self._totals = rows, name, totals

    def __repr__(self) -> str:
        text = []
        for tape, total in self._totals.items():
            rows = [row for row in self.rows if row.tape == tape]
            summed = sum(row.seconds for row in rows) or 1.0
            text += [f"{self._name}, {tape}: {total * 1e6:.2f} us a replay"]
            text += [f"{'us':>10} {'share':>6} {'calls':>6}  kernel"]
            for _, kernel, calls, seconds, lines in rows[:_MOST_ROWS]:
                text += [f"{seconds * 1e6:10.2f} {seconds / summed:6.1%} {calls:6}  {kernel}"]
                sources = [f"{line}  {linecache.getline(*line).strip()}" for line in lines]
                sources[_MOST_LINES:] = _more(sources[_MOST_LINES:], "lines")
                text += [f"{'':28}{source}".rstrip() for source in sources]
            text += _more(rows[_MOST_ROWS:], "rows")
        return "\n".join(text)


def _more(rest: list[Any], what: str) -> list[str]:
    return [f"and {len(rest)} more {what}"] if rest else []


def profile(compiled: Compiled, args: Any, kwargs: dict[str, Any]) -> Profile:
    tapes = {"forward": compiled._fitting("profile", args, kwargs)}
    rows, totals = [], {}
    with CallbackScope():
        # A function that calls `backward` itself may leave a graph that cannot be run again.
        with contextlib.suppress(RuntimeError):
            tapes.update(_backward(*tapes["forward"]))
        for title, (tape, inputs) in tapes.items():
            assert isinstance(tape.executable, CpuExecutable)
            rows += _rows(title, tape.executable, inputs)
            totals[title] = time_whole(tape.executable, inputs)
    return Profile(compiled._name, rows, totals)


def _backward(tape: Recording, inputs: list[np.ndarray]) -> dict[str, Any]:
    """The tape that pulls ones back from all of the results to all that they depend on."""
    if (template := tape.template) is None:
        return {}
    tape.executable.run(arrays := tape.executable.scratch_arrays(inputs))
    saved = tuple(wrap(Storage(arrays[port])) for port in template.residuals.inputs)
    kept = tuple(wrap(Storage(array)) for array in arrays[tape.ports.first_kept :])
    ones = [wrap(Storage(np.ones_like(arrays[port]))) for port in tape.ports.differentiable]
    args = saved, kept, dict(enumerate(ones)), False, (True,) * len(template._ends)
    with grad_mode(False):
        return {"backward": template.replayed_pull._fitting("profile", args, {})}


def _rows(title: str, executable: CpuExecutable, inputs: list[np.ndarray]) -> list[Row]:
    """Neighbours of one kind are timed together, since a scalar takes less time than a clock."""
    lines = executable.program.lines
    keys = [
        (label, frozenset(() if label == SCALARS else own))
        for label, own in zip(labels(executable), lines, strict=True)
    ]
    parts = [list(part) for _, part in groupby(range(len(keys)), keys.__getitem__)]
    times = time_parts(executable, inputs, [part[0] for part in parts])
    positions: dict[Any, list[int]] = defaultdict(list)
    seconds: dict[Any, float] = defaultdict(float)
    for part, time in zip(parts, times.tolist(), strict=True):
        positions[keys[part[0]]] += part
        seconds[keys[part[0]]] += time
    rows = []
    for key, own in positions.items():
        places = {line for position in own for line in lines[position]} - {NOWHERE}
        rows.append(Row(title, key[0], len(own), seconds[key], tuple(sorted(places))))
    return sorted(rows, key=lambda row: -row.seconds)
