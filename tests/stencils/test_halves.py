"""float16 and bfloat16: computed in float32, and rounded once at each store."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from rules import compiled, expected_lopsided, lopsided


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    if request.param == "bfloat16":
        pytest.importorskip("ml_dtypes")
    return np.dtype(request.param)


def converted(device, values, dtype):
    src, dst = ps.fields(f"src: {values.dtype}[1D]"), ps.fields(f"dst: {np.dtype(dtype)}[1D]")
    result = np.zeros(len(values), dtype)
    device.run(compiled({dst(): src()}), src=values, dst=result)
    return result


def assert_same(found, expected):
    """The same bits, with all NaNs as one."""
    with np.errstate(invalid="ignore"):
        found, expected = (np.asarray(own).astype("float32") for own in (found, expected))
    assert_array_equal(found, expected)
    assert_array_equal(*(np.signbit(own[~np.isnan(own)]) for own in (found, expected)))


def in_steps(half, shape):
    """Multiples of 1/16, whose sums are exact in float32 and have too many digits for 16 bits."""
    return (np.random.default_rng(0).integers(-2000, 2000, shape) / 16).astype(half)


def test_every_value_is_loaded_exactly(device, half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    assert_same(converted(device, every, "float32"), every)
    assert_same(converted(device, every[::4099], "float64"), every[::4099])


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_a_store_rounds_once_and_ties_to_even(device, half, wide):
    bits = np.arange(np.array(np.inf, half).view(np.uint16), dtype=np.uint16)
    low = bits.view(half).astype("float64")
    middle = (low + np.append(low[1:], 2 * low[-1] - low[-2])) / 2
    middle = middle.astype(wide)
    values = np.concatenate([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    expected = np.concatenate([bits, bits + bits % 2, bits + 1]).view(half)
    assert_same(converted(device, values, half), expected)
    assert_same(converted(device, -values, half), -expected)
    special = np.tile(np.array([np.nan, -np.nan, np.inf, np.finfo(wide).max, -0.0], wide), 8)
    for some in (special, special[:3]):
        expected = np.resize([np.nan, np.nan, np.inf, np.inf, -0.0], len(some))
        assert_same(converted(device, some, half), expected)


@pytest.mark.parametrize("shape", [(5, 3), (9, 77), (70, 67, 259)])
def test_a_stencil_is_computed_in_float32(device, half, shape):
    src, dst = in_steps(half, shape), np.zeros(shape, half)
    expected = expected_lopsided(src.astype("float32"), dst.astype("float32")).astype(half)
    device.run(lopsided(len(shape), half.name), src=src, dst=dst)
    assert_same(dst, expected)


def test_parameters_and_temporaries_keep_their_digits_unless_declared(device, half):
    out = ps.fields("out(4): [1D]")
    w, t, declared = sp.Symbol("w"), sp.Symbol("t"), ps.TypedSymbol("declared", half)
    values = [t - 1, declared - 1, ps.tcast(w, half) - 1, ps.TypedSymbol("given", half) - 1]
    rule = [ps.Assignment(t, w), ps.Assignment(declared, w)]
    kernel = compiled([*rule, *ps.Assignment(out.center_vector, values)], default_dtype=half)
    result = np.ones((20, 4), half)
    device.run(kernel, out=result, w=1 + 2**-13, given=1 + 2**-13)
    assert_same(result[-1], [2**-13, 0, 0, 0])


@pytest.mark.parametrize("borders", ["fixed", "periodic"])
def test_each_of_many_steps_is_rounded(device, half, borders):
    src, dst = ps.fields(f"src, dst: {half}[2D]")
    mean = (src[1, 0] + src[-1, 0] + src[0, 1] + src[0, -1]) / 4
    kernel = compiled({dst(): mean}, ghost_layers=int(borders == "fixed"))
    start = (1 + np.random.default_rng(0).random((1030, 1500))).astype(half)
    expected, steps = start.copy(), 24
    cells = np.s_[1:-1, 1:-1] if borders == "fixed" else np.s_[:]
    for _ in range(steps):
        wide = expected.astype("float32")
        expected[cells] = (
            sum(np.roll(wide, by, axis) for by in (1, -1) for axis in (0, 1))[cells] / 4
        )
    with device.arrays(src=start, dst=start.copy()) as arrays:
        kernel.iterate(steps, swap=("src", "dst"), borders=borders, **arrays)
    assert_same(start, expected)


def test_a_programs_temporary_is_rounded(device, half):
    u, new, third = ps.fields(f"u, new, third: {half}[2D]")
    stages = [{third(): u() / 3}, {new(): third[1, 0] + third[0, 0] + third[0, -1]}]
    stages = [compiled(stage, ghost_layers=0) for stage in stages]
    step = ps.Program(stages, swap=("u", "new"), temporaries=["third"], borders="periodic")
    start = (1 + np.random.default_rng(0).random((200, 300))).astype(half)
    expected = start
    for _ in range(10):
        part = (expected.astype("float32") / 3).astype(half).astype("float32")
        expected = (np.roll(part, -1, 0) + part + np.roll(part, 1, 1)).astype(half)
    with device.arrays(u=start, new=start.copy()) as arrays:
        step.run(10, **arrays)
    assert_same(start, expected)


def test_a_sum_is_taken_in_float32(device, half):
    u, total = ps.fields(f"u: {half}[1D]"), np.zeros(1, "float32")
    kernel = compiled(ps.AddReductionAssignment(sp.Symbol("total"), u()))
    device.run(kernel, u=np.ones(100_001, half), total=total)
    assert total == 100_001
    with pytest.raises(ps.KernelConstraintsError, match="dtype float32"):
        compiled(ps.AddReductionAssignment(ps.TypedSymbol("total", half), u()))


def test_the_two_formats_are_not_taken_for_each_other(half):
    other = "bfloat16" if half.name == "float16" else "float16"
    for dtype in (other, "uint16"):
        with pytest.raises(ps.DtypeError, match=f"expected dtype {dtype}, but got {half}"):
            lopsided(1, dtype)(src=np.zeros(9, half), dst=np.zeros(9, half))


def test_a_result_at_an_odd_address_gets_both_of_its_bytes(device):
    f, values = ps.fields("f: float16[1D]"), np.zeros(201, "uint8")[1:].view("float16")
    values[:] = np.arange(100) * 3.3
    expected = values + np.float16(300)
    device.run(ps.create_kernel(ps.Assignment(f(), f() + 300)).compile(), f=values)
    np.testing.assert_array_equal(values, expected)
