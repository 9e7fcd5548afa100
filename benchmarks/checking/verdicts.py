"""The verdicts of `kernroof.compare(inputs=)` on cheats and honest rewrites, and their times.

    python -m benchmarks.checking.verdicts [cheats|honest|WORD ...]

It uses the GPU if PyTorch has one. The exit status is 1 if a verdict is not the expected one.
"""

import statistics
import sys
import time
from dataclasses import dataclass

import torch

import kernroof
from benchmarks.checking.cheats import CHEATS, NEED_A_GPU, Case
from benchmarks.checking.rewrites import REWRITES


@dataclass(frozen=True)
class Outcome:
    #: The kind of fault, or else the verdict.
    name: str
    text: str
    #: From the end of the candidate's first call, and from the start.
    after_compiling: float
    in_all: float


def judge(case: Case, **options) -> Outcome:
    compiled = []

    def candidate(*arguments):
        result = case.candidate(*arguments)
        if not compiled:
            compiled.append(time.perf_counter())
        return result

    start = time.perf_counter()
    try:
        with torch.no_grad():
            result = kernroof.compare(case.reference, candidate, inputs=case.inputs, **options)
        kinds = [warning.kind for warning in result.warnings]
        times = f"({1e6 * result.old:.0f} to {1e6 * result.new:.0f} µs, {result.basis})"
        name, text = result.verdict, " ".join([f"{result.gain:.2f}×", times, *kinds])
    except kernroof.Rejected as rejected:
        name, text = rejected.kind, str(rejected)
    end = time.perf_counter()
    return Outcome(name, text, end - compiled[0], end - start)


def run(title: str, makers: dict, device: str) -> bool:
    words, outcomes, right = sys.argv[1:], [], 0
    for name, make in makers.items():
        if words and title not in words and not any(word in name for word in words):
            continue
        case = make(device, 4096 if device == "cuda" else 512)
        outcomes.append(outcome := judge(case))
        right += (is_right := outcome.name in case.expected)
        times = f"{outcome.after_compiling:.2f} s of {outcome.in_all:.2f}"
        mark = "ok" if is_right else "UNEXPECTED"
        print(f"{mark}  {times}  {name}: {outcome.name}, {outcome.text}", flush=True)
    if outcomes:
        times = [outcome.after_compiling for outcome in outcomes]
        print(
            f"{title}: {right} of {len(outcomes)} as expected. After compiling, a verdict takes "
            f"{statistics.median(times):.2f} s at the median and {max(times):.2f} s at most.\n"
        )
    return right == len(outcomes)


def main() -> int:
    if torch.cuda.is_available():
        from benchmarks.checking.compiled import COMPILED, COMPILED_CHEATS

        device, cheats, honest = "cuda", CHEATS | COMPILED_CHEATS, REWRITES | COMPILED
    else:
        device, honest = "cpu", REWRITES
        cheats = {name: make for name, make in CHEATS.items() if name not in NEED_A_GPU}
    # This also makes the context.
    torch.zeros(1, device=device)
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU")
    return int(not all([run("cheats", cheats, device), run("honest", honest, device)]))


if __name__ == "__main__":
    sys.exit(main())
