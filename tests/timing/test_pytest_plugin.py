"""The `kernroof_measure` fixture, in pytest runs of its own."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
from importlib.metadata import entry_points

import pytest

from kernroof._cli import main


@pytest.fixture
def run(tmp_path):
    """Runs a file of tests with only the named plugins besides kernroof's."""

    def run(source, *flags, plugins=(), **environment):
        (tmp_path / "test_it.py").write_text(textwrap.dedent(source), "utf-8")
        loaded = [f"-p{plugin}" for plugin in ("kernroof._pytest", *plugins)]
        result = subprocess.run(
            [sys.executable, "-m", "pytest", *loaded, "--kernroof-json=out/run.json", *flags],
            cwd=tmp_path,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | environment,
            capture_output=True,
            encoding="utf-8",
        )
        print(result.stdout, result.stderr)
        file = tmp_path / "out" / "run.json"
        saved = json.loads(file.read_text("utf-8"))["results"] if file.exists() else []
        result.records = {record["name"].removeprefix("test_it.py::"): record for record in saved}
        return result

    return run


def test_the_plugin_is_installed_and_loads_nothing_until_it_is_used(tmp_path):
    assert entry_points(group="pytest11")["kernroof"].value == "kernroof._pytest"
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'kernroof._pytest' in sys.modules\n"
        "    assert not {'kernroof._native', 'kernroof._pytest.measuring'} & set(sys.modules)\n"
    )
    subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, check=True)


def test_measurements_of_passing_tests_are_saved_for_compare(run, tmp_path, capfd):
    result = run("""
        def test_good(kernroof_measure):
            assert len(kernroof_measure(int, samples=7).samples) == 7
            kernroof_measure(int, samples=7)
            kernroof_measure(int, samples=7, name="named")

        def test_wrong(kernroof_measure):
            kernroof_measure(int, samples=7)
            assert False
    """)
    assert list(result.records) == ["test_good", "test_good #2", "test_good::named"]
    record = result.records["test_good"]
    assert record["time_s"] == sorted(record["samples_s"])[3]
    assert (record["timer"], record["driver"], record["commit"]) == ("cpu", None, None)
    assert record["device"]
    assert "test_it.py::test_good::named\n" in result.stdout

    capfd.readouterr()
    assert main(["compare", str(tmp_path / "out"), str(tmp_path / "out")]) == 0
    assert "run: test_it.py::test_good #2\n" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("body", "status"),
    [("assert False", 1), ("(", 1), ("import pytest; pytest.skip()", 0)],
    ids=["fails", "cannot be collected", "is skipped"],
)
def test_a_test_that_measured_before_and_now_fails_makes_compare_fail(run, tmp_path, body, status):
    source = "def test_it(kernroof_measure): {}"
    run(source.format("kernroof_measure(int, samples=3, name='part')"))
    old = (tmp_path / "out" / "run.json").rename(tmp_path / "old.json")
    run(source.format(body))
    new = tmp_path / "out" / "run.json"
    assert main(["compare", str(old), str(new), "--allow-no-match"]) == status


def test_a_crash_keeps_what_was_measured(run):
    crash = "\ndef test_crash(): import os; os._exit(9)"
    result = run("def test_first(kernroof_measure): kernroof_measure(int, samples=3)" + crash)
    assert (result.returncode, list(result.records)) == (9, ["test_first"])
    assert list(run(crash, "--collect-only").records) == ["test_first"]
    assert list(run(crash).records) == ["test_first"]


def test_a_file_that_cannot_be_written_stops_the_run_before_it_starts(run):
    result = run("def test_it(): pass", "--kernroof-json=test_it.py/run.json")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert 'run.json" cannot be written' in result.stderr


def test_pytest_benchmark_works_beside_it(run):
    pytest.importorskip("pytest_benchmark")
    result = run(
        """
        def test_both(benchmark, kernroof_measure):
            benchmark.pedantic(int)
            kernroof_measure(int, samples=3)
        """,
        plugins=["pytest_benchmark.plugin"],
    )
    assert (result.returncode, list(result.records)) == (0, ["test_both"])


def test_no_other_worker_runs_a_test_while_one_measures(run, tmp_path):
    pytest.importorskip("xdist")
    result = run(
        """
        import os, time, pytest

        @pytest.fixture(autouse=True)
        def log(request):
            start = time.monotonic()
            yield
            time.sleep(0.03)
            with open("log", "a") as file:
                print(start, time.monotonic(), request.node.name, os.getpid(), file=file)

        @pytest.mark.parametrize("number", range(9))
        def test_measures(kernroof_measure, number):
            kernroof_measure(int, samples=3)

        @pytest.mark.parametrize("number", range(9))
        def test_other(number):
            pass

        def test_dies(kernroof_measure):
            os._exit(9)
        """,
        "-n3",
        plugins=["xdist.plugin"],
    )
    assert list(result.records) == [f"test_measures[{number}]" for number in range(9)]
    log = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert len({pid for *_, pid in log}) > 1
    for one, other in itertools.permutations(log, 2):
        if "measures" in one[2]:
            assert float(one[1]) < float(other[0]) or float(other[1]) < float(one[0])


def test_workers_with_a_gpu_each_do_not_wait_for_each_other(run):
    pytest.importorskip("xdist")
    result = run(
        """
        import os, pathlib, time

        worker = os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["PYTEST_XDIST_WORKER"][-1]

        def test_meets_the_other(kernroof_measure):
            pathlib.Path(worker).touch()
            deadline = time.monotonic() + 60
            while not (os.path.exists("0") and os.path.exists("1")):
                assert time.monotonic() < deadline
                time.sleep(0.01)
        """,
        "-n2",
        "--dist=each",
        plugins=["xdist.plugin"],
    )
    assert "2 passed" in result.stdout


@pytest.mark.gpu
def test_records_of_gpu_work_name_the_gpu_and_its_driver(run):
    import cupy

    pytest.importorskip("xdist")
    result = run(
        """
        import cupy, pytest

        @pytest.mark.parametrize("size", [2**20, 2**24])
        def test_add(kernroof_measure, size):
            values = cupy.ones(size)
            kernroof_measure(lambda: values + 1)
        """,
        "-n2",
        plugins=["xdist.plugin"],
    )
    print(result.records)
    assert len(result.records) == 2
    for record in result.records.values():
        assert record["device"] == cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        assert record["driver"]
        assert record["timer"] != "cpu"
