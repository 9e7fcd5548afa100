"""Layouts: orders of axes in memory, always listed from the slowest to the fastest.

An array's logical shape is (x, y, z, components) under every layout.
"""

from collections.abc import Sequence
from typing import Any

Layout = str | Sequence[int]

_AS_IN_C = ("c", "numpy")
_REVERSED = ("f", "reverse_numpy", "fzyx", "soa")
_LAST_AXIS_FASTEST = ("zyxf", "aos")


def axis_order(layout: Layout, rank: int) -> tuple[int, ...]:
    """The order of all `rank` axes of an array."""
    axes = tuple(range(rank))
    if not isinstance(layout, str):
        if tuple(sorted(layout)) != axes:
            raise ValueError(f"the layout {tuple(layout)} must list each of the axes {axes} once")
        return tuple(int(axis) for axis in layout)
    if layout.lower() in _AS_IN_C:
        return axes
    if layout.lower() in _REVERSED:
        return axes[::-1]
    if layout.lower() in _LAST_AXIS_FASTEST:
        return axes[:-1][::-1] + axes[-1:]
    known = ", ".join(_AS_IN_C + _REVERSED + _LAST_AXIS_FASTEST)
    raise ValueError(f"unknown layout {layout!r}. Use one of {known}, or a tuple of axes.")


def spatial_order(layout: Layout, spatial_dimensions: int) -> tuple[int, ...]:
    """The order of the spatial axes alone."""
    rank = spatial_dimensions + 1 if isinstance(layout, str) else len(layout)
    order = axis_order(layout, max(rank, spatial_dimensions))
    return tuple(axis for axis in order if axis < spatial_dimensions)


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides, in elements, of an array without gaps."""
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def order_of_strides(strides: Sequence[float]) -> tuple[int, ...]:
    """The order in which axes with these strides lie in memory."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def strides_of(array: Any) -> tuple[float, ...]:
    """An array's strides in elements, which are fractions for a member of a packed struct."""
    if callable(getattr(array, "stride", None)):  # PyTorch
        return tuple(array.stride())
    if getattr(array, "strides", None) is None:  # JAX
        return dense_strides(array.shape, range(len(array.shape)))
    return tuple(stride / array.dtype.itemsize for stride in array.strides)
