"""The pairs that the rules were fitted to."""

import torch

from . import fitted_triton as kernels
from .pair import CudaFile, Pair, multiprocessors, random, zeros

cuda = CudaFile("fitted.cu")
SIDE = 8192
CELLS = SIDE * SIDE


def _transposes(cause, flawed):
    a, b = random(CELLS), zeros(CELLS)
    launch = ((SIDE // 32, SIDE // 32), (32, 8), a, b, SIDE)
    return cuda.pair(cause, flawed, "transpose_padded", b, *launch)


def transpose():
    return _transposes("uncoalesced", "transpose_direct")


def square_tile():
    return _transposes("bank_conflicts", "transpose_square")


def structs():
    n = CELLS // 8
    a, sums = random(n, 8), zeros(4096 * 8)
    flawed = cuda.call("sum_members", n // 256, 256, a, sums, 8)
    mended = cuda.call("sum_members", n // 256, 256, a[:, 0].clone(), sums, 1)
    return Pair("uncoalesced", flawed, mended, sums)


def rare_branch():
    a, b = random(CELLS), zeros(CELLS)
    launch = (CELLS // 256, 256, a, b)
    return Pair("occupancy", cuda.call("scale_or_mix", *launch, 0), cuda.call("scale", *launch), b)


def launch_bounds():
    blocks = multiprocessors() * 8
    a, b = random(1 << 16), zeros(blocks * 256)
    return cuda.pair("spills", "mix_bounded", "mix_free", b, blocks, 256, a, b, 32)


def eight_blocks():
    n = CELLS // 16
    a, b = random(n), zeros(n)
    flawed, mended = (cuda.call("scale_in_loop", grid, 256, a, b, n) for grid in (8, 2048))
    return Pair("small_grid", flawed, mended, b)


def last_wave():
    blocks = multiprocessors() + 1
    a, b = random(1 << 16), zeros(blocks * 1024)
    flawed = cuda.call("mix_short", blocks, 1024, a, b, 1000, shared=200_000)
    return Pair("tail", flawed, cuda.call("mix_short", blocks * 8, 128, a, b, 1000), b)


def sorted_keys():
    n = 1 << 23
    a, keys, sums = random(n), (torch.arange(n, device="cuda") // 1000).int(), zeros(n // 1000 + 1)
    return cuda.pair("atomics", "scatter_each", "scatter_runs", sums, n // 256, 256, a, keys, sums)


def ring_buffer():
    n, steps = 1 << 19, 64
    a, b = random(steps, n), zeros(steps, n)
    return cuda.pair("spills", "mean_rolled", "mean_unrolled", b, n // 256, 256, a, b, n, steps)


def four_rules():
    a, b = random(1 << 22), zeros(1 << 22)
    return cuda.pair("divergence", "rule_by_lane", "rule_by_warp", b, len(a) // 256, 256, a, b, 512)


def double_tanh():
    a, b = torch.randn(1 << 25, device="cuda"), zeros(1 << 25)
    return cuda.pair("float64", "gelus_double", "gelus_single", b, len(a) // 1024, 256, a, b)


def one_pixel():
    n = 4096
    image, weights, out = random(n + 8, n + 32), random(81), zeros(n, n)
    flawed = cuda.call("filter_one", (n // 32, n // 8), (32, 8), image, weights, out, n)
    mended = cuda.call("filter_column", (n // 32, n // 128), (32, 8), image, weights, out, n)
    return Pair("little_reuse", flawed, mended, out)


def single_bytes():
    a = torch.randint(256, (CELLS,), device="cuda", dtype=torch.uint8)
    b = torch.zeros_like(a)
    flawed = cuda.call("invert_bytes", multiprocessors() * 8, 256, a, b, CELLS)
    return Pair("latency", flawed, cuda.call("invert_words", CELLS // 4096, 256, a, b), b)


def _product(a, b, c, tile, how="tf32", **options):
    n = len(a)
    grid = (n // tile[0], n // tile[1])
    return lambda: kernels.product[grid](a, b, c, n, *b.stride(), *tile, how, **options)


def small_tiles():
    a, b, c = (random(4096, 4096, dtype=torch.bfloat16) for _ in range(3))
    flawed = _product(a, b, c, (32, 32, 32), num_warps=4, num_stages=2)
    mended = _product(a, b, c, (128, 256, 64), num_warps=8, num_stages=3)
    return Pair("little_reuse", flawed, mended, c, tolerance=1e-2)


def ieee_product():
    a, b, c = (random(2048, 2048) for _ in range(3))
    flawed = _product(a, b, c, (128, 128, 32), "ieee", num_warps=8)
    mended = _product(a, b.T.contiguous().T, c, (128, 128, 32), "tf32", num_warps=8)
    return Pair("no_tensor_cores", flawed, mended, c, tolerance=1e-2)


def one_column():
    a, sums = random(SIDE // 2, SIDE), zeros(SIDE)

    def call(rows, columns, warps):
        launch = kernels.column_sums[(SIDE // columns,)]
        return lambda: launch(a, sums, *a.shape, rows, columns, num_warps=warps)

    return Pair("uncoalesced", call(1024, 1, 4), call(512, 32, 16), sums)


def each_row():
    x, dy = (random(16384, 2048, dtype=torch.float16) for _ in range(2))
    dw = zeros(2048)

    def call(rows):
        return lambda: kernels.weight_gradient[(len(x) // rows, 2)](x, dy, dw, 2048, rows, 1024)

    return Pair("atomics", call(1), call(32), dw, tolerance=1e-3)


def huge_tile():
    n, k = 4096, 1024
    x, w = (random(n, k, dtype=torch.float16) for _ in range(2))
    y = zeros(n, n, dtype=torch.float16)

    def call(warps):
        launch = kernels.linear_relu[(n // 128, n // 256)]
        return lambda: launch(x, w, y, n, k, 128, 256, num_warps=warps)

    return Pair("spills", call(4), call(8), y, tolerance=1e-3)


PAIRS = [
    *(transpose, square_tile, structs, rare_branch, launch_bounds, eight_blocks, last_wave),
    *(sorted_keys, ring_buffer, four_rules, double_tanh, one_pixel, single_bytes),
    *(small_tiles, ieee_product, one_column, each_row, huge_tile),
]
