"""kernroof's timer beside CuPy's and Triton's, on kernels that spin for a known time.

    python -m benchmarks.timing.timers [--proton-python PYTHON] [--samples N]

Needs CuPy, PyTorch and Triton, and takes about 50 s. A kernel watches the GPU's own clock, so its
length does not depend on any of the timers. Every figure is a median.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import cupy as cp
import numpy as np
import torch
import triton
import triton.testing
from cupyx import profiler

import kernroof
from benchmarks.report import heading, row

Call = Callable[[], object]

SPIN = r"""extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}"""
KERNEL = cp.RawKernel(SPIN, "spin")
LENGTHS = [0, 5, 100, 1000]
TOLERANCE = 1.2
# CuPy wants a name, which a partial lacks.
benchmark = partial(profiler.benchmark, name="spin")

# In microseconds. CuPy's 10,000 repeats are cut short here, and timed in full further down.
TIMERS: dict[str, Callable[[Call], float]] = {
    "`measure`": lambda call: 1e6 * kernroof.measure(call).median,
    "`benchmark`": lambda call: 1e6 * np.median(kernroof.benchmark(call).gpu_times),
    "`do_bench`": lambda call: 1e3 * kernroof.do_bench(call, return_mode="median"),
    "CuPy": lambda call: 1e6 * np.median(benchmark(call, max_duration=0.05).gpu_times),
    "Triton": lambda call: 1e3 * triton.testing.do_bench(call, return_mode="median"),
}


def spin(microseconds: int) -> Call:
    return partial(KERNEL, (1,), (1,), (np.uint64(1000 * microseconds),))


def situations() -> Iterator[tuple[str, int, Call]]:
    side = cp.cuda.Stream(non_blocking=True)

    def plain(launch: Call) -> None:
        launch()

    def after_host_work(launch: Call) -> None:
        end = time.perf_counter() + 300e-6
        while time.perf_counter() < end:
            pass
        launch()

    def on_a_side_stream(launch: Call) -> None:
        with side:
            launch()

    def then_synchronising(launch: Call) -> None:
        launch()
        cp.cuda.runtime.deviceSynchronize()

    for situation in [plain, after_host_work, on_a_side_stream, then_synchronising]:
        for length in LENGTHS:
            yield situation.__name__.replace("_", " "), length, partial(situation, spin(length))
            cp.cuda.runtime.deviceSynchronize()


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    seconds = time.perf_counter() - start
    cp.cuda.runtime.deviceSynchronize()
    return seconds


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}")
    heading(*columns)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def print_proton_readings() -> None:
    if not hasattr(triton.testing, "do_bench_proton"):
        sys.exit(f"Triton {triton.__version__} has no do_bench_proton: see --proton-python")
    readings = []
    for _, _, call in situations():
        start = time.perf_counter()
        milliseconds = triton.testing.do_bench_proton(call, return_mode="median")
        readings.append((1e3 * milliseconds, time.perf_counter() - start))
    print(json.dumps(readings))


def proton_readings(python: str) -> dict[tuple[str, int], tuple[float, float]]:
    """The reading and the wait in each situation. Proton keeps CUPTI, so it runs apart."""
    command = [python, "-m", __spec__.name, "--only-proton"]
    child = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        print(f"\nProton was not run: {reason}")
        return {}
    keys = [(name, length) for name, length, _ in situations()]
    return dict(zip(keys, json.loads(child.stdout.splitlines()[-1]), strict=True))


def launch_cost() -> float:
    """Host microseconds per launch in the best of many bursts, which is the steadiest figure."""
    launch, count = spin(0), 200
    return 1e6 / count * min(timed(lambda: [launch() for _ in range(count)]) for _ in range(200))


def launches_before_and_after() -> None:
    """Has to come first, while CUPTI has never been attached."""
    before = launch_cost()
    first_use = timed(partial(kernroof.measure, spin(5)))
    after = launch_cost()
    table("Host time of a launch", "before `measure`", "afterwards", "change", "within 5%")
    change = after / before - 1
    row(f"{before:.2f} µs", f"{after:.2f} µs", f"{change:+.1%}", verdict(change <= 0.05))
    print(f"\nThe first `measure` of the process took {1e3 * first_use:.0f} ms.")


def accuracy(proton: dict[tuple[str, int], tuple[float, float]]) -> None:
    table("Readings in µs", "call", "kernel", *TIMERS, "Proton")
    worst = dict.fromkeys([*TIMERS, "Proton"], 0.0)
    for situation, length, call in situations():
        readings = {}
        for name, timer in TIMERS.items():
            readings[name] = timer(call)
            cp.cuda.runtime.deviceSynchronize()
        if proton:
            readings["Proton"] = proton[situation, length][0]
        for name, reading in readings.items():
            worst[name] = max(worst[name], abs(reading - length))
        cells = [f"{readings[name]:.2f}" if name in readings else "not run" for name in worst]
        row(situation, length, *cells)
    errors = [f"{error:.2f}" if error else "not run" for error in worst.values()]
    row("largest error", "", *errors)
    print(f"\n`measure` within {TOLERANCE} µs: {verdict(worst['`measure`'] <= TOLERANCE)}.")


def time_to_answer(proton: dict[tuple[str, int], tuple[float, float]]) -> None:
    columns = ["`measure`", "slowest of 9", "within 100", "`benchmark`", "`do_bench`"]
    table(
        "Milliseconds until the answer, by default", "kernel", *columns, "CuPy", "Triton", "Proton"
    )
    for length in [length for length in LENGTHS if length <= 100]:
        call = spin(length)
        waits = [1e3 * timed(partial(kernroof.measure, call)) for _ in range(9)]
        others = [kernroof.benchmark, kernroof.do_bench, benchmark, triton.testing.do_bench]
        row(
            f"{length} µs",
            f"{statistics.median(waits):.0f}",
            f"{max(waits):.0f}",
            verdict(max(waits) <= 100),
            *(f"{1e3 * timed(partial(timer, call)):.0f}" for timer in others),
            f"{1e3 * proton['plain', length][1]:.0f}" if proton else "not run",
        )


def memory(samples: int) -> None:
    launch, calls, step = spin(0), itertools.count(), samples // 10
    readings: list[tuple[int, int]] = []

    def call() -> None:
        if next(calls) % step == 0:
            with open("/proc/self/statm") as statm:
                resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            readings.append((resident, cp.cuda.runtime.memGetInfo()[0]))
        launch()

    start = time.perf_counter()
    measurement = kernroof.measure(call, samples=samples, cache="warm")
    seconds = time.perf_counter() - start
    assert (measurement.timer, len(measurement.samples)) == ("cupti", samples), measurement

    # The first reading is from before CUPTI was attached.
    (first_resident, first_free), counted = readings[1], readings[1:]
    table("Growth of memory in MB", "calls", "host", "the samples' 8 bytes each", "GPU")
    for index, (resident, free) in list(enumerate(counted))[::3]:
        sizes = [resident - first_resident, 8 * index * step, first_free - free]
        row(f"{(index + 1) * step:,}", *(f"{size / 1e6:.1f}" for size in sizes))
    print(f"\n{samples:,} samples took {seconds:.0f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--proton-python",
        default=sys.executable,
        help="a Python whose Triton has do_bench_proton, if this one's has not",
    )
    parser.add_argument(
        "--samples", type=int, default=10**6, help="for the memory test; 0 skips it"
    )
    parser.add_argument("--only-proton", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.zeros(1, device="cuda")
    if arguments.only_proton:
        return print_proton_readings()

    print(f"{torch.cuda.get_device_name()}, CuPy {cp.__version__}, Triton {triton.__version__}")
    launches_before_and_after()
    proton = proton_readings(arguments.proton_python)
    accuracy(proton)
    time_to_answer(proton)
    if arguments.samples >= 1000:
        memory(arguments.samples)


if __name__ == "__main__":
    main()
