"""Time the parts of a program where they stand in it, with the caches as a replay finds them."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from fastad.common import system
from fastad.graph.program import Opcode
from fastad.kernels.cpu.emitter import ENTRY
from fastad.kernels.cpu.loading import load_source
from fastad.kernels.runtime import subnormals
from fastad.kernels.runtime.executable import CpuExecutable
from fastad.kernels.runtime.frame import Field, Frame

_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 0.1, 3, 200

_READ_CLOCK, _WHICH_CLOCK, _CLOCK_UNITS = system.clock()
# Stands in for a stretch of native code, whose argument is then where to put the time.
_CLOCK = f"""
declare i32 @{_READ_CLOCK}({"i32, " if _WHICH_CLOCK else ""}ptr)

define void @{ENTRY}(ptr %memories, ptr %kernels, ptr %time) nounwind {{
  call i32 @{_READ_CLOCK}({_WHICH_CLOCK}ptr %time)
  ret void
}}
"""


def time_parts(
    executable: CpuExecutable,
    inputs: list[np.ndarray],
    starts: list[int],
    setting: np.ndarray = subnormals.setting,
) -> np.ndarray:
    """The seconds from each of the instructions `starts` to the next. The first must be 0."""
    clock, code = load_source(_CLOCK), executable.program.instructions
    # The first two readings have nothing between them, so they show what a reading costs.
    places = np.array([0, *starts, len(code)])
    times = np.zeros((len(places), 2), np.int64)
    readings = [
        (Opcode.STRETCH, clock.address, times[number].ctypes.data, place + number + 1)
        for number, place in enumerate(places)
    ]
    frame = executable.hot_frame()
    frame.use_code(np.insert(code, places, readings, axis=0))
    frame.header[Field.CODE_COUNT] += len(places)
    frame.tables[Field.FLUSHING], frame.header[Field.FLUSHING] = setting, setting.ctypes.data

    def gaps(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
        executable.run_in(frame, arrays)
        return np.diff(times, axis=0) @ _CLOCK_UNITS

    seconds = _typical(executable, inputs, gaps)
    return np.maximum(seconds[1:] - seconds[0], 0)


def time_flushed(
    executable: CpuExecutable, inputs: list[np.ndarray], starts: list[int]
) -> np.ndarray | None:
    """The times of the parts if subnormal numbers were zero. None if the program meets none."""
    frame, arrays = executable.hot_frame(), executable.scratch_arrays(inputs)
    with subnormals.switched(False) as has_met_one:
        executable.interpret(frame.address, id(arrays), 0)
        if subnormals.setting[0] or not has_met_one():
            return None
    return time_parts(executable, inputs, starts, subnormals.flushing())


def time_whole(executable: CpuExecutable, inputs: list[np.ndarray]) -> float:
    """The seconds that the program takes once it is hot."""

    def elapsed(frame: Frame, arrays: tuple[np.ndarray, ...]) -> float:
        start = time.perf_counter()
        executable.run_in(frame, arrays)
        return time.perf_counter() - start

    return float(_typical(executable, inputs, partial(elapsed, executable.hot_frame())))


def _typical(executable: CpuExecutable, inputs: list[np.ndarray], measure: Callable) -> np.ndarray:
    """The mean of the middle half of some rounds. A median would be a whole number of ticks."""
    arrays, deadline = executable.scratch_arrays(inputs), time.perf_counter() + _SECONDS
    rounds: list[float | np.ndarray] = []
    written = [i for i, port in enumerate(executable.program.inputs) if port.is_written]
    while len(rounds) < (_MOST_ROUNDS if time.perf_counter() < deadline else _FEWEST_ROUNDS):
        rounds.append(measure(arrays))
        for position in written:
            arrays[position][...] = inputs[position]
    quarter = (len(rounds) + 1) // 4
    return np.sort(np.array(rounds), axis=0)[quarter:-quarter].mean(axis=0)
