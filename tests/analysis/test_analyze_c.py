"""kernroof analyze on C files, run as a user runs it."""

import json
import os
import platform

import pytest

from commands import command
from paths import ROOT

JACOBI = ROOT / "examples" / "jacobi.c"
KEYS = {"name", "device", "time_s", "bytes", "flops", "roof_s", "fraction_of_roof", "limiter"}
SWAPPING = """
void heat(int n, float *u, float *v, float w) {
    for (int t = 0; t < 3; t++) {
        for (int i = n - 2; i > 0; i--)
            if (u[i] > 1.5f) v[i] = u[i] + w * (u[i-1] - 2 * u[i] + u[i+1]);
        float *old = u; u = v; v = old;
    }
}
"""
DOT = "double a[N], b[N], s; for (int i = 0; i < N; i++) s += a[i] * b[i];"
PARALLEL = """double a[N], b[N];
#pragma omp parallel for
for (int i = 0; i < N; i++) a[i] = 2 * b[i];"""


@pytest.fixture
def analyze(tmp_path):
    """Analyses C text, and gives the finished process with the JSON's results added."""

    def run(text, *arguments, **environment):
        (tmp_path / "loop.c").write_text(text, "utf-8")
        words = ["analyze", "loop.c", "--json", "out.json", *arguments]
        done = command(*words, folder=tmp_path, **environment)
        saved = tmp_path / "out.json"
        done.results = json.loads(saved.read_text("utf-8"))["results"] if saved.exists() else None
        return done

    return run


def kernel(version):
    """kernroof's kernel, whether or not it was the faster in this run."""
    assert version["speedup"] >= 1
    return version.get("slower_kernel", version)


def says_whose_code(done):
    """The C compiler's time is not shown again as kernroof's."""
    is_same = done.results[1].get("is_kept") and done.results[1]["speedup"] == 1
    return ("· no gain" if is_same else "· same result") in done.stdout


def test_a_prediction_for_another_machine_is_told_apart(analyze):
    machine = ROOT / "crates/model/tests/cpu/small.yml"
    done = analyze(DOT, "-DN=500", "-m", machine)
    assert done.returncode == 0, done.stderr
    assert "the prediction is for" in done.stderr


def test_the_example_is_timed_as_written_and_as_compiled(analyze):
    done = analyze(JACOBI.read_text("utf-8"), "-D", "n", "102", "-D", "steps", "3")
    assert done.returncode == 0, done.stderr
    written, compiled = done.results[0], kernel(done.results[1])
    assert (written["version"], compiled["version"]) == ("as_written", "kernroof")
    for result in written, compiled:
        assert result.keys() >= KEYS
        assert result["flops"] == 3 * 2 * 4 * 100 * 100
        depth = result["iterate"]["steps_per_pass"] if result is compiled else 1
        sweeps = 3 * 2 * 8 * (2 * 100 * 100 + 4 * 100)
        assert result["bytes"] == pytest.approx(sweeps / depth, rel=0.01)
        assert result["fraction_of_roof"] == pytest.approx(result["roof_s"] / result["time_s"])
    assert written["prediction"]["time_s"] > 0
    assert compiled["speedup"] == pytest.approx(written["time_s"] / compiled["time_s"])
    assert "jacobi as written" in done.stdout and says_whose_code(done)


def test_swapped_pointers_and_conditional_stores_give_the_same_result(analyze):
    done = analyze(SWAPPING, "-D", "n", "5000")
    assert done.returncode == 0, done.stderr
    assert done.results[1]["check"] in ("identical", "close") and done.results[1]["time_steps"] == 3


THREE_LEVELS = """
void wave(int n, double a[n][n], double b[n][n], double c[n][n]) {
    for (int t = 0; t < 7; t++) {
        SWEEP(c, b, a) SWEEP(a, c, b) SWEEP(b, a, c)
    }
}
"""
SWEEP = """#define SWEEP(next, u, old) \\
    for (int j = 1; j < n - 1; j++) for (int i = 1; i < n - 1; i++) \\
    next[j][i] = 0.5 * (u[j-1][i] + u[j+1][i] + u[j][i-1] + u[j][i+1]) - old[j][i];
"""


@pytest.mark.parametrize(
    ("text", "arguments", "time_steps", "sweeps"),
    [
        (JACOBI.read_text("utf-8"), ["-Dn=2000", "-Dsteps=10"], 10, 20),
        (SWEEP + THREE_LEVELS, ["-Dn=1500"], 7, 21),
        (SWAPPING.replace("if (u[i] > 1.5f)", "").replace("t < 3", "t < 15"), ["-Dn=9e6"], 15, 15),
    ],
    ids=["there and back", "three levels", "pointers"],
)
def test_a_time_loop_that_repeats_one_sweep_is_iterated(
    analyze, text, arguments, time_steps, sweeps
):
    done = analyze(text, *arguments)
    assert done.returncode == 0, done.stderr
    compiled = kernel(done.results[1])
    assert (compiled["time_steps"], compiled["iterate"]["steps"]) == (time_steps, sweeps)
    assert compiled["advice"] == []
    run = compiled["iterate"]
    assert 1 < run["steps_per_pass"] <= sweeps
    assert compiled["check"] in ("identical", "close")
    # Every time is that of the whole run.
    gain = run["sweep_roof_s"] / compiled["time_s"]
    assert run["speedup_over_sweep_roof"] == pytest.approx(gain)
    assert compiled["prediction"]["plain_step_s"] > compiled["prediction"]["time_s"] / 2


def test_both_versions_of_a_time_loop_start_cold_if_that_is_asked_for(analyze):
    done = analyze(JACOBI.read_text("utf-8"), "-Dn=50", "-Dsteps=2", "--cache", "cold")
    assert [result["cache"] for result in done.results[:2]] == ["cold", "cold"]


def test_sweeps_that_differ_are_not_taken_for_one(analyze):
    text = JACOBI.read_text("utf-8").replace("a[j][i] = 0.25", "a[j][i] = 0.24")
    compiled = kernel(analyze(text, "-Dn=50", "-Dsteps=4").results[1])
    assert not compiled.get("iterate") and compiled["check"] in ("identical", "close")


def test_a_sum_that_the_compiler_reorders_still_counts_as_the_same(analyze):
    text = DOT.replace("double", "float")
    done = analyze(text, "-D", "N", "4000000", "--compiler-flags", "-O3 -ffast-math")
    assert done.returncode == 0, done.stderr
    assert "-ffast-math" in done.results[0]["method"] and says_whose_code(done)


@pytest.mark.parametrize(
    ("pragma", "statement", "flags"),
    [
        ("omp parallel for reduction(+:s)", "s += a[i] * b[i];", "-O2"),
        ("omp simd reduction(max:s)", "if (a[i] > s) s = a[i];", "-O2"),
        ("omp simd reduction(min:s)", "s = fmin(s, -a[i]);", "-O2"),
        ("", "if (a[i] > b[i]) s = s + a[i] - 1;", "-O2 -ffast-math"),
        ("", "count += a[i] > b[i];", "-O2"),
    ],
)
def test_a_reduction_that_may_be_reordered_runs_in_vectors(analyze, pragma, statement, flags):
    text = f"""double a[N], b[N], s; int count;
        #pragma {pragma}
        for (int i = 0; i < N; i++) {{ {statement} }}"""
    done = analyze(text, "-DN=100000", "--compiler-flags", flags)
    assert done.returncode == 0, done.stderr
    own = kernel(done.results[1])
    assert "vectors" in own["schedule"] and own["check"] in ("identical", "close")


@pytest.mark.parametrize(
    ("text", "flags"), [(DOT, "-O3"), (DOT.replace("s += a[i]", "a[i] = s += a[i]"), "-Ofast")]
)
def test_iterations_that_keep_their_order_are_left_to_the_c_compiler(analyze, text, flags):
    done = analyze(text, "-DN=1000", "--compiler-flags", flags)
    own = done.results[1]
    assert own["is_kept"] and says_whose_code(done) and "1.00× as fast" not in done.stdout
    assert "depend on each other through s" in own["schedule"] and own["speedup"] >= 1


STREAM = """double a[N], b[N], c[N], s;
for (int k = 0; k < 5; k++) {
    for (int j = 0; j < N; j++) c[j] = a[j];
    for (int j = 0; j < N; j++) b[j] = s * c[j];
    for (int j = 0; j < N; j++) c[j] = a[j] + b[j];
    for (int j = 0; j < N; j++) a[j] = b[j] + s * c[j];
}"""


def test_each_nest_has_its_own_row(analyze, tmp_path):
    done = analyze(STREAM, "-DN=100000", "--html", "out.html")
    written = done.results[0]
    rows = [(nest["line"], nest["writes"], nest["runs"]) for nest in written["nests"]]
    assert rows == [(3, ["c"], 5), (4, ["b"], 5), (5, ["c"], 5), (6, ["a"], 5)]
    assert [nest["flops"] / 5e5 for nest in written["nests"]] == [0, 1, 1, 2]
    assert [nest["bytes"] / 5e5 for nest in written["nests"]] == [16, 16, 24, 24]
    assert sum(nest["time_s"] for nest in written["nests"]) == pytest.approx(written["time_s"])
    assert "of roof" in done.stdout and "of roof" in (tmp_path / "out.html").read_text("utf-8")


PRODUCT = """void product(double a[N][N], double b[N][N], double c[N][N]) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            double sum = 0;
            for (int k = 0; k < N; k++) sum += a[i][k] * b[k][j];
            c[i][j] = sum;
        }
}"""


def test_advice_is_measured_and_does_not_come_again_once_it_is_followed(analyze):
    done = analyze(PRODUCT, "-DN=128")
    advice = done.results[0]["changes"][0]
    assert advice["kind"] == "interchange" and advice["measured_gain"] > 1
    [edit], lines = advice["edits"], PRODUCT.splitlines()
    assert "c[i][j] += a[i][k] * b[k][j];" in done.stdout
    lines[edit["first_line"] - 1 : edit["last_line"]] = ["{", edit["code"], "}"]
    again = analyze("\n".join(lines), "-DN=128").results[0].get("changes", [])
    assert "interchange" not in [piece["kind"] for piece in again]


def test_loops_that_kernroof_cannot_compile_are_still_timed(analyze):
    text = "double a[N][N];\nfor (int j = 0; j < N; j++) for (int i = 0; i < j; i++) a[j][i] += 1;"
    done = analyze(text, "-D", "N", "200")
    assert done.returncode == 0, done.stderr
    [written] = done.results
    assert written.keys() >= KEYS and written["flops"] == pytest.approx(199 * 200 / 2)
    assert "no version of its own: loop.c:2:" in done.stdout


def test_notes_reach_the_json_and_the_page(analyze, tmp_path):
    text = """void f(int n, double *a) {
        for (int j = 0; j < n; j++) { for (int i = 0; i < j; i++) a[i] += 1; show(a); } }"""
    done = analyze(text, "-D", "n", "50", "--html", "out.html")
    notes = [
        warning["message"] for warning in done.results[0]["warnings"] if warning["kind"] == "note"
    ]
    assert notes[0].startswith("Left out") and "no version of its own" in notes[-1]
    assert notes[0] in done.stderr and notes[0] in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (DOT, [], "add -D N VALUE"),
        (DOT.replace("b[i]", "b[i+1]"), ["-D", "N", "9"], "b[i+1] can reach index 9"),
        (DOT, ["-D", "N", "10-20"], "one value for each -D"),
        (DOT, ["-D", "N", "ten"], "is no size"),
        (DOT, ["-D", "N", "9", "--function", "f"], "no function 'f'"),
        (DOT, ["-D", "N", "9", "--", "x"], "no arguments"),
        (DOT, ["-D", "N", "9", "--compiler-flags", "-O2 -Ds=2"], "give -D s VALUE"),
        (DOT, ["-D", "N", "9", "-C", "no-such-cc"], "no-such-cc"),
        ("for (long t = 0; t < 1000000; t++) " + DOT[21:], ["-D", "N", "9"], "not declared"),
        (DOT.replace("for", "for (int t = 0; t < N; t++) for"), ["-D", "N", "2e6"], "would take"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(analyze, text, arguments, message):
    done = analyze(text, *arguments)
    assert (done.returncode, done.results) == (2, None)
    assert message in done.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on a division by zero")
def test_a_crash_is_an_error_and_leaves_earlier_results(analyze):
    earlier = analyze(DOT, "-DN=500").results
    done = analyze(DOT.replace("* b[i]", "* (7 / (int)(b[i] / 2))"), "-DN=500")
    assert (done.returncode, done.results) == (2, earlier)
    assert "the loops crashed" in done.stderr and "division by zero" in done.stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_openmp_binds_only_the_threads_of_the_loops_as_written(analyze):
    done = analyze(PARALLEL, "-DN=1000000", OMP_NUM_THREADS="2", OMP_PROC_BIND="true")
    assert done.returncode == 0, done.stderr
    assert [result["threads"] for result in done.results[:2]] == [2, 2]
    assert done.results[1]["check"] == "identical"
    done = analyze(PARALLEL, "-DN=1000", OMP_NUM_THREADS="2", OMP_THREAD_LIMIT="1")
    assert done.returncode == 2 and "only 1 of 2 threads" in done.stderr


@pytest.mark.gpu
def test_the_loops_run_again_once_the_gpu_is_in_use(analyze):
    # The fast build rounds otherwise, so each version is compared with a second, strict one.
    text = PARALLEL.replace("2 * b[i]", "(b[i] + 1e9) - 1e9")
    done = analyze(text, "-DN=1000000", "--compiler-flags", "-O3 -ffast-math -fopenmp")
    assert done.returncode == 0, done.stderr
    assert [result["check"] for result in done.results[1:]] == ["identical", "identical"]


@pytest.mark.gpu
def test_independent_iterations_also_run_on_the_gpu(analyze):
    for text, arguments in [
        (JACOBI.read_text("utf-8"), ["-D", "n", "1026", "-D", "steps", "3"]),
        (SWAPPING, ["-D", "n", "1000000"]),
    ]:
        done = analyze(text, *arguments)
        assert done.returncode == 0, done.stderr
        written, _, gpu = done.results
        assert gpu["device"] != written["device"] and gpu["threads"] is None
        assert gpu["check"] in ("identical", "close")


@pytest.mark.gpu
def test_a_sum_stays_on_the_cpu(analyze):
    done = analyze(DOT, "-D", "N", "1000")
    assert len(done.results) == 2
    assert "no version for the GPU: the iterations depend on each other through s" in done.stdout
