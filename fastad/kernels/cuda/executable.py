"""A tape with its kernels loaded on the GPU, ready to run on arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.graph.tape import FlatTape
from fastad.kernels.cuda.array import DeviceArray
from fastad.kernels.cuda.memory import download, staging
from fastad.kernels.cuda.replay import Frame, Locate, Replayer
from fastad.kernels.cuda.schedule import Guard, HostCall, build_gpu_program
from fastad.kernels.executable import Executable, Status, can_be_written, equal_to_rounding, overlap


class GpuExecutable(Executable):
    """Runs the whole of a tape on the GPU, wherever its ports are.

    `on_device` says of each port whether it is a `DeviceArray`. The others are NumPy's.
    """

    is_on_gpu = True

    def __init__(self, tape: FlatTape, on_device: Sequence[bool]) -> None:
        self.program = build_gpu_program(tape, strides={})
        self._replayer = replayer = Replayer(self.program, on_device)
        calls = [item for item in replayer.items if isinstance(item, HostCall)]
        self.through_cpu = list(dict.fromkeys(call.task for call in calls))
        self._ports, self._on_device = self.program.inputs + self.program.outputs, on_device
        count = len(self.program.inputs)
        self._changed = [port.is_written or i >= count for i, port in enumerate(self._ports)]
        self._host_ports = list(replayer.transfer.offsets)
        self._device_inputs = [i for i in replayer.device_ports if i < count]
        self._writes_device = any(self._changed[i] for i in self._device_inputs)
        self._writes_host = any(self._changed[i] for i in replayer.transfer.inputs)
        # What last passed the checks. Most calls bring the same again.
        self._forms: list[Any] | None = None
        self._apart: list[int] | None = None

    def run(self, arrays: tuple[Any, ...]) -> int:
        ports = self._replayer.device_ports
        if status := self._check(arrays, self._host_ports, np.ndarray):
            return status
        if self._writes_host and self._overlap(arrays, self._replayer.transfer.inputs):
            return Status.OVERLAP
        forms = [getattr(arrays[i], "form", None) for i in ports]
        if forms != self._forms:
            if status := self._check(arrays, ports, DeviceArray):
                return status
            if strided := [i for i in ports if not arrays[i].flags.c_contiguous]:
                return self._run_on_copies(arrays, strided)
            self._forms = forms
        if self._writes_device:
            addresses = [arrays[i].address for i in self._device_inputs]
            if addresses != self._apart and self._overlap(arrays, self._device_inputs):
                return Status.OVERLAP
            self._apart = addresses
        return self._replayer.run(arrays)

    def _check(self, arrays: tuple[Any, ...], positions: list[int], kind: type[Any]) -> int:
        for i in positions:
            array, (shape, dtype, _) = arrays[i], self._ports[i]
            if not isinstance(array, kind) or array.shape != shape or array.dtype != dtype:
                return Status.MISMATCH
            if self._changed[i] and not can_be_written(array):
                return Status.BAD_LAYOUT
        return Status.DONE

    def _overlap(self, arrays: tuple[Any, ...], inputs: list[int]) -> bool:
        layouts = [arrays[i].layout if self._on_device[i] else arrays[i] for i in inputs]
        return overlap(layouts, [self._changed[i] for i in inputs])

    def _run_on_copies(self, arrays: tuple[Any, ...], strided: list[int]) -> int:
        if self._writes_device and self._overlap(arrays, self._device_inputs):
            return Status.OVERLAP
        copies = list(arrays)
        for i in strided:
            copies[i] = arrays[i].copy()
        status = self._replayer.run(copies)
        for i in strided:
            if self._changed[i] and not status:
                arrays[i].copy_from(copies[i])
        return status

    def scratch_arrays(self, inputs: list[Any]) -> tuple[Any, ...]:
        count, pairs = len(inputs), zip(inputs, self._changed, strict=False)
        arrays = [a.copy() if changed or not a.flags.c_contiguous else a for a, changed in pairs]
        for port, on_device in zip(self._ports[count:], self._on_device[count:], strict=True):
            arrays.append((DeviceArray.empty if on_device else np.empty)(port.shape, port.dtype))
        return tuple(arrays)

    def calibrate(self, inputs: list[Any]) -> None:
        Frame(self._replayer, self._adopt).run(self.scratch_arrays(inputs))

    def _adopt(self, guard: Guard, locate: Locate) -> int:
        dtype = self.program.guard_dtypes[guard.position]
        count = self.program.instructions[guard.position, 3] // dtype.itemsize
        found, expected = (download(np.empty(count, dtype), locate(at)) for at in guard.addresses)
        if found.tobytes() != expected.tobytes():
            if not equal_to_rounding(found, expected):
                return guard.position + 1
            staging.upload(locate(guard.addresses[1]), found)
        return Status.DONE
