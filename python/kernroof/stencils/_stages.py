"""The stages of a program as calls of kernels, and the names under which those meet."""

import abc
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from kernroof._native import BoundKernel, current_observer
from kernroof.stencils._kernel import (
    CompiledKernel,
    Kernel,
    SeveralKernels,
    _kernel_of,
    create_kernel,
)

_Method = TypeVar("_Method", bound=Callable[..., None])

Borders = str | float | Sequence[str | float]
"""One for all axes, or one for each. A number is the value of a constant border."""


class Series:
    """A scalar that has the value `values[n]` in the step of number `n`."""

    def __init__(self, values: Any) -> None:
        is_ordered = hasattr(values, "__len__") and not isinstance(values, Mapping | Set)
        if getattr(values, "ndim", 1) != 1 or not is_ordered:
            found = f"shape {tuple(values.shape)}" if hasattr(values, "shape") else repr(values)
            raise ValueError(f"a Series takes one number for each step, but got {found}")
        self._array: Any = None
        """A framework's, which may have a gradient, and no values yet."""
        if hasattr(values, "requires_grad"):
            self._array = values.clone()
        elif hasattr(values, "aval"):
            self._array = values
        else:
            self.values = tuple(values.tolist() if hasattr(values, "tolist") else values)

    @functools.cached_property
    def values(self) -> tuple[Any, ...]:
        return tuple(self._array.tolist())

    def __len__(self) -> int:
        return len(self.values if self._array is None else self._array)

    def __repr__(self) -> str:
        return f"<Series of {len(self)} steps>"


@dataclass(frozen=True)
class Call:
    """One kernel of a step."""

    kernel: CompiledKernel
    borders: Any = None
    """In place of the program's."""
    bound: Mapping[str, Any] = field(default_factory=dict)
    """Its arguments, unless a run gives others of their names."""
    own: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that nobody else knows of."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The program's names for those of its parameters that do not keep their own."""
    covers_batch: bool = False
    """Whether its kernel is for all problems of a batch, and not for one."""

    def name_of(self, parameter: str) -> str:
        return self.names.get(parameter, parameter)

    def parameters(self) -> dict[str, bool]:
        """By the program's name for each, whether it is an array."""
        names = self.names
        return {names.get(name, name): is_array for name, _, is_array in self.kernel._signature}


class Stage(abc.ABC):
    """A stage that becomes kernels only when a run begins."""

    @abc.abstractmethod
    def _calls(self, arguments: Mapping[str, Any], steps: range) -> list[Call]:
        """For a run with these arguments, which takes the steps of these numbers.

        Those of a batch have its `batch_axes`.
        """

    @abc.abstractmethod
    def _kernels(self) -> list[Kernel]:
        """Those that it would call."""

    def _inputs(self) -> list[str]:
        """The arguments that it takes beside those of its kernels, and makes arrays of."""
        return []

    def _own_arrays(self) -> dict[str, Any]:
        """Those that it changes if it is called outside a program, by name."""
        return {}


def calls_of(stage: Call | Stage, arguments: Mapping[str, Any], steps: range) -> list[Call]:
    """For a run with these arguments, which takes the steps of these numbers."""
    if isinstance(stage, Call):
        return [stage]
    calls = stage._calls(arguments, steps)
    for name, own in stage._own_arrays().items():
        shape = tuple(getattr(arguments.get(name), "shape", own.shape))
        if shape[arguments.get("batch_axes", 0) :] != own.shape:
            raise ValueError(
                f"a {type(stage).__name__} was made for {name!r} of shape {own.shape}, but got "
                f"{shape}. Pass an array of its data handling, with the ghost layers."
            )
    return calls


def refuse_changing_scalars(
    calls: Sequence[Call], parameters: Mapping[str, bool], values: Mapping[str, Any]
) -> None:
    """Each call reads an array without axes anew, but a run does so only once."""
    for name, is_array in parameters.items():
        value = values[name]
        if is_array or not hasattr(value, "ndim") or isinstance(value, np.generic):
            continue
        for other in (call.name_of(own) for call in calls for own in call.kernel._written):
            if _share_memory(value, values[other]):
                raise ValueError(
                    f"the scalar {name!r} lies in {other!r}, which a stage changes, but a run "
                    "reads it once. Pass a number, or give the scalar the name of a reduction."
                )


def _share_memory(a: Any, b: Any) -> bool:
    are_numpy = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    return np.shares_memory(a, b) if are_numpy else a is b


def observed(call: _Method) -> _Method:
    """Lets `kernroof analyze` see the call of a stage as one, whatever that does."""

    @functools.wraps(call)
    def observed_call(stage: Stage, /, *args: Any, **kwargs: Any) -> None:
        observer = current_observer()
        if observer is None:
            return call(stage, *args, **kwargs)
        observer.entering(stage._own_arrays())
        try:
            return call(stage, *args, **kwargs)
        finally:
            observer.left(stage, stage._own_arrays())

    return cast(_Method, observed_call)


def refuse_ranks(ranks: int) -> None:
    if ranks > 1:
        raise ValueError(
            "a Program runs in one process. On several ranks, give its stages to the data "
            "handling's run_steps."
        )


def stage_of(given: Any) -> Call | Stage:
    """An item of a program's list."""
    if isinstance(given, Call | Stage):
        return given
    if isinstance(given, Kernel | CompiledKernel):
        return Call(_kernel_of(given).compile())
    if isinstance(given, BoundKernel):
        return _call_of_bound(given)
    parts = given if isinstance(given, list | tuple) else [given]
    if any(
        isinstance(part, Kernel | CompiledKernel | BoundKernel | Stage | SeveralKernels)
        for part in parts
    ):
        raise TypeError(
            "a stage cannot hold stages, and a list in its place is one kernel's assignments. "
            "Unpack the stages into one list, as in [first, *inner * 10, last]."
        )
    if callable(given):
        raise TypeError(
            f"a stage is a kernel, assignments, an Inject, a Record, a BoundaryHandling or a "
            f"synchronization, but got {given!r}. Python runs between steps as callback=."
        )
    return Call(create_kernel(given).compile())


def _call_of_bound(given: BoundKernel) -> Call:
    call, options = Call(_kernel_of(given).compile()), given._fixed
    bound = {name: options.pop(name) for name in call.parameters() if name in options}
    for option, taker in (("swap", "the Program"), ("stream", "run"), ("batch_axes", "run")):
        if options.get(option) is not None:
            raise TypeError(f"a stage cannot have a {option}= of its own. Give it to {taker}.")
    return dataclasses.replace(call, borders=options.get("borders"), bound=bound)


def with_names(
    calls: Sequence[Call], given: Mapping[str, Any]
) -> tuple[list[Call], dict[str, Any], set[str]]:
    """The calls under the program's names, the values that they bring, and the private names.

    A bound value serves all stages, unless they have bound different ones to its name.
    """
    values: dict[str, Any] = {}
    disputed: set[str] = set()
    private: set[str] = set()
    for call in calls:
        for name, value in call.bound.items():
            if name not in given and not is_same(values.setdefault(name, value), value):
                disputed.add(name)
    named = []
    for number, call in enumerate(calls):
        if not disputed and not call.own:
            named.append(call)
            continue
        own = {name: call.bound[name] for name in disputed & call.bound.keys()} | {**call.own}
        names = {name: f"{name} of kernel {number}" for name in own}
        values |= {names[name]: value for name, value in own.items()}
        private.update(names.values())
        named.append(dataclasses.replace(call, names={**call.names, **names}))
    return named, {name: values[name] for name in values.keys() - disputed}, private


def is_same(a: Any, b: Any) -> bool:
    """One array, or equal numbers of one type and sign."""
    if isinstance(a, numbers.Real) and type(a) is type(b) and a == b:
        return bool(a) or math.copysign(1, a) == math.copysign(1, b)
    return a is b
