"""The flawed Triton kernels that the rules were fitted to. Their parameters make or mend a flaw."""

import triton
import triton.language as tl


@triton.jit
def product(
    A,
    B,
    C,
    N,
    B_ROW,
    B_COLUMN,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    HOW: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    inner = tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, N, BK):
        a = tl.load(A + rows[:, None] * N + k + inner[None, :])  # flaw: small_tiles
        at = (k + inner[:, None]) * B_ROW + columns[None, :] * B_COLUMN
        b = tl.load(B + at)  # flaw: small_tiles
        total = tl.dot(a, b, total, input_precision=HOW)  # flaw: ieee_product
    tl.store(C + rows[:, None] * N + columns[None, :], total.to(C.dtype.element_ty))


@triton.jit
def column_sums(A, SUMS, ROWS, COLUMNS, BR: tl.constexpr, BC: tl.constexpr):
    columns = tl.program_id(0) * BC + tl.arange(0, BC)
    total = tl.zeros((BR, BC), tl.float32)
    for first in range(0, ROWS, BR):
        rows = first + tl.arange(0, BR)
        total += tl.load(A + rows[:, None] * COLUMNS + columns[None, :])  # flaw: one_column
    tl.store(SUMS + columns, tl.sum(total, 0))


@triton.jit
def weight_gradient(X, DY, DW, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for row in range(ROWS):
        at = (tl.program_id(0) * ROWS + row) * N + columns
        total += tl.load(X + at).to(tl.float32) * tl.load(DY + at).to(tl.float32)
    tl.atomic_add(DW + columns, total, sem="relaxed")  # flaw: each_row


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
