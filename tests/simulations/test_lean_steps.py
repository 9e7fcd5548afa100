"""Long runs leave out work in all steps but their last, and end with the bits of the loop."""

import os

import numpy as np
import pytest

import kernroof.stencils as ps
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from random_steps import SWAP, Simulation, kernel

SEEDS = 24 * int(os.environ.get("KERNROOF_TEST_EFFORT", 1))
# With the steps below, just enough for a shortcut.
SHAPE = (250, 230)


def array_library(target):
    return np if target == "cpu" else pytest.importorskip("cupy")


def loop(own, steps, temporaries, **arguments):
    """Each stage as a call of its own."""
    for step in range(steps):
        if temporaries:
            arguments["most"].fill(-np.inf)
        for stage in own.stages:
            if isinstance(stage, BoundaryHandling):
                stage(gain=arguments["gain"])
            elif not hasattr(stage, "parameters"):
                stage()
            else:
                scalars = {p.name for p in stage.parameters if not p.is_field}
                totals = {"most": arguments["most"].item()} if "most" in scalars else {}
                [arrays] = own.dh.get_kernel_kwargs(stage, **arguments | totals)
                stage(**arrays, step_=step, borders=own.borders)
        own.dh.swap(*SWAP)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_steps_end_with_the_bits_of_the_loop_in_every_cell(target, seed):
    found, expected = (Simulation(seed, SHAPE, target) for _ in range(2))
    own, its = (each.results(array_library(target)) for each in (found, expected))
    steps, scalars = 80 + seed % 2, {"tide": 0.1, "gain": -0.5}
    found.dh.run_steps(found.stages, steps, swap=SWAP, borders=found.borders, **own, **scalars)
    loop(expected, steps, **its, **scalars)
    np.testing.assert_equal(found.state(), expected.state())
    assert own["most"].item() == its["most"].item()
    assert own["total"].item() == pytest.approx(its["total"].item(), rel=1e-13, abs=0)


class Channel:
    def __init__(self, periodic, condition=None, shape=SHAPE):
        self.dh = dh = ps.create_data_handling(shape, periodic)
        for field in dh.add_arrays("u, new, k, flux"):
            dh.cpu_arrays[field.name][...] = np.random.default_rng(0).random(field.shape)
        self.sync = dh.synchronization_function("u")
        self.walls = BoundaryHandling(dh, "u", [(1, 0), (-1, 0), (0, 1), (0, -1)])
        for end in (0, -1) if condition else ():
            self.walls.set_boundary(condition, ps.make_slice[:, end])

    def code(self, stages, steps=500, **options):
        program = ps.Program(stages, swap=SWAP, **options)
        return program.get_c_code(steps=steps, tide=0.1, most=np.zeros(1), **self.dh.cpu_arrays)


@pytest.mark.parametrize(
    ("periodic", "condition", "kind", "is_wrapped"),
    [
        (True, None, "box", True),
        ((True, False), Neumann(), "star", True),
        ((True, False), Neumann(), "box", False),
        (True, None, "coefficient", False),
    ],
    ids=["corners", "walls", "corners at walls", "a field that is not synchronised"],
)
def test_borders_replace_a_synchronization_only_if_no_read_can_tell(
    periodic, condition, kind, is_wrapped
):
    own = Channel(periodic, condition)
    stages = [own.walls, own.sync, kernel(kind, 1)]
    real, lean = (own.code(stages, steps).count("// Stage") for steps in (2, 500))
    assert (lean < real) == is_wrapped


def test_constant_walls_and_watched_reductions_leave_the_kernel_alone():
    own, star = Channel(False, Dirichlet(1)), kernel("star", 1)
    stages = [own.walls, star, kernel("change", 1), kernel("watch", 1)]
    assert own.code(stages, temporaries=["most"]) == own.code([star])
    assert own.code(stages) != own.code([star])


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_callback_and_an_interruption_find_true_steps(is_interrupted):
    found, expected = (Channel((True, False), Neumann(), (400, 300)) for _ in range(2))
    watch = [kernel(kind, 1) for kind in ("star", "change", "watch")]
    results = np.zeros((2, 1))

    def compare(steps):
        for _ in range(steps):
            expected.walls()
            expected.sync()
            results[1] = -np.inf
            for stage in watch:
                expected.dh.run_kernel(stage, tide=0.1, most=results[1])
            expected.dh.swap(*SWAP)
        np.testing.assert_equal(dict(found.dh.cpu_arrays), dict(expected.dh.cpu_arrays))
        assert results[0] == results[1] > 0

    def interrupt(*_):
        raise KeyboardInterrupt

    stages = [found.walls, found.sync, *watch]
    options = {"swap": SWAP, "temporaries": ["most"], "most": results[0], "tide": 0.1}
    if is_interrupted:
        with pytest.raises(KeyboardInterrupt) as stop:
            found.dh.run_steps(stages, 10**6, progress=interrupt, **options)
        compare(stop.value.steps)
    else:
        found.dh.run_steps(stages, 150, every=75, callback=lambda *_: compare(75), **options)


def test_a_result_that_divides_only_a_watched_output_leaves_the_other_quotients_as_they_are():
    u, new, shown = ps.fields("u, new, shown: float64[2D]")
    top, spacing = ps.TypedSymbol("top", "float64"), ps.TypedSymbol("spacing", "float64")
    update = [
        ps.Assignment(new.center, u[1, 0] / spacing + u[0, -1] / spacing),
        ps.Assignment(shown.center, u[1, 0] / top - u[-1, 0] / top),
    ]
    stages = [ps.MaxReductionAssignment(top, u.center), update]
    program = ps.Program(stages, swap=SWAP, temporaries=["top"])
    found, expected = (
        dict(zip([*SWAP, "shown"], np.random.default_rng(0).random((3, *SHAPE)), strict=True))
        for _ in range(2)
    )
    found = program.run(60, spacing=2.1, **found)
    for _ in range(60):
        expected = program.run(1, spacing=2.1, **expected)
    np.testing.assert_equal(dict(found), dict(expected))


@pytest.mark.parametrize("kind", ["across a border", "beside an unread output", "only watched"])
def test_a_sum_of_floats_keeps_its_order(kind):
    dtype = "float32" if kind == "beside an unread output" else "float64"

    def state_after(runs, steps):
        dh = ps.create_data_handling((301, 403), periodicity=True)
        (u, new), shown = dh.add_arrays("u, new", dtype=dtype), dh.add_array("shown")
        dh.cpu_arrays["u"][...] = np.random.default_rng(0).random(u.shape)
        total, sums = ps.TypedSymbol("total", dtype), []
        rule = [ps.AddReductionAssignment(total, (u[1, 0] - u[0, -1]) ** 2)]
        if kind == "beside an unread output":
            rule = [
                ps.Assignment(shown.center, u.center),
                ps.AddReductionAssignment(total, u() ** 2),
            ]
        moved = u[1, 0] + (0 if kind == "only watched" else 10**4 / total)
        stages = [ps.create_kernel(each, ghost_layers=1) for each in (rule, {new.center: moved})]
        stages.insert(0, dh.synchronization_function("u"))
        result = np.zeros(1, dtype)
        for _ in range(runs):
            dh.run_steps(stages, steps, swap=SWAP, temporaries=["total"], total=result)
            sums.append(result.item())
        return dict(dh.cpu_arrays), sums

    (found, sums), (expected, every_sum) = state_after(4, 50), state_after(200, 1)
    np.testing.assert_equal(found, expected)
    assert sums == every_sum[49::50]
