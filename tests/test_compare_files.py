"""`kernroof compare` on files, among them those of the real tools."""

import json
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kernroof
import kernroof.stencils as ps
from kernroof._cli import main


@pytest.fixture
def compare(tmp_path, capfd, monkeypatch):
    """Runs the command on paths, or on documents that it saves first."""
    monkeypatch.chdir(tmp_path)

    def run(old, new, *flags):
        paths = []
        for name, side in (("old.json", old), ("new.json", new)):
            paths.append(str(save(Path(name), side) if isinstance(side, dict) else side))
        report = Path("report.json")
        report.unlink(missing_ok=True)
        capfd.readouterr()
        status = main(["compare", *paths, "--json", str(report), *flags])
        out, err = capfd.readouterr()
        found = json.loads(report.read_text("utf-8")) if report.exists() else {"results": []}
        rows = {(row["name"], row["kind"]): row for row in found["results"]}
        return SimpleNamespace(status=status, out=out, err=err, rows=rows, report=found)

    return run


@pytest.fixture
def nvbench():
    folder = Path(os.environ.get("KERNROOF_REFERENCE_DATA", "/nonexistent")) / "nvbench"
    if not folder.is_dir():
        pytest.skip("needs NVBench's files in $KERNROOF_REFERENCE_DATA/nvbench")
    return folder.resolve()


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), "utf-8")
    return path


def state(microseconds, *, device=0, samples=100, axes=(), **more):
    """A state in NVBench's layout, whose samples hardly differ."""
    time = microseconds * 1e-6
    figures = {"sample_size": samples, "time/gpu/mean": time, "time/gpu/stdev/relative": 0.001}
    return {
        "name": " ".join([f"Device={device}", *(f"{name}={value}" for name, value in axes)]),
        "device": device,
        "axis_values": [{"name": k, "type": "float64", "value": v} for k, v in axes] or None,
        "summaries": [
            {"tag": f"nv/cold/{tag}", "data": [{"name": "value", "value": str(value)}]}
            for tag, value in figures.items()
        ],
        "is_skipped": False,
    } | more


def suite(cases, gpu="H100", **meta):
    listed = {name: it if isinstance(it, list) else [state(it)] for name, it in cases.items()}
    return {
        "meta": {"version": {"json": {"major": 1}}} | meta,
        "devices": [{"id": number, "name": gpu} for number in (0, 1)],
        "benchmarks": [{"name": name, "states": states} for name, states in listed.items()],
    }


def verdicts(result):
    return {name: row["verdict"] for (name, _), row in result.rows.items()}


def test_each_change_gets_an_interval_and_a_verdict(compare):
    old = suite({"a": 100, "b": 100, "c": 100, "tiny": 1, "once": [state(100, samples=1)]})
    new = suite({"a": 103, "b": 50, "c": 100.1, "tiny": 1.05, "once": [state(200, samples=1)]})
    result = compare(old, new)
    assert list(verdicts(result).values()) == ["slower", "faster", "same"] + ["cannot tell"] * 2
    low, high = result.rows["a", "cold"]["interval"]
    assert 0 < low < 0.03 < high < 0.05
    assert "1 regression beyond 2%: 1 slower, 1 faster, 1 same, 2 cannot tell" in result.out
    assert (result.status, result.err) == (1, "")


@pytest.mark.parametrize(
    ("new", "threshold", "status"), [(110, "5", 1), (110, "15%", 0), (50, "0", 0), (100.2, "0", 0)]
)
def test_only_a_regression_beyond_the_threshold_fails(compare, new, threshold, status):
    assert compare(suite({"a": 100}), suite({"a": new}), "--threshold", threshold).status == status


@pytest.mark.parametrize("threshold", ["-1", "nan", "inf", "5x"])
def test_a_bad_threshold_is_refused(compare, threshold):
    result = compare(suite({"a": 1}), suite({"a": 1}), "--threshold", threshold)
    assert result.status == 2
    assert "give a percentage" in result.err


def test_more_comparisons_and_more_noise_widen_the_intervals(compare):
    def high(count, *flags):
        cases = suite({str(number): 100 for number in range(count)})
        return compare(cases, cases, *flags).rows["0", "cold"]["interval"][1]

    normal = statistics.NormalDist().inv_cdf
    assert high(100) / high(1) == pytest.approx(normal(1 - 0.025 / 100) / normal(0.975), rel=0.01)
    assert high(1, "--noise", "1") == pytest.approx(normal(0.975) * 2**0.5 * 0.01, rel=0.03)


def test_unmatched_and_skipped_cases_are_listed(compare):
    skipped = [state(1, is_skipped=True, skip_reason="too large", summaries=None)]
    result = compare(
        suite({"both": 100, "gone": 1, "big": 1}), suite({"both": 100, "big": skipped, "added": 1})
    )
    for line in ["old  gone", "old  big (skipped: too large)", "new  added"]:
        assert f"only in {line}\n" in result.out
    assert result.status == 0


def test_states_match_by_their_axes_values(compare):
    x, y = ("X", "0.1"), ("Y", "1.0000001")
    old = [state(100, axes=[x, y]), state(200, axes=[x, ("Y", "1")]), state(300, axes=[x, y])]
    new = [state(200, device=1, axes=[("Y", "1.0"), ("X", "0.10000000000000001")])]
    new += [state(time, device=1, axes=[y, x]) for time in (100, 300)]
    assert verdicts(compare(suite({"a": old}), suite({"a": new}))) == {
        "a X=0.1 Y=1.0000001": "same",
        "a X=0.1 Y=1": "same",
        "a X=0.1 Y=1.0000001 #2": "same",
    }


@pytest.mark.parametrize(
    ("new", "words", "flag"),
    [
        (suite({"a": [state(100, gpu_timer="cupti")]}), "events; cupti", "different-timer"),
        (suite({"a": 100}, gpu="A100"), "H100; A100", "different-device"),
        (suite({"b": 100}), "`b` has one only in new", "no-match"),
    ],
)
def test_what_cannot_be_compared_is_refused_unless_allowed(compare, new, words, flag):
    refused = compare(suite({"a": 100}), new)
    assert (refused.status, refused.out) == (2, "")
    assert words in refused.err
    assert f"--allow-{flag}" in refused.err
    assert compare(suite({"a": 100}), new, f"--allow-{flag}").status == 0


def test_drivers_and_commits_are_shown(compare):
    old = suite({"a": 100}, kernroof={"driver": "570.1", "commit": "a" * 40, "dirty": False})
    new = suite({"a": 100}, kernroof={"driver": "580.2", "commit": "b" * 40, "dirty": True})
    result = compare(old, new)
    assert "H100 · timer events · driver 580.2 · commit bbbbbbbbbb with changes" in result.out
    assert (result.status, result.err) == (0, "warning: the drivers differ (570.1 and 580.2)\n")


def test_folders_are_paired_by_file_name(compare):
    for side, time in (("old", 100), ("new", 150)):
        save(Path(side, "scan.json"), suite({"base": 10 * time}))
        save(Path(side, "deep", "sort.JSON"), suite({"base": 100}))
        save(Path(side, f"{side}.json"), suite({"base": 100}))
    save(Path("new", "settings.json"), {"colour": "red"})
    result = compare("old", "new")
    assert verdicts(result) == {"deep/sort: base": "same", "scan: base": "slower"}
    assert [case["name"] for case in result.report["unmatched"]] == ["old: base", "new: base"]
    assert "settings.json is JSON, but not a file of timings" in result.err
    assert "two files or two folders" in compare("old", "new/scan.json").err


def test_repeats_show_variation_that_one_run_hides(compare):
    noise = random.Random(5)
    for side in ("old", "new"):
        for number in range(6):
            times = {"unsteady": 100 * noise.uniform(0.8, 1.2), "steady": 100 + (side == "new")}
            save(Path(side, f"{side}{number}.json"), suite(times))
    single = verdicts(compare("old/old0.json", "new/new0.json", "--threshold", "5"))
    assert single["unsteady"] in ("slower", "faster")
    repeated = verdicts(compare("old", "new", "--repeats"))
    assert repeated == {"unsteady": "cannot tell", "steady": "slower"}


def test_markdown_keeps_names_as_text(compare):
    markdown_it = pytest.importorskip("markdown_it")
    names = ["a|b", "`tick``", "<img src=x> *bold* [link](y) @team", "back\\|slash", "two\nlines"]
    result = compare(
        suite(dict.fromkeys(names, 100)), suite(dict.fromkeys(names, 200)), "--markdown", "-"
    )
    tokens = markdown_it.MarkdownIt("commonmark").enable("table").parse(result.out)
    spans = [child for token in tokens for child in token.children or ()]
    code = [span.content for span in spans if span.type == "code_inline"]
    assert code[:5] == [name.replace("\n", "\\n") for name in names]
    assert {span.type for span in spans} == {"text", "code_inline"}


def test_markdown_fits_into_a_comment_with_the_worst_first(compare):
    cases = {f"case {number}": 100 for number in range(3000)}
    compare(suite(cases), suite(cases | {"case 2999": 200}), "--markdown", "comment.md")
    comment = Path("comment.md").read_text("utf-8")
    assert len(comment) < 65536
    assert "`case 2999`" in comment.partition("<details>")[0]
    assert "more did not fit" in comment


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(suite({"a": 1}))[:-30], "bad.json is truncated"),
        ("Benchmark,Device\na,0\n", "bad.json is not a file of results"),
        ('{"name": "package"}', "bad.json is JSON, but not a file of timings"),
        (json.dumps(suite({}, version={"json": {"major": 2}})), "upgrade kernroof"),
        (None, "bad.json cannot be read"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(compare, text, words):
    if text is not None:
        Path("bad.json").write_text(text)
    result = compare(suite({"a": 1}), "bad.json")
    assert result.status == 2
    assert words in result.err


def test_a_report_never_replaces_results(compare):
    assert compare(suite({"a": 1}), suite({"a": 2}), "--markdown", "./new.json").status == 2
    assert json.loads(Path("new.json").read_text()) == suite({"a": 2})


def test_two_runs_of_nvbench_on_two_gpus_show_no_change(compare, nvbench):
    result = compare(nvbench / "test_ref.json", nvbench / "test_cmp.json")
    assert (result.status, len(result.rows)) == (0, 2 * 88)
    assert {row["verdict"] for row in result.rows.values()} == {"same", "cannot tell"}
    assert result.rows["simple Device=1", "cold"]["old_s"] == pytest.approx(1002.7e-6, rel=1e-4)


@pytest.mark.parametrize(
    ("file", "name", "kind", "time"),
    [
        ("h100/sweep.json", "negate Elements=2^26 T=f4", "cold", 319.6e-6),
        ("h100/sweep.json", "negate Elements=2^21 T=f8", "batch", 12.719e-6),
        ("h100/sweep.json", "host_only", "cpu", 30.502e-6),
        ("unversioned_throughput.json", "throughput_bench Device=0", "cold", 264.787e-6),
        ("unversioned_throughput.json", "throughput_bench Device=0", "batch", 263.257e-6),
    ],
)
def test_every_layout_of_nvbench_is_read(compare, nvbench, file, name, kind, time):
    row = compare(nvbench / file, nvbench / file).rows[name, kind]
    assert row["old_s"] == pytest.approx(time, rel=2e-4)
    assert row["interval"][0] < row["change"] == 0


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
            f"--benchmark_{it}" for it in [f"out={side}.json", "min_time=2x", *flags.split()]
        ]
        command = [sys.executable, "suite.py", *options]
        subprocess.run(command, env=os.environ | {"TIME": time}, check=True)
    result = compare("old.json", "new.json")
    assert verdicts(result) == {"timed/8/manual_time": "slower", "timed/64/manual_time": "slower"}
    row = result.rows["timed/8/manual_time", "cpu"]
    assert (row["old_s"], row["new_s"]) == pytest.approx((0.008, 0.016))
    assert "aggregates" in flags or "broken (failed: no input)" in result.out


def test_pytest_benchmarks_files_are_read(compare):
    pytest.importorskip("pytest_benchmark")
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


def test_analyses_are_read(compare):
    src, dst = ps.fields("src, dst: float64[1D]")
    kernel = ps.create_kernel(ps.Assignment(dst[0], src[0]), function_name="copy").compile()
    document = json.loads(kernroof.analyze(kernel, src=np.ones(50), dst=np.ones(50)).to_json())
    row = compare(document, document).rows["copy float64 50", "cpu"]
    assert row["old_s"] == document["results"][0]["time_s"]
    assert row["interval"][0] < 0 < row["interval"][1]
