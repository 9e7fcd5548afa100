"""Fields of other shapes than the grid's: those that lack an axis, lie on faces or are finer."""

import math
import operator
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import sympy as sp

from kernroof._native import KernelConstraintsError
from kernroof.stencils._symbols import COORDINATES

KEYWORDS = ("axes", "faces", "refinement", "ghost_layers")
_LETTERS = "xyz"
_FINEST = 1024


class Sampling(NamedTuple):
    """The elements of a field along one of its axes."""

    along: int
    """The axis of the grid that they lie along."""
    refinement: Fraction = Fraction(1)
    """How many there are for each cell."""
    faces: bool = False
    """Whether there is one more."""


class Shaping(NamedTuple):
    """How the array of a field lies on the grid."""

    axes: tuple[Sampling, ...]
    ghost_layers: int = 0
    """Those at each end that are not refined, and that the grid has too."""

    def __str__(self) -> str:
        def text(own: Sampling) -> str:
            refined = f" refined by {own.refinement}" * (own.refinement != 1)
            return _LETTERS[own.along] + " faces" * own.faces + refined

        ghost = f" within {self.ghost_layers} ghost layers" * bool(self.ghost_layers)
        return f"along {', '.join(map(text, self.axes))}{ghost}"


def declared(
    name: str,
    rank: int,
    axes: Any = None,
    faces: Any = None,
    refinement: Any = None,
    ghost_layers: Any = None,
) -> Shaping | None:
    """What the keywords say of a field with so many spatial axes, if they say anything."""
    if axes is None and faces is None and refinement is None and ghost_layers is None:
        return None
    along = list(range(rank)) if axes is None else _axis_numbers(name, "axes", axes)
    if len(along) != rank or along != sorted(set(along)) or rank > len(_LETTERS):
        raise ValueError(
            f"the field {name!r} has {rank} spatial axes, so axes= names as many of the grid's "
            f"three, in rising order, but got {axes!r}"
        )
    is_all_or_none = faces is None or isinstance(faces, bool)
    on_faces = along * bool(faces) if is_all_or_none else _axis_numbers(name, "faces", faces)
    if not {*on_faces} <= {*along}:
        raise ValueError(f"the field {name!r} has faces={faces!r}, but only the axes {along}")
    factors = _factors(name, rank, 1 if refinement is None else refinement)
    layers = 0 if ghost_layers is None else ghost_layers
    if not hasattr(layers, "__index__") or layers < 0 or (layers and refinement is None):
        raise ValueError(
            f"ghost_layers= of the field {name!r} counts the layers that its refinement= leaves "
            f"alone, but got {ghost_layers!r}. To choose cells, give it to create_kernel."
        )
    own = (Sampling(a, factor, a in on_faces) for a, factor in zip(along, factors, strict=True))
    return Shaping(tuple(own), operator.index(layers))


def _axis_numbers(name: str, keyword: str, given: Any) -> list[int]:
    axes = list(given) if isinstance(given, Iterable) else [given]
    numbers = {axis: at for at, letter in enumerate(_LETTERS) for axis in (at, letter)}
    if not all(isinstance(axis, str) or hasattr(axis, "__index__") for axis in axes) or any(
        isinstance(axis, bool) or axis not in numbers for axis in axes
    ):
        raise ValueError(
            f'{keyword}= of the field {name!r} takes axes of the grid, as in 2, (0, 1) or "xy", '
            f"but got {given!r}"
        )
    return [numbers[axis] for axis in axes]


def _factors(name: str, rank: int, given: Any) -> list[Fraction]:
    try:
        values = [float(own) for own in (given if isinstance(given, Iterable) else [given] * rank)]
        factors = [Fraction(value).limit_denominator(_FINEST) for value in values]
    except (TypeError, ValueError, OverflowError):
        values, factors = [], []
    are_whole = all(0 < own <= _FINEST and 1 in own.as_integer_ratio() for own in factors)
    if len(factors) != rank or not are_whole or values != [float(own) for own in factors]:
        raise ValueError(
            f"refinement= of the field {name!r} takes a whole number up to {_FINEST} or its "
            f"reciprocal, or one for each of {rank} axes, but got {given!r}"
        )
    return factors


def shaping_of(field: Any) -> Shaping:
    """That of any field, also of pystencils'."""
    own: Shaping | None = getattr(field, "shaping", None)
    return own or Shaping(tuple(map(Sampling, range(field.spatial_dimensions))))


def axes_of(field: Any) -> list[int]:
    """For each spatial axis of a field, that of the grid which it lies along."""
    return [own.along for own in shaping_of(field).axes]


class Grid:
    """The axes of one kernel, each with the cells of its coarsest field."""

    def __init__(self, fields: Sequence[Any]) -> None:
        """The `fields` are those that lie on it."""
        self._coarsest: dict[int, Fraction] = {}
        for own in (own for field in fields for own in shaping_of(field).axes):
            known = self._coarsest.get(own.along, own.refinement)
            self._coarsest[own.along] = min(known, own.refinement)
        used = sorted(self._coarsest)
        is_declared = all(getattr(field, "shaping", None) for field in fields)
        self.axes = used if is_declared else list(range(1 + used[-1]))
        """Those of the user's grid that it has, which the description numbers from zero."""
        self.unrefined_layers = self._common_layers(fields)

    def described(self, field: Any) -> list[dict[str, Any]]:
        """The axes of a field as the description has them. An ordinary field has none."""
        axes = [
            Sampling(self.axes.index(own.along), self._refinement(field, own), own.faces)
            for own in shaping_of(field).axes
        ]
        is_whole = len(axes) == len(self.axes)
        if is_whole and axes == [Sampling(axis) for axis in range(len(axes))]:
            return []
        # An axis that is missing by mistake is refused with the kernel.
        if not is_whole and not getattr(field, "shaping", None):
            return []
        return [own._asdict() | {"refinement": int(own.refinement)} for own in axes]

    def number_of(self, coordinate: int) -> int:
        """That of an axis of the user's grid in the description."""
        if coordinate in self.axes:
            return self.axes.index(coordinate)
        if coordinate < len(self.axes):
            raise KernelConstraintsError(
                f"the kernel uses the coordinate of axis {coordinate}, but its fields have only "
                f"the axes {self.axes}"
            )
        return coordinate

    def _refinement(self, field: Any, own: Sampling) -> Fraction:
        factor = own.refinement / self._coarsest[own.along]
        if factor.denominator != 1:
            raise KernelConstraintsError(
                f"the field {field!r} is {factor} times as fine as the kernel's coarsest along "
                f"axis {own.along}, but must be a whole number of times"
            )
        return factor

    def _common_layers(self, fields: Sequence[Any]) -> int:
        axes = [own for field in fields for own in shaping_of(field).axes]
        if all(own.refinement == self._coarsest[own.along] for own in axes):
            return 0
        return _ghost_layers(fields)


def _ghost_layers(fields: Sequence[Any]) -> int:
    """Those that the fields with a refinement agree on."""
    shapings = [shaping_of(field) for field in fields]
    layers = {
        own.ghost_layers
        for own in shapings
        if own.ghost_layers or any(axis.refinement != 1 for axis in own.axes)
    }
    if len(layers) > 1:
        raise KernelConstraintsError(
            f"fields of different refinements must have the same ghost_layers=, but got {fields}"
        )
    return max(layers, default=0)


def interpolate(source: Any, to: Any) -> sp.Expr:
    """The value of `source` where the current element of the field `to` lies.

    It is linear along each axis, between cells and faces and between grids of different
    refinements, for a kernel that writes `to`. `source` is a field, or one component of its centre.
    """
    access = source if hasattr(source, "field") else getattr(source, "center", None)
    target = getattr(to, "field", to)
    if access is None or any(access.offsets) or not hasattr(target, "spatial_dimensions"):
        raise TypeError(
            f"interpolate takes a field or its centre, and another field, got {source!r} and {to!r}"
        )
    places = {own.along: own for own in shaping_of(target).axes}
    ghost, axes = _ghost_layers([access.field, target]), shaping_of(access.field).axes

    def between(offsets: tuple[int, ...]) -> sp.Expr:
        if len(offsets) == len(axes):
            return access.get_shifted(*offsets)
        own = axes[len(offsets)]
        phases = _weights(own, places.get(own.along, own))
        sums = [sum(w * between((*offsets, at)) for at, w in phase.items()) for phase in phases]
        phase = sp.Mod(COORDINATES[own.along] - ghost, len(sums))
        choices = [(value, sp.Eq(phase, at)) for at, value in enumerate(sums[:-1])]
        return sp.Piecewise(*choices, (sums[-1], True))

    return between(())


def _weights(source: Sampling, target: Sampling) -> list[dict[int, sp.Rational]]:
    """For each of the target's elements in one of the source's: the weight of each offset."""
    ratio, weights = source.refinement / target.refinement, []
    source_shift, target_shift = (Fraction(not own.faces, 2) for own in (source, target))
    for phase in range(ratio.denominator):
        place = (phase + target_shift) * ratio - source_shift - math.floor(phase * ratio)
        low = math.floor(place)
        share = sp.Rational(*(place - low).as_integer_ratio())
        weights.append({at: w for at, w in ((low, 1 - share), (low + 1, share)) if w})
    return weights
