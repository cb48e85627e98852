"""The bridge's speed on a real GPU, each figure beside its baseline. Needs about 70 GiB of free RAM."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import closing

from pinwright_bridge import GIB, MIB
from pinwright_bridge.allocators import ExpertBanks, Pinner
from pinwright_bridge.driver import Driver
from pinwright_bridge.pages import Mapping, Pages, huge_pages_help
from pinwright_bridge.probe import copy_speed
from pinwright_bridge.ram import Floor

SIZE = 8 * GIB
CELLS, CELL = 1 << 20, 1056
EXPERTS, KV_LAYER, STAGING = int(46.84 * GIB), CELLS * CELL + 1024, 320 * MIB


def plain_register(driver, size):
    """Returns the seconds to pin and to release."""
    started = time.perf_counter()
    with closing(Mapping(size)) as mapping:
        driver.register(mapping.address, size)
        pinned = time.perf_counter()
        driver.unregister(mapping.address)
    return pinned - started, time.perf_counter() - pinned


def our_register(driver):
    started = time.perf_counter()
    with (
        closing(Pages(prefault=True, huge=huge_pages_help(SIZE))) as pages,
        closing(ExpertBanks(Pinner(driver, pages, Floor(4 * GIB)), 1, SIZE)) as banks,
    ):
        banks.hold()
        return time.perf_counter() - started


def plain_calls(driver):
    """The rehearsal's pins as an engine makes them, released again, with no decode."""
    started = time.perf_counter()
    held = [driver.host_alloc(size) for size in [KV_LAYER] * 12 + [STAGING] * 2]
    plain_register(driver, EXPERTS)
    for address in held:
        driver.host_free(address)
    return time.perf_counter() - started


def rehearse(methods):
    pins = [
        {"name": "kv", "count": 12, "bytes": KV_LAYER, "methods": methods, "required": True},
        {"name": "experts", "count": 1, "bytes": EXPERTS, "methods": ["register"], "required": True},
        {"name": "ple", "count": 2, "bytes": STAGING, "methods": ["alloc"], "required": True},
    ]
    decode = {"cells": CELLS, "cell_bytes": CELL, "resident": 32768}
    job = {"kind": "rehearse", "pins": pins, "vram": [{"bytes": 30 * GIB}], "floor_bytes": 4 * GIB, "decode": decode}
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "pinwright_bridge"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdin.write(json.dumps(job).encode() + b"\n")
    child.stdin.close()
    timeline = []
    for line in child.stdout:
        event = json.loads(line)
        if event["event"] != "progress":
            timeline.append(f"{event.get('pin', {}).get('name', event['event'])} {time.perf_counter() - started:.1f}")
        if event["event"] == "decoded":
            decoded = event
    peak = os.wait4(child.pid, 0)[2].ru_maxrss * 1024
    seconds = time.perf_counter() - started
    assert not decoded["faults"], decoded["faults"]
    print(f"  {methods[0]} first, {seconds:.1f} s: {', '.join(timeline)}", file=sys.stderr)
    return seconds, decoded["host_kv_bytes_per_second"], peak - sum(pin["count"] * pin["bytes"] for pin in pins)


def main():
    runs = {first: [rehearse([first, second]) for _ in range(3)]
            for first, second in (("register", "alloc"), ("alloc", "register"))}  # fmt: skip
    driver = Driver()
    plain = SIZE / GIB / statistics.median(plain_register(driver, SIZE)[0] for _ in range(3))
    ours = SIZE / GIB / statistics.median(our_register(driver) for _ in range(3))
    address = driver.host_alloc(GIB)
    copy = copy_speed(driver, address, GIB)
    driver.host_free(address)
    baseline = plain_calls(driver)
    kernel = statistics.median(run[1] for run in runs["register"] + runs["alloc"])
    print("| Measure | Pinwright | Baseline |\n| --- | --- | --- |")
    print(f"| Registering 8 GiB | {ours:.1f} GiB/s ({ours / plain:.1f} times) | {plain:.1f} GiB/s |")
    print(f"| Kernel reading host KV | {kernel / 1e9:.1f} GB/s ({kernel / copy:.0%}) | {copy / 1e9:.1f} GB/s |")
    for first, results in runs.items():
        print(f"| Rehearsal, {first} first | {statistics.median(run[0] for run in results):.1f} s | {baseline:.1f} s |")
    print(f"| RAM beyond the pins | {max(run[2] for run in runs['register'] + runs['alloc']) / MIB:.0f} MiB | |")


if __name__ == "__main__":
    main()
