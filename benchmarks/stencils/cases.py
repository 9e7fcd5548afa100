"""The stencils that the benchmarks run, for kernroof and for its peers."""

import itertools
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import sympy as sp

Offset = tuple[int, ...]


def star(dimensions: int, radius: int) -> dict[Offset, float]:
    """Every weight is different, so that a compiler can share no work between neighbours."""
    weights = {(0,) * dimensions: 0.4}
    for axis, distance, sign in itertools.product(range(dimensions), range(1, radius + 1), (-1, 1)):
        offset = tuple(sign * distance * (other == axis) for other in range(dimensions))
        weights[offset] = 0.1 / distance**2 + 0.001 * sign + 0.003 * axis
    return weights


def box(dimensions: int, radius: int) -> dict[Offset, float]:
    offsets = itertools.product(range(-radius, radius + 1), repeat=dimensions)
    return {offset: 0.01 + 0.001 * number for number, offset in enumerate(offsets)}


@dataclass(frozen=True)
class Case:
    """A weighted stencil on a cube or, without weights, lbmpy's D3Q19 stream and collide step."""

    name: str
    dtype: str
    edge: int
    weights: dict[Offset, float] | None = None

    @property
    def dimensions(self) -> int:
        return len(next(iter(self.weights))) if self.weights else 3

    @property
    def radius(self) -> int:
        return max(max(map(abs, offset)) for offset in self.weights) if self.weights else 1

    @property
    def label(self) -> str:
        dtype = self.dtype.replace("float", "f").replace("complex", "c")
        return f"{self.name} {dtype} {self.edge}{'²³'[self.dimensions - 2]}"

    @property
    def bytes(self) -> int:
        """Each updated cell read once and written once."""
        cells = (self.edge - 2 * self.radius) ** self.dimensions
        return 2 * cells * (1 if self.weights else 19) * np.dtype(self.dtype).itemsize

    def rule(self, ps: ModuleType, fixed: bool = False) -> Any:
        """The assignments, made with `ps`. `fixed` declares the shape, which helps pystencils."""
        size = ",".join([str(self.edge)] * self.dimensions) if fixed else f"{self.dimensions}D"
        if self.weights:
            src, dst = ps.fields(f"src, dst: {self.dtype}[{size}]")
            terms = [weight * src[offset] for offset, weight in self.weights.items()]
            return ps.Assignment(dst.center, sp.Add(*terms))
        import lbmpy
        import pystencils

        src, dst = pystencils.fields(f"src(19), dst(19): {self.dtype}[{size}]", layout="fzyx")
        method = lbmpy.LBMConfig(
            stencil=lbmpy.LBStencil(lbmpy.Stencil.D3Q19),
            method=lbmpy.Method.SRT,
            relaxation_rate=1.8,
        )
        fields = lbmpy.LBMOptimisation(
            symbolic_field=src, symbolic_temporary_field=dst, cse_global=True
        )
        return lbmpy.create_lb_update_rule(lbm_config=method, lbm_optimisation=fields)

    def arrays(self, xp: ModuleType) -> tuple[Any, Any]:
        """A random source and a destination of NaNs, from NumPy or CuPy."""
        shape = (self.edge,) * self.dimensions
        shape = shape if self.weights else (19, *shape)
        draw = xp.random.default_rng(0).random
        src = draw(shape, dtype="float64" if self.dtype == "float64" else "float32")
        src *= 0.01
        if "complex" in self.dtype:
            src = src + 0.01j * draw(shape, dtype="float32")
        src = src.astype(self.dtype, copy=False)
        dst = xp.full(shape, xp.nan, dtype=self.dtype)
        return (src, dst) if self.weights else (src.T, dst.T)

    def shifted(self, array: Any, offset: Offset | None = None) -> Any:
        """The updated cells, or their neighbours at `offset`."""
        offset = offset or (0,) * self.dimensions
        return array[tuple(slice(self.radius + at, self.edge - self.radius + at) for at in offset)]

    def weighted_sum(self, src: Any) -> Any:
        """The rule in plain array operations."""
        assert self.weights
        return sum(weight * self.shifted(src, offset) for offset, weight in self.weights.items())

    def check(self, src: Any, dst: Any) -> None:
        """Raises unless `dst` holds the rule's result, and then fills it with NaN again."""
        if self.weights:
            computed = src.astype(np.promote_types(self.dtype, "float32"), copy=False)
            pairs = [(self.shifted(dst), self.weighted_sum(computed))]
        else:
            from lbmpy import LBStencil, Stencil

            # Collisions conserve the mass and the momentum that streaming brings to a cell.
            pairs = []
            for axis in (None, 0, 1, 2):
                found = expected = 0
                for q, direction in enumerate(LBStencil(Stencil.D3Q19)):
                    weight = 1 if axis is None else direction[axis]
                    origin = tuple(-step for step in direction)
                    found = found + weight * self.shifted(dst[..., q])
                    expected = expected + weight * self.shifted(src[..., q], origin)
                pairs.append((found, expected))
        tolerance = {"float16": 5e-4, "float32": 1e-5, "complex64": 1e-5}.get(self.dtype, 1e-13)
        for found, expected in pairs:
            error = float(abs(found - expected).max() / abs(expected).max())
            if not error < tolerance:
                raise AssertionError(f"{self.label} is wrong by {error}")
        dst[...] = float("nan")
