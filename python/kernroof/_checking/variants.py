"""Changes to drawn inputs, for faults that random ones hide.

Most are functions of the value alone, so that zeros and symmetries stay. One that does not apply
returns the array itself.
"""

import functools
from typing import Any

import numpy as np

from kernroof import _native
from kernroof._checking.arrays import Library

#: The step from one float16 to the next is between this fraction of it and half of that.
_HALF_EPSILON = 2.0**-10


def with_signs(library: Library, array: Any) -> Any:
    """Negates about half of an array that has no negative values. Ones stay."""
    if not _holds_reals(library, array) or array.min().item() < 0:
        return array
    module = library.module
    return module.where(module.sin(library.with_bits(array, 32) * 1000) < 0, -array, array)


def squared(library: Library, array: Any) -> Any:
    """Gives the values another distribution. Signs, zeros and ones stay."""
    return array * abs(array) if _holds_reals(library, array) else array


def less_trivial(library: Library, array: Any) -> Any:
    """Puts some zeros among ones, or ones among zeros, which suits weights as well as masks."""
    if not _holds_reals(library, array) or (value := array.min().item()) not in (0, 1):
        return array
    if array.max().item() != value or max(array.shape) == 1:
        return array
    axis = list(array.shape).index(max(array.shape))
    return library.with_value(array, (slice(None),) * axis + (slice(1, None, 3),), 1 - value)


def wobbled(size: float, library: Library, array: Any) -> Any:
    """Moves values by up to this fraction. Whole numbers stay, as they may be counts or masks."""
    if not (size and _holds_reals(library, array)):
        return array
    module = library.module
    moved = array * (1 + size * module.sin(array * 1000))
    return module.where(module.round(array) == array, array, moved)


def rounding_down(library: Library, array: Any) -> Any:
    """Moves each float32 to a little above its nearest float16."""
    if not _holds_singles(library, array):
        return array
    return _where_close(library, array, _as_half(library, array) * (1 + 0.24 * _HALF_EPSILON))


def needing_no_rounding(library: Library, array: Any) -> Any:
    """Moves each float32 further up, onto a float16."""
    if not _holds_singles(library, array):
        return array
    return _where_close(library, array, _as_half(library, array * (1 + _HALF_EPSILON)))


def _nudged(frequency: float, library: Library, array: Any) -> Any:
    if not _holds_reals(library, array):
        return array
    epsilon = library.epsilon(array)
    wide = library.with_bits(array, 32 if epsilon >= np.finfo(np.float32).eps else 64)
    noise = library.module.sin(wide * frequency) * (2 * _native.Tolerance.nudge(epsilon))
    return library.cast(wide + wide * noise, str(array.dtype))


#: Two patterns of changes that move a result as far as rounding may, each in both directions.
NUDGES = [functools.partial(_nudged, frequency) for frequency in (1000, -1000, 1777, -1777)]


def _holds_reals(library: Library, array: Any) -> bool:
    """PyTorch has no arithmetic for floats of one byte, and little for sparse tensors."""
    is_float = library.epsilon(array) and not library.is_complex(array)
    return bool(is_float and array.dtype.itemsize > 1 and array.ndim and library.bytes(array))


def _holds_singles(library: Library, array: Any) -> bool:
    return _holds_reals(library, array) and array.dtype.itemsize == 4


def _as_half(library: Library, array: Any) -> Any:
    return library.cast(library.cast(array, "float16"), "float32")


def _where_close(library: Library, array: Any, moved: Any) -> Any:
    """Whole numbers and the like stay, as does what lies beyond the range of float16."""
    may_move = abs(moved - array) < abs(array) * (2 * _HALF_EPSILON)
    return library.module.where(may_move & (_as_half(library, array) != array), moved, array)
