"""Runs a program on the GPU, from lists of launches that are made once.

Kernels find the ports that are on the GPU through a table of addresses, and everything else lies at
a fixed place. So the launches never change, and a CUDA graph of them serves every call.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastad.graph.passes.memory import aligned
from fastad.graph.primitives.primitive import PRIMITIVES
from fastad.graph.program import FIRST_PORT, Program, decode_address
from fastad.graph.tasks import Callback
from fastad.kernels.cuda.driver import Bound
from fastad.kernels.cuda.gpu import gpu
from fastad.kernels.cuda.language.source import ABSOLUTE
from fastad.kernels.cuda.loading import Operand
from fastad.kernels.cuda.memory import download, pool, staging, uploaded
from fastad.kernels.cuda.schedule import Call, Guard, HostCall, schedule

_WORD = 8

Stage = Callable[[], int | None]  # gives a status, if the replay ends there
Locate = Callable[[int], int]  # gives the GPU's address for a program's
Judge = Callable[[Guard, Locate], int]  # gives a status


class TransferLayout:
    """The offsets of the bytes that pass between the host and the GPU, in one copy each way.

    In order: the table of memories, the host's inputs that are only read, those that are written,
    the status of the guards, and the host's outputs.
    """

    def __init__(self, program: Program, on_device: Sequence[bool]) -> None:
        ports, count = program.inputs + program.outputs, len(program.inputs)
        on_host = [i for i in range(len(ports)) if not on_device[i]]
        self.inputs = [i for i in on_host if i < count]
        written = [i for i in self.inputs if ports[i].is_written]
        outputs = on_host[len(self.inputs) :]
        self.results = written + outputs
        self.offsets: dict[int, int] = {}
        self.nbytes = aligned(_WORD * (FIRST_PORT + len(ports)))

        def place(positions: list[int]) -> int:
            for i in positions:
                self.offsets[i] = self.nbytes
                self.nbytes += aligned(ports[i].nbytes, 16)
            return self.nbytes

        self.returned_from = place([i for i in self.inputs if not ports[i].is_written])
        self.status = place(written)
        self.sent_until = self.nbytes = self.status + 16
        place(outputs)


class Replayer:
    """Runs a program on arrays that the caller has checked. Threads share this, but no frame."""

    def __init__(self, program: Program, on_device: Sequence[bool]) -> None:
        self.program, self.items = program, list(schedule(program))
        self.device_ports = [i for i, is_there in enumerate(on_device) if is_there]
        self.transfer = TransferLayout(program, on_device)
        self.constants = uploaded(np.frombuffer(program.constants, np.uint8))
        scratches = [item.kernel.scratch_bytes for item in self.items if isinstance(item, Call)]
        self.arena_at = aligned(self.transfer.nbytes)
        self.scratch_at = self.arena_at + aligned(program.arena_bytes)
        self.frame_bytes = self.scratch_at + max(scratches, default=0)
        self.keeps_frames = True
        self._spares: list[Frame] = []

    def run(self, arrays: Sequence[Any]) -> int:
        """Returns zero, or the position plus one of the guard that failed."""
        try:
            frame = self._spares.pop()
        except IndexError:
            frame = Frame(self)
        status = frame.run(arrays)
        # The GPU may not have begun, but the next call's work will come after this call's.
        if self.keeps_frames:
            self._spares.append(frame)
        return status


class _Launches:
    """The work between two stops. Work that is done a second time is worth a graph."""

    def __init__(self, launches: list[Bound]) -> None:
        self._launches, self._runs = launches, 0
        self._graph: Callable[[], None] | None = None

    def __call__(self) -> None:
        self._runs += 1
        if self._runs == 2 and len(self._launches) > 1:
            self._graph = gpu().build_graph(self._launches)
        if self._graph:
            self._graph()
        else:
            gpu().launch(self._launches)


class _Memories:
    """One block on the GPU: the transfers, the arena and the scratch. `image` mirrors the first."""

    def __init__(self, replayer: Replayer) -> None:
        program, transfer = replayer.program, replayer.transfer
        ports = program.inputs + program.outputs
        self.block = pool.allocate(replayer.frame_bytes)
        self.image = np.zeros(transfer.nbytes, np.uint8)
        self.table = np.ndarray(FIRST_PORT + len(ports), np.int64, self.image)
        self.status = np.ndarray((), np.int64, self.image, transfer.status)
        self.status_address = self.block.address + transfer.status
        self.table[:FIRST_PORT] = self.block.address + replayer.arena_at, replayer.constants.address
        self.host_ports = {}
        for i, offset in transfer.offsets.items():
            self.host_ports[i] = np.ndarray(ports[i].shape, ports[i].dtype, self.image, offset)
            self.table[FIRST_PORT + i] = self.block.address + offset

    def locate(self, address: int) -> int:
        slot, offset = decode_address(address)
        return int(self.table[slot]) + offset

    def operand(self, address: int) -> Operand:
        slot, offset = decode_address(address)
        if slot < FIRST_PORT or slot - FIRST_PORT in self.host_ports:
            return ABSOLUTE, self.locate(address)
        return slot, offset

    def read_status(self) -> int:
        return int(download(self.status, self.status_address))

    def call_host(self, call: HostCall) -> None:
        task, (target, *sources) = call.task, map(self.locate, call.addresses)
        result, *operands = map(np.empty, task.shapes, task.dtypes)
        operands = list(map(download, operands, sources))
        if isinstance(task, Callback):
            task.param(result, *operands)
        else:
            primitive = next(each for each in PRIMITIVES if each.name == task.name)
            with np.errstate(all="ignore"):
                result[...] = primitive.evaluate(operands, task.param)
        staging.upload(target, result)


class Frame:
    """The memory and the launches of one running call.

    A `judge` takes the place of the guards' kernels: it sees each guard in turn, on the host.
    """

    def __init__(self, replayer: Replayer, judge: Judge | None = None) -> None:
        memories = self._memories = _Memories(replayer)
        transfer = self._transfer = replayer.transfer
        self._device_ports = replayer.device_ports
        self._slots = np.array(replayer.device_ports, np.intp) + FIRST_PORT
        self._sent = memories.image[: transfer.sent_until]
        self._returned = memories.image[transfer.returned_from :]
        self._addresses: list[int] | None = None  # as the GPU has them, beside a status of zero
        self._stages = _stages(replayer, memories, judge)

    def run(self, arrays: Sequence[Any]) -> int:
        memories, transfer = self._memories, self._transfer
        addresses = [arrays[i].address for i in self._device_ports]
        if transfer.inputs or addresses != self._addresses:
            memories.table[self._slots], memories.status[()] = addresses, 0
            for i in transfer.inputs:
                memories.host_ports[i][...] = arrays[i]
            staging.upload(memories.block.address, self._sent)
        self._addresses = None
        for stage in self._stages:
            if status := stage():
                return status
        if transfer.results:
            download(self._returned, memories.block.address + transfer.returned_from)
            if status := int(memories.status):
                return status
            for i in transfer.results:
                arrays[i][...] = memories.host_ports[i]
        self._addresses = addresses
        return 0


def _stages(replayer: Replayer, memories: _Memories, judge: Judge | None) -> list[Stage]:
    """The work of one call, in order: lists of launches, and the host's steps between them.

    Kernels go on past a guard that has failed, which is safe until one writes to an input. So the
    status is read only before the host computes, and after the last guard. Even that waits for the
    host's results, if there are some and nothing on the GPU is written.
    """
    stages: list[Stage] = []
    launches: list[Bound] = []

    def stop(*steps: Stage) -> None:
        stages.extend([_Launches(launches[:])] if launches else [])
        stages.extend(steps)
        launches.clear()

    inputs, table = replayer.program.inputs, memories.block.address
    writes = any(inputs[i].is_written for i in replayer.device_ports if i < len(inputs))
    guards = [item for item in replayer.items if isinstance(item, Guard)]
    is_unread = False
    for item in replayer.items:
        if isinstance(item, HostCall):
            stop(*[memories.read_status] * is_unread, partial(memories.call_host, item))
            is_unread = False
        elif isinstance(item, Guard) and judge:
            stop(partial(judge, item, memories.locate))
        else:
            operands = list(map(memories.operand, item.addresses))
            if isinstance(item, Guard):
                operands += [(ABSOLUTE, memories.status_address), (ABSOLUTE, item.position + 1)]
                is_unread = True
            launches += item.kernel.bound(table, operands, table + replayer.scratch_at)
            if is_unread and item is guards[-1] and (writes or not replayer.transfer.results):
                stop(memories.read_status)
                is_unread = False
    stop()
    return stages
