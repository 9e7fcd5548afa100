"""Benchmark suites on a GPU, with kernels that spin for a known time on the GPU's own clock."""

import json
import statistics

import pytest

from suites import figure, run_suite

pytestmark = pytest.mark.gpu

SUITE = r'''
import cupy, numpy

kernel = cupy.RawKernel("""extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}""", "spin")
side = cupy.cuda.Stream(non_blocking=True)

def spin(microseconds, stream):
    with stream:
        kernel((1,), (1,), (numpy.uint64(1000 * microseconds),))

def known(state):
    own = cupy.cuda.ExternalStream(state.get_stream().addressof())

    def part(launch, timer):
        spin(300, own)
        timer.start()
        spin(100, own)
        timer.stop()
        spin(300, own)

    launchers = {
        "plain": lambda launch: spin(100, own),
        "side": lambda launch: spin(100, side),
        "waits": lambda launch: (spin(100, own), own.synchronize()),
        "part": part,
        "idle": nothing,
    }
    how = state.get_string("How")
    state.add_global_memory_reads(10**6)
    state.exec(launchers[how], timer=how == "part")

benchmark = bench.register(known)
benchmark.add_string_axis("How", ["plain", "side", "waits", "part", "idle"])
'''


def run(folder, *flags, script=SUITE):
    """The process, the states of the first GPU by their axis, and each one's timer."""
    done = run_suite(folder, script, "-d", "0", *flags)
    assert done.returncode == 0, done.stderr
    entries = json.loads((folder / "out.json").read_text())["benchmarks"][0]["states"]
    states = {state.point["How"]: state for state in done.result["known"]}
    return done, states, [entry["gpu_timer"] for entry in entries]


def test_cold_and_batch_times_are_the_kernels_wherever_it_runs(tmp_path):
    done, states, timers = run(tmp_path)
    assert timers == ["cupti"] * 4 + [None]
    assert "no GPU work was seen" in done.stderr
    device = done.result.devices[0].data
    for how in ("plain", "side", "waits", "part"):
        state = states[how]
        assert 99e-6 < figure(state, "nv/cold/time/gpu/median") < 103e-6, how
        assert 102e-6 < figure(state, "nv/cold/time/cpu/median") < 300e-6, how
        if how == "part":
            assert "nv/batch/time/gpu/mean" not in state.summaries
        else:
            assert 99e-6 < figure(state, "nv/batch/time/gpu/mean") < 104e-6, how
        assert state.bw == pytest.approx(1e10 / device["global_memory_bus_bandwidth"], rel=0.1)
        assert len(state.frequencies) == figure(state, "nv/cold/sample_size")
        rate = statistics.median(state.frequencies)
        assert 0.1 < rate / device["sm_default_clock_rate"] < 1.5, (how, rate)


def test_without_cupti_nothing_hangs_or_escapes(tmp_path):
    # kernroof leaves CUPTI alone while this says that torch.profiler is recording.
    script = SUITE + (
        "import types\n"
        "sys.modules['torch.autograd.profiler'] = types.SimpleNamespace(_is_profiler_enabled=True)"
    )
    _, states, timers = run(tmp_path, "-a", "How=[plain,part,side,waits]", script=script)
    assert timers == ["cuda_events", "cuda_events", "synchronized", "synchronized"]
    for how, state in states.items():
        longest = 115e-6 if how in ("plain", "part") else 300e-6
        assert 99e-6 < figure(state, "nv/cold/time/gpu/median") < longest, how


def test_each_criterion_stops_and_profile_launches_once(tmp_path):
    choices = [
        ["-a", "How=plain", "--min-time", "0.02", "--max-noise", "5"],
        ["-a", "How=side", "--stopping-criterion", "entropy", "--timeout", "2"],
        ["-a", "How=waits", "--target-samples", "77"],
        ["-a", "How=part", "--profile"],
    ]
    _, states, _ = run(tmp_path, "--no-batch", *(word for c in choices for word in ["-b", "0", *c]))
    counts = {how: len(state.samples) for how, state in states.items()}
    assert 190 < counts["plain"] < 230 and 10 <= counts["side"] < 5000, counts
    assert (counts["waits"], counts["part"]) == (77, 1)
    assert not any("nv/batch/sample_size" in state.summaries for state in states.values())
