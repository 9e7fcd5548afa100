"""Every output replaces only its own kind, never an input, and only with a result."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kernroof
import kernroof.stencils as ps
from kernroof._cli import main
from paths import DATA

SAMPLES = DATA / "format-1"
SUITE = """\
import os, sys, kernroof.bench as bench
def work(state):
    if "BREAK" in os.environ:
        raise RuntimeError("broken")
    state.exec(lambda launch: None)
bench.register(work).set_is_cpu_only(True)
"""
TESTS = """\
import os
def test_it(kernroof_measure):
    assert "BREAK" not in os.environ
    kernroof_measure(int, samples=3)
"""
BENCH = "kernroof bench suite.py --target-samples 3 --min-samples 1 -q"
PYTEST = "pytest -q -p kernroof._pytest -p no:cacheprovider"
MODEL = "kernroof model loop.c -D N 99 -m probe.json -p LC"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("suite.py").write_text(SUITE)
    Path("test_it.py").write_text(TESTS)
    Path("idle.py").write_text("pass\n")
    Path("loop.c").write_text("double a[N], b[N]; for (int i = 0; i < N; ++i) b[i] = a[i];")
    Path("main.c").write_text("int main(void) { return 0; }\n")
    Path("notes.md").write_text("### My notes\n")
    Path("page.html").write_text("<!DOCTYPE html><p>Mine</p>\n")
    Path("logo.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>\n')
    Path("package.json").write_text('{"name": "mine"}\n')


def run(line, stdout=subprocess.PIPE, **environment):
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", *line.split()]
    return subprocess.run(
        command, env=os.environ | environment, stdout=stdout, stderr=subprocess.PIPE, text=True
    )


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        f"{PYTEST} --kernroof-json test_it.py",
        f"{PYTEST} --kernroof-json=bench.json",
        f"{MODEL} --standalone main",
        f"{MODEL} --standalone notes.md",
        f"{MODEL} --json analyze.json",
        "kernroof analyze -m idle --json idle.py",
        "kernroof analyze idle.py --json probe.json",
        "kernroof compare . . --json ./bench.json",
        "kernroof compare bench.json bench.json --markdown notes.md",
        "kernroof probe -m probe.json --json probe.json",
        "kernroof probe -m probe.json --json package.json",
        "kernroof copy --csv bench.csv",
        "kernroof draw probe.json --html page.html",
        "kernroof draw probe.json --svg logo.svg",
        f"{BENCH} --json pytest.json",
        f"{BENCH} --md notes.md",
        f"{BENCH} --csv main.c",
    ],
)
def test_a_file_of_another_kind_is_refused_before_the_run(line):
    before = files()
    done = run(line)
    assert done.returncode in (2, pytest.ExitCode.USAGE_ERROR)
    assert "would overwrite" in done.stderr
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        f"{PYTEST} --kernroof-json=pytest.json",
        f"{MODEL} --json model.json --html new.html --standalone new/program",
        f"{BENCH} --jsonbin bench.json --csv bench.csv --md new.md --html new.html",
        "kernroof compare bench.json bench.json --json compare.json --markdown new.md",
        "kernroof draw probe.json --svg new.svg",
    ],
)
def test_an_output_replaces_its_own_kind(line):
    before = files()
    for _ in range(2):
        done = run(line)
        assert done.returncode == 0, done.stderr
    assert files() != before


@pytest.mark.parametrize(
    "line",
    [
        f"{PYTEST} --kernroof-json=pytest.json",
        f"{PYTEST} --kernroof-json=pytest.json -k absent",
        f"{BENCH} --jsonbin bench.json --csv bench.csv",
        "kernroof analyze idle.py --json analyze.json",
    ],
)
def test_a_run_that_measures_nothing_leaves_earlier_results_alone(line):
    before = files()
    done = run(line, BREAK="1")
    assert done.returncode != 0
    assert "still holds what an earlier run wrote" in done.stdout + done.stderr
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        "kernroof probe -m probe.json --json /dev/stdout",
        "kernroof probe -m probe.json --json log",
        "kernroof compare bench.json bench.json --json /proc/self/fd/1",
        f"{BENCH} --json /dev/fd/1",
        f"{PYTEST} --kernroof-json=/dev/stdout",
    ],
)
def test_standard_output_gets_one_document_after_what_its_file_holds(line):
    Path("log").write_text("yesterday\n")
    with open("log", "a") as log:
        assert run(line, stdout=log).returncode == 0
    text = Path("log").read_text()
    document, end = json.JSONDecoder().raw_decode(text, text.index("{"))
    assert text.startswith("yesterday\n") and "{" not in text[end:]
    assert document.get("results") or document["benchmarks"]


def test_python_draws_over_its_own_pictures_only():
    before, page = files(), kernroof.draw("probe.json")
    for write, name in [(page.to_html, "probe.json"), (page.to_svg, "logo.svg")]:
        with pytest.raises(FileExistsError, match=name):
            write(name)
    assert files() == before
    assert main(["draw", "bench.json", "--html", "new.html"]) == 0
    page.to_html("new.html")
    assert Path("new.html").read_text("utf-8") == page.to_html()


def test_a_data_handling_writes_over_its_own_files_only():
    import numpy as np

    dh = ps.create_data_handling((3, 3))
    dh.add_array("u")
    np.savez("geometry", u=np.ones((5, 5)))
    Path("mine_00000001.vti").write_text("mine")
    before, write = files(), dh.create_vtk_writer("mine", ["u"])
    with pytest.raises(FileExistsError, match=r"geometry\.npz"):
        dh.save_all("geometry")
    with pytest.raises(FileExistsError, match="not a VTK image"):
        write(1)
    assert files() == before
    for value in (1.0, 2.0):
        dh.fill("u", value, ghost_layers=True)
        dh.save_all("state")
        write(2)
    assert (np.load("state.npz")["u"] == 2).all()


def test_a_process_that_is_killed_while_it_writes_leaves_no_litter_that_stays():
    script = """if True:
        import os, signal
        from kernroof.stencils.datahandling._files import replacing
        with replacing("state.npz") as file:
            file.write(bytes(1 << 20))
            os.kill(os.getpid(), signal.SIGKILL)
    """
    before = set(files())
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    kernroof.draw("probe.json").to_html("new.html")
    assert set(files()) == before | {Path("new.html")}
