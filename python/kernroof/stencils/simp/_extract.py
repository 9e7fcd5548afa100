"""Gives names to parts of expressions, so that they are computed once.

SymPy takes a symbol for one value and all arithmetic for exact. So a rewrite sees the right sides
with a stand-in for each value that a symbol takes, and for each part that must stay whole.
"""

from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from kernroof.stencils import _dataflow
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._collection import AssignmentCollection
from kernroof.stencils._dataflow import fresh_symbols
from kernroof.stencils._symbols import TypedSymbol, tcast

Definitions = Sequence[tuple[sp.Symbol, sp.Basic]]


def _must_stay_whole(expr: sp.Basic) -> bool:
    """True for all but arithmetic, choices and SymPy's continuous functions. A quotient that is
    rounded, converted or compared is exact only as it stands, since 49 * (1 / 49) < 1."""
    if isinstance(expr, sp.Add | sp.Mul | sp.Pow | sp.Min | sp.Max | ExprCondPair):
        return False
    if isinstance(expr, sp.Function) and str(type(expr).__module__).startswith("sympy."):
        return isinstance(expr, sp.floor | sp.ceiling | sp.Mod | sp.sign | sp.Heaviside)
    return bool(expr.args)


class _Values:
    """The right sides of a collection, in symbols that each have one value."""

    def __init__(self, collection: Any) -> None:
        self.collection = collection
        self.originals: dict[sp.Symbol, sp.Basic] = {}
        self._stand_ins: dict[Any, sp.Symbol] = {}
        # The position of the last assignment that a stand-in or a new symbol depends on.
        self._sources: dict[sp.Symbol, int] = {}
        self._written = _dataflow.History()
        self.sides, self.targets = [], []
        for position, assignment in enumerate(collection.all_assignments):
            # Assigning to an integer rounds.
            mask = self._stand_in if assignment.lhs.is_integer else self._masked
            self.sides.append(mask(assignment.rhs))
            self._written.record(position, assignment.lhs)
            self.targets.append(self._stand_in(assignment.lhs))

    def _masked(self, expr: sp.Basic) -> sp.Basic:
        if expr.is_Symbol or _must_stay_whole(expr):
            return self._stand_in(expr)
        return expr.func(*map(self._masked, expr.args)) if expr.args else expr

    def _stand_in(self, expr: sp.Basic) -> sp.Symbol:
        symbols = expr.free_symbols | _dataflow.subscript_symbols(expr.free_symbols)
        source = max(map(self._written.latest, symbols), default=-1)
        if (expr, source) not in self._stand_ins:
            # Numbered names keep the result the same from run to run.
            stand_in = sp.Dummy(f"v{len(self.originals):06}")
            self._stand_ins[expr, source] = stand_in
            self.originals[stand_in], self._sources[stand_in] = expr, source
        return self._stand_ins[expr, source]

    def rebuilt(self, definitions: Definitions, sides: Sequence[sp.Basic]) -> Any:
        """The collection with new right sides, and each definition before its first use."""
        pending = dict(definitions)
        order = {symbol: position for position, (symbol, _) in enumerate(definitions)}
        count = len(self.collection.subexpressions)
        subexpressions: list[Any] = []
        main: list[Any] = []
        for position, (old, side) in enumerate(zip(self.collection, sides, strict=True)):
            for symbol in sorted(_take_needed(side, pending), key=order.__getitem__):
                value = definitions[order[symbol]][1]
                self._sources[symbol] = max(
                    (self._sources[s] for s in value.free_symbols), default=-1
                )
                part = subexpressions if self._sources[symbol] < count else main
                part.append(Assignment(symbol, value.xreplace(self.originals)))
            part = subexpressions if position < count else main
            part.append(_dataflow.with_rhs(old, side.xreplace(self.originals)))
        return self.collection.copy(main, subexpressions)


def _take_needed(expr: sp.Basic, pending: dict[sp.Symbol, sp.Basic]) -> list[sp.Symbol]:
    needed, unread = [], [expr]
    while unread:
        for symbol in unread.pop().free_symbols & pending.keys():
            needed.append(symbol)
            unread.append(pending.pop(symbol))
    return needed


def _as_collection(rule: Any) -> Any:
    return rule if hasattr(rule, "subexpressions") else AssignmentCollection(rule)


def sympy_cse(ac: Any, **kwargs: Any) -> Any:
    """The collection with a subexpression for each part that occurs more than once.

    The keywords are those of `sympy.cse`.
    """
    values = _Values(_as_collection(ac))
    ignored = set(kwargs.pop("ignore", ()))
    # A product of integers could overflow if it were computed apart from the floats around it.
    kwargs["ignore"] = [
        stand_in
        for stand_in, expr in values.originals.items()
        if expr.is_integer or expr.free_symbols & ignored
    ]
    kwargs["symbols"] = fresh_symbols(values.collection, kwargs.get("symbols"))
    return values.rebuilt(*sp.cse(values.sides, **kwargs))


def sympy_cse_on_assignment_list(assignments: Sequence[Any]) -> list[Any]:
    """`sympy_cse` for a list."""
    return list(sympy_cse(AssignmentCollection([], assignments)))


def add_subexpressions_for_divisions(ac: Any) -> Any:
    """The collection with a subexpression for the reciprocal of each divisor."""
    values = _Values(_as_collection(ac))
    powers = {power for side in values.sides for power in side.atoms(sp.Pow)}
    divisions = [p for p in sp.ordered(powers) if p.exp.is_Integer and p.exp < 0]
    names = dict(zip(divisions, fresh_symbols(values.collection), strict=False))
    definitions = [(name, p.base.xreplace(names) ** p.exp) for p, name in names.items()]
    return values.rebuilt(definitions, [side.xreplace(names) for side in values.sides])


def add_subexpressions_for_sums(ac: Any) -> Any:
    """The collection with a subexpression for each term of a sum that holds no sum itself."""
    values = _Values(_as_collection(ac))
    integers = {stand_in for stand_in, expr in values.originals.items() if expr.is_integer}
    terms = {term for side in values.sides for total in side.atoms(sp.Add) for term in total.args}
    chosen = [t for t in sp.ordered(terms) if t.args and not t.has(sp.Add, *integers)]
    names = dict(zip(chosen, fresh_symbols(values.collection), strict=False))
    definitions = [(name, term) for term, name in names.items()]
    return values.rebuilt(definitions, [side.xreplace(names) for side in values.sides])


def add_subexpressions_for_constants(ac: Any) -> Any:
    """The collection with a subexpression for each constant factor that is no integer. The terms of
    a sum that share one, whatever its sign, are multiplied by it together."""
    values = _Values(_as_collection(ac))
    fresh = fresh_symbols(values.collection)
    names: dict[sp.Expr, sp.Symbol] = {}

    def named(factor: sp.Expr) -> sp.Expr:
        if not factor.is_number or factor.is_Integer:
            return factor
        sign = -1 if factor.is_negative else 1
        if sign * factor not in names:
            names[sign * factor] = next(fresh)
        return sign * names[sign * factor]

    def rewritten(expr: sp.Basic) -> sp.Basic:
        if not expr.free_symbols or not expr.args:
            return expr
        parts = [*map(rewritten, expr.args)]
        if expr.is_Add:
            return sp.Add(*parts).collect([*names.values()])
        return expr.func(*map(named, parts) if expr.is_Mul else parts)

    sides = [*map(rewritten, values.sides)]
    return values.rebuilt([(name, constant) for constant, name in names.items()], sides)


def add_subexpressions_for_field_reads(
    ac: Any, subexpressions: bool = True, main_assignments: bool = True, data_type: Any = None
) -> Any:
    """The collection with a subexpression for each access that the chosen parts read.

    As in pystencils, all of those are read before the first main assignment writes. That makes an
    update in place simultaneous, and so may change its result.
    """
    ac = _as_collection(ac)
    chosen = [*(ac.subexpressions * subexpressions), *(ac.main_assignments * main_assignments)]
    accesses = {s for a in chosen for s in a.rhs.free_symbols if _dataflow.is_access(s)}
    names = {
        access: name if data_type is None else TypedSymbol(name.name, data_type)
        for access, name in zip(sp.ordered(accesses), fresh_symbols(ac), strict=False)
    }

    def renamed(assignments: Sequence[Any]) -> list[Any]:
        return [_dataflow.with_rhs(a, a.rhs.xreplace(names)) for a in assignments]

    if not names:
        return ac
    loads = [
        Assignment(name, access if data_type is None else tcast(access, data_type))
        for access, name in names.items()
    ]
    temporaries = _dataflow.sort_topologically([*loads, *renamed(ac.subexpressions)])
    return ac.copy(renamed(ac.main_assignments), temporaries)


def subexpression_substitution_in_existing_subexpressions(ac: Any) -> Any:
    """Uses earlier subexpressions inside later ones, where that saves operations."""
    return _reuse_subexpressions(ac, lambda position: position < len(ac.subexpressions))


def subexpression_substitution_in_main_assignments(ac: Any) -> Any:
    """Uses subexpressions inside the main assignments, where that saves operations."""
    return _reuse_subexpressions(ac, lambda position: position >= len(ac.subexpressions))


def _reuse_subexpressions(ac: Any, is_chosen: Callable[[int], bool]) -> Any:
    values = _Values(ac)
    sides = list(values.sides)
    targets = [assignment.lhs for assignment in ac]
    reusable = [
        position
        for position, definition in enumerate(ac.subexpressions)
        if _dataflow.is_plain(definition)
        and not hasattr(definition.lhs, "dtype")
        and targets.count(definition.lhs) == 1
        and not sides[position].is_Atom
    ]
    for position in filter(is_chosen, range(len(sides))):
        for earlier in (p for p in reusable if p < position):
            sides[position] = _reuse(
                sides[position], values.sides[earlier], values.targets[earlier]
            )
    return values.rebuilt([], sides)


def _reuse(expr: sp.Basic, part: sp.Basic, name: sp.Symbol) -> sp.Basic:
    """`expr` with `name` for `part`, also where a sum holds a multiple of the sum `part`."""

    def in_sum(total: sp.Expr) -> sp.Expr:
        have, want = total.as_coefficients_dict(), part.as_coefficients_dict()
        ratios = {have.get(term, 0) / coefficient for term, coefficient in want.items()}
        ratio = ratios.pop()
        if ratios or ratio == 0:
            return total
        return sp.Add(ratio * name, *(c * term for term, c in have.items() if term not in want))

    if not part.free_symbols <= expr.free_symbols:
        return expr
    return expr.replace(lambda e: e.is_Add, in_sum) if part.is_Add else expr.xreplace({part: name})
