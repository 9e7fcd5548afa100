"""Symbols that carry a type, the coordinates, and casts."""

import functools
from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from kernroof.stencils._dtypes import PART_OF, Dtype, DynamicType, assumptions, create_type


class TypedSymbol(sp.Symbol):
    """A scalar parameter or temporary of a given type."""

    dtype: Dtype

    def __new__(cls, name: str, dtype: Any, **assumed: bool) -> "TypedSymbol":
        dtype = create_type(dtype)
        # Symbol.__new__ would hand out a cached symbol of this name, whatever its type.
        symbol: TypedSymbol = sp.Symbol.__xnew__(cls, name, **(assumptions(dtype) | assumed))
        symbol.dtype = dtype
        return symbol

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, bool]]:
        return (self.name, self.dtype), self.assumptions0

    def _hashable_content(self) -> tuple[Any, ...]:
        return (str(self.dtype), *super()._hashable_content())


COORDINATES = tuple(TypedSymbol(f"ctr_{axis}", DynamicType.INDEX_TYPE) for axis in range(3))
x_, y_, z_ = COORDINATES

step_ = TypedSymbol("step_", "int64")
"""The number of the time step. A `Program` gives it, and a call takes it as `step_=`."""


def x_vector(ndim: int) -> sp.Matrix:
    """The first `ndim` coordinates of the cell, as a column."""
    return sp.Matrix(COORDINATES[:ndim])


x_staggered, y_staggered, z_staggered = (coordinate + 0.5 for coordinate in COORDINATES)


def x_staggered_vector(ndim: int) -> sp.Matrix:
    """`x_vector` plus one half on every axis."""
    return sp.Matrix([x_staggered, y_staggered, z_staggered][:ndim])


def symbols(names: Any, dtype: Any = None, **assumed: Any) -> Any:
    """`sympy.symbols`, but TypedSymbols if there is a `dtype`."""
    if dtype is not None:
        assumed["cls"] = functools.partial(TypedSymbol, dtype=dtype)
    return sp.symbols(names, **assumed)


def typed_symbols(names: Any, dtype: Any, **assumed: Any) -> Any:
    """`sympy.symbols` for TypedSymbols."""
    return symbols(names, create_type(dtype), **assumed)


class SymbolCreator:
    """Its attribute of any name is the symbol of that name."""

    def __getattr__(self, name: str) -> sp.Symbol:
        if name.startswith("__"):
            raise AttributeError(name)
        return sp.Symbol(name)


class TypeCast(sp.Expr):
    """`expr` converted to `dtype`. A float becomes an integer by truncating and saturating."""

    is_commutative = True

    def __new__(cls, expr: Any, dtype: Any) -> Any:
        expr = sp.sympify(expr, strict=True)
        name = dtype.name if isinstance(dtype, Str) else str(create_type(dtype))
        if name != "bool":
            return super().__new__(cls, expr, Str(name))
        return sp.Ne(expr, 0) if isinstance(expr, sp.Expr) else expr

    @property
    def dtype(self) -> Dtype:
        return create_type(self.args[1].name)

    def _eval_is_real(self) -> bool | None:
        return None if str(self.dtype) in PART_OF else True

    def _eval_is_integer(self) -> bool | None:
        return assumptions(self.dtype).get("integer")

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return assumptions(self.dtype).get("nonnegative")

    def _sympystr(self, printer: Any) -> str:
        return f"tcast({printer.doprint(self.args[0])}, {self.dtype})"

    def _latex(self, printer: Any) -> str:
        return rf"\operatorname{{{self.dtype}}}\left({printer.doprint(self.args[0])}\right)"

    @staticmethod
    def as_numeric(expr: Any) -> Any:
        """`expr` in the kernel's default dtype."""
        return TypeCast(expr, DynamicType.NUMERIC_TYPE)

    @staticmethod
    def as_index(expr: Any) -> Any:
        """`expr` in the type of the coordinates."""
        return TypeCast(expr, DynamicType.INDEX_TYPE)

    @staticmethod
    def auto(expr: Any) -> Any:
        """`expr` itself, since a kernel converts an operand to the type that it is needed in."""
        return sp.sympify(expr, strict=True)


tcast = TypeCast


class DEFAULTS:
    """pystencils' names for the coordinates, and for the entries of an index list."""

    spatial_counters = COORDINATES
    spatial_counter_names = tuple(coordinate.name for coordinate in COORDINATES)
    index_struct_coordinate_names = ("x", "y", "z")

    @staticmethod
    def index_struct(index_dtype: Any, dim: int) -> Dtype:
        return create_type([(name, str(create_type(index_dtype))) for name in "xyz"[:dim]])
