"""The layer of a data handling that takes many steps.

With boundaries, a step is that of the usual loop: boundaries, synchronisation, kernel and swap.
Steps are fused only where that gives the same bits: once each array has the values of its walls, if
the boundaries would then change nothing that the kernel reads.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernroof._native import BoundKernel
from kernroof.stencils._kernel import Kernel, _kernel_of
from kernroof.stencils.datahandling import _steps
from kernroof.stencils.datahandling._arrays import count
from kernroof.stencils.datahandling._exchange import Exchange
from kernroof.stencils.datahandling._footprint import Footprint, written_fields
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._halos import Wrap
from kernroof.stencils.datahandling._kernels import Kernels
from kernroof.stencils.datahandling._split_kernel import refuse_options
from kernroof.stencils.datahandling._steps import Progress
from kernroof.stencils.datahandling._store import Store
from kernroof.stencils.datahandling._walls import Walls


@dataclass(frozen=True)
class _Run:
    """What all steps of one call have in common."""

    kernel: Kernel
    store: Store
    names: Sequence[str]
    groups: Sequence[Sequence[str]]
    borders: Sequence[str]
    arguments: Mapping[str, Any]
    counters: Sequence[str]
    """The arguments that rise by one in each step."""

    def after(self, steps: int) -> dict[str, Any]:
        return {**self.arguments, **{it: self.arguments[it] + steps for it in self.counters}}


class Runs(Kernels):
    """Many steps of one kernel, with the boundaries of its arrays."""

    def run_steps(
        self,
        kernel_function: Any,
        steps: int,
        /,
        *,
        swap: Any = None,
        borders: str | Sequence[str] | None = None,
        boundaries: Sequence[Walls] | None = None,
        progress: bool | Callable[[int, int], object] = False,
        **kwargs: Any,
    ) -> None:
        """Takes steps as `iterate` does, fused where that pays, on the arrays of these names.

        Periodic axes wrap around, and the `boundaries` are applied in every step: by default the
        BoundaryHandling of each of the kernel's arrays. Afterwards the names are where a loop of
        `run_kernel` and `swap` would leave them, in one process also after Ctrl-C.
        """
        kernel, steps = _kernel_of(kernel_function), count("steps", steps)
        groups, borders = _steps.swap_groups(swap), _steps.borders_of(self._grid, borders)
        store, names = self._arrays_of(kernel, kwargs)
        for name in {name for group in groups for name in group} - {*names}:
            raise ValueError(
                f"swap names {name!r}, which is not an array here that the kernel uses"
            )
        refuse_options(kernel, kwargs)
        walls = self._walls_of(store, names) if boundaries is None else self._own_walls(boundaries)
        rules = [rule for handling in walls for rule in handling._kernels()]
        arguments = self._arguments_of(kernel_function, rules, store, kwargs)
        self._check_wrapped_cells(kernel, names, arguments)
        counters = {*kernel.compile()._check_steps(steps, bool(groups))}
        counters.update(it for rule in rules for it in rule.compile()._check_steps(steps, True))
        for name in counters & arguments.keys():
            arguments[name] = _steps.counter(name, arguments[name])
        run = _Run(kernel, store, names, groups, borders, arguments, [*counters & arguments.keys()])
        if walls:
            self._run_with_walls(run, walls, steps, Progress(progress, steps, self._world))
        else:
            self._run_fused(run, 0, steps, progress)

    def _arguments_of(
        self, kernel: Any, rules: Sequence[Kernel], store: Store, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Those that are given, over the custom data and over those that the kernel has bound."""
        plain = _kernel_of(kernel).compile()
        own = {it.name for it in plain.parameters}
        theirs = {it.name for rule in rules for it in rule.parameters} - own
        bound = kernel if isinstance(kernel, BoundKernel) else plain
        bound = bound.bind(**self._custom_arguments(kernel, store, given))
        bound = bound.bind(**{name: it for name, it in given.items() if name not in theirs})
        arguments = {name: it for name, it in bound._fixed.items() if name in own}
        arguments = {name: it for name, it in arguments.items() if name not in store.stored}
        return arguments | {name: it for name, it in given.items() if name in own | theirs}

    def _walls_of(self, store: Store, names: Sequence[str]) -> list[Walls]:
        for name in sorted(self._uncopied_walls.intersection(names)):
            if all(it._field_name != name for it in self._walls):
                raise ValueError(
                    f"{name!r} had a BoundaryHandling, which was not copied with its arrays. "
                    "Make a new one for the copy."
                )
        here = [it for it in self._walls if it._on_gpu == store.memory.is_gpu]
        walls = [it for it in here if it._field_name in names and it._kernels()]
        for name in names:
            if sum(handling._field_name == name for handling in walls) > 1:
                raise ValueError(
                    f"{name!r} has several BoundaryHandlings. List those that a step applies, in "
                    "their order, as boundaries=[...]."
                )
        return walls

    def _own_walls(self, boundaries: Sequence[Walls]) -> list[Walls]:
        if not isinstance(boundaries, Sequence) or any(it not in self._walls for it in boundaries):
            raise TypeError("boundaries must be a list of this data handling's BoundaryHandlings")
        return [handling for handling in boundaries if handling._kernels()]

    def _run_fused(self, run: _Run, done: int, steps: int, progress: Any) -> None:
        """Takes `steps` steps without boundaries, after `done` others."""
        store, arguments = run.store, run.after(done)
        self._note_written(store.memory.is_gpu, written_fields(run.kernel).union(*run.groups))
        if self._world.size > 1:
            split = self._split(run.kernel, store)
            split.run_steps(steps, run.groups, run.borders, progress, arguments, run.counters)
        else:
            options = {"swap": run.groups or None, "borders": run.borders, "progress": progress}
            _iterate(run.kernel, store, run.names, steps, options, arguments)
        self._wrapping(store, run.names).start()
        for name in run.names:
            store.changed(name)

    def _run_with_walls(
        self, run: _Run, walls: Sequence[Walls], steps: int, progress: Progress
    ) -> None:
        step = self._step(run, walls)
        period = math.lcm(*map(len, run.groups))
        # The last steps also leave each array's boundary cells and scratch as a loop would.
        fused = steps - 2 * period
        is_fusable = fused > period and self._are_idle(run, walls)
        done = 0
        try:
            while done < steps:
                if is_fusable and done == period:
                    self._run_fused(run, done, fused, progress.after(done))
                    done += fused
                step(done)
                done += 1
                progress.show(done)
        except BaseException as stop:
            stop.steps = done + getattr(stop, "steps", 0)  # type: ignore[attr-defined]
            raise
        finally:
            progress.close()

    def _step(self, run: _Run, walls: Sequence[Walls]) -> Callable[[int], None]:
        """A function that takes the step after so many others."""
        turning = {name for group in run.groups for name in group}
        written = written_fields(run.kernel) & turning
        # The boundaries of what is written are meant for its new values.
        before = [it for it in walls if it._field_name not in written]
        after = [it for it in walls if it._field_name in written]
        wrapped = list(run.names) if any(self.periodicity) else []
        target = "gpu" if run.store.memory.is_gpu else "cpu"
        synchronise = self.synchronization_function(wrapped, target=target)
        sweep = self.bind(run.kernel)
        unswapped = replace(run, groups=[])

        def step(done: int) -> None:
            arguments = run.after(done)
            for handling in before:
                handling(**arguments)
            if "zero_gradient" in run.borders:
                self._run_fused(unswapped, done, 1, False)
            else:
                if wrapped:
                    synchronise()
                sweep(**arguments)
            for handling in after:
                handling(**arguments)
            _steps.take_turns(run.store, run.groups, 1)
            self._note_written(run.store.memory.is_gpu, turning)

        return step

    def _are_idle(self, run: _Run, walls: Sequence[Walls]) -> bool:
        """Whether the boundaries only repeat themselves in the cells that the kernel reads."""
        try:
            footprint, cells = self._cells_of(run.kernel, run.names, run.arguments)
            touches = footprint.touches(run.arguments)
        except ValueError:
            return False
        is_diagonal = any(sum(map(bool, it.offset)) > 1 for it in touches)
        # In a loop, the corners between a wall and a periodic end are the boundary's own cells.
        if is_diagonal and any(self.periodicity) and "zero_gradient" not in run.borders:
            return False
        if any(it.is_write and any(it.offset) for it in touches):
            return False
        ghost = self._declared[run.names[0]].ghost
        updated = Box(range(it.start - ghost, it.stop - ghost) for it in cells)
        axes = zip(updated, self._grid.domain.grown(ghost), run.borders, strict=True)
        seen = Box(whole if border == "fixed" else own for own, whole, border in axes)
        # Every rank must prepare every handling, so none is skipped.
        is_idle = {it._is_idle(updated, seen) for it in walls} == {True}
        return all(self._world.all_objects(is_idle))

    def _cells_of(
        self, kernel: Kernel, names: Sequence[str], arguments: Mapping[str, Any]
    ) -> tuple[Footprint, Box]:
        shapes = {name: self._declared[name].field.shape for name in names}
        shapes |= {name: it.shape for name, it in arguments.items() if hasattr(it, "shape")}
        footprint = Footprint(kernel, shapes)
        return footprint, footprint.cells(shapes[names[0]][: self.dim], arguments)

    def _wrapping(self, store: Store, names: Sequence[str]) -> Exchange:
        key = (store.memory.is_gpu, *names)
        if key not in self._prepared:
            arrays = [self._declared[name] for name in names]
            self._prepared[key] = Exchange(store, self._world, arrays, Wrap.ALL)
        exchange: Exchange = self._prepared[key]
        return exchange

    def _check_wrapped_cells(
        self, kernel: Kernel, names: Sequence[str], arguments: Mapping[str, Any]
    ) -> None:
        """`iterate` wraps around the cells that a kernel updates, so they must be the domain's."""
        if not any(self.periodicity) or not names:
            return
        ghost = self._declared[names[0]].ghost
        footprint, cells = self._cells_of(kernel, names, arguments)
        offsets = [touch.offset for touch in footprint.touches(arguments)]
        for axis, size in enumerate(self.shape):
            wraps = self.periodicity[axis] and any(offset[axis] for offset in offsets)
            if wraps and cells[axis] != range(ghost, ghost + size):
                raise ValueError(
                    f"axis {axis} is periodic, so the kernel {kernel.name!r} must update exactly "
                    f"its inner cells. Create it with ghost_layers={ghost}."
                )


def _iterate(
    kernel: Kernel,
    store: Store,
    names: Sequence[str],
    steps: int,
    options: Mapping[str, Any],
    arguments: Mapping[str, Any],
) -> None:
    arrays = {name: store.stored[name] for name in names}
    taken = 0
    try:
        kernel.compile().iterate(steps, **options, **arrays, **arguments)
        taken = steps
    except BaseException as stop:
        taken = getattr(stop, "steps", 0)
        raise
    finally:
        _steps.take_turns(store, options["swap"] or [], taken)
