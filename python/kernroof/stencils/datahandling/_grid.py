"""The domain, and how it is cut into one block for each rank.

Every position here is global, and counts from the first inner cell, so ghost cells below it are
negative. The ranks together hold one array with ghost layers around the whole domain. Each of its
cells has exactly one *owner*; the *halo* of a block is copies of other ranks' cells.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

# A face across the fastest axis is gathered an element at a time, where others are whole rows.
_STRIDED_FACE_COST = 4


class Box(tuple[range, ...]):
    """A range of cells on each axis."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self))

    @property
    def start(self) -> tuple[int, ...]:
        return tuple(cells.start for cells in self)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def within(self, other: "Box") -> "Box":
        """Those of its cells that lie in `other`, whose steps are 1."""
        return Box(map(_within, self, other))

    def grown(self, layers: int | Sequence[int]) -> "Box":
        by_axis = [layers] * len(self) if isinstance(layers, int) else layers
        return Box(range(r.start - n, r.stop + n) for r, n in zip(self, by_axis, strict=True))

    def shifted(self, offset: Sequence[int]) -> "Box":
        return Box(
            range(r.start + n, r.stop + n, r.step) for r, n in zip(self, offset, strict=True)
        )

    def index(self, holder: "Box") -> tuple[slice, ...]:  # type: ignore[override]
        """Selects it from an array that holds the cells of `holder`."""
        return tuple(map(_index, self, holder))


def _within(cells: range, bounds: range) -> range:
    skipped = max(0, -((cells.start - bounds.start) // cells.step))
    start = cells.start + skipped * cells.step
    return range(start, max(start, min(cells.stop, bounds.stop)), cells.step)


def _index(cells: range, holder: range) -> slice:
    if not cells:
        return slice(0, 0)
    return slice(holder.index(cells[0]), holder.index(cells[-1]) + 1, cells.step // holder.step)


@dataclass(frozen=True)
class Grid:
    """The domain as one rank sees it. Ranks are numbered with the last axis fastest."""

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    parts: tuple[int, ...]
    """The number of blocks along each axis."""
    halo: int
    """The least depth of the halos that arrays have room for."""
    rank: int

    @property
    def dim(self) -> int:
        return len(self.shape)

    @cached_property
    def domain(self) -> Box:
        return Box(map(range, self.shape))

    @cached_property
    def is_split(self) -> tuple[bool, ...]:
        return tuple(count > 1 for count in self.parts)

    @cached_property
    def cuts(self) -> list[list[int]]:
        """By axis, the first cell of each block, and then the number of all cells."""
        axes = zip(self.shape, self.parts, strict=True)
        return [[size * at // count for at in range(count + 1)] for size, count in axes]

    @cached_property
    def place(self) -> tuple[int, ...]:
        """The position of this rank's block among the blocks."""
        return self._place_of(self.rank)

    def _place_of(self, rank: int) -> tuple[int, ...]:
        return tuple(rank // math.prod(self.parts[a + 1 :]) % n for a, n in enumerate(self.parts))

    def owned(self, ghost: int = 0, rank: int | None = None) -> Box:
        """A rank's block, with the ghost layers of the domain that it touches."""
        place = self.place if rank is None else self._place_of(rank)
        return Box(
            range(cuts[at] - ghost * (at == 0), cuts[at + 1] + ghost * (at + 2 == len(cuts)))
            for cuts, at in zip(self.cuts, place, strict=True)
        )

    def window(self, ghost: int, rank: int | None = None) -> Box:
        """The cells that a rank stores of an array."""
        return self.owned(0, rank).grown(self.depths(ghost, self.halo))

    def depths(self, ghost: int, halo: int) -> tuple[int, ...]:
        """By axis, the layers around a block with these ghost layers and at least this halo."""
        return tuple(max(ghost, halo * is_split) for is_split in self.is_split)


def cheapest_parts(
    shape: Sequence[int], periodic: Sequence[bool], ranks: int, order: Sequence[int]
) -> tuple[int, ...]:
    """The cut for which a rank exchanges least. `order` lists the axes, slowest first."""

    def cost(parts: tuple[int, ...]) -> tuple[float, list[int]]:
        block = [size / count for size, count in zip(shape, parts, strict=True)]
        cells = 0.0
        for axis, count in enumerate(parts):
            faces = 0 if count == 1 else 1 if count == 2 and not periodic[axis] else 2
            weight = _STRIDED_FACE_COST if axis == order[-1] else 1
            cells += faces * weight * math.prod(block[:axis] + block[axis + 1 :])
        return round(cells, 6), [-parts[axis] for axis in order]

    cuts = [cut for cut in _factorings(ranks, len(shape)) if all(map(int.__le__, cut, shape))]
    if not cuts:
        raise ValueError(
            f"a domain of {tuple(shape)} cells cannot be cut into {ranks} blocks of at least one "
            "cell. Start fewer ranks."
        )
    return min(cuts, key=cost)


def _factorings(product: int, count: int) -> Iterator[tuple[int, ...]]:
    divisors = [n for n in range(1, product + 1) if product % n == 0]
    for first in itertools.product(divisors, repeat=count - 1):
        if product % math.prod(first) == 0:
            yield (*first, product // math.prod(first))
