"""What CUDA says of its first device, where NVML does not say."""

from pinwright_bridge import Emit, Job
from pinwright_bridge.driver import Driver, DriverError, Unavailable


def run(job: Job, emit: Emit) -> None:
    """Reports the first device's total memory, and whether it is integrated."""
    try:
        emit("device", **Driver().describe())
    except (Unavailable, DriverError) as error:
        emit("unavailable", reason=str(error))
