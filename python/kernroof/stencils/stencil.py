"""Stencils as sequences of directions such as (1, 0), and as the weights in an expression."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from kernroof.stencils import _missing
from kernroof.stencils._assignments import Assignment

if TYPE_CHECKING:
    from kernroof.stencils._stencil_plots import (
        plot,
        plot_2d,
        plot_3d,
        plot_3d_slicing,
    )

__all__ = [
    "adjacent_directions",
    "coefficient_dict",
    "coefficient_list",
    "coefficients",
    "direction_string_to_offset",
    "have_same_entries",
    "inverse_direction",
    "inverse_direction_string",
    "is_symmetric",
    "is_valid",
    "offset_component_to_direction_string",
    "offset_to_direction_string",
    "plot",
    "plot_2d",
    "plot_3d",
    "plot_3d_slicing",
    "plot_expression",
]

Direction = Sequence[int]

# The letters of the negative and the positive side of each axis.
_LETTERS = ("WE", "SN", "BT")


def inverse_direction(direction: Direction) -> tuple[int, ...]:
    """The opposite direction."""
    return tuple(-component for component in direction)


def inverse_direction_string(direction: str) -> str:
    """The opposite of a direction such as "NE"."""
    return offset_to_direction_string(inverse_direction(direction_string_to_offset(direction)))


def is_valid(stencil: Iterable[Direction], max_neighborhood: int | None = None) -> bool:
    """Whether all directions have one length, and no component beyond `max_neighborhood`."""
    directions = list(stencil)
    reach = max((abs(component) for d in directions for component in d), default=0)
    is_near = max_neighborhood is None or reach <= max_neighborhood
    return len(set(map(len, directions))) == 1 and bool(is_near)


def is_symmetric(stencil: Iterable[Direction]) -> bool:
    """Whether it holds the opposite of each of its directions."""
    directions = set(map(tuple, stencil))
    return directions == set(map(inverse_direction, directions))


def have_same_entries(s1: Iterable[Direction], s2: Iterable[Direction]) -> bool:
    """Whether they differ at most in order."""
    return sorted(map(tuple, s1)) == sorted(map(tuple, s2))


def adjacent_directions(direction: Direction) -> tuple[tuple[int, ...], ...]:
    """The direction, and those that result from setting some of its components to zero."""
    choices = itertools.product(*({0, component} for component in direction))
    return tuple(sorted(d for d in choices if any(d) or not any(direction)))


def offset_component_to_direction_string(coordinate_id: int, value: int) -> str:
    """The name of a distance along one axis, such as "2S". It is empty for 0."""
    if coordinate_id not in range(len(_LETTERS)):
        raise ValueError(f"only the axes 0, 1 and 2 have letters, got {coordinate_id}")
    distance = str(abs(value)) if abs(value) > 1 else ""
    return distance + _LETTERS[coordinate_id][bool(value > 0)] if value else ""


def offset_to_direction_string(offsets: Direction) -> str:
    """The name of a direction, such as "NE", or "C" for the centre."""
    if len(offsets) > len(_LETTERS):
        return str(offsets)
    names = [offset_component_to_direction_string(*pair) for pair in enumerate(offsets)]
    return "".join(reversed(names)) or "C"


def direction_string_to_offset(direction: str, dim: int = 3) -> Any:
    """The first `dim` offsets of a direction such as "NE" or "2W", as an array."""
    if not re.fullmatch("([0-9]*[CWESNBT])+", direction):
        raise ValueError(
            f"{direction!r} is no direction. "
            "Use C, or letters from WESNBT, each with an optional distance before it."
        )
    offsets = np.zeros(len(_LETTERS), int)
    for axis, letters in enumerate(_LETTERS):
        for distance, letter in re.findall(f"([0-9]*)([{letters}])", direction):
            offsets[axis] += int(distance or 1) * (1 if letter == letters[1] else -1)
    return offsets[:dim]


def coefficient_dict(expr: Any) -> tuple[Any, dict[tuple[int, ...], sp.Expr], sp.Expr]:
    """For an expression of one component of one field: the access of the current cell, the weight
    of each offset, and the part that is not linear in the field."""
    accesses = [symbol for symbol in sp.ordered(expr.free_symbols) if hasattr(symbol, "field")]
    if len({(access.field, access.index) for access in accesses}) != 1:
        raise ValueError(
            f"weights are those of one component of one field, but it reads {accesses}"
        )
    weights: dict[tuple[int, ...], sp.Expr] = defaultdict(lambda: sp.S.Zero)
    rest = []
    for term in sp.Add.make_args(sp.expand(expr)):
        weight, access = term.as_independent(*accesses, as_Add=False)
        if access in accesses:
            weights[tuple(int(o) if o.is_Integer else o for o in access.offsets)] += weight
        else:
            rest.append(term)
    return accesses[0].field.center.at_index(*accesses[0].index), weights, sp.Add(*rest)


def coefficients(expr: Any) -> tuple[list[tuple[int, ...]], list[sp.Expr]]:
    """The offsets and the weights of an expression that is linear in one field."""
    _, weights, rest = coefficient_dict(expr)
    if rest != 0:
        raise ValueError(f"the part {rest} is not linear in the field. See coefficient_dict.")
    return list(weights), list(weights.values())


def coefficient_list(expr: Any, matrix_form: bool = False) -> Any:
    """The weights as nested lists, indexed [z][y][x] from the lowest offset.

    With `matrix_form`, each plane is a Matrix whose top row is north.
    """
    offsets, weights = coefficients(expr)
    reach = np.abs(offsets).max(axis=0)
    grid = np.full(2 * reach + 1, sp.S.Zero)
    for offset, weight in zip(offsets, weights, strict=True):
        grid[tuple(reach + offset)] = weight
    rows = grid.T.tolist()
    if not matrix_form:
        return rows
    if grid.ndim == 3:
        return [sp.Matrix(plane[::-1]) for plane in rows]
    return sp.Matrix(rows[::-1] if grid.ndim == 2 else rows)


def assignment_from_stencil(
    stencil_array: Any,
    input_field: Any,
    output_field: Any,
    normalization_factor: Any = None,
    order: str = "visual",
) -> Any:
    """`output ← normalization_factor × Σ weight × neighbour`, with the array's middle at the cell.

    In "visual" order the weights are typed as in a picture: rows run west to east, and the top row
    is north. In "numpy" order the array's axes are the field's. Fields may also be accesses.
    """
    if order not in ("visual", "numpy"):
        raise ValueError(f"order is 'visual' or 'numpy', got {order!r}")
    source, target = (getattr(field, "center", field) for field in (input_field, output_field))
    weights = np.array(stencil_array, dtype=object)
    if weights.ndim != len(source.offsets):
        raise ValueError(
            f"the weights need an axis for each of {source.field!r}, and rows of one length, "
            f"but their shape is {weights.shape}"
        )
    if order == "visual" and weights.ndim > 1:
        weights = np.flip(weights.swapaxes(0, 1), 1)
    middle = np.array(weights.shape) // 2
    terms = (weight * source.get_shifted(*(at - middle)) for at, weight in np.ndenumerate(weights))
    factor = 1 if normalization_factor is None else normalization_factor
    return Assignment(target, factor * sp.Add(*terms))


def plot_expression(expr: Any, matrix_form: bool = False, **kwargs: Any) -> None:
    """Draws the weights of an expression that is linear in one field.

    `matrix_form` has no effect.
    """
    # matplotlib is an extra.
    from kernroof.stencils._stencil_plots import plot

    offsets, weights = coefficients(expr)
    plot(offsets, data=weights, **kwargs)


if not TYPE_CHECKING:
    _plots = {name: "_stencil_plots" for name in __all__ if name.startswith("plot")}
    __getattr__ = _missing.explainer(globals(), _plots)
