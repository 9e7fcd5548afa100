"""Kernels that are too long to compile as one function, and the limits on their size."""

import numpy as np
import pytest
import sympy as sp

import kernroof
import kernroof.stencils as ps

REACH = 12
WEIGHTS = np.random.default_rng(0).random((2 * REACH + 1, 2 * REACH + 1))
src, dst = ps.fields("src, dst: float64[2D]")
BOX = sp.Add(*(weight * src[j - REACH, i - REACH] for (j, i), weight in np.ndenumerate(WEIGHTS)))


def noise(*shape):
    return np.random.default_rng(1).random(shape)


def box_of(padded):
    windows = np.lib.stride_tricks.sliding_window_view(padded, WEIGHTS.shape)
    return np.einsum("jiyx,yx->ji", windows, WEIGHTS)


@pytest.fixture(scope="module")
def box():
    return ps.create_kernel(ps.Assignment(dst.center, BOX)).compile()


@pytest.mark.parametrize("view", [np.s_[:, :], np.s_[::-1, ::-2]])
def test_a_long_kernel_runs_from_a_table_on_any_layout(box, view):
    given = noise(30, 400)[view]
    result = np.zeros((30, 400))[view]
    box(src=given, dst=result)
    assert "a table of orders" in box.source("cpu", src=given, dst=result)
    np.testing.assert_allclose(result[REACH:-REACH, REACH:-REACH], box_of(given), rtol=1e-13)


@pytest.mark.parametrize(
    ("borders", "mode"),
    [("periodic", "wrap"), ("zero_gradient", "edge"), ("reflect", "symmetric"), (0, "constant")],
)
def test_a_long_kernel_obeys_borders_step_after_step(borders, mode):
    kernel = ps.create_kernel(ps.Assignment(dst.center, BOX), ghost_layers=0).compile()
    given = noise(9, 40)
    expected = box_of(np.pad(box_of(np.pad(given, REACH, mode)), REACH, mode))
    kernel.iterate(2, swap=("src", "dst"), borders=borders, src=given, dst=np.zeros((9, 40)))
    np.testing.assert_allclose(given, expected, rtol=1e-13)


def test_a_long_kernel_reduces():
    total = ps.TypedSymbol("total", "float64")
    given, result = noise(30, 400), np.zeros(1)
    ps.create_kernel(ps.AddReductionAssignment(total, BOX)).compile()(src=given, total=result)
    assert result[0] == pytest.approx(box_of(given).sum(), rel=1e-13)


def test_a_long_kernel_is_analysed(box):
    result = kernroof.analyze(box, src=noise(26, 40), dst=np.zeros((26, 40)))
    assert result.check == "identical"


def test_what_a_gpu_would_take_minutes_to_compile_is_refused():
    terms = (src[j, i] for j in range(60) for i in range(50))
    kernel = ps.create_kernel(ps.Assignment(dst.center, sp.Add(*terms))).compile()
    with pytest.raises(ValueError, match="for a GPU would take minutes; split it"):
        kernel.source("gpu")


def test_too_many_stores_are_refused():
    many = ps.fields("many(1025): float64[1D]")
    with pytest.raises(ps.KernelConstraintsError, match="1025 stores in a cell, and the limit is"):
        ps.create_kernel([ps.Assignment(many(at), at) for at in range(1025)])
