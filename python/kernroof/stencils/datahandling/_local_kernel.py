"""A kernel rewritten to run on a part of one rank's block, with the bits that it has on the whole.

The rewrite works on the kernel's description, since SymPy would reorder a sum whose terms change.
Coordinates and sizes become global, and the bounds of the loops become parameters.
"""

import copy
import json
from typing import Any

from kernroof.stencils._kernel import Kernel
from kernroof.stencils.datahandling._footprint import Footprint, is_on_grid
from kernroof.stencils.datahandling._grid import Box, Grid


class LocalKernel:
    """Runs on the arrays that a rank stores, all of which have `ghost` ghost layers."""

    def __init__(
        self, kernel: Kernel, footprint: Footprint, grid: Grid, ghost: int, wraps: bool
    ) -> None:
        """With `wraps`, a cell beyond a periodic end has the coordinates of its original."""
        self._window = grid.window(ghost)
        self._description = description = copy.deepcopy(footprint.description)
        self._constants: dict[str, int] = {}
        for field in filter(is_on_grid, description["fields"]):
            field["shape"][: grid.dim], field["strides"] = [None] * grid.dim, None
        for at, node in enumerate(footprint.nodes):
            match node:
                case {"coordinate": axis} if axis < grid.dim and grid.is_split[axis]:
                    period = grid.shape[axis] if wraps and grid.periodic[axis] else 0
                    description["nodes"][at] = self._global_coordinate(axis, ghost, period)
                case {"extent": [field, axis]} if axis < grid.dim and is_on_grid(
                    footprint.entries[field]
                ):
                    size = grid.shape[axis] + 2 * ghost
                    description["nodes"][at] = self._constant(f"size {field} {axis}", size)
        if "list" not in description["space"]:
            description["space"] = {
                "slices": [self._loop(*it) for it in enumerate(footprint.steps(grid.dim))]
            }
        self._compiled = Kernel(json.dumps(description), *kernel._arguments[1:]).compile()

    def bind(self, cells: Box, arguments: dict[str, Any]) -> Any:
        """The kernel on these cells alone."""
        bounds: dict[str, int] = {}
        for axis, part in enumerate(cells.index(self._window)):
            bounds |= {_name(f"start {axis}"): part.start, _name(f"stop {axis}"): part.stop}
        return self.with_arguments(**arguments, **bounds)

    def with_arguments(self, /, **arguments: Any) -> Any:
        """A kernel over an index list, whose entries count from the start of the stored arrays."""
        return self._compiled.bind(**arguments, **self._constants)

    def _global_coordinate(self, axis: int, ghost: int, period: int) -> dict[str, Any]:
        """A temporary, which is as opaque to the order of operations as a coordinate is."""
        origin = self._window[axis].start + (0 if period else ghost)
        local = self._node({"coordinate": axis})
        value = self._apply("add", local, self._node(self._constant(f"origin {axis}", origin)))
        if period:
            value = self._apply("mod", value, self._node({"integer": str(period)}))
            value = self._apply("add", value, self._node({"integer": str(ghost)}))
        symbol = self._symbol(f"coordinate {axis}")
        self._description["assignments"].insert(0, {"target": self._node(symbol), "value": value})
        return symbol

    def _loop(self, axis: int, step: int) -> dict[str, Any]:
        start, stop = (self._node(self._symbol(f"{end} {axis}")) for end in ("start", "stop"))
        return {"range": {"start": start, "stop": stop, "step": step}}

    def _constant(self, label: str, value: int) -> dict[str, Any]:
        self._constants[_name(label)] = value
        return self._symbol(label)

    def _symbol(self, label: str) -> dict[str, Any]:
        self._description["positions"].append(len(self._description["symbols"]))
        self._description["symbols"].append({"name": _name(label), "dtype": "int64"})
        return {"symbol": len(self._description["symbols"]) - 1}

    def _apply(self, function: str, *operands: int) -> int:
        return self._node({"apply": [function, operands]})

    def _node(self, node: dict[str, Any]) -> int:
        self._description["nodes"].append(node)
        return len(self._description["nodes"]) - 1


def _name(label: str) -> str:
    """No keyword of a user's call is likely to have spaces."""
    return f"block {label}"
