"""Horizontal diffusion and a vertical tridiagonal solve on 512 × 512 × 80 cells, beside peers.

    python -m benchmarks.stencils.weather cpu|gpu [LIBRARY ...]

The libraries are kernroof, jax, torch and gt4py, and by default all that are installed. A GPU needs
CuPy. Each way of each library runs in both layouts, and every result is checked. It prints CSV.
"""

import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.stencils.weather_cases import CASES, DIFFUSION, SOLVE, Case, diffuse, solve

COLUMNS = "kernel,dtype,contiguous,library,way,time_us,percent_of_roof"


class Way(NamedTuple):
    name: str
    call: Callable[[], Any]
    result: Any = None
    """The array that the call fills, unless it returns a new one."""


def in_kernroof(case: Case, xp: Any, inputs: dict[str, Any]) -> Iterator[Way]:
    result = xp.empty_like(list(inputs.values())[-1])
    yield Way("default", case.in_kernroof(inputs, result), result)


def in_jax(case: Case, xp: Any, inputs: dict[str, Any]) -> Iterator[Way]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def scans(unroll: int, *arrays: Any) -> Any:
        def down(above: Any, level: Any) -> Any:
            (ratio, x), (a, b, c, d) = above, level
            scale = 1 / (b - a * ratio)
            return ((c * scale, (d - a * x) * scale),) * 2

        def up(below: Any, level: Any) -> Any:
            return (level[1] - level[0] * below,) * 2

        levels = [jnp.moveaxis(array, case.vertical, 0) for array in arrays]
        zero = jnp.zeros_like(levels[0][0])
        _, levels = jax.lax.scan(down, (zero, zero), levels, unroll=unroll)
        _, x = jax.lax.scan(up, zero, levels, reverse=True, unroll=unroll)
        return jnp.moveaxis(x, 0, case.vertical)

    def by_library(a: Any, b: Any, c: Any, d: Any) -> Any:
        a, c = a.at[..., 0].set(0), c.at[..., -1].set(0)
        return jax.lax.linalg.tridiagonal_solve(a, b, c, d[..., None])[..., 0]

    ways: dict[str, Any] = {"jit": partial(diffuse, jnp, case.vertical)}
    if case.kernel == SOLVE:
        ways = {f"scan unrolled by {n}": partial(scans, n) for n in (1, 8, 80)}
        ways |= {"tridiagonal_solve": by_library} if case.vertical else {}
    arrays = [jnp.from_dlpack(array) for array in inputs.values()]
    for name, function in ways.items():
        yield Way(name, partial(jax.jit(function), *arrays))


def in_torch(case: Case, xp: Any, inputs: dict[str, Any]) -> Iterator[Way]:
    import torch

    function = partial(diffuse if case.kernel == DIFFUSION else solve, torch, case.vertical)
    tensors = [torch.from_dlpack(array) for array in inputs.values()]
    options = {"max_autotune": True, "triton.cudagraphs": False}
    ways: dict[str, dict[str, Any]] = {"max-autotune": options}
    if case.kernel == SOLVE:
        ways["unlimited fusion"] = {"max_fusion_size": 4096}
    for name, own in ways.items():
        torch.compiler.reset()
        compiled = torch.compile(function, options=own, dynamic=False, fullgraph=True)
        yield Way(name, partial(compiled, *tensors))


def in_gt4py(case: Case, xp: Any, inputs: dict[str, Any]) -> Iterator[Way]:
    from benchmarks.stencils import weather_gt4py

    backends = {0: ["gt:cpu_ifirst"], 2: ["gt:cpu_kfirst"]}
    if xp is not np:
        backends = {0: ["gt:gpu", "dace:gpu"], 2: []}
    arrays = inputs | {"x": xp.empty_like(list(inputs.values())[-1])}
    for backend in backends[case.vertical]:
        yield Way(backend, *weather_gt4py.bound(case, backend, arrays))


LIBRARIES = {"kernroof": in_kernroof, "jax": in_jax, "torch": in_torch, "gt4py": in_gt4py}


def wait(xp: Any, result: Any) -> None:
    getattr(result, "block_until_ready", lambda: None)()
    if xp is not np:
        xp.cuda.runtime.deviceSynchronize()


def seconds(xp: Any, call: Callable[[], Any]) -> float:
    """The median of five rounds of calls that run back to back, by the host's clock."""
    times, repeats = [], 4 if xp is np else 40
    for _ in range(5):
        wait(xp, call())
        start = time.perf_counter()
        for _ in range(repeats):
            result = call()
        wait(xp, result)
        times.append((time.perf_counter() - start) / repeats)
    return statistics.median(times)


def copy_rate(xp: Any) -> float:
    """The bytes that a large copy reads and writes in a second, on all cores."""
    source = xp.ones(1 << (26 if xp is np else 28), "float32")
    target = xp.empty_like(source)
    if xp is not np:
        return float(2 * source.nbytes / seconds(xp, partial(xp.copyto, target, source)))
    cores = len(os.sched_getaffinity(0))
    parts = [np.array_split(array, cores) for array in (target, source)]
    with ThreadPoolExecutor(cores) as pool:
        return float(2 * source.nbytes / seconds(xp, lambda: list(pool.map(np.copyto, *parts))))


def checked_ways(case: Case, xp: Any, library: str) -> Iterator[Way]:
    inputs = case.inputs(xp)
    wait(xp, None)
    for way in LIBRARIES[library](case, xp, inputs):
        returned = way.call()
        wait(xp, returned)
        case.check(xp, inputs, xp.from_dlpack(returned) if way.result is None else way.result)
        yield way


def report(case: Case, library: str, way: Way, taken: float, rate: float) -> None:
    contiguous = "vertical" if case.vertical else "horizontal"
    figures = f"{taken * 1e6:.0f},{100 * case.bytes / taken / rate:.1f}"
    print(case.kernel, case.dtype, contiguous, library, way.name, figures, sep=",", flush=True)


def main(device: str, *libraries: str) -> None:
    xp = importlib.import_module({"cpu": "numpy", "gpu": "cupy"}[device])
    rate = copy_rate(xp)
    print(f"copy rate {rate / 1e9:.1f} GB/s", file=sys.stderr)
    print(COLUMNS)
    for library in libraries or filter(importlib.util.find_spec, LIBRARIES):
        for case in CASES:
            for way in checked_ways(case, xp, library):
                report(case, library, way, seconds(xp, way.call), rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
