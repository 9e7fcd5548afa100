"""Borders that reflect or hold a constant, against SciPy and NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps

ndimage = pytest.importorskip("scipy.ndimage")

PAIR = ("src", "dst")


def correlation(weights, dtype="float64"):
    src, dst = ps.fields(f"src, dst: {dtype}[{weights.ndim}D]")
    centre = np.array(weights.shape) // 2
    terms = [w.item() * src[tuple(at - centre)] for at, w in np.ndenumerate(weights) if w]
    return ps.create_kernel(ps.Assignment(dst.center, sum(terms)), ghost_layers=0).compile()


def random_weights(random, axes):
    """A few whole numbers, so that sums are exact in any order."""
    weights = np.zeros(2 * random.integers(1, 5, axes) + 1)
    weights.flat[random.choice(weights.size, 5)] = random.integers(1, 3, 5)
    return weights


def options_of(border):
    return {"mode": border} if isinstance(border, str) else {"mode": "constant", "cval": border}


@pytest.mark.parametrize("border", ["reflect", "mirror", -2.5])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_random_stencils_give_what_scipy_does_also_on_arrays_that_they_span(device, axes, border):
    random = np.random.default_rng([axes, len(str(border))])
    weights = random_weights(random, axes)
    kernel = correlation(weights)
    for shape in [(1, 1, 1), (2, 3, 2), (3, 2, 4), (13, 21, 70)]:
        given = random.integers(-9, 10, shape[-axes:]).astype(float)
        once = ndimage.correlate(given, weights, **options_of(border))
        found = np.zeros_like(given)
        with device.arrays(src=given, dst=found) as moved:
            kernel(**moved, borders=border)
        assert_array_equal(found, once)


@pytest.mark.parametrize("border", ["reflect", "mirror", 3])
@pytest.mark.parametrize("shape", [(1500, 1601), (130, 131, 132)])
def test_steps_on_a_large_grid_give_what_scipy_does(device, shape, border):
    weights = np.zeros((5, 3, 3) if len(shape) == 3 else (5, 5))
    weights.flat[[0, weights.size // 2 + 1, -2]] = 1
    expected = np.random.default_rng(0).integers(0, 4, shape).astype(np.float32)
    arrays = {"src": expected.copy(), "dst": np.zeros_like(expected)}
    with device.arrays(**arrays) as moved:
        correlation(weights, "float32").iterate(12, swap=PAIR, **moved, borders=border)
    for _ in range(12):
        expected = ndimage.correlate(expected, weights, **options_of(border))
    assert_array_equal(arrays["src"], expected)


@pytest.mark.parametrize("dtype", ["float16", "int16", "complex64"])
def test_each_axis_has_its_own_border_and_the_later_constant_fills_a_corner(device, dtype):
    src, dst = ps.fields(f"src, dst: {dtype}[2D]")
    rule = ps.Assignment(dst.center, src[-2, 1] + 2 * src[1, -1])
    kernel = ps.create_kernel(rule, ghost_layers=0).compile()
    given = np.random.default_rng(1).integers(0, 9, (6, 7)).astype(dtype)
    given *= 1 + 2j if dtype == "complex64" else 1
    pads = {"reflect": {"mode": "symmetric"}, 4: {"constant_values": 4}, 7: {"constant_values": 7}}
    for borders in itertools.permutations(pads, 2):
        padded = np.pad(given, [(2, 2), (0, 0)], **pads[borders[0]])
        padded = np.pad(padded, [(0, 0), (2, 2)], **pads[borders[1]])
        found = np.zeros_like(given)
        with device.arrays(src=given, dst=found) as moved:
            kernel(**moved, borders=borders)
        assert_array_equal(found, padded[:-4, 3:-1] + 2 * padded[3:-1, 1:-3])


def test_scipys_names_mean_the_same():
    weights, given = np.arange(5.0), np.arange(9.0) ** 2
    kernel, found = correlation(weights), np.zeros(9)
    for mode in ["wrap", "nearest", "constant"]:
        kernel(src=given, dst=found, borders=mode)
        assert_array_equal(found, ndimage.correlate(given, weights, mode=mode))


def test_of_the_closed_borders_only_reflect_conserves_mass_under_a_wide_stencil():
    kernel = correlation(np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256)
    given = np.random.default_rng(2).random((12, 15)) ** 8

    def mass(border):
        arrays = {"src": given.copy(), "dst": np.zeros_like(given)}
        return kernel.iterate(20, swap=PAIR, **arrays, borders=border).sum()

    assert_allclose(mass("reflect"), given.sum(), rtol=1e-13)
    for leaky in ["zero_gradient", "mirror"]:
        assert abs(mass(leaky) / given.sum() - 1) > 1e-3


def test_a_data_handling_takes_a_number_for_the_axes_that_do_not_wrap():
    dh = ps.create_data_handling((8, 9), periodicity=(True, False))
    src, dst = dh.add_array("src"), dh.add_array("dst")
    expected = np.random.default_rng(3).random((8, 9))
    dh.cpu_arrays["src"][1:-1, 1:-1] = expected
    kernel = ps.create_kernel(ps.Assignment(dst.center, src[1, 0] + src[0, -1]))
    dh.run_steps(kernel, 3, swap=PAIR, borders=0)
    for _ in range(3):
        expected = np.roll(expected, -1, 0) + np.pad(expected, [(0, 0), (1, 0)])[:, :-1]
    assert_array_equal(dh.gather_array("src"), expected)


def test_a_large_integer_keeps_all_its_digits():
    kernel, found = correlation(np.array([1, 0, 0]), "int64"), np.zeros(2, np.int64)
    kernel(src=np.array([5, 6]), dst=found, borders=2**62 + 1)
    assert found.tolist() == [2**62 + 1, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"borders": 0.5}, "uint8, which cannot hold"),
        ({"borders": -1}, "uint8, which cannot hold"),
        ({"borders": float("nan")}, "uint8, which cannot hold"),
        ({"borders": 1j}, "or a real number"),
        ({"borders": True}, "or a real number"),
        ({"borders": "symmetric"}, '"reflect", "mirror"'),
        ({"borders": "constant", "cval": 3}, "as in borders=3"),
        ({"border": 3}, "the option is 'borders'"),
    ],
)
def test_what_is_no_border_of_a_field_is_refused(options, message):
    kernel, found = correlation(np.array([1, 0, 0]), "uint8"), np.zeros(4, np.uint8)
    with pytest.raises((TypeError, ValueError), match=message):
        kernel(src=np.ones(4, np.uint8), dst=found, **options)
    assert not found.any()
