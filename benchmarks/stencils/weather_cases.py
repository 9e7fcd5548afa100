"""Two kernels of a weather model, in kernroof and for any array library, with their checks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

import kernroof.stencils as ps

WIDTH, LEVELS = 512, 80
DIFFUSION, SOLVE = "horizontal diffusion", "tridiagonal solve"
INNER = ps.make_slice[2:-2, 2:-2, :]


@dataclass(frozen=True)
class Case:
    kernel: str
    dtype: str
    vertical: int
    """The place of the vertical axis in memory: 0 is the slowest, and 2 is contiguous."""

    @property
    def label(self) -> str:
        return f"{self.kernel}, {self.dtype}, {'columns' if self.vertical else 'planes'}"

    @property
    def bytes(self) -> int:
        """Diffusion reads two arrays and writes one. The solve reads four and writes one."""
        arrays = 3 if self.kernel == DIFFUSION else 5
        return arrays * WIDTH * WIDTH * LEVELS * np.dtype(self.dtype).itemsize

    def inputs(self, xp: Any) -> dict[str, Any]:
        """Dense arrays with their axes in the order of memory. `b` dominates the matrices."""
        rng = xp.random.default_rng(0)

        def draw(width: int = WIDTH) -> Any:
            shape = (width, width, LEVELS) if self.vertical else (LEVELS, width, width)
            return rng.random(shape, dtype=self.dtype)

        if self.kernel == DIFFUSION:
            # Sixty-fourths have exact differences, so that all limit the same fluxes.
            return {"u": xp.floor(64 * draw(WIDTH + 4)) / 64, "weight": draw()}
        return {"a": draw(), "b": draw() + 3, "c": draw(), "d": draw()}

    def logical(self, array: Any) -> Any:
        """The view whose last axis is the vertical one."""
        return array if self.vertical else array.transpose(2, 1, 0)

    def check(self, xp: Any, inputs: Mapping[str, Any], result: Any) -> None:
        wide = {name: array.astype("float64") for name, array in inputs.items()}
        if self.kernel == DIFFUSION:
            error = result - diffuse(xp, self.vertical, **wide)
        else:
            a, b, c, d, x = map(self.logical, (*wide.values(), result))
            error = b * x - d
            error[..., 1:] += a[..., 1:] * x[..., :-1]
            error[..., :-1] += c[..., :-1] * x[..., 1:]
        assert float(abs(error).max()) < 64 * np.finfo(self.dtype).eps, self.label

    def in_kernroof(
        self, inputs: Mapping[str, Any], result: Any, **options: Any
    ) -> Callable[[], Any]:
        arrays = {name: self.logical(array) for name, array in {**inputs, "x": result}.items()}
        if self.kernel == DIFFUSION:
            return partial(diffusion_kernel(self.dtype, **options).compile(), **arrays)
        # A run that makes its own temporary waits for the GPU.
        ratio = self.logical(result.copy())
        return partial(solve_program(self.dtype, **options).run, 1, ratio=ratio, **arrays)


CASES = [
    Case(kernel, dtype, vertical)
    for kernel in (DIFFUSION, SOLVE)
    for dtype in ("float32", "float64")
    for vertical in (0, 2)
]


def diffusion_kernel(dtype: str, **options: Any) -> Any:
    """Of fourth order, with each flux that runs up the gradient set to zero, as in COSMO."""
    u = ps.fields(f"u: {dtype}[3D]")
    weight, x = ps.fields(f"weight, x: {dtype}[3D]", region=INNER)

    def laplacian(i: int, j: int) -> Any:
        return 4 * u[i, j, 0] - u[i + 1, j, 0] - u[i - 1, j, 0] - u[i, j + 1, 0] - u[i, j - 1, 0]

    cells = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
    named = {cell: sp.Symbol(f"laplacian{number}") for number, cell in enumerate(cells)}

    def flux(low: tuple[int, int], high: tuple[int, int]) -> Any:
        plain = named[high] - named[low]
        return sp.Piecewise((0, plain * (u[(*high, 0)] - u[(*low, 0)]) > 0), (plain, True))

    centre, east, west, north, south = cells
    outflow = flux(centre, east) - flux(west, centre) + flux(centre, north) - flux(south, centre)
    rule = [ps.Assignment(symbol, laplacian(*cell)) for cell, symbol in named.items()]
    return ps.create_kernel([*rule, ps.Assignment(x(), u() - weight() * outflow)], **options)


def solve_program(dtype: str, **options: Any) -> Any:
    a, b, c, d, ratio, x = ps.fields(f"a, b, c, d, ratio, x: {dtype}[3D]")
    scale = sp.Symbol("scale")
    forward = {
        scale: 1 / (b() - a() * ratio[0, 0, -1]),
        ratio(): c() * scale,
        x(): (d() - a() * x[0, 0, -1]) * scale,
    }
    stages = [
        ({ratio(): c() / b(), x(): d() / b()}, ps.make_slice[:, :, 0]),
        (forward, ps.make_slice[:, :, 1:]),
        ({x(): x() - ratio() * x[0, 0, 1]}, ps.make_slice[:, :, -2::-1]),
    ]
    kernels = [ps.create_kernel(rule, iteration_slice=cells, **options) for rule, cells in stages]
    return ps.Program(kernels, temporaries=["ratio"])


def diffuse(xp: Any, vertical: int, u: Any, weight: Any) -> Any:
    """The same diffusion by slices of whole arrays."""

    def at(i: int, j: int) -> Any:
        plane = (slice(2 + i, WIDTH + 2 + i), slice(2 + j, WIDTH + 2 + j))
        return u[plane if vertical else (slice(None), *plane)]

    def laplacian(i: int, j: int) -> Any:
        return 4 * at(i, j) - (at(i + 1, j) + at(i - 1, j) + at(i, j + 1) + at(i, j - 1))

    def outward(i: int, j: int) -> Any:
        plain = laplacian(i, j) - laplacian(0, 0)
        return xp.where(plain * (at(i, j) - at(0, 0)) > 0, 0, plain)

    return at(0, 0) - weight * (outward(1, 0) + outward(-1, 0) + outward(0, 1) + outward(0, -1))


def solve(xp: Any, vertical: int, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The same solve, by a loop over the levels."""
    a, b, c, d = (xp.moveaxis(array, vertical, 0) for array in (a, b, c, d))
    ratios, x = [c[0] / b[0]], [d[0] / b[0]]
    for k in range(1, LEVELS):
        scale = 1 / (b[k] - a[k] * ratios[-1])
        ratios.append(c[k] * scale)
        x.append((d[k] - a[k] * x[-1]) * scale)
    for k in reversed(range(LEVELS - 1)):
        x[k] = x[k] - ratios[k] * x[k + 1]
    return xp.stack(x, vertical)
