"""Sweeps that are ordered along one axis, whose columns run in parallel."""

import itertools

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof
import kernroof.stencils as ps
from rules import compiled, noise

s_ = ps.make_slice


def along(axis, cells, rank=3):
    return tuple(cells if own == axis else slice(None) for own in range(rank))


def thomas(axis, dtype):
    """The stages that solve a x[-1] + b x + c x[1] = d along an axis."""
    a, b, c, d, ratio, x = ps.fields(f"a, b, c, d, ratio, x: {dtype}[3D]")
    pivot = b() - a() * ratio.neighbor(axis, -1)
    rules = [
        ({ratio(): c() / b(), x(): d() / b()}, 0),
        ({ratio(): c() / pivot, x(): (d() - a() * x.neighbor(axis, -1)) / pivot}, s_[1:]),
        ({x(): x() - ratio() * x.neighbor(axis, 1)}, s_[-2::-1]),
    ]
    return [ps.create_kernel(rule, iteration_slice=along(axis, cells)) for rule, cells in rules]


def dense_solution(axis, **arrays):
    a, b, c, d = (np.moveaxis(arrays[name], axis, -1).astype(complex) for name in "abcd")
    matrix = sum(v[..., None] * np.eye(d.shape[-1], k=k) for v, k in ((a, -1), (b, 0), (c, 1)))
    return np.moveaxis(np.linalg.solve(matrix, d[..., None])[..., 0], -1, axis)


@pytest.mark.parametrize("seed", range(8))
def test_tridiagonal_systems_are_solved_along_any_axis(device, seed):
    rng, axis = np.random.default_rng(seed), seed % 3
    dtype = ["float64", "float32", "complex128", "float16"][seed // 2]
    shape, order = rng.integers(2, 45, 3), "CF"[seed // 3 % 2]
    unit = 1 + 0.5j if dtype == "complex128" else 1
    arrays = {name: (rng.random(shape) * unit).astype(dtype, order) for name in "abcdx"}
    arrays["b"] += 3
    with device.arrays(**arrays) as moved:
        ps.Program(thomas(axis, dtype), temporaries=["ratio"]).run(1, **moved)
    assert_allclose(arrays["x"], dense_solution(axis, **arrays), atol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint8", "int64"])
@pytest.mark.parametrize(("axis", "step"), [(0, -1), (1, 1), (2, 1), (2, -1)])
def test_running_sums_of_many_columns_are_those_of_numpy(device, axis, step, dtype):
    f, values = ps.fields(f"f: {dtype}[3D]"), noise((70, 90, 131), dtype)
    turned = along(axis, s_[::step])
    expected = np.cumsum(values[turned], axis, dtype)[turned]
    cells = along(axis, s_[1:] if step > 0 else s_[-2::-1])
    device.run(compiled({f(): f() + f.neighbor(axis, -step)}, iteration_slice=cells), f=values)
    assert_array_equal(values, expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("vertical", ["fixed", "periodic", "zero_gradient"])
def test_columns_keep_their_order_under_borders(device, vertical, order):
    u, k = ps.fields("u, k: int64[2D]")
    kernel = compiled({u(): u[0, 1] + k[1, 0] - k[-1, 0]}, iteration_slice=s_[:, -2:0:-1])
    arrays = {name: noise((700, 300), "int64", ord(name)).copy(order) for name in "uk"}
    expected, slope = arrays["u"].copy(), np.roll(arrays["k"], -1, 0) - np.roll(arrays["k"], 1, 0)
    beyond = {"fixed": 299, "periodic": 1, "zero_gradient": 298}[vertical]
    for level in [*range(298, 0, -1)] * 2:
        expected[:, level] = expected[:, level + 1 if level < 298 else beyond] + slope[:, level]
    with device.arrays(**arrays) as moved:
        kernel.iterate(2, borders=("periodic", vertical), **moved)
    assert_array_equal(arrays["u"], expected)


def test_a_column_may_reach_far_back_and_reduce(device):
    u, total = ps.fields("u: int64[2D]"), ps.TypedSymbol("total", "int64")
    for distance, reduces in [(20, False), (1, True)]:
        rule = [ps.Assignment(u(), u() + u[0, -distance])]
        rule += [ps.AddReductionAssignment(total, u())] * reduces
        values, result = noise((900, 300), "int64"), np.zeros(1, "int64")
        expected = values.copy()
        for level in range(distance, 300):
            expected[:, level] += expected[:, level - distance]
        device.run(compiled(rule, iteration_slice=s_[:, distance:]), u=values, total=result)
        assert_array_equal(values, expected)
        assert result == reduces * expected[:, distance:].sum()


@pytest.mark.parametrize("steps", [(-1, 1), (1, -1), (-2, -1)])
def test_a_rule_that_is_ordered_along_two_axes_follows_the_signs_of_its_steps(steps):
    u, values = ps.fields("u: int64[2D]"), noise((8, 9), "int64")
    cells = tuple(s_[1:-1:step] if step > 0 else s_[-2:0:step] for step in steps)
    expected = values.copy()
    for x, y in itertools.product(range(8)[cells[0]], range(9)[cells[1]]):
        expected[x, y] = expected[x + 1, y] - expected[x, y - 1] + expected[x - 1, y + 1]
    compiled({u(): u[1, 0] - u[0, -1] + u[-1, 1]}, iteration_slice=cells)(u=values)
    assert_array_equal(values, expected)


@pytest.mark.parametrize("borders", ["fixed", "periodic", "mirror"])
def test_the_direction_means_nothing_to_independent_cells(device, borders):
    u, new = ps.fields("u, new: float32[2D]")
    rule, found = {new(): (u[1, 0] + 2 * u[0, -1] + u[0, 1]) / 4 + ps.y_}, []
    for cells in (s_[1:-1, 1:-1], s_[-2:0:-1, -2:0:-1]):
        kernel, arrays = compiled(rule, iteration_slice=cells), noise((2, 600, 1000), "float32")
        back = compiled({u(): new[-1, 0] - new[0, 1] / 2}, iteration_slice=cells)
        with device.arrays(u=arrays[0], new=arrays[1]) as moved:
            ps.Program([kernel, back], borders=borders).run(16, **moved)
            kernel.iterate(32, swap=("u", "new"), borders=borders, **moved)
        found.append(arrays[0])
    assert_array_equal(*found)


def test_a_neighbour_that_is_new_only_backwards_is_no_second_stage():
    u, out = ps.fields("u, out: float64[1D]")
    rule = [ps.Assignment(u(), 2 * sp.Symbol("w")), ps.Assignment(out(), u[1])]
    for cells in (s_[:-1], s_[-2::-1]):
        with pytest.raises(ps.KernelConstraintsError, match="mix old values"):
            ps.create_kernel(rule, iteration_slice=cells)
    ps.create_kernel(rule[::-1], iteration_slice=s_[:-1])
    with pytest.raises(ps.KernelConstraintsError, match="mix old values"):
        ps.create_kernel(rule[::-1], iteration_slice=s_[-2::-1])


def test_a_buffer_is_filled_in_the_order_of_the_slice():
    u = ps.fields("u: float64[2D]")
    buffer = ps.fields("buffer: float64[1D]", field_type=ps.FieldType.BUFFER)
    values, packed, cells = noise((5, 7)), np.zeros(15), s_[::-1, -2::-2]
    compiled({buffer(): u()}, iteration_slice=cells)(u=values, buffer=packed)
    assert_array_equal(packed, values[cells].ravel())


@pytest.mark.parametrize(("axis", "words"), [(0, "vectors of"), (2, "columns at a time")])
def test_columns_get_vectors_on_a_cpu_and_a_thread_each_on_a_gpu(axis, words):
    arrays = {name: np.ones((64, 64, 64)) for name in ("a", "b", "c", "d", "ratio", "x")}
    forward = thomas(axis, "float64")[1].compile()
    assert words in forward.source("cpu", **arrays).splitlines()[0]
    assert "a column per thread" in forward.source("gpu", **arrays).splitlines()[0]


def test_a_temporary_must_have_been_written_where_its_recurrence_starts():
    arrays = {name: np.ones((3, 4, 5)) for name in "abcdx"}
    with pytest.raises(ValueError, match=r"'ratio' is read at \[0, 0, 0\]"):
        ps.Program(thomas(2, "float64")[1:], temporaries=["ratio"]).run(1, **arrays)


@pytest.mark.parametrize("step", [1, -1])
def test_a_temporary_recurrence_may_start_from_a_constant_border(device, step):
    image, sums, out = ps.fields("image, sums, out: int64[2D]")
    running = {sums(): image() + sums[0, -step]}
    stages = [ps.create_kernel(running, iteration_slice=s_[:, ::step]), {out(): sums()}]
    arrays = {name: noise((3, 20, 37), "int64") for name in ("image", "out")}
    with device.arrays(**arrays) as moved:
        ps.Program(stages, temporaries=["sums"], borders=5).run(2, **moved, batch_axes=1)
        with pytest.raises(ValueError, match="'sums' is read at"):
            ps.Program(stages, temporaries=["sums"], borders=(5, "reflect")).run(
                1, **moved, batch_axes=1
            )
    assert_array_equal(arrays["out"][..., ::step], 5 + arrays["image"][..., ::step].cumsum(-1))


@pytest.mark.parametrize("order", "CF")
def test_a_program_of_columns_has_the_bits_of_its_calls(device, order):
    """A GPU takes all its stages in one launch, whose arrays and scalars change in each step."""
    d = ps.fields("d: float32[3D]")
    stages = [ps.create_kernel({d(): d() + ps.step_}), *thomas(2, "float32")]
    rng, found = np.random.default_rng(0), []
    start = {name: rng.random((37, 41, 70), "float32") + 3 * (name == "b") for name in "abcdx"}
    for is_program in (False, True):
        arrays = {name: array.copy(order) for name, array in start.items()}
        with device.arrays(ratio=arrays["x"].copy(order), **arrays) as moved:
            if is_program:
                ps.Program(stages, swap=("d", "x"), temporaries=["ratio"]).run(4, **moved)
            for step in range(0 if is_program else 4):
                for stage in stages:
                    stage.compile()(step_=step, **moved)
                moved["d"], moved["x"] = moved["x"], moved["d"]
        found.append(arrays)
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("axis", [0, 2])
def test_an_analysis_does_not_count_as_read_what_a_column_has_written(device, axis):
    arrays = {name: np.ones((40, 40, 40)) + 3 * (name == "b") for name in [*"abcdx", "ratio"]}
    with device.arrays(**arrays) as moved:
        result = kernroof.analyze(thomas(axis, "float64")[1], **moved)
    assert result.bytes == 8 * 40 * 40 * (6 * 39 + 2)


def test_columns_work_in_batches_and_beside_profiles_and_sums_along_axes(device):
    u, weight = ps.fields("u: float64[2D]"), ps.fields("weight: float64[1D]", axes="y")
    total, cells = ps.fields("total: float64[1D]", axes="x"), s_[:, -2::-1]
    sweep = ps.create_kernel({u(): u[0, 1] + weight() * u()}, iteration_slice=cells)
    adding = ps.create_kernel(ps.AddReductionAssignment(total(), u()), iteration_slice=cells)
    values, weights, sums = noise((3, 40, 50)), noise(50), np.zeros(40)
    expected = np.cumsum((values * [*weights[:-1], 1])[..., ::-1], -1)[..., ::-1]
    with device.arrays(u=values[0].copy(), weight=weights, total=sums) as moved:
        ps.Program([sweep, adding]).run(1, **moved)
    device.run(sweep.compile(), u=values, weight=weights, batch_axes=1)
    assert_array_equal(values, expected)
    assert_array_equal(sums, expected[0, :, :-1].sum(1))
