"""Stands in for FreeToken where there is no GPU, and for a llama-server gone wrong.

`play` makes one of these out of it. FAKE_BEHAVIOUR in the config's env, or the default given to `play`, picks a fault.
"""

import os
import sys


def value(args, flag, default=None):
    return args[args.index(flag) + 1] if flag in args else default


def play(kind, version, behaviour="", refuses=()):
    args, behaviour = sys.argv[1:], os.environ.get("FAKE_BEHAVIOUR", behaviour)
    for flag in set(refuses) & set(args):
        sys.exit(f"error: invalid argument: {flag}")
    if behaviour == "no-device" and value(args, "--device", "none") != "none":
        sys.exit(f'error while handling argument "--device": invalid device: {value(args, "--device")}')
    if "--list-devices" in args:
        if behaviour == "two-gpus":  # as in public listings, where only a debug line tells the kinds apart
            print(
                "ggml_vulkan: 0 = Intel(R) Arc(TM) B390 | uma: 1\nggml_vulkan: 1 = RX | uma: 0" * ("--verbose" in args)
            )
            print("  Vulkan0: Intel(R) Arc(TM) B390 (47000 MiB, 42000 MiB free)")
            return print("  Vulkan1: AMD Radeon RX 7800 XT (RADV NAVI32) (16368 MiB, 16000 MiB free)")
        return print("  CUDA0: NVIDIA GeForce RTX 4090 (24000 MiB, 23000 MiB free)")
    if "--version" in args or "--help" in args:
        return print(f"freetoken version {version}" if kind == "freetoken" else f"version: {version} (abc1234)")
    from fakes.serving import serve  # its imports take longer than a query does

    return serve(kind, version, behaviour, args)
