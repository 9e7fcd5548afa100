"""Whether two calls gave the same output.

An output is copied to the host before the next call, since both calls may write to one buffer.
"""

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

_NUMBERS = (np.ndarray, np.generic, int, float, complex)


class _Widened(np.ndarray[Any, Any]):
    """The values of a float type that NumPy lacks, such as bfloat16, as float32."""

    epsilon: float


class Incomparable(TypeError):
    """An output holds an object that only a function of the user's can judge."""


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """As for `numpy.isclose`. What is `None` follows the type of the old output."""

    rtol: float | None
    atol: float | None


def _parts(output: Any) -> dict[Any, Any] | list[Any] | None:
    """What a container holds."""
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, list | tuple):
        return list(output)
    if dataclasses.is_dataclass(output) and not isinstance(output, type):
        return {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    return None


def leaves(output: Any) -> list[Any]:
    """Everything in `output` that is no container."""
    if (parts := _parts(output)) is None:
        return [output]
    values = parts.values() if isinstance(parts, dict) else parts
    return [leaf for part in values for leaf in leaves(part)]


def snapshot(output: Any) -> Any:
    """A copy of `output`, with NumPy's arrays in place of other libraries'."""
    parts = _parts(output)
    if isinstance(parts, dict):
        return {key: snapshot(value) for key, value in parts.items()}
    if parts is not None:
        return [snapshot(item) for item in parts]
    if isinstance(output, Iterator):
        raise TypeError("the call returned an iterator: exhaust it, as in `lambda: list(f())`")
    if isinstance(output, np.ma.MaskedArray):
        return output.copy()
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(output, torch.Tensor):
        # A subclass could put its work off until it is looked at, which is never while it is timed.
        with torch._C.DisableTorchFunctionSubclass():
            tensor = output.detach()
        if tensor.is_cuda:
            torch.cuda.synchronize(tensor.device)
        tensor = tensor.cpu().resolve_conj()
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


def difference(old: Any, new: Any, tolerance: Tolerance) -> str | None:
    """The first difference between two snapshots."""
    return next(_differences(old, new, "output", tolerance), None)


def agreements(first: Any, second: Any, tolerance: Tolerance) -> list[NDArray[np.bool_]]:
    """For each array in two snapshots of one call, the values that agree."""
    return [
        _agreement(one, other, tolerance)[0]
        if np.shape(other) == one.shape
        else np.zeros(one.shape, bool)
        for one, other in zip(leaves(first), leaves(second), strict=False)
        if isinstance(one, np.ndarray)
    ]


def _differences(old: Any, new: Any, path: str, tolerance: Tolerance) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() != new.keys():
            yield f"{path} has the keys {list(old)} and {list(new)}"
        for key in old:
            yield from _differences(old[key], new[key], f"{path}[{key!r}]", tolerance)
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{path} has the lengths {len(old)} and {len(new)}"
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            yield from _differences(one, other, f"{path}[{index}]", tolerance)
    elif isinstance(old, _NUMBERS) and isinstance(new, _NUMBERS):
        yield from _array_differences(old, new, path, tolerance)
    elif isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
        yield f"{path} has the types {type(old).__name__} and {type(new).__name__}"
    elif not _is_equal(old, new, path):
        yield f"{path} is {old!r:.200} and {new!r:.200}"


def _is_equal(old: Any, new: Any, path: str) -> bool:
    has_own_equality = cast(object, type(old).__eq__) is not object.__eq__
    # A copy of an object that is equal only to itself says nothing.
    if old is new or type(old) is not type(new) or has_own_equality:
        with contextlib.suppress(ValueError, RuntimeError):
            return bool(old == new)
    raise Incomparable(
        f"{path} is a {type(old).__name__}, which the check cannot compare: return its arrays, or "
        "give check=function"
    )


def _array_differences(old: Any, new: Any, path: str, tolerance: Tolerance) -> Iterator[str]:
    if np.shape(old) != np.shape(new):
        yield f"{path} has the shapes {np.shape(old)} and {np.shape(new)}"
        return
    if tolerance == Tolerance(None, None) and _epsilon(new) > _expected_epsilon(old, new) > 0:
        yield (
            f"{path} has a lower precision, with an epsilon of {_epsilon(new):.1g} for "
            f"{_expected_epsilon(old, new):.1g}. If that is meant, give rtol="
        )
    agrees, within = _agreement(old, new, tolerance)
    if not agrees.all():
        index = tuple(map(int, np.unravel_index(np.argmin(agrees), agrees.shape)))
        one, other = (np.asanyarray(side)[index] for side in (old, new))
        yield (
            f"{path}{list(index) or ''} is {one} and {other}; "
            f"{np.count_nonzero(~agrees)} of {agrees.size} values differ{within}"
        )


def _agreement(old: Any, new: Any, tolerance: Tolerance) -> tuple[NDArray[np.bool_], str]:
    """Which values agree, and words for the tolerance."""
    epsilon = _expected_epsilon(old, new)
    is_masked = np.ma.getmaskarray(old), np.ma.getmaskarray(new)
    old, new = (np.asarray(np.ma.filled(side, 0)) for side in (old, new))
    agrees, within = np.asarray(old == new), ""
    if old.dtype.kind == new.dtype.kind and old.dtype.kind in "mM":
        agrees |= np.isnat(old) & np.isnat(new)
    rtol, atol = tolerance.rtol, tolerance.atol
    is_numeric = {old.dtype.kind, new.dtype.kind} <= set("biufc")
    if is_numeric and (epsilon or rtol or atol) and not agrees.all():
        # A third of the digits may be lost to another order of operations.
        rtol = epsilon ** (2 / 3) if rtol is None else rtol
        # Wide enough that no difference overflows.
        wide = np.result_type(old, new, np.float64)
        reference = old.astype(wide)
        if atol is None:
            # What cancels to nearly zero keeps the error of its terms, which are of typical size.
            sizes = np.abs(reference[np.isfinite(reference)])
            atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
        agrees = np.asarray(np.isclose(new.astype(wide), reference, rtol, atol, equal_nan=True))
        within = f" beyond rtol={rtol:.2g} and atol={atol:.2g}"
    if is_numeric:
        agrees &= is_masked[0] == is_masked[1]
    return agrees, within


def _expected_epsilon(old: Any, new: Any) -> float:
    """Python's floats may have been computed in single precision, as `new` may show."""
    if isinstance(old, np.generic) or not isinstance(old, float | complex):
        return _epsilon(old)
    return min(_epsilon(new) or sys.float_info.epsilon, float(np.finfo(np.float32).eps))


def _epsilon(value: Any) -> float:
    """Zero unless it has one of NumPy's inexact types."""
    if isinstance(value, _Widened):
        return value.epsilon
    is_inexact = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fc"
    return float(np.finfo(value.dtype).eps) if is_inexact else 0.0
