"""kernroof.analyze. Times vary, so these check the counts and what holds on every machine."""

import json
import pickle
import weakref

import numpy as np
import pytest
import sympy as sp

import kernroof
import kernroof.stencils as ps


def jacobi(dtype="float64"):
    src, dst = ps.fields(f"src, dst: {dtype}[2D]")
    update = sp.Symbol("w") * (src[1, 0] + src[-1, 0] + src[0, 1] + src[0, -1])
    return ps.create_kernel(ps.Assignment(dst[0, 0], update), function_name="jacobi")


def arrays(shape=(20, 30), dtype="float64"):
    random = np.random.default_rng(0)
    return {name: random.random(shape).astype(dtype) for name in ("src", "dst")}


def analyze(device, kernel, /, **arguments):
    with device.arrays(**arguments) as moved:
        return kernroof.analyze(kernel, **moved)


def traffic(result):
    return {bound["limiter"]: bound["bytes"] for bound in result.bounds}


@pytest.mark.parametrize(("dtype", "size"), [("float32", 4), ("float64", 8)])
def test_bytes_and_flops_are_those_of_the_cells_that_are_touched(device, dtype, size):
    result = analyze(device, jacobi(dtype), **arrays(dtype=dtype), w=0.25)
    cells, all_but_corners = 18 * 28, 20 * 30 - 4
    assert (result.name, result.cells, result.shape) == ("jacobi", cells, [20, 30])
    assert (result.bytes, result.flops) == (size * (all_but_corners + cells), 4 * cells)
    assert (result.check, result.dtypes) == ("identical", [dtype])
    peak = result.machine["flops_per_s"][dtype]
    [compute] = [bound for bound in result.bounds if bound["limiter"] == "compute"]
    assert compute["time_s"] == pytest.approx(result.flops / peak)


def test_a_complex_field_has_the_callers_dtype_and_shape(device):
    result = analyze(device, jacobi("complex64"), **arrays(dtype="complex64"), w=0.25)
    assert (result.dtypes, result.shape) == (["complex64"], [20, 30])


def test_the_roof_is_the_largest_bound_and_the_share_follows_from_it(device):
    result = analyze(device, jacobi().compile(), **arrays(), w=0.25)
    largest = max(result.bounds, key=lambda bound: bound["time_s"])
    assert (result.roof_s, result.limiter) == (largest["time_s"], largest["limiter"])
    assert result.fraction_of_roof == result.roof_s / result.time_s
    flagged = any(warning["kind"] == "above_roof" for warning in result.warnings)
    assert flagged == (result.fraction_of_roof > 1)


def test_the_callers_arrays_are_left_as_they_were(device):
    u, v = ps.fields("u, v: float64[2D]")
    kernel = ps.create_kernel([ps.Assignment(u[0, 0], 2 * u[0, 0]), ps.Assignment(v[0, 0], 7)])
    before, after = arrays(), arrays()
    analyze(device, kernel, u=after["src"], v=after["dst"][::-1])
    for name in before:
        np.testing.assert_array_equal(after[name], before[name])


def test_a_large_call_on_the_cpu_is_set_beside_a_copy_if_it_is_warm():
    given = arrays((600, 700))
    result = kernroof.analyze(jacobi(), **given, w=0.25)
    assert result.copy_s > 0
    assert not hasattr(kernroof.analyze(jacobi(), **given, w=0.25, cache="cold"), "copy_s")


def test_no_array_is_kept_alive():
    given = arrays()
    alive = weakref.ref(given["src"])
    result = kernroof.analyze(jacobi(), **given, w=0.25)
    del given
    assert alive() is None
    assert result.cells > 0


def test_a_bound_kernel_takes_the_rest_of_its_arguments():
    bound = jacobi().compile().bind(**arrays((5, 6)))
    assert kernroof.analyze(bound, w=0.25).cells == 12


def test_the_default_cache_state_suits_the_device(device):
    result = analyze(device, jacobi(), **arrays(), w=0.25)
    expected = ("cold", None) if device.name == "gpu" else ("warm", 1)
    assert (result.cache, result.threads) == expected
    assert f"{result.cache} cache" in str(result)


def test_only_cold_data_that_fits_a_cache_has_to_come_from_memory(device):
    warm, cold = (
        analyze(device, jacobi(), **arrays(), w=0.25, cache=cache) for cache in ("warm", "cold")
    )
    if not warm.machine["caches"]:
        pytest.skip("the system does not tell the sizes of its caches")
    assert traffic(warm)["memory"] == 0
    assert traffic(cold)["memory"] >= 8 * (20 * 30 - 4)


def test_one_cell_is_judged_against_the_overhead_of_a_call(device):
    result = analyze(device, jacobi(), **arrays((3, 3)), w=0.25)
    assert result.limiter == "overhead"
    assert "cannot get much faster" not in str(result)


def test_the_result_prints_pickles_and_has_the_keys_of_its_json():
    result = kernroof.analyze(jacobi(), **arrays(), w=0.25)
    document = json.loads(result.to_json())
    [record] = document["results"]
    assert document["format"] == 1
    assert record == {key: getattr(result, key) for key in record}
    assert repr(result).startswith(f"jacobi · {result.device}, 1 thread · float64 20×30 · result")
    assert "% of the roof" in str(result)
    assert pickle.loads(pickle.dumps(result)) == result


def test_fields_may_have_the_names_of_the_functions_own_parameters():
    kernel, cache = ps.fields("kernel, cache: float64[1D]")
    copy = ps.create_kernel(ps.Assignment(kernel[0], cache[0]))
    assert kernroof.analyze(copy, kernel=np.ones(9), cache=np.ones(9)).bytes == 2 * 9 * 8


def test_the_result_of_a_call_is_told_from_the_call():
    with pytest.raises(TypeError, match=r"got 'ndarray': pass `lambda: f\(x\)`"):
        kernroof.analyze(np.ones(3))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (arrays(), KeyError, "missing argument 'w'"),
        ({**arrays(dtype="float32"), "w": 1}, TypeError, "expected dtype float64"),
        ({**arrays(), "src": np.ones((4, 4)), "w": 1}, ValueError, "same spatial shape"),
        ({**arrays((2, 9)), "w": 1}, ValueError, "visits no cell"),
        ({**arrays(), "w": 1, "cache": "hot"}, ValueError, "'cold' or 'warm', but got 'hot'"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        kernroof.analyze(jacobi(), **arguments)


@pytest.mark.gpu
def test_a_large_sweep_on_a_gpu_is_judged_against_its_memory():
    import cupy

    src, dst = cupy.ones((2, 8192, 8192), "float32")
    result = kernroof.analyze(jacobi("float32"), src=src, dst=dst, w=0.25)
    assert result.limiter == "memory"
    staying = result.bytes - traffic(result)["memory"]
    assert 0 <= staying <= cupy.cuda.Device().attributes["L2CacheSize"]
    assert result.machine["doubt"] is None


def test_an_input_whose_elements_overlap_counts_its_memory_once(device):
    row = np.arange(49.0)
    src = np.lib.stride_tricks.sliding_window_view(row, 30)
    result = analyze(device, jacobi(), src=src, dst=np.zeros((20, 30)), w=0.25)
    stored = 8 * 18 * 28
    assert row[1:-1].nbytes <= result.bytes - stored <= row.nbytes
