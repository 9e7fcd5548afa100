"""NumPy arrays in a given layout, with aligned rows. Kernels also take any other array."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernroof.stencils import _layout, _missing
from kernroof.stencils.datahandling._arrays import _bytes
from kernroof.stencils.datahandling._memory import Host, Shape

__all__ = ["aligned_empty", "aligned_ones", "aligned_zeros", "create_numpy_array_with_layout"]


def create_numpy_array_with_layout(
    shape: Sequence[int],
    layout: _layout.Layout,
    alignment: bool | int = False,
    byte_offset: int = 0,
    xp: Any = np,
    dtype: Any = np.float64,
) -> Any:
    """Zeros whose axes lie in memory as `layout` lists them, the slowest first.

    With an `alignment` in bytes, or True for a cache line, rows are padded so that the address
    `byte_offset` bytes into each is a multiple of it.
    """
    order, dtype = _layout.axis_order(layout, len(shape)), np.dtype(dtype)
    if not alignment:
        return xp.zeros([shape[axis] for axis in order], dtype).transpose(
            np.argsort(order).tolist()
        )
    if xp is not np or byte_offset % dtype.itemsize:
        raise ValueError("only NumPy arrays can be aligned, at an offset of whole elements")
    lead = byte_offset // dtype.itemsize
    return Host().zeros(Shape(tuple(shape), dtype, order, _bytes(alignment), lead))


def aligned_zeros(
    shape: Any,
    byte_alignment: bool | int = True,
    dtype: Any = np.float64,
    byte_offset: int = 0,
    order: str = "C",
) -> Any:
    """`create_numpy_array_with_layout` for the orders "C" and "F"."""
    sizes = np.atleast_1d(shape).tolist()
    return create_numpy_array_with_layout(sizes, order, byte_alignment, byte_offset, np, dtype)


aligned_empty = aligned_zeros


def aligned_ones(*arguments: Any, **options: Any) -> Any:
    """Like `aligned_zeros`."""
    array = aligned_zeros(*arguments, **options)
    array.fill(1)
    return array


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
