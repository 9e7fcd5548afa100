"""`kernroof.probe`: the most that a device can do."""

from typing import Any

from kernroof import _native
from kernroof._draw import Reported


class Machine(Reported):
    """One device. It prints as a report, and its attributes are the machine file's keys."""

    device: str
    memory_bytes_per_s: float
    flops_per_s: dict[str, float]
    caches: list[dict[str, Any]]
    memory: dict[str, float]
    processor: dict[str, Any]
    overhead_s: float
    doubt: str | None
    details: dict[str, Any]
    warnings: list[str]

    def __repr__(self) -> str:
        return "\n  warning: ".join([self._report, *self.warnings])


def probe(device: str | int = "cpu", *, cached: bool = False) -> Machine:
    """Measures the bandwidths, peaks and latencies of `"cpu"`, `"gpu"` or `"gpu:N"`.

    That takes some seconds. With `cached`, the last probe of the same hardware will do.
    """
    report, warnings, document = _native.probe(str(device), cached)
    machine = Machine._of(report, document)
    machine.warnings = warnings
    return machine
