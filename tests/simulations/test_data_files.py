"""Checkpoints beside pystencils', and VTK files as VTK's own reader sees them."""

import zipfile

import numpy as np
import pytest

import kernroof.stencils as ps
from kernroof.stencils.datahandling import CheckpointError

AWKWARD = "a<b&\"c\" 'é'/>"


def simulation(seed, library=ps, shape=(4, 3), dtype=np.float64):
    dh = library.create_data_handling(shape)
    dh.add_array("u", 2, dtype)
    dh.add_array(AWKWARD if library is ps else "flags", dtype=np.uint8, layout="c")
    rng = np.random.default_rng(seed)
    for array in dh.cpu_arrays.values():
        array[...] = 100 * rng.random(array.shape)
    return dh


def state(dh):
    return {name: array.tobytes() for name, array in dh.cpu_arrays.items()}


@pytest.mark.parametrize("compressed", [False, True])
def test_a_checkpoint_restores_every_bit(tmp_path, compressed):
    saved, loaded = simulation(1), simulation(2)
    saved.cpu_arrays["u"][0, :3, 0] = [np.nan, -0.0, np.inf]
    saved.save_all(tmp_path / "t=0.5", compressed)
    loaded.load_all(tmp_path / "t=0.5")
    assert state(loaded) == state(saved)
    assert [path.name for path in tmp_path.iterdir()] == ["t=0.5.npz"]


def test_checkpoints_pass_to_and_from_pystencils(tmp_path):
    peer = pytest.importorskip("pystencils")
    theirs, ours = simulation(1, peer), ps.create_data_handling((4, 3))
    expected, path = state(theirs), str(tmp_path / "state.npz")
    ours.add_array("u", 2, layout="zyxf")
    ours.add_array("flags", dtype=np.uint8)
    theirs.save_all(path)
    ours.load_all(path)
    path = str(tmp_path / "ours.npz")
    ours.save_all(path)
    theirs = simulation(2, peer)
    theirs.load_all(path)
    assert state(ours) == state(theirs) == expected


@pytest.mark.parametrize("compressed", [False, True])
def test_a_damaged_checkpoint_is_refused_whole_or_read_correctly(tmp_path, compressed):
    path, saved = tmp_path / "state.npz", simulation(1)
    saved.save_all(path, compressed)
    good, refused = path.read_bytes(), 0
    flipped = [
        good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :]
        for at in range(0, len(good), 7)
    ]
    for damaged in [*flipped, *(good[:at] for at in range(0, len(good), 97))]:
        path.unlink()
        path.write_bytes(damaged)
        dh = simulation(2)
        before = state(dh)
        try:
            dh.load_all(path)
            assert state(dh) == state(saved)
        except CheckpointError as error:
            assert "state.npz" in str(error) and state(dh) == before
            refused += 1
    assert refused > len(flipped) / 2


def test_a_checkpoint_that_does_not_fit_says_how(tmp_path):
    path = tmp_path / "state.npz"
    simulation(1).save_all(path)
    with pytest.raises(CheckpointError, match=r"domain \(4, 3\), not \(3, 4\)"):
        simulation(2, shape=(3, 4)).load_all(path)
    with pytest.raises(CheckpointError, match="as float64, but here it is float32"):
        simulation(2, dtype=np.float32).load_all(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = archive.comment.replace(b'"format": 1', b'"format": 3')
    with pytest.raises(CheckpointError, match="has format 3"):
        simulation(2).load_all(path)
    np.savez(path, u=np.zeros((6, 5, 3)))
    with pytest.raises(CheckpointError, match=r"\(6, 5, 3\), but here it has \(6, 5, 2\)"):
        simulation(2).load_all(path)
    np.savez(path, u=np.zeros((6, 5, 2), object))
    with pytest.raises(CheckpointError, match="as object"):
        simulation(2).load_all(path)
    np.savez(path, v=0)
    with pytest.raises(CheckpointError, match="none of"):
        simulation(2).load_all(path)
    with pytest.raises(CheckpointError, match="not a regular file"):
        simulation(2).load_all(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"other\.npz"):
        simulation(2).load_all(tmp_path / "other")


def test_an_array_that_the_checkpoint_lacks_stays_with_a_warning(tmp_path):
    np.savez(tmp_path / "state", u=np.full((6, 5, 2), 3, ">f8"))
    dh = simulation(2)
    with pytest.warns(UserWarning, match="lacks"):
        dh.load_all(tmp_path / "state")
    assert (dh.cpu_arrays["u"] == 3).all()
    assert state(dh)[AWKWARD] == state(simulation(2))[AWKWARD]


def test_a_failed_save_keeps_the_old_checkpoint(tmp_path, monkeypatch):
    path = tmp_path / "state.npz"
    simulation(1).save_all(path)
    old = path.read_bytes()

    def full_disk(member, *_, **__):
        member.write(b"a part")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("numpy.lib.format.write_array", full_disk)
    with pytest.raises(OSError, match=r"No space.*state\.npz"):
        simulation(2).save_all(path)
    assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]


def read_vti(path):
    """The image, and its arrays as (x, y, z, components)."""
    reader = pytest.importorskip("vtkmodules.vtkIOXML").vtkXMLImageDataReader()
    from vtkmodules.util.numpy_support import vtk_to_numpy

    reader.SetFileName(str(path))
    reader.Update()
    image = reader.GetOutput()
    cells, shape = image.GetCellData(), [size - 1 for size in image.GetDimensions()]
    arrays = (cells.GetArray(at) for at in range(cells.GetNumberOfArrays()))
    return image, {
        array.GetName(): vtk_to_numpy(array).reshape(*shape[::-1], -1).transpose(2, 1, 0, 3)
        for array in arrays
    }


@pytest.mark.parametrize("shape", [(5,), (4, 3), (4, 3, 2)])
@pytest.mark.parametrize("ghost", [0, 1])
def test_vtk_reads_scalars_vectors_and_components(tmp_path, shape, ghost):
    dh = ps.create_data_handling(shape)
    dh.add_array(AWKWARD, dtype=np.int16, ghost_layers=2)
    dh.add_array("u", len(shape), np.float32, layout="c")
    dh.add_array("t", (2, 2))
    dh.add_array("solid", dtype=bool)
    for array in dh.cpu_arrays.values():
        array[...] = np.random.default_rng(0).integers(-2, 3, array.shape)
    dh.create_vtk_writer(tmp_path / "out", dh.array_names, ghost_layers=bool(ghost))(12)

    image, arrays = read_vti(tmp_path / "out_00000012.vti")
    cells = (*(size + 2 * ghost for size in shape), 1, 1)[:3]
    expected = {
        name: dh.gather_array(name, ghost_layers=ghost).reshape(*cells, -1)
        for name in dh.array_names
    }
    for at, component in enumerate(np.split(expected.pop("t"), 4, axis=3)):
        expected[f"t[{at // 2},{at % 2}]"] = component
    if len(shape) > 1:
        expected["u"] = np.pad(expected["u"], [(0, 0)] * 3 + [(0, 3 - len(shape))])
        assert image.GetCellData().GetVectors().GetName() == "u"
    np.testing.assert_equal(arrays, expected)
    assert (arrays[AWKWARD].dtype, arrays["u"].dtype) == (np.int16, np.float32)
    assert image.GetBounds()[:2] == (-ghost, shape[0] + ghost)


def test_vtk_reads_flags_as_one_array_each(tmp_path):
    dh = ps.create_data_handling((4,))
    dh.add_array("flags", dtype=np.uint32)
    dh.cpu_arrays["flags"][1:-1] = [1, 2, 3, 4]
    dh.create_vtk_writer_for_flag_array(tmp_path / "f", "flags", {1: "wall", 6: "open"})(0)
    _, arrays = read_vti(tmp_path / "f_00000000.vti")
    assert {name: array.ravel().tolist() for name, array in arrays.items()} == {
        "wall": [1, 0, 1, 0],
        "open": [0, 1, 1, 1],
    }


def test_a_name_that_xml_cannot_hold_is_refused_before_any_step():
    dh = ps.create_data_handling((4,))
    dh.add_array("bell\a")
    with pytest.raises(ValueError, match="cannot hold"):
        dh.create_vtk_writer("out", "bell\a")
