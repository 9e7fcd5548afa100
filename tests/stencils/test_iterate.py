"""`iterate`, `tune` and `borders=`, against plain stepping and NumPy."""

import _thread
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import kernroof
import kernroof.stencils as ps
from paths import ROOT

PAIR = ("src", "dst")
W = sp.Symbol("w")


def compiled(assignments, **options):
    return ps.create_kernel(assignments, **options).compile()


def star(f, radius=1):
    axes = range(f.spatial_dimensions)
    return sum(f.neighbor(a, s * r) for a in axes for s in (1, -1) for r in range(1, radius + 1))


def jacobi(dtype="float64", **options):
    src, dst = ps.fields(f"src, dst: {dtype}[2D]")
    return compiled(ps.Assignment(dst.center, W * star(src)), **options)


def random_arrays(names, shape, dtype="float64"):
    """Each has ghost cells of its own."""
    random = np.random.default_rng(1)
    return {name: random.random(shape).astype(dtype) for name in names}


def rule(kind):
    """Assignments, swaps, and the shape of the arrays."""
    src, dst, c, u, u_new, v, v_new, prev = ps.fields(
        "src, dst, c, u, u_new, v, v_new, prev: float32[2D]"
    )
    a, b = ps.fields("src, dst: float64[3D]")
    f, g = ps.fields("src(2), dst(2): float64[2D]")
    line, next_line = ps.fields("src, dst: float64[1D]")
    box = sum(a[i, j, k] for i in (-1, 0, 1) for j in (-1, 0, 1) for k in (-1, 0, 1))
    reaction = u.center * v.center**2
    assignments, swaps, shape = {
        "line": ({next_line.center: star(line) / 2}, [PAIR], (1001,)),
        "star": ({b.center: star(a) / 6}, [PAIR], (19, 23, 37)),
        "box": ({b.center: box / 27}, [PAIR], (13, 18, 35)),
        "asymmetric": ({dst.center: (src[2, 0] + src[0, -1] + src[1, 1]) / 3}, [PAIR], (45, 131)),
        "radius": ({dst.center: star(src, 3) / 12}, [PAIR], (47, 129)),
        "nonlinear": ({dst.center: sp.Min(star(src) / 3, sp.sqrt(src.center))}, [PAIR], (40, 77)),
        "coefficient": ({dst.center: c[1, 0] * star(src) / 4 + c.center}, [PAIR], (41, 70)),
        "components": ({g(0): (f[1, 0](1) + f(0)) / 2, g(1): f[0, -1](0)}, [PAIR], (33, 50, 2)),
        "coupled": (
            {u_new.center: star(u) / 4 - reaction / 9, v_new.center: star(v) / 5 + reaction / 9},
            [("u", "u_new"), ("v", "v_new")],
            (50, 91),
        ),
        "wave": (
            {dst.center: 2 * u.center - prev.center + c.center * (star(u, 2) - 8 * u.center) / 9},
            [("prev", "u", "dst")],
            (52, 83),
        ),
        "leapfrog in two arrays": ({dst.center: star(src) / 2 - dst.center}, [PAIR], (30, 41)),
    }[kind]
    return compiled(assignments), swaps, shape


KINDS = [
    *("line", "star", "box", "asymmetric", "radius", "nonlinear", "coefficient", "components"),
    *("coupled", "wave", "leapfrog in two arrays"),
]


def arrays_for(kernel, shape):
    fields = [parameter for parameter in kernel.parameters if parameter.is_field]
    return random_arrays([field.name for field in fields], shape, str(fields[0].dtype))


def rotate(arguments, swaps):
    for names in swaps:
        arguments.update(
            zip(names, [arguments[name] for name in (*names[1:], names[0])], strict=True)
        )


def assert_iterates_as_a_loop(device, kernel, steps, swaps, arrays, **options):
    """After one more call, no cell is scratch, so whole arrays are compared."""
    expected = {name: array.copy() for name, array in arrays.items()}
    with device.arrays(**expected) as moved:
        for _ in range(steps + 1):
            kernel(**moved, **options)
            rotate(moved, swaps)
    with device.arrays(**arrays) as moved:
        results = kernel.iterate(steps, swap=swaps, **moved, **options)
        for _ in range(steps):
            rotate(moved, swaps)
        assert all(result is moved[names[-2]] for result, names in zip(results, swaps, strict=True))
        kernel(**moved, **options)
    for name in arrays:
        assert arrays[name].tobytes() == expected[name].tobytes(), name


@pytest.mark.parametrize("borders", ["fixed", "periodic", "zero_gradient"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_rule_gives_the_bits_of_a_loop(device, kind, borders):
    kernel, swaps, shape = rule(kind)
    for steps in (0, 1, 37):
        arrays = arrays_for(kernel, shape)
        assert_iterates_as_a_loop(device, kernel, steps, swaps, arrays, borders=borders)


@pytest.mark.parametrize("ghost_layers", [0, 1])
def test_a_grid_larger_than_the_caches_gives_the_bits_of_a_loop(device, ghost_layers):
    arrays = random_arrays(PAIR, (2051, 2307))
    kernel, borders = jacobi(ghost_layers=ghost_layers), ("periodic", "zero_gradient")
    assert_iterates_as_a_loop(device, kernel, 21, [PAIR], arrays, w=0.25, borders=borders)


def test_thousands_of_steps_that_cannot_be_fused_give_the_bits_of_a_loop(device):
    kernel, swaps, shape = rule("leapfrog in two arrays")
    assert_iterates_as_a_loop(device, kernel, 2001, swaps, arrays_for(kernel, shape))


@pytest.mark.gpu
@pytest.mark.parametrize("steps", [4001, 30_001])
def test_a_run_that_starts_while_its_pass_compiles_gives_the_bits_of_a_loop(
    steps, tmp_path, monkeypatch
):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setenv("KERNROOF_CACHE_DIR", str(tmp_path))
    arrays, reports = {name: cupy.zeros((5000, 5001)) for name in PAIR}, []
    result = counter().iterate(steps, **arrays, progress=lambda done, _: reports.append(done))
    assert result is arrays["dst"] and bool((result[1:-1, 1:-1] == steps).all())
    assert reports == sorted(reports) and reports[-1] == steps


VIEWS = {
    "transposed": lambda a, b: (a.T, b.T),
    "reversed": lambda a, b: (a[::-1, ::-1], b[::-1, ::-1]),
    "misaligned": lambda a, b: (a[:, 1:-2], b[:, 3:]),
    "unlike": lambda a, b: (a[:45, :45], b[::2, ::2].T),
    "interleaved": lambda a, b: (a[:, 0::2], a[:, 1::2]),
}


@pytest.mark.parametrize("borders", ["fixed", "periodic"])
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides_give_the_bits_of_a_loop(device, view, borders):
    arrays = dict(zip(PAIR, VIEWS[view](*random_arrays(PAIR, (90, 90)).values()), strict=True))
    assert_iterates_as_a_loop(device, jacobi(), 13, [PAIR], arrays, w=0.25, borders=borders)


def test_a_slice_with_steps_is_stepped_plainly(device):
    kernel = jacobi(iteration_slice=ps.make_slice[1:-1:2, 2:-1:3])
    assert_iterates_as_a_loop(device, kernel, 9, [PAIR], random_arrays(PAIR, (20, 31)), w=0.3)


@pytest.mark.parametrize("layout", ["c", "f"])
@pytest.mark.parametrize("shape", [(2, 1), (9, 40), (700, 801)])
@pytest.mark.parametrize("borders", [("periodic", "zero-gradient"), ("fixed", "periodic")])
def test_a_call_with_borders_reads_as_from_a_padded_array(device, borders, shape, layout):
    src, dst, c = ps.fields("src, dst, c: float64[2D]", layout=layout)
    kernel = compiled({dst.center: src[2, -1] - c[-1, 2]})
    arrays = random_arrays([*PAIR, "c"], (shape[0] + 4, shape[1] + 4))

    def padded(array):
        for axis, border in enumerate(borders):
            if border != "fixed":
                inner = np.delete(array, [0, 1, -2, -1], axis)
                widths = [(2, 2) if own == axis else (0, 0) for own in range(2)]
                array = np.pad(inner, widths, "wrap" if border == "periodic" else "edge")
        return array

    expected = arrays["dst"].copy()
    expected[2:-2, 2:-2] = padded(arrays["src"])[4:, 1:-3] - padded(arrays["c"])[1:-3, 4:]
    with device.arrays(**arrays) as moved:
        step = kernel.bind(**moved, borders=borders)
        step()
        step()
    np.testing.assert_array_equal(arrays["dst"], expected)


def test_periodic_arrays_need_no_ghost_cells(device):
    arrays = random_arrays(PAIR, (37, 50))
    expected = arrays["src"].copy()
    for _ in range(10):
        expected = 0.25 * sum(np.roll(expected, s, axis) for s in (1, -1) for axis in (0, 1))
    with device.arrays(**arrays) as moved:
        jacobi(ghost_layers=0).iterate(10, swap=PAIR, w=0.25, borders="periodic", **moved)
        with pytest.raises(ValueError, match="index -1 on axis 1"):
            jacobi(ghost_layers=0)(w=0.25, borders=("periodic", "fixed"), **moved)
    np.testing.assert_allclose(arrays["src"], expected, rtol=1e-14)


def test_a_rule_that_depends_on_order_wraps_to_what_is_there_by_then(device):
    u = ps.fields("u: int64[1D]")
    kernel = compiled({u.center: u[-1] + u[1]})
    array, expected = np.arange(9), list(range(1, 8))
    for at in [*range(7)] * 3:
        expected[at] = expected[at - 1] + expected[(at + 1) % 7]
    with device.arrays(u=array) as moved:
        assert kernel.iterate(3, borders="periodic", **moved) is moved["u"]
    assert list(array) == [0, *expected, 8]


def test_borders_without_a_meaning_are_refused():
    src, dst = ps.fields("src, dst: float64[2D]")
    arrays = random_arrays(PAIR, (9, 9))
    push = compiled({dst[1, 0]: src[0, 1]})
    push(**arrays, borders=("fixed", "periodic"))
    skipping = jacobi(iteration_slice=ps.make_slice[1:-1:2, 1:-1])
    for kernel, given, error, message in [
        (push, arrays, ValueError, "writes 'dst' at an offset on axis 0"),
        (skipping, arrays, ValueError, "on axis 0, where iteration_slice skips"),
        (jacobi(), dict.fromkeys(PAIR, arrays["src"]), ValueError, "overlaps"),
        (jacobi(), {**arrays, "borders": "edge"}, ValueError, "but got 'edge'"),
        (jacobi(), {**arrays, "borders": ["fixed"] * 3}, ValueError, "2 spatial axes, but got 3"),
        (jacobi(), {**arrays, "borders": 1j}, TypeError, "borders expected"),
        (jacobi(), {**arrays, "border": "fixed"}, TypeError, "the option is 'borders'"),
    ]:
        with pytest.raises(error, match=message):
            kernel(**{"borders": "periodic", "w": 1, **given})


def test_a_pair_is_named_in_either_order_and_may_be_bound():
    arrays = random_arrays(PAIR, (8, 8))
    step = jacobi().bind(**arrays, w=0.25, swap=("dst", "src"))
    assert step.iterate(0) is step.iterate(np.int64(2)) is arrays["src"]
    assert step.iterate(steps=3) is step.iterate(1, swap=list(PAIR)) is arrays["dst"]


def test_options_yield_to_parameters_of_their_names(device):
    u = ps.fields("u: float64[1D]")
    names = ["swap", "borders", "progress", "stream", "steps"]
    kernel, array = compiled({u.center: u.center + sum(sp.symbols(names))}), np.zeros(4)
    with device.arrays(u=array) as moved:
        assert kernel.iterate(3, **moved, **dict.fromkeys(names, 1)) is moved["u"]
    assert (array == 15).all()


@pytest.mark.parametrize(
    ("steps", "options", "error", "message"),
    [
        (-1, {}, ValueError, "steps expected an integer from 0"),
        (2**63, {}, ValueError, "steps expected an integer from 0"),
        (2.0, {}, TypeError, "steps expected an integer, but got float"),
        (True, {}, TypeError, "steps expected an integer, but got bool"),
        (2, {"swap": ("src", "w")}, ValueError, "names 'w', but the kernel's fields are dst, src"),
        (2, {"swap": ("src", "src")}, ValueError, "names 'src' twice"),
        (2, {"swap": [PAIR, PAIR]}, ValueError, "names 'src' twice"),
        (2, {"swap": ("src",)}, ValueError, "two or more fields"),
        (2, {"swap": "src"}, TypeError, "swap expected the names of fields"),
        (2, {"swaps": [PAIR]}, TypeError, "the option is 'swap'"),
        (2, {"progress": "yes"}, TypeError, "progress expected True, False or a function"),
        (2, {"src": np.broadcast_to(1.0, (8, 8))}, ValueError, "'src' takes turns .* read-only"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(steps, options, error, message):
    arrays = random_arrays(PAIR, (8, 8))
    with pytest.raises(error, match=message):
        jacobi().iterate(steps, **{"swap": PAIR, "w": 1, **arrays, **options})
    np.testing.assert_array_equal(arrays["dst"], random_arrays(PAIR, (8, 8))["dst"])


def test_arrays_that_cannot_take_turns_are_refused_before_anything_runs():
    src, dst = ps.fields("src: float64[8, 8]"), ps.fields("dst: float64[2D]")
    a, b = np.ones((8, 8)), np.zeros((8, 8), order="F")
    with pytest.raises(ValueError, match="after 1 swap of the arrays, field 'src' expected stri"):
        compiled({dst.center: src.center}).iterate(2, swap=PAIR, src=a, dst=b)
    assert not b.any()
    with pytest.raises(ValueError, match="but got the same one"):
        compiled({dst.center: src.center}).iterate(2, swap=PAIR, src=a, dst=a)
    mixed = compiled({dst.center: ps.fields("src: float32[2D]").center})
    with pytest.raises(ValueError, match="expected one dtype"):
        mixed.iterate(2, swap=PAIR, src=a.astype("f"), dst=b)


def counter():
    """Every cell holds the number of steps."""
    src, dst = ps.fields("src, dst: float64[2D]")
    return compiled({dst.center: star(src) / 4 + 1}).bind(swap=PAIR, borders="periodic")


def test_ctrl_c_leaves_a_whole_step_and_tells_where_it_is(device):
    arrays = {name: np.zeros((300, 301)) for name in PAIR}
    with device.arrays(**arrays) as moved:
        step = counter().bind(**moved)
        threading.Timer(0.5, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt) as caught:
            step.iterate(10**15)
        stop = caught.value
        name = PAIR[stop.steps % 2]
        assert stop.result is moved[name]
    assert stop.steps > 0 and (arrays[name][1:-1, 1:-1] == stop.steps).all()
    assert f"after {stop.steps} of {10**15} steps" in str(stop) and f"'{name}'" in str(stop)


def test_ctrl_c_that_ends_the_compiler_says_that_no_step_was_taken(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\nkill -INT $PPID\nexit 1\n")
    compiler.chmod(0o755)
    script = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["CC"] = {str(compiler)!r}
arrays = random_arrays(PAIR, (9, 9))
try:
    jacobi().iterate(5, swap=PAIR, w=1, **arrays)
except KeyboardInterrupt as stop:
    print(stop.steps, stop.result is arrays["src"])
"""
    assert run_script(tmp_path, script, "script.py") == "0 True\n"


def test_progress_is_told_rising_counts_and_can_stop_the_run(device):
    seen = []

    def progress(done, total):
        seen.append((done, total))
        if len(seen) == 4:
            raise StopIteration

    with device.arrays(**{name: np.zeros((20, 20)) for name in PAIR}) as moved:
        with pytest.raises(StopIteration) as caught:
            counter().iterate(10**15, progress=progress, **moved)
        assert float(caught.value.result[5, 5]) == caught.value.steps >= seen[-1][0]
        assert seen == sorted(set(seen)) and seen[0][1] == 10**15
        counter().iterate(5, progress=progress, **moved)
        assert seen[-1] == (5, 5)
        counter().iterate(5, progress=True, **moved)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["radius", "wave", "leapfrog in two arrays"])
def test_a_run_can_be_captured_in_the_callers_graph(kind):
    import cupy

    kernel, swaps, shape = rule(kind)
    direct, captured = (
        {name: cupy.asarray(array) for name, array in arrays_for(kernel, shape).items()}
        for _ in range(2)
    )
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        [expected] = kernel.iterate(600, swap=swaps, **direct)
        stream.begin_capture()
        [found] = kernel.iterate(600, swap=swaps, **captured)
        graph = stream.end_capture()
        graph.launch(stream)
        stream.synchronize()
    assert found.get().tobytes() == expected.get().tobytes()


def test_tuning_checks_its_trials_and_leaves_the_arrays_alone(device):
    arrays = random_arrays(PAIR, (1500, 1700))
    with device.arrays(**arrays) as moved:
        tuning = jacobi().tune(swap=PAIR, budget=1, w=0.25, **moved)
    for name, before in random_arrays(PAIR, (1500, 1700)).items():
        np.testing.assert_array_equal(arrays[name], before)
    plain, *fused = tuning.trials
    assert (plain.depth, plain.parameters) == (1, None) and fused
    assert all(
        trial.check == "identical" and trial.measured and trial.predicted for trial in tuning.trials
    )
    assert tuning.winner.measured <= tuning.untuned.measured
    assert "← winner" in str(tuning) and "untuned" in str(tuning)
    assert_iterates_as_a_loop(device, jacobi(), 19, [PAIR], arrays, w=0.25)


@pytest.mark.parametrize("borders", ["fixed", "periodic"])
def test_tuning_without_a_swap_finds_the_schedule_of_single_calls(device, borders):
    arrays, expected = (random_arrays(PAIR, (1100, 1300)) for _ in range(2))
    kernel = jacobi()
    device.run(kernel, w=0.25, borders=borders, **expected)
    with device.arrays(**arrays) as moved:
        tuning = kernel.tune(budget=1, w=0.25, borders=borders, **moved)
    np.testing.assert_array_equal(arrays["dst"], random_arrays(PAIR, (1100, 1300))["dst"])
    assert len(tuning.trials) > 1 and tuning.untuned == tuning.trials[0]
    assert {trial.check for trial in tuning.trials} <= {"identical", "unfit"}
    assert tuning.winner.measured <= tuning.untuned.measured
    device.run(kernel, w=0.25, borders=borders, **arrays)
    np.testing.assert_array_equal(arrays["dst"], expected["dst"])


def test_another_process_runs_single_calls_by_the_winner(tmp_path):
    """With a dozen threads on fewer cores, the winner has fewer."""
    setup = "kernel, arrays = jacobi(cpu_openmp=12), random_arrays(PAIR, (1200, 1000))\n"
    threads = "print(kernroof.analyze(kernel, w=1, **arrays).threads)\n"
    tune = "print((kernel.tune(w=1, **arrays).winner.parameters or {'threads': 12})['threads'])\n"
    script = setup + threads + tune + threads
    untuned, winner, tuned = run_script(tmp_path, script, "script.py").split()
    assert (untuned, tuned) == ("12", winner)
    assert run_script(tmp_path, setup + threads, "script.py").strip() == winner


def run_script(folder, text, *command):
    (folder / "script.py").write_text(f"from test_iterate import *\n{text}")
    paths = os.pathsep.join(sys.path)
    environment = {**os.environ, "PYTHONPATH": paths}
    finished = subprocess.run(
        [sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_another_process_takes_the_winner_and_ignores_a_damaged_entry(tmp_path):
    """A single step is never fused untuned, so a plain winner for it shows in longer runs."""
    call = "jacobi(), steps=40, swap=PAIR, w=0.25, **random_arrays(PAIR, (2100, 2100))"
    script = f"print(kernroof.analyze({call}).iterate['steps_per_pass'])"
    untuned = run_script(tmp_path, script, "script.py")
    if int(untuned) == 1:
        pytest.skip("fusion does not pay for this grid on this processor")

    def entries():
        return set(Path(os.environ["KERNROOF_CACHE_DIR"]).glob("entries-*/*/*"))

    before = entries()
    jacobi().tune(steps=1, swap=PAIR, w=0.25, **random_arrays(PAIR, (2100, 2100)))
    assert int(run_script(tmp_path, script, "script.py")) == 1
    for entry in entries() - before:
        entry.write_bytes(entry.read_bytes()[:-1])
    assert run_script(tmp_path, script, "script.py") == untuned


@pytest.mark.parametrize("budget", [-1, float("nan"), "1 s"])
def test_a_budget_is_a_number_of_seconds(budget):
    with pytest.raises(ValueError, match="budget expected a number of seconds"):
        jacobi().tune(swap=PAIR, w=1, budget=budget, **random_arrays(PAIR, (8, 8)))


def test_a_run_is_analysed_for_each_step_against_the_roof_of_its_passes(device):
    with device.arrays(**random_arrays(PAIR, (2000, 2100))) as moved:
        sweep = kernroof.analyze(jacobi(), w=0.25, cache="warm", **moved)
        run = kernroof.analyze(jacobi(), steps=64, swap=PAIR, w=0.25, **moved)
    assert sweep.iterate is None and (run.check, run.iterate["steps"]) == ("identical", 64)
    assert (run.flops, run.bytes) == (sweep.flops, sweep.bytes / run.iterate["steps_per_pass"])
    assert run.roof_s <= run.iterate["sweep_roof_s"] and run.prediction["time_s"] > 0
    assert run.iterate["speedup_over_sweep_roof"] == run.iterate["sweep_roof_s"] / run.time_s
    assert "iterate, 64 steps" in str(run)


def test_fused_steps_are_predicted_for_the_given_machine(tmp_path):
    def slowed(value, key=""):
        if isinstance(value, dict):
            return {name: slowed(part, name) for name, part in value.items()}
        if isinstance(value, list):
            return [slowed(part, key) for part in value]
        return value / 2 if value and key.endswith(("_per_s", "_hz")) else value

    shipped = ROOT / "crates/machine/shipped/xeon-sapphire-rapids.json"
    slow = tmp_path / "slow.json"
    slow.write_text(json.dumps(slowed(json.loads(shipped.read_text("utf-8")))), "utf-8")
    kernel, arrays = jacobi(cpu_openmp=1), random_arrays(PAIR, (3000, 3100))
    usual, halved = (
        kernroof.analyze(kernel, steps=32, swap=PAIR, w=0.25, machine=machine, **arrays)
        for machine in (shipped, slow)
    )
    assert usual.iterate["steps_per_pass"] > 1
    # A slower run also takes fewer steps between two looks for Ctrl-C.
    assert halved.prediction["time_s"] == pytest.approx(2 * usual.prediction["time_s"], rel=0.2)


@pytest.mark.parametrize("ghost_layers", [0, 1])
def test_a_call_with_borders_is_analysed_without_its_ghost_cells(device, ghost_layers):
    with device.arrays(**random_arrays(PAIR, (40, 50))) as moved:
        result = kernroof.analyze(
            jacobi(ghost_layers=ghost_layers), w=1, borders="periodic", **moved
        )
    cells = (40 - 2 * ghost_layers) * (50 - 2 * ghost_layers)
    assert (result.cells, result.bytes, result.check) == (cells, 16 * cells, "identical")
    assert result.borders == ["periodic"] * 2 and "periodic borders" in str(result)


def test_a_script_that_swaps_in_a_loop_is_advised_to_iterate_where_that_fuses(tmp_path):
    script = """
kernel, (a, b) = jacobi(), random_arrays(PAIR, (2000, 2200)).values()
for _ in range(40):
    kernel(src=a, dst=b, w=0.25)
    a, b = b, a
kernel.iterate(2, swap=PAIR, src=a, dst=b, w=0.25)
kernel.iterate(40, swap=PAIR, src=a, dst=b, w=0.25)
"""
    run_script(tmp_path, script, "-m", "kernroof", "analyze", "script.py", "--json", "out.json")
    loop, run = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (loop["calls"], run["calls"], run["iterate"]["steps"]) == (40, 2, 40)
    depth = run["iterate"]["steps_per_pass"]
    advice = [
        line for line in loop["advice"] if line.startswith(f"iterate() can fuse {depth} steps")
    ]
    assert len(advice) == (depth > 1)
    for line in advice:
        swap = line.partition("kernel.iterate(40, swap=(")[2].partition("), ...)")[0]
        assert sorted(swap.split(", ")) == ['"dst"', '"src"']
