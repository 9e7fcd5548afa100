"""Reductions along axes have the bits of one tree, which NumPy builds here."""

import numpy as np
import pytest

import kernroof.stencils as ps

f, g = ps.fields("f, g: float64[2D]")
rows, columns = (
    ps.fields("rows: float64[1D]", axes="x"),
    ps.fields("columns: float64[1D]", axes="y"),
)
add = ps.AddReductionAssignment


def pairwise(terms, axis):
    terms = np.moveaxis(terms, axis, 0)
    while len(terms) > 1:
        even = len(terms) // 2 * 2
        terms = np.concatenate([terms[0:even:2] + terms[1:even:2], terms[even:]])
    return terms[0]


@pytest.mark.parametrize("seed", range(24))
def test_sums_along_any_axes_of_any_layout_have_the_bits_of_the_tree(device, seed):
    random = np.random.default_rng(seed)
    kept = ["x", "y", "z", "xy", "xz", "yz"][seed % 6]
    dtype = ["float32", "float64", "complex64"][seed // 6 % 3]
    longest = random.choice([9, 70, 600, 5000])
    shape = random.permutation([random.integers(longest // 2, longest), *random.integers(1, 40, 2)])
    values = random.normal(size=(2, *shape))
    values = (values[0] + 1j * values[1] if dtype == "complex64" else values[0]).astype(dtype)
    order = random.permutation(3)
    values = values.transpose(order).copy().transpose(np.argsort(order))[:: random.choice([1, -1])]
    expected = values
    for axis in (2, 1, 0):
        expected = expected if "xyz"[axis] in kept else pairwise(expected, axis)
    old = random.normal(size=expected.shape).astype(dtype)
    found = old.copy()
    source = ps.fields(f"source: {dtype}[3D]")
    result = ps.fields(f"result: {dtype}[{len(kept)}D]", axes=kept)
    device.run(ps.create_kernel(add(result(), source())).compile(), source=values, result=found)
    np.testing.assert_array_equal(found, old + expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_counts_and_products_share_a_kernel(device, axis):
    low, high, product = ps.fields("low, high, product: float32[1D]", axes=1 - axis)
    count, half = ps.fields("count: int32[1D]", axes=1 - axis), ps.fields("half: float16[2D]")
    rules = [
        ps.MinReductionAssignment(low(), half()),
        ps.MaxReductionAssignment(high(), half()),
        ps.MulReductionAssignment(product(), ps.tcast(half() > -3, "float32") * 2 - 1),
        add(count(), half() > 0),
    ]
    values = np.random.default_rng(0).normal(size=(700, 1100)).astype(np.float16)
    values[5, 7], length = np.nan, values.shape[1 - axis]
    starts = {"low": np.inf, "high": -np.inf, "product": 1}
    found = {name: np.full(length, start, np.float32) for name, start in starts.items()}
    found["count"] = np.zeros(length, np.int32)
    device.run(ps.create_kernel(rules).compile(), half=values, **found)
    np.testing.assert_array_equal(found["low"], values.min(axis))
    np.testing.assert_array_equal(found["high"], values.max(axis))
    np.testing.assert_array_equal(found["product"], np.where(values > -3, 1, -1).prod(axis))
    np.testing.assert_array_equal(found["count"], (values > 0).sum(axis))


def test_terms_have_neighbours_coordinates_profiles_and_a_slice(device):
    values, weights = (np.random.default_rng(0).integers(99, size=n) * 1.0 for n in ((30, 50), 50))
    rule = ps.SubReductionAssignment(rows(), (f[1, 0] - f[0, -1]) * columns() + ps.y_)
    kernel = ps.create_kernel(rule, iteration_slice=ps.make_slice[2:-1, 1::2]).compile()
    found, expected = np.zeros((2, 30))
    device.run(kernel, f=values, columns=weights, rows=found)
    terms = (values[3:, 1::2] - values[2:-1, :-1:2]) * weights[1::2] + np.arange(1, 50, 2)
    expected[2:-1] = -terms.sum(axis=1)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (3, 1)])
def test_an_axis_may_have_one_cell_or_none(device, shape):
    found = np.ones(shape[0])
    device.run(ps.create_kernel(add(rows(), f())).compile(), f=np.ones(shape), rows=found)
    assert (found == 1 + shape[1]).all()


@pytest.mark.parametrize(("shape", "steps"), [((6, 8), 3), ((512, 1024), 40)])
def test_a_program_takes_away_the_mean_of_each_row(device, shape, steps):
    stages = [
        ps.Assignment(rows(), 0),
        add(rows(), f()),
        ps.create_kernel(ps.Assignment(g(), f[1, 0] - rows() / shape[1]), ghost_layers=0),
    ]
    program = ps.Program(stages, swap=("f", "g"), temporaries=["rows"], borders="periodic")
    expected = np.random.default_rng(0).random(shape)
    arrays = {"f": expected.copy(), "g": np.zeros(shape)}
    device.run(lambda **moved: program.run(steps, **moved), **arrays)
    for _ in range(steps):
        expected = np.roll(expected, -1, 0) - pairwise(expected, 1)[:, None] / shape[1]
    np.testing.assert_array_equal(arrays["fg"[steps % 2]], expected)


def test_iterate_combines_the_terms_of_all_steps(device):
    found, kernel = np.zeros(4), ps.create_kernel(add(rows(), f())).compile()
    device.run(lambda **moved: kernel.iterate(5, **moved), f=np.ones((4, 7)), rows=found)
    assert (found == 35).all()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([add(rows(), f()), ps.Assignment(g(), f())], "make another kernel"),
        ([add(rows(), f()), add(columns(), f())], "along the same axes"),
        ([add(rows(), f() * rows())], "cannot also read"),
        ([add(rows[1], f())], "own element"),
        ([add(rows(), 1)], "an axis that the result lacks"),
        ([add(ps.fields("small: float16[1D]", axes="x")(), f())], "16 bits"),
        ([ps.MaxReductionAssignment(ps.fields("z: complex64[1D]", axes=0)(), f())], "no max"),
    ],
)
def test_what_has_no_one_meaning_is_refused(rules, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.create_kernel(rules)


def test_a_result_shares_no_memory_and_terms_cross_no_border():
    values, kernel = np.ones((4, 4)), ps.create_kernel(add(rows(), f[0, 1])).compile()
    with pytest.raises(ValueError, match="'rows' overlaps 'f'"):
        kernel(f=values, rows=values[0])
    with pytest.raises(ValueError, match="cannot read across a border"):
        kernel(f=values, rows=np.zeros(4), borders="periodic")
    assert (values == 1).all()
