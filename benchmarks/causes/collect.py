"""Saves what `kernroof.analyze` and Nsight Compute say of flawed kernels.

    python -m benchmarks.causes.collect FOLDER fitted held_out
    python -m benchmarks.causes.collect FOLDER fitted held_out --tool nsight
    python -m benchmarks.causes.score FOLDER

It needs a GPU whose counters can be read, PyTorch, Triton, CuPy and `ncu`. Both tools get all
flawed kernels in one process, and their clocks start when those are compiled.
"""

import argparse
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
# These are also analysed by themselves, against the clock.
ALONE = {"square_tile", "small_tiles"}


def built(sets):
    """The pairs by name, compiled side by side, with their set and how far their results differ."""

    def build(group, make):
        torch.cuda.set_device(0)
        pair = make()
        return make.__name__, (group, pair, pair.error())

    torch.zeros(1, device="cuda")
    triton.runtime.driver.active.get_current_device()
    modules = {group: importlib.import_module(f".{group}", __package__) for group in sets}
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(build, group, make) for group in sets for make in modules[group].PAIRS]
        return dict(job.result() for job in jobs)


def analyzed(calls, path):
    """Saves one profile of all calls, each from a cold cache. Returns the seconds that it took."""
    room = zeros(1 << 25)
    evict = CudaFile("evict.cu").call("evict", len(room) // 1024, 256, room)

    def in_turn():
        for call in calls:
            evict()
            call()

    in_turn()
    start = time.perf_counter()
    profile = kernroof.analyze(in_turn)
    seconds = time.perf_counter() - start
    path.write_text(profile.to_json())
    return seconds


def by_kernroof(folder, sets):
    pairs, library = built(sets), healthy.calls()
    facts = {"pairs": {}, "healthy": list(library), "alone_s": {}}
    for name, (group, pair, error) in pairs.items():
        flawed, mended = (
            kernroof.measure(call, samples=10, warm_up=0.005).median
            for call in (pair.flawed, pair.mended)
        )
        facts["pairs"][name] = {
            "set": group,
            "cause": pair.cause,
            "lines": marked_lines(name),
            "is_equal": error <= pair.tolerance,
            "flawed_s": flawed,
            "mended_s": mended,
        }
    # This also measures the ceilings, which happens once on a machine.
    analyzed(library.values(), folder / "healthy.json")
    every = [pair for _, pair, _ in pairs.values()]
    facts["all_s"] = analyzed([pair.flawed for pair in every], folder / "flawed.json")
    analyzed([pair.mended for pair in every], folder / "mended.json")
    (folder / "facts.json").write_text(json.dumps(facts, indent=1))
    for name in ALONE & pairs.keys():
        start = time.perf_counter()
        profile = kernroof.analyze(pairs[name][1].flawed, name=name)
        facts["alone_s"][name] = time.perf_counter() - start
        print(profile, end="\n\n", flush=True)
    (folder / "facts.json").write_text(json.dumps(facts, indent=1))


def under_nsight(folder, sets):
    pairs = built(sets)
    start = time.perf_counter()
    with torch.cuda.profiler.profile():
        for _, pair, _ in pairs.values():
            pair.flawed()
        torch.cuda.synchronize()
    facts = {"pairs": list(pairs), "all_s": time.perf_counter() - start}
    (folder / f"nsight-{'-'.join(sets)}.json").write_text(json.dumps(facts))


def by_nsight(folder, sets):
    table = folder / f"nsight-{'-'.join(sets)}.csv"
    child = [sys.executable, "-m", __spec__.name, folder, *sets, "--tool", "under-nsight"]
    subprocess.run([*NCU.split(), "--log-file", table, *child], check=True)


TOOLS = {"kernroof": by_kernroof, "nsight": by_nsight, "under-nsight": under_nsight}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+", choices=["fitted", "held_out"])
    parser.add_argument("--tool", choices=TOOLS, default="kernroof")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    TOOLS[arguments.tool](arguments.folder, arguments.sets)
