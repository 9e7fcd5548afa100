"""Custom data in a checkpoint: as JSON, with its arrays beside it. Loading it runs no code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SEQUENCES = {"list": list, "tuple": tuple}


def packed(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """`value` for JSON. Its arrays are appended to `arrays`, and stand there as their places."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in _SEQUENCES.values():
        return {kind.__name__: [packed(item, arrays) for item in value]}
    if kind is dict:
        return {"dict": [[packed(part, arrays) for part in item] for item in value.items()]}
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        arrays.append(np.asarray(value))
        return {"array" if kind is np.ndarray else "scalar": len(arrays) - 1}
    raise TypeError(f"it holds a {kind.__name__}")


def unpacked(entry: Any, array: Callable[[int], NDArray[Any]]) -> Any:
    """The inverse of `packed`."""
    if not isinstance(entry, dict):
        return entry
    [(kind, content)] = entry.items()
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](unpacked(item, array) for item in content)
    if kind == "dict":
        return {unpacked(key, array): unpacked(item, array) for key, item in content}
    return array(content)[()] if kind == "scalar" else array(content)


def restored(old: Any, new: Any) -> Any:
    """`new`, but in the object `old` where that can hold it, since a program may have kept that."""
    if type(old) is not type(new):
        return new
    if isinstance(old, np.ndarray):
        if (old.shape, old.dtype, old.flags.writeable) != (new.shape, new.dtype, True):
            return new
        old[...] = new
    elif isinstance(old, list):
        old[:] = new
    elif isinstance(old, dict):
        old.clear()
        old.update(new)
    else:
        return new
    return old
