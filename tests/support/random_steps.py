"""Random lists of stages on a data handling. A few kernels serve all, as compiling takes long."""

import functools

import numpy as np
import sympy as sp

import kernroof.stencils as ps
from boundary_rules import Gather, stencil_of
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet, Neumann

FIELDS = ("u", "new", "k", "flux")
OTHER_BORDERS = ["fixed", "fixed", "zero_gradient", "reflect", "mirror", "constant 0.5"]
SWAP = ("u", "new")
TOTAL, MOST = (ps.TypedSymbol(name, "float64") for name in ("total", "most"))


@functools.cache
def kernel(kind, ghost):
    u, new, k, flux = ps.fields("u, new, k, flux: float64[2D]")
    star = (u[1, 0] + u[-ghost, 0] + u[0, 1] + u[0, -1]) / 4.1 + sp.Symbol("tide") * ps.x_ / 50
    numbers, draw = ps.random.Philox("r", "float64", 1).get_random_vector(ps.step_)
    rules = {
        "star": [{new.center: star}],
        "box": [{new.center: (u[1, 1] + u[-1, 0] + u[0, -1] + u[-1, -1]) / 4.1}],
        "coefficient": [{new.center: (u[0, 1] + u[-1, 0]) * k[1, 0] / 2}],
        "flux": [{flux.center: u[1, 0] - u[0, 1]}],
        "divergence": [{new.center: u.center + (flux.center - flux[-1, 0]) / 5}],
        "noise": [draw, {new.center: new.center + numbers[0] / 9}],
        "change": [{flux.center: new.center - u[1, 0]}],
        "watch": [ps.MaxReductionAssignment(MOST, abs(flux.center))],
        "star and watch": [{new.center: star}, ps.MaxReductionAssignment(MOST, star)],
        "scale": [{new.center: new.center / (1 + MOST / 9)}],
        "sum": [ps.AddReductionAssignment(TOTAL, u.center)],
    }
    if kind in rules:
        return ps.create_kernel(rules[kind], ghost_layers=ghost).compile()
    start = {"stripes": ghost + 1, "front": ghost + ps.step_}[kind]
    cells = (slice(start, -ghost, 2), slice(ghost, -ghost))
    return ps.create_kernel({new.center: new.center * 0.9 + ps.x_}, iteration_slice=cells).compile()


def ramp(data):
    data["value"] = data.midpoints(0) / 7 + data.midpoints(1) / 9


class Simulation:
    """The same for a seed, whatever the options of its data handling."""

    def __init__(self, seed, shape, target="cpu", **options):
        self.rng = rng = np.random.default_rng(seed)
        self.ghost, self.periodic = 1 + seed % 5 // 4, (rng.random(2) < 0.6).tolist()
        layout = str(rng.choice(["fzyx", "c"]))
        self.dh = dh = ps.create_data_handling(
            shape, self.periodic, layout, target, default_ghost_layers=self.ghost, **options
        )
        for field in dh.add_arrays(", ".join(FIELDS)):
            values = rng.random(field.shape)
            for block in dh.iterate(inner_ghost_layers=False):
                cells = (
                    slice(own.start + self.ghost, own.stop + self.ghost)
                    for own in block.global_slice
                )
                block[field.name][...] = values[tuple(cells)]
        self.borders = "fixed"
        self.stages = self._stages()
        dh.all_to_gpu()

    def _stages(self):
        rng, dh = self.rng, self.dh
        sweeps = [["star"], ["box"], ["coefficient"], ["flux", "divergence"], ["star and watch"]]
        kinds = sweeps[rng.choice(5, p=[0.35, 0.15, 0.1, 0.25, 0.15])]
        extras = {"noise": 0.25, "stripes": 0.2, "front": 0.05, "sum": 0.1}
        kinds += [kind for kind, chance in extras.items() if rng.random() < chance]
        if rng.random() < 0.3:
            kinds += ["change", "watch", "scale"][: 2 + (rng.random() < 0.3)]
        self.kinds, stages = kinds, [kernel(kind, self.ghost) for kind in kinds]
        way = rng.choice(["before", "after", "borders"], p=[0.6, 0.2, 0.2])
        if way == "borders":
            reduces = "star and watch" in kinds
            others = ["fixed"] if reduces else OTHER_BORDERS
            self.borders = [
                "periodic" if wraps else str(rng.choice(others)) for wraps in self.periodic
            ]
        elif "flux" in kinds:
            stages.insert(1, dh.synchronization_function("flux"))
        if way == "before":
            stages.insert(0, dh.synchronization_function(["u", "k"][: rng.integers(1, 3)]))
        if way == "after":
            stages.append(dh.synchronization_function("new"))
        if rng.random() < 0.6:
            stages.insert(int(way == "before" and rng.random() < 0.3), self._walls())
        return stages

    def _walls(self):
        rng, dh = self.rng, self.dh
        walls = BoundaryHandling(dh, "u", stencil_of(2, "box" in self.kinds))
        conditions = [Dirichlet(ramp), Neumann(), Gather()]
        chances = [[1, 0, 0], [0.45, 0.45, 0.1]][rng.integers(2)]
        for axis in (axis for axis, wraps in enumerate(self.periodic) if not wraps):
            for end in (0, -1):
                cells = [(end, slice(None)), (slice(None), end)][axis]
                walls.set_boundary(conditions[rng.choice(3, p=chances)], cells, ghost_layers=1)
        if all(self.periodic) or rng.random() < 0.3:
            x, y = rng.integers(dh.shape) * (rng.random() < 0.7)
            walls.set_boundary(conditions[rng.integers(2)], ps.make_slice[x : x + 2, y : y + 3])
        return walls

    def state(self):
        self.dh.all_to_cpu()
        whole = {"ghost_layers": True, "all_gather": True}
        return {name: self.dh.gather_array(name, **whole).copy() for name in FIELDS}

    def results(self, xp):
        """The options and arguments that its reductions need."""
        is_watched = any("watch" in kind for kind in self.kinds)
        arrays = {"total": xp.zeros(1), "most": xp.zeros(1)}
        return {"temporaries": ["most"] * is_watched, **arrays}
