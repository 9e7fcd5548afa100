"""`kernroof.measure`, against calls of known length.

A CPU time is bounded from below by the call's length and from above by the test's own clock, so no
load on the machine can fail a test. An assertion about a measurement prints the whole of it.
"""

import collections
import functools
import itertools
import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernroof
from known_lengths import (
    MICROSECOND,
    assert_reads,
    busy,
    kinds,
    run_script,
)

QUICK = {"device": "cpu", "budget": 0.05}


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
