from collections.abc import Callable
from typing import Any, Literal, final

from typing_extensions import Self, disjoint_base

__all__ = [
    "BoundKernel",
    "DtypeError",
    "Kernel",
    "KernelConstraintsError",
    "__version__",
    "observe_calls",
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
    def __call__(self, /, **arguments: Any) -> None: ...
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
    def __call__(self, /, **arguments: Any) -> None: ...
    def bind(self, /, **fixed: Any) -> BoundKernel: ...
    @property
    def kernel(self) -> Kernel: ...

def observe_calls(observer: Callable[[Kernel, dict[str, Any]], object] | None, /) -> None: ...
