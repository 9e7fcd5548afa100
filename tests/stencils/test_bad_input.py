"""A bad call names the field, what was expected and what came, and writes nothing."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from rules import compiled, expected_lopsided, lopsided, noise, scaling

src, dst = ps.fields("src, dst: float64[2D]")
n = ps.TypedSymbol("n", "int64")


@pytest.fixture
def refused(device):
    def check(error, words, kernel, **arguments):
        arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
        before = [values.tobytes() for values in arrays]
        with pytest.raises(error) as caught:
            device.run(kernel, **arguments)
        assert [values.tobytes() for values in arrays] == before
        assert [word for word in words if word not in str(caught.value)] == [], caught.value

    return check


@pytest.mark.parametrize("missing", ["src", "dst", "w"])
def test_a_missing_argument(refused, missing):
    arguments = {"src": np.ones(3), "dst": np.zeros(3), "w": 2}
    del arguments[missing]
    refused(KeyError, [f"'{missing}'"], scaling(), **arguments)


def test_positional_arguments():
    with pytest.raises(TypeError, match="keyword"):
        scaling()(np.ones(3), np.zeros(3), 2)


@pytest.mark.parametrize("error", [ValueError, TypeError, ps.DtypeError])
@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "complex64"])
def test_a_wrong_dtype(refused, dtype, error):
    words = ["'src'", "float64", dtype]
    refused(error, words, scaling(), src=np.ones(3, dtype), dst=np.zeros(3), w=2)


def test_a_foreign_byte_order():
    swapped = np.ones(3, np.dtype(np.float64).newbyteorder())
    with pytest.raises(ValueError, match=r"'src'.*(byte order|endian)"):
        scaling()(src=swapped, dst=np.zeros(3), w=2)


@pytest.mark.parametrize(
    "value", [[1.0, 2.0, 3.0], 1.0, None, "abc", np.array([None] * 3)], ids=str
)
def test_something_that_is_no_array_of_numbers(value):
    with pytest.raises(TypeError, match="'src'"):
        scaling()(src=value, dst=np.zeros(3), w=2)


@pytest.mark.parametrize("shape", [(5,), (5, 5, 1)])
def test_a_wrong_rank(refused, shape):
    words = ["'src'", "2", str(len(shape))]
    refused(ValueError, words, lopsided(), src=noise(shape), dst=noise((5, 5)))


@pytest.mark.parametrize("shape", [(5, 7), (4, 6), (6, 5)])
def test_unequal_shapes(refused, shape):
    words = ["'src'", "'dst'", "5, 6", "{}, {}".format(*shape)]
    refused(ValueError, words, lopsided(), src=noise(shape), dst=noise((5, 6)))


def test_a_wrong_number_of_components(refused):
    v = ps.fields("v(3): float64[1D]")
    refused(ValueError, ["'v'", "3", "4"], compiled({v(0): 1}), v=noise((7, 4)))


def test_a_component_beyond_an_open_number_of_them(refused):
    v = ps.Field.create_generic("v", 1, index_dimensions=1)
    refused(ValueError, ["'v'", "5", "7, 4"], compiled({v(5): 1}), v=noise((7, 4)))


def test_a_shape_other_than_the_fixed_one(refused):
    a = ps.fields("a: float64[5, 6]")
    refused(ValueError, ["'a'", "5", "7, 6"], compiled({a(): 1}), a=noise((7, 6)))


def test_strides_other_than_the_fixed_ones(refused):
    a = ps.fields("a: float64[5, 6]")
    refused(ValueError, ["'a'", "strides"], compiled({a(): 1}), a=noise((6, 5)).T)


@pytest.mark.parametrize("wrap", [lambda values: values, memoryview])
def test_a_read_only_destination_but_not_a_read_only_source(wrap):
    frozen, result = np.ones(3), np.zeros(3)
    frozen.flags.writeable = False
    scaling()(src=wrap(frozen), dst=result, w=2)
    with pytest.raises(ValueError, match=r"'dst'.*read-only"):
        scaling()(src=result, dst=wrap(frozen), w=2)
    assert (frozen.tolist(), result.tolist()) == ([1] * 3, [2] * 3)


def test_a_kernel_that_is_not_compiled():
    kernel = ps.create_kernel({dst.center: src.center})
    with pytest.raises(TypeError, match=r"compile\(\)"):
        kernel(src=np.ones((2, 2)), dst=np.ones((2, 2)))
    with pytest.raises(AttributeError, match=r"compile\(\)"):
        kernel.iterate(2)


def test_a_bound_destination_that_became_read_only():
    result = np.zeros(3)
    step = scaling().bind(src=np.ones(3), dst=result, w=2)
    step()
    result.flags.writeable = False
    with pytest.raises(ValueError, match=r"'dst'.*read-only"):
        step(w=3)
    assert_array_equal(result, 2)


@pytest.mark.parametrize(
    ("access", "options", "index"),
    [
        (src[1, 0], {"ghost_layers": 0}, "index 5"),
        (src[0, -2], {"ghost_layers": 1}, "index -1"),
        (src[0, n], {"ghost_layers": 1}, "index 7"),
        (src[0, 1], {"iteration_slice": ps.make_slice[:, -1]}, "index 6"),
        (src(), {"iteration_slice": ps.make_slice[:9, :]}, "index 8"),
        (src(), {"iteration_slice": ps.make_slice[-9:, :]}, "index -4"),
        (src(), {"iteration_slice": ps.make_slice[2 * n, :]}, "index 6"),
    ],
    ids=str,
)
def test_an_access_or_slice_that_would_leave_the_array(refused, access, options, index):
    kernel = compiled(ps.Assignment(dst(), access + 1), **options)
    refused(ValueError, ["'src'", index, "5, 6"], kernel, src=noise((5, 6)), dst=noise((5, 6)), n=3)


@pytest.mark.parametrize(
    "views",
    [
        lambda memory: (memory, memory),
        lambda memory: (memory[1:], memory[:-1]),
        lambda memory: (memory, memory.T),
        lambda memory: (memory, memory[::-1]),
    ],
    ids=["same", "shifted", "transposed", "reversed"],
)
def test_overlapping_arrays_whose_cells_would_race(refused, views):
    first, second = views(noise((8, 8)))
    refused(ValueError, ["'src'", "'dst'", "overlap"], lopsided(), src=first, dst=second)


def test_a_destination_that_overlaps_itself(refused):
    rows = as_strided(noise(6), (5, 6), (0, 8))
    refused(ValueError, ["'dst'"], lopsided(), src=noise((5, 6)), dst=rows)


def test_overlap_is_checked_again_when_only_the_addresses_change(refused, device):
    memory = noise(64)
    device.run(scaling(), src=memory[:16], dst=memory[32:48], w=2)
    refused(ValueError, ["overlap"], scaling(), src=memory[:16], dst=memory[8:24], w=2)


def test_one_array_may_be_source_and_destination_cell_by_cell(device):
    values = noise(1000)
    expected = 3 * values
    device.run(scaling(), src=values, dst=values, w=3)
    assert_array_equal(values, expected)


def test_a_read_sees_an_earlier_write_through_another_name(device):
    a, b, c = ps.fields("a, b, c: float64[1D]")
    values, result = noise(100), np.zeros(100)
    expected = 2 * (values + 1)
    device.run(compiled({a(): b() + 1, c(): 2 * b()}), a=values, b=values, c=result)
    assert_array_equal(result, expected)


@pytest.mark.parametrize(
    "views",
    [
        lambda memory: (memory[:, ::2], memory[:, 1::2]),
        lambda memory: (memory[::2], memory[1::2]),
        lambda memory: (memory[:, :10], memory[:, 10:]),
    ],
    ids=["columns", "rows", "halves"],
)
def test_interleaved_views_of_one_array_do_not_race(device, views):
    first, second = views(noise((12, 20)))
    expected = expected_lopsided(first, second)
    device.run(lopsided(), src=first, dst=second)
    assert_array_equal(second, expected)


def test_a_kernel_for_the_gpu_does_not_fall_back_to_the_cpu():
    result = np.zeros((3, 3))
    with pytest.raises((ValueError, RuntimeError), match=r"GPU|CUDA"):
        compiled({dst(): 1}, target=ps.Target.GPU)(dst=result)
    assert_array_equal(result, 0)


@pytest.mark.gpu
def test_a_kernel_for_the_cpu_does_not_take_gpu_arrays():
    import cupy

    with pytest.raises(ValueError, match=r"(?s)(?=.*'dst')(?=.*GPU)"):
        compiled({dst(): 1}, target=ps.Target.CPU)(dst=cupy.zeros((3, 3)))


@pytest.mark.gpu
def test_arrays_on_different_devices():
    import cupy

    result = np.zeros(3)
    with pytest.raises(ValueError, match=r"(?s)(?=.*'src')(?=.*'dst')(?=.*GPU)"):
        scaling()(src=cupy.ones(3), dst=result, w=2)
    assert_array_equal(result, 0)
