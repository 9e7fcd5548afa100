"""Flawed Triton kernels that were written after the rules were fixed."""

import triton
import triton.language as tl


@triton.jit
def gram(A, OUT, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Adds A times its transpose to OUT. The grid's third axis splits the inner dimension."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    part = K // tl.num_programs(2) // BK * BK
    inner = tl.program_id(2) * part + tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, part, BK):
        a = tl.load(A + rows[:, None] * K + k + inner[None, :])  # flaw: long_inner
        b = tl.load(A + columns[None, :] * K + k + inner[:, None])  # flaw: long_inner
        total = tl.dot(a, b, total)  # flaw: long_inner
    tl.atomic_add(OUT + rows[:, None] * N + columns[None, :], total, sem="relaxed")


@triton.jit
def weight_gradient(X, DY, DW, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for row in range(ROWS):
        at = (tl.program_id(0) * ROWS + row) * N + columns
        total += tl.load(X + at).to(tl.float32) * tl.load(DY + at).to(tl.float32)
    tl.atomic_add(DW + columns, total, sem="relaxed")  # flaw: each_row


@triton.jit
def gated(X, GATE, Y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + at)  # flaw: short_blocks
    gate = tl.load(GATE + at)  # flaw: short_blocks
    tl.store(Y + at, tl.where(gate > 0.05, x * gate, 0.0))


@triton.jit
def scores(Q, K, S, N: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr, WIDEN: tl.constexpr):
    """Those of attention, for each head. K has a row for each dimension."""
    head = tl.program_id(2) * N
    rows = head + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, D, 32):
        depth = first + tl.arange(0, 32)
        q = tl.load(Q + rows[:, None] * D + depth[None, :])
        k = tl.load(K + head * D + depth[:, None] * N + columns[None, :])
        if WIDEN:
            q, k = q.to(tl.float32), k.to(tl.float32)
        total = tl.dot(q, k, total, input_precision="ieee")  # flaw: widened
    tl.store(S + rows[:, None] * N + columns[None, :], total.to(tl.float16))


@triton.jit
def rms_norm(X, Y, ROW_STRIDE, COLUMN_STRIDE, N: tl.constexpr):
    columns = tl.arange(0, N)
    x = tl.load(X + tl.program_id(0) * ROW_STRIDE + columns * COLUMN_STRIDE)  # flaw: by_columns
    tl.store(Y + tl.program_id(0) * N + columns, x * tl.rsqrt(tl.sum(x * x, 0) / N + 1e-6))


@triton.jit
def linear_relu(X, W, Y, N: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    inner = tl.arange(0, 64)
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, 64):
        x = tl.load(X + rows[:, None] * K + k + inner[None, :])
        w = tl.load(W + columns[None, :] * K + k + inner[:, None])
        total = tl.dot(x, w, total)  # flaw: huge_tile
    tl.store(Y + rows[:, None] * N + columns[None, :], tl.maximum(total, 0.0).to(tl.float16))
