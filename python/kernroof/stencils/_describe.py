"""Translates assignments into the description of a kernel that the Rust library reads.

Objects of pystencils are recognised by their attributes, so pystencils is never imported.
Expressions are walked without recursion and remembered by identity, since even hashing or
comparing one recurses. The time is therefore linear in the number of distinct objects.
"""

import contextlib
import gc
import json
from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp

from kernroof._native import KernelConstraintsError
from kernroof.stencils import _lowering, _operations, _philox, _space
from kernroof.stencils._arrays import ON_THE_GRID, Arrays, member_of
from kernroof.stencils._complex import ComplexNames
from kernroof.stencils._complex_nodes import ComplexNodes, is_complex
from kernroof.stencils._config import Settings
from kernroof.stencils._dtypes import PART_OF, computed_name, concrete_name, create_type
from kernroof.stencils._field import SHAPE_PREFIX, STRIDE_PREFIX
from kernroof.stencils._operations import Node
from kernroof.stencils._reductions import as_commutative, is_reduction, kind_of
from kernroof.stencils._symbols import COORDINATES, step_
from kernroof.stencils._tables import Tables, is_lookup

# Larger integers and rationals are passed as floats.
_EXACT_BITS = 127

_AXIS_OF_COORDINATE = {coordinate.name: axis for axis, coordinate in enumerate(COORDINATES)}

# Each expression with its operands, after them, under its id().
Walk = dict[int, tuple[sp.Basic, Sequence[sp.Basic]]]


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Python's collector would go through all objects again and again, and double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def describe(assignments: Sequence[Any], settings: Settings) -> tuple[str, dict[str, Any]]:
    """The kernel as JSON, and its fields by name."""
    given = [as_commutative(_philox.with_own_numbers(assignment)) for assignment in assignments]
    tables = Tables(given)
    assignments = tables.assignments
    sides = [side for assignment in assignments for side in _sides(assignment)]
    walk = _walk(sides, tables)
    accesses = _accesses_in(walk)
    if lowered := _lowering.lowered(given, accesses, settings):
        text, fields = describe(*lowered)
        return text, fields | {access.field.name: access.field for access in accesses}
    arrays = Arrays(accesses, _axes_in(walk), settings)
    translator = _Translator(arrays, tables, settings.default_dtype)
    translator.translate(walk, assignments)
    text = json.dumps(
        {
            "name": settings.name,
            "assignments": [own for each in assignments for own in translator.assignments(each)],
            "space": translator.space(settings),
            **translator.complex.described(),
            "nodes": translator.nodes.entries,
            "default_dtype": settings.default_dtype,
            "allow_double_writes": settings.allow_double_writes,
            "skip_independence_check": settings.skip_independence_check,
            "limits_invalid_values": any(map(_is_of_pystencils, arrays.fields.values())),
            "counters": _counters(assignments, walk, translator.symbols),
            "positions": [],
            "unrefined_layers": arrays.grid.unrefined_layers,
        }
    )
    return text, arrays.fields


def _counters(
    assignments: Sequence[Any], walk: Walk, symbols: Sequence[dict[str, Any]]
) -> list[list[str]]:
    counters = _philox.counters(assignments, (expr for expr, _ in walk.values()))
    has_step = {"name": step_.name, "dtype": str(step_.dtype)} in symbols
    return [*counters, [step_.name]] if has_step else counters


def _is_of_pystencils(field: Any) -> bool:
    return type(field).__module__.startswith("pystencils.")


def _sides(assignment: Any) -> list[sp.Basic]:
    """The result of a reduction over all cells is no value in a cell."""
    is_total = is_reduction(assignment) and not _is_access(assignment.lhs)
    return [assignment.rhs] if is_total else [assignment.rhs, assignment.lhs]


def _walk(roots: Sequence[sp.Basic], tables: Tables) -> Walk:
    walk: Walk = {}
    pending: list[tuple[sp.Basic, Sequence[sp.Basic] | None]] = [(r, None) for r in roots[::-1]]
    while pending:
        expr, operands = pending.pop()
        if operands is not None:
            walk[id(expr)] = (expr, operands)
        elif id(expr) not in walk:
            operands = tables.operands(expr) if is_lookup(expr) else _operands(expr)
            pending.append((expr, operands))
            pending.extend((operand, None) for operand in reversed(operands))
    return walk


def _is_access(expr: sp.Basic) -> bool:
    return isinstance(expr, sp.Symbol) and hasattr(expr, "field")


def _key_of(symbol: sp.Symbol) -> Any:
    """Symbols of one name are one symbol, as they are in a call. Dummies never are."""
    return symbol.dummy_index if symbol.is_Dummy else symbol.name


def _is_cast(expr: sp.Basic) -> bool:
    return "TypeCast" in _operations.stencil_class_names(expr)


def _operands(expr: sp.Basic) -> Sequence[sp.Basic]:
    """Refuses what is unsupported on the way down, so that an error names the outermost cause."""
    if _is_access(expr):
        # pystencils lets the one value of a cell be its component 0.
        is_whole = member_of(expr) or (expr.index == (0,) and not expr.field.index_dimensions)
        components = () if is_whole else expr.index
        return [sp.sympify(part, strict=True) for part in (*expr.offsets, *components)]
    if isinstance(expr, sp.Piecewise):
        if expr.args[-1].cond is not sp.true:
            raise KernelConstraintsError(
                "a Piecewise has no value where all of its conditions fail. "
                "End it with a branch (value, True)."
            )
        return [part for branch in expr.args for part in branch.args]
    if _is_cast(expr):
        return [expr.args[0]]
    if expr.args and not isinstance(expr, _philox.RandomNumber):
        _operations.operation_of(expr)
    return tuple(expr.args)


def _accesses_in(walk: Walk) -> list[sp.Symbol]:
    return [expr for expr, _ in walk.values() if _is_access(expr)]


def _axes_in(walk: Walk) -> int:
    """The number of coordinates up to the last that is used."""
    names = (expr.name for expr, _ in walk.values() if isinstance(expr, sp.Symbol))
    return 1 + max((_AXIS_OF_COORDINATE.get(name, -1) for name in names), default=-1)


class _Translator:
    """Collects the nodes and symbols of one kernel."""

    def __init__(self, arrays: Arrays, tables: Tables, default_dtype: str | None) -> None:
        self.fields = arrays.entries
        self.symbols: list[dict[str, Any]] = []
        self.nodes = ComplexNodes()
        self.complex = ComplexNames(self.nodes, self.fields, self.symbols)
        self._default_dtype = default_dtype
        self._arrays, self._tables = arrays, tables
        self._symbol_positions: dict[Any, int] = {}
        self._extents = arrays.extents()
        # Holding the expression keeps its id() from being used again.
        self._translated: dict[int, tuple[sp.Basic, Node]] = {}
        self._first_values: dict[Any, sp.Basic] = {}

    def translate(self, walk: Walk, assignments: Sequence[Any] = ()) -> None:
        for assignment in assignments:
            if isinstance(assignment.lhs, sp.Symbol) and not _is_access(assignment.lhs):
                self._first_values.setdefault(_key_of(assignment.lhs), assignment.rhs)
        for key, (expr, operands) in walk.items():
            node = self._translate(expr, [self._node(operand) for operand in operands])
            self._translated[key] = (expr, node)

    def assignments(self, assignment: Any) -> list[dict[str, Node]]:
        if is_reduction(assignment) and _is_access(assignment.lhs):
            target, term = self._node(assignment.lhs), self._node(assignment.rhs)
            return self.complex.along_axes(kind_of(assignment), assignment.lhs, target, term)
        if is_reduction(assignment):
            kind, position = kind_of(assignment), self._symbol_position(assignment.lhs)
            target = self.complex.reduction(kind, position)
            return self.complex.assignments(assignment.lhs, target, self._node(assignment.rhs))
        target, value = self._node(assignment.lhs), self._node(assignment.rhs)
        if not is_complex(target) and self.nodes.entries[target].keys() & {"coordinate", "extent"}:
            raise KernelConstraintsError(
                f"{assignment.lhs} is a coordinate or a field's size, which cannot be assigned. "
                "Assign to a symbol of another name."
            )
        if hasattr(assignment, "binop"):
            value = _operations.build(
                self.nodes, _operations.AUGMENTED[assignment.binop], target, value
            )
        return self.complex.assignments(assignment.lhs, target, value)

    def space(self, settings: Settings) -> Any:
        if settings.index_fields:
            return {"list": self._arrays.coordinates}
        if settings.iteration_slice is not None:
            axes = _space.slice_axes(settings.iteration_slice)
            return {"slices": [self._slice(axis) for axis in axes]}
        grid = [field for field in self.fields if field["role"] in ON_THE_GRID]
        if _space.is_automatic(settings.ghost_layers) or not grid:
            return "auto"
        rank = max(field["spatial_dimensions"] for field in grid)
        return {"ghost_layers": _space.ghost_layer_pairs(settings.ghost_layers, rank)}

    def _slice(self, axis: Any) -> dict[str, Any]:
        if not isinstance(axis, slice):
            return {"index": self._bound(axis)}
        start, stop = self._bound(axis.start), self._bound(axis.stop)
        return {"range": {"start": start, "stop": stop, "step": axis.step}}

    def _bound(self, bound: sp.Expr | None) -> Node | None:
        if bound is None:
            return None
        walk = _walk([bound], self._tables)
        if _accesses_in(walk):
            raise KernelConstraintsError(f"iteration_slice cannot read a field, as {bound} does")
        self.translate(walk)
        return self.nodes.real(self._node(bound), "iteration_slice")

    def _node(self, expr: sp.Basic) -> Node:
        return self._translated[id(expr)][1]

    def _translate(self, expr: sp.Basic, operands: Sequence[Node]) -> Node:
        if _is_access(expr):
            rank = len(expr.offsets)
            access = {
                "field": self._arrays.position(expr),
                "offsets": operands[:rank],
                "components": operands[rank:],
                "absolute": bool(expr.is_absolute_access),
            }
            return self.complex.access(access)
        if is_lookup(expr):
            return self._tables.build(self.nodes, expr, operands)
        if isinstance(expr, _philox.RandomNumber):
            return _philox.build(self.nodes, expr, operands, self._arrays.axes)
        if isinstance(expr, sp.Symbol):
            return self._named(expr)
        if isinstance(expr, sp.Number | sp.NumberSymbol):
            return self._number(expr)
        if expr is sp.true or expr is sp.false:
            return self.nodes.add("boolean", bool(expr))
        if expr is sp.I:
            return self.nodes.imaginary_unit()
        if _is_cast(expr):
            dtype = self._cast_type(expr.dtype)
            if dtype in PART_OF:
                return self.nodes.cast(operands[0], PART_OF[dtype])
            return self.nodes.add("cast", [operands[0], dtype])
        return _operations.build(self.nodes, _operations.operation_of(expr), *operands)

    def _cast_type(self, dtype: Any) -> str:
        """A cast in the description names its type, even if that is the default dtype."""
        named = {computed_name(field["dtype"]) for field in self.fields}
        widest_float = "float32" if named & {"float32", "float64"} == {"float32"} else "float64"
        return concrete_name(create_type(dtype)) or computed_name(
            self._default_dtype or widest_float
        )

    def _number(self, number: sp.Expr) -> Node:
        if not number.is_Rational or max(abs(number.p), number.q).bit_length() > _EXACT_BITS:
            return self.nodes.add("float", repr(float(number)))
        if number.q == 1:
            return self.nodes.integer(number.p)
        return self.nodes.add("rational", [str(number.p), str(number.q)])

    def _named(self, symbol: sp.Symbol) -> Node:
        if symbol.name in _AXIS_OF_COORDINATE:
            axis = self._arrays.grid.number_of(_AXIS_OF_COORDINATE[symbol.name])
            return self.nodes.add("coordinate", axis)
        if self._tables.is_named(symbol):
            raise KernelConstraintsError(
                f"{symbol.name!r} is a table, so it needs an index: IndexedBase({symbol.name})[i]"
            )
        if symbol.name in self._extents:
            return self.nodes.add("extent", self._extents[symbol.name])
        if hasattr(symbol, "dtype") and symbol.name.startswith((SHAPE_PREFIX, STRIDE_PREFIX)):
            raise KernelConstraintsError(
                f"{symbol.name} is a stride, or the size of a field that the kernel does not "
                "access. Pass the value as an integer TypedSymbol instead."
            )
        first = self._translated.get(id(self._first_values.get(_key_of(symbol))))
        is_given_complex = first is not None and is_complex(first[1])
        return self.complex.symbol(symbol, self._symbol_position(symbol), is_given_complex)

    def _symbol_position(self, symbol: sp.Symbol) -> int:
        position = self._symbol_positions.setdefault(_key_of(symbol), len(self.symbols))
        if position == len(self.symbols):
            name = f"{symbol.name}#{position}" if symbol.is_Dummy else symbol.name
            self.symbols.append({"name": name, "dtype": None})
        entry = self.symbols[position]
        dtype = concrete_name(create_type(symbol.dtype)) if hasattr(symbol, "dtype") else None
        if dtype and entry["dtype"] not in (None, dtype):
            raise KernelConstraintsError(
                f"the symbol {symbol.name!r} is both {entry['dtype']} and {dtype}. Rename one."
            )
        entry["dtype"] = entry["dtype"] or dtype
        return position
