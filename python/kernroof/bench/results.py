"""Reads the JSON and sample files of a suite, whether kernroof or NVBench wrote them.

result = BenchmarkResult.from_json("out.json")
result.centers(statistics.median)     # {benchmark: {state: seconds}}
"""

from __future__ import annotations

import json
import math
import os
import sys
from array import array
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, overload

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

_TYPES: dict[str, Callable[[Any], _Value]] = {"int64": int, "float64": float, "string": str}
_TIMES = ("nv/json/bin:nv/cold/sample_times", "nv/json/bin:nv/cpu_only/sample_times")
_FREQUENCIES = ("nv/json/freqs-bin:nv/cold/sample_freqs",)
_MEANS = ("nv/cold/time/gpu/mean", "nv/cpu_only/time/cpu/mean")
_UTILIZATION = "nv/cold/bw/global/utilization"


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
    name: str | None
    hint: str | None
    hide: str | None
    description: str | None
    data: dict[str, _Value]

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

    def __init__(self, state: _Json, axes: dict[str, _Axis], folder: Path) -> None:
        self.state_name: str = state.get("name", "")
        self.device: int | None = state.get("device")
        self.type_config_index: int | None = state.get("type_config_index")
        self.axis_values: list[_Json] = state.get("axis_values") or []
        self.is_skipped = bool(state.get("is_skipped"))
        self.skip_reason: str | None = state.get("skip_reason")
        self.summaries = {it["tag"]: _summary(it) for it in state.get("summaries") or []}
        self.samples = self._read(_TIMES, folder)
        self.frequencies = self._read(_FREQUENCIES, folder)
        if self.samples and self.frequencies and len(self.samples) != len(self.frequencies):
            raise ValueError(
                f"the state {self.state_name!r} has a sample count of {len(self.samples)}, but a "
                f"frequency count of {len(self.frequencies)}"
            )
        self._check_samples()
        self.bw = self.summaries[_UTILIZATION].value if _UTILIZATION in self.summaries else None
        self.point = dict(axes[it["name"]].entry(it) for it in self.axis_values)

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

    def _check_samples(self) -> None:
        """A JSON file that was renamed still names the sample files that the next run replaces."""
        mean = next((self.summaries[tag].value for tag in _MEANS if tag in self.summaries), None)
        if not self.samples or not isinstance(mean, float):
            return
        if not math.isclose(math.fsum(self.samples) / len(self.samples), mean, rel_tol=1e-4):
            raise ValueError(
                f"the samples of the state {self.state_name!r} are those of another run, since "
                "their mean is not the JSON file's: give each run's --jsonbin its own name"
            )

    def _read(self, tags: tuple[str, ...], folder: Path) -> array[float] | None:
        summary = next((self.summaries[tag] for tag in tags if tag in self.summaries), None)
        name = summary and summary.get("filename")
        if summary is None or not isinstance(name, str):
            return None
        # Older versions of NVBench name the file from where the run was started.
        paths = (start / name for start in (folder, folder.parent, Path()))
        path = next((path for path in paths if path.is_file()), None)
        return None if path is None else _floats(path, summary.get("size"))


class SubBenchmarkResult:
    """One benchmark: a sequence of its states."""

    def __init__(self, bench: _Json, json_dir: str | os.PathLike[str]) -> None:
        self.name: str = bench["name"]
        self.devices: list[int] = bench.get("devices") or []
        self.axes: list[_Json] = bench.get("axes") or []
        axes, folder = {axis["name"]: _Axis(axis) for axis in self.axes}, Path(json_dir)
        self.states = [SubBenchmarkState(it, axes, folder) for it in bench.get("states") or []]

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
    _document: _Json

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("use BenchmarkResult.from_json(path) or BenchmarkResult.empty()")

    @classmethod
    def empty(cls, *, metadata: Any = None) -> BenchmarkResult:
        """A result without benchmarks."""
        result = cls.__new__(cls)
        result.metadata, result.devices, result.subbenches = metadata, {}, {}
        result._document = {"devices": [], "benchmarks": []}
        return result

    @classmethod
    def from_json(
        cls, json_path: str | os.PathLike[str], *, metadata: Any = None
    ) -> BenchmarkResult:
        """Reads a file, with its sample files if they exist. A damaged one is a ValueError."""
        path, result = Path(json_path), cls.empty(metadata=metadata)
        try:
            # From bytes, the parser finds the encoding and skips a byte order mark.
            result._add(json.loads(path.read_bytes()), path.absolute().parent)
        except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
            raise ValueError(f"{path} is cut short, or is no JSON file: {error}") from error
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not in NVBench's format 1: {error!r}") from error
        return result

    def _add(self, document: _Json, folder: Path) -> None:
        self._document = document
        for device in document.get("devices") or []:
            self.devices[device["id"]] = BenchmarkResultDevice(device["id"], device["name"], device)
        for entry in document["benchmarks"] or []:
            if "states" not in entry:
                raise KeyError("states")
            bench = SubBenchmarkResult(entry, folder)
            # A benchmark that was chosen twice, with other axis values, keeps the states of both.
            first = self.subbenches.setdefault(bench.name, bench)
            if first is not bench:
                first.states += bench.states
                first.devices = sorted({*first.devices, *bench.devices})

    def to_json(self) -> str:
        """The document that was read."""
        return json.dumps(self._document, indent=2) + "\n"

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


class _Axis:
    """Finds how a state's value of an axis was typed."""

    def __init__(self, axis: _Json) -> None:
        self.key = axis["name"] + (f"[{axis['flags']}]" if axis.get("flags") else "")
        # The values of a C++ type axis have only their input strings.
        self.convert = _TYPES.get(axis.get("type", ""), str)
        values = (it for it in axis.get("values") or [] if it.get("value") is not None)
        self.inputs = {self.convert(it["value"]): it["input_string"] for it in values}

    def entry(self, axis_value: _Json) -> tuple[str, str]:
        value = axis_value["value"]
        return self.key, self.inputs.get(self.convert(value), str(value))


def _summary(entry: _Json) -> BenchmarkResultSummary:
    tag, data = entry["tag"], dict[str, _Value]()
    for datum in entry.get("data") or []:
        name, kind, value = datum["name"], datum.get("type"), datum.get("value")
        if kind not in _TYPES:
            raise ValueError(f"{name!r} of the summary {tag!r} has the unknown type {kind!r}")
        try:
            data[name] = None if value is None else _TYPES[kind](value)
        except (TypeError, ValueError):
            raise ValueError(f"{name!r} of the summary {tag!r} is no {kind}: {value!r}") from None
    name, hint, hide, description = map(entry.get, ("name", "hint", "hide", "description"))
    return BenchmarkResultSummary(tag, name, hint, hide, description, data)


def _floats(path: Path, count: _Value) -> array[float]:
    content, values = path.read_bytes(), array("f")
    if len(content) % values.itemsize:
        raise ValueError(f"{path} is damaged: its size is not a multiple of 4 bytes")
    values.frombytes(content)
    if count is not None and len(values) != count:
        raise ValueError(f"{path} holds {len(values)} values, but the JSON file expects {count}")
    if sys.byteorder == "big":
        values.byteswap()
    return values
