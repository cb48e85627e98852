"""The Windows side, as seen from inside WSL."""

import codecs
import contextlib
import json
import re
import shutil
from pathlib import Path

from pinwright.machine.queries import Found, gib, output_of
from pinwright_bridge import ram

POWERSHELL = "/mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"
QUERY = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; $os = Get-CimInstance Win32_OperatingSystem; "
    "$disk = Get-PSDrive $env:SystemDrive[0]; "
    "@{total = $os.TotalVisibleMemorySize; free = $os.FreePhysicalMemory; commit = $os.FreeVirtualMemory; "
    "page = $os.SizeStoredInPagingFiles; home = $env:USERPROFILE; left = $disk.Free; used = $disk.Used; paging = "
    r"@((Get-ItemProperty 'HKLM:\SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management').PagingFiles)"
    "} | ConvertTo-Json"
)


def host(guest_gib: float) -> Found:
    """Asks PowerShell for the Windows host's memory and page file, and reads its .wslconfig."""
    program = shutil.which("powershell.exe") or shutil.which(POWERSHELL)
    if not program:
        raise LookupError("powershell.exe cannot be reached (a container, or Windows interop is off)")
    output = output_of(program, "-NoProfile", "-NonInteractive", "-Command", QUERY)
    reply, _ = json.JSONDecoder().raw_decode(output, output.index("{"))  # PowerShell may print warnings around it
    names = {
        "host_ram_gib": "total",
        "host_ram_available_gib": "free",
        "commit_headroom_gib": "commit",
        "page_file_gib": "page",
    }
    found: Found = {key: gib(reply[name] * 1024) for key, name in names.items() if reply.get(name) is not None}
    with contextlib.suppress(LookupError, TypeError):
        growth = ram.page_file_growth(
            reply["paging"],
            present=reply["page"] * 1024,
            ram=reply["total"] * 1024,
            disk_free=reply["left"],
            disk_total=reply["left"] + reply["used"],
        )
        found["page_file_growth_gib"] = gib(growth)
    drive, _, rest = (reply.get("home") or "").partition(":\\")
    path = Path("/mnt", drive.lower(), *rest.split("\\"), ".wslconfig")
    with contextlib.suppress(OSError):
        found["wslconfig"] = {"path": str(path), **parse_config(path.read_bytes(), guest_gib)}
    return found


def shares_network() -> bool:
    """Whether WSL has addresses on Windows' own network. By default it is behind NAT, and an old WSL has no wslinfo."""
    with contextlib.suppress(OSError):
        return output_of("wslinfo", "--networking-mode") in ("mirrored", "bridged")
    return False


def parse_config(data: bytes, guest_gib: float) -> Found:
    """Returns the memory that a .wslconfig gives the guest, and the file's problems.

    It reads `memory` as WSL does, which silently ignores many of the ways in which people write it.
    """
    if data.startswith(codecs.BOM_UTF16_BE):
        return {"problems": ["it is big-endian UTF-16, which WSL cannot read; save it as UTF-8"]}
    section = ""
    memory = None
    problems = []
    seen = False
    encoding = "utf-16" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"
    for raw in data.decode(encoding, "replace").splitlines():
        line = raw.partition("#")[0].strip()
        key, _, value = (part.strip() for part in line.replace('"', "").partition("="))
        if line.startswith("["):
            section = line.strip("[]").strip().lower()
        elif key.lower() != "memory" or seen:  # the first one counts
            continue
        elif section != "wsl2":
            problems.append("memory is outside the [wsl2] section")
        elif match := re.fullmatch(r"(\d{1,18})([KMGT]?)B?", value):
            seen = True
            memory = gib(int(match[1]) * 1024 ** " KMGT".index(match[2] or " "))
        else:
            seen = True
            problems.append(
                f"WSL cannot read memory={value}; it takes a whole number and an upper-case unit, as in 48GB"
            )
    if memory and abs(memory - guest_gib) > 0.1 * memory:
        problems.append(f"it says {memory:g} GiB but the guest has {guest_gib:.0f} GiB; run wsl --shutdown")
    return {"memory_gib": memory, "problems": problems}
