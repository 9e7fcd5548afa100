"""Rewrites derivatives by linearity, the product rule and the chain rule.

`functions` lists the symbols or fields that vary, and `constants` those that do not. With neither,
every symbol varies.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp

from kernroof.stencils._dataflow import map_right_sides
from kernroof.stencils._dtypes import PART_OF
from kernroof.stencils.fd._derivative import Diff, as_expression, diff_terms, rewrite_diffs
from kernroof.stencils.fd._flat import quotient_or_zero, zero_where_flat

Symbols = Iterable[Any] | None
Varies = Callable[[sp.Expr], bool]


def _variation(functions: Symbols, constants: Symbols) -> Varies:
    """Tells whether an expression varies."""
    varying, fixed = None if functions is None else list(functions), list(constants or ())

    def is_among(part: sp.Expr, listed: list[Any]) -> bool:
        return part in listed or (hasattr(part, "field") and part.field in listed)

    def varies(expr: sp.Expr) -> bool:
        if is_among(expr, fixed):
            return False
        if varying is not None and is_among(expr, varying):
            return True
        if expr.is_Symbol:
            return varying is None
        return any(map(varies, [expr.arg] if isinstance(expr, Diff) else expr.args))

    return varies


def expand_diff_linear(expr: Any, functions: Symbols = None, constants: Symbols = None) -> Any:
    """Splits derivatives of sums, and moves constant factors in front of them."""
    varies = _variation(functions, constants)

    def split(term: Diff) -> sp.Expr:
        summands = (s for s in sp.Add.make_args(sp.expand(term.arg)) if s != 0)
        return sp.Add(*(term.of(summand)._with_constants_in_front(varies) for summand in summands))

    return map_right_sides(sp.expand, rewrite_diffs(expr, split))


def expand_diff_products(expr: Any) -> Any:
    """Applies the sum rule, and the product rule to products and whole powers."""

    def differentiate(term: Diff, part: sp.Expr) -> sp.Expr:
        if part.is_number:
            return sp.S.Zero
        if part.is_Add or part.is_Mul or (part.is_Pow and part.exp.is_Integer and part.exp > 0):
            return _chain_rule(part, lambda operand: differentiate(term, operand))
        return term.of(part)

    return rewrite_diffs(expr, lambda term: differentiate(term, sp.expand(term.arg)))


def expand_diff_full(expr: Any, functions: Symbols = None, constants: Symbols = None) -> Any:
    """Applies the sum, product and chain rules until only single symbols are differentiated."""
    varies = _variation(functions, constants)

    def differentiate(term: Diff, part: sp.Expr) -> sp.Expr:
        if not varies(part):
            return sp.S.Zero
        if isinstance(part, quotient_or_zero):
            return part.by_quotient_rule(lambda operand: differentiate(term, operand))
        if part.is_Add or part.is_Mul or part.is_Pow or _has_known_derivative(part):
            return _chain_rule(part, lambda operand: differentiate(term, operand))
        return term.of(part)

    def expand(term: Diff) -> sp.Expr:
        return sp.expand(zero_where_flat(differentiate(term, term.arg), term.arg))

    return rewrite_diffs(expr, expand)


def _has_known_derivative(expr: sp.Expr) -> bool:
    if not isinstance(expr, sp.Function) or not all(isinstance(a, sp.Expr) for a in expr.args):
        return False
    return not any(slope.has(sp.Derivative, sp.Subs) for slope in _partial_derivatives(expr))


def _slot_for(expr: sp.Basic) -> sp.Dummy:
    """A symbol in its place, which is real unless it has something complex."""
    dtypes = {str(getattr(symbol, "dtype", "")) for symbol in expr.free_symbols}
    return sp.Dummy() if expr.has(sp.I) or dtypes & PART_OF.keys() else sp.Dummy(real=True)


def _partial_derivatives(expr: sp.Expr) -> list[sp.Expr]:
    """The derivative of the top operation with respect to each of its operands."""
    slots = [a if a.is_number else _slot_for(a) for a in expr.args]
    general, operands = expr.func(*slots), dict(zip(slots, expr.args, strict=True))
    if expr.is_Pow and not expr.base.is_number:
        # SymPy's own form, n * x**n / x, has no value at 0.
        by_base = expr.exp * expr.base ** (expr.exp - 1)
        return [by_base, sp.S.Zero if expr.exp.is_number else expr * sp.log(expr.base)]
    return [sp.S.Zero if s.is_number else general.diff(s).xreplace(operands) for s in slots]


def _chain_rule(expr: sp.Expr, differentiate: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    pairs = zip(_partial_derivatives(expr), expr.args, strict=True)
    return sp.Add(*(slope * differentiate(operand) for slope, operand in pairs))


def _by_labels(term: Diff) -> Any:
    return sp.default_sort_key(term.superscript), sp.default_sort_key(term.target)


def normalize_diff_order(
    expression: Any,
    functions: Symbols = None,
    constants: Symbols = None,
    sort_key: Callable[[Diff], Any] = _by_labels,
) -> Any:
    """Expands linearly and sorts nested derivatives, so that equal mixed derivatives look equal."""

    def sort(term: Diff) -> sp.Expr:
        chain, argument = [], term
        while isinstance(argument, Diff):
            chain.append(argument)
            argument = argument.arg
        for link in sorted(chain, key=sort_key, reverse=True):
            argument = link.of(argument)
        return argument

    return rewrite_diffs(expand_diff_linear(expression, functions, constants), sort)


def combine_diff_products(expr: Any) -> Any:
    """The product rule backwards: `a * Diff(b) + b * Diff(a)` becomes `Diff(a * b)`."""

    def combine(part: sp.Basic) -> sp.Basic:
        if not part.has(Diff):
            return part
        part = part.func(*map(combine, part.args))
        while part.is_Add and (combined := _combine_one_pair(part)) is not None:
            part = combined
        return part

    return map_right_sides(lambda e: combine(sp.expand(e)), expr)


def _combine_one_pair(total: sp.Add) -> sp.Expr | None:
    """Each call lowers the sum of the summands' absolute coefficients, and uses one of them up."""
    candidates = [
        (summand, factor)
        for summand in total.as_ordered_terms()
        for factor in sp.Mul.make_args(summand)
        if isinstance(factor, Diff)
    ]
    for (first, da), (second, db) in itertools.combinations(candidates, 2):
        if first == second or da.args[1:] != db.args[1:]:
            continue
        (m, common), (n, other) = (
            (first / (da * db.arg)).as_coeff_Mul(),
            (second / (db * da.arg)).as_coeff_Mul(),
        )
        # A factor that the summands did not have would be a division by it.
        is_product = sp.denom(common) == sp.gcd(sp.denom(first / m), sp.denom(second / n))
        if common == other and m * n > 0 and is_product:
            shared = min(m, n, key=abs) * common
            rest = total - shared * db.arg * da - shared * da.arg * db
            return rest + shared * da.of(da.arg * db.arg)
    return None


def functional_derivative(functional: Any, v: Any) -> sp.Expr:
    """The Euler-Lagrange expression δF/δv of F = ∫ `functional`, which may hold derivatives of
    any order, and of any expression."""
    return _variational(as_expression(functional), as_expression(v), sp.S.One)


def _variational(density: sp.Expr, v: sp.Expr, weight: sp.Expr) -> sp.Expr:
    """δ/δv of ∫ weight · density at a fixed weight. Each derivative is integrated by parts."""
    slots = {term: _slot_for(term) for term in sp.ordered(diff_terms(density))}
    terms = {slot: term for term, slot in slots.items()}
    plain = density.xreplace(slots)
    result = weight * zero_where_flat(plain.diff(v).xreplace(terms), density)
    for term, slot in slots.items():
        if term.has(v):
            flux = weight * zero_where_flat(plain.diff(slot).xreplace(terms), density)
            result -= _variational(term.arg, v, sp.S.Zero if flux.is_number else term.of(flux))
    return result
