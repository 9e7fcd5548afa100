"""Stencils on a GPU beside pystencils and torch.compile, as a share of the device's copy rate.

    python -m benchmarks.stencils.sweeps_gpu [--alone] [PART OF A CASE'S NAME ...]

Needs CuPy, PyTorch, pystencils, lbmpy and 12 GB of GPU memory. Times come from CUDA events around
launches that run back to back, not from kernroof's own timer. Every result is checked. --alone
leaves out the peers.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy as cp
import pystencils
import sympy as sp
import torch

import kernroof.stencils as ps
from benchmarks.report import heading, host_seconds, row, selected
from benchmarks.stencils.cases import Case, box, star

CASES = [
    Case("2D 5-point", "float32", 16384, star(2, 1)),
    Case("3D 7-point", "float32", 512, star(3, 1)),
    Case("3D 7-point", "float64", 512, star(3, 1)),
    Case("3D 27-point", "float32", 512, box(3, 1)),
    Case("3D 25-point radius 4", "float32", 512, star(3, 4)),
    Case("3D 7-point", "float32", 514, star(3, 1)),
    Case("3D 7-point", "float32", 511, star(3, 1)),
    Case("D3Q19", "float32", 258),
    Case("D3Q19", "float64", 258),
]
# kernroof runs these alone, as not all of its peers have the dtypes.
OTHER_DTYPES = [Case("3D 7-point", dtype, 512, star(3, 1)) for dtype in ("float16", "complex64")]
BLOCKS = [(128, 1, 1), (256, 1, 1), (64, 4, 1), (32, 8, 1), (32, 4, 4)]
COPY = """
extern "C" __global__ void copy(const float4* __restrict__ from, float4* __restrict__ to) {
    to[blockIdx.x * blockDim.x + threadIdx.x] = from[blockIdx.x * blockDim.x + threadIdx.x];
}"""


def device_seconds(call: Callable[[], object], repeats: int = 10) -> float:
    """The median of five rounds."""
    times = []
    for _ in range(5):
        start, end = cp.cuda.Event(), cp.cuda.Event()
        call()
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        end.synchronize()
        times.append(cp.cuda.get_elapsed_time(start, end) / 1000 / repeats)
    return sorted(times)[2]


def copy_rate() -> float:
    """Bytes read and written per second, by the better of the driver's copy and a kernel."""
    source = cp.random.random(1 << 28, dtype="float32")
    target = cp.empty_like(source)
    kernel = partial(cp.RawKernel(COPY, "copy"), (1 << 18,), (256,), (source, target))
    seconds = min(device_seconds(kernel), device_seconds(partial(cp.copyto, target, source)))
    assert bool((source == target).all())
    return 2 * source.nbytes / seconds


def checked_seconds(case: Case, kernel: Any, src: Any, dst: Any) -> float:
    seconds = device_seconds(partial(kernel, src=src, dst=dst))
    case.check(src, dst)
    return seconds


def pystencils_kernel(case: Case, fixed: bool) -> Any:
    rule, target = case.rule(pystencils, fixed), pystencils.Target.CUDA
    return pystencils.create_kernel(rule, target=target, default_dtype=case.dtype)


def tuned_pystencils_seconds(case: Case, src: Any, dst: Any) -> float:
    """With the shape compiled in, and the best of several block sizes."""
    kernel, times = pystencils_kernel(case, fixed=True), []
    for block in BLOCKS:
        if case.dimensions == 3 or block[2] == 1:
            # A compiled kernel remembers its first launch grid, so each block size needs its own.
            compiled = kernel.compile()
            compiled.launch_config.fit_block_size(block)
            times.append(checked_seconds(case, compiled, src, dst))
    return min(times)


def torch_seconds(case: Case, src: Any, dst: Any) -> list[float]:
    """Autotuned: updating `dst` as the others do, and returning new arrays without ghost cells."""
    tensor, results = torch.from_dlpack(src), [case.shifted(dst)]
    if case.weights:

        def step(src: Any) -> Any:
            return [case.weighted_sum(src)]
    else:
        rule = case.rule(pystencils)
        loads = sorted(rule.atoms(pystencils.Field.Access), key=str)
        loads = [load for load in loads if load.field.name == "src"]
        names = {load: sp.Symbol(f"load{number}") for number, load in enumerate(loads)}
        places = [(load.index[0], tuple(map(int, load.offsets))) for load in loads]
        temporaries = [
            (assignment.lhs, assignment.rhs.xreplace(names)) for assignment in rule.subexpressions
        ]
        outputs = [assignment.rhs.xreplace(names) for assignment in rule.main_assignments]
        collide = sp.lambdify(
            list(names.values()), outputs, [], cse=lambda value: (temporaries, value)
        )
        results = [
            case.shifted(dst[..., assignment.lhs.index[0]]) for assignment in rule.main_assignments
        ]

        def step(src: Any) -> Any:
            return collide(*(case.shifted(src[..., q], offset) for q, offset in places))

    def update(src: Any, dst: Any) -> None:
        for q, value in enumerate(step(src)):
            case.shifted(dst if case.weights else dst[..., q]).copy_(value)

    torch.compiler.reset()
    options = {"mode": "max-autotune-no-cudagraphs", "dynamic": False, "fullgraph": True}
    into_dst = partial(torch.compile(update, **options), tensor, torch.from_dlpack(dst))
    into_new = partial(torch.compile(step, **options), tensor)
    for result, value in zip(results, into_new(), strict=True):
        result[...] = cp.from_dlpack(value)
    case.check(src, dst)
    times = [device_seconds(into_dst), device_seconds(into_new)]
    case.check(src, dst)
    return times


def sweeps() -> None:
    rate = copy_rate()
    name = cp.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{name}: copy rate {rate / 1e9:.0f} GB/s")
    heading(
        "case",
        "time",
        "kernroof",
        "pystencils",
        "pystencils, tuned",
        "torch.compile",
        "torch.compile, new arrays",
    )
    is_alone = "--alone" in sys.argv
    for case in [] if is_alone else selected(CASES):
        src, dst = case.arrays(cp)
        times = [
            checked_seconds(case, ps.create_kernel(case.rule(ps)).compile(), src, dst),
            checked_seconds(case, pystencils_kernel(case, fixed=False).compile(), src, dst),
            tuned_pystencils_seconds(case, src, dst),
            *torch_seconds(case, src, dst),
        ]
        shares = (f"{case.bytes / seconds / rate:.1%}" for seconds in times)
        row(case.label, f"{times[0] * 1e6:.0f} µs", *shares)
        del src, dst
        cp.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()
    for case in selected(CASES * is_alone + OTHER_DTYPES):
        seconds = checked_seconds(case, ps.create_kernel(case.rule(ps)).compile(), *case.arrays(cp))
        row(case.label, f"{seconds * 1e6:.0f} µs", f"{case.bytes / seconds / rate:.1%}", *"----")


def calls() -> None:
    case = Case("2D 5-point", "float32", 8, star(2, 1))
    src, dst = case.arrays(cp)
    ours = ps.create_kernel(case.rule(ps)).compile()
    theirs = pystencils_kernel(case, fixed=False).compile()
    raw = cp.RawKernel('extern "C" __global__ void nothing(float* a, float* b) {}', "nothing")
    for kernel in (ours, theirs):
        checked_seconds(case, kernel, src, dst)
    torch_src, torch_dst = torch.from_dlpack(src), torch.from_dlpack(dst)
    bound = ours.bind(src=src, dst=dst)
    variants = {
        "kernroof, bound": lambda: bound(),
        "kernroof, keywords": lambda: ours(src=src, dst=dst),
        "kernroof, keywords, PyTorch tensors": lambda: ours(src=torch_src, dst=torch_dst),
        "cupy.RawKernel, empty": lambda: raw((1,), (1,), (src, dst)),
        "pystencils, keywords": lambda: theirs(src=src, dst=dst),
    }
    heading("call", "host time")
    for name, seconds in host_seconds(variants, 300, 15, cp.cuda.Device().synchronize).items():
        row(name, f"{seconds * 1e6:.2f} µs")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sweeps()
    calls()
