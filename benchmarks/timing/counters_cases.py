"""The script that counters.py gives to each profiler: `python counters_cases.py [LAUNCHES]`.

Each case is one kernel, launched five times inside the NVTX range `cases`. With LAUNCHES, it makes
that many tiny launches instead, and prints its peak memory in kB.
"""

import resource
import sys
from collections.abc import Callable

import torch
import triton
import triton.language as tl

REPEATS = 5


@triton.jit
def softmax_rows(source, result, columns: tl.constexpr):
    at = tl.program_id(0) * columns + tl.arange(0, columns)
    row = tl.load(source + at)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(result + at, powers / tl.sum(powers, 0))


def cases() -> dict[str, Callable[[], object]]:
    import kernroof.stencils as ps

    def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=dtype)

    src, dst = ps.fields("src, dst: float32[2D]")
    rule = ps.Assignment(dst[0, 0], (src[1, 0] + src[-1, 0] + src[0, 1] + src[0, -1]) / 4)
    stencil = ps.create_kernel(rule, function_name="star").compile()
    x, y, small = random(1 << 16, 4096), random(1 << 16, 4096), random(1 << 21)
    a, b = random(4096, 4096), random(8192, 8192, dtype=torch.bfloat16)
    return {
        "copy": lambda: torch.neg(x, out=y),
        "reduction": lambda: x.sum(1),
        "softmax, Triton": lambda: softmax_rows[(len(x),)](x, y, 4096),
        "stencil": lambda: stencil(src=x, dst=y),
        "float32 product": lambda: a @ a,
        "bf16 product": lambda: b @ b,
        "update within L2": lambda: small.add_(1),
    }


def main() -> None:
    if sys.argv[1:]:
        x = torch.zeros(32, device="cuda")
        for _ in range(int(sys.argv[1])):
            x.add_(1)
        assert x[0].item() == int(sys.argv[1])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        return
    calls = cases()
    with torch.cuda.nvtx.range("cases"):
        for call in calls.values():
            for _ in range(REPEATS):
                call()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
