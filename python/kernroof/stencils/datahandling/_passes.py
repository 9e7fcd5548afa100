"""Stages that a rank takes after one exchange: a single one, or all of several steps.

The rank runs a program of its own on its block and its halos, whose outer layers go bad one after
the other. Where a border wraps around between ranks, the halos lie where the ghost cells do, which
are put aside meanwhile.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernroof._native import BoundKernel, Linked, Stage, WholeStep, border_names
from kernroof.stencils._stages import Call, with_names
from kernroof.stencils.datahandling._entries import Contact, SplitCall
from kernroof.stencils.datahandling._exchange import Exchange, Wrap
from kernroof.stencils.datahandling._grid import Box, Grid
from kernroof.stencils.datahandling._ranks import Totals
from kernroof.stencils.datahandling._store import Declaration, Store
from kernroof.stencils.datahandling._world import World

Arguments = Mapping[str, Any]
Borders = tuple[str, ...]


class Block:
    """This rank's arrays, with a program's temporaries among them."""

    def __init__(self, store: Store, world: World, declared: Mapping[str, Declaration]) -> None:
        self.store, self.world, self.declared = store, world, dict(declared)
        self._exchanges: dict[object, Exchange] = {}

    def wrapped(self, axes: Sequence[bool]) -> Grid:
        """The grid whose halos wrap around on those of these axes that are split, and no others."""
        grid = self.store.grid
        return dataclasses.replace(grid, periodic=tuple(map(min, axes, grid.is_split)))

    def fill_halos(self, names: Sequence[str], wrapped: Grid, depths: Sequence[int]) -> None:
        store, key = self.store, (wrapped, *depths, *names)
        if names and any(depths):
            wrap = Wrap.ALL if any(wrapped.periodic) else Wrap.NONE
            if key not in self._exchanges:
                arrays = [self.declared[name] for name in names]
                self._exchanges[key] = Exchange(
                    store, self.world, arrays, wrap, depths, wrapped, is_awaited=True
                )
            is_blank = wrap is Wrap.NONE and store.is_fresh(names, max(depths))
            self._exchanges[key].start(is_blank)
        store.settle()

    @contextlib.contextmanager
    def ghost_cells_aside(self, names: Sequence[str], wrapped: Grid) -> Iterator[None]:
        store, cells = self.store, []
        for declared in (self.declared[name] for name in names if any(wrapped.periodic)):
            owned = wrapped.owned(declared.ghost)
            for axis in (axis for axis, wraps in enumerate(wrapped.periodic) if wraps):
                for end in (
                    range(owned[axis].start, 0),
                    range(wrapped.shape[axis], owned[axis].stop),
                ):
                    layers = Box((*owned[:axis], end, *owned[axis + 1 :]))
                    cells += [store.part(declared, layers)] if end else []
        with store.memory.current():
            saved = [part.copy() for part in cells]
        yield
        with store.memory.current():
            for part, values in zip(cells, saved, strict=True):
                part[...] = values


class Part:
    """One kernel of a step, on the whole domain."""

    def __init__(self, call: Call, block: Block, borders: Any) -> None:
        """`borders` are the program's."""
        self.call, self._block = call, block
        self.entries = call.entries if isinstance(call, SplitCall) else None
        self.alone = call.alone if isinstance(call, SplitCall) else None
        self._parameters = {own: call.name_of(own) for own, *_ in call.kernel._signature}
        self._fields = {
            own: name for own, name in self._parameters.items() if name in block.declared
        }
        self.fields = sorted(self._fields.values())
        self.written = {call.name_of(own) for own in call.kernel._written}
        self.scalars = {name for name, is_array in call.parameters().items() if not is_array}
        self.ghost = block.declared[self.fields[0]].ghost if self.fields else 0
        given = borders if call.borders is None else call.borders
        names = ("fixed",) if self.entries or given is None else tuple(border_names(given))
        self.borders: Borders = names * (block.store.grid.dim // len(names))
        self._stages: dict[Grid, Stage] = {}
        self.deciding = [] if self.entries else [*map(call.name_of, self.stage().deciding)]

    def stage(self, wrapped: Grid | None = None) -> Stage:
        grid = wrapped or self._block.wrapped([False] * len(self.borders))
        if grid not in self._stages:
            declared = self._block.declared
            shapes = {own: declared[name].field.shape for own, name in self._fields.items()}
            self._stages[grid] = Stage(self.call.kernel, grid, shapes, self.ghost)
        return self._stages[grid]

    def own_arguments(self, arguments: Arguments) -> dict[str, Any]:
        """By the kernel's names, all but its fields and its list."""
        others = self._parameters.keys() - self._fields.keys()
        others -= self.entries.rows.keys() if self.entries else set()
        return {own: arguments[self._parameters[own]] for own in others}

    def own_fields(self) -> dict[str, Any]:
        return {own: self._block.store.stored[name] for own, name in self._fields.items()}

    def patterns(self, arguments: Arguments) -> Sequence[Sequence[Contact]]:
        if self.entries:
            return self.entries.patterns
        contacts = self.stage().contacts(self.own_arguments(arguments))
        # A read that turns back at a border reaches as far the other way.
        signs = [-1 if border in ("reflect", "mirror") else 1 for border in self.borders]
        contacts += [
            (own, [sign * by for sign, by in zip(signs, offset, strict=True)], at, writes)
            for own, offset, at, writes in contacts
            if -1 in signs and not writes
        ]
        return [[(self._fields[own], offset, at, writes) for own, offset, at, writes in contacts]]

    def wraps(self, borders: Borders, arguments: Arguments) -> list[bool]:
        """By axis, whether it reads across a periodic border."""
        offsets = [offset for own in self.patterns(arguments) for _, offset, *_ in own]
        return [
            border == "periodic" and any(offset[axis] for offset in offsets)
            for axis, border in enumerate(borders)
        ]

    def local_calls(
        self, wrapped: Grid, borders: Borders, depths: Sequence[int], arguments: Arguments
    ) -> list[Call]:
        """What this rank runs of it with halos of these depths. There is at least one."""
        if self.entries is None:
            boxes = self.stage(wrapped).deep_share(self.own_arguments(arguments), borders, depths)
            axes = zip(borders, wrapped.is_split, strict=True)
            local = ["fixed" if is_split and own == "periodic" else own for own, is_split in axes]
            return [self._local(box, local, {}) for box in boxes]
        rows = self.entries.local_rows(wrapped, depths)
        rows = {name: self._block.store.memory.records(own) for name, own in rows.items()}
        are_links = self.entries.are_links
        kernel = self.stage(wrapped).on_block(True) if are_links else self.call.kernel.bind()
        return [self._local(kernel, None, rows)]

    def _local(self, bound: BoundKernel, borders: Sequence[str] | None, rows: Arguments) -> Call:
        kernel: Any = bound.kernel
        borders = borders if borders and {*borders} != {"fixed"} else None
        return Call(kernel, borders, own={**bound._fixed, **rows}, names=self.call.names)


class Member(NamedTuple):
    """A part, under the borders that it has in some steps."""

    part: Part
    borders: Borders


class Pass:
    """The calls of some parts, on a block with the halos that `steps` steps of them need."""

    def __init__(
        self,
        block: Block,
        whole: WholeStep,
        members: Sequence[Member],
        wrapped: Grid,
        arguments: Arguments,
        most: int,
    ) -> None:
        """It has up to `most` steps, or none if the halos have no room for one."""
        self._block, self._wrapped = block, wrapped
        self._parts = [part for part, _ in members]
        patterns = [part.patterns(arguments) for part in self._parts]
        room = min(max(part.ghost, wrapped.halo) for part in self._parts)
        self.steps, depths = whole.deep_pass(patterns, wrapped, room, most)
        self._depths = [min(depth, room) for depth in depths]
        self._contacts = [contact for own in patterns for each in own for contact in each]
        self.calls = [
            call
            for part, borders in members
            for call in part.local_calls(wrapped, borders, self._depths, arguments)
        ]


class Single(Pass):
    """One part, as a stage of a plain step. It visits each cell once, so it may reduce."""

    def __init__(
        self, block: Block, whole: WholeStep, member: Member, arguments: Arguments
    ) -> None:
        part, borders = member
        wrapped = block.wrapped(part.wraps(borders, arguments))
        super().__init__(block, whole, [member], wrapped, arguments, 1)
        self._halos = sorted(
            {
                name
                for name, offset, *_ in self._contacts
                if any(
                    by and is_split for by, is_split in zip(offset, wrapped.is_split, strict=True)
                )
            }
        )
        self._changed = [*self._halos, *part.written.intersection(part.fields)]
        reductions = [] if part.entries else part.stage().reductions
        self._totals = Totals(part.call.kernel, reductions, block.store, block.world)

    def run(self, own: dict[str, Any]) -> None:
        """With the part's own arguments."""
        block, results = self._block, self._totals.start(own)
        own |= self._parts[0].own_fields()
        with block.ghost_cells_aside(self._halos, self._wrapped):
            block.fill_halos(self._halos, self._wrapped, self._depths)
            for call in self.calls:
                call.kernel(**own, **call.own, **{"borders": call.borders} if call.borders else {})
        for name in self._changed:
            block.store.changed(name)
        self._totals.finish(results)


class LocalProgram:
    """Calls on this rank's arrays, linked."""

    def __init__(self, block: Block, calls: Sequence[Call], whole: Linked, fresh: Sequence[str]):
        """It counts and swaps as the `whole` does. Nothing needs the `fresh` results."""
        named, self._own, _ = with_names(calls, {})
        self._block, self._counters = block, whole.counters
        self._linked = Linked(named, whole.cycles or None, None, fresh)
        self._names = {name for call in named for name in call.parameters()}

    def check(self, steps: int, arguments: Arguments, series: Arguments) -> None:
        self._linked.check(steps, *self._local(steps, arguments, series))

    def run(self, steps: int, arguments: Arguments, series: Arguments) -> None:
        self._linked.run(steps, *self._local(steps, arguments, series), None, False, _Tally())

    def _local(
        self, steps: int, arguments: Arguments, series: Arguments
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        values = {**arguments, **self._block.store.stored, **self._own}
        # The stage that makes a scalar count may have been left out.
        counted = self._names.intersection(self._counters).difference(self._linked.counters)
        counts = {name: [int(values[name]) + step for step in range(steps)] for name in counted}
        return {name: values[name] for name in self._names}, {**counts, **series}


class _Tally:
    steps = 0


class DeepPass(Pass):
    """Whole steps, which the rank may fuse."""

    def link(self, whole: Linked, temporaries: Sequence[str]) -> None:
        """Comes before all else."""
        parts, fields = self._parts, {name for part in self._parts for name in part.fields}
        fresh = [name for name in whole.results if any(name in part.written for part in parts)]
        self.program = LocalProgram(self._block, self.calls, whole, fresh)
        self._fields = sorted(fields)
        self._first_halos = sorted(fields.difference(temporaries))
        families = {name: {*cycle} for cycle in whole.cycles for name in cycle}
        self._later_halos = [
            name for name in self._first_halos if self._is_carried(name, families.get(name, {name}))
        ]

    def _is_carried(self, name: str, family: set[str]) -> bool:
        """Whether a pass needs what the last has made of its array, under any of these names."""
        writers = [part for part in self._parts if part.written & family]
        is_read = any(own == name and not is_write for own, *_, is_write in self._contacts)
        if is_read or len(writers) != 1:
            return bool(writers)
        return writers[0].entries is not None or writers[0].written & family != {name}

    def ghost_cells_aside(self) -> contextlib.AbstractContextManager[None]:
        return self._block.ghost_cells_aside(self._fields, self._wrapped)

    def run(self, steps: int, arguments: Arguments, series: Arguments, is_first: bool) -> None:
        halos = self._first_halos if is_first else self._later_halos
        self._block.store.lend()
        self._block.fill_halos(halos, self._wrapped, self._depths)
        self.program.run(steps, arguments, series)
