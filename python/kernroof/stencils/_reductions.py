"""Assignments that combine a term of every cell into one number, or into a field of fewer axes."""

from enum import Enum
from typing import Any, ClassVar

import numpy as np
import sympy as sp
from sympy.codegen import ast

from kernroof._native import KernelConstraintsError
from kernroof.stencils._dtypes import DynamicType, concrete_name
from kernroof.stencils._symbols import COORDINATES


class ReductionOp(Enum):
    """How terms are combined."""

    Add = "+"
    Sub = "-"
    Mul = "*"
    Min = "min"
    Max = "max"


_KINDS = {"+": "sum", "*": "product", "min": "min", "max": "max"}


class ReductionAssignment(ast.AssignmentBase):
    """A call combines `rhs` of every cell into the array of one element that is named as `lhs`.

    If `lhs` is the centre of a field with `axes=`, the terms are combined along its missing axes.
    """

    reduction_op: ClassVar[ReductionOp]

    @classmethod
    def _check_args(cls, lhs: Any, rhs: Any) -> None:
        is_shaped = getattr(getattr(lhs, "field", None), "shaping", None)
        if not isinstance(lhs, sp.Symbol) or (hasattr(lhs, "field") and not is_shaped):
            raise TypeError(
                f"the result of a reduction must be a symbol, but got {lhs}. "
                'Use TypedSymbol("total", "float64"), and pass an array of one element for it. '
                "To reduce along some axes, declare a field with the others as its axes=."
            )
        super()._check_args(lhs, rhs)

    @property
    def op(self) -> str:
        return f"{self.reduction_op.value}="

    def _sympystr(self, printer: Any) -> str:
        return f"{printer.doprint(self.lhs)} {self.op} {printer.doprint(self.rhs)}"

    def _latex(self, printer: Any) -> str:
        arrow = rf"\xleftarrow{{\mathrm{{{_KINDS.get(self.reduction_op.value, '-')}}}}}"
        return f"{printer.doprint(self.lhs)} {arrow} {printer.doprint(self.rhs)}"


class AddReductionAssignment(ReductionAssignment):
    """Adds `rhs` of every cell to `lhs`."""

    reduction_op = ReductionOp.Add


class SubReductionAssignment(ReductionAssignment):
    """Subtracts `rhs` of every cell from `lhs`."""

    reduction_op = ReductionOp.Sub


class MulReductionAssignment(ReductionAssignment):
    """Multiplies `lhs` by `rhs` of every cell."""

    reduction_op = ReductionOp.Mul


class MinReductionAssignment(ReductionAssignment):
    """Lowers `lhs` to the least `rhs` of any cell."""

    reduction_op = ReductionOp.Min


class MaxReductionAssignment(ReductionAssignment):
    """Raises `lhs` to the greatest `rhs` of any cell."""

    reduction_op = ReductionOp.Max


REDUCTIONS = {kind.reduction_op.value: kind for kind in ReductionAssignment.__subclasses__()}


def reduction_assignment(lhs: Any, op: Any, rhs: Any) -> Any:
    """The assignment for a `ReductionOp`, or for its value, such as "+"."""
    if not hasattr(lhs, "dtype"):
        raise TypeError(f"the result {lhs} needs a type. Make it a TypedSymbol.")
    return REDUCTIONS[ReductionOp(getattr(op, "value", op)).value](lhs, rhs)


def neutral(operator: str, result: Any) -> Any:
    """The term that leaves the symbol `result` as it is."""
    if operator in ("min", "max") and result.is_integer:
        limits = np.iinfo(concrete_name(getattr(result, "dtype", DynamicType.INDEX_TYPE)) or int)
        return limits.max if operator == "min" else limits.min
    return {"+": 0, "-": 0, "*": 1, "min": np.inf, "max": -np.inf}[operator]


def as_commutative(assignment: Any) -> Any:
    """The assignment, or a sum of the negated terms if it subtracts them."""
    if is_reduction(assignment) and assignment.reduction_op.value == "-":
        return AddReductionAssignment(assignment.lhs, -assignment.rhs)
    return assignment


def is_reduction(assignment: Any) -> bool:
    """Whether it is one of these, or of pystencils'."""
    return hasattr(assignment, "reduction_op")


def kind_of(reduction: Any) -> str:
    """Its name in a kernel's description."""
    result, operator = reduction.lhs, reduction.reduction_op.value
    if any(result.name == axis.name for axis in COORDINATES):
        raise KernelConstraintsError(
            f"{result} is a coordinate, and cannot be the result of a reduction. "
            "Use a symbol of another name."
        )
    if operator not in _KINDS:
        raise KernelConstraintsError(
            f"the reduction into {result} uses {operator!r}, but only sums, products, minima and "
            "maxima are independent of the order of cells. Invert the terms."
        )
    return _KINDS[operator]
