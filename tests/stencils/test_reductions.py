"""Sums, products, minima and maxima, against NumPy and exact arithmetic."""

import itertools
import json
import math
import pickle

import numpy as np
import pytest
import sympy as sp

import kernroof
import kernroof.stencils as ps

KINDS = {
    "sum": (ps.AddReductionAssignment, np.add),
    "product": (ps.MulReductionAssignment, np.multiply),
    "min": (ps.MinReductionAssignment, np.minimum),
    "max": (ps.MaxReductionAssignment, np.maximum),
}


def noise(*shape, dtype="float64"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def all_kinds(dtype, rank=1, **options):
    f = ps.fields(f"f: {dtype}[{rank}D]")
    rule = [kind(ps.TypedSymbol(name, dtype), f.center) for name, (kind, _) in KINDS.items()]
    return ps.create_kernel(rule, **options).compile()


def summing(dtype, rank=1, **options):
    f = ps.fields(f"f: {dtype}[{rank}D]")
    rule = ps.AddReductionAssignment(ps.TypedSymbol("total", dtype), f.center)
    return ps.create_kernel(rule, **options).compile()


def jacobi(dtype="float64", **options):
    src, dst = ps.fields(f"src, dst: {dtype}[2D]")
    mean = (src[1, 0] + src[-1, 0] + src[0, 1] + src[0, -1]) / 4
    change = ps.AddReductionAssignment(ps.TypedSymbol("total", dtype), dst.center - src.center)
    return ps.create_kernel([ps.Assignment(dst.center, mean), change], **options).compile()


def reduced(device, kernel, values, **before):
    results = {name: np.array([value], values.dtype) for name, value in before.items()}
    device.run(kernel, f=values, **results)
    return {name: result[0] for name, result in results.items()}


def is_sum_of(found, terms):
    bound = 100 * np.finfo(terms.dtype).eps / 2 * np.abs(terms).sum(dtype="float64")
    return abs(float(found) - math.fsum(terms.ravel().tolist())) <= bound


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64"])
def test_integer_reductions_are_exact_and_wrap_around(device, dtype):
    kernel = all_kinds(dtype)
    for size in (1, 15, 1025, 1089, 700_001):
        values = np.random.default_rng(size).integers(-60, 60, size).astype(dtype) | 1
        found = reduced(device, kernel, values, sum=3, product=3, min=3, max=3)
        for name, (_, ufunc) in KINDS.items():
            assert found[name] == ufunc.reduce(values, dtype=dtype, initial=3), (name, size)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_reductions_keep_their_bounds_on_any_view(device, dtype):
    kernel, values = all_kinds(dtype, 3), 1 + noise(37, 41, 380, dtype=dtype) / 1000
    for view in (values, values.T, values[::-1, 3:, ::2], values[:, :, :3]):
        found = reduced(device, kernel, view, sum=0, product=1, min=np.inf, max=-np.inf)
        assert is_sum_of(found["sum"], view)
        assert (found["min"], found["max"]) == (view.min(), view.max())
        exact = view.prod(dtype=np.longdouble)
        assert abs(found["product"] / exact - 1) <= view.size * np.finfo(dtype).eps / 2


@pytest.mark.parametrize("term", [0.1, 1.0])
def test_a_float32_sum_of_a_hundred_million_terms_is_accurate(device, term):
    # Adding them in turn would stop at 2**24 times the term.
    values = np.broadcast_to(np.full(10_000, term, "float32"), (10_000, 10_000))
    total = reduced(device, summing("float32", 2), values, total=0)["total"]
    assert total == pytest.approx(float(values[0, 0]) * 1e8, rel=5e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_spreads_and_negative_zero_is_below_zero(device, dtype):
    kernel = all_kinds(dtype)
    for at in (0, 77, 2999):
        values = np.ones(3000, dtype)
        values[at] = np.nan
        found = reduced(device, kernel, values, sum=0, product=1, min=0, max=0)
        assert np.isnan(list(found.values())).all()
        for zero in (0.0, -0.0):
            values[:], values[at] = zero, -zero
            found = reduced(device, kernel, values, sum=-0.0, product=1, min=1, max=-1)
            assert np.signbit([found[kind] for kind in KINDS]).tolist() == [
                False,
                True,
                True,
                False,
            ]
    found = reduced(device, kernel, np.full(99, -0.0, dtype), sum=-0.0, product=1, min=1, max=-1)
    assert np.signbit(list(found.values())).all()
    found = reduced(device, kernel, np.full(99, np.inf, dtype), sum=0, product=1, min=np.nan, max=0)
    assert np.isnan(found.pop("min")) and np.isposinf(list(found.values())).all()


def test_no_cells_leave_the_results_as_they_were(device):
    before = {"sum": 1.5, "product": 2.5, "min": 3.5, "max": 4.5}
    assert reduced(device, all_kinds("float64"), np.zeros(0), **before) == before


def test_the_bits_depend_on_neither_threads_nor_addresses_nor_the_call(device):
    shape, sums = (1100, 2300), set()
    values, size = noise(*shape, dtype="float32"), math.prod(shape)
    memory = np.zeros((2, size + 16), "float32")
    for threads, shift in [(1, 0), (2, 1), (3, 7)]:
        kernel = jacobi("float32", cpu_openmp=threads)
        src, dst = (block[shift : shift + size].reshape(shape) for block in memory)
        src[...] = values
        # The first calls of a large sweep on a CPU try its variants in turn.
        for _ in range(7):
            total = np.zeros(1, "float32")
            device.run(kernel, src=src, dst=dst, total=total)
            sums.add(total.tobytes())
    assert len(sums) == 1
    assert is_sum_of(total[0], (dst - src)[1:-1, 1:-1])


@pytest.mark.parametrize("shape", [(5, 3), (40, 50), (700, 1500)])
def test_borders_count_each_cell_once(device, shape):
    src, dst = ps.fields("src, dst: int64[2D]")
    total, product = ps.TypedSymbol("total", "int64"), src[1, 0] * src[0, -1]
    rule = [ps.Assignment(dst.center, product), ps.AddReductionAssignment(total, product)]
    kernel = ps.create_kernel(rule, ghost_layers=0).compile()
    values, result = np.random.default_rng(0).integers(1, 1000, shape), np.zeros(1, "int64")
    out = np.zeros_like(values)
    device.run(kernel, src=values, dst=out, total=result, borders="periodic")
    expected = np.roll(values, -1, 0) * np.roll(values, 1, 1)
    assert (out == expected).all() and result[0] == expected.sum()


def test_a_slice_in_place_reduces_what_it_has_stored(device):
    f, top = ps.fields("f: int32[2D]"), ps.TypedSymbol("top", "int64")
    rule = [
        ps.Assignment(f.center, 3 * f.center),
        ps.AddReductionAssignment(top, f.center * ps.y_),
        ps.AddReductionAssignment(top, 1),
    ]
    kernel = ps.create_kernel(rule, iteration_slice=ps.make_slice[1::2, 3:-2]).compile()
    values, result = np.arange(9 * 1200, dtype="int32").reshape(9, 1200), np.zeros((), "int64")
    terms = (3 * values * np.arange(1200) + 1)[1::2, 3:-2]
    device.run(kernel, f=values, top=result)
    assert result == terms.sum()


def test_a_rule_that_depends_on_the_order_of_cells_reduces_too():
    f, total = ps.fields("f: int64[1D]"), ps.TypedSymbol("total", "int64")
    rule = [ps.Assignment(f[0], f[0] + f[-1]), ps.AddReductionAssignment(total, f[0])]
    values, result = np.ones(100_000, "int64"), np.zeros(1, "int64")
    ps.create_kernel(rule, ghost_layers=[(1, 0)]).compile()(f=values, total=result)
    assert result[0] == sum(range(2, 100_001))


@pytest.mark.parametrize("entries", [0, 5, 60_000])
def test_a_force_is_summed_over_an_index_list(device, entries):
    members = np.dtype([("x", "i4"), ("y", "i4"), ("dir", "i4")], align=True)
    links = ps.Field.create_generic("links", 1, members, field_type=ps.FieldType.INDEXED)
    f, force = ps.fields("f: float32[2D]"), ps.TypedSymbol("force", "float32")
    rule = [
        ps.AddReductionAssignment(force, ps.table([2, -1])[links[0]("dir")] * f.center),
        ps.Assignment(f.center, -f.center),
    ]
    cells, random = np.zeros(entries, members), np.random.default_rng(0)
    cells["x"], cells["y"] = np.divmod(random.permutation(90_000)[:entries], 300)
    cells["dir"] = random.integers(0, 2, entries)
    terms = np.float32([2, -1])[cells["dir"]] * noise(300, 300, dtype="f")[cells["x"], cells["y"]]
    found = set()
    for threads in (1, 2):
        kernel = ps.create_kernel(rule, index_field=links, cpu_openmp=threads).compile()
        # Threads share a list only from its second call on.
        for _ in range(3):
            total = np.zeros(1, "float32")
            device.run(kernel, f=noise(300, 300, dtype="f"), links=cells, force=total)
            found.add(total[0])
    assert len(found) == 1 and is_sum_of(total[0], terms)

    stray = np.append(cells, np.array([(300, 0, 0)], members))
    with pytest.raises(ValueError, match=f"entry {entries}"):
        device.run(kernel, f=noise(300, 300, dtype="f"), links=stray, force=total)
    assert {total[0]} == found


def test_a_table_on_a_grid_is_reduced(device):
    f, total = ps.fields("f: int32[2D]"), ps.TypedSymbol("total", "int64")
    kernel = ps.create_kernel(ps.AddReductionAssignment(total, ps.table([3, 5, 9])[f.center]))
    values, result = np.random.default_rng(0).integers(0, 3, (70, 900), "int32"), np.zeros(1, int)
    device.run(kernel.compile(), f=values, total=result)
    assert result[0] == np.array([3, 5, 9])[values].sum()


def test_the_result_has_its_own_type(device):
    f = ps.fields("f: float32[1D]")
    rule = [
        ps.AddReductionAssignment(ps.TypedSymbol("wide", "float64"), f.center**2),
        ps.AddReductionAssignment(ps.TypedSymbol("count", "int64"), f.center > 0),
        ps.MaxReductionAssignment(sp.Symbol("untyped"), abs(f.center)),
    ]
    values = noise(5000, dtype="float32")
    wide, count, untyped = np.zeros(1), np.zeros((1, 1), "int64"), np.zeros(1, "float32")
    kernel = pickle.loads(pickle.dumps(ps.create_kernel(rule).compile()))
    device.run(kernel, f=values, wide=wide, count=count, untyped=untyped)
    assert is_sum_of(wide[0], values.astype("float64") ** 2)
    assert (count[0, 0], untyped[0]) == ((values > 0).sum(), abs(values).max())


@pytest.mark.parametrize("borders", ["fixed", "periodic"])
def test_steps_with_a_maximum_and_a_count_are_fused_with_the_bits_of_a_loop(device, borders):
    src, dst = ps.fields("src, dst: float32[2D]")
    mean = ps.TypedSymbol("mean", "float32")
    rule = [
        ps.Assignment(mean, (src["N"] + src["S"] + src["E"] + src["W"]) / 4),
        ps.Assignment(dst(), mean),
        ps.MaxReductionAssignment(ps.TypedSymbol("change", "float32"), abs(mean - src())),
        ps.AddReductionAssignment(
            ps.TypedSymbol("rises", "int64"), sp.Piecewise((1, mean > src()), (0, True))
        ),
    ]
    kernel, start = ps.create_kernel(rule).compile(), noise(1500, 1700).astype("float32")
    looped, fused = (
        {"src": start.copy(), "dst": start.copy()}
        | {"change": np.zeros(1, "float32"), "rises": np.zeros(1, "int64")}
        for _ in range(2)
    )
    for _ in range(12):
        device.run(kernel, borders=borders, **looped)
        looped |= {"src": looped["dst"], "dst": looped["src"]}
    options = {"swap": ("src", "dst"), "borders": borders}
    with device.arrays(**fused) as arrays:
        trials = kernel.tune(steps=12, budget=0, **options, **arrays).trials
        kernel.iterate(12, **options, **arrays)
    assert trials[1].depth > 1 and trials[1].check == "identical"
    assert all((fused[name] == looped[name]).all() for name in ("src", "change", "rises"))


def test_iterate_gives_the_bits_of_a_loop(device):
    kernel, totals = jacobi(), np.zeros((2, 1))
    a, b, c, d = (noise(300, 400) for _ in range(4))
    for _ in range(3):
        device.run(kernel, src=a, dst=b, total=totals[0])
        device.run(kernel, src=b, dst=a, total=totals[0])
    with device.arrays(src=c, dst=d, total=totals[1]) as arrays:
        kernel.tune(swap=("src", "dst"), budget=0.01, **arrays)
        kernel.iterate(6, swap=("src", "dst"), **arrays)
    assert (a == c).all() and totals[0] == totals[1] != 0


def test_analyze_checks_a_sum_and_counts_only_its_reads(device):
    values, total = noise(600, 1000, dtype="float32"), np.ones(1, "float32")
    with device.arrays(f=values, total=total) as arrays:
        analysis = kernroof.analyze(summing("float32", 2), **arrays)
    [result] = json.loads(analysis.to_json())["results"]
    assert (result["bytes"], result["flops"], total[0]) == (values.nbytes, values.size, 1)
    assert "600×1000" in str(analysis) and "result checked" in str(analysis)


def test_a_residual_of_what_was_just_stored_costs_no_traffic():
    src, dst = ps.fields("src, dst: float64[2D]")
    step = ps.Assignment(dst.center, src[1, 0] + src[-1, 0])
    change = ps.AddReductionAssignment(sp.Symbol("total"), dst.center - src.center)
    alone, fused = (
        kernroof.model(ps.create_kernel(rule), shape=(8192, 8192), machine="h100")
        for rule in (step, [step, change])
    )
    assert alone.time_s < fused.time_s < 1.05 * alone.time_s
    assert list(fused.reads) == ["src"]


def test_pystencils_assignments_give_pystencils_results(device):
    real = pytest.importorskip("pystencils")
    f, values = real.fields("f: float64[2D]"), 1 + noise(20, 30) / 10
    kinds = {name: getattr(real, kind.__name__) for name, (kind, _) in KINDS.items()}
    rule = [kind(real.TypedSymbol(f"{name}_", "float64"), f[1, 0]) for name, kind in kinds.items()]
    ours, theirs = ({f"{name}_": np.full(1, 1.1) for name in KINDS} for _ in range(2))
    device.run(ps.create_kernel(rule).compile(), f=values, **ours)
    real.create_kernel(rule).compile()(f=values, **theirs)
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()), rtol=1e-12)


def test_rules_without_a_meaning_are_refused():
    f, r = ps.fields("f: float64[1D]"), ps.TypedSymbol("r", "float64")
    add = ps.AddReductionAssignment
    rules = {
        "cannot also read or assign": [add(r, f.center), ps.Assignment(f.center, r)],
        "known only after the last cell": [ps.Assignment(r, 0), add(r, f.center)],
        "two kinds": [add(r, f.center), ps.MaxReductionAssignment(r, f.center)],
        "no field": add(r, 1),
        "is a bool": add(ps.TypedSymbol("any", "bool"), f.center > 0),
        "a coordinate": add(ps.x_, f.center),
        "named 'f'": add(sp.Symbol("f"), f.center),
        "the limit is 64": [add(result, f.center) for result in sp.symbols("r:65")],
    }
    for message, rule in rules.items():
        with pytest.raises(ps.KernelConstraintsError, match=message):
            ps.create_kernel(rule)
    with pytest.raises(TypeError, match="must be a symbol"):
        add(f.center, 1)


def test_a_result_must_be_one_writable_element_of_its_own():
    kernel, values = summing("float64"), np.ones(10)
    results = {
        "one element": np.zeros(2),
        r"shape \(0,\)": np.zeros(0),
        "dtype float64": np.zeros(1, "float32"),
        "writable": np.broadcast_to(0.0, 1),
        "overlaps 'f'": values[3:4],
    }
    for message, total in results.items():
        with pytest.raises(ValueError, match=message):
            kernel(f=values, total=total)
    with pytest.raises(TypeError, match="total"):
        kernel(f=values, total=0.0)
    assert (values == 1).all()


@pytest.mark.gpu
def test_sums_run_at_once_on_several_streams_and_in_a_graph():
    import cupy

    kernel = summing("int64")
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
    values = [cupy.full(1 << 23, at + 1, "int64") for at in range(4)]
    totals = cupy.zeros((4, 1), "int64")
    cupy.cuda.Device().synchronize()
    for _, at in itertools.product(range(50), range(4)):
        kernel(f=values[at], total=totals[at], stream=streams[at])
    with streams[0] as stream:
        stream.begin_capture()
        kernel(f=values[0], total=totals[0])
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
    cupy.cuda.Device().synchronize()
    assert totals.get().ravel().tolist() == [exponent << 23 for exponent in (53, 100, 150, 200)]


@pytest.mark.parametrize("shape", [(3, 9001), (301, 263)])
def test_a_dot_product_of_long_or_adjoining_rows_takes_each_cell_once(shape):
    a, b = np.random.default_rng(0).integers(0, 1000, (2, *shape)).astype("float64")
    f, g = ps.fields("f, g: float64[2D]")
    rule = ps.AddReductionAssignment(ps.TypedSymbol("total", "float64"), f.center * g.center)
    total = np.zeros(1)
    ps.create_kernel(rule).compile()(f=a, g=b, total=total)
    assert total[0] == (a * b).sum()
