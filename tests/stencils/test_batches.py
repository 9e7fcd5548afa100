"""`batch_axes=`, against a loop over the problems."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof
import kernroof.stencils as ps
from devices import Cpu
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet

PAIR = ("src", "dst")
W, H = sp.symbols("w h")
TOTAL, MOST = (ps.TypedSymbol(name, "float32") for name in ("total", "most"))


def compiled(assignments, **options):
    return ps.create_kernel(assignments, **options).compile()


def star(f):
    return sum(f.neighbor(axis, by) for axis in range(f.spatial_dimensions) for by in (1, -1))


def noise(*shape, dtype="float32"):
    random = np.random.default_rng(shape)
    values = 9 * random.random(shape)
    return (values + 1j * values[::-1] if "complex" in dtype else values).astype(dtype)


def assert_as_a_loop(device, run, batch, own, shared=None):
    """`run` gets all problems at once, and then each with its part of the `own` arguments."""
    found, expected = ({name: np.copy(array) for name, array in own.items()} for _ in range(2))
    with device.arrays(**found, **shared or {}) as moved:
        run(**moved, batch_axes=len(batch))
    with device.arrays(**expected, **shared or {}) as moved:
        for problem in np.ndindex(batch):
            parts = {name: moved[name][(*problem, ...)] for name in own}
            run(**moved | parts)
    assert any(found[name].tobytes() != own[name].tobytes() for name in own)
    for name in own:
        assert found[name].tobytes() == expected[name].tobytes(), name


@pytest.mark.parametrize(
    ("batch", "shape", "borders"),
    [
        ((5,), (37,), "mirror"),
        ((2, 3), (9, 21), "fixed"),
        ((1,), (9, 21), ("periodic", 2.0)),
        ((3,), (5, 6, 19), "reflect"),
        ((96,), (67, 66), "fixed"),
        ((2048,), (12, 15), "periodic"),
        ((96,), (67, 64), ("mirror", 2.0)),
        ((12,), (31, 33, 35), ("fixed", "zero_gradient", "reflect")),
        ((12,), (31, 33, 35), "fixed"),
    ],
)
def test_calls_and_steps_give_each_problem_its_own_bits(device, batch, shape, borders):
    src, dst, k = ps.fields(f"src, dst, k: float32[{len(shape)}D]")
    rule = ps.Assignment(dst.center, W * k.neighbor(0, 1) * star(src) + ps.x_ / 7)
    kernel = compiled(rule).bind(borders=borders)
    own = {"src": noise(*batch, *shape), "dst": noise(*batch, *shape) / 2}
    shared = {"k": noise(*shape), "w": 0.02}
    assert_as_a_loop(device, kernel, batch, own, shared)

    def steps(**arguments):
        kernel.iterate(12, swap=PAIR, **arguments)
        kernel(**arguments)

    assert_as_a_loop(device, steps, batch, own, shared)


def test_the_batch_axes_may_lie_anywhere_in_memory(device):
    src, dst = ps.fields("src(2), dst(2): float32[2D]")
    kernel = compiled({dst(0): src[1, 0](1) - src(0), dst(1): src[0, -1](0) * ps.y_})
    given = noise(3, 90, 170, 2, 4).transpose(4, 0, 1, 2, 3)[::-1]
    found, expected = np.zeros((3, 4, 90, 170, 2), "f4").swapaxes(0, 1), np.zeros(given.shape, "f4")
    device.run(kernel, src=given, dst=found, batch_axes=2)
    for problem in np.ndindex(4, 3):
        kernel(src=given[problem], dst=expected[problem])
    assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int16", "complex64"])
def test_any_dtype_with_a_shared_field_and_a_scalar_for_each_problem(device, dtype):
    src, dst, k = ps.fields(f"src, dst, k: {dtype}[2D]")
    w = ps.TypedSymbol("w", "float32" if dtype == "float16" else dtype)
    own = {name: noise(4, 7, 30, dtype=dtype) for name in PAIR} | {"w": noise(4, dtype=dtype)}
    kernel = compiled(ps.Assignment(dst.center, w * star(src) + k.center))
    assert_as_a_loop(device, kernel, (4,), own, {"k": noise(7, 30, dtype=dtype)})


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("reduces", [False, True])
def test_each_problem_divides_as_its_own_scalars_demand(device, dtype, reduces):
    src, dst = ps.fields(f"src, dst: {dtype}[1D]")
    value = src[1] / H + W * src[-1] / H
    sums = [ps.AddReductionAssignment(TOTAL, value)] * reduces
    kernel = compiled([ps.Assignment(dst.center, value), *sums])
    own = {"src": noise(4, 50, dtype=dtype) / 999, "dst": np.zeros((4, 50), dtype)}
    own |= {"total": np.zeros(4, "f4")} if reduces else {}
    divisors = np.array([0.3, 1e-39, 3e38, 7])
    assert_as_a_loop(device, kernel, (4,), own | {"h": divisors}, {"w": 0.7})
    assert_as_a_loop(device, kernel, (4,), own, {"w": 0.7, "h": 3e38 if dtype == "float32" else 3})


def test_fixed_shapes_and_regions_are_those_of_one_problem(device):
    dst = ps.fields("dst: [2D]", dst=np.zeros((6, 9)))
    own = {"dst": noise(3, 6, 9, dtype="float64")}
    assert_as_a_loop(device, compiled({dst.center: dst.center * ps.x_}), (3,), own)
    dst, layer = ps.fields("dst: [2D]"), ps.fields("layer: [2D]", region=ps.make_slice[-2:, :])
    kernel = compiled({dst.center: dst.center + layer.center})
    assert_as_a_loop(device, kernel, (3,), own, {"layer": noise(2, 9, dtype="float64")})


def other_shapes():
    """Kernels, each with the shapes of its fields."""
    t, new = ps.fields("t, new: float32[3D]")
    profile = ps.fields("profile: float32[1D]", axes="z")
    surface = ps.fields("surface: float32[2D]", axes="xy")
    coarse, u = ps.fields("coarse: float32[2D]"), ps.fields("u: float32[2D]", faces="x")
    fine = ps.fields("fine: float32[2D]", refinement=2, faces="xy")
    grid = {"t": (5, 6, 40), "new": (5, 6, 40), "profile": (40,), "surface": (5, 6)}
    levels = {"coarse": (5, 7), "u": (6, 7), "fine": (11, 15)}
    backwards = {"iteration_slice": ps.make_slice[:, :, -2::-1]}
    return {
        "profile": ({new(): t[0, 0, 1] * profile[-1] + surface()}, {}, grid),
        "sum": ([ps.AddReductionAssignment(surface(), t() / W + profile() / W)], {}, grid),
        "maximum": ([ps.MaxReductionAssignment(profile(), W * t())], {}, grid),
        "faces": ({coarse(): u[1, 0] - W * u()}, {}, levels),
        "finer": ({fine(): W * ps.interpolate(coarse, to=fine)}, {}, levels),
        "columns": ({t(): t() - W * new() * t[0, 0, 1] / 9}, backwards, grid),
    }


@pytest.mark.parametrize("kind", other_shapes())
def test_fields_of_other_shapes_sums_along_axes_and_columns(device, kind):
    rule, options, shapes = other_shapes()[kind]
    own = {name: noise(3, *shape) for name, shape in shapes.items()} | {"w": noise(3) / 9}
    assert_as_a_loop(device, compiled(rule, **options), (3,), own)


def test_an_index_list_for_each_problem_or_for_all(device):
    entry = np.dtype([("x", "int32"), ("y", "int32"), ("gain", "float32")], align=True)
    cells = ps.Field.create_generic("cells", 1, entry, field_type=ps.FieldType.INDEXED)
    f, lists = ps.fields("f: float32[2D]"), np.zeros((2, 2), entry)
    lists[:] = [[(1, 2, 3), (3, 0, 4)], [(0, 0, 5), (2, 3, 6)]]
    for sums in ([], [ps.AddReductionAssignment(TOTAL, f.center)]):
        kernel = compiled(
            [ps.Assignment(f.center, f.center * cells("gain")), *sums], index_field=cells
        )
        own = {"f": noise(2, 4, 4), "total": noise(2)}
        assert_as_a_loop(device, kernel, (2,), own | {"cells": lists})
        assert_as_a_loop(device, kernel, (2,), own, {"cells": lists[0]})


def test_random_numbers_follow_the_seed_of_each_problem(device):
    dst, (seed, step) = ps.fields("dst: float32[2D]"), sp.symbols("seed step")
    numbers, draw = ps.random.Philox("r", "float32", seed).get_random_vector(step)
    kernel = compiled([draw, ps.Assignment(dst.center, dst.center + numbers[0])])
    own = {"dst": np.zeros((3, 5, 8), "f4"), "seed": np.array([1, 2, 1])}
    assert_as_a_loop(device, lambda **given: kernel.iterate(3, **given), (3,), own, {"step": 4})
    with pytest.raises(ValueError, match="'step' counts the steps"):
        kernel(**own, step=np.arange(3), batch_axes=1)


def test_a_rule_that_depends_on_the_order_of_cells_keeps_it():
    u = ps.fields("u: float32[2D]")
    found, kernel = noise(3, 6, 7), compiled({u.center: star(u) / 4})
    expected = found.copy()
    kernel(u=found, batch_axes=1)
    for problem in expected:
        kernel(u=problem)
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("batch", "shape"), [((70,), (40, 33)), ((2, 3), (9, 8)), ((2,), (600, 1000))]
)
@pytest.mark.parametrize("borders", ["fixed", "reflect"])
def test_reductions_give_a_value_for_each_problem(device, batch, shape, borders):
    src, k = ps.fields("src, k: float32[2D]")
    terms = [ps.AddReductionAssignment(TOTAL, W * star(src) * k.center)]
    kernel = compiled([*terms, ps.MaxReductionAssignment(MOST, src.center)]).bind(borders=borders)
    own = {"src": noise(*batch, *shape), "total": noise(*batch), "most": noise(*batch)}
    assert_as_a_loop(device, kernel, batch, own | {"w": noise(*batch)}, {"k": noise(*shape)})


def test_a_complex_sum_for_each_problem(device):
    src, total = ps.fields("src: complex64[1D]"), ps.TypedSymbol("total", "complex64")
    given, found = noise(3, 40, dtype="complex64"), np.zeros(3, np.complex64)
    kernel = compiled([ps.AddReductionAssignment(total, src.center)])
    device.run(kernel, src=given, total=found, batch_axes=1)
    assert_allclose(found, given.sum(axis=1), rtol=1e-6)


def test_a_program_gives_each_problem_its_own_temporaries_results_and_series(device):
    src, dst, flux = ps.fields("src, dst, flux: float32[2D]")
    stages = [
        compiled({flux.center: src[1, 0] - W * src.center}, ghost_layers=0),
        compiled([ps.AddReductionAssignment(TOTAL, flux.center**2)]),
        compiled({dst.center: H * flux[-1, 0] / TOTAL + src[0, 1] / TOTAL}, ghost_layers=0),
    ]
    program = ps.Program(stages, swap=PAIR, temporaries=["flux", "total"], borders="periodic")
    own = {"src": noise(3, 10, 21), "dst": noise(3, 10, 21), "w": noise(3)}
    shared = {"h": ps.Series([1, 2, 3, 4, 5])}
    assert_as_a_loop(device, lambda **given: program.run(5, **given), (3,), own, shared)


@pytest.mark.parametrize(
    ("batch", "shape", "steps"), [((2, 2), (9, 8, 7), 6), ((3,), (30,), 6), ((6,), (300, 400), 600)]
)
@pytest.mark.parametrize("shared", [("wavelet", "phones"), ("shots",)])
def test_shots_have_their_own_points_and_tables_or_share_them(device, batch, shape, steps, shared):
    old, p, new, c = ps.fields(f"old, p, new, c: float32[{len(shape)}D]")
    curvature = star(p) - 2 * len(shape) * p.center
    wave = {new.center: 2 * p.center - old.center + c.center * curvature}
    stages = [wave, ps.Inject(new, "shots", "wavelet"), ps.Record(new, "phones", "traces")]
    program = ps.Program(stages, swap=("old", "p", "new"))
    random = np.random.default_rng(0)
    own = {name: np.zeros((*batch, *shape), "f4") for name in ("old", "p", "new")} | {
        "shots": random.integers(1, np.array(shape) - 1, (*batch, 2, len(shape))),
        "phones": random.uniform(1, np.array(shape) - 2, (*batch, 3, len(shape))),
        "wavelet": noise(*batch, steps, 2),
        "traces": np.zeros((*batch, steps, 3), "f4"),
    }
    common = {name: own.pop(name)[(0,) * len(batch)] for name in shared}
    common["c"] = noise(*shape) / 40
    assert_as_a_loop(device, lambda **given: program.run(steps, **given), batch, own, common)


def test_a_data_handlings_arrays_and_walls_serve_all_problems():
    dh = ps.create_data_handling((6, 7), periodicity=(True, False))
    src, dst, k = dh.add_arrays("src, dst, k")
    dh.fill("k", 0.2)
    walls = BoundaryHandling(dh, "src", [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    walls.set_boundary(Dirichlet(3.0), ps.make_slice[:, 0])
    kernel = compiled({dst.center: k.center * star(src)})
    program = ps.Program([dh.synchronization_function("src"), walls, kernel], swap=PAIR)
    own = {name: noise(3, 8, 9, dtype="float64") for name in PAIR}
    for run in (
        lambda **given: dh.run_kernel(kernel, **given),
        lambda **given: program.run(4, k=dh.cpu_arrays["k"], **given),
    ):
        assert_as_a_loop(Cpu(), run, (3,), own)
    for steps in (kernel, [kernel]):
        with pytest.raises(ValueError, match="batch_axes= has no meaning"):
            dh.run_steps(steps, 2, swap=PAIR, borders="fixed", batch_axes=1)


def test_an_analysis_counts_all_problems_and_a_shared_field_once(device):
    src, dst, k = ps.fields("src, dst, k: float32[2D]")
    arrays = {"src": noise(8, 16, 32), "dst": noise(8, 16, 32), "k": noise(16, 32)}
    copy = ps.Assignment(dst.center, src.center * k.center)
    for more in ([], [ps.MaxReductionAssignment(MOST, src.center)]):
        with device.arrays(**arrays, most=np.zeros(8, "f4")) as moved:
            found = kernroof.analyze(compiled([copy, *more]), **moved, batch_axes=1)
        assert (found.cells, found.shape, found.check) == (8 * 16 * 32, [8, 16, 32], "identical")
        assert found.bytes == pytest.approx((8 + 8 + 1) * 16 * 32 * 4, rel=0.01)


def test_a_batch_without_problems_does_nothing():
    src, dst = ps.fields("src, dst: float32[1D]")
    arrays = {"src": noise(0, 5), "dst": noise(0, 5), "total": noise(0)}
    for more in ([], [ps.AddReductionAssignment(TOTAL, src.center)]):
        kernel = compiled([ps.Assignment(dst.center, src[1]), *more])
        assert kernel.iterate(2, swap=PAIR, **arrays, batch_axes=1) is arrays["src"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dst": np.zeros((5, 6), "f4")}, "every problem of the batch would write 'dst'"),
        ({"src": noise(5, 6)}, "every problem of the batch would write 'src'"),
        ({"total": np.zeros((), "f4")}, "every problem of the batch would write 'total'"),
        ({"total": np.zeros(1, "f4")}, r"'total' expected a batch of shape \(3,\)"),
        ({"src": noise(4, 5, 6)}, "expected a batch of shape"),
        ({"w": np.ones(4)}, r"'w' expected a batch of shape \(3,\)"),
        ({"w": np.ones((3, 1, 1))}, "1 of the batch and 0 of its own"),
        ({"w": np.ones(3, complex)}, "cannot be complex128"),
        ({"by": np.ones(3, int)}, "'by' is part of a bound or an offset"),
        ({"src": noise(2, 3, 5, 6)}, "3 dimensions"),
        ({"batch_axes": -1}, "from 0 to 16"),
        ({"batch_axes": (0,)}, "the number of leading axes"),
        ({"batch_axes": None}, "one element|2 dimensions"),
    ],
)
def test_what_is_no_batch_is_refused_before_anything_is_written(changes, message):
    src, dst = ps.fields("src, dst: float32[2D]")
    value = W * src[ps.TypedSymbol("by", "int64"), 0]
    rule = [ps.Assignment(dst.center, value), ps.AddReductionAssignment(TOTAL, value)]
    arguments = {
        "src": noise(3, 5, 6),
        "dst": np.zeros((3, 5, 6), "f4"),
        "total": np.zeros(3, "f4"),
    }
    arguments |= {"w": 1, "by": 1, "batch_axes": 1} | changes
    with pytest.raises((TypeError, ValueError), match=message):
        compiled(rule, ghost_layers=1).iterate(2, swap=PAIR, **arguments)
    assert not arguments["dst"].any()


def test_problems_that_overlap_each_other_are_refused():
    src, dst = ps.fields("src, dst: float32[1D]")
    rows, total = noise(4, 9), np.zeros(3, "f4")
    for more in ([], [ps.AddReductionAssignment(TOTAL, src.center)]):
        kernel = compiled([ps.Assignment(dst.center, src.center), *more])
        with pytest.raises(ValueError, match="overlaps"):
            kernel(src=rows[:-1], dst=rows[1:], total=total, batch_axes=1)
