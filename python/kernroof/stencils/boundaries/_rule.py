"""One boundary's kernel, and the lists that it runs over on this rank."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernroof._native import BoundKernel
from kernroof.stencils._assignments import flatten_assignments
from kernroof.stencils._dtypes import create_type
from kernroof.stencils._field import Field, FieldType
from kernroof.stencils._kernel import create_kernel
from kernroof.stencils._symbols import TypedSymbol
from kernroof.stencils.boundaries._data import BoundaryDataSetter
from kernroof.stencils.boundaries._links import Integers, Links, inside
from kernroof.stencils.boundaries._order import Pattern
from kernroof.stencils.boundaries.boundaryconditions import Boundary, BoundaryOffsetInfo
from kernroof.stencils.datahandling import DataHandling
from kernroof.stencils.datahandling._exchange import Exchange
from kernroof.stencils.datahandling._footprint import Footprint, common_ghost_layers, is_on_grid
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._halos import Wrap
from kernroof.stencils.datahandling._local_kernel import LocalKernel
from kernroof.stencils.datahandling._store import Following

_LIST = "indexField"


class _Round(NamedTuple):
    """Links that may run in any order, after the halos that any rank's links read are filled."""

    halos: list[str]
    depth: int
    exchange: Exchange | None
    kernel: Following[BoundKernel] | None


class Rule:
    """All ranks must make the same calls."""

    def __init__(
        self,
        boundary: Boundary,
        dh: DataHandling,
        field_name: str,
        stencil: Integers,
        on_gpu: bool,
        options: Mapping[str, Any],
    ) -> None:
        """`options` are those of `create_kernel`."""
        self._boundary, self._dh, self._stencil = boundary, dh, stencil
        self._declared = declared = dh._declaration(field_name)
        self._whole = dh._grid.domain.grown(declared.ghost)
        members: list[tuple[str, Any]] = [(name, np.int32) for name in (*"xyz"[: dh.dim], "dir")]
        members += [(name, str(create_type(dtype))) for name, dtype in boundary.additional_data]
        self._dtype = np.dtype(members, align=True)

        entries = Field.create_generic(_LIST, 1, self._dtype, field_type=FieldType.INDEXED)
        direction = TypedSymbol("dir", "int32")
        assignments = boundary(declared.field, direction_symbol=direction, index_field=entries)
        assignments = flatten_assignments(assignments)
        callback = boundary.additional_data_init_callback
        self.text = f"{assignments} {getattr(callback, '__qualname__', '')}"
        """What tells it from other boundaries in a checkpoint."""
        rule = [
            *BoundaryOffsetInfo(stencil.tolist()).get_array_declarations(),
            {direction: entries[0]("dir")},
            assignments,
        ]
        rule = [assignment for part in rule for assignment in flatten_assignments(part)]
        options = {**options, "index_field": entries, "function_name": boundary.name}
        kernel = create_kernel(rule, **options, skip_independence_check=True)
        shapes = {name: field.shape for name, field in dh.fields.items()}
        self._footprint = footprint = Footprint(kernel, shapes)
        self._names = [name for name in footprint.fields if name in shapes]
        self._store = dh._holder(on_gpu, self._names)
        self._pattern = self._known_pattern()
        if self._pattern is None:
            # Only the kernel can then tell whether links meet, and it must look in every call.
            kernel = create_kernel(rule, **options)
        self.kernel, self._bind = kernel, kernel.compile().bind
        self._keywords = {"stream", *(it.name for it in kernel.parameters)}
        if dh._world.size > 1:
            common_ghost_layers(footprint, dh._declared, dh.dim)
            self._bind = LocalKernel(
                kernel, footprint, dh._grid, declared.ghost, False
            ).with_arguments
        self._rounds: list[_Round] = []

    def _known_pattern(self) -> Pattern | None:
        footprint, is_split = self._footprint, self._dh._world.size > 1
        if is_split and footprint.reductions():
            raise ValueError(f"on several ranks the boundary {footprint.name!r} cannot reduce")
        try:
            touches = [footprint.touches({}, it) for it in range(len(self._stencil))]
            components = {name: self._dh.values_per_cell(name) for name in footprint.fields}
        except (ValueError, KeyError):
            if is_split:
                raise
            return None
        return Pattern(touches, components, self._whole)

    @property
    def sight(self) -> int:
        """How far beyond a rank's cells the links lie that can meet its own."""
        return 3 * self._pattern.reach if self._pattern else 0

    def adopt(self, links: Links) -> None:
        """Takes its share of `links`, which are all within `sight` of this rank's cells."""
        dh, pattern, ghost = self._dh, self._pattern, self._declared.ghost
        links = links.where(inside(links.cells, self._whole))
        is_own = np.full(links.directions.size, dh._world.size == 1)
        for touch, chosen, cells in pattern.ends(links) if pattern and dh._world.size > 1 else []:
            is_own[chosen] |= touch.is_write & inside(cells, dh._grid.owned(ghost))
        self._links = links.where(is_own)
        self._turns = np.zeros(self._links.directions.size, np.int64)
        self._round_count = 1
        if pattern:
            self._sort_into_rounds(pattern, pattern.entangled(links)[is_own])
        entries = np.zeros(self._turns.size, self._dtype)
        for name, positions in zip("xyz", self._links.cells, strict=False):
            entries[name] = positions + ghost
        entries["dir"] = self._links.directions
        self._entries = entries
        self.initialise()

    def _sort_into_rounds(self, pattern: Pattern, is_entangled: NDArray[np.bool_]) -> None:
        """Every rank sorts all ranks' links that meet another, and so finds the same rounds."""
        numbering = (self._whole, len(self._stencil))
        own = self._links.where(is_entangled).numbers(*numbering)
        every = np.unique(np.concatenate(self._dh._world.all_objects(own)))
        if every.size:
            turns = pattern.rounds(
                Links.numbered(every, *numbering), not self._footprint.reductions()
            )
            self._turns[is_entangled] = turns[np.searchsorted(every, own)]
            self._round_count = int(turns.max()) + 1

    def initialise(self, **arguments: Any) -> None:
        """Has the boundary's callback set the links' data, and binds the kernel to them."""
        dh, ghost = self._dh, self._declared.ghost
        callback = self._boundary.additional_data_init_callback
        if callback and self._entries.size:
            array = dh.cpu_arrays.get(self._declared.field.name)
            setter = BoundaryDataSetter(
                self._entries, (-ghost,) * dh.dim, self._stencil, ghost, array
            )
            returned, data = callback(setter, **arguments), setter.boundary_data_names
            if data and returned is not None and not any(setter[it].any() for it in data):
                raise TypeError(
                    f"the callback of {self._boundary.name!r} returned its values. It must set "
                    f"them in its argument, as in data[{min(data)!r}] = ..."
                )
        self._rounds = [self._round(self._turns == turn) for turn in range(self._round_count)]

    def _round(self, chosen: NDArray[np.bool_]) -> _Round:
        dh, ghost, store = self._dh, self._declared.ghost, self._store
        halos, depth = self._halos(self._links.where(chosen))
        exchange = None
        if halos:
            depths = [depth if is_split else ghost for is_split in dh._grid.is_split]
            exchange = Exchange(
                store, dh._world, [dh._declared[it] for it in halos], Wrap.NONE, depths
            )
        if not chosen.any():
            return _Round(halos, depth, exchange, None)
        entries = self._entries[chosen]
        for name, cells in zip("xyz", dh._grid.window(ghost), strict=False):
            entries[name] -= ghost + cells.start
        listed = {_LIST: store.memory.records(entries)}
        kernel = Following(store, self._names, lambda arrays: self._bind(**arrays, **listed))
        return _Round(halos, depth, exchange, kernel)

    def _halos(self, links: Links) -> tuple[list[str], int]:
        """The arrays whose halos any rank's links read, and how deeply."""
        grid, world, ghost = self._dh._grid, self._dh._world, self._declared.ghost
        if world.size == 1 or self._pattern is None:
            return [], 0
        names, depth, strays = set(), 0, False
        for touch, _, cells in self._pattern.ends(links):
            strays |= not inside(cells, self._whole).all()
            sides = zip(cells, grid.owned(ghost), strict=True)
            beyond = max(max(own.start - at.min(), at.max() + 1 - own.stop) for at, own in sides)
            depth = max(depth, int(beyond))
            names |= {touch.field} if beyond > 0 and not touch.is_write else set()
        every_names, depths, every_strays = zip(
            *world.all_objects((names, depth, strays)), strict=True
        )
        if any(every_strays):
            raise ValueError(f"the boundary {self._boundary.name!r} reaches outside the array")
        if max(depths) > max(ghost, grid.halo):
            raise ValueError(
                f"the boundary {self._boundary.name!r} reaches {max(depths)} cells into other "
                f"ranks' blocks. Create the data handling with halo_depth={max(depths)}."
            )
        return sorted(set().union(*every_names)), max(depths)

    def is_idle(self, updated: Box, seen: Box) -> bool:
        """Whether this rank's links leave the cells that are `seen` as their last run left them, if
        only those that are `updated` have changed since."""
        footprint, pattern = self._footprint, self._pattern
        nodes = footprint.nodes
        targets = [nodes[it["target"]] for it in footprint.description["assignments"]]
        written = (footprint.entries[it["access"]["field"]] for it in targets if "access" in it)
        if pattern is None or footprint.reductions() or not all(map(is_on_grid, written)):
            return False
        touches = [touch for by_direction in pattern.touches for touch in by_direction]
        is_constant = all(it.is_write for it in touches) and not footprint.description["counters"]
        ends = (cells for touch, _, cells in pattern.ends(self._links) if touch.is_write)
        return not any(inside(cells, updated if is_constant else seen).any() for cells in ends)

    def run(self, arguments: Mapping[str, Any]) -> None:
        store = self._store
        if arguments and self._dh._world.size > 1:
            # The others are for other boundaries, and no slips for the block's bound constants.
            arguments = {name: it for name, it in arguments.items() if name in self._keywords}
        for halos, depth, exchange, kernel in self._rounds:
            if exchange:
                exchange.start(is_blank=store.is_fresh(halos, depth))
            if store.pending:
                store.settle()
            if kernel and arguments:
                kernel.current()(**arguments)
            elif kernel:
                kernel.current()()
            if store.fresh and self._pattern:
                for name in self._pattern.written:
                    store.changed(name)
