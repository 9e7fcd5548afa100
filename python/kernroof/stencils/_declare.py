"""`fields`: declares several fields in one line of text."""

import re
from typing import Any

from kernroof.stencils import _shapes
from kernroof.stencils._dtypes import DynamicType
from kernroof.stencils._field import Field, FieldType
from kernroof.stencils._layout import Layout

_SIZES = r"\s*[0-9]+\s*(?:,\s*[0-9]+\s*)*"
_FIELD = re.compile(rf"\s*([^\s,():\[\]]+)\s*(?:\(({_SIZES})\)\s*)?")
_FIELD_LIST = re.compile(rf"{_FIELD.pattern}(?:,{_FIELD.pattern})*")
_TYPE = re.compile(
    rf"\s*(?P<dtype>\w*)\s*\[(?:\s*(?P<rank>[0-9]+)[dD]\s*|(?P<shape>{_SIZES}))\]\s*"
)


def fields(
    description: str | None = None,
    /,
    index_dimensions: int = 0,
    layout: Layout | None = None,
    field_type: FieldType = FieldType.GENERIC,
    **arrays: Any,
) -> Any:
    """One field, or a list of several.

    `fields("src, dst(3): float32[2D]")` takes arrays of any size, `"f: [64, 64]"` of that size
    only. Without a dtype a field has the kernel's default one, and without a colon it is
    `float64[2D]`. An array under a field's name fixes its dtype, shape and strides, and
    `fields(f=array)` needs no description: the last `index_dimensions` axes are components.
    With `region=make_slice[-20:, :]` the fields have only that part of the grid.

    `axes="z"` says which axes of the grid a field of fewer has. `faces="x"` gives it one more
    element along x, and `refinement=2` two for each cell, apart from so many `ghost_layers`.
    """
    if description is None and isinstance(arrays.get("description"), str):
        description = arrays.pop("description")
    # A field may have one of these names too.
    options = [key for key in ("region", *_shapes.KEYWORDS) if key in arrays]
    shaping = {key: arrays.pop(key) for key in options if not getattr(arrays[key], "shape", ())}
    region = shaping.pop("region", None)
    if description is not None:
        declared = _from_text(description, layout or "numpy", field_type, arrays)
    elif layout is not None or not arrays:
        raise ValueError("fields() takes a description, or arrays, which bring their own layout")
    else:
        declared = [
            Field.create_from_numpy_array(name, array, index_dimensions, field_type)
            for name, array in arrays.items()
        ]
    declared = [_placed(field, region, shaping) for field in declared]
    return declared[0] if len(declared) == 1 else declared


def _placed(field: Field, region: Any, keywords: dict[str, Any]) -> Field:
    shaping = _shapes.declared(field.name, field.spatial_dimensions, **keywords)
    memory = (field.layout, field.shape, field.strides)
    return Field(field.name, field.field_type, field.dtype, *memory, region, shaping)


def _from_text(
    description: str, layout: Layout, field_type: FieldType, arrays: dict[str, Any]
) -> list[Field]:
    names, colon, type_text = description.partition(":")
    # A comma may be left out after components, where nothing else could be meant.
    names = re.sub(r"\)\s+(?=\w)", "), ", names)
    kind = _TYPE.fullmatch(type_text if colon else "float64[2D]")
    if not kind or not _FIELD_LIST.fullmatch(names):
        raise ValueError(
            f"cannot read the fields {description!r}. "
            'Write them like "src, dst(3): float32[2D]" or "f: double[64, 64]".'
        )
    dtype = kind["dtype"] or DynamicType.NUMERIC_TYPE

    def declare(name: str, components: tuple[int, ...]) -> Field:
        if name in arrays:
            return _from_array(name, arrays[name], components, field_type)
        if kind["rank"]:
            rank = int(kind["rank"])
            return Field.create_generic(name, rank, dtype, 0, layout, components, field_type)
        shape = _sizes(kind["shape"]) + components
        return Field.create_fixed_size(
            name, shape, len(components), dtype, layout, field_type=field_type
        )

    return [declare(name, _sizes(components)) for name, components in _FIELD.findall(names)]


def _from_array(name: str, array: Any, components: tuple[int, ...], field_type: FieldType) -> Field:
    field = Field.create_from_numpy_array(name, array, len(components), field_type)
    if field.index_shape != components:
        raise ValueError(
            f"the field {name!r} has components of shape {components}, "
            f"but its array's shape {field.shape} ends in {field.index_shape}"
        )
    return field


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in text.split(",")) if text else ()
