"""Stencils on the CPU beside pystencils at its best settings.

    python -m benchmarks.stencils.sweeps_cpu [PART OF A CASE'S NAME ...]

Needs pystencils, lbmpy and a C++ compiler. Every result is checked.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from typing import Any

import numpy as np
import pystencils

import kernroof.stencils as ps
from benchmarks.report import heading, host_seconds, row, selected
from benchmarks.stencils.cases import Case, star

CASES = [
    Case("2D 5-point", "float64", 4096, star(2, 1)),
    Case("3D 7-point", "float64", 256, star(3, 1)),
    Case("D3Q19", "float64", 128),
]
COLD_COMPILE = """
import sys, time, warnings
import numpy, {module} as ps
from benchmarks.stencils.cases import Case
warnings.simplefilter("ignore")
case = {case!r}
rule, (src, dst) = case.rule(ps), case.arrays(numpy)
start = time.perf_counter()
ps.create_kernel(rule).compile()(src=src, dst=dst)
print(time.perf_counter() - start)
case.check(src, dst)
"""


def widest_target() -> Any:
    with open("/proc/cpuinfo") as file:
        flags = file.read().split()
    for flag, name in (("avx512f", "X86_AVX512"), ("avx2", "X86_AVX"), ("asimd", "ARM_NEON")):
        if flag in flags:
            return getattr(pystencils.Target, name)
    raise SystemExit("pystencils has no vector target for this processor")


def pystencils_variants(case: Case, threads: int) -> dict[str, Any]:
    """With the shape compiled in; with and without its vectoriser and its cache blocking."""
    rule, variants = case.rule(pystencils, fixed=True), {}
    can_block = case.weights and case.dimensions == 3
    for vectorised, blocked in itertools.product(
        (False, True), (False, True)[: 1 + bool(can_block)]
    ):
        config = pystencils.CreateKernelConfig(target=widest_target())
        config.cpu.openmp.enable = threads > 1
        config.cpu.openmp.num_threads = threads
        config.cpu.vectorize.enable = config.cpu.vectorize.assume_inner_stride_one = vectorised
        config.cpu.loop_blocking = (None, 32, None) if blocked else None
        name = ("vectorised" if vectorised else "compiler's vectors") + ", blocked" * blocked
        variants[name] = pystencils.create_kernel(rule, config).compile()
    return variants


def sweeps() -> None:
    heading("case", "threads", "kernroof", "pystencils", "its best setting", "speed-up", "schedule")
    for case in selected(CASES):
        src, dst = case.arrays(np)
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            ours = ps.create_kernel(case.rule(ps), cpu_openmp=threads).compile()
            kernels = {"kernroof": ours, **pystencils_variants(case, threads)}
            calls = {name: partial(kernel, src=src, dst=dst) for name, kernel in kernels.items()}
            for call in calls.values():
                call()
                case.check(src, dst)
            # The pause lets the other side's spinning threads go to sleep.
            times = host_seconds(calls, repeats=4, between=partial(time.sleep, 0.02))
            dst[...] = np.nan
            calls["kernroof"]()
            case.check(src, dst)
            own, (theirs, best) = times.pop("kernroof"), min((t, n) for n, t in times.items())
            rates = (f"{case.bytes / seconds / 1e9:.1f} GB/s" for seconds in (own, theirs))
            schedule = ours.source("cpu", src=src, dst=dst).splitlines()[0].split(": ")[1][:-1]
            row(case.label, str(threads), *rates, best, f"{theirs / own:.2f}×", schedule)


def fresh_process(code: str) -> float:
    """What a program prints when it runs with empty caches."""
    with tempfile.TemporaryDirectory() as cache:
        names = ("KERNROOF_CACHE_DIR", "PYSTENCILS_CACHE_DIR", "XDG_CACHE_HOME")
        environment = {**os.environ, **dict.fromkeys(names, cache)}
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def overheads() -> None:
    heading("", "kernroof", "peer", "ratio")

    def compare(name: str, own: float, theirs: float, unit: str) -> None:
        scale = {"ms": 1e3, "µs": 1e6}[unit]
        row(
            name, f"{own * scale:.3g} {unit}", f"{theirs * scale:.4g} {unit}", f"{own / theirs:.2f}"
        )

    for case in selected(CASES):
        small = Case(case.name, case.dtype, 16, case.weights)
        codes = [
            COLD_COMPILE.format(module=name, case=small) for name in (ps.__name__, "pystencils")
        ]
        times = (min(fresh_process(code) for _ in range(2)) for code in codes)
        compare(f"cold compile and first call, {case.name}; pystencils", *times, "ms")

    tiny = Case("2D 5-point", "float64", 8, star(2, 1))
    src, dst = tiny.arrays(np)
    ours, theirs = (
        module.create_kernel(tiny.rule(module)).compile() for module in (ps, pystencils)
    )
    calls = {"ours": lambda: ours(src=src, dst=dst), "theirs": lambda: theirs(src=src, dst=dst)}
    for call in calls.values():
        call()
        tiny.check(src, dst)
    compare("a call on 8 × 8 cells; pystencils", *host_seconds(calls, 20_000).values(), "µs")

    code = "from time import perf_counter as now; start = now(); import {}; print(now() - start)"
    times = (
        min(fresh_process(code.format(name)) for _ in range(5)) for name in ("kernroof", "numpy")
    )
    compare("import; NumPy", *times, "ms")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sweeps()
    overheads()
