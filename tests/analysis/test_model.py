"""`kernroof model` and `kernroof.model`, on a made-up machine whose figures are worked by hand."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import sympy as sp

import kernroof
import kernroof.stencils as ps
from paths import ROOT

MACHINE = ROOT / "crates/model/tests/cpu/small.yml"
JACOBI = """\
double a[M][N], b[M][N], s;
for (int j = 1; j < M - 1; ++j)
    for (int i = 1; i < N - 1; ++i)
        b[j][i] = (a[j][i - 1] + a[j][i + 1] + a[j - 1][i] + a[j + 1][i]) * s;
"""
SIZES = "-D M 3000 -D N 2000"


@pytest.fixture
def model(tmp_path):
    """Runs the command, and gives the finished process with the JSON's results added."""

    def run(flags, source=JACOBI, machine=MACHINE):
        (tmp_path / "loop.c").write_text(source, "utf-8")
        output = tmp_path / "out.json"
        output.unlink(missing_ok=True)
        command = [sys.executable, "-m", "kernroof", "model", "loop.c", "-m", machine]
        command += flags.split() + ([] if "--json" in flags else ["--json", output])
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        done.results = json.loads(output.read_text("utf-8"))["results"] if output.exists() else None
        return done

    return run


def lines(links):
    return [(round(link["loaded_lines"], 1), round(link["stored_lines"], 1)) for link in links]


@pytest.mark.parametrize("predictor", ["", "-P LC", "-P sim"])
@pytest.mark.parametrize("name", ["lc", "ECMData", "Ecm", "RooflineIACA"])
def test_every_model_fills_the_links(model, name, predictor):
    [result] = model(f"-p {name} {predictor} {SIZES}").results
    assert result["constants"] == {"M": 3000, "N": 2000}
    assert result["flops_per_iteration"] == 4
    assert [link["name"] for link in result["links"]] == ["L1-L2", "L2-L3", "L3-MEM"]
    assert lines(result["links"]) == [(4, 1), (2, 1), (2, 1)]
    assert [link["cycles"] for link in result["links"]] == pytest.approx([10, 12, 32], rel=0.01)


def test_conditions_are_given_in_the_users_sizes(model):
    done = model(f"-p LC {SIZES}")
    assert "broken  it takes N <= 1024, or i blocked to 1022" in done.stdout
    caches = done.results[0]["layer_conditions"][0]["caches"]
    assert [cache["largest_sizes"] for cache in caches] == [{"N": 1024}, {"N": 4096}, {"N": 40960}]


def test_tiles_that_are_numbered_in_one_loop_are_simulated(model):
    source = """float a[N][N], b[N][N];
    for (int tile = 0; tile < N * N / 256; tile++)
        for (int j = 16 * (tile / (N / 16)); j < 16 * (tile / (N / 16)) + 16; j++)
            for (int i = 16 * (tile % (N / 16)); i < 16 * (tile % (N / 16)) + 16; i++)
                b[j][i] = a[j][i];"""
    done = model("-p ECMData -P LC -D N 1040", source)
    assert "quotient or a remainder" in done.stderr
    assert lines(done.results[0]["links"])[-1] == (2, 1)


def test_without_a_model_it_gives_conditions_a_time_and_advice(model):
    done = model(SIZES)
    assert (done.returncode, done.results[0]["advice"][0]["kind"]) == (0, "streaming_stores")
    assert all(
        part in done.stdout for part in ["Layer conditions", "for a run on 1 core", "Next: "]
    )


def test_units_are_one_time_spelt_four_ways(model):
    def last_cell(unit):
        done = model(f"-p ECM -P LC -D M 3000 -D N 2000-2001 -u {unit}")
        return float(done.stdout.split()[-2]), done.results[-1]["ecm"]["cycles"]

    per_line, cycles = last_cell("cy/CL")
    assert per_line == pytest.approx(cycles, abs=0.05)
    assert last_cell("cy/It")[0] == pytest.approx(cycles / 8, abs=0.005)
    assert last_cell("It/s")[0] == pytest.approx(2000 * 8 / cycles, rel=0.005)
    assert last_cell("FLOP/s")[0] % 1000 in [
        pytest.approx(scale * 4 * 2000 * 8 / cycles, rel=0.005) for scale in (1, 1e-3)
    ]


def test_a_sweep_is_a_table_and_goes_on_after_a_bad_case(model):
    done = model("-p LC -D M 5000 -D N 2-2000:4log")
    assert done.returncode == 1
    assert "from M=5000 N=2: no loop makes a single pass" in done.stderr
    assert [result["constants"]["N"] for result in done.results] == [20, 200, 2000]
    assert done.stdout.splitlines()[-1].split()[:3] == ["5000", "2000", "4.00+1.00"]


def test_a_second_machine_in_the_same_folder_gets_its_own_answer(model, tmp_path):
    other = tmp_path / "other.yml"
    other.write_text(MACHINE.read_text().replace("sets: 64", "sets: 200"), "utf-16")
    answers = [model(f"-p LC {SIZES}", machine=file).results for file in (MACHINE, other)]
    assert [lines(answer[0]["links"])[0] for answer in answers] == [(4, 1), (2, 1)]


def test_an_unfinished_machine_file_gives_what_it_can(model, tmp_path):
    other = tmp_path / "other.yml"
    other.write_text(MACHINE.read_text().replace("2 GHz", "INFORMATION_REQUIRED (e.g., 2.7 GHz)"))
    [result] = model(SIZES, machine=other).results
    assert (result["time_s"], lines(result["links"])[0]) == (None, (4, 1))
    done = model(f"-p ECMData {SIZES}", machine=other)
    assert done.returncode == 2
    assert "`clock` is not filled in" in done.stderr


def test_indirect_accesses_get_a_best_and_a_worst_case(model):
    gather = "double x[N], y[N]; int c[N]; for (int i = 0; i < N; ++i) y[i] = x[c[i]];"
    [result] = model("-p ECM -D N 5e7", gather).results
    assert (lines(result["links"])[2], lines(result["worst_links"])[2]) == ((2.5, 1), (9.5, 1))
    assert result["worst_time_s"] > 2 * result["time_s"]


def test_the_benchmark_stands_beside_the_prediction(model, tmp_path):
    done = model("-p Benchmark -D . 60 --iterations 5 --standalone bench --no-phenoecm")
    assert done.results[0]["benchmark"]["samples"] == 5
    assert "the prediction is" in done.stdout
    assert "the prediction is for Small CPU" in done.stderr
    subprocess.run([tmp_path / "bench", "1"], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-D M 5", "-D N"),
        ("-D . 50 -p EMC", "give one of LC, ECMData"),
        ("-D . 50 -c 9", "give 1 to 8"),
        ("-D . 50 -i OSACA", "LLVM-MCA or analytic"),
        ("-D . 50 --store x.pickle", "use --json"),
        ("-D . 50 --kernel-description", "write the loops in C"),
        ("-D . 50 --pointer-increment manual", "the bytes that the compiled loop advances"),
        ("-D . 50 --json loop.c", "would overwrite the source"),
        ("-D . 50 --standalone loop", "would overwrite the source"),
        ("-D . 5x", "is no size"),
    ],
)
def test_mistakes_are_refused_with_the_fix(model, flags, message):
    done = model(flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_ctrl_c_ends_a_sweep_and_keeps_its_results(tmp_path):
    (tmp_path / "loop.c").write_text(JACOBI)
    command = [sys.executable, "-m", "kernroof", "model", "loop.c", "-m", MACHINE, "-p", "ECMData"]
    command += ["-D", ".", "5000-90000", "--json", "out.json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.send_signal(signal.SIGINT)
        running.communicate()
    assert running.returncode == 130
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["constants"]["N"] == 5000


SLOW = (
    "double a[99], s; for (long t = 0; t < T; ++t) for (int i = 0; i < 99; ++i) s = 1 + a[i] / s;"
)


def test_ctrl_c_ends_a_long_run_of_the_loops(tmp_path):
    (tmp_path / "loop.c").write_text(SLOW)
    command = [
        sys.executable,
        "-m",
        "kernroof",
        "model",
        "loop.c",
        "-m",
        MACHINE,
        "-p",
        "Benchmark",
    ]
    command += ["-P", "LC", "-DT=1-4e7:2", "--json", "out.json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        time.sleep(1)
        running.send_signal(signal.SIGINT)
        running.communicate(timeout=10)
    assert running.returncode == 130
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["constants"] == {"T": 1}


def test_a_run_of_hours_is_not_timed(model):
    done = model("-p Benchmark -P LC -D T 1e11", SLOW)
    assert done.returncode == 2
    assert "too long to time" in done.stderr


def jacobi(source="src", layout="numpy"):
    src, dst = ps.fields(f"{source}, dst: float64[2D]", layout=layout)
    value = sp.Symbol("w") * (src[0, -1] + src[0, 1] + src[-1, 0] + src[1, 0])
    return ps.create_kernel(ps.Assignment(dst[0, 0], value))


def test_python_takes_c_as_text_or_as_a_file(model, tmp_path):
    expected = model(f"-p LC {SIZES}").results[0]["links"]
    for source in [JACOBI, tmp_path / "loop.c", str(tmp_path / "loop.c")]:
        found = kernroof.model(source, M=3000, N=np.int64(2000), machine=MACHINE, models="LC")
        assert found.links == expected == json.loads(found.to_json())["results"][0]["links"]
    assert found.reads == {"a": [["j", "i - 1"], ["j", "i + 1"], ["j - 1", "i"], ["j + 1", "i"]]}
    assert [(loop["counter"], loop["last"]) for loop in found.loops] == [
        ("j", "2998"),
        ("i", "1998"),
    ]
    assert "N <= 1024" in repr(found)


def test_a_kernel_is_modelled_from_arrays_or_from_their_shape():
    arrays = {"src": np.empty((3000, 2000)), "dst": np.empty((3000, 2000))}
    for found in [
        kernroof.model(jacobi(), **arrays, machine=MACHINE),
        kernroof.model(jacobi().compile().bind(**arrays, w=2), machine=MACHINE),
        kernroof.model(jacobi(), shape=(3000, 2000), machine=MACHINE),
        kernroof.model(jacobi(layout="reverse_numpy"), shape=(2000, 3000), machine=MACHINE),
    ]:
        assert lines(found.links) == [(4, 1), (2, 1), (2, 1)]
        assert (len(found.reads["src"]), len(found.writes["dst"])) == (4, 1)
        assert found.operations[0]["float64_flops"] == found.flops_per_iteration == 4
        assert found.time_s > 2998 * 1998 / 8 * 54 / 2e9


def test_a_field_may_have_the_name_of_an_option():
    a, b = np.empty((9, 9)), np.empty((9, 9))
    assert kernroof.model(jacobi("cores"), cores=a, dst=b, machine=MACHINE).cores == 1
    assert (
        kernroof.model(jacobi("cores"), {"cores": a, "dst": b}, cores=2, machine=MACHINE).cores == 2
    )


@pytest.mark.parametrize(
    ("subject", "keywords", "error", "message"),
    [
        (JACOBI, {"M": 5}, ValueError, "N"),
        (JACOBI, {"M": 5, "N": 1.5}, TypeError, "whole number"),
        (JACOBI, {"shape": (5, 5)}, TypeError, "unexpected keyword 'shape'"),
        ("absent.c", {}, FileNotFoundError, "absent.c"),
        (print, {}, TypeError, "C text"),
        (None, {"shape": (5, 5, 5)}, ValueError, "2 axes"),
        (None, {"shape": (5, 5), "core": 2}, TypeError, "unexpected keyword 'core'"),
        (None, {"shape": (5, 5), "models": "Benchmark"}, ValueError, "kernroof.analyze"),
    ],
)
def test_python_mistakes_raise_the_usual_errors(subject, keywords, error, message):
    with pytest.raises(error, match=message):
        kernroof.model(subject or jacobi(), machine=MACHINE, **keywords)
