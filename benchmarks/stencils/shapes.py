"""Fields of other shapes, and sums along axes, beside a copy and beside NumPy or CuPy.

    python -m benchmarks.stencils.shapes [cpu] [gpu] [WORD ...]

Each result is checked against the library's. A rate counts each element once.
"""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import kernroof.stencils as ps
from benchmarks.report import heading, host_seconds, row


@dataclass
class Case:
    """`by_array` takes the other arrays, and gives what the rule makes of zeros in `out`."""

    name: str
    rule: Any
    shapes: dict[str, tuple[int, ...]]
    by_array: Callable[..., Any]


def field(name: str, rank: int = 3, **shaping: Any) -> ps.Field:
    return ps.Field.create_generic(name, rank, "float32", **shaping)


def trilinear(a: Any) -> Any:
    for axis in range(3):
        a = a.swapaxes(0, axis)
        finer = a.repeat(2, axis=0)[:-1]
        finer[1::2] = (a[1:] + a[:-1]) / 2
        a = finer.swapaxes(0, axis)
    return a


def cases(grid: tuple[int, int, int]) -> Iterator[Case]:
    (n, m, k), half = grid, tuple(length // 2 for length in grid)
    a, out = field("a"), field("out")
    yield Case(
        "a profile and a surface",
        ps.Assignment(out(), a() * field("p", 1, axes="z")() + field("s", 2, axes="xy")()),
        {"out": grid, "a": grid, "p": (k,), "s": (n, m)},
        lambda a, p, s: a * p + s[:, :, None],
    )
    u, v, w = (field(name, faces=axis) for axis, name in enumerate("uvw"))
    yield Case(
        "divergence of faces",
        ps.Assignment(out(), u[1, 0, 0] - u() + v[0, 1, 0] - v() + w[0, 0, 1] - w()),
        {"out": grid, "u": (n + 1, m, k), "v": (n, m + 1, k), "w": (n, m, k + 1)},
        lambda u, v, w: u[1:] - u[:-1] + v[:, 1:] - v[:, :-1] + w[:, :, 1:] - w[:, :, :-1],
    )
    yield Case(
        "restriction",
        ps.Assignment(out(), ps.interpolate(field("a", refinement=2), to=out)),
        {"out": half, "a": grid},
        lambda a: sum(a[x::2, y::2, z::2] for x, y, z in np.ndindex(2, 2, 2)) / 8,
    )
    corners = field("out", faces=True, refinement=2)
    yield Case(
        "trilinear prolongation",
        ps.Assignment(corners(), ps.interpolate(field("a", faces=True), to=corners)),
        {"out": (n + 1, m + 1, k + 1), "a": tuple(length + 1 for length in half)},
        trilinear,
    )
    for shape in (grid, (n * m * k // 1024 // 80, 1024, 80)):
        for along in ((0,), (1,), (2,), (0, 1), (1, 2)):
            kept = [axis for axis in range(3) if axis not in along]
            yield Case(
                f"sum along {''.join('xyz'[axis] for axis in along)} of {shape}",
                ps.AddReductionAssignment(field("out", len(kept), axes=kept)(), a()),
                {"out": tuple(shape[axis] for axis in kept), "a": shape},
                lambda a, along=along: a.sum(axis=along),  # type: ignore[misc]
            )


def seconds(library: Any, calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    if library is np:
        return host_seconds(calls, repeats=1, rounds=5)

    def ten_times(call: Callable[[], object]) -> None:
        for _ in range(10):
            call()
        library.cuda.Device().synchronize()

    tens = host_seconds({name: partial(ten_times, call) for name, call in calls.items()}, 1, 2)
    return {name: time / 10 for name, time in tens.items()}


def compare(case: Case, library: Any, copy: Callable[[], int]) -> None:
    random = library.random.default_rng(0)
    given = {name: random.random(shape, np.float32) for name, shape in case.shapes.items()}
    out = library.zeros_like(given.pop("out"))
    call = ps.create_kernel(case.rule).compile().bind(out=out, **given)
    call()
    expected = case.by_array(**{name: own.astype(np.float64) for name, own in given.items()})
    assert library.allclose(out, expected, 1e-6, 1e-6), case.name
    # A CPU's sweep tries its variants in its first calls.
    for _ in range(27 if library is np else 0):
        call()
    times = seconds(library, {"own": call, "copy": copy, "peer": partial(case.by_array, **given)})
    rate = sum(own.nbytes for own in (out, *given.values())) / times["own"]
    share, gain = rate * times["copy"] / copy(), times["peer"] / times["own"]
    row(case.name, f"{rate / 1e9:.1f} GB/s", f"{share:.0%}", f"{gain:.1f}×")


def main(words: list[str]) -> None:
    has_cupy = importlib.util.find_spec("cupy") is not None
    devices = {"cpu", "gpu"}.intersection(words) or {"gpu" if has_cupy else "cpu"}
    words = [word for word in words if word not in devices] or [""]
    for device in sorted(devices):
        library = np if device == "cpu" else importlib.import_module("cupy")
        grid = (256, 256, 512) if device == "cpu" else (512, 512, 512)
        source, target = library.ones((2, *grid), np.float32)
        copier = ps.create_kernel(ps.Assignment(field("out")(), field("a")())).compile()

        def copy(call: Any = copier.bind(a=source, out=target), size: int = source.nbytes) -> int:  # noqa: B008
            call()
            return 2 * size

        for _ in range(27):
            copy()
        heading(
            f"float32 on the {device.upper()}", "rate", "of a copy's", f"{library.__name__} takes"
        )
        for case in cases(grid):
            if any(word in case.name for word in words):
                compare(case, library, copy)


if __name__ == "__main__":
    main(sys.argv[1:])
