"""C with its headers and its build, through the command and through Python."""

import json

import pytest

import kernroof
from commands import command
from paths import ROOT

MACHINE = ROOT / "crates/model/tests/cpu/small.yml"
SOLVER = """#include <stdio.h>
#include <grid.h>
real a[N], b[N];
void solve(void) {
    for (int t = 0; t < 10; t++) {
        for (int i = 0; i < N; i++) a[i] = 2 * b[i];
        for (int i = 0; i < N; i++) b[i] = a[i] * a[i] + 1;
    }
}
"""
GRID = """#define N 1000
#define REAL double
#ifdef SMALL
#undef N
#define N 100
#endif
typedef REAL real;
"""


@pytest.fixture
def project(tmp_path):
    for name, text in {"src/solver.c": SOLVER, "include/grid.h": GRID}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text, "utf-8")
    return tmp_path


def result_of(project, job, *flags):
    done = command(job, "src/solver.c", *flags, "--json", "out.json", folder=project)
    assert done.returncode == 0, done.stderr
    return json.loads((project / "out.json").read_text("utf-8"))["results"][0]


@pytest.mark.parametrize(
    ("flags", "options", "dtype", "flops"),
    [
        ([], {}, "float64", 30_000),
        (["-DSMALL", "--line", "7"], {"macros": {"SMALL": 1}, "line": 7}, "float64", 200),
        (["-DREAL=float", "-DN=50"], {"macros": {"REAL": "float"}, "N": 50}, "float32", 1500),
        (["--compiler-flags", "-DSMALL"], {"compiler_flags": "-DSMALL"}, "float64", 3000),
    ],
)
def test_the_command_and_python_read_a_project_alike(project, flags, options, dtype, flops):
    given = result_of(project, "model", "-Iinclude", "-m", MACHINE, "-p", "ECMData", *flags)
    path, folder = project / "src/solver.c", project / "include"
    found = kernroof.model(path, include=folder, machine=MACHINE, models="ECMData", **options)
    for result in given, vars(found):
        assert result["arrays"][0]["dtype"] == dtype
        assert result["iterations"] * result["flops_per_iteration"] == pytest.approx(flops)


def test_a_missing_header_is_named_with_the_flag_that_finds_it(project):
    done = command("analyze", "src/solver.c", folder=project)
    assert done.returncode == 2 and "grid.h; -I" in done.stderr and "solve()" in done.stderr


def test_the_loops_are_timed_with_the_flags_of_their_build(project):
    words = "./cc -I../include -DSMALL -O2 -fno-tree-vectorize -o solver.o -c ../src/solver.c"
    entry = {"directory": str(project / "build"), "file": "../src/solver.c", "command": words}
    (project / "build").mkdir()
    (project / "build/compile_commands.json").write_text(json.dumps([entry]), "utf-8")
    written = result_of(project, "analyze", "--line", "6")
    assert written["flops"] == 100 and "-O2 -fno-tree-vectorize" in written["method"]


@pytest.mark.parametrize("job", ["analyze", "model"])
@pytest.mark.parametrize(
    ("name", "language"), [("a.f90", "Fortran"), ("a.cu", "CUDA"), ("a.cpp", "C++")]
)
def test_another_language_is_named(tmp_path, job, name, language):
    text = "void f(std::vector<double> &a) { for (auto &x : a) x *= 2; }"
    (tmp_path / name).write_text(text, "utf-8")
    done = command(job, name, folder=tmp_path)
    assert done.returncode == 2 and f"this is {language}" in done.stderr
