"""`tune`, `analyze` and `show_code` of programs, against counts by hand and the plain loop."""

import json

import numpy as np
import pytest

import kernroof
import kernroof.stencils as ps
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet

#: Two such arrays that change are fused on a CPU from 32 steps on.
SIDE = 1026
INNER = (SIDE - 2) ** 2
STEPS = 40

c, mu, p, old = ps.fields("c, mu, p, old: float32[2D]")
rate = ps.TypedSymbol("rate", "float32")


def laplacian(field):
    return field[1, 0] + field[-1, 0] + field[0, 1] + field[0, -1] - 4 * field.center


def kernel(name, *rule):
    return ps.create_kernel(list(rule), function_name=name, ghost_layers=1).compile()


POTENTIAL = kernel("potential", ps.Assignment(mu.center, c.center**3 - 0.5 * laplacian(c)))
UPDATE = kernel("update", ps.Assignment(c.center, c.center + rate * laplacian(mu)))
WAVE = kernel("wave", ps.Assignment(old.center, 2 * p.center - old.center + rate * laplacian(p)))


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return pytest.importorskip(request.param)


def random(xp, side=SIDE, seed=0):
    return xp.asarray(np.random.default_rng(seed).random((side, side), np.float32) / 10)


def shot(xp, steps):
    program = ps.Program(
        [WAVE, ps.Inject(old, "shots", "wavelet"), ps.Record(old, "phones", "traces")],
        swap=("p", "old"),
    )
    return program, {
        "p": random(xp),
        "old": random(xp, seed=1),
        "rate": ps.Series(np.linspace(0.1, 0.2, steps)),
        "shots": [[500, 500]],
        "wavelet": xp.ones((steps, 1), np.float32),
        "phones": [[502, 500], [20, 30]],
        "traces": xp.zeros((steps, 2), np.float32),
    }


def copies(arguments):
    return {
        name: each.copy() if hasattr(each, "shape") else each for name, each in arguments.items()
    }


def assert_same_arrays(first, second):
    for name in (name for name, each in first.items() if hasattr(each, "shape")):
        assert first[name].tobytes() == second[name].tobytes(), name


def reasons(result):
    return {each["reason"] for each in result.iterate["passes"]}


def test_a_step_has_the_bytes_of_its_sweeps_and_a_floor_without_its_temporary(xp):
    field = random(xp)
    before = field.copy()
    program = ps.Program([POTENTIAL, UPDATE], temporaries=["mu"], borders="periodic")
    result = kernroof.analyze(program, steps=600, c=field, rate=0.01)
    assert_same_arrays({"c": field}, {"c": before})

    run = result.iterate
    stages = [
        (each["name"], each["writes"], each["cells"], each["bytes"]) for each in run["stages"]
    ]
    assert stages == [("potential", ["mu"], INNER, 8 * INNER), ("update", ["c"], INNER, 12 * INNER)]
    assert sum(each["share"] for each in run["stages"]) == pytest.approx(1)
    assert result.flops == sum(each["flops"] for each in run["stages"]) > 12 * INNER
    assert (run["floor"]["bytes"], result.cells, result.check) == (8 * INNER, INNER, "identical")
    assert result.roof_s <= run["sweep_roof_s"] >= run["floor"]["roof_s"]
    assert [stage for each in run["passes"] for stage in each["stages"]] == [0, 1]
    if len(run["passes"]) == 1:
        assert result.bytes == pytest.approx(8 * INNER / run["steps_per_pass"])
        assert "Stages 0 to 1 share a pass of" in repr(result)
    else:
        assert result.bytes == 20 * INNER
        assert "no clear gain" in repr(result)


def test_the_stages_that_the_middle_of_a_run_leaves_out_are_named_with_the_reason():
    dh = ps.create_data_handling((300, 300), periodicity=(True, False))
    u, new, shown = dh.add_arrays("u, new, shown")
    walls = BoundaryHandling(dh, "u", [(1, 0), (-1, 0), (0, 1), (0, -1)])
    walls.set_boundary(Dirichlet(1), ps.make_slice[:, 0])
    most = ps.TypedSymbol("most", "float64")
    stages = [
        walls,
        dh.synchronization_function("u"),
        kernel("watch", ps.MaxReductionAssignment(most, u.center)),
        kernel("heat", ps.Assignment(new(), u() + laplacian(u) / 8), ps.Assignment(shown(), u())),
    ]
    program = ps.Program(stages, swap=("u", "new"), temporaries=["most"])
    result = kernroof.analyze(program, steps=500, **dh.cpu_arrays)

    assert [stage["name"] for stage in result.iterate["stages"]] == ["heat"]
    *_, wall, low, high, watch, heat = result.iterate["omissions"]
    assert "there already" in wall["reason"] and wall["unwritten"] == ["u"]
    assert "periodic borders" in low["reason"] and "periodic borders" in high["reason"]
    assert (watch["name"], watch["stage"], watch["unwritten"]) == ("watch", None, ["most"])
    assert (heat["name"], heat["stage"], heat["unwritten"]) == ("heat", 0, ["shown"])
    text = " ".join(repr(result).split())
    assert "leaves out watch, which writes most: each step writes it anew" in text
    assert "leaves out what stage 0 writes to shown" in text


def test_the_floor_reads_ghost_cells_and_writes_what_takes_turns(xp):
    program, arguments = shot(xp, STEPS)
    before = copies(arguments)
    result = kernroof.analyze(program, steps=STEPS, **arguments)
    assert_same_arrays(arguments, before)
    assert [(each["name"], each["cells"]) for each in result.iterate["stages"]] == [
        ("wave", INNER),
        ("inject", 1),
        ("record", 2),
    ]
    fields, entries = 4 * (3 * INNER + 4 * (SIDE - 2)), 3 * 3 * 8
    assert result.iterate["floor"]["bytes"] == fields + entries
    assert (result.shape, result.check) == ([SIDE, SIDE], "identical")


def test_a_small_grid_and_a_short_run_say_so():
    program = ps.Program([POTENTIAL, UPDATE])
    small = kernroof.analyze(program, c=random(np, 40), mu=random(np, 40), rate=0.01)
    assert reasons(small) == {"the arrays that change have 12.5 KiB, and fusing pays from 2 MiB"}
    assert "Stages 0 to 1 are not fused: the arrays that change" in repr(small)

    def never(step, arrays):
        raise AssertionError

    arguments = {"c": random(np), "mu": random(np), "rate": 0.01}
    short = kernroof.analyze(program, steps=1000, every=2, callback=never, **arguments)
    [reason] = reasons(short)
    assert short.iterate["steps"] == 2 and "too short" in reason


def test_the_stage_that_keeps_a_step_from_being_fused_is_named_in_every_format():
    ordered = kernel("<ordered>", ps.Assignment(mu.center, mu[-1, 0] / 2 + c.center))
    program = ps.Program([UPDATE, ordered])
    result = kernroof.analyze(program, steps=STEPS, c=random(np), mu=random(np), rate=0.01)
    [reason] = reasons(result) - {None}
    assert reason.startswith("in stage 1, its result depends on the order")
    page = kernroof.draw(json.loads(result.to_json())).to_html(None)
    assert reason in repr(result) and reason in page
    assert "<ordered>" in repr(result) and "&lt;ordered&gt;" in page and "<ordered>" not in page


def test_a_run_takes_the_winner_of_a_tuning_and_keeps_its_bits(xp):
    program, arguments = shot(xp, STEPS)
    before, looped = copies(arguments), copies(arguments)
    tuning = program.tune(steps=STEPS, budget=0, **arguments)
    assert_same_arrays(arguments, before)
    assert tuning.trials[0].description == "plain steps"
    assert {trial.check for trial in tuning.trials} == {"identical"}
    assert xp is not np or len(tuning.trials) == 2

    anew, _ = shot(xp, STEPS)
    code = ps.get_code_str(anew, steps=STEPS, **arguments)
    assert code.startswith(f"// {tuning.winner.description}\n")
    fused = anew.run(STEPS, **arguments)
    for step in range(STEPS):
        looped |= program.run(1, first_step=step, **looped)
    assert_same_arrays(fused, looped)


def test_tuning_a_short_run_says_why_it_has_no_choice_and_leaves_long_runs_alone():
    program = ps.Program([POTENTIAL, UPDATE], temporaries=["mu"], borders="zero_gradient")
    arguments = {"c": random(np), "rate": 0.01}
    code = ps.get_code_str(program, **arguments)
    tuning = program.tune(steps=2, **arguments)
    assert len(tuning.trials) == 1 and "too short" in repr(tuning)
    assert ps.get_code_str(program, **arguments) == code


@pytest.mark.gpu
def test_the_code_of_a_fused_run_on_a_gpu_is_one_pass():
    program = ps.Program([POTENTIAL, UPDATE], temporaries=["mu"], borders="periodic")
    arguments = {"c": random(pytest.importorskip("cupy"), 4098), "rate": 0.01}
    assert ps.get_code_str(program, steps=100, **arguments).count("__global__") == 1
    assert ps.get_code_str(program, steps=2, **arguments).count("// Stage") == 2
    tuning = program.tune(steps=100, budget=3, **arguments)
    assert len(tuning.trials) > 1 and "different" not in {trial.check for trial in tuning.trials}


def test_a_stage_that_comes_again_shows_its_code_once():
    program = ps.Program([POTENTIAL, UPDATE, POTENTIAL, UPDATE])
    code = ps.get_code_str(program, c=random(np, 40), mu=random(np, 40), rate=0.01)
    assert code.startswith("// plain steps\n// Stage 0\n")
    assert code.endswith("has the code of stage 0\n// Stage 3 has the code of stage 1\n")


@pytest.mark.parametrize("look", [kernroof.analyze, ps.Program.tune, ps.get_code_str])
def test_what_a_run_would_refuse_is_refused(look):
    program, arguments = shot(np, 3)
    with pytest.raises(TypeError, match="expected steps="):
        look(program, **arguments)
    with pytest.raises(ValueError, match="a row for each of 4 steps"):
        look(program, steps=4, **arguments)
    with pytest.raises(ValueError, match="steps expected an integer from 1"):
        look(program, steps=0, **arguments)


def test_stages_beside_an_obstacle_are_checked_and_listed_in_their_passes():
    ordered = kernel("ordered", ps.Assignment(c.center, (c[-1, 0] + c.center) / 2))
    field = random(np, 3000)
    program = ps.Program([POTENTIAL, UPDATE, ordered])
    result = kernroof.analyze(program, steps=4, c=field, mu=field.copy(), rate=0.01)
    passes = [each["stages"] for each in result.iterate["passes"]]
    assert passes == ([[0, 1], [2]] if "stages 0 to 1" in result.schedule else [[0], [1], [2]])
    [reason] = reasons(result)
    assert reason.startswith("in stage 2, ") and result.check == "identical"
