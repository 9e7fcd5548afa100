"""Derivatives of the length and the angle of a gradient, where a field is flat.

Both have a value there, but their derivatives divide by the length, and are 0/0. They are taken to
be zero, as in automatic differentiation. A division that the differentiated expression has itself
is left as it is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from kernroof.stencils.fd._derivative import Diff, diff_terms


class quotient_or_zero(sp.Function):
    """`a / b`, or zero where `b` is. It stays whole, since `1 / b` could overflow."""

    nargs = 2
    is_real = True

    @classmethod
    def eval(cls, dividend: sp.Expr, divisor: sp.Expr) -> sp.Expr | None:
        if dividend == 0 or divisor.is_zero:
            return sp.S.Zero
        return dividend / divisor if divisor.is_number else None

    @staticmethod
    def _imp_(dividend: Any, divisor: Any) -> Any:
        """For `lambdify`."""
        return dividend / np.where(divisor == 0, np.inf, divisor)

    def by_quotient_rule(self, differentiate: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
        """Its derivative, in a form that does not square the divisor."""
        dividend, divisor = self.args
        return quotient_or_zero(differentiate(dividend) - self * differentiate(divisor), divisor)

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        return self.by_quotient_rule(lambda part: part.diff(symbol))

    def _latex(self, printer: Any) -> str:
        return r"\frac{{{}}}{{{}}}".format(*map(printer.doprint, self.args))


def zero_where_flat(derivative: sp.Expr, function: sp.Expr) -> sp.Expr:
    """`derivative`, with the divisions that differentiating `function` has brought in made safe."""
    powers = [power for power in function.atoms(sp.Pow) if power.exp.is_number]
    squares = {x**2 + y**2 for y, x in (angle.args for angle in function.atoms(sp.atan2))}
    squares |= {
        power.base for power in powers if not power.exp.is_integer and _vanishes(power.base)
    }
    squares -= {power.base for power in powers if power.exp.is_negative}

    def divides(factor: sp.Basic) -> bool:
        return bool(factor.is_Pow and factor.base in squares and factor.exp.is_negative)

    def visit(part: sp.Basic) -> sp.Basic:
        divisors, others = sp.sift(part.args if part.is_Mul else [part], divides, binary=True)
        if divisors:
            return quotient_or_zero(sp.Mul(*map(visit, others)), 1 / sp.Mul(*divisors))
        return part.func(*map(visit, part.args)) if part.args else part

    return visit(derivative) if squares else derivative


def _vanishes(expr: sp.Expr) -> bool:
    """Whether it is zero where all fields are flat."""
    return bool(expr.has(Diff) and expr.xreplace(dict.fromkeys(diff_terms(expr), sp.S.Zero)) == 0)
