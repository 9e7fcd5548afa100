"""Flawed Triton kernels that were written after the rules were fixed."""

import triton
import triton.language as tl


@triton.jit
def momentum(W, M, G, BLOCK: tl.constexpr, CYCLIC: tl.constexpr):
    """A step of an optimiser. Its programs take turns by element, or by block."""
    if CYCLIC:
        at = tl.program_id(0) + tl.arange(0, BLOCK) * tl.num_programs(0)
    else:
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    velocity = 0.9 * tl.load(M + at) + tl.load(G + at)  # flaw: in_turns
    tl.store(W + at, tl.load(W + at) - 0.01 * velocity)  # flaw: in_turns


@triton.jit
def attention(Q, K, V, OUT, N: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """For scores that are too small to overflow."""
    head, depth = tl.program_id(1) * N, tl.arange(0, D)[None, :]
    rows = (head + tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * D + depth
    q = tl.load(Q + rows)
    total, weights = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    for first in range(0, N, BN):
        keys = (head + first + tl.arange(0, BN))[:, None] * D + depth
        k = tl.load(K + keys)  # flaw: few_queries
        v = tl.load(V + keys)  # flaw: few_queries
        p = tl.exp2(tl.dot(q, k.T))  # flaw: many_queries
        weights += tl.sum(p, 1)
        total = tl.dot(p.to(tl.bfloat16), v, total)  # flaw: many_queries
    tl.store(OUT + rows, (total / weights[:, None]).to(tl.bfloat16))


@triton.jit
def decode_values(P, V, OUT, N: tl.constexpr, PART: tl.constexpr):
    """The weighted sum of each head's cached values. The grid's second axis splits the sequence."""
    head, depth = tl.program_id(0), tl.arange(0, 128)
    total = tl.zeros((64, 128), tl.float32)
    for first in range(0, PART, 64):
        rows = head * N + tl.program_id(1) * PART + first + tl.arange(0, 64)
        v = tl.load(V + rows[:, None] * 128 + depth[None, :])  # flaw: per_head
        total += tl.load(P + rows)[:, None] * v.to(tl.float32)  # flaw: per_head
    tl.atomic_add(OUT + head * 128 + depth, tl.sum(total, 0), sem="relaxed")


@triton.jit
def group_maxima(X, MAXIMA, BLOCK: tl.constexpr, GROUP: tl.constexpr, REDUCES: tl.constexpr):
    """The largest magnitude in each group, for quantising it."""
    first = tl.program_id(0) * BLOCK
    at = first + tl.arange(0, BLOCK)
    sizes = tl.abs(tl.load(X + at))
    if REDUCES:
        tl.atomic_max(MAXIMA + first // GROUP, tl.max(sizes, 0), sem="relaxed")
    else:
        tl.atomic_max(MAXIMA + at // GROUP, sizes, sem="relaxed")  # flaw: scales


@triton.jit
def covariance(X, OUT, SAMPLES, N: tl.constexpr, BLOCK: tl.constexpr, BY_DOT: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    if BY_DOT:
        for first in range(0, SAMPLES, 32):
            samples = X + (first + tl.arange(0, 32))[:, None] * N
            left, right = tl.load(samples + rows[None, :]), tl.load(samples + columns[None, :])
            total = tl.dot(left.T, right, total)
    else:
        for sample in range(SAMPLES):
            left = tl.load(X + sample * N + rows).to(tl.float32)
            right = tl.load(X + sample * N + columns).to(tl.float32)
            total += left[:, None] * right[None, :]  # flaw: outer_products
    tl.store(OUT + rows[:, None] * N + columns[None, :], total)


@triton.jit
def entropy(P, OUT, N: tl.constexpr, TYPE: tl.constexpr):
    p = tl.load(P + tl.program_id(0) * N + tl.arange(0, N)).to(TYPE)
    terms = p * tl.log(p + 1e-9)  # flaw: careful_sum
    tl.store(OUT + tl.program_id(0), -tl.sum(terms, 0).to(tl.float32))
