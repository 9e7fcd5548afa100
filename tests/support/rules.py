"""Small kernels and inputs that many tests share."""

import functools

import numpy as np

import kernroof.stencils as ps


def compiled(assignments, **options):
    return ps.create_kernel(assignments, **options).compile()


def noise(shape, dtype="float64", seed=0):
    """Small whole numbers, so that sums of them are exact in any order."""
    low = 0 if np.dtype(dtype).kind in "ub" else -50
    return np.random.default_rng(seed).integers(low, 50, shape).astype(dtype)


@functools.cache
def lopsided(rank=2, dtype="float64"):
    """A star stencil from src to dst whose weights all differ, so that it shows any mix-up of
    axes or directions. `expected_lopsided` gives its result."""
    src, dst = ps.fields(f"src, dst: {dtype}[{rank}D]")
    terms = (
        (2 * axis + 2) * src.neighbor(axis, 1) - (2 * axis + 3) * src.neighbor(axis, -1)
        for axis in range(rank)
    )
    return compiled(ps.Assignment(dst.center, src.center + sum(terms)))


def expected_lopsided(src, dst):
    """What `dst` holds after `lopsided`, including the cells that it leaves alone."""
    src, result = np.array(src), np.array(dst)
    if src.size:
        total = src.copy()
        for axis in range(src.ndim):
            total += (2 * axis + 2) * np.roll(src, -1, axis) - (2 * axis + 3) * np.roll(
                src, 1, axis
            )
        interior = (slice(1, -1),) * src.ndim
        result[interior] = total[interior]
    return result


@functools.cache
def scaling(dtype="float64"):
    """dst = w * src, in one dimension."""
    src, dst = ps.fields(f"src, dst: {dtype}[1D]")
    return compiled(ps.Assignment(dst[0], ps.TypedSymbol("w", dtype) * src[0]))


def evaluate(device, expressions, dtype, **arguments):
    """Computes expressions of one-dimensional fields in one kernel, and gives a row for each."""
    out = ps.fields(f"out({len(expressions)}): {dtype}[1D]")
    length = next(len(value) for value in arguments.values() if np.ndim(value))
    result = np.zeros((len(expressions), length), dtype)
    kernel = compiled(ps.Assignment(out.center_vector, list(expressions)))
    device.run(kernel, out=result.T, **arguments)
    return result
