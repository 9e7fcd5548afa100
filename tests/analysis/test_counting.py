"""Which launches are counted and how, and the step that a script repeats, on a simulated GPU."""

import pytest
from pytest import approx

FULL = {"GIB_HELD": "72"}
SHARED_GRID = """
        big = Kernel("gemm", 700, read=6e8, multiply_adds=1e6, tensor_operations=5e11)
        small = Kernel("gemm", 25, read=2e7, multiply_adds=3e4, tensor_operations=1.6e10)
        def step():
            for kernel in [small] * 12 + [big] + [small] * 12:
                kernel()
"""
MODEL = """
        layer = [Kernel(f"k{at}", 10 + at, gap=2, read=1e6 * (at + 1)) for at in range(9)]
        def step():
            for _ in range(3):
                for kernel in layer:
                    kernel()
            gemm(), axpy(), upload(8, 1, False)
"""
TUNERS = """
from simulated_gpu.device import *
def _bench(candidate):
    candidate()
    return library.has_session()
def behind_gate(candidate):
    Kernel("DelayKernel", 5)(), candidate()
    is_disturbed = library.has_session()
    library.read_timer()
    return is_disturbed
"""


def work(done):
    figures = ("name", "launches", "bytes", "flops")
    return [tuple(kernel[name] for name in figures) for kernel in done.document["results"]]


def adds_up(done):
    parts = done.document["results"] + done.whole["transfers"]
    assert sum(part["total_s"] for part in parts) == approx(done.whole["time_s"])
    assert sum(part["launches"] * part["bytes"] for part in parts) == approx(done.whole["bytes"])


def test_a_call_is_counted_in_three_sessions_and_says_how_often_it_ran(call):
    body = """
        runs = []
        def step():
            runs.append(copy()), gemm(), axpy()
        import atexit; atexit.register(lambda: print(len(runs), replays_so_far()))
        """
    done = call(body, **FULL)
    assert work(done) == [
        ("gemm<float>", 1, 1e8, 1.4e12),
        ("copy", 1, 2e9, 0),
        ("axpy", 1, 8e7, 2e7),
    ]
    assert done.stdout.endswith(f" 3\n{done.whole['calls']} 0\n") and not done.warnings


def test_the_format_of_a_product_is_found_although_its_name_hides_it(call):
    done = call("step = Kernel('product', 900, shared=32, read=1e8, tensor_operations=3e11)")
    assert done.kernels["product"]["operations"] == {"tensor tf32": 3e11}


def test_a_misleading_name_costs_no_session_where_other_products_have_the_format(call):
    done = call("""
        named = Kernel("attention_tf32", 300, read=1e8, tensor_operations=1e11)
        other = Kernel("gemm_bf16", 900, read=1e8, tensor_operations=3e11)
        step = lambda: (named(), gemm(), other())
        """)
    assert done.kernels["attention_tf32"]["operations"] == {"tensor bf16": 1e11}
    assert done.stdout.endswith(" 3\n")


def test_launches_that_share_a_grid_but_not_their_work_are_separate_rows(call, script):
    done = call(SHARED_GRID)
    assert work(done) == [("gemm", 1, 6e8, 5e11 + 2e6), ("gemm", 24, 2e7, approx(1.6e10 + 6e4))]
    adds_up(done)
    for memory in ({}, FULL):
        done = script(SHARED_GRID + "        for _ in range(40): step()", **memory)
        assert work(done) == [
            ("gemm", approx(40, abs=1), 6e8, 5e11 + 2e6),
            ("gemm", approx(960, abs=1), 2e7, approx(1.6e10 + 6e4)),
        ]
        adds_up(done)


def test_a_launch_that_never_repeats_gets_one_pass_where_replay_is_dear(script):
    done = script("gemm(), axpy(), print(replays_so_far())", **FULL)
    assert done.stdout.startswith("0\n") and done.warnings == ["no_operations"]
    assert work(done) == [("gemm<float>", 1, 1e8, None), ("axpy", 1, 8e7, None)]
    gemm = done.kernels["gemm<float>"]
    assert (gemm["limiter"], gemm["is_nominal"], done.whole["flops"]) == ("tensor", True, None)
    assert gemm["fraction_of_roof"] == approx(0.7)


def test_a_long_kernel_is_replayed_only_once_unless_it_becomes_short(script, tmp_path):
    def replays(microseconds):
        body = f"Kernel('walk', {microseconds}, read=1e9)(), print(replays_so_far())"
        done = script(body, KERNROOF_CACHE_DIR=str(tmp_path / "cache"))
        assert done.kernels["walk"]["bytes"] == 1e9
        return int(done.stdout.split()[0])

    assert [replays(time) for time in (5e6, 5e6, 900, 900)] == [1, 0, 0, 1]


def test_short_loops_one_after_another_are_each_counted_and_none_is_the_step(script):
    done = script("for kernel in gemm, copy, axpy: [kernel() for _ in range(6)]", **FULL)
    assert done.whole["step"] is None
    assert work(done) == [
        ("gemm<float>", 6, 1e8, 1.4e12),
        ("copy", 6, 2e9, 0),
        ("axpy", 6, 8e7, 2e7),
    ]


@pytest.mark.parametrize("flags", [[], ["--no-counters"]])
def test_a_plain_run_reports_the_step_that_repeats(script, flags):
    body = """
        Kernel("initialise", 300, gap=5000)(), upload(1e8, 2000, True)
        for _ in range(10):
            step()
        Kernel("checksum", 40)()
        print(sessions_so_far())
        """
    done = script(MODEL + body, *flags, **FULL)
    step, launches = done.whole["step"], {name: count for name, count, *_ in work(done)}
    assert launches == {"gemm<float>": 1, "axpy": 1} | {f"k{at}": 3 for at in range(9)}
    assert (step["repeats"], step["startup"]["launches"], step["other"]["launches"]) == (10, 2, 1)
    assert done.whole["time_s"] == approx((3 * 126 + 2501) * 1e-6)
    assert (done.whole["idle_s"], step["period_s"]) == approx((54e-6, done.whole["time_s"] + 54e-6))
    assert len(done.kernels["k0"]["timeline"]) == 9
    if not flags:
        assert int(done.stdout.split()[0]) <= 8 and done.whole["flops"] == approx(1.4e12 + 2e7)
        adds_up(done)


def test_withheld_counters_are_a_refusal(script, call):
    withheld = {"KERNROOF_WITHHOLD_COUNTERS": "1"}
    for run, body in ((script, "copy(), copy()"), (call, "step = copy")):
        done = run(body, **withheld)
        assert done.whole["warnings"] == run(body, COUNTERS_ARE_FORBIDDEN="1").whole["warnings"]
        assert done.warnings == ["no_counters"]


def test_a_graph_has_the_origins_of_its_capture_and_the_counts_of_the_same_launch(script):
    done = script("""
        def step():
            library.launch(ctypes.byref(gemm), 1)
            library.launch(ctypes.byref(axpy), 0)
        step()
        replay = graph_of(step)
        for _ in range(9):
            replay()
        """)
    assert work(done) == [("gemm<float>", 1, 1e8, 1.4e12), ("axpy", 1, 8e7, 2e7)]
    assert [kernel["origins"][0]["line"] for kernel in done.kernels.values()] == [5, 6]


def test_a_graph_that_was_captured_earlier_is_sampled(call):
    done = call("step = graph_of(lambda: (copy(), Kernel('tiny', 0.5, read=9)(), gemm()))")
    gemm, copy, tiny = done.kernels.values()
    assert (copy["bytes"], copy["limiter"], copy["flops"]) == (approx(2e9, 0.01), "memory", None)
    assert (gemm["fraction_of_roof"], gemm["is_nominal"]) == (approx(0.7, 0.01), True)
    assert tiny["bytes"] is None and "only in CUDA graphs" in tiny["verdict"]


@pytest.mark.parametrize("tuner", ["_bench", "behind_gate"])
def test_an_autotuners_candidates_are_timed_undisturbed_and_the_winner_is_counted(
    script, tmp_path, tuner
):
    (tmp_path / "autotuner.py").write_text(TUNERS)
    body = f"""
        from autotuner import {tuner} as is_disturbed
        disturbed = []
        layers = [[Kernel(f"tuned{{layer}}", 90 + at, blocks=100 + at, read=1e8) for at in range(4)]
                  for layer in range(30)]
        for step in range(30):
            for number, candidates in enumerate(layers):
                if step == 0:
                    disturbed += map(is_disturbed, candidates)
                candidates[2](), Kernel(f"norm{{number}}", 50, read=1e7)()
        print(any(disturbed), sessions_so_far() < 10)
        """
    done = script(body, **FULL)
    assert done.stdout.startswith("False True\n")
    assert {kernel["bytes"] for kernel in done.kernels.values()} == {1e8, 1e7}


def test_an_autotuners_loop_is_no_step_and_hides_none(script, tmp_path):
    (tmp_path / "autotuner.py").write_text(TUNERS)
    tuning = "from autotuner import _bench\nfor _ in range(200): _bench(copy), _bench(gemm)\n"
    assert script(tuning + "axpy()", "--no-counters").whole["step"] is None
    done = script(tuning + "for _ in range(9): axpy(), Kernel('scale', 9)()", "--no-counters")
    assert (done.whole["step"]["repeats"], list(done.kernels)) == (9, ["axpy", "scale"])


def test_tracing_makes_no_program_bound_by_its_launches(script):
    def bound_by(gap):
        body = f"for _ in range(50): Kernel('a', 8, gap={gap})(), Kernel('b', 8, gap={gap})()"
        return script(body, "--no-counters").whole["bound_by"]

    assert (bound_by(6), bound_by(12)) == ("kernels", "launches")


def test_collectives_are_never_counted(script):
    done = script("for _ in range(9): copy(), Kernel('ncclDevKernel_AllReduce', 500)()", **FULL)
    assert [bytes_ for *_, bytes_, _ in work(done)] == [2e9, None]
    assert "wait for other GPUs" in done.stderr
    assert done.whole["processes"][0]["communication_s"] == approx(500e-6)


@pytest.mark.parametrize("memory", [{}, FULL])
def test_threads_keep_their_own_counts(script, memory):
    body = """
        def work(name):
            for step in range(3000):
                Kernel(f"{name}{step // 100}", 5, read=step // 100)(), upload(8, 1, False)
        threads = [threading.Thread(target=work, args=[name]) for name in "abc"]
        for thread in threads: thread.start()
        """
    done = script(body, "--launch-skip=0", **memory)
    assert len(done.kernels) == 90 and done.whole["transfers"][0]["launches"] == 9000
    assert all((count, read) == (100, int(name[1:])) for name, count, read, _ in work(done))


def test_ever_new_shapes_stay_within_bounds(script):
    body = """
        for step in range(30_000):
            Kernel("ragged", 5, blocks=1 + step, read=1e6)()
        """
    done = script(body, "--by=kernel", **FULL)
    results = done.document["results"]
    assert len(results) == 65 and sum(result["launches"] for result in results) == 30_000
    assert "ragged, further shapes" in done.stdout and "stops after 64 shapes" in done.stderr
