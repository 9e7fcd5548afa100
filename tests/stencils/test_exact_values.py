"""Values at the edges of their types, beside Python's exact integers and fractions."""

import itertools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps
from rules import compiled, evaluate

SIGNED = [-(2**63), -(2**62) - 1, -(2**53) - 1, -7, -1, 0, 1, 5, 2**53 + 1, 2**63 - 1]
UNSIGNED = [0, 1, 5, 7, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1]
RELATIONS = {sp.Lt: operator.lt, sp.Le: operator.le, sp.Gt: operator.gt, sp.Ge: operator.ge}
RELATIONS |= {sp.Eq: operator.eq, sp.Ne: operator.ne}

t, n = sp.symbols("t n")


def cell(name, dtype):
    return ps.fields(f"{name}: {dtype}[1D]").center


u, v = cell("u", "uint64"), cell("v", "uint64")
i, j = cell("i", "int64"), cell("j", "int64")
a, b = cell("a", "float32"), cell("b", "float32")


def columns(**values):
    """Every combination of the values, as tuples and as an array for each name."""
    rows = list(itertools.product(*values.values()))
    dtypes = {"u": "uint64", "v": "uint64", "i": "int64", "j": "int64"}
    parts = zip(values, zip(*rows, strict=True), strict=True)
    return rows, {name: np.array(part, dtypes[name]) for name, part in parts}


def assert_right_where_it_fits(device, cases, dtype, rows, arrays):
    limits = np.iinfo(dtype)
    results = evaluate(device, cases, dtype, **arrays)
    for result, (expr, reference) in zip(results.tolist(), cases.items(), strict=True):
        for found, row in zip(result, rows, strict=True):
            expected = reference(*row)
            assert found == expected or not limits.min <= expected <= limits.max, (expr, row)


def test_uint64_is_compared_with_negative_numbers_by_value(device):
    rows, arrays = columns(u=UNSIGNED, i=SIGNED)
    sides = {
        (u, i): lambda u, i: (u, i),
        (sp.Max(u, i), sp.Min(u, i)): lambda u, i: (max(u, i), min(u, i)),
        (u - 6, i): lambda u, i: (u - 6, i),
        (u / 3, i / 2): lambda u, i: (Fraction(u, 3), Fraction(i, 2)),
    }
    cases = list(itertools.product(RELATIONS, sides))
    results = evaluate(device, [relation(*pair) for relation, pair in cases], "bool", **arrays)
    for result, (relation, pair) in zip(results.tolist(), cases, strict=True):
        assert result == [RELATIONS[relation](*sides[pair](*row)) for row in rows], (relation, pair)


def quotient(above, below):
    return Fraction(above, below) if below else 0


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_functions_of_uint64_and_negative_numbers_heed_the_signs(device, dtype):
    cases = {
        sp.Max(u, i): max,
        sp.Min(u, i): min,
        sp.Max(i, 3): lambda u, i: max(i, 3),
        abs(i): lambda u, i: abs(i),
        abs(u - 6): lambda u, i: abs(u - 6),
        sp.sign(u - 6): lambda u, i: (u > 6) - (u < 6),
        u * i: operator.mul,
        i // u: lambda u, i: math.floor(quotient(i, u)),
        u // i: lambda u, i: math.floor(quotient(u, i)),
        sp.ceiling(i / u): lambda u, i: math.ceil(quotient(i, u)),
        ps.int_div(i, u): lambda u, i: int(quotient(i, u)),
        ps.tcast(u / i, dtype): lambda u, i: int(quotient(u, i)),
        ps.int_rem(i, u): lambda u, i: u and i - u * int(quotient(i, u)),
        i % u: lambda u, i: u and i % u,
        u % i: lambda u, i: i and u % i,
        i % 7: lambda u, i: i % 7,
        (u + i) % 7: lambda u, i: (u + i) % 7,
        (u + i) // 2: lambda u, i: (u + i) // 2,
        (u - 6) // 4: lambda u, i: (u - 6) // 4,
    }
    assert_right_where_it_fits(device, cases, dtype, *columns(u=UNSIGNED, i=SIGNED))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_quotients_that_a_compiler_takes_for_comparisons_are_one(device, dtype):
    k, values = cell("k", dtype), np.arange(64, dtype=dtype) % 3
    rules = [ps.int_div(1, k), ps.int_div(k, k), ps.int_rem(1, k)]
    results = evaluate(device, rules, dtype, k=values)
    assert_array_equal(results, [values == 1, values != 0, values == 2])


def test_a_named_product_of_uint64_and_a_negative_number_keeps_its_sign(device):
    out = ps.fields("out(3): float64[1D]")
    rule = {t: u * i, out(0): t, out(1): sp.Piecewise((1, t < 0), (0, True)), out(2): t // 4}
    result = np.zeros((2, 3))
    device.run(compiled(rule), u=np.uint64([5, 5]), i=np.int64([-3, 3]), out=result)
    assert result.tolist() == [[-15, 1, -4], [15, 0, 3]]


def test_sums_of_quotients_are_rounded_exactly(device):
    draw = random.Random(1)
    values = SIGNED + [draw.randrange(-(2**bits), 2**bits) for bits in (40, 55, 61, 62, 63, 63)]
    sums = [
        lambda i, j: i / 1000 + j / (2**31 - 1),
        lambda i, j: i / 3 + j / 5,
        lambda i, j: i / 3 + i / 5,
        lambda i, j: 3 * i / 7 - 4 * j / 7,
        lambda i, j: (i + 2 * j + 1) / 4,
    ]
    roundings = {sp.floor: math.floor, sp.ceiling: math.ceil, lambda x: ps.tcast(x, "int64"): int}
    cases = {
        ours(total(i, j)): lambda i, j, total=total, exact=exact: exact(
            total(*map(Fraction, (i, j)))
        )
        for total, (ours, exact) in itertools.product(sums, roundings.items())
    }
    cases[ps.tcast(i / 3 + j / 5 > j / 2, "int64")] = lambda i, j: 10 * i + 6 * j > 15 * j
    cases[ps.tcast(sp.Eq(i / 3 + j / 5, j / 2), "int64")] = lambda i, j: 10 * i + 6 * j == 15 * j
    assert_right_where_it_fits(device, cases, "int64", *columns(i=values, j=values))


def test_a_named_sum_of_quotients_is_rounded_exactly(device):
    out, times = np.zeros(1, "int64"), np.array([2 * 10**18 + 1])
    rule = {t: i / 3 + j / 5, cell("out", "int64"): sp.floor(t)}
    device.run(compiled(rule, default_dtype="float32"), i=times, j=times, out=out)
    assert out[0] == (2 * 10**18 + 1) * 8 // 15


@pytest.mark.parametrize("value", [i / 10**10 + j / (10**10 + 1), (2**62 + 1) * i / 10**18])
def test_a_quotient_that_is_too_large_to_round_exactly_is_refused(value):
    with pytest.raises(ps.KernelConstraintsError, match="cannot be computed exactly"):
        compiled({cell("out", "int64"): sp.floor(value)})


def test_an_odd_power_keeps_its_sign_beyond_the_odd_floats(device):
    exponents = np.array([0, 1, -3, 2**24, 2**24 + 1, 2**62 + 1])
    signs = [1, -1, -1, 1, -1, -1]
    powers = [(-1) ** i, a**i, sp.cos(sp.pi * i), (-1) ** (n + ps.x_)]
    results = evaluate(device, powers, "float32", i=exponents, a=-np.ones(6, "f"), n=2**24 + 1)
    assert results.tolist() == [signs, signs, signs, [-1, 1] * 3]
    assert evaluate(device, [(-1) ** i], "int8", i=exponents).tolist() == [signs]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_an_untyped_parameter_meets_an_integer_unrounded(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = sorted({low, low + 1, 0, 2, 3, 2**24, 2**24 + 1, high // 3, high - 1, high})
    k, out = cell("k", dtype), ps.fields("out(6): float32[1D]")
    tests = [sp.Piecewise((1, relation(k, n)), (0, True)) for relation in RELATIONS]
    kernel, result = (
        compiled(ps.Assignment(out.center_vector, tests)),
        np.zeros((len(values), 6), "f"),
    )
    assert [str(parameter.dtype) for parameter in kernel.parameters if parameter.name == "n"] == [
        "float32"
    ]
    others = [low - 1, high + 1, high // 3 + 1, 2.5, -0.5, 2**24 + 0.5, 10**30, -math.inf, math.nan]
    for limit in [*values, *others]:
        device.run(kernel, k=np.array(values, dtype), out=result, n=limit)
        assert result.tolist() == [[f(k, limit) for f in RELATIONS.values()] for k in values], limit


def test_float32_elsewhere_in_a_kernel_rounds_no_integers(device):
    k, odd = cell("k", "int32"), 2**24 + 1
    flags, total = ps.fields("flags(5): float32[1D]"), cell("total", "int32")
    tests = [sp.Eq(k, t), k - n < 0, sp.Eq(k, a), k < 2**24 + 0.5, k / i < 1]
    rule = [
        {t: n - 1, total: k + n},
        ps.Assignment(flags.center_vector, [ps.tcast(test, "int8") for test in tests]),
    ]
    arrays = {"flags": np.zeros((2, 5), "f"), "total": np.zeros(2, "int32")}
    inputs = {
        "k": np.int32([odd - 1, odd]),
        "a": np.float32([odd - 1] * 2),
        "i": np.int64([odd] * 2),
    }
    device.run(compiled(rule), n=odd, **arrays, **inputs)
    assert arrays["flags"].tolist() == [[1, 1, 1, 1, 1], [0, 0, 0, 0, 0]]
    assert arrays["total"].tolist() == [2 * odd - 1, 2 * odd]


def test_a_difference_of_times_is_compared_exactly_and_a_product_does_not_wrap(device):
    times = {
        "i": np.array([2**60 + 3, 2**60 + 4]),
        "j": np.array([2**60] * 2),
        "a": np.ones(2, "f"),
    }
    results = evaluate(device, [i - j < n, i * j > 1e30, a > 0], "bool", n=3.5, **times)
    assert results.tolist() == [[True, False], [True, True], [True, True]]


@pytest.mark.parametrize(("dx", "size"), [(1e-20, 1e-30), (1e-19, 1e-30), (1.5e19, 1e30), (0.1, 1)])
def test_a_shared_divisor_overflows_no_sooner_than_the_quotients(device, dx, size):
    values, square = np.float32([size, 0]), np.float32(dx) ** 2
    [result] = evaluate(device, [a / n**2 + 3 * b / n**2], "float32", a=values, b=values, n=dx)
    assert_allclose(result, values / square + 3 * values / square, 3e-7)
    [result] = evaluate(device, [a / dx**2 + b / dx**2], "float32", a=values, b=values)
    assert_allclose(result, 2 * values.astype(float) / dx**2, 3e-7)


def test_an_ordinary_shared_divisor_is_no_division_in_each_cell():
    assert compiled({a: a / n + b / n}).operation_count["divisions"] == 0


def test_sympy_keeps_remainders_of_multiples_of_remainders(device):
    rules = [
        lambda i, j: 3 * (i % 10) % 7,
        lambda i, j: -((i + j) % 10) % 7,
        lambda i, j: (i % 10) * (j % 7) % 7,
        lambda i, j: (2 * (i % 6) + j) % 4,
        lambda i, j: (j * (i % 5) + 6 * (j % 4)) % 3,
        lambda i, j: 4 * (i % 9) % 6,
        lambda i, j: 3 * (i % 7) % 7,
        lambda i, j: (2 * (i % 4) + j) % 4,
        lambda i, j: (i % 7) * (j % 7) % 7,
    ]
    cases = {rule(i, j): rule for rule in rules}
    assert_right_where_it_fits(device, cases, "int64", *columns(i=range(-12, 12), j=range(-8, 8)))


def test_nans_and_infinities_can_be_told(device):
    values = np.float32([np.nan, np.inf, -np.inf, 2, 3e38])
    with np.errstate(all="ignore"):
        cases = {
            ps.isnan(a): np.isnan(values),
            ps.isfinite(a): np.isfinite(values),
            ~ps.isfinite(2 * a): ~np.isfinite(2 * values),
            ps.isnan(sp.sqrt(a)): np.isnan(np.sqrt(values)),
            ps.isnan(i) | ~ps.isfinite(i): np.zeros(5, bool),
            abs(a) < sp.oo: np.isfinite(values),
            ~(abs(a) < sp.oo): ~np.isfinite(values),
            a - 1 > -math.inf: values > -np.inf,
            a <= sp.oo: ~np.isnan(values),
            sp.Eq(a, sp.oo): np.isposinf(values),
            sp.Ne(a, a): np.isnan(values),
        }
    results = evaluate(device, cases, "bool", a=values, i=np.arange(5))
    assert_array_equal(results, list(cases.values()))
    cleaned = [
        sp.Piecewise((a, abs(a) < sp.oo), (0, True)),
        sp.Piecewise((0, ps.isnan(a)), (a, True)),
    ]
    expected = [np.nan_to_num(values, posinf=0, neginf=0), np.where(np.isnan(values), 0, values)]
    assert_array_equal(evaluate(device, cleaned, "float32", a=values), expected)


@pytest.mark.parametrize("layout", ["c", "f"])
def test_a_box_is_summed_plane_by_plane_along_its_slowest_axis(device, layout):
    src, dst = ps.fields("src, dst: float32[3D]", layout=layout)
    offsets = list(itertools.product((-1, 0, 1), repeat=3))
    offsets = offsets if layout == "c" else [offset[::-1] for offset in offsets]
    # These products are exact, so only the order of the additions rounds.
    weights = [2.0 ** -(1 + 5 * at % 7) for at in range(27)]
    terms = list(zip(weights, offsets, strict=True))
    rule = ps.Assignment(dst.center, sum(weight * src[offset] for weight, offset in terms))
    cells = np.random.default_rng(0).random((7, 7, 7), "float32")
    found = np.zeros_like(cells)
    device.run(ps.create_kernel(rule).compile(), src=cells, dst=found)
    expected = sum(w * cells[tuple(slice(1 + by, 6 + by) for by in at)] for w, at in terms)
    assert_array_equal(found[1:-1, 1:-1, 1:-1], expected)
