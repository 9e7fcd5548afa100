"""Causes on a real GPU, against the measured gains of mended kernels."""

import pytest
from pytest import approx

import kernroof

pytestmark = pytest.mark.gpu

SIDE = 8192
SOURCE = """
#define KERNEL extern "C" __global__ void
template <int PADDING> __device__ void by_tiles(const float* a, float* b, int n) {
    __shared__ float tile[32][32 + PADDING];
    int x = blockIdx.x * 32, y = blockIdx.y * 32, lane = threadIdx.x;
    for (int j = threadIdx.y; j < 32; j += 8) tile[j][lane] = a[(y + j) * n + x + lane];
    __syncthreads();
    for (int j = threadIdx.y; j < 32; j += 8) b[(x + j) * n + y + lane] = tile[lane][j];
}
KERNEL square(const float* a, float* b, int n) { by_tiles<0>(a, b, n); }
KERNEL padded(const float* a, float* b, int n) { by_tiles<1>(a, b, n); }
KERNEL direct(const float* a, float* b, int n) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32;
    for (int j = threadIdx.y; j < 32; j += 8) b[x * n + y + j] = a[(y + j) * n + x];
}
"""


@pytest.fixture
def transpose():
    import cupy

    module = cupy.RawModule(code=SOURCE)
    a, b = cupy.ones((2, SIDE, SIDE), cupy.float32)

    def call(name, shared=0):
        kernel = module.get_function(name)
        kernel.max_dynamic_shared_size_bytes = shared
        return lambda: kernel((SIDE // 32,) * 2, (32, 8), (a, b, SIDE), shared_mem=shared)

    return call


def counted_kernel(call):
    result = kernroof.analyze(call)
    if not result.is_counted:
        pytest.skip(str(result.warnings))
    return result.kernels[0]


@pytest.mark.parametrize(
    ("name", "kind"), [("direct", "uncoalesced"), ("square", "bank_conflicts")]
)
def test_a_cause_predicts_the_mended_kernel_and_the_bound_holds(transpose, name, kind):
    kernel, mended = counted_kernel(transpose(name)), kernroof.measure(transpose("padded")).median
    assert kernel.causes[0].kind == kind
    assert kernel.causes[0].gain == approx(kernel.time_s / mended, rel=0.3)
    assert 0.4 * mended < kernel.needed_roof_s < mended


def test_the_mended_kernel_has_none(transpose):
    assert counted_kernel(transpose("padded")).causes == []


def test_shared_memory_that_keeps_warps_out_is_named_without_permission(transpose, monkeypatch):
    import cupy

    monkeypatch.setenv("KERNROOF_WITHHOLD_COUNTERS", "1")
    most = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
    (cause,) = kernroof.analyze(transpose("padded", most - 8192)).kernels[0].causes
    assert (cause.kind, cause.gain) == ("occupancy", None) and "shared memory" in cause.text


def test_atomics_on_an_address_that_moves_on_are_named():
    import cupy

    source = """extern "C" __global__ void segment_sums(const float* a, float* sums) {
        int i = blockIdx.x * 256 + threadIdx.x;
        atomicAdd(sums + i / 1000, a[i]);
    }"""
    a, sums = cupy.ones((2, 1 << 22), cupy.float32)
    kernel = cupy.RawKernel(source, "segment_sums")
    cause = counted_kernel(lambda: kernel((len(a) // 256,), (256,), (a, sums))).causes[0]
    assert cause.kind == "atomics" and "lanes of a warp add to the same address" in cause.text
