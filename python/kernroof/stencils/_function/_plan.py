"""A function for arrays of known shapes: which it takes, which it makes, and the extension's part.

A plan is made from descriptions of arrays alone, so that a framework can trace it without values.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kernroof import _native
from kernroof.stencils import _layout
from kernroof.stencils._kernel import CompiledKernel, Kernel
from kernroof.stencils._points import Inject, Record, _AtPoints
from kernroof.stencils._program import Program
from kernroof.stencils._stages import Call, Series, calls_of, with_names
from kernroof.stencils._symbols import step_
from kernroof.stencils._temporaries import needed, reset


@dataclass(frozen=True)
class Form:
    """An array without its values, or the dense one that would be made in its image."""

    shape: tuple[int, ...]
    dtype: str
    order: tuple[int, ...]
    """Its axes, slowest first."""

    @staticmethod
    def of(array: Any, *, is_row_major: bool = False) -> "Form":
        shape = tuple(map(int, array.shape))
        order = tuple(range(len(shape)))
        if not is_row_major and all(strides := _layout.strides_of(array)):
            order = _layout.order_of_strides([float(stride) for stride in strides])
        return Form(shape, str(array.dtype).removeprefix("torch."), order)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def stride(self) -> tuple[int, ...]:
        return _layout.dense_strides(self.shape, self.order)

    def reshape(self, size: int) -> "Form":
        return Form((size,), self.dtype, (0,))

    def of_batch(self, problems: int) -> "Form":
        """With a slowest axis that counts the `problems`, if there is a batch."""
        order = (0, *(axis + 1 for axis in self.order))
        return Form((problems, *self.shape), self.dtype, order) if problems else self


class Question(NamedTuple):
    """All that a plan depends on."""

    steps: range
    arrays: Mapping[str, Form]
    """Also those that hold a scalar, or its series."""
    series: frozenset[str]
    """Those of the arrays that have a scalar's value for each step."""
    values: Mapping[str, Any]
    """Numbers, a `Series` of numbers, and points. Points whose values are unknown are a `Form`."""
    wanted: tuple[str, ...]
    memory: int
    is_memory_strict: bool
    on_gpu: bool
    is_row_major: bool = False
    """Whether no array can lie otherwise."""
    problems: int = 0
    """Those of a batch, for which all `arrays` get a first axis. It has no series among them."""

    def key(self) -> tuple[Any, ...]:
        values = tuple((name, _key_of(value)) for name, value in self.values.items())
        return (self.steps, *self.arrays.items(), self.series, values, *self[4:])


def _key_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    # Equal numbers may differ in type or sign.
    return repr(value.values if isinstance(value, Series) else value)


@dataclass
class Request:
    """What the extension makes its function from."""

    steps: int
    outputs: Sequence[str]
    wanted: Sequence[str]
    memory: int
    is_memory_strict: bool
    on_gpu: bool
    problems: int
    forms: dict[str, tuple[Sequence[int], Sequence[int]]] = field(default_factory=dict)
    scalars: dict[str, Any] = field(default_factory=dict)
    series: dict[str, Sequence[Any]] = field(default_factory=dict)
    held: list[tuple[str, str, tuple[int, int] | None]] = field(default_factory=list)
    aliases: list[tuple[str, str]] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Plan:
    question: Question
    native: _native.Function
    inputs: Sequence[str]
    held: Sequence[str]
    """Those of the inputs that are scalars, or their series."""
    outputs: Sequence[Form]
    gradients: Mapping[str, Form]
    calls: Sequence[Call]
    """They keep the lists alive by which the plan was found."""

    def bytes(self, way: str) -> tuple[Form, Form]:
        """Those that are saved, and those to work in."""
        saved, forward, backward = self.native.sizes
        work = forward if way == "forward" else backward
        return Form((saved,), "uint8", (0,)), Form((work,), "uint8", (0,))


def plan(program: Program, outputs: Sequence[str], question: Question) -> Plan:
    _refuse_disputed_arrays(program, question)
    _refuse_further_axes(program, question)
    known = _with_stand_ins(program, question)
    results = [name for name in program._temporaries if name in program._results]
    calls = [reset(Form((1,), "", (0,)), *program._results[name], 0) for name in results]
    for stage in program._stages:
        calls += calls_of(stage, known, question.steps)
    calls, brought, private = with_names(calls, {**question.values, **question.arrays})
    spread = _scalars_of_problems(calls, question)
    batch = {name: np.empty(1, form.dtype) for name, form in spread.items()}
    forms = _forms(calls, known, question, program._cycles) | spread
    calls = [_for_strides_of(call, forms) for call in calls]
    linked, parameters = program._linked(calls, batch | {"batch_axes": known["batch_axes"]})

    options = (question.memory, question.is_memory_strict, question.on_gpu, question.problems)
    request = Request(len(question.steps), outputs, question.wanted, *options)
    request.aliases = [(calls[at].name_of("result"), name) for at, name in enumerate(results)]
    values = {**brought, **question.values}
    if step_.name in linked.counters:
        if step_.name in values:
            raise TypeError("a function numbers its steps itself. Pass first_step=, not step_=.")
        values[step_.name] = question.steps.start
    for name, is_array in parameters.items():
        if name in dict(request.aliases):
            request.forms[name] = ((1,), (1,))
        elif is_array and name in private:
            request.constants[name] = values[name]
        elif is_array or name in spread:
            request.forms[name] = (forms[name].shape, forms[name].stride())
            request.inputs += [name] * (name in question.arrays)
        else:
            _add_scalar(request, name, values, question)
    held = [name for name, *_ in request.held]
    request.inputs += held
    native = _native.Function(linked, request)
    gradients = {name: forms.get(name) or question.arrays[name] for name in question.wanted}
    returned = [forms[name] for name in outputs]
    return Plan(question, native, request.inputs, held, returned, gradients, calls)


def _scalars_of_problems(calls: Sequence[Call], question: Question) -> dict[str, Form]:
    """In a batch, a scalar that an array holds has a value for each problem."""
    fields = {name for call in calls for name, is_array in call.parameters().items() if is_array}
    return {
        name: Form((question.problems,), form.dtype, (0,))
        for name, form in question.arrays.items()
        if question.problems and name not in fields
    }


def _refuse_further_axes(program: Program, question: Question) -> None:
    for declared in (own for call in program._fixed_calls for own in call.kernel.kernel._fields):
        name, axes = declared["name"], len(declared["shape"])
        if name in question.arrays and (form := question.arrays[name]).ndim > axes:
            raise ValueError(
                f"field {name!r} expected an array with {axes} dimensions, but got shape "
                f"{form.shape}. If the first ones count problems, use torch.vmap, jax.vmap or a "
                "loop."
            )


def _refuse_disputed_arrays(program: Program, question: Question) -> None:
    """They are no arguments, so a plan would keep the values that they have now."""
    for call in program._fixed_calls:
        for name in call.bound.keys() - question.arrays.keys() - question.values.keys():
            if hasattr(value := call.bound[name], "shape") and not isinstance(value, np.generic):
                raise TypeError(
                    f"stages have bound different arrays to {name!r}, but a function has one "
                    "argument of each name. Give each stage's a name of its own."
                )


def _with_stand_ins(program: Program, question: Question) -> dict[str, Any]:
    """The arguments, with the arrays that have not been passed, and points for those unknown."""
    problems = question.problems
    arrays = {name: form.of_batch(problems) for name, form in question.arrays.items()}
    known = {**question.values, **arrays, "batch_axes": min(problems, 1)}
    calls = program._fixed_calls
    known = _with_cycles(program, known)
    written = {name for call in calls for name in call.kernel._written}
    for call in calls:
        for name, is_array in call.parameters().items():
            is_made = name in written or name in program._turning or name in call.own
            if is_array and not is_made and not isinstance(known.get(name), Form):
                raise TypeError(f"the function expected an array as {name}=")
    injected = [stage._table for stage in program._stages if isinstance(stage, Inject)]
    for name in [*program._inputs(), *injected]:
        if name not in known and name not in written:
            raise TypeError(f"the function expected an array as {name}=")
    for name in sorted(written - known.keys()):
        shape, strides, dtype, _ = needed(name, calls, known)
        shape = () if name in program._results else shape
        known[name] = Form(shape, dtype, _layout.order_of_strides(strides[: len(shape)]))
    known = _with_cycles(program, known)
    for stage in program._stages:
        for name, array in ({} if isinstance(stage, Call) else stage._own_arrays()).items():
            known.setdefault(name, Form.of(array).of_batch(problems))
        if isinstance(stage, _AtPoints) and {stage._points, stage._field} <= known.keys():
            points, grid = known[stage._points], known[stage._field]
            if isinstance(points, Form):
                cells = grid.shape[known["batch_axes"] :][: stage._axes]
                known[stage._points] = _any_points(points, cells)
            if isinstance(stage, Record):
                table = Form((question.steps.stop, *points.shape[-2:-1]), grid.dtype, (0, 1))
                known.setdefault(stage._table, table.of_batch(problems))
    return known


def _with_cycles(program: Program, known: dict[str, Any]) -> dict[str, Any]:
    """The arrays of a swap are like the first that is known."""
    for cycle in program._cycles:
        for like in [known[name] for name in cycle if name in known][:1]:
            known = dict.fromkeys(cycle, like) | known
    return known


def _any_points(points: Form, shape: tuple[int, ...]) -> Any:
    """They need as much memory as any others."""
    if points.shape[1:] != (len(shape),):
        return np.zeros(points.shape)
    return np.transpose(np.unravel_index(np.arange(points.shape[0]) % math.prod(shape), shape))


def _forms(
    calls: Sequence[Call],
    known: Mapping[str, Any],
    question: Question,
    cycles: Sequence[Sequence[str]],
) -> dict[str, Form]:
    """Those of the public arrays, whose dtypes it checks. The arrays of a swap lie alike."""
    forms: dict[str, Form] = {}
    for call in calls:
        # An array that is not passed has the dtype of one that is, so that takes the blame.
        signature = sorted(call.kernel._signature, key=lambda own: own[0] not in question.arrays)
        for own, dtype, is_array in signature:
            name = call.name_of(own)
            if not is_array or name != own:
                continue
            if not isinstance(form := known.get(name), Form):
                found = "" if form is None else f", but got {type(form).__name__}"
                raise TypeError(f"the function expected an array as {name}={found}")
            if form.dtype != dtype and own not in call.kernel.kernel._structs:
                raise _native.DtypeError(
                    f"field {name!r} expected dtype {dtype}, but got {form.dtype}; convert the "
                    "array, or declare the field with its dtype"
                )
            row_major = tuple(range(form.ndim))
            forms[name] = Form(form.shape, dtype, row_major) if question.is_row_major else form
    for first, *others in cycles:
        for name in (name for name in others if forms[name].ndim == forms[first].ndim):
            forms[name] = dataclasses.replace(forms[name], order=forms[first].order)
    return forms


def _for_strides_of(call: Call, forms: Mapping[str, Form]) -> Call:
    """A function's arrays are dense, also where a field was declared from a padded one."""
    for declared in call.kernel.kernel._fields:
        form, strides = forms.get(declared["name"]), declared["strides"]
        if form and strides and form.stride()[-len(strides) :] != tuple(strides):
            return dataclasses.replace(call, kernel=_for_any_strides(call.kernel))
    return call


@functools.lru_cache(256)
def _for_any_strides(compiled: CompiledKernel) -> CompiledKernel:
    text, *options = compiled.kernel._arguments
    description = json.loads(text)
    description["fields"] = [own | {"strides": None} for own in description["fields"]]
    return Kernel(json.dumps(description), *options).compile()  # type: ignore[arg-type]


def _add_scalar(request: Request, name: str, values: Mapping[str, Any], question: Question) -> None:
    steps, form, value = question.steps, question.arrays.get(name), values.get(name)
    length = form.shape[0] if form and name in question.series else None
    if isinstance(value, Series):
        length = len(value)
    if length is not None and length < steps.stop:
        raise ValueError(
            f"the Series of {name!r} has {length} values, but the last step has the number "
            f"{steps.stop - 1}. Give it a value for each step from 0 on."
        )
    if form and length is None and math.prod(form.shape) != 1:
        raise ValueError(
            f"scalar {name!r} expected one number, but got shape {form.shape}. For a value in "
            "each step, pass ps.Series(values)."
        )
    if form:
        request.held.append((name, form.dtype, None if length is None else (steps.start, length)))
    elif isinstance(value, Series):
        request.series[name] = value.values[steps.start : steps.stop]
    elif name in values:
        request.scalars[name] = value
    else:
        raise TypeError(f"the function expected a number as {name}=")
