"""Prints the prediction of `kernroof.analyze` beside its measurement, for stencils on the CPU.

The model was developed on one set, and the other was held out.

python -m benchmarks.models.accuracy_stencils [held_out]
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import kernroof
import kernroof.stencils as ps
from benchmarks.report import heading, row

# The cases take turns, so that a slow spell of the computer spoils one round of each and no more.
ROUNDS = 3
THREADS = (1, 2)


def star(radius: int, src: Any, _: Any) -> Any:
    axes = range(src.spatial_dimensions)
    distances = [offset for offset in range(-radius, radius + 1) if offset]
    around = sum(
        src[tuple(far * (other == axis) for other in axes)] for axis in axes for far in distances
    )
    return 0.3 * src.center + 0.1 * around


def box(src: Any, _: Any) -> Any:
    offsets = itertools.product((-1, 0, 1), repeat=src.spatial_dimensions)
    return sum(src[offset] / (40 + at) for at, offset in enumerate(offsets))


def with_coefficient(src: Any, other: Any) -> Any:
    return src.center + other.center * star(1, src, other)


def quotient(src: Any, other: Any) -> Any:
    return star(1, src, other) / (1 + other.center**2)


@dataclass(frozen=True)
class Case:
    name: str
    rule: Callable[[Any, Any], Any]
    dtype: str
    shape: tuple[int, ...]

    def analyze(self, threads: int) -> Any:
        src, other, dst = ps.fields(f"src, other, dst: {self.dtype}[{len(self.shape)}D]")
        update = ps.Assignment(dst.center, self.rule(src, other))
        kernel = ps.create_kernel(update, cpu_openmp=threads).compile()
        names = ["src", "dst", *(["other"] if update.rhs.has(other.center) else [])]
        return kernroof.analyze(kernel, **{name: np.ones(self.shape, self.dtype) for name in names})


def star_case(radius: int, dtype: str, shape: tuple[int, ...]) -> Case:
    return Case(f"star of radius {radius}", partial(star, radius), dtype, shape)


SETS = {
    "development": [
        star_case(1, "float32", (200, 300)),
        star_case(1, "float64", (500, 500)),
        star_case(1, "float64", (4000, 4000)),
        star_case(1, "float64", (30, 30, 30)),
        star_case(1, "float32", (256, 256, 256)),
        star_case(1, "float64", (300, 300, 300)),
        star_case(4, "float32", (250, 250, 250)),
    ],
    "held_out": [
        star_case(3, "float32", (3000, 7000)),
        star_case(2, "float64", (150, 220, 410)),
        star_case(2, "float32", (70, 90, 110)),
        Case("box", box, "float64", (700, 900)),
        Case("box", box, "float32", (210, 330, 290)),
        Case("star with a coefficient", with_coefficient, "float64", (180, 250, 270)),
        Case("star and a division", quotient, "float32", (5000, 3500)),
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="development", choices=list(SETS))
    cases = SETS[parser.parse_args().set]
    rounds: dict[tuple[Case, int], list[Any]] = {}
    for _, case, threads in itertools.product(range(ROUNDS), cases, THREADS):
        rounds.setdefault((case, threads), []).append(case.analyze(threads))

    def error(case: Case, threads: int) -> float:
        fastest = min(rounds[case, threads], key=lambda one: one.time_s)
        return fastest.prediction["time_s"] / fastest.time_s - 1

    heading("Rule", "Arrays", "1 thread", "2 threads")
    for case in cases:
        arrays = f"{case.dtype} {' × '.join(map(str, case.shape))}"
        row(case.name, arrays, *(f"{error(case, threads):+.0%}" for threads in THREADS))
    errors = [[abs(error(case, threads)) for case in cases] for threads in THREADS]
    row("Mean", "", *(f"{statistics.mean(own):.0%}" for own in errors))
    row("Worst", "", *(f"{max(own):.0%}" for own in errors))


if __name__ == "__main__":
    main()
