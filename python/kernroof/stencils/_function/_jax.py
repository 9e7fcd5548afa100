"""A function as two calls through XLA's foreign function interface, one for each way."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernroof import _native
from kernroof.stencils._function._base import Planner, Sorted
from kernroof.stencils._function._plan import Form, Plan

_TARGET = "kernroof"

for _platform in ("cpu", "CUDA"):
    jax.ffi.register_ffi_target(
        _TARGET, _native.xla_handler(_platform == "CUDA"), platform=_platform
    )


def call(planner: Planner, given: Sorted) -> list[Any]:
    arrays = {name: jnp.asarray(array) for name, array in given.arrays.items()}
    points = {name: _points(name, own) for name, own in given.points.items()}
    device = jax.local_devices()[0]

    def plan(wanted: Sequence[str]) -> Plan:
        return planner.plan(
            given.steps,
            {name: Form.of(array, is_row_major=True) for name, array in arrays.items()},
            given.series,
            given.numbers | points,
            wanted,
            device=device.platform,
            free=functools.partial(_free_on, device),
            is_row_major=True,
        )

    @jax.custom_vjp
    def function(arrays: dict[str, Any]) -> list[Any]:
        return _forward(plan([]), arrays)[:-1]

    def there(marked: dict[str, Any]) -> tuple[list[Any], Any]:
        own = plan([name for name, array in marked.items() if array.perturbed])
        arrays = {name: array.value for name, array in marked.items()}
        *outputs, saved = _forward(own, arrays)
        return outputs, jax.tree_util.Partial(functools.partial(_backward, own), arrays, saved)

    def back(backward: Any, seeds: list[Any]) -> tuple[dict[str, Any]]:
        return (backward(seeds),)

    function.defvjp(there, back, symbolic_zeros=True)
    return list(function(arrays))


def _forward(plan: Plan, arrays: dict[str, Any]) -> list[Any]:
    """The outputs, and what is saved."""
    results = [*plan.outputs, *plan.bytes("forward")]
    return _call(_keys(plan.native)[0], results, [arrays[name] for name in plan.inputs])[:-1]


def _backward(plan: Plan, arrays: dict[str, Any], saved: Any, seeds: list[Any]) -> dict[str, Any]:
    """JAX's gradient of a complex number is the conjugate of that of its parts."""
    whole = [
        jnp.zeros(form.shape, form.dtype)
        if isinstance(seed, jax.custom_derivatives.SymbolicZero) or seed.dtype == jax.dtypes.float0
        else jnp.conj(seed)
        for seed, form in zip(seeds, plan.outputs, strict=True)
    ]
    results = [*plan.gradients.values(), plan.bytes("backward")[1]]
    inputs = [*(arrays[name] for name in plan.inputs), *whole, saved]
    *gradients, _ = _call(_keys(plan.native)[1], results, inputs)
    return dict.fromkeys(arrays) | dict(zip(plan.gradients, map(jnp.conj, gradients), strict=True))


def _call(key: int, results: Sequence[Form], arguments: Sequence[Any]) -> list[Any]:
    for form in results:
        if jax.dtypes.canonicalize_dtype(form.dtype) != form.dtype:
            raise TypeError(
                f"the function gives {form.dtype}, which JAX has only after "
                'jax.config.update("jax_enable_x64", True)'
            )
    types = [jax.ShapeDtypeStruct(form.shape, form.dtype) for form in results]
    operation = jax.ffi.ffi_call(_TARGET, types, vmap_method="sequential")
    return list(operation(*arguments, key=np.uint64(key)))


@functools.cache
def _keys(function: _native.Function) -> Sequence[int]:
    """The function is kept for good, since compiled code may outlive all that knows of it."""
    return function.register_with_xla()


def _points(name: str, points: Any) -> Any:
    try:
        return np.asarray(points)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(
            f"the points {name!r} must be known when JAX traces the function. Close over a list "
            "or a NumPy array of them, and do not pass them through jit, vmap or scan."
        ) from None


def _free_on(device: Any) -> int | None:
    memory = device.memory_stats() or {}
    if "bytes_limit" not in memory:
        return _native.free_host_memory()
    return int(memory["bytes_limit"] - memory["bytes_in_use"])
