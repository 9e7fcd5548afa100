"""The ceilings of `kernroof probe` beside their peers, and two probes in a row.

    python -m benchmarks.machines.ceilings cpu|gpu

The CPU's stand beside likwid-bench (Debian's likwid), which takes some minutes. The GPU's stand
beside the driver's copy and the nominal peaks, and need CuPy.
A second argument names a file for the first probe's description.
"""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kernroof
from benchmarks.report import heading, row

# likwid's "stream" has the three arrays of a triad, and "_mem" means streaming stores.
LIKWID_KERNELS = {
    "read": "load",
    "write": "store",
    "copy": "copy",
    "update": "update",
    "triad": "stream",
    "streaming_write": "store_mem",
    "streaming_copy": "copy_mem",
    "streaming_triad": "stream_mem",
}
LIKWID_SECONDS = 0.1


def probed(device: str) -> Any:
    start = time.perf_counter()
    machine = kernroof.probe(device)
    print(f"\n{machine}\n\nThe probe took {time.perf_counter() - start:.1f} s.", flush=True)
    return machine


def figures(value: Any, name: str = "") -> Iterator[tuple[str, float]]:
    """Every measured rate and time, by its path in the description."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from figures(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, float) and re.search(r"_(s|hz)\b", name) and "nominal" not in name:
        yield name, value


def compare_probes(first: Any, second: Any) -> None:
    def of(machine: Any) -> dict[str, float]:
        parts = ("memory", "caches", "flops_per_s", "overhead_s", "details")
        return dict(figures({part: getattr(machine, part) for part in parts}))

    before, after = of(first), of(second)
    heading("figure", "first", "second", "difference")
    for name in sorted(before.keys() & after.keys()):
        a, b = before[name], after[name]
        row(name, f"{a:.4g}", f"{b:.4g}", f"{b / a - 1:+.1%}")


def likwid(kernel: str, size: float, threads: int, sweeps: float, unit: str) -> float:
    """The rate of `kernel` at the widest vectors that this CPU has."""
    flags = Path("/proc/cpuinfo").read_text().split()
    kernel += "_avx512" if "avx512f" in flags else "_avx" if "avx" in flags else "_sse"
    kernel += "_fma" if kernel.startswith("peakflops") and "fma" in flags else ""
    group, count = f"N:{size:.0f}B:{threads}", str(max(3, int(sweeps)))
    command = ["likwid-bench", "-t", kernel, "-W", group, "-i", count]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    [rate] = re.findall(rf"^{unit}/s:\s*(\S+)", output, re.MULTILINE)
    return 1e6 * float(rate)


def beside_likwid(machine: Any) -> None:
    heading("threads", "level", "loop", "kernroof, G/s", "likwid-bench, G/s", "ratio")
    teams = machine.details["cpu"]["scaling"]
    for team in {1: teams[0], teams[-1]["threads"]: teams[-1]}.values():
        threads, results = team["threads"], []
        levels = {f"L{cache['level']}": cache for cache in team["caches"]} | {
            "memory": team["memory"]
        }
        for level, rates in levels.items():
            for loop, kernel in LIKWID_KERNELS.items():
                if level == "memory" or not loop.startswith("streaming"):
                    ours, size = rates[f"{loop}_bytes_per_s"], rates["working_set_bytes"]
                    sweeps = LIKWID_SECONDS * ours / size
                    results.append(
                        (level, loop, ours, likwid(kernel, size, threads, sweeps, "MByte"))
                    )
        for dtype, kernel in [("float32", "peakflops_sp"), ("float64", "peakflops")]:
            theirs = likwid(kernel, 16000 * threads, threads, 100_000, "MFlops")
            results.append(("FLOP", dtype, team["flops_per_s"][dtype], theirs))
        for level, loop, ours, theirs in results:
            both = (f"{rate / 1e9:.1f}" for rate in (ours, theirs))
            row(str(threads), level, loop, *both, f"{ours / theirs:.0%}")


def beside_the_driver(machine: Any) -> None:
    import cupy

    size, copies = int(machine.memory["working_set_bytes"]) // 2, 10
    source, target = cupy.full(size, 90, "uint8"), cupy.zeros(size, "uint8")
    start, end, times = cupy.cuda.Event(), cupy.cuda.Event(), []
    for _ in range(10):
        target.data.copy_from_device_async(source.data, size)
        start.record()
        for _ in range(copies):
            target.data.copy_from_device_async(source.data, size)
        end.record()
        end.synchronize()
        times.append(1e-3 * cupy.cuda.get_elapsed_time(start, end) / copies)
    assert bool((target == source).all())

    results = [("copy", machine.memory_bytes_per_s, "the driver's", 2 * size / min(times), "99%")]
    for dtype, nominal in (machine.details["gpu"]["nominal_flops_per_s"] or {}).items():
        results.append((dtype, machine.flops_per_s[dtype], "nominal", nominal, "90%"))
    heading("ceiling", "kernroof, G/s", "peer", "peer, G/s", "ratio", "target")
    for name, ours, peer, theirs, target_share in results:
        ratio = f"{ours / theirs:.1%}"
        row(name, f"{ours / 1e9:.0f}", peer, f"{theirs / 1e9:.0f}", ratio, target_share)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in ("cpu", "gpu"):
        sys.exit(__doc__)
    device = sys.argv[1]
    first = probed(device)
    if len(sys.argv) > 2:
        Path(sys.argv[2]).write_text(first.to_json(), "utf-8")
    compare_probes(first, probed(device))
    (beside_likwid if device == "cpu" else beside_the_driver)(first)


if __name__ == "__main__":
    main()
