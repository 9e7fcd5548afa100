"""Follows kernroof's advice on PolyBench as a user would, and counts the pieces that hold.

Each piece is pasted into a copy of the kernel's file, which is built and timed with PolyBench's own
harness. It holds if it gains at least half of what was promised: 2× of a promised 3×. The promise
is the prediction of `kernroof model`, or with `--analyze` the gain that `kernroof analyze` found.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.report import heading, row

ROUNDS = 3
FLAGS = ["-O3", "-march=native"]


@dataclass
class Copy:
    """A kernel's file with some advice followed."""

    original: Path
    options: list[str]
    flags: list[str]
    edits: list[dict] = field(default_factory=list)

    def following(self, advice: dict) -> "Copy":
        restrict = ["-DPOLYBENCH_USE_RESTRICT"] if "restrict" in advice else []
        flags = self.flags + advice.get("flags", [])
        return Copy(
            self.original, self.options + restrict, flags, self.edits + advice.get("edits", [])
        )

    def write(self, folder: Path) -> Path:
        lines = self.original.read_text().splitlines()
        for edit in sorted(self.edits, key=lambda edit: -edit["first_line"]):
            lines[edit["first_line"] - 1 : edit["last_line"]] = ["{", edit["code"], "}"]
        (folder / self.original.name).write_text("\n".join(lines))
        return folder / self.original.name

    def advice(self, folder: Path, command: str) -> list[dict]:
        """The pieces that come with an edit, a qualifier or a flag."""
        words = [command, self.write(folder), *self.options, "--json", folder / "out.json"]
        words += ["--compiler-flags", " ".join(self.flags)]
        words += ["-p", "ECM"] if command == "model" else []
        subprocess.run([sys.executable, "-m", "kernroof", *words], check=True, capture_output=True)
        result = json.loads((folder / "out.json").read_text())["results"][0]
        pieces = result["advice"] if command == "model" else result.get("changes", [])
        return [piece for piece in pieces if piece.keys() & {"edits", "restrict", "flags"}]

    def build(self, folder: Path, name: str) -> Path:
        sources = [self.write(folder), folder / "harness.o"]
        command = ["cc", *self.flags, *self.options, "-DPOLYBENCH_TIME", *sources, "-lm"]
        subprocess.run([*command, "-o", folder / name], check=True)
        return folder / name


def seconds(programs: list[Path]) -> list[float]:
    """The best time of each. They take turns, so that noise hits all alike."""
    rounds = [[float(subprocess.check_output([own])) for own in programs] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def summary(advice: dict) -> str:
    words = ["restrict"] if "restrict" in advice else []
    words += advice.get("flags", []) + ([advice["kind"]] if "edits" in advice else [])
    return " + ".join(words)


def follow(start: Copy, folder: Path, command: str) -> tuple[list[bool], int]:
    """Gives whether each piece holds, and how many come again once all have been followed."""
    pieces, copies = start.advice(folder, command), [start]
    if not pieces:
        return [], 0
    for piece in pieces:
        copies.append(copies[-1].following(piece))
    times = seconds([copy.build(folder, f"step{at}") for at, copy in enumerate(copies)])
    again = {summary(piece) for piece in copies[-1].advice(folder, "model")}
    holds = []
    for piece, before, after in zip(pieces, times, times[1:], strict=False):
        promised, gain = piece.get("measured_gain", piece["gain"]), before / after
        holds.append(gain - 1 >= (promised - 1) / 2)
        verdict = ("yes" if holds[-1] else "no") + ", comes again" * (summary(piece) in again)
        row(start.original.stem, summary(piece), f"{promised:.2f}×", f"{gain:.2f}×", verdict)
    return holds, sum(summary(piece) in again for piece in pieces)


def count(checkout: Path, arguments: list[str]) -> None:
    command = "analyze" if "--analyze" in arguments else "model"
    size = [word for word in arguments if word.startswith("-D")] or ["-DMEDIUM_DATASET"]
    names = [word for word in arguments if not word.startswith("-")]
    utilities, holds, repeated = checkout / "utilities", [], 0
    heading("Kernel", "Advice", "Promised", "Measured", "Holds")
    with tempfile.TemporaryDirectory() as name:
        # kernroof's figures are for warm caches.
        harness = ["cc", "-O2", "-DPOLYBENCH_TIME", "-DPOLYBENCH_NO_FLUSH_CACHE", "-c"]
        harness.append(str(utilities.resolve() / "polybench.c"))
        subprocess.run([*harness, "-o", "harness.o"], cwd=name, check=True)
        for line in (utilities / "benchmark_list").read_text().split():
            path = checkout / line
            if not names or path.stem in names:
                options = [f"-I{utilities}", f"-I{path.parent}", *size]
                own, again = follow(Copy(path, options, FLAGS), Path(name), command)
                holds, repeated = holds + own, repeated + again
    print(f"\n{sum(holds)} of {len(holds)} pieces hold, and {repeated} come again.")
