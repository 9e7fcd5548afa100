"""Look-up tables: `table(values)[i]`, or a symbol that is assigned a tuple and then indexed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from kernroof._native import KernelConstraintsError
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._dtypes import DynamicType, create_type
from kernroof.stencils._operations import Node, Nodes
from kernroof.stencils._symbols import tcast

MAX_ENTRIES = 1 << 16


class Lookup(sp.Expr):
    """An entry of a table. Its arguments are the nested tuple, and an index for each axis."""

    is_commutative = True
    is_number = False

    def _eval_is_real(self) -> bool | None:
        return all(entry.is_extended_real for entry in sp.flatten(self.args[0])) or None

    def _eval_is_integer(self) -> bool | None:
        return all(entry.is_integer for entry in sp.flatten(self.args[0])) or None

    def _sympystr(self, printer: Any) -> str:
        values, *indices = map(printer.doprint, self.args)
        return f"table({values})[{', '.join(indices)}]"

    def _latex(self, printer: Any) -> str:
        values, *indices = map(printer.doprint, self.args)
        return f"{{{values}}}_{{{', '.join(indices)}}}"


class table:
    """Values that a kernel picks from by an index: `table([0, 1, -1])[direction]`.

    Nested lists take an index for each axis. Without a `dtype`, numbers take the precision of their
    surroundings, as literals do.
    """

    # Without this, `__getitem__` makes SymPy take a table for a sequence.
    _iterable = False

    def __init__(self, values: Any, dtype: Any = None) -> None:
        entries = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
        self._values = _nested(entries.tolist(), dtype)
        self._rank = len(_Table.of(self._values).shape)

    def __getitem__(self, index: Any) -> sp.Expr:
        indices = [
            sp.sympify(part, strict=True)
            for part in (index if isinstance(index, tuple) else [index])
        ]
        if len(indices) != self._rank:
            raise IndexError(f"the table takes {self._rank} indices, got {len(indices)}")
        return Lookup(self._values, *indices)

    def __iter__(self) -> Any:
        return iter(self._values)


def _nested(values: Any, dtype: Any) -> Any:
    if isinstance(values, list | tuple | sp.Tuple):
        return sp.Tuple(*(_nested(value, dtype) for value in values))
    is_open = dtype is None or create_type(dtype) is DynamicType.NUMERIC_TYPE
    return sp.sympify(values, strict=True) if is_open else tcast(values, dtype)


class _Table(NamedTuple):
    shape: tuple[int, ...]
    entries: Sequence[sp.Basic]

    @staticmethod
    def of(values: sp.Basic) -> "_Table":
        shape, entries = [], [values]
        while entries and all(isinstance(row, sp.Tuple) for row in entries):
            if len({len(row) for row in entries}) > 1:
                break
            shape.append(len(entries[0]))
            entries = [entry for row in entries for entry in row]
        if not shape or not entries or any(isinstance(entry, sp.Tuple) for entry in entries):
            raise KernelConstraintsError(
                "a table is a list of values that is not empty, or of such lists of one length"
            )
        if len(entries) > MAX_ENTRIES:
            raise KernelConstraintsError(
                f"a table has {len(entries)} values, and the limit is {MAX_ENTRIES}. "
                "Pass them as a CUSTOM field, and read it with absolute_access."
            )
        return _Table(tuple(shape), entries)


class Tables:
    """The tables that a kernel assigns to symbols, and its other assignments."""

    def __init__(self, assignments: Sequence[Any]) -> None:
        self.assignments: list[Any] = []
        self._named: dict[str, _Table] = {}
        for assignment in assignments:
            if isinstance(assignment.rhs, sp.Tuple) and not hasattr(assignment.lhs, "field"):
                self._declare(assignment.lhs, assignment.rhs)
            else:
                self.assignments.append(assignment)

    def _declare(self, symbol: sp.Symbol, values: sp.Tuple) -> None:
        shape, entries = _Table.of(values)
        # pystencils gives the symbol the type of a whole array.
        dtype = getattr(symbol, "dtype", None)
        dtype = getattr(dtype, "base_type", dtype)
        declared = _Table(shape, [_nested(self._fixed(entry), dtype) for entry in entries])
        if self._named.setdefault(symbol.name, declared) != declared:
            raise KernelConstraintsError(
                f"the table {symbol.name!r} is assigned twice. Rename one."
            )

    def _fixed(self, entry: sp.Basic) -> sp.Basic:
        """An entry keeps the value that it has where the table is assigned."""
        if not entry.free_symbols:
            return entry
        self.assignments.append(Assignment(kept := sp.Dummy("entry"), entry))
        return kept

    def is_named(self, symbol: sp.Symbol) -> bool:
        return symbol.name in self._named

    def operands(self, expr: sp.Basic) -> Sequence[sp.Basic]:
        """The indices of a look-up, and then the entries."""
        return [*expr.args[1:], *self._of(expr).entries]

    def build(self, nodes: Nodes, expr: sp.Basic, operands: Sequence[Node]) -> Node:
        shape = self._of(expr).shape
        indices, entries = operands[: len(shape)], operands[len(shape) :]
        if len(shape) > 1:
            # A table for each axis has each index checked against its own length.
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            parts = [
                nodes.add("lookup", [index, [nodes.integer(at * stride) for at in range(length)]])
                for index, length, stride in zip(indices, shape, strides, strict=True)
            ]
            indices = [nodes.apply("add", *parts)]
        return nodes.add("lookup", [indices[0], entries])

    def _of(self, expr: sp.Basic) -> _Table:
        if isinstance(expr, Lookup):
            return _Table.of(expr.args[0])
        name = expr.base.name
        if name not in self._named:
            raise KernelConstraintsError(
                f"{expr} indexes {name!r}, which is no table. Assign it a Tuple, use "
                "table(values)[index], or pass an array as a CUSTOM field."
            )
        found, rank = self._named[name], len(expr.args) - 1
        if rank != len(found.shape):
            raise KernelConstraintsError(
                f"the table {name!r} takes {len(found.shape)} indices, but {expr} has {rank}"
            )
        return found


def is_lookup(expr: sp.Basic) -> bool:
    return isinstance(expr, Lookup | sp.Indexed)
