"""What a boundary does at each of its links. A link joins a boundary cell and a domain cell."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from kernroof.stencils import _missing
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._field import Field

_OFFSETS = tuple(sp.IndexedBase(f"c{axis}", shape=(1,)) for axis in "xyz")
_INVERSE = sp.IndexedBase("invdir", shape=(1,))


class BoundaryOffsetInfo:
    """The stencil as tables, which every boundary's assignments may index by direction."""

    def __init__(self, stencil: Iterable[Sequence[int]], index_dtype: Any = None) -> None:
        self._stencil = [tuple(map(int, offset)) for offset in stencil]

    @staticmethod
    def offset_from_dir(dir_idx: Any, dim: int) -> tuple[sp.Expr, ...]:
        """The offset of the cell at the link's other end."""
        return tuple(table[dir_idx] for table in _OFFSETS[:dim])

    @staticmethod
    def inv_dir(dir_idx: Any) -> sp.Expr:
        """The number of the opposite direction."""
        return _INVERSE[dir_idx]

    def get_array_declarations(self) -> list[Any]:
        """The assignments that define the tables. `invdir` needs every direction's opposite."""
        tables = dict(zip(_OFFSETS, zip(*self._stencil, strict=True), strict=False))
        opposites = [tuple(-by for by in offset) for offset in self._stencil]
        if all(offset in self._stencil for offset in opposites):
            tables[_INVERSE] = tuple(map(self._stencil.index, opposites))
        return [Assignment(table.label, sp.Tuple(*values)) for table, values in tables.items()]


class Boundary:
    """The base of boundary conditions. A subclass returns its assignments when it is called."""

    inner_or_boundary = True
    """Whether the assignments' current cell is the link's domain cell, or its boundary cell."""

    single_link = False
    """Whether a cell has one link, in the direction nearest to the sum of all of its links'."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name

    def __call__(self, field: Field, direction_symbol: Any, index_field: Field) -> Any:
        """The assignments for one link. `index_field[0](name)` is a member of its data."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    @property
    def additional_data(self) -> Sequence[tuple[str, Any]]:
        """The name and dtype of each value that a link keeps."""
        return []

    @property
    def additional_data_init_callback(self) -> Callable[..., object] | None:
        """Sets those values, in the BoundaryDataSetter that it is given."""
        return None

    @property
    def name(self) -> str:
        return getattr(self, "_name", None) or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        self._name = name


class Neumann(Boundary):
    """No gradient across the boundary: its cell gets the values of the domain cell beside it."""

    inner_or_boundary = False
    single_link = True

    def __call__(self, field: Field, direction_symbol: Any, index_field: Any = None) -> Any:
        offset = BoundaryOffsetInfo.offset_from_dir(direction_symbol, field.spatial_dimensions)
        return [Assignment(field(*at), field[offset](*at)) for at in np.ndindex(field.index_shape)]

    def __eq__(self, other: object) -> bool:
        return other is self or type(self) is type(other) is Neumann

    def __hash__(self) -> int:
        return hash(type(self))


class Dirichlet(Boundary):
    """The boundary cell gets a value: a number or expression, or one for each component.

    A function instead is given a BoundaryDataSetter, and sets its `["value"]` for every cell.
    """

    inner_or_boundary = False
    single_link = True

    def __init__(self, value: Any, name: str | None = None) -> None:
        super().__init__(name)
        self._value = value
        self._is_callback = callable(value) and not isinstance(value, sp.Basic)

    @property
    def additional_data(self) -> Sequence[tuple[str, Any]]:
        return [("value", np.float64)] if self._is_callback else []

    @property
    def additional_data_init_callback(self) -> Callable[..., object] | None:
        return self._value if self._is_callback else None

    def __call__(self, field: Field, direction_symbol: Any, index_field: Field) -> Any:
        value = index_field[0]("value") if self._is_callback else self._value
        components = list(np.ndindex(field.index_shape))
        values = (
            np.ravel(np.array(value, object)) if np.iterable(value) else [value] * len(components)
        )
        if len(values) != len(components):
            raise ValueError(f"{self.name} has {len(values)} values, which do not fit {field!r}")
        return [Assignment(field(*at), value) for at, value in zip(components, values, strict=True)]


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
