"""pystencils 2's fields of fluxes. A cell stores the faces towards one of each two opposite
neighbours, after a first component that belongs to the cell itself."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import sympy as sp

from kernroof.stencils import _faces
from kernroof.stencils._dtypes import DynamicType
from kernroof.stencils._faces import Direction
from kernroof.stencils._field import Access, Field, FieldType
from kernroof.stencils.stencil import direction_string_to_offset, inverse_direction


class Staggering(Enum):
    """The neighbours of a cell: D is the number of axes, and Q counts the cell too."""

    D2Q5 = "C N E"
    D2Q9 = "C N E NE SE"
    D3Q7 = "C N E T"
    D3Q15 = "C N E T TNE TNW TSE BNE"
    D3Q19 = "C N E T NE SE TN TE BN BE"
    D3Q27 = "C N E T NE SE TN TE BN BE TNE TNW TSE BNE"

    def __init__(self, directions: str) -> None:
        self.D = 3 if "T" in directions else 2
        self.entries = tuple(self.direction(name) for name in directions.split())
        self.staggered_entries = self.entries
        pairs = (each for face in self.entries for each in (face, inverse_direction(face)))
        self.stencil_entries = tuple(dict.fromkeys(pairs))
        self.Q = len(self.stencil_entries)

    def direction(self, name: str) -> Direction:
        return tuple(map(int, direction_string_to_offset(name.upper(), 3)[: self.D]))

    def staggered_index(self, direction: Direction) -> int:
        """The component that holds the face in this direction, or in the opposite one."""
        return (self.stencil_entries.index(tuple(direction)) + 1) // 2

    def staggered_direction(self, index: int) -> Direction:
        return self.entries[index]

    def __getitem__(self, index: int) -> Direction:
        return self.stencil_entries[index]


class _Index(tuple[Any, ...]):
    """The components of an access, which pystencils reads as the number of the face."""

    def __int__(self) -> int:
        return int(self[0])

    def __eq__(self, other: object) -> bool:
        return bool(tuple(self) == other if isinstance(other, tuple) else self[0] == other)

    __hash__ = tuple.__hash__


class StaggeredFieldAccess(Access):
    """`j[1, 0, "e"](2)`: component 2 on the east face of the next cell along the first axis."""

    def __new__(cls, *parts: Any) -> Any:
        access = super().__new__(cls, *parts)
        access.index = _Index(access.index)
        return access

    def __call__(self, *index: Any) -> Access:
        if len(index) != len(self.index) - 1:
            raise IndexError(f"a face of {self.field!r} takes {len(self.index) - 1} indices")
        return self.at_index(self.index[0], *index)

    @property
    def staggered_grid(self) -> Any:
        return self.field

    @property
    def direction(self) -> Direction:
        return tuple(self.staggered_grid.stencil.entries[self.index[0]])

    @property
    def vector_index(self) -> Any:
        return self.index[1] if len(self.index) > 1 else None


class StaggeredField(Field):
    """Its array has the grid's shape, then `Q // 2 + 1` components, and then `index_shape`.

    `j["e"]` is a stored face. `j.face["w"]` is the flux out through any face.
    """

    Access = StaggeredFieldAccess

    def __init__(
        self,
        name: str,
        stencil: Staggering,
        dtype: Any = DynamicType.NUMERIC_TYPE,
        index_shape: Sequence[int] = (),
    ) -> None:
        components = (len(stencil.entries), *index_shape)
        plain = Field.create_generic(name, stencil.D, dtype, 0, "fzyx", components)
        memory = (plain.layout, plain.shape, plain.strides)
        super().__init__(name, FieldType.STAGGERED_FLUX, dtype, *memory)
        self.stencil, self.face = stencil, _Outflows(self)

    @property
    def center(self) -> Any:
        return StaggeredFieldAccess(self, (0,) * self.stencil.D)

    def __getitem__(self, key: Any) -> Any:
        cell, direction = self._face(key, self.stencil.entries)
        if direction not in self.stencil.entries:
            raise ValueError(f"a cell of {self!r} does not store the face {key!r}. Use face[...].")
        place = (self.stencil.entries.index(direction), *self.center.index[1:])
        return self.center.get_shifted(*cell).at_index(*place)

    def _face(self, key: Any, numbered: Sequence[Direction]) -> tuple[Sequence[Any], Direction]:
        *cell, face = key if isinstance(key, tuple) else (key,)
        if not isinstance(face, str):
            return cell or self.center.offsets, numbered[face]
        return cell or self.center.offsets, tuple(super().__getitem__(face.upper()).offsets)

    def __repr__(self) -> str:
        return f"StaggeredField({self.name!r}, {self.stencil.name})"

    __str__ = __repr__


class _Outflows:
    def __init__(self, field: StaggeredField) -> None:
        self._field = field

    def __getitem__(self, key: Any) -> sp.Expr:
        field = self._field
        cell, direction = field._face(key, field.stencil.stencil_entries)
        return _faces.face_access(field, cell, direction, field.center.index[1:])
