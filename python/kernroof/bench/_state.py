"""One case of a benchmark, as its function sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from kernroof import _native
from kernroof.bench._interface import Provided, also
from kernroof.bench._streams import CudaStream, Launch, handle_of

if TYPE_CHECKING:
    from kernroof.bench._benchmark import Benchmark

T = TypeVar("T")


class State(Provided):
    """One GPU and one value of each axis. A benchmark's function reads it, then calls `exec`."""

    _state: _native.BenchState
    _benchmark: Benchmark
    _stream_provider: object = None

    def exec(
        self,
        fn: Callable[..., object],
        /,
        *,
        batched: bool | None = None,
        sync: bool = False,
        timer: bool = False,
    ) -> None:
        """Measures `fn(launch)`, unless the state has been skipped.

        batched: also time launches back to back. The default is yes, without a timer.
        sync: `fn` waits for the GPU, so there are no batches. Waiting is safe without it too.
        timer: call `fn(launch, timer)`, and time what is between `timer.start()` and `stop()`.
        """
        if not callable(fn):
            raise TypeError(f"exec needs a callable such as `lambda launch: f(x)`, not {fn!r}")
        if timer and batched:
            raise ValueError("timer=True times single launches, so it needs batched=False")
        is_batched = (batched is None or bool(batched)) and not sync and not timer
        launch = Launch._make(_stream=self.get_stream())
        self._state.exec(functools.partial(fn, launch), is_batched, bool(timer))

    def skip(self, reason: str) -> None:
        """Leaves the state out. The function should return afterwards."""
        self._state.skip(reason)

    def is_skipped(self) -> bool:
        """Whether the state has been skipped."""
        return self._state.skip_reason is not None

    def get_skip_reason(self) -> str:
        """Why the state was skipped, or an empty string."""
        return self._state.skip_reason or ""

    def has_device(self) -> bool:
        """Whether the state runs on a GPU."""
        return self._state.device is not None

    def get_device(self) -> int | None:
        """The number of the state's GPU, which is the current one. None if it is CPU-only."""
        return self._state.device

    def has_printers(self) -> bool:
        """Whether results are reported, which they always are."""
        return True

    def get_benchmark(self) -> Benchmark:
        """The benchmark that the state belongs to."""
        return self._benchmark

    def get_stream(self) -> CudaStream:
        """Where to launch work. With CUPTI, work on every other stream is timed as well."""
        return CudaStream._make(_handle=self._state.stream)

    def set_stream(self, stream_provider: object) -> None:
        """Uses the stream of an object with `__cuda_stream__`, and keeps that object alive."""
        handle = handle_of(stream_provider)
        # A second wrapper of the same stream must not take the place of its owner.
        if handle != self._state.stream:
            self._state.stream = handle
            self._stream_provider = stream_provider

    def get_int64(self, name: str) -> int:
        """The value of an int64 axis."""
        return cast(int, self._state.value("int64", name))

    def get_int64_or_default(self, name: str, /, default_value: int) -> int:
        """The value of an int64 axis, or the default if there is no such axis."""
        return _or_default(self.get_int64, name, default_value)

    def get_float64(self, name: str) -> float:
        """The value of a float64 axis."""
        return cast(float, self._state.value("float64", name))

    def get_float64_or_default(self, name: str, /, default_value: float) -> float:
        """The value of a float64 axis, or the default if there is no such axis."""
        return _or_default(self.get_float64, name, default_value)

    def get_string(self, name: str) -> str:
        """The value of a string axis."""
        return cast(str, self._state.value("string", name))

    def get_string_or_default(self, name: str, /, default_value: str) -> str:
        """The value of a string axis, or the default if there is no such axis."""
        return _or_default(self.get_string, name, default_value)

    def get_axis_values(self) -> dict[str, Any]:
        """The value of each axis, by name."""
        return dict(self._state.values())

    def get_axis_values_as_string(self, *, color: bool = False) -> str:
        """As in `Device=0 N=2^20 Q=0.5`, and bold on a terminal with `color`."""
        return f"\x1b[1m{self._state.name}\x1b[0m" if color else self._state.name

    def get_short_description(self) -> str:
        """As in `copy [Device=0 N=2^20]`."""
        return self._state.description

    def add_element_count(self, count: int, column_name: str | None = "") -> None:
        """Adds to the items that a launch processes, and shows them in a column if it is named."""
        self._state.add_elements(count, column_name or "")

    def set_element_count(self, count: int) -> None:
        """Sets the items that a launch processes, from which Elem/s follows."""
        self._state.elements = count

    def get_element_count(self) -> int:
        """The items that a launch processes."""
        return self._state.elements

    def add_global_memory_reads(self, nbytes: int, /, column_name: str | None = "") -> None:
        """Adds to the bytes that a launch reads, from which the bandwidth follows."""
        self._state.add_reads(nbytes, column_name or "")

    def add_global_memory_writes(self, nbytes: int, /, column_name: str | None = "") -> None:
        """Adds to the bytes that a launch writes, from which the bandwidth follows."""
        self._state.add_writes(nbytes, column_name or "")

    @also(column_name="name")
    def add_summary(self, name: str, value: str | float) -> None:
        """Shows a string or a number in a column of its own."""
        self._state.add_column(name, value)

    def get_stopping_criterion(self) -> str:
        """The name of the rule that ends sampling."""
        return self._state.criterion

    def get_throttle_threshold(self) -> float:
        """The fraction of the GPU's peak clock below which sampling pauses."""
        return self._state.get("throttle_threshold")

    @also(threshold_fraction="throttle_fraction")
    def set_throttle_threshold(self, throttle_fraction: float) -> None:
        """Sets the fraction of the GPU's peak clock below which sampling pauses."""
        self._state.set("throttle_threshold", throttle_fraction)

    def get_min_samples(self) -> int:
        """The fewest samples to take."""
        return int(self._state.get("min_samples"))

    def set_min_samples(self, min_samples_count: int) -> None:
        """Sets the fewest samples to take."""
        self._state.set("min_samples", min_samples_count)

    def get_cold_warmup_runs(self) -> int:
        """The launches before the usual warm-up."""
        return int(self._state.get("cold_warmup_runs"))

    def set_cold_warmup_runs(self, cold_warmup_runs: int) -> None:
        """Sets the launches before the usual warm-up."""
        self._state.set("cold_warmup_runs", cold_warmup_runs)

    def get_cold_max_warmup_walltime(self) -> float:
        """The time after which the cold warm-up runs are cut short."""
        return self._state.get("cold_max_warmup_walltime")

    def set_cold_max_warmup_walltime(self, duration_seconds: float) -> None:
        """Sets the time after which the cold warm-up runs are cut short."""
        self._state.set("cold_max_warmup_walltime", duration_seconds)

    def get_run_once(self) -> bool:
        """Whether the state is launched only once."""
        return bool(self._state.get("run_once"))

    @also(run_once_flag="run_once")
    def set_run_once(self, run_once: bool) -> None:
        """Sets whether the state is launched only once."""
        self._state.set("run_once", bool(run_once))

    def get_timeout(self) -> float:
        """The time after which sampling stops."""
        return self._state.get("timeout")

    @also(duration="duration_seconds")
    def set_timeout(self, duration_seconds: float) -> None:
        """Sets the time after which sampling stops."""
        self._state.set("timeout", duration_seconds)

    def get_batch_target_time(self) -> float:
        """The time after which batches stop, steady or not."""
        return self._state.get("batch_target_time")

    def set_batch_target_time(self, duration_seconds: float) -> None:
        """Sets the time after which batches stop, steady or not."""
        self._state.set("batch_target_time", duration_seconds)

    def get_disable_blocking_kernel(self) -> bool:
        """A flag that has no effect, since kernroof's timers cannot deadlock."""
        return bool(self._state.get("disable_blocking_kernel"))

    @also(flag="disable_blocking_kernel")
    def set_disable_blocking_kernel(self, disable_blocking_kernel: bool) -> None:
        """Sets a flag that has no effect, since kernroof's timers cannot deadlock."""
        self._state.set("disable_blocking_kernel", bool(disable_blocking_kernel))

    def get_blocking_kernel_timeout(self) -> float:
        """A time that has no effect, since kernroof's timers cannot deadlock."""
        return self._state.get("blocking_kernel_timeout")

    @also(duration="duration_seconds")
    def set_blocking_kernel_timeout(self, duration_seconds: float) -> None:
        """Sets a time that has no effect, since kernroof's timers cannot deadlock."""
        self._state.set("blocking_kernel_timeout", duration_seconds)

    def _close(self) -> None:
        """Lets go of the caller's stream, once the benchmark's function has returned."""
        self._state.stream = 0
        self._stream_provider = None


def _or_default(get: Callable[[str], T], name: str, default: T) -> T:
    try:
        return get(name)
    except _native.NVBenchRuntimeError:
        return default
