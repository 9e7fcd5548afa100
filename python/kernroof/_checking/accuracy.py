"""Whether two arrays agree, within limits that follow the reference's own error.

A value's error is its distance from the right one, over that one's magnitude plus the array's
median magnitude. Large arrays are taken in pieces, on the device that holds them.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernroof import _native
from kernroof._checking.arrays import Library, library_of
from kernroof._checking.faults import GIVE_RTOL, Mismatch, Rejected

#: Those of an array: their root mean square, and the largest.
Errors = tuple[float, float]
_PIECE_ON_HOST, _PIECE_ON_GPU = 1 << 18, 1 << 26
#: So many values give the median magnitude.
_SAMPLE = 2048
#: Fewer may all cancel in one draw, so that earlier draws say more about their size.
FEW_VALUES = 64
#: An error beyond this is reported as a wrong value, and a smaller one as a lack of precision.
_NO_ROUNDING = 0.025
SINGLE = float(np.finfo(np.float32).eps)
#: Below this, a float32 has lost digits to underflow.
_SMALLEST_SCALE = {32: 1e-30, 64: 1e-290}


@dataclass(frozen=True)
class Given:
    """The user's tolerances, as for `numpy.isclose`."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and not negative, but is {value}")

    def __bool__(self) -> bool:
        return self.rtol is not None or self.atol is not None


@dataclass(frozen=True)
class _Measure:
    """An error is the distance over `relative` times the magnitude plus `absolute`."""

    relative: float
    absolute: float
    typical_limit: float
    largest_limit: float


class Accuracy:
    """What is asked of one output, whose type has this `epsilon`."""

    def __init__(self, path: str, epsilon: float, given: Given) -> None:
        self._path, self.epsilon, self._given = path, epsilon, given
        self._bits = 32 if epsilon >= SINGLE else 64
        self._tolerance = _native.Tolerance(epsilon)
        self._largest_scale = 0.0

    def can_learn(self) -> bool:
        """Whether float64 is more exact than its type, and the tolerance is left open."""
        return self._bits == 32 and not self._given

    def allowed_error(self) -> float | None:
        """The typical one in a large array. `None` for integers."""
        if not self.epsilon:
            return None
        return self._given.rtol or self._tolerance.limits(_PIECE_ON_GPU)[0]

    def learn(self, own: Errors) -> None:
        self._tolerance.learn(own)

    def is_loosened_by(self, own: Errors) -> bool:
        return self._tolerance.is_loosened_by(own)

    def own_errors(self, library: Library, expected: Any, exact: Any) -> Errors | None:
        """The reference's, apart from rare jumps. `None` if `exact` is another result."""
        squares, largest, jumps, count = 0.0, 0.0, 0, math.prod(expected.shape)
        for errors in self._errors(library, expected, [exact], self._measure(library, exact)):
            if not float(errors.max()) <= _native.JUMP:
                jumps += int((errors > _native.JUMP).sum())
                errors = library.module.where(errors > _native.JUMP, 0.0, errors)
            squares += _sum_of_squares(errors)
            largest = max(largest, float(errors.max()))
        if not _native.Tolerance.are_rare(jumps, count) or jumps == count > 0:
            return None
        return math.sqrt(squares / max(count, 1)), largest

    def errors(self, library: Library, found: Any, rights: Sequence[Any]) -> Errors:
        """Each value is held against the nearest of `rights`, of which the first sets the scale."""
        return self._summary(library, found, rights, self._measure(library, rights[0]))

    def is_like(self, found: Any, right: Any, others: list[Any]) -> bool:
        """Whether it is about as near to `right` as one of the `others` is."""
        if (library := library_of(right)) is None:
            return False
        errors, count = self.errors(library, found, [right]), math.prod(right.shape)
        alike = (x for x in others if library_of(x) is library and x.shape == right.shape)
        alike = (x if self.epsilon else library.cast(x, str(right.dtype)) for x in alike)
        theirs = (self.errors(library, other, [right]) for other in alike)
        finite = (other for other in theirs if math.isfinite(other[0]))
        return any(_native.Tolerance.are_like(errors, other, count) for other in finite)

    def agreement(self, library: Library, found: Any, right: Any) -> Any:
        """Which values agree, as NumPy's array."""
        measure = self._measure(library, right)
        pieces = self._errors(library, found, [right], measure)
        agree = [library.to_host(errors <= measure.largest_limit) for errors in pieces]
        return np.concatenate([np.zeros(0, bool), *agree]).reshape(right.shape)

    def objection(self, library: Library, found: Any, rights: Sequence[Any]) -> Rejected | None:
        """To its `errors`."""
        if _are_equal(library, found, rights[0]) or not math.prod(found.shape):
            return None
        measure = self._measure(library, rights[0])
        typical, largest = self._summary(library, found, rights, measure)
        if largest <= measure.largest_limit and typical <= measure.typical_limit:
            return None
        return self._rejection(library, found, rights, measure, typical)

    def has_rare_faults(self, library: Library, found: Any, right: Any) -> bool:
        """Whether so few values are off that each could lie near a threshold."""
        measure = self._measure(library, right)
        pieces = self._errors(library, found, [right], measure)
        faults = sum(int((errors > measure.largest_limit).sum()) for errors in pieces)
        return faults > 0 and _native.Tolerance.are_rare(faults, math.prod(found.shape))

    def _summary(
        self, library: Library, found: Any, rights: Sequence[Any], measure: _Measure
    ) -> Errors:
        squares, largest = 0.0, 0.0
        for errors in self._errors(library, found, rights, measure):
            squares += _sum_of_squares(errors)
            largest = max(largest, float(errors.max()))
        return math.sqrt(squares / max(math.prod(found.shape), 1)), largest

    def _rejection(
        self, library: Library, found: Any, rights: Sequence[Any], measure: _Measure, typical: float
    ) -> Rejected:
        largest, place, faults, start = -1.0, 0, 0, 0
        for errors in self._errors(library, found, rights, measure):
            if float(errors.max()) > largest:
                largest, place = float(errors.max()), start + int(errors.argmax())
            faults += int((errors > measure.largest_limit).sum())
            start += errors.shape[0]
        index = tuple(map(int, np.unravel_index(place, tuple(found.shape))))
        right, wrong = (self._shown(library, array, place) for array in (rights[0], found))
        worst = f"{self._path}{list(index) or ''} should be {right}, but is {wrong}"
        if self._given or not self.epsilon or (faults and largest > _NO_ROUNDING):
            reason = f"{worst}; {faults} of {start} values differ{self._words(measure, largest)}"
            error = largest if math.isfinite(largest) else None
            mismatch = Mismatch(self._path, index, error, measure.largest_limit)
            return Rejected("values", reason, mismatch)
        is_typical = typical > measure.typical_limit
        error = typical if is_typical else largest
        limit = measure.typical_limit if is_typical else measure.largest_limit
        own = self._tolerance.own
        reason = (
            f"{self._path} has a {'typical' if is_typical else 'largest'} error of {error:.2g}, "
            f"where {limit:.2g} is allowed"
            + (f" and the reference has {own[not is_typical]:.2g}" if own else "")
            + f"; {worst}{GIVE_RTOL}"
        )
        return Rejected("precision", reason, Mismatch(self._path, index, error, limit))

    def _words(self, measure: _Measure, largest: float) -> str:
        if self._given:
            return f" beyond rtol={measure.relative:.2g} and atol={measure.absolute:.2g}"
        if not self.epsilon:
            return ""
        return f", with errors up to {largest:.2g} where {measure.largest_limit:.2g} is allowed"

    def _shown(self, library: Library, array: Any, place: int) -> str:
        value = array.reshape(-1)[place : place + 1]
        return str(library.to_host(self._widened(library, value) if self.epsilon else value)[0])

    def _widened(self, library: Library, values: Any) -> Any:
        # JAX has no float64 by default.
        is_single = self._bits == 32 or (library.module_name == "jax.numpy" and not self.epsilon)
        return library.with_bits(values, 32 if is_single else 64)

    def _measure(self, library: Library, right: Any) -> _Measure:
        typical, largest = self._tolerance.limits(math.prod(right.shape))
        if not self._given:
            return _Measure(1.0, self._scale(library, right), typical, largest)
        rtol, atol = self._given.rtol, self._given.atol
        rtol = typical if rtol is None else rtol
        atol = rtol * self._scale(library, right) if atol is None else atol
        return _Measure(rtol, atol, math.inf, 1.0)

    def _scale(self, library: Library, right: Any) -> float:
        """The median magnitude of its values, apart from zeros and infinities."""
        values = right.reshape(-1)
        count = values.shape[0]
        # An odd step meets all columns of the usual shapes.
        sizes = self._sizes(library, values[:: count // _SAMPLE | 1])
        if sizes.size < FEW_VALUES < count:
            sizes = self._sizes(library, values[values != 0][:_SAMPLE])
        scale = float(np.median(sizes)) if sizes.size else 0.0
        if sizes.size < FEW_VALUES:
            scale = self._largest_scale = max(scale, self._largest_scale)
        return max(scale, _SMALLEST_SCALE[self._bits])

    def _sizes(self, library: Library, values: Any) -> Any:
        sizes = np.abs(library.to_host(self._widened(library, values))).astype(float)
        # The lowest number of a type stands for minus infinity in masks.
        return sizes[(sizes > 0) & (sizes < 1 / _SMALLEST_SCALE[self._bits])]

    def _errors(
        self, library: Library, found: Any, rights: Sequence[Any], measure: _Measure
    ) -> Iterator[Any]:
        """Those of one piece after the other. None is NaN."""
        size = _PIECE_ON_HOST if library.gpu(found) is None else _PIECE_ON_GPU
        found, *others = (array.reshape(-1) for array in (found, *rights))
        for start in range(0, found.shape[0], size):
            piece = slice(start, start + size)
            with np.errstate(all="ignore"):
                each = [self._error(library, found[piece], one[piece], measure) for one in others]
            yield functools.reduce(library.module.minimum, each)

    def _error(self, library: Library, found: Any, right: Any, measure: _Measure) -> Any:
        if not (self.epsilon or self._given):
            return library.cast(found != right, "float32")
        found, right = self._widened(library, found), self._widened(library, right)
        size = abs(right) if measure.relative == 1 else abs(right) * measure.relative
        errors = abs(found - right) / (size + measure.absolute)
        if math.isfinite(float(errors.max())):
            return errors
        where = library.module.where
        is_same = (found == right) | (found != found) & (right != right)
        return where(is_same, 0.0, where(errors != errors, math.inf, errors))


def _are_equal(library: Library, one: Any, other: Any) -> bool:
    """Large arrays that differ mostly do so in their first rows."""
    if math.prod(one.shape) > _PIECE_ON_GPU:
        rows = max(one.shape[0] // FEW_VALUES, 1)
        if not library.are_equal(one[:rows], other[:rows]):
            return False
    return library.are_equal(one, other)


def _sum_of_squares(errors: Any) -> float:
    with np.errstate(all="ignore"):
        return float((errors * errors).sum())
