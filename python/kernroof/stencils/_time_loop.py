"""Runs a `TimeLoop`, kernroof's or one of pystencils as lbmpy's scenarios make it, as a `Program`.

Such a loop repeats a *round* of calls with fixed arguments. If all are routed kernels, boundary
handlings or periodic copies, they become the stages, and arrays are named after their memory. Any
other function keeps the loop as it is.
"""

import functools
import importlib
import itertools
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from kernroof._native import current_observer
from kernroof.stencils._kernel import CompiledKernel
from kernroof.stencils._program import Program
from kernroof.stencils._stages import Call, is_same
from kernroof.stencils.datahandling._copies import Cells, copy_within
from kernroof.stencils.datahandling._exchange import periodic_copies

# Fewer would not repay the checks of a run.
_LEAST_ROUNDS = 8


class Replacement(NamedTuple):
    """A method of one of pystencils' classes."""

    owner: type
    name: str
    original: Any
    own: Any


class _Unknown(Exception):
    """A call that no stage can stand for."""


class _Bound(NamedTuple):
    kernel: CompiledKernel
    arguments: Mapping[str, Any]


class _Named(NamedTuple):
    """A call under the program's names, without its values."""

    kernel: CompiledKernel
    names: tuple[tuple[str, str], ...]


def replacements() -> list[Replacement]:
    loop = importlib.import_module("pystencils.timeloop").TimeLoop
    handling = importlib.import_module("pystencils.datahandling").SerialDataHandling
    synchronization = vars(handling)["synchronization_function"]
    methods = (
        (loop, "run", run),
        (loop, "benchmark_run", benchmark_run),
        (handling, "synchronization_function", functools.partialmethod(_noting, synchronization)),
    )
    return [Replacement(owner, name, vars(owner)[name], own) for owner, name, own in methods]


def run(loop: Any, time_steps: int = 1) -> None:
    """Takes whole rounds, and then single steps. Ctrl-C only ends the run."""
    rounds, rest = divmod(time_steps, loop.fixed_steps)
    loop.pre_run()
    try:
        take_rounds(loop, rounds)
        for _ in range(rest):
            for function in loop._single_step_functions:
                function()
            loop.time_steps_run += 1
    except KeyboardInterrupt:
        pass
    loop.post_run()


def benchmark_run(loop: Any, time_steps: int = 0, init_time_steps: int = 0) -> float:
    """The seconds for each of `time_steps`, after others to warm up. Both go up to whole rounds."""
    loop.pre_run()
    take_rounds(loop, -(-init_time_steps // loop.fixed_steps))
    start = time.perf_counter()
    take_rounds(loop, -(-time_steps // loop.fixed_steps), waits=True)
    seconds = time.perf_counter() - start
    loop.post_run()
    return seconds / time_steps


def _noting(
    handling: Any,
    original: Any,
    names: Any,
    stencil: Any = None,
    target: Any = None,
    functor: Any = None,
    **options: Any,
) -> Any:
    """A synchronization function, with a note on it of what it does."""
    function = original(handling, names, stencil, target, functor, **options)
    if functor is None:
        listed = [names] if isinstance(names, str) else list(names)
        is_gpu = (target or handling.default_target).is_gpu()
        function._copies = functools.partial(_ghost_copies, handling, listed, is_gpu)
    return function


def take_rounds(loop: Any, rounds: int, waits: bool = False) -> None:
    if rounds >= _LEAST_ROUNDS and _run_as_program(loop, rounds, waits):
        return
    for _ in range(rounds):
        for function, arguments in loop._call_data:
            function(**arguments)
        loop.time_steps_run += loop.fixed_steps


def _run_as_program(loop: Any, rounds: int, waits: bool) -> bool:
    """False if it has not begun, as only the plain loop can do what the calls say."""
    # An analysis of a script reports on each kernel that it sees being called.
    if current_observer() is not None:
        return False
    try:
        calls = [own for call in loop._call_data for own in _calls_of(*call)]
        stages, values = _named(calls)
        swap = _swap_between_halves(stages, values)
        steps_per_round = 1 if swap is None else 2
        program = _program(tuple(stages[: len(stages) // steps_per_round]), swap or None)
    except (_Unknown, TypeError, ValueError):
        return False
    # A run that reports its progress waits for a GPU.
    steps, progress = rounds * steps_per_round, (lambda *_: None) if waits else False
    try:
        program.run(steps, progress=progress, **values)
    except BaseException as stop:
        if not hasattr(stop, "steps") and isinstance(stop, TypeError | ValueError):
            return False
        steps = getattr(stop, "steps", 0)
        if steps % steps_per_round and isinstance(stop, KeyboardInterrupt):
            steps += program.run(1, **values | vars(stop)["result"]).steps
        loop.time_steps_run += steps // steps_per_round * loop.fixed_steps
        raise
    loop.time_steps_run += rounds * loop.fixed_steps
    return True


@functools.lru_cache(8)
def _program(stages: tuple[_Named, ...], swap: Any) -> Program:
    """A scenario makes a new loop for each run, and this keeps its compiled passes."""
    calls = [Call(kernel, names=dict(names)) for kernel, names in stages]
    program = Program(calls, swap=swap and [*swap])
    if program._linked(calls, {})[0].counters:
        raise _Unknown("a program would count up what the loop passes unchanged")
    return program


def _calls_of(function: Any, arguments: Mapping[str, Any]) -> list[_Bound]:
    if isinstance(function, CompiledKernel):
        return [_Bound(function, arguments)]
    if isinstance(getattr(function, "_copies", None), functools.partial) and not arguments:
        return list(function._copies())
    if _is_called_like(function, "lbmpy.advanced_streaming", "LBMPeriodicityHandling"):
        return list(_population_copies(function, **arguments))
    if _is_called_like(function, "pystencils.boundaries", "BoundaryHandling"):
        return _wall_calls(function, arguments)
    if _is_called_like(function, "lbmpy.boundaries", "LatticeBoltzmannBoundaryHandling"):
        # With in-place streaming, this chooses between the kernels of even and of odd steps.
        others = dict(arguments)
        function._prev_timestep = others.pop("prev_timestep", _both_timesteps())
        try:
            return _wall_calls(function, others)
        finally:
            function._prev_timestep = None
    raise _Unknown(function)


def _is_called_like(function: Any, module: str, name: str) -> bool:
    """Whether it is of that class, or of one that keeps its call."""
    known = getattr(sys.modules.get(module), name, None)
    return known is not None and type(function).__call__ is known.__call__


def _both_timesteps() -> Any:
    return sys.modules["lbmpy.advanced_streaming"].Timestep.BOTH


def _wall_calls(handling: Any, arguments: Mapping[str, Any]) -> list[_Bound]:
    calls: list[_Bound] = []
    recorder = SimpleNamespace(add_call=lambda *call: calls.extend(_calls_of(*call)))
    base = sys.modules["pystencils.boundaries"].BoundaryHandling
    base.add_fixed_steps(handling, recorder, **arguments)
    return calls


def _ghost_copies(handling: Any, names: Sequence[str], is_gpu: bool) -> Iterator[_Bound]:
    for name in names:
        array = (handling.gpu_arrays if is_gpu else handling.cpu_arrays)[name]
        ghost, cells = handling.ghost_layers_of_field(name), _cells_of(array, handling.dim)
        if ghost > min(handling.shape):
            raise _Unknown("pystencils then copies from ghost cells")
        for copy in periodic_copies(cells, handling.shape, handling.periodicity, ghost):
            yield _Bound(copy.kernel, {**copy.own, "cells": array})


def _population_copies(wrap: Any, prev_timestep: Any = None) -> Iterator[_Bound]:
    """lbmpy copies only the populations that stream across each face, edge and corner."""
    array = (wrap.dh.cpu_arrays if wrap.cpu else wrap.dh.gpu_arrays)[wrap.pdf_field_name]
    timestep = _both_timesteps() if prev_timestep is None else prev_timestep
    for ends in wrap.comm_slices[timestep.idx]:
        source, target = ([*map(_as_slice, end[:-1], array.shape)] for end in ends)
        lengths = [[max(0, own.stop - own.start) for own in end] for end in (source, target)]
        if lengths[0] != lengths[1]:
            raise _Unknown(ends)
        copy = copy_within(_cells_of(array, wrap.dim), target, source, ends[1][-1])
        yield _Bound(copy.kernel, {**copy.own, "cells": array})


def _as_slice(index: Any, length: int) -> slice:
    cells = range(length)[index if isinstance(index, slice) else slice(index, index + 1 or None)]
    return slice(cells.start, cells.stop)


def _cells_of(array: Any, dim: int) -> Cells:
    return Cells("cells", array.dtype.name, array.shape[dim:])


def _named(calls: Sequence[_Bound]) -> tuple[list[_Named], dict[str, Any]]:
    """The calls, and the value of each name. Every scalar has a name of its own."""
    arrays: dict[object, str] = {}
    stages, values = [], {}
    for number, (kernel, arguments) in enumerate(calls):
        names: dict[str, str] = {}
        parameters = Call(kernel).parameters()
        options = arguments.keys() & {"stream", "borders", "batch_axes"} - parameters.keys()
        if options or parameters.keys() - arguments.keys():
            raise _Unknown(kernel)
        for own, is_array in parameters.items():
            value, name = arguments[own], f"scalar {len(names)} of call {number}"
            names[own] = (
                arrays.setdefault(_memory_of(value), f"array {len(arrays)}") if is_array else name
            )
            values[names[own]] = value
        stages.append(_Named(kernel, tuple(names.items())))
    return stages, values


def _memory_of(array: Any) -> object:
    """A boundary handling passes new views of the same arrays."""
    for protocol in ("__cuda_array_interface__", "__array_interface__"):
        if interface := getattr(array, protocol, None):
            return interface["data"][0], array.shape, array.strides, array.dtype
    raise _Unknown(array)


def _swap_between_halves(
    stages: Sequence[_Named], values: Mapping[str, Any]
) -> tuple[tuple[str, str], ...] | None:
    """The pairs of arrays that trade places, if nothing else tells a round's halves apart."""
    first, second = stages[: len(stages) // 2], stages[len(stages) // 2 :]
    if [stage.kernel for stage in first] != [stage.kernel for stage in second]:
        return None
    partners: dict[str, str] = {}
    names = (itertools.chain(*(stage.names for stage in half)) for half in (first, second))
    for (_, name), (_, other) in zip(*names, strict=True):
        if name.startswith("scalar"):
            if not is_same(values[name], values[other]):
                return None
        elif partners.setdefault(name, other) != other:
            return None
    if any(partners.get(other) != name for name, other in partners.items()):
        return None
    return tuple((name, other) for name, other in partners.items() if name < other)
