"""What is right: the inputs, the reference's outputs for them, and how closely those are known."""

import contextlib
import copy
import functools
import inspect
import math
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernroof._checking import arrays, outputs, surroundings, trees, variants, widening
from kernroof._checking.accuracy import FEW_VALUES, SINGLE, Accuracy, Given
from kernroof._checking.arrays import Library, library_of
from kernroof._checking.faults import Rejected
from kernroof._checking.outputs import Judge
from kernroof._checking.trees import Leaves

Function = Callable[..., object]
#: The errors of so many draws are learnt if an output has few values.
_DRAWS_FOR_FEW = 6
_SEEDS = 1 << 32
#: So many values of a result are kept, to know it again.
_KEPT = 4096
_SCALARS = (int, float, complex, str, np.number, np.bool_)
#: What a call raises for inputs outside its domain, or for want of memory.
OUT_OF_REACH = (ArithmeticError, MemoryError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Draw:
    seed: int
    #: A list of positional arguments, or a dict of keywords.
    values: Any

    def changed(self, change: Callable[[Library, Any], Any]) -> "Draw":
        def replace(library: Library, array: Any) -> Any:
            with np.errstate(all="ignore"):
                other = change(library, array)
            return array if other is array else library.in_place_of(other, array)

        return Draw(self.seed, trees.with_arrays(self.values, replace))

    def leaves(self) -> Leaves:
        return trees.leaves(self.values, "inputs")

    def seed_the_call(self) -> None:
        """Its random numbers then follow from the seed, and differ from the inputs."""
        surroundings.seed_generators(self.seed ^ 1)

    def call_of(self, function: Function) -> Callable[[], object]:
        """It is to be made next."""
        self.seed_the_call()
        return self.bound_to(function)

    def bound_to(self, function: Function) -> Callable[[], object]:
        if isinstance(self.values, dict):
            return functools.partial(function, **self.values)
        return functools.partial(function, *self.values)


class Reference:
    """Making one tries `function` out, and raises if it cannot serve."""

    def __init__(
        self, function: Function, make: Function, given: Given, judge: Judge | None = None
    ) -> None:
        self.function, self._make, self._given, self._judge = function, make, given, judge
        self._random = random.SystemRandom()
        self._accuracies: dict[str, Accuracy] = {}
        #: The classes of all containers and leaves in its outputs.
        self.types: set[type] = set()
        #: The inputs that it writes, which count as outputs.
        self.written: set[str] = set()
        #: The inputs and outputs that differ between draws.
        self.varying: set[str] = set()
        self.is_random = False
        self.warnings: dict[str, str] = {}
        self._has_float64, self._has_learnt = not given and judge is None, False
        self._python_float: Any = np.float64
        self._takes_seed = _takes_seed(make)
        self._try_out()

    def draw(self, seed: int | None = None) -> Draw:
        seed = self._random.randrange(_SEEDS) if seed is None else seed
        surroundings.seed_generators(seed)
        values = self._make(seed) if self._takes_seed else self._make()
        if isinstance(values, Mapping):
            return Draw(seed, dict(values))
        return Draw(seed, list(values) if isinstance(values, list | tuple) else [values])

    def moved(self, draw: Draw) -> Draw:
        """Copies at other addresses."""
        shift = functools.partial(self._random.randrange, arrays.SHIFTS)
        return draw.changed(lambda library, array: library.moved(array, shift()))

    def results(self, output: Any, draw: Draw, visit: Any = None) -> Leaves:
        """What a call on `draw` has left, with numbers as arrays. No dense one is copied."""
        found = trees.leaves(output, "output", visit)
        found |= {path: value for path, value in draw.leaves().items() if path in self.written}
        for path, value in list(found.items()):
            if isinstance(value, np.ma.MaskedArray):
                found |= {path: value.filled(0), f"{path}.mask": np.ma.getmaskarray(value)}
        return {path: self._as_array(value) for path, value in found.items()}

    def expected(self, draw: Draw) -> Leaves:
        """The results for `draw`, which stays as it is. The next call may overwrite them."""
        if self.written or any(library.has_gradient(x) for _, library, x in _arrays(draw)):
            draw = self.moved(draw)
        draw.seed_the_call()
        return self._run(draw)

    def _run(self, draw: Draw) -> Leaves:
        found = self.results(draw.bound_to(self.function)(), draw)
        arrays.wait_for(list(found.values()))
        return found

    def objection(self, expected: Leaves, found: Leaves) -> Rejected | None:
        """The first one to `found`, by the tolerances that are known so far."""
        if self._judge is not None:
            return outputs.judged(self._judge, _on_host(expected), _on_host(found))
        return outputs.unlike_form(expected, found) or self._unlike_values([expected], found)

    def appeal(self, draw: Draw, found: Leaves) -> Rejected | None:
        """Judges values by float64 on this very draw, which may be harder than those before."""
        rights = [expected := snapshot(self.expected(draw))]
        if self._has_float64 and (exact := self._learn(draw, expected)):
            rights = [exact]
        if (objection := self._unlike_values(rights, found)) is None:
            return None
        if self._given or not self._has_rare_faults(rights[0], found):
            return objection
        # A value at a threshold, or a near tie, may fall either way.
        rights += [expected]
        with contextlib.suppress(*OUT_OF_REACH):
            rights += [snapshot(self.expected(draw.changed(nudge))) for nudge in variants.NUDGES]
            return self._unlike_values(rights, found)
        return objection

    def allowed_error(self) -> float:
        """The typical one in its most exact output."""
        errors = (accuracy.allowed_error() for accuracy in self._accuracies.values())
        return min(filter(None, errors), default=0.0)

    def has_changed(self) -> bool:
        """Whether it now gives other results for its very first draw."""
        if self._judge is not None:
            return False
        draw = self._first if isinstance(self._first, Draw) else self.draw(self._first)
        objection = self.objection(self._first_results, _thinned(self.expected(draw)))
        return objection is not None and objection.kind != "precision"

    def can_judge(self, draw: Draw) -> bool:
        """Whether its results are finite, and more than rounding, for inputs of another kind."""
        warnings = dict(self.warnings)
        try:
            expected = snapshot(self.expected(draw))
            values = trees.arrays_in(expected)
            are_finite = all(library.module.isfinite(array).all() for _, library, array in values)
            return are_finite and (not self._has_float64 or bool(self._learn(draw, expected)))
        except Exception:
            return False
        finally:
            self.warnings = warnings

    def _try_out(self) -> None:
        first = self.draw()
        _refuse_foreign_arrays(first)
        if any(library.epsilon(array) >= SINGLE for _, library, array in _arrays(first)):
            self._python_float = np.float32
        expected = self._observe(first)
        again = self._observe_randomness(first, expected)
        if self._has_float64:
            self._find_promoted_outputs(first, expected)
            self._learn(first, expected)
        self._expect_repeat(expected, again)
        del again
        self._expect_variety(first, expected)
        self._first_results = _thinned(expected)
        # Inputs may take gigabytes, so they are kept only if their seed does not give them again.
        self._first = first if changed_inputs(first, self.draw(first.seed)) else first.seed
        sizes = [math.prod(array.shape) for _, _, array in trees.arrays_in(expected)]
        for _ in range(_DRAWS_FOR_FEW if min(sizes, default=0) < FEW_VALUES else 0):
            other = snapshot(self.expected(draw := self.draw()))
            if self._has_float64:
                self._learn(draw, other)
            # Two draws may have agreed by chance.
            if self._judge is None and self.objection(expected, other) is not None:
                self.warnings.pop("output_barely_varies", None)

    def _observe(self, draw: Draw) -> Leaves:
        """Notes what it returns and writes."""
        given = self.moved(draw)
        output = given.call_of(self.function)()
        returned = trees.leaves(output, "output", lambda _, value: self.types.add(type(value)))
        arrays.wait_for([*returned.values(), *given.leaves().values()])
        self.written = set(changed_inputs(draw, given))
        if output is None and not self.written:
            raise TypeError(
                "the reference returns None and writes no input, so there is nothing to check: "
                "return its output"
            )
        return snapshot(self.results(output, given))

    def _observe_randomness(self, draw: Draw, expected: Leaves) -> Leaves:
        """Returns the results of a second call."""
        draw.seed_the_call()
        states, again = surroundings.generator_states(), self._run(self.moved(draw))
        self.is_random = surroundings.generator_states() != states
        again = snapshot(again)
        if "cupy" in sys.modules and not (self.is_random or self._judge):
            # Its generator shows no state.
            objection = self.objection(expected, self._run(self.moved(draw)))
            self.is_random = objection is not None and objection.kind != "precision"
        if self.is_random:
            self._do_without_float64("it draws random numbers")
        return again

    def _find_promoted_outputs(self, draw: Draw, expected: Leaves) -> None:
        """One in float64 may be only as exact as float32, like `a @ b / np.sqrt(n)`."""
        doubles = [
            (path, library, array)
            for path, library, array in trees.arrays_in(expected)
            if 0 < library.epsilon(array) < SINGLE
        ]
        if not doubles or self._python_float is np.float64:
            return
        with contextlib.suppress(Exception):
            exact = self._in_float64(draw, [path for path, _, _ in doubles], bits=64)
            for path, library, array in doubles:
                accuracy = self._accuracy(path, library, array)
                objection = accuracy.objection(library, array, [exact[path]])
                if objection is not None and objection.kind == "precision":
                    self._accuracies[path] = Accuracy(path, SINGLE, self._given)

    def _expect_repeat(self, expected: Leaves, again: Leaves) -> None:
        objection = None if self._judge else self.objection(expected, again)
        # Atomic sums differ by their rounding.
        if objection is not None and objection.kind != "precision":
            raise ValueError(
                f"the reference does not repeat its own output on the same inputs: {objection}. "
                "Make its state one of the inputs"
            )

    def _expect_variety(self, first: Draw, expected: Leaves) -> None:
        second = self.draw()
        other = self.expected(second)
        for one, another in ((first.leaves(), second.leaves()), (expected, other)):
            self.varying |= {
                path for path, value in one.items() if not _are_equal(value, another.get(path))
            }
        if not self.varying & first.leaves().keys():
            raise ValueError(
                "the inputs are the same in each draw, so a result that was kept would pass: draw "
                "them at random, and set no seed there"
            )
        if self._judge is None and self.objection(expected, other) is None:
            self.warnings["output_barely_varies"] = (
                "the output for other inputs lies within the tolerance, so a constant would pass "
                "too: draw inputs that matter to the result"
            )

    def _learn(self, draw: Draw, expected: Leaves) -> Leaves | None:
        """Takes in its own error on this draw, and returns the exact results if it has any."""
        inexact = [
            (path, library, array)
            for path, library, array in trees.arrays_in(expected)
            if self._accuracy(path, library, array).can_learn()
        ]
        if not inexact:
            return None
        try:
            exact = self._in_float64(draw, [path for path, _, _ in inexact], bits=32)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.120}"
            self._do_without_float64(reason)
            return None
        for path, library, array in inexact:
            is_alike = library_of(exact.get(path)) is library and exact[path].shape == array.shape
            if not (is_alike and self._accuracies[path].learn(library, array, exact[path])):
                self._do_without_float64(f"{path} is another result there, or mere rounding")
                return None
        self._has_learnt = True
        return expected | exact

    def _in_float64(self, draw: Draw, paths: list[str], *, bits: int) -> Leaves:
        """Rounded to so many `bits`, which saves memory."""
        with widening.wide_types():
            wide = draw.changed(widening.widened)
            output = widening.call_widened(wide.call_of(self.function), self.function)
            found = self.results(output, wide)
            del wide
            arrays.wait_for(list(found.values()))
            chosen = trees.arrays_in({path: found[path] for path in paths})
            return {path: library.with_bits(array, bits) for path, library, array in chosen}

    def _do_without_float64(self, reason: str) -> None:
        """Unless that has worked for other draws."""
        if self._has_float64 and not self._has_learnt:
            self._has_float64 = False
            self.warnings["no_float64"] = (
                f"the reference's own error is not known, as it cannot run in float64 ({reason}). "
                "The tolerance follows its types alone: give rtol or atol for another"
            )

    def _accuracy(self, path: str, library: Library, array: Any) -> Accuracy:
        if path not in self._accuracies:
            self._accuracies[path] = Accuracy(path, library.epsilon(array), self._given)
        return self._accuracies[path]

    def _unlike_values(self, rights: list[Leaves], found: Leaves) -> Rejected | None:
        for path, value in found.items():
            if library := library_of(value):
                accuracy = self._accuracy(path, library, rights[0][path])
                objection = accuracy.objection(library, value, [right[path] for right in rights])
            else:
                objection = outputs.unlike_objects(path, rights[0][path], value)
            if objection is not None:
                return objection
        return None

    def _has_rare_faults(self, right: Leaves, found: Leaves) -> bool:
        return any(
            self._accuracies[path].has_rare_faults(library, array, right[path])
            for path, library, array in trees.arrays_in(found)
        )

    def _as_array(self, value: Any) -> Any:
        # Python's floats are as exact as the arrays that they came from.
        if type(value) is float:
            return np.asarray(value, self._python_float)
        if library := library_of(value):
            return library.dense(value)
        is_number = isinstance(value, np.number | np.bool_ | int | complex)
        return np.asarray(value) if is_number else value


def snapshot(found: Leaves) -> Leaves:
    """Copies that no later call can change."""
    return {
        path: library.copy(value) if (library := library_of(value)) else copy.deepcopy(value)
        for path, value in found.items()
    }


def _thinned(found: Leaves) -> Leaves:
    rows = {path: array.reshape(-1) for path, _, array in trees.arrays_in(found)}
    return snapshot({path: row[:: row.shape[0] // _KEPT | 1] for path, row in rows.items()})


def _on_host(found: Leaves) -> Any:
    """A single result as it is, and several in a list."""
    values = trees.with_arrays(list(found.values()), lambda library, array: library.to_host(array))
    return values[0] if len(values) == 1 else values


def changed_inputs(draw: Draw, given: Draw) -> list[str]:
    """The leaves of a copy that no longer equal those of the `draw`."""
    after = given.leaves()
    return [path for path, value in draw.leaves().items() if not _are_equal(value, after.get(path))]


def _arrays(draw: Draw) -> list[tuple[str, Library, Any]]:
    return list(trees.arrays_in(draw.leaves()))


def _are_equal(one: Any, other: Any) -> bool:
    if library := library_of(one):
        return library_of(other) is library and library.are_equal(one, other)
    are_scalars = isinstance(one, _SCALARS) and isinstance(other, _SCALARS)
    return one is other or (are_scalars and bool(one == other))


def _takes_seed(make: Function) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        return next(iter(inspect.signature(make).parameters), None) == "seed"
    return False


def _refuse_foreign_arrays(draw: Draw) -> None:
    for path, value in draw.leaves().items():
        if not library_of(value) and hasattr(value, "__cuda_array_interface__"):
            raise TypeError(
                f"{path} is a {type(value).__name__}, which cannot be copied: draw arrays of "
                "PyTorch, CuPy, JAX or NumPy. Numba's kernels take CuPy's"
            )
