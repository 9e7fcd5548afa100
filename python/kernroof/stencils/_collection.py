"""A kernel's assignments as one object, with the rewrites that keep their meaning."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sympy as sp

from kernroof.stencils import _dataflow
from kernroof.stencils._assignments import Assignment, flatten_assignments
from kernroof.stencils._counting import count_operations


class AssignmentCollection:
    """Assignments to temporaries, the subexpressions, followed by the main assignments."""

    def __init__(
        self,
        main_assignments: Any,
        subexpressions: Any = None,
        simplification_hints: dict[str, Any] | None = None,
        subexpression_symbol_generator: Iterator[sp.Symbol] | None = None,
    ) -> None:
        self.main_assignments = flatten_assignments(main_assignments)
        self.subexpressions = flatten_assignments(subexpressions or [])
        self.simplification_hints = dict(simplification_hints or {})
        self.subexpression_symbol_generator = (
            subexpression_symbol_generator or _dataflow.NumberedSymbols()
        )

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

    @property
    def operation_count(self) -> dict[str, int]:
        """The floating-point operations as they are written."""
        return count_operations(self.all_assignments)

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

    def set_main_assignments_from_dict(self, main_assignments_dict: Mapping[Any, Any]) -> None:
        self.main_assignments = flatten_assignments(main_assignments_dict)

    def set_sub_expressions_from_dict(self, sub_expressions_dict: Mapping[Any, Any]) -> None:
        self.subexpressions = flatten_assignments(sub_expressions_dict)

    def add_simplification_hint(self, key: str, value: Any) -> None:
        self.simplification_hints[key] = value

    def add_subexpression(
        self, rhs: Any, lhs: sp.Symbol | None = None, topological_sort: bool = True
    ) -> sp.Symbol:
        """Adds `lhs ← rhs` in place, and returns `lhs`, which by default is a new symbol."""
        if lhs is None:
            lhs = next(_dataflow.fresh_symbols(self.copy([*self, Assignment(sp.Dummy(), rhs)])))
        self.subexpressions.append(Assignment(lhs, rhs))
        self.topological_sort(topological_sort, False)
        return lhs

    def topological_sort(
        self, sort_subexpressions: bool = True, sort_main_assignments: bool = True
    ) -> None:
        """Moves each symbol's definition before its uses, in place."""
        if sort_subexpressions:
            self.subexpressions = _dataflow.sort_topologically(self.subexpressions)
        if sort_main_assignments:
            self.main_assignments = _dataflow.sort_topologically(self.main_assignments)

    def atoms(self, *types: Any) -> set[sp.Basic]:
        return {atom for assignment in self for atom in assignment.atoms(*types)}

    def find(self, query: Any) -> set[sp.Basic]:
        return {found for assignment in self for found in assignment.find(query)}

    def match(self, pattern: Any) -> dict[sp.Basic, sp.Basic] | None:
        """The values of the pattern's wildcards in the first assignment that it fits."""
        matches = (assignment.match(pattern) for assignment in self)
        return next((found for found in matches if found is not None), None)

    def dependent_symbols(self, symbols: Iterable[sp.Symbol]) -> set[sp.Symbol]:
        """These symbols, and all that their values depend on."""
        wanted = set(symbols)
        return wanted.union(*map(_dataflow.reads, self.new_filtered(wanted)))

    def lambdify(
        self,
        symbols: Iterable[sp.Symbol],
        fixed_symbols: Mapping[Any, Any] | None = None,
        module: Any = None,
    ) -> Callable[..., dict[sp.Symbol, Any]]:
        """A Python function of `symbols` that gives the value of each main assignment's target."""
        fixed = self.new_with_substitutions(fixed_symbols or {}, substitute_on_lhs=False)
        values: dict[sp.Symbol, sp.Basic] = {}
        for assignment in fixed:
            if not _dataflow.is_plain(assignment):
                raise ValueError(f"lambdify takes only plain assignments, got {assignment}")
            values[assignment.lhs] = assignment.rhs.xreplace(values)
        targets = list(self.main_assignments_dict)
        function = sp.lambdify(list(symbols), [values[target] for target in targets], module)
        return lambda *args, **kwargs: dict(zip(targets, function(*args, **kwargs), strict=True))

    def subs(self, *args: Any, **options: Any) -> "AssignmentCollection":
        """A copy with SymPy's `subs` applied to both sides of every assignment."""
        return self._mapped(lambda assignment: assignment.subs(*args, **options))

    def replace(self, *args: Any, **options: Any) -> "AssignmentCollection":
        """A copy with SymPy's `replace` applied to both sides of every assignment."""
        return self._mapped(lambda assignment: assignment.replace(*args, **options))

    def _mapped(self, function: Callable[[Any], Any]) -> "AssignmentCollection":
        return self.copy(map(function, self.main_assignments), map(function, self.subexpressions))

    def new_with_substitutions(
        self,
        substitutions: Mapping[Any, Any],
        add_substitutions_as_subexpressions: bool = False,
        substitute_on_lhs: bool = True,
        sort_topologically: bool = True,
    ) -> "AssignmentCollection":
        """A copy with all the substitutions made at once, so that they may swap symbols.

        `add_substitutions_as_subexpressions` adds `new ← old` for each of them.
        """
        pairs = {old: sp.sympify(new, strict=True) for old, new in substitutions.items()}
        if substitute_on_lhs:
            result = self._mapped(lambda assignment: assignment.xreplace(pairs))
        else:
            result = _dataflow.map_right_sides(lambda rhs: rhs.xreplace(pairs), self)
        if add_substitutions_as_subexpressions:
            result.subexpressions[:0] = [Assignment(new, old) for old, new in pairs.items()]
            result.topological_sort(sort_topologically, False)
        return result

    def new_merged(self, other: "AssignmentCollection") -> "AssignmentCollection":
        """Both collections in one. A subexpression of `other` is shared if this one has the same,
        and renamed if this one uses its symbol for something else."""
        if both := self.defined_symbols & other.defined_symbols:
            raise ValueError(f"cannot merge collections that both assign {both.pop()}")
        taken = {str(symbol) for symbol in self.bound_symbols | self.rhs_symbols}
        fresh = _dataflow.fresh_symbols(self.copy([*self, *other]))
        own, added = self.subexpressions_dict, []
        names: dict[sp.Symbol, sp.Symbol] = {}
        for assignment in other.subexpressions:
            lhs = assignment.lhs
            if own.get(lhs) == assignment.rhs.xreplace(names) and lhs not in names:
                continue
            if str(lhs) in taken and lhs not in names and not _dataflow.is_access(lhs):
                names[lhs] = _dataflow.named_like(lhs, next(fresh).name)
            added.append(_dataflow.renamed(assignment, names))
        main = [_dataflow.renamed(assignment, names) for assignment in other.main_assignments]
        return self.copy(self.main_assignments + main, self.subexpressions + added)

    def new_filtered(self, symbols_to_extract: Iterable[sp.Symbol]) -> "AssignmentCollection":
        """The assignments to these symbols, with what they need as subexpressions."""
        symbols, assignments = set(symbols_to_extract), self.all_assignments
        wanted = [position for position, a in enumerate(assignments) if a.lhs in symbols]
        needed = _dataflow.needed_for(assignments, wanted)
        first = needed.index(wanted[0]) if wanted else 0
        kept = [assignments[position] for position in needed]
        return self.copy(kept[first:], kept[:first])

    def new_without_unused_subexpressions(self) -> "AssignmentCollection":
        assignments, count = self.all_assignments, len(self.subexpressions)
        effects = [
            position
            for position, a in enumerate(assignments)
            if position >= count or _dataflow.is_access(a.lhs) or hasattr(a, "reduction_op")
        ]
        needed = _dataflow.needed_for(assignments, effects)
        return self.copy(subexpressions=[assignments[p] for p in needed if p < count])

    def new_with_inserted_subexpression(self, symbol: sp.Symbol) -> "AssignmentCollection":
        """A copy with the value of one subexpression in the place of its symbol."""
        return self._inlined(lambda assignment: assignment.lhs == symbol)

    def new_without_subexpressions(
        self, subexpressions_to_keep: Iterable[sp.Symbol] | None = None
    ) -> "AssignmentCollection":
        """A copy with the subexpressions inserted. One stays if that would change the result,
        as when it reads what a main assignment overwrites."""
        kept = set(subexpressions_to_keep or ())
        return self._inlined(lambda assignment: assignment.lhs not in kept)

    def _inlined(self, select: Callable[[Any], bool]) -> "AssignmentCollection":
        subexpressions, main = _dataflow.inline(self.subexpressions, self.main_assignments, select)
        return self.copy(main, subexpressions)

    def __bool__(self) -> bool:
        return bool(self.subexpressions or self.main_assignments)

    def _repr_latex_(self) -> str:
        rows = (
            rf"{sp.latex(a.lhs)} &\leftarrow {sp.latex(a.rhs)}"
            if _dataflow.is_plain(a)
            else f"&{sp.latex(a)}"
            for a in self
        )
        return r"$$\begin{aligned}" + r" \\ ".join(rows) + r"\end{aligned}$$"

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
