"""Sweeps that no tuning rule has seen: their share of the roof, beside pystencils.

    python -m benchmarks.stencils.drawn [--device cpu|gpu] [--cases FIRST END] [--no-peer]
    python -m benchmarks.stencils.drawn --device gpu --corners

Each seed draws a pattern with its weights, a type, a shape and a layout. The roof is `analyze`'s,
or on a CPU its copy, timed in turns, if that takes longer.
Both sides are timed alike, and checked against the array library in float64. pystencils has
the shape and the strides compiled in, unless the source is transposed. On a CPU it has all cores,
and the better of its own vectors and the compiler's. On a GPU it has the best of three blocks.
Fit rules only to seeds from 100 on.
`--corners` runs sweeps that are known to be hard, and that rules were fitted to.
"""

import argparse
import importlib
import itertools
import math
import os
import random
import statistics
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import kernroof
import kernroof.stencils as ps
from benchmarks.report import heading, host_seconds, row

Offset = tuple[int, ...]

#: The bytes of the source, which are far more than any cache holds.
SOURCE_BYTES = {"cpu": 128e6, "gpu": 512e6}
MOST_POINTS = 125
PATTERNS = ("star", "star", "diamond", "box", "upwind", "scattered")
LAYOUTS = ("dense", "dense", "dense", "fortran", "view", "transposed source")
COMPONENTS = (1, 1, 1, 1, 2, 3, 9)
#: What pystencils tries on a GPU beside its default, by the number of axes.
PEER_BLOCKS = {2: [(128, 1, 1), (32, 8, 1)], 3: [(128, 1, 1), (32, 4, 4)]}
TOLERANCES = {"float32": 1e-5, "float64": 1e-13}


@dataclass(frozen=True)
class Drawn:
    """`dst` gets a weighted sum of `src` around each cell. Each component reads the next one."""

    pattern: str
    weights: dict[Offset, float]
    dtype: str
    shape: tuple[int, ...]
    layout: str
    components: int
    is_side_by_side: bool
    is_in_place: bool
    """Whether the sum is added to `dst`."""

    @staticmethod
    def of(seed: int, source_bytes: float) -> "Drawn":
        dice = random.Random(seed)
        axes, pattern = dice.choice((2, 3, 3)), dice.choice(PATTERNS)
        components, dtype = dice.choice(COMPONENTS), dice.choice(("float32", "float32", "float64"))
        offsets = offsets_of(pattern, axes, dice.choice((1, 1, 1, 2, 2, 3, 4)), dice)
        while len(offsets) * components > MOST_POINTS:
            offsets = offsets_of(pattern := dice.choice(PATTERNS), axes, 1, dice)
        cells = source_bytes / components / (4 if dtype == "float32" else 8)
        sides = [2 ** dice.uniform(-1, 1) for _ in range(axes)]
        scale, unit = (cells / math.prod(sides)) ** (1 / axes), dice.choice((1, 1, 2, 32))
        return Drawn(
            pattern=pattern,
            weights={offset: dice.uniform(0.5, 1.5) / len(offsets) for offset in offsets},
            dtype=dtype,
            shape=tuple(unit * round(side * scale / unit) for side in sides),
            layout=dice.choice(LAYOUTS),
            components=components,
            is_side_by_side=dice.random() < 0.5,
            is_in_place=dice.random() < 0.25,
        )

    @property
    def reach(self) -> int:
        return max(abs(distance) for offset in self.weights for distance in offset)

    def __str__(self) -> str:
        parts = [f"{len(self.weights)}-point {self.pattern}", self.dtype]
        parts += ["×".join(map(str, self.shape)), self.layout]
        if self.components > 1:
            parts += [f"{self.components} {'side by side' if self.is_side_by_side else 'apart'}"]
        return ", ".join(parts + ["in place"] * self.is_in_place)

    def array(self, xp: Any, is_source: bool) -> Any:
        """Of noise. Its last axis is that of the components."""
        axes, margin = len(self.shape), 3 * (self.layout == "view")
        is_reversed = self.layout == "fortran" or (self.layout == "transposed source" and is_source)
        order = [*range(axes)][:: -1 if is_reversed else 1]
        order.insert(axes if self.is_side_by_side else 0, axes)
        lengths = [*(length + margin for length in self.shape), self.components]
        memory = xp.random.default_rng(is_source).random([lengths[at] for at in order], self.dtype)
        whole = memory.transpose([order.index(axis) for axis in range(axes + 1)])
        return whole[(slice(margin, None),) * axes]

    def rule(self, module: Any, arrays: dict[str, Any]) -> list[Any]:
        def field(name: str) -> Any:
            if self.layout == "transposed source":
                options = {"index_shape": (self.components,), "layout": "c"}
                return module.Field.create_generic(name, len(self.shape), self.dtype, **options)
            return module.Field.create_from_numpy_array(name, arrays[name], index_dimensions=1)

        src, dst = field("src"), field("dst")

        def value(own: int) -> Any:
            other = (own + 1) % self.components
            terms = (weight * src[offset](other) for offset, weight in self.weights.items())
            return sum(terms, dst(own) if self.is_in_place else 0)

        return [module.Assignment(dst(own), value(own)) for own in range(self.components)]

    def check(self, xp: Any, kernels: list[Any], src: Any, dst: Any) -> None:
        """NumPy sums only every seventh cell of each axis, but the kernels agree in all."""
        step, centre = 7 if xp.__name__ == "numpy" else 1, (0,) * len(self.shape)

        def cells(array: Any, offset: Offset, step: int) -> Any:
            ends, reach = zip(offset, self.shape, strict=True), self.reach
            return array[tuple(slice(reach + by, end - reach + by, step) for by, end in ends)]

        inner, sampled, first = cells(dst, centre, 1), cells(dst, centre, step), None
        expected = xp.zeros(sampled.shape)
        for offset, weight in self.weights.items():
            expected += weight * cells(src, offset, step).astype("float64")
        expected = xp.roll(expected, -1, axis=-1) + self.is_in_place
        for kernel in kernels:
            inner[...] = 1
            kernel(src=src, dst=dst)
            first = inner.copy("K") if first is None else first
            errors = (abs(sampled - expected).max(), abs(inner - first).max() / 2)
            if not all(error < TOLERANCES[self.dtype] for error in errors):
                raise SystemExit(f"{kernel} gives wrong values for {self}")


def offsets_of(pattern: str, axes: int, radius: int, dice: random.Random) -> list[Offset]:
    box = list(itertools.product(range(-radius, radius + 1), repeat=axes))
    star = [offset for offset in box if sum(map(bool, offset)) <= 1]
    return {
        "star": star,
        "diamond": [offset for offset in box if sum(map(abs, offset)) <= radius + 1],
        "box": box,
        "upwind": [offset for offset in star if sum(offset) <= 0],
        "scattered": dice.sample(box, dice.randint(3, min(len(box), 16))),
    }[pattern]


def corners() -> list[Drawn]:
    def sweep(pattern: str, axes: int, radius: int, shape: Offset, **changes: Any) -> Drawn:
        dice = random.Random(0)
        offsets = offsets_of(pattern, axes, radius, dice)
        if pattern == "diamond" and radius == 2:
            offsets = [offset for offset in offsets if sum(map(abs, offset)) <= 2]
        weights = {offset: dice.uniform(0.5, 1.5) / len(offsets) for offset in offsets}
        return replace(
            Drawn(pattern, weights, "float32", shape, "dense", 1, True, False), **changes
        )

    return [
        sweep("star", 2, 1, (4098, 4098), components=9),
        sweep("star", 3, 1, (256, 256, 256), components=9),
        sweep("star", 2, 1, (11000, 12001), layout="transposed source"),
        sweep("star", 3, 1, (512, 512, 512), layout="transposed source"),
        sweep("star", 3, 4, (501, 501, 501)),
        sweep("diamond", 3, 1, (450, 610, 502)),
        sweep("diamond", 3, 2, (400, 400, 400), dtype="float64"),
        sweep("box", 3, 2, (512, 512, 512)),
    ]


def peer_kernels(case: Drawn, arrays: dict[str, Any], device: str) -> Iterator[Any]:
    pystencils = importlib.import_module("pystencils")
    target = pystencils.Target.CUDA if device == "gpu" else pystencils.Target.CurrentCPU
    has_rows = case.layout != "transposed source" and (
        case.components == 1 or not case.is_side_by_side
    )
    for is_vectorised in (False, True)[: 1 + (device == "cpu" and has_rows)]:
        config = pystencils.CreateKernelConfig(
            target=target, default_dtype=case.dtype, ghost_layers=case.reach
        )
        if device == "cpu":
            config.cpu.openmp.enable = True
            config.cpu.openmp.num_threads = len(os.sched_getaffinity(0))
            config.cpu.vectorize.enable = is_vectorised
        kernel = pystencils.create_kernel(case.rule(pystencils, arrays), config)
        yield kernel.compile()
        for block in PEER_BLOCKS[len(case.shape)] if device == "gpu" else ():
            compiled = kernel.compile()
            compiled.launch_config.fit_block_size(block)
            yield compiled


def seconds(calls: list[Any], device: str) -> list[float]:
    """By `measure` on a GPU, and as the best of four turns on a CPU."""
    if device == "gpu":
        return [kernroof.measure(call, device=device).median for call in calls]
    # The pause lets the other side's spinning threads go to sleep.
    named = {str(at): call for at, call in enumerate(calls)}
    return [*host_seconds(named, 1, rounds=4, between=partial(time.sleep, 0.01)).values()]


def measure(seed: int, case: Drawn, device: str, has_peer: bool) -> tuple[float, float | None]:
    """Prints a row, and gives the share of the roof and the gain over the peer."""
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    arrays = {"src": case.array(xp, True), "dst": case.array(xp, False)}
    kernels = [ps.create_kernel(case.rule(ps, arrays), ghost_layers=case.reach).compile()]
    kernels += peer_kernels(case, arrays, device) if has_peer else []
    case.check(xp, kernels, **arrays)
    result = kernroof.analyze(kernels[0], **arrays)
    times = seconds([partial(kernel, **arrays) for kernel in kernels], device)
    share = max(result.roof_s, getattr(result, "copy_s", 0)) / result.time_s
    gain = min(times[1:]) / times[0] if has_peer else None
    figures = (f"{times[0] * 1e3:.3g}", f"{share:.0%}", result.limiter, gain and f"{gain:.2f}×")
    row(seed, case, *(figure or "-" for figure in figures))
    return share, gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=SOURCE_BYTES, default="cpu")
    parser.add_argument("--cases", type=int, nargs=2, default=(0, 100), metavar=("FIRST", "END"))
    parser.add_argument("--corners", action="store_true", help="known hard sweeps, not drawn ones")
    parser.add_argument("--no-peer", action="store_true", help="leave pystencils out")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    heading("seed", "sweep", "ms", "of the roof", "limiter", "over pystencils")
    device, seeds = arguments.device, range(*arguments.cases)
    drawn = ((seed, Drawn.of(seed, SOURCE_BYTES[device])) for seed in seeds)
    cases = enumerate(corners()) if arguments.corners else drawn
    results = [measure(*case, device, not arguments.no_peer) for case in cases]
    shares, gains = zip(*results, strict=True)
    print(f"\nOf the roof: median {statistics.median(shares):.0%}, worst {min(shares):.0%}")
    if not arguments.no_peer:
        print(f"Over pystencils: median {statistics.median(gains):.2f}×, worst {min(gains):.2f}×")


if __name__ == "__main__":
    main()
