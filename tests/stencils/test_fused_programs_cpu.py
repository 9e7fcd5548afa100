"""At sizes that a CPU fuses, a program still gives the bits of the loop over its stages."""

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps

#: Larger than most caches, so that fusing pays even within a step.
SHAPE = (3000, 1500)
STEPS = 8

u, w = ps.fields("u, w: float32[2D]")
flux = ps.fields("flux(2): float32[2D]")
top = ps.TypedSymbol("top", "float32")


def kernel(*rule):
    return ps.create_kernel(list(rule), ghost_layers=0).compile()


LARGEST = kernel(ps.MaxReductionAssignment(top, abs(u.center)))
FLUXES = kernel(
    ps.Assignment(flux(0), (u[1, 0] - u.center) / top),
    ps.Assignment(flux(1), (u[0, 1] - u.center) / top),
)
DIVERGENCE = kernel(ps.Assignment(w.center, flux(0) - flux[-1, 0](0) + flux(1) - flux[0, -1](1)))
UPDATE = kernel(ps.Assignment(u.center, u.center + 0.02 * (w[1, 1] + w[-1, -1])))
STAGES = [FLUXES, DIVERGENCE, UPDATE]


def start():
    return np.random.default_rng(0).random(SHAPE, np.float32) / 1000


def has_if_fused(text, program, arrays):
    """With a cache that holds all arrays, the model may prefer plain steps."""
    code = program.get_c_code(steps=STEPS, **arrays)
    return text in code or code.startswith("// plain steps\n")


def looped(top_of):
    """`top_of` gives the scalar from a step's number and its field."""
    arrays = {"u": start(), "w": np.zeros(SHAPE, np.float32)}
    arrays["flux"] = np.zeros((2, *SHAPE), np.float32).transpose(1, 2, 0)
    for step in range(STEPS):
        scalar = top_of(step, arrays["u"])
        for stage in STAGES:
            stage(borders="periodic", top=scalar, **arrays)
    return arrays["u"]


def test_stages_that_divide_by_a_result_follow_it():
    program = ps.Program([LARGEST, *STAGES], temporaries=["top", "flux", "w"], borders="periodic")
    found = program.run(STEPS, u=start())["u"]
    assert np.array_equal(found, looped(lambda _, field: np.abs(field).max()))


@pytest.mark.parametrize("extreme", [0, 5])
def test_a_step_whose_divisor_has_no_finite_reciprocal_divides(extreme):
    values = np.linspace(1, 2, STEPS, dtype=np.float32)
    values[extreme] = 2e-39
    program = ps.Program(STAGES, temporaries=["flux", "w"], borders="periodic")
    found = program.run(STEPS, u=start(), top=ps.Series(values))["u"]
    assert np.array_equal(found, looped(lambda step, _: values[step]))


def test_a_maximum_over_all_steps_has_every_one():
    peak = kernel(ps.MaxReductionAssignment(ps.TypedSymbol("peak", "float32"), w.center))
    arrays = {"u": start(), "peak": np.zeros(1, np.float32)}
    program = ps.Program([*STAGES, peak], temporaries=["flux", "w"], borders="periodic")
    program.run(STEPS, top=0.05, **arrays)
    expected = {"u": start(), "peak": np.zeros(1, np.float32)}
    for _ in range(STEPS):
        program.run(1, top=0.05, **expected)
    assert all(np.array_equal(arrays[name], expected[name]) for name in arrays)


def watched(shape, reduction, term, dtype):
    """A program that diffuses, and reduces over the cells of its last stage; and its arrays."""
    u, w = ps.fields(f"u, w: float32[{len(shape)}D]")
    around = sum(u.neighbor(axis, side) for axis in range(len(shape)) for side in (-1, 1))
    rules = [
        [ps.Assignment(w.center, around / (2 * len(shape)))],
        [
            ps.Assignment(u.center, (w.neighbor(0, 1) + w.neighbor(len(shape) - 1, -1)) / 2),
            reduction(ps.TypedSymbol("total", dtype), term(w.center)),
        ],
    ]
    program = ps.Program([kernel(*rule) for rule in rules], borders="periodic")
    field = np.random.default_rng(0).random(shape, np.float32)
    return program, {"u": field, "w": field.copy(), "total": np.full(1, 3, dtype)}


@pytest.mark.parametrize(
    ("shape", "dtype"), [(SHAPE, "float32"), (SHAPE, "float64"), ((90, 70, 700), "float32")]
)
def test_a_sum_that_is_only_watched_has_every_term_and_the_same_value_each_time(shape, dtype):
    def run():
        program, arrays = watched(shape, ps.AddReductionAssignment, lambda w: w, dtype)
        return program.run(2 * STEPS, **arrays)

    (program, expected), total = watched(shape, ps.AddReductionAssignment, lambda w: w, dtype), 3
    for _ in range(2 * STEPS):
        program.run(1, **expected)
        total += expected["w"].sum(dtype=np.float64)
    found = run()
    assert np.array_equal(found["u"], expected["u"]) and np.array_equal(found["w"], expected["w"])
    assert found["total"][0] == pytest.approx(total, rel=16 * float(np.finfo(dtype).eps), abs=0)
    assert found["total"][0] == run()["total"][0]


def test_a_product_that_is_only_watched_has_every_term_once():
    program, arrays = watched(SHAPE, ps.MulReductionAssignment, lambda w: 1 + w / 2**24, "float64")
    expected = {name: array.copy() for name, array in arrays.items()}
    program.run(STEPS, **arrays)
    for _ in range(STEPS):
        program.run(1, **expected)
    assert arrays["total"][0] == pytest.approx(expected["total"][0], rel=1e-9) != 3


def test_a_sum_that_only_the_last_step_reads_has_the_bits_of_the_loop():
    total, shown = ps.TypedSymbol("total", "float32"), ps.fields("shown: float32[2D]")
    summing = kernel(ps.AddReductionAssignment(total, (u[1, 0] - u.center) ** 2))
    stages = [*STAGES, summing, kernel(ps.Assignment(shown.center, u.center * total))]
    program = ps.Program(stages, temporaries=["flux", "w"], borders="periodic")
    found, expected = (
        {"u": start()[:1000], "shown": start()[:1000], "total": np.zeros(1, np.float32)}
        for _ in range(2)
    )
    program.run(50, top=0.05, **found)
    for _ in range(50):
        program.run(1, top=0.05, **expected)
    assert all(np.array_equal(found[name], expected[name]) for name in found)


def test_stages_that_never_meet_share_a_level():
    def on(cells, target, value):
        return ps.create_kernel(ps.Assignment(target, value), iteration_slice=cells)

    inner, ends = np.s_[1:-1, 1:-1], (np.s_[1:9, 1:-1], np.s_[-9:-1, 1:-1])
    stages = [on(inner, w.center, (u[1, 0] + u[-1, 0]) / 2)]
    for end in ends:
        stages += [on(end, flux(0), w.center), on(end, w.center, flux[0, 1](0) / 2)]
    stages.append(on(inner, u.center, (w[0, 1] + w[0, -1]) / 2))
    found, expected = (
        {"u": start(), "w": start(), "flux": np.zeros((*SHAPE, 2), np.float32)} for _ in range(2)
    )
    program = ps.Program(stages)
    assert has_if_fused("each of 3 levels", program, found)
    program.run(STEPS, **found)
    for _ in range(STEPS):
        program.run(1, **expected)
    assert all(np.array_equal(found[name], expected[name]) for name in found)


def test_the_memory_beside_a_temporary_that_is_a_view_is_kept():
    wide = np.arange(SHAPE[0] * (SHAPE[1] + 3), dtype=np.float32).reshape(SHAPE[0], -1)
    beside = wide[:, -3:].copy()
    program = ps.Program([LARGEST, *STAGES], temporaries=["top", "flux", "w"], borders="periodic")
    program.run(STEPS, u=start(), w=wide[:, :-3])
    assert np.array_equal(wide[:, -3:], beside)


@pytest.mark.parametrize("shape", [SHAPE, (40, 40)])
def test_the_code_of_a_periodic_run_needs_no_ghost_cells(shape):
    program = ps.Program(STAGES, temporaries=["flux", "w"], borders="periodic")
    code = program.get_c_code(steps=STEPS, u=np.zeros(shape, np.float32), top=1.0)
    assert code.count("vectors of") == len(STAGES)


def test_a_kernel_alone_may_write_over_its_oldest_input():
    around = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]
    leapfrog = kernel(ps.Assignment(w.center, around / 4 + u.center - w.center))
    program = ps.Program([leapfrog], swap=("u", "w"), borders="periodic")
    found, (now, old) = program.run(STEPS + 1, u=start(), w=start()), (start(), start())
    for _ in range(STEPS + 1):
        leapfrog(u=now, w=old, borders="periodic")
        now, old = old, now
    assert np.array_equal(found["u"], now) and np.array_equal(found["w"], old)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
def test_a_coefficient_that_is_the_same_along_each_row_reaches_all_its_cells(dtype):
    profile = ps.fields(f"profile: {dtype}[2D]")
    factor = sp.Piecewise((2, profile[1, 0]), (1, True)) if dtype == "bool" else profile[1, 0]
    stages = [ps.Assignment(w.center, factor * u[1, 0]), ps.Assignment(u.center, w.center / 2)]
    column = (np.random.default_rng(1).integers(0, 3, (SHAPE[0], 1))).astype(dtype)
    arrays = {"u": start(), "w": start(), "profile": np.broadcast_to(column, SHAPE)}
    ps.Program([kernel(stage) for stage in stages], borders="periodic").run(STEPS, **arrays)
    expected, factors = start(), 1 + column if dtype == "bool" else column
    for _ in range(STEPS):
        expected = np.roll(factors * expected, -1, 0) / 2
    assert np.array_equal(arrays["u"], expected)


@pytest.mark.parametrize("width", [1024, 1021])
def test_many_outputs_with_one_offset_in_a_page_are_staged_and_keep_their_bits(width):
    src, dst = ps.fields("src(9), dst(9): float64[2D]")
    pulled = [src[at // 3 - 1, at % 3 - 1](at) for at in range(9)]
    mixed = ps.TypedSymbol("mixed", "float64")
    collide = kernel(
        ps.Assignment(mixed, sum(pulled) / 18 + sum(each**2 for each in pulled) / 99),
        *(ps.Assignment(dst(at), pulled[at] / 2 + mixed) for at in range(9)),
    )
    copy = kernel(ps.Assignment(w.center, dst(0)))
    program = ps.Program([collide, copy], swap=("src", "dst"), borders="periodic")

    def arrays():
        both = np.random.default_rng(0).random((2, 9, 512, 1024)) / 9
        src, dst = both.transpose(0, 2, 3, 1)[:, :, :width]
        return {"src": src, "dst": dst, "w": np.zeros((512, width), np.float32)}

    found, expected = arrays(), arrays()
    assert has_if_fused("run8[slot]", program, found)
    program.run(STEPS, **found)
    for _ in range(STEPS):
        expected = program.run(1, **expected)
    assert all(np.array_equal(found[name], expected[name]) for name in found)


@pytest.mark.parametrize("has_reduction", [False, True])
def test_a_run_that_tries_plain_steps_between_fused_ones_keeps_its_bits(has_reduction):
    stages = [LARGEST, *STAGES] if has_reduction else STAGES
    temporaries = ["flux", "w", *["top"] * has_reduction]
    program = ps.Program(stages, temporaries=temporaries, borders="periodic")
    scalars = {} if has_reduction else {"top": 1.0}
    found, expected = (1 + 1000 * start()[:1600] for _ in range(2))
    # Each run is a segment at least, and the fourth is the first trial.
    for _ in range(7):
        program.run(STEPS + 3, u=found, **scalars)
    for _ in range(7 * (STEPS + 3)):
        program.run(1, u=expected, **scalars)
    assert np.isfinite(found).all() and np.array_equal(found, expected)
