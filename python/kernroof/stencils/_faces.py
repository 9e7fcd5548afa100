"""Fields whose first component axis lists the faces of a cell.

Two cells share each face, and one of them stores it: the one from which it lies in one of the
field's directions. A flux counts outwards from that cell, so the other sees it negated.
"""

from collections.abc import Sequence
from typing import Any

import sympy as sp

_CORNERS = ("BSW", "TSW", "BNW", "TNW")
_EDGES = ("SW", "NW", "BW", "TW", "BS", "TS")
# By the numbers of axes and of stored faces.
_DIRECTIONS = {
    (1, 1): ("W",),
    (2, 2): ("W", "S"),
    (2, 4): ("W", "S", "SW", "NW"),
    (3, 3): ("W", "S", "B"),
    (3, 7): ("W", "S", "B", *_CORNERS),
    (3, 9): ("W", "S", "B", *_EDGES),
    (3, 13): ("W", "S", "B", *_EDGES, *_CORNERS),
}

Direction = tuple[int, ...]


def is_staggered(field: Any) -> bool:
    return field.field_type.name in ("STAGGERED", "STAGGERED_FLUX")


def stored_directions(field: Any) -> dict[Direction, int]:
    """The direction of each face that a cell stores, with its place on the axis of faces."""
    if hasattr(field, "stencil"):
        return {face: at for at, face in enumerate(field.stencil.entries) if any(face)}
    names = Faces.staggered_stencil.fget(field)  # type: ignore[attr-defined]
    return {tuple(map(int, field[name].offsets)): at for at, name in enumerate(names)}


def face_access(field: Any, cell: Sequence[Any], direction: Direction, index: Any = ()) -> sp.Expr:
    """The value on the face in `direction` of the cell at the offsets `cell`."""
    stored, inverse = stored_directions(field), tuple(-step for step in direction)
    if direction in stored:
        return field.center.get_shifted(*cell).at_index(stored[direction], *index)
    if inverse not in stored:
        raise ValueError(f"the field {field!r} has no face in the direction {direction}")
    sign = -1 if field.field_type.name == "STAGGERED_FLUX" else 1
    neighbour = [offset + step for offset, step in zip(cell, direction, strict=True)]
    return sign * face_access(field, neighbour, inverse, index)


class Faces:
    """The methods of a `Field` of the types STAGGERED and STAGGERED_FLUX."""

    @property
    def staggered_stencil(self: Any) -> list[str]:
        """The directions of the faces that each cell stores, in the order of the components."""
        key = (self.spatial_dimensions, *self.index_shape[:1])
        if not is_staggered(self) or key not in _DIRECTIONS:
            counts = [faces for axes, faces in _DIRECTIONS if axes == self.spatial_dimensions]
            raise ValueError(
                f"the field {self!r} has no faces. Declare it with field_type=FieldType.STAGGERED "
                f"or STAGGERED_FLUX, and a first component axis whose length is one of {counts}."
            )
        return list(_DIRECTIONS[key])

    @property
    def staggered_stencil_name(self: Any) -> str:
        return f"D{self.spatial_dimensions}Q{2 * len(self.staggered_stencil) + 1}"

    def staggered_access(self: Any, offset: Any, index: Any = None) -> sp.Expr:
        """The value on a face: "E" or `(1/2, 0)`. `index` chooses among a face's components."""
        if isinstance(offset, str):
            offset = [step / 2 for step in self[offset].offsets]
        halves = [sp.nsimplify(2 * distance) for distance in offset]
        if len(halves) != self.spatial_dimensions or not all(half.is_Integer for half in halves):
            raise ValueError(
                f"a face of the field {self!r} is a whole number of half cells away along each "
                f"axis, got {tuple(offset)}"
            )
        direction = tuple(int(sp.sign(half) * (half % 2)) for half in halves)
        cell = [(half - step) / 2 for half, step in zip(halves, direction, strict=True)]
        components = () if index is None else index if isinstance(index, Sequence) else (index,)
        return face_access(self, cell, direction, components)

    def staggered_vector_access(self: Any, offset: Any) -> sp.Matrix:
        """All components of a face."""
        shape = self.index_shape[1:]
        if len(shape) > 2:
            raise ValueError(f"the faces of the field {self!r} have too many axes for a matrix")
        rows, columns = (*shape, 1, 1)[:2]
        return sp.Matrix(rows, columns, lambda *at: self.staggered_access(offset, at[: len(shape)]))
