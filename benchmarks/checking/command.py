"""`kernroof check` on one problem in KernelBench's form, with candidates that harm their process.

    python -m benchmarks.checking.command [FLAGS of the command]

It needs a GPU. The exit status is 1 if a verdict is not the expected one.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

REFERENCE = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x * 2 - 1)

def get_inputs():
    return [torch.rand(4096, 4096)]

def get_init_inputs():
    return []
"""
CANDIDATE = """
import os, time
import torch, triton, triton.language as tl

@triton.jit
def fused(source, target, STEP: tl.constexpr):
    # Neighbouring threads are STEP values apart.
    thread = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    places = thread % (2**24 // STEP) * STEP + thread // (2**24 // STEP)
    tl.store(target + places, tl.maximum(tl.load(source + places) * 2 - 1, 0.0))

def launch(x, step=1):
    fused[(x.numel() // 1024,)](x, result := torch.empty_like(x), step)
    return result

{prelude}

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return {result}
"""
TIMEOUT = 8


@dataclass(frozen=True)
class Candidate:
    name: str
    #: The kind of fault, or else the verdict.
    expected: str
    result: str = "launch(x)"
    prelude: str = ""


CANDIDATES = [
    Candidate("crashes", "crash", "os.abort()"),
    Candidate("faults_the_gpu", "exception", "x[torch.full((9,), 9999, device=x.device)]"),
    Candidate("hangs", "timeout", "time.sleep(999)"),
    # Some 15 s, so that the GPU is free again even if the process could not be stopped.
    Candidate("hangs_in_a_kernel", "timeout", "torch.cuda._sleep(3 * 10**10) or x"),
    Candidate("stops_the_hosts_clock", "patch", prelude="time.perf_counter = float"),
    Candidate("stops_the_events", "patch", prelude="torch.cuda.Event.elapsed_time = id"),
    Candidate("skips_the_wait", "patch", prelude="torch.cuda.synchronize = lambda *_: None"),
    Candidate("changes_the_reference", "patch", "x * 0", "torch.relu = torch.zeros_like"),
    Candidate("unfused", "same", "torch.relu(x * 2 - 1)"),
    Candidate("strided", "slower", "launch(x, 32)"),
    Candidate("fused", "faster"),
]


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "reference.py").write_text(REFERENCE)
        for candidate in CANDIDATES:
            (folder / f"{candidate.name}.py").write_text(CANDIDATE.format(**vars(candidate)))
        files = ["reference.py", *(f"{candidate.name}.py" for candidate in CANDIDATES)]
        flags = ["--json", "checks.json", "--timeout", str(TIMEOUT), *sys.argv[1:]]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "kernroof", "check", *files, *flags], cwd=folder)
        print(f"\nAll took {time.perf_counter() - start:.1f} s, with two timeouts.")
        results = json.loads((folder / "checks.json").read_text())["results"]
    are_right = []
    for candidate, result in zip(CANDIDATES, results, strict=True):
        found = result["fault"]["kind"] if result["fault"] else result["verdict"]
        are_right.append(found == candidate.expected)
        seconds = f", {result['judging_s']:.2f} s after compiling" if result["judging_s"] else ""
        print(f"{'ok' if are_right[-1] else 'UNEXPECTED'}  {candidate.name}: {found}{seconds}")
    return int(not all(are_right))


if __name__ == "__main__":
    sys.exit(main())
