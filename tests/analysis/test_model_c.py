"""The model of C loops follows what counters decide and what the compiler makes of the loops."""

import json
import platform
import shutil
import subprocess

import pytest

import kernroof
from commands import command
from paths import ROOT

MACHINE = ROOT / "crates/model/tests/cpu/small.yml"
GRID = "double a[N][N], b[N][N], c[N][N];\nfor (int j = 0; j < N; j++)\n"
ROW = "for (int i = 0; i < N; i++)"
needs_gcc = pytest.mark.skipif(
    not shutil.which("gcc") or platform.machine() != "x86_64", reason="needs gcc for x86-64"
)


def compiled(text, flags, compiler="gcc", **sizes):
    options = {"machine": MACHINE, "predictor": "LC", "incore_model": "analytic"}
    flags += " -march=haswell"
    return kernroof.model(text, sizes, compiler=compiler, compiler_flags=flags, **options)


@pytest.mark.parametrize("predictor", ["LC", "SIM"])
@pytest.mark.parametrize(
    ("body", "flops", "loaded"),
    [
        (f"{ROW} if (j == 0 || i == 0) a[j][i] = c[j][i]; else a[j][i] = 2 * b[j][i];", 1, 2),
        (f"{ROW} if (j < N / 2) a[j][i] = 2 * b[j][i]; else a[j][i] = c[j][i];", 0.5, 2),
        (f"{ROW} if (i < N / 4) a[j][i] += b[j][i]; else a[j][i] = 0;", 0.25, 1.25),
        (f"{ROW} if ((i + j) % 2) a[j][i] += b[j][i];", 0.5, 2),
        (f"if (j % 4) {ROW} a[j][i] *= 2; else {ROW} a[j][i] = b[j][i];", 0.75, 1.25),
        (f"if (j == 7) {ROW} a[j][i] += b[j][i];", 1, 2),
    ],
)
def test_work_and_traffic_count_as_often_as_their_branch_is_taken(body, flops, loaded, predictor):
    options = {"machine": MACHINE, "models": "ECMData", "predictor": predictor, "cold": True}
    found = kernroof.model(GRID + body, N=4000, **options)
    assert found.flops_per_iteration == pytest.approx(flops, rel=1e-3)
    assert found.links[-1]["loaded_lines"] == pytest.approx(loaded, rel=0.07)


@needs_gcc
def test_the_core_is_charged_for_a_rare_branch_only_when_it_is_taken():
    rim = "if (i % 1000 == 0) a[j][i] = exp(b[j][i]) / c[j][i]; else "
    plain, rare = (
        compiled(f"{GRID}{ROW} {branch} a[j][i] = b[j][i] / 3;", "-O1", N=4000).in_core[0]
        for branch in ("", rim)
    )
    assert rare["overlapping_cycles"] == pytest.approx(plain["overlapping_cycles"], rel=0.2)


@needs_gcc
@pytest.mark.parametrize(
    "nest",
    [
        "for (int i = 0; i < 2000; i++)\nfor (int j = 1; j < 2000; j++)"
        " p[j][i] = p[j-1][i] + q[j][i];",
        "for (int i = 0; i < 2000; i++) {\nfloat s = 0;\nfor (int j = 0; j < 2000; j++)"
        " s += p[j][i] * q[j][i];\nq0[i] = s; }",
    ],
)
@pytest.mark.parametrize("flags", ["-O3 -ffast-math", "-O3 -fno-loop-interchange", "-O1"])
def test_an_interchange_is_followed_where_the_compiler_reports_one(nest, flags, tmp_path):
    text = f"float p[2000][2000], q[2000][2000], q0[2000];\nvoid f(void) {{\n{nest} }}"
    (tmp_path / "f.c").write_text(text, "utf-8")
    gcc = ["gcc", *flags.split(), "-march=haswell", "-fopt-info-loop-optimized", "-S", "f.c"]
    report = subprocess.run(gcc, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    found = compiled(text, flags)
    is_interchanged = "loops interchanged" in report
    assert [loop["counter"] for loop in found.loops] == (
        ["j", "i"] if is_interchanged else ["i", "j"]
    )
    # By rows a line is loaded once for 16 iterations, and by columns once for each vector.
    lanes = 16 if is_interchanged else 8 if "vectorized using 32" in report else 1
    assert found.links[0]["loaded_lines"] == pytest.approx(2 * 16 / lanes, rel=0.1)


@needs_gcc
@pytest.mark.parametrize(
    ("between", "sweeps"), [("", 0.5), ("keep(x, y);", 1), ("if (y[9] < 0) abort();", 1)]
)
def test_steps_share_a_sweep_unless_a_call_keeps_them_apart(between, sweeps):
    text = f"""double x[1000000], y[1000000];
        for (int t = 0; t < 100; t++) {{
            for (int i = 0; i < 1000000; i++) y[i] += 3 * x[i];
            {between} }}"""
    assert compiled(text, "-O3").links[-1]["loaded_lines"] == pytest.approx(2 * sweeps, rel=0.01)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "between", ["", "keep(x, y);", "if (y[n - 1] < 0) return;", "assert(y[0]);"]
)
def test_no_repeat_is_left_out_of_the_loops_as_written(between, compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    (tmp_path / "f.c").write_text(
        f"""void f(int n, float *restrict x, float *restrict y) {{
            for (int r = 0; r < 100; r++) {{
                for (int i = 0; i < 64; i++) y[i] = x[i] + 1; {between} }} }}""",
        "utf-8",
    )
    done = command("analyze", "f.c", "-Dn=64", "-C", compiler, "--json", "f.json", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    # Make each addition a call that counts, which the compiler is told that it may leave out.
    source = json.loads((tmp_path / "f.json").read_text("utf-8"))["results"][0]["source"]
    assert "x[i] + 1" in source
    counting = "__attribute__((const)) float add(float);\n" + source.replace(
        "x[i] + 1", "add(x[i])"
    )
    (tmp_path / "loops.c").write_text(counting, "utf-8")
    (tmp_path / "main.c").write_text(
        """int calls, n = 64; float x[64], y[64]; void kernroof_loops(void **, void **);
        float add(float value) { calls++; return value + 1; }
        int main(void) { kernroof_loops((void *[]){x, y}, (void *[]){&n}); return calls / 64; }""",
        "utf-8",
    )
    subprocess.run([compiler, "-O3", "loops.c", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], check=False).returncode == 100


@needs_gcc
@pytest.mark.parametrize(
    ("statement", "shift", "is_scalar"),
    [
        ("a[i + k] = a[i] * 2", 1, True),
        ("a[i + k] = a[i] * 2", 100, False),
        ("a[i] = a[i] * a[k]", 500, True),
        ("a[i] = a[i] * a[k]", 1500, False),
    ],
)
def test_a_vector_loop_counts_only_if_its_test_for_overlap_passes(statement, shift, is_scalar):
    text = f"void f(int n, int k, float *a) {{\nfor (int i = 0; i < n; i++) {statement}; }}"
    assembly = compiled(text, "-O3", n=1000, k=shift).in_core[0]["assembly"]
    assert ("vmovss" in assembly) == is_scalar


@needs_gcc
def test_the_roof_of_steps_that_share_a_sweep_counts_their_bytes_once(tmp_path):
    text = """double x[N], y[N];
        for (int t = 0; t < 10; t++)
            for (int i = 0; i < N; i++) y[i] += 3 * x[i];"""
    (tmp_path / "f.c").write_text(text, "utf-8")
    done = command("analyze", "f.c", "-DN=1e6", "-C", "gcc", "--json", "f.json", folder=tmp_path)
    assert "2 passes of loop t" in done.stderr
    written = json.loads((tmp_path / "f.json").read_text("utf-8"))["results"][0]
    assert written["flops"] == 2e7 and written["bytes"] <= 1.01 * 5 * 3 * 8e6


@needs_gcc
def test_a_case_that_crashes_fails_alone(tmp_path):
    text = "double a[9], b[9]; for (int i = 0; i < 9; i++) a[i] = 7 / (int)(b[i] / N);"
    (tmp_path / "loop.c").write_text(text)
    flags = ["-m", MACHINE, "-p", "Benchmark", "-P", "LC", "-DN=1-2", "--json", "out.json"]
    done = command("model", "loop.c", *flags, folder=tmp_path)
    assert done.returncode == 1 and "the loops crashed" in done.stderr, done.stderr
    [result] = json.loads((tmp_path / "out.json").read_text())["results"]
    assert result["constants"] == {"N": 1}


MATRIX_VECTOR = """void mv(int n, double *m, double *x, double *y) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++) y[j] += m[j * n + i] * x[i];
}"""


@needs_gcc
def test_aliasing_is_named_beside_the_flag_and_neither_comes_again():
    def changes(text, flags):
        advice = compiled(text, flags, n=40).advice
        return [own["flags"] for own in advice if "flags" in own]

    restricted = MATRIX_VECTOR.replace("double *", "double *restrict ")
    advice = compiled(MATRIX_VECTOR, "-O3", n=40).advice
    assert [name for own in advice for name in own.get("restrict", [])] == ["m", "x", "y"]
    assert changes(restricted, "-O3") == [["-ffast-math"]]
    assert changes(restricted, "-O3 -ffast-math") == []
    for other in "x != x", "(x + 1e9) - 1e9":
        assert changes(f"{restricted} double g(double x) {{ return {other}; }}", "-O3") == []


@needs_gcc
def test_a_nest_with_a_directive_is_advised_without_a_text_to_paste():
    text = """void f(int n, double a[n][n]) {
        for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) {
    #ifdef CHECK
            if (a[i][j] < 0) abort();
    #endif
            a[i][j] *= 2;
        } }"""
    first = compiled(text, "-O3 -fno-loop-interchange", n=2000).advice[0]
    assert first["kind"] == "interchange" and not first.get("edits")
    assert "No new text is shown for lines 2 to 7" in first["text"]


@needs_gcc
@pytest.mark.parametrize(
    ("source", "is_legal"), [("b[i][j] + a[i-1][j]", True), ("b[i][j] + a[i+1][j-1]", False)]
)
def test_an_interchange_is_advised_only_if_the_dependences_allow_it(source, is_legal):
    text = f"""double a[N][N], b[N][N];
        for (int j = 1; j < N; j++) for (int i = 1; i < N - 1; i++) a[i][j] = {source};"""
    advice = compiled(text, "-O3 -fno-loop-interchange", N=3001).advice
    assert ("interchange" in [own["kind"] for own in advice]) == is_legal
