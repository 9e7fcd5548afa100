"""Counter-based random numbers: each is a function of a seed, a counter and the cell's position."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sympy as sp
from sympy.core.symbol import Str

from kernroof.stencils import _missing
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._dtypes import concrete_name, create_type
from kernroof.stencils._philox import VECTOR_SIZES, Draw, PhiloxState

__all__ = ["Philox"]


class Philox:
    """Philox4x32-10, which gives four float32 or two float64 numbers in (0, 1] at a time.

    `offsets` are added to the cell's coordinates. On each axis where `periodicity` is true, the
    position then wraps around at `num_cells`. All of these and `seed` may hold integer symbols.
    """

    PhiloxState = PhiloxState

    def __init__(
        self,
        name: str,
        dtype: Any,
        seed: Any,
        offsets: Sequence[Any] = (),
        periodicity: Sequence[bool] = (),
        num_cells: Sequence[Any] = (),
    ) -> None:
        self.dtype = create_type(dtype)
        precision = concrete_name(self.dtype)
        if precision not in VECTOR_SIZES:
            raise ValueError(f"Philox gives float32 or float64 numbers, but got the dtype {dtype}")
        self.vector_size = VECTOR_SIZES[precision]
        self._name, self._seed, self._draws = name, _word("seed", seed), 0
        self._offsets = [_integer("each of offsets", offset) for offset in offsets]
        self._periods = [
            _period(num_cells, axis) if wraps else 0 for axis, wraps in enumerate(periodicity)
        ]

    def get_random_vector(self, counter: Any) -> tuple[sp.IndexedBase, Assignment]:
        """A new vector of numbers, and the assignment that draws them, which must come before any
        use of them. They change with `counter`, which is usually the time step."""
        key, counter = (self._seed, self._draws), _word("counter", counter)
        symbol = sp.Symbol(f"{self._name}_{self._draws}")
        axes = (sp.Tuple(*self._offsets), sp.Tuple(*self._periods))
        vector = Draw(counter, Str(str(self.dtype)), *key, *axes)
        self._draws += 1
        return sp.IndexedBase(symbol, shape=(self.vector_size,)), Assignment(symbol, vector)


def _integer(what: str, value: Any) -> sp.Expr:
    expr = sp.sympify(value, strict=True)
    if not isinstance(expr, sp.Expr) or (expr.is_Number and not expr.is_Integer):
        raise TypeError(f"{what} must be an integer or an integer expression, but got {value!r}")
    return expr


def _word(what: str, value: Any) -> sp.Expr:
    expr = _integer(what, value)
    if expr.is_Integer and not -(2**31) <= expr < 2**32:
        raise ValueError(f"{what} must fit 32 bits, but got {value}")
    return expr


def _period(num_cells: Sequence[Any], axis: int) -> sp.Expr:
    if axis >= len(num_cells) or num_cells[axis] is None:
        raise ValueError(f"axis {axis} is periodic, so num_cells must give its length")
    period = _integer("each of num_cells", num_cells[axis])
    if period.is_nonpositive:
        raise ValueError(f"num_cells must be positive, but got {period} on axis {axis}")
    return period


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
