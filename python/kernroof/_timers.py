"""The timer behind the interfaces of `cupyx.profiler.benchmark` and `triton.testing.do_bench`.

Their results have no place for a warning, so those that change what a time means are raised as
`RuntimeWarning`. Neither CuPy nor PyTorch is ever imported from here.
"""

from __future__ import annotations

import functools
import math
import numbers
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from kernroof import _native

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_LESSER_TIMER = {"no_cupti", "escaped_work", "call_synchronizes", "cache_not_flushed"}
_MOST_REPEATS = 10**8


class ArgumentError(ValueError, AssertionError):
    """A bad argument that CuPy or Triton catches with an `assert`."""


class BenchmarkResult:
    """The times of each call, in seconds. It prints as CuPy's result does."""

    def __init__(
        self,
        name: str,
        devices: Sequence[int],
        cpu_times: Sequence[float],
        gpu_times: Sequence[Sequence[float]],
        measurement: _native.Measurement,
    ) -> None:
        import numpy as np

        self.name = name
        self.cpu_times: NDArray[np.float64] = np.array(cpu_times)
        self.gpu_times: NDArray[np.float64] = np.reshape(gpu_times, (len(devices), len(cpu_times)))
        self.measurement = measurement
        self._devices = tuple(devices)

    def to_str(self, show_gpu: bool = False) -> str:
        """One line: the mean, standard deviation and range of each clock, in microseconds."""
        columns = [_column("CPU", self.cpu_times)]
        if show_gpu:
            columns += map(_column, (f"GPU-{n}" for n in self._devices), self.gpu_times)
        return f"{self.name:20}:{' '.join(columns)}"

    def __repr__(self) -> str:
        return self.to_str(show_gpu=True)


def _column(label: str, seconds: NDArray[np.float64]) -> str:
    times = seconds * 1e6
    mean = f"    {label}: {times.mean():9.3f} us"
    extremes = f"min: {times.min():9.3f} / max: {times.max():9.3f}"
    return mean if len(times) == 1 else f"{mean}   +/- {times.std():6.3f} ({extremes}) us"


def benchmark(
    func: Callable[..., object],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] = {},  # noqa: B006 - CuPy's default, and never changed
    n_repeat: int | None = None,
    *,
    name: str | None = None,
    n_warmup: int = 10,
    max_duration: float = math.inf,
    devices: tuple[int, ...] | None = None,
) -> BenchmarkResult:
    """Times `func(*args, **kwargs)` on the host and the GPU, like `cupyx.profiler.benchmark`.

    GPU time is how long the GPU was busy with the call, on every stream, in a warm cache.

    n_repeat: time exactly this many calls. By default, stop once the median is steady.
    name: what the result is printed under; by default the function's name.
    n_warmup: the untimed calls that come first.
    max_duration: stop timing after this many seconds, with one call at least.
    devices: the numbers of the GPUs to report on; by default the current one, if there is any.
    """
    if name is None:
        name = getattr(func, "__name__", type(func).__name__)
    is_time = isinstance(max_duration, numbers.Real) and not math.isnan(max_duration)
    # CuPy's messages, in its order: programs match on them.
    for is_valid, message in [
        (callable(func), "`func` should be a callable object."),
        (isinstance(args, tuple), "`args` should be of tuple type."),
        (isinstance(kwargs, dict), "`kwargs` should be of dict type."),
        (isinstance(n_repeat, int | None), "`n_repeat` should be an integer."),
        (isinstance(name, str), "`name` should be a string."),
        (isinstance(n_warmup, int), "`n_warmup` should be an integer."),
        (is_time, "`max_duration` should be given in seconds"),
        (isinstance(devices, tuple | None), "`devices` should be of tuple type"),
    ]:
        if not is_valid:
            raise ValueError(message)
    if not all(isinstance(n, numbers.Integral) and 0 <= n < 2**31 for n in devices or ()):
        raise ValueError(f"`devices` should hold numbers of GPUs, such as (0, 1), not {devices}.")

    call = functools.partial(func, *args, **kwargs) if args or kwargs else func
    result = time_each_call(call, name, n_repeat, n_warmup, max_duration, devices)
    _warn_of(result.measurement, _LESSER_TIMER)
    return result


def time_each_call(
    call: Callable[[], object],
    name: str,
    n_repeat: int | None = None,
    n_warmup: int = 10,
    max_duration: float = math.inf,
    devices: tuple[int, ...] | None = None,
) -> BenchmarkResult:
    """`benchmark` for arguments of the right types. It leaves the warnings to its caller."""
    if n_repeat is not None:
        # A huge count is a common way to say "until the time is up".
        n_repeat = min(n_repeat, _MOST_REPEATS) if max_duration < math.inf else n_repeat
        if not 1 <= n_repeat <= _MOST_REPEATS:
            raise ArgumentError(f"`n_repeat` should be from 1 to 100 million, not {n_repeat}.")
    warm_up_calls, time_limit = min(max(n_warmup, 0), sys.maxsize), max(max_duration, 0)
    times = _native.repeat(call, n_repeat, warm_up_calls, time_limit, devices, _current_stream)
    return BenchmarkResult(name, *times)


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Iterable[float] | None = None,
    return_mode: Literal["min", "max", "mean", "median", "all"] = "mean",
) -> Any:
    """Times `fn()` in milliseconds, like `triton.testing.do_bench`, from a cold L2 cache.

    warmup: the milliseconds of untimed calls that come first, at least.
    rep: the milliseconds of timed calls, at most: timing stops once the median is steady.
    grad_to_none: tensors whose `grad` is set to None before each call, untimed.
    quantiles: return a list of these instead, or a float if there is one.
    return_mode: which float to return, or "all" for a list of every sample.
    """
    if return_mode not in ("min", "max", "mean", "median", "all"):
        raise ArgumentError(
            f"return_mode must be 'min', 'max', 'mean', 'median' or 'all', not {return_mode!r}"
        )
    fractions = None if quantiles is None else list(quantiles)
    if not all(0 <= fraction <= 1 for fraction in fractions or ()):
        raise ValueError(f"Quantiles must be in the range [0, 1], but got {fractions}")
    for parameter, milliseconds in [("warmup", warmup), ("rep", rep)]:
        if not 0 <= milliseconds < math.inf:
            raise ValueError(f"{parameter} must be 0 or more milliseconds, not {milliseconds}")
    tensors = [] if grad_to_none is None else list(grad_to_none)

    def clear_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    measurement = _native.measure(
        fn,
        setup=clear_gradients if tensors else None,
        stream=_torch_stream(),
        warm_up=warmup / 1e3,
        budget=rep / 1e3,
    )
    _warn_of(measurement, _LESSER_TIMER | {"no_gpu_work"})

    if fractions is not None:
        times = [1e3 * measurement.quantile(fraction) for fraction in fractions]
        return times[0] if len(times) == 1 else times
    if return_mode == "all":
        return [1e3 * sample for sample in measurement.samples]
    if return_mode == "mean":
        return 1e3 * measurement.mean
    return 1e3 * measurement.quantile({"min": 0, "median": 0.5, "max": 1}[return_mode])


def _torch_stream() -> object:
    """PyTorch's current stream, or None unless PyTorch has used a GPU through CUDA."""
    torch = sys.modules.get("torch")
    in_use = torch and torch.version.cuda and torch.cuda.is_initialized()
    return torch.cuda.current_stream() if torch and in_use else None


def _current_stream() -> object:
    """Where a call most likely queues its work. It is asked only if there is a GPU."""
    cupy = sys.modules.get("cupy")
    stream = cupy.cuda.get_current_stream() if cupy else None
    return stream if stream is not None and stream.ptr else _torch_stream()


def _warn_of(measurement: _native.Measurement, kinds: set[str]) -> None:
    for warning in measurement.warnings:
        if warning.kind in kinds:
            warnings.warn(str(warning), RuntimeWarning, stacklevel=3)
