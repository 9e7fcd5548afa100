"""Times `kernroof model` beside kerncraft as whole commands, and against the size of the arrays.

    python -m benchmarks.models.speed FOLDER [KERNCRAFT [CASE...]]

FOLDER holds kerncraft's machine files, and KERNCRAFT is its command in an environment of its own.
Without that, only kernroof's time and memory are measured. Every run starts with empty caches on
disk, as it does for a new loop.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import heading, row

KERNROOF = [sys.executable, "-m", "kernroof", "model"]
SANDY_BRIDGE, SKYLAKE = "SandyBridgeEP_E5-2680.yml", "SkylakeSP_Gold-6148.yml"
STAR_2D = """double a[M][N];
double b[M][N];
double s;
for (int j = 1; j < M - 1; ++j)
    for (int i = 1; i < N - 1; ++i)
        b[j][i] = (a[j][i - 1] + a[j][i + 1] + a[j - 1][i] + a[j + 1][i]) * s;
"""
STAR_3D = """double a[M][N][N];
double b[M][N][N];
double s;
for (int k = 1; k < M - 1; ++k)
    for (int j = 1; j < N - 1; ++j)
        for (int i = 1; i < N - 1; ++i)
            b[k][j][i] = (a[k][j][i - 1] + a[k][j][i + 1] + a[k][j - 1][i] + a[k][j + 1][i]
                + a[k - 1][j][i] + a[k + 1][j][i]) * s;
"""
TRIAD = """double a[N];
double b[N];
double c[N];
double d[N];
for (int i = 0; i < N; ++i)
    a[i] = b[i] + c[i] * d[i];
"""
CASES = {
    "2d-5pt": (STAR_2D, SANDY_BRIDGE, {"M": 5000, "N": 5000}),
    "3d-7pt": (STAR_3D, SANDY_BRIDGE, {"M": 1000, "N": 100}),
    "triad": (TRIAD, SKYLAKE, {"N": 10_000_000}),
}
MODES = {
    "Layer conditions": ["-p", "LC"],
    "Simulation": ["-p", "ECMData", "-P", "SIM"],
    "ECM": ["-p", "ECM", "-P", "SIM"],
}


# A child's peak memory counts its parent's, so the parent has to be small.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    document: dict


def run(command: list[str], source: str, machine: Path, sizes: dict[str, int]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "loop.c").write_text(source)
        command = [*command, "loop.c", "-m", str(machine), "--json", "out.json"]
        command += [word for name, size in sizes.items() for word in ("-D", name, str(size))]
        environment = os.environ | {"KERNROOF_CACHE_DIR": f"{folder}/cache"}
        launch = [sys.executable, "-S", "-c", LAUNCHER, *command]
        done = subprocess.run(launch, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        seconds, kibibytes = done.stdout.split()[-2:]
        document = json.loads(Path(folder, "out.json").read_text())
        return Run(float(seconds), int(kibibytes) * 1024, document)


def median_run(*arguments) -> Run:
    runs = [run(*arguments) for _ in range(5)]
    return runs[0]._replace(seconds=statistics.median(one.seconds for one in runs))


def difference(ours: dict, theirs: dict) -> str:
    """Of the links' cycles, or for layer conditions of the misses that each one leaves."""
    [ours], [theirs] = ours["results"], theirs.values()
    if "cycles" in theirs:
        pairs = zip(ours["links"], theirs["cycles"], strict=True)
        return f"{max(abs(link['cycles'] / their[1] - 1) for link, their in pairs):.1%}"
    sizes = dict(ours["constants"])
    # Its conditions are Python expressions in the sizes.
    holds = [
        [eval(str(entry["condition"]), {}, sizes) for entry in cache] for cache in theirs["cache"]
    ]
    misses = [
        cache[met.index(True)]["misses"] for cache, met in zip(theirs["cache"], holds, strict=True)
    ]
    loaded = [link["loaded_lines"] for link in ours["links"]]
    return "equal" if loaded == misses else f"{loaded} beside {misses}"


def beside_kerncraft(folder: Path, kerncraft: str, names: list[str]) -> None:
    heading("Loop", "Model", "kerncraft", "kernroof", "Times faster", "Traffic differs by")
    for name in names or CASES:
        source, machine, sizes = CASES[name]
        for mode, flags in MODES.items():
            theirs = run([kerncraft, *flags], source, folder / machine, sizes)
            ours = median_run([*KERNROOF, *flags], source, folder / machine, sizes)
            times = f"{theirs.seconds:.2f} s", f"{ours.seconds * 1e3:.0f} ms"
            ratio = f"{theirs.seconds / ours.seconds:.0f}"
            row(name, mode, *times, ratio, difference(ours.document, theirs.document))


def against_size(folder: Path) -> None:
    heading("N", "Arrays", "Layer conditions", "Simulation")
    for size in (100, 1000, 10_000, 100_000):
        arguments = STAR_3D, folder / SANDY_BRIDGE, {"M": size, "N": size}
        runs = [median_run([*KERNROOF, *flags], *arguments) for flags in list(MODES.values())[:2]]
        cells = [f"{one.seconds * 1e3:.0f} ms, {one.peak_bytes / 1e6:.0f} MB" for one in runs]
        row(size, f"{16 * size**3:.1e} B", *cells)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if len(sys.argv) > 2:
        beside_kerncraft(Path(sys.argv[1]).resolve(), sys.argv[2], sys.argv[3:])
    else:
        against_size(Path(sys.argv[1]).resolve())
