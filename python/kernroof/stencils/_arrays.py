"""The arrays of a kernel's description: one for each field, or for each member of a struct."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy as sp

from kernroof._native import KernelConstraintsError
from kernroof.stencils import _region, _shapes
from kernroof.stencils._config import Settings
from kernroof.stencils._dtypes import StructType, concrete_name, create_type

_ROLE_OF_FIELD_TYPE = {"INDEXED": "list", "CUSTOM": "free"}
ON_THE_GRID = ("grid", "region", "shaped")
"""The roles of the fields whose elements belong to cells."""

# A field's name, and a member or else "".
Key = tuple[str, str]


def member_of(access: sp.Symbol) -> str:
    """The member of a struct that is accessed, or else ""."""
    return access.index[0] if access.index and isinstance(access.index[0], str) else ""


class Arrays:
    """In the order of their names, which is also that of the kernel's parameters."""

    def __init__(self, accesses: Iterable[sp.Symbol], axes: int, settings: Settings) -> None:
        """`axes` is the number of coordinates that the kernel itself uses."""
        self._lists = {field.name for field in settings.index_fields}
        used = {
            (id(access.field), member_of(access)): (access.field, member_of(access))
            for access in accesses
        }
        grid = [field for field, _ in used.values() if self._role(field) in ON_THE_GRID]
        self.grid = _shapes.Grid(grid)
        axes = max(1, axes, *(field.spatial_dimensions for field in grid))
        coordinates = _coordinates(settings, axes) if settings.index_fields else []
        self.axes = axes

        self.fields: dict[str, Any] = {}
        entries: dict[Key, dict[str, Any]] = {}
        for field, member in [*used.values(), *coordinates]:
            first, entry = self.fields.setdefault(field.name, field), self._entry(field, member)
            is_alike = create_type(first.dtype) == create_type(field.dtype)
            if not is_alike or entries.setdefault((field.name, member), entry) != entry:
                raise KernelConstraintsError(
                    f"two fields are named {field.name!r} but differ in dtype, shape or layout: "
                    f"{first!r} and {field!r}. Rename one."
                )
        self._positions = {key: position for position, key in enumerate(sorted(entries))}
        self.entries = [entries[key] for key in self._positions]
        self.coordinates = [self._positions[field.name, member] for field, member in coordinates]

    def position(self, access: sp.Symbol) -> int:
        return self._positions[access.field.name, member_of(access)]

    def extents(self) -> dict[str, list[int]]:
        """The array and the axis that each symbol of a shape stands for."""
        return {
            size.name: [position, axis]
            for position, entry in enumerate(self.entries)
            for axis, size in enumerate(self.fields[entry["name"]].shape[: len(entry["shape"])])
            if isinstance(size, sp.Symbol)
        }

    def _role(self, field: Any) -> str:
        kind = field.field_type.name
        if getattr(field, "region", None):
            return "region"
        return "list" if field.name in self._lists else _ROLE_OF_FIELD_TYPE.get(kind, "grid")

    def _entry(self, field: Any, member: str) -> dict[str, Any]:
        dtype, shape, strides = create_type(field.dtype), _fixed(field.shape), _fixed(field.strides)
        if isinstance(dtype, StructType):
            # pystencils adds an axis of length one, which the arrays do not have.
            dtype, shape, strides = dtype.member(member), shape[: field.spatial_dimensions], [None]
        role = self._role(field)
        if role == "list" and field.spatial_dimensions != 1:
            raise KernelConstraintsError(
                f"the index list {field.name!r} must have one spatial dimension, "
                f"but has {field.spatial_dimensions}"
            )
        axes = self.grid.described(field) if role == "grid" else []
        return {
            "name": field.name,
            "member": member or None,
            **({"role": "shaped", "axes": axes} if axes else {"role": role}),
            **({"region": _region.described(field.region)} if role == "region" else {}),
            "dtype": concrete_name(dtype),
            "spatial_dimensions": field.spatial_dimensions,
            "shape": shape,
            "strides": None if None in strides else strides,
            "layout": [int(axis) for axis in field.layout],
        }


def _coordinates(settings: Settings, axes: int) -> Sequence[tuple[Any, str]]:
    """For each axis, the list and the member that holds its coordinates."""
    found = []
    for name in settings.coordinate_names[:axes]:
        types = ((field, create_type(field.dtype)) for field in settings.index_fields)
        holders = [
            field
            for field, dtype in types
            if isinstance(dtype, StructType) and name in dtype.names
            if dtype.numpy_dtype[name].kind in "iu"
        ]
        if len(holders) != 1:
            lists = ", ".join(map(repr, settings.index_fields))
            raise KernelConstraintsError(
                f"the index list must have the integer member {name!r} once, but is {lists}. "
                f"Give it a dtype such as np.dtype([('x', 'int32'), ('y', 'int32')])."
            )
        found.append((holders[0], name))
    return found


def _fixed(values: Iterable[Any]) -> list[int | None]:
    return [None if isinstance(value, sp.Symbol) else int(value) for value in values]
