"""A function gives a run's bits, and gradients that differences of its values confirm."""

import os
import pickle

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from kernroof.stencils.slicing import slice_from_direction
from random_programs import draw

EFFORT = int(os.environ.get("KERNROOF_TEST_EFFORT", 1))

src, dst, c = ps.fields("src, dst, c: float64[2D]")
w = sp.Symbol("w")
LAPLACIAN = src[1, 0] + src[-1, 0] + src[0, 1] + src[0, -1] - 4 * src.center


@pytest.fixture
def xp(device):
    return np if device.name == "cpu" else pytest.importorskip("cupy")


def host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def arguments(xp, variables):
    moved = {name: xp.asarray(value) for name, value in variables.items()}
    return moved | ({"tide": ps.Series(moved["tide"])} if "tide" in moved else {})


def listed(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def gradients(xp, function, variables, by=None, **others):
    """By each variable, of the outputs weighted by noise, with those weights."""
    by = by or [*variables]
    outputs, back = function.vjp(by, **arguments(xp, variables), **others)
    weights = [noise(*own.shape, seed=seed) for seed, own in enumerate(listed(outputs), 1)]
    seeds = [xp.asarray(own) for own in weights]
    found = back(seeds if isinstance(outputs, tuple) else seeds[0])
    return dict(zip(by, map(host, found), strict=True)), weights


def check_by_differences(xp, function, variables, by=None, **others):
    found, weights = gradients(xp, function, variables, by, **others)

    def loss(name, change):
        changed = variables | {name: variables[name] + change}
        outputs = listed(function(**arguments(xp, changed), **others))
        return sum((host(a) * b).sum() for a, b in zip(outputs, weights, strict=True))

    for name, gradient in found.items():
        way = noise(*np.shape(variables[name]), seed=9)
        expected = (loss(name, 1e-6 * way) - loss(name, -1e-6 * way)) / 2e-6
        size = abs(gradient * way).sum()
        assert (gradient * way).sum() == pytest.approx(expected, abs=1e-6 * size + 2e-7), name


@pytest.mark.parametrize("seed", range(6 * EFFORT))
def test_random_programs_have_the_gradients_that_differences_give(xp, seed):
    drawn = draw(seed)
    function = ps.as_function(drawn.program, drawn.outputs, steps=drawn.steps)
    by = [*drawn.variables][seed % 2 :: 1 + seed % 3]
    check_by_differences(xp, function, drawn.variables, by, **drawn.others)


def test_scalars_and_profiles_of_a_long_run_have_the_gradients_that_differences_give(xp):
    line = ps.fields("line: float64[1D]", axes=(1,))
    rule = ps.Assignment(dst.center, src.center + w * LAPLACIAN - line[1] * src.center**3 / 9)
    function = ps.as_function(rule, "src", steps=21, swap=("src", "dst"))
    check_by_differences(xp, function, {"src": noise(7, 9), "w": 0.2, "line": noise(9)})


@pytest.mark.parametrize("seed", range(100, 100 + 2 * EFFORT))
def test_a_function_has_the_bits_of_a_run_and_changes_no_argument(xp, seed):
    drawn = draw(seed)
    given = arguments(xp, drawn.variables) | drawn.others
    outputs = ps.as_function(drawn.program, drawn.outputs)(steps=drawn.steps, **given)
    for name in drawn.variables.keys() - {"tide"}:
        assert (host(given[name]) == drawn.variables[name]).all()
    zeros = {"total": xp.zeros(()), "traces": xp.zeros((drawn.steps, 3))}
    given |= {"w": float(given.get("w", 0))}
    run = drawn.program.run(drawn.steps, **zeros, **given)
    for name, output in zip(drawn.outputs, outputs, strict=True):
        np.testing.assert_array_equal(host(output), host(run[name]), name)


@pytest.mark.parametrize("seed", range(200, 200 + 2 * EFFORT))
def test_the_way_back_through_a_linear_program_is_its_transpose(xp, seed):
    drawn = draw(seed, is_linear=True)
    function = ps.as_function(drawn.program, drawn.outputs, steps=drawn.steps)
    by = [name for name in ("u", "v", "new", "pair", "wavelet") if name in drawn.variables]
    found, weights = gradients(xp, function, drawn.variables, by, **drawn.others)
    at_rest = drawn.variables | {name: 0 * drawn.variables[name] for name in by}
    ends = [function(**arguments(xp, own), **drawn.others) for own in (drawn.variables, at_rest)]
    there = sum((host(a - b) * own).sum() for a, b, own in zip(*ends, weights, strict=True))
    back = sum((found[name] * drawn.variables[name]).sum() for name in by)
    assert back == pytest.approx(there, rel=1e-11, abs=1e-12)


def test_a_gradient_has_the_same_bits_for_any_budget(xp):
    rule = ps.Assignment(dst.center, src.center + w * c.center * sp.tanh(LAPLACIAN))
    squares = ps.AddReductionAssignment(ps.TypedSymbol("total", "float64"), dst.center**2)
    variables = {"src": noise(40, 50), "c": noise(40, 50, seed=3) ** 2, "w": 0.2}
    for stages, outputs in (([rule], ["src"]), ([rule, squares], ["src", "total"])):
        program, found = ps.Program(stages, swap=("src", "dst")), []
        with pytest.raises(ValueError, match=r"memory=1000 is too little.* (\d+) bytes") as refusal:
            gradients(xp, ps.as_function(program, outputs, steps=77, memory=1000), variables)
        least = int(str(refusal.value).split(" bytes")[0].split()[-1])
        for memory in (least, least + 100_000, least + 400_000, 10**9):
            function = ps.as_function(program, outputs, steps=77, memory=memory)
            found.append(gradients(xp, function, variables)[0])
            [plan] = function._planner._plans.values()
            assert plan.native.sizes[0] + max(plan.native.sizes[1:]) <= memory
        for name in variables:
            assert all(own[name].tobytes() == found[0][name].tobytes() for own in found)


@pytest.mark.parametrize("borders", [None, "periodic", "mirror"])
@pytest.mark.parametrize(
    "rule", [w * LAPLACIAN, c.center * src[1, 1] * sp.sin(src[-1, 0]) + src[2, 0]]
)
def test_one_sweep_of_a_large_grid_has_gradients_up_to_its_edges(xp, rule, borders):
    function = ps.as_function(ps.Assignment(dst.center, rule), borders=borders)
    variables = {"src": noise(150, 141), "dst": noise(150, 141, seed=2)}
    variables |= {"w": 0.3} if rule.has(w) else {"c": noise(150, 141, seed=3)}
    check_by_differences(xp, function, variables)


UNARY = [
    sp.exp,
    sp.log,
    sp.sin,
    sp.cos,
    sp.tan,
    sp.asin,
    sp.acos,
    sp.atan,
    sp.sinh,
    sp.cosh,
    sp.tanh,
]
UNARY += [sp.asinh, sp.atanh, sp.erf, sp.erfc, sp.sqrt, lambda x: sp.acosh(1 + x)]


def test_each_function_has_the_derivative_that_sympy_gives(xp):
    x, y = sp.symbols("x y", positive=True)
    from sympy.codegen.cfunctions import expm1, log1p, log2, log10

    rules = [own(x) * y for own in [*UNARY, expm1, log1p, log2, log10]]
    rules += [sp.atan2(x, y), x**y, x / y, x**-1.3, sp.Abs(x - y), sp.Max(x, y) * sp.Min(x, y**2)]
    a, b = ps.fields("a, b: float64[1D]")
    out = ps.fields(f"out({len(rules)}): float64[1D]")
    loads = {x: a.center, y: b.center}
    function = ps.as_function(
        [ps.Assignment(out(n), own.subs(loads)) for n, own in enumerate(rules)]
    )
    variables = {"a": 0.5 + noise(9) / 3, "b": 0.5 + noise(9, seed=5) / 3}
    found, [weights] = gradients(xp, function, variables)
    for name, symbol in (("a", x), ("b", y)):
        places = [{x: own, y: other} for own, other in zip(*variables.values(), strict=True)]
        slopes = [[float(own.diff(symbol).subs(place)) for own in rules] for place in places]
        np.testing.assert_allclose(found[name], (slopes * weights).sum(1), rtol=1e-12)


def test_a_branch_that_is_not_taken_adds_no_nan(xp):
    rule = sp.Piecewise((src.center * sp.sqrt(src.center), src.center > 0), (0, True))
    _, back = ps.as_function(ps.Assignment(dst.center, rule)).vjp(
        "src", src=xp.array([[-1.0, 0, 4]])
    )
    assert host(back(1)).tolist() == [[0, 0, 3]]


@pytest.mark.parametrize(
    ("rule", "slope"),
    [
        (sp.Piecewise((src.center / w, sp.Ne(w, 0)), (2 * src.center, True)), 2),
        (sp.Piecewise((src.center * sp.log(w), w > 0), (2 * src.center, True)), 2),
        (src.center**1.5 + w, 0),
        (3 * sp.Abs(src.center) ** 2.5 + w, 0),
        (sp.sign(src.center) + w, 0),
        (src.center * (1 + sp.sqrt(2 * src.center**2 + sp.sin(src.center) ** 2)) + w, 1),
        (sp.sin(sp.sqrt(src.center)) ** 2 + w, np.nan),
    ],
)
def test_a_field_at_rest_has_its_gradient_or_none(xp, rule, slope):
    function = ps.as_function(ps.Assignment(dst.center, rule))
    _, back = function.vjp("src", src=xp.zeros((2, 3)), w=0.0)
    np.testing.assert_array_equal(host(back(1)), np.full((2, 3), slope))


def test_an_offset_that_moves_across_a_border_is_refused():
    rule = ps.Assignment(dst.center, src[ps.TypedSymbol("k", "int64"), 0])
    kernel = ps.create_kernel(rule, ghost_layers=2)
    function = ps.as_function(kernel, "src", steps=3, borders="periodic", swap=("src", "dst"))
    with pytest.raises(ValueError, match="changes its offset from step to step"):
        function.vjp("src", src=noise(8, 7), k=ps.Series([0, 1, -2]))


def test_steps_on_a_grid_so_large_that_nothing_is_spread(xp):
    rule = ps.Assignment(dst.center, src.center * dst.center + c.center * LAPLACIAN)
    function = ps.as_function(rule, "src", steps=3, swap=("src", "dst"))
    small = {name: noise(9, 9, seed=seed) for seed, name in enumerate(("src", "dst", "c"))}
    found = []
    for margin in (20, 2050):
        given = {name: xp.asarray(np.pad(own, (0, margin))) for name, own in small.items()}
        result, back = function.vjp([*given], **given)
        found.append([host(own[:20, :20]) for own in back(result)])
    np.testing.assert_allclose(*found, rtol=1e-12, atol=1e-12)


def test_walls_and_periodic_copies_pass_gradients_on(device, xp):
    dh = ps.create_data_handling((9, 8), periodicity=(False, False), default_target=device.name)
    u, new = dh.add_array("u"), dh.add_array("new")
    stencil = [(0, 1), (0, -1), (1, 0), (-1, 0)]
    walls = BoundaryHandling(dh, "u", stencil, target=dh.default_target)
    for side in "NE":
        walls.set_boundary(Neumann(), slice_from_direction(side, dim=2))
    walls.set_boundary(Dirichlet(w**2), slice_from_direction("S", dim=2))
    rule = ps.Assignment(new.center, sp.sin(sum(u[own] for own in stencil)) / 2)
    function = ps.as_function(ps.Program([walls, rule], swap=("u", "new")), "u", steps=4)
    check_by_differences(xp, function, {"u": noise(11, 10), "w": 0.7})
    walls.set_boundary(Neumann(), slice_from_direction("W", dim=2))
    check_by_differences(xp, function, {"u": noise(11, 10), "w": 0.7})

    ring = ps.create_data_handling((9, 8), periodicity=True, default_target=device.name)
    ring.add_array("u")
    program = ps.Program([ring.synchronization_function("u"), rule], swap=("u", "new"))
    check_by_differences(xp, ps.as_function(program, "u", steps=3), {"u": noise(11, 10)})


def test_a_sum_that_a_later_stage_reads_and_a_temporary(xp):
    norm, flux = ps.TypedSymbol("norm", "float64"), ps.fields("flux: float64[2D]")
    stages = [
        ps.AddReductionAssignment(norm, src.center**2),
        ps.Assignment(flux.center, c.center * src.center / sp.sqrt(norm)),
        ps.Assignment(src.center, src.center + flux[1, 0] * flux[0, -1]),
    ]
    function = ps.as_function(ps.Program(stages, temporaries=["norm", "flux"]), "src", steps=6)
    check_by_differences(xp, function, {"src": noise(7, 8), "c": 3 * noise(7, 8, seed=2)})


def test_layers_finer_grids_and_sums_along_axes(xp):
    psi = ps.fields("psi: float64[2D]", region=ps.make_slice[-4:, :])
    fine = ps.fields("fine: float64[2D]", refinement=2, ghost_layers=1)
    column = ps.fields("column: float64[1D]", axes="x")
    stages = [
        ps.Assignment(psi.center, psi.center / 2 + c.center * (src[0, 1] - src[-1, 0])),
        ps.Assignment(psi.center, psi.center * src.center),
        ps.Assignment(fine.center, fine.center**2 / 2 + ps.interpolate(src, to=fine)),
        ps.Assignment(src.center, fine[0, 0] * fine[1, 1] + fine[-1, 0] / 3),
        ps.AddReductionAssignment(column.center, sp.sin(src.center) * c.center),
    ]
    function = ps.as_function(ps.Program(stages), ["psi", "column", "fine"], steps=3)
    shapes = {"src": (7, 8), "c": (7, 8), "psi": (4, 8), "fine": (12, 14), "column": (7,)}
    check_by_differences(
        xp, function, {n: noise(*own, seed=len(n)) / 2 for n, own in shapes.items()}
    )


def test_a_gather_whose_cells_meet(xp):
    index = ps.fields("index: int32[2D]")
    table = ps.fields("table: float64[1D]", field_type=ps.FieldType.CUSTOM)
    rule = ps.Assignment(dst.center, src.center * table.absolute_access([index.center]) ** 2)
    variables, function = {"src": noise(6, 5), "table": noise(4)}, ps.as_function(rule)
    for seed in (0, 1):
        chosen = xp.asarray(np.random.default_rng(seed).integers(0, 4, (6, 5), np.int32))
        check_by_differences(xp, function, variables, index=chosen)


def test_halves_add_up_their_gradients_in_float32(xp):
    a, b = ps.fields("a, b: float16[1D]")
    function = ps.as_function(
        ps.Program([ps.Assignment(a.center, a.center + b.center)]), steps=3000
    )
    _, back = function.vjp("b", b=xp.zeros(5, "float16"))
    assert (host(back(1)) == np.float16(3000)).all() and back(1).dtype == "float16"


def test_a_function_takes_any_strides_and_can_be_pickled(xp):
    function = pickle.loads(pickle.dumps(ps.as_function(ps.Assignment(dst.center, w * LAPLACIAN))))
    x = xp.asarray(noise(9, 14))
    expected = host(function(src=x[::-1, ::2].T.copy(), w=2))
    assert (host(function(src=x[::-1, ::2].T, w=2)) == expected).all()
    assert not expected[0].any() and expected[1:-1, 1:-1].all()


def test_a_maximum_starts_afresh_and_has_no_gradient(xp):
    function = ps.as_function(
        ps.MaxReductionAssignment(ps.TypedSymbol("top", "float64"), src.center)
    )
    assert function(src=xp.full((3, 3), -2.0)) == -2
    with pytest.raises(ValueError, match="the max that 'kernel' takes into 'top' has no gradient"):
        function.vjp("src", src=xp.ones((3, 3)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"w": 1}, TypeError, "expected an array as src="),
        ({"src": np.ones((4, 4))}, TypeError, "expected a number as w="),
        ({"src": np.ones((4, 4), "f"), "w": 1}, TypeError, "'src' expected dtype float64"),
        ({"src": np.ones((4, 4)), "w": np.ones(2)}, ValueError, "pass ps.Series"),
        ({"src": np.ones((4, 4)), "dst": np.ones((4, 5)), "w": 1}, ValueError, "shape"),
        ({"src": np.ones((4, 4)), "w": 1, "dts": 0}, TypeError, "Did you mean 'dst'"),
        ({"src": np.ones((4, 4)), "w": 1, "borders": 0}, TypeError, "belongs to as_function"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, error, message):
    with pytest.raises(error, match=message):
        ps.as_function(ps.Assignment(dst.center, w * LAPLACIAN))(**arguments)


@pytest.mark.parametrize("missing", ["shots", "wavelet", "phones"])
def test_missing_points_and_their_values_are_refused_by_name(missing):
    stages = [ps.Assignment(dst.center, c.center), ps.Inject(dst, "shots", "wavelet")]
    function = ps.as_function(ps.Program([*stages, ps.Record(dst, "phones", "traces")]), "traces")
    given = {"c": noise(4, 4), "shots": [[1, 1]], "wavelet": noise(2, 1), "phones": [[2, 2]]}
    with pytest.raises(ValueError, match="the points 'shots' have no gradient"):
        function.vjp("shots", steps=2, **given)
    del given[missing]
    with pytest.raises(TypeError, match=f"expected an array as {missing}="):
        function(steps=2, **given)


def test_the_way_back_is_by_fields_and_symbols_too_and_refuses_bad_gradients():
    rule, x = ps.Assignment(dst.center, w * src.center), noise(4, 4)
    function = ps.as_function(rule, [src, dst], steps=1, swap=("src", "dst"))
    assert (function.vjp(src, src=x, w=3)[1]([1, 0]) == 3).all()
    _, back = function.vjp([w], src=x, w=3)
    assert back([1, 0]) == pytest.approx((x.sum(),))
    for seeds, error, message in [
        (x, TypeError, r"a gradient for each of \['src', 'dst'\]"),
        ([x, None], TypeError, "'dst' expected float64, but got None"),
        ([1j * x, 0], TypeError, "'src' expected float64, but got complex"),
        ([x[1:], 0], ValueError, r"'src' expected its shape \(4, 4\), but got \(3, 4\)"),
    ]:
        with pytest.raises(error, match=message):
            back(seeds)
