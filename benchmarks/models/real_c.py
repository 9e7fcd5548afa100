"""Counts how much C kernroof reads as it comes, and checks its FLOPs and times.

python -m benchmarks.models.real_c CASES.txt [--only WORD] [--csv FILE] [-m MACHINE.json]

Paths start from the folder of CASES.txt. Each of its lines is a comment after `#`, a definition in
C after `:` that the sources need for linking, or a case of four parts between `|`:

    solver.c -I include --function sweep | -D N 99 | double *u = NEW(double, 99); | sweep(u);

The first has kernroof's arguments, and the second more of them for a run that is small. The third
and fourth are C that sets up that run and makes it without kernroof: see `reference.py`.
"""

import argparse
import csv
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.models.reference import Case, Figures, References
from benchmarks.report import heading, row

OUTCOMES = ("works", "upper bound", "refused", "obscure", "unchecked", "WRONG")
FLOP_TOLERANCE = 0.02
TIMINGS = 3
TIME_FACTOR = 3
"""The data differ, and with them the branches that are taken and the places in the caches."""


@dataclass
class Result:
    suite: str
    case: str
    outcome: str = ""
    flops: int | None = None
    counted_flops: int | None = None
    time_ratio: float | None = None
    reason: str = ""


class RefusedError(Exception):
    pass


def read_cases(path: Path) -> tuple[list[Case], str]:
    """The cases, and the definitions."""
    lines = [line for line in path.read_text().splitlines() if line and line[0] != "#"]
    definitions = "\n".join(line[1:] for line in lines if line[0] == ":")
    parts = (line.split("|", 3) for line in lines if line[0] != ":")
    cases = [
        Case(tuple(shlex.split(own)), tuple(shlex.split(small)), setup, run.strip())
        for own, small, setup, run in parts
    ]
    return cases, definitions


def predict(command: list[str], *arguments: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "out.json"
        words = [*command, *arguments, "-P", "LC", "--json", str(saved)]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RefusedError(done.stderr.strip().removeprefix("error: "))
        return json.loads(saved.read_text())["results"][0]


def kind_of_refusal(message: str) -> str:
    """All the cases are valid C, so a syntax error explains nothing."""
    has_place = re.match(r"\S+:\d+:\d+: ", message)
    return (
        "refused" if has_place and not re.search("not valid C|expected ;", message) else "obscure"
    )


def judge(result: Result, found: dict[str, Any], reference: Figures | None) -> None:
    result.flops = round(found["iterations"] * found["flops_per_iteration"])
    if reference is None:
        result.outcome = "unchecked"
        return
    result.counted_flops = reference.flops
    result.time_ratio = round(found["benchmark"]["time_s"] / reference.seconds, 2)
    excess = (result.flops - reference.flops) / max(reference.flops, 1)
    has_warned = any("data decide a branch" in warning for warning in found["warnings"])
    if excess < -FLOP_TOLERANCE or (excess > FLOP_TOLERANCE and not has_warned):
        result.outcome, result.reason = "WRONG", "FLOPs"
    elif not 1 / TIME_FACTOR <= result.time_ratio <= TIME_FACTOR:
        result.outcome, result.reason = "WRONG", "time"
    elif abs(excess) <= FLOP_TOLERANCE:
        result.outcome = "works"
    else:
        result.outcome = "upper bound"


def try_case(case: Case, command: list[str], references: References) -> Result:
    result = Result(case.source.parts[0], case.label)
    try:
        if case.small:
            predict(command, *case.arguments, "-p", "ECMData")
        found = predict(command, *case.arguments, *case.small, "-p", "Benchmark", "--iterations=5")
    except RefusedError as refusal:
        result.outcome = kind_of_refusal(str(refusal))
        result.reason = str(refusal).partition("\n")[0].rpartition(f"{case.source.parent}/")[2]
        return result
    judge(result, found, references.of(case))
    return result


def outcome_of(case: Case, command: list[str], references: References) -> Result:
    """Other processes can spoil either time, so times that disagree are taken again."""
    for _ in range(TIMINGS):
        result = try_case(case, command, references)
        if result.reason != "time":
            break
    return result


def summarize(results: list[Result]) -> None:
    heading("Suite", "Cases", *OUTCOMES)
    for suite in [*dict.fromkeys(result.suite for result in results), "all"]:
        counts = Counter(result.outcome for result in results if suite in (result.suite, "all"))
        row(suite, counts.total(), *(counts[outcome] for outcome in OUTCOMES))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", type=Path)
    parser.add_argument("--only", action="append", help="cases whose arguments have this word")
    parser.add_argument("--csv", type=argparse.FileType("w"))
    parser.add_argument("-m", "--machine", type=os.path.abspath)
    parser.add_argument("--builds", type=os.path.abspath, help="keeps the references' programs")
    options = parser.parse_args()
    cases, definitions = read_cases(options.cases)
    command = ["kernroof", "model", *(["-m", options.machine] if options.machine else [])]
    os.chdir(options.cases.parent)
    results = []
    heading("Suite", "Case", "Outcome", "FLOPs", "Counted", "Time / original's", "Reason")
    with tempfile.TemporaryDirectory() as folder:
        references = References(cases, definitions, Path(options.builds or folder))
        for case in cases:
            if any(word in " ".join(case.arguments) for word in options.only or [""]):
                results.append(outcome_of(case, command, references))
                row(*("" if cell is None else cell for cell in asdict(results[-1]).values()))
    summarize(results)
    if options.csv:
        writer = csv.DictWriter(options.csv, list(asdict(results[0])), lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(asdict, results))


if __name__ == "__main__":
    main()
