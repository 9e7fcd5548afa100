"""Buffers, which have an element for each visited cell."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernroof.stencils as ps

n = ps.TypedSymbol("n", "int64")
f = ps.fields("f(2): float64[3D]", layout="fzyx")
buffer = ps.fields("buffer(2): float64[1D]", field_type=ps.FieldType.BUFFER)
PACK = ps.Assignment(buffer.center_vector, f.center_vector)
VALUES = np.asfortranarray(np.random.default_rng(1).random((5, 6, 7, 2)))


@pytest.mark.parametrize(
    ("options", "cells"),
    [
        ({}, np.s_[:]),
        ({"ghost_layers": [1, (0, 2), 3]}, np.s_[1:-1, :-2, 3:-3]),
        ({"iteration_slice": np.s_[-1, 1::2, -6:-1:3]}, np.s_[-1, 1::2, -6:-1:3]),
        ({"iteration_slice": np.s_[::3, 2, n::2]}, np.s_[::3, 2, 2::2]),
    ],
)
def test_packing_is_numpys_reshape_and_unpacking_undoes_it(device, options, cells):
    packed = np.zeros_like(VALUES[cells].reshape(-1, 2))
    device.run(ps.create_kernel(PACK, **options).compile(), f=VALUES, buffer=packed, n=2)
    assert_array_equal(packed, VALUES[cells].reshape(-1, 2))

    found, expected = np.zeros_like(VALUES), np.zeros_like(VALUES)
    unpack = ps.create_kernel(ps.Assignment(f.center_vector, buffer.center_vector), **options)
    device.run(unpack.compile(), f=found, buffer=packed, n=2)
    expected[cells] = VALUES[cells]
    assert_array_equal(found, expected)


def test_a_stencil_packs_only_the_cells_within_its_reach():
    packed = np.zeros((3 * 4 * 5, 2))
    ps.create_kernel({buffer(1): f[1, 0, 0](0)}).compile()(f=VALUES, buffer=packed)
    assert_array_equal(packed[:, 1], VALUES[2:, 1:-1, 1:-1, 0].ravel())


def test_an_index_list_packs_in_its_own_order():
    entries = np.array([(4, 0, 1), (0, 5, 6)], ps.DEFAULTS.index_struct("int32", 3).numpy_dtype)
    cells = ps.Field.create_generic("cells", 1, entries.dtype, field_type=ps.FieldType.INDEXED)
    packed = np.zeros((2, 2))
    ps.create_kernel(PACK, index_field=cells).compile()(f=VALUES, buffer=packed, cells=entries)
    assert_array_equal(packed, VALUES[entries["x"], entries["y"], entries["z"]])


def test_a_short_buffer_is_refused_before_anything_is_written():
    packed = np.zeros((5 * 6 * 7 - 1, 2))
    with pytest.raises(ValueError, match="'buffer' at index 209"):
        ps.create_kernel(PACK).compile()(f=VALUES, buffer=packed)
    assert not packed.any()


@pytest.mark.parametrize(
    ("rule", "message"), [({f(0): buffer[1](0)}, "only its current"), ({buffer(0): 1}, "ordinary")]
)
def test_a_buffer_follows_the_cells_of_a_field(rule, message):
    with pytest.raises(ps.KernelConstraintsError, match=message):
        ps.create_kernel(rule)


def test_the_order_is_that_of_pystencils_also_for_its_own_fields():
    real = pytest.importorskip("pystencils", minversion="2")
    source = real.fields("f(2): float64[3D]", layout="fzyx")
    target = real.fields("buffer(2): float64[1D]", field_type=real.FieldType.BUFFER)
    rule = [real.Assignment(target(at), source(at)) for at in range(2)]
    theirs, ours = np.zeros((2, 60, 2))
    real.create_kernel(rule, ghost_layers=1).compile()(f=VALUES, buffer=theirs)
    ps.create_kernel(rule, ghost_layers=1).compile()(f=VALUES, buffer=ours)
    assert_array_equal(ours, theirs)
