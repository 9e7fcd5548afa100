"""`kernroof.analyze` of any callable: the GPU kernels that it launches, and their roofs."""

import functools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from kernroof import _native
from kernroof._draw import Reported

_Number = float | None


@dataclass(frozen=True)
class _Work:
    """Times, bytes and operations are those of one launch. What is not known is `None`."""

    name: str
    device: str
    time_s: float
    bytes: _Number
    flops: _Number
    roof_s: _Number
    fraction_of_roof: _Number
    limiter: str | None
    gpu: int
    launches: float
    total_s: float
    share: float
    saving_s: float
    verdict: str


@dataclass(frozen=True)
class Kernel(_Work):
    """One kernel in one launch shape. Its attributes are the JSON's keys."""

    symbol: str
    grid: list[int] | None
    block: list[int] | None
    registers: int | None
    launches_like_counted: _Number
    timer: Literal["cupti", "counters"]
    l2_bytes: _Number
    tensor_flops: _Number
    operations: dict[str, float] | None
    occupancy: _Number
    machine: dict[str, Any] | None = field(repr=False)


@dataclass(frozen=True)
class Transfer(_Work):
    """The copies or fills of one kind."""

    kind: Literal["copy", "fill"]
    pageable: bool


@dataclass(frozen=True, repr=False)
class Profile(Reported):
    """A whole call. It prints as a report, and its attributes are the JSON's `profile`."""

    name: str
    device: str
    time_s: float
    bytes: _Number
    flops: _Number
    roof_s: _Number
    fraction_of_roof: _Number
    limiter: str | None
    is_counted: bool
    declared_bytes: _Number
    declared_flops: _Number
    bound_by: Literal["kernels", "transfers", "launches", "host"] | None
    host_s: _Number
    unsteadiness: dict[str, Any] | None
    idle_s: _Number
    cache: Literal["cold", "warm"]
    threads: int | None
    method: str
    verdict: str
    advice: list[str]
    warnings: list[dict[str, str]]
    machine: dict[str, Any] | None
    kernels: list[Kernel]
    transfers: list[Transfer]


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
    machine: str | os.PathLike[str] | None = None,
    **unknown: object,
) -> Profile:
    if unknown:
        raise TypeError(
            f"analyze has no option {next(iter(unknown))!r} for a callable, and calls it without "
            "arguments: pass `lambda: f(x=...)`"
        )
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
    parsed = json.loads(document)
    whole = parsed["profile"]
    whole["kernels"] = [Kernel(**it) for it in parsed["results"] if "symbol" in it]
    whole["transfers"] = [Transfer(**it) for it in whole["transfers"]]
    return Profile(**whole, _report=report, _json=document)


def _name_of(fn: object) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    name = str(getattr(fn, "__name__", type(fn).__name__))
    return "call" if name == "<lambda>" else name
