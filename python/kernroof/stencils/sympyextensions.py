"""The few of pystencils' symbolic helpers that scripts use."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import sympy as sp

from kernroof.stencils import _missing
from kernroof.stencils._counting import count_operations
from kernroof.stencils._dtypes import DynamicType
from kernroof.stencils._functions import bit_conditional
from kernroof.stencils._reductions import ReductionOp, reduction_assignment
from kernroof.stencils._symbols import SymbolCreator, TypedSymbol, tcast
from kernroof.stencils.stencil import assignment_from_stencil

__all__ = [
    "ConditionalFieldAccess",
    "DynamicType",
    "ReductionOp",
    "SymbolCreator",
    "TypedSymbol",
    "bit_conditional",
    "common_denominator",
    "convolve",
    "count_operations",
    "fast_subs",
    "get_symmetric_part",
    "kronecker_delta",
    "prod",
    "reduction_assignment",
    "remove_higher_order_terms",
    "scalar_product",
    "tcast",
]


def prod(seq: Iterable[Any]) -> Any:
    """The product of the elements."""
    return math.prod(seq)


def scalar_product(a: Iterable[Any], b: Iterable[Any]) -> Any:
    """The sum of the products of two sequences of one length."""
    return sum(x * y for x, y in zip(a, b, strict=True))


def fast_subs(expression: Any, substitutions: Mapping[Any, Any]) -> Any:
    """Replaces exact occurrences, all at once, in an expression, a matrix or a list."""
    if isinstance(expression, list | tuple):
        return type(expression)(fast_subs(part, substitutions) for part in expression)
    replacements = {old: sp.sympify(new, strict=True) for old, new in substitutions.items()}
    return expression.xreplace(replacements) if hasattr(expression, "xreplace") else expression


def kronecker_delta(*args: Any) -> int:
    """1 if all arguments are equal, and otherwise 0."""
    return int(all(argument == args[0] for argument in args))


def common_denominator(expr: sp.Expr) -> sp.Expr:
    """The least common multiple of the denominators of the rational numbers in `expr`."""
    return sp.Integer(math.lcm(*(number.q for number in expr.atoms(sp.Rational))))


def get_symmetric_part(expr: sp.Expr, symbols: Iterable[sp.Symbol]) -> sp.Expr:
    """The part that stays the same when all `symbols` change their signs."""
    return (expr + expr.xreplace({symbol: -symbol for symbol in symbols})) / 2


def remove_higher_order_terms(expr: sp.Expr, symbols: Sequence[Any], order: int = 3) -> sp.Expr:
    """The expanded expression without the terms that have over `order` factors of `symbols`."""
    terms = sp.Add.make_args(sp.expand(expr))
    return sp.Add(*(t for t in terms if sum(t.as_powers_dict()[s] for s in symbols) <= order))


def convolve(mask: Any, field: Any) -> sp.Expr:
    """Σ weight × neighbour, where the mask's axes are the field's, and its middle is the cell."""
    return assignment_from_stencil(mask, field, sp.Dummy(), order="numpy").rhs


def ConditionalFieldAccess(
    field_access: Any, outofbounds_condition: Any, outofbounds_value: Any = 0
) -> sp.Expr:
    """`outofbounds_value` where the condition holds, and elsewhere the access.

    A kernel computes both sides of a choice, so it then reads the current cell instead.
    """
    back = (sp.Piecewise((-x, outofbounds_condition), (0, True)) for x in field_access.offsets)
    inside = field_access.get_shifted(*back)
    return sp.Piecewise((outofbounds_value, outofbounds_condition), (inside, True))


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
