"""The same few operations on the arrays of NumPy, PyTorch, CuPy and JAX, each where it lies."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

#: What is put where a call should not look. Every type holds it.
UNLIKELY = 113
#: The free blocks of each size that are spoilt. An allocator hands out the same ones next.
FREE_BLOCKS = 2
#: Copies are shifted by multiples of this many bytes, which keeps any alignment that kernels need.
_ALIGNMENT = 512
SHIFTS = 64
#: About a millisecond.
_DELAY_CYCLES = 2_000_000
_DELAY_SOURCE = f"""extern "C" __global__ void delay() {{
    for (const long long start = clock64(); clock64() - start < {_DELAY_CYCLES};) {{}}
}}"""


class NumPy:
    """The others differ from it only where they say so. No method waits for a GPU needlessly."""

    module_name = "numpy"

    @property
    def module(self) -> Any:
        return sys.modules[self.module_name]

    def epsilon(self, array: Any) -> float:
        """Zero unless it holds floats or complex numbers."""
        if array.dtype.type.__module__ == "ml_dtypes" and "float" in array.dtype.name:
            return float(sys.modules["ml_dtypes"].finfo(array.dtype).eps)
        return float(np.finfo(array.dtype).eps) if array.dtype.kind in "fc" else 0.0

    def is_complex(self, array: Any) -> bool:
        return bool(array.dtype.kind == "c")

    def gpu(self, array: Any) -> int | None:
        return None

    def bytes(self, array: Any) -> int:
        """An axis that repeats one value counts once."""
        sizes = (size for size, step in zip(array.shape, self._steps(array), strict=True) if step)
        return int(np.prod(list(sizes))) * int(array.dtype.itemsize)

    def _steps(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)

    def shares_memory(self, one: Any, other: Any) -> bool:
        return bool(self.module.may_share_memory(one, other))

    def cast(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, copy=False)

    def with_bits(self, array: Any, bits: int) -> Any:
        """As floats of 32 or 64 bits, or pairs of them."""
        return self.cast(array, f"complex{2 * bits}" if self.is_complex(array) else f"float{bits}")

    def dense(self, array: Any) -> Any:
        return array

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def moved(self, array: Any, shift: int, margins: list[Any] | None = None) -> Any:
        """A copy with the same strides, at an address that depends on `shift`.

        `margins` gets the bytes before and after it.
        """
        if type(array) is not self.module.ndarray or not array.size or min((0, *array.strides)) < 0:
            return self.copy(array)
        last = sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
        size, offset = last + array.itemsize, shift * _ALIGNMENT
        block = self._block(size + SHIFTS * _ALIGNMENT, array)
        if margins is not None:
            margins += block[:offset], block[offset + size :]
        moved = self._within(block, offset, array)
        moved[...] = array
        return moved

    def _block(self, size: int, like: Any) -> Any:
        block = np.empty(size + _ALIGNMENT, np.uint8)
        return block[-block.ctypes.data % _ALIGNMENT :]

    def _within(self, block: Any, offset: int, like: Any) -> Any:
        return np.ndarray(like.shape, like.dtype, block, offset, like.strides)

    def has_gradient(self, array: Any) -> bool:
        return False

    def in_place_of(self, array: Any, original: Any) -> Any:
        """With what else a call may ask of the original."""
        return array

    def with_value(self, array: Any, index: tuple[Any, ...], value: float) -> Any:
        changed = self.copy(array)
        changed[index] = value
        return changed

    def take_along(self, array: Any, indices: Any, axis: int) -> Any:
        return self.module.take_along_axis(array, indices, axis)

    def filler(self, array: Any) -> Callable[[], object]:
        """What makes such an array of unlikely values, and does not keep this one alive."""
        return functools.partial(self.module.full, array.shape, UNLIKELY, array.dtype)

    def to_host(self, array: Any) -> Any:
        return np.asarray(array)

    def are_equal(self, one: Any, other: Any) -> bool:
        if one.shape != other.shape or one.dtype != other.dtype:
            return False
        same = one == other
        return bool(same.all()) or bool((same | (one != one) & (other != other)).all())

    def wait(self, array: Any) -> None:
        """Until it has been computed, on whichever stream."""

    def write_late(self, arrays: list[Any]) -> None:
        """Spoils them, and has the current stream restore them after a delay."""
        floats = [array for array in arrays if self.gpu(array) is not None and self.epsilon(array)]
        floats = [array for array in floats if self.bytes(array) == array.nbytes > 0]
        contents = [self.copy(array) for array in floats]
        for array in floats:
            self._overwrite(array, UNLIKELY)
            self.wait(array)
        if floats:
            self._delay()
        for array, content in zip(floats, contents, strict=True):
            self._overwrite(array, content)

    def _overwrite(self, array: Any, values: Any) -> None:
        array[...] = values

    def _delay(self) -> None:
        """Keeps the current stream busy."""


class CuPy(NumPy):
    module_name = "cupy"

    def gpu(self, array: Any) -> int | None:
        return int(array.device.id)

    def _block(self, size: int, like: Any) -> Any:
        with like.device:
            return self.module.empty(size, np.uint8)

    def _within(self, block: Any, offset: int, like: Any) -> Any:
        return self.module.ndarray(like.shape, like.dtype, block.data + offset, like.strides)

    def to_host(self, array: Any) -> Any:
        return array.get()

    def wait(self, array: Any) -> None:
        array.device.synchronize()

    def _delay(self) -> None:
        self.module.RawKernel(_DELAY_SOURCE, "delay")((1,), (1,), ())


class Jax(NumPy):
    module_name = "jax.numpy"

    def gpu(self, array: Any) -> int | None:
        device = next(iter(array.devices()))
        return int(device.local_hardware_id) if device.platform == "gpu" else None

    def bytes(self, array: Any) -> int:
        return int(array.nbytes)

    def shares_memory(self, one: Any, other: Any) -> bool:
        return one is other

    def copy(self, array: Any) -> Any:
        return array.copy()

    def moved(self, array: Any, shift: int, margins: list[Any] | None = None) -> Any:
        return array.copy()

    def with_value(self, array: Any, index: tuple[Any, ...], value: float) -> Any:
        return array.at[index].set(value)

    def are_equal(self, one: Any, other: Any) -> bool:
        # A call may have taken its argument's buffer for itself.
        return not (one.is_deleted() or other.is_deleted()) and super().are_equal(one, other)

    def wait(self, array: Any) -> None:
        if not array.is_deleted():
            array.block_until_ready()

    def write_late(self, arrays: list[Any]) -> None:
        """Its arrays cannot be written, and it orders its streams itself."""


class PyTorch(NumPy):
    module_name = "torch"

    def epsilon(self, array: Any) -> float:
        is_inexact = array.dtype.is_floating_point or array.dtype.is_complex
        return float(self.module.finfo(array.dtype).eps) if is_inexact else 0.0

    def is_complex(self, array: Any) -> bool:
        return bool(array.dtype.is_complex)

    def gpu(self, array: Any) -> int | None:
        return int(array.device.index) if array.is_cuda else None

    def _is_dense(self, array: Any) -> bool:
        return bool(array.layout == self.module.strided)

    def bytes(self, array: Any) -> int:
        return super().bytes(array) if self._is_dense(array) else 0

    def _steps(self, array: Any) -> tuple[int, ...]:
        return tuple(array.stride())

    def shares_memory(self, one: Any, other: Any) -> bool:
        if not (self._is_dense(one) and self._is_dense(other)):
            return False
        return bool(one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr())

    def cast(self, array: Any, dtype: str) -> Any:
        return array.detach().to(getattr(self.module, dtype.removeprefix("torch.")))

    def dense(self, array: Any) -> Any:
        with self.module._C.DisableTorchFunctionSubclass():
            return array if self._is_dense(array) else self.copy(array)

    def copy(self, array: Any) -> Any:
        # Neither a subclass nor an attribute of the tensor gets a say.
        with self.module._C.DisableTorchFunctionSubclass():
            plain = self.module.detach(array)
        return plain.clone() if self._is_dense(plain) else plain.to_dense()

    def moved(self, array: Any, shift: int, margins: list[Any] | None = None) -> Any:
        torch, source = self.module, array.detach()
        is_lazy = source.is_conj() or source.is_neg()
        if type(source) is not torch.Tensor or not self._is_dense(source) or is_lazy:
            return source.clone()
        steps = zip(source.shape, source.stride(), strict=True)
        count = 1 + sum((size - 1) * step for size, step in steps) if source.numel() else 0
        size, offset = count * source.element_size(), shift * _ALIGNMENT
        block = torch.empty(size + SHIFTS * _ALIGNMENT, dtype=torch.uint8, device=source.device)
        if margins is not None:
            margins += block[:offset], block[offset + size :]
        # A slice of the storage has no offset that a kernel could trip over.
        moved = source.new_empty(0).set_(
            block.untyped_storage()[offset : offset + size], 0, [count]
        )
        moved.copy_(source.as_strided([count], [1]))
        return moved.as_strided(source.shape, source.stride())

    def has_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad)

    def in_place_of(self, array: Any, original: Any) -> Any:
        return array.detach().requires_grad_(original.requires_grad)

    def take_along(self, array: Any, indices: Any, axis: int) -> Any:
        return array.take_along_dim(indices.long(), axis)

    def filler(self, array: Any) -> Callable[[], object]:
        where = {"dtype": array.dtype, "device": array.device}
        return functools.partial(self.module.full, array.shape, UNLIKELY, **where)

    def to_host(self, array: Any) -> Any:
        is_narrow = array.dtype.is_floating_point and array.element_size() < 4
        return (array.float() if is_narrow else array).numpy(force=True)

    def are_equal(self, one: Any, other: Any) -> bool:
        if not self._is_dense(one):
            one, other = self.copy(one), self.copy(other)
        if one.device != other.device:
            return False
        return super().are_equal(one, other)

    def wait(self, array: Any) -> None:
        with self.module._C.DisableTorchFunctionSubclass():
            if array.is_cuda:
                self.module.cuda.synchronize(array.device)

    def _overwrite(self, array: Any, values: Any) -> None:
        array.data[...] = values

    def _delay(self) -> None:
        self.module.cuda._sleep(_DELAY_CYCLES)


Library = NumPy
NUMPY, _PYTORCH, _CUPY, _JAX = NumPy(), PyTorch(), CuPy(), Jax()


def library_of(value: object) -> Library | None:
    """`None` for anything but an array of numbers."""
    kind: Any = type(value)
    if issubclass(kind, np.ndarray):
        array: Any = value
        is_numeric = array.dtype.kind in "biufc" or NUMPY.epsilon(array)
        return NUMPY if is_numeric else None
    torch, cupy, jax = (sys.modules.get(name) for name in ("torch", "cupy", "jax"))
    if torch is not None and issubclass(kind, torch.Tensor):
        return _PYTORCH
    if cupy is not None and issubclass(kind, cupy.ndarray):
        return _CUPY
    # The type of a random key is none of NumPy's.
    if jax is not None and isinstance(value, jax.Array) and isinstance(value.dtype, np.dtype):
        return _JAX
    return None


def wait_for(values: list[Any]) -> None:
    for value in values:
        if library := library_of(value):
            library.wait(value)
