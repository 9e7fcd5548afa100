"""Gradients: of a wave's traces beside Deepwave, and of one stencil beside torch.compile and JAX.

    python -m benchmarks.simulations.gradients [gpu] [small] [PART OF A CASE'S NAME ...]

A wave's rate counts its cells and steps once, for the run and the gradient of its misfit by the
velocity together. Its memory is the most that PyTorch held. Gradients are compared relative to
their largest value. Deepwave and JAX run if they are installed.
"""

import functools
import importlib
import importlib.util
import itertools
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import kernroof.stencils as ps
from benchmarks.report import heading, row
from benchmarks.simulations import waves_programs as programs
from benchmarks.simulations.waves import deepwave_traces
from benchmarks.simulations.waves_programs import Survey

DEVICE = "cuda" if "gpu" in sys.argv[1:] else "cpu"
IS_SMALL = "small" in sys.argv[1:]
GIB = 2**30

#: The cells inside the layers, the steps, and the bytes for all that kernroof allocates.
WAVES = {
    "acoustic square": ((128, 128), 400, GIB // 100) if IS_SMALL else ((4096,) * 2, 500, 4 * GIB),
    "acoustic section": ((96, 40), 600, GIB // 100) if IS_SMALL else ((2301, 751), 3000, 2 * GIB),
    "acoustic cube": ((24, 20, 22), 200, GIB // 8) if IS_SMALL else ((360,) * 3, 150, 12 * GIB),
}


def seconds(run: Callable[[], object], calls: int = 1, rounds: int = 2) -> float:
    """The least of some rounds, after one call."""
    wait = torch.cuda.synchronize if DEVICE == "cuda" else torch.cpu.synchronize
    times = []
    for count in [1] + [calls] * rounds:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            last = run()
        last[-1].block_until_ready() if isinstance(last, tuple) else wait()
        times.append((time.perf_counter() - start) / count)
    return min(times[1:])


def difference(found: Any, expected: Any) -> str:
    return f"{float(abs(found - expected).max() / abs(expected).max()):.1e}"


def own_traces(survey: Survey, memory: int) -> Callable[[Any], Any]:
    wave = programs.acoustic(survey)
    grid = wave.constants["courant2"]
    # PyTorch's own: the velocity, its padded and squared forms, and gradients.
    traces = ps.as_function(
        wave.program(), "traces", steps=wave.steps, memory=memory - 5 * grid.nbytes
    )
    fixed = {
        name: torch.as_tensor(line, device=DEVICE)
        for name, line in wave.constants.items()
        if line is not grid
    }
    fixed |= {"source": wave.source, "receivers": wave.receivers}
    wavelet = torch.as_tensor(survey.wavelet[:, None], device=DEVICE)
    margins = [programs.ACOUSTIC_LAYER + programs.REACH] * 2 * grid.ndim

    def shot(velocity: Any) -> Any:
        padded = torch.nn.functional.pad(velocity[None], margins, "replicate")[0]
        strength = -((velocity[tuple(survey.source[0])] * programs.STEP) ** 2)
        courant2 = (padded * (programs.STEP / programs.SPACING)) ** 2
        return traces(courant2=courant2, wavelet=wavelet * strength, **fixed)

    return shot


def measure_wave(label: str, shape: tuple[int, ...], steps: int, memory: int) -> None:
    survey = Survey.of(shape, steps)
    cells = math.prod(length + 2 * programs.ACOUSTIC_LAYER for length in shape)
    velocity = torch.tensor(survey.velocity, device=DEVICE, requires_grad=True)

    def figures(shot: Callable[[Any], Any]) -> tuple[list[str], Any]:
        def gradient() -> Any:
            return torch.autograd.grad(shot(velocity).square().sum(), velocity)[0]

        if DEVICE == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        rate = cells * steps / seconds(gradient) / 1e9
        peak = f"{torch.cuda.max_memory_allocated() / GIB:.1f}" if DEVICE == "cuda" else "unknown"
        return [f"{rate:.3g}", peak], gradient().cpu()

    (own, found), peer = figures(own_traces(survey, memory)), ["not run"] * 3
    if importlib.util.find_spec("deepwave"):
        peer, expected = figures(deepwave_traces(survey, DEVICE))
        peer.append(difference(found, expected))
    row(label, " × ".join(map(str, shape)), steps, *own, *peer)


def star(at: Callable[..., Any], axes: int) -> Any:
    ends = [[side * (a == b) for b in range(axes)] for a in range(axes) for side in (-1, 1)]
    return sum(at(*end) for end in ends) - 2 * axes * at()


def box(at: Callable[..., Any], axes: int) -> Any:
    offsets = itertools.product((-1, 0, 1), repeat=axes)
    return sum(at(*offset) * (1 / (2 + number)) for number, offset in enumerate(offsets))


def nonlinear(at: Callable[..., Any], axes: int) -> Any:
    return at() + at() * at() * star(at, axes)


#: A rule of the cells around, and the shape of its arrays.
STENCILS = {
    "5-point star": (star, (8192, 8192)),
    "7-point star": (star, (448,) * 3),
    "7-point star, nonlinear": (nonlinear, (448,) * 3),
    "27-point box": (box, (448,) * 3),
}


def measure_stencil(label: str, rule: Callable[..., Any], shape: tuple[int, ...]) -> None:
    axes, shape = len(shape), tuple(length // 8 if IS_SMALL else length for length in shape)
    u, v = ps.fields(f"u, v: float32[{axes}D]")
    own = ps.as_function([ps.Assignment(v(), rule(lambda *at: u[at] if at else u(), axes))])

    def inner(array: Any) -> Any:
        def at(*offset: int) -> Any:
            return array[tuple(slice(1 + step, step - 1 or None) for step in offset or [0] * axes)]

        return rule(at, axes)

    array, seed = torch.rand((2, *shape), device=DEVICE)
    array = array.clone().requires_grad_()
    compiled = torch.compile(
        lambda u: torch.nn.functional.pad(inner(u), [1] * 2 * axes), dynamic=False, fullgraph=True
    )
    runs = [lambda f=f: torch.autograd.grad(f(u=array), array, seed)[0] for f in (own, compiled)]
    differs, times = difference(runs[0](), runs[1]()), [seconds(run, 20) for run in runs]
    if importlib.util.find_spec("jax"):
        jax = importlib.import_module("jax")
        given = [jax.dlpack.from_dlpack(tensor.detach().clone()) for tensor in (array, seed)]
        for f in (lambda u: own(u=u), lambda u: jax.numpy.pad(inner(u), 1)):

            def both(array: Any, seed: Any, f: Any = f) -> Any:
                result, pullback = jax.vjp(f, array)
                return result, pullback(seed)[0]

            times.append(seconds(functools.partial(jax.jit(both), *given), 20))
    shown = [f"{own * 1e3:.3g}" for own in times] + ["not run"] * (4 - len(times))
    row(label, " × ".join(map(str, shape)), *shown, differs)


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    words = [word for word in sys.argv[1:] if word not in ("gpu", "small")] or [""]
    own, peer = ("G cells/s", "GiB"), ("Deepwave, G cells/s", "GiB", "gradients differ by")
    heading("program", "cells", "steps", *own, *peer)
    for label, case in WAVES.items():
        if any(word in label for word in words):
            measure_wave(label, *case)
    times = ("in PyTorch, ms", "torch.compile, ms", "in JAX, ms", "jax.jit, ms")
    heading("rule", "cells", *times, "gradients differ by")
    for label, stencil in STENCILS.items():
        if any(word in label for word in words):
            measure_stencil(label, *stencil)


if __name__ == "__main__":
    main()
