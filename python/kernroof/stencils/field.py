"""pystencils' module of fields, with its helpers for layouts."""

from typing import TYPE_CHECKING

from kernroof.stencils import _layout, _missing
from kernroof.stencils._declare import fields
from kernroof.stencils._field import Field, FieldType
from kernroof.stencils.alignedarray import create_numpy_array_with_layout

__all__ = [
    "Field",
    "FieldType",
    "create_numpy_array_with_layout",
    "fields",
    "layout_string_to_tuple",
    "spatial_layout_string_to_tuple",
]


def layout_string_to_tuple(layout_str: str, dim: int) -> tuple[int, ...]:
    """The `dim` axes of an array, from the slowest to the fastest."""
    _check_axes(layout_str, dim, 4)
    return _layout.axis_order(layout_str, dim)


def spatial_layout_string_to_tuple(layout_str: str, dim: int) -> tuple[int, ...]:
    """The `dim` spatial axes of a field, from the slowest to the fastest."""
    _check_axes(layout_str, dim, 3)
    return _layout.spatial_order(layout_str, dim)


def _check_axes(layout: str, dim: int, named: int) -> None:
    if dim < 1 or (dim > named and layout.lower() in ("fzyx", "soa", "zyxf", "aos")):
        raise ValueError(f"the layout {layout!r} cannot order {dim} axes. Use a tuple of axes.")


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
