"""Reads the JSON and sample files of a suite, whether kernroof or NVBench wrote them.

result = BenchmarkResult.from_json("out.json")
result.centers(statistics.median)     # {benchmark: {state: seconds}}
"""

from __future__ import annotations

import math
import os
import sys
from array import array
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, overload

from kernroof import _native
from kernroof._draw import Drawable

__all__ = [
    "BenchmarkResult",
    "BenchmarkResultDevice",
    "BenchmarkResultSummary",
    "SubBenchmarkResult",
    "SubBenchmarkState",
]

T = TypeVar("T")
_Value = int | float | str | None
_Json = dict[str, Any]


@dataclass(frozen=True)
class BenchmarkResultDevice:
    """A GPU. `data` is all that the file says about it."""

    id: int
    name: str
    data: _Json


@dataclass(frozen=True)
class BenchmarkResultSummary:
    """One figure of a state. `hide` is the reason for leaving it out of tables, if any."""

    tag: str
    name: str | None = None
    hint: str | None = None
    hide: str | None = None
    description: str | None = None
    data: dict[str, _Value] = field(default_factory=dict)

    @property
    def value(self) -> _Value:
        """The figure, in SI base units."""
        return self.data.get("value")

    def __getitem__(self, key: str) -> _Value:
        return self.data[key]

    def get(self, key: str, default: _Value = None) -> _Value:
        """An entry of `data`, or the default."""
        return self.data.get(key, default)


class SubBenchmarkState:
    """One state: its axes, its summaries by tag, and its samples if the run had --jsonbin.

    `point` holds each axis's value as `--axis` would take it. `samples` are seconds,
    `frequencies` the GPU's clock rate at each, and `bw` the fraction of the peak bandwidth.
    """

    state_name: str
    device: int | None
    type_config_index: int
    axis_values: list[_Json]
    is_skipped: bool
    skip_reason: str | None
    point: dict[str, str]
    bw: float | None

    def __init__(self, state: _Json, folder: Path) -> None:
        mean = state.pop("mean")
        vars(self).update(state)
        self.summaries = {one["tag"]: BenchmarkResultSummary(**one) for one in state["summaries"]}
        self.samples: array[float] | None = state["samples"] and _floats(folder, *state["samples"])
        self.frequencies: array[float] | None = state["frequencies"] and _floats(
            folder, *state["frequencies"]
        )
        if self.samples and self.frequencies and len(self.samples) != len(self.frequencies):
            raise ValueError(
                f"the state {self.state_name!r} has a sample count of {len(self.samples)}, but a "
                f"frequency count of {len(self.frequencies)}"
            )
        self._check_samples(mean)

    def __repr__(self) -> str:
        return f"<SubBenchmarkState {self.state_name!r}>"

    def name(self) -> str:
        """As in `Elements[pow2]=16 T=f4`, without the device. With no axes it is `state_name`."""
        return " ".join(f"{axis}={value}" for axis, value in self.point.items()) or self.state_name

    def center(self, estimator: Callable[[array[float]], T]) -> T | None:
        """`estimator(samples)`, or None without samples."""
        return estimator(self.samples) if self.samples else None

    def center_with_frequencies(
        self, estimator: Callable[[array[float], array[float]], T]
    ) -> T | None:
        """`estimator(samples, frequencies)`, or None without either."""
        if self.samples and self.frequencies:
            return estimator(self.samples, self.frequencies)
        return None

    def _check_samples(self, mean: float | None) -> None:
        """A JSON file that was renamed still names the sample files that the next run replaces."""
        if not self.samples or mean is None:
            return
        if not math.isclose(math.fsum(self.samples) / len(self.samples), mean, rel_tol=1e-4):
            raise ValueError(
                f"the samples of the state {self.state_name!r} are those of another run, since "
                "their mean is not the JSON file's: give each run's --jsonbin its own name"
            )


class SubBenchmarkResult:
    """One benchmark: a sequence of its states."""

    def __init__(self, bench: _Json, folder: Path) -> None:
        self.name: str = bench["name"]
        self.devices: list[int] = bench["devices"]
        self.axes: list[_Json] = bench["axes"]
        self.states = [SubBenchmarkState(state, folder) for state in bench["states"]]

    def __repr__(self) -> str:
        return f"<SubBenchmarkResult {self.name!r} with {len(self)} states>"

    def __len__(self) -> int:
        return len(self.states)

    @overload
    def __getitem__(self, state_index: int) -> SubBenchmarkState: ...
    @overload
    def __getitem__(self, state_index: slice) -> list[SubBenchmarkState]: ...
    def __getitem__(self, state_index: int | slice) -> SubBenchmarkState | list[SubBenchmarkState]:
        return self.states[state_index]

    def __iter__(self) -> Iterator[SubBenchmarkState]:
        return iter(self.states)

    def centers(self, estimator: Callable[[array[float]], T]) -> dict[str, T | None]:
        """Each state's `center`, by its name. With several GPUs, that starts with `Device=`."""
        return {self._key(state): state.center(estimator) for state in self}

    def centers_with_frequencies(
        self, estimator: Callable[[array[float], array[float]], T]
    ) -> dict[str, T | None]:
        """Each state's `center_with_frequencies`, named as in `centers`."""
        return {self._key(state): state.center_with_frequencies(estimator) for state in self}

    def _key(self, state: SubBenchmarkState) -> str:
        if len(self.devices) > 1 and state.point:
            return f"Device={state.device} {state.name()}"
        return state.name()


class BenchmarkResult(Drawable):
    """A file of results: a mapping from names to benchmarks. `metadata` is the caller's own."""

    metadata: Any
    devices: dict[int, BenchmarkResultDevice]
    subbenches: dict[str, SubBenchmarkResult]
    _text: str

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("use BenchmarkResult.from_json(path) or BenchmarkResult.empty()")

    @classmethod
    def empty(cls, *, metadata: Any = None) -> BenchmarkResult:
        """A result without benchmarks."""
        result = cls.__new__(cls)
        result.metadata, result.devices, result.subbenches = metadata, {}, {}
        result._text = '{"devices": [], "benchmarks": []}\n'
        return result

    @classmethod
    def from_json(
        cls, json_path: str | os.PathLike[str], *, metadata: Any = None
    ) -> BenchmarkResult:
        """Reads a file, with its sample files if they exist. A damaged one is a ValueError."""
        path, result = Path(json_path), cls.empty(metadata=metadata)
        result._text, gpus, benchmarks = _native.read_suite(repr(str(path)), path.read_bytes())
        result.devices = {
            gpu["id"]: BenchmarkResultDevice(gpu["id"], gpu["name"], gpu) for gpu in gpus
        }
        for entry in benchmarks:
            bench = SubBenchmarkResult(entry, path.absolute().parent)
            # A benchmark that was chosen twice, with other axis values, keeps the states of both.
            first = result.subbenches.setdefault(bench.name, bench)
            if first is not bench:
                first.states += bench.states
                first.devices = sorted({*first.devices, *bench.devices})
        return result

    def to_json(self) -> str:
        """The document that was read."""
        return self._text

    def __repr__(self) -> str:
        return f"<BenchmarkResult with {list(self)}>"

    def __len__(self) -> int:
        return len(self.subbenches)

    def __iter__(self) -> Iterator[str]:
        return iter(self.subbenches)

    def __contains__(self, subbench_name: object) -> bool:
        return subbench_name in self.subbenches

    def __getitem__(self, subbench_name: str) -> SubBenchmarkResult:
        return self.subbenches[subbench_name]

    def keys(self) -> KeysView[str]:
        """The names of the benchmarks."""
        return self.subbenches.keys()

    def values(self) -> ValuesView[SubBenchmarkResult]:
        """The benchmarks."""
        return self.subbenches.values()

    def items(self) -> ItemsView[str, SubBenchmarkResult]:
        """Each benchmark with its name."""
        return self.subbenches.items()

    def centers(self, estimator: Callable[[array[float]], T]) -> dict[str, dict[str, T | None]]:
        """`estimator(samples)` for each state of each benchmark."""
        return {name: bench.centers(estimator) for name, bench in self.items()}

    def centers_with_frequencies(
        self, estimator: Callable[[array[float], array[float]], T]
    ) -> dict[str, dict[str, T | None]]:
        """`estimator(samples, frequencies)` for each state of each benchmark."""
        return {name: bench.centers_with_frequencies(estimator) for name, bench in self.items()}


def _floats(folder: Path, name: str, count: int | None) -> array[float] | None:
    # Older versions of NVBench name the file from where the run was started.
    paths = (start / str(name) for start in (folder, folder.parent, Path()))
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        return None
    content, values = path.read_bytes(), array("f")
    if len(content) % values.itemsize:
        raise ValueError(f"{path} is damaged: its size is not a multiple of 4 bytes")
    values.frombytes(content)
    if count is not None and len(values) != count:
        raise ValueError(f"{path} holds {len(values)} values, but the JSON file expects {count}")
    if sys.byteorder == "big":
        values.byteswap()
    return values
