"""`kernroof compare` on files, among them those of NVBench."""

import json
import os
import random
import statistics
from pathlib import Path

import numpy as np
import pytest

import kernroof
import kernroof.stencils as ps
from comparing import comparer, save, verdicts

compare = pytest.fixture(comparer)


@pytest.fixture
def nvbench():
    folder = Path(os.environ.get("KERNROOF_REFERENCE_DATA", "/nonexistent")) / "nvbench"
    if not folder.is_dir():
        pytest.skip("needs NVBench's files in $KERNROOF_REFERENCE_DATA/nvbench")
    return folder.resolve()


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
    listed = {
        name: times if isinstance(times, list) else [state(times)] for name, times in cases.items()
    }
    return {
        "meta": {"version": {"json": {"major": 1}}} | meta,
        "devices": [{"id": number, "name": gpu} for number in (0, 1)],
        "benchmarks": [{"name": name, "states": states} for name, states in listed.items()],
    }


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


@pytest.mark.parametrize("reason", ["Unexpected error: 1/0", "The run ended before this state"])
def test_a_case_that_ran_before_and_now_fails_is_status_1(compare, reason):
    good, bad = suite({"a": 1}), suite({"a": [state(1, is_skipped=True, skip_reason=reason)]})
    result = compare(good, bad, "--markdown", "comment.md", "--html", "page.html")
    assert result.status == 1 and result.report["unmatched"][0]["failed"]
    assert f"NOW FAILS    a (failed: {reason})" in result.out
    assert "NOW FAILS" in Path("comment.md").read_text("utf-8").partition("<details>")[0]
    assert "1 new failure" in Path("page.html").read_text("utf-8")
    for old, new in [(bad, good), (bad, bad)]:
        assert compare(old, new, "--allow-no-match").status == 0


def test_a_vendors_name_makes_no_other_device(compare):
    old = suite({"a": 100}, gpu="NVIDIA Quadro GV100")
    result = compare(old, suite({"a": 100}, gpu="Quadro GV100"))
    assert (result.status, result.err) == (0, "")
    assert compare(old, suite({"a": 100}, gpu="Quadro GP100")).status == 2


def measured(microseconds, crowding=1.0, *, chain=5e-6, waiting=0.0, calm=None):
    """One CPU time on a machine in this state. `calm` is that of its undisturbed samples."""
    time, alone = microseconds * 1e-6, {"crowding": [1, 1], "chain_s": [5e-6] * 2}
    unsteadiness = {
        "least_crowding": 1,
        "waiting": waiting,
        "crowding": [crowding] * 2,
        "chain_s": [chain] * 2,
        "calmest": calm and alone | {"relative_times": [calm / microseconds] * 9},
    }
    record = {"name": "a", "time_s": time, "samples_s": [time] * 30, "unsteadiness": unsteadiness}
    record |= {"interval": {"low_s": time, "high_s": time}, "timer": "cpu", "cache": "warm"}
    return {"format": 1, "results": [record]}


@pytest.mark.parametrize(
    ("old", "new", "verdict", "times"),
    [
        (measured(10), measured(12), "slower", (10, 12)),
        (measured(10), measured(20, 1.4), "cannot tell", (10, 20)),
        (measured(20, 1.4), measured(10), "cannot tell", (20, 10)),
        (measured(10), measured(20, chain=10e-6, waiting=0.5), "cannot tell", (10, 20)),
        (measured(10, waiting=0.3), measured(12, waiting=0.3), "cannot tell", (10, 12)),
        (measured(10), measured(40, 1.4), "slower", (10, 40)),
        (measured(20, 1.4), measured(40, 1.6), "slower", (20, 40)),
        (measured(15, 1.4), measured(20), "slower", (15, 20)),
        (measured(20, 1.4, calm=10), measured(20, calm=20), "slower", (10, 20)),
        (measured(10, calm=9), measured(10, calm=9), "cannot tell", (10, 10)),
    ],
)
def test_what_the_machine_may_have_done_is_not_laid_to_the_code(compare, old, new, verdict, times):
    row = compare(old, new).rows["a", "cpu"]
    assert row["verdict"] == verdict
    assert (1e6 * row["old_s"], 1e6 * row["new_s"]) == pytest.approx(times)


def test_a_measurement_on_the_cpu_records_the_state_of_its_machine(compare):
    document = json.loads(kernroof.measure(int, samples=40).to_json())
    assert 0 <= document["results"][0]["unsteadiness"]["waiting"] < 1
    assert document["results"][0]["device"] == kernroof.analyze(int).device
    assert compare(document, document).rows["call", "cpu"]["unsteady"] is not None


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


def test_analyses_are_read(compare):
    src, dst = ps.fields("src, dst: float64[1D]")
    kernel = ps.create_kernel(ps.Assignment(dst[0], src[0]), function_name="copy").compile()
    document = json.loads(kernroof.analyze(kernel, src=np.ones(50), dst=np.ones(50)).to_json())
    assert compare(document, document).rows["copy float64 50", "cpu"]["unsteady"] is not None
    del document["results"][0]["unsteadiness"]
    row = compare(document, document).rows["copy float64 50", "cpu"]
    assert row["old_s"] == document["results"][0]["time_s"]
    assert row["interval"][0] < 0 < row["interval"][1]
    wrong = document | {"results": [document["results"][0] | {"check": "different"}]}
    assert compare(document, wrong).status == 1


def test_the_profile_of_a_call_on_the_cpu_is_read(compare):
    profile = kernroof.analyze(lambda: sum(range(99)), name="total")
    document = json.loads(profile.to_json())
    [(key, row)] = compare(document, document).rows.items()
    assert key == ("total", "cpu") and row["unsteady"] is not None
    assert row["old_s"] == profile.time_s
