"""Complex fields, scalars and sums, beside NumPy."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps
from rules import compiled, evaluate, expected_lopsided, lopsided, noise

COMPLEX = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def whole(shape, dtype, seed=0):
    return (noise(shape, seed=seed) + 1j * noise(shape, seed=seed + 100)).astype(dtype)


def cells(dtype):
    return [field() for field in ps.fields(f"a, b: {dtype}[1D]")]


@COMPLEX
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, 1::2], "transposed"])
def test_a_stencil_runs_on_any_strides(device, dtype, view):
    src, dst = whole((40, 70, 134), dtype), whole((40, 70, 134), dtype, seed=1)
    src, dst = (src.T.copy().T, dst) if view == "transposed" else (src[view], dst[view])
    expected = expected_lopsided(src, dst)
    device.run(lopsided(3, dtype), src=src, dst=dst)
    assert_array_equal(dst, expected)


@COMPLEX
def test_functions_agree_with_numpy(device, dtype):
    (a, b), c = cells(dtype), ps.TypedSymbol("c", dtype)
    x, y = np.random.default_rng(0).normal(size=(2, 500, 2)).view(complex)[..., 0].astype(dtype)
    u, v, n = x.astype(complex), y.astype(complex), np.arange(500)
    same_names = ["exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "conjugate"]
    powers = [2, 7, -1, -3, 33, sp.Rational(-3, 2), sp.Rational(1, 3), 2.5]
    cases = {
        **{getattr(sp, name)(a): getattr(np, name)(u) for name in same_names},
        **{
            (a / 4) ** power if power == 33 else a**power: (u / 4) ** 33
            if power == 33
            else u ** float(power)
            for power in powers
        },
        c * a * b - sp.I * a / 3 + 2j: (0.5 - 2j) * u * v - 1j * u / 3 + 2j,
        a / b: u / v,
        a**b: u**v,
        2**a: 2**u,
        sp.re(a) + sp.im(b): u.real + v.imag,
        sp.Abs(a): abs(u),
        sp.Abs(a) ** 2 * b: abs(u) ** 2 * v,
        sp.Abs(a) ** -4: abs(u) ** -4,
        sp.arg(a): np.angle(u),
        sp.sign(a): u / abs(u),
        sp.cot(a): 1 / np.tan(u),
        sp.exp(sp.I * sp.re(a)): np.exp(1j * u.real),
        sp.root(-1, 3) * a: np.exp(1j * np.pi / 3) * u,
        1 / (ps.x_ + 2 * sp.I): 1 / (n + 2j),
        sp.conjugate(ps.table([1j, 2, 3 - 1j])[ps.x_ % 3]): np.array([-1j, 2, 3 + 1j])[n % 3],
        sp.Piecewise((a, sp.Abs(a) < 1), (2, sp.Eq(a, b)), (b, True)): np.where(abs(u) < 1, u, v),
        sp.sqrt(ps.tcast(sp.re(a), dtype)): np.sqrt(u.real + 0j),
    }
    results = evaluate(device, cases, dtype, a=x, b=y, c=0.5 - 2j)
    for result, (expr, expected) in zip(results, cases.items(), strict=True):
        step = np.finfo(dtype).eps
        assert_allclose(result, expected, rtol=150 * step, atol=2 * step, err_msg=str(expr))


@COMPLEX
def test_nothing_overflows_on_the_way_and_zeros_keep_their_side(device, dtype):
    (a, b), huge = cells(dtype), np.finfo(dtype).max ** 0.9
    x = np.array([huge * (3 + 4j), (3 - 4j) / huge, complex(-4, 0.0), complex(-4, -0.0), 0], dtype)
    y = np.array([huge * 1j, 1 / huge, 2, 1j, 2 + 1j], dtype)
    cases = {
        sp.Abs(a): abs(x),
        sp.sqrt(a): np.sqrt(x),
        a / b: x / y,
        a ** sp.Rational(1, 3): x.astype(np.clongdouble) ** (np.longdouble(1) / 3),
    }
    results = evaluate(device, cases, dtype, a=x, b=y)
    assert_allclose(results, [*cases.values()], rtol=300 * np.finfo(dtype).eps)
    edges = (
        np.array([0, 0, 900 + 1j, complex(1, np.nan)], dtype),
        np.array([0, 2j + 1, 1, 1], dtype),
    )
    flags = [sp.Piecewise((1, test(a)), (0, True)) for test in (ps.isnan, ps.isfinite)]
    power, tanh, *tests = evaluate(
        device, [a**b, sp.tanh(a), *flags], dtype, a=edges[0], b=edges[1]
    )
    assert_allclose([*power[:2], tanh[2]], [1, 0, 1], atol=1e-6)
    assert_array_equal(tests, [[0, 0, 0, 1], [1, 1, 1, 0]])


@COMPLEX
def test_real_values_land_on_numpys_side_of_a_cut(device, dtype):
    (a, _), k, t = cells(dtype), sp.Symbol("k"), sp.Symbol("t")
    x = np.array(
        [complex(real, zero) for real in (3, 0.5, -0.5, -3) for zero in (0.0, -0.0)], dtype
    )
    arguments = [
        *(lambda z, k: 1 - z, lambda z, k: z - 1, lambda z, k: z + k, lambda z, k: -1 - z),
        *(lambda z, k: -z, lambda z, k: k * z, lambda z, k: -3 * z),
        *(lambda z, k: z**2 - 1, lambda z, k: 1 - z**2, lambda z, k: (1 - z) * (2 + z)),
    ]
    cases = {
        function(argument(a, k), evaluate=False): same(argument(x, -2))
        for argument in arguments
        for function, same in ((sp.sqrt, np.sqrt), (sp.log, np.log), (sp.arg, np.angle))
    }
    results = evaluate(device, cases, dtype, a=x, k=-2)
    for result, (expr, expected) in zip(results, cases.items(), strict=True):
        assert_allclose(result, expected, atol=1e-6, err_msg=str(expr))
    device.run(compiled([ps.Assignment(t, 1 - a), ps.Assignment(a, sp.sqrt(t))]), a=x)
    assert_allclose(x[0], 2**0.5 * 1j, atol=1e-6)


@COMPLEX
def test_the_ends_of_the_range_have_roots_logarithms_and_signs(device, dtype):
    (a, _), limits = cells(dtype), np.finfo(dtype)
    x = np.array([limits.max * (0.9 - 0.9j), limits.smallest_subnormal * (-1 + 1j), 2j], dtype)
    wide = x.astype(np.clongdouble)
    cases = {
        sp.sqrt(a): np.sqrt(wide),
        sp.log(a): np.log(wide),
        sp.sign(a): wide / abs(wide),
        sp.Piecewise((1, ps.isfinite(a)), (0, True)): [1, 1, 1],
    }
    results = evaluate(device, cases, dtype, a=x)
    assert_allclose(results, np.array([*cases.values()]), rtol=4 * limits.eps)
    assert results[0, 2] == 1 + 1j
    assert_allclose(evaluate(device, [a / sp.conjugate(a)], dtype, a=x[:1]), -1j, atol=1e-5)
    vanishing = [1 / (1 + sp.exp(a)), sp.sech(a), sp.csch(a)]
    assert_array_equal(evaluate(device, vanishing, dtype, a=np.array([800], dtype)), 0)


def test_an_update_in_place_reads_both_old_parts(device):
    (a, b), t = cells("complex64"), sp.Symbol("t")
    rule = [(t, a * b), (t, t * sp.I + 1), (a, a * t)]
    x, y = whole(99, "complex64"), whole(99, "complex64", seed=1)
    expected = x * (x * y * 1j + 1), y * x * (x * y * 1j + 1)
    rule = [*(ps.Assignment(*sides) for sides in rule), sp.codegen.ast.MulAugmentedAssignment(b, a)]
    device.run(compiled(rule), a=x, b=y)
    assert_allclose((x, y), expected, rtol=1e-6)


def test_real_and_complex_fields_of_any_width_mix(device):
    z, phase = ps.fields("z: complex128[1D]"), ps.fields("phase: float32[1D]")
    kernel = compiled({z(): sp.exp(sp.I * phase())})
    values, angles = np.zeros(50, complex), np.linspace(0, 6, 50, dtype="float32")
    device.run(pickle.loads(pickle.dumps(kernel)), z=values, phase=angles)
    assert_allclose(values, np.exp(1j * angles.astype(float)), rtol=1e-15)
    assert [str(own.dtype) for own in kernel.parameters] == ["float32", "complex128"]


def test_a_field_of_fixed_size_takes_its_array(device):
    values = whole((5, 4, 3), "complex64").T
    expected, f = values[..., ::-1] * 1j, ps.Field.create_from_numpy_array("f", values, 1)
    out = np.zeros_like(values)
    g = ps.Field.create_from_numpy_array("g", out, 1)
    device.run(compiled({g(q): sp.I * f(4 - q) for q in range(5)}), f=values, g=out)
    assert_array_equal(out, expected)


@COMPLEX
def test_a_sum_adds_to_its_result(device, dtype):
    (a, b), total = cells(dtype), np.array([1 + 2j], dtype)
    x, y = whole(999, dtype), whole(999, dtype, seed=1)
    rule = ps.AddReductionAssignment(ps.TypedSymbol("total", dtype), sp.conjugate(a) * b)
    device.run(compiled(rule), a=x, b=y, total=total)
    assert total == 1 + 2j + np.vdot(x, y)


@COMPLEX
@pytest.mark.parametrize("borders", ["fixed", "periodic"])
def test_many_steps_give_the_bits_of_calls(device, dtype, borders):
    src, dst = ps.fields(f"src, dst: {dtype}[2D]")
    around = src[1, 0] + src[-1, 0] + src[0, 1] + src[0, -1] - 4 * src()
    kernel = compiled({dst(): src() + ps.TypedSymbol("c", dtype) * around})
    found, options = whole((700, 900), dtype), {"c": 0.1 + 0.05j, "borders": borders}
    expected = found.copy()
    with device.arrays(src=found, dst=found.copy(), a=expected, b=found.copy()) as own:
        kernel.iterate(24, src=own["src"], dst=own["dst"], swap=("src", "dst"), **options)
        for _ in range(12):
            kernel(src=own["a"], dst=own["b"], **options)
            kernel(src=own["b"], dst=own["a"], **options)
    assert_array_equal(found, expected)


def test_a_program_has_complex_temporaries_sums_series_and_points(device):
    u, flux = ps.fields("u, flux: complex128[2D]")
    total, turn = ps.symbols("total turn", dtype="complex128")
    stages = [
        compiled({flux(): turn * u[1, 0]}, ghost_layers=0),
        ps.AddReductionAssignment(total, flux()),
        compiled({u(): flux[0, -1] - total / 1000}, ghost_layers=0),
        ps.Inject(u, points="shots", values="wavelet"),
        ps.Record(u, points="phones", into="traces"),
    ]
    step = ps.Program(stages, temporaries=["flux", "total"], borders="periodic")
    found, turns, wavelet = (
        whole((20, 33), complex),
        np.exp(1j * np.arange(6)),
        whole((6, 1), complex),
    )
    expected, samples, traces = found, [], np.zeros((6, 1), complex)
    for factor, shot in zip(turns, wavelet[:, 0], strict=True):
        moved = factor * np.roll(expected, -1, 0)
        expected = np.roll(moved, 1, 1) - moved.sum() / 1000
        expected[3, 4:6] += shot / 2
        samples.append([expected[3, 4]])
    with device.arrays(u=found, wavelet=wavelet, traces=traces) as arrays:
        step.run(6, turn=ps.Series(turns), shots=[[3, 4.5]], phones=[[3, 4]], **arrays)
    assert_allclose(found, expected, atol=1e-12)
    assert_allclose(traces, samples, atol=1e-12)


def test_stages_must_agree_on_what_is_complex():
    z, pairs = ps.fields("z: complex64[1D]"), ps.fields("z(2): float32[1D]")
    summed = ps.AddReductionAssignment(ps.TypedSymbol("total", "complex64"), z())
    for stages in ([{z(): 1}, {pairs(0): 1}], [summed, {z(): sp.Symbol("total")}]):
        with pytest.raises(ps.KernelConstraintsError, match="declare it alike"):
            ps.Program(stages).run(1, z=np.zeros(3, "complex64"), total=np.zeros(1, "complex64"))


def test_a_derivative_of_a_conjugate_stays_one():
    z = ps.fields("z: complex64[1D]")
    assert ps.fd.expand_diff_full(ps.fd.Diff(sp.conjugate(z()), 0)).has(sp.conjugate)


def refused_rules():
    (a, b), r, t = cells("complex64"), ps.fields("r: float32[1D]"), sp.Symbol("t")
    yield {r(): a}, "is real, but is given a complex value"
    yield [ps.Assignment(t, 1), ps.Assignment(t, a), ps.Assignment(b, t)], "t is real, but"
    yield {sp.Symbol("t", real=True): a, b: 1}, "simplified it as a real one"
    yield {b: sp.Piecewise((1, a < b), (0, True))}, "no order"
    yield {b: sp.floor(a)}, "floor of a complex number"
    yield {r(): ps.tcast(a, "float32")}, "a cast to float32 takes only real numbers"
    yield ps.AddReductionAssignment(t, a), "t is real, but"
    yield ps.MulReductionAssignment(ps.TypedSymbol("p", "complex64"), a), "a sum but no product"


@pytest.mark.parametrize(("rule", "message"), list(refused_rules()))
def test_what_would_lose_an_imaginary_part_is_refused(rule, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.create_kernel(rule)


def test_wrong_arguments_are_refused():
    a, _ = cells("complex64")
    kernel, z = compiled({a: sp.Symbol("w") * ps.TypedSymbol("c", "complex64")}), np.zeros(4, "F")
    for wrong in (np.zeros((4, 2), "float32"), z.astype(complex), z.astype(">c8")):
        with pytest.raises(ps.DtypeError, match="'a' expected dtype complex64"):
            kernel(a=wrong, w=1, c=1)
    with pytest.raises(ValueError, match="with 1 dimensions"):
        kernel(a=z.reshape(2, 2), w=1, c=1)
    with pytest.raises(ps.DtypeError, match="TypedSymbol with a complex dtype"):
        kernel(a=z, w=1j, c=1)
    with pytest.raises(ps.DtypeError, match="'c' expected a number"):
        kernel(a=z, w=1, c="1j")
    assert not z.any()
    kernel(a=memoryview(z), w=2, c=np.complex64(1j))
    assert_array_equal(z, 2j)
