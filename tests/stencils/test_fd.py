"""Finite differences converge at their order, and are pystencils' where it has them."""

import math
import pickle
import random

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import kernroof.stencils as ps
from kernroof.stencils import fd
from kernroof.stencils.fd import Diff, diff

f, g, k, v, m = ps.fields("f, g, k, v(2), m(3): float64[2D]")
a, b, c, x, y, dx, dt = sp.symbols("a b c x y dx dt")


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("pystencils", minversion="2")


def neutral(expr):
    """An expression of either library, in plain symbols and functions."""
    expr = sp.Matrix(expr) if isinstance(expr, list) else expr
    expr = expr.replace(lambda e: type(e).__name__ == "Diff", lambda e: sp.Function("D")(*e.args))
    accesses = [s for s in expr.free_symbols if hasattr(s, "field")]
    return sp.expand(
        expr.xreplace({s: sp.Symbol(f"{s.field.name}{s.offsets}{s.index}") for s in accesses})
    )


SCRIPTS = [
    "step(transient(f) - diffusion(f, a) + advection(f, v))",
    "step(2 * a * transient(m, 1) + f.center - advection(m, (a, b), 1) - diffusion(m, 2, 1))",
    "step([diff(f, 0, 1), diff(f, 1, 1), Diff(f[1, 0], 1), transient(f) - a])",
    "step(sp.Matrix([Diff(h, 2), diffusion(h, a), diff(h, 0, 2)]))",
    "step(ps.Assignment(g.center, Diff(f, 0) ** 2)).rhs",
    "discretize_spatial(diff(f, 0, 1) + a * diff(f, 1, 1) + sp.sin(Diff(m(2), 0)), dx)",
    "discretize_spatial(diff(f, 1, 1), dx, 'isotropic')",
    "discretize_spatial(Diff(f, 1) + a * diff(f, 0, 1), dx, 'isotropic')",
    "discretize_spatial(diff(f, 0, 1), dx, lambda axes, h, cell: h * cell.neighbor(axes[1], 2))",
    "expand_diff_linear(Diff(2 * a * (b + c) + 3, 0))",
    "expand_diff_linear(Diff(2 * a * b + c, 0), [a])",
    "expand_diff_linear(Diff(a * Diff(a * b + c, 1), 0), constants=[a])",
    "expand_diff_products(Diff(a * b, 0)) + expand_diff_products(Diff(a / b, 1))",
    "expand_diff_full(diff(a * b**2 * c, 0, 1), constants=[c])",
    "combine_diff_products(2 * x * a * Diff(b, 0) + 2 * x * b * Diff(a, 0) + c)",
    "combine_diff_products(2 * x * a * Diff(b, 0) + 3 * x * b * Diff(a, 0))",
    "normalize_diff_order(diff(a, 1, 0) + diff(a, 0, 1) + Diff(Diff(2 * b, 1, 1), 0, 2))",
    "zero_diffs(Diff(a, 0) + Diff(a, 1) + diff(b, 1, 0) + Diff(c, 1, 0), 0)",
    "collect_diffs(a * Diff(x, 0) + b * Diff(x, 0) + c).coeff(Diff(x, 0))",
    "sum(diff_terms(a * diff(b, 0, 1) + Diff(c * Diff(a, 0), 1)))",
    "evaluate_diffs(diff(x**3 * y, 0, 0), x)",
    "expand_diff_linear(functional_derivative(a**4 + b * Diff(a, 0) ** 2 + Diff(a) ** 2, a))",
    "DiffOperator.apply(DiffOperator(0) * DiffOperator(1) * a + DiffOperator(0) ** 2 + b, x)",
    "DiffOperator.apply(DiffOperator(0) * a + b, x, False)",
    "Diff(3 * a * b, 0).split_linear([a]) + diff(a, 0, 1).change_arg_recursive(c)",
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_gives_the_same_expression_with_either_import(peer, script):
    results = []
    for library in (ps, peer):
        names = {name: getattr(library.fd, name) for name in fd.__all__ if name in peer.fd.__all__}
        names |= dict(zip("fgkvm", library.fields("f, g, k, v(2), m(3): [2D]"), strict=True))
        names |= {"h": library.fields("h: [3D]"), "step": library.fd.Discretization2ndOrder()}
        results.append(neutral(eval(script, globals() | names | {"ps": library})))
    assert results[0] == results[1]


@pytest.mark.parametrize("order, accuracy", [(1, 4), (2, 4), (3, 2), (4, 2), (2, 6)])
def test_higher_orders_have_the_weights_that_pystencils_derives(peer, order, accuracy):
    from pystencils.fd.derivation import FiniteDifferenceStencilDerivation

    ours = fd.discretize_spatial(diff(ps.fields("f: [1D]"), *[0] * order), 1, accuracy=accuracy)
    weights = ps.stencil.coefficient_list(ours)
    points = [(offset - len(weights) // 2,) for offset in range(len(weights))]
    derived = FiniteDifferenceStencilDerivation((0,) * order, points).get_stencil()
    assert (derived.weights, derived.accuracy) == (weights, accuracy)


FUNCTIONS = {f: sp.sin(2 * x + y), k: 2 + sp.cos(x - y), v: [sp.sin(y + x), sp.exp(x * y)]}
F, K, V = FUNCTIONS.values()
OPERATORS = {
    "third": (diff(f, 0, 0, 0), F.diff(x, 3)),
    "mixed": (diff(f, 0, 1, 1), F.diff(x, y, y)),
    "product": (Diff(f.center**2 * k.center, 1), (F**2 * K).diff(y)),
    "diffusion": (fd.diffusion(f, k), (K * F.diff(x)).diff(x) + (K * F.diff(y)).diff(y)),
    "advection": (fd.advection(f, v.center_vector), (V[0] * F).diff(x) + (V[1] * F).diff(y)),
    "cross flux": (
        Diff(k.center * (Diff(f, 0) + Diff(f, 1)), 0),
        (K * (F.diff(x) + F.diff(y))).diff(x),
    ),
    "coordinates": (Diff(ps.x_ * dx * Diff(f, 0), 0), (x * F.diff(x)).diff(x)),
}


@pytest.mark.parametrize("accuracy", [2, 4, 6])
@pytest.mark.parametrize("name", OPERATORS)
def test_the_error_falls_with_the_order_of_accuracy(name, accuracy):
    operator, exact = OPERATORS[name]
    differences = fd.Discretization((dx, 2 * dx), accuracy=accuracy)(operator)
    samplers = {field: sp.lambdify((x, y), value, "math") for field, value in FUNCTIONS.items()}

    def error(h, at):
        values = {dx: h, ps.x_: at / h}
        for access in differences.atoms(ps.Field.Access):
            i, j = map(int, access.offsets)
            value = samplers[access.field](at + i * h, 0.7 + 2 * j * h)
            values[access] = value[access.index[0]] if access.index else value
        return float(differences.xreplace(values) - exact.subs({x: at, y: 0.7}))

    coarse, fine = (math.hypot(error(h, 0.4), error(h, 1.1)) for h in (0.06, 0.03))
    assert math.log2(coarse / fine) == pytest.approx(accuracy, abs=0.15)


@pytest.mark.parametrize("accuracy", [2, 4])
def test_a_step_with_varying_coefficients_conserves_the_total(device, accuracy):
    equation = fd.transient(f) + fd.advection(f, v) - fd.diffusion(f, k)
    update = fd.Discretization(1, 0.1, accuracy=accuracy)(equation)
    kernel = ps.create_kernel(ps.Assignment(g.center, update), ghost_layers=0).compile()
    rng = np.random.default_rng(0)
    arrays = {name: rng.random((12, 9)) for name in "fgk"} | {"v": rng.random((12, 9, 2))}
    device.run(kernel, borders="periodic", **arrays)
    assert_allclose(arrays["g"].sum(), arrays["f"].sum(), rtol=1e-14)
    assert not np.allclose(arrays["g"], arrays["f"])


def test_diffusion_leaves_a_uniform_field_alone_whatever_the_coefficient():
    differences = fd.Discretization2ndOrder()(fd.diffusion(m(1), k))
    cells = [access for access in differences.atoms(ps.Field.Access) if access.field == m]
    assert len(cells) == 5 and {cell.index for cell in cells} == {(1,)}
    assert sp.expand(differences.xreplace(dict.fromkeys(cells, 1))) == 0


def test_the_isotropic_laplacian_errs_by_a_multiple_of_the_biharmonic_in_3d():
    h, z = ps.fields("h: [3D]"), sp.Symbol("z")
    laplacian = fd.discretize_spatial(sum(diff(h, i, i) for i in range(3)), 1, "isotropic")

    def at_origin(polynomial):
        cells = laplacian.atoms(ps.Field.Access)
        return laplacian.xreplace({s: sp.Poly(polynomial, x, y, z)(*s.offsets) for s in cells})

    assert (at_origin(x**4), at_origin(y**2 * z**2)) == (sp.S(24) / 12, sp.S(8) / 12)


def concrete(expr):
    """With functions of x for a and b, and SymPy's own derivatives."""
    return fd.evaluate_diffs(expr.subs({a: 2 + sp.sin(x), b: 1 + x**2}), x).subs({x: 0.3, c: 1.7})


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice([a, b, a, b, c, sp.S(2)])
    p, q = random_expression(rng, depth - 1), random_expression(rng, depth - 1)
    return rng.choice([p + q, p * q, p * q, p**2, q / a, sp.sqrt(b) * p, sp.sin(p), Diff(p, 0) * q])


@pytest.mark.parametrize("seed", range(12))
def test_rewriting_keeps_the_value(seed):
    expr = Diff(random_expression(random.Random(seed), 2) * a, 0)
    full = fd.expand_diff_full(expr, constants=[c])
    assert all(term.get_arg_recursive() in (a, b) for term in full.atoms(Diff))
    for rewritten in (
        full,
        fd.expand_diff_linear(expr, functions=[a, b]),
        fd.expand_diff_products(expr),
        fd.combine_diff_products(full),
        fd.normalize_diff_order(expr),
    ):
        assert float(concrete(rewritten)) == pytest.approx(float(concrete(expr)))


@pytest.mark.parametrize("density", [diff(a, 0, 0) ** 2, Diff(a * b, 0) ** 2, a * Diff(a, 0) ** 3])
def test_functional_derivatives_are_sympys_euler_equations(density):
    u, w = sp.Function("u")(x), sp.Function("w")(x)
    (expected,) = sp.euler_equations(fd.evaluate_diffs(density.subs({a: u, b: w}), x), u, x)
    result = fd.evaluate_diffs(fd.functional_derivative(density, a).subs({a: u, b: w}), x)
    assert sp.expand(result - expected.lhs) == 0


def test_fields_can_be_the_functions_of_an_expansion():
    assert fd.expand_diff_full(Diff(a * f[1, 0], 0), functions=[f]) == a * Diff(f[1, 0], 0)


def test_terms_print_and_pickle():
    equation = fd.transient(f) + fd.advection(f, v) - fd.diffusion(f, a + b) + Diff(a * b, 0, 1)
    assert pickle.loads(pickle.dumps(equation)) == equation
    assert r"\partial^{(1)}_{0} \left(a b\right)" in sp.latex(equation)
    assert "Diff(a*b, 0, 1)" in str(equation)


@pytest.mark.parametrize(
    "script, message",
    [
        ("step(Diff(a * f.center, 0))", r"pass constants=\[a\]"),
        ("step([ps.Assignment(a, f()), ps.Assignment(g(), fd.diffusion(f, a))])", "a differs from"),
        ("step(Diff(f, 2))", "an axis from 0 to 1"),
        ("step(Diff(Diff(f)))", "replace_generic_laplacian"),
        ("step(fd.transient(f) + fd.transient(g))", "one equation for each"),
        ("step(fd.transient(f) ** 2 - 1)", "linear in Transient"),
        ("step(Diff(fd.transient(f), 0))", "inside a derivative"),
        ("fd.transient(m)", "Name one with idx"),
        ("fd.advection(f, m)", "needs 2 components"),
        ("fd.diffusion(f, v)", "name one component"),
        ("fd.Discretization(accuracy=3)", "an even number"),
        ("fd.Discretization(0)", "dx is positive"),
        ("fd.discretize_spatial(Diff(f, 1), [dx])", "no spacing"),
        ("fd.discretize_spatial(Diff(f, 0), dx, 'upwind')", "'standard', 'isotropic' or"),
        ("fd.evaluate_diffs(Diff(x, 0))", "is no symbol"),
        ("ps.create_kernel(ps.Assignment(g.center, Diff(f, 0)))", "Discretization2ndOrder"),
    ],
)
def test_what_has_no_meaning_is_refused(script, message):
    with pytest.raises(ValueError, match=message):
        eval(script, globals() | {"step": fd.Discretization2ndOrder()})


def surface_force(energy, values):
    """δ/δf of an energy of the gradient, on a grid of spacing 1."""
    f, out = ps.fields(f"f, out: {values.dtype}[2D]")
    force = fd.functional_derivative(energy(Diff(f, 0), Diff(f, 1)), f.center)
    force = fd.discretize_spatial(fd.expand_diff_full(force, functions=[f]), 1)
    result = np.zeros_like(values)
    rule = ps.simp.sympy_cse_on_assignment_list([ps.Assignment(out.center, force)])
    ps.create_kernel(rule).compile()(f=values, out=result)
    return result[1:-1, 1:-1]


@pytest.mark.parametrize(
    "energy",
    [
        lambda p, q: (1 + sp.cos(4 * sp.atan2(q, p)) / 50) ** 2 * (p**2 + q**2) / 2,
        lambda p, q: sum((1 + sp.cos(4 * sp.atan2(q, p)) / 50) * slope**2 for slope in (p, q)),
        lambda p, q: sp.sqrt(p**2 + q**2) ** 3,
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_energy_of_the_gradients_angle_or_length_has_a_force_where_it_is_flat(energy, dtype):
    # A bump that falls through all magnitudes, down to zero. Only its middle is compared.
    across, along = np.mgrid[-40:41, -40:41]
    values = np.exp(-((across - 0.3) ** 2) / 1.5 - along**2 / 2 - across * along / 9).astype(dtype)
    force = surface_force(energy, values)
    assert np.isfinite(force).all() and not force[0].any()

    slopes = sp.symbols("p q", real=True)
    near = values[36:45, 36:45].astype(float)
    first = np.gradient(near)
    mixed = np.gradient(first[0], axis=1)
    pure = [np.roll(near, 1, axis) - 2 * near + np.roll(near, -1, axis) for axis in (0, 1)]
    hessian = sp.lambdify(slopes, sp.hessian(energy(*slopes), slopes))(*first)
    expected = -(hessian * np.array([[pure[0], mixed], [mixed, pure[1]]])).sum(axis=(0, 1))
    np.testing.assert_allclose(force[36:43, 36:43], expected[1:-1, 1:-1], atol=1e-5)

    values[0, 5] = np.nan
    assert np.isnan(surface_force(energy, values)[0, 4])


@pytest.mark.parametrize("axes", ["z", "xy", "yz"])
def test_a_field_that_lacks_axes_has_the_differences_of_its_broadcast(axes):
    whole, t, out = ps.fields("whole, t, out: float64[3D]")
    part = ps.fields(f"part: float64[{len(axes)}D]", axes=axes)
    grid = np.random.default_rng(0).random((5, 6, 7))
    kept = grid[tuple(slice(None) if letter in axes else slice(1) for letter in "xyz")] ** 2
    arrays = {"t": grid, "part": kept.squeeze(), "whole": np.broadcast_to(kept, grid.shape)}

    def values(field):
        slopes = [(1 + axis) * Diff(field, axis) for axis in range(3)]
        terms = sum(slopes) + fd.diffusion(t, field) + fd.diffusion(field, 2)
        terms += fd.replace_generic_laplacian(Diff(Diff(field)))
        spacings, found = (0.5, 0.25, 2), np.zeros_like(grid)
        rule = fd.Discretization2ndOrder(spacings)(terms)
        rule += fd.discretize_spatial(sum(slopes), spacings, "isotropic")
        ps.create_kernel({out.center: rule}).compile()(out=found, **arrays)
        return found

    assert_allclose(values(part), values(whole), atol=1e-12)


def test_a_profile_is_advected_along_its_own_axis():
    profile = ps.fields("profile: float64[1D]", axes="z")
    found = fd.Discretization2ndOrder((1, 1, dx))(fd.advection(profile, [a]))
    assert sp.expand(found - a * (profile[1] - profile[-1]) / (2 * dx)) == 0


@pytest.mark.parametrize("shaping", [{"faces": "x"}, {"refinement": 2}])
def test_fields_whose_elements_lie_elsewhere_share_no_derivative(shaping):
    other = ps.fields("other: float64[2D]", **shaping)
    with pytest.raises(ValueError, match="differ in faces or refinement"):
        fd.Discretization2ndOrder()(fd.advection(f, [other, 0]))
    with pytest.raises(ValueError, match="differ in faces or refinement"):
        fd.FVM1stOrder(f, flux=[other.center * f.center, 0])


def test_finite_volumes_refuse_a_profile():
    profile = ps.fields("profile: float64[2D]", axes="yz")
    flux = ps.fields("flux(2): float64[2D]", field_type=ps.FieldType.STAGGERED_FLUX)
    with pytest.raises(ValueError, match="the grid's axes"):
        fd.FVM1stOrder(profile, flux=[profile.center, 0]).discrete_flux(flux)
