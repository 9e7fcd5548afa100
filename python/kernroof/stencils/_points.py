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
    batch_axes: int = 0
    """Those that the field has before its own."""
    table_axes: int = 0
    """Those of them that the table has, which is none if all problems share it."""


class _Corners(NamedTuple):
    """The cells around each point."""

    cells: NDArray[np.int64]
    """By point, corner and axis."""
    weights: NDArray[np.float64]
    """By point and corner."""
    columns: NDArray[np.int64]
    """By point, that of the table."""


class _AtPoints(Stage):
    _may_share = False
    """Whether the problems of a batch can have one table."""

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
        batch = tuple(array.shape[: arguments.get("batch_axes", 0)])
        rank = arguments.get("batch_axes", 0) + self._axes + len(self._component)
        if len(array.shape) != rank:
            raise ValueError(
                f"field {self._field!r} expected an array with {rank} dimensions, but got shape "
                f"{tuple(array.shape)}"
            )
        points = _points(self._points, _given(arguments, self._points), self._axes, batch)
        problems = self._problems_of(tuple(table.shape), batch, steps, points.shape[-2])
        device, last = device_of(array), self._last
        lying = (device, getattr(array, "dtype", None), tuple(array.shape), problems)
        key = (lying, points.dtype, points.shape, points.tobytes())
        if last is None or last[0] != key:
            last = self._last = (key, self._lowered_on(array, points, len(problems), device))
        return last[1]

    def _problems_of(
        self, table: tuple[int, ...], batch: tuple[int, ...], steps: range, points: int
    ) -> tuple[int, ...]:
        """The leading axes of a table of this shape, once that is checked."""
        rows, allowed = steps.stop if steps else 0, {batch, ()} if self._may_share else {batch}
        if len(table) < 2 or table[:-2] not in allowed or table[-2] < rows or table[-1] != points:
            problems = f"the batch's axes {batch}, then " if batch else ""
            raise ValueError(
                f"{self._table!r} expected {problems}a row for each of {rows} steps from step 0 "
                f"on, and a column for each of {points} points, but has shape {table}"
            )
        return table[:-2]

    def _lowered_on(
        self, array: Any, points: NDArray[Any], table_axes: int, device: Any
    ) -> list[Call]:
        batch_axes = points.ndim - 2
        _refuse_outside(self._points, points, array.shape[batch_axes : batch_axes + self._axes])
        dtype = self._dtype or str(array.dtype).removeprefix("torch.")
        form = self._form(dtype, is_between=points.dtype.kind == "f")
        if form.is_between and np.dtype(computed_name(dtype)).kind != "f":
            raise ValueError(
                f"{self._points!r} has floats, which lie between cells, but {self._field!r} is "
                f"{dtype}. Pass integers."
            )
        form = form._replace(batch_axes=batch_axes, table_axes=table_axes)
        return self._lowered(form, _corners(points), device)


class Inject(_AtPoints):
    """`field[point] += values[step, point]`, for one point after the other.

    `points` and `values` name arguments of a run. Points have shape (n, dimensions): integers are
    indices into the array, and floats lie between cells, which get shares by linear weights.
    """

    _may_share = True

    def __init__(self, field: Any, points: str, values: str) -> None:
        super().__init__(field, points, values)

    def _kernels(self) -> list[Kernel]:
        return [_injection(self._form(self._dtype or "float64", is_between=False))]

    def _lowered(self, form: _Form, corners: _Corners, device: Any) -> list[Call]:
        has_share = corners.weights != 0
        columns = corners.columns[np.nonzero(has_share)[0]]
        entries = np.column_stack([corners.cells[has_share], columns])
        weights = corners.weights[has_share].astype(computed_name(form.dtype))
        # The entries of one call must not meet, so the n-th for each cell goes into the n-th call.
        turns, calls = _repeats_before(entries[:, :-1]), []
        for turn in range(turns.max(initial=0) + 1):
            own = {"entries_": upload(entries[turns == turn], device)}
            if form.is_between:
                own["weights_"] = upload(weights[turns == turn], device)
            calls.append(
                Call(_injection(form).compile(), borders="fixed", own=own, covers_batch=True)
            )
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
        entries = np.column_stack([corners.cells.reshape(count, around * axes), corners.columns])
        own = {"entries_": upload(entries, device)}
        if form.is_between:
            own["weights_"] = upload(corners.weights.astype(computed_name(form.dtype)), device)
        return [Call(_recording(form).compile(), borders="fixed", own=own, covers_batch=True)]


def _given(arguments: Mapping[str, Any], name: str) -> Any:
    if name not in arguments:
        raise KeyError(f"missing argument {name!r}, which an Inject or a Record names")
    return arguments[name]


def _array(arguments: Mapping[str, Any], name: str) -> Any:
    array = _given(arguments, name)
    if not hasattr(array, "shape"):
        raise TypeError(f"{name!r} expected an array, but got {type(array).__name__}")
    return array


def _points(name: str, given: Any, axes: int, batch: tuple[int, ...]) -> NDArray[Any]:
    """With the axes of the batch, also if its problems share them."""
    points = to_host(given)
    fits = points.ndim >= 2 and points.shape[:-2] in (batch, ()) and points.shape[-1] == axes
    if not fits or points.dtype.kind not in "iuf":
        problems = f", or with the batch's axes {batch} before those" if batch else ""
        raise ValueError(
            f"{name!r} expected integers or floats of shape (points, {axes}){problems}, but got "
            f"{points.dtype} of shape {points.shape}"
        )
    return np.broadcast_to(points, batch + points.shape[-2:])


def _refuse_outside(name: str, points: NDArray[Any], shape: tuple[int, ...]) -> None:
    is_inside = ((points >= 0) & (points <= np.array(shape) - 1)).all(axis=-1)
    for *problem, number in np.argwhere(~is_inside).tolist():
        whose = f"{name!r}{problem or ''}"
        raise ValueError(
            f"point {number} of {whose}, at {tuple(points[(*problem, number)].tolist())}, lies "
            f"outside the array of shape {tuple(shape)}. Points count from its first element, as "
            "indices do."
        )


def _corners(points: NDArray[Any]) -> _Corners:
    """The last axis changes fastest. On a cell, a corner without weight is that cell again.

    The points of a batch come problem by problem, and their cells start with its indices.
    """
    numbers = np.argwhere(np.ones(points.shape[:-1], bool))[:, None]
    places = points.reshape(len(numbers), 1, points.shape[-1])
    cells, weights = places.astype(np.int64), np.ones((len(places), 1))
    if points.dtype.kind == "f":
        is_above = np.array(list(itertools.product((False, True), repeat=points.shape[-1])))
        below = np.floor(places.astype(np.float64))
        cells = np.where(is_above, np.ceil(places), below).astype(np.int64)
        weights = np.where(is_above, places - below, 1 - (places - below)).prod(axis=2)
    problems = numbers[..., :-1].repeat(cells.shape[1], axis=1)
    return _Corners(np.concatenate([problems, cells], axis=2), weights, numbers[:, 0, -1])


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
    axes = form.batch_axes + form.axes
    entry = Field.create_generic("entries_", 1, "int64", index_shape=(corners * axes + 1,))
    *indices, column = map(entry, range(corners * axes + 1))
    cells = [
        _element(form.field, form.dtype, indices[first : first + axes], form.component)
        for first in range(0, len(indices), axes)
    ]
    return cells, _element(form.table, form.dtype, [*indices[: form.table_axes], step_, column], ())


def _element(name: str, dtype: str, place: list[Any], component: tuple[int, ...]) -> sp.Expr:
    """A field has at most three spatial axes, so any further ones count as components."""
    spatial, others = place[:3], [*place[3:], *component]
    field = Field.create_generic(
        name, len(spatial), dtype, len(others), field_type=FieldType.CUSTOM
    )
    return field.absolute_access(spatial, others)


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
