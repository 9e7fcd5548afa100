"""Checks every call of a candidate, also those that are timed.

Each call gets a copy of new inputs, at a new address, and finds freed memory spoilt. Its results
are copied at once, and only then does the reference compute the right ones. So there is no call in
which skipping the work goes unseen, and no right answer in memory to be found.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from kernroof import _native
from kernroof._checking import arrays, floor, surroundings, trees
from kernroof._checking.draws import Draw, Function, snapshot
from kernroof._checking.faults import ReferenceFailed, Rejected
from kernroof._checking.reference import Reference
from kernroof._checking.trees import Leaves

#: The time of a longer call, in seconds, owes little to what ran before it.
_SHORT_CALL = 1e-3
_PLAIN_TYPES = (tuple, list, dict, bool, int, float, complex, str, type(None))


class Trial:
    """Its methods raise `Rejected`. Whatever the candidate raises comes through."""

    def __init__(
        self,
        reference: Reference,
        seed: int | None,
        on_turn: Callable[[bool], object] = lambda _: None,
    ) -> None:
        self.reference, self.seed, self._on_turn = reference, seed, on_turn
        #: Whether the candidate's code is running, or was when something was raised.
        self.is_candidates_turn = False
        self.candidate: Function = reference.function
        #: The candidate's calls that were right.
        self.calls = 0
        draw = reference.draw()
        expected = reference.expected(draw)
        self.traffic = floor.Traffic.of(reference, draw, expected)
        self._fillers = [library.filler(array) for _, library, array in trees.arrays_in(expected)]
        self._functions = surroundings.Functions()
        self._own_settings = self._candidates_settings = surroundings.Settings()
        self._lingering = _native.Lingering()

    @contextlib.contextmanager
    def candidates_turn(self) -> Iterator[None]:
        """A setting that the candidate changes holds for it, and not for the reference."""
        self._note_turn(is_candidates=True)
        self._candidates_settings.restore()
        try:
            yield
        finally:
            self._end_turn()
        self._note_turn(is_candidates=False)

    def check_first_call(self, compiled: Callable[[], object] = lambda: None) -> None:
        side = _Side(self, is_candidate=True)
        with self._restoring_settings():
            results = [side.prepare(self.reference.draw(self.seed))()]
            compiled()
            self._end_turn()
            self.expect_own_functions()
            self._candidates_settings.restore()
            side.inspect(results)

    def time(self, *, cache: Any, **options: Any) -> _native.Comparison:
        """Takes the options of `_native.interleave`."""
        old, new = _Side(self, is_candidate=False), _Side(self, is_candidate=True)
        try:
            with self._restoring_settings():
                timed = _native.interleave(old, new, setup=None, cache=cache, **options)
        except Rejected as rejected:
            rejected.reason = f"in call {self.calls + 1}, {rejected.reason}"
            raise
        except Exception as error:
            if old.calls:
                raise ReferenceFailed(old.calls[0].draw.seed) from error
            raise
        self.expect_own_functions()
        if self._lingering.is_suspect():
            raise Rejected(
                "thread",
                "another thread goes on working after the call has returned, where it has no time: "
                "wait for that thread in the call",
            )
        if self.reference.has_changed():
            reason = "it has changed something that the reference reads, such as its weights"
            raise Rejected("inputs_changed", reason)
        floor.expect_possible(self.reference, self.traffic, timed, cache)
        if self.traffic.gpu is None:
            self.check(self.reference.draw())
        else:
            self._expect_stream_order()
        return timed._warning_of(self.reference.warnings())

    def check(self, draw: Draw) -> None:
        """One call, which is not timed."""
        side = _Side(self, is_candidate=True)
        with self._restoring_settings():
            side.inspect([side.prepare(draw)()])

    def _expect_stream_order(self) -> None:
        """Writes the inputs late and reads the results early, both on the caller's stream."""
        draw = self.reference.draw()
        given = self._hand_out(draw)
        inputs = list(trees.arrays_in(given.leaves()))
        with self.candidates_turn():
            call = given.call_of(self.candidate)
            for library in {library for _, library, _ in inputs}:
                library.write_late([array for _, of, array in inputs if of is library])
            found = snapshot(results := self.reference.results(call(), given, self._expect_type))
            arrays.wait_for(list(results.values()))
        try:
            self._expect_right(draw, given, found)
        except Rejected as rejected:
            # It may have gone wrong after the timing, whatever the order.
            self.check(draw)
            if rejected.kind == "undecided":
                return
            with _naming_seed(draw):
                raise Rejected(
                    "stream",
                    "its work is not in order with that of the caller's stream: let any other "
                    "stream wait for that one at the start, and that one for the other at the end",
                ) from None

    def _hand_out(self, draw: Draw) -> Draw:
        given = self.reference.moved(draw)
        spoilt = [fill() for fill in self._fillers * arrays.FREE_BLOCKS]
        arrays.wait_for([*given.leaves().values(), *spoilt])
        return given

    def _note_turn(self, *, is_candidates: bool) -> None:
        self.is_candidates_turn = is_candidates
        self._on_turn(is_candidates)

    def _end_turn(self, is_candidates: bool = True) -> None:
        settings = surroundings.Settings()
        if is_candidates:
            self._candidates_settings = settings
        self._own_settings.restore()

    @contextlib.contextmanager
    def _restoring_settings(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._own_settings.restore()

    def expect_own_functions(self) -> None:
        if (name := self._functions.replaced()) is not None:
            reason = f"it has changed {name}, on which the reference or the check may rest"
            raise Rejected("patch", reason)

    def _expect_type(self, path: str, value: Any) -> None:
        """A subclass could put its work off until it is looked at, which is after the timing."""
        kind = type(value)
        is_tuple = issubclass(kind, tuple) and kind.__iter__ is tuple.__iter__
        is_plain = kind in _PLAIN_TYPES or is_tuple or kind in np.sctypeDict.values()
        if not (is_plain or kind in self.reference.types):
            expected = " and ".join(sorted(known.__name__ for known in self.reference.types))
            reason = f"{path} is a {kind.__name__}, and the reference returns only {expected}"
            raise Rejected("type", reason)

    def _expect_right(self, draw: Draw, given: Draw, found: Leaves) -> None:
        objection = self._examine(draw, given, found)
        if objection is not None and objection.mismatch is not None:
            objection = self.reference.tolerances.appeal(draw, found)
        if objection is not None:
            raise objection
        self.calls += 1

    def _examine(self, draw: Draw, given: Draw, found: Leaves) -> Rejected | None:
        """`given` is the copy of `draw` that the call got. It is emptied, to free its memory."""
        if path := self.reference.input_to_keep(draw, given):
            reason = f"it changes {path}, which the reference leaves as it is"
            return Rejected("inputs_changed", reason)
        written = self.reference.written_in(given)
        found |= snapshot({path: value for path, value in written.items() if path not in found})
        given.values.clear()
        return self.reference.objection(self.reference.expected(draw), found)


@dataclass
class _Call:
    draw: Draw
    #: The copy that the call gets.
    given: Draw
    found: Leaves = field(default_factory=dict)


class _Side:
    """What the timer calls before and after each call.

    A check leaves the host's caches cold, which would multiply the time of a short call. So such a
    call follows directly on another, with inputs of its own, and both are checked afterwards. The
    reference's go through the same steps.
    """

    def __init__(self, trial: Trial, *, is_candidate: bool) -> None:
        self._trial, self._is_candidate = trial, is_candidate
        self._function = trial.candidate if is_candidate else trial.reference.function
        #: Those that are under way.
        self.calls: list[_Call] = []
        self._is_short, self._prepared = False, 0.0

    def prepare(self, draw: Draw | None = None) -> Callable[[], object]:
        trial = self._trial
        draws = [draw or trial.reference.draw() for _ in range(2 if self._is_short else 1)]
        self.calls = [_Call(draw, trial._hand_out(draw)) for draw in draws]
        trial._note_turn(is_candidates=self._is_candidate)
        (trial._candidates_settings if self._is_candidate else trial._own_settings).restore()
        for call in self.calls[:-1]:
            self._read(call, self._ready(call)())
        self._prepared = perf_counter()
        return self._ready(self.calls[-1])

    def inspect(self, output: list[Any]) -> None:
        """Takes what the call returned out of the list."""
        threads, trial = surroundings.Threads(), self._trial
        self._is_short = perf_counter() - self._prepared < _SHORT_CALL
        trial._end_turn(self._is_candidate)
        self._read(self.calls[-1], output[0])
        trial._lingering.add(self._is_candidate, threads.longest_run())
        # Not sooner, since a destructor could do work.
        output.clear()
        calls, self.calls = self.calls, []
        trial._note_turn(is_candidates=False)
        for call in calls:
            with _naming_seed(call.draw):
                if self._is_candidate:
                    trial._expect_right(call.draw, call.given, call.found)
                elif self._is_short:
                    trial._examine(call.draw, call.given, call.found)
                else:
                    trial.reference.input_to_keep(call.draw, call.given)

    def _ready(self, call: _Call) -> Callable[[], object]:
        if self._trial.reference.tolerances.is_random:
            call.given.seed_the_call()
        return call.given.bound_to(self._function)

    def _read(self, call: _Call, output: object) -> None:
        visit = self._trial._expect_type if self._is_candidate else None
        with _naming_seed(call.draw):
            found = self._trial.reference.results(output, call.given, visit)
        arrays.wait_for([*found.values(), *call.given.leaves().values()])
        call.found = snapshot(found)
        arrays.wait_for(list(call.found.values()))


@contextlib.contextmanager
def _naming_seed(draw: Draw) -> Iterator[None]:
    try:
        yield
    except Rejected as rejected:
        rejected.seed = draw.seed
        raise
