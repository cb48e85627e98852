"""Windows' own facts, through the Win32 API and the registry."""

import contextlib
import ctypes
import struct
import sys
from collections import Counter
from pathlib import Path

from pinwright.machine.probing import Found, Probes, gib
from pinwright_bridge import ram

DISPLAY_CLASS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
FEATURES = {"sse3": 13, "avx": 39, "avx2": 40, "avx512f": 41}
VENDORS = {"ven_1002": "amd", "ven_8086": "intel"}
IOCTL_STORAGE_QUERY_PROPERTY, SEEK_PENALTY = 0x2D1400, 7


def core_kinds(records: bytes) -> Found:
    """Counts SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX records by efficiency class; the highest is the fastest."""
    classes: Counter[int] = Counter()
    at = 0
    while at < len(records):
        _, length, _, efficiency = struct.unpack_from("<IIBB", records, at)
        classes[efficiency] += 1
        at += max(length, 1)
    if len(classes) < 2:
        return {}
    fast = classes[max(classes)]
    return {"cpu": {"performance_cores": fast, "efficiency_cores": classes.total() - fast}}


if sys.platform == "win32":
    import winreg

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)

    def probes(folder: Path) -> Probes:
        return {
            "kernel": lambda: {"kernel": ".".join(map(str, sys.getwindowsversion()[:3]))},
            "commit_headroom_gib": _commit,
            "cpu.features": _cpu,
            "cpu.performance_cores": _cores,
            "disk.spinning": lambda: _spinning(folder),
            "other_gpus": _gpus,
        }

    def _commit() -> Found:
        status = ram.windows_memory()
        page_file = max(0, status.commit_limit - status.total)
        return {"commit_headroom_gib": gib(status.commit_headroom), "page_file_gib": gib(page_file)}

    def _cpu() -> Found:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            name = winreg.QueryValueEx(key, "ProcessorNameString")[0].strip()
        features = [feature for feature, number in FEATURES.items() if _kernel.IsProcessorFeaturePresent(number)]
        return {"cpu": {"name": name, "features": features}}

    def _cores() -> Found:
        records, length = ctypes.create_string_buffer(1 << 16), ctypes.c_uint32(1 << 16)
        if not _kernel.GetLogicalProcessorInformationEx(0, records, ctypes.byref(length)):
            raise ctypes.WinError(ctypes.get_last_error())
        return core_kinds(records.raw[: length.value])

    def _spinning(folder: Path) -> Found:
        _kernel.CreateFileW.restype = ctypes.c_void_p
        volume = ctypes.c_void_p(_kernel.CreateFileW(f"\\\\.\\{folder.drive}", 0, 3, None, 3, 0, None))
        query, reply, length = (
            struct.pack("<III", SEEK_PENALTY, 0, 0),
            ctypes.create_string_buffer(12),
            ctypes.c_uint32(),
        )
        try:
            if not _kernel.DeviceIoControl(
                volume, IOCTL_STORAGE_QUERY_PROPERTY, query, 12, reply, 12, ctypes.byref(length), None
            ):
                raise ctypes.WinError(ctypes.get_last_error())
        finally:
            _kernel.CloseHandle(volume)
        return {"disk": {"spinning": bool(reply.raw[8])}}

    def _gpus() -> Found:
        gpus, expected = [], None
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, DISPLAY_CLASS) as adapters:
            for number in range(winreg.QueryInfoKey(adapters)[0]):
                with contextlib.suppress(OSError), winreg.OpenKey(adapters, winreg.EnumKey(adapters, number)) as key:
                    values = dict(winreg.EnumValue(key, n)[:2] for n in range(winreg.QueryInfoKey(key)[1]))
                    device, memory = (
                        values.get("MatchingDeviceId", "").lower(),
                        values.get("HardwareInformation.qwMemorySize"),
                    )
                    if "ven_10de" in device:
                        expected = f"Windows lists {values.get('DriverDesc')}"
                    gpus += [
                        {
                            "name": values.get("DriverDesc", "GPU"),
                            "vendor": vendor,
                            "vram_gib": gib(memory) if isinstance(memory, int) else None,
                        }
                        for mark, vendor in VENDORS.items()
                        if mark in device
                    ]
        return {"gpus": gpus, "nvidia_expected": expected}
