"""What expressions compute, against NumPy and Python's own arithmetic."""

import math

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sympy.codegen import cfunctions

import kernroof.stencils as ps
from rules import compiled, evaluate, noise

a, b, c = ps.fields("a, b, c: float64[1D]")
A, B = a.center, b.center
w, t = sp.symbols("w t")

# Each is defined between 0 and 1.
FUNCTIONS = [
    (sp.sqrt, np.sqrt),
    (sp.cbrt, np.cbrt),
    (sp.exp, np.exp),
    (sp.log, np.log),
    (sp.sin, np.sin),
    (sp.cos, np.cos),
    (sp.tan, np.tan),
    (sp.asin, np.arcsin),
    (sp.acos, np.arccos),
    (sp.atan, np.arctan),
    (sp.sinh, np.sinh),
    (sp.cosh, np.cosh),
    (sp.tanh, np.tanh),
    (sp.asinh, np.arcsinh),
    (sp.atanh, np.arctanh),
    (sp.erf, np.vectorize(math.erf)),
    (sp.erfc, np.vectorize(math.erfc)),
    (cfunctions.expm1, np.expm1),
    (cfunctions.log1p, np.log1p),
    (cfunctions.log2, np.log2),
    (cfunctions.log10, np.log10),
    (cfunctions.Sqrt, np.sqrt),
    (sp.cot, lambda x: 1 / np.tan(x)),
    (sp.sec, lambda x: 1 / np.cos(x)),
    (sp.csc, lambda x: 1 / np.sin(x)),
    (sp.coth, lambda x: 1 / np.tanh(x)),
    (sp.sech, lambda x: 1 / np.cosh(x)),
    (sp.csch, lambda x: 1 / np.sinh(x)),
    (lambda x: sp.acosh(x + 2), lambda x: np.arccosh(x + 2)),
    (lambda x: sp.atan2(x, x - 1), lambda x: np.arctan2(x, x - 1)),
    (lambda x: sp.log(x, 3, evaluate=False), lambda x: np.log(x) / np.log(3)),
    (lambda x: sp.pi * x + sp.E, lambda x: np.pi * x + np.e),
    *((power, power) for power in (lambda x: x**-3, lambda x: x**7, lambda x: x**-1.5)),
    *((power, power) for power in (lambda x: x**0.3, lambda x: x**x, lambda x: 2**x)),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maths_functions_are_accurate_in_the_fields_precision(device, dtype):
    x = np.linspace(0.05, 0.95, 37).astype(dtype)
    field = ps.fields(f"x: {dtype}[1D]")
    results = evaluate(device, [function(field[0]) for function, _ in FUNCTIONS], dtype, x=x)
    for result, (function, reference) in zip(results, FUNCTIONS, strict=True):
        expected = reference(x.astype(np.float64))
        assert_allclose(result, expected, rtol=8 * np.finfo(dtype).eps, err_msg=str(function(w)))


def test_rounding_and_branching_are_exact(device):
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-3, 3, 0.5), [-2, -0.5, 1.0, 2.5]))
    cases = {
        sp.Abs(A): abs(x),
        sp.sign(A): np.sign(x),
        sp.floor(A): np.floor(x),
        sp.ceiling(A): np.ceil(x),
        sp.Mod(A, B): x % y,
        A // B: x // y,
        A / B: x / y,
        sp.Min(A, B, 1): np.minimum(np.minimum(x, y), 1),
        sp.Max(A, B): np.maximum(x, y),
        sp.Heaviside(A): np.heaviside(x, 0.5),
        sp.Heaviside(A, B): np.heaviside(x, y),
        sp.KroneckerDelta(ps.x_, 3): np.arange(len(x)) == 3,
        sp.Piecewise((A, A < -1), (B, A < 1), (7, True)): np.select([x < -1, x < 1], [x, y], 7),
        sp.Piecewise((1 / A, sp.Ne(A, 0)), (0, True)): 1 / np.where(x == 0, np.inf, x),
        sp.Piecewise((sp.oo, A > 0), (-sp.oo, True)): np.where(x > 0, np.inf, -np.inf),
    }
    results = evaluate(device, cases, "float64", a=x, b=y)
    for result, (expr, expected) in zip(results, cases.items(), strict=True):
        assert_array_equal(result, expected, err_msg=str(expr))


def test_conditions_can_be_stored_and_read(device):
    x, y, m = noise(200) // 20, noise(200, seed=1) // 20, noise(200, seed=2) > 0
    mask = ps.fields("mask: bool[1D]").center
    cases = {
        A < B: x < y,
        A <= B: x <= y,
        A > B: x > y,
        A >= B: x >= y,
        sp.Eq(A, B): x == y,
        sp.Ne(A, B): x != y,
        (A > 0) & (B > 0) & mask: (x > 0) & (y > 0) & m,
        (A > 0) | ~mask: (x > 0) | ~m,
        sp.Xor(A > 0, B > 0, mask): (x > 0) ^ (y > 0) ^ m,
        sp.ITE(mask, A > 0, B > 0): np.where(m, x > 0, y > 0),
        ps.tcast(A, "bool"): x != 0,
        sp.true: np.full(200, True),
    }
    results = evaluate(device, cases, "bool", a=x, b=y, mask=m)
    for result, (expr, expected) in zip(results, cases.items(), strict=True):
        assert_array_equal(result, expected, err_msg=str(expr))


def test_min_max_and_heaviside_give_nan_if_an_operand_is_nan(device):
    x, y = np.array([np.nan, 1, np.nan, 1]), np.array([2, np.nan, np.nan, 2])
    results = evaluate(
        device, [sp.Min(A, B), sp.Max(A, B), sp.Heaviside(A + B)], "float64", a=x, b=y
    )
    assert_array_equal(results, [[np.nan] * 3 + [1], [np.nan] * 3 + [2], [np.nan] * 3 + [1]])


def test_unevaluated_expressions_keep_their_meaning(device):
    with sp.evaluate(False):
        expressions = [(A - A) + 2 * (3 * B), A / (B / 4), -(B - A), sp.sqrt(B**2) ** 1, A**0]
    expressions += [sp.UnevaluatedExpr(A + 1) * 2, sp.Abs(sp.exp(w * A)) / sp.exp(w * A)]
    x, y = np.array([1.0, -2, 3]), np.array([4.0, -8, 2])
    results = evaluate(device, expressions, "float64", a=x, b=y, w=0.5)
    assert_allclose(results, [6 * y, 4 * x / y, x - y, abs(y), x**0, 2 * x + 2, x**0], rtol=1e-15)


def test_numbers_of_any_size_are_rounded_once(device):
    numbers = [sp.Integer(10) ** 60, sp.Rational(1, 10**50), sp.Float("0.1", 50), sp.Integer(2**70)]
    results = evaluate(device, [A * number for number in numbers], "float64", a=np.ones(1))
    assert results.ravel().tolist() == [1e60, 1e-50, 0.1, 2.0**70]


def test_coordinates_and_sizes_are_those_of_the_array(device):
    out = ps.fields("out: int64[3D]", layout="fzyx")
    value = ps.x_vector(3).dot([1, 10, 100]) + 1000 * out.shape[1]
    result = np.zeros((4, 5, 6), np.int64)
    device.run(compiled(ps.Assignment(out.center, value), ghost_layers=1), out=result)
    x, y, z = np.indices(result.shape)
    assert_array_equal(result, np.pad((x + 10 * y + 100 * z + 5000)[1:-1, 1:-1, 1:-1], 1))


def test_statements_run_in_order(device):
    rule = [
        ps.Assignment(t, A),
        ps.Assignment(A, B),
        ps.Assignment(B, t),
        ps.Assignment(t, 10 * t + A),
        ps.Assignment(c[0], t + B),
    ]
    x, y, z = noise(9), noise(9, seed=1), np.zeros(9)
    expected = [y.copy(), x.copy(), 11 * x + y]
    device.run(compiled(rule), a=x, b=y, c=z)
    assert_array_equal([x, y, z], expected)


def test_augmented_assignments_update_their_target(device):
    rule = [
        ps.Assignment(t, A),
        ps.AddAugmentedAssignment(t, 3),
        ps.SubAugmentedAssignment(A, t - B),
        ps.MulAugmentedAssignment(B, t + 1),
        ps.DivAugmentedAssignment(c[0], 2 * w),
    ]
    x, y, z = noise(9), noise(9, seed=1), noise(9, seed=2)
    expected = [y - 3, y * (x + 4), z / 6]
    device.run(compiled(rule), a=x, b=y, c=z, w=3)
    assert_array_equal([x, y, z], expected)


def test_subexpressions_may_be_numbers_or_conditions(device):
    values = [sp.Piecewise(((A + B) ** 2, A > B), (k, True)) + k * (A + B) for k in (1, 2)]
    temporaries, reduced = sp.cse(values)
    assert any(value.is_Relational for _, value in temporaries)
    out = ps.fields("out(2): float64[1D]")
    rule = ps.AssignmentCollection(ps.Assignment(out.center_vector, reduced), dict(temporaries))
    x, y, result = noise(20), noise(20, seed=1), np.zeros((20, 2))
    device.run(compiled(rule), a=x, b=y, out=result)
    assert_array_equal(result.T, [np.where(x > y, (x + y) ** 2, k) + k * (x + y) for k in (1, 2)])


def test_dummies_of_one_name_stay_apart(device):
    first, second = sp.Dummy("d"), sp.Dummy("d")
    result = np.zeros(1)
    device.run(compiled({first: 5, second: 2, A: first - second}), a=result)
    assert result[0] == 3


def test_depth_is_not_limited_by_pythons_stack(device):
    expr = A
    for _ in range(1500):
        expr = sp.Add(expr, B, evaluate=False)
    assert_array_equal(
        evaluate(device, [expr], "float64", a=np.ones(2), b=np.ones(2)), [[1501] * 2]
    )


def test_a_shared_subexpression_is_translated_once(device):
    # As a tree, this has 2**200 leaves.
    expr = A
    for _ in range(200):
        expr = sp.Add(expr, expr, evaluate=False)
    assert evaluate(device, [expr], "float64", a=np.ones(1)) == 2.0**200


def test_offsets_and_components_may_be_parameters(device):
    src = ps.fields("src(3): float64[1D]")
    shift, q = ps.TypedSymbol("shift", "int32"), sp.Symbol("q")
    kernel = compiled(ps.Assignment(A, src[shift](q + 1)), ghost_layers=2)
    values = noise((9, 3))
    for offset, component in [(-2, 1), (1, -1), (2, 0)]:
        result = np.zeros(9)
        device.run(kernel, a=result, src=values, shift=offset, q=component)
        assert_array_equal(result, np.pad(values[2 + offset : 7 + offset, component + 1], 2))


@pytest.mark.parametrize(
    "name", ["class", "ρ", 'say "hi"', "it's */ \\", "a\nb", "int", "stream", "self", "ctr_0"]
)
def test_any_name_works_for_a_field_a_symbol_and_a_kernel(device, name):
    field, factor = ps.Field.create_generic(name, 1), sp.Symbol(f"{name}!")
    kernel = compiled(ps.Assignment(field[0], factor * field[0]), function_name=name)
    values = np.arange(4.0)
    device.run(kernel, **{name: values, f"{name}!": 2})
    assert (kernel.name, values.tolist()) == (name, [0, 2, 4, 6])
