"""New arrays on the device of one that a caller has passed, from its library where possible."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils._dtypes import numpy_dtype


def device_of(array: Any) -> Any:
    """None for the host, and else a device of PyTorch, or the number of one of CuPy."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return array.device if array.is_cuda else None
    if not hasattr(array, "__cuda_array_interface__"):
        return None
    cupy = _cupy()
    if isinstance(array, cupy.ndarray):
        return array.device.id
    address, _ = array.__cuda_array_interface__["data"]
    return cupy.cuda.runtime.pointerGetAttributes(address).device


def to_host(values: Any) -> NDArray[Any]:
    """Numbers from any library and device, or from lists."""
    device = device_of(values)
    if device is None:
        return np.asarray(values)
    return np.asarray(_cupy().asnumpy(values) if isinstance(device, int) else values.detach().cpu())


def upload(values: NDArray[Any], device: Any) -> Any:
    """The values there, ready for any stream."""
    if device is None:
        return values
    if not isinstance(device, int):
        return sys.modules["torch"].from_numpy(values).to(device)
    cupy = _cupy()
    with cupy.cuda.Device(device):
        array = cupy.asarray(values)
        cupy.cuda.get_current_stream().synchronize()
    return array


def allocate(
    shape: Sequence[int], strides: Sequence[int], dtype: str, device: Any, skew: int = 0
) -> Any:
    """An array whose values mean nothing, ready for any stream. Strides count elements.

    On the host it starts `skew` bytes into its memory.
    """
    reaches = [stride * max(size - 1, 0) for size, stride in zip(shape, strides, strict=True)]
    # NumPy has no bfloat16 of its own, and the arguments may all be tensors.
    if (
        device is None
        and dtype == "bfloat16"
        and "ml_dtypes" not in sys.modules
        and "torch" in sys.modules
    ):
        return _tensor(shape, strides, dtype, "cpu")
    # A library may hand out memory that queued work is still using.
    if device is not None and not isinstance(device, int):
        sys.modules["torch"].cuda.current_stream(device).synchronize()
        return _tensor(shape, strides, dtype, device)
    element, size = numpy_dtype(dtype), 1 + sum(reaches)
    in_bytes = tuple(step * element.itemsize for step in strides)
    if device is None:
        memory = np.empty(size + skew // element.itemsize, element)
        return np.ndarray(shape, element, memory, skew, in_bytes)
    cupy = _cupy()
    with cupy.cuda.Device(device):
        cupy.cuda.get_current_stream().synchronize()
        return cupy.ndarray(tuple(shape), dtype, cupy.empty(size, dtype).data, in_bytes)


def _tensor(shape: Sequence[int], strides: Sequence[int], dtype: str, device: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)


def borrow(arguments: Mapping[str, Any], size: int) -> tuple[int, Any] | None:
    """The address and owner of so many bytes on the arguments' GPU, from their library's pool."""
    for array in arguments.values():
        has_pool = type(array).__module__.partition(".")[0] in ("cupy", "torch")
        if has_pool and (device := device_of(array)) is not None:
            room = allocate([size], [1], "uint8", device)
            return room.__cuda_array_interface__["data"][0], room
    return None


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            "beside these arrays, a program's temporaries and points need CuPy, which could not be "
            "imported. Install cupy-cuda12x or cupy-cuda13x, or pass PyTorch's tensors."
        ) from error
    return cupy
