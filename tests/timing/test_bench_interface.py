"""kernroof.bench has the classes, decorators and errors of cuda.bench."""

import gc
import inspect
import json
import subprocess
import sys
import weakref

import numpy as np
import pytest

import kernroof.bench as bench
from kernroof.bench._suite import suite


@pytest.fixture(autouse=True)
def fresh_suite(monkeypatch):
    monkeypatch.setattr(suite, "benchmarks", [])
    monkeypatch.setattr(suite, "argv", None)


def within_a_state(check):
    """Makes a test of a function of one state. A failed assertion ends the run with SystemExit."""

    def test():
        benchmark = bench.register(check).set_name("case").set_is_cpu_only(True)
        benchmark.add_int64_axis("N", np.arange(7, 8)).add_float64_axis("Q", [2])
        benchmark.add_string_axis("T", iter(["f4"]))
        assert bench.run_all_benchmarks(["-q", "--target-samples", "1"]) is None

    return test


def test_the_names_are_there_before_anything_is_loaded():
    code = """if True:
        import sys, kernroof.bench as bench
        assert set(bench.__all__) <= set(dir(bench)) and "kernroof._native" not in sys.modules
        assert bench.__version__ and all(getattr(bench, name) for name in bench.__all__)
        assert "numpy" not in sys.modules and "libcuda" not in open("/proc/self/maps").read()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["Benchmark", "CudaStream", "Launch", "State", "Timer"])
def test_a_class_is_documented_and_cannot_be_constructed(name):
    kind = getattr(bench, name)
    assert all(
        member.__doc__ for key, member in inspect.getmembers(kind) if not key.startswith("_")
    )
    with pytest.raises(TypeError, match="No constructor defined!"):
        kind()


@pytest.mark.parametrize("name", [name for name in bench.__all__ if "nvbench_" in name])
def test_paths_to_the_cpp_library_are_refused_by_name(name):
    with pytest.raises(NotImplementedError, match=name):
        getattr(bench, name)(cuda_major=13)


def test_decorators_apply_from_the_top_down(tmp_path):
    @bench.register()
    @bench.option.name("first")
    @bench.axis.power_of_two("A", [3])
    @bench.axis.add_string_axis("B", ["x"])
    @bench.option.set_name("second")
    @bench.option.is_cpu_only()
    @bench.option.run_once()
    @bench.option.timeout(2)
    def function(state):
        state.exec(lambda launch: calls.append(state.get_short_description()))

    calls = []
    bench.run_all_benchmarks(["program", "--json", str(tmp_path / "out.json")])
    assert calls == ["second [A=2^3 B=x]"]
    assert json.loads((tmp_path / "out.json").read_text())["benchmarks"][0]["timeout"] == 2
    with pytest.raises(RuntimeError, match="must be placed below"):
        bench.option.timeout(1)(function)
    for too_late in (bench.run_all_benchmarks, lambda: bench.register(print)):
        with pytest.raises(RuntimeError, match="have been run"):
            too_late()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: bench.register(3), ValueError, "callable"),
        (lambda b: bench.axis.int64("N", [1])(len), TypeError, "no attributes"),
        (lambda b: bench.axis.int64("N", [1])(b), RuntimeError, "must be placed below"),
        (lambda b: bench.run_all_benchmarks(("-q",)), TypeError, "list"),
        (lambda b: bench.run_all_benchmarks(["--no"]), bench.NVBenchRuntimeError, "'--no'"),
        (lambda b: b.set_batch_target_time(0), ValueError, "finite and positive"),
        (lambda b: b.set_batch_target_time(np.nan), ValueError, "finite and positive"),
        (lambda b: b.set_throttle_threshold(75), ValueError, "fraction"),
        (lambda b: b.set_min_samples(count=-1), ValueError, "whole number"),
        (lambda b: b.set_stopping_criterion("fast"), ValueError, "sample-count"),
        (lambda b: b.set_criterion_param_float64("max_noise", 1), ValueError, "max-noise"),
        (lambda b: b.add_int64_power_of_two_axis("N", [1024]), ValueError, "exponents"),
        (lambda b: b.add_int64_axis("N", [1.5]), TypeError, "float"),
        (lambda b: b.add_string_axis("T", "abc"), TypeError, "list"),
        (lambda b: b.add_int64_axis("N", [1]).add_int64_axis("N", [2]), ValueError, "already"),
    ],
)
def test_a_bad_definition_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(bench.register(print))


@within_a_state
def test_axes_are_read_by_name_and_type(state):
    assert (state.get_int64("N"), state.get_float64("Q"), state.get_string("T")) == (7, 2.0, "f4")
    assert state.get_int64_or_default("Q", default_value=1) == 1
    assert state.get_string_or_default("T", "other") == "f4"
    assert state.get_axis_values_as_string() == "N=7 Q=2 T=f4"
    assert (state.has_device(), state.get_device()) == (False, None)
    assert state.get_benchmark().get_name() == "case"
    with pytest.raises(RuntimeError, match="float64 values, not int64"):
        state.get_int64("Q")


@within_a_state
def test_settings_read_back_under_either_keyword(state):
    for name, default, keyword, value in [
        ("throttle_threshold", 0.75, "threshold_fraction", 0.5),
        ("min_samples", 10, "min_samples_count", 3),
        ("cold_warmup_runs", 1, "cold_warmup_runs", 4),
        ("cold_max_warmup_walltime", -1.0, "duration_seconds", 2.0),
        ("disable_blocking_kernel", False, "flag", True),
        ("run_once", False, "run_once_flag", True),
        ("timeout", 15.0, "duration", 1.0),
        ("batch_target_time", 0.5, "duration_seconds", 0.1),
        ("blocking_kernel_timeout", 30.0, "duration_seconds", -1.0),
    ]:
        assert repr(getattr(state, f"get_{name}")()) == repr(default)
        getattr(state, f"set_{name}")(**{keyword: value})
        assert repr(getattr(state, f"get_{name}")()) == repr(value)


@within_a_state
def test_a_skipped_state_is_not_launched(state):
    state.skip("why")
    state.exec(lambda launch: 1 / 0)
    assert (state.is_skipped(), state.get_skip_reason()) == (True, "why")


@within_a_state
def test_warm_up_runs_come_on_top_of_the_samples(state):
    calls = []
    state.set_cold_warmup_runs(500)
    state.exec(lambda launch, timer: calls.append((timer.start(), timer.stop())), timer=True)
    assert 500 + state.get_min_samples() <= len(calls) < 1000


@within_a_state
def test_misuse_of_exec_and_its_timer_is_refused(state):
    timers = []
    for launcher, keywords, error, message in [
        (3, {}, TypeError, "callable"),
        (print, {"timer": True, "batched": True}, ValueError, "timer=True.*batched=False"),
        (lambda _, timer: timers.append(timer), {"timer": True}, RuntimeError, "start"),
        (lambda _, timer: timer.stop(), {"timer": True}, RuntimeError, "start"),
        (lambda _, timer: timer.start(), {"timer": True}, RuntimeError, "stop"),
        (lambda _: state.exec(print), {}, RuntimeError, "within a launcher"),
    ]:
        with pytest.raises(error, match=message):
            state.exec(launcher, **keywords)
    with pytest.raises(RuntimeError, match="Timer is no longer valid"):
        timers[0].start()
    state.exec(id)
    with pytest.raises(RuntimeError, match="call exec once"):
        state.exec(id)


class Stream:
    def __init__(self, answer):
        self.__cuda_stream__ = answer


@within_a_state
def test_a_stream_is_checked_and_its_owner_kept_alive(state):
    for provider, error, message in [
        (3, TypeError, "__cuda_stream__"),
        (Stream((0, 8)), TypeError, "callable"),
        (Stream(lambda: (0,)), TypeError, "protocol_version"),
        (Stream(lambda: (1, 8)), ValueError, "version 0"),
        (state.get_stream(), TypeError, "CudaStream"),
    ]:
        with pytest.raises(error, match=message):
            state.set_stream(provider)
    streams = [Stream(lambda: (0, 8)), Stream(lambda: (0, 8))]
    references = list(map(weakref.ref, streams))
    while streams:
        state.set_stream(streams.pop(0))
    gc.collect()
    assert [reference() is None for reference in references] == [False, True]
    seen = set()
    state.exec(lambda launch: seen.add(launch.get_stream().__cuda_stream__()))
    assert seen == {(0, 8)}
