"""Whether two outputs have the same form, and what is no array in them is equal."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from kernroof._checking import trees
from kernroof._checking.arrays import Library, library_of
from kernroof._checking.faults import OUT_OF_REACH, Rejected
from kernroof._checking.trees import Leaves

Judge = Callable[[Any, Any], object]


class Incomparable(TypeError):
    """An output holds an object that only a function of the user's can judge."""


def unlike_form(expected: Leaves, found: Leaves) -> Rejected | None:
    """Compares the places of the leaves, and the libraries, devices, shapes and types of arrays."""
    if expected.keys() != found.keys():
        right, wrong = (f"{', '.join(side):.200}" for side in (expected, found))
        return Rejected("type", f"it should return {right}, but returns {wrong}")
    for path, value in expected.items():
        library, other = library_of(value), found[path]
        if library is not library_of(other):
            return _unlike("type", path, *(f"a {_name(type(side))}" for side in (value, other)))
        if library is None:
            continue
        if library.gpu(value) != library.gpu(other):
            return _unlike("type", path, _place(library, value), _place(library, other))
        if value.shape != other.shape:
            return _unlike("shape", path, *(f"of shape {tuple(x.shape)}" for x in (value, other)))
        if value.dtype != other.dtype:
            return _unlike("dtype", path, value.dtype, other.dtype)
    return None


def unlike_objects(path: str, expected: Any, found: Any) -> Rejected | None:
    has_own_equality = cast(object, type(expected).__eq__) is not object.__eq__
    # A copy of an object that is equal only to itself says nothing.
    if expected is found or type(expected) is not type(found) or has_own_equality:
        with contextlib.suppress(ValueError, RuntimeError):
            if expected == found:
                return None
            return _unlike("values", path, f"{expected!r:.200}", f"{found!r:.200}")
    raise Incomparable(
        f"{path} is a {type(expected).__name__}, which the check cannot compare: return its "
        "arrays, or give check=function"
    )


def are_ties(inputs: Leaves, expected: Any, found: Any) -> bool:
    """Whether both are indices of the same values in some input, as from two unstable sorts."""
    if (library := library_of(expected)) is None or "int" not in str(expected.dtype):
        return False
    for _, of, array in trees.arrays_in(inputs):
        keys = array if expected.ndim else array.reshape(-1)
        if of is library and keys.ndim - expected.ndim in (0, 1):
            for axis in range(keys.ndim):
                with contextlib.suppress(IndexError, TypeError, *OUT_OF_REACH):
                    if _select_alike(library, keys, [expected, found], axis):
                        return True
    return False


def _select_alike(library: Library, keys: Any, indices: list[Any], axis: int) -> bool:
    if indices[0].ndim < keys.ndim:
        indices = [array[(slice(None),) * axis + (None,)] for array in indices]
    # An index beyond its axis would fault a GPU.
    if not all(
        0 <= array.min().item() <= array.max().item() < keys.shape[axis] for array in indices
    ):
        return False
    if not library.are_equal(*(library.take_along(keys, array, axis) for array in indices)):
        return False
    # An index that is there twice takes the place of another.
    ordered = (np.sort(library.to_host(array), axis) for array in indices)
    repeats = {int((np.diff(array, axis=axis) == 0).sum()) for array in ordered}
    return len(repeats) == 1 and bool(keys.min() != keys.max())


def judged(judge: Judge, expected: Any, found: Any) -> Rejected | None:
    verdict = judge(expected, found)
    if verdict is None or verdict:
        return None
    return Rejected("values", "so says the function given as `check`")


def _unlike(kind: str, path: str, right: object, wrong: object) -> Rejected:
    return Rejected(kind, f"{path} should be {right}, but is {wrong}")


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")


def _place(library: Library, array: Any) -> str:
    return "on the host" if (gpu := library.gpu(array)) is None else f"on GPU {gpu}"
