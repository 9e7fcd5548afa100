"""Fields that lack axes, lie on faces or are finer, against NumPy."""

import itertools
import json
import pickle

import numpy as np
import pytest
import sympy as sp

import kernroof
import kernroof.stencils as ps
from kernroof.stencils import make_slice as at

h, new = ps.fields("h, new: float64[2D]")
u, v = ps.fields("u: float64[2D]", faces="x"), ps.fields("v: float64[2D]", faces="y")
fine = ps.fields("fine: float64[2D]", refinement=2)
line = ps.fields("line: float64[1D]", axes="y")


def compiled(*rules, **options):
    return ps.create_kernel([ps.Assignment(*rule) for rule in rules], **options).compile()


def whole_numbers(shape, seed=0, dtype=np.float64):
    """Sums of a few of them are exact in any order."""
    return np.random.default_rng(seed).integers(1, 100, shape).astype(dtype)


def run(device, program, steps, **arguments):
    device.run(lambda **moved: program.run(steps, **moved), **arguments)


class Drawn:
    """A field of a random shape on a grid of these `cells`, and its array."""

    def __init__(self, name, random, cells, ghost, has_all_axes):
        axes = [axis for axis in range(len(cells)) if has_all_axes or random.integers(3)]
        self.axes = axes or [len(cells) - 1]
        self.factors = {
            axis: int(random.choice([1, 1, 2, 2, 4 // len(cells)])) for axis in self.axes
        }
        faces = [axis for axis in self.axes if random.integers(2)]
        self.field = ps.fields(
            f"{name}: float64[{len(self.axes)}D]",
            axes=self.axes,
            faces=faces,
            refinement=list(self.factors.values()),
            ghost_layers=ghost,
        )
        shape = [cells[a] * self.factors[a] + (a in faces) + 2 * ghost for a in self.axes]
        self.array = whole_numbers(shape, random).copy(random.choice([*"CCCF"]))


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_are_read_at_random_offsets(device, seed):
    random, dim, ghost = np.random.default_rng(seed), 1 + seed % 3, seed // 3 % 2
    cells = random.integers(4, [90, 40, 20][dim - 1], dim)
    out = Drawn("out", random, cells, ghost, has_all_axes=True)
    inputs = [Drawn(name, random, cells, ghost, has_all_axes=False) for name in "ab"]
    terms = [(own, random.integers(-2, 3, len(own.axes))) for own in inputs * 2]
    value = sum(n * own.field[offsets] for n, (own, offsets) in enumerate(terms, 2))
    place = sum((axis + 2) * ps.x_vector(dim)[axis] for axis in range(dim))
    layers = [[int(random.integers(9, 11)) if seed % 4 == 3 else 0] * 2 for _ in range(dim)]
    options = {"ghost_layers": layers} if seed % 4 == 3 else {}
    expected = out.array.copy()
    kernel = compiled((out.field(), out.field() + value + place), **options)
    device.run(kernel, **{own.field.name: own.array for own in (out, *inputs)})

    indices = np.indices(expected.shape)
    total, is_visited = sum((axis + 2) * indices[axis] for axis in range(dim)), True
    for n, (own, offsets) in enumerate(terms, 2):
        picked = []
        for axis, offset, length in zip(own.axes, offsets, own.array.shape, strict=True):
            index = (
                (indices[axis] - ghost) * own.factors[axis] // out.factors[axis] + ghost + offset
            )
            is_visited &= (index >= 0) & (index < length)
            picked.append(index % length)
        total = total + n * own.array[tuple(picked)]
    described = json.loads(kernel.kernel._arguments[0])
    samplings = [own for field in described["fields"] for own in field.get("axes", ())]
    differ = any(own["faces"] or own["refinement"] > 1 for own in samplings)
    reach = 0 if differ else max(abs(offset).max() for _, offset in terms)
    for index, length, (given, _) in zip(indices, expected.shape, layers, strict=True):
        margin = given or max(reach, described["unrefined_layers"])
        is_visited &= (margin <= index) & (index < length - margin)
    np.testing.assert_array_equal(out.array, expected + total * is_visited)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "int16"])
@pytest.mark.parametrize("size", [5, 70])
def test_restriction_and_prolongation_take_any_dtype(device, dtype, size):
    small, big = ps.fields(f"small: {dtype}[2D]"), ps.fields(f"big: {dtype}[2D]", refinement=2)
    given, large = whole_numbers((3, size), 0, dtype), np.zeros((6, 2 * size), dtype)
    if dtype == "complex64":
        given += 1j * given[::-1]
    device.run(compiled((big(), small() * (1 + ps.y_ % 2))), small=given, big=large)
    np.testing.assert_array_equal(large, np.kron(given, [[1, 2], [1, 2]]))
    back = np.zeros_like(given)
    device.run(compiled((small(), big[0, 0] + big[1, 1])), small=back, big=large)
    np.testing.assert_array_equal(back, 3 * given)


@pytest.mark.parametrize(
    ("dim", "faces", "ghost", "ratio"),
    [(1, False, 0, 3), (1, True, 1, 4), (2, False, 1, 2), (2, "x", 0, 2), (3, True, 0, 2)],
)
def test_interpolation_is_numpys_along_each_axis(device, dim, faces, ghost, ratio):
    source = ps.fields(f"source: float64[{dim}D]", faces=faces)
    target = ps.fields(
        f"target: float64[{dim}D]", faces=faces, refinement=ratio, ghost_layers=ghost
    )

    def positions(field, cells):
        for own, count in zip(field.shaping.axes, cells, strict=False):
            indices = np.arange(-ghost, count * int(own.refinement) + own.faces + ghost)
            yield (indices + 0.5 * (not own.faces)) / int(own.refinement)

    known, wanted = (list(positions(field, [20, 6, 18])) for field in (source, target))
    expected = values = np.random.default_rng(0).random([len(own) for own in known])
    for axis, (x, xp) in enumerate(zip(wanted, known, strict=True)):
        line = lambda fp, x=x, xp=xp: np.interp(x, xp, fp, np.nan, np.nan)  # noqa: E731
        expected = np.apply_along_axis(line, axis, expected)
    found = np.full_like(expected, np.nan)
    kernel = compiled((target(), ps.interpolate(source, to=target)))
    device.run(kernel, source=values, target=found)
    inner = (slice(ghost, -ghost or None),) * dim
    np.testing.assert_allclose(found[inner], expected[inner], rtol=1e-13)
    assert "check" not in kernel.source("cpu", source=values, target=found)


def test_a_slice_counts_in_the_fine_field(device):
    coarse = whole_numbers((4, 30))
    for cells in (at[1:-2, 3:], at[-1, 4:7], at[2:3, -5:-4], at[5:4, :]):
        found, expected = np.zeros((2, 8, 60))
        device.run(compiled((fine(), h()), iteration_slice=cells), h=coarse, fine=found)
        expected[cells] = np.kron(coarse, np.ones((2, 2)))[cells]
        np.testing.assert_array_equal(found, expected)


def test_ghost_layers_that_leave_no_fine_cell_write_none(device):
    found = np.zeros((2, 8))
    kernel = compiled((fine(), h()), ghost_layers=[(1, 2), 0])
    device.run(kernel, h=np.ones((1, 4)), fine=found)
    assert not found.any()


def test_a_coarser_field_is_the_same_as_a_finer_other_one(device):
    half = ps.fields("half: float64[2D]", refinement=(1, 1 / 2))
    given, found = whole_numbers((3, 40)), np.zeros((3, 20))
    device.run(compiled((half(), h[0, 0] - h[0, 1])), h=given, half=found)
    np.testing.assert_array_equal(found, given[:, ::2] - given[:, 1::2])


def shallow_water_step(height, along_x, along_y):
    def corners(a):
        return (a[1:, 1:] + a[1:, :-1] + a[:-1, 1:] + a[:-1, :-1]) / 4

    along_x[1:-1] += corners(along_y) / 16 - np.diff(height, axis=0) / 4
    along_y[:, 1:-1] -= corners(along_x) / 16 + np.diff(height, axis=1) / 4
    height -= (np.diff(along_x, axis=0) + np.diff(along_y, axis=1)) / 4


@pytest.mark.parametrize(("cells", "steps"), [((9, 14), 5), ((500, 420), 70)])
def test_a_program_on_a_c_grid_has_the_bits_of_its_calls(device, cells, steps):
    kernels = [
        compiled((u(), u() + ps.interpolate(v, to=u) / 16 - (h() - h[-1, 0]) / 4)),
        compiled((v(), v() - ps.interpolate(u, to=v) / 16 - (h() - h[0, -1]) / 4)),
        compiled((h(), h() - (u[1, 0] - u() + v[0, 1] - v()) / 4)),
    ]
    (n, m), random = cells, np.random.default_rng(0)
    first = {"h": random.random((n, m)), "u": np.zeros((n + 1, m)), "v": np.zeros((n, m + 1))}
    found, called, expected = ({k: a.copy() for k, a in first.items()} for _ in range(3))
    run(device, ps.Program(kernels), steps, **found)
    for _ in range(steps):
        shallow_water_step(*expected.values())
        for kernel in kernels:
            kernel(**called)
    for name in first:
        np.testing.assert_array_equal(found[name], called[name])
        np.testing.assert_allclose(found[name], expected[name], atol=1e-11)


@pytest.mark.parametrize("axes", ["x", "z", "xy", "xz"])
@pytest.mark.parametrize("borders", ["fixed", "periodic"])
def test_steps_with_a_coefficient_have_the_bits_of_steps_with_its_broadcast(device, axes, borders):
    t, out, whole = ps.fields("t, out, k: float32[3D]")
    lacking = ps.fields(f"k: float32[{len(axes)}D]", axes=axes)
    shape, random = (40, 50, 300), np.random.default_rng(1)
    kept = tuple(slice(None) if letter in axes else None for letter in "xyz")
    values = random.random([n for n, a in zip(shape, "xyz", strict=True) if a in axes], np.float32)
    start, results = random.random(shape, np.float32), []
    for k, array in ((lacking, values), (whole, np.broadcast_to(values[kept], shape).copy())):
        next_k = k.neighbor(0 if k is lacking else "xyz".index(axes[0]), 1)
        weight, mean = sp.symbols("weight, mean")
        kernel = compiled(
            (weight, k() * next_k),
            (mean, sum(t.neighbor(axis, side) for axis in range(3) for side in (1, -1)) / 6),
            (out(), t() + weight * (mean - t())),
        )
        with device.arrays(t=start.copy(), out=start.copy(), k=array) as moved:
            kernel.iterate(60, swap=("t", "out"), borders=borders, **moved)
            results.append(moved["t"].tolist())
    assert results[0] == results[1]


def test_temporaries_get_the_shapes_of_their_fields(device):
    stages = [
        ps.Assignment(u(), ps.x_),
        ps.Assignment(fine(), u[1, 0] * h()),
        ps.Assignment(line(), 0),
        ps.AddReductionAssignment(line(), h()),
        ps.Assignment(new(), fine[1, 1] + line() + u[1, 0] - u()),
    ]
    program = ps.Program(stages, swap=("h", "new"), temporaries=["u", "fine", "line"])
    given, found = whole_numbers((5, 40)), np.zeros((5, 40))
    expected = given * np.arange(1, 6)[:, None] + given.sum(axis=0) + 1
    run(device, pickle.loads(pickle.dumps(program)), 1, h=given, new=found)
    np.testing.assert_array_equal(found, expected)


def test_a_program_between_two_grids_has_the_bits_of_its_calls(device):
    coarse = ps.fields("coarse: float32[2D]", faces=True)
    old, smooth = ps.fields("old, smooth: float32[2D]", faces=True, refinement=2)
    total = ps.TypedSymbol("total", "int64")
    corrected = ps.Assignment(old(), smooth() - ps.interpolate(coarse, to=old) / 8)
    kernels = [
        compiled((smooth(), (old[1, 0] + old[-1, 0] + old[0, 1] + old[0, -1]) / 4)),
        compiled((smooth(), smooth() * 0.5 + old()), ghost_layers=1),
        compiled((coarse(), smooth() - smooth[1, -1])),
        ps.create_kernel([corrected, ps.AddReductionAssignment(total, ps.x_)]).compile(),
    ]
    shapes = {"old": (601, 801), "smooth": (601, 801), "coarse": (301, 401)}
    found = {name: whole_numbers(shape, 0, np.float32) for name, shape in shapes.items()}
    found["total"] = np.zeros(1, np.int64)
    called = {name: array.copy() for name, array in found.items()}
    run(device, ps.Program(kernels), 70, **found)
    for kernel in kernels * 70:
        kernel(**called)
    for name, array in found.items():
        np.testing.assert_array_equal(array, called[name])
    assert found["total"] == 70 * 801 * sum(range(601))


def test_a_batch_has_other_shapes_for_each_problem_or_shares_them(device):
    given, shared, found = whole_numbers((3, 4, 20)), whole_numbers(20, 1), np.zeros((3, 8, 40))
    device.run(compiled((fine(), h() * line())), h=given, line=shared, fine=found, batch_axes=1)
    np.testing.assert_array_equal(found, np.kron(given * shared, np.ones((1, 2, 2))))
    sums, add = (
        np.zeros((3, 20)),
        ps.create_kernel(ps.AddReductionAssignment(line(), h())).compile(),
    )
    device.run(add, h=given, line=sums, batch_axes=1)
    np.testing.assert_array_equal(sums, given.sum(axis=1))
    with pytest.raises(ValueError, match="'line' expected length 20"):
        add(h=given, line=np.zeros((3, 21)), batch_axes=1)


def test_an_ordered_sweep_reads_a_profile_and_faces(device):
    kernel = compiled((v(), v[0, 1] + h() * line()), iteration_slice=at[:, -2::-1])
    given, weights, found = whole_numbers((40, 9)), whole_numbers(9, 1), np.zeros((40, 10))
    device.run(kernel, h=given, line=weights, v=found)
    np.testing.assert_array_equal(found[:, -2::-1], np.cumsum((given * weights)[:, ::-1], axis=1))


@pytest.mark.parametrize(("border", "mode"), [("reflect", "symmetric"), (3.0, "constant")])
def test_a_border_holds_along_the_axis_of_a_profile(device, border, mode):
    profile, found = whole_numbers(30), np.zeros((4, 30))
    kernel = compiled((h(), line[-2] + line[2]), ghost_layers=0)
    device.run(kernel, line=profile, h=found, borders=border)
    padded = np.pad(profile, 2, mode, **{"constant_values": 3} if mode == "constant" else {})
    np.testing.assert_array_equal(found, np.tile(padded[:-4] + padded[4:], (4, 1)))


def test_a_layer_is_copied_to_a_field_that_lacks_its_axis(device):
    given, found = whole_numbers((5, 40)), np.zeros(40)
    device.run(compiled((line(), h()), iteration_slice=at[-2, :]), h=given, line=found)
    np.testing.assert_array_equal(found, given[-2])
    device.run(compiled((line(), line() + ps.y_)), line=found)
    np.testing.assert_array_equal(found, given[-2] + np.arange(40))


def test_a_profile_serves_a_region_and_an_index_list(device):
    layer = ps.fields("layer: float64[2D]", region=at[:, -3:])
    grid, profile, found = whole_numbers((4, 9)), whole_numbers(9, 1), np.zeros((4, 3))
    device.run(compiled((layer(), h() * line[-1])), h=grid, line=profile, layer=found)
    np.testing.assert_array_equal(found, grid[:, -3:] * profile[-4:-1])
    points = np.array([(1, 2), (3, 8)], [("x", "i4"), ("y", "i4")])
    listed = ps.Field.create_generic("points", 1, points.dtype, field_type=ps.FieldType.INDEXED)
    faces = whole_numbers((5, 9), 2)
    kernel = compiled((h(), line() + u[1, 0]), index_field=listed)
    device.run(kernel, h=grid, line=profile, u=faces, points=points)
    np.testing.assert_array_equal(grid[[1, 3], [2, 8]], profile[[2, 8]] + faces[[2, 4], [2, 8]])


def test_a_data_handling_takes_other_shapes_as_keywords():
    dh = ps.create_data_handling((6, 7), periodicity=True)
    a, b = dh.add_arrays("a, b")
    start, profile = whole_numbers((6, 7)), whole_numbers(9, 1)
    dh.cpu_arrays["a"][1:-1, 1:-1] = start
    dh.run_steps(compiled((b(), a[1, 0] + line())), 2, swap=("a", "b"), line=profile)
    expected = np.roll(start, -2, 0) + 2 * profile[1:-1]
    sums = np.zeros(9)
    dh.run_kernel(
        ps.create_kernel(ps.AddReductionAssignment(line(), a()), ghost_layers=1), line=sums
    )
    np.testing.assert_array_equal(sums[1:-1], expected.sum(axis=0))


def test_fields_on_the_vertices_and_the_cells_of_a_patch_share_a_kernel():
    patch = ps.grids.Patch("box", (1, 1), num_cells=(4, 3))
    corners = ps.grids.TensorField("corners", patch.vertices, ghost_layers=1)
    cells = ps.grids.TensorField("cells", patch.cells, ghost_layers=1)
    given, found = whole_numbers((7, 6)), np.zeros((6, 5))
    compiled((cells(), corners[1, 1] - corners[0, 0]))(corners=given, cells=found)
    np.testing.assert_array_equal(found[1:-1, 1:-1], given[2:-1, 2:-1] - given[1:-2, 1:-2])


@pytest.mark.parametrize(
    ("rule", "shapes", "elements"),
    [
        (ps.Assignment(new(), h() * line()), {"new": (64, 32), "h": (64, 32), "line": 32}, 4128),
        (ps.Assignment(fine(), h()), {"fine": (64, 64), "h": (32, 32)}, 5120),
        (ps.AddReductionAssignment(line(), h()), {"h": (64, 32), "line": 32}, 2112),
    ],
)
def test_an_analysis_counts_each_element_once(device, rule, shapes, elements):
    with device.arrays(**{name: np.ones(shape) for name, shape in shapes.items()}) as moved:
        analysis = kernroof.analyze(ps.create_kernel(rule).compile(), **moved)
    [result] = json.loads(analysis.to_json())["results"]
    assert result["bytes"] == 8 * elements


@pytest.mark.parametrize(
    ("rule", "shapes", "message"),
    [
        ((h(), u()), {"h": (4, 5), "u": (4, 5)}, r"length 5 on axis 0, which is h.shape\[0\] \+ 1"),
        ((h(), u()), {"h": (4, 5), "u": (5, 6)}, r"length 5 on axis 1, which is h.shape\[1\],"),
        ((h(), line()), {"h": (4, 5), "line": 6}, r"'line' expected length 5 on axis 0"),
        ((fine(), h()), {"h": (4, 5), "fine": (9, 10)}, r"which is 2 \* h.shape\[0\],"),
        ((u(), v()), {"u": (5, 5), "v": (5, 6)}, r"which is u.shape\[0\] - 1"),
        ((h(), new()), {"h": (4, 5), "new": (5, 5)}, "same spatial shape"),
        ((h(), ps.fields("u: [5, 5]", faces="x")()), {"h": (3, 5), "u": (5, 5)}, r"shape \(4, 5\)"),
    ],
)
def test_arrays_that_do_not_fit_the_declarations_are_refused(rule, shapes, message):
    arrays = {name: whole_numbers(shape, at) for at, (name, shape) in enumerate(shapes.items())}
    before = arrays[rule[0].field.name].copy()
    with pytest.raises(ValueError, match=message):
        compiled(rule)(**arrays)
    np.testing.assert_array_equal(arrays[rule[0].field.name], before)


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        ([(h(), ps.fields("k: [1D]")())], {}, "unless axes="),
        ([(h(), ps.fields("k: [1D]", axes="z")())], {}, "no field has all axes"),
        ([(line(), h())], {}, "'line' lacks axis 0"),
        ([(line(), ps.x_)], {}, r"only the axes \[1\]"),
        ([(u(), h()), (v(), h())], {}, "not clear which cells"),
        ([(fine(), 1), (h(), 1)], {"ghost_layers": 0}, "not clear which cells"),
        ([(fine[0, 0], h()), (fine[0, 1], h())], {}, "only at that element"),
        ([(fine(), h() + fine[-1, 0])], {}, "only at that element"),
        ([(fine(), h())], {"iteration_slice": at[::2, :]}, "no step"),
        ([(ps.fields("k: [2D]", refinement=16)(), h())], {}, "256 fine cells"),
        ([(fine(), ps.fields("k: [2D]", refinement=3)())], {}, "3/2 times as fine"),
        ([(fine(), ps.fields("k: [2D]", refinement=4, ghost_layers=1)())], {}, "same ghost_layers"),
        ([(ps.fields("k: [2D]", region=at[:2, :])(), h() + u())], {}, "regions cannot be placed"),
        ([(h(), ps.fields("k: [7, 8]", refinement=2)())], {}, r"must be 2 \* h.shape\[0\]"),
    ],
)
def test_a_rule_whose_meaning_is_in_doubt_is_refused(rules, options, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        compiled(*rules, **options)


def test_a_border_is_refused_only_along_an_axis_where_the_fields_differ():
    arrays = {"h": np.zeros((4, 5)), "u": whole_numbers((5, 5))}
    with pytest.raises(ValueError, match="no common border"):
        compiled((h(), u[1, 0]))(**arrays, borders="periodic")
    compiled((h(), u[1, 1]), ghost_layers=0)(**arrays, borders=("fixed", "periodic"))
    np.testing.assert_array_equal(arrays["h"], np.roll(arrays["u"][1:], -1, 1))


@pytest.mark.parametrize(
    "keywords",
    [
        *({"axes": axes} for axes in ("x", "yx", (0, 0), (1, 3), "xw", (0, 1.0))),
        *({"refinement": factor} for factor in (0, -2, 1.5, (2,), "twice", np.inf)),
        {"faces": "z"},
        {"ghost_layers": 1},
        {"faces": 0, "region": at[:2, :]},
        {"faces": 0, "field_type": ps.FieldType.CUSTOM},
    ],
)
def test_a_declaration_without_a_meaning_is_refused(keywords):
    with pytest.raises(ValueError, match=r"field 'k'|not of the whole grid"):
        ps.fields("k: [2D]", **keywords)


def test_fields_differ_by_their_shapes():
    keywords = [{}, {"faces": 0}, {"faces": 1}, {"axes": "xz"}, {"refinement": 2}]
    declared = [ps.fields("k: [2D]", **own) for own in keywords]
    assert all(a != b and a() != b() for a, b in itertools.combinations(declared, 2))
    assert ps.Field.create_generic("k", 2, faces="x") == declared[1]


def test_compass_directions_are_those_of_the_grid():
    wall = ps.fields("wall: float64[2D]", axes="yz")
    assert (wall["N"], wall["2B"], line["S"]) == (wall[1, 0], wall[0, -2], line[-1])
    with pytest.raises(ValueError, match="letters from NSTB"):
        wall["E"]
