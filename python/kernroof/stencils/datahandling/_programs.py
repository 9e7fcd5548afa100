"""The layer of a data handling that takes steps of a list of stages."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernroof.stencils._program import Arrays, Program, Watcher
from kernroof.stencils._stages import Borders, Call, Stage
from kernroof.stencils.datahandling._exchange import Synchronization
from kernroof.stencils.datahandling._kernels import OWN_KERNELS, Kernels
from kernroof.stencils.datahandling._passes import Block
from kernroof.stencils.datahandling._split_program import SplitProgram
from kernroof.stencils.datahandling._store import Store


class Programs(Kernels):
    """A `Program` on the arrays of these names, which follow its swaps."""

    def _run_stages(
        self,
        stages: Sequence[Any],
        steps: int,
        swap: Any,
        borders: Borders | None,
        boundaries: Sequence[Any] | None,
        progress: Any,
        given: Mapping[str, Any],
    ) -> None:
        given = {**given, "progress": progress}
        options = {"swap": swap, "temporaries": given.pop("temporaries", ()), "borders": borders}
        key = _key_of(stages, options, given.keys() & self._declared.keys())
        # A program keeps its compiled passes. While it runs, a callback finds none.
        program = self._prepared.pop(key, None) or self._program_of(stages, options, given)
        try:
            self._run_program(program, stages, steps, borders, boundaries, given)
        finally:
            if key is not None:
                self._keep(key, program)

    def _program_of(
        self, stages: Sequence[Any], options: Mapping[str, Any], given: Mapping[str, Any]
    ) -> Program:
        if self._world.size == 1:
            return Program(stages, **options)
        program = SplitProgram(stages, **options)
        for name in sorted(program._names() & self._declared.keys() & given.keys()):
            raise ValueError(
                "on several ranks a stage takes only the data handling's own arrays, so "
                f"{name!r} cannot be passed. Add it with add_array."
            )
        program.place(Block(self._store_of(program, stages, given)[0], self._world, self._declared))
        return program

    def _run_program(
        self,
        program: Program,
        stages: Sequence[Any],
        steps: int,
        borders: Borders | None,
        boundaries: Sequence[Any] | None,
        given: Mapping[str, Any],
    ) -> None:
        if given.get("stream") is not None and "stream" not in program._names():
            raise ValueError(
                "stream= would not apply to what the data handling does before and after the "
                "steps. Make it CuPy's current stream."
            )
        if given.get("batch_axes"):
            raise ValueError("batch_axes= has no meaning for a domain's arrays. Use a Program.")
        store, names = self._store_of(program, stages, given)
        _refuse_foreign(stages, store, names)
        self._refuse_omissions(stages, store, names, borders, boundaries)
        for name in program._turning - names:
            raise ValueError(f"swap names {name!r}, which is not an array of the data handling")
        written = {name for kernel in program._kernels() for name in kernel.compile()._written}
        written |= {name for stage in stages for name in _synchronised(stage)} | program._turning

        def follow(arrays: Arrays) -> None:
            # Ranks swap the names themselves, as they go.
            if self._world.size == 1:
                store.stored.update({name: arrays[name] for name in program._turning})
            self._note_written(store.memory.is_gpu, written & names)

        def following(watcher: Watcher) -> Watcher:
            def watch(step: int, arrays: Arrays) -> object:
                follow(arrays)
                before, views = dict(store.stored), dict(store.visible)
                answer = watcher(step, arrays)
                if moved := [
                    name for name in sorted(names) if store.stored[name] is not before[name]
                ]:
                    store.stored.update(before)
                    store.visible.update(views)
                    raise ValueError(
                        f"a callback has swapped {moved[0]!r}, but a run keeps its arrays. Use "
                        "swap=, or change the values in place."
                    )
                return answer

            return watch

        custom = self.custom_data_gpu if store.memory.is_gpu else self.custom_data_cpu
        arguments = {name: custom[name] for name in program._names() & custom.keys()}
        arguments |= {name: store.visible[name] for name in names} | dict(given)
        for name in ("callback", "until"):
            if callable(given.get(name)):
                arguments[name] = following(given[name])
        try:
            follow(program.run(steps, **arguments))
        except BaseException as stop:
            if isinstance(getattr(stop, "result", None), Arrays):
                follow(vars(stop)["result"])
            raise

    def _store_of(
        self, program: Program, stages: Sequence[Any], given: Mapping[str, Any]
    ) -> tuple[Store, set[str]]:
        """Where the stages run, and the arrays there that they need."""
        names = program._names() | {name for stage in stages for name in _synchronised(stage)}
        names = (names & self._declared.keys()) - given.keys()
        places = {self._is_gpu(call.kernel.target) for call in program._fixed_calls}
        for stage in stages:
            if isinstance(stage, Synchronization):
                places.add(stage._store.memory.is_gpu)
            places.update(handling._on_gpu for handling in self._walls if handling is stage)
        if len(places) > 1:
            raise ValueError("some stages are for the CPU and some for a GPU. Give all one target.")
        return self._holder(places.pop() if places else self._is_gpu(None), sorted(names)), names

    def _refuse_omissions(
        self,
        stages: Sequence[Any],
        store: Store,
        names: set[str],
        borders: Borders | None,
        boundaries: Sequence[Any] | None,
    ) -> None:
        """The steps of one kernel get these by themselves, so a list must not lose them unasked."""
        if boundaries:
            raise ValueError("with a list of stages, put each BoundaryHandling into that list")
        if any(self._grid.periodic) and borders is None and not any(map(_synchronised, stages)):
            raise ValueError(
                "the domain is periodic, but no stage synchronises. Put a synchronization_function "
                'into the list, or pass borders=, which is "fixed" for none.'
            )
        here = [handling for handling in self._walls if handling._on_gpu == store.memory.is_gpu]
        for handling in here if boundaries is None else ():
            is_listed = any(stage is handling for stage in stages)
            if handling._field_name in names and handling._kernels() and not is_listed:
                raise ValueError(
                    f"{handling._field_name!r} has a BoundaryHandling that is no stage. Put it "
                    "into the list, or pass boundaries=[] to leave it out."
                )


def _refuse_foreign(stages: Sequence[Any], store: Store, names: set[str]) -> None:
    """In a loop, those would work on other arrays of the same names."""
    for stage in stages:
        arrays = stage._own_arrays() if isinstance(stage, Stage) else {}
        for name in sorted(arrays.keys() & names):
            if arrays[name] is not store.stored[name]:
                raise ValueError(
                    f"a {type(stage).__name__} is for {name!r} of another data handling. Make one "
                    "for this one."
                )


def _key_of(stages: Sequence[Any], options: Mapping[str, Any], passed: set[str]) -> object:
    """What tells their program from others. None if a stage is made anew, as from assignments."""
    keys: list[object] = []
    for stage in stages:
        if isinstance(stage, Call):
            keys.append((stage.kernel, stage.borders, *stage.names))
        elif isinstance(stage, (Stage, *OWN_KERNELS)):
            keys.append(stage)
        else:
            return None
    return (*keys, repr(options), *sorted(passed))


def _synchronised(stage: Any) -> list[str]:
    return stage._names if isinstance(stage, Synchronization) else []
