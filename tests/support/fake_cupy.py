"""A stand-in for the part of CuPy that a data handling uses, on host memory.

Kernels take its arrays for NumPy's and run on the CPU. Like CuPy's, they refuse to mix with
NumPy's, copy to and from the host only if they are contiguous, and lose a bare zero's sign.
"""

import contextlib
from types import SimpleNamespace

import numpy as np

DEVICES = 3
current_device = 0
waits = 0


class Pointer:
    def __init__(self, memory, offset=0):
        self.memory, self.offset, self.ptr = memory, offset, memory.ctypes.data + offset

    def __add__(self, offset):
        return Pointer(self.memory, self.offset + offset)


class ndarray(np.ndarray):
    def __new__(cls, shape, dtype, pointer, strides):
        return super().__new__(cls, shape, dtype, pointer.memory, pointer.offset, strides)

    @property
    def data(self):
        return Pointer(self.view(np.ndarray))

    def __setitem__(self, index, value):
        if type(value) is np.ndarray:
            raise ValueError("a NumPy array cannot be assigned to one on a GPU")
        super().__setitem__(index, value + 0 if np.ndim(value) == 0 else value)

    def fill(self, value):
        self[...] = value

    def set(self, values):
        assert type(values) is np.ndarray
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        assert self.flags.c_contiguous
        self.view(np.ndarray)[...] = values

    def get(self, out=None):
        if out is None:
            return np.array(self, order="C")
        assert type(out) is np.ndarray and out.flags.c_contiguous
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self
        return out


def zeros(shape, dtype=float):
    return np.zeros(shape, dtype).view(ndarray)


def asarray(values):
    return np.array(values).view(ndarray)


def ascontiguousarray(array):
    assert isinstance(array, ndarray)
    return np.ascontiguousarray(array).view(ndarray)


class Device(contextlib.nullcontext):
    def __init__(self, number=None):
        super().__init__()
        self.id = current_device if number is None else number

    def use(self):
        global current_device
        current_device = self.id


def _synchronize():
    global waits
    waits += 1


cuda = SimpleNamespace(
    Device=Device,
    Stream=lambda non_blocking: contextlib.nullcontext(SimpleNamespace(synchronize=_synchronize)),
    alloc_pinned_memory=bytearray,
    get_current_stream=lambda device: SimpleNamespace(synchronize=_synchronize),
    runtime=SimpleNamespace(getDeviceCount=lambda: DEVICES),
)
