"""Every call to NVIDIA's driver: the only code that the simulator does not run.

All work goes to the legacy default stream of GPU 0's primary context. That is where torch, CuPy
and Numba work by default too, so memory that is shared with them is used in order.
"""

import ctypes
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from fastad.kernels.cuda.language.compiler import ENTRY, compile_cubin
from fastad.kernels.cuda.language.source import Launch

_LEGACY_STREAM = 1
_OLDEST_CAPABILITY = 7, 5  # that CUDA 13 compiles for


class DriverError(RuntimeError):
    def __init__(self, function: str, code: Any) -> None:
        super().__init__(f"CUDA error: {function} gave {code.name}")
        self.code = code


class Handle:
    """Something of the driver's that is released once nothing refers to this."""

    def __init__(self, value: Any, needs: object = None) -> None:
        self.value, self.needs = value, needs


class Bound(NamedTuple):
    """A launch with everything filled in. Its arguments are all 64-bit integers."""

    function: Any  # what `load` gave
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: tuple[int, ...]

    @property
    def typed(self) -> tuple[tuple[int, ...], tuple[type, ...]]:
        return self.arguments, (ctypes.c_longlong,) * len(self.arguments)


class Driver:
    """GPU 0, reached through `api`, which is the module `cuda.bindings.driver`."""

    stream = _LEGACY_STREAM

    def __init__(self, api: Any) -> None:
        self._api, self._stream = api, api.CUstream(_LEGACY_STREAM)
        self._unreferenced: deque[tuple[str, Any]] = deque()
        self._checked("cuInit", 0)
        # Machine code runs on any driver of its compiler's major version, and on later ones.
        found, needed = self._checked("cuDriverGetVersion") // 1000, api.CUDA_VERSION // 1000
        if found < needed:
            raise RuntimeError(f"the driver is for CUDA {found}; update it to CUDA {needed}")
        device = self._checked("cuDeviceGet", 0)
        self.total_bytes: int = self._checked("cuDeviceTotalMem", device)
        traits = api.CUdevice_attribute
        major = traits.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        minor = traits.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        self.capability: Any = tuple(
            self._checked("cuDeviceGetAttribute", trait, device) for trait in (major, minor)
        )
        if self.capability < _OLDEST_CAPABILITY:
            versions = *self.capability, *_OLDEST_CAPABILITY
            raise RuntimeError("GPU 0 has compute capability {}.{}, below {}.{}".format(*versions))

    @cached_property
    def _context(self) -> Any:
        """The primary context. It takes GPU memory, so asking if there is a GPU makes none."""
        return self._checked("cuDevicePrimaryCtxRetain", self._checked("cuDeviceGet", 0))

    def _checked(self, function: str, *arguments: Any) -> Any:
        code, *results = getattr(self._api, function)(*arguments)
        if code:
            raise DriverError(function, code)
        return results[0] if results else None

    def _call(self, function: str, *arguments: Any) -> Any:
        """The result of a call in our context. The thread's own is current again afterwards."""
        self._checked("cuCtxPushCurrent", self._context)
        try:
            return self._checked(function, *arguments)
        finally:
            self._api.cuCtxPopCurrent()

    # Memory

    def allocate(self, nbytes: int) -> int:
        """The address, or zero if there is no room."""
        self._release_unreferenced()
        try:
            return int(self._call("cuMemAlloc", nbytes))
        except DriverError as error:
            if error.code != self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise
            return 0

    def free(self, address: int) -> None:
        self.synchronize()
        self._call("cuMemFree", address)

    def allocate_pinned(self, nbytes: int) -> int:
        return int(self._call("cuMemHostAlloc", nbytes, 0))

    def can_reach(self, address: int) -> bool:
        ordinal = self._api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        try:
            return self._call("cuPointerGetAttribute", ordinal, address) == 0
        except DriverError as error:
            if error.code != self._api.CUresult.CUDA_ERROR_INVALID_VALUE:
                raise
            return False

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Enqueue a copy. The driver tells the host's addresses from the GPU's."""
        self._call("cuMemcpyAsync", target, source, nbytes, self._stream)

    def fetch(self, target: int, source: int, nbytes: int) -> None:
        """Copy to the host, and wait for it."""
        self.copy(target, source, nbytes)
        self.synchronize()

    # Order

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def new_event(self) -> Any:
        return self._call("cuEventCreate", self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def record(self, event: Any) -> None:
        self._call("cuEventRecord", event, self._stream)

    def wait(self, event: Any) -> None:
        """Wait for the work before the event's last record, if it has had one."""
        self._call("cuEventSynchronize", event)

    def follow(self, stream: int) -> None:
        """Make later work wait, on the GPU, for what is now in another stream."""
        event = self.new_event()
        try:
            self._call("cuEventRecord", event, self._api.CUstream(stream))
            self._call("cuStreamWaitEvent", self._stream, event, 0)
        finally:
            self._call("cuEventDestroy", event)

    # Kernels and graphs

    def load(self, launch: Launch) -> Any:
        cubin = compile_cubin(launch, self.capability)
        self._release_unreferenced()
        module = self._owned("cuModuleUnload", self._call("cuModuleLoadData", cubin))
        return Handle(self._call("cuModuleGetFunction", module.value, ENTRY.encode()), module)

    def launch(self, launches: Sequence[Bound]) -> None:
        for each in launches:
            sizes = *each.grid, *each.block
            self._call(
                "cuLaunchKernel", each.function.value, *sizes, 0, self._stream, each.typed, 0
            )

    def build_graph(self, launches: Sequence[Bound]) -> Callable[[], None] | None:
        """What enqueues all of the launches at once, or None if the driver will not have it."""
        self._release_unreferenced()
        try:
            instance = self._instantiate(launches)
        except DriverError:
            return None
        owned = self._owned("cuGraphExecDestroy", instance, launches)
        return lambda: self._call("cuGraphLaunch", owned.value, self._stream)

    def _instantiate(self, launches: Sequence[Bound]) -> Any:
        # Capturing a stream instead would make a device-wide wait in any other thread fail.
        graph, before = self._call("cuGraphCreate", 0), list[Any]()
        try:
            for each in launches:
                node = self._api.CUDA_KERNEL_NODE_PARAMS()
                node.func, node.kernelParams = each.function.value, each.typed
                node.gridDimX, node.gridDimY, node.gridDimZ = each.grid
                node.blockDimX, node.blockDimY, node.blockDimZ = each.block
                before = [self._call("cuGraphAddKernelNode", graph, before, len(before), node)]
            return self._call("cuGraphInstantiate", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

    def _owned(self, release: str, value: Any, needs: object = None) -> Handle:
        handle = Handle(value, needs)
        # The collector may run anywhere, even in a forked child, so it only leaves a note.
        weakref.finalize(handle, self._unreferenced.append, (release, value))
        return handle

    def _release_unreferenced(self) -> None:
        while True:
            try:
                release, value = self._unreferenced.popleft()
            except IndexError:
                return
            self.synchronize()
            self._call(release, value)
