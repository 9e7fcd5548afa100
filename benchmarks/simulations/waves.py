"""Waves with absorbing layers, a source and receivers: as a `Program`, as a loop, and in Deepwave.

    python -m benchmarks.simulations.waves [gpu] [small] [PART OF A CASE'S NAME ...]

Rates count the layers' cells, and are those of whole runs from rest. Deepwave's include its set-up.
The loop calls the same kernels from Python, and has the array library add the source and read the
receivers. Its bits are compared with the program's in a run from noise, which leaves no layer idle.
Deepwave runs if it is installed, and its traces are compared relative to their largest value.
"""

import functools
import importlib
import importlib.util
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.report import heading, row
from benchmarks.simulations import waves_programs as programs
from benchmarks.simulations.waves_programs import Survey, Wave

ROUNDS = 3


@dataclass(frozen=True)
class Case:
    label: str
    shape: tuple[int, ...]
    """An acoustic wave's layers lie around it, and those of FDTD inside it."""
    steps: int


CASES = [
    Case("acoustic square", (4096, 4096), 500),
    Case("acoustic section", (2301, 751), 3000),
    Case("acoustic cube", (360, 360, 360), 150),
    Case("FDTD", (384, 384, 384), 200),
]
SMALL_CASES = [
    Case("acoustic square", (128, 128), 800),
    Case("acoustic section", (231, 75), 1000),
    Case("acoustic cube", (24, 20, 22), 300),
    Case("FDTD", (48, 48, 48), 200),
]


class Runs:
    """The ways to run one wave, on the arrays of `xp`."""

    def __init__(self, wave: Wave, xp: Any) -> None:
        self.wave, self.xp = wave, xp
        self.inputs, self.state = wave.inputs(xp), wave.at_rest(xp)
        self._program = wave.program()

    def program(self) -> None:
        self._program.run(self.wave.steps, **self.state, **self.inputs)

    def loop(self) -> None:
        wave, state = self.wave, self.state
        swapped = state | dict(zip(wave.swap, map(state.get, wave.swap[::-1]), strict=True))
        turns = [self._step_on(arrays) for arrays in (state, swapped)]
        for step in range(wave.steps):
            turns[step % 2](step)

    def _step_on(self, arrays: dict[str, Any]) -> Callable[[int], None]:
        wave, constants = self.wave, {name: self.inputs[name] for name in self.wave.constants}
        calls = [kernel.compile().bind(**arrays, **constants) for kernel in wave.kernels]
        source = arrays[wave.sounded.name][tuple(slice(at, at + 1) for at in wave.source[0])]
        heard, wavelet, traces = arrays[wave.heard.name], self.inputs["wavelet"], arrays["traces"]
        receivers = self.xp.asarray(np.ravel_multi_index(tuple(wave.receivers.T), heard.shape))

        def step(number: int) -> None:
            for call in calls:
                call()
            self.xp.add(source, wavelet[number], out=source)
            heard.take(receivers, out=traces[number])

        return step

    def seconds(self, run: Callable[[], object]) -> float:
        """Of a run from rest."""
        for array in self.state.values():
            array.fill(0)
        self._wait()
        start = time.perf_counter()
        run()
        self._wait()
        return time.perf_counter() - start

    def have_same_bits(self) -> bool:
        results = []
        for run in (self.loop, self.program):
            random = np.random.default_rng(0)
            for array in self.state.values():
                array[...] = self.xp.asarray(random.random(array.shape, np.float32))
            run()
            results.append([array.view(np.int32).copy() for array in self.state.values()])
        is_finite = all(bool(self.xp.isfinite(array).all()) for array in self.state.values())
        return is_finite and all(bool((a == b).all()) for a, b in zip(*results, strict=True))

    def traces(self) -> NDArray[np.float32]:
        traces = self.state["traces"]
        return np.array(traces if self.xp is np else traces.get())

    def _wait(self) -> None:
        if self.xp is not np:
            self.xp.cuda.Device().synchronize()


def deepwave_traces(survey: Survey, device: str) -> Callable[[Any], Any]:
    """For a tensor of velocities, by step and receiver."""
    deepwave, torch = importlib.import_module("deepwave"), importlib.import_module("torch")
    tensor = functools.partial(torch.as_tensor, device=device)
    scalar = functools.partial(
        deepwave.scalar,
        grid_spacing=programs.SPACING,
        dt=programs.STEP,
        source_amplitudes=tensor(survey.wavelet[None, None]),
        source_locations=tensor(survey.source[None]),
        receiver_locations=tensor(survey.receivers[None]),
        accuracy=2 * programs.REACH,
        pml_width=programs.ACOUSTIC_LAYER,
        pml_freq=programs.FREQUENCY,
    )
    return lambda velocity: scalar(velocity)[-1][0].T


def measure(case: Case, on_gpu: bool) -> None:
    survey = Survey.of(case.shape, case.steps) if "acoustic" in case.label else None
    wave = (
        programs.acoustic(survey)
        if survey
        else programs.fdtd(programs.lens(case.shape), case.steps)
    )
    runs = Runs(wave, importlib.import_module("cupy" if on_gpu else "numpy"))

    def rate(run: Callable[[], object]) -> str:
        """The first round warms up."""
        seconds = min(runs.seconds(run) for _ in range(1 + ROUNDS))
        return f"{math.prod(wave.cells) * wave.steps / seconds / 1e9:.3g}"

    first = f"{runs.seconds(runs.program):.2f}"
    traces, peer = runs.traces(), ["not run"] * 2
    if survey and importlib.util.find_spec("deepwave"):
        device = "cuda" if on_gpu else "cpu"
        velocity = importlib.import_module("torch").as_tensor(survey.velocity, device=device)
        shot = functools.partial(deepwave_traces(survey, device), velocity)
        expected = shot().cpu().numpy()
        peer = [rate(shot), f"{abs(traces - expected).max() / abs(expected).max():.1e}"]
    own = [rate(runs.loop), rate(runs.program), first, runs.have_same_bits()]
    row(case.label, " × ".join(map(str, case.shape)), case.steps, *own, *peer)


def main() -> None:
    words = [word for word in sys.argv[1:] if word not in ("gpu", "small")]
    own = ("loop, G cells/s", "Program, G cells/s", "first run, s", "same bits")
    heading("program", "cells", "steps", *own, "Deepwave, G cells/s", "traces differ by")
    for case in SMALL_CASES if "small" in sys.argv[1:] else CASES:
        if not words or any(word in case.label for word in words):
            measure(case, on_gpu="gpu" in sys.argv[1:])


if __name__ == "__main__":
    main()
