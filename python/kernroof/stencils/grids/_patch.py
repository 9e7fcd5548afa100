"""A box with a uniform grid, as symbols."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import sympy as sp

from kernroof.stencils._dtypes import DynamicType
from kernroof.stencils._symbols import COORDINATES, TypedSymbol


class VariablePlacement(Enum):
    VERTICES = 1
    CELLS = 2


class PatchGrid(NamedTuple):
    """The vertices or the cells of a patch."""

    patch: "Patch"
    placement: VariablePlacement


class Patch:
    """The box between two corners, or between the origin and one. Its sizes may be symbols."""

    def __init__(
        self,
        name: str,
        *corners: Sequence[Any],
        num_vertices: Iterable[Any] | None = None,
        num_cells: Iterable[Any] | None = None,
    ) -> None:
        if len(corners) not in (1, 2) or (num_vertices is not None and num_cells is not None):
            raise ValueError("a patch takes one or two corners, and num_vertices or num_cells")
        self.name, self.dimensionality = name, len(corners[0])
        axes = range(self.dimensionality)
        self.x_min, self.x_max = map(sp.ImmutableMatrix, [[0 for _ in axes], *corners][-2:])
        if num_cells is not None:
            num_vertices = [count + 1 for count in num_cells]
        if num_vertices is None:
            num_vertices = [TypedSymbol(f"N_{axis}", DynamicType.INDEX_TYPE) for axis in axes]
        self.num_vertices = tuple(map(sp.sympify, num_vertices))
        self.num_cells = tuple(count - 1 for count in self.num_vertices)
        is_empty = any(count.is_nonpositive for count in self.num_cells)
        if is_empty or not len(self.x_min) == len(self.x_max) == len(self.num_cells):
            raise ValueError(
                f"the patch {name!r} needs a coordinate of each corner and at least one cell on "
                f"each axis, but got the corners {corners} and {self.num_cells} cells"
            )
        self.extents = self.x_max - self.x_min
        self.spacing = sp.ImmutableMatrix([self.extents[a] / self.num_cells[a] for a in axes])
        self.vertices = PatchGrid(self, VariablePlacement.VERTICES)
        self.cells = PatchGrid(self, VariablePlacement.CELLS)

    def vertex(self, *offsets: Any) -> sp.ImmutableMatrix:
        """The position of the current vertex, or of the one at these offsets from it."""
        here = sp.Matrix(COORDINATES[: self.dimensionality])
        index = here + sp.Matrix(offsets) if offsets else here
        return self.x_min + self.spacing.multiply_elementwise(index)

    def cell_center(self, *offsets: Any) -> sp.ImmutableMatrix:
        """The position of the current cell's centre, or of the one at these offsets from it."""
        return self.vertex(*offsets) + self.spacing / 2

    def __repr__(self) -> str:
        return f"Patch({self.name!r}, {tuple(self.x_min)}, {tuple(self.x_max)}, {self.num_cells})"
