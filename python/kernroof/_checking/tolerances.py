"""How far each output of a reference may lie from a candidate's, and when that cannot be told.

The limits follow the reference's error against float64, as far as that error is rounding. What a
quantiser or a cast does is meant, and one step that falls the other way in float64 allows no other.
Such an output keeps the floor of its type. A candidate beyond the limits is wrong only if it is
also further off than the reference's own results can be. In between it is undecided.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from kernroof import _native
from kernroof._checking import outputs, trees, variants
from kernroof._checking.accuracy import SINGLE, Accuracy, Given
from kernroof._checking.arrays import Library, library_of
from kernroof._checking.draws import Draw, snapshot
from kernroof._checking.faults import OUT_OF_REACH, Rejected
from kernroof._checking.trees import Leaves
from kernroof._checking.widening import Widening

#: An error that is at most this share of another has a different cause.
_FAR_LESS = 0.25
_DOUBTS = {
    "ties": "its indices point to equal values. If any order of those will do, return the values",
    "random": "the reference draws random numbers, and other numbers would differ as much. Draw "
    "the same, or make them an input",
    "steps": "the reference has steps, as from a quantiser or a cast, and rounding that falls the "
    "other way would differ as much. Give rtol and atol, or check=function",
    "rounding": "the reference's own result is so uncertain that rounding could explain it. Give "
    "rtol and atol or check=function, or let it compute more exactly, as without TF32",
}


class Tolerances:
    """`run` gives the reference's results for a draw, and `run_wide` those in float64."""

    def __init__(
        self,
        given: Given,
        run: Callable[[Draw], Leaves],
        run_wide: Callable[[Draw, Widening], Leaves],
    ) -> None:
        self._given, self._run, self._run_wide = given, run, run_wide
        self._accuracies: dict[str, Accuracy] = {}
        self._widening, self._has_learnt = Widening(), False
        #: The outputs whose error is more than rounding, each with its doubt.
        self._doubtful: dict[str, str] = {}
        self.has_float64, self.is_random = not given, False
        #: Why the reference's own error is not known.
        self.failure: str | None = None

    def objection(self, rights: list[Leaves], found: Leaves) -> Rejected | None:
        """The first one by the limits that are known so far, and the nearest of `rights`."""
        for path, value in found.items():
            if library := library_of(value):
                accuracy = self._accuracy(path, library, rights[0][path])
                objection = accuracy.objection(library, value, [right[path] for right in rights])
            else:
                objection = outputs.unlike_objects(path, rights[0][path], value)
            if objection is not None:
                return objection
        return None

    def appeal(self, draw: Draw, found: Leaves) -> Rejected | None:
        """Judges values by float64 on this very draw, which may be harder than those before."""
        expected = snapshot(self._run(draw))
        exact = self.learn(draw, expected)
        rights = [exact or expected]
        if exact and self._doubtful:
            rights.append(expected)
        objection = self.objection(rights, found)
        if objection is not None and not self._given and self._has_rare_faults(rights[0], found):
            # A value at a threshold, or a near tie, may fall either way.
            objection = self.objection([*rights, expected, *self._nudged(draw)], found)
        if objection is None or objection.mismatch is None:
            return objection
        path = objection.mismatch.output
        doubt = self._doubt(draw, expected, found[path], path, exact)
        return objection if doubt is None else objection._undecided(_DOUBTS[doubt])

    def allowed_error(self) -> float:
        """The typical one in the most exact output."""
        errors = (accuracy.allowed_error() for accuracy in self._accuracies.values())
        return min(filter(None, errors), default=0.0)

    def learn(self, draw: Draw, expected: Leaves) -> Leaves | None:
        """Takes in the reference's error on this draw. Returns the exact results, if it has any."""
        inexact = {
            path: array
            for path, library, array in trees.arrays_in(expected)
            if self._accuracy(path, library, array).can_learn()
        }
        if not (inexact and self.has_float64):
            return None
        try:
            exact = self._exact(draw, inexact)
            own = self._own_errors(inexact, exact)
            if any(self._is_loosened(path, errors) for path, errors in own.items()):
                self._expect_same_numbers(draw, inexact, exact)
                exact = self._with_meant_casts(draw, inexact, exact)
                own = self._own_errors(inexact, exact)
                self._find_steps(draw, exact)
        except Exception as error:
            line = str(error).strip().partition("\n")[0]
            self._do_without_float64(f"{line or type(error).__name__:.120}")
            return None
        for path, errors in own.items():
            if errors is None:
                self._do_without_float64(f"{path} is another result there, or mere rounding")
                return None
            if not _native.Tolerance.are_rounding(errors):
                self._doubtful.setdefault(path, "rounding")
            self._accuracies[path].learn((0.0, 0.0) if path in self._doubtful else errors)
        self._has_learnt = True
        return expected | exact

    def find_promoted_outputs(self, draw: Draw, expected: Leaves) -> None:
        """One in float64 may be only as exact as float32, like `a @ b / np.sqrt(n)`."""
        doubles = [
            (path, library, array)
            for path, library, array in trees.arrays_in(expected)
            if 0 < library.epsilon(array) < SINGLE
        ]
        if not (doubles and self.has_float64):
            return
        with contextlib.suppress(Exception):
            exact = self._run_wide(draw, Widening(bits=64))
            for path, library, array in doubles:
                accuracy = self._accuracy(path, library, array)
                objection = accuracy.objection(library, array, [exact[path]])
                if objection is not None and objection.kind == "precision":
                    self._accuracies[path] = Accuracy(path, SINGLE, self._given)

    def _do_without_float64(self, reason: str) -> None:
        """Unless that has worked for other draws."""
        if self.has_float64 and not self._has_learnt:
            self.has_float64, self.failure = False, reason

    def _accuracy(self, path: str, library: Library, array: Any) -> Accuracy:
        if path not in self._accuracies:
            self._accuracies[path] = Accuracy(path, library.epsilon(array), self._given)
        return self._accuracies[path]

    def _exact(self, draw: Draw, like: Leaves, **changes: Any) -> Leaves:
        found = self._run_wide(draw, dataclasses.replace(self._widening, **changes))
        for path, library, array in trees.arrays_in(like):
            if library_of(found.get(path)) is not library or found[path].shape != array.shape:
                raise ValueError(f"{path} has another form there")
        return {path: found[path] for path in like}

    def _own_errors(self, expected: Leaves, exact: Leaves) -> dict[str, tuple[float, float] | None]:
        return {
            path: self._accuracies[path].own_errors(library, array, exact[path])
            for path, library, array in trees.arrays_in(expected)
        }

    def _is_loosened(self, path: str, errors: tuple[float, float] | None) -> bool:
        is_new = path not in self._doubtful
        return is_new and (errors is None or self._accuracies[path].is_loosened_by(errors))

    def _expect_same_numbers(self, draw: Draw, expected: Leaves, exact: Leaves) -> None:
        """Random numbers that are drawn in float64 make as much difference as another seed."""
        if not self.is_random:
            return
        reseeded = self._reseeded(draw)
        for path, library, array in trees.arrays_in(expected):
            errors = self._accuracies[path].errors
            own, by_seed = (errors(library, one[path], [array])[0] for one in (exact, reseeded))
            if own and _FAR_LESS * by_seed <= own <= by_seed / _FAR_LESS:
                raise ValueError("it draws other random numbers there")

    def _reseeded(self, draw: Draw) -> Leaves:
        return snapshot(self._run(Draw(draw.seed ^ 2, draw.values)))

    def _with_meant_casts(self, draw: Draw, expected: Leaves, exact: Leaves) -> Leaves:
        """A reference that also computes in the narrow type errs about as much with its casts."""
        epsilon = min(self._accuracies[path].epsilon for path in expected)
        if not self._widening.could_keep_casts(epsilon):
            return exact
        cast = self._exact(draw, expected, keeps_casts_beyond=epsilon)
        for path, library, array in trees.arrays_in(expected):
            errors = self._accuracies[path].errors
            with_casts, without = (errors(library, one[path], [array])[0] for one in (cast, exact))
            if with_casts < _FAR_LESS * without:
                self._widening = Widening(keeps_casts_beyond=epsilon)
                return cast
        return exact

    def _find_steps(self, draw: Draw, exact: Leaves) -> list[Leaves]:
        """Returns the results for inputs that wobble each way."""
        epsilons = [library.epsilon(array) for _, library, array in draw.arrays()]
        epsilons += [self._accuracies[path].epsilon for path in exact]
        size = _native.Tolerance.wobble(max(epsilons))
        try:
            up, down = (self._exact(draw, exact, wobble=sign * size) for sign in (1, -1))
        except Exception:
            return []
        for path, library, array in trees.arrays_in(exact):
            errors = self._accuracies[path].errors
            with np.errstate(all="ignore"):
                middle = errors(library, up[path] / 2 + down[path] / 2, [array])
            if _native.Tolerance.show_steps(middle, errors(library, up[path], [down[path]])):
                self._doubtful[path] = "steps"
        return [up, down]

    def _nudged(self, draw: Draw) -> list[Leaves]:
        with contextlib.suppress(*OUT_OF_REACH):
            return [snapshot(self._run(draw.changed(nudge))) for nudge in variants.NUDGES]
        return []

    def _has_rare_faults(self, right: Leaves, found: Leaves) -> bool:
        return any(
            self._accuracies[path].has_rare_faults(library, array, right[path])
            for path, library, array in trees.arrays_in(found)
        )

    def _doubt(
        self, draw: Draw, expected: Leaves, found: Any, path: str, exact: Leaves | None
    ) -> str | None:
        """Why `found` might be right after all."""
        accuracy, right = self._accuracies[path], expected[path]
        if not accuracy.epsilon and outputs.are_ties(draw.leaves(), right, found):
            return "ties"
        if self.is_random and accuracy.is_like(found, right, _at(path, [self._reseeded(draw)])):
            return "random"
        if self._given:
            return None
        if exact and accuracy.can_learn():
            others = [exact, *self._find_steps(draw, {path: exact[path]})]
            doubt = self._doubtful.get(path)
        else:
            others, doubt = self._roundings(draw, path, right), "rounding"
        return doubt if doubt and accuracy.is_like(found, right, _at(path, others)) else None

    def _roundings(self, draw: Draw, path: str, right: Any) -> list[Leaves]:
        """Results that differ from the `right` one as rounding may, if its error is not known."""
        epsilon = self._accuracies[path].epsilon
        if 0 < epsilon < SINGLE:
            # Narrower inputs cannot be nudged as little as float64 rounds.
            are_wide = all(library.epsilon(array) < SINGLE for _, library, array in draw.arrays())
            return self._nudged(draw) if are_wide else []
        others = self._nudged(draw) if epsilon else []
        with contextlib.suppress(Exception):
            others.append(self._exact(draw, {path: right}))
        return others


def _at(path: str, results: list[Leaves]) -> list[Any]:
    return [result.get(path) for result in results]
