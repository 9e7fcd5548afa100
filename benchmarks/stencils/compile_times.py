"""How the time to a kernel's first result grows with its size.

    python -m benchmarks.stencils.compile_times [--kinds KIND ...] [--largest N]

Each case runs in a process of its own with an empty cache, and is checked against NumPy. Times are
processor seconds, so that other work on the machine hardly counts. Building the SymPy expressions
is left out. `cell` is the time of a later call on one thread, for each cell and each unit of size.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

import kernroof.stencils as ps
from benchmarks.report import heading, row

SHAPE = (16, 256)


@dataclass
class Case:
    rule: list[Any]
    arrays: dict[str, Any]
    expected: Any
    """What `dst` has to hold in its middle cell."""


def noise(*shape: int) -> Any:
    return np.random.default_rng(shape).random(shape)


def middle(array: Any) -> Any:
    return array[array.shape[0] // 2, array.shape[1] // 2]


def of_one_value(assign: Callable[[Any, Any], list[Any]], expect: Callable[[float], float]) -> Case:
    src, dst = ps.fields("src, dst: float64[2D]")
    arrays = {"src": noise(*SHAPE), "dst": np.zeros(SHAPE)}
    return Case(assign(src.center, dst.center), arrays, expect(middle(arrays["src"])))


def chain(size: int) -> Case:
    """Horner's scheme, with an assignment for each link."""
    links, weights = sp.symbols(f"link:{size + 1}"), noise(size)

    def assign(x: Any, result: Any) -> list[Any]:
        values = [0, *(link * x + weight for link, weight in zip(links, weights, strict=False))]
        return [*map(ps.Assignment, links, values), ps.Assignment(result, links[-1])]

    return of_one_value(assign, lambda x: np.polyval(weights, x))


def sines(size: int) -> Case:
    rates = noise(size)
    return of_one_value(
        lambda x, result: [ps.Assignment(result, sp.Add(*(sp.sin(rate * x) for rate in rates)))],
        lambda x: np.sin(rates * x).sum(),
    )


def box(size: int) -> Case:
    """A weighted sum over a square of about so many cells."""
    reach = math.isqrt(size) // 2
    weights, shape = noise(2 * reach + 1, 2 * reach + 1), [2 * reach + side for side in SHAPE]
    src, dst = ps.fields("src, dst: float64[2D]")
    terms = (weight * src[j - reach, i - reach] for (j, i), weight in np.ndenumerate(weights))
    arrays = {"src": noise(*shape), "dst": np.zeros(shape)}
    around = tuple(slice(side // 2 - reach, side // 2 + reach + 1) for side in shape)
    expected = (weights * arrays["src"][around]).sum()
    return Case([ps.Assignment(dst.center, sp.Add(*terms))], arrays, expected)


def fields(size: int) -> Case:
    """The sum of so many fields."""
    arrays = {f"f{at}": noise(*SHAPE) + at for at in range(size)}
    terms = (ps.fields(f"{name}: float64[2D]").center for name in arrays)
    rule = [ps.Assignment(ps.fields("dst: float64[2D]").center, sp.Add(*terms))]
    return Case(rule, arrays | {"dst": np.zeros(SHAPE)}, sum(map(middle, arrays.values())))


def stores(size: int) -> Case:
    """An assignment to each of so many components."""
    src, dst = ps.fields(f"src({size}), dst({size}): float64[2D]", layout="fzyx")
    arrays = {name: noise(size, *SHAPE).transpose(1, 2, 0) for name in ("src", "dst")}
    rule = [ps.Assignment(dst(at), (at + 0.5) * src(at) + src(at // 2)) for at in range(size)]
    given, places = middle(arrays["src"]), np.arange(size)
    return Case(rule, arrays, (places + 0.5) * given + given[places // 2])


#: Each with its sizes, up to the limits.
KINDS = {
    chain: (30, 300, 3000, 30_000),
    sines: (30, 300, 3000, 30_000),
    box: (15, 150, 1500, 15_000),
    fields: (10, 100, 1000),
    stores: (10, 100, 1000),
}


def processor_time(whose: int) -> float:
    usage = resource.getrusage(whose)
    return usage.ru_utime + usage.ru_stime


def measure(make: Callable[[int], Case], size: int) -> None:
    case, start = make(size), time.process_time()
    kernel = ps.create_kernel(case.rule).compile()
    lowered = time.process_time()
    kernel(**case.arrays)
    called, compiler = time.process_time(), processor_time(resource.RUSAGE_CHILDREN)
    np.testing.assert_allclose(middle(case.arrays["dst"]), case.expected, rtol=1e-10)
    again = time.process_time()
    kernel(**case.arrays)
    cell = (time.process_time() - again) / math.prod(SHAPE) / size
    times = (lowered - start, called - lowered, compiler, called - start + compiler)
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    megabytes = max(resource.getrusage(own).ru_maxrss for own in whose) // 1000
    row(make.__name__, size, *(f"{own:.2f}" for own in times), megabytes, f"{cell * 1e9:.2f}")


def main() -> None:
    by_name = {make.__name__: make for make in KINDS}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kinds", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--largest", type=int, default=30_000, help="leave out larger sizes")
    parser.add_argument("--size", type=int, help="run this one size here, and print only its row")
    arguments = parser.parse_args()
    if arguments.size:
        return measure(by_name[arguments.kinds[0]], arguments.size)
    heading("kind", "size", "create_kernel", "plan and code", "compiler", "all", "MB", "cell, ns")
    sys.stdout.flush()
    for name in arguments.kinds:
        for size in (size for size in KINDS[by_name[name]] if size <= arguments.largest):
            with tempfile.TemporaryDirectory() as cache:
                command = [
                    sys.executable,
                    "-m",
                    __spec__.name,
                    "--kinds",
                    name,
                    "--size",
                    str(size),
                ]
                settings = {"KERNROOF_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
                subprocess.run(command, env=os.environ | settings, check=True)


if __name__ == "__main__":
    main()
