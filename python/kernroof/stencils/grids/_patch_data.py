"""The arrays and values that go with a patch, which an operator takes as its arguments."""

import importlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from kernroof.stencils._config import Target, _target
from kernroof.stencils._dtypes import (
    DynamicType,
    computed_name,
    concrete_name,
    create_type,
    numpy_dtype,
)
from kernroof.stencils._reductions import neutral
from kernroof.stencils._symbols import TypedSymbol
from kernroof.stencils.grids._patch import Patch
from kernroof.stencils.grids._tensor import TensorField


class PatchData:
    """Maps symbols to values, and fields to arrays: `data[f]`, `data[w] = 0.5`."""

    def __init__(
        self,
        patch: Patch,
        vars: Mapping[Any, Any] | None = None,
        *,
        fields: Iterable[TensorField] = (),
        target: Any = Target.CPU,
        default_dtype: Any = np.float64,
        index_dtype: Any = np.int64,
    ) -> None:
        self.patch, self.dimensionality = patch, patch.dimensionality
        self.target = _target(target) or Target.CPU
        self.array_module: Any = importlib.import_module("cupy") if self.target.is_gpu() else np
        name = concrete_name(create_type(default_dtype)) or "float64"
        # As in a kernel, only fields are of 16 bits by default.
        self.default_dtype, self._number_dtype = numpy_dtype(name), np.dtype(computed_name(name))
        self._index_dtype = np.dtype(concrete_name(create_type(index_dtype)))
        if self._index_dtype.kind not in "iu":
            raise ValueError(f"index_dtype is an integer type, got {index_dtype}")
        self.data: dict[Any, Any] = {}
        for key, value in (vars or {}).items():
            self[key] = value
        for field in fields:
            self.add_field(field)

    @property
    def args(self) -> dict[str, Any]:
        """The keywords for a kernel."""
        return {key.name: value for key, value in self.data.items()}

    @property
    def num_vertices(self) -> tuple[int, ...]:
        return tuple(map(int, self._evaluated(self.patch.num_vertices, self._index_dtype)))

    @property
    def num_cells(self) -> tuple[int, ...]:
        return tuple(count - 1 for count in self.num_vertices)

    @property
    def x_min(self) -> Any:
        return self._evaluated(self.patch.x_min, self._number_dtype)

    @property
    def x_max(self) -> Any:
        return self._evaluated(self.patch.x_max, self._number_dtype)

    @property
    def extents(self) -> Any:
        return self._evaluated(self.patch.extents, self._number_dtype)

    @property
    def spacing(self) -> Any:
        return self._evaluated(self.patch.spacing, self._number_dtype)

    def add_field(self, field: TensorField) -> None:
        """Allocates zeros for a field on the patch's vertices or cells."""
        grid = getattr(field, "grid", None)
        if grid is None or grid.patch is not self.patch or field.name in self.args:
            raise ValueError(f"expected a field of a new name on {self.patch}, got {field!r}")
        shape = self.num_cells if grid == self.patch.cells else self.num_vertices
        self.data[field] = field.create_ndarray(self.array_module, shape, dtype=self.default_dtype)

    def add_reduction(self, symbol: sp.Symbol, start: Any) -> None:
        """Allocates a result, which starts at a number, or is neutral for "+", "min" and so on."""
        dtype = self._dtype_of(symbol)
        value = neutral(start, TypedSymbol(symbol.name, dtype)) if isinstance(start, str) else start
        self.data[symbol] = self.array_module.full(1, value, dtype)

    def swap(self, first: TensorField, second: TensorField) -> None:
        self.data[first], self.data[second] = self.data[second], self.data[first]

    def asnumpy(self, key: Any) -> Any:
        """A copy on the host."""
        return self.data[key].get() if self.target.is_gpu() else self.data[key].copy()

    def __getitem__(self, key: Any) -> Any:
        return tuple(self.data[each] for each in key) if isinstance(key, tuple) else self.data[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, tuple):
            for symbol, number in zip(key, value, strict=True):
                self[symbol] = number
        elif isinstance(key, TensorField):
            self.data[key] = value
        elif isinstance(key, sp.Symbol):
            dtype, number = self._dtype_of(key), complex(value)
            if (number.imag and dtype.kind != "c") or (number.real % 1 and dtype.kind in "iu"):
                raise ValueError(f"{key} is {dtype}, which cannot hold {value}. Give it a dtype.")
            self.data[key] = dtype.type(value)
        else:
            raise ValueError(f"a key of PatchData is a symbol or a TensorField, got {key!r}")

    set_data = __setitem__

    def _dtype_of(self, symbol: sp.Symbol) -> Any:
        dtype = getattr(symbol, "dtype", DynamicType.NUMERIC_TYPE)
        if dtype is DynamicType.INDEX_TYPE:
            return self._index_dtype
        return numpy_dtype(concrete_name(dtype) or self._number_dtype.name)

    def _evaluated(self, terms: Iterable[sp.Expr], dtype: Any) -> Any:
        known = sp.Tuple(*terms)
        if unknown := known.free_symbols - self.data.keys():
            raise ValueError(f"{self.patch} needs values for {unknown}. Give them in vars.")
        values = {symbol: self.data[symbol].item() for symbol in known.free_symbols}
        numbers: Any = [float(term) for term in known.subs(values)]
        return np.array(numbers, dtype)
