"""kernroof probe and its file. Rates vary, so these check what holds on every machine."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import kernroof
import kernroof.stencils as ps
from commands import CALL, PRELUDE, command
from paths import ROOT


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """One run of the command, on two threads at most, and the file that it wrote."""
    path = tmp_path_factory.mktemp("probe") / "node.json"
    done = command("probe", "-d", "CPU", "--json", path, OMP_NUM_THREADS="2")
    assert done.returncode == 0, done.stderr
    return done, path


def described(path):
    [result] = json.loads(path.read_text("utf-8"))["results"]
    return result


def edited(path, folder, **changes):
    copy = folder / "edited.json"
    copy.write_text(json.dumps({"format": 1, "results": [described(path) | changes]}), "utf-8")
    return copy


def analyze_copy(machine):
    src, dst = ps.fields("src, dst: float64[1D]")
    kernel = ps.create_kernel(ps.Assignment(dst[0], src[0]))
    return kernroof.analyze(kernel, src=np.ones(500), dst=np.ones(500), machine=machine)


def test_the_file_describes_the_cores_that_may_be_used(probed):
    cpu = described(probed[1])
    details = cpu["details"]["cpu"]
    assert set(details["layout"]["cpus"]) == os.sched_getaffinity(0)
    threads = [team["threads"] for team in details["scaling"]]
    assert threads in ([1], [1, 2])
    assert threads[-1] == cpu["processor"]["threads"]
    memory = details["scaling"][-1]["memory"]
    best = max(memory["copy_bytes_per_s"], memory["streaming_copy_bytes_per_s"])
    assert cpu["memory_bytes_per_s"] == cpu["memory"]["copy_bytes_per_s"] >= best
    levels = [cache["level"] for cache in cpu["caches"]]
    assert [latency["level"] for latency in cpu["details"]["latencies"]] == [*levels, None]
    assert set(cpu["flops_per_s"]) == {"float32", "float64"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_carried_file_shows_what_the_probe_showed(probed, tmp_path, encoding):
    done, path = probed
    (tmp_path / "carried").write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert command("probe", "-m", tmp_path / "carried").stdout == done.stdout


def test_python_finds_the_probe_in_the_cache(probed, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    machine = kernroof.probe(cached=True)
    assert machine.details == described(probed[1])["details"]
    assert json.loads(machine.to_json())["results"][0]["device"] == machine.device
    assert machine.device in str(machine)


def test_a_small_call_gets_the_ceilings_of_one_thread_from_the_file(probed, tmp_path):
    result = analyze_copy(edited(probed[1], tmp_path, device="Elsewhere"))
    cpu = described(probed[1])
    one = cpu["details"]["cpu"]["scaling"][0] if cpu["processor"]["threads"] > 1 else cpu
    assert (result.threads, result.machine["flops_per_s"]) == (1, one["flops_per_s"])
    assert (result.device, result.machine["device"]) == (cpu["device"], "Elsewhere")
    assert "other_device" in [warning["kind"] for warning in result.warnings]


def test_the_analyze_command_takes_the_file(probed, tmp_path):
    (tmp_path / "script.py").write_text(PRELUDE + CALL, "utf-8")
    done = command("analyze", "script.py", "-m", probed[1], folder=tmp_path)
    assert "ceilings from the machine file" in done.stdout, done.stderr


def test_a_file_without_the_device_or_with_a_bad_rate_is_refused(probed, tmp_path):
    gpu = {"kind": "gpu", "multiprocessors": 1}
    with pytest.raises(ValueError, match="describes no CPU"):
        analyze_copy(edited(probed[1], tmp_path, processor=gpu))
    with pytest.raises(ValueError, match="not positive"):
        analyze_copy(edited(probed[1], tmp_path, overhead_s=0))
    with pytest.raises(FileNotFoundError):
        analyze_copy(tmp_path / "absent.json")


def test_a_gpu_is_shown_from_its_file_with_nominal_figures_and_gaps(probed, tmp_path):
    gpu = {
        "compute_capability": [9, 0],
        "memory_bytes": 8e10,
        "multiprocessor": {"threads": 2048, "blocks": 32, "registers": 65536, "shared_bytes": 1},
        "nominal_clock_hz": 2e9,
        "nominal_flops_per_s": {"float32": 8e13, "float64": 4e13},
        "l1_read_bytes_per_s": 3e13,
        "tensor_cores": [{"format": "fp16", "flops_per_s": 6e14, "nominal_flops_per_s": 1e15}],
    }
    gap = {"part": "fp8", "reason": "no room", "failed": True}
    latencies = [{"level": 1, "time_s": 16e-9}]
    path = edited(
        probed[1],
        tmp_path,
        processor={"kind": "gpu", "multiprocessors": 132},
        caches=[],
        flops_per_s={"float32": 6e13, "float64": 2e13},
        details={"clock_hz": 2e9, "latencies": latencies, "gpu": gpu, "noisy": [], "gaps": [gap]},
    )
    done = command("probe", "-m", path)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "L1 30.0 TB/s 16.0 ns 32" in lines, done.stderr
    assert "float32 60.0 TFLOP/s, 75% of the nominal 80.0 TFLOP/s" in lines
    assert "tensor fp16 600 TFLOP/s, 60% of the nominal 1.00 PFLOP/s" in lines
    assert "fp8 was not measured: no room" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-d", "tpu"], "give cpu, gpu or gpu:N"),
        (["-d", "cpu,gpu:999"], "GPU"),
        (["-m", "absent.json"], "cannot be read"),
        (["-m", Path(__file__)], "no machine file"),
        (["-m", ROOT / "crates/model/tests/cpu/small.yml"], "kernroof model"),
        (["--json", "absent/node.json"], "cannot be written"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_measured(arguments, words, tmp_path):
    done = command("probe", *arguments, folder=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.gpu
def test_a_gpu_is_described_without_a_failure_and_within_its_nominal_peaks():
    machine = kernroof.probe("gpu", cached=True)
    print(machine, machine.to_json())
    assert [gap for gap in machine.details["gaps"] if gap["failed"]] == []
    assert [latency["level"] for latency in machine.details["latencies"]] == [1, 2, None]
    for dtype, nominal in (machine.details["gpu"]["nominal_flops_per_s"] or {}).items():
        assert machine.flops_per_s[dtype] <= 1.05 * nominal
