"""How much of a Mac's RAM its GPU may use."""

import re

# The share of the RAM that Metal may use, from this many GiB up, as published logs of llama.cpp show it.
METAL_SHARES = {128: 0.84, 64: 0.81, 32: 0.78, 16: 0.74, 0: 2 / 3}
METAL_SHARES_BEFORE_MACOS_26 = {36: 0.75, 0: 2 / 3}
MACOS_26_KERNEL = 25


def metal_limit_gib(ram_gib: float, kernel: str | None) -> float:
    """Returns what Metal may use, unless the user has set iogpu.wired_limit_mb. More can panic the kernel."""
    major = re.match(r"\d{1,9}", kernel or "")
    is_older = major and int(major[0]) < MACOS_26_KERNEL
    shares = METAL_SHARES_BEFORE_MACOS_26 if is_older else METAL_SHARES
    return round(ram_gib * next(share for least, share in shares.items() if round(ram_gib) >= least), 2)
