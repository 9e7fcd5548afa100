"""What every rank runs for test_mpi.py: `python ranks.py CASE FOLDER [SEEDS]`.

A random simulation runs on all ranks, and again in one process. Both must give the same bits.
"""

import functools
import itertools
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from mpi4py import MPI

import fake_cupy
import kernroof.stencils as ps
import ranks_programs
from boundary_rules import BounceBack, Gather, Mirror, stencil_of
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from kernroof.stencils.datahandling import CheckpointError, _exchange, _ranks
from random_steps import OTHER_BORDERS

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
S = ps.make_slice


@functools.cache
def kernel(kind, dim, ghost):
    """A few kernels serve all shapes, as compiling is most of the time."""
    u, new, old, k = ps.fields(f"u, new, old, k: float64[{dim}D]")
    box = [offset for offset in itertools.product((-ghost, 0, 1), repeat=dim) if any(offset)]
    place = sum(x / (3 + size) for x, size in zip(ps.x_vector(dim), u.shape, strict=True))
    mixed = sum(u[offset] / (3 + n) for n, offset in enumerate(box)) * k[box[0]] / len(box)
    if kind == "step":
        rule = ps.Assignment(new.center, mixed + sp.Symbol("w") * place - old.center / 3)
        return ps.create_kernel(rule, ghost_layers=ghost).compile()
    if kind == "walk":
        a, b = ps.fields(f"a, b: float64[{dim}D]")
        numbers, draw = ps.random.Philox("r", "float64", 1).get_random_vector(sp.Symbol("step"))
        rule = ps.Assignment(b.center, (a.neighbor(0, 1) + a.neighbor(0, -1)) / 2 + numbers[0])
        return ps.create_kernel([draw, rule], ghost_layers=ghost).compile()
    if kind == "colour":
        start = ps.TypedSymbol("start", "int64")
        cells = (slice(start, -1, 2), *[slice(1, -1)] * (dim - 1))
        rule = ps.Assignment(u.center, (u.neighbor(0, 1) + u.neighbor(0, -1)) / 3)
        return ps.create_kernel(rule, iteration_slice=cells).compile()
    total, most = ps.TypedSymbol("total", "float64"), ps.TypedSymbol("most", "float64")
    rule = [ps.AddReductionAssignment(total, mixed), ps.MaxReductionAssignment(most, mixed)]
    return ps.create_kernel(rule, ghost_layers=ghost).compile()


def random_split(rng, shape):
    cuts = itertools.product(*(range(1, min(SIZE, size) + 1) for size in shape))
    cuts = [cut for cut in cuts if math.prod(cut) == SIZE]
    return cuts[rng.integers(len(cuts))]


def simulate(seed, parallel, target):
    """Yields a label and a value for each thing that must not depend on the ranks."""
    rng = np.random.default_rng(seed)
    dim, ghost = [(2, 1), (3, 1), (2, 2), (2, 1)][seed % 4]
    shape = (rng.integers(4, 13), *rng.integers(2, 12, dim - 1))
    split = {"process_grid": random_split(rng, shape), "halo_depth": rng.integers(1, 7)}
    periodic, layout = rng.random(dim) < 0.5, str(rng.choice(["fzyx", "zyxf", "c"]))
    options = split if parallel else {}
    dh = ps.create_data_handling(shape, periodic, layout, target, parallel, ghost, **options)
    dh.add_arrays("u, new, old, k")
    dh.add_array("f", 3**dim, np.float32, alignment=bool(seed % 2))
    for name in dh.array_names:
        values = rng.random(dh.fields[name].shape)
        for block in dh.iterate(inner_ghost_layers=False):
            block[name][...] = values[
                tuple(slice(part.start + ghost, part.stop + ghost) for part in block.global_slice)
            ]
    dh.fill("k", 0.5, slice_obj=(S[1::2], *[0.5] * (dim - 1)))
    dh.all_to_gpu()

    def arrays(*names):
        dh.all_to_cpu()
        return [dh.gather_array(name, ghost_layers=True, all_gather=True).copy() for name in names]

    def set_at_random(bh, boundary):
        mask = rng.random(dh.fields["u"].shape) < 0.2
        bh.set_boundary(boundary, mask_callback=lambda *x: mask[tuple(np.int64(np.add(x, ghost)))])

    def ramp(data):
        data["value"] = data.midpoints(0) + data.link_positions(dim - 1) / 7

    def heat_a_slice():
        """Only some ranks have a part of it, and only they look at their arrays."""
        cells = (int(rng.integers(shape[0])), *[S[:]] * (dim - 1))
        [inner] = dh.iterate(ghost_layers=False)
        synchronise()
        if inner.offset[0] <= cells[0] < inner.offset[0] + inner.shape[0]:
            [block] = dh.iterate(cells, gpu=target == "gpu", ghost_layers=False)
            block["u"][...] += 1

    stencil = stencil_of(dim, True)
    bh, walls = BoundaryHandling(dh, "u", stencil), BoundaryHandling(dh, "f", stencil, "walls")
    for boundary in (Neumann(), Dirichlet(ramp), Mirror() if seed % 8 < 4 else Gather()):
        set_at_random(bh, boundary)
    set_at_random(walls, BounceBack())
    step, synchronise = dh.bind(kernel("step", dim, ghost)), dh.synchronization_function(["u", "f"])
    actions = [
        synchronise,
        dh.synchronization_function("k"),
        lambda: step(w=0.1),
        lambda: (synchronise(), step(w=0.2), dh.swap("u", "new")),
        lambda: (heat_a_slice(), step(w=0.3), dh.swap("u", "new")),
        lambda: (heat_a_slice(), bh(gain=0.2)),
        lambda: dh.swap("u", "new"),
        lambda: bh(gain=0.3),
        walls,
        lambda: dh.run_kernel(kernel("colour", dim, ghost), start=1 + rng.integers(2)),
    ]
    for turn in rng.permutation(2 * len(actions)):
        actions[turn // 2]()
    yield "steps", arrays(*dh.array_names)

    xp = np if target == "cpu" else sys.modules["cupy"]
    totals = [{"total": xp.asarray([1.0]), "most": xp.asarray([0.0])} for _ in range(2)]
    for results in totals:
        dh.run_kernel(kernel("sums", dim, ghost), **results)
    [total, most], again = ([result.item() for result in results.values()] for results in totals)
    assert [total, most] == again
    assert not parallel or len(set(MPI.COMM_WORLD.allgather(total))) == 1
    yield "near", total
    yield "extremes", [most, dh.min("u"), dh.max("f", (S[::3], *[-1] * (dim - 1)))]
    yield "slice", dh.gather_array("f", (S[1::2], *[0.5] * (dim - 1), 2), all_gather=True)

    borders = ["periodic" if wraps else str(rng.choice(OTHER_BORDERS)) for wraps in periodic]
    swap = ("old", "u", "new") if seed % 3 else ("u", "new")
    steps, step = rng.integers(12), kernel("step", dim, ghost)
    dh.run_steps(step, steps, swap=swap, borders=borders, w=0.1, gain=0.1)
    yield "with boundaries", arrays("u", "old", "k")

    dh.add_arrays("a, b")
    for steps, boundary in [(7, None), (11, Dirichlet(ramp))]:
        if boundary:
            edges = BoundaryHandling(dh, "a", stencil, "edges")
            edges.set_boundary(boundary, mask_callback=lambda x, *_: x < 0)
        dh.run_steps(kernel("walk", dim, ghost), steps, swap=("a", "b"), borders=borders, step=3)
        yield "walk", arrays("a")


def agree(seeds, target):
    for seed in seeds:
        found = list(simulate(seed, True, target))
        if seed % SIZE != RANK:
            continue
        for (label, split), (_, whole) in zip(found, simulate(seed, False, target), strict=True):
            if label == "near":
                np.testing.assert_allclose(split, whole, 1e-12)
            else:
                np.testing.assert_equal(split, whole, f"{label}, seed {seed}, on {target}")


def other_dtypes():
    """Halos, deep passes, points and sums, of floats of 16 bits and of complex numbers."""
    for dtype, unit, summed in (("float16", 1, "float32"), ("complex64", 1j, "complex64")):
        u, new = ps.fields(f"u(2), new(2): {dtype}[2D]")
        sweep = ps.create_kernel({new(q): unit * u[1, 0](1 - q) - u[0, -1](q) for q in (0, 1)})
        adding = ps.AddReductionAssignment(ps.TypedSymbol("total", summed), u(1))
        found = []
        for parallel in (False, True):
            dh = ps.create_data_handling(
                (24, 20), periodicity=True, parallel=parallel, default_ghost_layers=1
            )
            dh.add_arrays("u(2), new(2)", dtype=dtype)
            dh.fill("u", 3 * unit, value_idx=0, slice_obj=S[10:14, 9])
            stages = [dh.synchronization_function(["u"]), sweep, ps.Inject(new(1), "at", "values")]
            values, total = np.full((7, 2), unit, dtype), np.zeros(1, summed)
            dh.run_steps(stages, 7, swap=("u", "new"), at=[[12, 10], [1, 1]], values=values)
            dh.run_kernel(ps.create_kernel(adding, ghost_layers=1).compile(), total=total)
            found.append([dh.gather_array("u", all_gather=True), total])
        assert found[0][0].any()
        np.testing.assert_equal(*found)


def columns():
    """Sweeps up and down an axis that is whole, which read another field across the ranks."""
    u, k = ps.fields("u, k: float64[2D]")
    up = ps.Assignment(u[0, 0], u[0, -1] / 2 + k[1, 0])
    down = ps.Assignment(k[0, 0], k[0, 2] / 3 - u[-1, 0])
    sweeps = [
        ps.create_kernel(up, iteration_slice=S[1:-1, 2:-1]),
        ps.create_kernel(down, iteration_slice=S[-2:0:-1, -3::-2]),
    ]
    found = []
    for options in ({}, {"parallel": True, "process_grid": (SIZE, 1), "halo_depth": 4}):
        dh = ps.create_data_handling((23, 9), default_ghost_layers=1, **options)
        dh.add_arrays("u, k")
        dh.fill("u", 0, ghost_layers=True)
        dh.fill("k", 1, ghost_layers=True)
        dh.fill("k", 3, slice_obj=S[9:14, 2])
        for sweep in sweeps:
            dh.run_kernel(sweep)
        dh.run_steps(sweeps, 5)
        found.append([dh.gather_array(name, all_gather=True) for name in "uk"])
    np.testing.assert_equal(*found)
    dh = ps.create_data_handling((23, 9), parallel=True, process_grid=(1, SIZE))
    dh.add_arrays("u, k")
    with pytest.raises(ValueError, match=r"axis 1, which is split.*process_grid"):
        dh.run_kernel(sweeps[0])


def files(folder):
    """Opens the checkpoint of one process, and writes its own for that process to open."""
    dh = ps.create_data_handling((7, 5), parallel=True)
    dh.add_arrays("u(2), k")
    dh.load_all(folder / "one")
    dh.save_all(folder / "many")
    dh.create_vtk_writer(folder / "many", ["u", "k"], ghost_layers=True)(0)
    assert (dh.gather_array("u") is None) == (RANK != 0)
    assert dh.reduce_int_sequence([RANK, 1], "sum").tolist() == [sum(range(SIZE)), SIZE]
    walls_and_custom_data(folder)
    with pytest.raises(FileNotFoundError):
        dh.save_all(folder / "absent" / "state")
    with pytest.raises(CheckpointError, match="damaged"):
        dh.load_all(folder / "many_00000000.vti")


def walls_and_custom_data(folder):
    def rod(ends, time):
        dh = ps.create_data_handling((8,), parallel=True)
        dh.add_array("u")
        dh.add_custom_data("time", lambda: time)
        walls = BoundaryHandling(dh, "u", [(1,), (-1,)])
        for end in ends:
            walls.set_boundary(Dirichlet(lambda data: data.__setitem__("value", 1)), (end,))
        return dh, walls

    rod((0, 9), 2.5)[0].save_all(folder / "rod")
    dh, walls = rod((9, 0), 0)
    dh.load_all(folder / "rod")
    flags = dh.gather_array(walls.flag_array_name, ghost_layers=True, all_gather=True)
    assert [flags[9], flags[0]] == [walls.get_flag(boundary) for boundary in walls.boundary_objects]
    assert dh.custom_data_cpu["time"] == 2.5
    if SIZE > 1:
        with pytest.raises(CheckpointError, match="differs between ranks"):
            rod((), RANK)[0].save_all(folder / "rod")


def refusals():
    dh = ps.create_data_handling((8,), parallel=True, default_ghost_layers=0)
    a, b = dh.add_arrays("a, b")
    buffer = ps.fields("buffer: [1D]", field_type=ps.FieldType.BUFFER)
    for rule, options, message in [
        (ps.Assignment(buffer[0], a[0]), {}, "only its own cells' share"),
        (ps.Assignment(a[0], a[-1]), {}, "order of cells"),
        (ps.Assignment(b[1], a[0]), {}, "another rank's cell"),
        (ps.Assignment(b[0], a[2]), {}, "halo_depth=2"),
        (ps.Assignment(b[0], a[1]), {"ghost_layers": 0}, "outside the array"),
        (ps.Assignment(b[0], ps.fields("c: [1D]")[0]), {}, "'c' is not one"),
        (ps.Assignment(ps.fields("c: [1D]", region=S[-2:])[0], a[0]), {}, "only a region"),
        (ps.Assignment(b[0], ps.fields("c: [1D]", faces=0)[0]), {}, "ranks cannot share it"),
    ]:
        with pytest.raises(ValueError, match=message):
            dh.run_kernel(ps.create_kernel(rule, **options))
    scale = ps.create_kernel(ps.Assignment(b[0], sp.Symbol("w") * a[1]))
    with pytest.raises(KeyError, match="needs the argument 'w'"):
        dh.run_kernel(scale)
    dh.run_kernel(scale, w=1, time=2)
    with pytest.raises(TypeError, match="bound value of 'w'"):
        dh.bind(scale, w=1)(W=2)
    with pytest.raises(ValueError, match="without swap="):
        dh.run_steps(scale, 2, w=1)
    with pytest.raises(ValueError, match="each rank's block"):
        dh.run_kernel(scale, w=1, borders="periodic")


def profiles():
    dh = ps.create_data_handling((12, 5), periodicity=True, parallel=True, process_grid=(SIZE, 1))
    a, b = dh.add_arrays("a, b")
    whole, split = (ps.fields("k: [1D]", axes=axis) for axis in "yx")
    values, expected = np.arange(7.0) ** 2, np.zeros((12, 5))
    dh.run_kernel(ps.create_kernel(ps.Assignment(a(), ps.x_ * whole[1])), k=values)
    expected += np.outer(np.arange(1, 13), values[2:])
    step = ps.create_kernel(ps.Assignment(b(), a[1, 0] + whole[1]))
    dh.run_steps(step, 4, swap=("a", "b"), k=values)
    expected = np.roll(expected, -4, 0) + 4 * np.roll(values[1:-1], -1)
    np.testing.assert_array_equal(dh.gather_array("a", all_gather=True), expected)
    with pytest.raises(ValueError, match="process_grid"):
        dh.run_kernel(ps.create_kernel(ps.Assignment(b(), a() + split())), k=np.zeros(14))
    with pytest.raises(ValueError, match="ranks cannot share it"):
        dh.run_kernel(ps.create_kernel(ps.AddReductionAssignment(whole(), a())), k=values)


def zeros_and_custom_data():
    dh = ps.create_data_handling((8,), parallel=True, default_ghost_layers=0)
    a = dh.add_array("a")
    dh.add_custom_data("w", lambda: 2)
    kinds = {"least": "Min", "most": "Max", "total": "Add"}
    terms = {"least": -a[0], "most": a[0], "total": -sp.Symbol("w") * abs(a[0])}
    kernel = ps.create_kernel(
        [
            getattr(ps, f"{kind}ReductionAssignment")(sp.Symbol(name), terms[name])
            for name, kind in kinds.items()
        ]
    )
    for cell in (0, -1):
        dh.fill("a", -0.0)
        dh.fill("a", 0.0, slice_obj=(cell,))
        results = np.array([[np.inf], [-np.inf], [-0.0]])
        dh.run_kernel(kernel, **dict(zip(kinds, results, strict=True)))
        assert not results.any() and np.signbit(results).ravel().tolist() == [True, False, True]


def main(case, folder, seeds="4"):
    seeds = range(int(seeds) * (SIZE - 1), int(seeds) * SIZE)
    # Some ranks compute the core of these small blocks first, as all do with large ones.
    _ranks._OVERLAPPED_CELLS *= RANK % 2
    # Some of their faces then go from array to array, as large ones do.
    _exchange._OWN_MESSAGE_BYTES = 64
    if case == "gpu":
        agree(seeds, "gpu")
        ranks_programs.agree(range(6), "gpu")
    elif case == "programs":
        ranks_programs.main(range(3 * seeds.start, 3 * seeds.stop))
    else:
        agree(seeds, "cpu")
        files(Path(folder))
        zeros_and_custom_data()
        if SIZE > 1:
            refusals()
            profiles()
            other_dtypes()
            columns()
    if case == "stand-in":
        sys.modules["cupy"] = fake_cupy
        agree(seeds[:1], "gpu")
        ranks_programs.agree(range(1), "gpu")
        assert fake_cupy.current_device == RANK % fake_cupy.DEVICES and fake_cupy.waits
    Path(folder, f"done{RANK}").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
