"""A registered benchmark."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from kernroof import _native
from kernroof.bench._interface import Provided, also


class Benchmark(Provided):
    """A function with its axes and settings, as `register` returns it. Setters can be chained."""

    _function: Callable[..., object]
    _definition: _native.BenchDefinition

    def get_name(self) -> str:
        """The name that flags and results use."""
        return self._definition.name

    def add_int64_axis(self, name: str, values: Iterable[int]) -> Benchmark:
        """Adds an axis of integers."""
        return self._add_axis("int64", name, values)

    def add_int64_power_of_two_axis(self, name: str, values: Iterable[int]) -> Benchmark:
        """Adds an axis of the integers 2**value."""
        return self._add_axis("pow2", name, values)

    def add_float64_axis(self, name: str, values: Iterable[float]) -> Benchmark:
        """Adds an axis of floats."""
        return self._add_axis("float64", name, values)

    def add_string_axis(self, name: str, values: Iterable[str]) -> Benchmark:
        """Adds an axis of strings."""
        return self._add_axis("string", name, values)

    def set_name(self, name: str) -> Benchmark:
        """Sets the name that flags and results use."""
        self._definition.name = name
        return self

    def set_is_cpu_only(self, is_cpu_only: bool) -> Benchmark:
        """Times on the host's clock, with no GPU and no driver."""
        self._definition.set_cpu_only(bool(is_cpu_only))
        return self

    @also(v="run_once")
    def set_run_once(self, run_once: bool) -> Benchmark:
        """Launches each state once, with no warm-up and no batch."""
        return self._set("run_once", bool(run_once))

    def set_skip_time(self, duration_seconds: float) -> Benchmark:
        """Skips the states that are faster than this. A negative time skips none."""
        return self._set("skip_time", duration_seconds)

    def set_timeout(self, duration_seconds: float) -> Benchmark:
        """Stops sampling a state after this long; 15 s by default."""
        return self._set("timeout", duration_seconds)

    def set_batch_target_time(self, duration_seconds: float) -> Benchmark:
        """Stops batches that are not steady after this long; 0.5 s by default."""
        return self._set("batch_target_time", duration_seconds)

    def set_throttle_threshold(self, threshold: float) -> Benchmark:
        """Pauses while the GPU's clock is below this fraction of its peak; 0.75 by default."""
        return self._set("throttle_threshold", threshold)

    def set_throttle_recovery_delay(self, delay_seconds: float) -> Benchmark:
        """Sets the length of a pause for a throttled GPU; 0.05 s by default."""
        return self._set("throttle_recovery_delay", delay_seconds)

    @also(count="min_samples_count")
    def set_min_samples(self, min_samples_count: int) -> Benchmark:
        """Takes this many samples at least; 10 by default."""
        return self._set("min_samples", min_samples_count)

    @also(count="cold_warmup_runs")
    def set_cold_warmup_runs(self, cold_warmup_runs: int) -> Benchmark:
        """Launches this often before the usual warm-up; once by default."""
        return self._set("cold_warmup_runs", cold_warmup_runs)

    def set_cold_max_warmup_walltime(self, duration_seconds: float) -> Benchmark:
        """Cuts the cold warm-up runs short after this long. A negative time never does."""
        return self._set("cold_max_warmup_walltime", duration_seconds)

    def set_stopping_criterion(self, criterion: str) -> Benchmark:
        """Chooses steady (the default), stdrel, entropy or sample-count."""
        self._definition.choose_criterion(criterion)
        return self

    def set_criterion_param_int64(self, name: str, value: int) -> Benchmark:
        """Sets a stopping criterion's parameter such as target-samples, and so chooses it."""
        self._definition.set_parameter(name, value)
        return self

    def set_criterion_param_float64(self, name: str, value: float) -> Benchmark:
        """Sets a stopping criterion's parameter such as max-noise, and so chooses it."""
        self._definition.set_parameter(name, value)
        return self

    def set_criterion_param_string(self, name: str, value: str) -> Benchmark:
        """Sets a stopping criterion's parameter to a string, which none of the four takes."""
        self._definition.set_parameter(name, value)
        return self

    def _add_axis(self, kind: str, name: str, values: Iterable[object]) -> Benchmark:
        if isinstance(values, str | bytes):
            raise TypeError(f"the axis {name!r} needs a list of values: write [{values!r}]")
        self._definition.add_axis(kind, name, list(values))
        return self

    def _set(self, setting: str, value: float) -> Benchmark:
        self._definition.set(setting, value)
        return self
