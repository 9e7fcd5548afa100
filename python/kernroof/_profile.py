"""`kernroof.analyze` of any callable: the GPU kernels that it launches, and their roofs."""

import functools
import gc
import json
import linecache
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal, get_args, overload

from kernroof import _native
from kernroof._draw import Reported

_Number = float | None
_By = Literal["origin", "op", "line", "module", "range", "kernel"]


class Finding(SimpleNamespace):
    """The keys of every result of `analyze`. What is not known is `None`."""

    name: str
    device: str
    time_s: float
    bytes: _Number
    flops: _Number
    roof_s: _Number
    fraction_of_roof: _Number
    limiter: str | None
    bounds: list[dict[str, Any]]
    prediction: dict[str, Any] | None
    verdict: str
    advice: list[str]
    warnings: list[dict[str, str]]
    method: str
    cache: Literal["cold", "warm"] | None
    threads: int | None
    interval: dict[str, float] | None
    samples: int | None
    ranked_samples_s: list[float]
    unsteadiness: dict[str, Any] | None
    machine: dict[str, Any] | None
    source: str | None


class Origin(SimpleNamespace):
    """What made some of a kernel's launches. `time_s` is the time of all of them."""

    op: str | None
    shapes: list[list[int]]
    dtypes: list[str]
    fused: list[str]
    module: str | None
    file: str | None
    line: int | None
    function: str | None
    code: str | None
    range: str | None
    is_backward: bool
    launches: float
    time_s: float


class Cause(SimpleNamespace):
    """One waste in a kernel. `gain` is the factor that its removal is predicted to win."""

    kind: str
    gain: _Number
    text: str
    file: str | None
    line: int | None


class _Part(Finding):
    """Times, bytes and operations are those of one launch."""

    gpu: int
    launches: float
    total_s: float
    share: float
    saving_s: float
    origins: list[Origin]
    timeline: list[dict[str, Any]]

    def __init__(self, **keys: Any) -> None:
        super().__init__(**keys | {"origins": [Origin(**origin) for origin in keys["origins"]]})

    def __repr__(self) -> str:
        keys = {key: value for key, value in vars(self).items() if value not in (None, [], "")}
        long = ("machine", "timeline", "code", "counts")
        shown = ", ".join(f"{key}={value!r}" for key, value in keys.items() if key not in long)
        return f"{type(self).__name__}({shown})"


class Kernel(_Part):
    """One kernel in one launch shape. Its attributes are the JSON's keys."""

    symbol: str
    grid: list[int] | None
    block: list[int] | None
    registers: int | None
    shared_bytes: int | None
    launches_like_counted: _Number
    timer: Literal["cupti", "counters"]
    l2_bytes: _Number
    tensor_flops: _Number
    operations: dict[str, float] | None
    occupancy: _Number
    is_estimated: bool
    estimated_bytes: _Number
    estimated_flops: _Number
    needed_roof_s: _Number
    needed_limiter: str | None
    causes: list[Cause]
    code: dict[str, Any] | None
    counts: dict[str, Any] | None

    def __init__(self, **keys: Any) -> None:
        super().__init__(**keys | {"causes": [Cause(**cause) for cause in keys["causes"]]})


class Transfer(_Part):
    """The copies or fills of one kind."""

    kind: Literal["copy", "fill"]
    pageable: bool


class Row(SimpleNamespace):
    """The launches of one operator, line, module, range or kernel, added up."""

    name: str
    place: str | None
    file: str | None
    line: int | None
    code: str | None
    time_s: float
    share: float
    launches: float
    fraction_of_roof: _Number
    limiter: str | None
    saving_s: float
    is_estimated: bool


class Rows(list[Row]):
    """All rows of a grouping, the longest first. It prints as the report's table."""

    def __init__(self, table: str, document: str) -> None:
        super().__init__(Row(**row) for row in json.loads(document))
        self._table = table

    def __repr__(self) -> str:
        return self._table


class Profile(Reported, Finding):
    """A whole call. It prints as a report, and its attributes are the JSON's `profile`."""

    is_counted: bool
    is_estimated: bool
    calls: int | None
    step: dict[str, Any] | None
    processes: list[dict[str, Any]]
    declared_bytes: _Number
    declared_flops: _Number
    needed_roof_s: _Number
    bound_by: Literal["kernels", "transfers", "launches", "host"] | None
    host_s: _Number
    idle_s: _Number
    kernels: list[Kernel]
    transfers: list[Transfer]

    def by(self, grouping: _By, /) -> Rows:
        """Its time by operator and line ("origin"), "op", "line", "module", "range" or "kernel"."""
        return Rows(*_native.Views(self._json).rows(grouping))

    @overload
    def to_trace(self, path: None = None) -> str: ...
    @overload
    def to_trace(self, path: str | os.PathLike[str]) -> None: ...
    def to_trace(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Writes the timeline that `--trace` writes, for Perfetto. Without a path, returns it."""
        return _native.Views(self._json).to_trace(path)


def profile(
    fn: Callable[[], object],
    /,
    *,
    name: str | None = None,
    setup: Callable[[], object] | None = None,
    cache: str | None = None,
    bytes: _Number = None,
    flops: _Number = None,
    dtype: object = None,
    kernel: str | None = None,
    counters: bool = True,
    by: _By | None = None,
    machine: str | os.PathLike[str] | None = None,
    **unknown: object,
) -> Profile:
    if unknown:
        raise TypeError(
            f"analyze has no option {next(iter(unknown))!r} for a callable, and calls it without "
            "arguments: pass `lambda: f(x=...)`"
        )
    if by not in (None, *get_args(_By)):
        raise ValueError(f"by= takes one of {', '.join(get_args(_By))}, but got {by!r}")
    report, document = _native.profile(
        fn,
        name=_name_of(fn) if name is None else name,
        setup=setup,
        cache=cache,
        bytes=bytes,
        flops=flops,
        dtype=None if dtype is None else getattr(dtype, "__name__", str(dtype)),
        kernel=kernel,
        counters=counters,
        machine=machine,
    )
    if by is not None:
        report = _native.Views(document).report(by)
    parsed = json.loads(document)
    whole = parsed["profile"]
    whole["kernels"] = [Kernel(**result) for result in parsed["results"] if "symbol" in result]
    whole["transfers"] = [Transfer(**transfer) for transfer in whole["transfers"]]
    return Profile(**whole, _report=report, _json=document)


def kernel_strings(path: str) -> list[str]:
    """What may be the source of a kernel whose file is missing: a notebook's cell, or CuPy's."""
    if path in linecache.cache:
        return ["".join(linecache.getlines(path))]
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return []
    kinds = {id(cupy.RawKernel), id(cupy.RawModule)}
    return list({held.code for held in gc.get_objects() if id(type(held)) in kinds and held.code})


def _name_of(fn: object) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    name = str(getattr(fn, "__name__", type(fn).__name__))
    return "call" if name == "<lambda>" else name
