"""Fields: the symbolic stand-ins for arrays, and for their values near the current cell."""

import itertools
import math
import operator
import re
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any

import sympy as sp

from kernroof.stencils import _layout, _region, _shapes
from kernroof.stencils._dtypes import DynamicType, StructType, assumptions, create_type
from kernroof.stencils._faces import Faces
from kernroof.stencils._layout import Layout
from kernroof.stencils._symbols import TypedSymbol

SHAPE_PREFIX = "_size_"
STRIDE_PREFIX = "_stride_"

# The axis and the sign of each compass direction.
_DIRECTIONS = {"E": (0, 1), "W": (0, -1), "N": (1, 1), "S": (1, -1), "T": (2, 1), "B": (2, -1)}


class FieldType(Enum):
    """The role of a field: GENERIC has the grid's shape, INDEXED that of an index list, and CUSTOM
    its own. A BUFFER has an element for each visited cell, and the staggered ones hold faces."""

    GENERIC = 0
    INDEXED = 1
    BUFFER = 2
    CUSTOM = 3
    STAGGERED = 4
    STAGGERED_FLUX = 5

    @staticmethod
    def is_generic(field: Any) -> bool:
        return bool(field.field_type.name == "GENERIC")


class Access(TypedSymbol):
    """`f[1, 0](2)`: component 2 of the field `f`, one cell along the first axis.

    Two accesses are equal only if their fields are, so SymPy's cache keeps fields of one name
    apart.
    """

    field: "Field"
    offsets: tuple[sp.Expr, ...]
    index: tuple[int | str | sp.Expr, ...]
    is_absolute_access: bool

    # Without this, `__getitem__` makes SymPy take an access for a sequence.
    _iterable = False

    def __new__(
        cls,
        field: "Field",
        offsets: Iterable[Any],
        index: Iterable[Any] | None = None,
        is_absolute_access: bool = False,
    ) -> "Access":
        offsets = _checked_offsets(field, offsets)
        index = (0,) * field.index_dimensions if index is None else _checked_index(field, index)
        dtype = field.dtype
        if isinstance(dtype, StructType) and index and isinstance(index[0], str):
            dtype = dtype.member(index[0])
        name = f"{field.name}{'@' * is_absolute_access}[{_joined(offsets)}]"
        name += f"({_joined(index)})" if index else ""
        access: Access = sp.Symbol.__xnew__(cls, name, **assumptions(dtype))
        access.dtype, access.field = dtype, field
        access.offsets, access.index = offsets, index
        access.is_absolute_access = is_absolute_access
        return access

    def __call__(self, *index: Any) -> "Access":
        if any(component != 0 for component in self.index):
            raise ValueError(f"{self} already names a component. Use at_index to change it.")
        return self.at_index(*index)

    def __getitem__(self, index: Any) -> "Access":
        return self(*index) if isinstance(index, tuple) else self(index)

    def at_index(self, *index: Any) -> "Access":
        """Another component of the same cell."""
        return type(self)(self.field, self.offsets, index, self.is_absolute_access)

    def get_shifted(self, *shift: Any) -> "Access":
        """The same component, further by one distance for each axis."""
        moved = map(operator.add, self.offsets, _checked_offsets(self.field, shift))
        return type(self)(self.field, moved, self.index, self.is_absolute_access)

    def neighbor(self, coord_id: int, offset: Any) -> "Access":
        """The same component, further by `offset` along one axis."""
        if not 0 <= coord_id < len(self.offsets):
            raise ValueError(f"the field {self.field!r} has no spatial axis {coord_id}")
        return self.get_shifted(*(offset * (axis == coord_id) for axis in range(len(self.offsets))))

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, bool]]:
        return (self.field, self.offsets, self.index, self.is_absolute_access), {}

    def _hashable_content(self) -> tuple[Any, ...]:
        # SymPy also sorts by this, so the parts are of types that it can compare.
        components = (sp.sympify(part) for part in self.index if not isinstance(part, str))
        return (self.name, self.field._identity, *self.offsets, *components)

    def _latex(self, printer: Any) -> str:
        name = self.field.latex_name or printer.doprint(sp.Symbol(self.field.name))
        offsets, index = (_joined(map(printer.doprint, p)) for p in (self.offsets, self.index))
        return f"{{{name}}}_{{({offsets})}}" + (f"^{{{index}}}" if index else "")


# Within Field, the name stands for its attribute.
_Access = Access


class Field(Faces):
    """An array in a kernel: spatial axes first, then the axes of each cell's components.

    `shape` and `strides` (in elements) hold an integer where the array must have that value, and
    a symbol where it may have any. `layout` lists the spatial axes from slowest to fastest.
    `region` has a slice for each spatial axis if the array covers only that part of the grid.
    `shaping` says how it lies on the grid if it was given `axes`, `faces` or a `refinement`.
    """

    Access: type[_Access] = _Access
    region: tuple[slice, ...] | None = None
    # A data handling's field takes any strides, but equals the one that has its array's.
    _dense: "Field | None" = None
    shaping: _shapes.Shaping | None = None

    # Without this, `__getitem__` makes SymPy take a field for a sequence.
    _iterable = False

    def __init__(
        self,
        field_name: str,
        field_type: FieldType,
        dtype: Any,
        layout: Sequence[int],
        shape: Sequence[Any],
        strides: Sequence[Any],
        region: Any = None,
        shaping: _shapes.Shaping | None = None,
    ) -> None:
        if not isinstance(field_name, str) or not field_name:
            raise ValueError(f"a field's name is a string that is not empty, got {field_name!r}")
        if not 1 <= len(layout) <= len(shape) == len(strides):
            raise ValueError(
                f"the field {field_name!r} needs at least one spatial axis and a stride for each "
                f"axis, got layout {tuple(layout)}, shape {tuple(shape)}, strides {tuple(strides)}"
            )
        self.name = field_name
        self.field_type = FieldType[field_type.name]
        self.dtype = create_type(dtype)
        self.layout = _layout.axis_order(layout, len(layout))
        self.shape = tuple(map(_integer_or_symbol, shape))
        self.strides = tuple(map(_integer_or_symbol, strides))
        self.latex_name: str | None = None
        self._identity = repr(
            (self.name, self.field_type, self.dtype, self.layout, self.shape, self.strides)
        )
        if region is not None:
            self.region = _region.checked(self, region)
            self._identity += _region.text(self.region)
        if shaping is not None:
            if region is not None or self.field_type.name in ("INDEXED", "BUFFER", "CUSTOM"):
                raise ValueError(f"{self!r} is not of the whole grid, so it cannot lie {shaping}")
            self.shaping = shaping
            self._identity += str(shaping)

    @staticmethod
    def create_generic(
        field_name: str,
        spatial_dimensions: int,
        dtype: Any = DynamicType.NUMERIC_TYPE,
        index_dimensions: int = 0,
        layout: Layout = "numpy",
        index_shape: Sequence[int] | None = None,
        field_type: FieldType = FieldType.GENERIC,
        region: Any = None,
        **shaping: Any,
    ) -> "Field":
        """A field that takes arrays of any spatial shape and any strides.

        With a `region`, such as `make_slice[-20:, :]`, the array has only that part of the grid.
        `axes`, `faces`, `refinement` and `ghost_layers` are those of `fields`.
        """
        if index_shape is not None and index_dimensions not in (0, len(index_shape)):
            raise ValueError(
                f"the field {field_name!r} has index_dimensions={index_dimensions}, "
                f"which does not fit index_shape={tuple(index_shape)}"
            )
        open_axes = spatial_dimensions + (index_dimensions if index_shape is None else 0)
        shape = (*_symbols(SHAPE_PREFIX, field_name, open_axes), *(index_shape or ()))
        strides = _symbols(STRIDE_PREFIX, field_name, len(shape))
        order = _layout.spatial_order(layout, spatial_dimensions)
        own = _shapes.declared(field_name, spatial_dimensions, **shaping)
        return Field(field_name, field_type, dtype, order, shape, strides, region, own)

    @staticmethod
    def create_fixed_size(
        field_name: str,
        shape: Sequence[int],
        index_dimensions: int = 0,
        dtype: Any = DynamicType.NUMERIC_TYPE,
        layout: Layout = "numpy",
        memory_strides: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        field_type: FieldType = FieldType.GENERIC,
    ) -> "Field":
        """A field that takes only arrays of this shape and layout.

        `memory_strides` (in elements) or `strides` (in bytes) describe an array with padding.
        """
        order = _layout.axis_order(layout, len(shape))
        if strides is not None:
            memory_strides = _in_elements(field_name, strides, dtype)
        elif memory_strides is None:
            memory_strides = _layout.dense_strides(shape, order)
        order = _layout.spatial_order(order, len(shape) - index_dimensions)
        return Field(field_name, field_type, dtype, order, shape, memory_strides)

    @staticmethod
    def create_from_numpy_array(
        field_name: str,
        array: Any,
        index_dimensions: int = 0,
        field_type: FieldType = FieldType.GENERIC,
    ) -> "Field":
        """A field that takes only arrays with the dtype, shape and strides of `array`, which may
        come from any of the supported libraries."""
        shape, strides = tuple(array.shape), _layout.strides_of(array)
        order = _layout.order_of_strides(strides[: max(0, len(shape) - index_dimensions)])
        fixed: Sequence[Any] = tuple(map(int, strides))
        if fixed != strides:
            fixed = _symbols(STRIDE_PREFIX, field_name, len(shape))
        return Field(field_name, field_type, array.dtype, order, shape, fixed)

    def new_field_with_different_name(self, new_name: str) -> "Field":
        """A field like this one, such as the destination that goes with a source."""
        memory = (self.layout, self.shape, self.strides)
        return Field(new_name, self.field_type, self.dtype, *memory, self.region, self.shaping)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spatial_dimensions(self) -> int:
        return len(self.layout)

    @property
    def index_dimensions(self) -> int:
        return self.ndim - self.spatial_dimensions

    @property
    def spatial_shape(self) -> tuple[Any, ...]:
        return self.shape[: self.spatial_dimensions]

    @property
    def index_shape(self) -> tuple[Any, ...]:
        return self.shape[self.spatial_dimensions :]

    @property
    def spatial_strides(self) -> tuple[Any, ...]:
        return self.strides[: self.spatial_dimensions]

    @property
    def index_strides(self) -> tuple[Any, ...]:
        return self.strides[self.spatial_dimensions :]

    @property
    def has_fixed_shape(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def has_fixed_index_shape(self) -> bool:
        return all(isinstance(size, int) for size in self.index_shape)

    @property
    def itemsize(self) -> int | None:
        return None if isinstance(self.dtype, DynamicType) else self.dtype.numpy_dtype.itemsize

    def values_per_cell(self) -> Any:
        """The number of components."""
        return math.prod(self.index_shape)

    def __getitem__(self, offsets: Any) -> _Access:
        if isinstance(offsets, str):
            offsets = _offsets_of_direction(self, offsets)
        elif not sp.utilities.iterables.iterable(offsets):
            offsets = (offsets,)
        return self.Access(self, offsets)

    def __call__(self, *index: Any) -> _Access:
        return self.center(*index)

    @property
    def center(self) -> _Access:
        """The current cell."""
        return self[(0,) * self.spatial_dimensions]

    @property
    def center_vector(self) -> Any:
        """All components of the current cell: see `neighbor_vector`."""
        return self.neighbor_vector(self.center.offsets)

    def neighbor(self, coord_id: int, offset: Any) -> _Access:
        """The cell that lies `offset` cells along one axis."""
        return self.center.neighbor(coord_id, offset)

    def absolute_access(self, offset: Sequence[Any], index: Sequence[Any] = ()) -> _Access:
        """The element at a position that counts from the start of the array, not from the cell."""
        return Access(self, offset, index, is_absolute_access=True)

    def neighbors(self, stencil: Iterable[Any]) -> list[_Access]:
        """The cell at each offset or direction of `stencil`."""
        return [self[offsets] for offsets in stencil]

    def neighbor_vector(self, offset: Any) -> Any:
        """All components of a cell, as a Matrix, or as an Array if they have over two axes."""
        if not self.has_fixed_index_shape:
            raise ValueError(f"the field {self!r} has no fixed number of components to list")
        cell, shape = self[offset], self.index_shape
        components = [cell(*index) for index in itertools.product(*map(range, shape))]
        if len(shape) > 2:
            return sp.Array(components, shape)
        return sp.Matrix(*(*shape, 1, 1)[:2], components)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    def _compared(self) -> str:
        return (self._dense or self)._identity

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        sizes = (str(size) if isinstance(size, int) else "?" for size in self.index_shape)
        components = f"({','.join(sizes)})" if self.index_shape else ""
        cells = ",".join(map(str, self.spatial_shape))
        if not self.has_fixed_shape:
            cells = f"{self.spatial_dimensions}D"
        region = f" on {_region.text(self.region)}" if self.region else ""
        return (
            f"{self.name}{components}: {self.dtype}[{cells}]{region} {self.shaping or ''}".rstrip()
        )


def _symbols(prefix: str, field_name: str, count: int) -> tuple[TypedSymbol, ...]:
    names = (f"{prefix}{field_name}_{axis}" for axis in range(count))
    return tuple(TypedSymbol(name, DynamicType.INDEX_TYPE) for name in names)


def _integer_or_symbol(value: Any) -> Any:
    return value if isinstance(value, sp.Symbol) else operator.index(value)


def _in_elements(field_name: str, byte_strides: Sequence[int], dtype: Any) -> Sequence[int]:
    dtype = create_type(dtype)
    if isinstance(dtype, DynamicType):
        raise ValueError(f"the field {field_name!r} needs a dtype to have strides in bytes")
    itemsize = dtype.numpy_dtype.itemsize
    if any(stride % itemsize for stride in byte_strides):
        raise ValueError(
            f"the strides {tuple(byte_strides)} of the field {field_name!r} are in bytes, "
            f"so they must be multiples of {itemsize}"
        )
    return [stride // itemsize for stride in byte_strides]


def _offsets_of_direction(field: "Field", direction: str) -> Sequence[int]:
    """The offsets that a direction such as "C", "NE" or "2W" stands for."""
    axes = _shapes.axes_of(field)
    letters = "".join(d for d, (axis, _) in _DIRECTIONS.items() if axis in axes)
    if not re.fullmatch(f"C|([0-9]*[{letters}])+", direction):
        raise ValueError(
            f"{direction!r} is no direction of the field {field!r}. "
            f"Use C, or letters from {letters}, each with an optional distance before it."
        )
    offsets = [0] * field.spatial_dimensions
    for distance, letter in re.findall(f"([0-9]*)([{letters}])", direction):
        axis, sign = _DIRECTIONS[letter]
        offsets[axes.index(axis)] += sign * int(distance or 1)
    return offsets


def _checked_offsets(field: "Field", offsets: Iterable[Any]) -> tuple[sp.Expr, ...]:
    checked = tuple(sp.sympify(_subscript(field, offset)) for offset in offsets)
    if len(checked) != field.spatial_dimensions:
        raise ValueError(
            f"the field {field!r} takes {field.spatial_dimensions} offsets, got {len(checked)}"
        )
    return checked


def _checked_index(field: "Field", index: Iterable[Any]) -> tuple[int | str | sp.Expr, ...]:
    index = tuple(index)
    if isinstance(field.dtype, StructType) and index != (0,) * field.index_dimensions:
        field.dtype.member(index[0] if len(index) == 1 else index)
        return index
    checked = tuple(_subscript(field, component) for component in index)
    if checked == (0,) and not field.index_dimensions:
        return ()
    if len(checked) != field.index_dimensions:
        raise ValueError(
            f"the field {field!r} takes {field.index_dimensions} component indices, "
            f"got {len(checked)}"
        )
    for component, size in zip(checked, field.index_shape, strict=True):
        if not isinstance(component, int):
            continue
        if component < 0 or (isinstance(size, int) and component >= size):
            raise ValueError(f"the field {field!r} has no component {_joined(checked)}")
    return checked


def _subscript(field: "Field", value: Any) -> int | sp.Expr:
    if isinstance(value, sp.Expr) and not value.is_number:
        return value
    try:
        if int(value) == value:
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"offsets and components of the field {field!r} are integers, got {value!r}")


def _joined(parts: Iterable[Any]) -> str:
    return ",".join(map(str, parts))
