"""Seeded programs of smooth rules in float64, with all that a gradient has to pass through."""

import random
from dataclasses import dataclass

import numpy as np
import sympy as sp

import kernroof.stencils as ps

BORDERS = ["fixed", "periodic", "zero_gradient", "reflect", "mirror", 0.25]
SMOOTH = [sp.sin, sp.tanh, sp.atan, lambda x: x / (2 + x**2), lambda x: sp.sqrt(1 + x**2)]


@dataclass
class Drawn:
    program: ps.Program
    steps: int
    outputs: list
    #: Those that have a gradient.
    variables: dict
    others: dict


class Author:
    def __init__(self, seed, is_linear):
        self.random, self.is_linear = random.Random(seed), is_linear
        self.axes = self.random.choice([1, 2, 2, 3])
        self.u, self.v, self.new, self.c = ps.fields(f"u, v, new, c: float64[{self.axes}D]")
        self.pair = ps.fields(f"pair(2): float64[{self.axes}D]")
        self.along = self.random.randrange(self.axes)
        self.line = ps.fields("line: float64[1D]", axes=(self.along,))
        self.w, self.tide, self.total = (
            ps.TypedSymbol(n, "float64") for n in ("w", "tide", "total")
        )

    def offset(self, reach):
        offset = [self.random.randint(-reach, reach) for _ in range(self.axes)]
        if self.random.random() < 0.6:
            axis = self.random.randrange(self.axes)
            offset = [own * (at == axis) for at, own in enumerate(offset)]
        return tuple(offset)

    def read(self, fields, reach):
        field = self.random.choice(fields)
        access = field[self.offset(reach)]
        return access(self.random.randrange(2)) if field is self.pair else access

    def value(self, fields, reach):
        """Of about the size of what it reads."""
        weights = [0.3, -0.2, self.c.center / 3, self.w / 3, self.tide / 3, self.line[0] / 3]
        weights += [sp.cos(ps.x_ + ps.step_) / 3, self.c[self.offset(reach)] / 3]
        terms = [
            self.random.choice(weights) * self.read(fields, reach)
            for _ in range(self.random.randint(2, 5))
        ]
        if not self.is_linear and self.random.random() < 0.7:
            terms[0] = self.random.choice(SMOOTH)(terms[0] + terms[1] * self.read(fields, reach))
        return sp.Add(*terms)

    def sweep(self):
        target, *others = self.random.sample([self.u, self.v, self.pair], 3)
        reach, borders = self.random.randint(1, 2), [self.random.choice(BORDERS) for _ in range(3)]
        cells = [target(0), target(1)] if target is self.pair else [target.center]
        keeps = self.random.choice([0, 0.5, self.c.center / 2])
        rule = [ps.Assignment(cell, keeps * cell + self.value(others, reach)) for cell in cells]
        kernel = ps.create_kernel(rule, ghost_layers=reach).compile()
        return kernel.bind(borders=borders[: self.axes]) if self.random.random() < 0.5 else kernel

    def colour(self):
        beside = self.u.neighbor(0, 1) * (1 if self.is_linear else self.u.neighbor(0, -1))
        cells = (slice(self.random.choice([1, 2]), -1, 2), *[slice(1, -1)] * (self.axes - 1))
        rule = ps.Assignment(self.u.center, beside / 2 + self.value([self.v], 1))
        return ps.create_kernel(rule, iteration_slice=cells)

    def column(self):
        axis, way = self.random.randrange(self.axes), self.random.choice([1, -1])
        cells = [slice(1, -1)] * self.axes
        cells[axis] = slice(1, -1) if way == 1 else slice(-2, 0, -1)
        carried = self.v.neighbor(axis, -way) * self.c.center
        carried = carried / 2 if self.is_linear else sp.sin(carried)
        rule = ps.Assignment(self.v.center, carried + self.value([self.u], 1))
        return ps.create_kernel(rule, iteration_slice=tuple(cells))

    def sum(self):
        term = self.value([self.u, self.v], 1) / 50
        return ps.create_kernel(ps.AddReductionAssignment(self.total, term), ghost_layers=1)

    def stages(self):
        kinds = [self.sweep] * 4 + [self.colour, self.column, self.sum]
        stages = [self.random.choice(kinds)() for _ in range(self.random.randint(0, 3))]
        last = ps.Assignment(
            self.new.center, self.value([self.u, self.v, self.pair], 1) + self.u.center / 2
        )
        stages.append(ps.create_kernel(last, ghost_layers=1))
        if self.random.random() < 0.5:
            stages.append(ps.Inject(self.new, points="shots", values="wavelet"))
            stages.append(ps.Record(self.u, points="phones", into="traces"))
        return stages


def draw(seed, is_linear=False, is_long=False):
    """A linear one is so in its fields `u`, `v`, `new` and `pair`, apart from constant borders."""
    author, numbers = Author(seed, is_linear), np.random.default_rng(seed)
    steps, shape = (
        author.random.choice([1, 1, 2, 5, 17]),
        tuple(numbers.integers(6, 10, author.axes)),
    )
    if is_long:
        steps, shape = 600, tuple(length * [400, 25, 4][author.axes - 1] for length in shape)
    swap = ("u", "new") if steps > 1 or seed % 2 else None
    program = ps.Program(author.stages(), swap=swap)
    names = program._names()
    shapes = dict.fromkeys(["u", "v", "new", "c"], shape) | {
        "pair": (*shape, 2),
        "line": (shape[author.along],),
        "wavelet": (steps, 3),
        "tide": (steps,),
        "w": (),
    }
    variables = {name: numbers.uniform(-1, 1, own) for name, own in shapes.items() if name in names}
    shots, phones = numbers.uniform(1, 2.9, (2, 3, author.axes))
    points = {"shots": shots if seed % 3 else shots.astype(int), "phones": phones}
    outputs = [name for name in ("new", "u", "total", "traces") if name in names]
    written = {name for kernel in program._kernels() for name in kernel.compile()._written}
    outputs = [name for name in outputs if name in written | {*(swap or ())}]
    return Drawn(program, steps, outputs, variables, points if "shots" in names else {})
