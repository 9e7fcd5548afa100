"""A function on PyTorch's tensors, and its rule for autograd.

A call goes through the custom operators whenever PyTorch may want to see it: in a tracer, a mode or
a transform, or for special tensors. Otherwise it runs directly, since the dispatcher takes longer
than a GPU does for a sweep.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.types import Number

from kernroof.stencils._function import _operators
from kernroof.stencils._function._base import Planner, Sorted
from kernroof.stencils._function._operators import Tensors
from kernroof.stencils._stages import Series

Gradients = Sequence[torch.Tensor | None]

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


class _Direct(NamedTuple):
    """All of a direct call but its tensors."""

    ways: _operators.Ways
    recipe: str
    numbers: list[Number]
    wanted: list[bool]


class TorchFunction:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    def call(self, given: Sorted) -> Tensors:
        recipe, numbers, wanted, tensors = _operands(self._planner.key, given)
        if _is_watched() or not all(map(_is_plain, tensors)):
            return tuple(_through_operators(recipe, numbers, wanted, tensors))
        return self._run(self._direct(recipe, numbers, wanted, tensors), tensors)

    def call_quickly(self, arguments: dict[str, Any]) -> Tensors | None:
        """With plain tensors and numbers alone, a call like an earlier one needs no sorting."""
        if _is_watched():
            return None
        key, tensors = [torch.is_grad_enabled()], []
        for name, own in arguments.items():
            if type(own) is float or type(own) is int:
                key += (name, repr(own))
            elif _is_plain(own):
                key += (name, own.shape, own.stride(), own.dtype, own.device, own.requires_grad)
                tensors.append(own)
            else:
                return None
        direct = self._planner.remembered(tuple(key), lambda: self._quick(arguments, tensors))
        return self._run(direct, tensors) if direct else None

    @torch.compiler.disable
    def _quick(self, arguments: dict[str, Any], tensors: Tensors) -> _Direct | bool:
        """False if the call has other tensors or another order, or if their values count."""
        given = self._planner.sorted(arguments)
        names = [name for name, own in arguments.items() if _is_plain(own)]
        if not tensors or given.points or names != [*given.arrays]:
            return False
        *operands, own = _operands(self._planner.key, given)
        return [*map(id, own)] == [*map(id, tensors)] and self._direct(*operands, tensors)

    @torch.compiler.disable
    def _direct(
        self, recipe: str, numbers: list[Number], wanted: list[bool], tensors: Tensors
    ) -> _Direct:
        ways = _operators.ways_of(self._planner, recipe, numbers, wanted, tensors)
        return _Direct(ways, recipe, numbers, wanted)

    def _run(self, direct: _Direct, tensors: Tensors) -> Tensors:
        if not any(direct.wanted):
            return direct.ways.forward(tensors)[0]
        outputs: Tensors = KernroofFunction.apply((self._planner, direct), *tensors)
        return outputs


def _operands(key: str, given: Sorted) -> tuple[str, list[Number], list[bool], Tensors]:
    """The recipe, the numbers, which tensors get a gradient, and the tensors."""
    tensors, numbers, kinds = [], [given.steps.start, given.steps.stop], []
    for name, array in given.arrays.items():
        tensor = array if isinstance(array, torch.Tensor) else torch.as_tensor(array)
        is_series = name in given.series
        tensors.append(_beside(tensor, given) if is_series or tensor.ndim == 0 else tensor)
        kinds.append((name, "series" if is_series else "array", 0))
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
    recipe = str((key, tuple(kinds), False))
    wanted = [torch.is_grad_enabled() and tensor.requires_grad for tensor in tensors]
    return recipe, numbers, wanted, tensors


def _beside(scalar: torch.Tensor, given: Sorted) -> torch.Tensor:
    """On the device of the fields."""
    for array in given.arrays.values():
        if isinstance(array, torch.Tensor) and not array.is_cpu:
            return scalar.to(array.device)
    return scalar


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


def _is_watched() -> bool:
    """Whether a tracer, a mode or a transform is active."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _is_plain(own: Any) -> bool:
    """Whether it is a tensor whose memory holds its values."""
    if type(own) not in _PLAIN_TYPES or not torch._C._has_storage(own):
        return False
    return not (own.is_meta or own.is_conj() or own.is_neg() or own._is_zerotensor())


class KernroofFunction(torch.autograd.Function):
    """The rule of a direct call. Profilers and `grad_fn` show its name."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Planner, _Direct], *tensors: torch.Tensor) -> Tensors:
        ctx.call = call
        outputs, saved = call[1].ways.forward(tensors)
        _keep(ctx, tensors, saved)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Gradients:
        _, (ways, recipe, numbers, wanted) = ctx.call
        *tensors, saved = ctx.saved_tensors
        if torch.is_grad_enabled() or _is_watched() or not all(map(_is_plain, seeds)):
            forms = [(own.shape, getattr(torch, own.dtype)) for own in ways.plan.outputs]
            whole = _with_zeros(seeds, forms, tensors[0].device)
            saved = ways.saved() if saved is None else saved
            if _lie_otherwise(ctx, tensors):
                saved = _Rule.apply(recipe, numbers, wanted, *tensors)[-1]
            gradients = _back(recipe, numbers, wanted, [*tensors, *whole, saved])
        else:
            gradients = ways.backward(tensors, seeds, saved)
        return None, *_by_argument(gradients, wanted)


@torch.compiler.allow_in_graph
def _through_operators(
    recipe: str, numbers: list[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    """Dynamo's own reading of an autograd rule would not work under `vmap`."""
    if torch._C._is_tracing():
        raise NotImplementedError(
            "torch.jit.trace cannot record a kernroof function. Use torch.compile or torch.export."
        )
    if torch.is_grad_enabled():
        wanted = [a or _unmapped(b).requires_grad for a, b in zip(wanted, tensors, strict=True)]
    return list(_Rule.apply(recipe, numbers, wanted, *tensors)[:-1])


def _unmapped(tensor: torch.Tensor) -> torch.Tensor:
    """Under `vmap`, a tensor does not show that it requires a gradient."""
    while torch._C._functorch.is_batchedtensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


class _Rule(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        recipe: str, numbers: list[Number], wanted: list[bool], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        return tuple(_operators.forward(recipe, numbers, wanted, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        ctx.recipe, ctx.numbers, ctx.wanted = inputs[:3]
        # The way back may outlive the function.
        ctx.planner = _operators.planner_of(ctx.recipe)
        ctx.outputs = [(own.shape, own.dtype) for own in output[:-1]]
        _keep(ctx, inputs[3:], output[-1])

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Gradients:
        *tensors, saved = ctx.saved_tensors
        # A tensor does not show the gradients that outer transforms want.
        wanted = [a or b for a, b in zip(ctx.wanted, ctx.needs_input_grad[3:], strict=True)]
        if wanted != ctx.wanted or _lie_otherwise(ctx, tensors):
            saved = _Rule.apply(ctx.recipe, ctx.numbers, wanted, *tensors)[-1]
        whole = _with_zeros(seeds[:-1], ctx.outputs, saved.device)
        gradients = _back(ctx.recipe, ctx.numbers, wanted, [*tensors, *whole, saved])
        return None, None, None, *_by_argument(gradients, wanted)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> NoReturn:
        raise NotImplementedError(
            "a kernroof function has no forward mode. Use backward, torch.func.grad or jacrev."
        )


def _keep(ctx: Any, tensors: Tensors, saved: torch.Tensor | None) -> None:
    ctx.save_for_backward(*tensors, saved)
    ctx.strides = [own.stride() for own in tensors]
    # Zeros would take as much memory as the outputs that do not count, and the saved bytes.
    ctx.set_materialize_grads(False)


def _lie_otherwise(ctx: Any, tensors: Tensors) -> bool:
    """Whether a hook has changed their strides. Their plan may then save other bytes."""
    return bool(ctx.strides != [own.stride() for own in tensors])


def _with_zeros(seeds: Gradients, forms: Sequence[Any], device: torch.device) -> Tensors:
    return [
        torch.zeros((), dtype=dtype, device=device).expand(shape) if seed is None else seed
        for seed, (shape, dtype) in zip(seeds, forms, strict=True)
    ]


def _by_argument(gradients: Tensors, wanted: Sequence[bool]) -> Gradients:
    left = iter(gradients)
    return [next(left) if own else None for own in wanted]


@torch.compiler.allow_in_graph
def _back(recipe: str, numbers: list[Number], wanted: list[bool], tensors: Tensors) -> Tensors:
    """Compiled autograd could not read a rule within a rule."""
    return list(_Back.apply(recipe, numbers, wanted, *tensors))


class _Back(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        recipe: str, numbers: list[Number], wanted: list[bool], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        return tuple(_operators.backward(recipe, numbers, wanted, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[torch.Tensor, ...]:
        raise NotImplementedError(
            "a kernroof function has no second derivatives. Take differences of its gradients."
        )
