"""Rewrites the fields that the Rust library does not know into those that it does.

A buffer has an element for each visited cell, the last axis fastest, and so is a field of its own
shape whose position is computed from the coordinates. Tensor fields bring their own ghost layers,
so each is a region of the grid of the one that has most.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp

from kernroof._native import KernelConstraintsError
from kernroof.stencils import _shapes, _space
from kernroof.stencils._config import Settings
from kernroof.stencils._dataflow import renamed
from kernroof.stencils._field import Field, FieldType
from kernroof.stencils._philox import RandomNumber
from kernroof.stencils._symbols import COORDINATES

Rule = tuple[list[Any], Settings]


def lowered(assignments: Sequence[Any], accesses: Sequence[Any], settings: Settings) -> Rule | None:
    """The same kernel with one such kind of field gone, or None if it has none."""
    if any(hasattr(access.field, "ghost_layers") for access in accesses):
        return _without_tensor_fields(assignments, accesses, settings)
    if any(access.field.field_type.name == "BUFFER" for access in accesses):
        return _without_buffers(assignments, accesses, settings)
    return None


def _is_on_grid(field: Any) -> bool:
    return field.field_type.name not in ("BUFFER", "INDEXED", "CUSTOM")


def _plain(field: Any, field_type: FieldType, region: Any = None, faces: Any = None) -> Field:
    memory = (getattr(field, "loop_order", field.layout), field.shape, field.strides)
    shaping = _shapes.declared(field.name, field.spatial_dimensions, faces=faces)
    return Field(field.name, field_type, field.dtype, *memory, region, shaping)


def _placement(field: Any) -> str | None:
    """Whether a tensor field lies on the "VERTICES" or the "CELLS" of a patch."""
    grid = getattr(field, "grid", None)
    return grid.placement.name if grid else None


def _without_tensor_fields(
    assignments: Sequence[Any], accesses: Sequence[Any], settings: Settings
) -> Rule:
    fields = {access.field for access in accesses if _is_on_grid(access.field)}
    most = max(getattr(field, "ghost_layers", 0) for field in fields)
    if most:
        _check_ghost_layers_decide(fields, settings)
        inner = (slice(most, -most),) * next(iter(fields)).spatial_dimensions
        settings = dataclasses.replace(settings, ghost_layers=None, iteration_slice=inner)
    has_both = {"VERTICES", "CELLS"} <= set(map(_placement, fields))
    if has_both and any(field.ghost_layers != most for field in fields):
        raise KernelConstraintsError(
            "fields on vertices and on cells need the same ghost_layers in one kernel"
        )
    # Coordinates count from the first inner cell.
    names = {coordinate: coordinate - most for coordinate in COORDINATES} if most else {}

    def moved(access: Any) -> Any:
        field = access.field
        if access.is_absolute_access:
            raise KernelConstraintsError(
                f"{access} is absolute, but a tensor field is accessed around the current cell. "
                "Use a CUSTOM field."
            )
        fewer = most - field.ghost_layers
        region = (slice(fewer, -fewer),) * field.spatial_dimensions if fewer else None
        offsets, index = ([renamed(p, names) for p in ps] for ps in (access.offsets, access.index))
        faces = (has_both and _placement(field) == "VERTICES") or None
        return _plain(field, FieldType.GENERIC, region, faces)[offsets].at_index(*index)

    # An access in a subscript comes before the access that it steers.
    for access in accesses:
        if hasattr(access.field, "ghost_layers") and access not in names:
            names[access] = moved(access)
    rewritten = [renamed(assignment, names) for assignment in assignments]
    return [each.replace(RandomNumber, _shifted_draw(-most)) for each in rewritten], settings


def _shifted_draw(shift: int) -> Any:
    return lambda *args: RandomNumber(*args[:5], *(x + shift for x in args[5:8]), *args[8:])


def _check_ghost_layers_decide(fields: set[Any], settings: Settings) -> None:
    chooses_cells = settings.iteration_slice is not None or settings.index_fields
    if chooses_cells or not (
        _space.is_automatic(settings.ghost_layers) or not settings.ghost_layers
    ):
        raise KernelConstraintsError(
            "the ghost layers of tensor fields choose the cells to visit, so give no "
            "ghost_layers, iteration_slice or index_field"
        )
    for field in fields:
        if not hasattr(field, "ghost_layers"):
            raise KernelConstraintsError(
                f"the field {field.name!r} does not say how many ghost layers it has, as the "
                "kernel's tensor fields do. Make it a TensorField too."
            )


def _without_buffers(
    assignments: Sequence[Any], accesses: Sequence[Any], settings: Settings
) -> Rule:
    buffers = [access for access in accesses if access.field.field_type.name == "BUFFER"]
    for access in buffers:
        if tuple(access.offsets) != (0,) or access.is_absolute_access:
            raise KernelConstraintsError(
                f"a buffer has one spatial axis, and only its current element can be accessed, "
                f"unlike {access}. Use a CUSTOM field and absolute_access."
            )
    if settings.index_fields:
        names = {each: _plain(each.field, FieldType.INDEXED)(*each.index) for each in buffers}
        return [renamed(assignment, names) for assignment in assignments], settings
    on_grid = [access for access in accesses if _is_on_grid(access.field)]
    others = (getattr(each.field, key, None) for each in on_grid for key in ("region", "shaping"))
    if not on_grid or any(others):
        raise KernelConstraintsError(
            f"the buffer {buffers[0].field.name!r} has an element for each visited cell, so the "
            "kernel needs an ordinary field, and none with a region or another shape. Use "
            "iteration_slice."
        )
    if settings.iteration_slice is None and _space.is_automatic(settings.ghost_layers):
        settings = dataclasses.replace(settings, ghost_layers=_reach(on_grid))
    position = sp.S.Zero
    for coordinate, cells in zip(COORDINATES, _ranges(on_grid[0].field, settings), strict=False):
        count = sp.ceiling((cells.stop - cells.start) / cells.step)
        position = position * count + (coordinate - cells.start) // cells.step
    names = {
        each: _plain(each.field, FieldType.CUSTOM).absolute_access((position,), each.index)
        for each in buffers
    }
    return [renamed(assignment, names) for assignment in assignments], settings


def _reach(accesses: Sequence[Any]) -> int:
    offsets = [sp.S(x) for each in accesses if not each.is_absolute_access for x in each.offsets]
    if not all(offset.is_Integer for offset in offsets):
        raise KernelConstraintsError("beside a buffer, offsets that vary need ghost_layers=")
    return int(max(map(abs, offsets), default=0))


def _ranges(field: Any, settings: Settings) -> Iterator[slice]:
    """The visited cells on each axis, with bounds that count from its start."""
    sizes = [sp.sympify(size) for size in field.spatial_shape]
    if settings.iteration_slice is None:
        pairs = _space.ghost_layer_pairs(settings.ghost_layers, len(sizes))
        for size, (below, above) in zip(sizes, pairs, strict=True):
            yield slice(below, size - above, 1)
        return
    for size, axis in zip(sizes, _space.slice_axes(settings.iteration_slice), strict=False):
        if isinstance(axis, slice):
            first, beyond = (sp.S.Zero, size) if axis.step > 0 else (size - 1, sp.S.NegativeOne)
            start = first if axis.start is None else _from_start(axis.start, size)
            stop = beyond if axis.stop is None else _from_start(axis.stop, size)
            yield slice(start, stop, axis.step)
        else:
            yield slice(_from_start(axis, size), _from_start(axis, size) + 1, 1)


def _from_start(bound: sp.Expr, size: sp.Expr) -> sp.Expr:
    return size + bound if bound.is_Integer and bound < 0 else bound
