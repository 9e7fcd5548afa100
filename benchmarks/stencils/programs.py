"""Time steps of several kernels: as a `Program`, and as a Python loop of bound kernels.

    python -m benchmarks.stencils.programs [gpu] [PART OF A CASE'S NAME ...]

Both run on the same arrays, and checksums compare their bits, except in temporaries and a sum,
which must agree to 1e-5. The loop adds sources and reads receivers with NumPy. With `gpu`
the arrays are CuPy's, and larger.
"""

import importlib
import math
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import kernroof.stencils as ps
from benchmarks.report import heading, host_seconds, row

#: The cell updates in a run.
UPDATES = 4e8
GPU_UPDATES = 1.6e10
MOST_STEPS = 20_000
TOP, ENERGY = (ps.TypedSymbol(name, "float32") for name in ("top", "energy"))


@dataclass(frozen=True)
class Problem:
    """Stages on a periodic grid. Each maps the fields that it writes to their values."""

    label: str
    shape: tuple[int, ...]
    stages: list[dict[Any, Any]]
    swap: tuple[str, ...] = ()
    #: The field that gets a source, and has a line of receivers.
    sounded: Any = None
    temporaries: tuple[str, ...] = ()
    #: Each stage's cells, on a grid that is not periodic.
    slices: tuple[Any, ...] = ()
    #: The field whose largest magnitude each step first takes into `TOP`.
    watched: Any = None
    #: What the last stage adds to `ENERGY`, which no stage reads.
    summed: Any = None


def fields(names: str, dim: int = 2) -> Any:
    return ps.fields(f"{names}: float32[{dim}D]")


def laplacian(field: Any) -> Any:
    return sum(up(field, axis) - down(field, axis) for axis in range(field.spatial_dimensions))


def up(field: Any, axis: int) -> Any:
    return field.neighbor(axis, 1) - field.center


def down(field: Any, axis: int) -> Any:
    return field.center - field.neighbor(axis, -1)


def ahead(f: Any, axis: int) -> Any:
    return 1.125 * up(f, axis) - (f.neighbor(axis, 2) - f.neighbor(axis, -1)) / 24


def behind(f: Any, axis: int) -> Any:
    return 1.125 * down(f, axis) - (f.neighbor(axis, 1) - f.neighbor(axis, -2)) / 24


def cahn_hilliard() -> Problem:
    c, mu = fields("c, mu")
    potential = c.center**3 - c.center - 0.5 * laplacian(c)
    stages = [{mu: potential}, {c: c.center + 0.01 * laplacian(mu)}]
    return Problem("Cahn-Hilliard", (4096, 4096), stages, temporaries=("mu",))


def runge_kutta(dt: Any = 0.05) -> Problem:
    def euler(f: Any) -> Any:
        slope = f[1, 0] - f[-1, 0] + f[0, 1] - f[0, -1]
        return f.center + dt * laplacian(f) - dt * f.center * slope

    u, a, b = fields("u, a, b")
    stages = [
        {a: euler(u)},
        {b: 0.75 * u.center + euler(a) / 4},
        {u: (u.center + 2 * euler(b)) / 3},
    ]
    return Problem("Runge-Kutta 3", (4096, 4096), stages, temporaries=("a", "b"))


def adaptive() -> Problem:
    label = "Runge-Kutta 3, adaptive"
    return replace(runge_kutta(0.05 / (1 + TOP)), label=label, watched=fields("u"))


def red_black() -> Problem:
    u, load = fields("u, load")
    relaxed = {u: (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - load.center) / 4}
    colours = [np.s_[row:-1:2, column:-1:2] for row, column in ((1, 1), (2, 2), (1, 2), (2, 1))]
    return Problem("red-black smoother", (4096, 4096), [relaxed] * 4, slices=tuple(colours))


def fdtd_2d() -> Problem:
    ez, hx, hy, eps = fields("ez, hx, hy, eps")
    magnetic = {hx: hx.center - 0.5 * up(ez, 1), hy: hy.center + 0.5 * up(ez, 0)}
    electric = {ez: ez.center + eps.center * (down(hy, 0) - down(hx, 1))}
    return Problem("FDTD 2D", (4096, 4096), [magnetic, electric])


def with_energy() -> Problem:
    return replace(fdtd_2d(), label="FDTD 2D, energy summed", summed=fields("ez").center ** 2)


def elastic() -> Problem:
    vx, vz, sxx, szz, sxz = fields("vx, vz, sxx, szz, sxz")
    b, lam, mu = (field.center for field in fields("b, lam, mu"))
    velocities = {
        vx: vx.center + b * (ahead(sxx, 0) + behind(sxz, 1)),
        vz: vz.center + b * (behind(sxz, 0) + ahead(szz, 1)),
    }
    stresses = {
        sxx: sxx.center + (lam + 2 * mu) * behind(vx, 0) + lam * behind(vz, 1),
        szz: szz.center + (lam + 2 * mu) * behind(vz, 1) + lam * behind(vx, 0),
        sxz: sxz.center + mu * (ahead(vx, 1) + ahead(vz, 0)),
    }
    return Problem("elastic 2D", (3072, 3072), [velocities, stresses])


def fdtd_3d() -> Problem:
    def curl(difference: Callable[[Any, int], Any], f: Any, axis: int) -> Any:
        second, third = (axis + 1) % 3, (axis + 2) % 3
        return difference(f[third], second) - difference(f[second], third)

    e, h, eps = fields("ex, ey, ez", 3), fields("hx, hy, hz", 3), fields("eps", 3).center
    magnetic = {h[axis]: h[axis].center - 0.5 * curl(up, e, axis) for axis in range(3)}
    electric = {e[axis]: e[axis].center + eps * curl(down, h, axis) for axis in range(3)}
    return Problem("FDTD 3D", (192, 192, 192), [magnetic, electric])


def acoustic() -> Problem:
    p, old, speed = fields("p, old, speed")
    wide = sum(p.neighbor(axis, side) - p.center for axis in (0, 1) for side in (-2, 2))
    value = 2 * p.center - old.center + speed.center * (16 * laplacian(p) - wide) / 12
    return Problem("acoustic, source, receivers", (4096, 4096), [{old: value}], ("p", "old"), old)


def kernels_of(problem: Problem) -> list[Any]:
    rules = [
        [ps.Assignment(f.center, value) for f, value in each.items()] for each in problem.stages
    ]
    if problem.summed is not None:
        rules[-1].append(ps.AddReductionAssignment(ENERGY, problem.summed))
    if problem.watched:
        rules.insert(0, [ps.MaxReductionAssignment(TOP, abs(problem.watched.center))])
    cells = [{"iteration_slice": own} for own in problem.slices] or [{"ghost_layers": 0}] * len(
        rules
    )
    return [ps.create_kernel(rule, **own).compile() for rule, own in zip(rules, cells, strict=True)]


def measure(problem: Problem, on_gpu: bool) -> None:
    xp = importlib.import_module("cupy" if on_gpu else "numpy")
    kernels, temporaries = kernels_of(problem), problem.temporaries
    borders = "fixed" if problem.slices else "periodic"
    names = sorted({parameter.name for kernel in kernels for parameter in kernel.parameters})
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(names, problem.shape) | {TOP.name: (1,), ENERGY.name: (1,)}
    own = {name: xp.asarray(random.random(shapes[name], np.float32) / 10) for name in names}
    updates = GPU_UPDATES if on_gpu else UPDATES
    steps = 2 * int(min(updates / np.prod(problem.shape), MOST_STEPS) / 2)

    stages: list[Any] = [*kernels]
    shot, phones = (20, 30), np.array([(at, 9) for at in range(0, problem.shape[0], 16)])
    wavelet, points = random.random((steps, 1), np.float32), {}
    if problem.sounded:
        stages += [ps.Inject(problem.sounded, "shots", "wavelet")]
        stages += [ps.Record(problem.sounded, "phones", "traces")]
        points = {"shots": [shot], "phones": phones, "wavelet": wavelet}
        own["traces"] = np.zeros((steps, len(phones)), np.float32)
    program = ps.Program(
        stages, swap=problem.swap or None, borders=borders, temporaries=temporaries
    )
    kept = {name: array for name, array in own.items() if name not in temporaries}

    swapped = own | dict(zip(problem.swap, map(own.get, problem.swap[::-1]), strict=True))
    turns = [(each, [k.bind(borders=borders, **each) for k in kernels]) for each in (own, swapped)]

    def wait() -> None:
        if on_gpu:
            xp.cuda.Device().synchronize()

    def loop() -> None:
        for step in range(steps):
            arrays, calls = turns[step % 2]
            calls[0]()
            scalars = {TOP.name: float(own[TOP.name][0])} if problem.watched else {}
            for call in calls[1:]:
                call(**scalars)
            if problem.sounded:
                arrays[problem.sounded.name][shot] += wavelet[step, 0]
                arrays["traces"][step] = arrays[problem.sounded.name][phones[:, 0], phones[:, 1]]
        wait()

    def run() -> None:
        program.run(steps, **kept, **points)
        wait()

    calls = {"loop": loop, "program": run}
    start, results, sums = {name: array.copy() for name, array in own.items()}, set(), []
    exact = [array for name, array in kept.items() if name != ENERGY.name]
    for call in calls.values():
        for name, array in start.items():
            own[name][...] = array
        call()
        results.add(tuple(zlib.crc32(array.get() if on_gpu else array) for array in exact))
        sums.append(float(own[ENERGY.name][0]) if ENERGY.name in own else 0)
    is_same = len(results) == 1 and math.isclose(*sums, rel_tol=1e-5)
    seconds = host_seconds(calls, repeats=1, rounds=3)
    times = [f"{seconds[name] / steps * 1e6:.1f}" for name in calls]
    gain = f"{seconds['loop'] / seconds['program']:.2f}"
    row(problem.label, " × ".join(map(str, problem.shape)), steps, *times, gain, is_same)


def main() -> None:
    large = [make() for make in (cahn_hilliard, runge_kutta, fdtd_2d, elastic, fdtd_3d, acoustic)]
    small = [
        replace(problem, label=f"{problem.label}, small", shape=(length, length))
        for problem in (large[2], large[5])
        for length in (1000, 256, 32)
    ]
    on_gpu, words = "gpu" in sys.argv[1:], [word for word in sys.argv[1:] if word != "gpu"]
    problems = [*large, adaptive(), with_energy(), red_black(), *small]
    if on_gpu:
        problems = [
            replace(problem, shape=tuple(2 * length for length in problem.shape))
            for problem in (*large, adaptive(), with_energy(), red_black())
            if not problem.sounded
        ]
        problems.append(replace(problems[0], label="Cahn-Hilliard, mu kept", temporaries=()))
    heading("program", "cells", "steps", "loop, µs", "Program, µs", "gain", "same bits")
    for problem in problems:
        if not words or any(word in problem.label for word in words):
            measure(problem, on_gpu)


if __name__ == "__main__":
    main()
