"""The GPU model beside measurement.

    python -m benchmarks.models.accuracy_gpu times MACHINE.json       at four sizes
    python -m benchmarks.models.accuracy_gpu bytes MACHINE.json       beside Nsight Compute's ncu
    python -m benchmarks.models.accuracy_gpu schedules MACHINE.json   beside the fixed rules' tiles

MACHINE.json is what `kernroof probe -d gpu --json` wrote for this GPU. Needs CuPy.
"""

import csv
import json
import statistics
import subprocess
import sys
from typing import Any

import cupy as cp

import kernroof
from benchmarks.models.sweeps import Sweep, development, held_out
from benchmarks.report import heading, row
from kernroof import _native

SETS = {"development": list(development()), "held out": list(held_out())}
SIZES = {"1 MB, warm": 1e6, "12 MB, warm": 12e6, "100 MB, cold": 1e8, "2 GB, cold": 2e9}
METRICS = ["dram__bytes_read.sum", "dram__bytes_write.sum"]


def schedules_of(sweep: Sweep, size: float, machine: str, every: bool = False) -> Any:
    cache = "cold" if size > 5e7 else "warm"
    return json.loads(
        _native.gpu_schedules(sweep.kernel, sweep.arrays(cp, size), cache, machine, every)
    )


def summary(errors: list[float]) -> None:
    mean, worst = statistics.mean(map(abs, errors)), max(errors, key=abs)
    print(f"\nMean error {mean:.1%}, worst {worst:+.1%}, over {len(errors)} cases.", flush=True)


def times(machine: str) -> None:
    for name, sweeps in SETS.items():
        heading(name, *SIZES, "limiter at 2 GB")
        errors = []
        for sweep in sweeps:
            checked = kernroof.analyze(sweep.kernel, machine=machine, **sweep.arrays(cp, 12e6))
            assert checked.check in ("identical", "close"), checked
            cells = []
            for size in SIZES.values():
                [chosen] = schedules_of(sweep, size, machine)
                errors.append(chosen["predicted"]["time_s"] / chosen["measured_s"] - 1)
                cells.append(f"{1e6 * chosen['measured_s']:.4g} µs, {errors[-1]:+.0%}")
            row(sweep.label, *cells, chosen["predicted"]["busy_s"][0][0])
        summary(errors)


def counted_launches(machine: str) -> None:
    """Runs under ncu, which counts the last launch of each sweep."""
    for sweep in [*SETS["development"], *SETS["held out"]]:
        arrays = sweep.arrays(cp, 2e9)
        [launch] = kernroof.model(sweep.kernel, machine=machine, **arrays).launches
        print("predicted", sum(launch["prediction"]["memory"].values()), flush=True)
        sweep.kernel(**arrays)
        cp.cuda.profiler.start()
        sweep.kernel(**arrays)
        cp.cuda.Device().synchronize()
        cp.cuda.profiler.stop()


def dram_bytes(machine: str) -> None:
    flags = "--profile-from-start off --clock-control none --cache-control none --csv --page raw"
    command = ["ncu", *flags.split(), "--print-units", "base", "--metrics", ",".join(METRICS)]
    command += [sys.executable, "-m", __spec__.name, "counted", machine]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    predicted = [float(line.split()[1]) for line in lines if line.startswith("predicted")]
    launches = list(csv.DictReader(line for line in lines if line.startswith('"')))[1:]
    counted = [sum(float(launch[name].replace(",", "")) for name in METRICS) for launch in launches]
    pairs = zip(predicted, counted, strict=True)
    for name, sweeps in SETS.items():
        heading(name, "ncu, MB", "model, MB", "error")
        errors = []
        for sweep in sweeps:
            ours, theirs = next(pairs)
            errors.append(ours / theirs - 1)
            row(sweep.label, f"{theirs / 1e6:.0f}", f"{ours / 1e6:.0f}", f"{errors[-1]:+.1%}")
        summary(errors)


def schedules(machine: str) -> None:
    heading("600 MB, µs", "as run", "by the rules", "the model's first", "the fastest", "tiles")
    for sweep in [*SETS["development"], *SETS["held out"]]:
        if any(word in sweep.label for word in ("transpos", "interleaved", "every", "19-point")):
            chosen, *others = schedules_of(sweep, 6e8, machine, every=True)
            first = min(others, key=lambda other: other["predicted"]["time_s"])
            fastest = min(others, key=lambda other: other["measured_s"])
            columns = (chosen, others[0], first, fastest)
            row(
                sweep.label,
                *(f"{1e6 * column['measured_s']:.0f}" for column in columns),
                len(others),
            )


if __name__ == "__main__":
    jobs = {
        "times": times,
        "bytes": dram_bytes,
        "schedules": schedules,
        "counted": counted_launches,
    }
    if len(sys.argv) != 3 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](sys.argv[2])
