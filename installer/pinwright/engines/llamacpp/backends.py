"""What llama.cpp computes on."""

from pinwright.machine.facts import Machine

OLDEST_DRIVER = 525


def best_backend(machine: Machine, built: set[str] | None = None) -> tuple[str, str]:
    """`built` is what a given binary has. Its GPU counts even when hidden, so that the decode reports the loss."""
    cards = [gpu for gpu in machine.nvidia if gpu.visible or built]
    others = [gpu for gpu in machine.gpus if gpu.vendor != "nvidia" or built]
    options = [
        ("cuda", cards if (machine.driver_major or OLDEST_DRIVER) >= OLDEST_DRIVER and machine.wsl != 1 else []),
        ("metal", [gpu for gpu in others if gpu.vendor == "apple"]),
        ("rocm", [gpu for gpu in others if gpu.vendor == "amd"] if built else []),
        ("vulkan", others if machine.os != "macos" and not machine.wsl else []),
    ]
    for backend, gpus in options:
        if gpus and (built is None or backend in built):
            return backend, f"for the {gpus[0].name}"
    if "gpus" in machine.unknown:
        return "cpu", f"the GPUs are {machine.unknown['gpus']}"
    if machine.nvidia and machine.wsl == 1:
        return "cpu", "WSL 1 has no CUDA"
    if machine.nvidia and built is None:
        return (
            "cpu",
            f"driver {machine.driver} is older than {OLDEST_DRIVER}"
            if cards
            else "CUDA_VISIBLE_DEVICES hides every GPU",
        )
    return "cpu", "this build has no backend for the GPU" if machine.gpus else "no GPU was found"
