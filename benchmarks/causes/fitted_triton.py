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
def softmax(X, Y, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    x = tl.load(X + at)  # flaw: long_rows
    powers = tl.exp(x - tl.max(x, 0))  # flaw: long_rows
    tl.store(Y + at, powers / tl.sum(powers, 0))  # flaw: long_rows


@triton.jit
def squares(X, TOTAL, N, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(tl.program_id(0) * BLOCK, N, tl.num_programs(0) * BLOCK):
        x = tl.load(X + first + tl.arange(0, BLOCK))  # flaw: few_programs
        total += x * x  # flaw: few_programs
    tl.atomic_add(TOTAL, tl.sum(total, 0), sem="relaxed")
