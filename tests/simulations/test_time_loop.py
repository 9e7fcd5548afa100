"""pystencils' loop of calls with fixed arguments, and its helpers for notebooks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from kernroof.stencils.boundaries import BoundaryHandling, Neumann


def rod():
    dh = ps.create_data_handling((9,))
    u, new = dh.add_arrays("u, new")
    dh.cpu_arrays["u"][...] = np.random.default_rng(0).random(11)
    walls = BoundaryHandling(dh, "u", [(1,), (-1,)])
    for end in (0, -1):
        walls.set_boundary(Neumann(), (end,))
    return dh, walls, ps.create_kernel({new(): (u[-1] + u[1]) / 2}).compile()


@pytest.mark.parametrize("steps", [5, 41])
def test_rounds_and_single_steps_are_the_plain_loop(steps):
    (dh, walls, sweep), loop, events = rod(), ps.TimeLoop(steps=2), []
    for _ in range(2):
        walls.add_fixed_steps(loop)
        loop.add_call(sweep, dh.get_kernel_kwargs(sweep))
        dh.swap("u", "new")
    with pytest.raises(ValueError, match="add_single_step_function"):
        loop.run(steps)
    expected = dh.gather_array("u").copy()
    for _ in range(steps):
        padded = np.pad(expected, 1, "edge")
        expected = (padded[2:] + padded[:-2]) / 2
    for function in (walls, lambda: dh.run_kernel(sweep), lambda: dh.swap("u", "new")):
        loop.add_single_step_function(function)
    loop.add_pre_run_function(lambda: events.append(loop.time_steps_run))
    loop.add_post_run_function(lambda: events.append(loop.time_steps_run))
    loop.run(steps)
    assert_array_equal(dh.gather_array("u"), expected)
    assert events == [0, steps]


def test_a_span_of_time_counts_the_steps_that_it_took():
    loop, calls = ps.TimeLoop(steps=3), []
    loop.add_call(lambda: calls.append(1), {})
    steps, seconds = loop.run_time_span(0.001)
    assert steps == 3 * len(calls) == loop.time_steps_run and seconds >= 0.001


def test_a_notebook_gets_a_player_with_each_frame():
    pytest.importorskip("IPython")
    pytest.importorskip("matplotlib").use("Agg")
    animation = ps.plot.scalar_field_animation(lambda: np.eye(2), frames=2)
    assert ps.jupyter.display_as_html_video(animation).data.count("data:image/png") == 2
