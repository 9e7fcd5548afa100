"""The pairs that were written after the rules were fixed."""

import torch

from . import held_out_triton as kernels
from .pair import CudaFile, Pair, random, zeros

cuda = CudaFile("held_out.cu")


def _pair(cause, flawed, mended, output, *launch):
    """Two kernels of CUDA C with the same launch and arguments."""
    return Pair(cause, cuda.call(flawed, *launch), cuda.call(mended, *launch), output)


def swapped_axes():
    n = 6144
    a, b = random(n, n), zeros(n, n)
    launch = ((n // 32, n // 8), (32, 8), a, b, n)
    return _pair("uncoalesced", "smooth_down", "smooth_across", b, *launch)


def own_rows():
    a, b = random(1 << 25), zeros(1 << 25)
    return _pair("bank_conflicts", "scan_tight", "scan_padded", b, len(a) // 4096, 128, a, b)


def point_tiles():
    n, d = 2048, 128
    points, out = random(n, d), zeros(n, n)
    launch = ((n // 32, n // 32), (32, 32), points, out, n, d)
    return _pair("bank_conflicts", "distances_tight", "distances_padded", out, *launch)


def ring_buffer():
    n, steps = 1 << 19, 64
    a, b = random(steps, n), zeros(steps, n)
    return _pair("spills", "mean_rolled", "mean_unrolled", b, n // 256, 256, a, b, n, steps)


def longest_row():
    a, b = random(32768, 1024), zeros(32768, 1024)
    flawed, mended = (
        cuda.call("reverse_rows", len(a), 128, a, b, 1024, shared=4 * room)
        for room in (16384, 1024)
    )
    return Pair("occupancy", flawed, mended, b)


def four_rules():
    a, b = random(1 << 22), zeros(1 << 22)
    return _pair("divergence", "rule_by_lane", "rule_by_warp", b, len(a) // 256, 256, a, b, 512)


def double_tanh():
    a, b = torch.randn(1 << 25, device="cuda"), zeros(1 << 25)
    return _pair("float64", "gelus_double", "gelus_single", b, len(a) // 1024, 256, a, b)


def one_pixel():
    n = 4096
    image, weights, out = random(n + 8, n + 32), random(81), zeros(n, n)
    flawed = cuda.call("filter_one", (n // 32, n // 8), (32, 8), image, weights, out, n)
    mended = cuda.call("filter_column", (n // 32, n // 128), (32, 8), image, weights, out, n)
    return Pair("little_reuse", flawed, mended, out)


def long_segments():
    lengths = torch.full((4096,), 4096, device="cuda")
    lengths[::1024] = 1 << 18
    starts = torch.cat([lengths[:1] * 0, lengths.cumsum(0)]).int()
    n = int(starts[-1])
    a, b = random(n), zeros(n)
    even = torch.arange(0, n + 1, 4096, device="cuda").int()
    flawed, mended = (
        cuda.call("segment_roots", len(cuts) - 1, 256, a, b, cuts) for cuts in (starts, even)
    )
    return Pair("tail", flawed, mended, b)


def sorted_keys():
    n = 1 << 23
    a, keys, sums = random(n), (torch.arange(n, device="cuda") // 1000).int(), zeros(n // 1000 + 1)
    return _pair("atomics", "scatter_each", "scatter_runs", sums, n // 256, 256, a, keys, sums)


def long_inner():
    n, k = 256, 1 << 17
    a, out = random(n, k, dtype=torch.float16), zeros(n, n)

    def call(splits):
        return lambda: kernels.gram[(2, 2, splits)](a, out, n, k, 128, 128, 64, num_warps=8)

    return Pair("small_grid", call(1), call(32), out, tolerance=1e-2)


def each_row():
    x, dy = (random(16384, 2048, dtype=torch.float16) for _ in range(2))
    dw = zeros(2048)

    def call(rows):
        return lambda: kernels.weight_gradient[(len(x) // rows, 2)](x, dy, dw, 2048, rows, 1024)

    return Pair("atomics", call(1), call(32), dw, tolerance=1e-3)


def short_blocks():
    x, gate, y = (random(1 << 25, dtype=torch.float16) for _ in range(3))

    def call(block):
        return lambda: kernels.gated[(len(x) // block,)](x, gate, y, block)

    return Pair("latency", call(128), call(2048), y)


def widened():
    heads, n, d = 32, 1024, 256
    q, k = random(heads, n, d, dtype=torch.float16), random(heads, d, n, dtype=torch.float16)
    out = zeros(heads, n, n, dtype=torch.float16)

    def call(widen):
        return lambda: kernels.scores[(n // 64, n // 64, heads)](q, k, out, n, d, 64, widen)

    return Pair("no_tensor_cores", call(True), call(False), out, tolerance=2e-3)


def by_columns():
    x, y = random(2048, 16384).T, zeros(16384, 2048)

    def call(x):
        return lambda: kernels.rms_norm[(len(x),)](x, y, *x.stride(), 2048, num_warps=8)

    return Pair("uncoalesced", call(x), call(x.contiguous()), y)


def huge_tile():
    n, k = 4096, 1024
    x, w = (random(n, k, dtype=torch.float16) for _ in range(2))
    y = zeros(n, n, dtype=torch.float16)

    def call(warps):
        launch = kernels.linear_relu[(n // 128, n // 256)]
        return lambda: launch(x, w, y, n, k, 128, 256, num_warps=warps)

    return Pair("spills", call(4), call(8), y, tolerance=1e-3)


PAIRS = [
    *(swapped_axes, own_rows, point_tiles, ring_buffer, longest_row, four_rules, double_tanh),
    *(one_pixel, long_segments, sorted_keys),
    *(long_inner, each_row, short_blocks, widened, by_columns, huge_tile),
]
