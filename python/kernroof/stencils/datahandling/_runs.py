"""The layer of a data handling that takes many steps.

With boundaries, a step is that of the usual loop: boundaries, synchronisation, kernel and swap.
Steps are fused only where that gives the same bits: once each array has the values of its walls, if
the boundaries would then change nothing that the kernel reads.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernroof._native import BoundKernel, Program, Stage
from kernroof.stencils._kernel import Kernel, _kernel_of
from kernroof.stencils._progress import Progress
from kernroof.stencils.datahandling._arrays import count
from kernroof.stencils.datahandling._exchange import Exchange, Wrap
from kernroof.stencils.datahandling._programs import Programs
from kernroof.stencils.datahandling._ranks import refuse_options
from kernroof.stencils.datahandling._store import Store
from kernroof.stencils.datahandling._walls import Walls

_OPTIONS_OF_LISTS = {"first_step", "every", "callback", "until", "temporaries"}


@dataclass(frozen=True)
class _Run:
    """What all steps of one call have in common."""

    kernel: Kernel
    stage: Stage
    program: Program
    store: Store
    names: Sequence[str]
    turning: set[str]
    arguments: Mapping[str, Any]
    counters: Mapping[str, int]
    """The first values of the arguments that rise by one in each step."""

    def after(self, steps: int) -> dict[str, Any]:
        return {**self.arguments, **{name: first + steps for name, first in self.counters.items()}}


class Runs(Programs):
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

        A list of stages runs as a `Program` does, and takes the options of its `run`. It holds
        the whole step, with its boundaries and synchronisations.
        """
        if isinstance(kernel_function, list | tuple):
            kwargs["progress"] = progress
            self._run_stages(kernel_function, steps, swap or None, borders, boundaries, kwargs)
            return
        kernel, steps = _kernel_of(kernel_function), count("steps", steps)
        store, names = self._arrays_of(kernel, kwargs)
        refuse_options(kernel, kwargs)
        walls = self._walls_of(store, names) if boundaries is None else self._own_walls(boundaries)
        rules = [rule for handling in walls for rule in handling._kernels()]
        arguments = self._arguments_of(kernel_function, rules, store, kwargs)
        stage = (
            self._on_ranks(kernel, store).stage
            if self._world.size > 1
            else self._stage(kernel, arguments)
        )
        lists = [(each._field_name, [rule.compile() for rule in each._kernels()]) for each in walls]
        program = Program(stage, steps, arguments, swap or None, borders, lists)
        turning = {name for cycle in program.cycles for name in cycle}
        for name in turning - {*names}:
            raise ValueError(f"swap names {name!r}, which is not an array of the data handling")
        counters = {
            name: _counter(name, arguments[name]) for name in arguments.keys() & program.counters
        }
        run = _Run(kernel, stage, program, store, names, turning, arguments, counters)
        if walls:
            shown = Progress(progress, steps, self._world.rank, self._world.size)
            self._run_with_walls(run, walls, steps, shown)
        else:
            self._run_fused(run, 0, steps, progress)

    def _arguments_of(
        self, kernel: Any, rules: Sequence[Kernel], store: Store, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Those that are given, over the custom data and over those that the kernel has bound."""
        plain = _kernel_of(kernel).compile()
        own = {parameter.name for parameter in plain.parameters}
        theirs = {parameter.name for rule in rules for parameter in rule.parameters} - own
        for name in sorted(_OPTIONS_OF_LISTS - own - theirs):
            if given.get(name) is not None:
                raise TypeError(
                    f"{name}= needs a list of stages, as in run_steps([kernel], ...), which also "
                    "holds the step's boundaries and synchronizations"
                )
        bound = kernel if isinstance(kernel, BoundKernel) else plain
        bound = bound.bind(**self._custom_arguments(kernel, store, given))
        bound = bound.bind(**{name: value for name, value in given.items() if name not in theirs})
        arguments = {name: value for name, value in bound._fixed.items() if name in own}
        arguments = {name: value for name, value in arguments.items() if name not in store.stored}
        return arguments | {name: value for name, value in given.items() if name in own | theirs}

    def _walls_of(self, store: Store, names: Sequence[str]) -> list[Walls]:
        for name in sorted(self._uncopied_walls.intersection(names)):
            if all(handling._field_name != name for handling in self._walls):
                raise ValueError(
                    f"{name!r} had a BoundaryHandling, which was not copied with its arrays. "
                    "Make a new one for the copy."
                )
        here = [handling for handling in self._walls if handling._on_gpu == store.memory.is_gpu]
        walls = [
            handling for handling in here if handling._field_name in names and handling._kernels()
        ]
        for name in names:
            if sum(handling._field_name == name for handling in walls) > 1:
                raise ValueError(
                    f"{name!r} has several BoundaryHandlings. List those that a step applies, in "
                    "their order, as boundaries=[...]."
                )
        return walls

    def _own_walls(self, boundaries: Sequence[Walls]) -> list[Walls]:
        if not isinstance(boundaries, Sequence) or any(
            handling not in self._walls for handling in boundaries
        ):
            raise TypeError("boundaries must be a list of this data handling's BoundaryHandlings")
        return [handling for handling in boundaries if handling._kernels()]

    def _run_fused(self, run: _Run, done: int, steps: int, progress: Any) -> None:
        """Takes `steps` steps without boundaries, after `done` others."""
        store, arguments = run.store, run.after(done)
        self._note_written(store.memory.is_gpu, run.kernel.compile()._written | run.turning)
        if self._world.size > 1:
            self._on_ranks(run.kernel, store).run_steps(run.program, steps, arguments, progress)
        else:
            _iterate(run, steps, arguments, progress)
        self._wrapping(store, run.names).start()
        for name in run.names:
            store.changed(name)

    def _run_with_walls(
        self, run: _Run, walls: Sequence[Walls], steps: int, progress: Progress
    ) -> None:
        step = self._step(run, walls)
        period = run.program.period
        # The last steps also leave each array's boundary cells and scratch as a loop would.
        fused = steps - 2 * period
        is_fusable = fused > period and self._are_idle(run.program, walls)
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
        program, store = run.program, run.store
        sides = list(zip(walls, program.follows, strict=True))
        before = [handling for handling, follows in sides if not follows]
        after = [handling for handling, follows in sides if follows]
        sweep, swaps = self._sweep(run), program.swaps(1)

        def step(done: int) -> None:
            arguments = run.after(done)
            for handling in before:
                handling(**arguments)
            sweep(done, arguments)
            for handling in after:
                handling(**arguments)
            for pair in swaps:
                store.swap(*pair)
            self._note_written(store.memory.is_gpu, run.turning)

        return step

    def _sweep(self, run: _Run) -> Callable[[int, Mapping[str, Any]], None]:
        """A function that runs the kernel under its borders, after so many steps."""
        borders = run.program.borders
        if "zero_gradient" in borders:
            unswapped = Program(run.stage, 1, dict(run.arguments), None, borders, [])
            alone = replace(run, program=unswapped, turning=set())
            return lambda done, _: self._run_fused(alone, done, 1, False)
        target, call = "gpu" if run.store.memory.is_gpu else "cpu", self.bind(run.kernel)
        if not run.program.fills_ghost_layers:
            return lambda _, arguments: call(**arguments)
        synchronise = self.synchronization_function(run.names, target=target)

        def sweep(_: int, arguments: Mapping[str, Any]) -> None:
            synchronise()
            call(**arguments)

        return sweep

    def _are_idle(self, program: Program, walls: Sequence[Walls]) -> bool:
        """Whether the boundaries only repeat themselves in the cells that the kernel reads."""
        # Every rank must prepare every handling, so none is skipped.
        is_idle = {handling._is_idle(program) for handling in walls} == {True}
        return all(self._world.all_objects(is_idle))

    def _wrapping(self, store: Store, names: Sequence[str]) -> Exchange:
        key = (store.memory.is_gpu, *names)
        if key not in self._prepared:
            arrays = [self._declared[name] for name in names]
            self._prepared[key] = Exchange(store, self._world, arrays, Wrap.ALL)
        exchange: Exchange = self._prepared[key]
        return exchange


def _iterate(run: _Run, steps: int, arguments: Mapping[str, Any], progress: Any) -> None:
    program, arrays = run.program, {name: run.store.stored[name] for name in run.names}
    taken = 0
    try:
        options = {"swap": program.cycles, "borders": program.borders, "progress": progress}
        run.kernel.compile().iterate(steps, **options, **arrays, **arguments)
        taken = steps
    except BaseException as stop:
        taken = getattr(stop, "steps", 0)
        raise
    finally:
        for pair in program.swaps(taken):
            run.store.swap(*pair)


def _counter(name: str, value: Any) -> int:
    """The first value of a parameter that counts the steps, as an integer that cannot wrap."""
    if int(value) != value:
        raise ValueError(f"{name!r} counts the steps, so it is an integer, got {value!r}")
    return int(value)
