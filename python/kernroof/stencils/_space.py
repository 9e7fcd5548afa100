"""The cells that a kernel visits: ghost layers or a slice, as the description spells them."""

import operator
from collections.abc import Iterable
from enum import Enum
from typing import Any

import sympy as sp

from kernroof._native import KernelConstraintsError


class _Auto(Enum):
    AUTO = "auto"

    def __repr__(self) -> str:
        return self.name


AUTO = _Auto.AUTO
"""As many ghost layers on every side as the largest offset in the kernel."""


class _SliceMaker:
    def __getitem__(self, item: Any) -> Any:
        return item


make_slice = _SliceMaker()
"""`make_slice[1:-1, ::2]` gives the slices between its brackets."""


def is_automatic(ghost_layers: Any) -> bool:
    """Whether this is no choice at all, or the AUTO of either kernroof or pystencils."""
    return ghost_layers is None or repr(ghost_layers) == "AUTO"


def ghost_layer_pairs(ghost_layers: Any, rank: int) -> list[list[int]]:
    """The layers below and above on each axis."""
    per_axis = list(ghost_layers) if isinstance(ghost_layers, Iterable) else [ghost_layers] * rank
    try:
        pairs = [
            [
                operator.index(count)
                for count in (axis if isinstance(axis, Iterable) else [axis] * 2)
            ]
            for axis in per_axis
        ]
        if len(pairs) == rank and all(len(pair) == 2 and min(pair) >= 0 for pair in pairs):
            return pairs
    except TypeError:
        pass
    raise KernelConstraintsError(
        f"ghost_layers is a count of at least 0, or a count or a pair of them for each of the "
        f"{rank} axes, got {ghost_layers!r}"
    )


def slice_axes(iteration_slice: Any) -> list[slice | sp.Expr]:
    """For each axis an index, or a slice whose bounds are expressions or None and whose step is
    an integer other than zero."""
    axes = iteration_slice if isinstance(iteration_slice, tuple | list) else [iteration_slice]
    return [_range(axis) if isinstance(axis, slice) else _bound(axis) for axis in axes]


def _range(axis: slice) -> slice:
    step = 1 if axis.step is None else axis.step
    if not hasattr(step, "__index__") or step == 0:
        raise KernelConstraintsError(f"a step of iteration_slice is a nonzero integer, got {step}")
    start, stop = (None if bound is None else _bound(bound) for bound in (axis.start, axis.stop))
    return slice(start, stop, operator.index(step))


def _bound(value: Any) -> sp.Expr:
    if isinstance(value, sp.Expr) and not value.is_number:
        return value
    if not hasattr(value, "__index__"):
        raise KernelConstraintsError(
            f"iteration_slice takes integers and integer expressions, got {value!r}"
        )
    return sp.Integer(operator.index(value))
