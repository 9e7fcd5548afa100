"""Follows each kind of advice with real C, and prints the predicted gain beside the measured one.

python -m benchmarks.models.advice [MACHINE.json] [KIND...]
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.report import heading, row

STAR = (
    "b[k][j][i] = s * ("
    + " + ".join(f"a[k{d:+}][j][i] + a[k][j{d:+}][i]" for d in (-2, -1, 1, 2))
    + ");"
)
GRID = "double a[M][N][N], b[M][N][N], s;\n"
ROW = f"for (int i = 0; i < N; ++i) {STAR}"
MATRICES = "double a[N][N], b[N][N], s;\n"
VECTORS = "double a[N], b[N], c[N], s, t;\n"
DOT = VECTORS + "for (int i = 0; i < N; ++i) s += a[i] * b[i];"
PRODUCT = "for (int j = 0; j < N; ++j) c[i][j] += a[i][k] * b[k][j];"
FACTORS = "double a[N][N], b[N][N], c[N][N];\n"
TRIAD = VECTORS + "for (int i = 0; i < N; ++i) a[i] = b[i] + s * c[i];"
# C has no streaming store, so this pair is timed by a program of its own.
STORES = """
#include <emmintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
int main(void) {
    double *a = aligned_alloc(1 << 21, 3 * N * 8 + (1 << 21)), *b = a + N + 136, *c = b + N + 136;
    madvise(a, 3 * N * 8, MADV_HUGEPAGE);
    for (long i = 0; i < N; ++i) a[i] = b[i] = c[i] = 1;
    double best = 1e9;
    for (int run = 0; run < 15; ++run) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (long i = 0; i < N; i += 2) STORE(a + i, _mm_load_pd(b + i) + 0.5 * _mm_load_pd(c + i));
        _mm_sfence();
        clock_gettime(CLOCK_MONOTONIC, &end);
        double time = end.tv_sec - start.tv_sec + 1e-9 * (end.tv_nsec - start.tv_nsec);
        best = time < best ? time : best;
    }
    printf("%g %g", best, a[N / 2]);
}
"""


@dataclass
class Case:
    """In `after`, B stands for the size that the advice names."""

    kind: str
    label: str
    sizes: dict[str, int]
    before: str
    after: str = ""
    flags: tuple[str, ...] = ()
    flags_after: tuple[str, ...] = ()


CASES = [
    Case(
        "block",
        "3D star of radius 2",
        {"M": 24, "N": 1100},
        GRID + f"for (int k = 2; k < M - 2; ++k) for (int j = 2; j < N - 2; ++j) {ROW}",
        GRID + "for (int jj = 2; jj < N - 2; jj += B) for (int k = 2; k < M - 2; ++k)\n"
        f"for (int j = jj; j < (jj + B < N - 2 ? jj + B : N - 2); ++j) {ROW}",
    ),
    Case(
        "block",
        "matrix product",
        {"N": 400},
        FACTORS + f"for (int i = 0; i < N; ++i) for (int k = 0; k < N; ++k) {PRODUCT}",
        FACTORS + "for (int kk = 0; kk < N; kk += B) for (int i = 0; i < N; ++i)\n"
        f"for (int k = kk; k < min(kk + B, N); ++k) {PRODUCT}",
    ),
    Case(
        "interchange",
        "scaling by columns",
        {"N": 3000},
        MATRICES + "for (int i = 0; i < N; ++i) for (int j = 0; j < N; ++j) b[j][i] = s * a[j][i];",
        MATRICES + "for (int j = 0; j < N; ++j) for (int i = 0; i < N; ++i) b[j][i] = s * a[j][i];",
        # gcc would interchange the loops itself.
        ("--compiler-flags", "-O3 -march=native -fno-loop-interchange"),
    ),
    Case("streaming_stores", "triad", {"N": 1 << 24}, TRIAD),
    Case("cores", "triad", {"N": 1 << 24}, TRIAD, TRIAD),
    Case(
        "division",
        "division by a scalar",
        {"N": 1000},
        VECTORS + "for (int i = 0; i < N; ++i) a[i] = b[i] / s;",
        VECTORS + "t = 1 / s; for (int i = 0; i < N; ++i) a[i] = b[i] * t;",
    ),
    Case(
        "chain",
        "dot product with -ffast-math",
        {"N": 1024},
        DOT,
        DOT,
        flags_after=("--compiler-flags", "-O3 -march=native -ffast-math"),
    ),
]


def model(folder: Path, source: str, sizes: dict[str, int], flags: list[str]) -> dict:
    (folder / "loop.c").write_text(source)
    command = [sys.executable, "-m", "kernroof", "model", folder / "loop.c", "-p", "Benchmark"]
    command += [word for name, size in sizes.items() for word in ("-D", name, str(size))]
    command += [*flags, "--json", folder / "out.json"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "out.json").read_text())["results"][0]


def stores_seconds(folder: Path, store: str, length: int) -> float:
    (folder / "stores.c").write_text(STORES)
    flags = ["-O3", "-march=native", f"-DSTORE={store}", f"-DN={length}L"]
    subprocess.run(["cc", *flags, "stores.c", "-o", "stores"], cwd=folder, check=True)
    return float(subprocess.check_output([folder / "stores"]).split()[0])


def follow(folder: Path, case: Case, machine: list[str]) -> None:
    flags = [*machine, *case.flags]
    before = model(folder, case.before, case.sizes, flags)
    advice = next((offered for offered in before["advice"] if offered["kind"] == case.kind), None)
    old, predicted = before["benchmark"]["time_s"], f"{advice['gain']:.2f}×" if advice else "none"
    if case.kind == "streaming_stores":
        stores = ("_mm_store_pd", "_mm_stream_pd")
        old, new = (stores_seconds(folder, store, case.sizes["N"]) for store in stores)
    elif case.kind == "cores":
        # Without advice, the model says that every core helps.
        scaling = before["ecm"]["cycles_by_cores"]
        cores = advice["size"] if advice else len(scaling)
        predicted = f"{scaling[0] / scaling[cores - 1]:.2f}× on {cores}"
        new = model(folder, case.after, case.sizes, [*flags, "-c", str(cores)])["benchmark"][
            "time_s"
        ]
    elif advice or case.kind != "block":
        sizes = case.sizes | ({"B": advice["size"]} if case.kind == "block" else {})
        new = model(folder, case.after, sizes, [*flags, *case.flags_after])["benchmark"]["time_s"]
    else:
        new = old
    sizes = " ".join(f"{name}={size}" for name, size in case.sizes.items())
    row(case.kind, f"{case.label}, {sizes}", predicted, f"{old / new:.2f}×")


def main() -> None:
    machine = [word for path in sys.argv[1:] if path.endswith(".json") for word in ("-m", path)]
    kinds = [word for word in sys.argv[1:] if not word.endswith(".json")]
    heading("Advice", "Loop", "Predicted", "Measured")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            if not kinds or case.kind in kinds:
                follow(Path(folder), case, machine)


if __name__ == "__main__":
    main()
