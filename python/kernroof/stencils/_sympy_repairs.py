"""Stops SymPy from rewriting an expression wrongly as it is built, before a kernel sees it.

SymPy has no hook that leaves these unevaluated, so its own functions are wrapped. Each wrapper only
declines to simplify. Matrices also become hashable, as under pystencils, so that a dict can hold
the assignments to a vector.
"""

import functools
from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.core import relational

from kernroof.stencils._symbols import TypedSymbol

_INFINITIES = (sp.oo, -sp.oo)


def apply() -> None:
    """Called once, when the package is imported."""
    sp.Mod.eval = classmethod(_unless(_scales_a_remainder, sp.Mod.eval.__func__))
    sp.Not.eval = classmethod(_unless(_tests_for_infinity, sp.Not.eval.__func__))
    relational.is_ge = _unless(_meets_infinity, relational.is_ge)
    relational.is_eq = _unless(_meets_infinity, _unless(_tests_for_nan, relational.is_eq))
    sp.MutableDenseMatrix.__hash__ = lambda matrix: hash(matrix.as_immutable())


def _unless(declines: Callable[..., bool], evaluate: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(evaluate)
    def guarded(*arguments: Any, **options: Any) -> Any:
        return None if declines(*arguments) else evaluate(*arguments, **options)

    return guarded


def _scales_a_remainder(_: type, dividend: sp.Expr, _divisor: sp.Expr) -> bool:
    """SymPy 1.14 makes `3 * (a % 10)**2 % 7` of `3 * (a % 10) % 7`."""
    factors = dividend.args if dividend.is_Mul and dividend.is_integer else ()
    return any(isinstance(factor, sp.Mod) for factor in factors)


def _is_float(expr: object) -> bool:
    """SymPy takes the floats of a kernel for real numbers, which are neither infinite nor NaN."""
    if not isinstance(expr, sp.Expr):
        return False
    return any(
        isinstance(symbol, TypedSymbol) and not symbol.is_integer for symbol in expr.free_symbols
    )


def _meets_infinity(left: object, right: object, *_: object) -> bool:
    return (right in _INFINITIES and _is_float(left)) or (left in _INFINITIES and _is_float(right))


def _tests_for_infinity(_: type, condition: sp.Basic) -> bool:
    """Neither `a < oo` nor `a >= oo` holds for a NaN."""
    return isinstance(condition, relational.Relational) and _meets_infinity(*condition.args)


def _tests_for_nan(left: object, right: object, *_: object) -> bool:
    return isinstance(left, TypedSymbol) and left == right and _is_float(left)
