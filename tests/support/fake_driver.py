"""A stand-in for `cuda.bindings.driver` that, like a GPU, does its work as late as it may.

Kernels run in the simulator, but only once the host waits for them. So a buffer that is reused too
early, or a result that is read too early, gives a wrong number.
"""

import ctypes
import threading
from collections import Counter, deque
from functools import partial
from types import SimpleNamespace

from cuda.bindings import driver as real

from fastad.kernels.cuda.language.compiler import ENTRY, simulate
from fastad.kernels.cuda.simulated_driver import SimulatedDriver

LEGACY = 1
CONTEXT = "the primary context"
NEED_NO_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtxPush")


class Refusal(Exception):
    """Holds the name of the code that a call gives."""


class FakeApi:
    """`failures` has the code to give for a function's name. A module's image is its `Launch`."""

    def __init__(self, version=13000, capability=(8, 0)):
        self.version, self.capability = version, capability
        self.calls, self.failures = Counter(), {}
        self.pending, self.live = deque(), Counter()
        self.memory, self.thread, self.lock = (
            SimulatedDriver(),
            threading.local(),
            threading.RLock(),
        )

    def __getattr__(self, name):
        return partial(self.call, name) if name.startswith("cu") else getattr(real, name)

    def call(self, name, *arguments):
        assert hasattr(real, name)
        assert name.startswith(NEED_NO_CONTEXT) or self.contexts == [CONTEXT]
        with self.lock:
            self.calls[name] += 1
            try:
                if name in self.failures:
                    raise Refusal(self.failures[name])
                return real.CUresult.CUDA_SUCCESS, getattr(self, name[2:])(*arguments)
            except Refusal as refusal:
                return getattr(real.CUresult, f"CUDA_ERROR_{refusal}"), None

    @property
    def contexts(self):
        return vars(self.thread).setdefault("contexts", [])

    def enqueue(self, stream, work):
        assert int(stream) == LEGACY
        self.pending.append(work)

    def created(self, kind, **fields):
        self.live[kind] += 1
        return SimpleNamespace(kind=kind, **fields)

    def destroy(self, handle):
        self.live[vars(handle).pop("kind")] -= 1

    EventDestroy = GraphDestroy = GraphExecDestroy = ModuleUnload = destroy

    def Init(self, flags):
        assert flags == 0

    def DriverGetVersion(self):
        return self.version

    def DeviceGet(self, ordinal):
        return ordinal

    def DevicePrimaryCtxRetain(self, device):
        return CONTEXT

    def DeviceTotalMem(self, device):
        return self.memory.total_bytes

    def DeviceGetAttribute(self, attribute, device):
        return self.capability[attribute.name.endswith("MINOR")]

    def CtxPushCurrent(self, context):
        self.contexts.append(context)

    def CtxPopCurrent(self):
        return self.contexts.pop()

    def MemAlloc(self, nbytes):
        if not (address := self.memory.allocate(nbytes)):
            raise Refusal("OUT_OF_MEMORY")
        return real.CUdeviceptr(address)

    def MemFree(self, address):
        assert not self.pending
        self.memory.free(address)

    def MemHostAlloc(self, nbytes, flags):
        return self.memory.allocate_pinned(nbytes)

    def PointerGetAttribute(self, attribute, address):
        if not self.memory.can_reach(address):
            raise Refusal("INVALID_VALUE")
        return 0

    def MemcpyAsync(self, target, source, nbytes, stream):
        self.enqueue(stream, partial(ctypes.memmove, target, source, nbytes))

    def StreamSynchronize(self, stream):
        assert int(stream) == LEGACY
        while self.pending:
            self.pending.popleft()()

    def EventCreate(self, flags):
        return self.created("event", records=[])

    def EventRecord(self, event, stream):
        event.stream = int(stream)
        if event.stream == LEGACY:
            event.records.append(None)
            self.enqueue(stream, event.records.pop)

    def EventSynchronize(self, event):
        while event.records:
            self.pending.popleft()()

    def StreamWaitEvent(self, stream, event, flags):
        self.followed = event.stream

    def ModuleLoadData(self, launch):
        return self.created("module", launch=launch)

    def ModuleGetFunction(self, module, name):
        assert name == ENTRY.encode()
        return module

    def kernel(self, module, grid, block, parameters):
        launch, (values, types) = module.launch, parameters
        assert module.kind == "module"
        assert (launch.grid, launch.block) == (grid, block)
        assert [ctypes.sizeof(each) for each in types] == [8] * (1 + 2 * launch.operands)
        assert [type(each) for each in values] == [int] * len(types)
        return partial(simulate(launch), *values)

    def LaunchKernel(self, module, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        self.enqueue(stream, self.kernel(module, (gx, gy, gz), (bx, by, bz), parameters))

    CUDA_KERNEL_NODE_PARAMS = SimpleNamespace

    def GraphCreate(self, flags):
        return self.created("graph", work=[])

    def GraphAddKernelNode(self, graph, dependencies, count, node):
        assert all(hasattr(real.CUDA_KERNEL_NODE_PARAMS, field) for field in vars(node))
        assert dependencies == graph.work[-1:] and count == len(dependencies)
        grid = node.gridDimX, node.gridDimY, node.gridDimZ
        block = node.blockDimX, node.blockDimY, node.blockDimZ
        graph.work.append(self.kernel(node.func, grid, block, node.kernelParams))
        return graph.work[-1]

    def GraphInstantiate(self, graph, flags):
        return self.created("instance", work=graph.work)

    def GraphLaunch(self, instance, stream):
        assert instance.kind == "instance"
        for work in instance.work:
            self.enqueue(stream, work)
