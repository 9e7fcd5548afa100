"""Saves what `kernroof.analyze` and Nsight Compute say of a set of flawed kernels.

    python -m benchmarks.causes.collect FOLDER {fitted,held_out} {kernroof,nsight}
    python -m benchmarks.causes.score FOLDER

It needs a GPU whose counters can be read, PyTorch, Triton, CuPy and `ncu`. The clocks of both tools
start when the kernels are compiled, and kernroof's ceilings are measured.
"""

import importlib
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import triton

import kernroof

from . import healthy
from .pair import CudaFile, marked_lines, zeros

NCU = "ncu --set full --clock-control none --profile-from-start off --csv --page details"


def makers(group):
    return importlib.import_module(f".{group}", __package__).PAIRS


def built(group):
    """The pairs by name, compiled side by side, each with whether its results agree."""

    def build(make):
        torch.cuda.set_device(0)
        pair = make()
        return make.__name__, (pair, pair.error() <= pair.tolerance)

    torch.zeros(1, device="cuda")
    triton.runtime.driver.active.get_current_device()
    with ThreadPoolExecutor(8) as pool:
        return dict(pool.map(build, makers(group)))


def analyzed(call, path):
    """Saves its profile, and returns the seconds that it took."""
    start = time.perf_counter()
    profile = kernroof.analyze(call)
    seconds = time.perf_counter() - start
    path.write_text(profile.to_json())
    return seconds


def in_turn(calls):
    """One call of them all, each from a cold cache."""
    room = zeros(1 << 25)
    evict = CudaFile("evict.cu").call("evict", len(room) // 1024, 256, room)

    def call_all():
        for call in calls:
            evict()
            call()

    call_all()
    return call_all


def median(call):
    return kernroof.measure(call, samples=10, warm_up=0.005).median


def by_kernroof(folder, group):
    pairs, library = built(group), getattr(healthy, group)()
    flawed = [pair.flawed for pair, _ in pairs.values()]
    mended = [pair.mended for pair, _ in pairs.values()]
    # These two also have the ceilings measured, which happens once on a machine.
    analyzed(in_turn(library.values()), folder / "healthy.json")
    analyzed(in_turn(mended), folder / "mended.json")
    facts = {"device": torch.cuda.get_device_name(), "healthy": list(library), "pairs": {}}
    facts["all_s"] = analyzed(in_turn(flawed), folder / "flawed.json")
    for name, (pair, is_equal) in pairs.items():
        facts["pairs"][name] = {
            "cause": pair.cause,
            "lines": marked_lines(name),
            "is_equal": is_equal,
            "flawed_s": median(pair.flawed),
            "mended_s": median(pair.mended),
            "analysis_s": analyzed(pair.flawed, folder / f"alone-{name}.json"),
        }
        (folder / "facts.json").write_text(json.dumps(facts, indent=1))


def under_nsight(folder, group):
    """It has only one pair's arrays to save and restore at a time."""
    seconds = {}
    for make in makers(group):
        call = make().flawed
        call()
        torch.cuda.empty_cache()
        start = time.perf_counter()
        with torch.cuda.profiler.profile():
            call()
            torch.cuda.synchronize()
        seconds[make.__name__] = time.perf_counter() - start
        del call
    (folder / "nsight.json").write_text(json.dumps(seconds))


def by_nsight(folder, group):
    child = [sys.executable, "-m", __spec__.name, folder.parent, group, "under-nsight"]
    subprocess.run([*NCU.split(), "--log-file", folder / "nsight.csv", *child], check=True)


TOOLS = {"kernroof": by_kernroof, "nsight": by_nsight, "under-nsight": under_nsight}

if __name__ == "__main__":
    parent, group, tool = sys.argv[1:]
    (Path(parent) / group).mkdir(parents=True, exist_ok=True)
    TOOLS[tool](Path(parent) / group, group)
