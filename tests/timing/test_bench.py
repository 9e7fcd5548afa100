"""Benchmark suites on the CPU: the command, the flags and the files."""

import csv
import functools
import json
import os
import re
import signal
import statistics
import subprocess
import sys

import pytest

import kernroof
from suites import QUICK, figure, run_suite

SWEEP = """
    def sweep(state):
        state.add_summary("Seen", repr(state.get_axis_values()))
        state.exec(nothing)

    benchmark = cpu(sweep).add_int64_power_of_two_axis("N", [2, 4])
    benchmark.add_float64_axis("Q", [0.5]).add_string_axis("T", ["a", "b"])
    bench.run_all_benchmarks(sys.argv)
"""
THREE_STATES = """
    def steps(state):
        if state.get_int64("N") == 2:
            {}
        state.exec(nothing)

    cpu(steps).add_int64_axis("N", [1, 2, 3])
    bench.run_all_benchmarks(sys.argv)
"""


@pytest.fixture
def run(tmp_path):
    return functools.partial(run_suite, tmp_path)


def test_the_first_axis_varies_fastest_and_results_go_to_standard_output(run):
    done = run(SWEEP, *QUICK)
    assert done.returncode == 0
    states = done.result["sweep"]
    assert [(state.state_name, figure(state, "nv/python/Seen")) for state in states] == [
        (f"N=2^{n} Q=0.5 T={t}", repr({"N": 2**n, "Q": 0.5, "T": t})) for t in "ab" for n in (2, 4)
    ]
    assert re.search(r"\| 2\^4 = 16 \| 0.5 \| b \|.*\| +5x \| +[\d.]+ [nu]s \|", done.stdout)
    assert "[4/4] sweep [N=2^4 Q=0.5 T=b]\n" in done.stderr


def test_flags_replace_axes_for_each_choice_of_a_benchmark(run):
    flags = [
        "-a",
        "T=c",
        "-b",
        "0",
        "-a",
        "N=[5:6]",
        "-b",
        "sweep",
        "-a",
        "Q=[1e-7]",
        "-a",
        "N=1e6",
    ]
    done = run(SWEEP, *QUICK, "-q", *flags)
    names = [state.name() for state in done.result["sweep"]]
    assert names == ["N=5 Q=0.5 T=c", "N=6 Q=0.5 T=c", "N=1000000 Q=1e-07 T=c"]
    assert done.stdout == done.stderr == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-a", "N=[1:9:0]"], "the stride is 0"),
        (["-a", "N=1e6x"], '"1e6x" is not an int64'),
        (["-a", "M=1"], 'the axes are "N", "Q", "T"'),
        (["-a", "N=[1:1000000000]"], "100000 values at most"),
        (["-a", "N=[1:50000]", "-a", "Q=[1:50000]"], "beyond 100000 states"),
        (["--lock-gpu-clocks", "base"], "sudo nvidia-smi --lock-gpu-clocks=tdp,tdp"),
        (["--csv", "suite.py"], "--csv would overwrite the script"),
        (["--csv", "out.json"], "--csv would overwrite the file of --jsonbin"),
        (["--jsonbin", "stdout"], "give it a path"),
        (["--csv", "suite.py/out.csv"], "cannot be written"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(run, flags, message):
    done = run(SWEEP, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and message in done.stderr


def test_a_benchmark_for_a_missing_gpu_is_refused_but_can_be_listed_or_left_out(run):
    script = "def gpu(state): pass\nbench.register(gpu)\ncpu(lambda state: state.exec(nothing))"
    run = functools.partial(run, script, CUDA_VISIBLE_DEVICES="")
    refused = run()
    assert refused.returncode == 2 and "set_is_cpu_only" in refused.stderr
    assert "## [0] gpu (1 configuration)" in run("--list").stdout
    assert run("-b", "1", *QUICK).returncode == 0


def test_information_is_printed_in_place_of_a_run(run):
    assert "* N : int64 [pow2] = 2, 4" in run(SWEEP, "-l").stdout
    listed = json.loads(run(SWEEP, "--jsonlist-benches").stdout)
    assert [axis["name"] for axis in listed["benchmarks"][0]["axes"]] == ["N", "Q", "T"]
    done = run(SWEEP, "--help")
    assert (done.returncode, done.result) == (0, None) and "--max-noise" in done.stdout


@pytest.mark.parametrize("statement", ["1 / 0", "state.exec(lambda launch: 1 / 0)", "sys.exit(0)"])
def test_a_state_that_raises_is_shown_and_the_rest_run(run, statement):
    done = run(THREE_STATES.format(statement), *QUICK, "-q")
    assert done.returncode == 1
    assert [state.is_skipped for state in done.result["steps"]] == [False, True, False]
    assert "error: steps [N=2]: Unexpected error" in done.stderr
    assert f"in steps\n    {statement}" in done.stderr


def test_plain_python_runs_a_suite_to_the_same_exit_status(run):
    prelude = "import sys, kernroof.bench as bench\n"
    script = """
        bench.register(lambda state: 1 / 0).set_is_cpu_only(True)
        bench.run_all_benchmarks(sys.argv)
    """
    done = run(script, command=(), prelude=prelude)
    assert done.returncode == 1 and "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -signal.SIGKILL)])
def test_finished_states_survive_the_end_of_the_process(run, tmp_path, name, status):
    statement = f"state.exec(lambda launch: os.kill(os.getpid(), signal.{name}))"
    done = run(THREE_STATES.format(statement), *QUICK, "--csv", "a/b.csv", "--md", "out.md")
    assert done.returncode == status
    first, *rest = done.result["steps"]
    assert len(first.samples) == 5
    assert all("ended before" in state.skip_reason for state in rest)
    rows = csv.DictReader((tmp_path / "a" / "b.csv").read_text().splitlines())
    assert [row["Skipped"] for row in rows] == ["No", "Yes", "Yes"]
    assert re.search(r"\| 1 \| +5x", (tmp_path / "out.md").read_text())
    assert "Pass: CpuOnly" in done.stdout
    assert ("# Benchmark Results" in done.stdout) == (name == "SIGINT")


def test_the_summaries_are_the_statistics_of_the_sample_file(run, tmp_path):
    script = """
        def total(state):
            state.add_element_count(60, "Items")
            state.add_element_count(40)
            state.add_global_memory_reads(2048, "Read")
            state.add_global_memory_writes(52)
            state.exec(lambda launch: sum(range(100)))
        cpu(total)
    """
    state = run(script, "--target-samples", "21").result["total"][0]
    mean, ordered = statistics.mean(state.samples), sorted(state.samples)
    expected = {
        "sample_size": 21,
        "time/cpu/mean": mean,
        "time/cpu/stdev/relative": statistics.stdev(state.samples) / mean,
        "time/cpu/q1": ordered[5],
        "time/cpu/median": ordered[10],
        "time/cpu/max": ordered[20],
        "bw/item_rate": 100 / mean,
        "bw/global/bytes_per_second": 2100 / mean,
    }
    found = {key: figure(state, f"nv/cpu_only/{key}") for key in expected}
    assert found == pytest.approx(expected, rel=1e-3, abs=0)
    assert figure(state, "nv/element_count/Items") == 60
    document = json.loads((tmp_path / "out.json").read_text())
    assert document["meta"]["kernroof"]["version"] == kernroof.__version__
    assert document["benchmarks"][0]["states"][0]["gpu_timer"] is None


def test_kernroof_compare_reads_the_files(run, tmp_path):
    run(SWEEP, *QUICK)
    command = [sys.executable, "-m", "kernroof", "compare", "out.json", "out.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "T=b" in done.stdout, done
    states = json.loads((tmp_path / "out.json").read_text())["benchmarks"][0]["states"]
    assert all(state["unsteadiness"]["least_crowding"] > 0 for state in states)


@pytest.mark.parametrize(
    ("flags", "criterion"),
    [
        (["--precision", "50"], "steady"),
        (["--min-time", "0", "--max-noise", "1000"], "stdrel"),
        (["--stopping-criterion", "entropy", "--max-angle", "90", "--min-r2", "0"], "entropy"),
    ],
)
def test_flags_overrule_the_criterion_of_the_script(run, flags, criterion):
    script = """
        @bench.register()
        @bench.option.is_cpu_only()
        @bench.option.criterion_param_int64("target-samples", 3)
        def rule(state):
            state.add_summary("Rule", state.get_stopping_criterion())
            state.exec(nothing)
    """
    state = run(script, "--min-samples", "40", *flags).result["rule"][0]
    assert figure(state, "nv/python/Rule") == criterion
    assert 40 <= len(state.samples) <= 100


def test_a_timeout_ends_sampling_with_a_warning(run):
    done = run(THREE_STATES.format("pass"), "--target-samples", "1e8", "--timeout", "0")
    assert [len(state.samples) for state in done.result["steps"]] == [3, 3, 3]
    assert "warning: steps [N=1]: time ran out" in done.stderr


def test_profile_times_one_launch_after_the_warm_up(run):
    script = """
        def launcher(launch):
            print("launched")
        cpu(lambda state: state.exec(launcher))
    """
    done = run(script, "--profile", "-q")
    assert done.stdout == "launched\n" * 2
    assert len(done.result["<lambda>"][0].samples) == 1
    assert run(script, "--profile", "-q", "--cold-warmup-runs", "3").stdout == "launched\n" * 4


def test_skip_time_skips(run):
    (state,) = run(SWEEP, "--skip-time", "10", "-a", "N=1", "-a", "T=a").result["sweep"]
    assert "less than the skip time" in state.skip_reason


def test_only_what_the_timer_encloses_counts(run):
    script = """
        def part(state):
            def launcher(launch, timer):
                time.sleep(0.02)
                timer.start()
                time.sleep(0.001)
                timer.stop()
                time.sleep(0.02)
            state.exec(launcher, timer=True)
        cpu(part)
    """
    assert 0.001 <= min(run(script, *QUICK).result["part"][0].samples) < 0.02


def test_text_stays_text_in_every_format(run, tmp_path):
    text = '=1+1,"a"|<b>*c*\n```'
    script = f"""
        def odd(state):
            state.add_summary({text!r}, {text!r})
            state.exec(nothing)
        cpu(odd).set_name({text!r}).add_string_axis("T", [{text!r}])
    """
    done = run(script, *QUICK, "--csv", "out.csv")
    assert done.result[text][0].point == {"T": text}
    with open(tmp_path / "out.csv", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["Benchmark"] == row["T"] == row[f"'{text}"] == f"'{text}"
    lines = done.stdout.splitlines()
    assert sum(line.startswith("```") for line in lines) == 2
    table = [re.sub(r"\\.", "", line) for line in lines if line.startswith("|")]
    assert [line.count("|") for line in table] == [6, 6, 6] and "<" not in "".join(table)


def test_json_on_standard_output_replaces_the_markdown_and_files_ignore_chdir(run):
    done = run(THREE_STATES.format("os.chdir('/')"), *QUICK, "--json", "stdout")
    assert len(json.loads(done.stdout)["benchmarks"][0]["states"]) == 3
    assert all(state.samples for state in done.result["steps"])


def test_the_commands_flags_count_for_a_script_that_passes_none(run):
    done = run(SWEEP.replace("(sys.argv)", "()"), *QUICK)
    assert [len(state.samples) for state in done.result["sweep"]] == [5] * 4


def test_a_renamed_file_does_not_take_the_samples_of_the_next_run(run, tmp_path):
    run("cpu(lambda state: state.exec(nothing))", *QUICK)
    old = (tmp_path / "out.json").rename(tmp_path / "old.json")
    run("cpu(lambda state: state.exec(lambda launch: time.sleep(0.002)))", *QUICK)
    with pytest.raises(ValueError, match="another run"):
        kernroof.bench.results.BenchmarkResult.from_json(old)


def test_what_a_script_forgets_is_pointed_out(run):
    assert "has to call state.exec()" in run("cpu(lambda state: None)").stderr
    empty = run("pass")
    assert empty.returncode == 2 and "no benchmark is registered" in empty.stderr


def first_on_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def test_the_rest_of_the_cuda_namespace_stays_and_an_installed_cuda_bench_does_not(run, tmp_path):
    (tmp_path / "site" / "cuda").mkdir(parents=True)
    (tmp_path / "site" / "cuda" / "other.py").write_text("")
    (tmp_path / "site" / "cuda" / "bench.py").write_text("raise SystemExit(9)")
    script = """
        import cuda.other, kernroof.bench.results
        from cuda.bench.results import BenchmarkResult
        assert BenchmarkResult is kernroof.bench.results.BenchmarkResult
        cpu(lambda state: state.skip("enough"))
    """
    assert run(script, PYTHONPATH=first_on_path(tmp_path / "site")).returncode == 0


def test_child_processes_can_import_cuda_bench_too(run, tmp_path):
    (tmp_path / "site" / "cuda").mkdir(parents=True)
    (tmp_path / "site" / "cuda" / "other.py").write_text("")
    (tmp_path / "site" / "cuda" / "bench.py").write_text("raise SystemExit(9)")
    script = """
        import multiprocessing, subprocess

        def name():
            return bench.__name__

        if __name__ == "__main__":
            code = "import cuda.bench.results, cuda.other; print(cuda.bench.__name__)"
            subprocess.run([sys.executable, "-c", code], check=True)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply_async(name).get(60))
            cpu(lambda state: state.skip("enough"))
    """
    done = run(script, "-q", PYTHONPATH=first_on_path(tmp_path / "site"))
    assert (done.returncode, done.stdout) == (0, "kernroof.bench\n" * 2)
