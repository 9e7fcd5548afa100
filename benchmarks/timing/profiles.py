"""`kernroof analyze` of whole programs: how much of the time it explains, how soon, and how well.

    python -m benchmarks.timing.profiles [--keep FOLDER] [--limit SECONDS] [--only PATTERN]

It needs a GPU, PyTorch, Transformers and torchvision. A call is analysed with counters and without,
beside torch.profiler, Proton and nsight-python, if that is installed. A script is followed from its
start, so that its graphs' captures are seen. Each piece of advice is followed. A case that fails
leaves gaps, and the others go on.
"""

import argparse
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.report import heading, row

SCRIPT = str(Path(__file__).with_name("profiles_cases.py"))
NSIGHT_SCRIPT = str(Path(__file__).with_name("profiles_nsight.py"))
CALLS = ["llama", "llama-compiled", "resnet", "decode"]
# The estimates were written without a look at the kernels of these.
UNSEEN = ["gpt2", "densenet"]
SCRIPTS = ["llama", "llama-graphs", "decode", "decode-graph"]
# CUPTI serves one profiler in a process, so each of these has its own.
PEERS = ["torch.profiler", "Proton"]
UNDER_NSIGHT = ["decode", "llama"]
UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
# An estimate is close if it is within this of the count.
CLOSE = 0.15

Json = dict[str, Any]


@dataclass
class Advice:
    """Some of its words, a case that should get it, and one that has followed it."""

    words: str
    before: str
    after: str


ADVICE = [
    Advice("torch.compile,", "llama", "llama-compiled"),
    Advice("fused=True", "llama", "llama-fused"),
    Advice("TF32", "layers", "layers-tf32"),
    Advice("CUDA graph", "small-decode", "small-decode-graph"),
    Advice("not waiting", "small-layers-waiting", "small-layers"),
]


def commands(folder: Path) -> dict[str, list[str]]:
    advised = {case for advice in ADVICE for case in (advice.before, advice.after)} - set(CALLS)
    all_ = {"ceilings": [SCRIPT, "ceilings", "all"]}
    all_ |= {f"call-{case}": [SCRIPT, "call", case] for case in CALLS}
    all_ |= {f"count-{case}": [SCRIPT, "count", case] for case in UNSEEN}
    all_ |= {peer: [SCRIPT, peer, ",".join(CALLS)] for peer in PEERS}
    all_ |= {"advice": [SCRIPT, "advice", ",".join(sorted(advised))]}
    for case in SCRIPTS:
        flags = ["--no-counters", "--nvtx", "steps", "--json", str(folder / f"script-{case}.json")]
        all_[f"script-{case}"] = ["-m", "kernroof", "analyze", SCRIPT, *flags, "--", "loop", case]
    if importlib.util.find_spec("nsight"):
        all_ |= {f"nsight-{case}": [NSIGHT_SCRIPT, case] for case in UNDER_NSIGHT}
    return all_


def run_all(folder: Path, limit: float, only: str) -> bool:
    """Returns whether all succeeded."""
    end, started, has_succeeded = time.monotonic() + limit, {}, True
    environment = {"TORCHINDUCTOR_COMPILE_THREADS": "4", "OMP_NUM_THREADS": "1"} | os.environ
    for name, arguments in commands(folder).items():
        if name == "ceilings" or re.search(only, name):
            with open(folder / f"{name}.log", "w") as log:
                started[name] = subprocess.Popen(
                    [sys.executable, *arguments, str(folder)],
                    stdout=log,
                    stderr=log,
                    env=environment,
                    start_new_session=True,
                )
    for name, process in started.items():
        # Nsight Compute keeps the counters to itself, so it comes after all others.
        if name.startswith("nsight"):
            (folder / name).touch()
        try:
            process.wait(max(0, end - time.monotonic()))
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
        if process.wait():
            has_succeeded, log_text = False, (folder / f"{name}.log").read_text()
            print(f"{name} ended with {process.returncode}: {log_text[-400:]}", file=sys.stderr)
    return has_succeeded


def read(folder: Path, name: str) -> Json:
    path = folder / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def parts(document: Json) -> list[Json]:
    return [*document["results"], *document["profile"]["transfers"]]


def share(all_: list[Json], seconds: Callable[[Json], float]) -> str:
    return f"{sum(map(seconds, all_)) / sum(part['total_s'] for part in all_):.1%}"


def placed(part: Json) -> float:
    return sum(origin["time_s"] for origin in part["origins"] if origin["op"] and origin["line"])


def is_close(part: Json, key: str) -> bool:
    counted = None if part.get("is_estimated") else part[key]
    estimated = part.get(f"estimated_{key}")
    return bool(counted and estimated) and abs(estimated / counted - 1) <= CLOSE


def has_close_limit(part: Json) -> bool:
    """Counted operations are compared where they set the roof, and else bytes."""
    is_counted = part["flops"] != part.get("estimated_flops")
    computes = part["limiter"] in ("tensor", "compute")
    return is_close(part, "flops" if computes and is_counted else "bytes")


def coverage(case: str, how: str, document: Json) -> None:
    if not document.get("profile"):
        return row(case, how, *5 * ["-"])
    roofs = [part["fraction_of_roof"] for part in document["results"] if part["roof_s"]]
    return row(
        case,
        how,
        f"{document['seconds']:.1f}" if "seconds" in document else "-",
        len(parts(document)),
        share(parts(document), placed),
        share(parts(document), lambda part: part["total_s"] * bool(part["roof_s"])),
        f"{max(roofs):.1%}" if roofs else "-",
    )


def report_coverage(folder: Path) -> None:
    heading("program", "as", "seconds", "rows", "operator and line", "roof", "highest of roof")
    for case in CALLS + UNSEEN:
        found = read(folder, f"call-{case}")
        for how in ("counted", "estimated"):
            if how in found:
                memory = ", memory full" if found[how].get("is_full") else ""
                coverage(case, f"call, {how}{memory}", found[how])
    for case in SCRIPTS:
        coverage(case, "script, estimated", read(folder, f"script-{case}"))


def report_estimates(folder: Path) -> None:
    heading("program", "close: bytes", "close: what limits")
    for case in CALLS + UNSEEN:
        counted = read(folder, f"call-{case}").get("counted", {})
        if counted.get("profile", {}).get("is_counted"):
            kernels = counted["results"]
            of_bytes = share(kernels, lambda part: part["total_s"] * is_close(part, "bytes"))
            row(
                case, of_bytes, share(kernels, lambda part: part["total_s"] * has_close_limit(part))
            )


def report_peers(folder: Path) -> None:
    heading("program", "torch.profiler, s", "Proton, s", "nsight-python, s", "bytes over Nsight's")
    for case in CALLS:
        found, nsight = read(folder, f"call-{case}"), read(folder, f"nsight-{case}")
        times = [read(folder, f"{peer}-{case}").get("seconds") for peer in (*PEERS, "nsight")]
        ratio = "-"
        if nsight and "counted" in found:
            kernels = found["counted"]["results"]
            own = sum((kernel["bytes"] or 0) * kernel["launches"] for kernel in kernels)
            ratio = f"{own / nsight['bytes']:.3f}"
        row(case, *(f"{seconds:.2f}" if seconds else "-" for seconds in times), ratio)


def report_slowdown(folder: Path) -> None:
    heading("program", "step, ms", "with --no-counters")
    for case in SCRIPTS:
        alone, followed = (read(folder, f"{job}-{case}").get("period") for job in ("call", "loop"))
        if alone and followed:
            row(case, f"{1e3 * alone:.2f}", f"{followed / alone:.2f}×")


def predicted(advice: Advice, profile: Json) -> str:
    given = " ".join(text for text in profile["advice"] if advice.words in text)
    said = re.match(r"save (about|up to) (\S+) (\S+)", given)
    return f"{said[1]} {1e3 * float(said[2]) * UNITS[said[3]]:.2f}" if said else "not given"


def report_advice(folder: Path) -> None:
    heading("advice", "step, ms", "saving predicted, ms", "of the GPU's time", "of the step")
    for advice in ADVICE:
        before, after = (read(folder, f"call-{case}") for case in (advice.before, advice.after))
        cells = 4 * ["-"]
        if "estimated" in before and "estimated" in after:
            old, new = before["estimated"]["profile"], after["estimated"]["profile"]
            saved = [old["time_s"] - new["time_s"], before["period"] - after["period"]]
            cells = [f"{1e3 * before['period']:.2f}", predicted(advice, old)]
            cells += [f"{1e3 * seconds:.2f}" for seconds in saved]
        row(advice.words.rstrip(","), *cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, help="a new folder for the documents and the logs")
    parser.add_argument("--limit", type=float, default=95, help="seconds until all cases are ended")
    parser.add_argument("--only", default="", help="a pattern for cases, such as call-resnet")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch, "profiles")
        folder.mkdir(parents=True)
        has_succeeded = run_all(folder, arguments.limit, arguments.only)
        report_coverage(folder)
        report_estimates(folder)
        report_peers(folder)
        report_slowdown(folder)
        report_advice(folder)
    return 0 if has_succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
