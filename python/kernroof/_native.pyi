from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, final

from typing_extensions import Never, Self, disjoint_base

__all__ = [
    "BoundKernel",
    "Comparison",
    "DtypeError",
    "Kernel",
    "KernelConstraintsError",
    "KernelTime",
    "Measurement",
    "MeasurementWarning",
    "Recorder",
    "__version__",
    "analyze",
    "interleave",
    "measure",
    "observe_calls",
    "repeat",
    "run_command",
    "save_records",
]

__version__: str

class KernelConstraintsError(ValueError): ...
class DtypeError(ValueError, TypeError): ...

@disjoint_base
class Kernel:
    def __new__(
        cls,
        description: str,
        target: Literal["cpu", "gpu"] | None = None,
        threads: int | None = None,
    ) -> Self: ...
    def __call__(self, /, *_: Never, **arguments: Any) -> None: ...
    def bind(self, /, **fixed: Any) -> BoundKernel: ...
    def source(self, target: Literal["cpu", "gpu"], /, **arguments: Any) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def signature(self) -> list[tuple[str, str, bool]]: ...
    @property
    def operation_count(self) -> dict[str, int]: ...

@final
class BoundKernel:
    def __call__(self, /, *_: Never, **arguments: Any) -> None: ...
    def bind(self, /, **fixed: Any) -> BoundKernel: ...
    @property
    def kernel(self) -> Kernel: ...

@final
class Measurement:
    @property
    def median(self) -> float: ...
    @property
    def interval(self) -> tuple[float, float]: ...
    @property
    def samples(self) -> tuple[float, ...]: ...
    @property
    def mean(self) -> float: ...
    def quantile(self, fraction: float, /) -> float: ...
    @property
    def calls_per_sample(self) -> int: ...
    @property
    def span(self) -> float | None: ...
    @property
    def host(self) -> float | None: ...
    @property
    def kernels(self) -> list[KernelTime]: ...
    @property
    def timer(self) -> Literal["cupti", "events", "synchronized", "cpu"]: ...
    @property
    def cache(self) -> Literal["cold", "warm"]: ...
    @property
    def stop(self) -> Literal["steady", "budget", "count"]: ...
    @property
    def warnings(self) -> list[MeasurementWarning]: ...

@final
class KernelTime:
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> Literal["kernel", "copy", "fill"]: ...
    @property
    def launches(self) -> float: ...
    @property
    def time(self) -> float: ...
    @property
    def bytes(self) -> float | None: ...

@final
class MeasurementWarning:
    @property
    def kind(self) -> str: ...

@final
class Comparison:
    @property
    def old(self) -> float: ...
    @property
    def new(self) -> float: ...
    @property
    def change(self) -> float: ...
    @property
    def interval(self) -> tuple[float, float]: ...
    @property
    def verdict(self) -> Literal["slower", "faster", "same", "cannot tell"]: ...
    @property
    def regression(self) -> bool: ...
    @property
    def rounds(self) -> int: ...
    @property
    def warnings(self) -> list[str]: ...

@final
class Recorder:
    def __new__(cls, folder: Path, /) -> Self: ...
    def record(self, name: str, measurement: Measurement, device: object, /) -> str: ...

def save_records(path: Path, records: Sequence[str], /) -> None: ...
def interleave(
    old: Callable[[], object],
    new: Callable[[], object],
    /,
    *,
    setup: Callable[[], object] | None,
    cache: Literal["cold", "warm"] | None,
    device: Literal["cpu", "gpu"] | int | None,
    stream: object,
    budget: float,
    precision: float,
    threshold: float,
) -> Comparison: ...
def measure(
    fn: Callable[[], object],
    /,
    *,
    setup: Callable[[], object] | None = None,
    cache: Literal["cold", "warm"] | None = None,
    device: Literal["cpu", "gpu"] | int | None = None,
    stream: object = None,
    budget: float | None = None,
    precision: float | None = None,
    samples: int | None = None,
    warm_up: float | None = None,
    bytes: float | None = None,
) -> Measurement: ...
def repeat(
    function: Callable[[], object],
    samples: int | None,
    warm_up_calls: int,
    time_limit: float,
    devices: Sequence[int] | None,
    current_stream: Callable[[], object],
    /,
) -> tuple[list[int], list[float], list[list[float]], Measurement]: ...
def analyze(
    kernel: Kernel | BoundKernel, arguments: dict[str, Any], cache: object, /
) -> tuple[str, str]: ...
def run_command(
    arguments: Sequence[str], run_script: Callable[[str, list[str], Any], str], /
) -> int: ...
def observe_calls(observer: Callable[[Kernel, dict[str, Any]], object] | None, /) -> None: ...
