"""Windows' own facts, through the Win32 API and the registry."""

import contextlib
import ctypes
import re
import struct
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from pinwright.machine.queries import Found, Probes, gib
from pinwright_bridge import ram

DISPLAY_CLASS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
FEATURES = {"sse3": 13, "avx": 39, "avx2": 40, "avx512f": 41}
VENDORS = {"ven_1002": "amd", "ven_8086": "intel"}
PRESENT_OF_CLASS = 0x300  # CM_GETIDLIST_FILTER_CLASS and _PRESENT
IOCTL_STORAGE_QUERY_PROPERTY = 0x2D1400
SEEK_PENALTY = 7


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


def adapters(entries: list[dict[str, Any]], present: list[str] | None) -> Found:
    """Lists the AMD and Intel GPUs among the registry's display adapters, and notes any of NVIDIA's.

    The registry keeps the entry of a GPU that was removed, so each present device claims one, the latest first.
    """
    unclaimed = Counter(map(_model, present or ()))
    gpus: list[Found] = []
    expected = None
    for values in reversed(entries):
        model = _model(str(values.get("MatchingDeviceId", "")))
        was_removed = present is not None and not unclaimed[model]
        if not model or was_removed:
            continue
        unclaimed[model] -= 1
        name = values.get("DriverDesc", "GPU")
        memory = values.get("HardwareInformation.qwMemorySize")
        if isinstance(memory, bytes):
            memory = int.from_bytes(memory, "little")
        if model.startswith("ven_10de"):
            expected = f"Windows lists {name}"
        elif vendor := VENDORS.get(model[:8]):
            gpus.insert(0, {"name": name, "vendor": vendor, "vram_gib": gib(memory) if memory else None})
    return {"gpus": gpus, "nvidia_expected": expected}


def _model(device: str) -> str:
    """Returns the vendor and device part of a device's id, or "" if it has none."""
    match = re.search(r"ven_\w{4}&dev_\w{4}", device.lower())
    return match[0] if match else ""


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
        """Reads the commit headroom and the page file's size."""
        status = ram.windows_memory()
        page_file = max(0, status.commit_limit - status.total)
        return {
            "commit_headroom_gib": gib(status.commit_headroom),
            "page_file_gib": gib(page_file),
            "page_file_growth_gib": gib(ram.own_page_file_growth(status)),
        }

    def _cpu() -> Found:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            name = winreg.QueryValueEx(key, "ProcessorNameString")[0].strip()
        features = [feature for feature, number in FEATURES.items() if _kernel.IsProcessorFeaturePresent(number)]
        return {"cpu": {"name": name, "features": features}}

    def _cores() -> Found:
        records = ctypes.create_string_buffer(1 << 16)
        length = ctypes.c_uint32(1 << 16)
        if not _kernel.GetLogicalProcessorInformationEx(0, records, ctypes.byref(length)):
            raise ctypes.WinError(ctypes.get_last_error())
        return core_kinds(records.raw[: length.value])

    def _spinning(folder: Path) -> Found:
        _kernel.CreateFileW.restype = ctypes.c_void_p
        volume = ctypes.c_void_p(_kernel.CreateFileW(f"\\\\.\\{folder.drive}", 0, 3, None, 3, 0, None))
        query = struct.pack("<III", SEEK_PENALTY, 0, 0)
        reply = ctypes.create_string_buffer(12)
        length = ctypes.c_uint32()
        try:
            if not _kernel.DeviceIoControl(
                volume, IOCTL_STORAGE_QUERY_PROPERTY, query, 12, reply, 12, ctypes.byref(length), None
            ):
                raise ctypes.WinError(ctypes.get_last_error())
        finally:
            _kernel.CloseHandle(volume)
        return {"disk": {"spinning": bool(reply.raw[8])}}

    def _present() -> list[str] | None:
        """Returns the ids of the display adapters that are plugged in now, or None if Windows does not say."""
        ids = ctypes.create_unicode_buffer(1 << 15)
        guid = DISPLAY_CLASS[DISPLAY_CLASS.index("{") :]
        failed = ctypes.WinDLL("cfgmgr32").CM_Get_Device_ID_ListW(guid, ids, len(ids), PRESENT_OF_CLASS)
        return None if failed else "".join(ids[:]).split("\0")

    def _gpus() -> Found:
        entries = []
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, DISPLAY_CLASS) as listed:
            for number in range(winreg.QueryInfoKey(listed)[0]):
                with contextlib.suppress(OSError), winreg.OpenKey(listed, winreg.EnumKey(listed, number)) as key:
                    entries.append(dict(winreg.EnumValue(key, n)[:2] for n in range(winreg.QueryInfoKey(key)[1])))
        return adapters(entries, _present())
