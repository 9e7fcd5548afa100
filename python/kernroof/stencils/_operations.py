"""SymPy's and pystencils' operations in terms of the few that a kernel's description has."""

from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.codegen import cfunctions

from kernroof._native import KernelConstraintsError

Node = int


class Nodes:
    """The description's list of nodes, in which each distinct node appears once."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._positions: dict[str, Node] = {}

    def add(self, kind: str, content: Any) -> Node:
        position = self._positions.setdefault(f"{kind} {content}", len(self.entries))
        if position == len(self.entries):
            self.entries.append({kind: content})
        return position

    def apply(self, function: str, *operands: Node) -> Node:
        return self.add("apply", [function, operands])

    def integer(self, value: int) -> Node:
        return self.add("integer", str(value))

    def inverse(self, operand: Node) -> Node:
        return self.apply("pow", operand, self.integer(-1))

    def quotient(self, dividend: Node, divisor: Node) -> Node:
        return self.apply("mul", dividend, self.inverse(divisor))

    def square_root(self, operand: Node) -> Node:
        return self.apply("pow", operand, self.add("rational", ["1", "2"]))


# Either the name of a function of the description, or what builds the node from the operands.
Operation = str | Callable[..., Node]


def _identity(nodes: Nodes, operand: Node) -> Node:
    return operand


def _reciprocal_of(function: str) -> Operation:
    return lambda nodes, operand: nodes.inverse(nodes.apply(function, operand))


def _logarithm(nodes: Nodes, operand: Node, base: Node | None = None) -> Node:
    natural = nodes.apply("log", operand)
    return natural if base is None else nodes.quotient(natural, nodes.apply("log", base))


def _piecewise(nodes: Nodes, *values_and_conditions: Node) -> Node:
    *branches, result, _always = values_and_conditions
    for value, condition in reversed(list(zip(branches[::2], branches[1::2], strict=True))):
        result = nodes.apply("select", condition, value, result)
    return result


def _heaviside(nodes: Nodes, operand: Node, at_zero: Node) -> Node:
    zero = nodes.integer(0)
    result = operand  # What is left when every comparison fails is NaN.
    for comparison, value in (("eq", at_zero), ("gt", nodes.integer(1)), ("lt", zero)):
        result = nodes.apply("select", nodes.apply(comparison, operand, zero), value, result)
    return result


def _kronecker_delta(nodes: Nodes, left: Node, right: Node) -> Node:
    return nodes.apply("select", nodes.apply("eq", left, right), nodes.integer(1), nodes.integer(0))


def _div_ceil(nodes: Nodes, dividend: Node, divisor: Node) -> Node:
    return nodes.apply("ceil", nodes.quotient(dividend, divisor))


def _power_of_2(nodes: Nodes, exponent: Node) -> Node:
    return nodes.apply("shift_left", nodes.add("cast", [nodes.integer(1), "int64"]), exponent)


def _bit_conditional(
    nodes: Nodes, position: Node, mask: Node, then: Node, otherwise: Node | None = None
) -> Node:
    zero = nodes.integer(0)
    bit = nodes.apply("bit_and", nodes.apply("shift_right", mask, position), nodes.integer(1))
    is_set = nodes.apply("ne", bit, zero)
    return nodes.apply("select", is_set, then, zero if otherwise is None else otherwise)


def _quotient_or_zero(nodes: Nodes, dividend: Node, divisor: Node) -> Node:
    """Dividing by infinity keeps a NaN."""
    is_zero = nodes.apply("eq", divisor, nodes.integer(0))
    safe = nodes.apply("select", is_zero, nodes.add("float", "inf"), divisor)
    return nodes.quotient(dividend, safe)


_SAME_NAME = (
    *(sp.exp, sp.sign, sp.floor, sp.erf, sp.erfc),
    *(sp.sin, sp.cos, sp.tan, sp.asin, sp.acos, sp.atan, sp.atan2),
    *(sp.sinh, sp.cosh, sp.tanh, sp.asinh, sp.acosh, sp.atanh),
    *(cfunctions.expm1, cfunctions.log1p, cfunctions.log2, cfunctions.log10),
)

_OF_SYMPY: dict[type, Operation] = {
    **{function: function.__name__ for function in _SAME_NAME},
    sp.Add: "add",
    sp.Mul: "mul",
    sp.Pow: "pow",
    sp.Mod: "mod",
    sp.Min: "min",
    sp.Max: "max",
    sp.Abs: "abs",
    sp.ceiling: "ceil",
    sp.And: "and",
    sp.Or: "or",
    sp.Xor: "xor",
    sp.Not: "not",
    sp.Eq: "eq",
    sp.Ne: "ne",
    sp.Lt: "lt",
    sp.Le: "le",
    sp.Gt: "gt",
    sp.Ge: "ge",
    sp.ITE: "select",
    sp.Piecewise: _piecewise,
    sp.Heaviside: _heaviside,
    sp.KroneckerDelta: _kronecker_delta,
    sp.log: _logarithm,
    sp.cot: _reciprocal_of("tan"),
    sp.sec: _reciprocal_of("cos"),
    sp.csc: _reciprocal_of("sin"),
    sp.coth: _reciprocal_of("tanh"),
    sp.sech: _reciprocal_of("cosh"),
    sp.csch: _reciprocal_of("sinh"),
    cfunctions.Sqrt: Nodes.square_root,
    sp.UnevaluatedExpr: _identity,
    # Only `ComplexNodes` knows these.
    **{function: function.__name__ for function in (sp.re, sp.im, sp.conjugate, sp.arg)},
}

# By class name, which serves kernroof's classes and pystencils' alike.
_OF_STENCILS: dict[str, Operation] = {
    "int_div": "int_div",
    "int_rem": "int_rem",
    "bitwise_and": "bit_and",
    "bitwise_or": "bit_or",
    "bitwise_xor": "bit_xor",
    "bit_shift_left": "shift_left",
    "bit_shift_right": "shift_right",
    "int_power_of_2": _power_of_2,
    "bit_conditional": _bit_conditional,
    "nan_flag": lambda nodes, operand: nodes.apply("ne", operand, operand),
    "finite_flag": "is_finite",
    "quotient_or_zero": _quotient_or_zero,
    "div_ceil": _div_ceil,
    "ceil_to_multiple": lambda nodes, a, b: nodes.apply("mul", _div_ceil(nodes, a, b), b),
    "round_to_multiple_towards_zero": lambda nodes, a, b: nodes.apply(
        "mul", nodes.apply("int_div", a, b), b
    ),
    "fast_division": Nodes.quotient,
    "fast_sqrt": Nodes.square_root,
    "fast_inv_sqrt": lambda nodes, operand: nodes.inverse(nodes.square_root(operand)),
    "AutoCast": _identity,
}

# What `lhs op= rhs` stores.
AUGMENTED: dict[str, Operation] = {
    "+": "add",
    "-": lambda nodes, a, b: nodes.apply("add", a, nodes.apply("mul", nodes.integer(-1), b)),
    "*": "mul",
    "/": Nodes.quotient,
    "%": "mod",
}


def build(nodes: Nodes, operation: Operation, *operands: Node) -> Node:
    """The node for an operation on operands that are already nodes."""
    if isinstance(operation, str):
        return nodes.apply(operation, *operands)
    return operation(nodes, *operands)


def stencil_class_names(expr: sp.Basic) -> list[str]:
    """The names of the classes of `expr` that kernroof or pystencils define. A user's function
    that merely has such a name is not among them."""
    packages = ("kernroof.", "pystencils.")
    return [cls.__name__ for cls in type(expr).__mro__ if str(cls.__module__).startswith(packages)]


def operation_of(expr: sp.Basic) -> Operation:
    """How to translate the top of `expr`. Raises if a kernel cannot compute it."""
    if type(expr) in _OF_SYMPY:
        return _OF_SYMPY[type(expr)]
    for name in stencil_class_names(expr):
        if name in _OF_STENCILS:
            return _OF_STENCILS[name]
    raise _refusal(expr)


def _refusal(expr: sp.Basic) -> KernelConstraintsError:
    name = type(expr).__name__
    if expr is sp.zoo:
        return KernelConstraintsError(
            "the kernel divides by a constant zero, which SymPy calls zoo"
        )
    if isinstance(expr, sp.Tuple):
        return KernelConstraintsError(f"{expr} is a table, so it needs an index: table(values)[i]")
    if {"Diff", "Transient", "Diffusion", "Advection"} & set(stencil_class_names(expr)):
        return KernelConstraintsError(
            f"{expr} is a derivative. Replace it with differences first, "
            "by fd.Discretization2ndOrder(dx, dt)(expr)."
        )
    if name == "ConditionalFieldAccess":
        return KernelConstraintsError(
            "a kernel cannot compute pystencils' ConditionalFieldAccess. Use kernroof's, from "
            "kernroof.stencils.sympyextensions, or give the array ghost layers and use Piecewise."
        )
    if isinstance(expr, sp.Function) and hasattr(expr, "state"):
        return KernelConstraintsError(
            f"the random numbers {name} stand inside an expression. Keep the assignment that "
            "get_random_vector returns, and index its vector."
        )
    return KernelConstraintsError(
        f"a kernel cannot compute {name}. "
        "Rewrite it with arithmetic, Piecewise and the elementary functions."
    )
