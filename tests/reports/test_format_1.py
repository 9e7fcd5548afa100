"""The files that the first release wrote open whole in every reader of their kind.

They are never written again. The expected values are read from them with Python's own `json`.
"""

import csv
import json

import pytest

import kernroof
from comparing import comparer
from kernroof._cli import main
from kernroof.bench.results import BenchmarkResult
from paths import DATA
from pictures import Chart

compare = pytest.fixture(comparer)
SAMPLES = DATA / "format-1"


def results(name):
    return json.loads((SAMPLES / name).read_text("utf-8"))["results"]


def figures(statistic):
    """That of each state of the suite."""
    [benchmark] = json.loads((SAMPLES / "bench.json").read_text("utf-8"))["benchmarks"]
    summaries = [summary for state in benchmark["states"] for summary in state["summaries"]]
    tag = f"nv/cpu_only/time/cpu/{statistic}"
    return [float(summary["data"][0]["value"]) for summary in summaries if summary["tag"] == tag]


@pytest.mark.parametrize(
    ("name", "first_case"),
    [
        ("analyze.json", "kernel float64 300\N{MULTIPLICATION SIGN}300"),
        ("analyze-c.json", "jacobi as written"),
        ("analyze-gpu.json", "cupy_multiply__float32_float_float32"),
        ("measure.json", "call"),
        ("pytest.json", "test_sum.py::test_sum"),
    ],
)
def test_compare_reads_every_time(compare, name, first_case):
    result = compare(SAMPLES / name, SAMPLES / name)
    expected = [record["time_s"] for record in results(name)]
    expected += [848.572e-6] if "gpu" in name else []
    assert [row["old_s"] for row in result.rows.values()] == pytest.approx(expected, rel=1e-9)
    assert next(iter(result.rows))[0] == first_case
    assert (result.status, result.err, result.report["unmatched"]) == (0, "", [])


def test_a_profile_is_compared_by_its_kernels_and_as_a_whole(compare):
    old = json.loads((SAMPLES / "analyze-gpu.json").read_text("utf-8"))
    new = json.loads(json.dumps(old))
    new["results"][2] |= {"time_s": 58.686e-6, "grid": [2048, 1, 1]}
    new["results"].reverse()
    new["profile"] |= {"time_s": 966e-6, "name": "other.py"}
    slower = [name for (name, _), row in compare(old, new).rows.items() if row["regression"]]
    assert slower == ["DeviceReduceKernel<policy_hub, plus, float>", "all GPU work"]

    old["results"].append(old["results"][0] | {"grid": [1, 1, 1], "time_s": 1e-6})
    rows = compare(old, old | {"results": old["results"][::-1]}).rows
    assert len(rows) == 7 and {row["change"] for row in rows.values()} == {0}


def test_the_suite_is_read_by_compare_and_from_python(compare):
    path = SAMPLES / "bench.json"
    assert [row["old_s"] for row in compare(path, path).rows.values()] == figures("median")
    states = BenchmarkResult.from_json(path)["negate"]
    means = [state.summaries["nv/cpu_only/time/cpu/mean"].value for state in states]
    with open(SAMPLES / "bench.csv", newline="") as file:
        assert means == [float(row["CPU Time (sec)"]) for row in csv.DictReader(file)]
    drawn = sorted(time for _, _, time in Chart(path, "times").points())
    assert drawn == pytest.approx(sorted(figures("median")), rel=0.01)


@pytest.mark.parametrize("name", ["compare.json", "copy.json", "model.json", "probe.json"])
def test_compare_says_that_the_others_hold_no_timings(compare, name):
    assert "not a file of timings" in compare(SAMPLES / name, SAMPLES / name).err


@pytest.mark.parametrize(
    ("name", "charts", "values"),
    [
        ("analyze.json", "roofline breakdown samples", ["12.3 µs", "6.05 µs", "116 GB/s"]),
        ("analyze-c.json", "roofline share breakdown samples", ["48.8 µs", "27.1 µs", "21.8 µs"]),
        ("analyze-gpu.json", "time roofline share breakdown", ["849 µs", "80.4 µs", "1.66 µs"]),
        ("bench.json", "times rates samples", ["510 ns", "794 ns", "2.03 µs"]),
        ("compare.json", "changes times", ["472 ns", "481 ns", "1.59 µs", "3.35 µs"]),
        ("copy.json", "sizes rates", ["8.04 GB/s", "55.5 GB/s", "1.47 TB/s", "9.72 ms"]),
        ("measure.json", "samples order", ["27.1 µs", "26.1 µs to 31.5 µs"]),
        ("model.json", "breakdown roofline traffic conditions scaling", ["9.05 ms", "16.2 cy/CL"]),
        ("probe.json", "roofline bandwidth latency scaling", ["90.2 GB/s", "236 GFLOP/s"]),
        ("pytest.json", "samples order", ["1.04 µs"]),
    ],
)
def test_draw_gives_every_chart_and_the_values(name, charts, values):
    page = kernroof.draw(SAMPLES / name)
    assert [chart for chart in page.charts if "-" not in chart] == charts.split()
    assert not [value for value in values if value not in page.to_html()]


def test_the_machine_file_is_read_whole_and_serves_the_model(tmp_path):
    path, copy = SAMPLES / "probe.json", tmp_path / "copy.json"
    assert main(["probe", "-m", str(path), "--json", str(copy)]) == 0
    assert is_within(results("probe.json"), json.loads(copy.read_text("utf-8"))["results"])
    loop = "double a[N], b[N]; for (int i = 0; i < N; ++i) b[i] = a[i];"
    [prediction] = json.loads(kernroof.model(loop, N=10**8, machine=path, models="LC").to_json())[
        "results"
    ]
    assert prediction["device"] == "AMD EPYC"
    assert [link["name"] for link in prediction["links"]] == ["L1-L2", "L2-L3", "L3-MEM"]


def is_within(old, new):
    """Keys may have been added."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new
