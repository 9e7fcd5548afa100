"""A call with kernroof's cold cache, beside the same call over many buffers in turn.

    python -m benchmarks.timing.cold_cache

Needs PyTorch and Triton on a GPU, and takes about 10 s.
"""

from collections.abc import Callable
from functools import partial

import torch
import triton.testing

import kernroof
from benchmarks.report import heading, row

Call = Callable[[], object]
#: The buffers of all calls together are at least this large, and far beyond L2.
ALL_BYTES = 2**29


def product(size: int) -> Call:
    weights = torch.randn(size // 8192, 4096, device="cuda", dtype=torch.bfloat16)
    return partial(torch.nn.functional.linear, weights[:1].clone(), weights)


def total(size: int) -> Call:
    return torch.randn(size // 4, device="cuda").sum


def scaling(size: int) -> Call:
    source = torch.randn(size // 8, device="cuda")
    return partial(torch.mul, source, 2, out=torch.empty_like(source))


def compare(make: Callable[[int], Call], size: int) -> None:
    calls = [make(size) for _ in range(max(8, ALL_BYTES // size))]
    cold = kernroof.measure(calls[0]).median
    in_turn = kernroof.measure(lambda: [call() for call in calls], cache="warm").median / len(calls)
    peer = 1e-3 * triton.testing.do_bench(calls[0], return_mode="median")
    times = (f"{1e6 * time:.1f}" for time in (in_turn, cold, peer))
    row(make.__name__, f"{size / 1e6:.0f}", *times, f"{cold / in_turn - 1:+.1%}")


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}; times in µs\n")
    heading("call", "MB", "in turn", "`measure`", "Triton's `do_bench`", "`measure`'s error")
    for make in (product, total, scaling):
        for size in (2**25, 3 * 2**25, 3 * 2**27):
            compare(make, size)


if __name__ == "__main__":
    main()
