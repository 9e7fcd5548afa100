"""Decorators that change a benchmark's settings. They go below `@register()`."""

from kernroof.bench._suite import Decorator, deferred


def name(value: str) -> Decorator:
    """Sets the name that flags and results use."""
    return deferred(lambda benchmark: benchmark.set_name(value))


def is_cpu_only(value: bool = True) -> Decorator:
    """Times on the host's clock, with no GPU and no driver."""
    return deferred(lambda benchmark: benchmark.set_is_cpu_only(value))


def run_once(value: bool = True) -> Decorator:
    """Launches each state once, with no warm-up and no batch."""
    return deferred(lambda benchmark: benchmark.set_run_once(value))


def skip_time(duration_seconds: float) -> Decorator:
    """Skips the states that are faster than this. A negative time skips none."""
    return deferred(lambda benchmark: benchmark.set_skip_time(duration_seconds))


def timeout(duration_seconds: float) -> Decorator:
    """Stops sampling a state after this long; 15 s by default."""
    return deferred(lambda benchmark: benchmark.set_timeout(duration_seconds))


def batch_target_time(duration_seconds: float) -> Decorator:
    """Stops batches that are not steady after this long; 0.5 s by default."""
    return deferred(lambda benchmark: benchmark.set_batch_target_time(duration_seconds))


def throttle_threshold(threshold: float) -> Decorator:
    """Pauses while the GPU's clock is below this fraction of its peak; 0.75 by default."""
    return deferred(lambda benchmark: benchmark.set_throttle_threshold(threshold))


def throttle_recovery_delay(delay_seconds: float) -> Decorator:
    """Sets the length of a pause for a throttled GPU; 0.05 s by default."""
    return deferred(lambda benchmark: benchmark.set_throttle_recovery_delay(delay_seconds))


def min_samples(count: int) -> Decorator:
    """Takes this many samples at least; 10 by default."""
    return deferred(lambda benchmark: benchmark.set_min_samples(count))


def cold_warmup_runs(count: int) -> Decorator:
    """Launches this often before the usual warm-up; once by default."""
    return deferred(lambda benchmark: benchmark.set_cold_warmup_runs(count))


def cold_max_warmup_walltime(duration_seconds: float) -> Decorator:
    """Cuts the cold warm-up runs short after this long. A negative time never does."""
    return deferred(lambda benchmark: benchmark.set_cold_max_warmup_walltime(duration_seconds))


def stopping_criterion(criterion: str) -> Decorator:
    """Chooses steady (the default), stdrel, entropy or sample-count."""
    return deferred(lambda benchmark: benchmark.set_stopping_criterion(criterion))


def criterion_param_int64(name: str, value: int) -> Decorator:
    """Sets a stopping criterion's parameter such as target-samples, and so chooses it."""
    return deferred(lambda benchmark: benchmark.set_criterion_param_int64(name, value))


def criterion_param_float64(name: str, value: float) -> Decorator:
    """Sets a stopping criterion's parameter such as max-noise, and so chooses it."""
    return deferred(lambda benchmark: benchmark.set_criterion_param_float64(name, value))


def criterion_param_string(name: str, value: str) -> Decorator:
    """Sets a stopping criterion's parameter to a string, which none of the four takes."""
    return deferred(lambda benchmark: benchmark.set_criterion_param_string(name, value))


set_name = name
set_is_cpu_only = is_cpu_only
set_run_once = run_once
set_skip_time = skip_time
set_timeout = timeout
set_batch_target_time = batch_target_time
set_throttle_threshold = throttle_threshold
set_throttle_recovery_delay = throttle_recovery_delay
set_min_samples = min_samples
set_cold_warmup_runs = cold_warmup_runs
set_cold_max_warmup_walltime = cold_max_warmup_walltime
set_stopping_criterion = stopping_criterion
set_criterion_param_int64 = criterion_param_int64
set_criterion_param_float64 = criterion_param_float64
set_criterion_param_string = criterion_param_string
