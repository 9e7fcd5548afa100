"""`analyze` of any code: on the CPU, and on a simulated GPU with the ceilings of an H100."""

import json
import signal

import numpy as np
import pytest
from pytest import approx

import kernroof
from paths import ROOT

# Of the shipped machine file.
COPY_RATE, BF16_RATE, LINK_RATE = 3.0592e12, 7.196e14, 5.5426e10
SHIPPED_H100 = ROOT / "crates/machine/shipped/h100.json"


def launches(done):
    return {name: kernel["launches"] for name, kernel in done.kernels.items()}


def test_a_script_gets_each_kernels_time_counts_and_roof(script, tmp_path):
    done = script(
        """
        assert not was_started, "the script could no longer choose its GPU"
        for _ in range(10):
            axpy(), copy(), gemm()
        print("counted", replays_so_far())
        """,
        "--html=page.html",
        "--launch-skip=0",
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("counted 3\n\nscript.py · NVIDIA H100 80GB HBM3 · 3 kernels, 30")
    assert list(launches(done).items()) == [("gemm<float>", 10), ("copy", 10), ("axpy", 10)]
    gemm, copy, axpy = done.kernels.values()
    assert (copy["time_s"], copy["bytes"], copy["l2_bytes"]) == approx((1e-3, 2e9, 2e9))
    assert (copy["limiter"], copy["roof_s"]) == ("memory", approx(2e9 / COPY_RATE, 1e-4))
    assert (gemm["limiter"], gemm["roof_s"]) == ("tensor", approx(1.4e12 / BF16_RATE, 1e-4))
    assert (gemm["symbol"], gemm["tensor_flops"]) == ("blas::gemm<float>", 1.4e12)
    assert (axpy["flops"], axpy["occupancy"], axpy["registers"]) == (2e7, 0.75, 32)
    assert (done.whole["time_s"], done.whole["bytes"]) == approx((35e-3, 21.8e9))
    assert done.whole["roof_s"] == approx(
        10 * sum(kernel["roof_s"] for kernel in (gemm, copy, axpy))
    )
    # The shortest kernel wastes most, and the longest nothing worth a word.
    assert [advice.split(" in ")[1][:4] for advice in done.whole["advice"]] == ["axpy", "copy"]
    assert "Where the time goes" in (tmp_path / "page.html").read_text("utf-8")


def test_constants_that_are_loaded_by_16_bit_arithmetic_are_no_operations(script):
    done = script("""
        threads = 256_000
        Kernel("floats", 50, multiply_adds=threads, half_multiply_adds=2 * threads)()
        Kernel("integers", 40, half_multiply_adds=threads)()
        Kernel("halves", 30, multiply_adds=threads, half_multiply_adds=9 * threads)()
        """)
    assert [kernel["flops"] / 256_000 for kernel in done.kernels.values()] == [2, 0, 38]


def test_the_roof_of_the_tensor_cores_is_their_burst(script, tmp_path):
    machine = json.loads(SHIPPED_H100.read_text("utf-8"))
    for peak in machine["results"][0]["details"]["gpu"]["tensor_cores"]:
        peak["burst_flops_per_s"] = 1e15
    (tmp_path / "burst.json").write_text(json.dumps(machine), "utf-8")
    done = script("gemm()", machine="burst.json")
    assert done.kernels["gemm<float>"]["roof_s"] == approx(1.4e-3)


def test_one_launch_is_timed_by_the_profiler_and_says_so(script):
    done = script("copy()")
    assert (done.kernels["copy"]["timer"], done.whole["time_s"]) == ("counters", approx(1002e-6))
    assert "*1.00 ms" in done.stdout and "* timed by the profiler" in done.stdout


@pytest.mark.parametrize(
    ("body", "bound_by", "advice"),
    [
        ("Kernel('tiny', 2, gap=8, read=1)()", "launches", "CUDA graph"),
        ("Kernel('late', 100, gap=900, read=3e8)()", "host", "--nvtx"),
        ("upload(1e8, 12_000, True), copy()", "transfers", "pinning it gains up to 6.7×"),
        (
            "Kernel('thin', 1000, blocks=10**6, read=2048e6, waiting_share=0.9)()",
            "kernels",
            "moves 8 bytes",
        ),
        ("upload(1e6, 20, False), copy()", "kernels", "65% of memory bandwidth"),
    ],
)
def test_it_says_what_a_program_is_bound_by(script, body, bound_by, advice):
    done = script(f"for _ in range(100): {body}")
    assert done.whole["bound_by"] == bound_by and advice in done.whole["advice"][0]
    for transfer in done.whole["transfers"]:
        assert (transfer["limiter"], transfer["roof_s"]) == (
            "link",
            approx(transfer["bytes"] / LINK_RATE, 1e-4),
        )


def test_a_chain_on_its_roofs_is_held_against_the_declared_work(call):
    body = """
        chain = [Kernel(name, 660, read=1e9, written=1e9) for name in "abc"]
        def step():
            for it in chain: it()
        """
    assert call(body).whole["fraction_of_roof"] == approx(0.99, abs=0.005)
    done = call(body, "bytes=2e9")
    assert (done.whole["bytes"], done.whole["declared_bytes"]) == (6e9, 2e9)
    assert done.whole["fraction_of_roof"] == approx(0.33, abs=0.002)
    assert "fusing. It moves 3.0× the bytes" in done.whole["advice"][0]
    assert launches(done) == {"a": 1, "b": 1, "c": 1} and done.stdout.endswith(" 2\n")


def test_a_call_leaves_out_its_setup_and_takes_the_type_of_its_flops_from_the_counters(call):
    done = call("def step(): gemm(), axpy(), axpy()", "setup=copy, flops=1.4e12")
    assert launches(done) == {"gemm<float>": 1, "axpy": 2} and done.stdout.endswith(" 3\n")
    assert (done.whole["limiter"], done.whole["time_s"]) == ("tensor", approx(3e-3, 0.03))
    assert done.whole["roof_s"] == approx(1.4e12 / BF16_RATE, 1e-4)


def test_without_permission_it_says_how_to_get_it_and_goes_on(script, call):
    forbidden = {"COUNTERS_ARE_FORBIDDEN": "1"}
    for done in (
        script("copy(), gemm()", "--bytes=2e9", **forbidden),
        call("def step(): copy(), gemm()", "bytes=2e9", **forbidden),
    ):
        assert "NVreg_RestrictProfilingToAdminUsers=0" in done.whole["warnings"][0]["message"]
        assert launches(done) == {"gemm<float>": 1, "copy": 1}
        assert done.kernels["copy"]["bytes"] is done.kernels["copy"]["roof_s"] is None
        assert done.whole["roof_s"] == approx(2e9 / COPY_RATE, 1e-4)
    done = script("copy(), print(sessions_so_far())", "--no-counters")
    assert done.stdout.startswith("0\n") and done.whole["roof_s"] is None and not done.warnings


def test_memory_is_no_roof_for_launches_that_found_their_data_in_l2(script):
    done = script("for _ in range(9): Kernel('update', 3.4, read=8e6, written=8e6)()")
    update = done.kernels["update"]
    assert update["limiter"] == "L2" and update["fraction_of_roof"] < 1


RANGES = """
    import nvtx
    for step in range(5):
        axpy()
        with nvtx.annotate("step", domain="mine" if step % 2 else None):
            copy(), upload(8, 1, False)
            with nvtx.annotate("inner"):
                gemm()
            copy()
    span = nvtx.start_range("step")
    worker = threading.Thread(target=Kernel("backward", 5))
    worker.start(), worker.join()
    nvtx.end_range(span)
    axpy()
    """


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--nvtx step", {"gemm<float>": 5, "copy": 10, "backward": 1}),
        ("--nvtx inner", {"gemm<float>": 5}),
        ("-k blas::|^ax", {"gemm<float>": 5, "axpy": 6}),
        ("--launch-skip 3 --launch-count 2", {"copy": 1, "axpy": 1}),
        ("--nvtx step -k copy --launch-skip 7", {"copy": 3}),
    ],
)
def test_a_name_a_range_and_a_window_choose_what_is_looked_at(script, flags, expected):
    pytest.importorskip("nvtx")
    done = script(RANGES + "print(replays_so_far())", *flags.split())
    assert launches(done) == expected and done.stdout.startswith(f"{len(expected)}\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nvtx absent", "opened no NVTX range of that name"),
        ("--launch-skip 9", "allow 1 of the program"),
        ("-k (", "no regular expression"),
        ("--bytes -1", "bytes must be a finite number"),
        ("--flops 1 --dtype int4", "has no known rate"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(script, flags, message):
    done = script("copy()", *flags.split())
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("1 / 0", 1),
        ("signal.raise_signal(signal.SIGINT)", 130),
        ("threading.Timer(200, int).start(), signal.raise_signal(signal.SIGTERM)", 143),
    ],
)
def test_the_report_comes_however_the_script_ends(script, ending, status):
    done = script(f"copy(), copy()\n{ending}\ngemm()")
    assert (done.returncode, launches(done)) == (status, {"copy": 2})
    assert "1 kernel, 2 launches" in done.stdout and "did not finish" in done.stderr


def test_a_forked_worker_still_dies_of_sigterm(script):
    done = script("""
        import multiprocessing
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
        worker.start(), time.sleep(0.1), worker.terminate(), worker.join()
        print(worker.exitcode), copy()
        """)
    assert done.stdout.startswith(f"{-signal.SIGTERM}\n") and "Traceback" not in done.stderr


def test_a_module_runs_as_under_python_m(python):
    command = ["-m", "kernroof", "analyze", "--machine=h100", "--json=out.json", "-m"]
    body = "import sys; print(__name__, __spec__.name, sys.argv[1:]), copy()"
    done = python(body, *command, "script", "--", "-x")
    assert done.stdout.startswith("__main__ script ['-x']\n") and done.whole["name"] == "script"
    done = python(body, *command, "absent.module")
    assert done.returncode == 2 and "there is no module 'absent.module'" in done.stderr


def test_a_stencil_that_cannot_be_analysed_leaves_the_other_gpu_work_reported(script):
    done = script("""
        import numpy as np, kernroof.stencils as ps
        a, b = ps.fields("a, b: [1D]")
        own = ps.create_kernel(ps.Assignment(b[0], a[0]), function_name="own").compile()
        own(a=np.ones(9), b=np.ones(9))
        copy()
        """)
    assert "the machine file describes no CPU" in done.stderr
    assert list(done.kernels) == ["copy"] and done.returncode == 1


def test_a_suite_says_why_it_has_no_share_of_the_roof(python):
    body = """
        import kernroof.bench
        kernroof.bench.register(lambda state: state.exec(lambda launch: copy()))
        """
    done = python(body, "-m", "kernroof", "bench", "script.py")
    assert "no share of the roof" in done.stdout + done.stderr and done.returncode == 0
    done = python(body, "-m", "kernroof", "bench", "script.py", "--no-roof")
    assert "roof" not in done.stdout + done.stderr and "1.000 ms" in done.stdout


def test_a_call_on_the_cpu_is_held_against_its_declared_work():
    a = np.ones(1000)
    bare = kernroof.analyze(a.sum)
    assert (bare.name, bare.roof_s, bare.kernels, bare.cache) == ("sum", None, [], "warm")
    assert "Declare the bytes and flops" in repr(bare) and "sum" in bare.to_html()

    options = {"flops": 1e15, "dtype": np.float64, "machine": "xeon-sapphire-rapids"}
    result = kernroof.analyze(lambda: a.sum(), **options)
    peak = result.machine["flops_per_s"]["float64"]
    assert (result.limiter, result.roof_s) == ("compute", approx(1e15 / peak))
    assert "above_roof" in [warning["kind"] for warning in result.warnings]
    assert json.loads(result.to_json())["results"][0]["roof_s"] == result.roof_s


@pytest.mark.parametrize(
    ("argument", "options", "error", "message"),
    [
        (3, {}, TypeError, "pass `lambda: f"),
        (int, {"x": 1}, TypeError, "no option 'x'"),
        (int, {"bytes": float("nan")}, ValueError, "finite"),
        (int, {"dtype": "float32"}, ValueError, "declare those too"),
        (int, {"kernel": "["}, ValueError, "no regular expression"),
        (lambda: 1 / 0, {}, ZeroDivisionError, "division"),
    ],
)
def test_bad_arguments_are_refused(argument, options, error, message):
    with pytest.raises(error, match=message):
        kernroof.analyze(argument, **options)


class TestTimer:
    """`measure`, under each fault that CUPTI has on some machines."""

    @pytest.fixture
    def measured(self, python):
        def run(function, **environment):
            body = f"""
                import json, kernroof
                result = kernroof.measure({function}, samples=20)
                counts = [library.finalizations_so_far(), library.dirtyings_so_far()]
                kinds = [warning.kind for warning in result.warnings]
                texts = " ".join(map(str, result.warnings))
                print(json.dumps([result.median, result.timer, kinds, texts, *counts]))
                assert library.cache_resets_so_far() >= 20
            """
            done = python(body, "script.py", **environment)
            assert done.returncode == 0, done.stderr
            names = ("time", "timer", "kinds", "texts", "finalizations", "dirtyings")
            return dict(zip(names, json.loads(done.stdout), strict=True))

        return run

    def test_the_cache_is_emptied_without_writing_and_cupti_is_let_go(self, measured):
        result = measured("copy")
        assert (result["time"], result["timer"]) == (approx(1e-3), "cupti")
        assert (result["finalizations"], result["dirtyings"]) == (1, 1)

    def test_without_records_of_the_gpu_events_give_the_time(self, measured):
        result = measured("copy", NO_GPU_RECORDS="1")
        assert (result["time"], result["timer"]) == (approx(1e-3), "events")
        assert result["kinds"] == ["no_cupti"]

    def test_a_graph_with_stale_ids_counts(self, measured):
        result = measured("copy.in_graph", STALE_GRAPH_IDS="1")
        assert (result["time"], result["timer"]) == (approx(1e-3), "cupti")

    def test_a_v100_is_not_given_cupti_13(self, measured):
        result = measured("copy", CAPABILITY="70")
        assert (result["time"], result["timer"]) == (approx(1e-3), "events")
        assert "kernroof[cu12]" in result["texts"]


def test_lines_that_earlier_work_left_dirty_are_not_the_kernels(call):
    done = call("step = Kernel('gemv', 37, read=1e8, dirty=2e7)")
    assert done.kernels["gemv"]["bytes"] == approx(1e8)


@pytest.mark.parametrize("body", ["copy(), copy()", "copy.in_graph()"])
def test_a_script_whose_work_cupti_does_not_record_has_no_profile(script, body):
    done = script(body, NO_GPU_RECORDS="1")
    assert (done.returncode, done.kernels) == (2, {})
    assert "CUPTI records nothing" in done.stderr


def test_the_first_kernel_from_a_cold_cache_leaves_its_results_there_and_the_others_wait(call):
    done = call(
        """
        first, second = (Kernel(name, 40, read=8e7, written=4e7) for name in ("first", "second"))
        def step():
            first(), second(), copy()
        """
    )
    capacity = done.whole["machine"]["caches"][-1]["capacity_bytes"]
    waited_for = [done.kernels[name]["bounds"][0]["bytes"] for name in ("first", "second")]
    assert waited_for == approx([1.2e8 - capacity / 3, 1.2e8])
