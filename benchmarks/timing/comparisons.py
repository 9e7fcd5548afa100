"""How often `kernroof compare` calls identical code changed, and how often it catches 3% more work.

Runs comparison_suite.py in 20 processes, and compares every pair of them with the command's
defaults. The targets, on a GPU: at most 1% called changed, and at least 95% caught.

    python -m benchmarks.timing.comparisons --keep FOLDER     # measure, and keep the files
    python -m benchmarks.timing.comparisons --reuse FOLDER    # judge kept files again; needs no GPU
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kernroof._cli import main as kernroof

SUITE = Path(__file__).with_name("comparison_suite.py")
SLOWED = "::slowed"

Rows = dict[str, list[dict[str, Any]]]


def measure(folder: Path, processes: int, device: str, limit: float) -> list[Path]:
    """Runs the suite in one process after another, and starts none after `limit` seconds."""
    deadline = time.monotonic() + limit
    files = [folder / f"run{number:02}.json" for number in range(processes)]
    command = [sys.executable, "-m", "pytest", SUITE.name, "-sqx", "-c", os.devnull, "--rootdir=."]
    command += ["-p", "kernroof._pytest", "-p", "no:cacheprovider"]
    environment = {"COMPARISON_DEVICE": device, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    workers = [
        subprocess.Popen(
            [*command, f"--kernroof-json={file.resolve()}"],
            cwd=SUITE.parent,
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        for file in files
    ]
    finished = []
    try:
        for worker in workers:
            wait_until_ready(worker)
        for worker, file in zip(workers, files, strict=True):
            if time.monotonic() > deadline:
                break
            output, _ = worker.communicate("go\n")
            if worker.returncode:
                sys.exit(output)
            finished.append(file)
    finally:
        for worker, file in zip(workers, files, strict=True):
            if file not in finished:
                worker.kill()
                worker.wait()
                file.unlink(missing_ok=True)
    return finished


def wait_until_ready(worker: subprocess.Popen[str]) -> None:
    output = ""
    for line in worker.stdout or ():
        if line == "ready\n":
            return
        output += line
    sys.exit(output)


def split(file: Path, folder: Path) -> tuple[Path, Path]:
    """A run as two files of the same 20 cases: as they are, and with the slowed ones put in."""
    document = json.loads(file.read_text("utf-8"))
    records = {record["name"]: record for record in document["results"]}
    plain = [record for name, record in records.items() if not name.endswith(SLOWED)]
    slowed = [
        records.get(record["name"] + SLOWED, record) | {"name": record["name"]} for record in plain
    ]
    paths = folder / f"plain-{file.name}", folder / f"slowed-{file.name}"
    for path, results in zip(paths, (plain, slowed), strict=True):
        path.write_text(json.dumps(document | {"results": results}), "utf-8")
    return paths


def compare(pairs: Iterable[tuple[Path, Path]], report: Path) -> Rows:
    """Each case's rows, over all pairs."""
    rows = defaultdict(list)
    # The command prints its table from Rust, past sys.stdout.
    terminal = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        for old, new in pairs:
            if kernroof(["compare", str(old), str(new), "--json", str(report)]) > 1:
                sys.exit(2)
            for row in json.loads(report.read_text("utf-8"))["results"]:
                rows[row["name"]].append(row)
    finally:
        os.dup2(terminal, 1)
    return rows


def share(rows: list[dict[str, Any]], *verdicts: str) -> float:
    return statistics.fmean(row["verdict"] in verdicts for row in rows)


def label(name: str) -> str:
    return name.partition("[")[2].rstrip("]")


def judge(files: list[Path], scratch: Path) -> bool:
    """Prints the tables, and returns whether both targets were met."""
    plain, slowed = zip(*(split(file, scratch) for file in files), strict=True)
    crossed = [(plain[i], slowed[j]) for i, j in itertools.permutations(range(len(files)), 2)]
    identical = compare(itertools.combinations(plain, 2), scratch / "report.json")
    changed = compare(crossed, scratch / "report.json")
    records = json.loads(files[0].read_text("utf-8"))["results"]
    print(f"{records[0]['device']}, timer {records[0]['timer']}, {len(files)} processes\n")

    print("| identical code | time | deviation between runs | interval | changed | cannot tell |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, rows in identical.items():
        time = statistics.median(row["old_s"] for row in rows)
        deviation = (statistics.fmean(row["change"] ** 2 for row in rows) / 2) ** 0.5
        reach = statistics.median((row["interval"][1] - row["interval"][0]) / 2 for row in rows)
        print(
            f"| {label(name)} | {1e6 * time:.2f} µs | {deviation:.2%} | ±{reach:.1%} "
            f"| {share(rows, 'slower', 'faster'):.1%} | {share(rows, 'cannot tell'):.0%} |"
        )

    print("\n| 3% more work | median change | called slower | a regression |\n|---|--:|--:|--:|")
    caught = []
    for name in (
        record["name"].removesuffix(SLOWED) for record in records if record["name"].endswith(SLOWED)
    ):
        rows = changed[name]
        caught.append(statistics.fmean(row["regression"] for row in rows))
        change = statistics.median(row["change"] for row in rows)
        print(f"| {label(name)} | {change:+.2%} | {share(rows, 'slower'):.1%} | {caught[-1]:.1%} |")

    false = share([row for rows in identical.values() for row in rows], "slower", "faster")
    print(f"\nIdentical code called changed: {false:.2%} (target: at most 1%)")
    print(f"3% caught as a regression, at worst: {min(caught):.1%} (target: at least 95%)")
    return false <= 0.01 and min(caught) >= 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--keep", type=Path, metavar="FOLDER", help="save the result files here")
    source.add_argument("--reuse", type=Path, metavar="FOLDER", help="judge files saved before")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--processes", type=int, default=20)
    parser.add_argument("--limit", type=float, default=50, help="seconds for starting processes")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if flags.reuse:
            files = sorted(flags.reuse.glob("run*.json"))
        else:
            files = measure(flags.keep or Path(scratch), flags.processes, flags.device, flags.limit)
        if len(files) < 2:
            sys.exit("two runs at least are needed")
        return 0 if judge(files, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
