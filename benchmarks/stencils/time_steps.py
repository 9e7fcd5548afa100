"""The time-stepping problems of the benchmarks of `iterate`, for kernroof and for its peers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from benchmarks.stencils.cases import Offset, box, star

# A step takes a function that gives a field's values at an offset, and returns the new values.
Step = Callable[[Callable[..., Any]], list[Any]]


def weighted(weights: dict[Offset, float]) -> Step:
    total = sum(weights.values())
    return lambda at: [sum(weight / total * at("u", offset) for offset, weight in weights.items())]


def gray_scott(at: Callable[..., Any]) -> list[Any]:
    def spread(name: str) -> Any:
        return sum(at(name, offset) for offset in star(2, 1) if any(offset)) - 4 * at(name)

    made = at("u") * at("v") * at("v")
    return [
        at("u") + 0.16 * spread("u") - made + 0.035 * (1 - at("u")),
        at("v") + 0.08 * spread("v") + made - 0.1 * at("v"),
    ]


def wave(at: Callable[..., Any]) -> list[Any]:
    weights = {0: -5.0, 1: 4 / 3, 2: -1 / 12}
    curvature = sum(weights[sum(map(abs, offset))] * at("u", offset) for offset in star(2, 2))
    return [2 * at("u") - at("old") + at("speed") * curvature]


@dataclass(frozen=True)
class Simulation:
    name: str
    dtype: str
    shape: tuple[int, ...]
    step: Step
    swap: tuple[tuple[str, ...], ...] = (("u", "new"),)
    constants: tuple[str, ...] = ()
    radius: int = 1
    borders: str = "fixed"

    @property
    def label(self) -> str:
        cube = f"{self.shape[0]}{'²³'[len(self.shape) - 2]}"
        size = cube if len(set(self.shape)) == 1 else " × ".join(map(str, self.shape))
        return f"{self.name} f{self.dtype[-2:]} {size}"

    @property
    def names(self) -> list[str]:
        return [*(name for cycle in self.swap for name in cycle), *self.constants]

    @property
    def inner(self) -> tuple[slice, ...]:
        return (slice(self.radius, -self.radius),) * len(self.shape)

    @property
    def cells(self) -> int:
        return math.prod(length - 2 * self.radius for length in self.shape)

    @property
    def bytes(self) -> int:
        """What one sweep moves: each array's updated cells once."""
        return self.cells * len(self.names) * int(self.dtype[-2:]) // 8

    def rule(self, ps: ModuleType, fixed: bool = False) -> Any:
        """The assignments, made with `ps`. `fixed` declares the shape, which helps pystencils."""
        size = ",".join(map(str, self.shape)) if fixed else f"{len(self.shape)}D"
        fields = {name: ps.fields(f"{name}: {self.dtype}[{size}]") for name in self.names}
        values = self.step(lambda name, at=None: fields[name][at] if at else fields[name].center)
        written = (fields[cycle[-1]].center for cycle in self.swap)
        return [ps.Assignment(*pair) for pair in zip(written, values, strict=True)]

    def arrays(self, xp: ModuleType) -> dict[str, Any]:
        """Random values below a quarter, which keep every step stable. All ghost cells differ."""
        random = xp.random.default_rng(0)
        return {name: random.random(self.shape, dtype=self.dtype) / 4 for name in self.names}

    def rotated(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """The arrays of the next step."""
        pairs = (zip(cycle, cycle[1:] + cycle[:1], strict=True) for cycle in self.swap)
        return arrays | {name: arrays[other] for cycle in pairs for name, other in cycle}


COUPLED, LEVELS = (("u", "u_new"), ("v", "v_new")), (("old", "u", "new"),)
WITHOUT_CORNERS = {offset: weight for offset, weight in box(3, 1).items() if 0 in offset}
ON_A_GPU = [
    Simulation("5-point", "float32", (16384,) * 2, weighted(star(2, 1))),
    Simulation("5-point", "float64", (16384,) * 2, weighted(star(2, 1))),
    Simulation("7-point", "float64", (768,) * 3, weighted(star(3, 1))),
    Simulation("7-point", "float32", (768,) * 3, weighted(star(3, 1))),
    Simulation("Gray-Scott", "float32", (8192,) * 2, gray_scott, COUPLED, borders="periodic"),
    Simulation("wave", "float32", (8192,) * 2, wave, LEVELS, ("speed",), radius=2),
    Simulation("27-point", "float32", (512,) * 3, weighted(box(3, 1))),
    Simulation("27-point", "float64", (2560, 352, 384), weighted(box(3, 1))),
    Simulation("19-point", "float32", (512,) * 3, weighted(WITHOUT_CORNERS)),
    Simulation("13-point", "float32", (512,) * 3, weighted(star(3, 2)), radius=2),
]
