"""Time steps of several stages, which run without Python between them."""

import contextlib
import difflib
import functools
import operator
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernroof._native import Linked, read_batch_axes
from kernroof._tuning import Tuning
from kernroof.stencils._kernel import Kernel, SeveralKernels
from kernroof.stencils._progress import Progress
from kernroof.stencils._stages import (
    Borders,
    Call,
    Series,
    Stage,
    calls_of,
    refuse_changing_scalars,
    stage_of,
    with_names,
)
from kernroof.stencils._staggered_kernel import FaceSweep, refuse_borders
from kernroof.stencils._symbols import step_
from kernroof.stencils._temporaries import Temporaries, reset

_OPTIONS = ("first_step", "progress", "every", "callback", "until")
_OPTIONS_OF_PROGRAM = ("swap", "borders", "temporaries")
# The steps of a long run: more would open no further way to fuse them.
_MANY_STEPS = 1 << 14


class Arrays(dict[str, Any]):
    """A run's arrays by name, where a loop would have left them."""

    steps: int
    """The steps that have been taken."""


Watcher = Callable[[int, Arrays], object]


class Rehearsal(NamedTuple):
    """A run that is only looked at, as the extension takes it."""

    linked: Linked
    steps: int
    arguments: dict[str, Any]
    series: dict[str, Any]


class Program(SeveralKernels):
    """One time step: the `stages` in order, and then the `swap`.

    A stage is a kernel, a bound kernel, what `create_kernel` takes, an `Inject`, a `Record`, a
    `BoundaryHandling` or a data handling's synchronization. `swap` and `borders` are those of
    `iterate`. The `temporaries` carry nothing from one step to the next, and need not be passed.
    """

    def __init__(
        self,
        stages: Sequence[Any],
        *,
        swap: Any = None,
        temporaries: Sequence[Any] = (),
        borders: Borders | None = None,
    ) -> None:
        if not isinstance(stages, list | tuple) or not stages:
            raise TypeError(f"a Program takes a list of one stage or more, but got {stages!r}")
        if not isinstance(temporaries, list | tuple | set | frozenset):
            raise TypeError(f"temporaries expected a list of names, but got {temporaries!r}")
        self._stages = [stage_of(stage) for stage in stages]
        self._swap, self._borders = swap, borders
        self._temporaries = list(
            dict.fromkeys(str(getattr(each, "name", each)) for each in temporaries)
        )
        self._arrays = Temporaries()
        self._last: tuple[object, Linked, dict[str, bool]] | None = None
        self._fixed_calls = [stage for stage in self._stages if isinstance(stage, Call)]
        for call in self._fixed_calls:
            if isinstance(call.kernel.kernel, FaceSweep):
                refuse_borders(borders if call.borders is None else call.borders)
        known = with_names(self._fixed_calls, {})[0]
        linked, _ = self._linked(known, {})
        self._results = linked.results
        self._cycles = linked.cycles
        self._turning = {name for cycle in linked.cycles for name in cycle}
        for name in {name for call in known for name in call.parameters()} & {
            *_OPTIONS,
            "batch_axes",
        }:
            raise ValueError(f"a stage has the parameter {name!r}, an option of run. Rename it.")

    def run(
        self,
        steps: int | None = None,
        /,
        *,
        first_step: int = 0,
        progress: bool | Callable[[int, int], object] = False,
        every: int = 1,
        callback: Watcher | None = None,
        until: Watcher | None = None,
        **arguments: Any,
    ) -> Arrays:
        """Takes `steps` steps, with the bits of a loop that calls the stages and swaps the arrays.

        Steps are numbered from `first_step`. Whenever the next one's number is a multiple of
        `every`, `callback` and then `until` are called with it and the arrays. The run ends if
        `until` is true. An exception that stops it has the `steps` taken, and their `result`.
        With `batch_axes=`, so many leading axes of the arrays count independent problems.
        """
        if steps is None and (steps := self._option(arguments, "steps")) is None:
            raise TypeError("run expected the number of steps, as in run(100, src=a, dst=b)")
        first = _count("first_step", first_step)
        numbers, every = range(first, first + _count("steps", steps)), _count("every", every, 1)
        for name, watcher in {"callback": callback, "until": until}.items():
            if watcher is not None and not callable(watcher):
                raise TypeError(f"{name} expected a function of (step, arrays), got {watcher!r}")
        with self._preparing(numbers, arguments) as prepare:
            run, is_fixed = prepare(), len(self._fixed_calls) == len(self._stages)
            try:
                if callback or until:
                    run.take_watched(
                        every, callback, until, progress, None if is_fixed else prepare
                    )
                else:
                    run.take(len(numbers), progress)
                return run.arrays()
            except BaseException as stop:
                run.annotate(stop)
                raise

    def tune(self, /, **arguments: Any) -> Tuning:
        """Measures the ways to take a run on copies of its arrays, and remembers the fastest.

        It takes the arguments of `run`, with `steps=` as a keyword, and `budget=` in seconds.
        """
        budget = self._option(arguments, "budget", 10.0)
        with self._rehearsal(arguments) as (linked, steps, values, series):
            return linked.tune(steps, values, series, budget)

    def get_c_code(self, /, **arguments: Any) -> str:
        """The code of each stage's kernels in turn: see `Kernel.get_c_code`.

        With the arguments of `run`, and `steps=` as a keyword, it is the code that this run takes.
        """
        if arguments:
            with self._rehearsal(arguments) as (linked, steps, values, series):
                return linked.source(steps, values, series)
        return "\n".join(
            f"// Stage {number}\n{kernel.compile().code}"
            for number, stage in enumerate(self._stages)
            for kernel in _kernels_of(stage)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        options = {"swap": self._swap, "temporaries": self._temporaries, "borders": self._borders}
        return functools.partial(Program, **options), (self._stages,)

    def __repr__(self) -> str:
        return f"<Program {', '.join(kernel.name for kernel in self._kernels())}>"

    def _kernels(self) -> list[Kernel]:
        return [kernel for stage in self._stages for kernel in _kernels_of(stage)]

    def _inputs(self) -> list[str]:
        later = [stage for stage in self._stages if isinstance(stage, Stage)]
        return [name for stage in later for name in stage._inputs()]

    def _names(self) -> set[str]:
        """Among them are all arguments that a run takes."""
        names = {name for kernel in self._kernels() for name, *_ in kernel.compile()._signature}
        return names.union(self._inputs())

    def _option(self, arguments: dict[str, Any], name: str, default: Any = None) -> Any:
        """Takes it out of the arguments. It yields to a parameter of the same name."""
        value = None if name in self._names() else arguments.pop(name, None)
        return default if value is None else value

    @contextlib.contextmanager
    def _rehearsal(self, arguments: Mapping[str, Any]) -> Iterator[Rehearsal]:
        """The steps that such a run takes at once. Its watchers are not called."""
        given = dict(arguments)
        first = _count("first_step", self._option(given, "first_step", 0))
        steps = self._option(given, "steps")
        options = {name: given.pop(name, None) for name in _OPTIONS}
        if options["callback"] or options["until"]:
            every = _count("every", 1 if options["every"] is None else options["every"], 1)
            steps = every if steps is None else min(every, _count("steps", steps, 1))
        if steps is None and (
            self._inputs() or any(isinstance(each, Series) for each in given.values())
        ):
            raise TypeError("the program has values for each step, so it expected steps=...")
        steps = _count("steps", _MANY_STEPS if steps is None else steps, 1)
        with self._preparing(range(first, first + steps), given) as prepare:
            run = prepare()
            yield Rehearsal(run.linked, steps, *run.arguments_of(steps))

    @contextlib.contextmanager
    def _preparing(
        self, numbers: range, arguments: Mapping[str, Any]
    ) -> Iterator[Callable[[], "_Run"]]:
        """A function that turns the stages into a run. Meanwhile the temporaries have arrays."""
        given = self._spelt_as_declared(arguments)
        axes = given.pop("batch_axes", None)
        if axes is not None and read_batch_axes(axes):
            given["batch_axes"] = operator.index(axes)
        fixed_calls, bound, _ = with_names(self._fixed_calls, given)
        missing = [name for name in self._temporaries if name not in given and name not in bound]
        with self._arrays.lent(missing, fixed_calls, bound | given) as temporaries:
            yield functools.partial(self._prepared, numbers, given, bound, temporaries)

    def _prepared(
        self,
        numbers: range,
        given: Mapping[str, Any],
        bound: Mapping[str, Any],
        temporaries: Mapping[str, Any],
    ) -> "_Run":
        known = {**bound, **given, **temporaries}
        results = [name for name in self._temporaries if name in self._results]
        axes = given.get("batch_axes", 0)
        calls = [reset(known[name], *self._results[name], axes) for name in results]
        for stage in self._stages:
            calls += calls_of(stage, known, numbers)
        calls, brought, private = with_names(calls, given)
        values = {**brought, **given, **temporaries}
        linked, parameters = self._linked(calls, values)
        if step_.name in linked.counters:
            if step_.name in values:
                raise TypeError("a program numbers its steps itself. Pass first_step=, not step_=.")
            values[step_.name] = numbers.start

        inputs = self._inputs()
        _refuse_slips(given.keys() - parameters.keys() - {*inputs}, bound.keys() & parameters)
        for name in sorted(parameters.keys() - values.keys()):
            if name == step_.name:
                raise TypeError("a stage has a symbol of its own named 'step_'. Use ps.step_.")
            public = ", ".join(sorted(parameters.keys() - private - {step_.name, *temporaries}))
            raise KeyError(f"missing argument {name!r}: the program takes {public}, as keywords")
        refuse_changing_scalars(calls, parameters, values)
        shown = [name for name, is_array in parameters.items() if is_array and name not in private]
        return _Run(
            linked,
            numbers,
            {name: values[name] for name in (*parameters, "stream") if name in values},
            _series(parameters, values, numbers),
            {name: values[name] for name in shown + inputs if name not in temporaries},
            waits=bool(temporaries) or bool(inputs),
        )

    def _linked(
        self, calls: Sequence[Call], values: Mapping[str, Any]
    ) -> tuple[Linked, Mapping[str, bool]]:
        """With its parameters by name, and whether each is an array."""
        axes, last = values.get("batch_axes", 0), self._last
        # A scalar may be an array with a value for each problem.
        dtypes = {
            name: str(own.dtype) for name, own in values.items() if axes and getattr(own, "ndim", 0)
        }
        key = ([(call.kernel, call.borders, call.names) for call in calls], axes, dtypes)
        if last is None or last[0] != key:
            parameters: dict[str, bool] = {}
            for name, is_array in (item for call in calls for item in call.parameters().items()):
                parameters[name] = is_array or parameters.get(name, False)
            linked = Linked(calls, self._swap, self._borders, self._temporaries, axes, dict(values))
            last = self._last = (key, linked, parameters)
        return last[1], last[2]

    def _spelt_as_declared(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Python normalises identifiers, so a call that says `ϕ=` passes `φ`."""
        if all(map(str.isascii, arguments)):
            return dict(arguments)
        names = self._names()
        declared = {unicodedata.normalize("NFKC", name): name for name in names}
        return {
            name if name in names else declared.get(name, name): value
            for name, value in arguments.items()
        }


@dataclass
class _Run:
    """The steps of one call of `run`."""

    linked: Linked
    numbers: range
    arguments: Mapping[str, Any]
    """Those of the first step."""
    series: Mapping[str, Series]
    shown: Mapping[str, Any]
    """The arrays that the caller knows."""
    waits: bool
    steps: int = 0
    """Those that have been taken. The extension counts them."""

    def take(self, steps: int, progress: Any) -> None:
        self.linked.run(steps, *self.arguments_of(steps), progress, self.waits, self)

    def take_watched(
        self,
        every: int,
        callback: Watcher | None,
        until: Watcher | None,
        given: Any,
        prepare: Callable[[], "_Run"] | None,
    ) -> None:
        """A watcher may change walls and points, which `prepare` turns into kernels again."""
        total = len(self.numbers)
        # A watcher reads the arrays on its library's own stream.
        self.waits |= self.arguments.get("stream") is not None
        self.linked.check(total, *self.arguments_of(total))
        progress = Progress(given, total)
        try:
            while self.steps < total:
                if prepare and self.steps:
                    anew = prepare()
                    self.linked, self.arguments, self.series = (
                        anew.linked,
                        anew.arguments,
                        anew.series,
                    )
                pause = every - self.numbers[self.steps] % every
                self.take(min(pause, total - self.steps), progress.after(self.steps))
                number = self.numbers.start + self.steps
                if callback and number % every == 0:
                    self._ask(callback, number)
                if until and number % every == 0 and self._ask(until, number):
                    break
        finally:
            progress.close()

    def _ask(self, watcher: Watcher, number: int) -> object:
        arrays = self.arrays()
        before = dict(arrays)
        answer = watcher(number, arrays)
        for name, array in before.items():
            if arrays.get(name, array) is not array:
                raise ValueError(
                    f"a callback has replaced {name!r}, but a run keeps its arrays. "
                    f"Change it in place, as in arrays[{name!r}][...] = values."
                )
        return answer

    def arrays(self) -> Arrays:
        arrays = Arrays(self._swapped(self.shown))
        arrays.steps = self.steps
        return arrays

    def annotate(self, stop: Any) -> None:
        """Tells an exception how far the run has come, unless it refuses the arguments."""
        if self.steps or not isinstance(stop, Exception):
            vars(stop).update(steps=self.steps, result=self.arrays())
        if isinstance(stop, KeyboardInterrupt):
            stop.args = (f"the program stopped after {self.steps} of {len(self.numbers)} steps",)

    def arguments_of(self, steps: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those of the next step, and the series of so many."""
        done, arguments = self.steps, self._swapped(self.arguments)
        if done:
            counters = {*self.linked.counters} - self.series.keys()
            arguments |= {name: int(arguments[name]) + done for name in counters}
        first = self.numbers.start + done
        series = {name: own.values[first : first + steps] for name, own in self.series.items()}
        return arguments | {name: own[0] if own else 0 for name, own in series.items()}, series

    def _swapped(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        swapped = dict(arrays)
        for first, second in self.linked.swaps(self.steps):
            swapped[first], swapped[second] = swapped[second], swapped[first]
        return swapped


def _kernels_of(stage: Call | Stage) -> list[Kernel]:
    return [stage.kernel.kernel] if isinstance(stage, Call) else stage._kernels()


def _count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} expected an integer, but got {type(value).__name__}")
    if not least <= operator.index(value) < 2**63:
        raise ValueError(f"{name} expected an integer from {least} to 2**63 - 1, but got {value}")
    return operator.index(value)


def _series(
    parameters: Mapping[str, bool], values: Mapping[str, Any], numbers: range
) -> dict[str, Series]:
    found = {name: values[name] for name in parameters if isinstance(values[name], Series)}
    for name, series in found.items():
        if parameters[name]:
            raise TypeError(f"{name!r} is an array, but a Series gives the values of a scalar")
        if numbers and len(series) < numbers.stop:
            raise ValueError(
                f"the Series of {name!r} has {len(series)} values, but the last step has the "
                f"number {numbers[-1]}. Give it a value for each step from 0 on."
            )
    return found


def _refuse_slips(unknown: set[str], bound: set[str]) -> None:
    """Other keywords are ignored, as in a call, since a data handling passes all that it has."""
    for name in unknown - {"stream", "batch_axes"}:
        if name in _OPTIONS_OF_PROGRAM:
            raise TypeError(f"{name}= belongs to the Program, and not to a run")
        if name == "cval":
            raise TypeError("a constant border is its value, as in Program(..., borders=1.0)")
        for meant in difflib.get_close_matches(
            name, [*_OPTIONS, "stream", "batch_axes", *bound], 1, 0.85
        ):
            raise TypeError(f"the program has no parameter {name!r}. Did you mean {meant!r}?")
