"""The layer of a data handling that writes and reads files. Only the root touches them."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils.datahandling import _checkpoint, _vtk
from kernroof.stencils.datahandling._arrays import count
from kernroof.stencils.datahandling._cells import Cells, GhostLayers, as_bytes
from kernroof.stencils.datahandling._checkpoint import Checkpoint
from kernroof.stencils.datahandling._files import PathLike, write_on_root
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._store import Declaration
from kernroof.stencils.datahandling._world import ROOT


class Output(Cells):
    """Checkpoints and VTK files, which are the same for any number of ranks."""

    _loads = 0
    """Tells those who derive something from an array that it may have changed."""

    def save_all(
        self, filename: PathLike, compressed: bool = True, synchronise_data: bool = True
    ) -> None:
        """Writes all arrays to one .npz file, whole or not at all.

        With `synchronise_data`, an array that is on the GPU is copied to the host first.
        """
        if synchronise_data:
            self.all_to_cpu()
        arrays = ((name, self.gather_array(name, ghost_layers=True)) for name in self._declared)
        write_on_root(
            self._world,
            _checkpoint.with_suffix(filename),
            arrays,
            lambda file: _checkpoint.write(file, self.shape, arrays, compressed),
            self._declared,
        )

    def load_all(self, filename: PathLike, synchronise_data: bool = True) -> None:
        """Reads the arrays from a file of `save_all`, or of pystencils: all of them or none.

        An array that the file lacks keeps its values, with a warning. With `synchronise_data`, one
        that was read is copied to the GPU.
        """
        world, arrays = self._world, list(self._declared.values())
        opened = world.on_root(lambda: Checkpoint(filename, self.shape, arrays))
        try:
            names = world.all_objects(opened.names if opened else [])[ROOT]
            staged = {name: self._read(opened, self._declared[name]) for name in names}
        finally:
            if opened:
                opened.close()
        missing = [name for name in self._declared if name not in staged]
        if missing:
            message = (
                f"the checkpoint {os.fspath(filename)!r} lacks {missing}, which stay as they are"
            )
            warnings.warn(message, stacklevel=2)
        for name, values in staged.items():
            declared, store = self._declared[name], self._readable(name)
            store.memory.upload(store.part(declared, self._loaded(declared, world.rank)), values)
            store.changed(name)
            if synchronise_data:
                self.to_gpu(name)
        self._loads += 1

    def _loaded(self, declared: Declaration, rank: int) -> Box:
        whole = self._grid.domain.grown(declared.ghost)
        return self._grid.window(declared.ghost, rank).within(whole)

    def _read(self, opened: Checkpoint | None, declared: Declaration) -> NDArray[Any]:
        """This rank's part of an array, with its halos."""
        world, whole = self._world, self._grid.domain.grown(declared.ghost)
        values = world.on_root(lambda: opened.read(declared.field.name) if opened else None)
        if values is None:
            own = np.empty(
                self._loaded(declared, world.rank).shape + declared.components, declared.dtype
            )
            world.wait(world.post("load", [], [(ROOT, as_bytes(own))]))
            return own
        own, *others = (values[self._loaded(declared, it).index(whole)] for it in range(world.size))
        world.wait(world.post("load", list(enumerate(map(as_bytes, others), start=1)), []))
        return own.copy("K") if others else own

    def create_vtk_writer(
        self, file_name: PathLike, data_names: Sequence[str], ghost_layers: GhostLayers = False
    ) -> Callable[[int], None]:
        """A function of the step, which writes the arrays to `file_name_00000012.vti`."""
        names = [data_names] if isinstance(data_names, str) else data_names
        arrays = [self._declaration(name) for name in names]
        ghost = self._layers(ghost_layers, min((it.ghost for it in arrays), default=0))
        columns = [
            column
            for it in arrays
            for column in _vtk.columns(it.field.name, it.dtype, it.components, self.dim)
        ]

        def values() -> Iterator[Any]:
            for declared in arrays:
                whole = self.gather_array(declared.field.name, ghost_layers=ghost)
                yield from [] if whole is None else _vtk.split(whole, self.dim)

        return self._vtk_writer(file_name, ghost, columns, values)

    def create_vtk_writer_for_flag_array(
        self,
        file_name: PathLike,
        data_name: str,
        masks_to_name: Mapping[Any, str],
        ghost_layers: GhostLayers = False,
    ) -> Callable[[int], None]:
        """As `create_vtk_writer`, with an array for each mask: 1 where a cell has a bit of it."""
        declared, masks = self._declaration(data_name), dict(masks_to_name)
        ghost, byte = self._layers(ghost_layers, declared.ghost), np.dtype(np.uint8)
        columns = [_vtk.columns(name, byte, (), self.dim)[0] for name in masks.values()]

        def values() -> Iterator[Any]:
            flags = self.gather_array(data_name, ghost_layers=ghost)
            yield from [] if flags is None else (flags & mask != 0 for mask in masks)

        return self._vtk_writer(file_name, ghost, columns, values)

    def _vtk_writer(
        self,
        file_name: PathLike,
        ghost: int,
        columns: Sequence[_vtk.Column],
        values: Callable[[], Iterator[Any]],
    ) -> Callable[[int], None]:
        cells, names = self._grid.domain.grown(ghost), [column.name for column in columns]
        if len(set(names)) < len(names):
            raise ValueError(f"the arrays of a VTK file need different names, got {names}")

        def writer(step: int) -> None:
            path, arrays = f"{os.fspath(file_name)}_{count('step', step):08d}.vti", values()
            write_on_root(
                self._world,
                path,
                arrays,
                lambda file: _vtk.write(file, cells.shape, cells.start, columns, arrays),
            )

        return writer
