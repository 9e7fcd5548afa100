"""lbmpy's scenarios with and without `install()`, the cost of boundaries, and compile times.

    python -m benchmarks.simulations.lattice_boltzmann [PART ...] [cpu] [gpu]

The parts are scenarios, boundaries, profile and compile. Needs lbmpy, Cython and setuptools for its
set-up, a C++ compiler, and for a GPU CuPy. Every result is checked.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import lbmpy
import numpy as np
import pystencils
import sympy as sp
from lbmpy import scenarios
from lbmpy.boundaries import UBB, NoSlip
from lbmpy.boundaries.boundaryhandling import create_lattice_boltzmann_boundary_kernel

import kernroof.stencils as ps
from benchmarks.report import heading, host_seconds, row

LINK = np.dtype([(name, "int32") for name in ("x", "y", "z", "dir")], align=True)

# Height, and u / lid speed on the vertical centre line. From table I of U. Ghia, K. N. Ghia and
# C. T. Shin, "High-Re solutions for incompressible flow using the Navier-Stokes equations and a
# multigrid method", Journal of Computational Physics 48 (1982), 387-411.
GHIA = {
    0.0547: -0.03717, 0.0625: -0.04192, 0.0703: -0.04775, 0.1016: -0.06434, 0.1719: -0.10150,
    0.2813: -0.15662, 0.4531: -0.21090, 0.5000: -0.20581, 0.6172: -0.13641, 0.7344: 0.00332,
    0.8516: 0.23151, 0.9531: 0.68717, 0.9609: 0.73722, 0.9688: 0.78871, 0.9766: 0.84123,
}  # fmt: skip

# The size and the steps on the CPU and on a GPU, and the scenario's own arguments.
SCENARIOS: dict[str, tuple[Any, ...]] = {
    "cavity D2Q9": ((256, 256), 2000, (2048, 2048), 20000, {"lid_velocity": 0.05}),
    "channel D2Q9": ((600, 150), 2000, (4096, 1024), 20000, {"u_max": 0.05}),
    "cavity D3Q19": ((64, 64, 64), 300, (128, 128, 128), 5000, {"lid_velocity": 0.05}),
    "channel D3Q19": ((96, 48, 48), 300, (256, 96, 96), 5000, {"force": 1e-6}),
}


def waiter(device: str) -> Callable[[], object]:
    if device == "cpu":
        return lambda: None
    import cupy

    return cupy.cuda.Device().synchronize


def configured(device: str, dtype: str = "float64") -> Any:
    return pystencils.CreateKernelConfig(
        target=pystencils.Target[device.upper()], default_dtype=dtype
    )


def scenario(name: str, device: str, routes: str, result: str) -> None:
    """In a process of its own, with empty caches."""
    *sizes, options = SCENARIOS[name]
    size, steps = sizes[:2] if device == "cpu" else sizes[2:]
    create = scenarios.create_channel if "channel" in name else scenarios.create_lid_driven_cavity
    start, wait = time.perf_counter(), waiter(device)
    threads = {"one": 1, "all": None}
    with ps.install(threads=threads[routes]) if routes in threads else contextlib.nullcontext():
        stencil = lbmpy.LBStencil(lbmpy.Stencil[name.split()[1]])
        force = (options.get("force", 0), *[0] * (stencil.D - 1))
        method = lbmpy.LBMConfig(stencil=stencil, relaxation_rate=1.6, force=force)
        flow = create(size, lbm_config=method, config=configured(device), **options)
        # Variants are compiled and tried in some of the stretches, which the whole run counts.
        stretches = []
        for _ in range(11):
            before = time.perf_counter()
            flow.run(steps // 10)
            wait()
            stretches.append(time.perf_counter() - before)
    whole, step = time.perf_counter() - start, statistics.median(stretches) / (steps // 10)
    np.save(result, flow.data_handling.gather_array(flow.velocity_data_name)[::4])
    print(json.dumps([whole, flow.number_of_cells / step / 1e6]))


def in_fresh_process(*arguments: str) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        names = ("KERNROOF_CACHE_DIR", "XDG_CACHE_HOME", "CUPY_CACHE_DIR", "PYSTENCILS_CACHE_DIR")
        done = subprocess.run(
            [sys.executable, "-m", __spec__.name, "child", *arguments],
            env=os.environ | dict.fromkeys(names, cache),
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout.splitlines()[-1])


def unchanged_scenarios(device: str) -> None:
    ways = {"pystencils": "none", "install(threads=1)": "one", "install()": "all"}
    if device == "gpu":
        del ways["install(threads=1)"]
    heading(f"{device}: M cells/s, and seconds in all", *ways)
    for name in SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            files = {way: f"{folder}/{way}.npy" for way in ways.values()}
            found = [in_fresh_process("scenario", name, device, *side) for side in files.items()]
            expected = np.load(files["none"])
            assert abs(expected).max() > 1e-5
            for file in files.values():
                np.testing.assert_allclose(np.load(file), expected, rtol=0, atol=1e-12)
        row(name, *(f"{rate:.1f}, {seconds:.1f} s" for seconds, rate in found))


def links_into(stencil: Any, size: int, is_flat: bool) -> tuple[Any, Any]:
    """The links from the cells into the lid and into the other walls, in lbmpy's order."""
    rim = np.pad(np.zeros((size - 2,) * (2 if is_flat else 3), bool), 1, constant_values=True)
    z, y, x = (axis[:, None] + 1 for axis in np.nonzero(rim[None] if is_flat else rim))
    offsets = np.array(stencil.stencil_entries)
    targets = [x + offsets[:, 0], y + offsets[:, 1], z + offsets[:, 2]][: rim.ndim]
    leaves = np.any([(index == 0) | (index == size + 1) for index in targets], axis=0)
    links = np.zeros(leaves.shape, LINK)
    links["x"], links["y"], links["z"], links["dir"] = x, y, z, np.arange(len(offsets))
    is_lid = targets[1] == size + 1
    return links[is_lid], links[leaves & ~is_lid]


def with_walls(rule: Any, size: int, axes: range, speed: float) -> list[Any]:
    """lbmpy's rule, where what would arrive from a wall is the cell's own population, sent back."""
    stencil, place = rule.method.stencil, pystencils.DEFAULTS.spatial_counters
    [src], arrivals, names = rule.free_fields, [], {}
    for q, (direction, weight) in enumerate(zip(stencil, rule.method.weights, strict=True)):
        ends = [sp.Eq(place[a], 1 if direction[a] > 0 else size) for a in axes if direction[a]]
        back, pulled = src(stencil.inverse_index(direction)), src[tuple(-c for c in direction)](q)
        if direction[1] < 0:
            push = 6 * weight * direction[0] * speed
            back += sp.Piecewise((push, sp.Eq(place[1], size)), (0, True))
        names[pulled] = sp.Symbol(f"arriving{q}")
        arrival = sp.Piecewise((back, sp.Or(*ends)), (pulled, True))
        arrivals.append(pystencils.Assignment(names[pulled], arrival))
    return arrivals + [own.xreplace(names) for own in rule.all_assignments]


class Cavity:
    """lbmpy's D3Q19 rules, computed in float32. A flat one is periodic along z, with one cell.

    Its walls are lbmpy's "lists" of links, or are written into the "rule", or there are "none".
    """

    SPEED = 0.1

    def __init__(self, device: str, dtype: str, size: int, is_padded: bool, is_flat: bool = False):
        src, dst = pystencils.fields(f"src(19), dst(19): {dtype}[3D]", layout="fzyx")
        links = pystencils.Field.create_generic(
            "links", 1, LINK, field_type=pystencils.FieldType.INDEXED
        )
        config, stencil = configured(device, "float32"), lbmpy.LBStencil(lbmpy.Stencil.D3Q19)
        # The Reynolds number is 100.
        rate = 1 / (0.5 + 3 * self.SPEED * size / 100)
        rule = lbmpy.create_lb_update_rule(
            lbm_config=lbmpy.LBMConfig(stencil=stencil, relaxation_rate=rate),
            lbm_optimisation=lbmpy.LBMOptimisation(
                symbolic_field=src, symbolic_temporary_field=dst
            ),
        )
        walled = with_walls(rule, size, range(2 if is_flat else 3), self.SPEED)
        with ps.install() as routing:
            self.sweep, self.walled_sweep = (
                pystencils.create_kernel(own, config).compile() for own in (rule, walled)
            )
            self.walls = [
                create_lattice_boltzmann_boundary_kernel(
                    src, links, rule.method, boundary, target=config.target
                ).compile()
                for boundary in (UBB((self.SPEED, 0, 0), data_type="float32"), NoSlip())
            ]
        assert not routing.fell_back
        module = np if device == "cpu" else __import__("cupy")
        self.lists = [module.asarray(array) for array in links_into(stencil, size, is_flat)]
        self.along_x = module.asarray([direction[0] for direction in stencil])
        grid = ps.create_data_handling((size, size, 1 if is_flat else size), default_target=device)
        grid.add_arrays("src(19), dst(19)", dtype=dtype, layout="fzyx", alignment=32 * is_padded)
        self.arrays = [*(grid.cpu_arrays if device == "cpu" else grid.gpu_arrays).values()]
        self.is_flat, self.wait = is_flat, waiter(device)

    def steps(self, count: int, walls: str) -> None:
        lists = [*zip(self.walls, self.lists, strict=True)] if walls == "lists" else []
        for _ in range(count):
            src, dst = self.arrays
            if self.is_flat:
                src[:, :, ::2] = src[:, :, 1:2]
            for wall, entries in lists:
                wall(src=src, links=entries)
            (self.walled_sweep if walls == "rule" else self.sweep)(src=src, dst=dst)
            self.arrays.reverse()
        self.wait()

    def from_rest(self, count: int, walls: str) -> Any:
        """The centre line after so many steps."""
        for array in self.arrays:
            array[...] = 0
        self.steps(count, walls)
        return self.centre_line()

    def centre_line(self) -> Any:
        """The velocity along x from the bottom to the lid, as a share of the lid's."""
        fluid = self.arrays[0][1:-1, 1:-1, 1:-1]
        beside = fluid[len(fluid) // 2 - 1 :][:2, :, fluid.shape[2] // 2].astype("float64")
        return np.array((beside * self.along_x).sum(-1).mean(0).tolist()) / self.SPEED

    def check(self) -> None:
        """The cavity is closed, so its mass stays, while the lid sets it moving."""
        lines = []
        for walls in ("lists", "rule"):
            lines.append(self.from_rest(24, walls))
            fluid = self.arrays[0][1:-1, 1:-1, 1:-1]
            drift = abs(fluid.sum(dtype="float64")) / abs(fluid).sum(dtype="float64")
            assert drift < (5e-4 if fluid.itemsize == 2 else 1e-6)
            assert 1 / 3 < lines[-1][-1] < 1
        np.testing.assert_allclose(*lines, atol=8 * np.finfo(fluid.dtype).eps)


def boundaries(device: str) -> None:
    """A whole step of a cavity beside its sweep alone, with dense rows and with aligned ones."""
    size, repeats = 256, 100 if device == "gpu" else 2
    kinds = {
        "none": "sweep alone",
        "lists": "with lists of links",
        "rule": "with walls in the rule",
    }
    heading(f"{device}: D3Q19 cavity of {size}³, M cells/s", *kinds.values())
    for dtype, is_padded in itertools.product(("float32", "float16"), (False, True)):
        cavity = Cavity(device, dtype, size, is_padded)
        cavity.check()
        calls = {walls: partial(cavity.steps, repeats, walls) for walls in kinds}
        rates = (size**3 * repeats / seconds for seconds in host_seconds(calls, 1, 3).values())
        row(dtype + ", aligned rows" * is_padded, *(f"{rate / 1e6:.0f}" for rate in rates))


def profile(device: str) -> None:
    """What storage in 16 bits does to the steady flow."""
    size = 128 if device == "gpu" else 64
    heading(f"{device}: flat D3Q19 cavity of {size}²", "largest difference from Ghia's u / lid")
    for dtype, walls in itertools.product(("float32", "float16"), ("lists", "rule")):
        line = Cavity(device, dtype, size, is_padded=True, is_flat=True).from_rest(
            200 * size, walls
        )
        found = np.interp(list(GHIA), (np.arange(size) + 0.5) / size, line)
        difference = abs(found - [*GHIA.values()]).max()
        row(f"{dtype}, {walls}", f"{difference:.4f}")
        assert difference < 0.01


def first_call(rule: Any, device: str, library: Any, arrays: dict[str, Any]) -> tuple[float, float]:
    """The seconds of `create_kernel`, and of all until the first call has ended."""
    start = time.perf_counter()
    kernel = library.create_kernel(rule, target=library.Target[device.upper()])
    created = time.perf_counter()
    kernel.compile()(**arrays)
    waiter(device)()
    return created - start, time.perf_counter() - start


def cumulant(device: str) -> None:
    stencil, method = lbmpy.LBStencil(lbmpy.Stencil.D3Q27), lbmpy.Method.CUMULANT
    config = lbmpy.LBMConfig(stencil=stencil, method=method, compressible=True, relaxation_rate=1.8)
    rule, found, results = lbmpy.create_lb_update_rule(lbm_config=config), [], []
    module = np if device == "cpu" else __import__("cupy")
    src = module.asfortranarray(
        module.asarray(np.random.default_rng(0).random((66, 66, 66, 27)) / 100)
    )
    for library in (ps, pystencils):
        results.append(module.zeros_like(src))
        found.append(first_call(rule, device, library, {"src": src, "dst": results[-1]}))
    assert results[0].any() and abs(results[0] - results[1]).max() < 1e-13
    print(json.dumps(found))


def chain(length: int) -> list[Any]:
    """Temporaries of four operations each, which all matter."""
    (a, b), t = ps.fields("a, b: float64[1D]"), sp.symbols(f"t:{length + 2}")
    start = [ps.Assignment(t[0], b[0]), ps.Assignment(t[1], b[1])]
    links = [
        ps.Assignment(t[i + 2], t[i] * b[0] / (i + 2) + t[i + 1] * b[1] + 1) for i in range(length)
    ]
    return [*start, *links, ps.Assignment(a[0], t[-1])]


def compile_times(device: str) -> None:
    heading(f"{device}: D3Q27 cumulant, seconds", "create_kernel", "until the first result")
    for name, times in zip(
        ("kernroof", "pystencils"), in_fresh_process("cumulant", device), strict=True
    ):
        row(name, *(f"{seconds:.2f}" for seconds in times))
    heading("operations", "create_kernel and the source, ms", "µs for each")
    for length in (100, 400, 1600, 6400, 25600):
        rule, arrays = chain(length), {"a": np.zeros(1 << 20), "b": np.zeros(1 << 20)}
        generate = lambda: ps.create_kernel(rule).compile().source(device, **arrays)  # noqa: B023, E731
        seconds = host_seconds({"": generate}, 1, 2)[""]
        row(4 * length, f"{1e3 * seconds:.0f}", f"{1e6 * seconds / (4 * length):.1f}")


def main(words: list[str]) -> None:
    warnings.simplefilter("ignore")
    if words[:1] == ["child"]:
        return {"scenario": scenario, "cumulant": cumulant}[words[1]](*words[2:])
    parts = {
        "scenarios": unchanged_scenarios,
        "boundaries": boundaries,
        "profile": profile,
        "compile": compile_times,
    }
    for device in [device for device in ("cpu", "gpu") if device in words] or ["cpu"]:
        for name in [part for part in parts if part in words] or parts:
            parts[name](device)


if __name__ == "__main__":
    main(sys.argv[1:])
