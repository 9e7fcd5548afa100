"""Functions that SymPy lacks. Their class names are what the translation looks up."""

from collections.abc import Callable
from typing import Any

import sympy as sp


class KernelFunction(sp.Function):
    """A function that only a kernel evaluates, since its value depends on the operands' types."""

    # Keeps SymPy from trying to evaluate it numerically when its arguments are constants.
    is_number = False


class _OfTwoIntegers(KernelFunction):
    nargs = 2
    is_integer = True


class int_div(_OfTwoIntegers):
    """`a / b` rounded towards zero, as in C."""


class int_rem(_OfTwoIntegers):
    """The remainder of `int_div`, which has the sign of `a`."""


class _Rounding(_OfTwoIntegers):
    """Of two numbers, it is a number."""

    exact: Callable[[sp.Integer, sp.Integer], sp.Expr]

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        return cls.exact(a, b) if a.is_Integer and b.is_Integer and b != 0 else None


class div_ceil(_Rounding):
    """`a / b` rounded up."""

    exact = staticmethod(lambda a, b: sp.ceiling(a / b))


class ceil_to_multiple(_Rounding):
    """`div_ceil(a, b) * b`."""

    exact = staticmethod(lambda a, b: sp.ceiling(a / b) * b)


class round_to_multiple_towards_zero(_Rounding):
    """`int_div(a, b) * b`."""

    exact = staticmethod(lambda a, b: int(a / b) * b)


class bitwise_and(_OfTwoIntegers):
    """`a & b`."""


class bitwise_or(_OfTwoIntegers):
    """`a | b`."""


class bitwise_xor(_OfTwoIntegers):
    """`a ^ b`."""


class bit_shift_left(_OfTwoIntegers):
    """`a << b`."""


class bit_shift_right(_OfTwoIntegers):
    """`a >> b`."""


class int_power_of_2(KernelFunction):
    """`1 << n`, as an int64."""

    nargs = 1
    is_integer = True


class bit_conditional(KernelFunction):
    """`bit_conditional(n, mask, then, otherwise=0)`: `then` where bit `n` of `mask` is set."""

    nargs = (3, 4)


class nan_flag(KernelFunction):
    """1 for a NaN, and otherwise 0."""

    nargs = 1
    is_integer = True


class finite_flag(KernelFunction):
    """0 for an infinity or a NaN, and otherwise 1."""

    nargs = 1
    is_integer = True


def isnan(value: Any) -> sp.Basic:
    """The condition that `value` is NaN."""
    return sp.Ne(nan_flag(value), 0)


def isfinite(value: Any) -> sp.Basic:
    """The condition that `value` is neither infinite nor NaN."""
    return sp.Ne(finite_flag(value), 0)
