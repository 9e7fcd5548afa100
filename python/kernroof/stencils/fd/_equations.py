"""The terms of a transport equation, and its explicit Euler step."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import sympy as sp
from sympy.codegen.ast import AssignmentBase
from sympy.printing.precedence import PRECEDENCE

from kernroof.stencils._dataflow import map_right_sides
from kernroof.stencils._shapes import axes_of
from kernroof.stencils._symbols import COORDINATES
from kernroof.stencils.fd._derivative import Diff, accesses_in, as_expression, diff
from kernroof.stencils.fd._spatial import Grid, StencilFunction

_DX, _DT = sp.symbols("dx dt")


class _Term(sp.Expr):
    """An operator on one component of a field, which is its first argument."""

    is_commutative = True
    is_number = False

    @property
    def scalar(self) -> Any:
        return self.args[0]

    @property
    def dim(self) -> int:
        return len(self.scalar.offsets)


class Transient(_Term):
    """∂f/∂t. `transient` makes one."""

    def _latex(self, printer: Any) -> str:
        return rf"\partial_t {printer.doprint(self.scalar)}"


class Diffusion(_Term):
    """∇·(k ∇f). `diffusion` makes one."""

    @property
    def diffusion_coeff(self) -> sp.Expr:
        return self.args[1]

    def _as_diffs(self) -> sp.Expr:
        f, k, axes = self.scalar, self.diffusion_coeff, axes_of(self.scalar.field)
        if _varies(k):
            return sp.Add(*(Diff(k * Diff(f, axis), axis) for axis in axes))
        return k * sp.Add(*(diff(f, axis, axis) for axis in axes))

    def _latex(self, printer: Any) -> str:
        coefficient = printer.parenthesize(self.diffusion_coeff, PRECEDENCE["Mul"])
        return rf"\nabla \cdot \left({coefficient} \nabla {printer.doprint(self.scalar)}\right)"


class Advection(_Term):
    """∇·(v f). `advection` makes one."""

    @property
    def vector(self) -> sp.Matrix:
        return sp.Matrix(self.args[1:])

    def _as_diffs(self) -> sp.Expr:
        f = self.scalar
        speeds = zip(axes_of(f.field), self.vector, strict=True)
        return sp.Add(*(Diff(v * f, i) if _varies(v) else v * Diff(f, i) for i, v in speeds))

    def _latex(self, printer: Any) -> str:
        vector, scalar = printer.doprint(self.vector), printer.doprint(self.scalar)
        return rf"\nabla \cdot \left({vector} {scalar}\right)"


def _varies(expr: sp.Expr) -> bool:
    names = {symbol.name for symbol in expr.free_symbols}
    return bool(accesses_in(expr)) or any(coordinate.name in names for coordinate in COORDINATES)


def transient(scalar: Any, idx: int | None = None) -> Transient:
    """The time derivative of a field, of its component `idx`, or of an access."""
    return Transient(_component(scalar, idx))


def diffusion(scalar: Any, diffusion_coeff: Any, idx: int | None = None) -> Diffusion:
    """∇·(k ∇f), where k is a number, a field or an expression. Plain symbols are constants."""
    coefficient = as_expression(diffusion_coeff)
    if getattr(diffusion_coeff, "index_dimensions", 0) and diffusion_coeff.values_per_cell() != 1:
        raise ValueError(f"name one component of {diffusion_coeff!r} as the diffusion coefficient")
    if not isinstance(coefficient, sp.Expr) or coefficient.is_Matrix:
        raise TypeError(f"a diffusion coefficient is a scalar, got {diffusion_coeff!r}")
    return Diffusion(_component(scalar, idx), coefficient)


def advection(advected_scalar: Any, velocity_field: Any, idx: int | None = None) -> Advection:
    """∇·(v f), where v is a field with a component for each axis, or a sequence of expressions."""
    scalar = _component(advected_scalar, idx)
    dim = len(scalar.offsets)
    if isinstance(velocity_field, list | tuple | sp.Tuple | sp.MatrixBase | np.ndarray):
        velocity = [as_expression(component) for component in velocity_field]
    else:
        velocity = _components(as_expression(velocity_field), dim)
    if len(velocity) != dim:
        raise ValueError(
            f"the velocity of {scalar} needs {dim} components, but {velocity_field!r} "
            f"has {len(velocity)}"
        )
    return Advection(scalar, *velocity)


def _components(cell: Any, dim: int) -> list[Any]:
    if not hasattr(cell, "field") or cell.field.index_dimensions != 1:
        return [cell]
    count = cell.field.index_shape[0] if cell.field.has_fixed_index_shape else dim
    return [cell.at_index(axis) for axis in range(count)]


def _component(scalar: Any, idx: int | None) -> Any:
    access = as_expression(scalar)
    if not hasattr(access, "field"):
        raise ValueError(f"expected a field or an access such as f.center, got {scalar!r}")
    if idx is not None:
        return access.at_index(idx)
    if access is not scalar and access.field.values_per_cell() != 1:
        raise ValueError(f"the field {scalar!r} has several components. Name one with idx=.")
    return access


def _refuse_varying_temporaries(rule: Any) -> None:
    """Symbols in a term count as constants, which the rule's own assignments may belie."""
    rule = getattr(rule, "all_assignments", rule)
    varying: set[sp.Basic] = set()
    for assignment in rule if isinstance(rule, list | tuple) else []:
        if not isinstance(assignment, AssignmentBase):
            continue
        for term in assignment.rhs.atoms(Diffusion, Advection):
            for symbol in sp.ordered(term.free_symbols & varying):
                raise ValueError(
                    f"cannot discretize {term}, since {symbol} differs from cell to cell. "
                    "Put its definition in its place."
                )
        if not hasattr(assignment.lhs, "field") and (
            _varies(assignment.rhs) or assignment.rhs.free_symbols & varying
        ):
            varying.add(assignment.lhs)


class Discretization:
    """Central differences in space, with an error of order `accuracy`, and Euler steps in time.

    The other arguments are those of `discretize_spatial`.
    """

    def __init__(
        self,
        dx: Any = _DX,
        dt: Any = _DT,
        discretization_stencil_func: StencilFunction | str = "standard",
        *,
        accuracy: int = 2,
        constants: Iterable[sp.Symbol] = (),
    ) -> None:
        self.dx, self.dt = dx, dt
        self._grid = Grid(dx, discretization_stencil_func, accuracy, constants)

    def __call__(self, expr: Any) -> Any:
        """`expr` in differences. If it has a transient term, it is an equation `expr = 0`, and the
        result is the value of that term's field after one step."""
        _refuse_varying_temporaries(expr)
        return map_right_sides(self._discretize, expr)

    def _discretize(self, expr: sp.Basic) -> sp.Basic:
        terms = expr.atoms(Diffusion, Advection)
        symbols = {symbol for term in terms for symbol in term.free_symbols}
        grid = Grid(
            self.dx, self._grid.stencil, self._grid.accuracy, self._grid.constants | symbols
        )
        if any(term.has(Transient) for term in expr.atoms(Diff) | terms):
            raise ValueError("a transient term cannot stand inside a derivative in space")
        expr = grid.discretize(expr.replace(lambda e: e in terms, lambda e: e._as_diffs()))
        transients = list(sp.ordered(expr.atoms(Transient)))
        if len(transients) > 1:
            raise ValueError(f"write one equation for each of the transient terms {transients}")
        return self._step(expr, transients[0]) if transients else expr

    def _step(self, equation: sp.Expr, term: Transient) -> sp.Expr:
        if isinstance(equation, sp.Eq):
            equation = equation.lhs - equation.rhs
        rate = sp.Dummy(real=True)
        equation = equation.xreplace({term: rate})
        factor = equation.diff(rate)
        if factor.has(rate) or factor == 0:
            raise ValueError(f"an explicit step needs an equation that is linear in {term}")
        return term.scalar + self.dt * (-equation.xreplace({rate: sp.S.Zero}) / factor)


class Discretization2ndOrder(Discretization):
    """A `Discretization` of second order in space."""

    def __init__(
        self,
        dx: Any = _DX,
        dt: Any = _DT,
        discretization_stencil_func: StencilFunction | str = "standard",
        *,
        constants: Iterable[sp.Symbol] = (),
    ) -> None:
        super().__init__(dx, dt, discretization_stencil_func, constants=constants)
