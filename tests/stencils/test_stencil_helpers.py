"""Directions, weights and their pictures."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps

a = sp.Symbol("a")
D3Q19 = [d for d in itertools.product((-1, 0, 1), repeat=3) if 0 in d]


@pytest.mark.parametrize(
    "script",
    [
        "[inverse_direction(d) for d in D3Q19]",
        "[adjacent_directions(d) for d in D3Q19]",
        "[offset_to_direction_string(d) for d in [*D3Q19, (-3, 0, 2), (1,)]]",
        "[inverse_direction_string(d) for d in ('NE', 'C', 'TNW', '2N')]",
        "[list(direction_string_to_offset(d, 2)) for d in ('NW', '2T3W', 'C')]",
        "is_valid(D3Q19, 1), is_valid([(2, 0)], 1), is_valid([(1, 0), (1,)])",
        "is_symmetric(D3Q19), is_symmetric(D3Q19[1:]), have_same_entries(D3Q19, D3Q19[::-1])",
        "dict(zip(*coefficients(2 * f[1, 0] + a * (f[0, -1] - f[0, 0]))))",
        "coefficient_dict(2 * f[1, 0] + a + 3)[1:]",
        "[coefficient_list(2 * f[1, 0] + a * f[0, -1] + 3 * f[2, 1], m) for m in (False, True)]",
        "[coefficient_list(h[1, 0, 0] + a * h[0, -1, 0] + 3 * h[0, 0, 1], m) for m in (0, 1)]",
        "coefficient_list(from_stencil([[1, 2, 3], [4, 5, 6], [7, 8, 9]], f, f, a).rhs)",
        "coefficient_list(from_stencil([[1, 2, 3, 4], [5, 6, 7, 8]], f[1, 0], f).rhs)",
        "coefficient_list(from_stencil([[1, 2, 3], [5, a, 7]], f, f, order='numpy').rhs)",
        "coefficient_list(from_stencil(np.arange(12).reshape(2, 2, 3), h, h).rhs)",
    ],
)
def test_a_helper_gives_what_pystencils_does(script):
    results = []
    for library in (ps, pytest.importorskip("pystencils", minversion="2")):
        names = {
            name: getattr(library.stencil, name)
            for name in ps.stencil.__all__
            if "plot" not in name
        }
        names |= {"f": library.fields("f: [2D]"), "h": library.fields("h: [3D]")}
        names["from_stencil"] = library.assignment_from_stencil
        results.append(eval(script, globals() | names))
    assert results[0] == results[1]


def test_weights_in_numpy_order_are_a_correlation(device):
    rng = np.random.default_rng(0)
    weights, image, result = rng.random((3, 5)), rng.random((9, 9)), np.zeros((9, 9))
    rule = ps.assignment_from_stencil(weights, *ps.fields("f, g"), order="numpy")
    device.run(ps.create_kernel(rule, ghost_layers=[1, 2]).compile(), f=image, g=result)
    windows = np.lib.stride_tricks.sliding_window_view(image, weights.shape)
    assert_allclose(result[1:-1, 2:-2], (windows * weights).sum(axis=(2, 3)))


@pytest.mark.parametrize("weights", [[1, 2, 3], [[1, 2], [3]]])
def test_weights_of_the_wrong_shape_are_refused(weights):
    with pytest.raises(ValueError, match="an axis for each"):
        ps.assignment_from_stencil(weights, *ps.fields("f, g"))


@pytest.fixture
def plt():
    pytest.importorskip("matplotlib").use("agg")
    yield ps.plot
    ps.plot.close("all")


def test_a_field_is_drawn_with_x_to_the_right_and_y_upwards(plt):
    field = np.zeros((4, 2))
    field[3, 1] = 1
    plt.scalar_field(field, cmap="gray")
    plt.gcf().canvas.draw()
    pixels = np.asarray(plt.gcf().canvas.buffer_rgba())[::-1, :, 0]
    places = plt.gca().transData.transform(list(np.ndindex(4, 2))).astype(int)
    assert_array_equal(pixels[places[:, 1], places[:, 0]], 255 * field.ravel())
    assert places[-1][0] > places[0][0] and places[-1][1] > places[0][1]


def test_arrows_stand_in_their_cells(plt):
    position = np.moveaxis(np.indices((6, 4)), 0, -1)
    arrows = plt.vector_field(position, step=2)
    assert_array_equal([arrows.X, arrows.Y], [arrows.U, arrows.V])
    assert plt.vector_field_magnitude(position).get_array()[3, 4] == 5


@pytest.mark.parametrize(
    "name", ["scalar_field", "vector_field", "vector_field_magnitude", "surface_plot"]
)
def test_an_animation_takes_a_step_for_each_frame(plt, name, tmp_path):
    steps = []

    def run():
        steps.append(np.random.default_rng(len(steps)).random((4, 3, 2 if "vector" in name else 1)))
        return steps[-1]

    movie = getattr(plt, f"{name}_animation")(run, frames=2)
    movie.save(tmp_path / "movie.gif", writer="pillow", dpi=20)
    assert len(steps) == 3


def test_the_other_field_plots_show_the_values(plt):
    ramp = np.arange(6.0).reshape(3, 2)
    assert_allclose(plt.scalar_field_alpha_value(ramp, "red").get_array()[..., 3], ramp.T / 5)
    assert plt.scalar_field_contour(ramp).zmax == 5
    assert_allclose(plt.sympy_function(a**2, [1, 2])[0].get_ydata(), [1, 4])
    plt.figure()
    plt.multiple_scalar_fields(np.dstack([ramp, -ramp]))
    assert [i.get_array().sum() for axes in plt.gcf().axes for i in axes.images] == [15, -15]
    plt.figure()
    plt.phase_plot(np.dstack([ramp / 5, 1 - ramp / 5]))
    assert_allclose([i.get_array()[..., 3] for i in plt.gca().images], [ramp.T / 5, 1 - ramp.T / 5])
    with pytest.raises(ValueError, match="Take a slice"):
        plt.scalar_field(np.zeros((3, 3, 3)))


def test_a_stencil_is_labelled_at_its_offsets(plt):
    f = ps.fields("f")
    ps.stencil.plot_expression(a * f[2, 0] - f[0, -1])
    labels = {text.get_text(): text.get_position() for text in plt.gca().texts if text.get_text()}
    assert labels == {"$a$": (2, 0), "$-1$": (0, -1)}
    for options, counts in (({}, [19]), ({"slice": True}, [5, 9, 5])):
        figure = plt.figure()
        ps.stencil.plot(D3Q19, **options)
        assert [sum(bool(t.get_text()) for t in axes.texts) for axes in figure.axes] == counts


def test_without_matplotlib_only_plots_fail_and_name_the_extra():
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from kernroof.stencils import *\n"
        "print(stencil.inverse_direction((1,))); stencil.plot([(1, 0)])"
    )
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.stdout == "(-1,)\n"
    assert "pip install 'kernroof[plot]'" in finished.stderr
