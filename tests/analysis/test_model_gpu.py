"""The GPU model through its front doors. Only the last test needs a GPU."""

import json
import subprocess
import sys

import pytest

import kernroof
import kernroof.stencils as ps

COPY = "float a[N], b[N];\nfor (int i = 0; i < N; ++i) b[i] = a[i];\n"


def jacobi():
    src, dst = ps.fields("src, dst: float32[2D]")
    return ps.create_kernel(
        ps.Assignment(dst[0, 0], src[1, 0] + src[-1, 0] + src[0, 1] + src[0, -1])
    )


def test_a_large_stencil_moves_each_cell_once_at_the_copy_rate_of_the_file():
    found = kernroof.model(jacobi(), shape=(16384, 16384), machine="H100")
    assert (found.limiter, found.flops_per_iteration) == ("memory", 3)
    memory = found.links[-1]
    assert (memory["loaded_lines"], memory["stored_lines"]) == pytest.approx((1, 1), rel=0.02)
    assert found.time_s == pytest.approx(8 * 16384**2 / 3.04e12, rel=0.05)
    assert "limited by memory" in str(found)


def test_the_command_sweeps_c_from_launch_over_l2_to_memory(tmp_path):
    (tmp_path / "copy.c").write_text(COPY)
    flags = ["model", "copy.c", "-m", "h100", "-DN=256-268435456:3log2", "--json", "out.json"]
    table = subprocess.check_output([sys.executable, "-m", "kernroof", *flags], cwd=tmp_path)
    assert [line.split()[0] for line in table.splitlines()] == [
        b"N",
        b"256",
        b"262144",
        b"268435456",
    ]
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [result["limiter"] for result in results[::2]] == ["launch", "memory"]
    assert [result["links"][-1]["loaded_lines"] for result in results] == pytest.approx(
        [0, 0, 1], abs=0.01
    )


def test_a_gpu_takes_iterations_in_order_along_one_axis_only():
    scan = "float a[N]; for (int i = 1; i < N; ++i) a[i] += a[i-1];"
    assert kernroof.model(scan, N=10**6, machine="h100").limiter == "latency"
    front = """float a[N][N];
    for (int j = 1; j < N; ++j) for (int i = 1; i < N; ++i) a[j][i] = a[j][i-1] + a[j-1][i];"""
    with pytest.raises(ValueError, match=r'needs "a.*in order'):
        kernroof.model(front, N=99, machine="h100")


def test_an_unknown_machine_is_told_the_shipped_ones():
    with pytest.raises(OSError, match=r"or one of .*h100"):
        kernroof.model(COPY, N=99, machine="h101")


@pytest.mark.gpu
def test_an_analysis_predicts_and_names_the_gain_of_a_dense_layout():
    import cupy

    src = cupy.ones((4096, 4 * 4096), "float32")
    found = kernroof.analyze(jacobi(), src=src[:, ::4], dst=cupy.zeros((4096, 4096), "float32"))
    assert found.prediction["parts"][0]["name"] in ("memory", "L1", "L2")
    assert "lie apart" in found.advice[0] and "× faster" in found.advice[0]
