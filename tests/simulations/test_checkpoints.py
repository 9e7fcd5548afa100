"""What a checkpoint holds beside the fields: whose flags it has, and custom data."""

import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import kernroof.stencils as ps
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet
from kernroof.stencils.datahandling import CheckpointError
from paths import DATA

FORMAT_1 = DATA / "format-1"

VALUES, PLACES = {"W": 100, "E": 1}, {"W": 0, "E": 7}


def test_the_files_of_format_1_are_read_and_written_alike(tmp_path):
    dh = ps.create_data_handling((6, 4))
    dh.add_array("u")
    dh.add_array("v", values_per_cell=2, dtype=np.float32)
    dh.add_array("n", dtype=np.int32)
    dh.load_all(FORMAT_1 / "checkpoint")
    for array in dh.cpu_arrays.values():
        assert_array_equal(array, np.arange(array.size).reshape(array.shape))
    dh.create_vtk_writer(tmp_path / "image", ["u", "v", "n"])(0)
    image = "image_00000000.vti"
    assert (tmp_path / image).read_bytes() == (FORMAT_1 / image).read_bytes()


def named(side):
    return Dirichlet(VALUES[side], name=side)


def unnamed(side):
    return Dirichlet(VALUES[side])


def by_function(side):
    return Dirichlet(lambda data: data.__setitem__("value", VALUES[side]))


def rod(order, boundary=named, places=PLACES):
    dh = ps.create_data_handling((6,))
    dh.add_array("u")
    walls = BoundaryHandling(dh, "u", [(1,), (-1,)])
    for side in order:
        walls.set_boundary(boundary(side), (places[side],))
    return dh, walls


def loaded(path, order, boundary=named, **options):
    dh, walls = rod(order, boundary)
    dh.load_all(path, **options)
    walls()
    return dh.cpu_arrays["u"].tolist()


def save_as_format_1(dh, path):
    """Format 1 is a file of the arrays alone."""
    plain = ps.create_data_handling(dh.shape)
    for name, array in dh.cpu_arrays.items():
        plain.add_array(name, dtype=array.dtype)
        plain.cpu_arrays[name][...] = array
    plain.save_all(path)
    with zipfile.ZipFile(path) as archive:
        assert b'"format": 1' in archive.comment


@pytest.mark.parametrize("boundary", [named, unnamed, by_function])
@pytest.mark.parametrize("save", [ps.datahandling.DataHandling.save_all, save_as_format_1])
@pytest.mark.parametrize("order", ["WE", "EW"])
def test_walls_keep_their_cells_in_whatever_order_they_are_set(tmp_path, boundary, save, order):
    save(rod("WE", boundary)[0], tmp_path / "state.npz")
    assert loaded(tmp_path / "state", order, boundary) == [100, 0, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("boundary", [named, unnamed])
def test_walls_that_have_moved_are_known_by_name_or_rule(tmp_path, boundary):
    rod("WE", boundary, {"W": 7, "E": 2})[0].save_all(tmp_path / "state")
    assert loaded(tmp_path / "state", "EW", boundary) == [0, 0, 1, 0, 0, 0, 0, 100]


def test_a_wall_does_not_take_the_cells_of_another_whose_value_it_now_has(tmp_path):
    rod("WE", unnamed)[0].save_all(tmp_path / "state")
    changed = loaded(tmp_path / "state", "EW", lambda side: Dirichlet({"W": 1, "E": 2}[side]))
    assert changed == [1, 0, 0, 0, 0, 0, 0, 2]


def test_flags_whose_owner_cannot_be_told_are_refused(tmp_path):
    moved, path = rod("WE", by_function, {"W": 2, "E": 5})[0], tmp_path / "state.npz"
    for save in (moved.save_all, lambda path: save_as_format_1(moved, path)):
        save(path)
        for order in ("WE", "EW", "W", ""):
            with pytest.raises(CheckpointError, match="cannot be told which boundary"):
                loaded(path, order, by_function)
        assert loaded(path, "WE", by_function, trust_flags=True) == [0, 0, 100, 0, 0, 1, 0, 0]


def test_custom_data_is_restored_into_the_objects_that_a_program_holds(tmp_path):
    def simulation(**custom):
        dh = ps.create_data_handling((2,))
        dh.add_array("u")
        for name, value in custom.items():
            dh.add_custom_data(name, lambda value=value: value)
        return dh

    log = {1: (np.float32(0.1), None, "é"), (2, 3): [2**70, float("inf"), True, np.eye(2)]}
    saved = {"time": 0.1, "probes": np.arange(3), "log": log}
    simulation(**saved).save_all(tmp_path / "state")
    probes = np.zeros(3, int)
    dh = simulation(time=0, probes=probes, log={}, later=5)
    with pytest.warns(UserWarning, match=r"lacks \['later'\]"):
        dh.load_all(tmp_path / "state")
    assert_equal(dict(dh.custom_data_cpu), saved | {"later": 5})
    assert repr(dh.custom_data_cpu["log"]) == repr(log) and probes.tolist() == [0, 1, 2]

    dh = simulation(solver=[object()])
    with pytest.raises(CheckpointError, match=r"'solver' cannot be saved.*without="):
        dh.save_all(tmp_path / "other")
    assert not (tmp_path / "other.npz").exists()
    dh.save_all(tmp_path / "other", without=["solver"])
