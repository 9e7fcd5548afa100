"""Arrays of every shape, stride and origin, used without a copy."""

import array
import ctypes
import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import sympy as sp
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from devices import owner_of
from rules import compiled, expected_lopsided, lopsided, noise, scaling

SHAPE = (6, 7, 40)


def unaligned(values):
    memory = np.zeros(values.nbytes + 1, np.uint8)
    view = memory[1:].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


def member_of_packed_struct(values):
    records = np.zeros(values.shape, [("tag", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


VIEWS = {
    "dense": lambda make: make(SHAPE),
    "fortran": lambda make: make(SHAPE[::-1]).T,
    "permuted": lambda make: make((7, 40, 6)).transpose(2, 0, 1),
    "window": lambda make: make((9, 9, 47))[1:7, 2:, 3:43],
    "stepped": lambda make: make((12, 7, 120))[::2, :, 1::3],
    "reversed": lambda make: make(SHAPE)[::-1, ::-1, ::-1],
    "rows reversed": lambda make: make(SHAPE)[:, ::-1],
    "unaligned": lambda make: unaligned(make(SHAPE)),
    "packed": lambda make: member_of_packed_struct(make(SHAPE)),
}
READ_ONLY_VIEWS = {
    "broadcast planes": lambda make: np.broadcast_to(make((7, 40)), SHAPE),
    "broadcast rows": lambda make: np.broadcast_to(make((6, 7, 1)), SHAPE),
    "self-overlapping": lambda make: sliding_window_view(make((6, 46)), 40, axis=1),
}
SOURCES = VIEWS | READ_ONLY_VIEWS


def check_lopsided(device, src, dst):
    """Also checks every other byte of the allocation that `dst` is a view of."""
    memory, before = owner_of(dst), dst.copy()
    dst[...] = expected_lopsided(src, dst)
    expected, expected_memory = dst.copy(), memory.tobytes()
    dst[...] = before
    device.run(lopsided(src.ndim, src.dtype.name), src=src, dst=dst)
    assert_array_equal(dst, expected)
    assert memory.tobytes() == expected_memory


@pytest.mark.parametrize(
    ("source", "destination"),
    [(view, view) for view in VIEWS]
    + [(view, "dense") for view in SOURCES if view != "dense"]
    + [("dense", view) for view in VIEWS if view != "dense"],
)
def test_arrays_may_have_any_strides(device, source, destination):
    src = SOURCES[source](lambda shape: noise(shape, "float32"))
    dst = VIEWS[destination](lambda shape: noise(shape, "float32", seed=1))
    check_lopsided(device, src, dst)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("leading", [(), (4,), (3, 5)])
def test_rows_may_have_any_width(device, leading, dtype):
    for width in [*range(70), 127, 128, 129, 255, 258, 1025]:
        shape = (*leading, width)
        check_lopsided(device, noise(shape, dtype), noise(shape, dtype, seed=1))


@pytest.mark.parametrize("shape", [(0, 5), (1, 5), (2, 5), (70_000, 3), (3, 3, 0), (70_000, 3, 3)])
def test_any_axis_may_be_empty_short_or_long(device, shape):
    check_lopsided(device, noise(shape), noise(shape, seed=1))


@pytest.mark.parametrize(
    ("shape", "start"), [((4_000_003,), 1), ((2048, 2048), 0), ((163, 158, 161), 0)]
)
def test_large_arrays_give_the_same_result_as_small_ones(device, shape, start):
    src, dst = (noise(shape, "float32", seed)[..., start:] for seed in (0, 1))
    check_lopsided(device, src, dst)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2), (2, 0, 1)])
def test_a_generic_field_takes_its_components_in_any_layout(device, order):
    src, dst = ps.fields("src(3), dst(2): float32[2D]", layout="fzyx")
    kernel = compiled({dst(0): src[1, 0](2) - src(0), dst(1): src[0, -1](1)})
    values, result = (
        np.ascontiguousarray(dense.transpose(order)).transpose(np.argsort(order))
        for dense in (noise((9, 35, 3), "float32"), np.zeros((9, 35, 2), "float32"))
    )
    device.run(kernel, src=values, dst=result)
    assert_array_equal(result[1:-1, 1:-1, 0], values[2:, 1:-1, 2] - values[1:-1, 1:-1, 0])
    assert_array_equal(result[1:-1, 1:-1, 1], values[1:-1, :-2, 1])


@pytest.mark.parametrize(("dtype", "components"), [("float32", 2), ("float64", 3), ("uint8", 9)])
@pytest.mark.parametrize("source", [(0, 1, 2, 3), (3, 0, 1, 2), (2, 1, 0, 3), (3, 2, 1, 0)])
@pytest.mark.parametrize("target", [(0, 1, 2, 3), (3, 0, 1, 2)])
def test_large_arrays_take_components_in_any_layout(device, dtype, components, source, target):
    src, dst = ps.fields(f"src({components}), dst({components}): {dtype}[3D]")
    rule = {dst(c): sp.Max(src[1, 0, -1](c), src[0, -1, 1](c)) for c in range(components)}
    values, result = (
        np.ascontiguousarray(noise((37, 45, 131, components), dtype, seed).transpose(order))
        for seed, order in enumerate((source, target))
    )
    values, result = values.transpose(np.argsort(source)), result.transpose(np.argsort(target))
    expected = result.copy()
    expected[1:-1, 1:-1, 1:-1] = np.maximum(values[2:, 1:-1, :-2], values[1:-1, :-2, 2:])
    device.run(compiled(rule), src=values, dst=result)
    assert_array_equal(result, expected)


def test_a_fixed_field_takes_arrays_like_the_one_it_was_made_from(device):
    values = noise((8, 5))[::-2].T
    expected = 2 * values
    with device.arrays(a=values) as arrays:
        a = ps.fields(**arrays)
        compiled(ps.Assignment(a(), 2 * a()))(**arrays)
    assert_array_equal(values, expected)


@pytest.mark.parametrize("shape", [(2**31 + 64,), (2**16 + 1, 2**15), (2049, 1024, 1024)])
def test_elements_beyond_two_to_the_31_are_addressed(device, shape):
    # Zeros take no memory on the CPU until they are written.
    library = pytest.importorskip("cupy") if device.name == "gpu" else np
    values, a = library.zeros(shape, np.uint8), ps.fields(f"a: uint8[{len(shape)}D]")
    corner = (slice(-1, None),) * (len(shape) - 1) + (slice(-40, None),)
    compiled(ps.Assignment(a(), a() + 7), iteration_slice=corner)(a=values)
    assert values.reshape(-1)[-41:].tolist() == [0] + [7] * 40

    flat = ps.fields("flat: uint8[1D]")
    compiled(ps.Assignment(flat(), 1 + ps.x_))(flat=values.reshape(-1)[:: 2**30])
    assert values.reshape(-1)[:: 2**30].tolist() == [1, 2, 3]


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2**32 + 64,), (2**16 + 8, 2**15 + 1), (2050, 1024, 1024)])
def test_a_sweep_may_have_over_two_to_the_31_cells(shape):
    import cupy

    if cupy.cuda.Device().mem_info[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free GPU memory")
    src, dst = ps.fields(f"src, dst: uint8[{len(shape)}D]")
    values, result = cupy.ones(shape, np.uint8), cupy.zeros(shape, np.uint8)
    values[-1] = 5
    layers = [(0, 1)] + [0] * (len(shape) - 1)
    compiled({dst(): src() + src.neighbor(0, 1)}, ghost_layers=layers)(src=values, dst=result)
    for part, expected in [(result[:-2], 2), (result[-2], 6), (result[-1], 0)]:
        assert (int(part.min()), int(part.max())) == (expected, expected)


def test_one_array_is_checked_afresh_after_it_changes_in_place():
    src, dst = noise((8, 6)), np.zeros((8, 6))
    lopsided()(src=src, dst=dst)
    for values in (src, dst):
        values.resize((4, 12), refcheck=False)
    expected = expected_lopsided(src, dst)
    lopsided()(src=src, dst=dst)
    assert_array_equal(dst, expected)


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


@pytest.mark.parametrize(
    "wrap",
    [memoryview, OnlyDLPack, lambda values: (ctypes.c_double * 5).from_buffer(values)],
    ids=["memoryview", "dlpack", "ctypes"],
)
def test_any_buffer_or_dlpack_tensor_is_an_array(wrap):
    result = np.zeros(5)
    scaling()(src=array.array("d", range(5)), dst=wrap(result), w=2)
    assert result.tolist() == [0, 2, 4, 6, 8]


def test_a_memory_map_is_written_in_place(tmp_path):
    mapped = np.memmap(tmp_path / "values", np.float64, "w+", shape=3)
    scaling()(src=np.ones(3), dst=mapped, w=2)
    mapped.flush()
    assert np.fromfile(tmp_path / "values").tolist() == [2, 2, 2]


def test_no_array_is_copied():
    src, dst = noise((1000, 1000)).T, np.zeros((1000, 2000))[:, ::2]
    tracemalloc.start()
    try:
        lopsided()(src=src, dst=dst)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < src.nbytes / 10


@pytest.mark.parametrize("wrap", [lambda values: values, OnlyDLPack], ids=["plain", "dlpack"])
def test_no_array_is_kept_alive_by_a_call_even_a_failed_one(device, wrap):
    with device.arrays(src=np.ones(4), dst=np.zeros(4), short=np.zeros(3)) as arrays:
        wrapped = {name: wrap(values) for name, values in arrays.items()}
        before = [sys.getrefcount(values) for values in arrays.values()]
        scaling()(w=2, **wrapped)
        with pytest.raises(ValueError, match="shape"):
            scaling()(w=2, src=wrapped["src"], dst=wrapped["short"])
        gc.collect()
        assert [sys.getrefcount(values) for values in arrays.values()] == before


def test_a_bound_kernel_keeps_its_arrays_for_as_long_as_it_lives():
    values, result = np.ones(4), np.zeros(4)
    reference, step = weakref.ref(values), scaling().bind(src=values, dst=result, w=2)
    del values
    step()
    assert (reference() is not None, result.tolist()) == (True, [2] * 4)
    del step
    assert reference() is None


def test_a_masked_array_is_refused_unless_its_mask_hides_nothing():
    masked, whole = np.ma.masked_greater([1, 1e36], 1e30), np.ma.array([1.0, 2.0], mask=False)
    for name, value in [("src", masked), ("dst", masked), ("w", np.ma.masked)]:
        with pytest.raises(ValueError, match=f"'{name}'.*masked elements"):
            scaling()(**{"src": whole, "dst": np.zeros(2), "w": 2, name: value})
    result = np.ma.zeros(2)
    scaling()(src=whole, dst=result, w=2)
    assert result.tolist() == [2, 4]


def test_a_misspelt_keyword_leaves_no_bound_value_in_force():
    src, dst = np.ones(2), np.zeros(2)
    bound = scaling().bind(src=src, dst=dst, w=1)
    for slip, meant in [
        ({"ww": 2}, "w"),
        ({"W": np.float32(2)}, "w"),
        ({"scr": 2 * src}, "src"),
    ]:
        for use in (bound, bound.bind):
            with pytest.raises(TypeError, match=f"bound value of '{meant}' would stay in force"):
                use(**slip)
    with pytest.raises(TypeError, match="the option is 'borders'"):
        scaling()(src=src, dst=dst, w=1, boarders="periodic")
    assert not dst.any()
    bound(src_tmp=src, velocity=src, log=[], time_step=3, x=1.0)
    bound(w=3, time=2)
    assert dst.tolist() == [3, 3]
