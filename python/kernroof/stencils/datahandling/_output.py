"""The layer of a data handling that writes and reads files. Only the root touches them."""

import os
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils.datahandling import _checkpoint, _custom, _vtk
from kernroof.stencils.datahandling._arrays import count
from kernroof.stencils.datahandling._cells import Cells, GhostLayers, as_bytes
from kernroof.stencils.datahandling._checkpoint import Checkpoint, CheckpointError, Notes
from kernroof.stencils.datahandling._files import PathLike, write_on_root
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._store import Declaration
from kernroof.stencils.datahandling._walls import Owner, Translation, UnknownOwner, distinct_pairs
from kernroof.stencils.datahandling._world import ROOT


class Output(Cells):
    """Checkpoints and VTK files, which are the same for any number of ranks."""

    _loads = 0
    """Tells those who derive something from an array that it may have changed."""

    def save_all(
        self,
        filename: PathLike,
        compressed: bool = True,
        synchronise_data: bool = True,
        *,
        without: Collection[str] = (),
    ) -> None:
        """Writes all arrays and custom data to one .npz file, whole or not at all.

        With `synchronise_data`, what is on the GPU is copied to the host first. `without` names
        custom data that is not to be saved.
        """
        if synchronise_data:
            self.all_to_cpu()
        owners: dict[str, list[Owner]] = {}
        for walls in self._walls:
            owners.setdefault(walls.flag_array_name, []).extend(walls._owners())
        notes = Notes(
            owners, *self._packed_custom_data([without] if isinstance(without, str) else without)
        )
        arrays = (
            (name, self.gather_array(name, ghost_layers=True, gpu=name not in self._host.stored))
            for name in self._declared
        )
        write_on_root(
            self._world,
            _checkpoint.with_suffix(filename),
            arrays,
            lambda file: _checkpoint.write(file, self.shape, arrays, notes, compressed),
        )

    def _packed_custom_data(
        self, without: Collection[str]
    ) -> tuple[dict[str, Any], list[NDArray[Any]]]:
        packed: dict[str, Any] = {}
        arrays: list[NDArray[Any]] = []
        for name in (name for name in self.custom_data_names if name not in without):
            known, obstacle = len(arrays), None
            try:
                packed[name] = _custom.packed(self.custom_data_cpu[name], arrays)
            except KeyError:
                obstacle = "it is only on the GPU"
            except (TypeError, RecursionError) as error:
                obstacle = str(error)
            sums = [(array.shape, zlib.crc32(array.tobytes())) for array in arrays[known:]]
            states = self._world.all_objects((obstacle, repr((packed.get(name), sums))))
            obstacle = states[ROOT][0] if len(set(states)) == 1 else "it differs between ranks"
            if obstacle:
                raise CheckpointError(
                    f"the custom data {name!r} cannot be saved, since {obstacle}. Keep it as "
                    "numbers, text, NumPy arrays, and lists, tuples and dicts of them, or save it "
                    f"yourself and pass without=[{name!r}]."
                )
        return packed, arrays

    def load_all(
        self, filename: PathLike, synchronise_data: bool = True, *, trust_flags: bool = False
    ) -> None:
        """Reads a file of `save_all`, or of pystencils: all of it or nothing.

        What the file lacks keeps its values, with a warning. With `synchronise_data`, what was read
        is copied to the GPU. Each boundary gets the cells that it had, in whatever order they have
        been set here; `trust_flags` instead takes the file's flags as they are.
        """
        world, arrays = self._world, list(self._declared.values())
        opened = world.on_root(lambda: Checkpoint(filename, self.shape, arrays))
        try:
            contents = world.on_root(
                lambda: (
                    opened
                    and (opened.names, opened.owners, opened.custom_data(self.custom_data_cpu))
                )
            )
            names, owners, custom = world.all_objects(contents)[ROOT] or ([], {}, {})
            staged = {name: self._read(opened, self._declared[name]) for name in names}
        finally:
            if opened:
                opened.close()
        flag_arrays = staged.keys() & {handling.flag_array_name for handling in self._walls}
        for name in [] if trust_flags else sorted(flag_arrays):
            try:
                staged[name] = self._translated_flags(name, staged[name], owners.get(name))
            except UnknownOwner as unknown:
                raise CheckpointError(
                    f"the checkpoint {os.fspath(filename)!r} has cells of {unknown} in {name!r}, "
                    "and it cannot be told which boundary here that is. Set all its boundaries "
                    "before loading, with the names or on the cells that they had. If they are "
                    "set in the order in which they were, pass trust_flags=True."
                ) from None
        missing = [
            name
            for name in (*self._declared, *self.custom_data_names)
            if name not in staged | custom
        ]
        if missing:
            message = (
                f"the checkpoint {os.fspath(filename)!r} lacks {missing}, which stay as they are"
            )
            warnings.warn(message, stacklevel=2)
        for name, values in staged.items():
            self._newer_on_gpu.discard(name)
            declared, store = self._declared[name], self._readable(name)
            store.memory.upload(store.part(declared, self._loaded(declared, world.rank)), values)
            store.changed(name)
        for name, value in custom.items():
            self.custom_data_cpu[name] = _custom.restored(self.custom_data_cpu[name], value)
        self._loads += 1
        for name in (*staged, *custom) if synchronise_data else ():
            self.to_gpu(name)

    def _translated_flags(
        self, name: str, flags: NDArray[Any], saved: Sequence[Owner] | None
    ) -> NDArray[Any]:
        declared, walls = (
            self._declared[name],
            [handling for handling in self._walls if handling.flag_array_name == name],
        )
        owned, loaded = self._grid.owned(declared.ghost), self._loaded(declared, self._world.rank)
        pairs = distinct_pairs(flags[owned.index(loaded)], self._host.part(declared, owned))
        cells = set().union(*self._world.all_objects(pairs))
        own = [owner for handling in walls for owner in handling._owners()]
        return Translation(saved, own, walls[0]._reserved_flags(), cells)(flags)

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
            world.transfer("load", [], [(ROOT, as_bytes(own))])
            return own
        own, *others = (
            values[self._loaded(declared, rank).index(whole)] for rank in range(world.size)
        )
        world.transfer("load", list(enumerate(map(as_bytes, others), start=1)), [])
        return own.copy("K") if others else own

    def create_vtk_writer(
        self, file_name: PathLike, data_names: Sequence[str], ghost_layers: GhostLayers = False
    ) -> Callable[[int], None]:
        """A function of the step, which writes the arrays to `file_name_00000012.vti`."""
        names = [data_names] if isinstance(data_names, str) else data_names
        arrays = [self._declaration(name) for name in names]
        ghost = self._layers(ghost_layers, min((declared.ghost for declared in arrays), default=0))
        columns = [
            column
            for declared in arrays
            for column in _vtk.columns(
                declared.field.name, declared.dtype, declared.components, self.dim
            )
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
