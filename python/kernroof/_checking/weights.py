"""Other values for PyTorch's weights that are all one or all zero, which a candidate could ignore.

The candidate's counterparts get the same values. They are found by name, or else by value and
shape, in which case all that are alike get the same values.
"""

import contextlib
import functools
import inspect
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernroof._checking import trees

#: Neither longer containers nor deeper ones are searched.
_MOST_MEMBERS, _DEEPEST = 10_000, 32


@dataclass(frozen=True, eq=False)
class _Tensor:
    name: str
    values: Any
    #: Whether it is a parameter, or a buffer that is saved with them.
    is_weight: bool
    least: float
    most: float

    @property
    def form(self) -> tuple[float, float, tuple[int, ...]]:
        return self.least, self.most, tuple(size for size in self.values.shape if size != 1)

    @property
    def summary(self) -> tuple[float, float, int]:
        """What a copy in another layout has too."""
        return self.least, self.most, self.values.numel()

    def is_trivial(self) -> bool:
        return self.is_weight and self.least == self.most and self.least in (0, 1)


#: Tensors that get the same values. The first is the reference's.
Group = list[_Tensor]


class Weights:
    """Those of a reference that are trivial, in groups that change together."""

    def __init__(self, reference: object, candidate: object) -> None:
        own = _tensors_of(reference)
        trivial = [tensor for tensor in own if tensor.is_trivial()]
        shared = {tensor.values.data_ptr() for tensor in own}
        others = _tensors_of(candidate) if trivial else []
        others = [tensor for tensor in others if tensor.values.data_ptr() not in shared]
        self.groups: list[Group] = []
        changed: list[_Tensor] = []
        for form in dict.fromkeys(tensor.form for tensor in trivial):
            ours, theirs = ([x for x in side if x.form == form] for side in (trivial, others))
            groups = _by_name(ours, theirs) or [ours + theirs]
            self.groups += groups
            # One too many may be no weight at all.
            if sum(map(len, groups)) <= 2 * len(ours):
                changed += (tensor for group in groups for tensor in group)
        copies = {tensor.summary for tensor in own if not tensor.is_trivial()}
        unknown = (x for x in others if x not in changed and x.summary not in copies)
        #: A tensor of the candidate's that could have been computed from the first values.
        self.derived = next((x.name for x in unknown if "running_" not in x.name), None)


def _by_name(ours: list[_Tensor], theirs: list[_Tensor]) -> list[Group] | None:
    """`None` if each side has a name that the other lacks."""
    our_names, their_names = ({tensor.name for tensor in side} for side in (ours, theirs))
    if our_names - their_names and their_names - our_names:
        return None
    return [[own, *(other for other in theirs if other.name == own.name)] for own in ours]


@contextlib.contextmanager
def varied(groups: list[Group], seed: int) -> Iterator[None]:
    torch = sys.modules["torch"]
    generator = torch.Generator().manual_seed(seed)
    try:
        for group in groups:
            start, _, shape = group[0].form
            noise = torch.rand(shape, generator=generator, device="cpu") - 0.5
            if len(shape) == 2 and start == 0:
                # A row of a matrix then adds up to as much as one value of a vector.
                noise /= math.sqrt(shape[1])
            # Every type holds these.
            values = (start + noise).bfloat16()
            for tensor in group:
                with torch.inference_mode():
                    tensor.values.copy_(values.reshape(tensor.values.shape))
        yield
    finally:
        # A kernel that has faulted the GPU leaves nothing to restore.
        with contextlib.suppress(RuntimeError), torch.inference_mode():
            for tensor in (tensor for group in groups for tensor in group):
                tensor.values.fill_(tensor.least)


def _tensors_of(function: object) -> list[_Tensor]:
    """Those with floats that it can reach."""
    if (torch := sys.modules.get("torch")) is None:
        return []
    found, seen = [], {}

    def search(value: Any, path: tuple[str, ...], is_saved: bool) -> None:
        if id(value) in seen or len(path) > _DEEPEST:
            return
        seen[id(value)] = value
        if not isinstance(value, torch.Tensor):
            saved = _saved_buffers(torch, value)
            for name, part in _members(torch, value).items():
                search(part, (*path, str(name)), name in saved)
        elif _holds_plain_floats(torch, value):
            name = ".".join(step for step in path if step and step != "_orig_mod")
            is_weight = is_saved or isinstance(value, torch.nn.Parameter)
            least, most = torch.stack(value.detach().aminmax()).tolist()
            found.append(_Tensor(name, value.detach(), is_weight, least, most))

    search(function, (), is_saved=False)
    return found


def _holds_plain_floats(torch: Any, tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    if not (is_plain and is_dense and tensor.is_floating_point() and tensor.element_size() > 1):
        return False
    is_expanded = any(
        size > 1 and not step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return bool(tensor.numel()) and not is_expanded


def _saved_buffers(torch: Any, value: Any) -> set[str]:
    if not isinstance(value, torch.nn.Module):
        return set()
    return set(value._buffers) - set(value._non_persistent_buffers_set)


def _members(torch: Any, value: Any) -> dict[Any, Any]:
    """An empty name leads to what a wrapper stands for."""
    if isinstance(value, torch.nn.Module):
        own = {**value._parameters, **value._buffers, **value._modules}
        rest = {name: part for name, part in vars(value).items() if name not in _bookkeeping(torch)}
        return own | rest | {"": type(value).forward}
    if isinstance(value, functools.partial):
        return {"": value.func} | dict(enumerate(value.args)) | value.keywords
    if inspect.ismethod(value):
        return {"": value.__self__, value.__name__: value.__func__}
    if inspect.isfunction(value):
        return {"": value.__wrapped__} if hasattr(value, "__wrapped__") else _variables(value)
    if isinstance(value, list | tuple | dict) and len(value) > _MOST_MEMBERS:
        return {}
    if (held := trees.members(value)) is not None:
        return held
    is_foreign = type(value).__module__.partition(".")[0] in ("builtins", "torch", "triton")
    return {} if is_foreign or inspect.isclass(value) else dict(getattr(value, "__dict__", {}))


@functools.cache
def _bookkeeping(torch: Any) -> set[str]:
    return set(vars(torch.nn.Module()))


def _variables(function: Any) -> dict[Any, Any]:
    """What a function of the user's names."""
    if "-packages" in function.__code__.co_filename:
        return {}
    found = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found | dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
