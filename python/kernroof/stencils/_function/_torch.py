"""A function as two custom operators of PyTorch, one for each way, and the autograd rule of both.

An operator takes tensors, numbers and text. So the function goes by a key, and a *recipe* says
which argument is which. All else happens inside the operators, where no tracer looks.
"""

import ast
import functools
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.types import Number

from kernroof import _native
from kernroof.stencils._function._base import Planner, Sorted
from kernroof.stencils._function._plan import Form, Plan
from kernroof.stencils._stages import Series

Tensors = list[torch.Tensor]

_PLANNERS = weakref.WeakValueDictionary[str, Planner]()


def key_of(planner: Planner) -> str:
    """It differs from process to process, as compiled graphs are kept on disk."""
    key = uuid.uuid4().hex
    _PLANNERS[key] = planner
    return key


def call(key: str, planner: Planner, given: Sorted) -> Tensors:
    devices = [own.device for own in given.arrays.values() if isinstance(own, torch.Tensor)]
    device = next((own for own in devices if own.type != "cpu"), torch.device("cpu"))
    tensors, numbers, kinds = [], [], []
    for name, array in given.arrays.items():
        tensor = torch.as_tensor(array)
        is_number = name in given.series or tensor.ndim == 0
        tensors.append(tensor.to(device) if is_number else tensor)
        kinds.append((name, "series" if name in given.series else "array", 0))
    for name, points in given.points.items():
        if _is_table(points):
            numbers += [_number(name, index) for point in points for index in point]
            kinds.append((name, "listed points", len(points)))
            kinds.append((name, "numbers", sum(len(point) for point in points)))
        elif getattr(points, "requires_grad", False):
            raise ValueError(f"the points {name!r} have no gradient. Pass {name}.detach().")
        else:
            is_listed = isinstance(points, list | tuple)
            tensors.append(torch.as_tensor(np.asarray(points) if is_listed else points))
            kinds.append((name, "points", 0))
    for name, value in given.numbers.items():
        own = value.values if isinstance(value, Series) else [value]
        parts = [value.real, value.imag] if isinstance(value, complex) else own
        numbers += [_number(name, part) for part in parts]
        kind = "numbers" if isinstance(value, Series) else "number"
        kinds.append((name, kind, len(parts)))
    recipe = str((key, tuple(kinds)))
    steps = [given.steps.start, given.steps.stop]
    wanted = [torch.is_grad_enabled() and tensor.requires_grad for tensor in tensors]
    results = _Rule.apply(recipe, steps + numbers, wanted, *tensors)
    return list(results[: len(planner.outputs)])


def _is_table(points: Any) -> bool:
    """Whether they are lists of one length."""
    if not (isinstance(points, list | tuple) and points):
        return False
    return all(isinstance(own, list | tuple) and len(own) == len(points[0]) for own in points)


def _number(name: str, value: Any) -> Any:
    """As an operator takes it."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float | complex | torch.SymInt | torch.SymFloat):
        return value
    if isinstance(value, torch.Tensor) or not hasattr(value, "__float__"):
        advice = ". Join them with torch.stack." if isinstance(value, torch.Tensor) else ""
        raise TypeError(f"{name!r} expected numbers or one tensor, but has {value!r}{advice}")
    return int(value) if hasattr(value, "__index__") else float(value)


@functools.lru_cache(256)
def _read(recipe: str) -> tuple[str, Sequence[tuple[str, str, int]]]:
    key, kinds = ast.literal_eval(recipe)
    return key, kinds


def _planned(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors, is_real: bool
) -> tuple[Plan, Tensors, torch.device]:
    """With the plan's inputs, and their device."""
    key, kinds = _read(recipe)
    if key not in _PLANNERS:
        raise RuntimeError("a graph calls a kernroof function that no longer exists. Keep it.")
    first, stop, *left = (_settled(number) for number in numbers)
    arrays: dict[str, torch.Tensor] = {}
    values: dict[str, Any] = {}
    names, given = [], iter(zip(tensors, wanted, strict=True))
    for name, kind, count in kinds:
        if kind in ("array", "series", "points"):
            tensor, is_wanted = next(given)
            if kind == "points":
                values[name] = _points(name, tensor) if is_real else Form.of(tensor)
            else:
                arrays[name] = tensor
                names += [name] * is_wanted
        elif kind == "listed points":
            values[name] = count
        else:
            own, left = left[:count], left[count:]
            if kind == "number":
                values[name] = complex(*own) if count == 2 else own[0]
            else:
                values[name] = (
                    np.reshape(own, (values[name], -1)) if name in values else Series(own)
                )
    device = next(iter(arrays.values())).device
    plan = _PLANNERS[key].plan(
        range(first, stop),
        {name: Form.of(tensor) for name, tensor in arrays.items()},
        frozenset(name for name, kind, _ in kinds if kind == "series"),
        values,
        names,
        device=str(device),
        free=functools.partial(_free_on, device),
    )
    inputs = [arrays[name].detach().resolve_conj().resolve_neg() for name in plan.inputs]
    return plan, inputs, device


def _settled(number: Any) -> Any:
    """A graph then holds only for this value."""
    if isinstance(number, torch.SymInt | torch.SymFloat):
        return int(number) if isinstance(number, torch.SymInt) else float(number)
    return number


def _points(name: str, points: torch.Tensor) -> Any:
    if points.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"a CUDA graph cannot read the points {name!r} from the GPU. Pass them as lists."
        )
    return points.numpy(force=True)


def _free_on(device: torch.device) -> int | None:
    if device.type == "cpu":
        return _native.free_host_memory()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def _new(forms: Sequence[Form], device: torch.device) -> Tensors:
    return [
        torch.empty_strided(own.shape, own.stride(), dtype=getattr(torch, own.dtype), device=device)
        for own in forms
    ]


def _go_forward(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    """The outputs, and what is saved."""
    plan, inputs, device = _planned(recipe, numbers, wanted, tensors, is_real=True)
    *results, work = _new([*plan.outputs, *plan.bytes("forward")], device)
    plan.native.forward([*inputs, *results, work])
    return results


def _forward_shapes(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    plan, _, device = _planned(recipe, numbers, wanted, tensors, is_real=False)
    return _new([*plan.outputs, plan.bytes("forward")[0]], device)


def _go_backward(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    """The wanted gradients. Those of the outputs, and what was saved, follow the arguments."""
    plan, inputs, device = _planned(recipe, numbers, wanted, tensors[: len(wanted)], is_real=True)
    *seeds, saved = (own.detach().resolve_conj().resolve_neg() for own in tensors[len(wanted) :])
    *gradients, work = _new([*plan.gradients.values(), plan.bytes("backward")[1]], device)
    plan.native.backward([*inputs, *seeds, *gradients, saved.contiguous(), work])
    return gradients


def _backward_shapes(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    plan, _, device = _planned(recipe, numbers, wanted, tensors[: len(wanted)], is_real=False)
    return _new([*plan.gradients.values()], device)


def _one_by_one(
    operator: Callable[..., Tensors], batch: Any, axes: Sequence[Any], *arguments: Any
) -> tuple[Tensors, list[int]]:
    """Each problem lies as the first does, since a plan follows from that."""
    *plain, tensors = arguments
    results = []
    for number in range(batch.batch_size):
        pairs = zip(tensors, axes[-1], strict=True)
        results.append(
            operator(*plain, [a if b is None else a.select(b, number) for a, b in pairs])
        )
    return [torch.stack(own) for own in zip(*results, strict=True)], [0] * len(results[0])


def _operator(name: str, go: Callable[..., Tensors], shapes: Callable[..., Tensors]) -> Any:
    """`torch.library.custom_op` would add checks that take longer than a sweep."""
    whole_name = f"kernroof::{name}"
    schema = "(str recipe, Scalar[] numbers, bool[] wanted, Tensor[] tensors) -> Tensor[]"
    torch.library.define(whole_name, schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(whole_name, "default", torch.compiler.disable(go))
    torch.library.register_fake(whole_name, shapes)
    operator = getattr(torch.ops.kernroof, name).default
    torch.library.register_vmap(whole_name, functools.partial(_one_by_one, operator))
    return operator


_forward = _operator("forward", _go_forward, _forward_shapes)
_backward = _operator("backward", _go_backward, _backward_shapes)


class _Rule(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        recipe: str, numbers: list[Number], wanted: list[bool], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        return tuple(_forward(recipe, numbers, wanted, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[torch.Tensor]) -> None:
        ctx.recipe, ctx.numbers, ctx.wanted = inputs[:3]
        ctx.outputs = [(own.shape, own.dtype) for own in output[:-1]]
        ctx.save_for_backward(*inputs[3:], output[-1])
        if not torch.compiler.is_compiling():
            # Zeros for the saved bytes would double them.
            ctx.set_materialize_grads(False)
            # The way back may outlive the function.
            ctx.planner = _PLANNERS[_read(ctx.recipe)[0]]

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        *tensors, saved = ctx.saved_tensors
        wanted = ctx.wanted
        if not torch.compiler.is_compiling():
            # Under vmap, a tensor does not show that it requires a gradient.
            wanted = [a or b for a, b in zip(wanted, ctx.needs_input_grad[3:], strict=True)]
        if wanted != ctx.wanted:
            saved = _Rule.apply(ctx.recipe, ctx.numbers, wanted, *tensors)[-1]
        whole = [
            saved.new_zeros((), dtype=dtype).expand(shape) if seed is None else seed
            for seed, (shape, dtype) in zip(seeds, ctx.outputs, strict=False)
        ]
        given = (ctx.recipe, ctx.numbers, wanted)
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            gradients = list(_backward(*given, [*tensors, *whole, saved]))
        else:
            gradients = list(_Back.apply(*given, *tensors, *whole, saved))
        return None, None, None, *(gradients.pop(0) if own else None for own in wanted)


class _Back(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        recipe: str, numbers: list[Number], wanted: list[bool], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        return tuple(_backward(recipe, numbers, wanted, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[torch.Tensor, ...]:
        raise NotImplementedError(
            "a kernroof function has no second derivatives. Take differences of its gradients."
        )
