"""The ECM prediction against measurement, on one core of this computer.

It probes the CPU, and then runs each loop of a set in loops/ at a size for each cache and for
memory. The model was developed on one set, another was held out, and a third leaps through memory.
It takes about a minute, and needs the computer to itself.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.report import heading, row

LOOPS = Path(__file__).parent / "loops"
ELEMENT_BYTES = {"double": 8, "float": 4, "int": 4}
# The cases take turns, so that a slow spell of the computer spoils one round of each and no more.
# A case's time is the median of its fastest round.
MOST_ROUNDS = 8
MEASURING_ENDS_S = 70


@dataclass
class Case:
    source: Path
    level: str
    sizes: dict[str, int]
    times: list[float] = field(default_factory=list)

    def model(self, machine: Path, *flags: str) -> Any:
        sizes = [word for name, size in self.sizes.items() for word in ("-D", name, str(size))]
        return kernroof("model", str(self.source), "-m", str(machine), *sizes, *flags)["results"][0]

    def measure(self, machine: Path) -> None:
        samples = "3" if self.level == "memory" else "40"
        result = self.model(machine, "-p", "Benchmark", "-P", "LC", "--iterations", samples)
        self.times.append(result["benchmark"]["time_s"])


def kernroof(*arguments: str) -> Any:
    """The JSON document of a command."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "output.json"
        command = [sys.executable, "-m", "kernroof", *arguments, "--json", str(output)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(output.read_text())


def footprint(text: str, sizes: dict[str, int]) -> int:
    """The bytes of the arrays that a loop's file declares."""
    total = 0
    for element, names in re.findall(r"^(double|float|int) (.*);", text, re.MULTILINE):
        for axes in re.findall(r"(?:\[[^]]*\])+", names):
            factors = re.findall(r"\w+", axes)
            total += ELEMENT_BYTES[element] * math.prod(
                sizes.get(factor) or int(factor) for factor in factors
            )
    return total


def sizes_for(text: str, target: float) -> dict[str, int]:
    """The largest arrays within `target` bytes whose rows are four times as long as the other axes.

    The other axes leave four passes inside the stencil's margins. No length is a multiple of 64, so
    that rows do not meet in a cache's sets.
    """
    outer = [name for name in "LM" if f"[{name}]" in text]
    margin = max(map(int, re.findall(r"< [LM] - (\d+)", text)), default=0)

    def shape(length: int) -> dict[str, int]:
        sizes = dict.fromkeys(outer, max(length // 4, 2 * margin + 4)) | {"N": length}
        return {name: size - (size % 64 == 0) * 3 for name, size in sizes.items()}

    low, high = 1, 1 << 32
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if footprint(text, shape(middle)) <= target else (low, middle)
    return shape(max(low, 2 * margin + 16))


def working_sets(machine: Any) -> Iterator[tuple[str, float]]:
    """Half of L1, a quarter of each further cache, and well beyond them all."""
    cpu = machine["details"]["cpu"]
    inner = 0
    for cache, level in zip(cpu["layout"]["caches"], cpu["core"]["levels"], strict=False):
        size = min(cache["size_bytes"], level["effective_capacity_bytes"] or math.inf)
        yield f"L{cache['level']}", max(size / 4, 2 * inner) if inner else size / 2
        inner += size
    yield "memory", max(300e6, 4 * inner)


def report(cases: list[Case], predictions: list[Any]) -> None:
    heading("Loop", "Level", "Sizes", "Predicted", "Measured", "Middle round", "Error")
    errors: dict[str, list[float]] = {}
    for case, prediction in zip(cases, predictions, strict=True):
        cycles, measured = prediction["ecm"]["cycles"], min(case.times)
        scale, error = cycles / prediction["time_s"], prediction["time_s"] / measured - 1
        for group in (case.level, "all"):
            errors.setdefault(group, []).append(abs(error))
        middle = statistics.median(case.times)
        errors.setdefault("all, against the middle round", []).append(
            abs(prediction["time_s"] / middle - 1)
        )
        row(
            case.source.stem,
            case.level,
            " × ".join(map(str, case.sizes.values())),
            f"{cycles:.1f}",
            f"{measured * scale:.1f}",
            f"{middle * scale:.1f}",
            f"{error:+.0%}",
        )
    heading("Level", "Cases", "Mean error", "Worst", "Beyond 25%")
    for group, each in sorted(errors.items(), key=lambda item: item[0].startswith("all")):
        beyond = sum(error > 0.25 for error in each)
        row(group, len(each), f"{statistics.mean(each):.1%}", f"{max(each):.0%}", beyond)
    spread = statistics.mean(max(case.times) / min(case.times) - 1 for case in cases)
    print(f"\nTimes are cycles for a cache line of work, over {len(cases[0].times)} rounds.")
    print(f"The slowest round of a case took {spread:.0%} longer than its fastest, on average.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "set", nargs="?", default="development", choices=["development", "held_out", "columns"]
    )
    parser.add_argument("--machine", type=Path, help="an earlier probe of this computer")
    parser.add_argument("--incore-model", help="passed to kernroof model")
    options, start = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        machine = options.machine or Path(folder) / "machine.json"
        if not options.machine:
            machine.write_text(json.dumps(kernroof("probe", "--device", "cpu")))
        devices = json.loads(machine.read_text())["results"]
        cpu = next(device for device in devices if device["processor"]["kind"] == "cpu")
        print(f"{cpu['device']} at {cpu['details']['cpu']['core']['clock_hz'] / 1e9:.2f} GHz")
        cases = [
            Case(source, level, sizes_for(source.read_text(), size))
            for source in sorted((LOOPS / options.set).glob("*.c"))
            for level, size in working_sets(cpu)
        ]
        for _ in range(MOST_ROUNDS):
            before = time.monotonic()
            for case in cases:
                case.measure(machine)
            if 2 * time.monotonic() - before - start > MEASURING_ENDS_S:
                break
        flags = ["-p", "ECM", *(["-i", options.incore_model] if options.incore_model else [])]
        with ThreadPoolExecutor() as pool:
            report(cases, list(pool.map(lambda case: case.model(machine, *flags), cases)))


if __name__ == "__main__":
    main()
