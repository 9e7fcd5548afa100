"""Central differences of any even order of accuracy on a uniform grid.

An expression is evaluated at a position relative to the current cell, which is a whole or a half
number of cells along each axis. A derivative of a flux, such as `Diff(k * Diff(f, 0), 0)`, takes
the flux at the faces between cells. That conserves `f`, and does not decouple odd and even cells
as two nested central differences would.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy as sp

from kernroof.stencils._dataflow import map_right_sides
from kernroof.stencils._shapes import axes_of, shaping_of
from kernroof.stencils._symbols import COORDINATES
from kernroof.stencils.fd._derivative import Diff, accesses_in, diff_args, diff_terms

StencilFunction = Callable[[Sequence[int], Any, Any], sp.Expr]
Position = tuple[sp.Rational, ...]

MAX_ACCURACY = 32
_CENTER: Position = (sp.S.Zero,) * len(COORDINATES)
_AXIS_OF_COORDINATE = {coordinate.name: axis for axis, coordinate in enumerate(COORDINATES)}


def discretize_spatial(
    expr: Any,
    dx: Any,
    stencil: StencilFunction | str = "standard",
    *,
    accuracy: int = 2,
    constants: Iterable[sp.Symbol] = (),
) -> Any:
    """`expr` with every `Diff` along an axis replaced by differences.

    `dx` is the spacing, or one for each axis. `stencil` is "standard", "isotropic" or a function
    of (axes, dx, access). The error falls as `dx ** accuracy`. `constants` lists the plain symbols
    inside derivatives, which have to be the same in every cell.
    """
    return map_right_sides(Grid(dx, stencil, accuracy, constants).discretize, expr)


def discretize_spatial_staggered(expr: Any, dx: Any, stencil: Any = "standard") -> Any:
    """`discretize_spatial`, with every plain symbol taken to be the same in all cells."""

    def discretize(part: sp.Basic) -> sp.Basic:
        return Grid(dx, stencil, constants=part.free_symbols).discretize(part)

    return map_right_sides(discretize, expr)


def fd_stencils_standard(indices: Sequence[int], dx: Any, fa: Any) -> sp.Expr:
    """The second-order central difference of the access `fa` along the axes `indices`."""
    return Grid(dx).derivative(fa, [_axis(index, fa) for index in indices], _CENTER)


def fd_stencils_isotropic(indices: Sequence[int], dx: Any, fa: Any) -> sp.Expr:
    """Like `fd_stencils_standard`, but smoothed across the axis, so that the leading error of a
    gradient or a Laplacian is the same in every direction (for equal spacings)."""
    if len(indices) > 2:
        raise ValueError(f"isotropic stencils have at most two derivatives, got {len(indices)}")
    across = [own for own, axis in enumerate(axes_of(fa.field)) if axis not in indices]
    share = sp.Rational(1, 12 if len(indices) == 2 and indices[0] == indices[1] else 6)
    smoothed = fa + share * sum(fa.neighbor(a, 1) - 2 * fa + fa.neighbor(a, -1) for a in across)
    return Grid(dx).derivative(smoothed, [_axis(index, fa) for index in indices], _CENTER)


_STENCILS = {"standard": fd_stencils_standard, "isotropic": fd_stencils_isotropic}


class Grid:
    """The spacing and the choice of stencils."""

    def __init__(
        self,
        dx: Any,
        stencil: StencilFunction | str = "standard",
        accuracy: int = 2,
        constants: Iterable[sp.Symbol] = (),
    ) -> None:
        if accuracy not in range(2, MAX_ACCURACY + 1, 2):
            raise ValueError(
                f"the accuracy of central differences is an even number from 2 to {MAX_ACCURACY}, "
                f"got {accuracy!r}"
            )
        if not callable(stencil) and stencil not in _STENCILS:
            raise ValueError(f"stencil is 'standard', 'isotropic' or a function, got {stencil!r}")
        self.stencil = stencil if callable(stencil) else _STENCILS[stencil]
        if self.stencil is not fd_stencils_standard and accuracy != 2:
            raise ValueError("only the standard stencils have an accuracy other than 2")
        self.dx, self.accuracy = dx, int(accuracy)
        if isinstance(dx, str):
            raise TypeError(f"dx is a number or an expression, such as sympy.Symbol({dx!r})")
        spacings = dx if isinstance(dx, Iterable) else [dx] * len(COORDINATES)
        self.spacings = [sp.sympify(spacing, strict=True) for spacing in spacings]
        if any(spacing.is_nonpositive or accesses_in(spacing) for spacing in self.spacings):
            raise ValueError(f"dx is positive and the same in every cell, got {dx}")
        self.constants = set(constants).union(*(h.free_symbols for h in self.spacings))

    def discretize(self, expr: sp.Basic) -> sp.Basic:
        terms = diff_terms(expr)
        for term in terms:
            self.check(term)
        return expr.xreplace({term: self.value(term, _CENTER) for term in terms})

    def check(self, term: Diff) -> None:
        require_same_places(accesses_in(term), term)
        for nested in term.atoms(Diff):
            if _axis(nested.target, nested) >= len(self.spacings):
                raise ValueError(f"dx={self.dx} has no spacing for the axis of {nested}")
        for symbol in sp.ordered(term.free_symbols - self.constants):
            if not hasattr(symbol, "field") and symbol.name not in _AXIS_OF_COORDINATE:
                raise ValueError(
                    f"cannot discretize {term}, since the value of {symbol} in other cells is "
                    f"unknown. If it is the same in all, pass constants=[{symbol}]. "
                    "Otherwise put its definition in its place."
                )

    def value(self, expr: sp.Basic, position: Position) -> sp.Expr:
        """`expr` at a position."""
        values = {s: self._symbol(s, position) for s in expr.free_symbols}
        for term in diff_terms(expr):
            argument, *axes = diff_args(term)
            values[term] = self._by_stencil(argument, list(map(int, axes)), position)
        return expr.xreplace(values)

    def _by_stencil(self, argument: sp.Expr, axes: list[int], position: Position) -> sp.Expr:
        if self.stencil is fd_stencils_standard:
            return self.derivative(argument, axes, position)
        if not hasattr(argument, "field"):
            raise ValueError(
                f"only the standard stencils differentiate an expression such as {argument}. "
                "Apply expand_diff_full first."
            )
        return self.stencil(tuple(axes), self.dx, argument)

    def derivative(self, argument: sp.Expr, axes: Sequence[int], position: Position) -> sp.Expr:
        """The derivative of `argument` along each of `axes` in turn, at a position."""
        inner = {int(term.target) for term in argument.atoms(Diff)}
        rows = {}
        for axis, order in Counter(axes).items():
            is_flux = axis in inner and order % 2 == 1
            rows[axis] = _weights(order, self.accuracy, is_flux or not position[axis].is_Integer)
        total = _weighted_sum(rows, position, lambda moved: self.value(argument, moved))
        return total / math.prod(self.spacings[axis] for axis in axes)

    def _symbol(self, symbol: Any, position: Position) -> sp.Expr:
        if not hasattr(symbol, "field"):
            axis = _AXIS_OF_COORDINATE.get(symbol.name)
            return symbol if axis is None else symbol + position[axis]
        is_listed = symbol.field.field_type.name in ("INDEXED", "BUFFER")
        if is_listed or getattr(symbol, "is_absolute_access", False):
            raise ValueError(f"{symbol} does not move with the cell, so it has no differences")
        between = [axis for axis, distance in enumerate(position) if not distance.is_Integer]
        rows = dict.fromkeys(between, _weights(0, self.accuracy, True))
        axes = axes_of(symbol.field)
        return _weighted_sum(rows, position, lambda at: symbol.get_shifted(*(at[a] for a in axes)))


def require_same_places(accesses: Iterable[Any], term: Any) -> None:
    """An offset is another distance, or starts elsewhere, in a field on faces or a finer one."""
    fields = sorted({access.field for access in accesses}, key=str)
    samplings = {own for field in fields for own in shaping_of(field).axes}
    if len(samplings) > len({own.along for own in samplings}):
        raise ValueError(
            f"cannot discretize {term}, since the fields {fields} differ in faces or refinement. "
            "Write these differences with offsets and interpolate."
        )


def _axis(target: Any, expr: sp.Expr) -> int:
    whole = (own for own in accesses_in(expr) if not getattr(own.field, "shaping", None))
    rank = min((len(access.offsets) for access in whole), default=len(COORDINATES))
    if target not in range(rank):
        raise ValueError(
            f"cannot discretize {expr} along {target}: give each Diff an axis from 0 to {rank - 1}"
            ". replace_generic_laplacian does that for Diff(Diff(f))."
        )
    return int(target)


@functools.cache
def _weights(order: int, accuracy: int, staggered: bool) -> Mapping[sp.Rational, sp.Rational]:
    """The fewest symmetric points, whole or else half cells away, that reach this accuracy."""
    if staggered:
        reach = accuracy // 2 + order // 2
        points = [k + sp.S.Half for k in range(-reach, reach)]
    else:
        reach = accuracy // 2 + (order - 1) // 2
        points = [sp.Integer(k) for k in range(-reach, reach + 1)]
    weights = sp.finite_diff_weights(order, points, 0)[order][-1]
    return {point: weight for point, weight in zip(points, weights, strict=True) if weight != 0}


def _weighted_sum(
    rows: Mapping[int, Mapping[sp.Rational, sp.Rational]],
    position: Position,
    value_at: Callable[[Position], sp.Expr],
) -> sp.Expr:
    """Applies the product of one row of weights for each of some axes."""
    terms = []
    for choice in itertools.product(*(row.items() for row in rows.values())):
        moved = list(position)
        for axis, (distance, _) in zip(rows, choice, strict=True):
            moved[axis] += distance
        terms.append(math.prod(weight for _, weight in choice) * value_at(tuple(moved)))
    return sp.Add(*terms)
