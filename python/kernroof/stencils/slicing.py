"""Index expressions for the sides, the ghost layers and the interior of an array.

A direction is a name such as "NE" or a tuple such as (1, 1). E/W is x, N/S is y and T/B is z.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernroof.stencils import _layout, _missing
from kernroof.stencils._space import make_slice

__all__ = [
    "SlicedGetter",
    "SlicedGetterDataHandling",
    "add_ghost_layers",
    "get_ghost_region_slice",
    "get_periodic_boundary_functor",
    "get_periodic_boundary_src_dst_slices",
    "get_slice_before_ghost_layer",
    "make_slice",
    "normalize_slice",
    "remove_ghost_layers",
    "shift_slice",
    "slice_from_direction",
    "slice_intersection",
]

Slices = tuple[slice, ...]

_SIDES = ("WE", "SN", "BT")


class SlicedGetter:
    """`getter[2:4, 0.5]` calls a function with that slice."""

    def __init__(self, function_returning_array: Callable[[Any], Any]) -> None:
        self._function = function_returning_array

    def __getitem__(self, slice_obj: Any) -> Any:
        return self._function(slice_obj)


class SlicedGetterDataHandling(SlicedGetter):
    """Gathers a slice of one array, without its axes of length 1. Other ranks get None."""

    def __init__(self, data_handling: Any, name: str) -> None:
        def gathered(slice_obj: Any) -> Any:
            cells = data_handling.gather_array(name, slice_obj)
            return None if cells is None else cells.squeeze()

        super().__init__(gathered)


def slice_from_direction(
    direction_name: str, dim: int, normal_offset: int = 0, tangential_offset: int = 0
) -> tuple[int | slice, ...]:
    """The face, edge or corner of an array that lies in a direction such as "N" or "NE".

    `normal_offset` moves it inwards, and `tangential_offset` shortens it at both ends.
    """
    sides = _SIDES[:dim]
    named = [[letter for letter in direction_name if letter in pair] for pair in sides]
    is_valid = sum(map(len, named)) == len(direction_name) > 0 and max(map(len, named)) == 1
    if not 1 <= dim <= len(_SIDES) or not (is_valid or direction_name == "C"):
        raise ValueError(
            f"{direction_name!r} is no side of an array of {dim} dimensions. "
            f"Use at most one letter from each of {', '.join(sides)}."
        )
    along = slice(tangential_offset or None, -tangential_offset or None)
    return tuple(
        along if not letters else normal_offset if letters[0] == low else -1 - normal_offset
        for letters, (low, _) in zip(named, map(tuple, sides), strict=True)
    )


def normalize_slice(slices: Any, sizes: Sequence[int]) -> tuple[int | slice, ...]:
    """The same cells, with every bound and step an integer, counted from the start.

    A float is a fraction of the axis, so `make_slice[:, 0.5]` is the middle line.
    """
    slices = slices if isinstance(slices, tuple | list) else (slices,)
    if len(slices) != len(sizes):
        raise ValueError(f"{slices} has {len(slices)} axes, but the shape {sizes} has {len(sizes)}")
    return tuple(map(_normalized, slices, sizes))


def _normalized(axis: Any, size: int) -> Any:
    if not isinstance(axis, slice):
        return _position(axis, size)
    start, stop = (None if end is None else _position(end, size) for end in (axis.start, axis.stop))
    step = 1 if axis.step is None else operator.index(axis.step)
    if step < 1:
        raise ValueError(f"the step of a slice of cells is a positive integer, got {step}")
    return slice(start or 0, size if stop is None else stop, step)


def _position(bound: Any, size: int) -> Any:
    if hasattr(bound, "is_number") and not bound.is_number:
        return bound
    is_fraction = isinstance(bound, float | np.floating)
    position = int(bound * size) if is_fraction else operator.index(bound)
    if position < -size:
        raise IndexError(f"{bound} lies before the start of an axis of {size} cells")
    return position + size if bound < 0 else position


def shift_slice(slices: Any, offset: int | Sequence[int]) -> Any:
    """Adds one offset, or one for each axis, to the bounds. Open ends and fractions stay."""
    if not isinstance(slices, tuple | list):
        return shift_slice((slices,), offset)[0]
    offsets = offset if isinstance(offset, Iterable) else [offset] * len(slices)
    return tuple(_shifted(axis, by) for axis, by in zip(slices, offsets, strict=True))


def _shifted(axis: Any, offset: int) -> Any:
    if isinstance(axis, slice):
        return slice(_shifted(axis.start, offset), _shifted(axis.stop, offset), axis.step)
    return axis if axis is None or isinstance(axis, float | np.floating) else axis + offset


def slice_intersection(slice1: Sequence[Any], slice2: Sequence[Any]) -> list[slice] | None:
    """The cells that two normalized slices of step 1 share, or None if there is a gap between."""
    shared = []
    for pair in zip(slice1, slice2, strict=True):
        axes = [axis if isinstance(axis, slice) else slice(axis, axis + 1) for axis in pair]
        for axis in axes:
            bounds = (axis.start, axis.stop)
            if None in bounds or min(bounds) < 0 or axis.step not in (None, 1):
                raise ValueError(f"expected a slice of step 1 from normalize_slice, got {axis}")
        shared.append(slice(max(axis.start for axis in axes), min(axis.stop for axis in axes)))
    return None if any(axis.stop < axis.start for axis in shared) else shared


def remove_ghost_layers(arr: Any, index_dimensions: int = 0, ghost_layers: int = 1) -> Any:
    """A view of the interior. The last `index_dimensions` axes are components, and stay whole."""
    if ghost_layers < 0:
        raise ValueError(f"ghost_layers is at least 0, got {ghost_layers}")
    return arr[(slice(ghost_layers, -ghost_layers or None),) * (arr.ndim - index_dimensions)]


def add_ghost_layers(
    arr: Any, index_dimensions: int = 0, ghost_layers: int = 1, layout: Any = None
) -> Any:
    """A copy of a NumPy array with layers of zeros around it, in its own layout or in `layout`."""
    rank = arr.ndim - index_dimensions
    shape = [size + 2 * ghost_layers * (axis < rank) for axis, size in enumerate(arr.shape)]
    order = _layout.order_of_strides(arr.strides) if layout is None else layout
    order = _layout.axis_order(order, arr.ndim)
    in_order = np.zeros([shape[axis] for axis in order], arr.dtype)
    result = in_order.transpose(np.argsort(order).tolist())
    remove_ghost_layers(result, index_dimensions, ghost_layers)[...] = arr
    return result


def get_slice_before_ghost_layer(
    direction: Sequence[int],
    ghost_layers: int = 1,
    thickness: int | None = None,
    full_slice: bool = False,
) -> Slices:
    """The inner cells next to the ghost layers in `direction`.

    `thickness` defaults to `ghost_layers`. `full_slice` includes the other axes' ghost layers.
    """
    end = ghost_layers + (thickness or ghost_layers)
    return _band(direction, ghost_layers, end, 0 if full_slice else ghost_layers)


def get_ghost_region_slice(
    direction: Sequence[int],
    ghost_layers: int = 1,
    thickness: int | None = None,
    full_slice: bool = False,
) -> Slices:
    """The innermost `thickness` ghost layers in `direction`: see `get_slice_before_ghost_layer`."""
    thickness = thickness or ghost_layers
    if not 0 < thickness <= ghost_layers:
        raise ValueError(f"cannot take {thickness} of {ghost_layers} ghost layers")
    margin = 0 if full_slice else ghost_layers
    return _band(direction, ghost_layers - thickness, ghost_layers, margin)


def _band(direction: Sequence[int], near: int, far: int, margin: int) -> Slices:
    """The cells between two distances from the side in `direction`."""
    by_component = {
        -1: slice(near, far),
        0: slice(margin, -margin or None),
        1: slice(-far, -near or None),
    }
    if any(component not in by_component for component in direction):
        raise ValueError(f"the components of a direction are -1, 0 or 1, got {direction}")
    return tuple(by_component[component] for component in direction)


def get_periodic_boundary_src_dst_slices(
    stencil: Iterable[Sequence[int]], ghost_layers: int = 1, thickness: int | None = None
) -> list[tuple[Slices, Slices]]:
    """For each direction but the centre, the inner cells to copy and the ghost cells they fill."""
    return [
        (
            get_slice_before_ghost_layer([-c for c in direction], ghost_layers, thickness),
            get_ghost_region_slice(direction, ghost_layers, thickness),
        )
        for direction in stencil
        if any(direction)
    ]


def get_periodic_boundary_functor(
    stencil: Iterable[Sequence[int]], ghost_layers: int = 1, thickness: int | None = None
) -> Callable[..., None]:
    """A function that fills an array's ghost layers periodically in the stencil's directions."""
    copies = get_periodic_boundary_src_dst_slices(stencil, ghost_layers, thickness)

    def fill(pdfs: Any, **_: Any) -> None:
        for source, destination in copies:
            pdfs[destination] = pdfs[source]

    return fill


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
