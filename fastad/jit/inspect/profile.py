"""`Compiled.profile`: where the time of a replay goes."""

import contextlib
import linecache
from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.modes import grad_mode
from fastad.common.dtypes import INT64
from fastad.core.storage import Storage
from fastad.core.tensor import wrap
from fastad.graph.loops import Body, loop
from fastad.graph.passes.pipeline import build_program
from fastad.graph.primitives import basic as p
from fastad.graph.tape import NOWHERE, FlatTape, Line
from fastad.jit.inspect.explain import SCALARS, labels, loops_by_label
from fastad.jit.recording.callbacks import CallbackScope
from fastad.jit.replay.recording import Recording
from fastad.kernels.runtime.executable import CpuExecutable
from fastad.kernels.runtime.timing import time_flushed, time_parts, time_whole

_MOST_ROWS, _MOST_LINES = 40, 8
_SUBNORMALS = " (slowed by subnormal numbers; see fastad.set_flush_denormal)"


class Row(NamedTuple):
    """One row of a `Profile`: the time that a replay spends in one kernel, for the same lines.

    `tape` is "forward" or "backward", and `kernel` is the description that `explain` gives.
    One replay runs the kernel `calls` times, which take `seconds` in all. `lines` are the places in
    your source that it was made from, each with a `file` and a `number`.
    """

    tape: str
    kernel: str
    calls: int
    seconds: float
    lines: tuple[Line, ...]


class Profile:
    """The time that each kernel of a compiled function takes, as its `profile` method returns it.

    Printing it shows a table of the slowest kernels of the forward and of the backward pass, with
    their source lines. `rows` lists them all, forward before backward and the slowest first, as
    named tuples of `tape`, `kernel`, `calls`, `seconds` and `lines`.
    """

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


def profile(name: str, recording: Recording, inputs: list[np.ndarray]) -> Profile:
    """The times of a recording on the CPU, and of its backward pass, for its input arrays."""
    tapes = {"forward": (recording, inputs)}
    rows, totals = [], {}
    with CallbackScope():
        # A function that calls `backward` itself may leave a graph that cannot be run again.
        with contextlib.suppress(RuntimeError):
            tapes.update(_backward(recording, inputs))
        for title, (tape, arrays) in tapes.items():
            assert isinstance(tape.executable, CpuExecutable)
            rows += _rows(title, tape.executable, arrays)
            totals[title] = time_whole(tape.executable, arrays)
    return Profile(name, rows, totals)


def _backward(tape: Recording, inputs: list[np.ndarray]) -> dict[str, Any]:
    """The tape that pulls ones back from all of the results to all that they depend on."""
    if (template := tape.template) is None:
        return {}
    tape.executable.run(arrays := tape.executable.scratch_arrays(inputs))
    saved = tuple(wrap(Storage(arrays[port])) for port in template.residuals.inputs)
    kept = tuple(wrap(Storage(array)) for array in arrays[tape.ports.first_kept :])
    ones = [wrap(Storage(np.ones_like(arrays[port]))) for port in tape.ports.differentiable]
    args = saved, kept, dict(enumerate(ones)), False, (True,) * len(template.ends)
    with grad_mode(False):
        return {"backward": template.replayed_pull._fitting("profile", args, {})}


def _rows(title: str, executable: CpuExecutable, inputs: list[np.ndarray]) -> list[Row]:
    """A tape's rows. Like neighbours are timed as one, since a scalar is quicker than a clock."""
    lines = executable.program.lines
    keys = [
        (label, frozenset(() if label == SCALARS else own))
        for label, own in zip(labels(executable.program), lines, strict=True)
    ]
    parts = [list(part) for _, part in groupby(range(len(keys)), keys.__getitem__)]
    times = time_parts(executable, inputs, [part[0] for part in parts])
    flushed = time_flushed(executable, inputs, [part[0] for part in parts])
    savings = 0 * times if flushed is None else times - flushed
    positions: dict[Any, list[int]] = defaultdict(list)
    seconds, saved = defaultdict[Any, float](float), defaultdict[Any, float](float)
    for part, time, saving in zip(parts, times.tolist(), savings.tolist(), strict=True):
        saved[keys[part[0]]] += saving
        positions[keys[part[0]]] += part
        seconds[keys[part[0]]] += time
    rows, loops = [], loops_by_label(executable.program)
    for key, own in positions.items():
        places = {line for position in own for line in lines[position]} - {NOWHERE}
        row = Row(title, key[0], len(own), seconds[key], tuple(sorted(places)))
        found = (row.kernel in loops and _inside(row, loops[row.kernel].body)) or [row]
        if saved[key] > max(seconds[key] / 3, times.sum() / 50):
            found = [each._replace(kernel=each.kernel + _SUBNORMALS) for each in found]
        rows += found
    return sorted(rows, key=lambda row: -row.seconds)


def _inside(whole: Row, body: Body) -> list[Row]:
    """A loop's time, shared out as it is in one step that is run alone, on ones and unchecked."""
    tape, renamed = FlatTape(), list[int]()
    for primitive, operands, param, shape, dtype, line in body.tape.rows():
        sources = [renamed[operand] for operand in operands]
        if primitive is loop:
            sources[0], param = tape.add_constant(np.array(1, INT64)), replace(param, is_moot=True)
        if primitive is p.argument:
            renamed.append(tape.add_input(shape, dtype))
        elif primitive in (p.constant, p.guard):
            renamed.append(tape.add_constant(body.tape.constants[param or 0]))
        else:
            renamed.append(tape.append(primitive, sources, param, shape, dtype, line))
    tape.outputs = [renamed[row] for row in body.tape.outputs]
    step = CpuExecutable(build_program(tape))
    ones = [
        np.full(shape, dtype.kind not in "iu", dtype) for shape, dtype, _ in step.program.inputs
    ]
    rows = _rows(whole.tape, step, ones) if len(step.program.instructions) else []
    scale = whole.seconds / (sum(row.seconds for row in rows) or 1)
    prefix = f"{whole.kernel.partition(':')[0]}, in each step: "
    return [row._replace(kernel=prefix + row.kernel, seconds=row.seconds * scale) for row in rows]
