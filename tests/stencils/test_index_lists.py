"""Kernels whose indices depend on data: index lists, tables, structs and absolute accesses."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal

import kernroof
import kernroof.stencils as ps
from rules import compiled

LINK = np.dtype(
    [("x", "int32"), ("y", "int32"), ("dir", "uint8"), ("value", "float64")], align=True
)
OFFSETS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])
OPPOSITE = [1, 0, 3, 2]

links = ps.Field.create_generic("links", 1, LINK, field_type=ps.FieldType.INDEXED)
f, g = ps.fields("f(4), g: float64[2D]")
direction = links[0]("dir")
beyond = [ps.table(OFFSETS)[direction, axis] for axis in range(2)]
BOUNCE = ps.Assignment(f[beyond](ps.table(OPPOSITE)[direction]), f(direction) + links("value"))
SET = ps.Assignment(g.center, links("value"))


def listed(*entries, dtype=LINK):
    return np.array(list(entries), dtype)


def random_links(rng, shape, count):
    """Different links from the even rows and columns, so that none reads what another writes."""
    cells = np.mgrid[2 : shape[0] - 1 : 2, 2 : shape[1] - 1 : 2, 0:4].reshape(3, -1)
    entries = np.zeros(count, LINK)
    entries["x"], entries["y"], entries["dir"] = rng.permutation(cells, axis=1)[:, :count]
    entries["value"] = rng.random(count)
    return entries


def bounced(field, entries):
    result, (x, y, d) = field.copy(), (entries[name] for name in ("x", "y", "dir"))
    target = (x + OFFSETS[d, 0], y + OFFSETS[d, 1], np.take(OPPOSITE, d))
    result[target] = field[x, y, d] + entries["value"]
    return result


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(("shape", "count"), [((5, 6), 0), ((9, 7), 13), ((300, 300), 60_000)])
def test_a_list_runs_each_entry_with_tables_in_offsets_and_components(
    device, shape, count, trusted
):
    rng = np.random.default_rng(count)
    kernel = compiled(BOUNCE, index_field=links, skip_independence_check=trusted)
    entries = random_links(rng, shape, count)
    field = np.asfortranarray(rng.random((*shape, 4)))[::-1]
    expected = bounced(field, entries)
    with device.arrays(f=field, links=entries) as arrays:
        # Threads come in at the second call.
        for _ in range(3):
            kernel(**arrays)
    assert_array_equal(field, expected)


@pytest.mark.parametrize("form", ["packed", "reordered", "strided", "dict"])
def test_members_go_by_name(device, form):
    entries = random_links(np.random.default_rng(1), (9, 9), 20)
    field = np.random.default_rng(2).random((9, 9, 4))
    expected, members = bounced(field, entries), [(name, LINK[name]) for name in LINK.names]
    given = np.zeros(40, members if form == "packed" else [("more", "int16"), *members[::-1]])
    given = given[::-2] if form == "strided" else given[:20]
    for name in LINK.names:
        given[name] = entries[name]
    kernel = compiled(BOUNCE, index_field=links)
    if form == "dict":
        with device.arrays(
            f=field, **{name: entries[name].copy() for name in LINK.names}
        ) as arrays:
            kernel(f=arrays["f"], links=arrays)
    else:
        device.run(kernel, f=field, links=given)
    assert_array_equal(field, expected)


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ((5, 1, 0, 0), r"entry 1 would access 'f' at index 5 on axis 0.*\(5, 6, 4\)"),
        ((1, -1, 0, 0), "entry 1 would access 'f' at index -1 on axis 1"),
        ((1, 5, 0, 0), "entry 1 would access 'f' at index 6 on axis 1"),
        ((2**31 - 1, 1, 2, 0), "entry 1 would access 'f' at index 214748364[78] on axis 0"),
        ((1, 1, 4, 0), "entry 1 would look up index 4 in a table of 4"),
    ],
)
def test_an_entry_outside_the_field_is_refused_before_anything_is_written(
    device, bad, message, trusted
):
    memory = np.zeros((7, 8, 4))
    kernel = compiled(BOUNCE, index_field=links, skip_independence_check=trusted)
    with pytest.raises(ValueError, match=message):
        device.run(kernel, f=memory[1:-1, 1:-1], links=listed((2, 2, 0, 1), bad, (3, 3, 0, 1)))
    assert not memory.any()


@pytest.mark.parametrize("trusted", [False, True])
def test_a_list_that_goes_bad_in_place_is_an_error_and_writes_nothing_astray(device, trusted):
    memory = np.zeros((7, 8))
    kernel = compiled(SET, index_field=links, skip_independence_check=trusted)
    members = {"x": np.int32([1, 2]), "y": np.int32([1, 2]), "value": np.ones(2)}
    with device.arrays(g=memory[1:-1, 1:-1], **members) as arrays:
        kernel(g=arrays["g"], links=arrays)
        arrays["x"][1] = 5
        with pytest.raises(ValueError, match="entry 1 would access 'g' at index 5 on axis 0"):
            kernel(g=arrays["g"], links=arrays)
            # A GPU that trusts its list has not been waited for, and tells the next call.
            assert trusted and device.name == "gpu" and arrays["g"].sum() == 2
            kernel(g=arrays["g"], links=arrays)
    assert np.argwhere(memory).tolist() == [[2, 2], [3, 3]]


@pytest.mark.parametrize("trusted", [False, True])
def test_entries_that_meet_run_in_order_on_the_cpu(trusted):
    rng = np.random.default_rng(3)
    entries = np.zeros(50_000, LINK)
    entries["x"], entries["y"] = rng.integers(0, 30, (2, len(entries)))
    entries["value"] = rng.random(len(entries))
    rule = ps.AddAugmentedAssignment(g.center, links("value"))
    kernel = compiled(rule, index_field=links, cpu_openmp=4, skip_independence_check=trusted)
    field, expected = np.zeros((30, 30)), np.zeros((30, 30))
    for _ in range(4):
        kernel(g=field, links=entries)
        np.add.at(expected, (entries["x"], entries["y"]), entries["value"])
    assert_array_equal(field, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("rule", "last"), [(SET, (1, 1)), (ps.Assignment(g(), g["W"]), (2, 1))])
def test_entries_that_meet_are_refused_on_a_gpu(rule, last):
    import cupy

    field, entries = cupy.zeros((5, 5)), listed((1, 1, 0, 1), (3, 3, 0, 1), (*last, 0, 1))
    with pytest.raises(ValueError, match="entry 0 writes an element of 'g' that entry 2 also"):
        compiled(rule, index_field=links)(g=field, links=cupy.asarray(entries))
    assert not field.any()


@pytest.mark.gpu
def test_a_list_can_be_captured_in_a_graph():
    import cupy

    kernel = compiled(ps.AddAugmentedAssignment(g(), 1), index_field=links)
    field, entries = cupy.zeros((5, 5)), cupy.asarray(listed((1, 1, 0, 1), (3, 3, 0, 1)))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        kernel(g=field, links=entries)
        stream.begin_capture()
        kernel(g=field, links=entries)
        stream.end_capture().launch(stream)
        assert field.sum() == 4


def test_lists_of_unequal_length_are_refused(device):
    weights = ps.fields("weights(2): float64[1D]", field_type=ps.FieldType.INDEXED)
    kernel = compiled(ps.Assignment(g(), weights(1) * ps.x_), index_field=links)
    field, entries = np.zeros((4, 4)), listed((1, 1, 0, 0), (3, 2, 0, 0))
    with pytest.raises(ValueError, match=r"'weights'.*'links'.*\(2,\).*\(3, 2\)"):
        device.run(kernel, g=field, links=entries, weights=np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"'links'.*\(2,\).*\(3,\)"):
        uneven = {"x": np.zeros(2, "int32"), "y": np.zeros(3, "int32")}
        kernel(g=field, links=uneven, weights=np.ones((2, 2)))
    device.run(kernel, g=field, links=entries, weights=np.array([[0, 5.0], [0, 7]]))
    assert (field[1, 1], field[3, 2], field.sum()) == (5, 21, 26)


def test_a_member_can_be_written_while_others_steer(device):
    field, entries = np.arange(16.0).reshape(4, 4), listed((1, 1, 0, 1), (3, 2, 0, 2), (1, 1, 0, 3))
    rule = ps.AddAugmentedAssignment(links("value"), g["N"])
    with device.arrays(g=field, links=entries) as arrays:
        assert compiled(rule, index_field=links).iterate(500, **arrays) is arrays["links"]
    assert entries.tolist() == [(1, 1, 0, 3001), (3, 2, 0, 7502), (1, 1, 0, 3003)]


def material_rule():
    src, dst = ps.fields("src, dst: float32[2D]")
    kind = ps.fields("kind: int8[2D]")
    total = src["N"] + src["S"] + src["E"] + src["W"]
    return ps.Assignment(dst(), ps.table([0.25, 0.125, 0.0625])[kind()] * total)


@pytest.mark.parametrize("stray", [-1, 3])
def test_steps_with_a_table_of_materials_are_those_of_numpy_or_write_nothing(device, stray):
    rng, kernel = np.random.default_rng(5), compiled(material_rule())
    kinds = rng.integers(0, 3, (40, 200), "int8")
    start = np.pad(rng.integers(0, 8, (38, 198)), 1).astype("float32")
    expected, weights = start.copy(), np.float32([0.25, 0.125, 0.0625])[kinds[1:-1, 1:-1]]
    for _ in range(4):
        across, along = (expected[2:] + expected[:-2]), (expected[:, 2:] + expected[:, :-2])
        expected[1:-1, 1:-1] = weights * (across[:, 1:-1] + along[1:-1])
    first, second = start.copy(), np.zeros_like(start)
    with device.arrays(src=first, dst=second, kind=kinds) as arrays:
        kernel.iterate(4, swap=("src", "dst"), **arrays)
    assert_array_equal(first, expected)

    kinds[20, 100], second[:] = stray, 0
    with device.arrays(src=first, dst=second, kind=kinds) as arrays:
        with pytest.raises(ValueError, match=r"cell \(20, 100\)"):
            kernel(**arrays)
        with pytest.raises(ValueError, match=r"cell \(20, 100\)"):
            kernel.iterate(4, swap=("src", "dst"), **arrays)
    assert_array_equal(first, expected)
    assert not second.any()


def test_an_index_that_cannot_leave_its_table_allows_borders(device):
    old, new = ps.fields("old, new: uint8[1D]")
    pattern = 4 * (old[-1] % 2) + 2 * (old[0] % 2) + old[1] % 2
    rule110 = [0, 1, 1, 1, 0, 1, 1, 0]
    kernel = compiled(ps.Assignment(new(), ps.table(rule110)[pattern]), ghost_layers=0)
    cells = np.random.default_rng(6).integers(0, 2, 300, "uint8")
    expected = cells
    for _ in range(6):
        expected = np.take(rule110, 4 * np.roll(expected, 1) + 2 * expected + np.roll(expected, -1))
    with device.arrays(old=cells, new=np.zeros_like(cells)) as arrays:
        kernel.iterate(6, swap=("old", "new"), borders="periodic", **arrays)
    assert_array_equal(cells, expected)


def test_a_sweep_looks_up_tables_and_arrays_of_other_shapes(device):
    kind = ps.fields("kind: int8[2D]")
    palette, row = ps.fields("palette(2), row: float64[1D]", field_type=ps.FieldType.CUSTOM)
    w, weights = sp.symbols("w weights")
    value = palette.absolute_access((kind["E"],), (1,)) * sp.IndexedBase(weights)[kind()]
    rule = [
        ps.Assignment(weights, sp.Tuple(sp.Rational(1, 4), w, sp.oo)),
        ps.Assignment(g(), value + row.absolute_access((ps.y_,), ()) + f[0, -1](kind())),
    ]
    rng, result = np.random.default_rng(4), np.zeros((6, 9))
    kinds, colours = rng.integers(0, 3, (6, 9), "int8"), rng.integers(1, 9, (3, 2)) / 1
    rows, field = np.arange(9.0), rng.integers(0, 9, (6, 9, 4)) / 1
    arguments = {"g": result, "kind": kinds, "palette": colours, "row": rows, "f": field, "w": 3}
    device.run(compiled(rule), **arguments)
    x, y = np.mgrid[1:5, 1:8]
    expected = colours[kinds[x + 1, y], 1] * np.take([0.25, 3, np.inf], kinds[x, y])
    assert_array_equal(result, np.pad(expected + y + field[x, y - 1, kinds[x, y]], 1))
    kinds[1, 4] = -1
    with pytest.raises(ValueError, match=r"cell \(1, 4\) would .* index -1"):
        device.run(compiled(rule), **arguments)


def test_a_float32_kernel_with_a_table_holds_no_doubles():
    single = ps.fields("single: float32[2D]")
    rule = ps.Assignment(single(), single() * ps.table([0.1, sp.Rational(1, 3)])[direction])
    code = ps.create_kernel(rule, index_field=links, target=ps.Target.GPU).get_c_code()
    assert "float table0" in code and "double" not in code


def test_fields_of_structs_need_no_list(device):
    cells = np.zeros((5, 40), [("mass", "float32"), ("count", "int16")])
    cells["mass"] = np.arange(40)
    field = ps.Field.create_generic("cells", 2, cells.dtype)
    device.run(compiled(ps.Assignment(field("count"), 2 * field["N"]("mass"))), cells=cells)
    assert_array_equal(cells["count"], np.pad(np.tile(np.arange(4, 80, 2), (3, 1)), 1))


def test_a_list_kernel_names_its_parameters_and_survives_pickling():
    kernel = pickle.loads(
        pickle.dumps(ps.create_kernel(pickle.loads(pickle.dumps(BOUNCE)), index_field=links))
    )
    assert [(parameter.name, parameter.dtype.numpy_dtype) for parameter in kernel.parameters] == [
        ("f", "f8"),
        ("links", LINK),
    ]
    field = np.zeros((3, 3, 4))
    kernel.compile()(f=field, links=listed((1, 1, 2, 7)))
    assert field[2, 1, 3] == field.sum() == 7


def test_analyze_counts_the_distinct_elements_that_a_list_touches(device):
    entries, field = random_links(np.random.default_rng(5), (64, 64), 1000), np.ones((64, 64, 4))
    with device.arrays(f=field, links=entries) as arrays:
        result = kernroof.analyze(compiled(BOUNCE, index_field=links), **arrays)
    assert (result.bytes, result.flops) == (1000 * (4 + 4 + 1 + 8 + 2 * 8), 1000)
    assert (field == 1).all()


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (SET, {}, "'links' is an INDEXED field.*index_field"),
        (SET, {"index_field": links, "ghost_layers": 1}, "no ghost_layers"),
        (SET, {"index_field": g}, "integer member 'x'"),
        (ps.Assignment(ps.fields("h: [3D]")(), 1), {"index_field": links}, "member 'z'"),
        (ps.Assignment(g(), links[0]), {"index_field": links}, "names one of its members x, y"),
        ([SET, ps.Assignment(links("x"), 0)], {"index_field": links}, "index from 'links', which"),
        (ps.Assignment(g(), f(links("value"))), {"index_field": links}, "index of 'f' must be an"),
        (ps.Assignment(g(), ps.table([1, 2])[2]), {}, "entry 2 of a table does not exist"),
        (ps.Assignment(g(), 2 * sp.IndexedBase("t")[0]), {}, "'t', which is no table"),
        (ps.Assignment(g(), f[ps.table([0, 1])[ps.x_], 0](0)), {}, "pass ghost_layers"),
    ],
)
def test_a_kernel_that_makes_no_sense_is_refused(rule, options, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.create_kernel(rule, **options)


def test_arguments_that_make_no_sense_are_refused():
    kernel, entries, field = (
        compiled(SET, index_field=links),
        listed((1, 1, 0, 1)),
        np.zeros((3, 3)),
    )
    wide = entries.astype([(name, "int64" if name == "y" else LINK[name]) for name in LINK.names])
    for given, message in [
        (wide, "'links.y' expected dtype int32, but got int64"),
        (entries[["x", "y"]], "with the member 'value', but got the dtype"),
        (np.zeros((1, 3), "int32"), "array of structs.*the dtype int32"),
        ([(1, 1)], "array of structs.*list"),
    ]:
        with pytest.raises(ps.DtypeError, match=message):
            kernel(g=field, links=given)
    with pytest.raises(ValueError, match="overlap each other"):
        kernel(g=np.lib.stride_tricks.as_strided(field, (3, 3), (0, 8)), links=entries)
    with pytest.raises(ValueError, match="'g' overlaps 'links'"):
        kernel(g=entries.view("float64").reshape(1, -1), links=entries)
    with pytest.raises(ValueError, match="borders cannot apply"):
        kernel(g=field, links=entries, borders="periodic")
    with pytest.raises(ValueError, match="not predicted"):
        kernroof.model(kernel, machine="h100", g=field, links=entries)
    for values in ([], [[1, 2], [3]], 5):
        with pytest.raises(ps.KernelConstraintsError, match="a table is a list"):
            ps.table(values)
