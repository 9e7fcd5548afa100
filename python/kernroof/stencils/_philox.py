"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) in a kernel's integer operations.

A 32-bit word is held in the low half of a uint64, whose high half is never cleared until the word
is multiplied. A round is then two widening products, two shifts and four exclusive ors.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sympy as sp

from kernroof._native import KernelConstraintsError
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._dtypes import Dtype, create_type
from kernroof.stencils._field import SHAPE_PREFIX
from kernroof.stencils._functions import KernelFunction
from kernroof.stencils._operations import Node, Nodes
from kernroof.stencils._symbols import COORDINATES, step_

VECTOR_SIZES = {"float32": 4, "float64": 2}

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_AXES = 3
_COORDINATES = {coordinate.name for coordinate in COORDINATES}


class RandomNumber(KernelFunction):
    """Its place in a vector, that vector's size, two words of key and the counter; then the offset
    of each axis, and then the period of each, or zero."""

    is_real = True


class PhiloxState(NamedTuple):
    """All that a draw depends on beside its counter, under pystencils' names."""

    dtype: Dtype
    seed: sp.Expr
    invocation_key: sp.Expr
    offsets: tuple[sp.Expr, ...]
    periodicity: tuple[bool, ...]
    num_cells: tuple[sp.Expr | None, ...]


class Draw(KernelFunction):
    """A vector of numbers: the counter, the name of their dtype and two words of key; then a tuple
    of offsets, and one of periods or zeros."""

    @property
    def state(self) -> PhiloxState:
        _, dtype, seed, key, offsets, periods = self.args
        wraps = tuple(period != 0 for period in periods)
        lengths = tuple(None if period == 0 else period for period in periods)
        return PhiloxState(create_type(dtype.name), seed, key, tuple(offsets), wraps, lengths)

    def _sympystr(self, printer: Any) -> str:
        counter, _, *key = map(printer.doprint, self.args[:4])
        return f"philox({', '.join(key)}, {counter})"


def with_own_numbers(assignment: Any) -> Any:
    """The assignment, or that of a table of `RandomNumber`s if it is a draw."""
    draw = assignment.rhs
    if not isinstance(draw, sp.Function) or not hasattr(draw, "state"):
        return assignment
    state = draw.state
    size = VECTOR_SIZES.get(str(state.dtype))
    if type(state).__name__ != "PhiloxState" or size is None:
        raise KernelConstraintsError(
            f"{draw} is drawn by a generator that kernroof lacks. "
            "Use random.Philox, with float32 or float64."
        )
    periods = [
        state.num_cells[axis] if wraps else 0 for axis, wraps in enumerate(state.periodicity)
    ]
    axes = [value for own in (state.offsets, periods) for value in [*own, *[0] * _AXES][:_AXES]]
    shared = (size, state.seed, state.invocation_key, draw.args[0], *axes)
    vector = sp.Tuple(*(RandomNumber(place, *shared) for place in range(size)))
    return Assignment(sp.Symbol(assignment.lhs.name), vector)


def counters(assignments: Sequence[Any], parts: Iterable[sp.Basic]) -> list[list[str]]:
    """For the counter of each random number among `parts`, the parameters that it comes from.
    Beside the step's number, no other needs to count."""
    values: dict[str, list[sp.Basic]] = {}
    for assignment in assignments:
        values.setdefault(assignment.lhs.name, []).append(assignment.rhs)
    found = set()
    for counter in {part.args[4] for part in parts if isinstance(part, RandomNumber)}:
        pending, names = [counter], set()
        while pending:
            for symbol in pending.pop().free_symbols:
                is_position = symbol.name in _COORDINATES or symbol.name.startswith(SHAPE_PREFIX)
                if not (hasattr(symbol, "field") or is_position or symbol.name in names):
                    names.add(symbol.name)
                    pending += values.get(symbol.name, [])
        found.add(tuple(sorted(names - values.keys())))
    return [list(names) for names in sorted(found) if names and step_.name not in names]


def build(nodes: Nodes, number: RandomNumber, operands: Sequence[Node], rank: int) -> Node:
    """The node of `number` in a kernel with `rank` coordinates."""
    place, size = map(int, number.args[:2])
    seed, draw, counter, *axes = operands[2:]
    positions = [
        _position(nodes, axis, axes[axis], axes[_AXES + axis]) if axis < rank else nodes.integer(0)
        for axis in range(_AXES)
    ]
    words = _rounds(nodes, [counter, *positions], [seed, draw])
    if size == VECTOR_SIZES["float32"]:
        return _centre_of_step(nodes, nodes.add("cast", [words[place], "uint32"]), 32, "float32")
    low, high = (_low_half(nodes, word) for word in words[2 * place : 2 * place + 2])
    bits = nodes.apply("bit_xor", low, nodes.apply("shift_left", high, nodes.integer(21)))
    return _centre_of_step(nodes, nodes.add("cast", [bits, "int64"]), 53, "float64")


def _position(nodes: Nodes, axis: int, offset: Node, period: Node) -> Node:
    zero = nodes.integer(0)
    position = nodes.apply("add", nodes.add("coordinate", axis), offset)
    if period == zero:
        return position
    # An operation on bits makes untyped parameters integers, which a remainder does not.
    return nodes.apply(
        "mod", *(nodes.apply("bit_or", operand, zero) for operand in (position, period))
    )


def _low_half(nodes: Nodes, value: Node) -> Node:
    return nodes.apply("bit_and", value, nodes.integer(0xFFFFFFFF))


def _rounds(nodes: Nodes, counter: Sequence[Node], key: Sequence[Node]) -> list[Node]:
    def widened(values: Sequence[Node]) -> list[Node]:
        # By way of an int64, since the operands of a uint64 would lose their signs.
        halves = (nodes.add("cast", [_low_half(nodes, value), "int64"]) for value in values)
        return [nodes.add("cast", [half, "uint64"]) for half in halves]

    def mixed(product: Node, word: Node, key: Node) -> Node:
        high = nodes.apply("shift_right", product, nodes.integer(32))
        return nodes.apply("bit_xor", word, key, high)

    words, key = widened(counter), widened(key)
    for turn in range(_ROUNDS):
        first, second = (
            nodes.apply("mul", _low_half(nodes, word), nodes.integer(multiplier))
            for word, multiplier in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        keys = [
            nodes.apply("add", word, nodes.integer(turn * step % 2**32))
            for word, step in zip(key, _KEY_STEPS, strict=True)
        ]
        words = [mixed(second, words[1], keys[0]), second, mixed(first, words[3], keys[1]), first]
    return words


def _centre_of_step(nodes: Nodes, integer: Node, bits: int, dtype: str) -> Node:
    """`(integer + 1/2) / 2**bits`, computed in `dtype` wherever it is used."""
    step, half = (nodes.add("float", repr(2.0**-power)) for power in (bits, bits + 1))
    scaled = nodes.apply("mul", nodes.add("cast", [integer, dtype]), step)
    return nodes.add("cast", [nodes.apply("add", scaled, half), dtype])
