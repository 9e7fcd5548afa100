"""A function as two custom operators of PyTorch, one for each way.

An operator takes tensors, numbers and text. So the function goes by a key, and a *recipe* says
which argument is which. All else happens inside the operators, where no tracer looks.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.types import Number

from kernroof import _native
from kernroof.stencils._function._base import PLANNERS, Planner
from kernroof.stencils._function._plan import Form, Plan
from kernroof.stencils._stages import Series

Tensors = Sequence[torch.Tensor]


class _Recipe(NamedTuple):
    key: str
    kinds: Sequence[tuple[str, str, int]]
    """For each argument: its name, its kind, and how many of the numbers it has."""
    points: Sequence[tuple[str, int]]
    """The names of the tensors of points, and their places among all tensors."""
    is_batch: bool
    """Whether the first axis of each tensor counts problems."""


@functools.lru_cache(256)
def _read(recipe: str) -> _Recipe:
    key, kinds, is_batch = ast.literal_eval(recipe)
    tensors = [(name, kind) for name, kind, _ in kinds if kind in ("array", "series", "points")]
    points = [(name, at) for at, (name, kind) in enumerate(tensors) if kind == "points"]
    return _Recipe(key, kinds, points, is_batch)


def planner_of(recipe: str) -> Planner:
    planner = PLANNERS.get(_read(recipe).key)
    if planner is None:
        raise RuntimeError("a graph calls a kernroof function that no longer exists. Keep it.")
    return planner


class Ways:
    """Both ways of a plan, for the tensors of a recipe. They do no more than allocate and run."""

    def __init__(self, plan: Plan, names: Sequence[str], device: torch.device) -> None:
        self.plan, self.names = plan, names
        self._inputs = [names.index(name) for name in plan.inputs]
        self.outputs = [_maker(form, device) for form in plan.outputs]
        self.gradients = [_maker(form, device) for form in plan.gradients.values()]
        self.saved = _maker(plan.bytes("forward")[0], device)
        self._device, self._sizes = device, plan.native.sizes

    def forward(self, tensors: Tensors) -> tuple[list[torch.Tensor], torch.Tensor | None]:
        """The outputs, and what is saved, if anything is."""
        outputs = [new() for new in self.outputs]
        saved, work = self._bytes(self._sizes[0]), self._bytes(self._sizes[1])
        inputs = [tensors[at] for at in self._inputs]
        self.plan.native.forward(inputs, _addresses(*outputs, saved, work))
        return outputs, saved

    def backward(
        self, tensors: Tensors, seeds: Tensors, saved: torch.Tensor | None
    ) -> list[torch.Tensor]:
        """The wanted gradients."""
        saved = self._checked(saved) if self._sizes[0] else None
        gradients, work = [new() for new in self.gradients], self._bytes(self._sizes[2])
        inputs = [tensors[at] for at in self._inputs]
        self.plan.native.backward([*inputs, *seeds], _addresses(*gradients, saved, work))
        return gradients

    def _bytes(self, count: int) -> torch.Tensor | None:
        return torch.empty(count, dtype=torch.uint8, device=self._device) if count else None

    def _checked(self, saved: torch.Tensor | None) -> torch.Tensor:
        """Hooks and transforms have had it in their hands."""
        expected = (self._sizes[0], self._device)
        if saved is None or (saved.nbytes, saved.device) != expected:
            raise RuntimeError(f"the way back expected its saved bytes, {expected}, got {saved!r}")
        return saved.contiguous()


def _addresses(*tensors: torch.Tensor | None) -> list[int]:
    return [0 if own is None else own.data_ptr() for own in tensors]


def _maker(form: Form, device: torch.device) -> Callable[[], torch.Tensor]:
    dtype = getattr(torch, form.dtype)
    return functools.partial(
        torch.empty_strided, form.shape, form.stride(), dtype=dtype, device=device
    )


def ways_of(
    planner: Planner, recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Ways:
    """For tensors that have values. A call like an earlier one finds them at little cost."""
    points = {name: _points(name, tensors[at]) for name, at in _read(recipe).points}
    forms = [(own.shape, own.stride(), own.dtype, own.device) for own in tensors]
    # Equal numbers may differ in type or sign.
    key = (recipe, repr(numbers), *wanted, *forms, *map(np.ndarray.tobytes, points.values()))
    return planner.remembered(key, lambda: _planned(recipe, numbers, wanted, tensors, points))


def _planned(
    recipe: str,
    numbers: Sequence[Number],
    wanted: list[bool],
    tensors: Tensors,
    points: dict[str, Any],
) -> Ways:
    """It needs the values of no tensor, but takes those of the `points` that are known."""
    _, kinds, _, is_batch = _read(recipe)
    first, stop, *left = (_settled(number) for number in numbers)
    arrays: dict[str, torch.Tensor] = {}
    values: dict[str, Any] = {}
    names, given = [], (own[0] if is_batch else own for own in tensors)
    for name, kind, count in kinds:
        if kind == "points":
            values[name] = points.get(name, Form.of(next(given)))
            names.append(name)
        elif kind in ("array", "series"):
            arrays[name] = next(given)
            names.append(name)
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
    device = _device_of(arrays)
    plan = planner_of(recipe).plan(
        range(first, stop),
        {name: Form.of(tensor) for name, tensor in arrays.items()},
        frozenset(name for name, kind, _ in kinds if kind == "series"),
        values,
        [name for name, is_wanted in zip(names, wanted, strict=True) if is_wanted],
        device=str(device) if device.type == "cuda" else "cpu",
        free=functools.partial(_free_on, device),
        problems=int(tensors[0].shape[0]) if is_batch else 0,
    )
    return Ways(plan, names, device)


def _device_of(arrays: dict[str, torch.Tensor]) -> torch.device:
    (first, device), *others = ((name, tensor.device) for name, tensor in arrays.items())
    for name, other in others:
        if other != device:
            raise ValueError(
                f"{name!r} is on {other}, but {first!r} is on {device}. Move all to one device."
            )
    if device.type not in ("cpu", "cuda", "meta"):
        raise ValueError(f"{first!r} is on {device}. Move it to the CPU or an NVIDIA GPU.")
    return device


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
    if device.type != "cuda":
        return _native.free_host_memory()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def _go_forward(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    ways = ways_of(planner_of(recipe), recipe, numbers, wanted, tensors)
    outputs, saved = ways.forward(_resolved(tensors))
    return [*outputs, ways.saved() if saved is None else saved]


def _forward_shapes(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    ways = _planned(recipe, numbers, wanted, tensors, {})
    return [new() for new in (*ways.outputs, ways.saved)]


def _go_backward(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    """The gradients of the outputs, and what was saved, follow the arguments."""
    count, (*tensors, saved) = len(wanted), _resolved(tensors)
    ways = ways_of(planner_of(recipe), recipe, numbers, wanted, tensors[:count])
    return ways.backward(tensors, tensors[count:], saved)


def _backward_shapes(
    recipe: str, numbers: Sequence[Number], wanted: list[bool], tensors: Tensors
) -> Tensors:
    ways = _planned(recipe, numbers, wanted, tensors[: len(wanted)], {})
    return [new() for new in ways.gradients]


def _resolved(tensors: Tensors) -> Tensors:
    """As a kernel takes them."""
    return [own.detach().resolve_conj().resolve_neg() for own in tensors]


class _Mapped:
    """The operands of either operator under `vmap`."""

    def __init__(self, batch: Any, axes: Sequence[Any], *operands: Any) -> None:
        self.recipe, self.numbers, self.wanted, tensors = operands
        self.problems = int(batch.batch_size)
        if not self.problems:
            raise ValueError("vmap expected at least one problem for a kernroof function")
        self.tensors = [
            own.expand(self.problems, *own.shape) if axis is None else own.movedim(axis, 0)
            for own, axis in zip(tensors, axes[-1], strict=True)
        ]
        first = [own[0] for own in self.tensors[: len(self.wanted)]]
        self.single = _planned(self.recipe, self.numbers, self.wanted, first, {})
        self.together = planner_of(self.recipe).together(self.single.plan, self.problems)

    def one_by_one(self, operator: Callable[..., Tensors]) -> tuple[Tensors, list[int]]:
        results = [
            operator(self.recipe, self.numbers, self.wanted, list(own))
            for own in zip(*(tensor.unbind() for tensor in self.tensors), strict=True)
        ]
        return [torch.stack(own) for own in zip(*results, strict=True)], [0] * len(results[0])

    def at_once(self, operator: Callable[..., Tensors], wanted: list[bool], *rest: Any) -> Tensors:
        """The `rest` follows the arguments. A scalar has no axes of its own."""
        key, kinds, *_ = _read(self.recipe)
        arguments = [
            own.reshape(self.problems) if name in self.single.plan.held else own
            for name, own in zip(self.single.names, self.tensors, strict=False)
        ]
        return operator(str((key, kinds, True)), self.numbers, wanted, [*arguments, *rest])


def _map_forward(*given: Any) -> tuple[Tensors, Sequence[int | None]]:
    mapped = _Mapped(*given)
    if mapped.together is None:
        return mapped.one_by_one(forward)
    *outputs, _ = mapped.at_once(forward, [False] * len(mapped.wanted))
    return [*outputs, mapped.single.saved()], [0] * len(outputs) + [None]


def _map_backward(*given: Any) -> tuple[Tensors, Sequence[int | None]]:
    mapped = _Mapped(*given)
    if mapped.together is None:
        return mapped.one_by_one(backward)
    *seeds, saved = mapped.tensors[len(mapped.wanted) :]
    if mapped.together.native.sizes[0]:
        saved = mapped.at_once(forward, mapped.wanted)[-1]
    gradients = mapped.at_once(backward, mapped.wanted, *seeds, saved)
    pairs = zip(gradients, mapped.single.plan.gradients.values(), strict=True)
    return [own.reshape(mapped.problems, *form.shape) for own, form in pairs], [0] * len(gradients)


def _refuse_old_vmap(*arguments: Any) -> Tensors:
    raise NotImplementedError(
        "a kernroof function does not take is_grads_batched=True or vectorize=True. Use torch.vmap "
        "or torch.func.jacrev."
    )


def _operator(
    name: str, go: Callable[..., Tensors], shapes: Callable[..., Tensors], mapped: Any
) -> Any:
    """`torch.library.custom_op` would add checks that take longer than a sweep."""
    whole_name = f"kernroof::{name}"
    schema = "(str recipe, Scalar[] numbers, bool[] wanted, Tensor[] tensors) -> Tensor[]"
    torch.library.define(whole_name, schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(whole_name, "default", torch.compiler.disable(go))
    torch.library.impl(whole_name, "Batched", _refuse_old_vmap)
    torch.library.register_fake(whole_name, shapes)
    torch.library.register_vmap(whole_name, mapped)
    return getattr(torch.ops.kernroof, name).default


forward = _operator("forward", _go_forward, _forward_shapes, _map_forward)
backward = _operator("backward", _go_backward, _backward_shapes, _map_backward)
