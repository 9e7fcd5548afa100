"""The layer of a data handling that takes many steps.

The steps of one kernel are those of a list of stages too: that of the usual loop, with the
boundaries, a synchronisation and the kernel. Without boundaries, it is the kernel with its borders.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernroof._native import BoundKernel, Linked
from kernroof.stencils._kernel import _kernel_of
from kernroof.stencils._program import Program
from kernroof.stencils._stages import Borders, Call
from kernroof.stencils._symbols import step_
from kernroof.stencils.datahandling._arrays import count
from kernroof.stencils.datahandling._exchange import Exchange, Wrap
from kernroof.stencils.datahandling._programs import Programs
from kernroof.stencils.datahandling._ranks import refuse_options
from kernroof.stencils.datahandling._store import Store
from kernroof.stencils.datahandling._walls import Walls

_OPTIONS_OF_PROGRAMS = {"first_step", "every", "callback", "until", "temporaries"}


class Runs(Programs):
    """Many steps of a list of stages, or of one kernel with the boundaries of its arrays."""

    def run_steps(
        self,
        kernel_function: Any,
        steps: int,
        /,
        *,
        swap: Any = None,
        borders: Borders | None = None,
        boundaries: Sequence[Walls] | None = None,
        progress: bool | Callable[[int, int], object] = False,
        **kwargs: Any,
    ) -> None:
        """Takes steps as a `Program` does, fused where that pays, on the arrays of these names.

        It takes the options of `Program` and its `run`. Afterwards the names are where a loop of
        `run_kernel` and `swap` would leave them, also after Ctrl-C.

        A list of stages holds the whole step, with its boundaries and synchronisations. Around a
        single kernel, periodic axes wrap, and the `boundaries` are applied in every step: by
        default the BoundaryHandling of each of the kernel's arrays.
        """
        steps, swap = count("steps", steps), swap or None
        if isinstance(kernel_function, list | tuple):
            self._run_stages(kernel_function, steps, swap, borders, boundaries, progress, kwargs)
            return
        if isinstance(kernel_function, Program):
            raise TypeError("run_steps makes the Program itself. Pass its stages and options.")
        kernel = _kernel_of(kernel_function)
        store, names = self._arrays_of(kernel, kwargs)
        refuse_options(kernel, kwargs)
        walls = self._walls_of(store, names) if boundaries is None else self._own_walls(boundaries)
        arguments = self._arguments_of(kernel_function, store, kwargs)
        deciding = {step_.name: arguments.get("first_step", 0)} | arguments
        stage = self._stage(kernel, arguments)
        by_axis = stage.borders_of_steps(steps, deciding, swap, borders)
        sweep, arguments = _as_stage(kernel.compile(), arguments)
        if walls:
            contacts = stage.contacts(deciding) if "periodic" in by_axis and names else []
            read = {name for name, offset, _, is_write in contacts if any(offset) and not is_write}
            stages = self._between(walls, sweep, by_axis, swap, store, sorted(read & {*names}))
        else:
            stages = [Call(sweep.kernel, tuple(by_axis), names=sweep.names)]
        self._run_stages(stages, steps, swap, "fixed", [], progress, arguments)
        if not walls:
            self._wrapping(store, names).start()
            for name in names:
                store.changed(name)

    def _between(
        self,
        walls: Sequence[Walls],
        sweep: Call,
        borders: Sequence[str],
        swap: Any,
        store: Store,
        synchronised: Sequence[str],
    ) -> list[Any]:
        """The stages of the usual loop. The walls of an array that is written and swapped are meant
        for its new values, so they follow the kernel."""
        turning = {name for cycle in Linked([sweep], swap, None, []).cycles for name in cycle}
        new = turning & sweep.kernel._written
        stages: list[Any] = [handling for handling in walls if handling._field_name not in new]
        if synchronised:
            key = ("synchronization", store.memory.is_gpu, *synchronised)
            if key not in self._prepared:
                target = "gpu" if store.memory.is_gpu else "cpu"
                self._prepared[key] = self.synchronization_function(synchronised, target=target)
            stages.append(self._prepared[key])
        others = tuple("fixed" if border == "periodic" else border for border in borders)
        stages.append(Call(sweep.kernel, others, names=sweep.names))
        return stages + [handling for handling in walls if handling._field_name in new]

    def _arguments_of(self, kernel: Any, store: Store, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are given, over the custom data and over those that the kernel has bound."""
        plain = _kernel_of(kernel).compile()
        own = {parameter.name for parameter in plain.parameters} - store.stored.keys()
        bound = kernel if isinstance(kernel, BoundKernel) else plain
        bound = bound.bind(**self._custom_arguments(kernel, store, given)).bind(**given)
        return {**given, **{name: value for name, value in bound._fixed.items() if name in own}}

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

    def _wrapping(self, store: Store, names: Sequence[str]) -> Exchange:
        key = (store.memory.is_gpu, *names)
        if key not in self._prepared:
            arrays = [self._declared[name] for name in names]
            self._prepared[key] = Exchange(store, self._world, arrays, Wrap.ALL)
        exchange: Exchange = self._prepared[key]
        return exchange


def _as_stage(kernel: Any, arguments: Mapping[str, Any]) -> tuple[Call, dict[str, Any]]:
    """With the arguments of its program, whose options yield to the kernel's parameters."""
    clashes = _OPTIONS_OF_PROGRAMS & {name for name, *_ in kernel._signature}
    call = Call(kernel, names={name: f"{name} of the kernel" for name in sorted(clashes)})
    renamed = {call.name_of(name): value for name, value in arguments.items()}
    if step_.name in renamed:
        renamed["first_step"] = renamed.pop(step_.name)
    return call, renamed
