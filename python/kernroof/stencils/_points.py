"""Sources and receivers: stages that touch a field at some points, on its cells or between them.

Each becomes a kernel over a list of cells with weights, which is made when a run begins with
other points than the last.
"""

import abc
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from kernroof.stencils._assignments import Assignment
from kernroof.stencils._beside import device_of, to_host, upload
from kernroof.stencils._dtypes import StructType, computed_name, concrete_name, create_type
from kernroof.stencils._field import Field, FieldType
from kernroof.stencils._kernel import Kernel, create_kernel
from kernroof.stencils._stages import Call, Stage
from kernroof.stencils._symbols import step_


class _Form(NamedTuple):
    """All that the kernel of a stage depends on."""

    field: str
    axes: int
    component: tuple[int, ...]
    dtype: str
    table: str
    """The array with a row for each step, and a column for each point."""
    is_between: bool


class _Corners(NamedTuple):
    """The cells around each point."""

    cells: NDArray[np.int64]
    """By point, corner and axis."""
    weights: NDArray[np.float64]
    """By point and corner."""


class _AtPoints(Stage):
    def __init__(self, field: Any, points: str, table: str) -> None:
        kind = type(self).__name__
        if not hasattr(field, "field") and not hasattr(field, "spatial_dimensions"):
            raise TypeError(f"{kind} expected a field, or one of its components, but got {field!r}")
        if not (isinstance(points, str) and isinstance(table, str)):
            raise TypeError(f"{kind} takes the names of arrays. Pass the arrays themselves to run.")
        whole, component = getattr(field, "field", field), tuple(getattr(field, "index", ()))
        is_one = len(component) == whole.index_dimensions and not any(getattr(field, "offsets", ()))
        if not is_one or isinstance(create_type(whole.dtype), StructType):
            raise ValueError(
                f"{kind} expected one number in each cell, but got {field!r}. "
                "Name a field, or a component such as v(0), without an offset."
            )
        if getattr(whole, "region", None):
            raise ValueError(
                f"{kind} takes points of the whole grid, but {whole!r} has only a region. Declare "
                "a field of that name without one, and count the points from the region's start."
            )
        self._dtype = concrete_name(create_type(whole.dtype))
        self._field, self._axes = whole.name, whole.spatial_dimensions
        self._component, self._points, self._table = tuple(map(int, component)), points, table
        self._last: tuple[object, list[Call]] | None = None

    @abc.abstractmethod
    def _lowered(self, form: _Form, corners: _Corners, device: Any) -> list[Call]: ...

    def _inputs(self) -> list[str]:
        return [self._points]

    def _form(self, dtype: str, is_between: bool) -> _Form:
        return _Form(self._field, self._axes, self._component, dtype, self._table, is_between)

    def _calls(self, arguments: Mapping[str, Any], steps: range) -> list[Call]:
        array, table = (_array(arguments, name) for name in (self._field, self._table))
        if len(array.shape) != self._axes + len(self._component):
            raise ValueError(
                f"field {self._field!r} expected an array with {self._axes + len(self._component)} "
                f"dimensions, but got shape {tuple(array.shape)}"
            )
        points = _points(self._points, _given(arguments, self._points), self._axes)
        device, last = device_of(array), self._last
        lying = (device, getattr(array, "dtype", None), tuple(array.shape))
        key = (lying, points.dtype, points.tobytes())
        if last is None or last[0] != key:
            last = self._last = (key, self._lowered_on(array, points, device))
        rows, shape = steps.stop if steps else 0, tuple(table.shape)
        if len(shape) != 2 or shape[0] < rows or shape[1] != len(points):
            raise ValueError(
                f"{self._table!r} expected a row for each of {rows} steps from step 0 on, and a "
                f"column for each of {len(points)} points, but has shape {shape}"
            )
        return last[1]

    def _lowered_on(self, array: Any, points: NDArray[Any], device: Any) -> list[Call]:
        _refuse_outside(self._points, points, array.shape[: self._axes])
        dtype = self._dtype or str(array.dtype).removeprefix("torch.")
        form = self._form(dtype, is_between=points.dtype.kind == "f")
        if form.is_between and np.dtype(computed_name(dtype)).kind != "f":
            raise ValueError(
                f"{self._points!r} has floats, which lie between cells, but {self._field!r} is "
                f"{dtype}. Pass integers."
            )
        return self._lowered(form, _corners(points), device)


class Inject(_AtPoints):
    """`field[point] += values[step, point]`, for one point after the other.

    `points` and `values` name arguments of a run. Points have shape (n, dimensions): integers are
    indices into the array, and floats lie between cells, which get shares by linear weights.
    """

    def __init__(self, field: Any, points: str, values: str) -> None:
        super().__init__(field, points, values)

    def _kernels(self) -> list[Kernel]:
        return [_injection(self._form(self._dtype or "float64", is_between=False))]

    def _lowered(self, form: _Form, corners: _Corners, device: Any) -> list[Call]:
        has_share = corners.weights != 0
        entries = np.column_stack([corners.cells[has_share], np.nonzero(has_share)[0]])
        weights = corners.weights[has_share].astype(computed_name(form.dtype))
        # The entries of one call must not meet, so the n-th for each cell goes into the n-th call.
        turns, calls = _repeats_before(entries[:, :-1]), []
        for turn in range(turns.max(initial=0) + 1):
            own = {"entries_": upload(entries[turns == turn], device)}
            if form.is_between:
                own["weights_"] = upload(weights[turns == turn], device)
            calls.append(Call(_injection(form).compile(), borders="fixed", own=own))
        return calls


class Record(_AtPoints):
    """`into[step, point] = field[point]`.

    `points` and `into` name arguments of a run. Points have shape (n, dimensions): integers are
    indices into the array, and floats lie between cells, whose values are interpolated linearly.
    """

    def __init__(self, field: Any, points: str, into: str) -> None:
        super().__init__(field, points, into)

    def _kernels(self) -> list[Kernel]:
        return [_recording(self._form(self._dtype or "float64", is_between=False))]

    def _lowered(self, form: _Form, corners: _Corners, device: Any) -> list[Call]:
        count, around, axes = corners.cells.shape
        entries = np.column_stack([corners.cells.reshape(count, around * axes), np.arange(count)])
        own = {"entries_": upload(entries, device)}
        if form.is_between:
            own["weights_"] = upload(corners.weights.astype(computed_name(form.dtype)), device)
        return [Call(_recording(form).compile(), borders="fixed", own=own)]


def _given(arguments: Mapping[str, Any], name: str) -> Any:
    if name not in arguments:
        raise KeyError(f"missing argument {name!r}, which an Inject or a Record names")
    return arguments[name]


def _array(arguments: Mapping[str, Any], name: str) -> Any:
    array = _given(arguments, name)
    if not hasattr(array, "shape"):
        raise TypeError(f"{name!r} expected an array, but got {type(array).__name__}")
    return array


def _points(name: str, given: Any, axes: int) -> NDArray[Any]:
    points = to_host(given)
    if points.ndim != 2 or points.shape[1] != axes or points.dtype.kind not in "iuf":
        raise ValueError(
            f"{name!r} expected integers or floats of shape (points, {axes}), but got "
            f"{points.dtype} of shape {points.shape}"
        )
    return points


def _refuse_outside(name: str, points: NDArray[Any], shape: tuple[int, ...]) -> None:
    is_inside = ((points >= 0) & (points <= np.array(shape) - 1)).all(axis=1)
    for number in np.flatnonzero(~is_inside):
        raise ValueError(
            f"point {number} of {name!r}, at {tuple(points[number].tolist())}, lies outside the "
            f"array of shape {tuple(shape)}. Points count from its first element, as indices do."
        )


def _corners(points: NDArray[Any]) -> _Corners:
    """The last axis changes fastest. On a cell, a corner without weight is that cell again."""
    if points.dtype.kind != "f":
        return _Corners(points.astype(np.int64)[:, None], np.ones((len(points), 1)))
    places = points.astype(np.float64)[:, None]
    is_above = np.array(list(itertools.product((False, True), repeat=points.shape[1])))
    below = np.floor(places)
    cells = np.where(is_above, np.ceil(places), below).astype(np.int64)
    return _Corners(cells, np.where(is_above, places - below, 1 - (places - below)).prod(axis=2))


def _repeats_before(cells: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each row, the number of earlier ones that equal it."""
    order, places = np.lexsort(cells.T), np.arange(len(cells))
    is_new = np.ones(len(cells), bool)
    is_new[1:] = (cells[order[1:]] != cells[order[:-1]]).any(axis=1)
    repeats = np.empty(len(cells), np.int64)
    repeats[order] = places - np.maximum.accumulate(np.where(is_new, places, 0))
    return repeats


def _accesses(form: _Form, corners: int) -> tuple[list[sp.Expr], sp.Expr]:
    """An entry's cells, and its element of the table."""
    columns, custom = corners * form.axes + 1, FieldType.CUSTOM
    entry = Field.create_generic("entries_", 1, "int64", index_shape=(columns,))
    components = len(form.component)
    field = Field.create_generic(form.field, form.axes, form.dtype, components, field_type=custom)
    table = Field.create_generic(form.table, 2, form.dtype, field_type=custom)
    cells = [
        field.absolute_access([entry(first + axis) for axis in range(form.axes)], form.component)
        for first in range(0, columns - 1, form.axes)
    ]
    return list(cells), table.absolute_access((step_, entry(columns - 1)))


@functools.lru_cache(256)
def _injection(form: _Form) -> Kernel:
    [cell], value = _accesses(form, corners=1)
    if form.is_between:
        value *= Field.create_generic("weights_", 1, computed_name(form.dtype)).center
    rule = Assignment(cell, cell + value)
    return create_kernel(rule, function_name="inject", skip_independence_check=True)


@functools.lru_cache(256)
def _recording(form: _Form) -> Kernel:
    cells, sample = _accesses(form, corners=2**form.axes if form.is_between else 1)
    if form.is_between:
        weights = Field.create_generic(
            "weights_", 1, computed_name(form.dtype), index_shape=(len(cells),)
        )
        # A corner without weight is a cell that counts elsewhere, and 0 * inf would be NaN.
        cells = [
            weights(corner) * sp.Piecewise((cell, sp.Ne(weights(corner), 0)), (0, True))
            for corner, cell in enumerate(cells)
        ]
    rule = Assignment(sample, sp.Add(*cells))
    return create_kernel(rule, function_name="record", skip_independence_check=True)
