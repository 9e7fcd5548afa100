"""A function on the arrays of NumPy and CuPy."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernroof import _native
from kernroof.stencils._beside import allocate, device_of, to_host
from kernroof.stencils._function._base import Planner, Sorted
from kernroof.stencils._function._plan import Form
from kernroof.stencils._stages import Series

Pullback = Callable[[Sequence[Any]], dict[str, Any]]


def call(planner: Planner, given: Sorted, wanted: Sequence[str]) -> tuple[list[Any], Pullback]:
    """The outputs, and what turns their gradients into the `wanted` ones."""
    fields = {
        name for call in planner.program._kernels() for name, _, own in call.parameters if own
    }
    devices = [device_of(array) for array in given.arrays.values()]
    device = next((own for own in devices if own is not None), None)
    library = np if device is None else sys.modules["cupy"]
    arrays, values = dict(given.arrays), dict(given.numbers)
    for name in [name for name in arrays if name not in fields and name not in wanted]:
        if arrays[name].size == 1:
            values[name] = arrays.pop(name).item()
    for name in wanted:
        if name in planner.points:
            raise ValueError(f"the points {name!r} have no gradient")
        value = values.pop(name) if name in values else arrays.get(name)
        if value is None:
            raise TypeError(
                f"a gradient is wanted by {name!r}, so it must be among the arguments, which are "
                f"{sorted({*given.arrays, *given.numbers})}"
            )
        if name not in fields:
            value = library.asarray(getattr(value, "values", value))
            arrays[name] = value.astype(complex if value.dtype.kind == "c" else float)
        if not any(kind in str(arrays[name].dtype) for kind in ("float", "complex")):
            raise TypeError(f"{name!r} is {arrays[name].dtype}, which has no gradient")
    series = {name for name, own in given.numbers.items() if isinstance(own, Series)}
    values |= {name: to_host(points) for name, points in given.points.items()}
    plan = planner.plan(
        given.steps,
        {name: Form.of(array) for name, array in arrays.items()},
        frozenset(series & arrays.keys()),
        values,
        wanted,
        device="cpu" if device is None else f"cuda:{device}",
        free=_native.free_host_memory if device is None else lambda: _free_on(device),
    )

    def new(forms: Sequence[Form]) -> list[Any]:
        return [allocate(own.shape, own.stride(), own.dtype, device) for own in forms]

    inputs, outputs = [arrays[name] for name in plan.inputs], new(plan.outputs)
    saved, work = new(plan.bytes("forward"))
    plan.native.forward([*inputs, *outputs, saved, work])

    def pullback(seeds: Sequence[Any]) -> dict[str, Any]:
        if not isinstance(seeds, list | tuple) or len(seeds) != len(outputs):
            raise TypeError(
                f"the way back expected a list with a gradient for each of {planner.outputs}. "
                "Give 0 for an output that does not count."
            )
        named = zip(planner.outputs, seeds, outputs, strict=True)
        seeds = [_seed(library, name, seed, output) for name, seed, output in named]
        *gradients, work = new([*plan.gradients.values(), plan.bytes("backward")[1]])
        plan.native.backward([*inputs, *seeds, *gradients, saved, work])
        return dict(zip(wanted, gradients, strict=True))

    return outputs, pullback


def _seed(library: Any, name: str, seed: Any, output: Any) -> Any:
    """The gradient of an output, with its dtype and shape."""
    if seed is None or (library.iscomplexobj(seed) and not library.iscomplexobj(output)):
        found = "None. Give 0 if it does not count." if seed is None else "complex numbers"
        raise TypeError(f"the gradient of {name!r} expected {output.dtype}, but got {found}")
    seed = library.asarray(seed, output.dtype)
    try:
        return library.broadcast_to(seed, output.shape)
    except ValueError:
        raise ValueError(
            f"the gradient of {name!r} expected its shape {output.shape}, but got {seed.shape}"
        ) from None


def _free_on(device: int) -> int:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device) as own:
        return int(own.mem_info[0] + cupy.get_default_memory_pool().free_bytes())
