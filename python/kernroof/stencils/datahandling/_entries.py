"""The lists of walls, sources and receivers on the whole domain, and one rank's share of them."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils._stages import Call
from kernroof.stencils.datahandling._grid import Box, Grid

Integers = NDArray[np.int64]

Contact = tuple[str, Sequence[int], int, bool]
"""A field, an offset, the number of a component, and whether that element is written."""


class Known(NamedTuple):
    """Entries as the extension takes them."""

    patterns: Sequence[Sequence[Contact]]
    indices: Integers
    kinds: Integers
    is_skipped: NDArray[np.bool_]
    elsewhere: list[tuple[int, int]] | None


@dataclass(frozen=True, eq=False)
class Entries:
    """Those of one call, which may run in any order."""

    patterns: Sequence[Sequence[Contact]]
    """By kind, what an entry touches around its cell."""
    cells: Integers
    """By entry and axis."""
    kinds: Integers
    ghost: int
    rows: Mapping[str, NDArray[Any]]
    """The kernel's arrays that have a row for each. Their indices are those of the whole array."""
    are_links: bool = False
    """Of these a rank knows only its own, and all that are not `far_from_faces`."""
    table: str | None = None
    """The array in which each fills a column, if they are receivers."""

    @functools.cached_property
    def _extents(self) -> tuple[Integers, Integers]:
        """The least and the greatest position that each touches."""
        centre = (0,) * self.cells.shape[1]
        offsets = [[centre, *(offset for _, offset, *_ in own)] for own in self.patterns]
        low, high = (np.array([end(own, axis=0) for own in offsets]) for end in (np.min, np.max))
        return self.cells + low[self.kinds], self.cells + high[self.kinds]

    def far_from_faces(self, grid: Grid) -> NDArray[np.bool_]:
        """Those that lie neither in another rank's halos, nor near a periodic end."""
        room, core = max(self.ghost, grid.halo), []
        for cells, size, is_periodic in zip(grid.owned(), grid.shape, grid.periodic, strict=True):
            start = cells.start + room if is_periodic or cells.start else -self.ghost
            stop = cells.stop - room if is_periodic or cells.stop < size else size + self.ghost
            core.append(range(start, stop))
        return self._lie_in(Box(core))

    def known(self, grid: Grid, wrapped: Grid) -> Known:
        """For passes whose halos are those of the `wrapped` grid."""
        ghost, axes = self.ghost, zip(grid.shape, grid.periodic, strict=True)
        inside = [(2 * ghost, size) if wraps else (0, size + 2 * ghost) for size, wraps in axes]
        elsewhere = inside if self.are_links else None
        is_skipped = ~self._have_places(wrapped)
        return Known(self.patterns, self.cells + ghost, self.kinds, is_skipped, elsewhere)

    def owned(self, grid: Grid) -> NDArray[np.bool_]:
        """Those whose own cell is this rank's."""
        return _inside(self.cells, grid.owned(self.ghost))

    def local_rows(self, wrapped: Grid, depths: Sequence[int]) -> dict[str, NDArray[Any]]:
        """Those of this rank's block and halos, in its arrays. A receiver counts on one rank."""
        window, usable = wrapped.owned(self.ghost).grown(depths), self._have_places(wrapped)
        images: list[Sequence[int]] = [[0]] * wrapped.dim
        for axis in np.flatnonzero(wrapped.periodic) if self.table is None else ():
            cells, size = wrapped.owned().grown(depths)[axis], wrapped.shape[axis]
            window = Box((*window[:axis], cells, *window[axis + 1 :]))
            images[axis] = range(cells.start // size * size, cells.stop, size)
        origin, parts = np.add(wrapped.window(self.ghost).start, self.ghost), []
        for shift in itertools.product(*images):
            image = window.shifted([-by for by in shift])
            chosen = usable & (self.owned(wrapped) if self.table else self._lie_in(image))
            parts.append({name: rows[chosen] for name, rows in self.rows.items()})
            _move(next(iter(parts[-1].values())), np.subtract(shift, origin))
        return {name: np.concatenate([part[name] for part in parts]) for name in self.rows}

    def _have_places(self, wrapped: Grid) -> NDArray[np.bool_]:
        """Halos take the place of the ghost cells where they wrap around."""
        layers = [0 if wraps else self.ghost for wraps in wrapped.periodic]
        return self._lie_in(wrapped.domain.grown(layers))

    def _lie_in(self, box: Box) -> NDArray[np.bool_]:
        return _inside(self._extents[0], box) & _inside(self._extents[1], box)


@dataclass(frozen=True)
class SplitCall(Call):
    """A call on the whole domain that is not just a sweep."""

    entries: Entries | None = None
    alone: Callable[[Mapping[str, Any]], None] | None = None
    """Carries it out on all ranks with these arguments, if it has a way of its own for that."""


def entries_of_points(
    call: Call, field: str, components: Sequence[int], dim: int, ghost: int, table: str | None
) -> Entries:
    """Of an `Inject`, or of a `Record` into a `table`. A kind has a bit for each axis on which the
    point lies between cells."""
    indices = call.own["entries_"]
    first, last = indices[:, :dim], indices[:, -1 - dim : -1]
    kinds = (last - first) @ (1 << np.arange(dim))
    patterns: list[list[Contact]] = [[] for _ in range(1 << dim)]
    for kind in np.unique(kinds):
        corners = itertools.product(*(range(1 + (kind >> axis & 1)) for axis in range(dim)))
        patterns[kind] = [(field, offset, own, False) for offset in corners for own in components]
        patterns[kind] += [] if table else [(field, (0,) * dim, own, True) for own in components]
    return Entries(patterns, first - ghost, kinds, ghost, call.own, table=table)


def _inside(cells: Integers, box: Box) -> NDArray[np.bool_]:
    stops = [along.stop for along in box]
    return np.asarray(((box.start <= cells) & (cells < stops)).all(axis=1))


def _move(indices: NDArray[Any], shift: Integers) -> None:
    """A link has a member for each axis, and a point a column for each axis of each corner."""
    for axis, by in enumerate(shift):
        if indices.dtype.names:
            indices["xyz"[axis]] += by
        else:
            indices[:, axis : -1 : len(shift)] += by
