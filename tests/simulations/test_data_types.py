"""Floats of 16 bits and complex numbers in a data handling, and in its files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet
from kernroof.stencils.datahandling import CheckpointError


@pytest.fixture(params=["float16", "bfloat16", "complex64", "complex128"])
def dtype(request):
    if request.param == "bfloat16":
        pytest.importorskip("ml_dtypes")
    return np.dtype(request.param)


def unit_of(dtype):
    return 1j if dtype.kind == "c" else 1


def filled(dtype, target="cpu"):
    dh = ps.create_data_handling((12, 9), periodicity=(False, True), default_target=target)
    dh.add_arrays("u, new", dtype=dtype)
    dh.cpu_arrays["u"][...] = np.arange(14 * 11).reshape(14, 11) % 7 * unit_of(dtype) + 1
    return dh


def test_steps_with_walls_and_periodic_copies(target, dtype):
    if target == "gpu" and dtype.name == "bfloat16":
        skip_unless_cupy_has(dtype)
    dh, unit = filled(dtype, target), unit_of(dtype)
    u, new = dh.fields["u"], dh.fields["new"]
    expected = dh.cpu_arrays["u"].astype(complex)
    for _ in range(4):
        expected[0, 1:-1], expected[:, 0] = 3 * unit, expected[:, -2]
        expected[1:-1, 1:-1] = unit * expected[:-2, 1:-1] - expected[1:-1, :-2]
    walls = BoundaryHandling(dh, "u", [(1, 0), (-1, 0)])
    walls.set_boundary(Dirichlet(3 * unit), ps.make_slice[0, :])
    dh.all_to_gpu()
    sweep = ps.create_kernel({new(): unit * u[-1, 0] - u[0, -1]})
    dh.run_steps([walls, dh.synchronization_function(["u"]), sweep], 4, swap=("u", "new"))
    assert_array_equal(dh.gather_array("u").astype(complex), expected[1:-1, 1:-1])


def skip_unless_cupy_has(dtype):
    try:
        import cupy
    except ImportError:
        return
    if int(cupy.__version__.split(".")[0]) < 14:
        pytest.skip(f"CuPy computes with {dtype} from release 14 on")


def test_a_checkpoint_keeps_the_bits_and_the_dtype(dtype, tmp_path):
    saved, loaded = filled(dtype), filled(dtype)
    saved.save_all(tmp_path / "state")
    loaded.fill("u", 2 * unit_of(dtype), ghost_layers=True)
    assert (loaded.gather_array("u") == 2 * unit_of(dtype)).all()
    loaded.load_all(tmp_path / "state")
    assert loaded.cpu_arrays["u"].tobytes() == saved.cpu_arrays["u"].tobytes()
    with pytest.raises(CheckpointError, match="but here it is uint16"):
        filled(np.dtype("uint16")).load_all(tmp_path / "state")


def test_vtk_gets_float32_or_two_parts(dtype, tmp_path):
    vtk = pytest.importorskip("vtkmodules.vtkIOXML")
    from vtkmodules.util.numpy_support import vtk_to_numpy

    dh, reader = filled(dtype), vtk.vtkXMLImageDataReader()
    dh.create_vtk_writer(tmp_path / "image", ["u"])(0)
    reader.SetFileName(str(tmp_path / "image_00000000.vti"))
    reader.Update()
    values = dh.gather_array("u").astype(complex).ravel("F")
    columns = {"u.real": values.real, "u.imag": values.imag} if dtype.kind == "c" else {"u": values}
    for name, expected in columns.items():
        assert_array_equal(vtk_to_numpy(reader.GetOutput().GetCellData().GetArray(name)), expected)


def test_complex_cells_have_no_maximum_but_can_be_printed():
    dh = filled(np.dtype("complex64"))
    with pytest.raises(ValueError, match="Reduce its Abs"):
        dh.max("u")
    assert str(dh).split()[-5:] == ["u", "|", "complex", "|", "complex"]


def test_no_imaginary_part_is_dropped():
    with pytest.raises(ValueError, match="'u' is float16, but is given complex values"):
        filled(np.dtype("float16")).fill("u", np.complex64(1j))
    walls = BoundaryHandling(filled(np.dtype("complex64")), "u", [(1, 0), (-1, 0)])
    wave = Dirichlet(lambda data: data.__setitem__("value", np.exp(1j * data.midpoints(1))))
    walls.set_boundary(wave, ps.make_slice[0, :])
    with pytest.raises(ValueError, match="'value' is float64, but is given complex values"):
        walls()


def test_a_field_equals_the_one_declared_for_its_array(dtype):
    dh = ps.create_data_handling((3, 4), default_layout="fzyx")
    found = dh.add_arrays("u, v(2)", dtype=dtype)
    assert {*found} == {*ps.fields(f"u, v(2): {dtype}[5, 6]", layout="fzyx")}
    assert not {*found} & {*ps.fields(f"u, v(2): {dtype}[5, 6]")}
