"""The inputs of one call, copies of them, and whether a call has changed those."""

import contextlib
import copy
import functools
import inspect
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kernroof._checking import surroundings, trees
from kernroof._checking.arrays import Library, library_of
from kernroof._checking.trees import Leaves

Function = Callable[..., object]
Change = Callable[[Library, Any], Any]
_SCALARS = (int, float, complex, str, bytes, np.number, np.bool_, type(None))


@dataclass(frozen=True)
class Draw:
    seed: int
    #: A list of positional arguments, or a dict of keywords.
    values: Any

    def changed(self, change: Change) -> "Draw":
        """With changed arrays, and copies of other objects."""

        def replace(library: Library, array: Any) -> Any:
            with np.errstate(all="ignore"):
                other = change(library, array)
            return array if other is array else library.in_place_of(other, array)

        return Draw(self.seed, trees.with_arrays(self.values, replace, _copied))

    def leaves(self) -> Leaves:
        return trees.leaves(self.values, "inputs")

    def arrays(self) -> list[tuple[str, Library, Any]]:
        return list(trees.arrays_in(self.leaves()))

    def seed_the_call(self) -> None:
        """Its random numbers then follow from the seed, and differ from the inputs."""
        surroundings.seed_generators(self.seed ^ 1)

    def call_of(self, function: Function) -> Callable[[], object]:
        """It is to be made next."""
        self.seed_the_call()
        return self.bound_to(function)

    def bound_to(self, function: Function) -> Callable[[], object]:
        if isinstance(self.values, dict):
            return functools.partial(function, **self.values)
        return functools.partial(function, *self.values)

    def refuse_what_cannot_be_copied(self) -> None:
        for path, value in self.leaves().items():
            if library_of(value) or callable(value):
                continue
            holds_arrays = any(trees.arrays_in(trees.leaves(_attributes(value), path)))
            if hasattr(value, "__cuda_array_interface__") or (
                holds_arrays and _copied(value) is value
            ):
                raise TypeError(
                    f"{path} is a {type(value).__name__}, which cannot be copied: draw arrays of "
                    "PyTorch, CuPy, JAX or NumPy. Numba's kernels take CuPy's"
                )


def snapshot(found: Leaves) -> Leaves:
    """Copies that no later call can change."""
    return {
        path: library.copy(value) if (library := library_of(value)) else copy.deepcopy(value)
        for path, value in found.items()
    }


def differences(one: Leaves, other: Leaves) -> list[str]:
    """The leaves that differ, or that only one has."""
    return [
        path
        for path in one | other
        if not (path in one and path in other and _are_equal(one[path], other[path], set()))
    ]


def _copied(value: Any) -> Any:
    """Functions, bare tokens and the handles of resources are shared."""
    is_handle = hasattr(type(value), "__del__")
    if isinstance(value, _SCALARS) or callable(value) or type(value) is object or is_handle:
        return value
    with contextlib.suppress(Exception):
        return copy.deepcopy(value)
    return value


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, _SCALARS) or inspect.ismodule(value):
        return {}
    slots = inspect.getmembers(type(value), inspect.ismemberdescriptor)
    held = {name: getattr(value, name, None) for name, _ in slots if not name.startswith("__")}
    return held | dict(getattr(value, "__dict__", {}))


def _are_equal(one: Any, other: Any, seen: set[int]) -> bool:
    """An attribute that only `other` has is taken for a cache."""
    if library := library_of(one):
        return library_of(other) is library and library.are_equal(one, other)
    if one is other or id(one) in seen:
        return True
    if isinstance(one, _SCALARS) and isinstance(other, _SCALARS):
        return bool(one == other or (one != one and other != other))
    if type(one) is not type(other):
        return False
    seen = seen | {id(one)}
    if isinstance(one, np.ndarray | deque):
        one, other = (x.tolist() if isinstance(x, np.ndarray) else list(x) for x in (one, other))
        return _are_equal(one, other, seen)
    if (held := trees.members(one)) is not None:
        others = trees.members(other) or {}
        return held.keys() == others.keys() and all(
            _are_equal(part, others[key], seen) for key, part in held.items()
        )
    if held := _attributes(one):
        others = _attributes(other)
        return all(_are_equal(part, others.get(name), seen) for name, part in held.items())
    has_own_equality = cast(object, type(one).__eq__) is not object.__eq__
    return not has_own_equality or bool(np.all(one == other))
