"""What a function is on every array library: its arguments sorted by kind, and its plans."""

import difflib
import math
import numbers
import threading
import unicodedata
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from kernroof.stencils._function._plan import Form, Plan, Question, plan
from kernroof.stencils._points import _AtPoints
from kernroof.stencils._program import Program, _count
from kernroof.stencils._stages import Call, Series, calls_of, with_names

_Made = TypeVar("_Made")

_PLANS = 128
# Of the memory that is free at the first call. The rest is for the caller's own tensors.
_DEFAULT_SHARE = 0.5
# The sweeps of a larger problem take longer than their launches. On a CPU it also gains by having
# the cache to itself.
_MOST_CPU_CELLS, _MOST_GPU_CELLS = 1 << 14, 1 << 18

PLANNERS: weakref.WeakValueDictionary[str, "Planner"] = weakref.WeakValueDictionary()
"""By their keys."""


class Sorted(NamedTuple):
    """The arguments of a call."""

    steps: range
    arrays: dict[str, Any]
    """Also those that hold a scalar, or its series."""
    series: frozenset[str]
    """Those of the arrays that came in a `Series`."""
    points: dict[str, Any]
    numbers: dict[str, Any]
    """A `Series` of numbers is one of them."""


class Planner:
    def __init__(
        self, program: Program, outputs: Sequence[str], steps: int | None, memory: int | None
    ) -> None:
        self.program, self.outputs, self.steps, self.memory = program, outputs, steps, memory
        self.bound = with_names(program._fixed_calls, {})[1]
        self.points = frozenset(program._inputs())
        self.names = frozenset(program._names() - {"entries_", "weights_", "indexField", "step_"})
        # Python normalises identifiers, so a call that says `ϕ=` passes `φ`.
        self._declared = {unicodedata.normalize("NFKC", name): name for name in self.names}
        self._declared |= {name: name for name in self.names}
        self._changing = [own for own in program._stages if not isinstance(own, Call | _AtPoints)]
        self._plans: dict[tuple[Any, ...], Any] = {}
        self._budgets: dict[str, int] = {}
        self._lock = threading.RLock()
        self.key = uuid.uuid4().hex
        """It differs from process to process, as compiled graphs are kept on disk."""
        PLANNERS[self.key] = self

    def sorted(self, given: Mapping[str, Any]) -> Sorted:
        """torch.compile follows this, so it looks at no value."""
        arguments = {name: value for name, value in self.bound.items() if name in self.names}
        arguments.update({self._declared.get(name, name): own for name, own in given.items()})
        first = 0 if "first_step" in self.names else arguments.pop("first_step", 0)
        steps = self.steps if "steps" in self.names else arguments.pop("steps", self.steps)
        if steps is None:
            raise TypeError("a program's function expected steps=, here or in as_function")
        if not (isinstance(first, int) and isinstance(steps, int) and min(first, steps) >= 0):
            first, steps = _count("first_step", first), _count("steps", steps)
        arrays, series, points, plain = {}, [], {}, {}
        for name, value in arguments.items():
            if name not in self.names:
                raise TypeError(self._unknown(name))
            if name in self.points:
                points[name] = value
            elif isinstance(value, Series) and value._array is not None:
                arrays[name] = value._array
                series.append(name)
            elif isinstance(value, numbers.Number | Series) or not hasattr(value, "shape"):
                plain[name] = value
            else:
                arrays[name] = value
        return Sorted(range(first, first + steps), arrays, frozenset(series), points, plain)

    def _unknown(self, name: str) -> str:
        if name in ("swap", "borders", "memory", "outputs"):
            return f"{name}= belongs to as_function, and not to a call of the function"
        if name == "batch_axes":
            return "a function takes no batch_axes=. Use a loop, torch.vmap or jax.vmap."
        meant = difflib.get_close_matches(name, self.names, 1)
        advice = f"Did you mean {meant[0]!r}?" if meant else f"It has {sorted(self.names)}."
        return f"the function has no parameter {name!r}. {advice}"

    def plan(
        self,
        steps: range,
        arrays: Mapping[str, Form],
        series: frozenset[str],
        values: Mapping[str, Any],
        wanted: Sequence[str],
        *,
        device: str,
        free: Callable[[], int | None],
        is_row_major: bool = False,
        problems: int = 0,
    ) -> Plan:
        """`free` tells the bytes that are free on the `device`, which is "cpu" or names a GPU."""
        with self._lock:
            if device not in self._budgets:
                share = int(_DEFAULT_SHARE * (free() or 0))
                self._budgets[device] = share if self.memory is None else self.memory
            budget = (self._budgets[device], self.memory is not None and bool(wanted))
            options = (*budget, device != "cpu", is_row_major, problems)
            return self._answer(Question(steps, arrays, series, values, tuple(wanted), *options))

    def together(self, single: Plan, problems: int) -> Plan | None:
        """The plan of so many problems that share their launches, if they can and gain by it.

        It saves other bytes than they do alone. So `vmap` takes the way there without gradients,
        and once more on the way back if that needs saved bytes.
        """
        question = single.question
        forms = [*question.arrays.values(), *single.outputs]
        most = _MOST_GPU_CELLS if question.on_gpu else _MOST_CPU_CELLS
        if problems < 2 or question.problems or question.series or self.program._results:
            return None
        if max(math.prod(own.shape) for own in forms) > most:
            return None

        def make() -> Plan | bool:
            try:
                return self._answer(question._replace(problems=problems))
            except (TypeError, ValueError):
                # What one problem allows and a batch refuses, such as its budget.
                return False

        found = self.remembered((question.key(), problems), make)
        return found if isinstance(found, Plan) else None

    def without_gradients(self, given: Plan) -> Plan:
        return self._answer(given.question._replace(wanted=(), is_memory_strict=False))

    def _answer(self, question: Question) -> Plan:
        return self.remembered(question.key(), lambda: plan(self.program, self.outputs, question))

    def remembered(self, key: tuple[Any, ...], make: Callable[[], _Made]) -> _Made:
        """What `make` gave for this `key`, unless the program has changed since."""
        if self._changing:
            key += self._lists()
        made: _Made | None = self._plans.get(key)
        if made is None:
            with self._lock:
                made = self._plans[key] = make()
                if len(self._plans) > _PLANS:
                    del self._plans[next(iter(self._plans))]
        return made

    def _lists(self) -> tuple[int, ...]:
        """A boundary handling has new ones when its walls have changed."""
        calls = [call for stage in self._changing for call in calls_of(stage, {}, range(0))]
        return tuple(id(value) for call in calls for value in call.own.values())
