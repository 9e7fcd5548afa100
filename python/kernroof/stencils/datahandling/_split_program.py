"""A `Program` on a data handling that several ranks share.

Its stages are linked as they are on the whole domain. Only the taking of steps differs.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernroof.stencils._field import Field, FieldType
from kernroof.stencils._kernel import Kernel
from kernroof.stencils._points import Inject, Record
from kernroof.stencils._program import Arrays, Program, Watcher
from kernroof.stencils._progress import Progress
from kernroof.stencils._stages import Call, Stage
from kernroof.stencils.datahandling._entries import SplitCall, entries_of_points
from kernroof.stencils.datahandling._memory import Shape
from kernroof.stencils.datahandling._passes import Block
from kernroof.stencils.datahandling._split_steps import SplitSteps
from kernroof.stencils.datahandling._store import Declaration
from kernroof.stencils.datahandling._votes import Votes


class SplitProgram(Program):
    """All ranks must run it, with the same arguments. Its fields are the arrays of a `Block`."""

    _block: Block | None = None

    def place(self, block: Block) -> None:
        """Comes before the first run."""
        self._block = block
        self._stages = [
            stage if isinstance(stage, Call) else _OnRanks(stage, block) for stage in self._stages
        ]
        self._split: tuple[object, SplitSteps] | None = None
        self._spare: dict[str, tuple[Any, Any]] = {}

    def run(
        self, steps: int | None = None, /, *, progress: Any = False, **arguments: Any
    ) -> Arrays:
        assert self._block is not None and steps is not None
        world = self._block.world
        shown = Progress(progress, steps, world.rank, world.size)
        self._votes = Votes(world, shown)
        for name in ("callback", "until"):
            if callable(arguments.get(name)):
                arguments[name] = functools.partial(self._ask_all, arguments[name])
        with (
            contextlib.closing(shown),
            self._votes.holding_ctrl_c(),
            self._temporaries_in(self._block, arguments) as temporaries,
        ):
            return super().run(steps, **temporaries, **arguments)

    def _ask_all(self, watcher: Watcher, step: int, arrays: Arrays) -> bool:
        return self._votes.agree(lambda: watcher(step, arrays))

    def _linked(
        self, calls: Sequence[Call], values: Mapping[str, Any]
    ) -> tuple[Any, Mapping[str, bool]]:
        whole, parameters = super()._linked(calls, values)
        if self._block is None:
            return whole, parameters
        key = [whole, *(getattr(call, "entries", None) for call in calls)]
        if self._split is None or self._split[0] != key:
            steps = SplitSteps(whole, calls, self._block, self._borders, self._temporaries)
            self._split = (key, steps)
        self._split[1].votes = self._votes
        return self._split[1], parameters

    @contextlib.contextmanager
    def _temporaries_in(self, block: Block, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Arrays for those that are not passed. Meanwhile the store has those of fields."""
        store, bound = block.store, {name for call in self._fixed_calls for name in call.bound}
        missing = [name for name in self._temporaries if name not in given and name not in bound]
        results = {
            name: store.memory.zeros(Shape((1,), np.dtype(self._results[name][0]), (0,)))
            for name in self._results.keys() & missing
        }
        fields = [name for name in missing if name not in results]
        declared = {name: self._declaration(name, block) for name in fields}
        block.declared |= declared
        for name in fields:
            if name in self._spare:
                array, view = self._spare[name]
                store.stored.update({name: array})
                store.visible.update({name: view})
            else:
                store.add(declared[name], touch=not store.memory.is_gpu)
        try:
            yield results | {name: store.visible[name] for name in fields}
        finally:
            self._spare = {
                name: (store.stored.pop(name), store.visible.pop(name)) for name in fields
            }

    def _declaration(self, name: str, block: Block) -> Declaration:
        """A temporary lies like an array that shares a stage with it, or else the program."""
        calls = sorted(self._fixed_calls, key=lambda call: name not in call.parameters())
        names = (other for call in calls for other in call.parameters())
        like = next((block.declared[other] for other in names if other in block.declared), None)
        kernel, grid = calls[0].kernel, block.store.grid
        shape = next(field["shape"] for field in kernel.kernel._fields if field["name"] == name)
        dtype = next(dtype for own, dtype, _ in kernel._signature if own == name)
        components = tuple(shape[grid.dim :])
        if like is None or None in components:
            raise ValueError(
                f"the shape of the temporary {name!r} does not follow from its declaration. "
                "Add it with add_array."
            )
        generic = Field.create_generic(name, grid.dim, dtype, 0, like.layout, components or None)
        shape = grid.domain.grown(like.ghost).shape + components
        field = Field(name, FieldType.GENERIC, dtype, generic.layout, shape, generic.strides)
        return dataclasses.replace(like, field=field, dtype=np.dtype(dtype))


class _OnRanks(Stage):
    """Walls, a synchronization or points, as calls on the whole domain."""

    def __init__(self, stage: Stage, block: Block) -> None:
        self._stage, self._block = stage, block
        self._last: tuple[list[Call], list[Call]] | None = None

    def _kernels(self) -> list[Kernel]:
        return self._stage._kernels()

    def _inputs(self) -> list[str]:
        return self._stage._inputs()

    def _calls(self, arguments: Mapping[str, Any], steps: range) -> list[Call]:
        stage: Any = self._stage
        if not isinstance(stage, Inject | Record):
            return list(stage._split_calls())
        declared = self._block.declared.get(stage._field)
        if declared is None:
            raise ValueError(
                "on several ranks points lie in the data handling's own arrays, and "
                f"{stage._field!r} is not one. Add it with add_array."
            )
        whole = np.broadcast_to(np.zeros((), declared.dtype), declared.field.shape)
        calls = stage._calls({**arguments, stage._field: whole}, steps)
        if self._last is None or self._last[0] is not calls:
            self._last = (calls, [_with_entries(call, stage, declared) for call in calls])
        return self._last[1]


def _with_entries(call: Call, stage: Inject | Record, declared: Declaration) -> Call:
    component = 0
    for index, length in zip(stage._component, declared.components, strict=True):
        component = component * length + index
    table = stage._table if isinstance(stage, Record) else None
    # A kernel counts the parts of a complex number as components.
    parts = [2 * component, 2 * component + 1] if declared.dtype.kind == "c" else [component]
    entries = entries_of_points(call, stage._field, parts, stage._axes, declared.ghost, table)
    return SplitCall(call.kernel, call.borders, own=call.own, entries=entries)
