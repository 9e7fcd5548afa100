"""At sizes that a GPU fuses, a program still gives the bits of the loop over its stages."""

import numpy as np
import pytest

import kernroof.stencils as ps

pytestmark = pytest.mark.gpu

#: Large enough for runs of a few dozen steps to be fused.
SHAPE = (4098, 4100)

c, mu, ez, hx, hy, eps = ps.fields("c, mu, ez, hx, hy, eps: float32[2D]")
v = ps.fields("v(3): float32[2D]")
rate = ps.TypedSymbol("rate", "float32")


def laplacian(field):
    return field[1, 0] + field[-1, 0] + field[0, 1] + field[0, -1] - 4 * field.center


CAHN_HILLIARD = [
    {mu.center: c.center**3 - c.center - 0.5 * laplacian(c)},
    {c.center: c.center + 0.01 * laplacian(mu)},
]
FDTD = [
    {
        hx.center: hx.center - (ez[0, 1] - ez.center) / 2,
        hy.center: hy.center + (ez[1, 0] - ez.center) / 2,
    },
    {ez.center: ez.center + eps.center * (hy.center - hy[-1, 0] - hx.center + hx[0, -1])},
]
DIFFUSION = [
    {mu.center: laplacian(c) / rate + 1e-6 * ps.x_},
    {c.center: c.center + mu.center / rate - 1e-7 * ps.y_},
]


@pytest.fixture
def xp():
    return pytest.importorskip("cupy")


def kernels_of(stages):
    rules = [[ps.Assignment(*pair) for pair in each.items()] for each in stages]
    return [ps.create_kernel(rule, ghost_layers=1).compile() for rule in rules]


def twice(xp, names, shape=SHAPE):
    """Two equal sets of random arrays."""
    random = np.random.default_rng(0)
    arrays = {name: xp.asarray(random.random(shape, np.float32) / 10) for name in names}
    return arrays, {name: array.copy() for name, array in arrays.items()}


def loop(steps, calls):
    for call in steps * calls:
        call()


def run_fused(program, steps, **arguments):
    assert "per pass" in program.get_c_code(steps=steps, **arguments).splitlines()[0]
    return program.run(steps, **arguments)


def assert_same_bits(xp, fused, looped):
    for name, array in fused.items():
        assert xp.array_equal(array.view(np.uint32), looped[name].view(np.uint32)), name


@pytest.mark.parametrize(
    ("stages", "temporaries", "borders", "steps"),
    [
        (CAHN_HILLIARD, ["mu"], "periodic", 61),
        (CAHN_HILLIARD, [], "periodic", 61),
        (CAHN_HILLIARD, [], "fixed", 61),
        (CAHN_HILLIARD, [], ("periodic", "fixed"), 48),
        (FDTD, [], "zero_gradient", 61),
        (FDTD, [], ("mirror", 0.5), 61),
        (FDTD, [], "fixed", 61),
    ],
)
def test_fused_stages_give_the_bits_of_the_loop(xp, stages, temporaries, borders, steps):
    kernels = kernels_of(stages)
    names = sorted({parameter.name for kernel in kernels for parameter in kernel.parameters})
    fused, looped = twice(xp, names)
    fused = {name: array for name, array in fused.items() if name not in temporaries}

    run_fused(ps.Program(kernels, temporaries=temporaries, borders=borders), steps, **fused)
    loop(steps, [kernel.bind(borders=borders, **looped) for kernel in kernels])
    assert_same_bits(xp, fused, looped)


@pytest.mark.parametrize(
    "view",
    [np.s_[3:-2, 1:-4], np.s_[:, 1::2], np.s_[::-1, ::-1]],
    ids=["unaligned", "strided", "backwards"],
)
def test_the_memory_around_and_between_the_cells_of_views_is_kept(xp, view):
    kernels, (fused, looped) = kernels_of(CAHN_HILLIARD), twice(xp, ["c", "mu"])
    ps.Program(kernels).run(35, c=fused["c"][view], mu=fused["mu"][view])
    loop(35, [kernel.bind(c=looped["c"][view], mu=looped["mu"][view]) for kernel in kernels])
    assert_same_bits(xp, fused, looped)


def test_a_component_that_no_stage_touches_is_kept(xp):
    stages = [
        {v[0, 0](0): v[0, 0](0) + (v[1, 0](2) - v[0, -1](2)) / 4},
        {v[0, 0](2): v[0, 0](2) + (v[0, 1](0) - v[-1, 0](0)) / 4},
    ]
    kernels, sets = kernels_of(stages), twice(xp, ["v"], (3, *SHAPE))
    fused, looped = (arrays["v"].transpose(1, 2, 0) for arrays in sets)
    ps.Program(kernels).run(25, v=fused)
    loop(25, [kernel.bind(v=looped) for kernel in kernels])
    assert_same_bits(xp, *sets)


def test_a_second_run_takes_its_own_arrays_and_scalars(xp):
    kernels, (fused, looped) = kernels_of(DIFFUSION), twice(xp, ["c", "mu"])
    program = ps.Program(kernels, borders="periodic")
    # The reciprocal of the last is no normal number.
    for value, names in [(3.0, ("c", "mu")), (7.0, ("mu", "c")), (3e38, ("c", "mu"))]:
        program.run(33, c=fused[names[0]], mu=fused[names[1]], rate=value)
        own = {"c": looped[names[0]], "mu": looped[names[1]], "rate": value}
        loop(33, [kernel.bind(borders="periodic", **own) for kernel in kernels])
        assert_same_bits(xp, fused, looped)


@pytest.mark.parametrize("second", ["periodic", "zero_gradient"])
def test_stages_keep_their_own_scalars_and_borders(xp, second):
    (first, last), (fused, looped) = kernels_of(DIFFUSION), twice(xp, ["c", "mu"])

    def calls(arrays):
        return [
            first.bind(borders="periodic", rate=3.0, **arrays),
            last.bind(borders=second, rate=7.0, **arrays),
        ]

    ps.Program(calls(fused)).run(34)
    loop(34, calls(looped))
    assert_same_bits(xp, fused, looped)


def test_one_array_may_have_two_names(xp):
    kernels, (fused, looped) = kernels_of(FDTD), twice(xp, ["ez", "hx", "hy"])
    for array in (*fused.values(), *looped.values()):
        array *= 1e-3
    ps.Program(kernels).run(24, eps=fused["hx"], **fused)
    loop(24, [kernel.bind(eps=looped["hx"], **looped) for kernel in kernels])
    assert_same_bits(xp, fused, looped)


@pytest.mark.parametrize("borders", ["periodic", "fixed"])
def test_reductions_that_no_stage_reads_count_each_cell_once_in_a_pass(xp, borders):
    energy, peak = ps.TypedSymbol("energy", "float32"), ps.TypedSymbol("peak", "float32")
    (electric,) = (ps.Assignment(*pair) for pair in FDTD[1].items())
    watching = [
        ps.AddReductionAssignment(energy, ez.center**2),
        ps.AddReductionAssignment(ps.TypedSymbol("above", "int64"), ez.center > 0.05),
        ps.MaxReductionAssignment(peak, abs(ez.center)),
    ]
    watched = ps.create_kernel([electric, *watching], ghost_layers=1).compile()
    kernels = [*kernels_of(FDTD[:1]), watched]
    fused, looped = twice(xp, ["ez", "hx", "hy", "eps"])
    for arrays in (fused, looped):
        arrays |= {name: xp.zeros(1, np.float32) for name in ("energy", "peak")}
        arrays["above"] = xp.zeros(1, np.int64)
    shots, steps = [(2000, 2047), (2001, 90), (3, 3)], 96
    program = ps.Program([*kernels, ps.Inject(ez, "shots", "wavelet")], borders=borders)

    source = {"shots": shots, "wavelet": xp.ones((steps, len(shots)), np.float32)}
    assert not program.get_c_code(steps=steps, **fused, **source).startswith("// 1 step")
    run_fused(program, steps, **fused, **source)
    calls = [kernel.bind(borders=borders, **looped) for kernel in kernels]
    for _ in range(steps):
        loop(1, calls)
        looped["ez"][tuple(np.transpose(shots))] += 1
    assert fused.pop("energy").item() == pytest.approx(looped["energy"].item(), rel=2e-6)
    assert_same_bits(xp, fused, looped)


def test_watchers_see_every_field_and_may_change_ghost_cells(xp):
    kernels, (fused, looped) = kernels_of(CAHN_HILLIARD), twice(xp, ["c", "mu"])

    def watch(step, arrays):
        loop(33, [kernel.bind(**looped) for kernel in kernels])
        assert_same_bits(xp, arrays, looped)
        for each in (arrays, looped):
            each["c"][0], each["mu"][:, -1] = step / 1000, -step / 1000

    result = ps.Program(kernels).run(
        1000, every=33, callback=watch, until=lambda step, _: step == 66, **fused
    )
    assert result.steps == 66


def test_a_run_that_is_stopped_leaves_every_field_at_a_whole_step(xp):
    kernels, (fused, looped) = kernels_of(CAHN_HILLIARD), twice(xp, ["c", "mu"])

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stop:
        ps.Program(kernels).run(10**6, progress=interrupt, **fused)
    loop(stop.value.steps, [kernel.bind(**looped) for kernel in kernels])
    assert_same_bits(xp, fused, looped)


@pytest.mark.parametrize("stops", [False, True], ids=["to its end", "stopped"])
def test_a_long_run_of_one_kernel_leaves_both_of_its_arrays_as_the_loop_does(xp, stops):
    [kernel] = kernels_of([{mu.center: c.center + 0.2 * laplacian(c) + 1e-3}])
    program, (fused, looped) = ps.Program([kernel], swap=("c", "mu")), twice(xp, ["c", "mu"])
    # The pass is compiled here, so that no plain steps run ahead of it.
    run_fused(program, 256, **{name: array.copy() for name, array in fused.items()})

    def progress(done, total):
        if stops:
            raise KeyboardInterrupt

    try:
        steps = program.run(10**6 if stops else 30_001, progress=progress, **fused).steps
    except KeyboardInterrupt as stop:
        steps = stop.steps
    turns = [kernel.bind(**looped), kernel.bind(c=looped["mu"], mu=looped["c"])]
    for step in range(steps):
        turns[step % 2]()
    assert 1000 < steps < 10**6
    assert_same_bits(xp, fused, looped)


def test_a_run_is_ordered_on_its_stream(xp):
    kernels, (fused, looped) = kernels_of(CAHN_HILLIARD), twice(xp, ["c", "mu"])
    program = ps.Program(kernels)
    xp.cuda.Device().synchronize()
    with xp.cuda.Stream(non_blocking=True):
        for _ in range(2):
            fused["c"] *= 0.5
            program.run(40, **fused)
    xp.cuda.Device().synchronize()
    for _ in range(2):
        looped["c"] *= 0.5
        loop(40, [kernel.bind(**looped) for kernel in kernels])
    assert_same_bits(xp, fused, looped)


def test_a_red_black_smoother_is_fused(xp):
    mean = ps.Assignment(c.center, c.center + (laplacian(c) - eps.center) / 4)
    starts = [(1, 1), (2, 2), (1, 2), (2, 1)]
    kernels = [
        ps.create_kernel(mean, iteration_slice=np.s_[row:-1:2, column:-1:2]).compile()
        for row, column in starts
    ]
    fused, looped = twice(xp, ["c", "eps"])
    run_fused(ps.Program(kernels), 101, **fused)
    loop(101, [kernel.bind(**looped) for kernel in kernels])
    assert_same_bits(xp, fused, looped)


@pytest.mark.parametrize("shape", [(70, 90), SHAPE])
def test_points_a_series_and_a_swap_are_fused(xp, shape):
    [kernel] = kernels_of([{mu.center: c.center + rate * laplacian(c) + 1e-6 * ps.step_}])
    program = ps.Program(
        [kernel, ps.Inject(mu, "shots", "wavelet"), ps.Record(mu, "phones", "traces")],
        swap=("c", "mu"),
    )
    random, steps = np.random.default_rng(0), 301
    rates = random.uniform(0.1, 0.2, steps)
    wavelet = xp.asarray(random.random((steps, 2), np.float32))
    for shots in ([[1, 1], [35, 40]], [[60, 3], [0, 89]]):
        phones = np.array([*shots, *random.integers(0, 70, (20, 2))])
        fused, looped = twice(xp, ["c", "mu"], shape)
        traces, expected = xp.zeros((2, steps, len(phones)), np.float32)
        points = {"shots": shots, "phones": phones, "wavelet": wavelet, "traces": traces}
        run_fused(program, steps, rate=ps.Series(rates), **points, **fused)
        old, new = looped["c"], looped["mu"]
        for step in range(steps):
            kernel(c=old, mu=new, rate=rates[step], step_=step)
            new[tuple(np.transpose(shots))] += wavelet[step]
            expected[step] = new[tuple(phones.T)]
            old, new = new, old
        assert_same_bits(xp, fused | {"traces": traces}, looped | {"traces": expected})


def test_the_stages_behind_a_reduction_that_they_read_share_a_pass(xp):
    peak = ps.TypedSymbol("peak", "float32")
    find = ps.create_kernel(ps.MaxReductionAssignment(peak, abs(c.center))).compile()
    kernels = kernels_of(
        [CAHN_HILLIARD[0], {c.center: c.center + 0.01 * laplacian(mu) / (1 + peak)}]
    )
    fused, looped = twice(xp, ["c", "mu"])
    program = ps.Program([find, *kernels], temporaries=["peak", "mu"], borders="periodic")
    run_fused(program, 41, c=fused["c"])
    for _ in range(41):
        value = float(abs(looped["c"]).max())
        loop(1, [kernel.bind(borders="periodic", peak=value, **looped) for kernel in kernels])
    assert_same_bits(xp, {"c": fused["c"]}, looped)


@pytest.mark.parametrize("layout", ["c", "f"])
def test_a_lone_kernel_that_writes_over_its_oldest_input_is_fused(xp, layout):
    p, old = ps.fields("p, old: float32[2D]", layout=layout)
    [kernel] = kernels_of([{old.center: 2 * p.center - old.center + laplacian(p) / 4}])
    sets = twice(xp, ["p", "old"])
    fused, looped = ({n: a.T if layout == "f" else a for n, a in own.items()} for own in sets)
    run_fused(ps.Program([kernel], swap=("p", "old")), 50, **fused)
    loop(25, [kernel.bind(**looped), kernel.bind(p=looped["old"], old=looped["p"])])
    assert_same_bits(xp, *sets)


@pytest.mark.parametrize("steps", [40, 41])
def test_a_program_of_one_kernel_leaves_no_scratch(xp, steps):
    [kernel] = kernels_of([{mu.center: c.center + laplacian(c) / 8}])
    fused, looped = twice(xp, ["c", "mu"])
    run_fused(ps.Program([kernel], swap=("c", "mu")), steps, **fused)
    turns = [kernel.bind(**looped), kernel.bind(c=looped["mu"], mu=looped["c"])]
    loop(1, (steps * turns)[:steps])
    assert_same_bits(xp, fused, looped)


def test_second_copies_come_from_the_pool_of_the_arrays_and_go_back(xp):
    torch = pytest.importorskip("torch")
    kernels, (fused, looped) = kernels_of(FDTD), twice(xp, ["ez", "hx", "hy", "eps"])
    tensors = {name: torch.from_dlpack(array) for name, array in fused.items()}
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ps.Program(kernels).run(40, **tensors)
    assert torch.cuda.memory_allocated() == before
    assert torch.cuda.max_memory_allocated() >= before + 3 * fused["ez"].nbytes
    loop(40, [kernel.bind(**looped) for kernel in kernels])
    assert_same_bits(xp, fused, looped)


def test_steps_with_an_extreme_divisor_leave_their_pass(xp):
    kernels, (fused, looped) = kernels_of(DIFFUSION), twice(xp, ["c", "mu"])
    rates = np.linspace(3, 7, 60)
    rates[[0, 31]] = 3e38
    run_fused(ps.Program(kernels, borders="periodic"), 60, rate=ps.Series(rates), **fused)
    for value in rates:
        loop(1, [kernel.bind(borders="periodic", rate=value, **looped) for kernel in kernels])
    assert_same_bits(xp, fused, looped)
