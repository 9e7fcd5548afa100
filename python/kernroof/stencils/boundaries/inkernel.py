"""Boundaries that a kernel applies itself, by reading flags."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import sympy as sp

from kernroof.stencils import _missing
from kernroof.stencils._assignments import Assignment, flatten_assignments
from kernroof.stencils._field import Field
from kernroof.stencils._functions import bitwise_and
from kernroof.stencils._symbols import TypedSymbol


def add_neumann_boundary(
    eqs: Any,
    fields: Field | Iterable[Field],
    flag_field: Field,
    boundary_flag: Any = "neumann_flag",
    inverse_flag: bool = False,
) -> list[Any]:
    """The assignments, where a neighbour that has the flag is read as the current cell.

    `boundary_flag` is a mask, or the name of a parameter for it. With `inverse_flag`, it marks the
    cells that are no boundary.
    """
    chosen = set(fields) if isinstance(fields, Iterable) else {fields}
    if isinstance(boundary_flag, str):
        boundary_flag = TypedSymbol(boundary_flag, flag_field.dtype)
    comparison = sp.Eq if inverse_flag else sp.Ne

    def mirrored(access: Any) -> sp.Expr:
        is_boundary = comparison(bitwise_and(flag_field[access.offsets], boundary_flag), 0)
        return sp.Piecewise((access.field(*access.index), is_boundary), (access, True))

    result = []
    for assignment in flatten_assignments(eqs):
        symbols = assignment.rhs.free_symbols
        read = [
            symbol
            for symbol in symbols
            if getattr(symbol, "field", None) in chosen and any(symbol.offsets)
        ]
        value = assignment.rhs.xreplace({access: mirrored(access) for access in read})
        kind = type(assignment) if hasattr(assignment, "op") else Assignment
        result.append(kind(assignment.lhs, value))
    return result


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
