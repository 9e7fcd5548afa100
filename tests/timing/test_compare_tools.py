"""`kernroof compare` and `kernroof draw` on the files of other tools.

Those in data/tools were written by hyperfine 1.15, Criterion 0.8 and ASV 0.6. The expected times
are what each tool printed. The tools that are Python packages run here.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

import kernroof
from comparing import comparer, verdicts
from paths import DATA

compare = pytest.fixture(comparer)
TOOLS = DATA / "tools"

GOOGLE_SUITE = """
import os
import google_benchmark as benchmark

@benchmark.register
@benchmark.option.range(8, 64)
@benchmark.option.complexity(benchmark.oN)
@benchmark.option.unit(benchmark.kMillisecond)
@benchmark.option.use_manual_time()
def timed(state):
    while state:
        state.set_iteration_time(float(os.environ["TIME"]) * state.range(0))
    state.complexity_n = state.range(0)
    state.counters["rate"] = float("nan")
    for name in ("skipped", "error_occurred", "name", "real_time", "time_unit"):
        state.counters[name] = 3

@benchmark.register
def broken(state):
    state.skip_with_error("no input")

benchmark.main()
"""


@pytest.mark.parametrize(
    "flags", ["", "repetitions=3", "repetitions=3 report_aggregates_only=true"]
)
def test_google_benchmarks_files_are_read(compare, flags):
    pytest.importorskip("google_benchmark")
    Path("suite.py").write_text(GOOGLE_SUITE)
    for side, time in (("old", "0.001"), ("new", "0.002")):
        options = [
            f"--benchmark_{flag}" for flag in [f"out={side}.json", "min_time=2x", *flags.split()]
        ]
        command = [sys.executable, "suite.py", *options]
        subprocess.run(command, env=os.environ | {"TIME": time}, check=True)
    result = compare("old.json", "new.json")
    assert verdicts(result) == {"timed/8/manual_time": "slower", "timed/64/manual_time": "slower"}
    row = result.rows["timed/8/manual_time", "cpu"]
    assert (row["old_s"], row["new_s"]) == pytest.approx((0.008, 0.016))
    assert "aggregates" in flags or "broken (failed: no input)" in result.out
    assert "16.0 ms" in kernroof.draw("new.json").to_svg(chart="times")


def test_pytest_benchmarks_files_are_read(compare, monkeypatch):
    pytest.importorskip("pytest_benchmark")
    # It measures nothing in what it takes for one of several workers.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    Path("test_it.py").write_text("def test_sum(benchmark): benchmark(sum, range(100))")
    command = [sys.executable, "-m", "pytest", "--benchmark-max-time=0.01"]
    subprocess.run([*command, "--benchmark-json=old.json"], check=True)
    document = json.loads(Path("old.json").read_text())
    stats = document["benchmarks"][0]["stats"]
    median = statistics.median(stats.pop("data"))
    stats |= {key: 100 * stats[key] for key in ("median", "q1", "q3")}
    row = compare("old.json", document).rows["test_it.py::test_sum", "cpu"]
    assert (row["old_s"], row["change"]) == pytest.approx((median, 99))
    assert row["regression"]


GOOGLE_NAMESAKES = """
import itertools, os
import google_benchmark as benchmark

def register(name, time, failing=None):
    runs = itertools.count()
    def function(state):
        if next(runs) == failing:
            return state.skip_with_error("busy")
        while state:
            state.set_iteration_time(time)
    benchmark.register(benchmark.option.use_manual_time()(function), name=name)

is_new = "NEW" in os.environ
register("fill", 2e-4)
register("fill", 1e-7 if is_new else 5e-8)
register("load", 1.5e-3 if is_new else 1e-3, failing=2 if is_new else None)
benchmark.main()
"""


def test_google_benchmarks_namesakes_stay_apart_and_a_failed_repetition_drops_no_case(compare):
    pytest.importorskip("google_benchmark")
    Path("suite.py").write_text(GOOGLE_NAMESAKES)
    flags = ["min_time=2x", "repetitions=5", "enable_random_interleaving=true"]
    for side in ("old", "new"):
        options = [f"--benchmark_{flag}" for flag in [f"out={side}.json", *flags]]
        command = [sys.executable, "suite.py", *options]
        subprocess.run(command, env=os.environ | {side.upper(): "1"}, check=True)
    result = compare("old.json", "new.json")
    changes = {name: row["change"] for (name, _), row in result.rows.items()}
    expected = {"fill/manual_time": 0, "fill/manual_time #2": 1, "load/manual_time": 0.5}
    assert (result.status, changes) == (1, pytest.approx(expected))


def times(result):
    return {name: (row["old_s"], row["new_s"]) for (name, _), row in result.rows.items()}


def test_hyperfines_files_are_read(compare):
    old, new = TOOLS / "hyperfine-old.json", TOOLS / "hyperfine-new.json"
    result = compare(old, new)
    medians = [
        {command["command"]: command["median"] for command in json.loads(text)["results"]}
        for text in (old.read_text(), new.read_text())
    ]
    for name in ("wait", "finds nothing"):
        assert times(result)[name] == pytest.approx((medians[0][name], medians[1][name]))
    assert verdicts(result) == {"wait": "slower", "finds nothing": "cannot tell"}
    assert "NOW FAILS    breaks (failed: exit status 3)" in result.out
    assert "breaks: failed: exit status 3" in kernroof.draw(new).to_html()


def test_criterions_folders_and_files_are_read(compare):
    old, new = TOOLS / "criterion-old", TOOLS / "criterion-new"
    expected = {"fib 20": (200.81e-6, 300.61e-6)}
    for result in (
        compare(old, new),
        compare(old, new, "--repeats"),
        compare(old / "fib/new/estimates.json", new / "fib/new/estimates.json"),
    ):
        assert times(result)["fib 20"] == pytest.approx(expected["fib 20"], rel=1e-4)
        assert (result.status, len(result.rows), result.err) == (1, 1, "")
    baselines = compare(new / "fib/main", new / "fib/new")
    assert baselines.rows["fib 20", "cpu"]["change"] == pytest.approx(2, rel=0.01)
    fractions = new / "fib/change/estimates.json"
    assert "not a file of timings" in compare(fractions, fractions).err
    page = kernroof.draw(new).to_html()
    assert "<dt>mean</dt><dd>301 µs</dd>" in page and "fib 20" in page


def test_asvs_files_are_read(compare):
    result = compare(TOOLS / "asv-old.json", TOOLS / "asv-new.json")
    sleep = "suite.Waits.time_sleep"
    assert times(result) == {
        f"{sleep}(1, 'a')": pytest.approx((10.2e-3, 20.2e-3), rel=0.005),
        f"{sleep}(2, 'a')": pytest.approx((20.2e-3, 40.2e-3), rel=0.005),
        "suite.time_plain": pytest.approx((10.2e-3, 10.1e-3), rel=0.005),
    }
    assert list(verdicts(result).values()) == ["slower", "slower", "cannot tell"]
    unmatched = {case["name"]: case["failed"] for case in result.report["unmatched"]}
    assert unmatched == {f"{sleep}(1, 'b')": True, f"{sleep}(2, 'b')": False}
    assert "40.2 ms" in kernroof.draw(TOOLS / "asv-new.json").to_svg(chart="times")
