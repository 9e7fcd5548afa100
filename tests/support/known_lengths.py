"""Calls of known length on the CPU and the GPU, and what a measurement of them should read."""

import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

MICROSECOND = 1e-6
SPIN = r"""
extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}"""

ignore_library_warnings = pytest.mark.filterwarnings("ignore")


def busy(microseconds):
    end = time.perf_counter() + microseconds * MICROSECOND
    while time.perf_counter() < end:
        pass


def kinds(measurement):
    return {warning.kind for warning in measurement.warnings}


def run_script(source):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def assert_reads(measurement, timer, microseconds):
    slack = {"cupti": 3, "events": 12, "synchronized": 300, "cpu": np.inf}[timer]
    assert measurement.timer == timer, str(measurement)
    assert -1.5 < measurement.median / MICROSECOND - microseconds < slack, str(measurement)


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def spin(cupy):
    """Launches a kernel that runs for so many microseconds on the GPU's own clock."""
    kernel = cupy.RawKernel(SPIN, "spin")

    def launch(microseconds, stream=None):
        with stream or cupy.cuda.get_current_stream():
            kernel((1,), (1,), (np.uint64(1000 * microseconds),))

    launch(0)
    return launch


@pytest.fixture
def side(cupy):
    return cupy.cuda.Stream(non_blocking=True)
