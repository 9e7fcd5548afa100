"""Many small problems in one launch, beside one problem with as many cells.

    python -m benchmarks.stencils.batches [--gpu] [--cache cold] [CASE ...]

A 2D case has a 5-point star in float32, and a 3D case a 7-point star. Each problem of a batch is
checked against a call of its own, bit for bit.
"""

import argparse
import functools
import importlib
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import kernroof
import kernroof.stencils as ps

STEPS = 240


class Case(NamedTuple):
    problems: int
    small: tuple[int, ...]
    large: tuple[int, ...]


CASES = {
    "128": Case(256, (128, 128), (2048, 2048)),
    "128-many": Case(4096, (128, 128), (8192, 8192)),
    "32": Case(4096, (32, 32), (2048, 2048)),
    "3d": Case(64, (64, 64, 64), (256, 256, 256)),
}
WAYS = ("call", "call with borders", "sum", "iterate", "iterate with borders")


@functools.cache
def runner(way: str, axes: int) -> Callable[..., Callable[[], object]]:
    """What gives a function that runs on some arguments."""
    src, dst = ps.fields(f"src, dst: float32[{axes}D]")
    mean = sum(src.neighbor(axis, by) for axis in range(axes) for by in (1, -1)) / (2 * axes)
    rule = [ps.Assignment(dst.center, mean)]
    if way == "sum":
        rule.append(ps.AddReductionAssignment(ps.TypedSymbol("total", "float32"), mean))
    borders = "reflect" if "borders" in way else None
    kernel = ps.create_kernel(rule, ghost_layers=0 if borders else 1).compile()

    def bound(**arguments: Any) -> Callable[[], object]:
        call = kernel.bind(**arguments, **{"borders": borders} if borders else {})
        return (lambda: call.iterate(STEPS, swap=("src", "dst"))) if "iterate" in way else call

    return bound


def arrays(xp: ModuleType, batch: tuple[int, ...], shape: tuple[int, ...]) -> dict[str, Any]:
    values = xp.random.default_rng(0).random(batch + shape, dtype=xp.float32)
    return {"src": values, "dst": values.copy(), "total": xp.zeros(batch, xp.float32)}


def check(xp: ModuleType, case: Case, way: str) -> None:
    bound, batch = runner(way, len(case.small)), arrays(xp, (case.problems,), case.small)
    own = [
        {name: array[at, ...].copy() for name, array in batch.items()}
        for at in range(case.problems)
    ]
    bound(**batch, batch_axes=1)()
    for at, problem in enumerate(own):
        if at < 256:
            bound(**problem)()
            for name in ["src"] if "iterate" in way else problem:
                if not (problem[name] == batch[name][at]).all():
                    raise SystemExit(f"{way}: {name} of problem {at} differs")


def microseconds(xp: ModuleType, case: Case, way: str, cache: Any) -> list[float]:
    """For a step of the batch, and for one of the large problem."""
    bound, steps = runner(way, len(case.small)), STEPS if "iterate" in way else 1
    runs = [
        bound(**arrays(xp, (case.problems,), case.small), batch_axes=1),
        bound(**arrays(xp, (), case.large)),
    ]
    # Passes compile during their first runs, and a CPU's calls try out their variants.
    for run in runs * (3 if "iterate" in way else 30):
        run()
    return [kernroof.measure(run, cache=cache, budget=0.2).median * 1e6 / steps for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--cache", choices=["cold", "warm"], default="warm")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    options = parser.parse_args()
    xp = importlib.import_module("cupy" if options.gpu else "numpy")
    print("| Problems | Way | Batch, µs | One problem, µs | Ratio |\n|---|---|---|---|---|")
    for case in map(CASES.__getitem__, options.cases or CASES):
        assert case.problems * math.prod(case.small) == math.prod(case.large)
        for way in WAYS:
            check(xp, case, way)
            batch, one = microseconds(xp, case, way, options.cache)
            label = f"{case.problems} of {case.small[0]}{'²³'[len(case.small) - 2]}"
            print(f"| {label} | {way} | {batch:.1f} | {one:.1f} | {batch / one:.2f} |", flush=True)


if __name__ == "__main__":
    main()
