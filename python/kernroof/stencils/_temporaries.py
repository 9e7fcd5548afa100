"""The arrays of a program's temporaries, which it keeps from one run to the next."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernroof.stencils import _layout
from kernroof.stencils._arrays import ON_THE_GRID
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._beside import allocate, device_of
from kernroof.stencils._field import Field
from kernroof.stencils._kernel import CompiledKernel, create_kernel
from kernroof.stencils._stages import Call
from kernroof.stencils._symbols import TypedSymbol

# Large arrays start at the same offset in a page, where their streams get in each other's way in a
# CPU's cache. Temporaries lie a third of a page further each, in whole lines.
_PAGE, _SKEW = 4096, 21 * 64


class _Needed(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    device: Any


class _Cells(NamedTuple):
    """The spatial axes of an array."""

    lengths: tuple[int, ...]
    order: Sequence[int] | None
    """From the slowest to the fastest, if another array has one to follow."""


_Entry = Mapping[str, Any]


class Temporaries:
    """Fresh memory would cost a short run more than its steps do."""

    def __init__(self) -> None:
        self._spare: dict[str, tuple[_Needed, Any]] = {}
        self._last: tuple[object, dict[str, _Needed]] = (None, {})

    @contextlib.contextmanager
    def lent(
        self, names: Sequence[str], calls: Sequence[Call], arguments: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """An array for each name, which no other run has meanwhile."""
        taken = {}
        for number, (name, need) in enumerate(self._needs(names, calls, arguments).items(), 1):
            kept, array = self._spare.pop(name, (None, None))
            taken[name] = (
                need,
                array if kept == need else allocate(*need, number * _SKEW % _PAGE),
            )
        try:
            yield {name: array for name, (_, array) in taken.items()}
        finally:
            self._spare.update(taken)

    def _needs(
        self, names: Sequence[str], calls: Sequence[Call], arguments: Mapping[str, Any]
    ) -> dict[str, _Needed]:
        """They are those of the last run if the arrays of the stages lie alike."""
        if not names:
            return {}
        passed = {own: arguments.get(own) for call in calls for own in call.parameters()}
        forms = [(own, _form(array)) for own, array in passed.items() if hasattr(array, "shape")]
        key, last = (names, forms, arguments.get("batch_axes")), self._last
        if last[0] != key:
            last = self._last = (key, {name: needed(name, calls, arguments) for name in names})
        return last[1]


def _form(array: Any) -> tuple[Any, ...]:
    strides = array.stride() if hasattr(array, "stride") else getattr(array, "strides", None)
    return tuple(array.shape), strides, device_of(array)


def reset(result: Any, dtype: str, identity: float, batch_axes: int) -> Call:
    """Makes a reduction start afresh."""
    if batch_axes:
        if getattr(result, "ndim", None) != batch_axes:
            raise ValueError(
                f"the result of a reduction is an array with the batch's shape, got {result!r}"
            )
        return Call(_reset(dtype), "fixed", own={"result": result[..., None], "identity": identity})
    if not hasattr(result, "reshape") or any(size != 1 for size in result.shape):
        raise ValueError(f"the result of a reduction is an array of one element, got {result!r}")
    return Call(_reset(dtype), "fixed", own={"result": result.reshape(1), "identity": identity})


@functools.cache
def _reset(dtype: str) -> CompiledKernel:
    rule = Assignment(Field.create_generic("result", 1, dtype)[0], TypedSymbol("identity", dtype))
    return create_kernel(rule, function_name="reset").compile()


def needed(name: str, calls: Sequence[Call], arguments: Mapping[str, Any]) -> _Needed:
    """A field lies like a grid that has been passed, with its components slowest."""
    dtype = next(dtype for call in calls for own, dtype, _ in call.kernel._signature if own == name)
    passed = [own for call in calls for own, is_array in call.parameters().items() if is_array]
    arrays = [arguments[own] for own in passed if hasattr(arguments.get(own), "shape")]
    device = device_of(arrays[0]) if arrays else None
    declared = [field for call in calls for field in _fields(call) if field["name"] == name]
    batch = _batch_shape(calls, arguments)
    if not declared:
        results = batch or (1,)
        return _Needed(results, _layout.dense_strides(results, range(len(results))), dtype, device)
    field = min(declared, key=lambda each: each["shape"].count(None))
    axes, shape, order = field["spatial_dimensions"], field["shape"], field["layout"]
    cells = _cells_of_fields(calls, arguments).get(name)
    if cells:
        sizes = zip(shape[:axes], cells.lengths, strict=False)
        shape = [fixed or size for fixed, size in sizes] + shape[axes:]
        order = cells.order or order
    if None in shape:
        raise ValueError(
            f"the shape of the temporary {name!r} does not follow from its declaration and the "
            "fields that share its stages. Pass an array for it."
        )
    strides = field["strides"] or _layout.dense_strides(shape, [*range(axes, len(shape)), *order])
    span = max(size * abs(stride) for size, stride in zip(shape, strides, strict=True))
    outer = _layout.dense_strides([*batch, span], range(len(batch) + 1))[:-1]
    return _Needed((*batch, *shape), (*outer, *strides), dtype, device)


def _batch_shape(calls: Sequence[Call], arguments: Mapping[str, Any]) -> tuple[int, ...]:
    """That of the first field that has the batch's axes."""
    axes = arguments.get("batch_axes", 0)
    for field in (field for call in calls for field in _fields(call) if axes):
        shape = tuple(getattr(arguments.get(field["name"]), "shape", ()))
        if len(shape) == axes + len(field["shape"]):
            return shape[:axes]
    if axes:
        raise ValueError(
            "no field has the axes of the batch, so the shapes of the temporaries are unknown. "
            "Pass arrays for them."
        )
    return ()


def _fields(call: Call) -> list[dict[str, Any]]:
    return [{**field, "name": call.name_of(field["name"])} for field in call.kernel.kernel._fields]


def _cells_of_fields(calls: Sequence[Call], arguments: Mapping[str, Any]) -> dict[str, _Cells]:
    """Those that follow from the arrays that are passed, through one stage or several."""
    grids = [[f for f in _fields(call) if f["role"] in ON_THE_GRID] for call in calls]
    known = {}
    for field in (field for grid in grids for field in grid):
        array, axes = arguments.get(field["name"]), field["spatial_dimensions"]
        if len(getattr(array, "shape", ())) >= axes:
            shape = tuple(array.shape)  # type: ignore[union-attr]
            # The axes of a batch come first.
            first = max(0, len(shape) - len(field["shape"])) if "batch_axes" in arguments else 0
            order = _layout.order_of_strides(_layout.strides_of(array)[first : first + axes])
            known[field["name"]] = _Cells(shape[first : first + axes], order)
    before, pairs = None, [(grid, field) for grid in grids for field in grid]
    while before != len(known):
        before = len(known)
        for grid, field in pairs:
            if field["name"] not in known and (cells := _cells_beside(field, grid, known)):
                known[field["name"]] = cells
    return known


def _cells_beside(field: _Entry, grid: Sequence[_Entry], known: dict[str, _Cells]) -> _Cells | None:
    """Those that the `known` fields of its stage give a field, if they have all its axes."""
    region = field.get("region")
    others = [f for f in grid if f["name"] in known and f.get("region") in (None, region)]
    lengths = {}
    for other in reversed(others):
        for axis, length in zip(_axes(other), known[other["name"]].lengths, strict=False):
            cells = (length - axis["faces"] - 2 * field["unrefined"]) // axis["refinement"]
            if region and "region" not in other and axis["along"] < len(region):
                span = region[axis["along"]]
                cells = len(range(cells)[span["start"] : span["stop"]])
            lengths[axis["along"]] = cells
    if any(axis["along"] not in lengths for axis in _axes(field)):
        return None
    own = [
        max(0, lengths[axis["along"]] * axis["refinement"] + axis["faces"] + 2 * field["unrefined"])
        for axis in _axes(field)
    ]
    alike = (f for f in others if f["spatial_dimensions"] == field["spatial_dimensions"])
    return _Cells(tuple(own), next((known[f["name"]].order for f in alike), None))


def _axes(field: _Entry) -> list[dict[str, int]]:
    plain = range(field["spatial_dimensions"])
    return field.get("axes") or [{"along": axis, "refinement": 1, "faces": 0} for axis in plain]
