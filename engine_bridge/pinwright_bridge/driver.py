"""The one place that calls CUDA. Every status code becomes an exception here."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any

PORTABLE_MAPPED = 3
THREADS = 256


class Unavailable(Exception):
    """This machine lacks what a check needs: a GPU, or a driver that can run the kernels."""


class DriverError(Exception):
    def __init__(self, call: str, name: str) -> None:
        super().__init__(f"{call}: {name}")
        self.name = name


class Driver:
    """Primary contexts of the visible devices. Addresses are plain integers, and all work is on one stream."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver

            self._cuda = driver
            self._call("cuInit", 0)
        except (ImportError, RuntimeError, OSError, DriverError) as error:
            raise Unavailable(f"no usable CUDA driver ({str(error).splitlines()[0]})") from error
        self._module: Any = None
        self.use(0)
        self._stream = self._call("cuStreamCreate", 0)

    def _call(self, name: str, *args: Any) -> Any:
        """Calls a CUDA function and returns its results. Raises DriverError for any status but success."""
        status, *results = getattr(self._cuda, name)(*args)
        if status:
            raise DriverError(name, status.name)
        return results[0] if len(results) == 1 else results

    def use(self, ordinal: int) -> None:
        """Makes this device the one that later calls act on."""
        self._device = self._call("cuDeviceGet", ordinal)
        self._call("cuCtxSetCurrent", self._call("cuDevicePrimaryCtxRetain", self._device))

    def free_vram(self) -> int:
        return int(self._call("cuMemGetInfo")[0])

    def host_alloc(self, size: int) -> int:
        return int(self._call("cuMemHostAlloc", size, PORTABLE_MAPPED))

    def host_free(self, address: int) -> None:
        self._call("cuMemFreeHost", address)

    def register(self, address: int, size: int) -> None:
        self._call("cuMemHostRegister", address, size, PORTABLE_MAPPED)

    def unregister(self, address: int) -> None:
        self._call("cuMemHostUnregister", address)

    def device_pointer(self, address: int) -> int:
        return int(self._call("cuMemHostGetDevicePointer", address, 0))

    def device_alloc(self, size: int) -> int:
        return int(self._call("cuMemAlloc", size))

    def device_free(self, pointer: int) -> None:
        self._call("cuMemFree", pointer)

    def upload(self, pointer: int, address: int, size: int) -> None:
        """Queues a copy. From pinned memory it may read its source long after this returns."""
        self._call("cuMemcpyHtoDAsync", pointer, address, size, self._stream)

    def download(self, address: int, pointer: int, size: int) -> None:
        self._call("cuMemcpyDtoHAsync", address, pointer, size, self._stream)
        self.synchronize()

    def mark(self) -> object:
        """Records an event behind the work queued so far. `wait` consumes it."""
        event = self._call("cuEventCreate", self._cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self._call("cuEventRecord", event, self._stream)
        return event

    def wait(self, event: object) -> None:
        self._call("cuEventSynchronize", event)
        self._call("cuEventDestroy", event)

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def load(self, ptx: str) -> None:
        """Loads the kernels, which the driver compiles for whichever GPU this is."""
        try:
            self._module = self._call("cuModuleLoadData", ptx.encode() + b"\0")
        except DriverError as error:
            if re.search("PTX|JIT|NO_BINARY|INVALID_IMAGE|NOT_SUPPORTED", error.name):
                raise Unavailable(f"this driver cannot compile the kernels for this GPU ({error})") from error
            raise

    def describe(self) -> dict[str, Any]:
        """Returns the device's total memory, and whether it is integrated."""
        integrated = self._call(
            "cuDeviceGetAttribute", self._cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_INTEGRATED, self._device
        )
        return {"total": int(self._call("cuMemGetInfo")[1]), "integrated": bool(integrated)}

    def launch(self, kernel: str, blocks: int, args: Sequence[int]) -> None:
        """Queues a kernel. Every parameter of our kernels is 64 bits wide."""
        function = self._call("cuModuleGetFunction", self._module, kernel.encode())
        params = (tuple(args), (ctypes.c_uint64,) * len(args))
        self._call("cuLaunchKernel", function, blocks, 1, 1, THREADS, 1, 1, 0, self._stream, params, 0)
