"""Kernels as blocks of equations: the decorators that replace `@kernel` in pystencils 2.

A block's `let` symbols are its own, and may be used before they are defined. It shares values by
`export`, with the blocks that name it as a predecessor. It visits every cell of the arrays.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import sympy as sp

from kernroof.stencils import _config, _dataflow, _missing
from kernroof.stencils._assignments import Assignment, flatten_assignments
from kernroof.stencils._kernel import CompiledKernel, Kernel, create_kernel
from kernroof.stencils._reductions import REDUCTIONS, is_reduction, neutral
from kernroof.stencils._symbols import TypedSymbol

__all__ = [
    "EquationsBlock",
    "Operator",
    "block",
    "cases",
    "guarded_block",
    "operator",
    "subgraph",
    "tie",
]


def _has_effect(assignment: Any) -> bool:
    return is_reduction(assignment) or _dataflow.is_access(assignment.lhs)


def _symbols(key: Any) -> Any:
    """A name stands for its symbol, and `"name":dtype` for a typed one."""
    if isinstance(key, tuple):
        return tuple(map(_symbols, key))
    if isinstance(key, slice):
        return TypedSymbol(str(key.start), key.stop)
    return sp.Symbol(key) if isinstance(key, str) else key


class _Subscript:
    """Turns `thing[key] = value` into a call."""

    def __init__(self, record: Callable[[Any, Any], None]) -> None:
        self._record = record

    def __setitem__(self, key: Any, value: Any) -> None:
        self._record(key, value)


class _Builder:
    """The argument of a block's function."""

    def __init__(self, predecessors: Iterable["EquationsBlock"]) -> None:
        self.predecessors = list(predecessors)
        self.assignments: list[Any] = []
        self.defined: list[sp.Symbol] = []
        # Each exported symbol, and the symbol of this block that holds its value.
        self.exports: dict[sp.Symbol, sp.Symbol] = {}
        self.let, self.export = _Subscript(self._let), _Subscript(self._export)
        self.store, self.reduce = _Subscript(self._store), _Subscript(self._reduce)

    def connect(self, node: "EquationsBlock") -> None:
        self.predecessors.append(node)

    def __setitem__(self, lhs: Any, rhs: Any) -> None:
        self._let(lhs, rhs)

    def include(self, graph: "EquationsBlock") -> dict[sp.Symbol, sp.Symbol]:
        """Adds the assignments of a graph under new names, and gives those of its exports."""
        assignments, exports = graph.flattened(f"#{len(self.defined)}")
        self.assignments += assignments
        self.defined += [each.lhs for each in assignments if not _has_effect(each)]
        return exports

    def _let(self, lhs: Any, rhs: Any) -> None:
        for assignment in flatten_assignments(Assignment(_symbols(lhs), rhs)):
            if _dataflow.is_access(assignment.lhs):
                raise TypeError(f"let and export define symbols. Use store for {assignment.lhs}.")
            if assignment.lhs in self.defined:
                raise ValueError(f"{assignment.lhs} is defined twice in one block")
            self.defined.append(assignment.lhs)
            self.assignments.append(assignment)

    def _export(self, lhs: Any, rhs: Any) -> None:
        known = len(self.defined)
        self._let(lhs, rhs)
        self.exports |= {symbol: symbol for symbol in self.defined[known:]}

    def _store(self, lhs: Any, rhs: Any) -> None:
        for assignment in flatten_assignments(Assignment(lhs, rhs)):
            if not _dataflow.is_access(assignment.lhs):
                raise TypeError(f"store writes to a field. Use let for {assignment.lhs}.")
            self.assignments.append(assignment)

    def _reduce(self, key: Any, rhs: Any) -> None:
        if not isinstance(key, tuple) or len(key) != 2 or key[1] not in REDUCTIONS:
            raise ValueError(f"write reduce[symbol, op], with op one of {list(REDUCTIONS)}")
        self.assignments.append(REDUCTIONS[key[1]](_symbols(key[0]), rhs))


class EquationsBlock:
    """Equations, and the blocks whose exports they use. `create_kernel` takes one."""

    default_ghost_layers = 0

    def __init__(self, name: str | None, builder: _Builder) -> None:
        for predecessor in builder.predecessors:
            if not isinstance(predecessor, EquationsBlock):
                raise TypeError(f"expected a block from flow.block, got {predecessor!r}")
        self.name, self.predecessors = name, frozenset(builder.predecessors)
        self._before = list(dict.fromkeys(builder.predecessors))
        self.exports, self._holders = frozenset(builder.exports), builder.exports
        self.assignments = tuple(_dataflow.sort_topologically(builder.assignments))
        self._defined = builder.defined

    @property
    def all_assignments(self) -> list[Any]:
        """This block and all before it, as assignments in order."""
        return self.flattened("")[0] if self.predecessors else list(self.assignments)

    def flattened(self, suffix: str) -> tuple[list[Any], dict[sp.Symbol, sp.Symbol]]:
        """`all_assignments` with each block's symbols renamed, and the new names of its exports."""
        blocks = self._with_predecessors({})
        own = {
            part: {
                symbol: _dataflow.named_like(symbol, f"{symbol.name}#{number}{suffix}")
                for symbol in part._defined
            }
            for number, part in enumerate(blocks)
        }
        assignments = []
        for part in blocks:
            names: dict[sp.Symbol, sp.Symbol] = {}
            for predecessor in part._before:
                if twice := predecessor.exports & names.keys():
                    raise ValueError(f"two predecessors of {part.name} export {set(twice)}")
                names |= predecessor._exported(own[predecessor])
            own[part] = names | own[part]
            assignments += [_dataflow.renamed(a, own[part]) for a in part.assignments]
        return assignments, self._exported(own[self])

    def _exported(self, names: Mapping[sp.Symbol, sp.Symbol]) -> dict[sp.Symbol, sp.Symbol]:
        return {symbol: names[holder] for symbol, holder in self._holders.items()}

    def _with_predecessors(self, found: dict["EquationsBlock", None]) -> list["EquationsBlock"]:
        for predecessor in self._before:
            if predecessor not in found:
                predecessor._with_predecessors(found)
        found[self] = None
        return list(found)

    def __repr__(self) -> str:
        return "\n    ".join([f"block {self.name}:", *map(str, self.assignments)])


def block(
    func: Callable[[Any], None] | None = None,
    /,
    preds: Iterable[EquationsBlock] | None = None,
    name: str | None = None,
) -> Any:
    """Makes a block of a function that fills its argument: `eq.let[x] = ...`, `eq.export[y] = ...`,
    `eq.store[f()] = ...` and `eq.reduce[q, "max"] = ...`."""
    if func is None:
        return functools.partial(block, preds=preds, name=name)
    builder = _Builder(preds or ())
    func(builder)
    return EquationsBlock(name or func.__name__, builder)


def tie(*nodes: EquationsBlock, name: str | None = None) -> EquationsBlock:
    """Several blocks as one kernel."""
    builder = _Builder(nodes)
    builder.exports = {symbol: symbol for node in nodes for symbol in getattr(node, "exports", ())}
    return EquationsBlock(name, builder)


def subgraph(
    *nodes: EquationsBlock, preds: Iterable[EquationsBlock] = (), name: str | None = None
) -> EquationsBlock:
    """Several blocks as one, whose free symbols may be the exports of `preds`."""
    builder = _Builder(preds)
    builder.exports = builder.include(tie(*nodes))
    return EquationsBlock(name, builder)


class _Cases:
    """The argument of the function of `cases`."""

    def __init__(self, predecessors: Iterable[EquationsBlock]) -> None:
        self._builder = _Builder(predecessors)
        self._conditions: list[Any] = []
        self._exports: list[dict[sp.Symbol, sp.Symbol]] = []
        # For each kind of assignment and its target, the value in each case that has one.
        self._effects: dict[tuple[Any, sp.Symbol], dict[int, Any]] = {}

    def case(self, condition: Any, graph: EquationsBlock | None = None, **options: Any) -> Any:
        """Adds a case of `graph`, or decorates a block's function with the options of `block`."""
        if graph is None:
            return lambda func: self.case(condition, block(func, **options))
        builder, number = self._builder, len(self._conditions)
        self._conditions.append(sp.sympify(condition, strict=True))
        self._exports.append(builder.include(graph))
        effects, builder.assignments = sp.sift(builder.assignments, _has_effect, binary=True)
        for each in effects:
            values = self._effects.setdefault((type(each), each.lhs), {})
            if number in values:
                raise ValueError(f"the case {condition} writes {each.lhs} twice")
            values[number] = each.rhs
        return graph

    def as_block(self, name: str) -> EquationsBlock:
        for symbol in sp.ordered({symbol for names in self._exports for symbol in names}):
            holders = [names.get(symbol) for names in self._exports]
            if None in holders or sp.Or(*self._conditions).simplify() is not sp.true:
                raise ValueError(f"to export {symbol}, all cases must, and the last must be True")
            chosen = self._chosen(symbol, dict(enumerate(holders)), holders[-1])
            self._builder.exports[symbol] = chosen
        # All is read before anything is stored, since a store could change a condition.
        last = []
        for (kind, target), values in self._effects.items():
            unchanged = neutral(kind.reduction_op.value, target) if is_reduction(kind) else target
            last.append(kind(target, self._chosen(target, values, unchanged)))
        self._builder.assignments += last
        return EquationsBlock(name, self._builder)

    def _chosen(self, like: sp.Symbol, values: Mapping[int, Any], otherwise: Any) -> sp.Symbol:
        """A new symbol, with the value of the first case that holds."""
        branches = ((values.get(at, otherwise), when) for at, when in enumerate(self._conditions))
        symbol = _dataflow.named_like(like, f"case#{len(self._builder.defined)}")
        self._builder.let[symbol] = sp.Piecewise(*branches, (otherwise, True))
        return symbol


def cases(
    func: Callable[[Any], None] | None = None,
    /,
    preds: Iterable[EquationsBlock] | None = None,
    name: str | None = None,
) -> Any:
    """Makes a block of the first case whose condition holds: `@cs.case(x > 0)` decorates a block.

    Every cell computes all cases, and keeps the exports, stores and terms of that one.
    """
    if func is None:
        return functools.partial(cases, preds=preds, name=name)
    given = _Cases(preds or ())
    func(given)
    return given.as_block(name or func.__name__)


def guarded_block(
    cond: Any, *, preds: Iterable[EquationsBlock] | None = None, name: str | None = None
) -> Callable[[Callable[[Any], None]], EquationsBlock]:
    """Like `block`, for only the cells where `cond` holds."""
    return lambda func: cases(lambda cs: cs.case(cond)(func), preds, name or func.__name__)


class Operator:
    """A block that compiles itself at its first call, with `config` as it is by then."""

    def __init__(self, graph: EquationsBlock, *, config: Any = None) -> None:
        self.graph = graph
        self.config = _config.CreateKernelConfig() if config is None else config.copy()
        self.config.function_name = self.config.function_name or graph.name

    @functools.cached_property
    def kernel(self) -> Kernel:
        return create_kernel(self.graph, self.config)

    @property
    def func(self) -> CompiledKernel:
        return self.kernel.compile()

    def compile_code(self) -> None:
        """Makes the kernel now, so that what is wrong with it shows before the first call."""
        self.kernel.compile()

    generate_code = compile_code

    def clear(self) -> None:
        """Forgets the kernel, so that the next call reads `config` again."""
        vars(self).pop("kernel", None)

    def __call__(self, /, *patches: Any, **arguments: Any) -> None:
        """Each of `patches` is a `PatchData`, whose values the keywords override."""
        given = {name: value for data in patches for name, value in data.args.items()}
        self.func(**given | arguments)


def operator(
    func: Callable[..., Any] | None = None,
    /,
    preds: Iterable[EquationsBlock] | None = None,
    name: str | None = None,
    config: Any = None,
    **options: Any,
) -> Any:
    """Like `block`, but gives an `Operator`. The keywords are the options of `create_kernel`.

    A function without a parameter returns the blocks to tie.
    """
    if func is None:
        return functools.partial(operator, preds=preds, name=name, config=config, **options)
    if inspect.signature(func).parameters:
        graph = block(func, preds, name)
    else:
        nodes = func()
        nodes = nodes if isinstance(nodes, Iterable) else [nodes]
        graph = subgraph(*nodes, preds=preds or (), name=name or func.__name__)
    return Operator(graph, config=_config._merged(config, options))


_missing.explain_attributes(EquationsBlock)

if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
