"""Making, configuring, showing and binding kernels, and what is refused."""

import copy
import gc
import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from rules import noise, scaling

src, dst = ps.fields("src, dst: float64[1D]")
w, t = sp.symbols("w t")
RULE = ps.Assignment(dst[0], w * src[0])


def threads_of(kernel):
    return kernel._arguments[2]


@pytest.mark.parametrize(
    "rule", [RULE, [RULE], ([RULE],), {RULE.lhs: RULE.rhs}, ps.AssignmentCollection([RULE])]
)
def test_assignments_come_in_any_container(rule):
    assert ps.create_kernel(rule).get_c_code() == ps.create_kernel(RULE).get_c_code()


def test_a_kernel_describes_itself():
    kernel = ps.create_kernel(RULE, function_name="scale")
    float64 = ps.create_type("float64")
    assert (kernel.name, kernel.target) == ("scale", None)
    assert kernel.parameters == (
        ("dst", float64, True),
        ("src", float64, True),
        ("w", float64, False),
    )
    function = kernel.compile()
    assert function.kernel is function.ast is kernel
    assert (function.parameters, function.code) == (kernel.parameters, kernel.get_c_code())


@pytest.mark.parametrize("show", [ps.show_code, ps.inspect])
@pytest.mark.parametrize(("target", "is_cuda"), [(None, False), (ps.Target.CUDA, True)])
def test_code_is_shown_for_the_target_without_needing_it(show, target, is_cuda, capsys):
    kernel = ps.create_kernel(RULE, target=target)
    show(kernel.compile())
    assert capsys.readouterr().out == ps.get_code_str(kernel) + "\n"
    assert ("__global__" in ps.get_code_str(kernel)) == is_cuda


@pytest.mark.parametrize(
    "options",
    [
        {"cpu_vectorize_info": {"instruction_set": "avx", "nontemporal": True}},
        {"gpu_indexing": "line", "gpu_indexing_params": {"block_size": (64, 1, 1)}},
        {"cpu_blocking": (16,), "omp_single_loop": False, "index_dtype": "int32"},
        {"skip_independence_check": True, "target": ps.Target.X86_AVX512},
    ],
)
def test_options_that_only_tune_have_no_effect(options):
    expected = ps.create_kernel(RULE).get_c_code()
    assert ps.create_kernel(RULE, **options).get_c_code() == expected
    assert ps.create_kernel(RULE, ps.CreateKernelConfig(**options)).get_c_code() == expected


@pytest.mark.parametrize(
    ("cpu_openmp", "threads"), [(None, None), (True, None), (False, 1), (3, 3)]
)
def test_threads_in_the_old_spelling(cpu_openmp, threads):
    assert threads_of(ps.create_kernel(RULE, cpu_openmp=cpu_openmp)) == threads


@pytest.mark.parametrize(
    ("enable", "count", "threads"), [(True, None, None), (True, 3, 3), (None, 2, 2), (False, 3, 1)]
)
def test_threads_in_the_new_spelling(enable, count, threads):
    config = ps.CreateKernelConfig()
    config.cpu.openmp.enable, config.cpu.openmp.num_threads = enable, count
    config.cpu.vectorize.enable = True
    assert threads_of(ps.create_kernel(RULE, config)) == threads


def test_keywords_override_a_config_and_leave_it_unchanged():
    config = ps.CreateKernelConfig(function_name="a", target="gpu", data_type="float64")
    before = config.copy()
    kernel = ps.create_kernel(RULE, config=config, function_name="b", default_dtype="float32")
    assert (kernel.name, kernel.target) == ("b", ps.Target.GPU)
    assert str(kernel.parameters[-1].dtype) == "float32"
    assert config == before


def test_a_misspelt_option_is_an_error():
    with pytest.raises(TypeError, match=r"no option 'ghost_layer'. Did you mean 'ghost_layers'"):
        ps.create_kernel(RULE, ghost_layer=1)
    with pytest.raises(TypeError, match="ghost_layer"):
        ps.CreateKernelConfig(ghost_layer=1)
    with pytest.raises(AttributeError, match="threads"):
        ps.CreateKernelConfig().cpu.openmp.threads = 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "hip"}, "target hip"),
        ({"cpu_openmp": -2}, "number of threads"),
        ({"data_type": {"w": "float32"}}, "TypedSymbol"),
        ({"data_type": "float32", "default_dtype": "float64"}, "only one"),
        ({"default_dtype": "float8"}, "dtype 'float8'"),
        ({"default_dtype": "complex64"}, "cannot be complex"),
        ({"cpu_prepend_optimizations": [print]}, "Change the assignments"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.create_kernel(RULE, **options)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (sp.I * w, "is real, but is given a complex value"),
        (src[0] / 0, "divides by a constant zero"),
        (sp.gamma(w), "cannot compute gamma"),
        (sp.Function("sin")(w), "cannot compute sin"),
        (sp.Function("int_div")(w, 2), "cannot compute int_div"),
        (sp.Derivative(sp.sin(w), w), "cannot compute Derivative"),
        (sp.Piecewise((1, w > 0)), r"\(value, True\)"),
        (ps.fields("dst: float32[1D]")[0], "two fields are named 'dst'"),
        (sp.Symbol("dst"), "named 'dst'"),
        (ps.TypedSymbol("n", "int8") + ps.TypedSymbol("n", "float32"), "'n' is both"),
        (ps.fields("plane: [2D]")[0, 0], "spatial dimensions"),
        (ps.y_, "coordinate of axis 1"),
        (src.shape[0], "a field that the kernel does not access"),
        (dst.strides[0], "stride"),
        (src[w], "ghost layers cannot be inferred"),
        (ps.bitwise_and(src[0], 1), "no integer"),
    ],
    ids=str,
)
def test_an_expression_that_cannot_be_computed_is_refused(value, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.create_kernel(ps.Assignment(dst[0], value))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ([], "writes no field"),
        ({t: src[0]}, "writes no field"),
        ({dst[0]: t, t: 1}, "'t' is used before it is assigned"),
        ({ps.x_: 1, dst[0]: 1}, "is a coordinate"),
        ({ps.fields("big: [4D]").center: 1}, "1, 2 or 3"),
        ({ps.fields("a: [3]").center: ps.fields("b: [4]").center}, "same spatial shape"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(rule, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.create_kernel(rule)


def test_an_equation_is_no_assignment():
    with pytest.raises(TypeError, match=r"got Equality. Write Assignment"):
        ps.create_kernel([sp.Eq(dst[0], src[0])])


@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        ("complex32", "dtype 'complex32'"),
        (np.datetime64, "dtype 'datetime64'"),
        (None, "dtype 'None'"),
    ],
)
def test_an_unsupported_dtype_is_refused(dtype, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.Field.create_generic("a", 1, dtype)


def test_a_missing_name_says_what_is_missing():
    with pytest.raises(AttributeError, match="has no typo"):
        _ = ps.typo


def test_a_call_returns_nothing_and_ignores_unknown_keywords(device):
    values, result = noise(5), np.zeros(5)
    assert device.run(scaling(), src=values, dst=result, w=2, unused="anything") is None
    assert_array_equal(result, 2 * values)


@pytest.mark.parametrize(
    "bind",
    [
        lambda kernel, fixed: kernel.bind(**fixed),
        ps.make_python_function,
        lambda kernel, fixed: ps.make_python_function(kernel.kernel, fixed),
    ],
)
def test_a_call_completes_or_overrides_bound_arguments_for_itself_only(device, bind):
    values, results = noise(5), np.zeros((3, 5))
    with device.arrays(values=values, results=results) as on:
        step = bind(scaling(), {"src": on["values"], "w": 2})
        step(dst=on["results"][0])
        step(dst=on["results"][1], src=on["results"][0], w=5)
        step(dst=on["results"][2])
        with pytest.raises(KeyError, match="dst"):
            step()
    assert_array_equal(results, np.outer([2, 10, 2], values))


def test_a_fully_bound_kernel_sees_new_values_in_its_arrays(device):
    values, result = np.ones(5), np.zeros(5)
    with device.arrays(src=values, dst=result) as arrays:
        step = scaling().bind(w=2, **arrays)
        step()
        arrays["src"][:] = arrays["dst"]
        step()
    assert_array_equal(result, 4)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))]
)
def test_a_copied_kernel_keeps_its_options_and_runs(duplicate):
    kernel = ps.create_kernel(RULE, function_name="scale", target=ps.Target.CPU, ghost_layers=1)
    for function in (duplicate(kernel).compile(), duplicate(kernel.compile())):
        result = np.zeros(3)
        function(src=np.ones(3), dst=result, w=2)
        assert (function.name, function.target) == ("scale", ps.Target.CPU)
        assert result.tolist() == [0, 2, 0]


def test_a_call_overrides_a_bound_name_that_python_normalises():
    micro, mu = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
    kernel = ps.create_kernel({ps.fields("dst: [1D]").center: sp.Symbol(micro)}).compile()
    dst = np.zeros(1)
    for first, second in [(micro, mu), (mu, micro)]:
        bound = kernel.bind(dst=dst, **{first: 1})
        bound(**{second: 2})
        assert dst[0] == 2
        bound.bind(**{second: 3})()
        assert dst[0] == 3


def test_a_bound_kernel_shows_its_code_and_binds_further():
    kernel = ps.create_kernel({ps.fields("dst: [1D]").center: sp.Symbol("w")})
    dst = np.zeros(1)
    bound = ps.make_python_function(kernel, {"dst": dst})
    assert ps.get_code_str(bound) == ps.get_code_str(kernel)
    ps.make_python_function(bound, {"w": 5})()
    assert dst[0] == 5


def test_options_of_the_wrong_kind_are_named():
    rule = ps.Assignment(ps.fields("dst: float64[1D]").center, 1)
    with pytest.raises(TypeError, match="function_name must be a string"):
        ps.create_kernel(rule, function_name=5)
    with pytest.raises(TypeError, match="cpu_openmp"):
        ps.create_kernel(rule, cpu={"openmp": True})


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_refusal_leaves_pythons_collector_as_it_was(is_enabled):
    a = ps.fields("a: float64[1D]")
    gc.enable() if is_enabled else gc.disable()
    try:
        with pytest.raises(ps.KernelConstraintsError):
            ps.create_kernel(ps.Assignment(a[0], sp.zeta(a[0])))
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
