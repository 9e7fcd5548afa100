"""How often `kernroof compare` fails identical code on the CPU, and what it still catches there.

Runs a suite of six NumPy calls in separate processes: as it is, with 20% more calls and with twice
as many. Every ordered pair of runs is compared with the command's defaults. The targets: at most 1
in 30 pairs of identical code exits 1, a doubling is caught, and on a quiet machine also 20%.

    python -m benchmarks.timing.unsteady             # on a quiet machine
    python -m benchmarks.timing.unsteady --busy 3    # beside three processes that work in bursts
    python -m benchmarks.timing.unsteady --busy 0    # on a machine that others keep busy
"""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.report import heading, row

SUITE = """
import sys
import numpy as np
import kernroof.bench as bench

CALLS = range(int(sys.argv.pop(1)))

@bench.register()
@bench.axis.power_of_two("Elements", [10, 12, 14])
@bench.axis.string("T", ["f4", "f8"])
@bench.option.is_cpu_only()
def negate(state):
    x = np.ones(state.get_int64("Elements"), state.get_string("T"))
    y = np.empty_like(x)

    def launcher(launch):
        for _ in CALLS:
            np.negative(x, out=y)

    state.exec(launcher)

bench.run_all_benchmarks(sys.argv)
"""
NEIGHBOUR = """
import random, time
numbers = [random.random() for _ in range(200_000)]
while True:
    end = time.monotonic() + random.expovariate(1)
    while time.monotonic() < end:
        sorted(numbers[: random.randrange(len(numbers))])
    time.sleep(random.expovariate(1))
"""
CALLS = {"identical": 20, "20% more": 24, "doubled": 40}


@contextlib.contextmanager
def neighbours(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def measure(folder: Path, runs: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "suite.py").write_text(SUITE)
    for number, calls in itertools.product(range(runs), CALLS.values()):
        file = folder / f"{calls}-{number}.json"
        command = [sys.executable, str(folder / "suite.py"), str(calls), "--json", str(file)]
        subprocess.run(command, check=True, capture_output=True)


def compare(pairs: Iterable[tuple[Path, Path]]) -> list[list[dict[str, Any]]]:
    """The rows of each comparison."""
    reports = []
    for old, new in pairs:
        command = [sys.executable, "-m", "kernroof", "compare", str(old), str(new), "--json", "-"]
        done = subprocess.run(command, stdout=subprocess.PIPE)
        reports.append(json.loads(done.stdout)["results"])
        assert done.returncode == any(case["regression"] for case in reports[-1])
    return reports


def judge(folder: Path) -> dict[str, float]:
    """Prints the table, and returns each version's share of pairs that exit 1."""
    heading("new code", "pairs that exit 1", "cases called a regression", "unsteady", "changes")
    old, shares = sorted(folder.glob(f"{CALLS['identical']}-*.json")), {}
    for name, calls in CALLS.items():
        pairs = itertools.product(old, sorted(folder.glob(f"{calls}-*.json")))
        reports = compare((one, other) for one, other in pairs if one != other)
        failed = sum(any(case["regression"] for case in report) for report in reports)
        cases = [case for report in reports for case in report]
        changes = [case["change"] for case in cases]
        row(
            name,
            f"{failed} of {len(reports)}",
            f"{statistics.fmean(case['regression'] for case in cases):.0%}",
            f"{statistics.fmean(case['unsteady'] for case in cases):.0%}",
            f"{min(changes):+.0%} to {max(changes):+.0%}",
        )
        shares[name] = failed / len(reports)
    return shares


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--keep", type=Path, metavar="FOLDER", help="save the result files here")
    source.add_argument("--reuse", type=Path, metavar="FOLDER", help="judge files saved before")
    parser.add_argument("--busy", type=int, metavar="N", help="a busy machine, with N more jobs")
    parser.add_argument("--runs", type=int, default=6)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.reuse or flags.keep or Path(scratch)
        if not flags.reuse:
            with neighbours(flags.busy or 0):
                measure(folder, flags.runs)
        shares = judge(folder)
    smallest = "20% more" if flags.busy is None else "doubled"
    print(f"\nTargets: at most 1 in 30 for identical code, and 29 in 30 or more for {smallest}")
    return 0 if shares["identical"] <= 1 / 30 and shares[smallest] >= 29 / 30 else 1


if __name__ == "__main__":
    sys.exit(main())
