"""The second layer of a data handling: cells chosen by global slices, to fill, read and reduce."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils._dtypes import refuse_complex
from kernroof.stencils.datahandling._arrays import NamedArrays, count
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._store import Declaration, Store
from kernroof.stencils.datahandling._world import OPERATIONS, ROOT
from kernroof.stencils.slicing import normalize_slice

GhostLayers = bool | int | str
"""None or all of them, so many, or as many as the array of this name has."""


class Block:
    """One rank's part of some cells. `block[name]` is a view of them in that array."""

    def __init__(self, cells: Box, find: Callable[[str, Box], Any]) -> None:
        self._cells, self._find = cells, find

    @property
    def offset(self) -> tuple[int, ...]:
        """The global index of its first cell, which is negative for a ghost cell."""
        return self._cells.start

    @property
    def shape(self) -> tuple[int, ...]:
        return self._cells.shape

    @property
    def global_slice(self) -> tuple[slice, ...]:
        return tuple(slice(r.start, r.stop, None if r.step == 1 else r.step) for r in self._cells)

    @property
    def cell_index_arrays(self) -> tuple[NDArray[np.int32], ...]:
        """For each axis, the global index of every cell."""
        return self._mesh(np.int32(0))

    @property
    def midpoint_arrays(self) -> tuple[NDArray[np.float64], ...]:
        """For each axis, the position of every cell's centre: its index plus a half."""
        return self._mesh(np.float64(0.5))

    def _mesh(self, shift: Any) -> tuple[NDArray[Any], ...]:
        axes = [np.arange(r.start, r.stop, r.step, dtype=shift.dtype) + shift for r in self._cells]
        return tuple(np.meshgrid(*axes, indexing="ij"))

    def __getitem__(self, data_name: str) -> Any:
        return self._find(data_name, self._cells)

    def __setitem__(self, data_name: str, values: Any) -> None:
        self[data_name][...] = values

    def __repr__(self) -> str:
        return f"<Block of {self.shape} cells at {self.offset}>"


class Cells(NamedArrays):
    """A slice counts from the outermost ghost layer that `ghost_layers` includes, and a float in it
    is a fraction of the axis. An array on both devices is read where it was last written.

    As in pystencils, `inner_ghost_layers=True` gives `fill`, `min` and `max` all ghost layers.
    """

    def iterate(
        self,
        slice_obj: Any = None,
        gpu: bool = False,
        ghost_layers: GhostLayers = True,
        inner_ghost_layers: bool = True,
    ) -> Iterator[Block]:
        """This rank's block, if it has any of the cells.

        With ghost layers it has as many layers of halo, unless `inner_ghost_layers` is False.
        """
        ghost = self._layers(ghost_layers, self.default_ghost_layers)
        own = self._grid.owned().grown(ghost) if inner_ghost_layers else self._grid.owned(ghost)
        cells = self._selection(slice_obj, ghost).within(own)
        custom = self.custom_data_gpu if gpu else self.custom_data_cpu
        self._store(gpu).lend()

        def find(name: str, cells: Box) -> Any:
            if name in custom:
                return custom[name]
            declared = self._declaration(name)
            if cells.within(self._grid.domain.grown(declared.ghost)).size < cells.size:
                raise ValueError(
                    f"the block reaches beyond the {declared.ghost} ghost layers of {name!r}. "
                    f"Iterate with ghost_layers={name!r}."
                )
            store = self._holder(gpu, [declared.field.name])
            store.lend()
            if not gpu:
                self._newer_on_gpu.discard(declared.field.name)
            return store.part(declared, cells)

        return iter([Block(cells, find)] if cells.size else [])

    def fill(
        self,
        array_name: str,
        val: Any,
        value_idx: int | Sequence[int] | None = None,
        slice_obj: Any = None,
        ghost_layers: GhostLayers = False,
        inner_ghost_layers: bool = False,
        *,
        gpu: bool | None = None,
    ) -> None:
        """Sets cells, or one component of them, to a number or to one number for each component."""
        layers = inner_ghost_layers is True or ghost_layers
        name = self._declaration(array_name).field.name
        if gpu is None and name in self._host.stored and self.is_on_gpu(name):
            # The array with the newer values comes last, so that it is still the one to be read.
            gpu = name in self._newer_on_gpu
            self.fill(name, val, value_idx, slice_obj, layers, gpu=not gpu)
        declared, store, cells = self._choose(array_name, slice_obj, layers, gpu)
        self._note_written(store.memory.is_gpu, [name])
        view = store.part(declared, cells.within(self._grid.window(declared.ghost)))
        if value_idx is not None:
            component = tuple(value_idx) if isinstance(value_idx, Sequence) else (value_idx,)
            if len(component) != len(declared.components):
                raise ValueError(f"value_idx={value_idx} names no component of {declared.field!r}")
            view = view[(..., *component)]
        values = np.empty(view.shape[self.dim :], declared.dtype)
        if np.shape(val) not in ((), values.shape):
            raise ValueError(
                f"fill takes a number, or one for each component, but got the shape "
                f"{np.shape(val)} for {declared.field!r}. Set arrays through the blocks of iterate."
            )
        refuse_complex(val, declared.dtype, name)
        values[...] = val
        store.memory.fill(view, values)
        store.changed(declared.field.name)

    def gather_array(
        self,
        name: str,
        slice_obj: Any = None,
        ghost_layers: GhostLayers = False,
        all_gather: bool = False,
        *,
        gpu: bool | None = None,
    ) -> Any:
        """The cells as a read-only NumPy array on the root, or on all ranks; None on the others.

        An index keeps its axis, with length 1. The slice may go on to choose components. In one
        process it is a view of the host's array, so copy what must outlast the next step.
        """
        given = () if slice_obj is None else _as_tuple(slice_obj)
        spatial, components = given[: self.dim] or None, given[self.dim :]
        declared, store, cells = self._choose(name, spatial, ghost_layers, gpu)
        chosen = (slice(None),) * self.dim + components
        own = store.part(declared, cells.within(self._grid.owned(declared.ghost)))[chosen]
        whole = self._collect(store.memory.download(own), cells, declared, all_gather)
        if whole is not None:
            whole.flags.writeable = False
        return whole

    def min(
        self,
        array_name: str,
        slice_obj: Any = None,
        ghost_layers: GhostLayers = False,
        inner_ghost_layers: bool = False,
        reduce: bool = True,
        *,
        gpu: bool | None = None,
    ) -> Any:
        """The least value, on all ranks. Without `reduce`, that of this rank's cells or None."""
        layers = inner_ghost_layers is True or ghost_layers
        return self._reduced("min", reduce, *self._choose(array_name, slice_obj, layers, gpu))

    def max(
        self,
        array_name: str,
        slice_obj: Any = None,
        ghost_layers: GhostLayers = False,
        inner_ghost_layers: bool = False,
        reduce: bool = True,
        *,
        gpu: bool | None = None,
    ) -> Any:
        """The greatest value: see `min`."""
        layers = inner_ghost_layers is True or ghost_layers
        return self._reduced("max", reduce, *self._choose(array_name, slice_obj, layers, gpu))

    def reduce_float_sequence(
        self, sequence: Sequence[float], operation: str, all_reduce: bool = False
    ) -> NDArray[np.float64]:
        """Combines the ranks' numbers by "sum", "min" or "max". All ranks get the result."""
        return self._world.reduce(np.array(sequence, np.float64), _operation(operation))

    def reduce_int_sequence(
        self, sequence: Sequence[int], operation: str, all_reduce: bool = False
    ) -> NDArray[np.int64]:
        """As `reduce_float_sequence`, for integers."""
        return self._world.reduce(np.array(sequence, np.int64), _operation(operation))

    def _reduced(
        self, operation: str, reduce: bool, declared: Declaration, store: Store, cells: Box
    ) -> Any:
        if declared.dtype.kind == "c":
            raise ValueError(
                f"{declared.field.name!r} is complex, so it has no {operation}. "
                "Reduce its Abs in a kernel."
            )
        if not cells.size:
            raise ValueError(f"the slice has no cells of {declared.field.name!r} to reduce")
        own = store.part(declared, cells.within(self._grid.owned(declared.ghost)))
        with store.memory.current():
            value = declared.dtype.type(getattr(own, operation)().item()) if own.size else None
        if not reduce:
            return value
        values = np.array([own for own in self._world.all_objects(value) if own is not None])
        return getattr(values, operation)()

    def _collect(
        self, own: NDArray[Any], cells: Box, declared: Declaration, everywhere: bool
    ) -> Any:
        """Joins the parts of some cells that the ranks own."""
        world, ghost = self._world, declared.ghost
        if world.size == 1:
            return own
        purpose = f"gather {declared.field.name} {cells} {own.shape[self.dim :]}"
        if world.rank != ROOT and not everywhere:
            whole = None
        else:
            whole = np.empty(cells.shape + own.shape[self.dim :], own.dtype)
        if whole is None or world.rank != ROOT:
            world.transfer(purpose, [(ROOT, as_bytes(own))], [])
        else:
            boxes = [cells.within(self._grid.owned(ghost, rank)) for rank in range(world.size)]
            parts = [np.empty(box.shape + own.shape[self.dim :], own.dtype) for box in boxes[1:]]
            world.transfer(purpose, [], list(enumerate(map(as_bytes, parts), start=1)))
            for box, part in zip(boxes, [own, *parts], strict=True):
                whole[box.index(cells)] = part
        if whole is not None and everywhere:
            world.from_root(whole)
        return whole

    def _choose(
        self, name: str, slice_obj: Any, ghost_layers: GhostLayers, gpu: bool | None
    ) -> tuple[Declaration, Store, Box]:
        declared = self._declaration(name)
        name, ghost = declared.field.name, self._layers(ghost_layers, declared.ghost)
        if ghost > declared.ghost:
            raise ValueError(f"the array {name!r} has {declared.ghost} ghost layers, not {ghost}")
        return declared, self._readable(name, gpu), self._selection(slice_obj, ghost)

    def _layers(self, ghost_layers: GhostLayers, every: int) -> int:
        if isinstance(ghost_layers, str):
            return self._declaration(ghost_layers).ghost
        if isinstance(ghost_layers, bool | np.bool_):
            return every if ghost_layers else 0
        return count("ghost_layers", ghost_layers)

    def _selection(self, slice_obj: Any, ghost: int) -> Box:
        whole = self._grid.domain.grown(ghost)
        if slice_obj is None:
            return whole
        axes = []
        for cells, chosen in zip(whole, normalize_slice(slice_obj, whole.shape), strict=True):
            if not isinstance(chosen, slice) and chosen >= len(cells):
                raise IndexError(f"the index {chosen} lies beyond an axis of {len(cells)} cells")
            axes.append(cells[chosen if isinstance(chosen, slice) else slice(chosen, chosen + 1)])
        return Box(axes)


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of a contiguous array, and a copy of any other."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _as_tuple(slices: Any) -> tuple[Any, ...]:
    return tuple(slices) if isinstance(slices, tuple | list) else (slices,)


def _operation(name: str) -> str:
    if str(name).lower() not in OPERATIONS:
        raise ValueError(f"the operation is one of {', '.join(OPERATIONS)}, got {name!r}")
    return name.lower()
