"""The arrays of a data handling on one device, and work that is bound to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, Protocol, TypeVar

import numpy as np

from kernroof.stencils import _layout
from kernroof.stencils._field import Field
from kernroof.stencils.datahandling._grid import Box, Grid
from kernroof.stencils.datahandling._memory import Host, Shape

T = TypeVar("T")

# Far more than the turns that swapped arrays take, and few enough to let go of replaced ones.
_MOST_BINDINGS = 32


@dataclass(frozen=True)
class Declaration:
    """What `add_array` was told. The field has the shape of the whole array, on every rank."""

    field: Field
    dtype: np.dtype[Any]
    ghost: int
    layout: _layout.Layout
    alignment: int

    @property
    def components(self) -> tuple[int, ...]:
        return self.field.index_shape

    def shape(self, cells: Box) -> Shape:
        """How an array that holds these cells lies in memory."""
        dim, shape = len(cells), cells.shape + self.components
        order = (
            _layout.axis_order(self.layout, len(shape)) if self.components else self.field.layout
        )
        # Padding would tear the components of a cell from those of the next.
        return Shape(shape, self.dtype, order, self.alignment * (order[-1] < dim))


class Arrays(dict[str, Any]):
    """Arrays by name, which are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no array named {name!r}") from None


class Views(Arrays):
    """Parts of larger arrays, so assigning to one copies into it."""

    def __setitem__(self, name: str, values: Any) -> None:
        if values is not self[name]:
            self[name][...] = values


class Pending(Protocol):
    """An exchange that has been started."""

    @property
    def arrays(self) -> frozenset[int]:
        """The id() of each that it fills."""

    def finish(self) -> None: ...


class Store:
    """One rank's arrays on one device."""

    def __init__(self, grid: Grid, memory: Host) -> None:
        self.grid, self.memory = grid, memory
        self.stored = Arrays()
        """The arrays of `grid.window`."""
        self.visible = Views() if any(grid.is_split) else self.stored
        """The block, with as many layers around it as the array has ghost layers."""
        self.pending: list[Pending] = []
        self.fresh: dict[int, int] = {}
        """How deeply other ranks' halos still equal this rank's cells, by the array's id()."""

    def add(self, declared: Declaration, touch: bool) -> None:
        window = self.grid.window(declared.ghost)
        visible = self.grid.owned().grown(declared.ghost)
        shape = declared.shape(window)
        if shape.row_alignment:
            row = shape.order[-1]
            shape = shape._replace(lead=self.grid.owned()[row].start - window[row].start)
        array = self.stored[declared.field.name] = self.memory.zeros(shape, self.grid.dim * touch)
        if self.visible is not self.stored:
            self.visible.update({declared.field.name: array[visible.index(window)]})

    def swap(self, first: str, second: str) -> None:
        stored, visible = self.stored, self.visible
        stored[first], stored[second] = stored[second], stored[first]
        if visible is not stored:
            dict.update(visible, {first: visible[second], second: visible[first]})

    def part(self, declared: Declaration, cells: Box) -> Any:
        """A view of some stored cells."""
        self.settle()
        return self.stored[declared.field.name][cells.index(self.grid.window(declared.ghost))]

    def settle(self) -> None:
        """Waits for the exchanges that have been started. Other ranks need not call it."""
        while self.pending:
            self.pending.pop(0).finish()

    def changed(self, name: str) -> None:
        """Notes that other ranks' copies of an array's cells are out of date."""
        self.fresh.pop(id(self.stored[name]), None)

    def lend(self) -> None:
        """Makes the arrays ready for the program, which may then change any of them."""
        self.settle()
        self.fresh.clear()

    def is_fresh(self, names: Sequence[str], depth: int) -> bool:
        for name in names:  # noqa: SIM110, as a generator takes three times as long
            if self.fresh.get(id(self.stored[name]), -1) < depth:
                return False
        return True


class Following(Generic[T]):
    """Something that is made for named arrays, and again when swaps put others under the names."""

    def __init__(self, store: Store, names: Sequence[str], make: Callable[[dict[str, Any]], T]):
        self._array, self._names, self._make = store.stored.__getitem__, tuple(names), make
        # Holding the arrays keeps their ids from being used again.
        self._made: dict[tuple[int, ...], tuple[T, object]] = {}

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a boundary handling or a synchronization cannot be copied, since the copy would work "
            "on the original's arrays. Make a new one for the copied data handling."
        )

    def current(self) -> T:
        key = tuple(map(id, map(self._array, self._names)))
        try:
            return self._made[key][0]
        except KeyError:
            pass
        if len(self._made) == _MOST_BINDINGS:
            self._made.clear()
        arrays = {name: self._array(name) for name in self._names}
        self._made[key] = (self._make(arrays), arrays)
        return self._made[key][0]
