"""Whether two calls without arguments gave the same output.

An output is copied to the host before the next call, since both calls may write to one buffer, and
may use different libraries.
"""

import copy
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernroof._checking import outputs, trees
from kernroof._checking.accuracy import Accuracy, Given
from kernroof._checking.arrays import NUMPY, library_of
from kernroof._checking.faults import Rejected

_NUMBERS = (np.ndarray, np.generic, int, float, complex)


class _Widened(np.ndarray[Any, Any]):
    """The values of a float type that NumPy lacks, such as bfloat16, as float32."""

    epsilon: float


def snapshot(output: Any) -> Any:
    """A copy of `output`, with NumPy's arrays in place of other libraries'."""
    parts = trees.parts(output)
    if isinstance(parts, dict):
        return {key: snapshot(value) for key, value in parts.items()}
    if parts is not None:
        return [snapshot(item) for item in parts]
    if isinstance(output, Iterator):
        raise TypeError("the call returned an iterator: exhaust it, as in `lambda: list(f())`")
    if isinstance(output, np.ma.MaskedArray):
        return output.copy()
    if hasattr(output, "copy_to_host"):
        return output.copy_to_host()
    if (library := library_of(output)) is None:
        return np.array(output) if hasattr(output, "__array__") else copy.deepcopy(output)
    library.wait(output)
    plain = library.copy(output)
    if (epsilon := library.epsilon(plain)) <= np.finfo(np.float32).eps:
        return np.asarray(library.to_host(plain))
    widened: _Widened = library.to_host(library.with_bits(plain, 32)).view(_Widened)
    widened.epsilon = epsilon
    return widened


class Comparer:
    """Holds snapshots of a new call against those of an old one."""

    def __init__(self, given: Given) -> None:
        self._given = given
        self._accuracies: dict[tuple[str, float], Accuracy] = {}

    def objection(self, old: Any, new: Any) -> Rejected | None:
        return next(filter(None, self._objections(old, new, "output")), None)

    def agreements(self, first: Any, second: Any) -> list[NDArray[np.bool_]]:
        """For each array in two snapshots of one call, the values that agree."""
        others = trees.leaves(second, "output")
        return [
            self._agreement(path, one, others.get(path))
            for path, one in trees.leaves(first, "output").items()
            if isinstance(one, np.ndarray)
        ]

    def learn(self, old: Any, exact: Any) -> None:
        """Takes in the old call's own error, from its result in float64."""
        others = trees.leaves(exact, "output")
        for path, _, one in trees.arrays_in(trees.leaves(old, "output")):
            other: Any = others.get(path)
            accuracy = self._accuracy(path, _epsilon(one))
            is_exact = 0 < _epsilon(other) < _epsilon(one) and np.shape(other) == one.shape
            if is_exact and accuracy.can_learn():
                own = accuracy.own_errors(NUMPY, _filled(one), _filled(other))
                if own is not None:
                    accuracy.learn(own)

    def _accuracy(self, path: str, epsilon: float) -> Accuracy:
        return self._accuracies.setdefault((path, epsilon), Accuracy(path, epsilon, self._given))

    def _objections(self, old: Any, new: Any, path: str) -> Iterator[Rejected | None]:
        if isinstance(old, dict) and isinstance(new, dict):
            if old.keys() != new.keys():
                yield Rejected("type", f"{path} has the keys {list(old)} and {list(new)}")
            for key in old:
                yield from self._objections(old[key], new[key], f"{path}[{key!r}]")
        elif isinstance(old, list) and isinstance(new, list):
            if len(old) != len(new):
                yield Rejected("type", f"{path} has the lengths {len(old)} and {len(new)}")
            for index, (one, other) in enumerate(zip(old, new, strict=True)):
                yield from self._objections(one, other, f"{path}[{index}]")
        elif isinstance(old, _NUMBERS) and isinstance(new, _NUMBERS):
            yield self._unlike_arrays(old, new, path)
        elif isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
            kinds = f"{type(old).__name__} and {type(new).__name__}"
            yield Rejected("type", f"{path} has the types {kinds}")
        else:
            yield outputs.unlike_objects(path, old, new)

    def _unlike_arrays(self, old: Any, new: Any, path: str) -> Rejected | None:
        if np.shape(old) != np.shape(new):
            return Rejected("shape", f"{path} has the shapes {np.shape(old)} and {np.shape(new)}")
        epsilon = _expected_epsilon(old, new)
        if not self._given and _epsilon(new) > epsilon > 0:
            return Rejected(
                "dtype",
                f"{path} has a lower precision, with an epsilon of {_epsilon(new):.1g} for "
                f"{epsilon:.1g}. If that is meant, give rtol=",
            )
        if np.ma.isMaskedArray(old) or np.ma.isMaskedArray(new):
            old_mask, new_mask = np.ma.getmaskarray(old), np.ma.getmaskarray(new)
            if objection := self._unlike_arrays(old_mask, new_mask, f"the mask of {path}"):
                return objection
        old, new = _filled(old), _filled(new)
        if library_of(old) and library_of(new):
            return self._accuracy(path, epsilon).objection(NUMPY, new, [old])
        if (differ := ~_are_same(old, new)).any():
            index = np.unravel_index(np.argmax(differ), differ.shape)
            place = f"{path}{list(map(int, index)) or ''}"
            return Rejected("values", f"{place} should be {old[index]}, but is {new[index]}")
        return None

    def _agreement(self, path: str, one: Any, other: Any) -> Any:
        if np.shape(other) != one.shape:
            return np.zeros(one.shape, bool)
        accuracy, one, other = self._accuracy(path, _epsilon(one)), _filled(one), _filled(other)
        same = _are_same(one, other)
        if same.all() or not (library_of(one) and library_of(other)):
            return same
        return accuracy.agreement(NUMPY, other, one)


def _filled(value: Any) -> Any:
    return np.asarray(np.ma.filled(value, 0))


def _are_same(old: Any, new: Any) -> Any:
    """Neither NaN nor NaT equals itself."""
    return np.asarray((old == new) | (old != old) & (new != new))


def _expected_epsilon(old: Any, new: Any) -> float:
    """Python's floats may have been computed in single precision, as `new` may show."""
    if isinstance(old, np.generic) or not isinstance(old, float | complex):
        return _epsilon(old)
    return min(_epsilon(new) or sys.float_info.epsilon, float(np.finfo(np.float32).eps))


def _epsilon(value: Any) -> float:
    """Zero unless it has one of NumPy's inexact types."""
    if isinstance(value, _Widened):
        return value.epsilon
    return NUMPY.epsilon(value) if isinstance(value, np.ndarray | np.generic) else 0.0
