"""The two places where arrays live: host memory with NumPy, and a GPU's with CuPy."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from kernroof.stencils import _layout
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._field import Field
from kernroof.stencils._kernel import CompiledKernel, create_kernel

# What CUDA gives every allocation, and a multiple of any CPU's cache line.
ALIGNMENT = 256

# Large arrays would all start at one offset in a page. A processor then takes loads from one to
# depend on stores to another, and waits.
_STAGGERED_BYTES = 128 << 10
_PAGE_BYTES = 4096
_staggers = itertools.count(step=5 * ALIGNMENT)

# Smaller arrays stay in the caches, so it does not matter which memory node holds them.
_FIRST_TOUCH_BYTES = 8 << 20

# One thread fills or copies host memory at a few GB/s, so from this size on several share the work.
_SHARED_BYTES = 64 << 20
_MOST_THREADS = 8
# Each thread's pinned buffer in such a copy.
_STAGED_BYTES = 2 << 20


class Shape(NamedTuple):
    """How an array lies in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: tuple[int, ...]
    """The axes, slowest first."""
    row_alignment: int = 0
    """If not 0, rows are padded, so that element `lead` of each is at a multiple of this."""
    lead: int = 0

    def placement(self) -> tuple[tuple[int, ...], int, int]:
        """The strides, the size and the offset from an aligned address, all in bytes."""
        padded, itemsize, offset = list(self.shape), self.dtype.itemsize, 0
        if self.row_alignment > itemsize:
            padded[self.order[-1]] += -padded[self.order[-1]] % (self.row_alignment // itemsize)
            offset = -self.lead * itemsize % self.row_alignment
        strides = tuple(stride * itemsize for stride in _layout.dense_strides(padded, self.order))
        return strides, math.prod(padded) * itemsize, offset


class Host:
    """Host memory."""

    is_gpu = False
    xp: Any = np

    def current(self) -> contextlib.AbstractContextManager[Any]:
        """Within this, the array library works on this memory."""
        return contextlib.nullcontext()

    def zeros(self, shape: Shape, dim: int = 0) -> Any:
        """With `dim`, its spatial axes, it is first touched by the threads that will use it."""
        strides, size, offset = shape.placement()
        alignment = max(ALIGNMENT, shape.row_alignment)
        if size >= _STAGGERED_BYTES and alignment == ALIGNMENT:
            alignment, offset = _PAGE_BYTES, offset + next(_staggers)
        # The system hands out zeros untouched.
        memory = np.zeros(size + alignment, np.uint8)
        start = (offset - memory.ctypes.data) % alignment
        array: Any = np.ndarray(shape.shape, shape.dtype, memory, start, strides)
        if dim and size >= _FIRST_TOUCH_BYTES:
            for component in np.ndindex(shape.shape[dim:]):
                _first_touch(shape.dtype.name, dim)(cells=array[(..., *component)])
        return array

    def fill(self, target: Any, values: Any) -> None:
        """Gives each cell NumPy's `values`, which are those of its components."""
        if target.nbytes < _SHARED_BYTES:
            target[...] = values
            return
        order = _layout.order_of_strides(target.strides)
        axis = next(axis for axis in order if axis < target.ndim - values.ndim)
        slabs = np.moveaxis(target, axis, 0)
        _in_parts(len(slabs), lambda part: np.copyto(slabs[part], values))

    def upload(self, target: Any, values: Any) -> None:
        """Copies NumPy's `values` into an array of this memory."""
        target[...] = values

    def download(self, array: Any) -> Any:
        """The values as a NumPy array, which need not be a copy."""
        return array

    def records(self, values: Any) -> Any:
        """A dense NumPy array of structs, in this memory."""
        return values

    def wait(self) -> None:
        """Waits for the work that is queued."""


class Gpu(Host):
    """The memory of one GPU. Work is queued on CuPy's current stream."""

    is_gpu = True

    def __init__(self, number: int | None) -> None:
        self.xp = import_cupy()
        self.device = self.xp.cuda.Device(number)
        self._being_read: list[Any] = []

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.device.id)  # type: ignore[no-any-return]

    def zeros(self, shape: Shape, dim: int = 0) -> Any:
        strides, size, offset = shape.placement()
        alignment = max(ALIGNMENT, shape.row_alignment)
        with self.current():
            memory = self.xp.zeros(size + alignment, np.uint8)
            start = memory.data + (offset - memory.data.ptr) % alignment
            return self.xp.ndarray(shape.shape, shape.dtype, start, strides)

    def fill(self, target: Any, values: Any) -> None:
        with self.current():
            # CuPy would store a bare -0.0 as 0.0.
            target[...] = self.xp.asarray(np.atleast_1d(values))

    def upload(self, target: Any, values: Any) -> None:
        # In the order of memory a dense array of any layout is contiguous, as CuPy needs it.
        order = _layout.order_of_strides(target.strides)
        values = np.broadcast_to(values, target.shape).transpose(order)
        target, values = target.transpose(order), np.ascontiguousarray(values, target.dtype)
        with self.current():
            if target.flags.c_contiguous and target.nbytes >= _SHARED_BYTES:
                self._copy_staged(target, values, to_gpu=True)
            elif target.flags.c_contiguous:
                target.set(values)
            else:
                target[...] = self.xp.asarray(values)
        # CuPy only queues the copy, and the caller may change or free the values.
        self.wait()

    def queue_upload(self, target: Any, pinned: Any) -> None:
        """Starts to copy bytes, which must stay as they are until the next `wait`."""
        with self.current():
            target.set(pinned)
        # CuPy would hand pinned memory that is freed to its next transfer.
        self._being_read.append(pinned)

    def download(self, array: Any, out: Any = None) -> Any:
        order = _layout.order_of_strides(array.strides)
        with self.current():
            dense = self.xp.ascontiguousarray(array.transpose(order))
            if out is not None and out.transpose(order).flags.c_contiguous:
                if dense.nbytes >= _SHARED_BYTES and (out.shape, out.dtype) == (
                    array.shape,
                    array.dtype,
                ):
                    self._copy_staged(dense, out.transpose(order), to_gpu=False)
                else:
                    dense.get(out=out.transpose(order))
                return out
            values = dense.get().transpose(np.argsort(order))
        if out is not None:
            out[...] = values
        return values

    def _copy_staged(self, on_gpu: Any, on_host: Any, to_gpu: bool) -> None:
        """Copies between dense arrays through pinned buffers, as the driver does on one thread."""
        on_gpu, on_host = (array.reshape(-1).view(np.uint8) for array in (on_gpu, on_host))

        def copy(part: slice) -> None:
            buffer = self.pinned(_STAGED_BYTES)
            with self.current(), self.xp.cuda.Stream(non_blocking=True) as stream:
                for start in range(part.start, part.stop, _STAGED_BYTES):
                    piece = slice(start, min(start + _STAGED_BYTES, part.stop))
                    staged = buffer[: piece.stop - start]
                    if to_gpu:
                        staged[...] = on_host[piece]
                        on_gpu[piece].set(staged)
                        stream.synchronize()
                    else:
                        on_host[piece] = on_gpu[piece].get(out=staged)

        self.wait()
        _in_parts(on_host.size, copy)

    def records(self, values: Any) -> Any:
        # CuPy computes nothing with structs, but holds them.
        with self.current():
            memory = self.xp.asarray(values.view(np.uint8))
            return self.xp.ndarray(values.shape, values.dtype, memory.data, values.strides)

    def wait(self) -> None:
        self.xp.cuda.get_current_stream(self.device.id).synchronize()
        self._being_read.clear()

    def pinned(self, size: int) -> Any:
        """Bytes of host memory that the GPU copies to and from at the link's full rate."""
        with self.current():
            return np.frombuffer(self.xp.cuda.alloc_pinned_memory(size), np.uint8, size)


def _in_parts(length: int, work: Callable[[slice], None]) -> None:
    """Calls `work` with even parts of a range, each on a thread of its own."""
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)))
    parts = [slice(length * at // threads, length * (at + 1) // threads) for at in range(threads)]
    try:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, parts))
    except RuntimeError:
        # An exit handler gets no threads. Any other error comes again.
        work(slice(0, length))


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            "arrays on a GPU need CuPy, which could not be imported. Install cupy-cuda12x or "
            "cupy-cuda13x, or keep the arrays on the CPU."
        ) from error
    return cupy


@functools.cache
def _first_touch(dtype: str, dim: int) -> CompiledKernel:
    cells = Field.create_generic("cells", dim, dtype)
    zero = Assignment(cells.center, False if dtype == "bool" else 0)
    return create_kernel(zero, function_name="first_touch").compile()


def dense_view(memory: Any, start: int, like: Shape) -> Any:
    """An array without padding in the bytes of `memory`."""
    elements = memory[start : start + math.prod(like.shape) * like.dtype.itemsize].view(like.dtype)
    in_order = elements.reshape([like.shape[axis] for axis in like.order])
    return in_order.transpose([int(axis) for axis in np.argsort(like.order)])
