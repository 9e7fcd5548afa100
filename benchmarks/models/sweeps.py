"""Sweeps of many kinds, to judge the GPU model by. Each can be made at any size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import sympy as sp

import kernroof.stencils as ps
from benchmarks.stencils.cases import Offset, box, star

Layout = Callable[[Any], Any]


def dense(array: Any) -> Any:
    return array


@dataclass
class Sweep:
    """`rule` takes the fields `dst, a, b, …`; `inputs` says how many there are after `dst`."""

    name: str
    dtype: str
    dimensions: int
    rule: Callable[..., Any]
    inputs: int = 1
    components: int = 0
    interleaved: bool = False
    ragged: bool = False
    source_view: Layout = dense

    @property
    def label(self) -> str:
        return f"{self.name} f{self.dtype[-2:]}"

    @property
    def fields(self) -> list[str]:
        return ["dst", *"abcdefgh"[: self.inputs]]

    @cached_property
    def kernel(self) -> Any:
        index = f"({self.components})" if self.components else ""
        names = ", ".join(name + index for name in self.fields)
        fields = ps.fields(f"{names}: {self.dtype}[{self.dimensions}D]")
        rule = self.rule(*(fields if self.inputs else [fields]))
        return ps.create_kernel(rule, default_dtype=self.dtype).compile()

    def arrays(self, xp: ModuleType, total_bytes: float) -> dict[str, Any]:
        """Arrays of about `total_bytes` together, with values between 1 and 2."""
        cell = len(self.fields) * max(self.components, 1) * int(self.dtype[-2:]) // 8
        edge = round((total_bytes / cell) ** (1 / self.dimensions) / 16) * 16 or 16
        shape = (edge + 3 * self.ragged,) * self.dimensions

        def make() -> Any:
            if not self.components:
                return xp.random.default_rng(0).random(shape, dtype=self.dtype) + 1
            if self.interleaved:
                return xp.random.default_rng(0).random((*shape, self.components), self.dtype) + 1
            array = xp.random.default_rng(0).random((self.components, *shape), self.dtype) + 1
            return xp.moveaxis(array, 0, -1)

        arrays = {name: make() for name in self.fields}
        if self.source_view is not dense:
            arrays["a"] = self.source_view(arrays["a"])
            arrays["dst"] = arrays["dst"][tuple(map(slice, arrays["a"].shape))].copy()
        return arrays


def weighted(weights: dict[Offset, float]) -> Callable[..., Any]:
    return lambda dst, a: ps.Assignment(dst.center, sum(w * a[at] for at, w in weights.items()))


def pointwise(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda dst, *rest: ps.Assignment(dst.center, formula(*(field.center for field in rest)))


def streaming(directions: list[Offset]) -> Callable[..., Any]:
    """Each component comes from one neighbour, and relaxes towards the mean of all."""

    def rule(dst: Any, a: Any) -> Any:
        pulled = [a[at](q) for q, at in enumerate(directions)]
        mean = sp.Symbol("mean")
        relaxed = [
            ps.Assignment(dst(q), 0.3 * value + 0.7 * mean) for q, value in enumerate(pulled)
        ]
        return [ps.Assignment(mean, sum(pulled) / len(pulled)), *relaxed]

    return rule


def iterated(step: Callable[[Any, int], Any], count: int) -> Callable[..., Any]:
    """A long calculation on one value."""

    def rule(dst: Any, a: Any) -> Any:
        values = [a.center, *sp.symbols(f"t:{count}")]
        steps = [ps.Assignment(values[n + 1], step(values[n], n)) for n in range(count)]
        return [*steps, ps.Assignment(dst.center, values[-1])]

    return rule


def variable(dst: Any, a: Any, b: Any) -> Any:
    offsets = [at for at in star(dst.spatial_dimensions, 1) if any(at)]
    flux = sum((b[at] + b.center) * (a[at] - a.center) for at in offsets)
    return ps.Assignment(dst.center, a.center + 0.05 * flux)


def development() -> Iterator[Sweep]:
    """The sweeps that the model was built with."""
    f32, f64 = "float32", "float64"
    d3q19 = [at for at in box(3, 1) if sum(map(abs, at)) < 3]
    yield Sweep("scale", f32, 1, pointwise(lambda a: 0.5 * a))
    yield Sweep("triad", f64, 1, pointwise(lambda a, b, c: a + b * c), inputs=3)
    yield Sweep("2D 5-point", f32, 2, weighted(star(2, 1)))
    yield Sweep("2D 49-point", f32, 2, weighted(box(2, 3)))
    yield Sweep("3D 7-point", f32, 3, weighted(star(3, 1)))
    yield Sweep("3D 7-point, ragged", f64, 3, weighted(star(3, 1)), ragged=True)
    yield Sweep("3D 27-point", f32, 3, weighted(box(3, 1)))
    yield Sweep("3D 25-point", f32, 3, weighted(star(3, 4)))
    yield Sweep("3D 25-point, ragged", f32, 3, weighted(star(3, 4)), ragged=True)
    yield Sweep("3D 125-point", f32, 3, weighted(box(3, 2)))
    yield Sweep("3D variable coefficient", f64, 3, variable, inputs=2)
    yield Sweep("D3Q19", f32, 3, streaming(d3q19), components=19)
    yield Sweep("D2Q9, interleaved", f32, 2, streaming([*box(2, 1)]), 1, 9, interleaved=True)
    yield Sweep("3D 7-point, transposed", f32, 3, weighted(star(3, 1)), source_view=lambda a: a.T)
    yield Sweep("every other", f32, 2, pointwise(lambda a: a), source_view=lambda a: a[:, ::2])
    yield Sweep("100 multiply-adds", f64, 1, iterated(lambda x, n: 0.99 * x + 0.01 + n, 100))
    yield Sweep("12 divisions", f64, 1, iterated(lambda x, n: (x + n + 3) / (x + 2), 12))
    yield Sweep("12 roots", f32, 1, iterated(lambda x, n: sp.sqrt(x + n), 12))
    yield Sweep("8 sines", f32, 1, iterated(lambda x, n: sp.sin(x + n), 8))


def wave(dst: Any, a: Any, b: Any, c: Any) -> Any:
    laplacian = sum(weight * a[at] for at, weight in star(dst.spatial_dimensions, 2).items())
    return ps.Assignment(dst.center, 2 * a.center - b.center + c.center**2 * laplacian)


def reaction(dst: Any, a: Any) -> Any:
    spread = [sum(weight * a[at](q) for at, weight in star(2, 1).items()) for q in (0, 1)]
    made = a(0) * a(1) ** 2
    return [ps.Assignment(dst(0), spread[0] - made), ps.Assignment(dst(1), spread[1] + made)]


def held_out() -> Iterator[Sweep]:
    """Sweeps that were first measured when the model was finished."""
    f32, f64 = "float32", "float64"
    edges = {at: weight for at, weight in box(3, 1).items() if sum(map(abs, at)) < 3}
    swapped = {"source_view": lambda a: a.transpose(0, 2, 1)}
    yield Sweep("sum of six", f32, 1, pointwise(lambda *all: sum(all)), inputs=6)
    yield Sweep("2D 9-point", f64, 2, weighted(box(2, 1)))
    yield Sweep("2D 17-point, ragged", f64, 2, weighted(star(2, 4)), ragged=True)
    yield Sweep("2D 25-point box", f32, 2, weighted(box(2, 2)))
    yield Sweep("2D reaction", f32, 2, reaction, components=2)
    yield Sweep("3D 19-point", f64, 3, weighted(edges))
    yield Sweep("3D 13-point, ragged", f32, 3, weighted(star(3, 2)), ragged=True)
    yield Sweep("3D wave", f32, 3, wave, inputs=3)
    yield Sweep("D2Q9", f32, 2, streaming([*box(2, 1)]), components=9)
    yield Sweep("D3Q27", f64, 3, streaming([*box(3, 1)]), components=27)
    yield Sweep("D2Q5, interleaved", f64, 2, streaming([*star(2, 1)]), 1, 5, interleaved=True)
    yield Sweep("2D transposition", f64, 2, pointwise(lambda a: a), source_view=lambda a: a.T)
    yield Sweep("3D 7-point, rows transposed", f32, 3, weighted(star(3, 1)), **swapped)
    yield Sweep("3D 13-point, transposed", f64, 3, weighted(star(3, 2)), source_view=lambda a: a.T)
    yield Sweep("every fourth", f64, 2, weighted(star(2, 1)), source_view=lambda a: a[:, ::4])
    yield Sweep("300 multiply-adds", f32, 1, iterated(lambda x, n: 0.99 * x + 0.01 + n, 300))
    yield Sweep("3 exp and 3 log", f64, 1, iterated(lambda x, n: sp.log(sp.exp(x) + n + 1), 3))
    yield Sweep("6 tanh", f32, 1, iterated(lambda x, n: sp.tanh(x + 0.1 * n), 6))
