"""Whether two calls gave the same output.

An output is copied to the host before the next call, since both calls may write to one buffer.
"""

import copy
import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMBERS = (np.ndarray, np.generic, int, float, complex)


class _Widened(np.ndarray[Any, Any]):
    """The values of a float type that NumPy lacks, such as bfloat16, as float32."""

    epsilon: float


def wait_for_gpu() -> None:
    """A library's copy to the host waits for one stream, and a call may have used others."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def snapshot(output: Any) -> Any:
    """A copy of `output`, with NumPy's arrays in place of other libraries'."""
    if isinstance(output, Mapping):
        return {key: snapshot(value) for key, value in output.items()}
    if isinstance(output, list | tuple):
        return [snapshot(item) for item in output]
    if dataclasses.is_dataclass(output) and not isinstance(output, type):
        return {it.name: snapshot(getattr(output, it.name)) for it in dataclasses.fields(output)}
    if isinstance(output, Iterator):
        raise TypeError("the call returned an iterator: exhaust it, as in `lambda: list(f())`")
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(output, torch.Tensor):
        if output.is_cuda:
            torch.cuda.synchronize(output.device)
        tensor = output.detach().cpu().resolve_conj()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            return _widened(tensor.float().numpy(), torch.finfo(tensor.dtype).eps)
        return tensor.numpy().copy()
    if cupy is not None and isinstance(output, cupy.ndarray):
        output.device.synchronize()
        output = output.get()
    elif hasattr(output, "copy_to_host"):
        output = output.copy_to_host()
    if not hasattr(output, "__array__"):
        return copy.deepcopy(output)
    array = np.array(output)
    if array.dtype.type.__module__ == "ml_dtypes" and "float" in array.dtype.name:
        return _widened(array.astype(np.float32), sys.modules["ml_dtypes"].finfo(array.dtype).eps)
    return array


def _widened(values: NDArray[Any], epsilon: float) -> _Widened:
    widened = values.view(_Widened)
    widened.epsilon = float(epsilon)
    return widened


def assert_agreement(old: Any, new: Any, rtol: float | None, atol: float | None) -> None:
    """Raises `AssertionError` with the first difference between two snapshots."""
    if old is None and new is None:
        raise TypeError(
            "both calls returned None, so there is nothing to check: return the output, as in "
            "`lambda: (kernel(x, out), out)[1]`"
        )
    for difference in _differences(old, new, "output", rtol, atol):
        raise AssertionError(f"the outputs disagree: {difference}")


def _differences(
    old: Any, new: Any, path: str, rtol: float | None, atol: float | None
) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() != new.keys():
            yield f"{path} has the keys {list(old)} and {list(new)}"
        for key in old:
            yield from _differences(old[key], new[key], f"{path}[{key!r}]", rtol, atol)
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{path} has the lengths {len(old)} and {len(new)}"
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            yield from _differences(one, other, f"{path}[{index}]", rtol, atol)
    elif isinstance(old, _NUMBERS) and isinstance(new, _NUMBERS):
        yield from _array_differences(np.asanyarray(old), np.asanyarray(new), path, rtol, atol)
    elif isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
        yield f"{path} has the types {type(old).__name__} and {type(new).__name__}"
    elif old != new:
        yield f"{path} is {old!r:.200} and {new!r:.200}"


def _array_differences(
    old: NDArray[Any], new: NDArray[Any], path: str, rtol: float | None, atol: float | None
) -> Iterator[str]:
    if old.shape != new.shape:
        yield f"{path} has the shapes {old.shape} and {new.shape}"
        return
    epsilon = max(_epsilon(old), _epsilon(new))
    old, new, within = np.asarray(old), np.asarray(new), ""
    if {old.dtype.kind, new.dtype.kind} <= set("biufc") and (epsilon or rtol or atol):
        # A third of the digits may be lost to another order of operations.
        rtol = epsilon ** (2 / 3) if rtol is None else rtol
        # Wide enough that no difference overflows.
        wide = np.result_type(old, new, np.float64)
        reference = old.astype(wide)
        if atol is None:
            # What cancels to nearly zero keeps the error of its terms, which are of typical size.
            sizes = np.abs(reference[np.isfinite(reference)])
            atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
        agrees = np.isclose(new.astype(wide), reference, rtol, atol, equal_nan=True)
        within = f" beyond rtol={rtol:.2g} and atol={atol:.2g}"
    else:
        agrees = np.asarray(old == new)
    if not agrees.all():
        index = tuple(map(int, np.unravel_index(np.argmin(agrees), old.shape)))
        yield (
            f"{path}{list(index) or ''} is {old[index]} and {new[index]}; "
            f"{np.count_nonzero(~agrees)} of {old.size} values differ{within}"
        )


def _epsilon(array: NDArray[Any]) -> float:
    if isinstance(array, _Widened):
        return array.epsilon
    return float(np.finfo(array.dtype).eps) if array.dtype.kind in "fc" else 0.0
