"""The suite that suites.py runs under both cuda-bench and kernroof. It knows only cuda.bench."""

import sys
import time

import cuda.bench as bench
import cupy as cp
import numpy as np

SPIN = cp.RawKernel(
    r"""extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}""",
    "spin",
)


def measure(state: bench.State, launch_work) -> None:
    """Notes how long the state takes, apart from the compilation in its first launch."""
    stream = cp.cuda.Stream.from_external(state.get_stream())

    def launcher(launch: object) -> None:
        with stream:
            launch_work()

    launcher(None)
    cp.cuda.Device().synchronize()
    start = time.perf_counter()
    state.exec(launcher)
    state.add_summary("Wall", time.perf_counter() - start)


def known(state: bench.State) -> None:
    nanoseconds = np.uint64(1000 * state.get_int64("us"))
    measure(state, lambda: SPIN((1,), (1,), (nanoseconds,)))


def negate(state: bench.State) -> None:
    count, dtype = state.get_int64("Elements"), state.get_string("T")
    if dtype == "f8" and count > 1 << 24:
        return state.skip("too large")
    x = cp.asarray(np.random.default_rng(1).random(count, dtype=dtype))
    y = cp.empty_like(x)
    state.add_element_count(count)
    state.add_global_memory_reads(x.nbytes)
    state.add_global_memory_writes(y.nbytes)
    measure(state, lambda: cp.negative(x, out=y))
    assert np.array_equal(y[-1000:].get(), -x[-1000:].get())


bench.register(known).add_int64_axis("us", [0, 1, 5, 100, 1000])
sweep = bench.register(negate).add_int64_power_of_two_axis("Elements", [16, 21, 26])
sweep.add_string_axis("T", ["f4", "f8"])
bench.run_all_benchmarks(sys.argv)
