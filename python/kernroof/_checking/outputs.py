"""Whether two outputs have the same form, and what is no array in them is equal."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from kernroof._checking import trees
from kernroof._checking.arrays import Library, library_of
from kernroof._checking.faults import Rejected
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
    if (library := library_of(expected)) is None:
        return False
    indices = [library.to_host(array) for array in (expected, found)]
    if indices[0].dtype.kind not in "iu" or min(array.min() for array in indices) < 0:
        return False
    for _, of, array in trees.arrays_in(inputs):
        if array.ndim - indices[0].ndim in (0, 1) or not indices[0].ndim:
            keys = of.to_host(of.dense(array))
            keys = keys if indices[0].ndim else keys.ravel()
            if any(_select_alike(keys, indices, axis) for axis in range(keys.ndim)):
                return True
    return False


def _select_alike(keys: Any, indices: list[Any], axis: int) -> bool:
    if indices[0].ndim < keys.ndim:
        indices = [np.expand_dims(array, axis) for array in indices]
    # An index that is there twice takes the place of another.
    repeats = [(np.diff(np.sort(array, axis), axis=axis) == 0).sum() for array in indices]
    with contextlib.suppress(IndexError, ValueError):
        one, other = (np.take_along_axis(keys, array, axis) for array in indices)
        return bool(repeats[0] == repeats[1] and (keys != keys.flat[0]).any()) and np.array_equal(
            one, other
        )
    return False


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
