"""Patches, tensor fields, the cases of a flowgraph, and pystencils' smaller helpers."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps
from kernroof.stencils import sympyextensions
from kernroof.stencils.alignedarray import aligned_ones
from kernroof.stencils.field import create_numpy_array_with_layout, layout_string_to_tuple
from kernroof.stencils.grids import Patch, PatchData, TensorField

RANDOM = np.random.default_rng(3)
x, y = sp.symbols("x y")


def test_tensor_fields_meet_at_their_inner_cells_whatever_their_ghost_layers(device):
    wide, thin = (TensorField(f"f{n}", 2, ghost_layers=n) for n in (2, 1))
    out = TensorField("out", 2, (2,), layout="fzyx")

    @ps.flow.operator
    def mix(eq):
        eq.store[out(0)] = wide[2, -1]() + thin[-1, 0]()
        eq.store[out(1)] = 10 * ps.x_ + ps.y_

    f2, f1, found = RANDOM.random((7, 8)), RANDOM.random((5, 6)), out.create_ndarray(np, (3, 4))
    device.run(mix, f2=f2, f1=f1, out=found)
    assert_array_equal(found[..., 0], f2[4:, 1:-3] + f1[:-2, 1:-1])
    assert_array_equal(found[..., 1], np.add.outer([0, 10, 20], range(4)))
    with pytest.raises(ValueError, match="'f1' at index"):
        ps.create_kernel({wide(): thin[2, 0]()}).compile()(f2=f2, f1=f1)


def test_random_numbers_do_not_depend_on_ghost_layers():
    def drawn(layers):
        noise = TensorField("noise", 2, ghost_layers=layers)
        numbers, draw = ps.random.Philox("rng", "float64", 5).get_random_vector(0)
        array = noise.create_ndarray(np, (3, 4))
        ps.create_kernel([draw, ps.Assignment(noise(), numbers[0])]).compile()(noise=array)
        return noise.view_ndarray(array)

    assert drawn(0).all()
    assert_array_equal(drawn(2), drawn(0))


def test_ghost_layers_of_tensor_fields_admit_no_other_choice_of_cells():
    f = TensorField("f", 2, ghost_layers=1)
    with pytest.raises(ps.KernelConstraintsError, match="give no ghost_layers"):
        ps.create_kernel({f(): 1}, ghost_layers=2)
    with pytest.raises(ps.KernelConstraintsError, match="'g' does not say"):
        ps.create_kernel({f(): ps.fields("g")()})


def test_a_block_takes_names_for_its_symbols_and_slices_for_typed_ones():
    f, total = ps.fields("f: float64[1D]"), np.zeros(1, "int32")

    @ps.flow.operator
    def count(eq):
        eq.let["x", "n":"int32"] = (2 * f(), x)
        eq.reduce["total":"int32", "+"] = ps.TypedSymbol("n", "int32")

    count(f=np.array([0.75, 1.25]), total=total)
    assert total == 1 + 2


def test_a_tensor_field_has_no_absolute_access():
    f = TensorField("f", 1, ghost_layers=1)
    with pytest.raises(ps.KernelConstraintsError, match="is absolute"):
        ps.create_kernel({f(): f.absolute_access((1,))})


def test_the_values_of_a_patch_lose_nothing_that_a_call_would_keep():
    patch = Patch("P", (1,), num_cells=(3,))
    data = PatchData(patch, {x: 0.1}, default_dtype="float16")
    assert (data[x], data.spacing[0]) == (np.float32(0.1), np.float32(1 / 3))
    for symbol, value in ((y, np.complex128(1j)), (ps.TypedSymbol("n", "int32"), 2.5)):
        with pytest.raises(ValueError, match="cannot hold"):
            data[symbol] = value


def test_a_config_takes_over_only_the_options_that_another_gives():
    config, other = ps.CreateKernelConfig(ghost_layers=2), ps.CreateKernelConfig(function_name="f")
    config.cpu.openmp.num_threads, other.cpu.openmp.enable = 3, False
    config.override(other)
    assert (config.ghost_layers, config.function_name) == (2, "f")
    assert (config.cpu.openmp.num_threads, config.cpu.openmp.enable) == (3, False)


def test_a_patch_gives_an_operator_its_geometry_arrays_and_results():
    cells, total = ps.symbols("cells", ps.index_t), ps.symbols("total", ps.numeric_t)
    patch = Patch("P", (-1, 0), (x, 2), num_cells=(cells, 5))
    f = TensorField("f", patch.cells, ghost_layers=1)
    data = PatchData(patch, {x: 3, cells: 8}, fields=[f])
    data.add_reduction(total, "+")

    @ps.flow.operator
    def integrate(eq):
        eq.store[f()] = patch.cell_center()[0]
        eq.reduce[total, "+"] = sp.prod(patch.cell_center()) * sp.prod(patch.spacing)

    integrate(data)
    assert_allclose(f.view_ndarray(data[f])[:, 0], np.arange(-0.75, 3, 0.5))
    assert_allclose(data[total], (9 - 1) / 2 * 4 / 2)
    assert_allclose(data.spacing, [0.5, 0.4])


def test_the_first_case_that_holds_stores_reduces_and_exports(device):
    f, g = ps.fields("f, g: double[1D]")
    least = ps.TypedSymbol("least", "int64")

    @ps.flow.cases
    def choose(cs):
        @cs.case(f() < x)
        def below(eq):
            eq.store[f()] = 100
            eq.export[x] = 2

        @cs.case(f() < 2 * x)
        def between(eq):
            eq.reduce[least, "min"] = 2**60 + 1 + ps.x_
            eq.export[x] = f()

        @cs.case(True)
        def above(eq):
            eq.export[x] = 0

    @ps.flow.guarded_block(ps.x_ > 0, preds=[choose])
    def keep(eq):
        eq.store[g()] = x

    values, out, found = np.array([1.0, 2, 4, 5, 9]), np.full(5, -1.0), np.array([2**62])
    device.run(ps.create_kernel(keep).compile(), f=values, g=out, x=3, least=found)
    assert (values.tolist(), out.tolist()) == ([100, 100, 4, 5, 9], [-1, 2, 4, 5, 0])
    assert found[0] == 2**60 + 3


def test_a_subgraph_takes_its_free_symbols_from_its_predecessors():
    f = ps.fields("f: double[1D]")

    @ps.flow.operator
    def graph():
        @ps.flow.block
        def source(eq):
            eq.export[x] = y + 1

        @ps.flow.block
        def doubled(eq):
            eq.export[y] = 2 * x

        @ps.flow.block(preds=[ps.flow.subgraph(doubled, preds=[source])])
        def sink(eq):
            eq.store[f()] = y

        return sink

    graph(f=(found := np.zeros(2)), y=4)
    assert found.tolist() == [10, 10]


def test_cases_that_export_must_be_complete():
    with pytest.raises(ValueError, match="the last must be True"):

        @ps.flow.guarded_block(y > 0)
        def partial(eq):
            eq.export[x] = 1


def test_a_conditional_access_pads_the_array(device):
    f, g = ps.fields("f, g")
    outside = (ps.x_ < 1) | (ps.y_ + 2 >= f.shape[1])
    rule = {g(): sympyextensions.ConditionalFieldAccess(f[-1, 2], outside, 7)}
    values, found = RANDOM.random((4, 5)), np.zeros((4, 5))
    device.run(ps.create_kernel(rule, ghost_layers=0).compile(), f=values, g=found)
    assert_array_equal(found, np.pad(values, [(1, 0), (0, 2)], constant_values=7)[:-1, 2:])


def test_a_reduction_subtracts(device):
    f, rest = ps.fields("f: int64[1D]"), ps.TypedSymbol("rest", "int64")
    kernel = ps.create_kernel(ps.reduction_assignment(rest, ps.ReductionOp.Sub, f())).compile()
    device.run(kernel, f=np.arange(5), rest=(found := np.array([3])))
    assert found[0] == -7


def test_arrays_have_their_layout_and_aligned_rows():
    array = create_numpy_array_with_layout((2, 3, 4), layout_string_to_tuple("zyxf", 3))
    assert array.strides == (32, 64, 8)
    ones = aligned_ones((5, 3), 64, np.float32, byte_offset=4, order="F")
    assert ones.all() and [column[1:].ctypes.data % 64 for column in ones.T] == [0, 0, 0]


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.remove_higher_order_terms((x + 2 * y + 1) ** 4 + sp.sin(x), [x, y], 2),
        lambda m: m.get_symmetric_part(x**2 * y + x * y + y, [x]).expand(),
        lambda m: m.common_denominator(x / 4 + y / 6),
        lambda m: m.kronecker_delta(x, x, y),
        lambda m: m.integer_functions.round_to_multiple_towards_zero(-11, 4),
    ],
)
def test_symbolic_helpers_agree_with_pystencils(call):
    real = pytest.importorskip("pystencils", minversion="2")
    assert call(sympyextensions) == call(real.sympyextensions)
