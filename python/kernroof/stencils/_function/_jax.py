"""A function as two calls through XLA's foreign function interface, one for each way."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from kernroof import _native
from kernroof.stencils._function._base import Planner, Sorted
from kernroof.stencils._function._plan import Form, Plan

Arrays = dict[str, Any]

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
        return list(_ways(planner, plan([])).forward(arrays)[:-1])

    def there(marked: dict[str, Any]) -> tuple[list[Any], Any]:
        ways = _ways(planner, plan([name for name, array in marked.items() if array.perturbed]))
        arrays = {name: array.value for name, array in marked.items()}
        *outputs, saved = ways.forward(arrays)
        return outputs, jax.tree_util.Partial(ways.pull_back, arrays, saved)

    def back(backward: Any, seeds: list[Any]) -> tuple[dict[str, Any]]:
        return (backward(seeds),)

    function.defvjp(there, back, symbolic_zeros=True)
    return list(function(arrays))


class _Ways:
    """Both ways of a plan, each traced once, and with a rule for `vmap`."""

    def __init__(self, planner: Planner, plan: Plan) -> None:
        self._planner, self._plan = planner, plan
        self.forward = _operation(functools.partial(_forward, plan), self._map_forward)
        self._backward = _operation(functools.partial(_backward, plan), self._map_backward)

    def pull_back(self, arrays: Arrays, saved: Any, seeds: list[Any]) -> Arrays:
        """JAX's gradient of a complex number is the conjugate of that of its parts."""
        whole = [
            jnp.zeros(form.shape, form.dtype) if _is_zero(seed) else jnp.conj(seed)
            for seed, form in zip(seeds, self._plan.outputs, strict=True)
        ]
        gradients = map(jnp.conj, self._backward(arrays, whole, saved))
        return dict.fromkeys(arrays) | dict(zip(self._plan.gradients, gradients, strict=True))

    def _map_forward(self, problems: int, are_mapped: Any, arrays: Arrays) -> tuple[Any, Any]:
        together = self._planner.together(self._plan, problems)
        if together is None:
            return _one_by_one(functools.partial(_forward, self._plan), are_mapped, arrays)
        arrays = self._for_each(problems, are_mapped[0], arrays)
        *outputs, _ = _forward(self._planner.without_gradients(together), arrays)
        unused = jnp.zeros(self._plan.bytes("forward")[0].shape, "uint8")
        return [*outputs, unused], [True] * len(outputs) + [False]

    def _map_backward(self, problems: int, are_mapped: Any, *operands: Any) -> tuple[Any, Any]:
        together = self._planner.together(self._plan, problems)
        if together is None:
            return _one_by_one(functools.partial(_backward, self._plan), are_mapped, *operands)
        arrays = self._for_each(problems, are_mapped[0], operands[0])
        seeds = jax.tree.map(functools.partial(_repeated, problems), are_mapped[1], operands[1])
        saved = (
            _forward(together, arrays)[-1] if together.native.sizes[0] else jnp.zeros(0, "uint8")
        )
        pairs = zip(
            _backward(together, arrays, seeds, saved), self._plan.gradients.values(), strict=True
        )
        gradients = [own.reshape(problems, *form.shape) for own, form in pairs]
        return gradients, [True] * len(gradients)

    def _for_each(self, problems: int, are_mapped: Any, arrays: Arrays) -> Arrays:
        """A scalar has no axes of its own."""
        arrays = jax.tree.map(functools.partial(_repeated, problems), are_mapped, arrays)
        return arrays | {name: arrays[name].reshape(problems) for name in self._plan.held}


# The extension keeps each plan for good anyway.
_ways = functools.cache(_Ways)


def _operation(way: Callable[..., list[Any]], mapped: Callable[..., Any]) -> Any:
    @jax.custom_batching.custom_vmap
    def kernroof(*operands: Any) -> list[Any]:
        return way(*operands)

    kernroof.def_vmap(mapped)
    guarded = jax.custom_jvp(kernroof)
    guarded.defjvp(_refuse_derivative)
    return jax.jit(guarded, inline=True)


def _refuse_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "a kernroof function has no second derivatives. Take differences of its gradients."
    )


def _one_by_one(way: Callable[..., list[Any]], are_mapped: Any, *operands: Any) -> tuple[Any, Any]:
    axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(are_mapped))
    results = jax.vmap(way, axes)(*operands)
    return results, [True] * len(results)


def _repeated(problems: int, is_mapped: bool, array: Any) -> Any:
    return array if is_mapped else jnp.broadcast_to(array, (problems, *array.shape))


def _is_zero(seed: Any) -> bool:
    return isinstance(seed, jax.custom_derivatives.SymbolicZero) or seed.dtype == jax.dtypes.float0


def _forward(plan: Plan, arrays: Arrays) -> list[Any]:
    """The outputs, and what is saved."""
    results = [*plan.outputs, *plan.bytes("forward")]
    return _call(_keys(plan.native)[0], results, [arrays[name] for name in plan.inputs])[:-1]


def _backward(plan: Plan, arrays: Arrays, seeds: list[Any], saved: Any) -> list[Any]:
    """The wanted gradients."""
    results = [*plan.gradients.values(), plan.bytes("backward")[1]]
    inputs = [*(arrays[name] for name in plan.inputs), *seeds, saved]
    return _call(_keys(plan.native)[1], results, inputs)[:-1]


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
