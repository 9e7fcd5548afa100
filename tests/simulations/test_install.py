"""Unchanged lbmpy and pystencils programs give their results when kernroof runs their kernels."""

import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps

real = pytest.importorskip("pystencils", minversion="2")
lbmpy = pytest.importorskip("lbmpy", minversion="2")

# Their warnings are about their own code.
pytestmark = pytest.mark.filterwarnings("ignore")


def config(device):
    return real.CreateKernelConfig(target=real.Target[device.name.upper()])


def test_a_driven_channel_gives_pystencils_result(device):
    from lbmpy.scenarios import create_channel

    def velocity():
        channel = create_channel((24, 10), u_max=0.02, relaxation_rate=1.5, config=config(device))
        channel.run(25)
        return channel.velocity[:, :].data

    expected = velocity()
    with ps.install() as routing:
        assert_allclose(velocity(), expected, rtol=0, atol=1e-15)
    assert expected.max() > 0.01 and len(routing.routed) == 6 and not routing.fell_back


def test_a_periodic_channel_gives_poiseuilles_parabola(device):
    from lbmpy.scenarios import create_channel

    width, force, rate = 10, 1e-6, 1.0
    method = lbmpy.LBMConfig(method=lbmpy.Method.TRT, relaxation_rate=rate, force=(force, 0))
    with ps.install() as routing:
        channel = create_channel((4, width), force=force, lbm_config=method, config=config(device))
        channel.run(2000)
    y, viscosity = np.arange(width) + 0.5, (1 / rate - 0.5) / 3
    parabola = force * y * (width - y) / (2 * viscosity)
    assert_allclose(channel.velocity[1, :, 0], parabola, rtol=0, atol=1.1 * force)
    assert routing.routed and not routing.fell_back


def boundaries(method):
    from lbmpy import boundaries

    def distance(data, **_):
        data["q"] = 0.3

    return {
        "no slip": lambda: boundaries.NoSlip(),
        "free slip": lambda: boundaries.FreeSlip(method.stencil),
        "Bouzidi": lambda: boundaries.NoSlipLinearBouzidi(init_wall_distance=distance),
        "outflow": lambda: boundaries.ExtrapolationOutflow((0, 1), method),
    }


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("aa", "no slip"),
        ("esotwist", "no slip"),
        ("esopull", "no slip"),
        ("push", "no slip"),
        ("pull", "free slip"),
        ("pull", "Bouzidi"),
        ("pull", "outflow"),
    ],
)
def test_in_place_streaming_and_other_boundaries_reach_couettes_line(device, pattern, kind):
    from lbmpy.advanced_streaming import LBMPeriodicityHandling, get_timesteps, is_inplace
    from lbmpy.boundaries import UBB, LatticeBoltzmannBoundaryHandling

    width, speed, target = 6, 0.01, config(device).target
    data = real.create_data_handling((3, width), periodicity=(True, False), default_target=target)
    src, dst, u = (data.add_array(*spec) for spec in [("src", 9), ("dst", 9), ("u", 2)])
    for name in ("src", "dst", "u"):
        data.fill(name, 0, ghost_layers=True)
    with ps.install() as routing:
        steps = {}
        for step in get_timesteps(pattern):
            rule = lbmpy.LBMConfig(
                relaxation_rate=1, streaming_pattern=pattern, timestep=step, output={"velocity": u}
            )
            fields = lbmpy.LBMOptimisation(symbolic_field=src, symbolic_temporary_field=dst)
            steps[step] = lbmpy.create_lb_function(
                lbm_config=rule, lbm_optimisation=fields, config=config(device)
            )
        method = steps[step].method
        walls = LatticeBoltzmannBoundaryHandling(method, data, "src", pattern, target=target)
        walls.set_boundary(UBB((speed, 0)), real.make_slice[:, 0])
        walls.set_boundary(boundaries(method)[kind](), real.make_slice[:, -1])
        wrap = LBMPeriodicityHandling(method.stencil, data, "src", streaming_pattern=pattern)
        data.all_to_gpu()
        for _ in range(1500):
            wrap(step)
            walls(prev_timestep=step)
            step = step.next()
            data.run_kernel(steps[step])
            if not is_inplace(pattern):
                data.swap("src", "dst")
        data.all_to_cpu()
    wall = {"no slip": width, "Bouzidi": width - 0.2}.get(kind, np.inf)
    line = speed * (1 - (np.arange(width) + 0.5) / wall)
    assert_allclose(data.gather_array("u")[1, :, 0], line, rtol=0, atol=speed / 1000)
    assert routing.routed and not routing.fell_back


def test_the_kernels_of_periodic_copies_on_a_gpu_are_taken():
    from pystencils.gpu.periodicity import create_copy_kernel

    last, ghosts = real.make_slice[4:5, 1:4], real.make_slice[0:1, 1:4]
    with ps.install() as routing:
        create_copy_kernel((6, 5), last, ghosts, index_dimensions=1, index_dim_shape=3)
    assert (routing.routed, routing.fell_back) == (["create_copy_kernel"], [])


GUARDED = """
import numpy as np, pystencils as ps
from pystencils.sympyextensions import ConditionalFieldAccess
a, b = ps.fields("a, b: float64[1D]")
rule = ps.Assignment(a(), ConditionalFieldAccess(b[1], ps.x_ > 2))
x, y = np.ones(4), np.arange(4.0)
ps.create_kernel(rule, ghost_layers=0, function_name="guarded").compile()(a=x, b=y)
ps.create_kernel(ps.Assignment(a(), 2 * a()), function_name="twice").compile()(a=x)
print(x.tolist())
"""


def test_analyze_routes_a_script_and_lists_what_fell_back(tmp_path):
    (tmp_path / "script.py").write_text(GUARDED)
    command = [sys.executable, "-m", "kernroof", "analyze", "script.py", "--json", "out.json"]
    done = subprocess.run([*command, "--pystencils"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("[2.0, 4.0, 6.0, 0.0]"), done.stderr
    assert "guarded ran on pystencils" in done.stderr and "ConditionalFieldAccess" in done.stderr
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [result["name"] for result in results] == ["twice"]


def test_only_running_is_taken_over_and_all_is_given_back():
    original, (a, b) = real.create_kernel, real.fields("a, b: float64[1D]")
    rule = [real.Assignment(a(), sp.Symbol("w") * b[1])]
    with ps.install() as routing:
        assert ps.install() is routing and lbmpy.creationfunctions.create_kernel is not original
        kept, kernel = real.create_kernel, real.create_kernel(rule)
        with pytest.raises(TypeError, match="no_such_option"):
            real.create_kernel(rule, no_such_option=1)
    assert real.create_kernel is lbmpy.creationfunctions.create_kernel is original
    assert isinstance(kept(rule), real.codegen.Kernel) and len(routing.routed) == 1
    code = original(rule).get_c_code()
    rule.clear()
    assert kernel.get_c_code() == code and kernel.get_fields() == {a, b}
    result = kernel.compile().iterate(2, swap=("b", "a"), a=np.zeros(4), b=np.arange(4.0), w=3)
    assert_array_equal(result, [0, 27, 0, 3])


def test_pystencils_shows_a_routed_kernel_and_function_as_its_own(monkeypatch):
    a, b = real.fields("a, b: float64[1D]")
    rule = [real.Assignment(a(), 2 * b[1])]
    plain = real.create_kernel(rule)
    with ps.install():
        kernel = real.create_kernel(rule)
    function = kernel.compile()
    shown = []
    monkeypatch.setattr(pytest.importorskip("IPython.display"), "display", shown.append)
    for own in (kernel, function):
        real.inspect(own)
    assert [code.data for code in shown] == [plain.get_ir_code()] * 2
    assert function.code == function.kernel.get_c_code() == plain.get_c_code()
    assert function.kernel.get_ir_code() == plain.get_ir_code()
    own = ps.create_kernel(rule, function_name=function.name).get_c_code()
    assert ps.get_code_str(function) == own and own in ps.Program([function]).get_c_code()


def test_a_kernel_that_indexes_components_as_one_axis_stays_with_pystencils():
    cells = real.fields("cells(2): float64[1D]", field_type=real.FieldType.CUSTOM)
    place, out = real.fields("place: int64[1D]"), real.fields("out: float64[1D]")
    values, found = np.arange(6.0).reshape(2, 3).T, np.zeros(2)
    with ps.install() as routing:
        for component, places, expected in (((), [5, 1], [5, 1]), ((1,), [2, 0], [5, 3])):
            rule = real.Assignment(out(), cells.absolute_access((place(),), component))
            kernel = real.create_kernel(rule, ghost_layers=0).compile()
            kernel(cells=values, place=np.array(places), out=found)
            assert found.tolist() == expected
    assert len(routing.routed) == 1 and "as one axis" in routing.fell_back[0].reason


def test_the_value_of_a_scalar_field_may_be_called_its_first_component():
    a, values = real.fields("a: float64[1D]"), np.ones(3)
    rule = real.Assignment(a.center.at_index(0), 2 * a.center)
    ps.create_kernel(rule).compile()(a=values)
    assert_array_equal(values, 2)


def test_without_pystencils_the_error_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "pystencils", None)
    with pytest.raises(ImportError, match="Install it, or import kernroof"):
        ps.install()


def test_a_fluid_below_its_yield_stress_is_driven_by_its_force(device):
    from lbmpy.lbstep import LatticeBoltzmannStep
    from lbmpy.non_newtonian_models import CassonsParameters

    fluid = CassonsParameters(yield_stress=1e-5)
    method = lbmpy.LBMConfig(relaxation_rate=1.2, force=(1e-6, 0), cassons=fluid)
    with ps.install() as routing:
        box = LatticeBoltzmannStep(
            (4, 4), periodicity=True, lbm_config=method, config=config(device)
        )
        box.run(4)
    assert_allclose(box.velocity[:, :, 0], 4e-6, rtol=1e-9)
    assert routing.routed and not routing.fell_back


@pytest.mark.parametrize(("library", "limit"), [(real, 1), (ps, np.nan)])
def test_a_clamp_of_pystencils_limits_a_nan_that_it_made_but_none_of_the_data(
    device, library, limit
):
    a, out = library.fields("a, out(2): float64[1D]")
    root, result = sp.sqrt(a[0]), np.zeros((6, 2))
    clamp = sp.Piecewise((1, root < 1), (3, root > 3), (root, True))
    rule = [library.Assignment(out(0), clamp), library.Assignment(out(1), sp.Max(1, root))]
    values = np.array([0, 4, 16, -1, np.nan, -np.inf])
    device.run(ps.create_kernel(rule).compile(), a=values, out=result)
    assert_array_equal(result.T, [[1, 2, top, limit, np.nan, np.nan] for top in (3, 4)])


@pytest.fixture
def program_steps(monkeypatch):
    """The steps of each run of a Program."""
    taken, run = [], ps.Program.run

    def noted(program, steps, **arguments):
        arrays = run(program, steps, **arguments)
        taken.append(steps)
        return arrays

    monkeypatch.setattr(ps.Program, "run", noted)
    return taken


def populations(data):
    """pystencils leaves some ghost cells as it finds their memory."""
    data.all_to_cpu()
    names = [name for name in data.cpu_arrays if "Tmp" not in name]
    return {name: data.gather_array(name).tobytes() for name in names}


@pytest.mark.parametrize("kind", ["cavity", "channel", "periodic"])
def test_a_scenario_runs_as_a_program_with_the_bits_of_its_loop(device, program_steps, kind):
    from lbmpy import scenarios

    # Large enough for lean steps.
    size, flow = (100, 90), np.random.default_rng(0).random((100, 90, 2)) / 100
    create = {
        "cavity": lambda **more: scenarios.create_lid_driven_cavity(size, **more),
        "channel": lambda **more: scenarios.create_channel(size, force=1e-5, **more),
        "periodic": lambda **more: scenarios.create_fully_periodic_flow(flow, **more),
    }[kind]
    with ps.install():
        found, looped = (create(relaxation_rate=1.5, config=config(device)) for _ in range(2))
        for steps in (61, 20):
            found.run(steps)
            looped.run_old(steps)
    assert program_steps == [60, 20] and found.time_steps_run == 81
    assert populations(found.data_handling) == populations(looped.data_handling)


def test_a_time_loop_with_a_python_function_stays_a_loop_and_ctrl_c_ends_any(program_steps):
    from lbmpy.scenarios import create_lid_driven_cavity

    calls = []
    with ps.install():
        cavity = create_lid_driven_cavity((8, 8), relaxation_rate=1.5)
        loop = cavity.get_time_loop()
        loop.add_call(lambda: calls.append(loop.time_steps_run), {})
        loop.run(40)
        assert calls == list(range(0, 40, 2)) and not program_steps
        assert cavity.benchmark_run(30) > 0 and program_steps == [30]
        found, looped = (create_lid_driven_cavity((8, 8), relaxation_rate=1.5) for _ in range(2))
        found.run(20)
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        found.run(10**12)
        looped.run(found.time_steps_run)
    assert 20 < found.time_steps_run == looped.time_steps_run
    assert populations(found.data_handling) == populations(looped.data_handling)
    assert real.timeloop.TimeLoop.run.__module__ == "pystencils.timeloop"


@pytest.mark.parametrize("pattern", ["aa", "esotwist"])
def test_a_time_loop_of_in_place_streaming_runs_as_a_program(device, program_steps, pattern):
    from lbmpy.advanced_streaming import LBMPeriodicityHandling, Timestep
    from lbmpy.boundaries import UBB, LatticeBoltzmannBoundaryHandling, NoSlip

    def final_state(has_function):
        target = config(device).target
        data = real.create_data_handling((7, 6), periodicity=(True, False), default_target=target)
        src, loop = data.add_array("src", 9), real.timeloop.TimeLoop(steps=2)
        data.cpu_arrays["src"][...] = np.random.default_rng(0).random((9, 8, 9)) / 100
        kernels = {
            step: lbmpy.create_lb_function(
                lbm_config=lbmpy.LBMConfig(
                    relaxation_rate=1.2, streaming_pattern=pattern, timestep=step
                ),
                lbm_optimisation=lbmpy.LBMOptimisation(symbolic_field=src),
                config=config(device),
            )
            for step in (Timestep.EVEN, Timestep.ODD)
        }
        method = kernels[Timestep.EVEN].method
        walls = LatticeBoltzmannBoundaryHandling(method, data, "src", pattern, target=target)
        walls.set_boundary(UBB((0.01, 0)), real.make_slice[:, 0])
        walls.set_boundary(NoSlip(), real.make_slice[:, -1])
        wrap = LBMPeriodicityHandling(method.stencil, data, "src", streaming_pattern=pattern)
        data.all_to_gpu()
        for step, kernel in kernels.items():
            for handling in (wrap, walls):
                loop.add_call(handling, {"prev_timestep": step.next()})
            loop.add_call(kernel, data.get_kernel_kwargs(kernel))
        if has_function:
            loop.add_call(lambda: None, {})
        loop.run(30)
        return populations(data)

    with ps.install():
        assert final_state(False) == final_state(True)
    assert program_steps == [15]
