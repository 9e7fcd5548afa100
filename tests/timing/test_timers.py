"""`kernroof.benchmark` and `kernroof.do_bench`, beside the interfaces that they stand in for."""

import functools
import inspect
import itertools
import re
import time
import types

import numpy as np
import pytest

import kernroof
from kernroof._timers import BenchmarkResult
from known_lengths import (  # noqa: F401 - fixtures
    MICROSECOND,
    busy,
    cupy,
    ignore_library_warnings,
    run_script,
    side,
    spin,
    torch,
)

# ruff: noqa: F811 - tests name the imported fixtures as parameters

# Where earlier tests have used a GPU, do_bench warns that CPU code gives it no work.
pytestmark = pytest.mark.filterwarnings("ignore:no GPU work")
QUICK = {"warmup": 0, "rep": 5}


class TestBenchmark:
    @pytest.mark.parametrize(("n_warmup", "n_repeat"), [(0, 1), (1, 2), (3, 10), (10, 2500)])
    def test_explicit_counts_are_obeyed_exactly(self, n_warmup, n_repeat):
        calls = []

        def record(*args, **kwargs):
            calls.append((args, kwargs))

        result = kernroof.benchmark(record, (1, 2), {"k": 3}, n_repeat, n_warmup=n_warmup)
        assert calls == [((1, 2), {"k": 3})] * (n_warmup + n_repeat)
        assert result.name == "record"
        assert (result.cpu_times.shape, result.cpu_times.dtype) == ((n_repeat,), np.float64)
        assert (result.gpu_times.shape[1:], result.gpu_times.dtype) == ((n_repeat,), np.float64)
        assert not result.gpu_times.any()

    def test_times_are_in_the_order_of_the_calls(self):
        lengths, start = [300, 0, 2000, 900], time.perf_counter()
        remaining = iter([0, *lengths])
        times = kernroof.benchmark(lambda: busy(next(remaining)), n_repeat=4, n_warmup=1).cpu_times
        assert times.sum() < time.perf_counter() - start
        assert (times / MICROSECOND > np.array(lengths) - 1).all(), times

    def test_without_a_count_it_stops_when_steady(self):
        result = kernroof.benchmark(busy, (200,), max_duration=120)
        assert result.measurement.stop == "steady"
        assert len(result.cpu_times) == len(result.measurement.samples) >= 30

    @pytest.mark.parametrize("n_repeat", [None, 100, 10**12])
    @pytest.mark.parametrize("max_duration", [-1, 0, np.float32(0.001)])
    def test_max_duration_cuts_any_count_short(self, n_repeat, max_duration):
        result = kernroof.benchmark(busy, (2000,), n_repeat=n_repeat, max_duration=max_duration)
        assert len(result.cpu_times) == 1

    def test_the_line_is_cupys(self):
        def line(cpu, gpu):
            return BenchmarkResult("f", [0], np.array(cpu) * 1e-6, np.array(gpu) * 1e-6, None)

        two = line([11, 13], [[18, 22]])
        cpu = f"{'f':20}:    CPU:    12.000 us   +/-  1.000 (min:    11.000 / max:    13.000) us"
        gpu = "     GPU-0:    20.000 us   +/-  2.000 (min:    18.000 / max:    22.000) us"
        assert (two.to_str(), str(two), repr(two)) == (cpu, cpu + gpu, cpu + gpu)
        assert str(line([1], [[2]])) == f"{'f':20}:    CPU:     1.000 us     GPU-0:     2.000 us"

    def test_a_callable_without_a_name_gets_that_of_its_class(self):
        assert kernroof.benchmark(functools.partial(int), n_repeat=1).name == "partial"

    BAD = (
        ("func", 1),
        ("args", [1]),
        ("kwargs", None),
        ("n_repeat", 1.5),
        ("name", 1),
        ("n_warmup", "1"),
        ("max_duration", 1j),
        ("devices", 0),
    )

    @pytest.mark.parametrize("first", range(len(BAD)))
    def test_the_first_bad_argument_is_named(self, first):
        arguments = {"func": pytest.fail, "name": "f", **dict(self.BAD[first:])}
        with pytest.raises(ValueError, match=f"^`{self.BAD[first][0]}` should"):
            kernroof.benchmark(**arguments)

    @pytest.mark.parametrize(
        ("option", "value", "error"),
        [
            ("n_repeat", 0, AssertionError),
            ("n_repeat", -1, ValueError),
            ("n_repeat", 10**30, ValueError),
            ("max_duration", float("nan"), ValueError),
            ("devices", (-1,), ValueError),
            ("devices", ("0",), ValueError),
        ],
    )
    def test_a_value_out_of_range_is_named(self, option, value, error):
        with pytest.raises(error, match=option):
            kernroof.benchmark(pytest.fail, **{option: value})

    def test_a_gpu_that_is_not_there_is_an_error(self):
        with pytest.raises(RuntimeError, match="GPU"):
            kernroof.benchmark(pytest.fail, devices=(1000,))


class TestDoBench:
    def test_every_mode_summarises_the_samples_in_milliseconds(self, monkeypatch):
        m = kernroof.measure(lambda: busy(300), device="cpu", samples=20)
        monkeypatch.setattr("kernroof._native.measure", lambda *_, **__: m)
        times, bench = 1e3 * np.array(m.samples), functools.partial(kernroof.do_bench, int)
        assert bench() == pytest.approx(times.mean())
        for mode in ["min", "max", "mean", "median"]:
            assert bench(return_mode=mode) == pytest.approx(getattr(np, mode)(times))
        assert bench(return_mode="all") == pytest.approx(list(times))
        fractions = (0.5, 0.2, 0.8)
        assert bench(quantiles=fractions) == pytest.approx(list(np.quantile(times, fractions)))
        assert bench(quantiles=[0.3], return_mode="all") == pytest.approx(np.quantile(times, 0.3))

    def test_warm_up_lasts_as_long_as_asked(self):
        start = time.perf_counter()
        times = kernroof.do_bench(lambda: busy(300), 200, 0, return_mode="all")
        assert time.perf_counter() - start > 0.2
        assert len(times) == 3 and min(times) > 0.299

    def test_gradients_are_cleared_before_every_call(self):
        tensor, seen = types.SimpleNamespace(grad=1), set()

        def backward():
            seen.add(tensor.grad)
            tensor.grad = 1

        kernroof.do_bench(backward, grad_to_none=iter([tensor]), **QUICK)
        assert seen == {None}

    @pytest.mark.parametrize(
        ("option", "value", "error"),
        [
            ("return_mode", "sum", AssertionError),
            ("quantiles", [0.5, 1.5], ValueError),
            ("warmup", -1, ValueError),
            ("rep", float("nan"), ValueError),
        ],
    )
    def test_a_bad_option_is_named_before_any_call(self, option, value, error):
        with pytest.raises(error, match=re.compile(option, re.IGNORECASE)):
            kernroof.do_bench(pytest.fail, **{option: value})


@pytest.mark.parametrize("failing_call", [0, 1, 12])
@pytest.mark.parametrize("timer", ["benchmark", "do_bench"])
def test_an_exception_comes_through_unchanged(timer, failing_call):
    error, calls = LookupError(), itertools.count()

    def fail():
        if next(calls) == failing_call:
            raise error

    with pytest.raises(LookupError) as caught:
        getattr(kernroof, timer)(fail, **({"rep": 60_000} if timer == "do_bench" else {}))
    assert caught.value is error


def test_nothing_is_loaded_before_it_is_needed():
    run_script("""
        import sys
        before = set(sys.modules)
        import kernroof
        assert set(sys.modules) - before == {"kernroof"}
        kernroof.do_bench(int, warmup=0, rep=1)
        assert not {"numpy", "sympy", "IPython", "torch", "cupy"} & sys.modules.keys()
    """)


def assert_close(seconds, microseconds, slack=3):
    assert -1.5 < np.median(seconds) / MICROSECOND - microseconds < slack, seconds


@pytest.mark.gpu
@ignore_library_warnings
class TestOnTheGpu:
    def test_the_parameters_are_those_of_cupy_and_triton(self):
        def defaults(function):
            return [
                (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
            ]

        theirs = defaults(pytest.importorskip("cupyx.profiler").benchmark)
        theirs[3] = (*theirs[3][:2], None)
        assert defaults(kernroof.benchmark) == theirs
        assert defaults(kernroof.do_bench) == defaults(
            pytest.importorskip("triton.testing").do_bench
        )

    @pytest.mark.parametrize("n_repeat", [None, 20])
    def test_benchmark_separates_the_host_from_work_on_a_side_stream(self, spin, side, n_repeat):
        result = kernroof.benchmark(lambda: (busy(300), spin(50, side)), n_repeat=n_repeat)
        assert result.gpu_times.shape == (1, n_repeat or len(result.cpu_times))
        assert_close(result.gpu_times, 50)
        assert result.cpu_times.min() > 300 * MICROSECOND, result
        theirs = type(pytest.importorskip("cupyx.profiler").benchmark(int, n_repeat=1))
        times = np.vstack([result.cpu_times, result.gpu_times])
        assert str(result) == str(theirs("<lambda>", times, devices=(0,)))

    @pytest.mark.parametrize("n_warmup", [0, 1, 3])
    def test_benchmark_makes_no_call_of_its_own(self, spin, n_warmup):
        lengths = [0] * n_warmup + [30, 10, 20]
        result = kernroof.benchmark(lambda: spin(lengths.pop(0)), n_repeat=3, n_warmup=n_warmup)
        assert not lengths
        assert result.gpu_times[0] / MICROSECOND == pytest.approx([30, 10, 20], abs=3)

    def test_each_device_has_its_row(self, cupy, spin):
        # With one GPU, naming it twice still sorts the work by device.
        last = cupy.cuda.runtime.getDeviceCount() - 1
        result = kernroof.benchmark(spin, (40,), n_repeat=9, devices=(last, 0))
        assert_close(result.gpu_times[0], 0 if last else 40)
        assert_close(result.gpu_times[1], 40)

    def test_beside_a_profiler_both_warn_and_follow_the_current_stream(self, torch, spin, side):
        torch.zeros(1, device="cuda")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            with side, pytest.warns(RuntimeWarning, match="timestamps"):
                result = kernroof.benchmark(spin, (100,), n_repeat=9)
            same = torch.cuda.stream(torch.cuda.ExternalStream(side.ptr))
            with same, pytest.warns(RuntimeWarning, match="timestamps"):
                milliseconds = kernroof.do_bench(lambda: spin(100, side), return_mode="median")
        assert (result.measurement.timer, len(result.cpu_times)) == ("events", 9)
        assert_close(result.gpu_times, 100, slack=12)
        assert_close(milliseconds / 1e3, 100, slack=12)

    def test_do_bench_reads_a_kernel_behind_host_work(self, spin):
        assert_close(kernroof.do_bench(lambda: (busy(300), spin(5))) / 1e3, 5)

    def test_do_bench_tunes_a_triton_kernel(self, torch, monkeypatch):
        triton = pytest.importorskip("triton")
        tl = pytest.importorskip("triton.language")
        # Triton looks names up among a kernel's globals.
        monkeypatch.setitem(globals(), "tl", tl)
        # Triton skips a configuration by catching what its compilation raises.
        configs = [triton.Config({"BLOCK": size}) for size in [3, 8, 1024]]

        @triton.autotune(configs, key=[], do_bench=kernroof.do_bench)
        @triton.jit
        def fill(x, BLOCK: tl.constexpr):
            tl.static_assert(BLOCK != 3)
            tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)

        x = torch.zeros(2**22, device="cuda")
        fill[lambda meta: (len(x) // meta["BLOCK"],)](x)
        assert fill.best_config.kwargs == {"BLOCK": 1024}, fill.configs_timings
        assert x.sum().item() == len(x)
