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
    return Pair(cause, cuda.call(flawed, *launch), cuda.call("transpose_padded", *launch), b)


def transpose():
    return _transposes("uncoalesced", "transpose_direct")


def square_tile():
    return _transposes("bank_conflicts", "transpose_square")


def structs():
    n = CELLS // 8
    a, b = random(n, 8), zeros(n)
    flawed = cuda.call("scale_member", n // 256, 256, a, b)
    return Pair("uncoalesced", flawed, cuda.call("scale", n // 256, 256, a[:, 0].clone(), b), b)


def rare_branch():
    a, b = random(CELLS), zeros(CELLS)
    launch = (CELLS // 256, 256, a, b)
    return Pair("occupancy", cuda.call("scale_or_mix", *launch, 0), cuda.call("scale", *launch), b)


def launch_bounds():
    blocks = multiprocessors() * 8
    a, b = random(1 << 16), zeros(blocks * 256)
    launch = (blocks, 256, a, b, 32)
    return Pair("spills", cuda.call("mix_bounded", *launch), cuda.call("mix_free", *launch), b)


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


def one_total():
    n = CELLS // 64
    a, total = random(n), zeros(1)
    flawed = cuda.call("sum_by_atomics", n // 256, 256, a, total)
    mended = cuda.call("sum_by_blocks", n // 2048, 256, a, total, n)
    return Pair("atomics", flawed, mended, total, tolerance=1e-2)


def one_lane():
    n = CELLS // 32
    a, b = random(n), zeros(n)
    launch = (n // 256, 256, a, b, 256)
    flawed, mended = (cuda.call(name, *launch) for name in ("relax_scattered", "relax_gathered"))
    return Pair("divergence", flawed, mended, b)


def literals():
    a, b = random(CELLS), zeros(CELLS)
    launch = (CELLS // 256, 256, a, b)
    return Pair("float64", cuda.call("damp_double", *launch), cuda.call("damp_single", *launch), b)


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


def long_rows():
    x, y = random(2048, 16384), zeros(2048, 16384)

    def call(warps):
        return lambda: kernels.softmax[(2048,)](x, y, 16384, num_warps=warps)

    return Pair("spills", call(1), call(16), y)


def few_programs():
    x, total = random(CELLS // 2), zeros(1)

    def call(programs):
        return lambda: kernels.squares[(programs,)](x, total, len(x), 2048)

    return Pair("small_grid", call(16), call(2048), total, tolerance=1e-3)


PAIRS = [
    *(transpose, square_tile, structs, rare_branch, launch_bounds, eight_blocks, last_wave),
    *(one_total, one_lane, literals, single_bytes),
    *(small_tiles, ieee_product, one_column, long_rows, few_programs),
]
