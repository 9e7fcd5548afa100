"""Whether a new call does the work of an old one, where neither takes arguments.

One agreeing output proves little: it may be what the old call left in memory, or what the new one
kept from its first run. So both are called several times, on the same inputs and on spoilt outputs.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernroof._checking import buffers, outputs, snapshots, trees, widening
from kernroof._checking.accuracy import Given
from kernroof._checking.faults import Rejected
from kernroof._checking.outputs import Judge

Function = Callable[[], object]


@dataclass
class _Result:
    #: The library's own arrays, which are kept so that no allocator hands them out again.
    arrays: list[Any]
    values: Any


class Check:
    """Raises `AssertionError` from `before` or `after`, which go round the timing."""

    def __init__(
        self,
        old: Function,
        new: Function,
        setup: Function | None,
        judge: Judge | None,
        given: Given,
    ) -> None:
        # Two objects that can be keys, even if one callable is given twice.
        self._old: Function = functools.partial(old)
        self._new: Function = functools.partial(new)
        self._setup = setup
        self._judge, self._comparer = judge, snapshots.Comparer(given)
        self._may_learn = judge is None and not given
        self._compare_again: Callable[[str], None] | None = None
        #: What each returned last.
        self._arrays: dict[Function, list[Any]] = {self._old: [], self._new: []}

    def before(self) -> None:
        first, second = self._call(self._old), self._call(self._old)
        if self._is_repeat(first, second):
            self._compare_again = self._compare_after_setups
            self._compare_after_setups("")
            self._expect_writes([self._old])
            self._expect_writes([self._old, self._new])
            return
        # Each may advance a state of its own.
        pairs = [(first, self._call(self._new)), (second, self._call(self._new))]
        try:
            difference = self._difference(*pairs[0]) or self._difference(*pairs[1])
        except AssertionError as objection:
            difference = Rejected("values", str(objection))
        if difference is None:
            return
        if self._setup is None or not self._compare_on_one_draw(""):
            raise AssertionError(
                f"the outputs disagree: {difference}. old does not repeat its own output either: "
                "give a setup that restores what the calls change, with the same values each time"
            )
        self._compare_again = self._compare_on_another_draw
        self._compare_on_another_draw(" on new inputs")

    def after(self) -> None:
        if self._compare_again is not None:
            self._compare_again(" after the timing")

    def _compare_after_setups(self, when: str) -> None:
        """For a setup that gives the same inputs each time, or none."""
        self._compare(self._call(self._old), self._setup, when)

    def _compare_on_one_draw(self, when: str) -> bool:
        """For a setup that draws inputs. Returns whether old can be repeated without it."""
        assert self._setup is not None
        self._setup()
        # A call that works in place returns its input.
        rewind = buffers.Saved([*self._arrays[self._old], *self._arrays[self._new]]).restore
        expected = self._call_after(rewind, self._old)
        if not self._is_repeat(expected, self._call_after(rewind, self._old)):
            return False
        self._compare(expected, rewind, when)
        return True

    def _compare_on_another_draw(self, when: str) -> None:
        if not self._compare_on_one_draw(when):
            raise AssertionError(f"old does not repeat its own output{when}: seed the setup")

    def _compare(self, expected: _Result, prepare: Function | None, when: str) -> None:
        found = self._call_after(prepare, self._new)
        if self._may_learn and self._difference(expected, found) is not None:
            self._learn_own_error(prepare)
        self._expect(expected, found, when)
        if not self._is_repeat(expected, self._call_after(prepare, self._old)):
            raise Rejected(
                "inputs_changed",
                "new changes its inputs, for old gives another output after it. If that is meant, "
                "give a setup that restores them, with the same values each time",
            )
        self._expect(expected, self._call_after(prepare, self._new), when or " in a later call")

    def _learn_own_error(self, prepare: Function | None) -> None:
        """Old may be too inexact for the limits of its type. Not every call can run in float64."""
        self._may_learn = False
        old = self._call_after(prepare, self._old)
        if prepare is not None:
            prepare()
        with contextlib.suppress(Exception), widening.wide_types():
            call = widening.with_wide_variables(self._old)
            exact = widening.call_widened(call, None, widening.Widening())
            self._comparer.learn(old.values, snapshots.snapshot(exact))

    def _expect_writes(self, owners: list[Function]) -> None:
        """Spoils the arrays that `owners` return. Where old gets over that, new has to as well."""
        old, new = self._call(self._old), self._call(self._new)
        saved = buffers.Saved([array for owner in owners for array in self._arrays[owner]])
        try:
            due = self._repeated(self._old, old, saved)
        except Exception:
            # Some of them are its inputs.
            return
        arrays = [leaf for leaf in _leaves(new.values) if isinstance(leaf, np.ndarray)]
        repeated = self._repeated(self._new, new, saved)
        for output, computed, written in zip(arrays, due, repeated, strict=False):
            if computed.shape != output.shape or not (missed := output[computed & ~written]).size:
                continue
            # In an array of its own, new may rely on a constant that it set once, as a border.
            is_background = missed.size < computed.sum() and (missed == missed[0]).all()
            if not (is_background and self._new in owners):
                raise Rejected(
                    "values",
                    f"new does not write {missed.size} of the {computed.sum()} values that old "
                    "computes, and returns what an earlier call left there. If that is meant, fill "
                    "its output in a setup",
                )

    def _repeated(self, function: Function, first: _Result, saved: buffers.Saved) -> list[Any]:
        """For each of its arrays, the values that it gives again while `saved` is spoilt."""
        try:
            saved.spoil()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                again = self._call(function)
        finally:
            saved.restore()
        repeated = self._comparer.agreements(first.values, again.values)
        # Nothing can be written to such an array, so it cannot have been computed again.
        if buffers.share_an_immutable(first.arrays, again.arrays):
            return [np.zeros_like(cells) for cells in repeated]
        return repeated

    def _call(self, function: Function) -> _Result:
        return self._call_after(self._setup, function)

    def _call_after(self, prepare: Function | None, function: Function) -> _Result:
        if prepare is not None:
            prepare()
        buffers.spoil_free_memory(self._arrays[self._old])
        buffers.wait_for_gpu()
        output = function()
        if isinstance(output, Future):
            output = output.result()
        buffers.wait_for_gpu()
        result = _Result(_leaves(output), snapshots.snapshot(output))
        self._arrays[function] = result.arrays
        return result

    def _is_repeat(self, first: _Result, second: _Result) -> bool:
        try:
            return self._comparer.objection(first.values, second.values) is None
        except outputs.Incomparable:
            if self._judge is None:
                raise
            return False

    def _difference(self, old: _Result, new: _Result) -> Rejected | None:
        if self._judge is not None:
            return outputs.judged(self._judge, old.values, new.values)
        if old.values is None and new.values is None:
            raise TypeError(
                "both calls returned None, so there is nothing to check: return the output, as in "
                "`lambda: (kernel(x, out), out)[1]`"
            )
        return self._comparer.objection(old.values, new.values)

    def _expect(self, old: _Result, new: _Result, when: str) -> None:
        if (difference := self._difference(old, new)) is not None:
            reason = f"the outputs disagree{when}: {difference}"
            raise Rejected(difference.kind, reason, difference.mismatch)


def _leaves(output: object) -> list[Any]:
    return list(trees.leaves(output, "output").values())
