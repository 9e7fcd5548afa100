"""Objects made by pystencils and lbmpy are accepted as they are, and give their results."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps
from rules import compiled

# Their warnings are about their own code.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def real():
    return pytest.importorskip("pystencils", minversion="2")


@pytest.fixture(scope="module")
def lbmpy():
    return pytest.importorskip("lbmpy", minversion="2")


def random(shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def showcase(library):
    """One script, run with either library."""
    src, dst = library.fields("src(2), dst(3): float64[2D]", layout="fzyx")
    w, mean = sp.symbols("w mean")
    position = library.tcast(library.x_ + 2 * library.y_ + src.shape[0], "float64")
    return library.AssignmentCollection(
        [
            library.Assignment(dst(0), sp.Piecewise((mean, mean > 1), (w * src(1), True))),
            library.Assignment(dst(1), sp.Max(src["NE"](1), sp.sqrt(mean)) + position),
            library.AddAugmentedAssignment(dst(2), sp.exp(-mean) / src[0, -2](0)),
        ],
        [library.Assignment(mean, sum(src[d](0) for d in "NESW") / 4)],
    )


def test_a_script_gives_the_same_result_with_either_import(real, device):
    arguments = {"src": random((9, 11, 2)), "w": 0.3}
    expected = random((9, 11, 3), seed=1)
    real.create_kernel(showcase(real)).compile()(dst=expected, **arguments)
    for library in (ps, real):
        result = random((9, 11, 3), seed=1)
        device.run(compiled(showcase(library)), dst=result, **arguments)
        assert_allclose(result, expected, rtol=1e-14)


@pytest.mark.parametrize("layout", ["c", "f", "fzyx", "zyxf"])
@pytest.mark.parametrize(
    "text", ["a(2): [3,4]", "a: float[3,4,5]", "a(2,5): int[3,4]", "a(9): [3D]"]
)
def test_fields_are_declared_alike(real, text, layout):
    ours, theirs = (library.fields(text, layout=layout) for library in (ps, real))
    assert (ours.layout, ours.dtype) == (theirs.layout, ps.create_type(theirs.dtype))
    assert str((ours.shape, ours.strides)) == str((theirs.shape, theirs.strides))


def test_a_config_is_read(real):
    a = real.fields("a: [2D]")
    config = real.CreateKernelConfig(
        target=real.Target.CPU,
        function_name="fill",
        default_dtype="float32",
        iteration_slice=real.make_slice[1:-1, ::2],
    )
    config.cpu.openmp.enable, config.cpu.vectorize.enable = True, False
    kernel = ps.create_kernel(real.Assignment(a(), 1), config)
    result, expected = np.zeros((2, 4, 5), np.float32)
    kernel.compile()(a=result)
    expected[1:-1, ::2] = 1
    assert_array_equal(result, expected)
    assert (kernel.name, kernel.target) == ("fill", ps.Target.CPU)


def test_targets_are_read(real):
    rule = real.Assignment(real.fields("a")(), 1)
    for name in ("CPU", "CurrentCPU", "X86_AVX512", "GPU", "CUDA"):
        kernel = ps.create_kernel(rule, target=real.Target[name], ghost_layers=real.AUTO)
        assert kernel.target is (ps.Target.CPU if ps.Target[name].is_cpu() else ps.Target.GPU)
    for name in ("HIP", "SYCL"):
        with pytest.raises(ps.KernelConstraintsError, match=name):
            ps.create_kernel(rule, target=real.Target[name])


def test_helper_functions_are_read(real, device):
    integer, fast = real.sympyextensions.integer_functions, real.sympyextensions.fast_approximation
    n, a, out = real.fields("n: int64[1D]")(), real.fields("a: [1D]")(), real.fields("out(9): [1D]")
    cases = {
        integer.int_div(n, 2): 3,
        integer.div_ceil(n, 2): 4,
        integer.bitwise_xor(n, 1): 6,
        real.sympyextensions.bit_conditional(1, n, a): 4,
        fast.fast_division(1, a): 0.25,
        fast.fast_sqrt(a): 2,
        fast.fast_inv_sqrt(a): 0.5,
        real.tcast.auto(n) / real.tcast.as_numeric(n + 1): 0.875,
        sp.Piecewise((1, real.tcast(n, "bool")), (0, True)): 1,
    }
    result = np.zeros((1, 9))
    kernel = compiled(real.Assignment(out.center_vector, sp.Matrix(list(cases))))
    device.run(kernel, n=np.array([7]), a=np.array([4.0]), out=result)
    assert result[0].tolist() == list(cases.values())


def test_what_kernroof_lacks_is_named(real):
    a, b = real.fields("a, b: float64[1D]")
    guarded = real.sympyextensions.ConditionalFieldAccess(b[1], real.x_ > 3)
    with pytest.raises(ps.KernelConstraintsError, match="or give the array ghost layers"):
        ps.create_kernel(real.Assignment(a(), guarded))


def lattice_boltzmann_rule(lbmpy, stencil, method, **options):
    config = lbmpy.LBMConfig(
        stencil=lbmpy.LBStencil(lbmpy.Stencil[stencil]),
        method=lbmpy.Method[method],
        relaxation_rate=sp.Symbol("omega"),
        **options,
    )
    return lbmpy.create_lb_update_rule(lbm_config=config)


def populations(shape):
    return np.asfortranarray(random(shape) / 100)


@pytest.mark.parametrize(
    ("stencil", "method", "options", "shape"),
    [
        ("D3Q19", "SRT", {}, (20, 6, 5, 19)),
        ("D2Q9", "CUMULANT", {"compressible": True}, (37, 8, 9)),
        ("D2Q9", "SRT", {"subgrid_scale_model": "SMAGORINSKY"}, (37, 8, 9)),
    ],
    ids=["SRT", "cumulant", "Smagorinsky"],
)
def test_lattice_boltzmann_rules(real, lbmpy, device, stencil, method, options, shape):
    if "subgrid_scale_model" in options:
        options = {"subgrid_scale_model": lbmpy.SubgridScaleModel[options["subgrid_scale_model"]]}
    rule = lattice_boltzmann_rule(lbmpy, stencil, method, **options)
    src, result, expected = (
        populations(shape),
        np.zeros(shape, order="F"),
        np.zeros(shape, order="F"),
    )
    real.create_kernel(rule).compile()(src=src, dst=expected, omega=1.6)
    device.run(compiled(rule), src=src, dst=result, omega=1.6)
    assert expected.any()
    assert_allclose(result, expected, rtol=0, atol=1e-14)


def test_lattice_boltzmann_in_place(real, lbmpy, device):
    result, expected = populations((37, 8, 9)), populations((37, 8, 9))
    timesteps = lbmpy.advanced_streaming.Timestep
    for timestep in (timesteps.EVEN, timesteps.ODD):
        rule = lattice_boltzmann_rule(
            lbmpy, "D2Q9", "TRT", streaming_pattern="aa", timestep=timestep
        )
        real.create_kernel(rule, ghost_layers=1).compile()(src=expected, omega=1.6)
        device.run(compiled(rule, ghost_layers=1), src=result, omega=1.6)
        assert_allclose(result, expected, rtol=0, atol=1e-14)
