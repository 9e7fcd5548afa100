"""One NVBench suite under kernroof and under cuda-bench, both with their defaults.

    python -m benchmarks.timing.suites [--alone] [--timeout SECONDS] [FOLDER]

Needs a GPU, CuPy and, without --alone, cuda-bench. The result files are kept in FOLDER.
Targets: each sweep finishes 10 times sooner, start-up aside, and the times of kernels of 10 µs
and more repeat within 1% from process to process.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import heading, row
from kernroof.bench.results import BenchmarkResult, SubBenchmarkState

SUITE = Path(__file__).with_name("nvbench_suite.py")
REPEATS = 3
COLD, BATCH, WALL = "nv/cold/time/gpu/mean", "nv/batch/time/gpu/mean", "nv/python/Wall"

Run = dict[tuple[str, str], SubBenchmarkState]


def run(command: list[str], path: Path, timeout: float) -> Run:
    start = time.perf_counter()
    flags = ["--devices", "0", "--quiet", "--timeout", str(timeout), "--jsonbin", str(path)]
    subprocess.run([sys.executable, *command, str(SUITE), *flags], check=True)
    print(f"{path.stem}: {time.perf_counter() - start:.1f} s for the whole process", flush=True)
    sweeps = BenchmarkResult.from_json(path).values()
    return {
        (benchmark.name, state.name()): state
        for benchmark in sweeps
        for state in benchmark
        if not state.is_skipped
    }


def figure(state: SubBenchmarkState, tag: str) -> float:
    return float(state.summaries[tag].value or 0)


def spread(times: list[float]) -> float:
    return max(times) / min(times) - 1


def table(columns: list[str], rows: list[list[str]]) -> None:
    heading(*columns)
    for cells in rows:
        row(*cells)


def show_repeatability(runs: list[Run]) -> None:
    rows, worst = [], 0.0
    for key, first in runs[0].items():
        cold, batch = ([figure(run[key], tag) for run in runs] for tag in (COLD, BATCH))
        if min(cold) >= 10e-6:
            worst = max(worst, spread(cold), spread(batch))
        cells = [f"{1e6 * times[0]:.2f} | {spread(times):.2%}" for times in (cold, batch)]
        samples, wall = len(first.samples or []), figure(first, WALL)
        rows.append([" ".join(key), *cells, str(samples), f"{wall:.3f}"])
    table(["kernroof", "cold µs", "range", "batch µs", "range", "samples", "wall s"], rows)
    print(f"\nWidest range over {len(runs)} processes, from 10 µs on: {worst:.2%} (target 1%)\n")


def show_peer(runs: list[Run], peer: Run) -> None:
    def wall(run: Run, sweep: str) -> float:
        return sum(figure(state, WALL) for (name, _), state in run.items() if name == sweep)

    rows = [
        [" ".join(key), *(f"{1e6 * figure(state, tag):.2f}" for tag in (COLD, BATCH))]
        for key, state in peer.items()
    ]
    table(["cuda-bench", "cold µs", "batch µs"], rows)
    assert peer.keys() == runs[0].keys(), "the two did not measure the same states"
    rows = []
    for sweep in ("known", "negate"):
        ours, theirs = max(wall(run, sweep) for run in runs), wall(peer, sweep)
        rows.append([sweep, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}×"])
    table(["sweep", "cuda-bench s", "kernroof s, slowest run", "sooner (target 10×)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--alone", action="store_true", help="leave cuda-bench out")
    parser.add_argument(
        "--timeout", type=float, default=15, help="for each state; less only favours cuda-bench"
    )
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.folder or Path(scratch)
        command = ["-m", "kernroof", "bench"]
        runs = [run(command, folder / f"kernroof-{n}.json", flags.timeout) for n in range(REPEATS)]
        show_repeatability(runs)
        if not flags.alone:
            show_peer(runs, run([], folder / "cuda-bench.json", flags.timeout))


if __name__ == "__main__":
    main()
