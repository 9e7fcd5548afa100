"""Reductions and random numbers beside pystencils and NumPy or CuPy. The roof is `analyze`'s.

    python -m benchmarks.stencils.reductions [cpu] [gpu] [WORD ...]

Needs pystencils and a C++ compiler, and CuPy for the GPU. Reductions are checked against NumPy or
CuPy in float64, and random numbers against pystencils' bits. A word chooses cases by name, and
"Philox" the random numbers.
"""

import importlib.util
import json
import os
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pystencils

import kernroof
import kernroof.stencils as ps
from benchmarks.report import heading, host_seconds, row
from benchmarks.stencils.sweeps_cpu import widest_target


@dataclass
class Case:
    """`rule` takes a module, the result and two fields; `by_array` takes their arrays."""

    name: str
    dtype: str
    rule: Callable[[Any, Any, Any, Any], list[Any]]
    by_array: Callable[[Any, Any], Any]


def jacobi_rule(module: Any, result: Any, a: Any, b: Any) -> list[Any]:
    mean = module.TypedSymbol("mean", a.dtype)
    return [
        module.Assignment(mean, (a[1, 0] + a[-1, 0] + a[0, 1] + a[0, -1]) / 4),
        module.Assignment(b.center, mean),
        module.AddReductionAssignment(result, (mean - a.center) ** 2),
    ]


def jacobi_by_array(a: Any, b: Any) -> Any:
    b[1:-1, 1:-1] = (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2]) / 4
    return ((b - a)[1:-1, 1:-1] ** 2).sum()


def sum_rule(module: Any, result: Any, a: Any, b: Any) -> list[Any]:
    return [module.AddReductionAssignment(result, a.center)]


CASES = [
    Case("sum", "float32", sum_rule, lambda a, b: a.sum()),
    Case("sum", "float64", sum_rule, lambda a, b: a.sum()),
    Case(
        "max",
        "float32",
        lambda module, result, a, b: [module.MaxReductionAssignment(result, a.center)],
        lambda a, b: a.max(),
    ),
    Case(
        "dot product",
        "float64",
        lambda module, result, a, b: [module.AddReductionAssignment(result, a.center * b.center)],
        lambda a, b: a.ravel() @ b.ravel(),
    ),
    Case("Jacobi with its residual", "float64", jacobi_rule, jacobi_by_array),
]


def compiled(module: Any, case: Case, config: Any) -> Any:
    fields = module.fields(f"a, b: {case.dtype}[2D]")
    rule = case.rule(module, module.TypedSymbol("result", case.dtype), *fields)
    config.default_dtype = case.dtype
    return module.create_kernel(rule, config).compile()


def cpu_kernels(case: Case, threads: int) -> dict[str, Any]:
    config = pystencils.CreateKernelConfig(target=widest_target())
    config.cpu.openmp.enable, config.cpu.openmp.num_threads = threads > 1, threads
    kernels = {"kernroof": compiled(ps, case, config), "plain": compiled(pystencils, case, config)}
    config.cpu.vectorize.enable = config.cpu.vectorize.assume_inner_stride_one = True
    return {**kernels, "vectorised": compiled(pystencils, case, config)}


def gpu_kernels(case: Case) -> dict[str, Any]:
    """pystencils' default, an atomic operation for each cell, would take seconds for a call."""
    config = pystencils.CreateKernelConfig(target=pystencils.Target.CUDA)
    kernels = {"kernroof": compiled(ps, case, config)}
    config.gpu.warp_size, config.gpu.assume_warp_aligned_block_size = 32, True
    config.gpu.default_block_size = (512, 1, 1)
    kernels["by warps"] = compiled(pystencils, case, config)
    config.gpu.use_cub_reductions = True
    try:
        kernels["by blocks"] = compiled(pystencils, case, config)
    except Exception as error:
        print(f"pystencils could not compile with CUB: {error}", file=sys.stderr)
    return kernels


def gpu_seconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    import cupy

    def ten_times(call: Callable[[], object]) -> None:
        for _ in range(10):
            call()
        cupy.cuda.Device().synchronize()

    times = host_seconds(
        {name: partial(ten_times, call) for name, call in calls.items()}, 1, rounds=3
    )
    return {name: seconds / 10 for name, seconds in times.items()}


def compare(case: Case, device: str, library: Any, size: int, kernels: dict[str, Any]) -> None:
    shape = (size // np.dtype(case.dtype).itemsize // 8192, 8192)
    a, b = library.random.default_rng(0).random((2, *shape), case.dtype)
    expected = float(case.by_array(a.astype("float64"), b.astype("float64")))
    arguments = {"a": a, "b": b, "result": library.zeros(1, case.dtype)}
    errors = {}
    for name, kernel in kernels.items():
        arguments["result"][0] = 0
        kernel(**arguments)
        errors[name] = abs(float(arguments["result"][0]) / expected - 1)
    assert errors["kernroof"] < 50 * np.finfo(case.dtype).eps, errors

    [analysis] = json.loads(kernroof.analyze(kernels["kernroof"], **arguments).to_json())["results"]
    calls = {name: partial(kernel, **arguments) for name, kernel in kernels.items()}
    calls["library"] = partial(case.by_array, a, b)
    # The pause lets the other side's spinning threads go to sleep.
    on_cpu = partial(host_seconds, repeats=1, rounds=9, between=partial(time.sleep, 0.01))
    times = on_cpu(calls) if library is np else gpu_seconds(calls)
    own, by_array = times.pop("kernroof"), times.pop("library")
    best = min(times, key=times.__getitem__)
    rates = (
        f"{analysis['bytes'] / taken / 1e9:.1f} GB/s" for taken in (own, times[best], by_array)
    )
    label, share = f"{case.name} f{case.dtype[-2:]}", f"{analysis['roof_s'] / own:.0%}"
    row(label, device, share, *rates, f"{errors['kernroof']:.0e}", f"{errors[best]:.0e}")


def compare_random_numbers(library: Any, target: Any, dtype: str) -> None:
    arrays, calls = {}, {}
    for module in (ps, pystencils):
        generator = module.random.Philox("rng", dtype, seed=1)
        out = module.fields(f"out({generator.vector_size}): {dtype}[2D]", layout="fzyx")
        numbers, draw = generator.get_random_vector(0)
        rule = [module.Assignment(out(at), numbers[at]) for at in range(generator.vector_size)]
        config = pystencils.CreateKernelConfig(target=target, default_dtype=dtype)
        config.cpu.openmp.enable = False
        edge = 2050 if library is np else 8194
        array = arrays[module] = library.zeros((edge, edge, len(rule)), dtype, order="F")
        kernel = module.create_kernel([draw, *rule], config).compile()
        calls[module.__name__] = partial(kernel, out=array)
    times = host_seconds(calls, repeats=1) if library is np else gpu_seconds(calls)
    assert bool((arrays[ps] == arrays[pystencils]).all())
    rates = (f"{array.size / seconds / 1e9:.2f} G/s" for seconds in times.values())
    row(dtype, "1 thread" if library is np else "GPU", *rates)


def main(words: list[str]) -> None:
    has_cupy = importlib.util.find_spec("cupy") is not None
    devices = {"cpu", "gpu"}.intersection(words) or {"gpu" if has_cupy else "cpu"}
    words = [word for word in words if word not in devices] or [""]
    rates = ("kernroof", "pystencils", "NumPy or CuPy")
    heading("case", "on", "share of roof", *rates, "error", "pystencils' error")
    for case in (case for case in CASES if any(word in case.name for word in words)):
        for threads in sorted({1, len(os.sched_getaffinity(0))}) if "cpu" in devices else ():
            device = f"{threads} thread{'s' * (threads > 1)}"
            compare(case, device, np, 1 << 28, cpu_kernels(case, threads))
        if "gpu" in devices:
            compare(case, "GPU", importlib.import_module("cupy"), 1 << 30, gpu_kernels(case))
    if not any(word in "Philox" for word in words):
        return
    heading("Philox numbers", "on", "kernroof", "pystencils")
    for dtype in ("float32", "float64"):
        if "cpu" in devices:
            compare_random_numbers(np, widest_target(), dtype)
        if "gpu" in devices:
            compare_random_numbers(importlib.import_module("cupy"), pystencils.Target.CUDA, dtype)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
