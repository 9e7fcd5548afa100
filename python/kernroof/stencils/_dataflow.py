"""Which assignment produced each value that another reads, and the rewrites that need to know.

Assignments run in order, and may overwrite what an earlier one read. Every rewrite here keeps the
meaning of such a list. Fields of different names are taken to be different memory.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy as sp
from sympy.codegen.ast import AssignmentBase

from kernroof.stencils._symbols import TypedSymbol, tcast


def is_access(symbol: Any) -> bool:
    return hasattr(symbol, "field")


def with_rhs(assignment: Any, rhs: Any) -> Any:
    """An assignment of the same kind and target."""
    return assignment if rhs is assignment.rhs else type(assignment)(assignment.lhs, rhs)


def named_like(symbol: Any, name: str) -> sp.Symbol:
    """A symbol of the same type."""
    return TypedSymbol(name, symbol.dtype) if hasattr(symbol, "dtype") else sp.Symbol(name)


def renamed(expr: Any, names: Mapping[sp.Symbol, sp.Symbol]) -> Any:
    """`xreplace` that also reaches into offsets and components."""
    if not isinstance(expr, sp.Basic):
        return expr
    moved = {}
    for access in expr.atoms(sp.Symbol):
        if access not in names and subscript_symbols([access]) & names.keys():
            offsets, index = (
                [renamed(p, names) for p in ps] for ps in (access.offsets, access.index)
            )
            field, is_absolute = access.field, getattr(access, "is_absolute_access", False)
            moved[access] = (
                field.absolute_access(tuple(offsets), tuple(index))
                if is_absolute
                else field.center.get_shifted(*offsets).at_index(*index)
            )
    return expr.xreplace({**names, **moved})


def map_right_sides(function: Callable[[Any], Any], thing: Any) -> Any:
    """Applies `function` to an expression, or to those of an assignment, a collection, a matrix
    or a list."""
    if isinstance(thing, AssignmentBase):
        return with_rhs(thing, function(thing.rhs))
    if hasattr(thing, "subexpressions"):
        parts = (thing.main_assignments, thing.subexpressions)
        return thing.copy(*(map_right_sides(function, part) for part in parts))
    if isinstance(thing, list | tuple):
        return type(thing)(map_right_sides(function, part) for part in thing)
    if isinstance(thing, sp.MatrixBase | sp.NDimArray):
        return thing.applyfunc(function)
    return function(sp.sympify(thing, strict=True))


class NumberedSymbols:
    """xi_0, xi_1 and so on. Unlike a generator, it can be copied and pickled."""

    def __init__(self, symbol: str = "xi") -> None:
        self._prefix, self._count = symbol, 0

    def __iter__(self) -> "NumberedSymbols":
        return self

    def __next__(self) -> sp.Symbol:
        self._count += 1
        return sp.Symbol(f"{self._prefix}_{self._count - 1}")


def fresh_symbols(
    collection: Any, candidates: Iterable[sp.Symbol] | None = None
) -> Iterator[sp.Symbol]:
    """The candidates, or those of the collection's generator, whose names it does not use."""
    used = {str(symbol) for a in collection for symbol in (a.lhs, *reads(a))}
    candidates = collection.subexpression_symbol_generator if candidates is None else candidates
    return (symbol for symbol in candidates if str(symbol) not in used)


def is_plain(assignment: Any) -> bool:
    """Whether it replaces its target's value, unlike `+=` or a reduction."""
    return not hasattr(assignment, "binop") and not hasattr(assignment, "reduction_op")


def subscript_symbols(symbols: Iterable[Any]) -> set[sp.Symbol]:
    """The symbols in the offsets and components of the accesses among `symbols`."""
    parts = (part for s in symbols if is_access(s) for part in (*s.offsets, *s.index))
    found = {symbol for part in parts for symbol in getattr(part, "free_symbols", ())}
    return found | subscript_symbols(found) if found else found


def reads(assignment: Any) -> set[sp.Symbol]:
    """The symbols and accesses whose values it needs."""
    symbols = set(assignment.rhs.free_symbols)
    symbols |= subscript_symbols([*symbols, assignment.lhs])
    return symbols if is_plain(assignment) else symbols | {assignment.lhs}


def _storage(symbol: Any) -> Any:
    """Symbols of one name are one symbol in a kernel."""
    if is_access(symbol):
        return ("field", symbol.field.name)
    return symbol if getattr(symbol, "is_Dummy", False) else str(symbol)


def _may_overlap(a: Any, b: Any) -> bool:
    """For two symbols of one storage."""
    if not is_access(a):
        return True
    is_absolute = [getattr(access, "is_absolute_access", False) for access in (a, b)]
    pairs = zip((*a.offsets, *a.index), (*b.offsets, *b.index), strict=True)
    is_fixed = int | str | sp.Integer
    return is_absolute[0] != is_absolute[1] or not any(
        isinstance(p, is_fixed) and isinstance(q, is_fixed) and p != q for p, q in pairs
    )


class History:
    """Symbols or accesses, each with the position of an assignment that touched it."""

    def __init__(self) -> None:
        self._entries: dict[Any, list[tuple[int, Any]]] = defaultdict(list)

    def record(self, position: int, symbol: Any) -> None:
        self._entries[_storage(symbol)].append((position, symbol))

    def touching(self, symbol: Any) -> Iterator[int]:
        """The positions that may have touched `symbol`, the latest first."""
        entries = reversed(self._entries.get(_storage(symbol), ()))
        return (position for position, other in entries if _may_overlap(symbol, other))

    def latest(self, symbol: Any) -> int:
        """The latest such position, or -1."""
        return next(self.touching(symbol), -1)


def sort_topologically(assignments: Sequence[Any]) -> list[Any]:
    """Moves each definition of a symbol before its first use, and nothing else."""
    first_definition: dict[Any, int] = {}
    for position, assignment in enumerate(assignments):
        if is_plain(assignment) and not is_access(assignment.lhs):
            first_definition.setdefault(_storage(assignment.lhs), position)
    needs: list[set[int]] = []
    written, read = History(), History()
    for position, assignment in enumerate(assignments):
        needs.append({*written.touching(assignment.lhs), *read.touching(assignment.lhs)})
        for symbol in reads(assignment):
            definition = first_definition.get(_storage(symbol), position)
            if definition > position:
                needs[-1].add(definition)
            else:
                needs[-1].update(written.touching(symbol))
                read.record(position, symbol)
        written.record(position, assignment.lhs)
    order = _earliest_order(needs)
    if len(order) < len(assignments):
        stuck = [str(a.lhs) for position, a in enumerate(assignments) if position not in order]
        raise ValueError(f"the assignments to {', '.join(stuck)} depend on each other in a cycle")
    return [assignments[position] for position in order]


def _earliest_order(needs: Sequence[set[int]]) -> list[int]:
    """Leaves out the positions that wait for a cycle."""
    waiting = [len(needed) for needed in needs]
    users = defaultdict(list)
    for position, needed in enumerate(needs):
        for other in needed:
            users[other].append(position)
    ready, order = [position for position, count in enumerate(waiting) if not count], []
    while ready:
        order.append(heapq.heappop(ready))
        for user in users[order[-1]]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, user)
    return order


def needed_for(assignments: Sequence[Any], wanted: Iterable[int]) -> list[int]:
    """The wanted positions, and those of all assignments whose results they need, in order."""
    needed, read = set(wanted), History()
    for position in reversed(range(len(assignments))):
        if position in needed or read.latest(assignments[position].lhs) >= 0:
            needed.add(position)
            for symbol in reads(assignments[position]):
                read.record(position, symbol)
    return sorted(needed)


def inline(
    subexpressions: Sequence[Any], main: Sequence[Any], select: Callable[[Any], bool]
) -> tuple[list[Any], list[Any]]:
    """Puts the selected subexpressions in the place of their symbols.

    One stays if an operand is overwritten before a use, or if it stands in an offset.
    """
    result: list[Any] = []
    values: dict[int, sp.Basic] = {}
    kept: set[int] = set()
    written = History()
    for position, assignment in enumerate([*subexpressions, *main]):
        operands = assignment.rhs.free_symbols
        pinned = subscript_symbols([*operands, assignment.lhs])
        pinned |= set() if is_plain(assignment) else {assignment.lhs}
        replacements = {}
        for symbol in operands | pinned:
            if (source := written.latest(symbol)) not in values:
                continue
            if symbol in pinned or any(written.latest(s) >= source for s in reads(result[source])):
                kept.add(source)
            else:
                replacements[symbol] = values[source]
        assignment = with_rhs(assignment, assignment.rhs.xreplace(replacements))
        result.append(assignment)
        if position < len(subexpressions) and _is_definition(assignment) and select(assignment):
            values[position] = _value_of(assignment)
        written.record(position, assignment.lhs)
    count = len(subexpressions)
    return [a for p, a in enumerate(result[:count]) if p not in values or p in kept], result[count:]


def _is_definition(assignment: Any) -> bool:
    """Tables and random numbers are more than a name for an expression."""
    lhs, rhs = assignment.lhs, assignment.rhs
    is_temporary = isinstance(lhs, sp.Symbol) and not is_access(lhs)
    is_vector = isinstance(rhs, sp.Tuple) or hasattr(rhs, "state")
    return is_plain(assignment) and is_temporary and not is_vector


def _value_of(definition: Any) -> sp.Basic:
    """Assigning to a symbol of a fixed type converts the value."""
    dtype = getattr(definition.lhs, "dtype", None)
    if not hasattr(dtype, "numpy_dtype") or dtype == getattr(definition.rhs, "dtype", None):
        return definition.rhs
    return tcast(definition.rhs, dtype)
