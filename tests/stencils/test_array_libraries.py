"""Arrays of CuPy, PyTorch, Numba, PyCUDA and JAX, and their order with the caller's stream."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from rules import compiled, expected_lopsided, lopsided, noise, scaling

# These libraries warn about their own matters, such as deprecations and small grids.
pytestmark = pytest.mark.filterwarnings("ignore")

SRC, DST = noise((9, 40), "float32"), noise((9, 40), "float32", seed=1)
EXPECTED = expected_lopsided(SRC, DST)


def sweep(src, dst):
    lopsided(2, "float32")(src=src, dst=dst)


def import_torch(device_name):
    torch = pytest.importorskip("torch")
    if device_name == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch, {"cpu": "cpu", "gpu": "cuda"}[device_name]


def import_jax(device_name):
    jax = pytest.importorskip("jax")
    try:
        return jax, jax.devices(device_name)[0]
    except RuntimeError:
        pytest.skip(f"this JAX has no {device_name} back end")


def test_torch_tensors_and_their_views(device):
    torch, where = import_torch(device.name)
    src = torch.tensor(SRC.T.copy(), device=where).T
    dst = torch.zeros(11, 80, device=where)[2:, 1::2]
    dst.copy_(torch.tensor(DST))
    sweep(src, dst)
    assert_array_equal(dst.cpu().numpy(), EXPECTED)


def test_a_field_is_made_from_a_torch_tensor(device):
    torch, where = import_torch(device.name)
    values = torch.ones(4, 6, dtype=torch.int16, device=where).T
    a = ps.fields(a=values)
    compiled({a(): 3 * a()})(a=values)
    assert (repr(a), a.strides) == ("a: int16[6,4]", (1, 6))
    assert_array_equal(values.cpu().numpy(), 3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64", "complex128"])
def test_a_program_runs_on_tensors_of_16_bits_and_complex_ones(device, dtype):
    torch, where = import_torch(device.name)
    unit, kind = 1j if "complex" in dtype else 1, getattr(torch, dtype)
    u, doubled = ps.fields(f"u, doubled: {dtype}[2D]")
    step = ps.Program([{doubled(): 2 * unit * u()}, {u(): doubled() + 1}], temporaries=["doubled"])
    values = torch.tensor(SRC * unit, device=where).to(kind).T
    expected = 2 * unit * values + 1
    step.run(1, u=values)
    assert torch.equal(values, expected)


def test_a_lazily_conjugated_tensor_is_refused(device):
    torch, where = import_torch(device.name)
    values = torch.full((4,), 2j, device=where)
    with pytest.raises(ValueError, match="resolve_conj"):
        scaling("complex64")(src=values.conj(), dst=values.clone(), w=1)


def test_a_torch_dtype_that_the_field_has_not_is_refused(device):
    torch, where = import_torch(device.name)
    with pytest.raises(ps.DtypeError, match="'src'"):
        sweep(
            torch.ones(9, 40, dtype=torch.bfloat16, device=where), torch.ones(9, 40, device=where)
        )


def test_a_lazily_negated_tensor_is_read_rightly_or_refused(device):
    torch, where = import_torch(device.name)
    negated = torch.full((4,), 2j, device=where).conj().imag
    result = torch.zeros(4, device=where)
    try:
        scaling("float32")(src=negated, dst=result, w=1)
    except (ValueError, TypeError):
        assert result.tolist() == [0] * 4
    else:
        assert result.tolist() == [-2] * 4


def test_a_jax_array_is_a_source_and_never_a_destination(device):
    jax, where = import_jax(device.name)
    src, result = jax.device_put(SRC, where) + 0, DST.copy()
    with device.arrays(dst=result) as arrays:
        sweep(src, arrays["dst"])
        with pytest.raises(ValueError, match=r"'dst'.*read-only.*as_function"):
            sweep(arrays["dst"], src)
        with pytest.raises(ValueError, match=r"'src'.*is tracing.*as_function"):
            jax.jit(lambda traced: sweep(traced, arrays["dst"]))(src)
    assert_array_equal(result, EXPECTED)
    assert_array_equal(np.asarray(src), SRC)


@pytest.mark.gpu
def test_numba_device_arrays():
    cuda = pytest.importorskip("numba.cuda")
    src, dst = cuda.to_device(np.asfortranarray(SRC)), cuda.to_device(DST)
    sweep(src, dst)
    assert_array_equal(dst.copy_to_host(), EXPECTED)


@pytest.mark.gpu
def test_pycuda_arrays():
    pytest.importorskip("pycuda.autoprimaryctx")
    from pycuda import gpuarray

    src, dst = gpuarray.to_gpu(SRC), gpuarray.to_gpu(DST)
    sweep(src, dst)
    assert_array_equal(dst.get(), EXPECTED)


@pytest.mark.gpu
def test_arrays_of_two_libraries_in_one_call():
    import cupy

    torch, where = import_torch("gpu")
    dst = torch.tensor(DST, device=where)
    sweep(cupy.asarray(SRC), dst)
    assert_array_equal(dst.cpu().numpy(), EXPECTED)


class OnlyCudaArrayInterface:
    def __init__(self, values, **entries):
        self.values = values
        self.__cuda_array_interface__ = values.__cuda_array_interface__ | entries


@pytest.mark.gpu
def test_the_cuda_array_interface_with_its_read_only_flag():
    import cupy

    src, dst = cupy.asarray(SRC), cupy.asarray(DST)
    frozen = OnlyCudaArrayInterface(src, data=(src.data.ptr, True))
    sweep(frozen, OnlyCudaArrayInterface(dst))
    assert_array_equal(dst.get(), EXPECTED)
    with pytest.raises(ValueError, match=r"'dst'.*read-only"):
        sweep(dst, frozen)


class SlowProducer:
    """Fills `src` with ones on a stream that ignores the default one, a while from now. A kernel
    that is not ordered after that stream reads zeros."""

    def __init__(self, cupy):
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.src, self.dst = cupy.zeros(1000), cupy.zeros(1000)
        self._kernel = cupy.RawKernel(
            """extern "C" __global__ void fill_late(double* values) {
                for (long long start = clock64(); clock64() - start < 200000000LL;) {}
                values[threadIdx.x] = 1;
            }""",
            "fill_late",
        )
        # Compiling or loading a kernel later could outlast the delay, or wait for it.
        self._kernel((1,), (1000,), (self.dst,))
        scaling()(src=self.src, dst=self.dst, w=2)
        cupy.cuda.Device().synchronize()

    def start(self):
        with self.stream:
            self._kernel((1,), (1000,), (self.src,))

    def result(self):
        with self.stream:
            return self.dst.get()


@pytest.fixture
def producer():
    return SlowProducer(pytest.importorskip("cupy"))


@pytest.mark.gpu
@pytest.mark.parametrize("bound", [False, True])
def test_a_call_joins_cupys_current_stream_without_waiting(producer, bound):
    arguments = {"src": producer.src, "dst": producer.dst, "w": 2}
    step = scaling().bind(**arguments) if bound else lambda: scaling()(**arguments)
    producer.start()
    with producer.stream:
        step()
    assert not producer.stream.done
    assert_array_equal(producer.result(), 2)


@pytest.mark.gpu
@pytest.mark.parametrize("bound", [False, True])
def test_a_call_joins_torchs_current_stream(producer, bound):
    torch, _ = import_torch("gpu")
    src, dst = torch.from_dlpack(producer.src), torch.from_dlpack(producer.dst)
    step = scaling().bind(src=src, dst=dst) if bound else lambda w: scaling()(src=src, dst=dst, w=w)
    step(w=2)
    torch.cuda.synchronize()
    producer.start()
    with torch.cuda.stream(torch.cuda.ExternalStream(producer.stream.ptr)):
        step(w=2)
    assert_array_equal(producer.result(), 2)


@pytest.mark.gpu
@pytest.mark.parametrize("spelling", ["handle", "cupy", "torch"])
def test_a_call_joins_the_stream_that_it_names(producer, spelling):
    stream = producer.stream.ptr if spelling == "handle" else producer.stream
    if spelling == "torch":
        stream = import_torch("gpu")[0].cuda.ExternalStream(producer.stream.ptr)
    producer.start()
    scaling()(src=producer.src, dst=producer.dst, w=2, stream=stream)
    assert_array_equal(producer.result(), 2)


@pytest.mark.gpu
def test_a_call_follows_the_stream_in_the_cuda_array_interface(producer):
    src, dst = (
        OnlyCudaArrayInterface(values, stream=producer.stream.ptr, version=3)
        for values in (producer.src, producer.dst)
    )
    producer.start()
    scaling()(src=src, dst=dst, w=2)
    assert_array_equal(producer.result(), 2)


@pytest.mark.gpu
def test_a_call_waits_for_a_source_on_another_stream(producer):
    import cupy

    src = OnlyCudaArrayInterface(producer.src, stream=producer.stream.ptr, version=3)
    producer.start()
    with cupy.cuda.Stream(non_blocking=True):
        scaling()(src=src, dst=producer.dst, w=2)
        assert_array_equal(producer.dst.get(), 2)


@pytest.mark.gpu
def test_a_call_follows_the_stream_of_a_numba_array(producer):
    cuda = pytest.importorskip("numba.cuda")
    stream = cuda.external_stream(producer.stream.ptr)
    src, dst = (cuda.as_cuda_array(array).bind(stream) for array in (producer.src, producer.dst))
    producer.start()
    scaling()(src=src, dst=dst, w=2)
    assert_array_equal(producer.result(), 2)


@pytest.mark.gpu
def test_a_call_waits_for_jax_to_finish_its_source():
    import cupy

    jax, where = import_jax("gpu")
    count = jax.jit(
        lambda start: jax.lax.fori_loop(0, 2000, lambda _, value: abs(value) + 1, start)
    )
    zeros, result = jax.device_put(np.zeros(2**24, np.float32), where), cupy.zeros(2**24, "float32")
    scaling("float32")(src=zeros, dst=result, w=2)
    src = count(zeros)
    scaling("float32")(src=src, dst=result, w=2)
    assert_array_equal(result.get(), 4000)


@pytest.mark.gpu
def test_a_bound_kernel_follows_the_current_stream_from_call_to_call():
    import cupy

    src, dst = cupy.ones(2**20), cupy.zeros(2**20)
    bound = scaling().bind(src=src, dst=dst, w=2)
    bound()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        bound()
        graph = stream.end_capture()
        src.fill(3)
        graph.launch(stream)
        assert_array_equal(dst.get(), 6)


@pytest.mark.gpu
def test_a_bound_kernel_sees_an_array_change_its_shape():
    import cupy

    src, dst = cupy.ones(8), cupy.zeros(8)
    bound = scaling().bind(src=src, dst=dst, w=2)
    bound(), bound()
    src.shape = (2, 4)
    with pytest.raises(ValueError, match="'src' expected an array with 1 dimensions"):
        bound()
