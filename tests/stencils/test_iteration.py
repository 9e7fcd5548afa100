"""Which cells a kernel visits, and in which order."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from rules import compiled, noise

f, g = ps.fields("f, g: float64[2D]")
line = ps.fields("line: float64[1D]")
n = ps.TypedSymbol("n", "int64")
s_ = ps.make_slice


@pytest.mark.parametrize(
    ("options", "cells"),
    [
        ({}, s_[:, :]),
        ({"ghost_layers": ps.AUTO}, s_[:, :]),
        ({"ghost_layers": 2}, s_[2:-2, 2:-2]),
        ({"ghost_layers": [1, (0, 3)]}, s_[1:-1, :-3]),
        ({"ghost_layers": np.array([[2, 0], [1, 1]])}, s_[2:, 1:-1]),
        ({"ghost_layers": 40}, s_[:0, :0]),
        ({"iteration_slice": s_[1:-1, ::2]}, s_[1:-1, ::2]),
        ({"iteration_slice": s_[-3:, 2:-1:3]}, s_[-3:, 2:-1:3]),
        ({"iteration_slice": s_[::-2, -2:3:-5]}, s_[::-2, -2:3:-5]),
        ({"iteration_slice": s_[n::-1, :n:-3]}, s_[3::-1, :3:-3]),
        ({"iteration_slice": s_[2:4:-1, :]}, s_[2:4:-1, :]),
        ({"iteration_slice": s_[2, :]}, s_[2, :]),
        ({"iteration_slice": s_[:, -1]}, s_[:, -1]),
        ({"iteration_slice": s_[4:2, :]}, s_[4:2, :]),
        ({"iteration_slice": s_[n : n + 2, sp.Symbol("m")]}, s_[3:5, 6]),
        ({"iteration_slice": s_[: f.shape[0] - n, :]}, s_[:4, :]),
    ],
    ids=str,
)
def test_chosen_cells_are_visited_once_and_the_others_keep_their_values(device, options, cells):
    values = noise((7, 37))
    expected = values.copy()
    expected[cells] += 1
    device.run(compiled(ps.Assignment(f(), f() + 1), **options), f=values, n=3, m=6)
    assert_array_equal(values, expected)


def test_automatic_ghost_layers_are_the_largest_offset_on_every_side(device):
    src, dst = noise((6, 7)), np.zeros((6, 7))
    device.run(compiled(ps.Assignment(g(), f[2, 0])), f=src, g=dst)
    assert_array_equal(dst, np.pad(src[4:, 2:-2], 2))


def test_a_store_may_have_an_offset(device):
    src, dst = noise((6, 7)), np.zeros((6, 7))
    device.run(compiled(ps.Assignment(g[1, -1], f())), f=src, g=dst)
    assert_array_equal(dst, np.pad(src[1:-1, 1:-1], [(2, 0), (0, 2)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ghost_layers": -1}, "ghost_layers"),
        ({"ghost_layers": 1.5}, "ghost_layers"),
        ({"ghost_layers": [1]}, "2 axes"),
        ({"ghost_layers": [(1, 2, 3), 1]}, "ghost_layers"),
        ({"iteration_slice": s_[1:]}, "iteration_slice has 1 entries"),
        ({"iteration_slice": s_[::0, :]}, "step"),
        ({"iteration_slice": s_[::n, :]}, "step"),
        ({"iteration_slice": s_[0.25:0.5, :]}, "integers"),
        ({"iteration_slice": s_[n * n :, :]}, "iteration_slice"),
        ({"iteration_slice": s_[g() :, :]}, "cannot read a field"),
        ({"iteration_slice": s_[:, :], "ghost_layers": 0}, "only one"),
    ],
    ids=str,
)
def test_an_invalid_choice_of_cells_is_refused(options, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.create_kernel(ps.Assignment(f(), 1), **options)


def test_red_black_updates_run_in_place(device):
    values = noise((9, 40))
    expected = values.copy()
    expected[1:-1:2, 1:-1:2] = values[:-2:2, 1:-1:2] + values[1:-1:2, 2::2]
    rule = ps.Assignment(f(), f["W"] + f["N"])
    device.run(compiled(rule, iteration_slice=s_[1:-1:2, 1:-1:2]), f=values)
    assert_array_equal(values, expected)


def test_a_ghost_layer_is_filled_from_the_same_array(device):
    values = noise((6, 7))
    expected = np.vstack([values[-2], values[1:]])
    rule = ps.Assignment(f(), f[f.shape[0] - 2, 0])
    device.run(compiled(rule, iteration_slice=s_[0, :]), f=values)
    assert_array_equal(values, expected)


def test_one_component_is_computed_from_the_neighbours_of_another(device):
    v, values = ps.fields("v(2): float64[1D]"), noise((50, 2))
    expected = values.copy()
    expected[1:-1, 0] = values[2:, 1] - values[:-2, 1]
    device.run(compiled(ps.Assignment(v(0), v[1](1) - v[-1](1))), v=values)
    assert_array_equal(values, expected)


def test_a_rule_that_depends_on_order_runs_in_order_on_the_cpu():
    # Large enough for several threads, if they were allowed.
    values = noise(1_000_000)
    expected = np.append(np.cumsum(values[:-1]), values[-1])
    compiled(ps.Assignment(line[0], line[0] + line[-1]))(line=values)
    assert_array_equal(values, expected)


@pytest.mark.parametrize("memory", ["C", "F"])
@pytest.mark.parametrize("layout", ["c", "f"])
def test_the_order_is_that_of_the_fields_layout_and_not_the_arrays(layout, memory):
    u, values = ps.fields("u: float64[2D]", layout=layout), noise((6, 7)).copy(memory)
    expected = values.copy()
    cells = [(x, y) for x in range(1, 5) for y in range(1, 6)]
    for x, y in cells if layout == "c" else sorted(cells, key=lambda cell: cell[::-1]):
        expected[x, y] += expected[x - 1, y + 1]
    compiled(ps.Assignment(u(), u() + u[-1, 1]))(u=values)
    assert_array_equal(values, expected)


@pytest.mark.gpu
def test_a_rule_that_is_ordered_along_two_axes_is_refused_on_the_gpu():
    import cupy

    values = cupy.ones((10, 10))
    with pytest.raises(ValueError, match=r"(?s)(?=.*'f')(?=.*order)"):
        compiled(ps.Assignment(f(), f[-1, 0] + f[0, -1]))(f=values)
    assert_array_equal(values.get(), 1)


def test_a_second_write_to_an_element_must_be_allowed(device):
    rule = [ps.Assignment(line[0], 2), ps.Assignment(line[0], line[0] + 1)]
    with pytest.raises(ps.KernelConstraintsError, match="allow_double_writes"):
        ps.create_kernel(rule)
    values = np.zeros(3)
    device.run(compiled(rule, allow_double_writes=True), line=values)
    assert_array_equal(values, 3)
