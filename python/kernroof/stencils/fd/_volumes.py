"""Finite volumes on cells of size 1: a flux on each face, and what the fluxes do to a cell.

A face is stored once, so what leaves one cell enters the other, and the sum is conserved.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from kernroof.stencils import _faces, flow
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._dataflow import is_access
from kernroof.stencils._faces import Direction
from kernroof.stencils._shapes import axes_of
from kernroof.stencils._symbols import COORDINATES
from kernroof.stencils.fd._derivative import accesses_in, as_expression, diff_terms
from kernroof.stencils.fd._spatial import Grid, Position, require_same_places


class FVM1stOrder:
    """One step of length 1 of ∂field/∂t + ∇·flux = source.

    `flux` has a row for each axis, and a column for each component of `field`; `source` has a term
    for each component. Both may hold `Diff`.
    """

    def __init__(self, field: Any, flux: Any = 0, source: Any = 0) -> None:
        self._cells = [field(*index) for index in np.ndindex(field.index_shape)]
        self._field = field
        self._fluxes = _terms("flux", flux, (field.spatial_dimensions, len(self._cells)))
        self._sources = _terms("source", source, (len(self._cells),))
        terms = [*self._fluxes.flat, *self._sources]
        for flux in self._fluxes.flat:
            require_same_places([*self._cells, *accesses_in(flux)], flux)
        self._grid = Grid(1, constants={symbol for term in terms for symbol in term.free_symbols})
        for derivative in {derivative for term in terms for derivative in diff_terms(term)}:
            self._grid.check(derivative)

    def discrete_flux(self, flux_field: Any) -> Any:
        """The assignments of what passes through each stored face."""
        directions = _directions(flux_field, self._field)
        area = sum(map(_length, directions)) / self._field.spatial_dimensions
        assignments = [
            Assignment(
                _outflow(flux_field, direction, cell),
                self._through(flux, direction) / _length(direction) / area,
            )
            for direction in directions
            for cell, flux in zip(self._cells, self._fluxes.T, strict=True)
        ]
        return _as_taken_by(flux_field, assignments)

    def discrete_source(self) -> list[Any]:
        """For each component, an assignment whose right side is the source alone."""
        sources = map(self._grid.discretize, self._sources)
        return [Assignment(*sides) for sides in zip(self._cells, sources, strict=True)]

    def discrete_continuity(self, flux_field: Any) -> Any:
        """The assignments that add the source to each cell, and take away what flows out."""
        stored = _directions(flux_field, self._field)
        faces = [*stored, *map(_inverse, stored)]
        sources = [each.rhs for each in self.discrete_source()]
        read = {symbol for source in sources for symbol in source.free_symbols if is_access(symbol)}
        for access in sp.ordered(read - {*self._cells}):
            if access.field == self._field:
                raise ValueError(
                    f"the source reads {access}, but the cells are updated in place, so some would "
                    "be new and some old. Write that term as a flux, or store discrete_source() "
                    "in a second field and make that the source."
                )
        assignments = []
        # The source of one component must see the old values of the others.
        if len(self._cells) > 1 and read & {*self._cells}:
            kept = [sp.Dummy("source") for _ in sources]
            assignments, sources = [*Assignment(kept, sources)], kept
        assignments += [
            Assignment(
                cell, cell + source - sum(_outflow(flux_field, face, cell) for face in faces)
            )
            for cell, source in zip(self._cells, sources, strict=True)
        ]
        return _as_taken_by(flux_field, assignments)

    def _through(self, flux: Sequence[sp.Expr], direction: Direction) -> sp.Expr:
        """`flux · direction`, half way to the neighbour.

        A gradient is the difference of the two cells along `direction`, plus a part across it. That
        part needs more cells, and is left out where it cancels.
        """
        total = sp.Add(*(step * term for step, term in zip(direction, flux, strict=True)))
        along = sp.Matrix(direction) / _length(direction) ** 2
        values: dict[sp.Expr, sp.Expr] = {}
        across: dict[sp.Expr, sp.Expr] = {}
        for argument in {term.arg for term in diff_terms(total)}:
            ends = [self._grid.value(argument, _position(direction, share)) for share in (0, 1)]
            middle = _position(direction, sp.S.Half)
            axes = range(len(direction))
            gradient = sp.Matrix([self._grid.derivative(argument, [a], middle) for a in axes])
            unknown = sp.Matrix([sp.Dummy() for _ in axes])
            across |= dict(zip(unknown, gradient, strict=True))
            split = unknown + along * (ends[1] - ends[0] - unknown.dot(direction))
            terms = (term for term in diff_terms(total) if term.arg == argument)
            values |= {term: split[int(term.target)] for term in terms}
        for symbol in total.free_symbols:
            if is_access(symbol) or symbol in COORDINATES:
                ends = [self._grid.value(symbol, _position(direction, share)) for share in (0, 1)]
                values[symbol] = sum(ends) / 2
        total = total.xreplace(values)
        cancelled = {part: sp.S.Zero for part in across if total.diff(part).expand() == 0}
        return total.xreplace(across | cancelled)


def VOF(j: Any, v: Any, ρ: Any) -> Any:
    """The assignments to `j` that advect `ρ`: each cell moves by its velocity `v`, of at most one
    cell along each axis, and gives each neighbour the share that it then overlaps."""
    directions, rank = _directions(j, ρ), ρ.spatial_dimensions
    if 2 * len(directions) + 1 != 3**rank or v.index_shape != (rank,):
        raise ValueError(
            f"VOF needs a velocity of {rank} components, and a face for each of the "
            f"{3**rank - 1} neighbours, as in D{rank}Q{3**rank}, but got {v!r} and {j!r}"
        )

    def given(cell: Any, direction: Direction) -> sp.Expr:
        speeds = v.neighbor_vector(cell.offsets)
        return cell * math.prod(
            sp.Max(step * speed, 0) if step else 1 - abs(speed)
            for step, speed in zip(direction, speeds, strict=True)
        )

    assignments = [
        Assignment(
            _outflow(j, direction, cell),
            given(cell, direction) - given(cell.get_shifted(*direction), _inverse(direction)),
        )
        for direction in directions
        for cell in (ρ(*index) for index in np.ndindex(ρ.index_shape))
    ]
    return _as_taken_by(j, assignments)


def _terms(name: str, given: Any, shape: tuple[int, ...]) -> Any:
    """As an array of expressions. Only a zero stands for all of them."""
    if hasattr(given, "center_vector"):
        given = given.center_vector
    terms = np.array(given.tolist() if hasattr(given, "tolist") else [given], dtype=object)
    if terms.size == 1 and terms.item() == 0:
        terms = np.zeros(shape, dtype=object)
    is_transposed = len(shape) == 2 and min(shape) > 1 and terms.shape[-2:] == shape[::-1] != shape
    if terms.size != math.prod(shape) or is_transposed:
        raise ValueError(f"the {name} needs terms of the shape {shape}, but got {given}")
    return np.frompyfunc(as_expression, 1, 1)(terms.reshape(shape))


def _directions(flux_field: Any, field: Any) -> list[Direction]:
    if flux_field.field_type.name != "STAGGERED_FLUX":
        raise ValueError(
            f"fluxes need a StaggeredField, or a field with field_type=FieldType.STAGGERED_FLUX, "
            f"but got {flux_field!r}"
        )
    if axes_of(field) != list(range(field.spatial_dimensions)):
        raise ValueError(f"finite volumes need a field with the grid's axes, but got {field!r}")
    shapes = [(flux_field.spatial_dimensions, *flux_field.index_shape[1:])]
    if (field.spatial_dimensions, *field.index_shape) not in shapes:
        raise ValueError(f"each face of {flux_field!r} needs the axes and components of {field!r}")
    return list(_faces.stored_directions(flux_field))


def _outflow(flux_field: Any, direction: Direction, cell: Any) -> sp.Expr:
    return _faces.face_access(flux_field, cell.offsets, direction, cell.index)


def _inverse(direction: Direction) -> Direction:
    return tuple(-step for step in direction)


def _length(direction: Direction) -> sp.Expr:
    return sp.sqrt(sum(map(abs, direction)))


def _position(direction: Direction, share: Any) -> Position:
    return tuple(sp.S(share) * step for step in (*direction, 0, 0)[: len(COORDINATES)])


def _as_taken_by(flux_field: Any, assignments: list[Any]) -> Any:
    """As in pystencils, a block for a `StaggeredField`, and a list for any other."""
    if not hasattr(flux_field, "stencil"):
        return assignments
    return flow.block(lambda eq: eq.assignments.extend(assignments), name=flux_field.name)
