"""The types that kernels compute in: integers, mixed fields, casts and scalars."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from rules import compiled, evaluate, expected_lopsided, lopsided, noise, scaling

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

i, j = (field.center for field in ps.fields("i, j: int64[1D]"))
w = sp.Symbol("w")


def cell(name, dtype):
    return ps.fields(f"{name}: {dtype}[1D]").center


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32", "float64"])
def test_a_stencil_runs_in_every_dtype(device, dtype):
    src, dst = noise((7, 70), dtype), noise((7, 70), dtype, seed=1)
    expected = expected_lopsided(src, dst)
    device.run(lopsided(2, dtype), src=src, dst=dst)
    assert_array_equal(dst, expected)


def test_integer_functions_are_exact_beyond_the_reach_of_floats(device):
    values = [-(2**60) - 1, -8, -7, -1, 0, 1, 7, 8, 2**60 + 1]
    pairs = list(itertools.product(values, [-3, -2, 1, 2, 5]))
    cases = {
        i // j: lambda a, b: a // b,
        (i + j) // 2: lambda a, b: (a + b) // 2,
        sp.ceiling(i / j): lambda a, b: math.ceil(Fraction(a, b)),
        i % j: lambda a, b: a % b,
        ps.int_div(i, j): lambda a, b: int(Fraction(a, b)),
        ps.int_div(-7, 2): lambda a, b: -3,
        ps.int_rem(i, j): lambda a, b: a - b * int(Fraction(a, b)),
        ps.div_ceil(i, j): lambda a, b: math.ceil(Fraction(a, b)),
        ps.ceil_to_multiple(i, j): lambda a, b: b * math.ceil(Fraction(a, b)),
        ps.round_to_multiple_towards_zero(i, j): lambda a, b: b * int(Fraction(a, b)),
        ps.bitwise_and(i, j): lambda a, b: a & b,
        ps.bitwise_or(i, j): lambda a, b: a | b,
        ps.bitwise_xor(i, j): lambda a, b: a ^ b,
        ps.bit_shift_left(j, 40): lambda a, b: b << 40,
        ps.bit_shift_right(i, j + 3): lambda a, b: a >> (b + 3),
        ps.int_power_of_2(j + 50): lambda a, b: 2 ** (b + 50),
        ps.bit_conditional(3, i, j): lambda a, b: b if a & 8 else 0,
        ps.bit_conditional(0, i, j, i): lambda a, b: b if a & 1 else a,
        sp.Max(i, j) + sp.Abs(i) * sp.sign(j): lambda a, b: max(a, b) + abs(a) * (b // abs(b)),
        j**3: lambda a, b: b**3,
    }
    first, second = np.array(pairs).T
    results = evaluate(device, cases, "int64", i=first, j=second)
    for result, (expr, reference) in zip(results, cases.items(), strict=True):
        assert result.tolist() == [reference(a, b) for a, b in pairs], expr


def test_integer_division_never_traps(device):
    lowest = -(2**63)
    expressions = [i // j, i % j, ps.int_div(i, j), ps.int_rem(i, j), sp.ceiling(i / j)]
    results = evaluate(
        device, expressions, "int64", i=np.array([7, -7, lowest]), j=np.array([0, 0, -1])
    )
    assert results.T.tolist() == [[0] * 5, [0] * 5, [lowest, 0, lowest, 0, lowest]]


@pytest.mark.parametrize("value", [i / 2, i / j, (i + j) / 2, 1 / i, i / 3 + j])
def test_a_quotient_of_integers_is_not_stored_to_an_integer_unrounded(value):
    with pytest.raises(ps.KernelConstraintsError, match=r"'out'.*int_div"):
        ps.create_kernel(ps.Assignment(cell("out", "int32"), value))


def test_a_quotient_of_integers_stored_to_a_float_is_not_rounded(device):
    results = evaluate(device, [i / j, i / 2], "float64", i=np.array([7]), j=np.array([-4]))
    assert results.tolist() == [[-1.75], [3.5]]


def test_narrow_integers_are_computed_in_32_bits_and_wrap(device):
    a, b = cell("a", "uint8"), cell("b", "uint8")
    x, y = np.array([200, 255], np.uint8), np.array([100, 255], np.uint8)
    results = evaluate(device, [(a + b) // 2, a + b, b - a], "uint8", a=x, b=y)
    assert results.tolist() == [[150, 255], [44, 254], [156, 0]]
    top = np.array([2**31 - 1], np.int32)
    assert evaluate(device, [cell("a", "int32") + 1], "int32", a=top) == -(2**31)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_floats_become_integers_by_truncating_and_saturating(device, source, dtype):
    values = [-np.inf, -1e30, -300.0, -1.9, -0.5, 0.9, 2.9, 300.0, 2.0**31, 2.0**63, 1e30, np.inf]
    values += [-128.5, -127.5, 127.5, 255.5, 2.0**31 - 128, 2.0**32 - 256, 2.0**64 - 2.0**40]
    a, limits = cell("a", source), np.iinfo(dtype)
    results = evaluate(
        device, [a, ps.tcast(a, dtype)], dtype, a=np.array([*values, np.nan], source)
    )
    expected = [int(min(max(value, limits.min), limits.max)) for value in values] + [0]
    assert results.tolist() == [expected, expected]


def test_an_assignment_is_computed_in_the_widest_float_type_in_it(device):
    one, tiny = np.ones(1, np.float32), np.full(1, 2.0**-30, np.float32)
    a, b, wide = cell("a", "float32"), cell("b", "float32"), cell("wide", "float64")
    residue = sp.UnevaluatedExpr(a + b) - a
    assert evaluate(device, [residue], "float32", a=one, b=tiny) == 0
    assert evaluate(device, [residue], "float64", a=one, b=tiny) == tiny
    assert evaluate(device, [residue * wide], "float32", a=one, b=tiny, wide=np.ones(1)) == tiny


def test_a_cast_rounds_where_it_stands(device):
    a = cell("a", "float64")
    expressions = [ps.tcast(a, "float32"), 3 * ps.tcast(10 * a, "int8"), ps.tcast(a > 0, "int32")]
    results = evaluate(device, expressions, "float64", a=np.array([0.37]))
    assert results.ravel().tolist() == [float(np.float32(0.37)), 9, 1]


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_a_float32_kernel_holds_no_doubles(target):
    a, t = cell("a", "float32"), sp.Symbol("t")
    rule = {t: w * sp.sqrt(a) / 3 + 0.1, a: ps.tcast(t, "dyn") + sp.pi * sp.exp(t) * ps.x_}
    source = compiled(rule).source(target)
    assert "float" in source
    assert "double" not in source


@pytest.mark.parametrize("option", ["default_dtype", "data_type"])
def test_the_default_dtype_applies_to_what_has_none(option):
    src, dst = ps.fields("src: [1D]"), ps.fields("dst: float64[1D]")
    kernel = ps.create_kernel(ps.Assignment(dst[0], w * src[0]), **{option: np.float32})
    dtypes = {parameter.name: str(parameter.dtype) for parameter in kernel.parameters}
    assert dtypes == {"src": "float32", "dst": "float64", "w": "float32"}


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("float32", 0.1, np.float32(0.1)),
        ("float32", np.float64(0.1), np.float32(0.1)),
        ("float64", 3, 3),
        ("float64", True, 1),
        ("float64", np.float32(0.5), 0.5),
        ("float64", np.array(0.5), 0.5),
        ("float64", Fraction(1, 4), 0.25),
        ("float64", sp.Rational(1, 4), 0.25),
        ("int64", 2**62 + 1, 2**62 + 1),
        ("int64", np.int8(-3), -3),
        ("int64", 4.0, 4),
        ("uint64", 2**64 - 1, 2**64 - 1),
    ],
)
def test_a_scalar_is_cast_to_its_declared_type(device, dtype, given, expected):
    dst = np.zeros(1, dtype)
    with device.arrays(src=np.ones(1, dtype), dst=dst) as arrays:
        scaling(dtype)(w=given, **arrays)
    assert dst[0] == expected


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        ("int32", 1.5),
        ("int32", 2**31),
        ("int32", math.nan),
        ("int64", 2**200),
        ("int64", Fraction(2**61 + 1, 2)),
        ("uint8", -1),
        ("float64", "1"),
        ("float64", None),
        ("float64", 1j),
        ("float64", np.complex128(1j)),
        ("float64", np.complex64(1j)),
        ("float64", [1.0, 2.0]),
    ],
)
@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_a_scalar_that_its_type_cannot_hold_is_refused(device, dtype, given):
    dst = np.zeros(1, dtype)
    with pytest.raises((ValueError, TypeError), match="'w'"):
        device.run(scaling(dtype), src=np.ones(1, dtype), dst=dst, w=given)
    assert dst[0] == 0


def test_a_scalar_may_change_on_every_call(device):
    src, dst = noise(100), np.zeros(100)
    for weight in (2.0, 0.0, 1.0, -0.5, math.inf):
        device.run(scaling(), src=src + 100, dst=dst, w=weight)
        assert_array_equal(dst, weight * (src + 100))


def test_quotients_of_integers_are_compared_exactly(device):
    choice = sp.Piecewise((1, i / 3 < j), (0, True))
    numerators = np.array([3 * 2**29 - 1, 3 * 2**29])
    results = evaluate(device, [choice], "float32", i=numerators, j=np.array([2**29] * 2))
    assert results.tolist() == [[1, 0]]


def test_a_common_denominator_that_could_overflow_is_refused():
    value = sp.floor(cell("k", "int64") / i + cell("k", "int64") / j)
    with pytest.raises(ps.KernelConstraintsError, match="cannot be computed exactly"):
        ps.create_kernel(ps.Assignment(cell("out", "int64"), value))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint32"])
def test_a_rounded_mean_of_extreme_integers_does_not_overflow(device, dtype):
    a, b = cell("a", dtype), cell("b", dtype)
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    first, second = np.array(list(itertools.product(ends, ends)), dtype).T
    results = evaluate(device, [(3 * a + 4 * b) // 7], dtype, a=first, b=second)
    assert results.tolist() == [[(3 * x + 4 * y) // 7 for x, y in itertools.product(ends, ends)]]


def test_a_rational_factor_does_not_overflow_on_the_way(device):
    results = evaluate(device, [3 * cell("a", "float64") / 10], "float64", a=np.array([1e308]))
    assert results[0, 0] == pytest.approx(3e307)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("modulus", [3, 1_000_003, 2**31 - 1, 2**61 - 1])
def test_remainders_survive_the_constants_that_sympy_puts_into_them(device, dtype, modulus):
    limits, a = np.iinfo(dtype), cell("a", dtype)
    values = [limits.min, 0, 1, 5000, 2**30 + 1, limits.max // 3, limits.max - 1, limits.max]
    dividends = [lambda a: a - 1, lambda a: -a, lambda a: 7 - 2 * a, lambda a: 3 * a + 1]
    rules = [dividend(a) % modulus for dividend in dividends]
    result = evaluate(device, rules, "int64", a=np.array(values, dtype))
    assert result.tolist() == [[dividend(a) % modulus for a in values] for dividend in dividends]


def test_a_remainder_by_two_to_the_64_keeps_every_bit(device):
    def step(state):
        return (state * 6364136223846793005 + 1442695040888963407) % 2**64

    states = [0, 12345, 2**64 - 1]
    result = evaluate(device, [step(cell("a", "uint64"))], "uint64", a=np.array(states, "uint64"))
    assert result.tolist() == [list(map(step, states))]


def test_quotients_of_large_integers_compare_exactly(device):
    values = [-(2**63), -(2**62), -7, 0, 3, 1000, 3 * 2**52, 1000 * 2**52, 2**62, 2**63 - 1]
    a, b = np.array(list(itertools.product([*values, 3 * 2**52 + 1], values))).T
    result = evaluate(device, [i / 3 > j / 1000, sp.Eq(i / 3, j / 1000)], "bool", i=a, j=b)
    gaps = [Fraction(x, 3) - Fraction(y, 1000) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert result.tolist() == [[gap > 0 for gap in gaps], [gap == 0 for gap in gaps]]


def test_a_float_in_one_branch_does_not_round_the_integers_of_another(device):
    x = cell("x", "float32")
    rules = [sp.Piecewise((i, x > 0), (other, True)) for other in (0.0, w, x)]
    arrays = {"i": np.full(2, 2**60 + 1), "x": np.array([1, -2.5], "float32")}
    result = evaluate(device, rules, "int64", w=7, **arrays)
    assert result.tolist() == [[2**60 + 1, 0], [2**60 + 1, 7], [2**60 + 1, -2]]


@pytest.mark.parametrize(
    "rule", [i & j, i | j, i ^ j, ~i, sp.Piecewise((1, i & ~(j | w)), (0, True))], ids=str
)
def test_logical_operators_are_not_taken_for_bitwise_ones(rule):
    with pytest.raises(ps.KernelConstraintsError, match="bitwise_and"):
        compiled(ps.Assignment(cell("out", "int64"), rule))


def test_numbers_serve_as_conditions(device):
    rules = [sp.Piecewise((1, i), (1, j), (0, True)), sp.Piecewise((1, ~i & (j > 0)), (0, True))]
    result = evaluate(device, rules, "int64", i=np.array([0, 0, 2]), j=np.array([0, 4, 4]))
    assert result.tolist() == [[0, 1, 1], [0, 1, 0]]
