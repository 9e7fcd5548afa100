"""Assignments, alone and in collections."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sympy as sp
from sympy.codegen import ast

_SEQUENCES = (list, tuple, sp.Tuple, sp.MatrixBase, sp.NDimArray)


class Assignment(ast.Assignment):
    """`lhs ← rhs`. Two lists or matrices give a tuple with an assignment for each element."""

    def __new__(cls, lhs: Any, rhs: Any) -> Any:
        if not isinstance(lhs, _SEQUENCES):
            return super().__new__(cls, lhs, rhs)
        targets = _elements(lhs)
        values = _elements(rhs) if isinstance(rhs, _SEQUENCES) else None
        if values is None or len(values) != len(targets):
            got = "a scalar" if values is None else len(values)
            raise ValueError(f"the left side has {len(targets)} elements, the right side {got}")
        return tuple(map(cls, targets, values))

    def _sympystr(self, printer: Any) -> str:
        return f"{printer.doprint(self.lhs)} ← {printer.doprint(self.rhs)}"

    def _latex(self, printer: Any) -> str:
        return rf"{printer.doprint(self.lhs)} \leftarrow {printer.doprint(self.rhs)}"


def _elements(sequence: Any) -> list[Any]:
    if isinstance(sequence, sp.NDimArray):
        return list(sp.flatten(sequence.tolist()))
    return list(sequence)


def flatten_assignments(rule: Any) -> list[Any]:
    """The assignments, in order, of one assignment, a collection, a dict or nested lists."""
    if isinstance(rule, ast.AssignmentBase):
        return [rule]
    if isinstance(rule, Mapping):
        return flatten_assignments([Assignment(lhs, rhs) for lhs, rhs in rule.items()])
    if hasattr(rule, "all_assignments"):
        return flatten_assignments(rule.all_assignments)
    if isinstance(rule, Iterable) and not isinstance(rule, str):
        return [assignment for part in rule for assignment in flatten_assignments(part)]
    raise TypeError(
        f"expected an Assignment, a list of them or an AssignmentCollection, "
        f"got {type(rule).__name__}. Write Assignment(lhs, rhs) for an equation."
    )


class AssignmentCollection:
    """Assignments to temporaries, the subexpressions, followed by the main assignments."""

    def __init__(
        self,
        main_assignments: Any,
        subexpressions: Any = None,
        simplification_hints: dict[str, Any] | None = None,
    ) -> None:
        self.main_assignments = flatten_assignments(main_assignments)
        self.subexpressions = flatten_assignments(subexpressions or [])
        self.simplification_hints = dict(simplification_hints or {})

    @property
    def all_assignments(self) -> list[Any]:
        """The assignments in the order in which they run."""
        return [*self.subexpressions, *self.main_assignments]

    @property
    def main_assignments_dict(self) -> dict[sp.Symbol, sp.Basic]:
        return {assignment.lhs: assignment.rhs for assignment in self.main_assignments}

    @property
    def subexpressions_dict(self) -> dict[sp.Symbol, sp.Basic]:
        return {assignment.lhs: assignment.rhs for assignment in self.subexpressions}

    @property
    def rhs_symbols(self) -> set[sp.Symbol]:
        """The symbols and accesses on the right sides."""
        return {symbol for assignment in self for symbol in assignment.rhs.free_symbols}

    @property
    def bound_symbols(self) -> set[sp.Symbol]:
        """The symbols and accesses that are assigned."""
        return {assignment.lhs for assignment in self}

    @property
    def defined_symbols(self) -> set[sp.Symbol]:
        """The symbols and accesses that the main assignments assign."""
        return {assignment.lhs for assignment in self.main_assignments}

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        """The symbols and accesses that are read and never assigned."""
        return self.rhs_symbols - self.bound_symbols

    @property
    def rhs_fields(self) -> set[Any]:
        return _fields_of(self.rhs_symbols)

    @property
    def bound_fields(self) -> set[Any]:
        return _fields_of(self.bound_symbols)

    @property
    def free_fields(self) -> set[Any]:
        return _fields_of(self.free_symbols)

    def copy(
        self, main_assignments: Any = None, subexpressions: Any = None
    ) -> "AssignmentCollection":
        """A copy, with the parts that are given replaced."""
        result = copy.copy(self)
        result.main_assignments = flatten_assignments(
            self.main_assignments if main_assignments is None else main_assignments
        )
        result.subexpressions = flatten_assignments(
            self.subexpressions if subexpressions is None else subexpressions
        )
        result.simplification_hints = dict(self.simplification_hints)
        return result

    def subs(self, *args: Any, **options: Any) -> "AssignmentCollection":
        """A copy with SymPy's `subs` applied to both sides of every assignment."""
        return self.copy(
            [assignment.subs(*args, **options) for assignment in self.main_assignments],
            [assignment.subs(*args, **options) for assignment in self.subexpressions],
        )

    def new_with_substitutions(self, substitutions: Mapping[Any, Any]) -> "AssignmentCollection":
        """A copy with all the substitutions made at once, so that they may swap symbols."""
        replacements = {old: sp.sympify(new, strict=True) for old, new in substitutions.items()}
        return self.copy(
            [assignment.xreplace(replacements) for assignment in self.main_assignments],
            [assignment.xreplace(replacements) for assignment in self.subexpressions],
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self.all_assignments)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AssignmentCollection):
            return NotImplemented
        return self.all_assignments == other.all_assignments

    def __repr__(self) -> str:
        return "\n".join(
            [
                "Subexpressions:",
                *(f"    {assignment}" for assignment in self.subexpressions),
                "Main assignments:",
                *(f"    {assignment}" for assignment in self.main_assignments),
            ]
        )


def _fields_of(symbols: Iterable[sp.Symbol]) -> set[Any]:
    return {symbol.field for symbol in symbols if hasattr(symbol, "field")}
