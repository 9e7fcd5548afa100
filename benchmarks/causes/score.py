"""The tables for what `collect` has saved. It needs no GPU.

    python -m benchmarks.causes.score FOLDER

A predicted gain is off by the larger of it and the measured one over the smaller, less 1. Of
Nsight Compute's global estimates, the best from its rules for the expected cause counts, or else
the largest. A kernel without a cause or an estimate counts as a predicted gain of 1.
"""

import csv
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.report import heading, row

NSIGHT_RULES = {
    "uncoalesced": ["UncoalescedGlobalAccess", "MemoryCacheAccessPattern"],
    "bank_conflicts": ["UncoalescedSharedAccess", "SharedMemoryConflicts"],
    "spills": ["LocalMemoryUsage"],
    "occupancy": ["TheoreticalOccupancy", "AchievedOccupancy"],
    "small_grid": ["LaunchConfiguration"],
    "tail": ["LaunchConfiguration", "WorkloadImbalance"],
    "divergence": ["ThreadDivergence"],
    "float64": ["SOLFPRoofline"],
    "latency": ["CPIStall"],
}
NO_CAUSE = {"kind": "none", "gain": 1.0, "file": None, "line": None}


@dataclass
class Outcome:
    name: str
    facts: dict
    kernel: dict
    estimates: list[tuple[str, float]] | None

    @property
    def cause(self):
        return next(iter(self.kernel["causes"]), NO_CAUSE)

    @property
    def gain(self):
        return self.facts["flawed_s"] / self.facts["mended_s"]

    @property
    def nsight_gain(self):
        if self.estimates is None:
            return None
        rules = NSIGHT_RULES.get(self.facts["cause"], [])
        fitting = [gain for rule, gain in self.estimates if rule in rules]
        largest = max((gain for _, gain in self.estimates), default=1.0)
        return min(fitting, key=self.error, default=largest)

    def error(self, predicted):
        return max(predicted / self.gain, self.gain / predicted) - 1

    def has_right_cause(self):
        return self.cause["kind"] == self.facts["cause"]

    def has_right_line(self):
        return [Path(self.cause["file"] or "").name, self.cause["line"]] in self.facts["lines"]

    def beats_its_bound(self):
        return self.facts["mended_s"] < (self.kernel["needed_roof_s"] or 0)

    def is_closer(self):
        return self.error(self.cause["gain"] or 1) < self.error(self.nsight_gain)


def kernels_in_turn(path):
    """The longest kernel after each eviction."""
    kernels = [result for result in read(path)["results"] if "symbol" in result]
    launches = [(span["start_s"], kernel) for kernel in kernels for span in kernel["timeline"]]
    turns = []
    for _, kernel in sorted(launches, key=lambda launch: launch[0]):
        if kernel["name"] == "evict":
            turns.append([])
        else:
            turns[-1].append(kernel)
    return [max(turn, key=lambda kernel: kernel["time_s"]) for turn in turns]


def read(path):
    return json.loads(path.read_text())


def kernel_alone(folder, name):
    return read(folder / f"alone-{name}.json")["results"][0]


def nsight_estimates(folder):
    """For each pair, its rules that give an estimate, each with its gain."""
    if not (folder / "nsight.json").exists():
        return {}
    names = list(read(folder / "nsight.json"))
    estimates = {name: [] for name in names}
    table = (folder / "nsight.csv").read_text().splitlines()
    for found in csv.DictReader(line for line in table if not line.startswith("==") and line):
        if found["Estimated Speedup Type"] == "global":
            gain = 1 / max(1 - float(found["Estimated Speedup"]) / 100, 1e-4)
            estimates[names[int(found["ID"])]].append((found["Rule Name"], gain))
    return estimates


def print_pairs(outcomes):
    heading("Pair", "Flaw", "First cause", "Line", "Gain", "Predicted", "Nsight Compute", "At most")
    for outcome in outcomes:
        cause, needed = outcome.cause, outcome.kernel["needed_roof_s"]
        most = needed and outcome.kernel["time_s"] / needed
        row(
            outcome.name + ("" if outcome.facts["is_equal"] else " (RESULTS DIFFER)"),
            outcome.facts["cause"],
            cause["kind"],
            "right" if outcome.has_right_line() else f"wrong: {cause['line']}",
            *(
                f"{gain:.2f}" if gain else "-"
                for gain in (outcome.gain, cause["gain"], outcome.nsight_gain, most)
            ),
        )


def print_summary(sets):
    heading("Set", "Cause", "Line", "Median error", "Nsight's", "Closer", "Bounds beaten")
    every = [outcome for outcomes in sets.values() for outcome in outcomes]
    for group, chosen in (sets | {"all": every}).items():
        compared = [outcome for outcome in chosen if outcome.nsight_gain]
        theirs = [outcome.error(outcome.nsight_gain) for outcome in compared]
        row(
            group,
            f"{sum(map(Outcome.has_right_cause, chosen))} of {len(chosen)}",
            f"{sum(map(Outcome.has_right_line, chosen))} of {len(chosen)}",
            f"{median(outcome.error(outcome.cause['gain'] or 1) for outcome in chosen):.0%}",
            f"{median(theirs):.0%}" if theirs else "-",
            f"{sum(map(Outcome.is_closer, compared))} of {len(compared)}",
            sum(map(Outcome.beats_its_bound, chosen)),
        )


def print_causes(title, names, path):
    heading(title, "Of its roof", "Limiter", "Causes")
    for name, kernel in zip(names, kernels_in_turn(path), strict=True):
        causes = (f"{cause['kind']} {cause['gain'] or 0:.2f}" for cause in kernel["causes"])
        row(name, f"{kernel['fraction_of_roof'] or 0:.0%}", kernel["limiter"], ", ".join(causes))


def print_seconds(folder, facts):
    alone = [pair["analysis_s"] for pair in facts["pairs"].values()]
    theirs = read(folder / "nsight.json").values() if (folder / "nsight.json").exists() else []
    heading("Seconds: one alone, median", "Longest", "All at once", "Nsight Compute, all")
    row(*(f"{seconds:.1f}" for seconds in (median(alone), max(alone), facts["all_s"], sum(theirs))))


def outcomes_in(folder):
    estimates = nsight_estimates(folder)
    return [
        Outcome(name, pair, kernel_alone(folder, name), estimates.get(name))
        for name, pair in read(folder / "facts.json")["pairs"].items()
    ]


def main(parent):
    sets = {}
    for folder in sorted(path.parent for path in parent.glob("*/facts.json")):
        facts, sets[folder.name] = read(folder / "facts.json"), outcomes_in(folder)
        print(f"\n## {folder.name}, on an {facts['device']}")
        print_pairs(sets[folder.name])
        print_causes("Library kernel", facts["healthy"], folder / "healthy.json")
        print_causes("Mended kernel", facts["pairs"], folder / "mended.json")
        print_seconds(folder, facts)
    print_summary(sets)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
