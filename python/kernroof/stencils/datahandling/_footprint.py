"""What a kernel's description says about cells: which it visits, and how far it reaches."""

import json
import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernroof.stencils._kernel import Kernel
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._store import Declaration

_DIRECTION = "direction of the link"

# The kinds of node whose numbers are not other nodes.
_LEAVES = {"boolean", "symbol", "coordinate", "extent", "reduction"}


FOREIGN_ARRAY = (
    "on several ranks a kernel takes only the data handling's own arrays, and {!r} is not one. "
    "Add it with add_array."
)


class Touch(NamedTuple):
    """An access with its numbers worked out."""

    field: str
    offset: tuple[int, ...]
    component: tuple[int | None, ...]
    """None where it depends on the cell."""
    is_write: bool


class _Varies(Exception):
    """An expression is no function of integer parameters alone."""


class Footprint:
    """A kernel, on whole arrays of given shapes."""

    def __init__(self, kernel: Kernel, shapes: Mapping[str, Sequence[int]]) -> None:
        self.name = kernel.name
        self.description: dict[str, Any] = json.loads(kernel._arguments[0])
        self.nodes: list[dict[str, Any]] = self.description["nodes"]
        self.entries: list[dict[str, Any]] = self.description["fields"]
        self.fields: list[str] = [field["name"] for field in self.entries if is_on_grid(field)]
        self.shapes = shapes
        self.integers: list[str] = []
        """The parameters that `touches` and `cells` have needed."""
        self._scalars = {it.name for it in kernel.parameters if not it.is_field}
        assignments = self.description["assignments"]
        counts = Counter(it["target"] for it in assignments)
        self._assigned = {
            it["target"]: it["value"] for it in assignments if counts[it["target"]] == 1
        }

    def touches(self, arguments: Mapping[str, Any], direction: int | None = None) -> list[Touch]:
        """Those of the grid's arrays. `direction` is the member "dir" of an index list."""
        arguments = {**arguments, _DIRECTION: direction}
        assignments = self.description["assignments"]
        written = {it["target"] for it in assignments}
        read = {it["value"] for it in assignments}
        for node in self.nodes:
            if access := node.get("access"):
                read.update(access["offsets"], access["components"])
            elif not node.keys() & _LEAVES:
                read.update(_numbers_in(node))
        touches = []
        for at, node in enumerate(self.nodes):
            if (access := node.get("access")) and is_on_grid(self.entries[access["field"]]):
                name = self.entries[access["field"]]["name"]
                offset = tuple(self._known(it, arguments) for it in access["offsets"])
                if None in offset or access["absolute"]:
                    raise ValueError(
                        f"the kernel {self.name!r} accesses {name!r} at no fixed distance from the "
                        "cell, so its halos cannot be known. Use constant offsets."
                    )
                component = tuple(self._known(it, arguments) for it in access["components"])
                kinds = {at in written} | ({False} if at in read else set())
                touches += [Touch(name, offset, component, it) for it in kinds]  # type: ignore[arg-type]
        return touches

    def cells(self, shape: Sequence[int], arguments: Mapping[str, Any]) -> Box:
        """The cells that it visits, as indices of an array of this spatial shape."""
        space = self.description["space"]
        if space == "auto":
            reach = max(abs(it) for touch in self.touches(arguments) for it in touch.offset)
            space = {"ghost_layers": [[reach, reach]] * len(shape)}
        if "ghost_layers" in space:
            layers = zip(space["ghost_layers"], shape, strict=True)
            return Box(range(low, size - high) for (low, high), size in layers)
        if "slices" not in space:
            raise ValueError(
                f"the kernel {self.name!r} runs over an index list, and not over the grid. "
                "Make it a Boundary of a BoundaryHandling."
            )
        axes = zip(space["slices"], shape, strict=True)
        return Box(self._range(axis, size, arguments) for axis, size in axes)

    def steps(self, dim: int) -> list[int]:
        """The distance between visited cells, by axis."""
        space = self.description["space"]
        axes = space["slices"] if "slices" in space else [{}] * dim
        return [axis["range"]["step"] if "range" in axis else 1 for axis in axes]

    def reductions(self) -> dict[str, str]:
        """The kind of each reduction, by the name of its result."""
        found = (node["reduction"] for node in self.nodes if "reduction" in node)
        return {self.description["symbols"][at]["name"]: kind for kind, at in found}

    def _range(self, axis: Mapping[str, Any], size: int, arguments: Mapping[str, Any]) -> range:
        def bound(node: int | None, default: int = 0) -> int:
            if node is None:
                return default
            value = self._value(node, arguments)
            return value + size if value < 0 and "integer" in self.nodes[node] else value

        if "index" in axis:
            return range(bound(axis["index"]), bound(axis["index"]) + 1)
        bounds = axis["range"]
        return range(bound(bounds["start"]), bound(bounds["stop"], size), bounds["step"])

    def _known(self, node: int, arguments: Mapping[str, Any]) -> int | None:
        try:
            return self._value(node, arguments)
        except _Varies:
            return None

    def _value(self, node: int, arguments: Mapping[str, Any]) -> int:
        match self.nodes[node]:
            case {"integer": text}:
                return int(text)
            case {"extent": [field, axis]} if is_on_grid(self.entries[field]):
                return int(self.shapes[self.entries[field]["name"]][axis])
            case {"cast": [operand, dtype]} if "int" in dtype:
                return int(np.int64(self._value(operand, arguments)).astype(dtype))
            case {"lookup": [index, values]} if (
                0 <= (at := self._value(index, arguments)) < len(values)
            ):
                return self._value(values[at], arguments)
            case {"access": {"field": field}} if arguments.get(_DIRECTION) is not None:
                if self.entries[field]["member"] == "dir":
                    return int(arguments[_DIRECTION])
            case {"symbol": _} if node in self._assigned:
                return self._value(self._assigned[node], arguments)
            case {"apply": ["add" | "mul" as function, operands]}:
                values = [self._value(operand, arguments) for operand in operands]
                return sum(values) if function == "add" else math.prod(values)
            case {"symbol": at} if self.description["symbols"][at]["name"] in self._scalars:
                return self._parameter(self.description["symbols"][at]["name"], arguments)
        raise _Varies

    def _parameter(self, name: str, arguments: Mapping[str, Any]) -> int:
        if name not in arguments:
            raise KeyError(f"the kernel {self.name!r} needs the argument {name!r}")
        if name not in self.integers:
            self.integers.append(name)
        value = arguments[name]
        return (
            int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        )


def written_fields(kernel: Kernel) -> set[str]:
    """The names of the fields that a kernel assigns to."""
    description = json.loads(kernel._arguments[0])
    targets = (description["nodes"][it["target"]] for it in description["assignments"])
    return {
        description["fields"][it["access"]["field"]]["name"] for it in targets if "access" in it
    }


def is_on_grid(field: Mapping[str, Any]) -> bool:
    """Whether a described field has the grid's shape, unlike a list or a table."""
    return bool(field["role"] == "grid")


def common_ghost_layers(footprint: Footprint, declared: Mapping[str, Declaration], dim: int) -> int:
    """Checks that a kernel's fields are declared arrays of one spatial shape."""
    for field in filter(is_on_grid, footprint.description["fields"]):
        name = field["name"]
        if name not in declared:
            raise ValueError(FOREIGN_ARRAY.format(name))
        shape, first = declared[name].field.shape, declared[footprint.fields[0]].field
        fits = field["spatial_dimensions"] == dim and len(field["shape"]) == len(shape)
        if not fits or any(
            it not in (None, n) for it, n in zip(field["shape"], shape, strict=True)
        ):
            raise ValueError(f"the kernel's field {name!r} does not fit an array of shape {shape}")
        if shape[:dim] != first.spatial_shape:
            raise ValueError(
                f"{name!r} and {first.name!r} need the same ghost layers in one kernel"
            )
    return declared[footprint.fields[0]].ghost


def _numbers_in(value: Any) -> list[int]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [number for item in value for number in _numbers_in(item)]
    return [value] if isinstance(value, int) else []
