"""`kernroof.measure` on a GPU, against kernels of known length and beside other libraries."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernroof
from known_lengths import (  # noqa: F401 - fixtures
    MICROSECOND,
    assert_reads,
    busy,
    cupy,
    ignore_library_warnings,
    kinds,
    run_script,
    side,
    spin,
    torch,
)

# ruff: noqa: F811 - tests name the imported fixtures as parameters


@pytest.mark.gpu
class TestOnTheGpu:
    @pytest.mark.parametrize("length", [0, 5, 100, 1000])
    @pytest.mark.parametrize(
        "situation", ["plain", "after host work", "side stream", "other thread", "synchronizing"]
    )
    def test_a_kernel_reads_its_length(self, spin, side, situation, length):
        with ThreadPoolExecutor(1) as thread:
            calls = {
                "plain": lambda: spin(length),
                "after host work": lambda: (busy(300), spin(length)),
                "side stream": lambda: spin(length, side),
                "other thread": lambda: thread.submit(spin, length, side).result(),
                "synchronizing": lambda: (spin(length, side), side.synchronize()),
            }
            m = kernroof.measure(calls[situation])
        assert_reads(m, "cupti", length)
        assert [(k.name, k.kind, k.launches) for k in m.kernels] == [("spin", "kernel", 1)], str(m)
        assert m.cache == "cold"

    def test_a_gap_counts_in_the_span_and_the_host_time_only(self, spin):
        m = kernroof.measure(lambda: (spin(0), busy(500), spin(20)))
        assert 19 < m.median / MICROSECOND < 26, str(m)
        assert min(m.span, m.host) > 450 * MICROSECOND, str(m)
        assert "host_bound" in kinds(m), str(m)

    def test_overlap_counts_once(self, spin, side):
        m = kernroof.measure(lambda: (spin(2000, side), spin(100)))
        assert_reads(m, "cupti", 2000)
        assert m.kernels[0].time > 2095 * MICROSECOND, str(m)

    @pytest.mark.parametrize("cache", ["cold", "warm"])
    def test_neither_setup_nor_flush_is_counted(self, spin, side, cache):
        m = kernroof.measure(lambda: spin(20), setup=lambda: spin(300, side), cache=cache)
        assert_reads(m, "cupti", 20)
        assert m.cache == cache

    def test_data_comes_slower_from_a_cold_cache(self, cupy):
        x = cupy.ones(cupy.cuda.Device().attributes["L2CacheSize"] // 32, "float32")
        call = functools.partial(cupy.negative, x, out=cupy.empty_like(x))
        cold, warm = (kernroof.measure(call, cache=cache) for cache in ["cold", "warm"])
        assert cold.interval[0] > warm.interval[1], f"{cold}\n{warm}"

    def test_copies_and_fills_are_listed_with_their_bytes(self, cupy):
        x, y = cupy.empty(2**20, "uint8"), cupy.empty(2**22, "uint8")
        m = kernroof.measure(lambda: (y.data.memset_async(1, y.nbytes), x.get()))
        assert {k.kind: k.bytes for k in m.kernels} == {"copy": 2**20, "fill": 2**22}, str(m)

    @pytest.mark.parametrize("device", ["gpu", 0])
    def test_a_gpu_can_be_named(self, spin, device):
        assert_reads(kernroof.measure(lambda: spin(20), device=device), "cupti", 20)

    def test_cpu_code_beside_cuda_gets_cpu_time_and_a_warning(self, spin):
        m = kernroof.measure(lambda: busy(50), budget=0.1)
        assert_reads(m, "cpu", 50)
        assert "no_gpu_work" in kinds(m), str(m)

    def test_cpu_code_does_not_initialise_a_loaded_driver(self):
        run_script("""
            import ctypes, kernroof
            driver = ctypes.CDLL("libcuda.so.1")
            assert kernroof.measure(int, budget=0.01).timer == "cpu"
            not_initialised = 3
            assert driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == not_initialised
        """)

    def test_calls_that_differ_get_a_warning(self, spin):
        counts = itertools.cycle([1, 2])
        m = kernroof.measure(lambda: [spin(20) for _ in range(next(counts))], samples=40)
        assert {"work_varies", "two_modes"} <= kinds(m), str(m)

    def test_an_impossible_rate_gets_a_warning(self, spin):
        m = kernroof.measure(lambda: spin(20), bytes=1e12)
        assert "beyond_hardware" in kinds(m), str(m)

    def test_an_exception_while_tracing_leaves_the_timer_usable(self, spin):
        lengths = iter([5] * 500)
        with pytest.raises(StopIteration):
            kernroof.measure(lambda: spin(next(lengths)), samples=1000)
        assert_reads(kernroof.measure(lambda: spin(20)), "cupti", 20)


@pytest.mark.gpu
@ignore_library_warnings
class TestLibraries:
    @staticmethod
    def assert_finds(call, name):
        m = kernroof.measure(call)
        assert m.timer == "cupti", str(m)
        assert any(name in kernel.name for kernel in m.kernels), str(m)
        # These calls move 128 MB, which no GPU does in 10 µs.
        assert m.median > 10 * MICROSECOND, str(m)

    def test_a_cupy_graph(self, spin, side):
        side.begin_capture()
        for length in [20, 30]:
            spin(length, side)
        graph = side.end_capture()
        # The graph outlives one attachment of CUPTI, and is launched without it in between.
        for _ in range(2):
            m = kernroof.measure(lambda: graph.launch(side))
            assert 48 < m.median / MICROSECOND < 56, str(m)
            assert [(k.name, k.launches) for k in m.kernels] == [("spin", 2)], str(m)

    def test_pytorch(self, torch):
        x = torch.ones(2**24, device="cuda")
        self.assert_finds(x.neg, "elementwise")

    def test_pytorchs_backward_thread(self, torch):
        x = torch.ones(2**24, device="cuda", requires_grad=True)
        y, weights = x.neg(), torch.ones_like(x)
        self.assert_finds(
            lambda: torch.autograd.grad(y, x, weights, retain_graph=True), "elementwise"
        )

    def test_a_pytorch_graph(self, torch):
        x, graph = torch.ones(2**24, device="cuda"), torch.cuda.CUDAGraph()
        x.neg_()
        with torch.cuda.graph(graph):
            x.neg_()
        self.assert_finds(graph.replay, "elementwise")

    def test_triton(self, torch, monkeypatch):
        triton = pytest.importorskip("triton")
        # Triton looks names up among a kernel's globals.
        tl = pytest.importorskip("triton.language")
        monkeypatch.setitem(globals(), "tl", tl)

        @triton.jit
        def negate(x):
            places = x + tl.program_id(0) * 1024 + tl.arange(0, 1024)
            tl.store(places, -tl.load(places))

        x = torch.ones(2**24, device="cuda")
        self.assert_finds(lambda: negate[(2**14,)](x), "negate")

    def test_numba(self):
        cuda = pytest.importorskip("numba.cuda")

        @cuda.jit
        def negate(x):
            x[cuda.grid(1)] *= -1

        x = cuda.to_device(np.ones(2**24, np.float32))
        self.assert_finds(lambda: negate[2**16, 256](x), "negate")

    def test_jax(self):
        jax = pytest.importorskip("jax")
        if jax.default_backend() != "gpu":
            pytest.skip("needs JAX's CUDA plugin")
        x = jax.numpy.ones(2**24, "float32")
        self.assert_finds(functools.partial(jax.jit(jax.numpy.negative), x), "")


@pytest.mark.gpu
@ignore_library_warnings
class TestBesideTorchProfiler:
    @pytest.fixture
    def profile(self, torch):
        torch.zeros(1, device="cuda")
        activities = [torch.profiler.ProfilerActivity.CUDA]
        return lambda: torch.profiler.profile(activities=activities)

    @staticmethod
    def lengths_in(profiler):
        return [event.device_time for event in profiler.events() if event.name == "spin"]

    def test_the_two_can_take_turns(self, torch, profile, spin):
        for _ in range(3):
            assert_reads(kernroof.measure(lambda: spin(1000)), "cupti", 1000)
            with profile() as profiler:
                spin(100)
                torch.cuda.synchronize()
            assert self.lengths_in(profiler) == [pytest.approx(100, abs=5)]

    def test_events_stand_in_while_it_records(self, profile, spin):
        with profile() as profiler:
            m = kernroof.measure(lambda: (busy(300), spin(100)))
        assert_reads(m, "events", 100)
        assert "no_cupti" in kinds(m), str(m)
        assert len(self.lengths_in(profiler)) > len(m.samples)

    def test_work_that_escapes_the_events_is_flagged_and_counted(self, profile, spin, side):
        with profile():
            escaped = kernroof.measure(lambda: spin(500, side))
            named = kernroof.measure(lambda: spin(500, side), stream=side)
        assert_reads(escaped, "synchronized", 500)
        assert "escaped_work" in kinds(escaped), str(escaped)
        assert_reads(named, "events", 500)

    def test_a_call_that_synchronizes_never_hangs(self, torch, profile, spin):
        with profile():
            m = kernroof.measure(lambda: (spin(100), torch.cuda.synchronize()))
        assert_reads(m, "synchronized", 100)
        assert "call_synchronizes" in kinds(m), str(m)


@pytest.mark.gpu
def test_a_cold_cache_holds_no_lines_that_were_told_to_persist():
    import cupy

    driver = pytest.importorskip("cuda.bindings.driver")
    # One thread follows a chain of lines, so its time is their latency.
    chase = cupy.RawKernel(
        """extern "C" __global__ void chase(const int* next, int* end) {
            int at = 0;
            for (int step = 0; step < 1000; ++step) at = __ldcg(next + at);
            *end = at;
        }""",
        "chase",
    )
    chain, end = cupy.arange(256, 2**18 + 256, dtype="int32"), cupy.zeros(1, "int32")
    stream, value = cupy.cuda.Stream(), driver.CUstreamAttrValue()

    def call():
        chase((1,), (1,), (chain, end), stream=stream)

    plain = kernroof.measure(call).median
    window = value.accessPolicyWindow
    window.base_ptr, window.num_bytes, window.hitRatio = chain.data.ptr, chain.nbytes, 1
    window.hitProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
    attribute = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
    assert driver.cuStreamSetAttribute(stream.ptr, attribute, value) == (0,)
    warm, cold = (kernroof.measure(call, cache=cache).median for cache in ("warm", "cold"))
    evicted_only = kernroof.measure(call, cache="warm", setup=cupy.ones(2**25).sum).median
    print(plain, warm, cold, evicted_only)
    assert abs(cold - plain) < abs(cold - warm)
