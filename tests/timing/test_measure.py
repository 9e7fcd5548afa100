"""`kernroof.measure`, against calls of known length.

A CPU time is bounded from below by the call's length and from above by the test's own clock, so no
load on the machine can fail a test. An assertion about a measurement prints the whole of it.
"""

import collections
import functools
import itertools
import signal
import subprocess
import sys
import textwrap
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernroof

MICROSECOND = 1e-6
QUICK = {"device": "cpu", "budget": 0.05}
SPIN = r"""
extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}"""

ignore_library_warnings = pytest.mark.filterwarnings("ignore")


def busy(microseconds):
    end = time.perf_counter() + microseconds * MICROSECOND
    while time.perf_counter() < end:
        pass


def kinds(measurement):
    return {warning.kind for warning in measurement.warnings}


def run_script(source):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def assert_reads(measurement, timer, microseconds):
    slack = {"cupti": 3, "events": 12, "synchronized": 300, "cpu": np.inf}[timer]
    assert measurement.timer == timer, str(measurement)
    assert -1.5 < measurement.median / MICROSECOND - microseconds < slack, str(measurement)


def total_of(measurement):
    return sum(measurement.samples) * measurement.calls_per_sample


class TestOnTheCpu:
    def test_a_call_reads_its_length_and_says_how(self):
        start = time.perf_counter()
        m = kernroof.measure(lambda: busy(50), **QUICK)
        assert total_of(m) < time.perf_counter() - start, str(m)
        assert_reads(m, "cpu", 50)
        assert isinstance(m, kernroof.Measurement)
        assert m.median == pytest.approx(np.median(m.samples))
        assert m.interval[0] <= m.median <= m.interval[1]
        assert (m.cache, m.span, m.host, m.kernels) == ("warm", None, None, [])
        assert str(m) == repr(m)
        for part in ["s ± ", f"{len(m.samples)} samples", "CPU clock", "warm cache"]:
            assert part in str(m)

    def test_a_short_call_is_timed_in_a_loop(self):
        counter = itertools.count()
        m = kernroof.measure(counter.__next__, device="cpu", budget=60, samples=3)
        assert m.calls_per_sample > 1
        assert next(counter) > len(m.samples) * m.calls_per_sample

    def test_compilation_never_counts(self):
        compiled_at = functools.cache(lambda: time.sleep(0.2) or time.perf_counter())
        m = kernroof.measure(lambda: (compiled_at(), busy(300)), **QUICK)
        assert total_of(m) < time.perf_counter() - compiled_at(), str(m)

    def test_setup_comes_before_every_call_and_is_not_timed(self):
        ready, start = [], time.perf_counter()
        m = kernroof.measure(
            lambda: (ready.pop(), busy(50)), setup=lambda: ready.append(busy(500)), **QUICK
        )
        in_setup = len(m.samples) * 500 * MICROSECOND
        assert total_of(m) < time.perf_counter() - start - in_setup, str(m)
        assert_reads(m, "cpu", 50)
        assert (ready, m.calls_per_sample) == ([], 1)

    def test_it_says_why_it_stopped(self):
        m = kernroof.measure(lambda: busy(300), device="cpu", precision=1, budget=60)
        assert m.stop == "steady"
        m = kernroof.measure(lambda: busy(300), device="cpu", budget=0)
        assert (m.stop, len(m.samples)) == ("budget", 3)
        m = kernroof.measure(lambda: busy(300), device="cpu", budget=0, samples=7)
        assert (m.stop, len(m.samples)) == ("count", 7)

    def test_a_cold_cache_is_stated_or_its_failure_is(self):
        m = kernroof.measure(lambda: None, cache="cold", samples=3, **QUICK)
        assert (m.cache == "cold") != ("cache_not_flushed" in kinds(m)), str(m)

    def test_calls_that_slow_down_get_a_warning(self):
        # A setup makes each sample one call, and without a budget there is hardly any warm-up.
        lengths = itertools.chain([0] * 75, itertools.repeat(1000))
        m = kernroof.measure(
            lambda: busy(next(lengths)), setup=int, device="cpu", budget=0, samples=150
        )
        [warning] = m.warnings
        assert warning.kind == "drift"
        assert f"warning: {warning}" in str(m)

    def test_no_result_is_kept_alive(self):
        class Result:
            pass

        alive = weakref.WeakSet()

        def call():
            assert not alive
            alive.add(result := Result())
            return result

        m = kernroof.measure(call, **QUICK)
        assert m.samples and not alive

    def test_other_threads_run_while_a_builtin_is_timed(self):
        """The measurement ends when the other thread has had its turns, however long that takes."""
        present = {"key": None}

        def take_turns():
            for _ in range(50):
                time.sleep(0.001)
            present.clear()

        with ThreadPoolExecutor(1) as thread, pytest.raises(KeyError):
            thread.submit(take_turns)
            kernroof.measure(functools.partial(present.__getitem__, "key"), samples=10**5, **QUICK)

    @pytest.mark.parametrize("pack", [lambda x: x, lambda x: {"y": (1, x)}], ids=["array", "tree"])
    def test_jax_results_are_waited_for(self, pack):
        jax = pytest.importorskip("jax")
        x = jax.device_put(np.ones((512, 512), np.float32), jax.devices("cpu")[0])
        product = jax.jit(lambda x: x @ x @ x)
        latest = collections.deque(maxlen=1)

        def call():
            assert all(array.is_ready() for array in latest)
            latest.append(product(x))
            return pack(latest[0])

        assert kernroof.measure(call, **QUICK).timer == "cpu"
        assert kernroof.measure(call, setup=call, **QUICK).timer == "cpu"

    def test_a_result_that_jax_cannot_walk_is_no_obstacle(self):
        pytest.importorskip("jax")
        assert kernroof.measure(lambda: {1: 1, "one": 1}, **QUICK).median > 0

    def test_cpu_code_loads_neither_cuda_nor_any_library(self):
        run_script("""
            import sys, kernroof
            m = kernroof.measure(lambda: sum(range(100)), budget=0.01)
            assert m.timer == "cpu" and "no_gpu_work" not in [w.kind for w in m.warnings], m
            assert "libcu" not in open("/proc/self/maps").read()
            assert not {"numpy", "sympy", "jax", "torch", "cupy"} & sys.modules.keys()
        """)


class TestFailures:
    @pytest.mark.parametrize("failing_call", [0, 1, 20])
    @pytest.mark.parametrize("in_setup", [False, True])
    def test_an_exception_comes_through_unchanged(self, failing_call, in_setup):
        error, calls = LookupError(), itertools.count()

        def fail():
            if next(calls) == failing_call:
                raise error

        fn, setup = (int, fail) if in_setup else (fail, None)
        with pytest.raises(LookupError) as caught:
            kernroof.measure(fn, setup=setup, device="cpu", samples=30)
        assert caught.value is error
        assert next(calls) == failing_call + 1

    def test_ctrl_c_stops_the_timing_of_a_builtin(self):
        previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
                kernroof.measure(int, device="cpu", samples=10**8)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous)

    def test_a_result_in_place_of_a_callable_is_refused(self):
        with pytest.raises(TypeError, match=r"fn must be callable.*ndarray.*lambda"):
            kernroof.measure(np.ones(3))

    def test_code_that_would_not_run_is_refused(self):
        async def coroutine():
            pass

        with pytest.raises(TypeError, match=r"coroutine.*asyncio\.run"):
            kernroof.measure(coroutine)
        with pytest.raises(TypeError, match=r"generator.*list"):
            kernroof.measure(lambda: (n for n in range(3)))
        for lazy in (lambda: map(str, range(9)), lambda: {"pairs": zip("ab", "cd", strict=True)}):
            with pytest.raises(TypeError, match=r"has not run.*list"):
                kernroof.measure(lazy)

    def test_jax_arrays_that_a_call_keeps_are_waited_for(self):
        jax = pytest.importorskip("jax")
        step = jax.jit(lambda x: jax.numpy.tanh(x @ x))
        state, were_ready = [jax.numpy.eye(400)], []

        def advance():
            were_ready.append(state[0].is_ready())
            state[0] = step(state[0])

        kernroof.measure(advance, samples=5, device="cpu")
        assert all(were_ready[1:])

    def test_a_future_is_waited_for(self):
        with ThreadPoolExecutor(1) as pool, pytest.raises(ZeroDivisionError):
            kernroof.measure(lambda: pool.submit(lambda: 1 / 0))

    @pytest.mark.parametrize(
        ("option", "value", "error"),
        [
            ("setup", "x = 1", TypeError),
            ("cache", "hot", ValueError),
            ("device", "cuda", ValueError),
            ("device", -1, ValueError),
            ("device", True, ValueError),
            ("stream", "default", TypeError),
            ("budget", -1, ValueError),
            ("budget", float("inf"), ValueError),
            ("precision", float("nan"), ValueError),
            ("samples", 0, ValueError),
            ("samples", -1, ValueError),
            ("samples", 10**12, ValueError),
            ("warm_up", float("inf"), ValueError),
            ("bytes", -1, ValueError),
        ],
    )
    def test_a_bad_option_is_named_before_any_call(self, option, value, error):
        with pytest.raises(error, match=option):
            kernroof.measure(pytest.fail, **{option: value})

    def test_a_stream_contradicts_the_cpu(self):
        with pytest.raises(TypeError, match="stream"):
            kernroof.measure(pytest.fail, device="cpu", stream=0)

    def test_a_gpu_that_is_not_there_is_an_error(self):
        with pytest.raises(RuntimeError, match="GPU"):
            kernroof.measure(pytest.fail, device=1000)


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def spin(cupy):
    """Launches a kernel that runs for so many microseconds on the GPU's own clock."""
    kernel = cupy.RawKernel(SPIN, "spin")

    def launch(microseconds, stream=None):
        with stream or cupy.cuda.get_current_stream():
            kernel((1,), (1,), (np.uint64(1000 * microseconds),))

    launch(0)
    return launch


@pytest.fixture
def side(cupy):
    return cupy.cuda.Stream(non_blocking=True)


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
