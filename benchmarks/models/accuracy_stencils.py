"""Prints the prediction of `kernroof.analyze` beside its measurement, for star stencils on the CPU.

python -m benchmarks.models.accuracy_stencils
"""

import numpy as np

import kernroof
import kernroof.stencils as ps
from benchmarks.report import heading, row

ROUNDS = 3
CASES = [
    (1, "float32", (200, 300)),
    (1, "float64", (500, 500)),
    (1, "float64", (4000, 4000)),
    (1, "float64", (30, 30, 30)),
    (1, "float32", (256, 256, 256)),
    (1, "float64", (300, 300, 300)),
    (4, "float32", (250, 250, 250)),
]


def error(radius: int, dtype: str, shape: tuple[int, ...], threads: int) -> float:
    """Of the fastest round."""
    src, dst = ps.fields(f"src, dst: {dtype}[{len(shape)}D]")
    axes, distances = range(len(shape)), [offset for offset in range(-radius, radius + 1) if offset]
    around = sum(
        src[tuple(far * (other == axis) for other in axes)] for axis in axes for far in distances
    )
    update = ps.Assignment(dst.center, 0.3 * src.center + 0.1 * around)
    kernel = ps.create_kernel(update, cpu_openmp=threads).compile()
    arrays = {"src": np.ones(shape, dtype), "dst": np.ones(shape, dtype)}
    rounds = [kernroof.analyze(kernel, **arrays) for _ in range(ROUNDS)]
    fastest = min(rounds, key=lambda one: one.time_s)
    return fastest.prediction["time_s"] / fastest.time_s - 1


def main() -> None:
    heading("Radius", "Arrays", "1 thread", "2 threads")
    table = []
    for radius, dtype, shape in CASES:
        errors = [error(radius, dtype, shape, threads) for threads in (1, 2)]
        table.append(errors)
        row(
            str(radius),
            f"{dtype} {' × '.join(map(str, shape))}",
            *(f"{own:+.0%}" for own in errors),
        )
    for name, summary in (("Mean", np.mean), ("Worst", np.max)):
        row(name, "", *(f"{own:.0%}" for own in summary(np.abs(table), axis=0)))


if __name__ == "__main__":
    main()
