"""The slicing helpers select the cells that NumPy's padding and pystencils' helpers do."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from kernroof.stencils import slicing
from kernroof.stencils.slicing import make_slice


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("pystencils.slicing")


def test_sides_are_those_of_pystencils(peer):
    for letters in itertools.product(("", "T", "B"), ("", "N", "S"), ("", "E", "W")):
        for offsets in ((0, 0), (1, 0), (1, 2)):
            arguments = ("".join(letters) or "C", 3, *offsets)
            assert slicing.slice_from_direction(*arguments) == peer.slice_from_direction(*arguments)


@pytest.mark.parametrize("name", ["T", "EW", "n", "", "2N", "NN"])
def test_a_name_that_is_no_side_is_refused(name):
    with pytest.raises(ValueError, match="is no side of an array of 2 dimensions"):
        slicing.slice_from_direction(name, 2)


@pytest.mark.parametrize("name", ["get_ghost_region_slice", "get_slice_before_ghost_layer"])
def test_bands_are_those_of_pystencils(peer, name):
    for options in ((), (2,), (3, 1), (3, 2, True)):
        assert getattr(slicing, name)((1, 0, -1), *options) == getattr(peer, name)(
            (1, 0, -1), *options
        )


def test_slices_are_normalized_shifted_and_intersected_as_in_pystencils(peer):
    cells = make_slice[1:-1, ::2, -1, 0.5, 0.25:0.75, -5:]
    assert slicing.normalize_slice(cells, [10] * 6) == peer.normalize_slice(cells, [10] * 6)
    assert slicing.shift_slice(cells, 2) == peer.shift_slice(cells, 2)
    for other in (make_slice[3:9, 0:4], make_slice[6:9, 0:4], make_slice[2, 3]):
        box = make_slice[1:5, 2:8]
        assert slicing.slice_intersection(box, other) == peer.slice_intersection(box, other)


def test_negative_fractions_count_from_the_end():
    assert slicing.normalize_slice(make_slice[-0.25:], [8]) == (slice(6, 8, 1),)


@pytest.mark.parametrize("layers", [1, 2])
def test_periodic_ghost_layers_are_numpys_wrapped_padding(layers):
    inner = np.asfortranarray(np.random.default_rng(0).random((4, 5, 3)))
    padded = slicing.add_ghost_layers(inner, 1, layers)
    assert padded.flags.f_contiguous
    assert_array_equal(slicing.remove_ghost_layers(padded, 1, layers), inner)
    slicing.get_periodic_boundary_functor(itertools.product((-1, 0, 1), repeat=2), layers)(padded)
    assert_array_equal(padded, np.pad(inner, [(layers, layers)] * 2 + [(0, 0)], "wrap"))


def test_a_getter_gathers_its_slice_without_the_axes_of_one_cell():
    dh = ps.create_data_handling((4, 6))
    dh.add_array("u")
    values = dh.cpu_arrays["u"][1:-1, 1:-1] = np.arange(24).reshape(4, 6)
    assert_array_equal(slicing.SlicedGetterDataHandling(dh, "u")[1:, 0.5], values[1:, 3])
