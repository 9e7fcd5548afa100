"""Overwriting the arrays of any library, so that a call which leaves them alone shows."""

import contextlib
import mmap
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernroof._checking.arrays import FREE_BLOCKS, UNLIKELY


def wait_for_gpu() -> None:
    """A library's copy to the host waits for one stream, and a call may have used others."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()


class Saved:
    """The contents of those of `arrays` that can be written."""

    def __init__(self, arrays: list[Any]) -> None:
        self._contents: list[tuple[Any, Any]] = []
        for array in filter(_library_of, arrays):
            with _access(array) as view:
                self._contents.append((array, _copy(view)))

    def spoil(self) -> None:
        """Changes every value to 0 or 1, which are harmless even as subscripts."""
        for array, content in self._contents:
            _write(array, content == 0)

    def restore(self) -> None:
        for array, content in self._contents:
            _write(array, content)


def spoil_free_memory(like: list[Any]) -> None:
    """Memory that is not initialised may hold the right answer, from an array that was freed."""
    blocks = []
    for array in like * FREE_BLOCKS:
        if _library_of(array) and not _is_numba(array):
            with _access(array) as view:
                blocks.append(_library_of(array).empty_like(view))
                # Without a temporary, which would change what the allocator hands out next.
                blocks[-1][...] = UNLIKELY


def share_an_immutable(first: list[Any], second: list[Any]) -> bool:
    def is_shared(one: Any, other: Any) -> bool:
        if isinstance(one, np.ndarray):
            return not one.flags.writeable and np.may_share_memory(one, other)
        return one is other and getattr(one, "ndim", 0) > 0 and not _library_of(one)

    return any(is_shared(one, other) for one, other in zip(first, second, strict=False))


def _is_mapped(array: Any) -> bool:
    """Whether its memory is a file's, or is shared with other processes."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def _library_of(array: Any) -> Any:
    """`None` for anything that cannot be written, or not without harm."""
    if isinstance(array, np.ndarray):
        is_plain = array.flags.writeable and array.dtype.kind in "biufc"
        return np if is_plain and not _is_mapped(array) else None
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
        library = sys.modules.get(name)
        if library is not None and isinstance(array, getattr(library, kind)):
            return library
    return sys.modules.get("numba") if _is_numba(array) else None


def _is_numba(array: Any) -> bool:
    return hasattr(array, "copy_to_host")


def _copy(array: Any) -> Any:
    if _is_numba(array):
        return array.copy_to_host()
    return array.clone() if hasattr(array, "clone") else array.copy()


def _write(array: Any, values: Any) -> None:
    with _access(array) as view:
        if _is_numba(view):
            view.copy_to_device(values.astype(view.dtype))
        else:
            view[...] = values


@contextlib.contextmanager
def _access(array: Any) -> Iterator[Any]:
    """The array for writes that autograd does not see, and that have ended afterwards."""
    library = _library_of(array)
    if library.__name__ == "torch":
        # It refuses a tensor whose elements overlap, or that a CUDA graph has taken back.
        with contextlib.suppress(RuntimeError), library.inference_mode():
            yield array.data
    elif library.__name__ == "cupy":
        with array.device:
            yield array
            array.device.synchronize()
    else:
        yield array
