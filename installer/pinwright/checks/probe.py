"""Measures how much RAM the driver will pin."""

from typing import Any

from pinwright.checks import bridge
from pinwright.checks.pins import SLOWEST_PINNING
from pinwright.machine.facts import Machine, Method
from pinwright.system.progress import Progress
from pinwright.system.units import size


def measure(machine: Machine, method: Method, cap: int, env: dict[str, str], progress: Progress) -> dict[str, Any]:
    """Pins RAM until the driver refuses or `cap` is reached. Returns how much, why it stopped and the bandwidth."""
    label = f"Pinning by {method}, up to {size(cap)}"
    job = bridge.pin_job("probe", machine) | {"method": method, "cap_bytes": cap}
    result: dict[str, Any] = {}
    pinned = 0
    for event in bridge.run(job, 60 + cap / SLOWEST_PINNING, env):
        match event["event"]:
            case "progress":
                pinned = event["done"]
                progress.update(label, pinned, cap)
            case "bandwidth":
                result |= {"pinned_bytes_per_second": event["pinned"], "pageable_bytes_per_second": event["pageable"]}
            case "ceiling":
                result |= {"stop": event["stop"], "held_bytes": event["held"], "detail": event["detail"]}
            case "unavailable":
                result |= {"stop": "skipped", "detail": event["reason"]}
            case "error" | "died" | "hung":
                said = event.get("message") or f"the probe {bridge.ending(event)}"
                result |= {"stop": "failed", "held_bytes": pinned, "detail": f"{said} after {size(pinned)}"}
    progress.finish(label)
    return result
