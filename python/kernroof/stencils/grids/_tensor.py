"""Fields that know their ghost layers. A kernel visits the cells within those."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any

import numpy as np
import sympy as sp

from kernroof.stencils._dtypes import DynamicType, concrete_name, numpy_dtype
from kernroof.stencils._field import Access, Field, FieldType
from kernroof.stencils.grids._patch import PatchGrid


class MemoryLayout(Enum):
    """Which index is the fastest. ZYXF is the tensor's, and then the first spatial one."""

    LEFTMOST = "fzyx"
    RIGHTMOST = "numpy"
    ZYXF = "zyxf"
    FZYX = FORTRAN = SOA = LEFTMOST
    C = NUMPY = RIGHTMOST
    AOS = ZYXF


class TensorFieldAccess(Access):
    """`f[1, 0](2)`. Wrong subscripts are an IndexError."""

    def __new__(cls, field: Any, offsets: Iterable[Any], *others: Any) -> Any:
        try:
            access = super().__new__(cls, field, offsets, *others)
        except ValueError as error:
            raise IndexError(str(error)) from None
        access.offsets = sp.Tuple(*access.offsets)
        return access

    @property
    def indices(self) -> sp.Tuple:
        return sp.Tuple(*self.index)


class TensorField(Field):
    """A tensor on each point of a grid, which is a patch's or is given by its number of axes."""

    Access = TensorFieldAccess

    def __init__(
        self,
        name: str,
        rank_or_grid: int | PatchGrid,
        tensor_shape: Sequence[int] = (),
        *,
        dtype: Any = DynamicType.NUMERIC_TYPE,
        layout: str | MemoryLayout = MemoryLayout.NUMPY,
        ghost_layers: int = 0,
    ) -> None:
        self.grid = rank_or_grid if isinstance(rank_or_grid, PatchGrid) else None
        rank: Any = self.grid.patch.dimensionality if self.grid else rank_or_grid
        if rank < 1 or ghost_layers < 0 or min(tensor_shape, default=2) < 2:
            raise ValueError(
                f"the field {name!r} needs at least 1 spatial axis, 0 ghost layers and 2 entries "
                f"on each tensor axis, but got {rank}, {ghost_layers} and {tuple(tensor_shape)}"
            )
        if isinstance(layout, str) and layout.upper() not in MemoryLayout.__members__:
            raise ValueError(f"layout is one of {list(MemoryLayout.__members__)}, got {layout!r}")
        memory = MemoryLayout[layout.upper()] if isinstance(layout, str) else layout
        plain = Field.create_generic(name, rank, dtype, 0, memory.value, tensor_shape)
        self.spatial_rank, self.loop_order = rank, plain.layout
        super().__init__(name, FieldType.GENERIC, dtype, plain.layout, plain.shape, plain.strides)
        self.layout: Any = memory
        self.ghost_layers = ghost_layers
        self.tensor_shape, self.tensor_rank = tuple(tensor_shape), len(tensor_shape)
        self._identity += repr((memory, ghost_layers, self.grid))

    @property
    def spatial_dimensions(self) -> int:
        return len(self.loop_order)

    def create_ndarray(
        self, array_module: Any, spatial_shape: Sequence[int], *, dtype: Any = None
    ) -> Any:
        """Zeros for so many inner points. `dtype` is for a field that has none of its own."""
        shape = [*(size + 2 * self.ghost_layers for size in spatial_shape), *self.tensor_shape]
        components = list(range(self.spatial_rank, self.ndim))
        order = [*self.loop_order, *components]
        if self.layout is MemoryLayout.LEFTMOST:
            order = sorted(order, reverse=True)
        in_order = [shape[axis] for axis in order]
        name = concrete_name(self.dtype)
        zeros = array_module.zeros(in_order, numpy_dtype(name) if name else dtype)
        return zeros.transpose(np.argsort(order).tolist())

    def view_ndarray(self, array: Any) -> Any:
        """The array without its ghost layers."""
        return array[(slice(self.ghost_layers, -self.ghost_layers or None),) * self.spatial_rank]
