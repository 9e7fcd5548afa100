"""The pairs that were written after the rules were fixed."""

import torch
import triton.language as tl

from . import held_out_triton as kernels
from .pair import CudaFile, Pair, multiprocessors, random, zeros

cuda = CudaFile("held_out.cu")


def _integers(end, *shape):
    return torch.randint(end, shape, device="cuda", dtype=torch.int32)


def particles():
    n = 1 << 22
    members, energy = random(n, 16), zeros(n)
    flawed = cuda.call("drift", n // 256, 256, members, energy, 16, 1)
    mended = cuda.call("drift", n // 256, 256, members.T.contiguous(), energy, 1, n)
    return Pair("uncoalesced", flawed, mended, energy)


def patches():
    n = 768
    image, rows = random(n + 8, n + 32), zeros(n * n, 64)
    launch = (n * n // 256, 256, image, rows, n)
    return cuda.pair("uncoalesced", "unfold_patches", "unfold_entries", rows, *launch)


def bit_reversal():
    a, b = random(16384, 2048), zeros(16384, 2048)
    return cuda.pair("bank_conflicts", "reverse_tight", "reverse_padded", b, len(a), 256, a, b)


def any_size():
    n = 1 << 19
    a, out = random(64, n), zeros(n)
    return cuda.pair("spills", "determinant_any", "determinant_of_8", out, n // 128, 128, a, out, 8)


def own_table():
    n = 1 << 23
    codes, out = _integers(64, n, 4).byte(), zeros(n, 4)
    launch = (n // 4096, 256, codes, out, n, 0.1)
    return cuda.pair("spills", "decode_private", "decode_shared", out, *launch)


def widest_halo():
    n = 1 << 23
    a, b = random(n + 16, 4), zeros(n, 4)
    return cuda.pair("occupancy", "difference_wide", "difference_narrow", b, n // 128, 128, a, b, 2)


def per_channel():
    images, channels, pixels = 64, 32, 112 * 112
    x, sums = random(images, channels, pixels), zeros(channels)
    flawed, mended = (
        cuda.call("channel_squares", (channels, splits), 512, x, sums, images, pixels)
        for splits in (1, 16)
    )
    return Pair("small_grid", flawed, mended, sums)


def strips():
    blocks, rows = multiprocessors(), 16
    out = zeros(blocks * rows, 1024)
    flawed, mended = (
        cuda.call("escape_times", blocks, 1024, out, len(out), rows, step) for step in (1, blocks)
    )
    return Pair("tail", flawed, mended, out)


def centroids():
    n = 1 << 22
    sums = zeros(128, 2)
    launch = (multiprocessors() * 4, 256, random(n, 2), _integers(128, n), sums, n)
    return cuda.pair("atomics", "centroids_global", "centroids_shared", sums, *launch)


def stiff_cells():
    n = 1 << 21
    a, b = random(n), zeros(n)
    steps = (16 * 64 ** torch.rand(n, device="cuda") ** 2).int()
    cells = torch.arange(n, device="cuda")
    by_steps = (cells // 4096 * 2048 + steps).argsort()
    flawed, mended = (
        cuda.call("react", n // 256, 256, a, steps, order.int(), b) for order in (cells, by_steps)
    )
    return Pair("divergence", flawed, mended, b)


def options():
    n = 1 << 23
    terms, out = 0.5 + 10 * random(n, 2), zeros(n)
    return cuda.pair("float64", "price_double", "price_single", out, n // 256, 256, terms, out)


def bags():
    n = 1 << 15
    table, rows, out = random(1 << 19, 128), _integers(1 << 19, n, 32), zeros(n, 128)
    rows[:, 20] = -1
    flawed = cuda.call("bags_by_floats", n // 2, 256, table, rows, out)
    mended = cuda.call("bags_by_vectors", n // 8, 256, table, rows, out)
    return Pair("latency", flawed, mended, out)


def codewords():
    n, d = 1 << 19, 32
    out = zeros(n)
    launch = (n // 256, 256, random(d, n), random(d, 64), out, n, d)
    return cuda.pair("little_reuse", "nearest_singly", "nearest_by_16", out, *launch)


def in_turns():
    weights, momenta, gradients = (random(1 << 23) for _ in range(3))

    def call(cyclic):
        launch = kernels.momentum[(len(weights) // 1024,)]
        return lambda: launch(weights, momenta, gradients, 1024, cyclic)

    return Pair("uncoalesced", call(True), call(False), weights)


def _attentions(cause, queries, warps):
    heads, n, d = 32, 2048, 128
    q, k, v, out = (random(heads, n, d, dtype=torch.bfloat16) for _ in range(4))

    def call(queries, warps):
        launch = kernels.attention[(n // queries, heads)]
        return lambda: launch(q, k, v, out, n, d, queries, 64, num_warps=warps, num_stages=2)

    return Pair(cause, call(queries, warps), call(128, 8), out, tolerance=2e-2)


def few_queries():
    return _attentions("little_reuse", 16, 4)


def many_queries():
    return _attentions("spills", 256, 4)


def per_head():
    heads, n = 16, 32768
    p, v, out = random(heads, n), random(heads, n, 128, dtype=torch.float16), zeros(heads, 128)

    def call(splits):
        return lambda: kernels.decode_values[(heads, splits)](p, v, out, n, n // splits)

    return Pair("small_grid", call(1), call(32), out)


def scales():
    x, maxima = random(1 << 23), zeros(2048)

    def call(reduces):
        return lambda: kernels.group_maxima[(len(x) // 1024,)](x, maxima, 1024, 4096, reduces)

    return Pair("atomics", call(False), call(True), maxima)


def outer_products():
    samples, n = 1024, 4096
    x, out = random(samples, n, dtype=torch.bfloat16), zeros(n, n)

    def call(by_dot):
        launch = kernels.covariance[(n // 128, n // 128)]
        return lambda: launch(x, out, samples, n, 128, by_dot, num_warps=8)

    return Pair("no_tensor_cores", call(False), call(True), out, tolerance=1e-3)


def careful_sum():
    p, out = random(16384, 2048), zeros(16384)

    def call(dtype):
        return lambda: kernels.entropy[(len(p),)](p, out, 2048, dtype, num_warps=8)

    return Pair("float64", call(tl.float64), call(tl.float32), out)


PAIRS = [
    *(particles, patches, bit_reversal, any_size, own_table, widest_halo, per_channel, strips),
    *(centroids, stiff_cells, options, bags, codewords),
    *(in_turns, few_queries, many_queries, per_head, scales, outer_products, careful_sum),
]
