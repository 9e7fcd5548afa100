"""Fused steps on the CPU, beside plain steps, pystencils and Devito, on all cores.

    python -m benchmarks.stencils.iterate_cpu [--tune] [PART OF A CASE'S NAME ...]

Needs pystencils and a C++ compiler. Devito runs if DEVITO_PYTHON names an interpreter that has it,
or else if this one has. --tune also compares the untuned choice with the tuned one. kernroof's
results are compared bit for bit with plain steps, and the peers' within rounding.
"""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp

import kernroof.stencils as ps
from benchmarks.report import heading, row
from benchmarks.stencils.cases import Case, box, star
from benchmarks.stencils.sweeps_cpu import pystencils_variants

THREADS = len(os.sched_getaffinity(0))
ROUNDS = 4
HEADLINE_STEPS = 128
#: The cell updates in a run of the other cases.
UPDATES = 1e8 * THREADS


def mean(weights: dict[tuple[int, ...], float]) -> dict[tuple[int, ...], float]:
    """Weights that add up to one, so that values neither overflow nor become subnormal."""
    return {offset: weight / sum(weights.values()) for offset, weight in weights.items()}


HEADLINES = [
    Case("2D 5-point", "float64", 4096, mean(star(2, 1))),
    Case("3D 7-point", "float64", 256, mean(star(3, 1))),
]


@dataclass(frozen=True)
class Problem:
    """A rule with the fields that take turns, oldest first. Its other fields are only read."""

    label: str
    rule: Any
    swap: list[tuple[str, ...]]
    shape: tuple[int, ...]
    dtype: str
    constants: tuple[str, ...] = ()
    borders: str = "fixed"

    def arrays(self) -> dict[str, Any]:
        start = np.random.default_rng(0).random(self.shape, dtype=self.dtype) * 0.25 + 0.25
        names = [name for cycle in self.swap for name in cycle]
        return {name: start.copy() for name in (*names, *self.constants)}

    def loop(self, call: Callable[..., object], steps: int, arrays: dict[str, Any]) -> list[Any]:
        """Plain steps. Gives the last level of each swap."""
        arrays = dict(arrays)
        for _ in range(steps):
            call(**arrays)
            for cycle in self.swap:
                arrays.update(
                    zip(cycle, [arrays[name] for name in (*cycle[1:], cycle[0])], strict=True)
                )
        return [arrays[cycle[-2]] for cycle in self.swap]


def weighted(case: Case, borders: str = "fixed") -> Problem:
    label = case.label + ("" if borders == "fixed" else f", {borders}")
    shape = (case.edge,) * case.dimensions
    return Problem(label, case.rule(ps), [("src", "dst")], shape, case.dtype, borders=borders)


def laplacian(field: Any) -> Any:
    return field[1, 0] + field[-1, 0] + field[0, 1] + field[0, -1] - 4 * field[0, 0]


def others() -> list[Problem]:
    u, v, u_new, v_new, old, speed = ps.fields("u, v, u_new, v_new, old, speed: float32[2D]")
    reaction = u[0, 0] * v[0, 0] ** 2
    gray_scott = [
        ps.Assignment(u_new[0, 0], u[0, 0] + 0.16 * laplacian(u) - reaction + 0.03 * (1 - u[0, 0])),
        ps.Assignment(v_new[0, 0], v[0, 0] + 0.08 * laplacian(v) + reaction - 0.06 * v[0, 0]),
    ]
    far = u[2, 0] + u[-2, 0] + u[0, 2] + u[0, -2] - 4 * u[0, 0]
    change = speed[0, 0] ** 2 * (laplacian(u) * 4 / 3 - far / 12)
    wave = ps.Assignment(u_new[0, 0], 2 * u[0, 0] - old[0, 0] + change)
    flux = sum(
        (u[at] - u[0, 0]) / sp.sqrt(1 + (u[at] - u[0, 0]) ** 2)
        for at in ((1, 0), (-1, 0), (0, 1), (0, -1))
    )
    slow = ps.Assignment(u_new[0, 0], u[0, 0] + 0.2 * flux)
    square, pairs = ((4096, 4096), "float32"), [("u", "u_new"), ("v", "v_new")]
    return [
        *(
            weighted(Case("2D 5-point", "float64", edge, mean(star(2, 1))))
            for edge in (32, 256, 1024)
        ),
        *(
            weighted(Case("3D 7-point", "float64", edge, mean(star(3, 1))))
            for edge in (32, 64, 128)
        ),
        weighted(Case("3D 7-point", "float32", 300, mean(star(3, 1))), "periodic"),
        weighted(Case("3D 27-point", "float32", 300, mean(box(3, 1)))),
        weighted(Case("3D 25-point star", "float64", 200, mean(star(3, 4)))),
        Problem("Gray-Scott f32 4096², periodic", gray_scott, pairs, *square, borders="periodic"),
        Problem("wave, radius 2, f32 4096²", wave, [("old", "u", "u_new")], *square, ("speed",)),
        Problem("4 roots and divisions, f32 4096²", slow, pairs[:1], *square),
    ]


def seconds(calls: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    """Each call's best time. They take turns, with a pause for spinning threads to sleep."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.02)
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def extra_bytes(call: Callable[[], object]) -> int | None:
    """How far the process's memory rises during a call, if the system tells."""

    def status(name: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])

    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = status("VmRSS")
        call()
        return max(status("VmHWM") - before, 0)
    except (OSError, IndexError):
        call()
        return None


class Runs:
    """A problem's plain and fused runs, which are checked against each other."""

    def __init__(self, problem: Problem, steps: int) -> None:
        self.kernel = ps.create_kernel(problem.rule).compile()
        self.options = {"swap": problem.swap, "borders": problem.borders}
        self.arrays, self.steps = problem.arrays(), steps
        call = partial(self.kernel, borders=problem.borders)
        self.plain = partial(problem.loop, call, steps, self.arrays)
        self.fused = partial(self.kernel.iterate, steps, **self.options, **self.arrays)
        self.expected = problem.loop(call, steps, problem.arrays())
        found: list[Any] = []
        self.extra = extra_bytes(lambda: found.extend(self.fused()))
        for own, expected in zip(found, self.expected, strict=True):
            if not (np.array_equal(own, expected) and np.isfinite(own).all()):
                raise AssertionError(f"{problem.label} differs from plain steps")

    def untuned(self) -> str:
        """The untuned choice; with --tune, also its time over the tuned one's."""
        if "--tune" not in sys.argv:
            return "not tuned"
        tuning = self.kernel.tune(steps=self.steps, budget=5, **self.options, **self.arrays)
        ratio = tuning.untuned.measured / tuning.winner.measured
        return f"{ratio:.2f} ({tuning.untuned.description}; tuned: {tuning.winner.description})"


def devito_seconds(case: Case, start: Any, expected: Any) -> tuple[float, str] | None:
    """Its best time for a run and the setting, in a process of its own."""
    python = os.environ.get("DEVITO_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import devito"], capture_output=True).returncode:
        return None
    assert case.weights
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/start.npy", start)
        np.save(f"{folder}/expected.npy", expected)
        task = json.dumps([folder, HEADLINE_STEPS, THREADS, list(case.weights.items())])
        script = Path(__file__).with_name("iterate_devito.py")
        best, setting = json.loads(subprocess.check_output([python, script, task]))
    return best, setting


def headlines(cases: list[Case]) -> None:
    heading("case", "iterate", "plain steps", "pystencils", "Devito", "extra memory", "untuned")
    for case in cases:
        problem, steps = weighted(case), HEADLINE_STEPS
        runs = Runs(problem, steps)
        variants = pystencils_variants(case, THREADS)
        # A sweep's time does not depend on the length of its run.
        brief = steps // 8
        loops = {
            name: partial(problem.loop, variant, brief, runs.arrays)
            for name, variant in variants.items()
        }
        trials = seconds(dict(loops), rounds=2)
        best = min(trials, key=trials.__getitem__)
        (found,) = problem.loop(variants[best], steps, problem.arrays())
        np.testing.assert_allclose(found, runs.expected[0], rtol=1e-11)
        plain = partial(problem.loop, runs.kernel, brief, runs.arrays)
        times = seconds({"fused": runs.fused, "plain": plain, "pystencils": loops[best]})
        theirs = min(times["pystencils"], trials[best]) * steps / brief

        def rate(run: float, case: Case = case, own: float = times["fused"]) -> str:
            updates = (case.edge - 2) ** case.dimensions * HEADLINE_STEPS
            return f"{updates / run / 1e9:.2f} G/s" + (f", {run / own:.2f}×" if run != own else "")

        devito = devito_seconds(case, problem.arrays()["src"], runs.expected[0])
        row(
            case.label,
            rate(times["fused"]),
            rate(times["plain"] * steps / brief),
            f"{rate(theirs)} ({best})",
            f"{rate(devito[0])} ({devito[1]})" if devito else "skipped: not installed",
            "unknown" if runs.extra is None else f"{runs.extra / found.nbytes:.1%} of an array",
            runs.untuned(),
        )


def spread(problems: list[Problem]) -> None:
    heading("case", "steps", "iterate", "plain steps", "speed-up", "untuned")
    for problem in problems:
        cells = np.prod(problem.shape)
        steps = min(max(int(UPDATES / cells) // 6 * 6, 24), 6000)
        runs = Runs(problem, steps)
        times = seconds({"fused": runs.fused, "plain": runs.plain}, rounds=3)
        rates = (f"{cells * steps / taken / 1e9:.2f} G/s" for taken in times.values())
        row(problem.label, steps, *rates, f"{times['plain'] / times['fused']:.2f}×", runs.untuned())


def main() -> None:
    warnings.simplefilter("ignore")
    # What an earlier tuning has remembered would hide the untuned choice.
    os.environ["KERNROOF_CACHE_DIR"] = cache = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, cache)
    words = [word for word in sys.argv[1:] if word != "--tune"] or [""]
    print(f"{THREADS} threads. Rates are cell updates; a factor is iterate's speed-up.")
    headlines([problem for problem in HEADLINES if any(word in problem.label for word in words)])
    spread([problem for problem in others() if any(word in problem.label for word in words)])


if __name__ == "__main__":
    main()
