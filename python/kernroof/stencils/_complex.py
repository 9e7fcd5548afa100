"""Complex fields and symbols in a kernel's description, which has only real ones.

A complex field gets a last axis for its two parts, and a complex symbol a twin for its imaginary
part. The description lists both, so that a call takes complex arrays and numbers for them.
"""

from collections.abc import Iterable
from typing import Any

import sympy as sp

from kernroof._native import KernelConstraintsError
from kernroof.stencils._complex_nodes import ComplexNodes, is_complex
from kernroof.stencils._dtypes import PART_OF
from kernroof.stencils._operations import Node

Entry = dict[str, Any]

_COMPLEX_OF = {part: whole for whole, part in PART_OF.items()}


class ComplexNames:
    """Splits the accesses, symbols and assignments of one kernel into their parts."""

    def __init__(self, nodes: ComplexNodes, fields: list[Entry], symbols: list[Entry]) -> None:
        self._nodes, self._fields, self._symbols = nodes, fields, symbols
        self._twins: dict[int, int] = {}

    def access(self, access: Entry) -> Node:
        nodes = self._nodes
        for index in (*access["offsets"], *access["components"]):
            nodes.real(index, "an offset or a component")
        if self._fields[access["field"]]["dtype"] not in PART_OF:
            return nodes.add("access", access)
        parts = ({"components": [*access["components"], nodes.integer(part)]} for part in (0, 1))
        return nodes.complex(*(nodes.add("access", access | part) for part in parts))

    def symbol(self, symbol: sp.Symbol, position: int, is_given_complex: bool) -> Node:
        """One without a dtype is complex if the first value that it is given is."""
        dtype = self._symbols[position]["dtype"]
        if not (dtype in PART_OF or position in self._twins or (is_given_complex and not dtype)):
            return self._nodes.add("symbol", position)
        if symbol.is_extended_real:
            raise KernelConstraintsError(
                f"{symbol} holds a complex value, but SymPy has simplified it as a real one. "
                "Make it a plain Symbol, or a TypedSymbol with a complex dtype."
            )
        parts = (position, self._twin(position))
        return self._nodes.complex(*(self._nodes.add("symbol", part) for part in parts))

    def reduction(self, kind: str, position: int) -> Node:
        """The target of a reduction into that symbol."""
        nodes, result = self._nodes, self._symbols[position]
        if result["dtype"] not in PART_OF:
            return nodes.add("reduction", [kind, position])
        _require_sum(result["name"], kind)
        parts = (position, self._twin(position))
        return nodes.complex(*(nodes.add("reduction", [kind, part]) for part in parts))

    def along_axes(self, kind: str, lhs: sp.Symbol, target: Node, term: Node) -> list[Entry]:
        """The assignments of a reduction into the element `target`."""
        if is_complex(target):
            _require_sum(str(lhs), kind)
        parts, entries = self.assignments(lhs, target, term), self._nodes.entries
        for part in parts:
            if "access" in entries[part["target"]]:
                part["target"] = self._nodes.add("axis_reduction", [kind, part["target"]])
        return parts

    def assignments(self, lhs: sp.Symbol, target: Node, value: Node) -> list[dict[str, Node]]:
        if not is_complex(target):
            if is_complex(value):
                raise KernelConstraintsError(
                    f"{lhs} is real, but is given a complex value. "
                    "Declare it with a complex dtype, or take the value's re, im or Abs."
                )
            return [{"target": target, "value": value}]
        (real, imag), values = self._nodes.both(target), self._nodes.both(value)
        # The new imaginary part is computed first, since it may depend on the old real part.
        self._symbols.append({"name": self._owner(real)["name"], "dtype": self._part_dtype(real)})
        kept = self._nodes.add("symbol", len(self._symbols) - 1)
        steps = ((kept, values[1]), (real, values[0]), (imag, kept))
        return [{"target": part, "value": given} for part, given in steps]

    def described(self) -> dict[str, Any]:
        """The description's fields and symbols."""
        for position, symbol in enumerate(self._symbols):
            twin = self._symbols[self._twins.get(position, position)]
            if symbol["dtype"] in PART_OF and position not in self._twins:
                raise KernelConstraintsError(f"{symbol['name']} is both real and complex")
            if (
                twin is not symbol
                and PART_OF.get(symbol["dtype"], symbol["dtype"]) != twin["dtype"]
            ):
                raise KernelConstraintsError(
                    f"{symbol['name']} holds a complex value, and has a dtype only in some places. "
                    "Use one TypedSymbol for it throughout."
                )
        fields = enumerate(self._fields)
        return {
            "fields": [_with_parts(field) for field in self._fields],
            "symbols": [
                {**own, "dtype": PART_OF.get(own["dtype"], own["dtype"])} for own in self._symbols
            ],
            "complex_fields": [at for at, field in fields if field["dtype"] in PART_OF],
            "complex_symbols": list(self._twins.items()),
        }

    def _twin(self, position: int) -> int:
        if position not in self._twins:
            own, self._twins[position] = self._symbols[position], len(self._symbols)
            self._symbols.append({**own, "dtype": PART_OF.get(own["dtype"])})
        return self._twins[position]

    def _owner(self, target: Node) -> Entry:
        """The field or the symbol that a target belongs to."""
        [(kind, content)] = self._nodes.entries[target].items()
        if kind == "access":
            return self._fields[int(content["field"])]
        return self._symbols[int(content if kind == "symbol" else content[1])]

    def _part_dtype(self, target: Node) -> str | None:
        return PART_OF.get(self._owner(target)["dtype"])


def _require_sum(name: str, kind: str) -> None:
    if kind != "sum":
        raise KernelConstraintsError(
            f"{name} is complex, so it can be a sum but no {kind}. "
            "Reduce the terms' Abs, or add their logarithms."
        )


def _with_parts(field: Entry) -> Entry:
    if field["dtype"] not in PART_OF:
        return field
    if field["member"]:
        raise KernelConstraintsError(
            f"the member {field['member']!r} of {field['name']!r} is complex, which that of a "
            "struct cannot be. Give the struct a member for each part."
        )
    strides = field["strides"] and [*(2 * stride for stride in field["strides"]), 1]
    return field | {
        "dtype": PART_OF[field["dtype"]],
        "shape": [*field["shape"], 2],
        "strides": strides,
    }


def as_declared(fields: list[Entry], complex_fields: Iterable[int]) -> list[Entry]:
    """A description's fields, with the complex ones whole again."""
    declared = list(fields)
    for at in complex_fields:
        own = fields[at]
        strides = own["strides"] and [stride // 2 for stride in own["strides"][:-1]]
        declared[at] = own | {
            "dtype": _COMPLEX_OF[own["dtype"]],
            "shape": own["shape"][:-1],
            "strides": strides,
        }
    return declared
