"""pystencils' loop over calls with fixed arguments. New code is simpler with a `Program`."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernroof.stencils import _missing, _time_loop

__all__ = ["TimeLoop"]

Arguments = Mapping[str, Any]


class TimeLoop:
    """Repeats a round of calls, which counts as `steps` time steps."""

    def __init__(self, steps: int = 2) -> None:
        self.fixed_steps, self.time_steps_run = steps, 0
        self._call_data: list[tuple[Callable[..., object], Arguments]] = []
        self._single_step_functions: list[Callable[[], object]] = []
        self._before: list[Callable[[], object]] = []
        self._after: list[Callable[[], object]] = []

    def add_call(
        self, functor: Callable[..., object], argument_list: Arguments | Sequence[Arguments]
    ) -> None:
        """Adds to the round a call with these keywords, or one for each item of a list."""
        listed = [argument_list] if isinstance(argument_list, Mapping) else argument_list
        self._call_data += [(functor, arguments) for arguments in listed]

    def add_single_step_function(self, f: Callable[[], object]) -> None:
        """Adds to what takes each step that is left over after the whole rounds."""
        self._single_step_functions.append(f)

    def add_pre_run_function(self, f: Callable[[], object]) -> None:
        self._before.append(f)

    def add_post_run_function(self, f: Callable[[], object]) -> None:
        self._after.append(f)

    def pre_run(self) -> None:
        for function in self._before:
            function()

    def post_run(self) -> None:
        for function in self._after:
            function()

    def run(self, time_steps: int = 1) -> None:
        """Takes whole rounds, and then single steps. Ctrl-C only ends the run."""
        if time_steps < 0 or (time_steps % self.fixed_steps and not self._single_step_functions):
            raise ValueError(
                f"cannot take {time_steps} steps in rounds of {self.fixed_steps}. Ask for whole "
                "rounds, or say how to take one step by add_single_step_function."
            )
        _time_loop.run(self, time_steps)

    benchmark_run = _time_loop.benchmark_run

    def run_time_span(self, seconds: float) -> tuple[int, float]:
        """Takes rounds for so long, and gives their steps and seconds."""
        self.pre_run()
        start, before = time.perf_counter(), self.time_steps_run
        while time.perf_counter() - start < seconds:
            _time_loop.take_rounds(self, 1)
        elapsed = time.perf_counter() - start
        self.post_run()
        return self.time_steps_run - before, elapsed


_missing.explain_attributes(TimeLoop)

if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())
