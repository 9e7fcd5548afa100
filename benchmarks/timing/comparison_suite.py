"""The suite that comparisons.py runs in each process: 20 cases, and some again with 3% more work.

The slowed cases take about 100 µs on an H100.
"""

import os
import sys

import numpy as np
import pytest

ON_GPU = os.environ.get("COMPARISON_DEVICE", "gpu") == "gpu"
if ON_GPU:
    import cupy

SOURCE = r"""
#define KERNEL(name) extern "C" __global__ void name(const float* in, float* out, unsigned n)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
KERNEL(spin) {
    for (unsigned long long start = nanoseconds(); nanoseconds() - start < n;) {}
}
KERNEL(copy) {
    if (INDEX < n) ((float4*)out)[INDEX] = ((const float4*)in)[INDEX];
}
KERNEL(gather) {
    if (INDEX < n) out[INDEX] = in[(INDEX * 2654435761u) >> 6];
}
KERNEL(total) {
    float sum = INDEX < n ? in[INDEX] : 0.0f;
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(out + blockIdx.x % 1024, sum);
}
KERNEL(multiply) {
    float a = threadIdx.x, b = a + 1, c = a + 2, d = a + 3, w = in[0];
    for (unsigned i = 0; i < n; i++) a = a * w + w, b = b * w + w, c = c * w + w, d = d * w + w;
    out[INDEX] = a + b + c + d;
}
"""
THREADS = 256

# Each kind's sizes, in nanoseconds, elements or iterations, and the one that is slowed.
if ON_GPU:
    SIZES = {
        "spin": [0, 5_000, 100_000],
        "copy": [2**8, 2**16, 2**20, 2**23, 2**25],
        "gather": [2**10, 2**18, 2**22, 2**24],
        "total": [2**10, 2**18, 2**22, 2**25],
        "multiply": [10, 300, 3_000, 20_000],
    }
    SLOWED = {"spin": 100_000, "copy": 2**23, "multiply": 3_000}
else:
    SIZES = {kind: [10, 300, 10**4, 10**5, 10**6] for kind in ("copy", "sum", "sin", "sort")}
    SLOWED = {"sin": 10**4}


@pytest.fixture(scope="session")
def make_call():
    # The processes start together, since imports take long, and then run one at a time.
    print("\nready", flush=True)
    if not sys.stdin.readline():
        pytest.exit("the benchmark has ended")
    return gpu_calls() if ON_GPU else cpu_call


def gpu_calls():
    module = cupy.RawModule(code=SOURCE)
    source, target = (cupy.zeros(2**27, np.float32) for _ in range(2))
    whole_gpu = 8 * cupy.cuda.Device().attributes["MultiProcessorCount"]

    def make(kind, size):
        kernel, arguments = module.get_function(kind), (source, target, np.uint32(size))
        blocks = {"spin": 1, "multiply": whole_gpu}.get(kind, -(-size // THREADS))
        return lambda: kernel((blocks,), (THREADS,), arguments)

    return make


def cpu_call(kind, size):
    function, values = getattr(np, kind), np.random.default_rng(0).random(size)
    return lambda: function(values)


@pytest.mark.parametrize(("kind", "size"), [(kind, size) for kind in SIZES for size in SIZES[kind]])
def test_case(make_call, kernroof_measure, kind, size):
    kernroof_measure(make_call(kind, size), budget=0.05)
    if SLOWED.get(kind) == size:
        kernroof_measure(make_call(kind, round(1.03 * size)), budget=0.05, name="slowed")
